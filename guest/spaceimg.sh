#!/bin/sh
#
# Make the kernel, initramfs and images that guests boot from.
#
# Runs with its caller's privilege, which for build and import is root's.  It
# trusts the machine's apt settings.  An imported image is opened only in a guest.
# Everything is made in a scratch folder beside its destination and then renamed.

set -eu
umask 022
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"

BASE_PACKAGES="ca-certificates curl git kmod openssh-server p11-kit procps
	python3 python3-pip python3-venv rsync sudo"
# Builds and imports run in the image named default, under this second name.
BUILDER=spaced-builder
BUILDER_PACKAGES="buildah crun erofs-utils iproute2 skopeo"
KERNEL_MIN=6.12
KERNEL_PACKAGES="linux-image-$KERNEL_MIN-cloud-amd64 linux-image-cloud-amd64"
SOURCE_PACKAGE=linux-source-$KERNEL_MIN
MODULES="virtio_mmio virtio_blk virtio_net erofs overlay tcp_diag virtio_balloon"
# Those that a guest loads when it first needs them, as paths in the package.
LATER_MODULES="net/8021q/ net/bridge/ net/ipv4/ net/ipv6/ net/netfilter/
	net/netlink/ net/packet/ net/sched/ net/unix/ drivers/block/loop.
	drivers/net/dummy. drivers/net/ifb. drivers/net/ipvlan/
	drivers/net/macvlan. drivers/net/tun. drivers/net/veth.
	drivers/net/vxlan/ drivers/net/wireguard/ fs/autofs/ fs/binfmt_misc.
	fs/fat/ fs/isofs/ fs/nls/nls_ascii. fs/nls/nls_cp437. fs/nls/nls_utf8.
	fs/overlayfs/ fs/squashfs/"
CLOUD_RECIPE=$(echo "$MODULES; $LATER_MODULES" | cksum)
MIRROR_SUITE=trixie
KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

prefix=$(dirname "$(dirname "$(realpath "$0")")")
dir=/var/lib/spaced/images
work=
run=
daemon=
mirror=
security=
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release 2>/dev/null || true)

usage() {
	cat >&2 <<-END
	usage: spaceimg [-m mirror [-s mirror]] [-d dir] build name [package ...]
	       spaceimg [-m mirror [-s mirror]] [-d dir] import name source
	       spaceimg [-d dir] pack name folder
	       spaceimg [-m mirror [-s mirror]] [-d dir] kernel [--minimal]
	END
	exit 2
}

say() {
	printf 'spaceimg: %s\n' "$*" >&2
}

die() {
	say "$@"
	exit 1
}

# need PROGRAM:PACKAGE ...
need() {
	for tool; do
		command -v "${tool%:*}" >/dev/null ||
		    die "${tool%:*} is missing; install the package ${tool#*:}"
	done
}

check_name() {
	case $1 in
	'' | [!A-Za-z0-9]* | *[!A-Za-z0-9._-]*) ;;
	*) [ ${#1} -gt 63 ] || return 0 ;;
	esac
	die "bad name '$1': use up to 63 letters, digits, '.', '_' and '-'," \
	    "beginning with a letter or digit"
}

# escaped COMMAND ...: its errors may quote an image, so show them as ASCII.
escaped() {
	status=0
	"$@" 2>"$work/errors" || status=$?
	tr -c '\n -~' '?' <"$work/errors" >&2
	return $status
}

# Close a folder to all but its owner and apt, which downloads as another user.
restrict() {
	chmod 700 -- "$1"
	if chgrp -- "$(id -g _apt 2>/dev/null)" "$1" 2>/dev/null; then
		chmod 710 -- "$1"
	fi
}

# apt's group is nobody's too, so it is let in only while there is work.
end_work() {
	stop_daemon
	[ -z "$run" ] || rm -rf "$run"
	rm -rf --one-file-system "$work"
	set -- "$dir"/.work.*
	if $is_private && [ ! -e "$1" ]; then
		chmod 700 -- "$dir"
	fi
}

# Every VMM must be able to read an image, so only its folder keeps it private.
start_work() {
	if [ ! -d "$dir" ] && mkdir -p -- "$dir" 2>/dev/null; then
		chmod 700 -- "$dir"
	fi
	if [ ! -d "$dir" ] || [ ! -w "$dir" ]; then
		die "cannot write to $dir; run as root, or name a folder with -d"
	fi
	dir=$(realpath -- "$dir")
	case $(stat -c %a:%g -- "$dir") in
	700:* | "710:$(id -g _apt 2>/dev/null)") is_private=true ;;
	*) is_private=false ;;
	esac
	trap end_work EXIT
	trap 'exit 1' HUP INT TERM
	work=$(mktemp -d "$dir/.work.XXXXXX")
	restrict "$work"
	if $is_private; then
		restrict "$dir"
	fi
}

# publish FILE NAME.  A file that is replaced has its templates rebuilt, so an
# equal one is left alone.
publish() {
	if cmp -s "$1" "$dir/$2"; then
		say "$dir/$2 is up to date"
		return
	fi
	cp -l "$1" "$work/new"
	chmod 444 "$work/new"
	sync "$work/new"
	mv -fT "$work/new" "$dir/$2"
	sync "$dir"
	say "wrote $dir/$2"
}

# mkfs [OPTION ...] FILE FOLDER.  Uncompressed: each guest would pay to unpack.
mkfs() {
	escaped mkfs.erofs --quiet -U00000000-0000-0000-0000-000000000000 "$@"
}

# make_image NAME FOLDER
make_image() {
	say "packing $1"
	mkfs "$work/image" "$2" || die "cannot pack $2"
	publish "$work/image" "$1.erofs"
}

# Print the package that holds the newest suitable kernel, as NAME=VERSION.
kernel_candidate() {
	for meta in $KERNEL_PACKAGES; do
		apt-cache show --no-all-versions "$meta" 2>/dev/null |
		    sed -n 's/^Depends:.*\(linux-image-[^ ]*\) (= \([^)]*\)).*/\1=\2/p' \
		    >"$work/candidate"
		read -r candidate <"$work/candidate" || continue
		if dpkg --compare-versions "${candidate#*=}" ge $KERNEL_MIN; then
			echo "$candidate"
			return
		fi
	done
}

# number FILE OFFSET SIZE
number() {
	od -An -j "$(($2))" -N "$3" -t "u$3" "$1" | tr -d ' '
}

# Print the ELF file inside a bzImage, found as the x86 boot protocol says.
extract_vmlinux() {
	start=$((($(number "$1" 0x1f1 1) + 1) * 512 + $(number "$1" 0x248 4)))
	# The last four bytes are the unpacked size.
	length=$(($(number "$1" 0x24c 4) - 4))
	case $(od -An -j $start -N 2 -t x1 "$1") in
	' 28 b5') unpack=zstd ;;
	' fd 37') unpack=xz ;;
	' 1f 8b') unpack=gzip ;;
	*) die "the kernel is compressed in an unknown way" ;;
	esac
	tail -c +$((start + 1)) "$1" | head -c $length | $unpack -dc
}

# add_module TREE NAME DEST: unpack it, numbered after those that it needs.
add_module() (
	pattern=$(echo "$2" | sed 's/[-_]/[-_]/g')
	if [ -n "$(find "$3" -name "??-$pattern.ko")" ] ||
	    find "$1" -name modules.builtin -exec cat {} + |
	    grep -q "/$pattern\.ko$"; then
		return
	fi
	file=$(find "$1" -name "$pattern.ko.xz")
	[ -n "$file" ] || die "the kernel has no module $2"
	for other in $(xz -dc "$file" | tr '\0,' '\n ' |
	    sed -n 's/^depends=//p'); do
		add_module "$1" "$other" "$3"
	done
	xz -dc "$file" >"$3/$(printf %02d "$(find "$3" -type f | wc -l)")-$2.ko"
)

# add_later_modules TREE DEST: lay them out in DEST as modprobe expects.
add_later_modules() (
	from=$(dirname "$(find "$1" -name modules.builtin)")
	release=${from##*/}
	to=$2/lib/modules/$release
	depmod -b "${from%/lib/modules/*}" "$release"
	mkdir -p "$to"
	cd "$from"
	cp modules.builtin* modules.order "$to"
	for path in $LATER_MODULES; do
		grep "^kernel/$path" modules.dep || true
	done | tr -d : | tr ' ' '\n' | sort -u | cpio --quiet -pd "$to"
	depmod -b "$2" "$release"
)

# fetch_package NAME=VERSION: unpack it into $work/package.
fetch_package() {
	say "fetching ${1%=*}"
	mkdir "$work/download"
	chown _apt "$work/download" 2>/dev/null || true
	(cd "$work/download" && apt-get -qq download "$1") ||
	    die "cannot fetch ${1%=*}; try apt-get update"
	dpkg-deb -x "$work"/download/*.deb "$work/package"
}

# keep_kernel WORDS: make $work/kernel the cache, and note what it was made of.
keep_kernel() {
	echo "$1" >"$work/kernel/source"
	sync -f "$work/kernel"
	rm -rf "$cache"
	mv -T "$work/kernel" "$cache"
}

# fetch_kernel NAME=VERSION: put what guests need of it into $cache.
fetch_kernel() {
	need xz:xz-utils zstd:zstd depmod:kmod
	fetch_package "$1"
	mkdir -p "$work/kernel/modules"
	extract_vmlinux "$(find "$work/package" -name 'vmlinuz*')" \
	    >"$work/kernel/vmlinux"
	for module in $MODULES; do
		add_module "$work/package" "$module" "$work/kernel/modules"
	done
	add_later_modules "$work/package" "$work/kernel/toolbox"
	keep_kernel "$1 $CLOUD_RECIPE"
}

# Asking apt is slow, and its answer changes only with its lists.
update_cloud() {
	cache=$dir/.kernel
	lists=
	eval "$(apt-config shell lists Dir::State::lists/d)"
	if grep -qs " $CLOUD_RECIPE$" "$cache/source" &&
	    [ -z "$(find "$lists" -prune -newer "$cache/source")" ]; then
		return
	fi
	package=$(kernel_candidate)
	if [ -z "$package" ]; then
		[ -f "$cache/source" ] || die "apt offers no Debian cloud" \
		    "kernel of $KERNEL_MIN or later; check that its sources have" \
		    "Debian's security updates, and run apt-get update, or name" \
		    "a mirror of Debian with -m"
	elif grep -qsxF "$package $CLOUD_RECIPE" "$cache/source"; then
		touch "$cache/source"
	else
		fetch_kernel "$package"
	fi
}

# kbuild ARGUMENT ...: the kernel records nothing of this machine or this day.
kbuild() {
	env -i PATH="$PATH" KBUILD_BUILD_USER=spaced KBUILD_BUILD_HOST=spaced \
	    KBUILD_BUILD_TIMESTAMP=@0 \
	    make -s -C "$work/source" -j "$(nproc)" "$@" </dev/null >&2 ||
	    die "cannot build the kernel; the reason is above"
}

# compile_kernel NAME=VERSION CONFIG: leave it in $work/kernel.
compile_kernel() {
	need make:make gcc:gcc bc:bc bison:bison flex:flex xz:xz-utils
	[ -f /usr/include/gelf.h ] ||
	    die "gelf.h is missing; install the package libelf-dev"
	fetch_package "$1"
	mkdir -p "$work/source" "$work/kernel/modules"
	tar -xf "$work/package/usr/src/$SOURCE_PACKAGE.tar.xz" \
	    -C "$work/source" --strip-components=1 --no-same-owner
	kbuild KCONFIG_ALLCONFIG="$2" allnoconfig
	lost=$(grep '^CONFIG_' "$2" | grep -vxFf "$work/source/.config" | xargs)
	[ -z "$lost" ] || die "$1 cannot be built with $lost"
	say "compiling the kernel, which takes some minutes"
	kbuild vmlinux
	strip -o "$work/kernel/vmlinux" "$work/source/vmlinux"
}

update_minimal() {
	cache=$dir/.kernel-minimal
	settings=$prefix/share/spaced/kernel.config
	version=$(apt-cache show --no-all-versions $SOURCE_PACKAGE 2>/dev/null |
	    sed -n 's/^Version: //p')
	[ -n "$version" ] || die "apt does not offer $SOURCE_PACKAGE; check" \
	    "that its sources have Debian's security updates, and run" \
	    "apt-get update, or name a mirror of Debian with -m"
	recipe="$SOURCE_PACKAGE=$version $(grep '^CONFIG_' "$settings" | cksum)"
	if ! grep -qsxF "$recipe" "$cache/source"; then
		compile_kernel "$SOURCE_PACKAGE=$version" "$settings"
		keep_kernel "$recipe"
	fi
}

# add_program NAME TREE: as /sbin/NAME, with its libraries.
add_program() {
	program=$(command -v "$1")
	install -D "$program" "$2/sbin/$1"
	for library in $(ldd "$program" 2>/dev/null | grep -o '/[^ ]*'); do
		install -D "$library" "$2$library"
	done
}

# make_toolbox FOLDER, as guest/agent/toolbox.h describes it.
make_toolbox() {
	box=$work/toolbox
	install -D "$guest_tool" "$box/bin/entrypoint"
	for name in crun modprobe runc untrust; do
		ln -s entrypoint "$box/bin/$name"
	done
	install -D -m 644 -t "$box/bin/build.d" "$prefix"/share/spaced/build/*
	install "$box/bin/build.d/build.sh" "$box/bin/build"
	[ ! -d "$cache/toolbox" ] || cp -R "$cache/toolbox/." "$box"
	mkfs -T0 --all-root "$box.erofs" "$box" || die "cannot pack the toolbox"
	install -D -m 444 "$box.erofs" "$1/$(sha256sum <"$box.erofs" | cut -c -16)"
}

make_initramfs() (
	tree=$work/initramfs
	make_toolbox "$tree/toolbox"
	install -D "$agent" "$tree/init"
	add_program mke2fs "$tree"
	add_program resize2fs "$tree"
	add_program diff "$tree"
	cp -R "$cache/modules" "$tree/modules"
	find "$tree" -exec touch -d @0 {} +
	(cd "$tree" && find . -mindepth 1 | sort |
	    cpio --quiet --reproducible -o -H newc -R 0:0) >"$tree.cpio"
	# QEMU loads this at the top of memory, from the start of a page, and on
	# Debian 13 the ACPI tables lie there too.  So it ends just inside a page,
	# and leaves them the rest.
	truncate -s %4096 "$tree.cpio"
	truncate -s +4 "$tree.cpio"
)

# prepare_kernel cloud|minimal: leave it in $cache, and the folder locked.
prepare_kernel() {
	need apt-get:apt cpio:cpio mke2fs:e2fsprogs flock:util-linux \
	    mkfs.erofs:erofs-utils diff:diffutils
	agent=$prefix/libexec/spaced/spaced-agent
	guest_tool=$prefix/libexec/spaced/spaced-tool
	for file in "$agent" "$guest_tool"; do
		[ -f "$file" ] || die "$file is missing; build or install spaced first"
	done
	use_mirror
	exec 9<"$dir"
	flock 9
	"update_$1"
	make_initramfs
}

make_kernel() {
	prepare_kernel "$1"
	publish "$cache/vmlinux" vmlinux
	publish "$work/initramfs.cpio" initramfs
	exec 9<&-
}

ensure_kernel() {
	if [ ! -f "$dir/vmlinux" ] || [ ! -f "$dir/initramfs" ]; then
		make_kernel cloud
	fi
}

# Print the machine's sources of Debian itself.
debian_sources() {
	# shellcheck disable=SC2016
	apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' \
	    'Created-By: Packages' 'Origin: Debian' | sort -u
}

# Print how the machine's apt reaches them.
apt_settings() {
	apt-config dump --no-empty Acquire |
	    grep -iE '^Acquire::(https?::|ftp::|Check-|Force|Retries)' || true
	netrc='' parts=''
	eval "$(apt-config shell netrc Dir::Etc::netrc/f \
	    parts Dir::Etc::netrcparts/d)"
	printf 'Dir::Etc::netrc "%s";\nDir::Etc::netrcparts "%s";\n' \
	    "$netrc" "$parts"
}

check_mirror() {
	case $1 in
	*[!!-~]* | *[][\"#]*) ;;
	http://?* | https://?* | file:/?*) return 0 ;;
	esac
	die "a mirror is a URL that begins with http://, https:// or file:/," \
	    "and has no spaces, quotes, brackets or '#'"
}

# With -m, give apt sources, keys and lists of its own from here on.  Of the
# machine's settings it keeps only the way to the network.
use_mirror() {
	apt=$work/apt
	[ -n "$mirror" ] && [ ! -d "$apt" ] || return 0
	need apt-get:apt
	[ -f $KEYRING ] ||
	    die "$KEYRING is missing; install the package debian-archive-keyring"
	suite=$MIRROR_SUITE
	for part in apt.conf.d preferences.d sources.list.d trusted.gpg.d \
	    lists/partial archives/partial; do
		mkdir -p "$apt/$part"
	done
	cp $KEYRING "$apt/trusted.gpg.d"
	(
		umask 077
		printf 'deb %s %s main\n' "$mirror" $suite "$mirror" $suite-updates \
		    "${security:-${mirror%/}-security}" $suite-security \
		    >"$apt/sources.list"
		{
			apt_settings
			printf 'Dir::%s "%s";\n' Etc "$apt" State "$apt" \
			    Cache "$apt" State::status /dev/null
			echo 'Acquire::Languages "none";'
		} >"$apt/apt.conf.own"
	)
	export APT_CONFIG="$apt/apt.conf.own"
	say "reading the mirror's lists"
	apt-get -qq --error-on=any update </dev/null ||
	    die "cannot read Debian $suite from the mirror; if its security" \
	    "updates are elsewhere, name their mirror with -s"
}

# Sort the arguments into Debian's $packages and PyPI's $wheels.
check_packages() {
	packages='' wheels=''
	for package; do
		case $package in
		*[!A-Za-z0-9._+=-]* | *=*=*=*) ;;
		[A-Za-z0-9]*==[0-9]*) wheels="$wheels $package" && continue ;;
		*[!a-z0-9.+-]*) ;;
		[a-z0-9]*) packages="$packages $package" && continue ;;
		esac
		die "'$package' is not the name of a package, nor NAME==VERSION"
	done
	[ -n "$packages" ] || return 0
	apt-cache -o APT::Cache::AllNames=true pkgnames >"$work/known"
	for package in $packages; do
		grep -qxF "$package" "$work/known" ||
		    die "unknown package $package; try apt-cache search"
	done
}

# install_wheels ROOT, with this machine's settings for pip and its trusted
# certificates.  A source release would run its own build script, so is refused.
install_wheels() {
	[ -n "$wheels" ] || return 0
	say "installing$wheels"
	lent=/tmp/pip
	mkdir -m 700 "$1$lent"
	cp "${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}" "$1$lent/ca.crt"
	pip_settings=${PIP_CONFIG_FILE:-/etc/pip.conf}
	[ ! -f "$pip_settings" ] || cp "$pip_settings" "$1$lent/pip.conf"
	# shellcheck disable=SC2086
	TMPDIR=$lent PIP_CONFIG_FILE=$lent/pip.conf PIP_CERT=$lent/ca.crt \
	    REQUESTS_CA_BUNDLE=$lent/ca.crt chroot "$1" /usr/bin/pip install \
	    --quiet --only-binary :all: --no-cache-dir --break-system-packages \
	    --root-user-action ignore $wheels </dev/null ||
	    die "cannot install from PyPI; the reason is above"
	rm -rf "${1:?}$lent"
}

# Remove what the root learned of this machine, and what clones must not share.
scrub() {
	rm -f "$1/etc/apt/apt.conf.d/99mmdebstrap" "$1/etc/hostname" \
	    "$1/etc/resolv.conf" "$1/etc/mailname" "$1"/etc/ssh/ssh_host_* \
	    "$1/var/lib/dbus/machine-id"
	# With no key, sshd would fail under systemd.  spacectl ssh needs no daemon.
	rm -f "$1/etc/systemd/system/multi-user.target.wants/ssh.service"
	sed 's,://[^/ ]*@,://,' "$work/sources.list" >"$1/etc/apt/sources.list"
	: >"$1/etc/machine-id"
}

# sudo keeps the variables, since some say how to get through the gateway.
add_user() {
	chroot "$1" useradd --create-home --shell /bin/bash user ||
	    die "cannot add the account user"
	cat >"$1/etc/sudoers.d/user" <<-END
	Defaults:user !env_reset, always_set_home, !fqdn
	user ALL=(ALL:ALL) NOPASSWD: ALL
	END
	chmod 440 "$1/etc/sudoers.d/user"
	if grep -q '^docker:' "$1/etc/group"; then
		chroot "$1" usermod --append --groups docker user
	fi
}

# Debian's reboot comes with an init.  This one gives way to it once that runs.
add_reboot() {
	cat >"$1/usr/local/sbin/reboot" <<-'END'
	#!/bin/sh
	[ ! -d /run/systemd/system ] || exec /sbin/reboot "$@"
	sync
	echo b >/proc/sysrq-trigger
	END
	chmod 755 "$1/usr/local/sbin/reboot"
}

# With libcurl 7.88, git can deadlock at the end of a body streamed in HTTP/2.
configure_git() {
	chroot "$1" git config --system http.version HTTP/1.1 ||
	    die "cannot configure git"
}

# install_debian NAME [PACKAGE ...]
install_debian() {
	name=$1
	shift
	need mmdebstrap:mmdebstrap mkfs.erofs:erofs-utils
	case $name in
	default | "$BUILDER") BASE_PACKAGES="$BASE_PACKAGES $BUILDER_PACKAGES" ;;
	esac
	use_mirror
	check_packages "$@"
	(umask 077 && debian_sources >"$work/sources.list" &&
	    apt_settings >"$work/apt.conf")
	[ -s "$work/sources.list" ] ||
	    die "apt knows no source of Debian; run apt-get update, or name a" \
	    "mirror of Debian with -m"
	ensure_kernel

	say "installing Debian $suite for $name"
	# Packages record the host name, so they get one of their own.
	unshare --uts sh -c 'hostname localhost && exec "$@"' sh \
	    mmdebstrap --mode=root --variant=minbase --format=directory \
	    --aptopt="$work/apt.conf" --include="$BASE_PACKAGES$packages" \
	    "$suite" "$work/root" "$work/sources.list" </dev/null ||
	    die "cannot install Debian; the reason is above"
	add_user "$work/root"
	add_reboot "$work/root"
	configure_git "$work/root"
	install_wheels "$work/root"
	scrub "$work/root"
	make_image "$name" "$work/root"
}

cmd_build() {
	[ $# -ge 1 ] || usage
	check_name "$1"
	[ "$(id -u)" -eq 0 ] || die "build needs root; run it with sudo"
	start_work
	install_debian "$@"
	[ "$1" != default ] || publish "$dir/default.erofs" $BUILDER.erofs
}

# print_logins REGISTRY: root's, as one file.  A helper answers only to root.
print_logins() {
	for file in "${REGISTRY_AUTH_FILE-}" \
	    "${XDG_RUNTIME_DIR:-/nonexistent}/containers/auth.json" \
	    /run/containers/0/auth.json "$HOME/.config/containers/auth.json" \
	    "${DOCKER_CONFIG:-$HOME/.docker}/config.json"; do
		[ ! -f "$file" ] || cat "$file"
	done | jq -s 'reduce .[] as $next ({}; $next * .)' >"$jail/logins" ||
	    die "one of skopeo's files of logins is not JSON"
	helper=$(jq -r --arg at "$1" '.credHelpers[$at] // ""' "$jail/logins")
	if [ -n "$helper" ] &&
	    login=$(echo "$1" | "docker-credential-$helper" get); then
		printf '%s\n' "$login"
	fi | jq -s --arg at "$1" --slurpfile all "$jail/logins" '{auths:
	    (($all[0].auths // {}) + (map({($at): {auth:
	    ("\(.Username):\(.Secret)" | @base64)}}) | add // {}))}'
}

# Fetch from a registry under a uid that owns nothing else, with a copy of root's
# settings.  $fetched is its /var/tmp, since it could not reach the folders above.
fetch_unprivileged() {
	need jq:jq setpriv:util-linux
	uid=$((0x7f000000 + $$))
	own=$fetched/home/.config/containers
	mkdir -p "$own/certs.d"
	for folder in /etc/docker/certs.d /etc/containers/certs.d; do
		[ ! -d $folder ] || cp -RL $folder/. "$own/certs.d"
	done
	[ ! -d "$HOME/.config/containers" ] ||
	    cp -RL "$HOME/.config/containers/." "$own"
	reference=${1#docker://}
	case ${reference%%/*} in
	"$reference") registry=docker.io ;;
	localhost | *[.:]*) registry=${reference%%/*} ;;
	*) registry=docker.io ;;
	esac
	print_logins "$registry" >"$own/auth.json"
	chown -R $uid:$uid "$fetched"
	# With processes of its own, it leaves none behind.
	# shellcheck disable=SC2016
	escaped unshare --mount-proc --pid --kill-child \
	    sh -c 'mount --bind "$0" /var/tmp && exec "$@"' \
	    "$fetched" setpriv --reuid=$uid --regid=$uid --clear-groups \
	    --no-new-privs env -u XDG_CONFIG_HOME -u XDG_DATA_HOME \
	    -u DOCKER_CONFIG -C /var/tmp HOME=/var/tmp/home TMPDIR=/var/tmp \
	    XDG_RUNTIME_DIR=/var/tmp/home \
	    REGISTRY_AUTH_FILE=/var/tmp/home/.config/containers/auth.json \
	    skopeo copy --quiet --remove-signatures -- "$1" dir:/var/tmp/image
}

# fetch SOURCE: leave its layers, still packed, in $fetched/image.
fetch() {
	need skopeo:skopeo
	say "fetching $1"
	fetched=$jail/fetched
	mkdir "$fetched"
	case $1 in
	docker:*) fetch_unprivileged "$1" ;;
	*) escaped skopeo --tmpdir "$jail" copy --quiet --remove-signatures \
	    -- "$1" "dir:$fetched/image" ;;
	esac </dev/null || die "cannot fetch $1; the reason is above"
}

ctl() {
	"$prefix/bin/spacectl" --socket "$run/socket" "$@"
}

stop_daemon() {
	[ -n "$daemon" ] || return 0
	ctl destroy builder >/dev/null 2>&1 || true
	kill "$daemon" 2>/dev/null || true
	wait "$daemon" || true
	daemon=
}

# start_daemon ACCEL: a spaced of our own, so that none need be running.  Fails
# if it has no KVM.
start_daemon() {
	cat >"$run/spaced.yaml" <<-END
	socket: $run/socket
	state_dir: '$(echo "$jail" | sed "s/'/''/g")/state'
	image_dir: $run/images
	audit_log: $run/audit.jsonl
	vmm: {accel: $1}
	templates:
	  default: {image: $BUILDER, memory: 1G, disk: 128G, pool: 0, durable: false}
	END
	setsid "$prefix/sbin/spaced" -d -f "$run/spaced.yaml" </dev/null \
	    >"$run/log" 2>&1 &
	daemon=$!
	until [ -S "$run/socket" ] || ! kill -0 $daemon 2>/dev/null; do
		sleep 0.05
	done
	[ -S "$run/socket" ] && ctl status --wait 10m >"$run/status" 2>&1 && return
	if [ "$1" != auto ] || ! grep -qs '^accel: *none' "$run/status"; then
		tail -n 10 "$run/log" >&2
		die "cannot start a guest to unpack it in; the reason is above"
	fi
	stop_daemon
	return 1
}

start_builder() {
	mkdir "$jail/images"
	ln "$dir/$BUILDER.erofs" "$jail/images"
	# An older release's initramfs is left to the templates that use it.
	if grep -qF build.d "$dir/initramfs"; then
		ln "$dir/vmlinux" "$dir/initramfs" "$jail/images"
	else
		prepare_kernel cloud
		install -m 444 "$cache/vmlinux" "$jail/images/vmlinux"
		install -m 444 "$work/initramfs.cpio" "$jail/images/initramfs"
		exec 9<&-
	fi
	# Not beside the images, whose path may be too long for a socket.
	run=$(mktemp -d)
	ln -s "$jail/images" "$run/images"
	if ! start_daemon "${SPACED_ACCEL:-auto}"; then
		say "KVM boots no guest here, so one is emulated"
		start_daemon emulate
	fi
	ctl create --name builder >/dev/null
}

# lend PATH: give the builder a copy at the same path, but kept on its disk.
lend() {
	lent=$(ctl exec builder mktemp -u -p /var/lib)
	ctl cp "$(realpath -- "$1")" "builder:$lent"
	# shellcheck disable=SC2016
	ctl exec builder sh -ec 'mkdir -p "$(dirname "$1")"
	    if [ -d "$0" ]; then mkdir -p "$1"; else touch "$1"; fi
	    mount --bind "$0" "$1"' "$lent" "$1"
}

# The host's signature policy may name the source's path, and the paths of keys.
lend_policy() {
	for policy in "$HOME/.config/containers/policy.json" \
	    /etc/containers/policy.json; do
		[ -f "$policy" ] || continue
		ctl cp "$(realpath -- "$policy")" builder:/etc/containers/policy.json
		grep -o '"/[^"]*"' "$policy" | tr -d '"' | while read -r key; do
			[ ! -f "$key" ] || lend "$key"
		done
		return
	done
}

# hand_over SOURCE: copy it into the builder unread, and set $inside, its name there.
hand_over() {
	transport=${1%%:*} rest=${1#*:}
	case $transport in
	dir) path=$rest ;;
	oci | *-archive) path=${rest%%:*} ;;
	*)
		fetch "$1"
		start_builder
		ctl cp "$fetched/image" builder:/var/tmp/fetched
		inside=dir:/var/tmp/fetched
		return
		;;
	esac
	rest=${rest#"$path"}
	[ -e "$path" ] || die "cannot fetch $1: there is no $path"
	if [ ! -f "$path" ] && [ ! -d "$path" ]; then
		cat "$path" >"$jail/piped"
		path=$jail/piped
	fi
	path=$(realpath -- "$path")
	start_builder
	lend_policy
	lend "$path"
	inside=$transport:$path$rest
}

cmd_import() {
	[ $# -eq 2 ] || usage
	check_name "$1"
	case $2 in
	containers-storage:* | dir:* | docker:* | docker-*:* | oci:* | oci-*:*) ;;
	*) die "'$2' does not say where the image is; for one in a registry," \
	    "write docker://$2" ;;
	esac
	[ "$(id -u)" -eq 0 ] || die "import needs root; run it with sudo"
	start_work
	if [ ! -f "$dir/$BUILDER.erofs" ]; then
		say "making the image in which others are unpacked"
		install_debian $BUILDER
	fi
	ensure_kernel
	jail=$work/jail
	mkdir -m 700 "$jail"
	HOME=${HOME:-/root}
	hand_over "$2"
	say "unpacking $1"
	escaped ctl exec builder sh -c 'exec "$@" >&2' sh /run/spaced/bin/build \
	    import --text="$inside" </dev/null ||
	    die "cannot import $2; the reason is above"
	escaped ctl cp builder:/var/tmp/image "$jail/made" ||
	    die "cannot keep the image; the reason is above"
	if [ ! -f "$jail/made" ] || [ -L "$jail/made" ]; then
		die "the builder has made no image"
	fi
	publish "$jail/made" "$1.erofs"
}

cmd_pack() {
	[ $# -eq 2 ] || usage
	check_name "$1"
	[ -d "$2" ] || die "$2 is not a folder"
	need mkfs.erofs:erofs-utils
	folder=$(realpath -- "$2")
	case $(realpath -m -- "$dir")/ in
	"${folder%/}"/*) die "$2 holds $dir, so the image would hold itself" ;;
	esac
	start_work
	make_image "$1" "$folder"
}

cmd_kernel() {
	case $#:${1-} in
	0:) flavour=cloud ;;
	1:--minimal) flavour=minimal ;;
	*) usage ;;
	esac
	start_work
	make_kernel $flavour
}

while getopts d:m:s: option; do
	case $option in
	d) dir=$OPTARG ;;
	m) check_mirror "$OPTARG" && mirror=$OPTARG ;;
	s) check_mirror "$OPTARG" && security=$OPTARG ;;
	*) usage ;;
	esac
done
shift $((OPTIND - 1))
[ -n "$mirror" ] || [ -z "$security" ] || usage
case ${1-} in
build | import | kernel | pack)
	command=$1
	shift
	"cmd_$command" "$@"
	;;
*) usage ;;
esac
