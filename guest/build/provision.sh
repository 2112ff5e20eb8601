#!/bin/sh
# usage: provision.sh USER
# Give an image that account, if it lacks it.  Images differ in their tools for
# that, so none is used.  As at E2B, "user" may sudo and install in /usr/local.
set -eu
has() {
	while IFS=: read -r name _ id _; do
		[ "$name" != "$2" ] && [ "$id" != "$2" ] || return 0
	done <"$1"
	return 1
}
mkdir -p /etc /home
: >>/etc/passwd
: >>/etc/group
if ! has /etc/passwd "$1"; then
	new=1000
	while has /etc/passwd $new || has /etc/group $new; do
		new=$((new + 1))
	done
	echo "$1:x:$new:$new::/home/$1:$(command -v bash || echo /bin/sh)" \
	    >>/etc/passwd
	has /etc/group "$1" || echo "$1:x:$new:" >>/etc/group
	[ ! -f /etc/shadow ] || echo "$1:*:20000::::::" >>/etc/shadow
	mkdir -p "/home/$1"
	[ ! -d /etc/skel ] || cp -R /etc/skel/. "/home/$1"
	chown -R "$new:$new" "/home/$1"
fi
[ "$1" = user ] || exit 0
mkdir -p /etc/sudoers.d /etc/profile.d /usr/local/bin /code
if [ ! -e /etc/sudoers.d/user ]; then
	printf '%s\n' 'Defaults:user !env_reset, always_set_home, !fqdn' \
	    'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
	chmod 440 /etc/sudoers.d/user
fi
# /etc/profile would take the image's PATH away from the steps.
# shellcheck disable=SC2016
echo 'PATH=${E2B_PATH:-$PATH}' >/etc/profile.d/01-spaced-step.sh
chmod 777 /usr/local /usr/local/bin /code
