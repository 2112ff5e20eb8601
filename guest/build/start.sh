#!/bin/sh
# Run $start in the background, and $ready until it succeeds, as the image's
# user.  The host runs this once, and then takes the template's snapshot.  It
# quotes the last line of a failure.
: "${start=}" "${ready=}"
log=/var/log/spaced-start.log
status=/run/spaced/start.status
as_user() {
	/run/spaced/bin/entrypoint "$(command -v bash || echo /bin/sh)" -l -c "$1"
}
give_up() {
	echo "$1: $(tail -n 1 "$2")"
	exit 1
}
check_start() {
	[ ! -s $status ] || [ "$(cat $status)" = 0 ] ||
	    give_up "the start command exited with status $(cat $status)" $log
}
mkdir -p /var/log
if [ -n "$start" ]; then
	(as_user "$start"; echo $? >$status) </dev/null >$log 2>&1 &
fi
[ -n "$ready" ] || exit 0
end=$(($(date +%s) + 600))
until as_user "$ready" </dev/null >/run/spaced/ready.log 2>&1; do
	check_start
	! grep -q 'command not found' /run/spaced/ready.log ||
	    give_up "the ready command cannot run" /run/spaced/ready.log
	[ "$(date +%s)" -lt $end ] ||
	    give_up "it was not ready in 10 minutes" /run/spaced/ready.log
	sleep 1
done
check_start
