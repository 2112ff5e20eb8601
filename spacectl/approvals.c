/*
 * The commands about requests that wait for approval.  The daemon is trusted,
 * and the hosts, paths and refs that it lists are a guest's.
 */

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/machine.h"
#include "ask.h"
#include "client.h"
#include "commands.h"
#include "output.h"

#define POLL_MS 500

/* A guest could swap its request for others, until one had a shorter prefix. */
#define PREFIX_MIN 4
#define WHOLE_ID   12 /* as ID_FORMAT writes one */

/* The caller frees it. */
static char *
describe(const json_t *request)
{
	const char *protocol = field_text(request, "protocol");
	const char *query = record_text_or(request, "query", NULL);
	int64_t port = record_number(request, "port");
	char suffix[24] = "";

	if (strcmp(protocol, "https") != 0 || port != 443)
		snprintf(suffix, sizeof(suffix), ":%" PRId64, port);
	return (xasprintf("%s %s://%s%s%s%s%s",
	    record_text_or(request, "method", "connect"), protocol,
	    field_text(request, "host"), suffix, record_text(request, "path"),
	    query != NULL ? "?" : "", query != NULL ? query : ""));
}

static void
add_row(struct table *t, const json_t *request)
{
	char *text = describe(request);
	const json_t *ref;
	size_t i;

	table_add(t, "%s", field_text(request, "id"));
	table_add(t, "%s",
	    record_text_or(request, "name", field_text(request, "sandbox")));
	table_add(t, "%s", field_text(request, "client"));
	table_add_age(t, field_text(request, "created"));
	table_add(t, "%s", text);
	free(text);
	json_array_foreach(json_object_get(request, "refs"), i, ref) {
		for (size_t column = 1; column < t->columns; column++)
			table_add(t, "%s", "");
		table_add(t, "  %.12s..%.12s %s", field_text(ref, "old"),
		    field_text(ref, "new"), field_text(ref, "ref"));
	}
}

#define HEADING "ID SANDBOX CLIENT AGE REQUEST"
#define COLUMNS 5

static void
print_list(const json_t *list)
{
	struct table t = table_with_heading(HEADING);
	const json_t *request;
	size_t i;

	json_array_foreach(list, i, request)
		add_row(&t, request);
	table_print(&t);
}

static void
print_one(const json_t *request, int as_json)
{
	struct table t = { COLUMNS };

	if (as_json) {
		json_dumpf(request, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
		putchar('\n');
		return;
	}
	add_row(&t, request);
	table_print(&t);
}

static int
follow(int as_json)
{
	json_t *seen = NULL, *now, *list, *request;
	size_t i;

	for (; (list = client_json(CTL_APPROVALS, NULL)) != NULL;
	     usleep(POLL_MS * 1000)) {
		now = json_object();
		json_array_foreach(list, i, request) {
			json_object_set_new(
			    now, field_text(request, "id"), json_true());
			if (json_object_get(seen, field_text(request, "id")) ==
			    NULL)
				print_one(request, as_json);
		}
		json_decref(list);
		json_decref(seen);
		seen = now;
		if (output_flush() == -1)
			break;
	}
	json_decref(seen);
	return (list == NULL ? client_failed() : FAILED);
}

int
command_approvals(const struct args *args)
{
	if (args_has(args, OPT_FOLLOW))
		return (follow(args_has(args, OPT_JSON)));
	return (ask(args, CTL_APPROVALS, NULL, print_list));
}

/* The daemon takes only whole ids, since every node hears an answer. */
static int
complete_id(char id[ID_SIZE], const char *prefix)
{
	size_t i, len = strlen(prefix), matches = 0;
	json_t *list, *request;

	if ((list = client_json(CTL_APPROVALS, NULL)) == NULL)
		return (client_failed());
	json_array_foreach(list, i, request)
		if (strncmp(field_text(request, "id"), prefix, len) == 0) {
			record_copy(id, ID_SIZE, request, "id");
			matches++;
		}
	json_decref(list);
	if (matches == 0)
		log_warnx("no waiting request's id begins with %s; see "
			  "spacectl approvals",
		    prefix);
	else if (len < PREFIX_MIN)
		log_warnx("give at least %d characters of the request's id",
		    PREFIX_MIN);
	else if (matches > 1)
		log_warnx("%s is ambiguous: more than one request matches; "
			  "give the whole id",
		    prefix);
	else
		return (0);
	return (FAILED);
}

static int
answer(const struct args *args, int is_approved)
{
	struct buf request = { 0 };
	const char *id = args->words[0];
	json_t *list, *answered;
	char whole[ID_SIZE];

	if (strlen(id) < WHOLE_ID) {
		if (complete_id(whole, id) != 0)
			return (FAILED);
		id = whole;
	}
	attr_add_string(&request, A_APPROVAL, id);
	attr_add_number(&request, A_CANCEL, !is_approved);
	if ((list = client_json(CTL_APPROVE, &request)) == NULL)
		return (client_failed());
	if ((answered = json_array_get(list, 0)) == NULL)
		log_warnx("%s: " CTL_NOT_WAITING, id);
	else if (args_has(args, OPT_JSON))
		output_json(answered);
	else
		output_id(answered);
	json_decref(list);
	return (answered != NULL ? 0 : FAILED);
}

int
command_approve(const struct args *args)
{
	return (answer(args, 1));
}

int
command_deny(const struct args *args)
{
	return (answer(args, 0));
}
