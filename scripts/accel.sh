#!/bin/bash
# usage: accel.sh BUILD IMAGES
# Print what a private daemon's vmm.accel should be: SPACED_ACCEL if that is set,
# or else kvm where a guest boots on it and emulate elsewhere.  BUILD/accel keeps
# the verdict until the host's next boot.
set -eu

# shellcheck source=scripts/private.bash
. "$(dirname "$0")/private.bash"

probe() {
	local verdict

	echo "==> Trying whether KVM boots a guest" >&2
	launch_daemon "$tmp" auto <<<'templates: {default: {pool: 0}}'
	verdict=$(spacectl status --wait 10m 2>/dev/null | sed -n 's/^accel: *//p')
	case $verdict in
	kvm) accel=kvm ;;
	none) accel=emulate ;;
	*) give_up ;;
	esac
	echo "$accel" >"$build/accel"
	echo "$boot" >>"$build/accel"
}

accel=${SPACED_ACCEL:-auto}
boot=$(cat /proc/sys/kernel/random/boot_id)
if [ "$accel" != auto ]; then
	why="SPACED_ACCEL says so"
elif [ ! -e /dev/kvm ]; then
	accel=emulate
	why="there is no /dev/kvm"
else
	if grep -qsxF "$boot" "$build/accel"; then
		read -r accel <"$build/accel"
	else
		probe
	fi
	why="KVM boots none here"
fi
if [ "$accel" = emulate ]; then
	echo "==> Guests are emulated, which is no security boundary: $why" >&2
fi
echo "$accel"
