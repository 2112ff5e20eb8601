/*
 * A denied name looks like an outage to the program that wanted it, so a
 * command that fails is followed by the denials of its time.  They quote the
 * guest.
 */

#include <sys/socket.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "client.h"
#include "denials.h"
#include "output.h"

#define SHOWN	       5
#define ANSWER_SECONDS 5

/* The command's own status matters more than a daemon that does not answer. */
static json_t *
fetch(const char *sandbox, int64_t since)
{
	struct timeval usual = { 0 }, brief = { ANSWER_SECONDS };
	struct buf request = client_about(sandbox);
	socklen_t len = sizeof(usual);
	json_t *list;

	getsockopt(client_fd(), SOL_SOCKET, SO_RCVTIMEO, &usual, &len);
	setsockopt(client_fd(), SOL_SOCKET, SO_RCVTIMEO, &brief, len);
	attr_add_number(&request, A_TIMEOUT, monotonic_ms() - since);
	list = client_json(CTL_DENIALS, &request);
	if (client_fd() != -1)
		setsockopt(client_fd(), SOL_SOCKET, SO_RCVTIMEO, &usual, len);
	return (list);
}

static char *
name_of(const json_t *denial)
{
	const char *protocol = field_text(denial, "protocol");
	const char *host = field_text(denial, "host");

	if (strcmp(protocol, "dns") == 0)
		return (xasprintf("the name %s", host));
	if (*record_text(denial, "path") != '\0')
		return (xasprintf("%s %s%s", field_text(denial, "method"), host,
		    record_text(denial, "path")));
	return (xasprintf("%s to %s port %" PRId64, protocol, host,
	    record_number(denial, "port")));
}

void
denials_report(const char *sandbox, int64_t since)
{
	json_t *list = client_fd() != -1 ? fetch(sandbox, since) : NULL;
	size_t count = json_array_size(list);
	const json_t *denial;
	char *name;

	for (size_t i = count > SHOWN ? count - SHOWN : 0; i < count; i++) {
		name = name_of(denial = json_array_get(list, i));
		log_warnx("the egress policy denied %s: %s", name,
		    field_text(denial, "reason"));
		free(name);
	}
	if (count > SHOWN)
		log_warnx(
		    "it denied more; see spacectl audit --denied %s", sandbox);
	json_decref(list);
}
