#!/bin/sh
# usage: root.sh make FOLDER SUITE PACKAGE...
#        root.sh enter FOLDER COMMAND...
# Make a root of a Debian release, from the mirrors that this host uses, or run
# a command in one.  There, this tree is /spaced, with a build folder of its own.
set -eu

top=$(cd "$(dirname "$0")/.." && pwd)
verb=$1
root=$(realpath -m "$2")
shift 2

sources() {
	# shellcheck disable=SC2016
	apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' \
	    'Created-By: Packages' 'Origin: Debian' |
	    sed -E "s/^(deb [^ ]+ )[a-z]+/\\1$1/" | sort -u
}

case $verb in
make)
	suite=$1
	shift
	[ -n "$(sources "$suite")" ] || apt-get -q update || true
	rm -rf --one-file-system "$root"
	mkdir -p "$root"
	apt-config dump --no-empty Acquire | grep -i '^Acquire::http' \
	    >"$root.apt" || true
	sources "$suite" | mmdebstrap --variant=minbase --include="$*" \
	    --aptopt="$root.apt" --dpkgopt=force-unsafe-io \
	    --dpkgopt='path-exclude=/usr/share/locale/*' \
	    "$suite" "$root" -
	rm "$root.apt"
	mkdir "$root/spaced" "$root/build"

	# A package that is installed later must start no service here.
	printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
	chmod 755 "$root/usr/sbin/policy-rc.d"

	# How this host finds its mirrors, and whom it trusts for them.
	for file in /etc/hosts /etc/pip.conf /etc/npmrc \
	    /usr/local/share/ca-certificates; do
		[ ! -e "$file" ] || cp -RL --parents "$file" "$root"
	done
	[ ! -x "$root/usr/sbin/update-ca-certificates" ] ||
	    chroot "$root" update-ca-certificates
	;;
enter)
	# A root of its own, not a chroot, in which mounting would be refused.
	mkdir -p "$top/build"
	# shellcheck disable=SC2016
	exec unshare --mount sh -ec '
		mount --bind "$0" "$0"
		cd "$0"
		for folder in dev proc sys; do
			mount --rbind "/$folder" "$folder"
		done
		mount --bind "$1" spaced
		mount --bind build spaced/build
		shift
		pivot_root . mnt
		umount -l /mnt
		cd /spaced
		exec "$@"' "$root" "$top" env -u MAKEFLAGS -u MAKELEVEL -u TMPDIR \
	    LC_ALL=C.UTF-8 PATH=/usr/local/bin:/usr/sbin:/usr/bin "$@"
	;;
esac
