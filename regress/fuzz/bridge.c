/*
 * A whole job of a bridge.  An input is its kind, its options, the length of
 * the client's bytes, those, and then whatever the agent says.
 */

#include <sys/socket.h>

#include <stdlib.h>
#include <unistd.h>

#include "ipc/loop.h"
#include "proto/api.h"
#include "../../spaced/api/bridge/job.h"

#define INPUT_MAX 8192 /* fits a socket's buffer */
#define TURNS	  8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static void
turn(void)
{
	for (int i = 0; i < TURNS; i++)
		event_base_loop(loop_base(), EVLOOP_NONBLOCK);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct job_start start = { .path = "file" };
	int api[2], agent[2];

	if (len < 3 || len - 3 < data[2] || len > INPUT_MAX)
		return (0);
	start.kind = data[0] % JOB_KINDS;
	start.dialect = (data[1] >> 2) % (DIALECT_LINES + 1);
	start.gzip = data[1] & 1;
	start.boundary[0] = data[1] & 2 ? 'b' : '\0';
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, api) == -1 ||
	    socketpair(AF_UNIX, SOCK_STREAM, 0, agent) == -1)
		abort();
	job_new(api[1]);
	msg_write(api[0], BRIDGE_STREAM, 0, agent[1], NULL, 0);
	msg_write(api[0], JOB_START, 0, -1, &start, sizeof(start));
	close(agent[1]);
	if (data[2] > 0)
		msg_write(api[0], JOB_INPUT, 0, -1, data + 3, data[2]);
	msg_write(api[0], JOB_INPUT, 0, -1, NULL, 0);
	turn();
	send(agent[0], data + 3 + data[2], len - 3 - data[2], MSG_NOSIGNAL);
	turn();
	close(agent[0]);
	turn();
	close(api[0]);
	turn();
	return (0);
}
