#!/bin/bash
# usage: tree-search.sh SANDBOX AGENT...
# Let four copies of SANDBOX each run AGENT, with its number in $TRIAL, to improve
# /src/lib.  Promote the one for which /src/tests/score prints the highest number.
set -euo pipefail
box=$1 start=$(spacectl snapshot "$1") tmp=$(mktemp -d)
mapfile -t trials < <(spacectl branch --count 4 --no-writes "$box")
trap 'spacectl destroy "${trials[@]}" >/dev/null; spacectl forget "$start" >/dev/null; rm -rf "$tmp"' EXIT

for n in "${!trials[@]}"; do (
	trial=${trials[n]}
	spacectl exec --timeout 10m -w /src -e "TRIAL=$n" "$trial" -- "${@:2}" >&2
	spacectl pause "$trial" # so that what is judged is what is promoted
	tampered=$(spacectl diff --path /src/tests "$trial")
	[ -z "$tampered" ] || exit
	mkdir "$tmp/$n"
	spacectl cp --at "$(spacectl snapshot "$trial")" "$trial:/src/lib" "$tmp/$n/"
	score=$(tar -cC "$tmp/$n" lib | spacectl run -i --from "$start" --no-groups --timeout 10m -w /src \
	    sh -c 'rm -rf lib && tar -x && tests/score')
	[[ $score =~ ^[0-9]+$ ]] && echo "$score $trial" >>"$tmp/scores"
) & done
wait
[ -s "$tmp/scores" ] || { echo "no trial has a score" >&2 && exit 1; }
read -r score best < <(sort -rn "$tmp/scores")
spacectl promote --cold "$best" >/dev/null && echo "promoted $best, which scored $score"
