#!/bin/sh
# usage: step.sh COMMAND
# Run a step, whose newlines are escaped, in a login shell.  Harbor saves that
# shell's first environment for later commands, but for names that begin with
# E2B_.  So the variables that name the gateway's CA, which hold only in this
# container, pass under such names.
before=
for name in $(export -p | while read -r line; do
	case $line in
	*=*/dev/spaced/*) line=${line%%=*} && echo "${line##* }" ;;
	esac
done); do
	case $name in
	*[!A-Z_]*) continue ;;
	esac
	eval "export E2B_$name=\"\$$name\""
	unset "$name"
	before="${before}export $name=\"\$E2B_$name\"; "
done
export E2B_PATH="$PATH"
exec "$(command -v bash || echo /bin/sh)" -l -c "$before$(printf %b "$1")"
