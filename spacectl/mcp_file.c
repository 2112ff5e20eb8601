/*
 * MCP's file tools.  Scripts in the guest do the reading and writing, and
 * mcp_page.c, confined, looks at the bytes.  This file remembers how much the
 * model has seen of each version of a file, so that a write cannot drop the
 * rest.
 */

#include <bsd/sys/queue.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/units.h"
#include "base/util.h"
#include "mcp.h"

#define TEXT_OF(number) #number
#define DIGITS(number)	TEXT_OF(number)

/* Begins whatever read_file adds to a file's text. */
#define NOTE "\n[read_file: "

/* clang-format off */
#define FIFTEEN_CHARACTERS "???????????????"

/*
 * Each script takes the path as $1.  digest makes a number of the start of an
 * MD5, which every BusyBox has.  measure prints a file's digest and size; present
 * does so for what a write would replace; header is for mcp_page.c.
 */
#define SCRIPT_COMMON \
	"case $1 in '~/'*) path=$HOME${1#?};; *) path=$1;; esac; " \
	"fail() { printf '%s\\n' \"$1\" >&2; exit 1; }; " \
	"[ ! -d \"$path\" ] || " \
	    "fail 'that is a folder, not a file; list it with the tool run'; " \
	"digest() { d=$(md5sum) && " \
	    "echo $((0x${d%\"${d#" FIFTEEN_CHARACTERS "}\"})) $1; }; " \
	"measure() { size=$(wc -c <\"$path\") || return; " \
	    "if [ $size -le " DIGITS(MCP_FILE_MAX) " ]; " \
	    "then digest $size <\"$path\"; else echo 0 $size; fi; }; " \
	"present() { [ -f \"$path\" ] && [ -s \"$path\" ] && " \
	    "measure 2>/dev/null || echo 0 0; }; " \
	"header() { echo $1 $(readlink -f -- \"$path\" | digest) $2 $3; }; "

/* $2 lines or $3 bytes to skip; $4 the last line, or 0; $5 the most bytes. */
#define SCRIPT_READ SCRIPT_COMMON \
	"[ -f \"$path\" ] || [ ! -e \"$path\" ] || " \
	    "fail 'that is no regular file; read it with the tool run'; " \
	"sum=$(measure) || exit; start=$3; end=9223372036854775807; " \
	"[ $2 = 0 ] || start=$(head -n $2 <\"$path\" | wc -c); " \
	"[ $4 = 0 ] || end=$(head -n $4 <\"$path\" | wc -c); " \
	"header \"$sum\" $start $end; " \
	"tail -c +$((start + 1)) <\"$path\" | head -c $5"

/* The start of what a write would replace: $2 bytes at most. */
#define SCRIPT_PEEK SCRIPT_COMMON \
	"sum=$(present); header \"$sum\" 0 $2; " \
	"[ \"$sum\" = '0 0' ] || head -c $2 <\"$path\""

/*
 * $2 bytes come on the input; $3, unless empty, is what must be present.  Where
 * it can, the script fills a copy and renames that, so that a write that fails
 * leaves the old file.  It writes in place to keep hard links and owners.
 */
#define SCRIPT_WRITE SCRIPT_COMMON \
	"check() { [ -z \"$1\" ] || [ \"$(present)\" = \"$1\" ] || " \
	    "fail 'nothing was written: the file has just changed'; }; " \
	"case $path in ?*/*) mkdir -p -- \"${path%/*}\" || exit; esac; " \
	"if [ -f \"$path\" ] && [ -w \"$path\" ] && " \
	    "real=$(readlink -f -- \"$path\") && [ \"$real\" -ef \"$path\" ] && " \
	    "new=$(mktemp \"${real%/*}/.write.XXXXXX\" 2>/dev/null); then " \
	    "trap 'rm -f \"$new\"' EXIT; " \
	    "cp -a \"$real\" \"$new\" 2>/dev/null; " \
	    "cat >\"$new\" && [ $(wc -c <\"$new\") = $2 ] || " \
		"fail 'nothing was written'; " \
	    "check \"$3\"; " \
	    "set -- $(stat -c %h:%u:%g:%a \"$real\" \"$new\"); " \
	    "[ $# = 2 ] && [ $1 = $2 ] && mv -f \"$new\" \"$real\" 2>/dev/null || " \
		"cat \"$new\" >\"$real\" || " \
		"{ trap - EXIT; fail \"the new text is in $new\"; }; " \
	"else check \"$3\"; cat >\"$path\" || exit; fi; " \
	"header \"$(present)\" 0 0"
/* clang-format on */

/* A version of a file that the model has read or written. */
struct sighting {
	struct file_version version;
	uint64_t seen; /* bytes from its start, with no gap */
	int was_read;
};

/* A call of a file tool, until it is answered. */
struct task {
	TAILQ_ENTRY(task) entry;
	struct mcp_call call;
	struct mcp_use use;
	void (*begin)(struct task *);
	void (*next)(struct task *, const struct file_report *, const char *);
	uint64_t replaced; /* by an edit */
	int knows_result;  /* the model has seen all that is being written */
};

static struct sighting *sightings;
static size_t nsightings;

/* Writes and edits take turns, since each reads first.  The first is begun. */
static TAILQ_HEAD(, task) changes = TAILQ_HEAD_INITIALIZER(changes);
static size_t nchanges;

static struct sighting *
find_sighting(const struct file_version *version)
{
	for (size_t i = 0; i < nsightings; i++)
		if (memcmp(&sightings[i].version, version, sizeof(*version)) ==
		    0)
			return (&sightings[i]);
	return (NULL);
}

static struct sighting *
add_sighting(const struct file_version *version)
{
	struct sighting *s;

	if ((s = find_sighting(version)) != NULL)
		return (s);
	sightings = xreallocarray(sightings, ++nsightings, sizeof(*s));
	sightings[nsightings - 1] = (struct sighting){ *version };
	return (&sightings[nsightings - 1]);
}

/* A file beyond MCP_FILE_MAX has no digest to tell its versions apart. */
static int
is_seen_whole(const struct file_version *version)
{
	const struct sighting *s = find_sighting(version);

	return (s != NULL && s->seen >= version->size &&
	    version->size <= MCP_FILE_MAX);
}

static int
was_ever_read(uint64_t name)
{
	for (size_t i = 0; i < nsightings; i++)
		if (sightings[i].version.name == name && sightings[i].was_read)
			return (1);
	return (0);
}

static struct task *
task_new(const struct mcp_use *use)
{
	struct task *t = xcalloc(1, sizeof(*t));

	t->call = *use->call;
	json_incref(t->call.id);
	t->use = (struct mcp_use){ &t->call, json_incref(use->given),
		xstrdup(use->sandbox) };
	return (t);
}

static void
task_end(struct task *t)
{
	int had_turn = t == TAILQ_FIRST(&changes);

	if (t->begin != NULL) {
		TAILQ_REMOVE(&changes, t, entry);
		nchanges--;
	}
	json_decref(t->call.id);
	json_decref(t->use.given);
	free((char *)t->use.sandbox);
	free(t);
	if (had_turn && (t = TAILQ_FIRST(&changes)) != NULL)
		t->begin(t);
}

static void
task_fail(struct task *t, const char *why)
{
	tools_answer(&t->use, 1, "%s", why);
	task_end(t);
}

static void
on_job_done(void *arg, const struct buf *result)
{
	struct file_report report = { 0 };
	struct task *t = arg;

	if (result == NULL) {
		task_end(t);
		return;
	}
	if (result->len >= sizeof(report))
		memcpy(&report, result->data, sizeof(report));
	if (result->len < sizeof(report) ||
	    result->len - sizeof(report) != report.len)
		task_fail(t,
		    "the sandbox's answer makes no sense; see whether its "
		    "md5sum, readlink, head and wc work");
	else
		t->next(t, &report, (char *)result->data + sizeof(report));
}

/* Run a script on the task's path, and then t->next unless that fails. */
static void
task_run(struct task *t, const char *script, const char *const *words,
    struct job_spec spec)
{
	const char *all[MCP_WORDS_MAX + 1] = { tools_text(&t->use, "path") };

	for (size_t i = 0; words[i] != NULL; i++)
		all[i + 1] = words[i];
	if (spec.filter == NULL)
		spec.filter = page_stream;
	spec.done = on_job_done;
	spec.arg = t;
	tools_execute(&t->use, script, all, spec);
}

static const char *
digits(char text[UNITS_SIZE], uint64_t number)
{
	snprintf(text, UNITS_SIZE, "%" PRIu64, number);
	return (text);
}

static void
note_page(const struct file_report *page)
{
	struct sighting *s = add_sighting(&page->version);

	/* A write is likely to be made from what was read last. */
	if (s->seen >= page->version.size)
		s->seen = 0;
	if (page->is_utf8 && page->start <= s->seen && page->stop > s->seen)
		s->seen = page->stop;
	s->was_read = 1;
}

static void
on_page(struct task *t, const struct file_report *page, const char *data)
{
	static const char not_text[] = NOTE
	    "this is not UTF-8, so some bytes "
	    "are shown as \\xNN; edit_file leaves them as they are]";
	struct buf text = { 0 };
	char *note;

	note_page(page);
	buf_add(&text, data, page->len);
	if (!page->is_utf8)
		buf_add_text(&text, not_text);
	if (page->is_cut) {
		note = xasprintf(NOTE
		    "the file has %" PRIu64 " bytes and is "
		    "cut short here; go on with offset %" PRIu64 "]",
		    page->version.size, page->stop);
		buf_add_text(&text, note);
		free(note);
	}
	rpc_answer(&t->call, 0,
	    text.len > 0 ?
		json_stringn((char *)text.data, text.len) :
		json_string(page->version.size > 0 ? "[no lines]" : ""));
	buf_free(&text);
	task_end(t);
}

void
tool_read(const struct mcp_use *use)
{
	uint64_t first = tools_number(use, "first_line", 1);
	uint64_t last = tools_number(use, "last_line", 0);
	uint64_t offset = tools_number(use, "offset", 0);
	char words[4][UNITS_SIZE];
	struct task *t;

	if (last != 0 && last < first) {
		tools_answer(use, 1, "last_line comes before first_line");
		return;
	}
	t = task_new(use);
	t->next = on_page;
	task_run(t, SCRIPT_READ,
	    (const char *[]){ digits(words[0], offset > 0 ? 0 : first - 1),
		digits(words[1], offset), digits(words[2], last),
		digits(words[3], MCP_OUTPUT_MAX + 1), NULL },
	    (struct job_spec){ 0 });
}

static void
on_written(
    struct task *t, const struct file_report *report, const char *data UNUSED)
{
	if (t->knows_result)
		add_sighting(&report->version)->seen = report->version.size;
	if (t->replaced > 0)
		tools_answer(&t->use, 0, "replaced %" PRIu64, t->replaced);
	else
		tools_answer(&t->use, 0, "written");
	task_end(t);
}

/* Unless old is NULL, the file must still be that version. */
static void
store(struct task *t, const struct file_version *old, const char *data,
    size_t len)
{
	char length[UNITS_SIZE], present[2 * UNITS_SIZE] = "";
	char *title = xasprintf("%s %s",
	    t->replaced > 0 ? "edit_file" : "write_file",
	    tools_text(&t->use, "path"));

	if (old != NULL)
		snprintf(present, sizeof(present), "%" PRIu64 " %" PRIu64,
		    old->sum, old->size);
	t->next = on_written;
	task_run(t, SCRIPT_WRITE,
	    (const char *[]){ digits(length, len), present, NULL },
	    (struct job_spec){
		.title = title, .input = data, .input_len = len });
	free(title);
}

static void
store_content(struct task *t, const struct file_version *old)
{
	const json_t *content = json_object_get(t->use.given, "content");

	t->knows_result = 1;
	store(t, old, json_string_value(content), json_string_length(content));
}

static int
content_has(const struct task *t, const char *text)
{
	const json_t *content = json_object_get(t->use.given, "content");

	return (memmem(json_string_value(content), json_string_length(content),
		    text, strlen(text)) != NULL);
}

/*
 * What the write would lose, or NULL.  A file that read_file never showed may
 * be replaced, unless the tool run cannot have shown it truly either.
 */
static const char *
loss(const struct task *t, const struct file_report *old)
{
	if (content_has(t, NOTE) || content_has(t, CLIP_NOTE_END))
		return (
		    "the content has a tool's note in place of a file's text");
	if (old->version.size == 0 || is_seen_whole(&old->version))
		return (NULL);
	if (find_sighting(&old->version) != NULL)
		return ("read_file has not shown all of the file as it is");
	if (was_ever_read(old->version.name))
		return ("the file has changed since it was read");
	if (old->version.size > MCP_OUTPUT_MAX)
		return ("the file is long, and has not been read");
	if (!old->is_printable && content_has(t, "\\x"))
		return ("the file has bytes that the tool run shows as \\xNN");
	return (NULL);
}

static void
on_peeked(
    struct task *t, const struct file_report *old, const char *data UNUSED)
{
	const char *why;

	if ((why = loss(t, old)) == NULL) {
		store_content(t, &old->version);
		return;
	}
	tools_answer(&t->use, 1,
	    "nothing was written: %s. Change it with edit_file, or read all of "
	    "it with read_file, or give overwrite to discard what it holds.",
	    why);
	task_end(t);
}

static void
begin_write(struct task *t)
{
	char most[UNITS_SIZE];

	if (record_flag(t->use.given, "overwrite")) {
		store_content(t, NULL);
		return;
	}
	t->next = on_peeked;
	task_run(t, SCRIPT_PEEK,
	    (const char *[]){ digits(most, MCP_OUTPUT_MAX), NULL },
	    (struct job_spec){ 0 });
}

static int
replaces_all(const struct task *t)
{
	return (record_flag(t->use.given, "replace_all"));
}

static void
on_edited(struct task *t, const struct file_report *edit, const char *data)
{
	if (edit->is_cut)
		task_fail(t,
		    "edit_file takes and makes files of up to 16 MiB; "
		    "use the tool run");
	else if (edit->stop != edit->version.size)
		task_fail(
		    t, "nothing was written: the file changed as it was read");
	else if (edit->matches == 0)
		task_fail(t,
		    "old_text is not in the file; it must match exactly, "
		    "white space and carriage returns too");
	else if (edit->matches > 1 && !replaces_all(t))
		task_fail(t,
		    "old_text is in the file more than once; give more "
		    "of what surrounds it, or replace_all");
	else {
		t->replaced = edit->matches;
		t->knows_result = is_seen_whole(&edit->version);
		store(t, &edit->version, data, edit->len);
	}
}

static void
begin_edit(struct task *t)
{
	const json_t *old = json_object_get(t->use.given, "old_text");
	const json_t *new = json_object_get(t->use.given, "new_text");
	const struct file_edit edit = { json_string_value(old),
		json_string_value(new), json_string_length(old),
		json_string_length(new), replaces_all(t) };

	t->next = on_edited;
	task_run(t, SCRIPT_READ,
	    (const char *[]){ "0", "0", "0", DIGITS(MCP_FILE_MAX), NULL },
	    (struct job_spec){ .filter = edit_stream, .filter_arg = &edit });
}

static void
queue_change(const struct mcp_use *use, void (*begin)(struct task *))
{
	struct task *t;

	if (nchanges == MCP_JOBS_MAX) {
		tools_answer(use, 1,
		    "%d writes are waiting already; wait for one, or cancel it",
		    MCP_JOBS_MAX);
		return;
	}
	t = task_new(use);
	t->begin = begin;
	TAILQ_INSERT_TAIL(&changes, t, entry);
	if (nchanges++ == 0)
		begin(t);
}

void
tool_write(const struct mcp_use *use)
{
	queue_change(use, begin_write);
}

void
tool_edit(const struct mcp_use *use)
{
	if (json_string_length(json_object_get(use->given, "old_text")) == 0)
		tools_answer(use, 1, "old_text must not be empty");
	else
		queue_change(use, begin_edit);
}

void
files_cancel(const json_t *id)
{
	struct task *t, *next;

	TAILQ_FOREACH_SAFE(t, &changes, entry, next)
		if (t != TAILQ_FIRST(&changes) &&
		    (id == NULL || json_equal(id, t->call.id)))
			task_end(t);
}
