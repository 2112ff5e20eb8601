#!/bin/sh
# usage: workdir.sh FOLDER USER
# Make the folder, and give the user whatever part of its path was missing.
set -eu
top='' path=$1
while [ -n "$path" ] && [ ! -e "$path" ]; do
	top=$path
	case $path in
	*/*) path=${path%/*} ;;
	*) path= ;;
	esac
done
[ -n "$top" ] || exit 0
mkdir -p -- "$1"
case $2 in
*:* | [0-9]*) owner=$2 ;;
*) owner=$2:$(id -g "$2") ;;
esac
chown -R -- "$owner" "$top"
