/* The command suggest.  The log quotes guests, so a reader makes the rules. */

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "policy/suggest.h"
#include "proto/audit.h"
#include "client.h"
#include "commands.h"
#include "output.h"
#include "reader.h"

/* JSON has no comments, so the notes go to standard error. */
static void
print_json(const char *group, json_t *rules)
{
	json_t *kept = json_array(), *rule, *groups;
	size_t i;

	json_array_foreach(rules, i, rule) {
		if (*record_text(rule, "note") != '\0')
			log_warnx("%s%s: %s",
			    record_flag(rule, "off") ? "left out " : "",
			    record_text(rule, "host"),
			    record_text(rule, "note"));
		if (!record_flag(rule, "off"))
			json_array_append(kept, rule);
		json_object_del(rule, "note");
		json_object_del(rule, "off");
	}
	output_json(groups = json_pack("{so}", group, kept));
	json_decref(groups);
}

static void
add_lines(struct suggestion *s, const char *text, size_t len)
{
	const char *end = text + len, *next;
	json_t *event;

	for (; (next = memchr(text, '\n', end - text)) != NULL;
	     text = next + 1) {
		suggestion_add(
		    s, event = json_loadb(text, next - text, 0, NULL));
		json_decref(event);
	}
}

static void
print_suggestion(const struct args *args, const struct suggestion *s)
{
	json_t *rules = suggestion_rules(s);
	char group[NAME_SIZE];

	snprintf(group, sizeof(group), "suggested-%.53s", args->words[0]);
	if (args_has(args, OPT_JSON))
		print_json(group, rules);
	else
		suggest_print(stdout, group, rules);
	fflush(stdout);
	if (suggestion_omitted(s) > 0)
		log_warnx(
		    "no rule is suggested for %zu lines of the log, which "
		    "are counts, or traffic that none could allow; see "
		    "spacectl audit --denied %s",
		    suggestion_omitted(s), args->words[0]);
	json_decref(rules);
}

static int
read_log(int stream, const void *args)
{
	struct suggestion *s = suggestion_new();
	static struct buf store;
	struct msg msg = { 0 };
	size_t seen = 0;
	int rv = FAILED;

	while (msg_read(stream, &msg, &store, AUDIT_LINES_MAX) == 1 &&
	    msg.type == AUDIT_LINES) {
		add_lines(s, msg.data, msg.len);
		seen++;
	}
	if (msg.type == AUDIT_FAILED)
		log_warnx("%.*s", (int)msg.len, (const char *)msg.data);
	else if (msg.type != AUDIT_DONE)
		log_warnx("the audit log broke off; try again");
	else if (seen == 0)
		log_warnx("the audit log has nothing of that sandbox; see "
			  "spacectl list --all");
	else {
		print_suggestion(args, s);
		rv = output_flush() == -1 ? FAILED : 0;
	}
	suggestion_free(s);
	return (rv);
}

int
command_suggest(const struct args *args)
{
	struct buf request = client_about(args->words[0]);

	/* Without a seed, jansson would open /dev/urandom in the reader. */
	json_object_seed(arc4random() | 1);
	return (reader_run(&(struct reader_task){ read_log, args },
	    client_stream(CTL_AUDIT, &request, NULL)));
}
