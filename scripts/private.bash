# shellcheck shell=bash
# A private daemon, for scripts whose arguments begin with BUILD and IMAGES.
# When the script exits, so do its background jobs.

build=$(realpath "$1")
images=$(realpath "$2")

# Not in the build folder, whose path may be too long for a socket.
tmp=$(mktemp -d /tmp/spaced-run.XXXXXX)
export SPACED_SOCKET=$tmp/sock
PATH=$build/bin:$PATH
log=$build/spaced.log

finish() {
	trap '' HUP INT TERM
	# The shell's own kill: a minimal system has no other.
	for job in $(jobs -p); do
		kill "$job" 2>/dev/null || true
	done
	wait
	rm -rf "$tmp"
}
trap finish EXIT

give_up() {
	tail -n 10 "$log" >&2
	echo "spaced did not start; all its output is in $log" >&2
	exit 1
}

yaml_string() {
	printf "'%s'" "${1//\'/\'\'}"
}

# launch_daemon FOLDER ACCEL: with its state there, and more settings from the
# input.
launch_daemon() {
	mkdir -p "$1"
	cat - /dev/fd/3 >"$tmp/spaced.yaml" 3<<-END
	socket: $SPACED_SOCKET
	state_dir: $(yaml_string "$1/state")
	audit_log: $(yaml_string "$1/audit.jsonl")
	image_dir: $(yaml_string "$images")
	vmm: {accel: $2}
	END

	: >"$log"
	# In a session of its own, so that Ctrl-C reaches only the command.
	setsid "$build/sbin/spaced" -d -f "$tmp/spaced.yaml" >>"$log" 2>&1 &
	until [ -S "$SPACED_SOCKET" ]; do
		kill -0 $! 2>/dev/null || give_up
		sleep 0.02
	done
}

# start_daemon FOLDER: the same on KVM where that works, and wait for it.
start_daemon() {
	local accel

	accel=$("$(dirname "$0")/accel.sh" "$build" "$images" </dev/null)
	echo "==> Starting spaced; the first time, it boots a guest to snapshot" >&2
	launch_daemon "$1" "$accel"
	spacectl status --wait 10m >>"$log" 2>&1 || give_up
}
