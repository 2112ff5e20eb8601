#!/bin/bash
# usage: run.sh BUILD IMAGES [COMMAND]
# Run a command, or a shell, in a sandbox of a private daemon.  Its state stays
# in BUILD/run, so that the next run starts from the same snapshot.
set -eu

# shellcheck source=scripts/private.bash
. "$(dirname "$0")/private.bash"
start_daemon "$build/run" <<<'templates: {default: {pool: 0}}'

flags=-i
if [ -t 0 ] && [ -t 1 ]; then
	flags=-it
fi
spacectl run "$flags" -- sh -c "${3:-exec bash -l}"
