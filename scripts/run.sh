#!/bin/bash
# usage: run.sh BUILD IMAGES [COMMAND]
# Run a command, or a shell, in a sandbox of a private daemon.  Its state stays
# in BUILD/run, so that the next run starts from the same snapshot.
set -eu

build=$(realpath "$1")
images=$(realpath "$2")
command=${3-}
daemon=

# Not in the build folder, whose path may be too long for a socket.
tmp=$(mktemp -d /tmp/spaced-run.XXXXXX)
export SPACED_SOCKET=$tmp/sock

finish() {
	trap '' HUP INT TERM
	if [ -n "$daemon" ] && kill "$daemon" 2>/dev/null; then
		wait "$daemon" || true
	fi
	rm -rf "$tmp"
}
trap finish EXIT

give_up() {
	cat "$tmp/log" >&2
	exit 1
}

yaml_string() {
	printf "'%s'" "${1//\'/\'\'}"
}

mkdir -p "$build/run"
cat >"$tmp/spaced.yaml" <<END
socket: $SPACED_SOCKET
state_dir: $(yaml_string "$build/run/state")
audit_log: $(yaml_string "$build/run/audit.jsonl")
image_dir: $(yaml_string "$images")
templates: {default: {pool: 0}}
END

echo "==> Starting spaced; the first time, it boots a guest to snapshot" >&2
# In a session of its own, so that Ctrl-C reaches only the command.
setsid "$build/sbin/spaced" -d -f "$tmp/spaced.yaml" >"$tmp/log" 2>&1 &
daemon=$!
until [ -S "$SPACED_SOCKET" ]; do
	kill -0 "$daemon" 2>/dev/null || give_up
	sleep 0.02
done
"$build/bin/spacectl" status --wait 10m >&2 || give_up

flags=-i
if [ -t 0 ] && [ -t 1 ]; then
	flags=-it
fi
"$build/bin/spacectl" run "$flags" -- sh -c "${command:-exec bash -l}"
