#!/bin/sh
# usage: deps.sh PURPOSE...
# Install those of the purposes' packages that are missing.  Needs root only if
# there are any.
set -eu

POLICY=/usr/sbin/policy-rc.d

listed() {
	for purpose; do
		sed -n "s/^${purpose}[[:space:]]//p" "$(dirname "$0")/packages"
	done | tr -s ' ' '\n' | sort -u
}

wanted=$(listed "$@")

if ! command -v dpkg-query >/dev/null; then
	printf 'This is not Debian; assuming the equivalents of:\n%s\n' \
	    "$(echo "$wanted" | xargs)" >&2
	exit 0
fi

# What a package provides counts: some builds of nodejs bring their own npm.
installed=$(dpkg-query -W -f '${db:Status-Status} ${Package},${Provides}\n' |
    sed -n 's/^installed //p' | tr , '\n' | awk 'NF { print $1 }')
missing=$(echo "$wanted" | grep -vxF "$installed" | xargs)
[ -n "$missing" ] || exit 0

if [ "$(id -u)" -ne 0 ]; then
	echo "These packages are missing: $missing" >&2
	echo "Run the same command with sudo to install them." >&2
	exit 1
fi

# Debian starts a server as it installs it, and again at each boot.  Nobody asked
# for that; a server that was here already is left as it is.
new_services=$(for name in $(listed service); do
	[ -e "/etc/init.d/$name" ] || echo "$name"
done | xargs)
own_policy=

finish() {
	[ -z "$own_policy" ] || rm -f "$POLICY"
	for name in $new_services; do
		[ ! -e "/etc/init.d/$name" ] || update-rc.d "$name" disable >&2
	done
}
trap finish EXIT
trap 'exit 1' HUP INT TERM

if [ -n "$new_services" ] && [ ! -e "$POLICY" ]; then
	own_policy=yes
	cat >"$POLICY" <<-END
		#!/bin/sh
		for word; do
		case " $new_services " in *" \${word%.*} "*) exit 101 ;; esac
		done
	END
	chmod 755 "$POLICY"
fi

echo "==> Installing missing packages" >&2
echo "$missing" >&2
export DEBIAN_FRONTEND=noninteractive
# One broken source among several should not stop us; install has the last word.
apt-get -q update >&2 </dev/null || true
# shellcheck disable=SC2086
apt-get -qy -o DPkg::Lock::Timeout=300 --no-install-recommends install \
    $missing >&2 </dev/null
