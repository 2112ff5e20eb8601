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

say "The administrator has allowed one host, and stored its key, $key."
echo "$policy"

say "Start a sandbox, and give it some work to lose."
show spacectl create --name box --group api
show spacectl exec box sh -c 'echo precious >/root/notes'
show spacectl exec -d box sleep 1000

say "It calls the API with a placeholder.  The gateway puts the key in, and" \
    "takes it out of the answer."
show spacectl exec box sh -c \
    'curl -fsS -H "Authorization: Bearer $API_KEY" https://api.example/'

say "A snapshot holds all its memory and disk, so we can search those."
show spacectl snapshot box
if ! snapshots_hold precious || snapshots_hold "$key"; then
	echo "They lack the notes, or have the key." >&2
	exit 1
fi
echo "The notes are there, and the key is not."

say "No other host exists for it, and the attempt is in the audit log."
must_fail spacectl exec box curl -sS https://other.example/
until spacectl audit box | grep -m 1 '"deny".*other.example'; do sleep 0.1; done

say "It wrecks itself."
show spacectl exec box rm /root/notes /usr/bin/ls /usr/bin/cat
must_fail spacectl exec box sh -c 'ls /root'

say "Rewind: its files and its processes are back."
show spacectl rollback box
show spacectl exec box cat /root/notes
show spacectl ps box

say "Branch it, to try three things at once."
show spacectl branch --count 3 box | tee "$tmp/branches"
n=0
for branch in $(tail -n 3 "$tmp/branches"); do
	show spacectl exec "$branch" sh -c \
	    "echo branch $((n += 1)) >>/root/notes; cat /root/notes"
done
show spacectl list
spacectl list --quiet | xargs spacectl destroy >/dev/null
