#!/bin/sh
# The toolbox's bin/build.  The other files of this folder are in bin/build.d.
exec python3 -BSE "$0.d" "$@"
