/* build.  The daemon's answers are trusted, and its log is printable already.
 */

#include <ctype.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/build.h"
#include "client.h"
#include "commands.h"
#include "context.h"
#include "output.h"

#define POLL_MS 100
#define REFERENCE_BYTES \
	"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:"

static struct attrs
values_of(const struct args *args, enum option option)
{
	const struct buf *b = &args->options[option].attrs;

	return ((struct attrs){ b->data, b->len });
}

/* Returns what is wrong with the tags, or NULL. */
static const char *
add_tags(const struct args *args, struct reference *first, struct buf *request)
{
	const struct attrs given = values_of(args, OPT_TAG);
	struct reference ref;

	*first = (struct reference){ 0 };
	ATTR_FOREACH(a, &given, 0) {
		if (reference_parse(&ref, a.value) == -1)
			return ("-t takes NAME or NAME:TAG, each of letters, "
				"digits, '.', '_' and '-'");
		if (first->name[0] == '\0')
			*first = ref;
		if (strcmp(ref.name, first->name) != 0)
			return ("a build may have several tags, but one name");
		attr_add_string(
		    request, A_BUILD_TAG, ref.tag[0] ? ref.tag : BUILT_TAG);
	}
	if (first->name[0] == '\0')
		return ("give the template a name with -t");
	attr_add_string(request, A_TEMPLATE, first->name);
	return (NULL);
}

/*
 * The builder has to be given what is local before it reads the Dockerfile.  A
 * word that turns out to be no base, such as one in a comment, does no harm.
 */
static void
find_bases(const char *text, json_t *found)
{
	const char *p = text;
	struct reference ref;
	char *word;

	while ((p = strstr(p, BUILT_PREFIX)) != NULL) {
		int is_inside = p > text &&
		    (isalnum((unsigned char)p[-1]) || p[-1] == '/');

		p += strlen(BUILT_PREFIX);
		word = xasprintf("%.*s", (int)strspn(p, REFERENCE_BYTES), p);
		if (!is_inside && reference_parse(&ref, word) == 0)
			json_object_set(found, word, json_true());
		free(word);
	}
}

static void
add_option(struct buf *request, const char *name, const char *value)
{
	char *word = xasprintf("--%s=%s", name, value);

	attr_add_string(request, A_ARG, word);
	free(word);
}

static int
start(const struct args *args, const char *builder, const char *dockerfile)
{
	const struct attrs variables = values_of(args, OPT_BUILD_ARG);
	struct buf request = client_about(builder);
	json_t *bases = json_object(), *unused;
	const char *base;
	struct msg reply;

	attr_add_string(&request, A_ARG, "dockerfile");
	builder_add_text(&request, dockerfile);
	find_bases(dockerfile, bases);
	ATTR_FOREACH(a, &variables, 0) {
		add_option(&request, "build-arg", a.value);
		find_bases(a.value, bases);
	}
	if (args_has(args, OPT_STAGE))
		add_option(&request, "target", args->options[OPT_STAGE].text);
	if (args_has(args, OPT_NO_CACHE))
		attr_add_string(&request, A_ARG, "--no-cache");
	if (args_has(args, OPT_PULL))
		attr_add_string(&request, A_ARG, "--pull");
	json_object_foreach(bases, base, unused)
		attr_add_string(&request, A_BASE, base);
	json_decref(bases);
	return (client_call(CTL_BUILD_START, &request, &reply));
}

/* Print the log as it grows.  Yields the build once that is over, or NULL. */
static json_t *
follow(const struct args *args, const char *reference, FILE *out)
{
	json_t *build, *log, *line;
	uint64_t seen = 0;
	size_t i;

	for (;; json_decref(build)) {
		struct buf request = { 0 };

		attr_add_string(&request, A_TEMPLATE, reference);
		attr_add_number(&request, A_AFTER, seen);
		args_encode(args, OPT(NODE), &request);
		if ((build = client_json(CTL_BUILD_LOG, &request)) == NULL)
			return (NULL);
		json_array_foreach(
		    (log = json_object_get(build, "log")), i, line)
			fprintf(out, "%s\n", record_text(line, "text"));
		seen += json_array_size(log);
		if (json_array_size(log) > 0)
			continue;
		if (record_is(build, "state", "ready") ||
		    record_is(build, "state", "failed"))
			return (build);
		usleep(POLL_MS * 1000);
	}
}

/* A quiet build shows its output only if it fails. */
static int
see_through(const struct args *args, const char *name, const char *id)
{
	char *reference = xasprintf("%s:%s", name, id), *kept = NULL;
	size_t len = 0;
	FILE *out = args_has(args, OPT_QUIET) ? open_memstream(&kept, &len) :
						stderr;
	json_t *build;
	int status = FAILED;

	if (out == NULL)
		fatal("open_memstream");
	build = follow(args, reference, out);
	if (out != stderr)
		fclose(out);
	json_object_del(build, "log");
	if (build == NULL)
		client_failed();
	else if (record_is(build, "state", "ready"))
		status = 0;
	else if (kept != NULL)
		fputs(kept, stderr);
	if (build != NULL && args_has(args, OPT_JSON))
		output_json(build);
	else if (status == 0)
		printf("%s\n", reference);
	json_decref(build);
	free(reference);
	free(kept);
	return (status);
}

/* The builder is tied to the connection, so exiting is what cancels a build. */
int
command_build(const struct args *args)
{
	struct buf request = { 0 };
	struct reference ref;
	const char *why, *id;
	char *dockerfile;
	json_t *builder;
	sigset_t mask;
	int status;

	if ((why = add_tags(args, &ref, &request)) != NULL ||
	    (dockerfile = context_open(args)) == NULL) {
		buf_free(&request);
		return (why != NULL ? args_misuse(args, why) : FAILED);
	}
	args_encode(args,
	    OPT(GROUP) | OPT(NO_GROUPS) | OPTS_SIZES | OPT(TIME_LIMIT) |
		OPT(NODE),
	    &request);
	attr_add_number(&request, A_TIED, TIE_STRICT);
	if ((builder = client_json(CTL_BUILD, &request)) == NULL) {
		free(dockerfile);
		return (client_failed());
	}
	sigprocmask(SIG_SETMASK, NULL, &mask);
	status = context_send(args, id = record_text(builder, "id"));
	sigprocmask(SIG_SETMASK, &mask, NULL);
	if (status == 0)
		status = start(args, id, dockerfile) == -1 ?
		    client_failed() :
		    see_through(args, ref.name, id);
	json_decref(builder);
	free(dockerfile);
	return (status);
}
