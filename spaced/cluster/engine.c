/* Messages to this node's engine, which is trusted. */

#include <stdlib.h>
#include <string.h>

#include "proto/cluster.h"
#include "proto/ctl.h"
#include "engine.h"
#include "self.h"

void
engine_send_json(uint32_t type, uint32_t id, json_t *value)
{
	char *text;

	if ((text = json_dumps(value, JSON_COMPACT)) == NULL)
		fatalx("cannot write JSON");
	if (strlen(text) > MSG_MAX)
		peer_send_error(self.engine, CTL_ERROR, id, ERROR_FAILED,
		    "the answer is too large; ask for less");
	else
		peer_send(self.engine, type, id, -1, text, strlen(text));
	json_decref(value);
	free(text);
}

void
engine_send_done(uint32_t id, enum error_code code, const char *error)
{
	char text[PEER_TEXT_MAX];

	if (error != NULL)
		text_escape(text, sizeof(text), error, strlen(error), 0);
	engine_send_json(CLUSTER_DONE, id,
	    error != NULL ?
		json_pack("{ss si}", "error", text, "code", (int)code) :
		json_object());
}
