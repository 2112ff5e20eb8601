#!/bin/bash
# usage: logged.sh LOG COMMAND...
# Add a command's output to LOG, and show only the headings, which begin "==> ".
# If it fails, show how its output ended, and name LOG.
set -u

log=$1
shift
"$@" 2>&1 </dev/null | tee -a "$log" | grep -a --line-buffered '^==> ' >&2
status=${PIPESTATUS[0]}
if [ "$status" -ne 0 ]; then
	tail -n 10 "$log" >&2
	echo "That failed; all its output is in $log" >&2
fi
exit "$status"
