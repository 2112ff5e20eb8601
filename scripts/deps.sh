#!/bin/sh
# usage: deps.sh PURPOSE...
# Install those of the purposes' packages that are missing.  Needs root only if
# there are any.
set -eu

wanted=$(for purpose; do
	sed -n "s/^${purpose}[[:space:]]//p" "$(dirname "$0")/packages"
done | tr -s ' ' '\n' | sort -u)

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

echo "==> Installing $missing" >&2
export DEBIAN_FRONTEND=noninteractive
# The tests start their own servers, so keep Debian from starting them too.
no_services=/usr/sbin/policy-rc.d
if [ ! -e $no_services ]; then
	trap 'rm -f $no_services' EXIT
	trap 'exit 1' HUP INT TERM
	printf '#!/bin/sh\nexit 101\n' >$no_services
	chmod 755 $no_services
fi
# One broken source among several should not stop us; install has the last word.
apt-get -q update >&2 </dev/null || true
# shellcheck disable=SC2086
apt-get -qy -o DPkg::Lock::Timeout=300 --no-install-recommends install \
    $missing >&2 </dev/null
