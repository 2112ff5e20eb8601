/* The agent's side of a monitor's call: the engine gets exactly one answer. */

#include <sys/socket.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "proto/monitor.h"
#include "../../vmmd/monitor/dial.h"

#define STREAM_MAX 65536 /* fits in a socket's buffer */
#define CALL_ID	   7

static int agent[2], answers;

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);
int __wrap_socket(int, int, int);
int __wrap_connect(int, const struct sockaddr *, socklen_t);
int __wrap_setsockopt(int, int, int, const void *, socklen_t);

int
__wrap_socket(int domain UNUSED, int type UNUSED, int protocol UNUSED)
{
	return (agent[1]);
}

int
__wrap_connect(
    int fd UNUSED, const struct sockaddr *to UNUSED, socklen_t len UNUSED)
{
	return (0);
}

int
__wrap_setsockopt(int fd UNUSED, int level UNUSED, int option UNUSED,
    const void *value UNUSED, socklen_t len UNUSED)
{
	return (0);
}

static int
on_answer(void *arg UNUSED, struct msg *msg)
{
	if (msg->id != CALL_ID || ++answers > 1)
		abort();
	return (0);
}

/* The monitor's end of a channel whose other end hears the answers. */
static struct peer *
engine_new(void)
{
	static const struct peer_handler handlers[] = {
		{ MONITOR_OK, BODY_IS(uint32_t), NO_FD, on_answer },
		{ MONITOR_FAILED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_answer },
		{ 0 },
	};
	static const struct peer_ops ops = { "fuzz", handlers };
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == -1)
		abort();
	peer_new(pair[0], &ops, NULL);
	return (peer_new(pair[1], &ops, NULL));
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	static struct peer *engine;
	const uint32_t operation = AGENT_EXEC;

	if (len > STREAM_MAX)
		return (0);
	if (engine == NULL)
		engine = engine_new();
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, agent) == -1 ||
	    write_all(agent[0], data, len) == -1 ||
	    shutdown(agent[0], SHUT_WR) == -1)
		abort();
	dial_start(engine,
	    &(struct msg){
		MONITOR_CALL, CALL_ID, &operation, sizeof(operation), -1 });
	for (answers = 0; answers == 0;)
		event_base_loop(loop_base(), EVLOOP_ONCE);
	close(agent[0]);
	return (0);
}
