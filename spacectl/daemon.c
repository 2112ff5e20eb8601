/* The commands about the daemon itself, whose answers are trusted. */

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/prometheus.h"
#include "base/record.h"
#include "base/util.h"
#include "proto/audit.h"
#include "ask.h"
#include "client.h"
#include "commands.h"
#include "output.h"
#include "reader.h"

#define POLL_MS	  25
#define ANSWER_MS 10000 /* the least that a daemon is given for its status */

/* From the reader, which cannot tell whether a signal ended its stream. */
#define BROKE_OFF 2

static void
add_usage(struct table *t, const json_t *status, const char *key, int is_size)
{
	const json_t *used = json_object_get(status, "used");
	const json_t *limits = json_object_get(status, "limits");
	char a[UNITS_SIZE], b[UNITS_SIZE];

	table_add(t, "%s:", key);
	if (is_size) {
		field_size(a, used, key);
		field_size(b, limits, key);
	} else {
		snprintf(a, sizeof(a), "%" PRId64, record_number(used, key));
		snprintf(b, sizeof(b), "%" PRId64, record_number(limits, key));
	}
	table_add(t, "%s of %s", a, record_number(limits, key) > 0 ? b : "any");
}

static void
print_status(const json_t *status)
{
	const json_t *vmm = json_object_get(status, "vmm"), *template;
	struct table t = { 2 };
	size_t i;

	table_add(&t, "spaced:");
	table_add(&t, "%s on %s, %s", field_text(status, "version"),
	    field_text(status, "node"),
	    record_flag(status, "ready") ? "ready" : "not ready");
	table_add(&t, "vmm:");
	table_add(
	    &t, "%s %s", field_text(vmm, "driver"), field_text(vmm, "version"));
	table_add(&t, "accel:");
	table_add(&t, "%s%s", field_text(vmm, "accel"),
	    record_is(vmm, "accel", "emulate") ?
		" (emulation is no security boundary)" :
		"");
	add_usage(&t, status, "sandboxes", 0);
	add_usage(&t, status, "memory", 1);
	add_usage(&t, status, "disk", 1);
	table_print(&t);

	putchar('\n');
	t = table_with_heading("TEMPLATE STATE STANDBYS REASON");
	json_array_foreach(json_object_get(status, "templates"), i, template) {
		table_add(&t, "%s", field_text(template, "name"));
		table_add(&t, "%s", field_text(template, "state"));
		table_add(&t, "%" PRId64 " of %" PRId64,
		    record_number(template, "standbys"),
		    record_number(template, "wanted"));
		table_add(&t, "%s", field_text(template, "reason"));
	}
	table_print(&t);
}

static const json_t *
failed_template(const json_t *status)
{
	const json_t *template;
	size_t i;

	json_array_foreach(json_object_get(status, "templates"), i, template)
		if (record_is(template, "state", "failed"))
			return (template);
	return (NULL);
}

/* The status once there is nothing to wait for, or no time; or NULL. */
static json_t *
await_status(int64_t ms)
{
	int64_t deadline = monotonic_ms() + ms;
	json_t *status;

	client_set_patience(ms > ANSWER_MS ? ms : ANSWER_MS);
	for (;; usleep(POLL_MS * 1000)) {
		status = client_json(CTL_STATUS, NULL);
		/* Unlike a daemon that is not there yet, a refusal is final. */
		if ((status == NULL && client_fd() != -1) ||
		    record_flag(status, "settled") ||
		    failed_template(status) != NULL ||
		    monotonic_ms() >= deadline)
			return (status);
		json_decref(status);
	}
}

int
command_status(const struct args *args)
{
	const struct value *wait = &args->options[OPT_WAIT];
	const json_t *failed;
	json_t *status;
	int rv = FAILED;

	if ((status = await_status(wait->number)) == NULL)
		return (client_failed());
	if (args_has(args, OPT_JSON))
		output_json(status);
	else
		print_status(status);
	fflush(stdout);

	if ((failed = failed_template(status)) != NULL)
		log_warnx("template %s failed: %s", field_text(failed, "name"),
		    field_text(failed, "reason"));
	else if (record_flag(status, wait->text != NULL ? "settled" : "ready"))
		rv = 0;
	else if (json_is_string(json_object_get(status, "cluster_error")))
		log_warnx("%s", field_text(status, "cluster_error"));
	else if (wait->text == NULL)
		log_warnx("not ready yet; \"spacectl status --wait 2m\" waits");
	else
		log_warnx("%s after %s; wait longer, or see spaced's log",
		    record_flag(status, "ready") ?
			"standbys are not all ready" :
			"not ready",
		    wait->text);
	json_decref(status);
	return (rv);
}

int
command_metrics(const struct args *args)
{
	struct buf text = { 0 };
	json_t *metrics;

	if ((metrics = client_json(CTL_METRICS, NULL)) == NULL)
		return (client_failed());
	if (args_has(args, OPT_JSON))
		output_json(metrics);
	else {
		prometheus_format(&text, metrics);
		fwrite(text.data, 1, text.len, stdout);
	}
	json_decref(metrics);
	buf_free(&text);
	return (0);
}

static void
print_withheld(const json_t *answer)
{
	json_t *list = json_object_get(answer, "withheld"), *why;
	struct table t = { 2 };
	const char *id;

	json_object_foreach(list, id, why) {
		table_add(&t, "%s", id);
		table_add(&t, "withheld: %s", field_text(list, id));
	}
	table_print(&t);
}

int
command_reload(const struct args *args)
{
	return (ask(args, CTL_RELOAD, NULL, print_withheld));
}

static void
print_verdict(const struct msg *msg, int json)
{
	char *text = output_escape(msg->data, msg->len, 0);
	json_t *verdict = json_pack(
	    "{sb ss}", "verified", msg->type == AUDIT_DONE, "text", text);

	if (json)
		output_json(verdict);
	else if (msg->type == AUDIT_DONE)
		puts(text);
	json_decref(verdict);
	free(text);
}

/* In a reader, since the lines quote guests. */
static int
print_log(int stream, const void *arg)
{
	const struct args *args = arg;
	static struct buf store;
	struct msg msg;

	while (msg_read(stream, &msg, &store, AUDIT_LINES_MAX) == 1) {
		if (msg.type == AUDIT_LINES) {
			fwrite(msg.data, 1, msg.len, stdout);
			if (output_flush() == -1)
				return (FAILED);
			continue;
		}
		if (msg.type == AUDIT_WARNING) {
			log_warnx("%.*s", (int)msg.len, (const char *)msg.data);
			continue;
		}
		if (args_has(args, OPT_VERIFY))
			print_verdict(&msg, args_has(args, OPT_JSON));
		if (msg.type == AUDIT_DONE)
			return (0);
		log_warnx("%.*s", (int)msg.len, (const char *)msg.data);
		return (FAILED);
	}
	return (BROKE_OFF);
}

int
command_audit(const struct args *args)
{
	struct buf request = { 0 };
	int status;

	if (args->count > 0)
		request = client_about(args->words[0]);
	args_encode(args, args->command->options, &request);
	status = reader_run(&(struct reader_task){ print_log, args },
	    client_stream(CTL_AUDIT, &request, NULL));
	if (status != BROKE_OFF)
		return (status);
	log_warnx("the audit log broke off, as it does when spaced stops or "
		  "restarts; go on with --after");
	return (FAILED);
}
