/* diff.  A hostile disk may take the inspector over, so a reader reads it. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/record.h"
#include "base/text.h"
#include "base/util.h"
#include "proto/agent.h"
#include "proto/difference.h"
#include "client.h"
#include "commands.h"
#include "diff.h"
#include "guest.h"
#include "output.h"
#include "reader.h"

#define PATCH_MAX (1023 * MIB) /* git apply takes no more */

#define CHARACTER_MAX 4

/* The path comes last, so that no name can pass for anything else. */
static void
print_line(const json_t *difference, const char *path)
{
	char *shown = output_escape(path, strlen(path), 0);
	const json_t *aspect;
	int width = 0;
	size_t i;

	printf("%-8s ", record_text(difference, "change"));
	json_array_foreach(json_object_get(difference, "aspects"), i, aspect)
		width += printf(
		    "%s%s", i > 0 ? "," : "", json_string_value(aspect));
	printf("%-*s %s\n", width < 9 ? 9 - width : 0,
	    width == 0 ? record_text(difference, "type") : "", shown);
	free(shown);
}

static void
print_item(const json_t *difference, int is_first)
{
	char *text = json_dumps(difference, JSON_ENSURE_ASCII);

	/* DEL is the one control character that JSON lets through. */
	printf("%s\n  ", is_first ? "[" : ",");
	for (const char *s = text; s != NULL && *s != '\0'; s++)
		if (*s == 0x7f)
			fputs("\\u007f", stdout);
		else
			putchar(*s);
	free(text);
}

/* A list that is cut short is not JSON. */
int
diff_print_list(int stream, const void *arg)
{
	int is_json = *(const int *)arg, is_first = 1;
	json_t *difference;
	struct answer a;

	for (; guest_next(stream, &a); is_first = 0) {
		if (a.msg.type == AGENT_OK) {
			fputs(!is_json	 ? "" :
				is_first ? "[]\n" :
					   "\n]\n",
			    stdout);
			return (0);
		}
		if (a.msg.type != AGENT_DIFFERENCE ||
		    (difference = difference_json(&a.attrs)) == NULL)
			return (guest_nonsense());
		if (is_json)
			print_item(difference, is_first);
		else
			print_line(difference, attrs_string(&a.attrs, A_PATH));
		json_decref(difference);
	}
	return (a.status == LOST ? LOST : FAILED);
}

/* Until the end, the last character is kept back, since it may be cut. */
static void
print_escaped(struct buf *text, int is_end)
{
	size_t len = text->len;
	char *shown;

	while (!is_end && len > 0 && text->len - len < CHARACTER_MAX &&
	    (text->data[--len] & 0xc0) == 0x80)
		continue;
	shown = output_escape(text->data, len, TEXT_KEEP_LINES);
	fputs(shown, stdout);
	free(shown);
	buf_drop(text, len);
}

/*
 * git applies the first files of a patch that is cut short, whatever follows a
 * cut in a binary file.  So only a terminal is given any before it is whole.
 */
int
diff_print_patch(int stream, const void *arg)
{
	int is_terminal = *(const int *)arg, has_next;
	struct buf text = { 0 };
	uint64_t count;
	struct answer a;

	while ((has_next = guest_next(stream, &a)) &&
	    a.msg.type == AGENT_STDOUT && text.len + a.msg.len < PATCH_MAX) {
		buf_add(&text, a.msg.data, a.msg.len);
		if (is_terminal)
			print_escaped(&text, 0);
	}
	if (is_terminal)
		print_escaped(&text, 1);
	else if (has_next && a.msg.type == AGENT_OK && text.len > 0)
		fwrite(text.data, 1, text.len, stdout);
	buf_free(&text);
	if (!has_next)
		return (a.status == LOST ? LOST : FAILED);
	if (a.msg.type == AGENT_STDOUT) {
		log_warnx("the patch is over 1023M, too large for git; give a "
			  "narrower --path");
		return (FAILED);
	}
	if (a.msg.type != AGENT_OK)
		return (guest_nonsense());
	fflush(stdout);
	if ((count = attrs_number(&a.attrs, A_COUNT, 0)) > 0)
		log_warnx("the patch lacks %" PRIu64
			  " of the changes: git takes no owner, attribute or "
			  "special file, no mode but \"executable\", and "
			  "nothing in .git; see the list without --patch",
		    count);
	return (0);
}

int
command_diff(const struct args *args)
{
	int is_patch = args_has(args, OPT_PATCH);
	int flag = is_patch ? isatty(STDOUT_FILENO) : args_has(args, OPT_JSON);
	const struct reader_task task = {
		is_patch ? diff_print_patch : diff_print_list, &flag
	};
	struct buf request;

	if (is_patch && args_has(args, OPT_JSON))
		return (
		    args_misuse(args, "a patch is not JSON; give one of them"));
	request = client_about(args->words[0]);
	for (size_t i = 1; i < args->count; i++)
		attr_add_string(
		    &request, i == 1 ? A_SNAPSHOT : A_LATER, args->words[i]);
	args_encode(args, OPT(PATH) | OPT(PATCH), &request);
	return (reader_run(&task, client_stream(CTL_DIFF, &request, NULL)));
}
