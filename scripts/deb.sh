#!/bin/sh
# usage: deb.sh BUILD
# Build the package in a copy of the tree, and leave it in BUILD.
set -eu

mkdir -p "$1"
build=$(realpath "$1")
copy=$build/deb/spaced
rm -rf "$build/deb"
mkdir -p "$copy"
tar -c --exclude-vcs --anchored --exclude=./build \
    --exclude="./$(realpath --relative-to=. "$build")" . | tar -x -C "$copy"

# make exports its command line, which is not meant for the copy.
(cd "$copy" && env -u MAKEFLAGS -u B -u IMAGES -u PREFIX -u DESTDIR \
    dpkg-buildpackage --build=binary --no-sign) >&2
# The manual installs spaced_*.deb, which must not match an earlier version too.
rm -f "$build"/spaced*.deb
mv "$build"/deb/*.deb "$build"
rm -rf "$build/deb"
ls "$build"/spaced_*.deb
