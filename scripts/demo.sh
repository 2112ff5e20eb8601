#!/bin/bash
# usage: demo.sh BUILD IMAGES
# A tour, against a local server.  Run it in a network namespace of its own.
# shellcheck disable=SC2016 # what is quoted is the guest's to expand
set -eu

# shellcheck source=scripts/private.bash
. "$(dirname "$0")/private.bash"

say() {
	[ ! -t 1 ] || sleep 3
	printf '\n# %s\n' "$*"
}

# Print a command as it would be typed, and run it.
show() {
	local word line='$'

	for word; do
		[[ $word != *[[:space:]]* ]] || word="'$word'"
		line+=" $word"
	done
	echo "$line"
	"$@" 2>&1 </dev/null
}

must_fail() {
	if show "$@"; then
		echo "That should have failed." >&2
		exit 1
	fi
}

snapshots_hold() {
	tar -cS -C "$tmp/state/engine" snapshots | grep -qF "$1"
}

ip link set lo up
ip address add 192.0.2.7/32 dev lo
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1 \
    -subj /CN=api.example -addext subjectAltName=DNS:api.example \
    -keyout "$tmp/server.key" -out "$tmp/server.crt" 2>/dev/null
key=$(umask 077 && openssl rand -hex 16 | tee "$tmp/api.key")
python3 "$(dirname "$0")/demo_server.py" "$tmp" &

policy="credentials:
  api: {file: $tmp/api.key, env_name: API_KEY}
groups:
  api:
    - {host: api.example, networks: [192.0.2.7/32], credential: api}
upstream: {ca_file: $tmp/server.crt, hosts: {api.example: 192.0.2.7}}"
start_daemon "$tmp" <<<"$policy"

mkdir -p "$tmp/project/lib"
cd "$tmp"
echo 'def total(prices): return sum(prices)' >project/lib/cart.py
printf '%s\n' 'from lib.cart import total' 'assert total([1, 2]) == 3' \
    'print("the tests pass")' >project/test.py

say "Give an agent a sandbox that keeps a history, and a project."
show spacectl create --name box --history --group api
show spacectl cp project box:/src
show spacectl exec -d box sleep 1000
show spacectl exec -w /src box python3 -B test.py

say "The agent wrecks the project, tells the world, and silences the tests."
show spacectl exec -w /src box sh -c \
    'rm -r lib; curl -sS -X POST https://api.example/announce'
show spacectl exec -w /src box sh -c \
    'sed -i /total/d test.py; touch -d 2020-01-01 test.py'
show spacectl exec -w /src box python3 -B test.py

say "The host has its own record of each step, and reads the disks itself."
show spacectl history box
before=$(spacectl history box | awk '$1 == 4 { print $3 }')
show spacectl diff --path /src box "$before"
show spacectl diff --patch --path /src box "$before"

say "Undo it: files and processes are back.  What was sent stays sent."
show spacectl undo box 4
show spacectl exec -w /src box sh -c 'ls lib; cat test.py'
show spacectl ps box

say "The administrator has allowed one host, and stored its key, $key."
echo "$policy"

say "The sandbox calls the API with a placeholder.  The gateway puts the key in, and" \
    "takes it out of the answer."
show spacectl exec box sh -c \
    'curl -fsS -H "Authorization: Bearer $API_KEY" https://api.example/'

say "A snapshot holds all its memory and disk, so we can search those."
show spacectl snapshot box
if ! snapshots_hold 'sum(prices)' || snapshots_hold "$key"; then
	echo "They lack the project, or have the key." >&2
	exit 1
fi
echo "The project is there, and the key is not."

say "No other host exists for it, and the attempt is in the audit log."
must_fail spacectl exec box curl -sS https://other.example/
until spacectl audit box | grep -m 1 '"deny".*other.example'; do sleep 0.1; done

say "Branch it, to try three things at once.  These trials can only read outside."
show spacectl branch --count 3 --no-writes box | tee "$tmp/branches"
n=0
for branch in $(tail -n 3 "$tmp/branches"); do
	show spacectl exec "$branch" sh -c "echo branch $((n += 1)) | tee /src/notes"
done

say "Keep the last."
show spacectl promote "$branch"
show spacectl exec box cat /src/notes
show spacectl list
spacectl list --quiet | xargs spacectl destroy >/dev/null
