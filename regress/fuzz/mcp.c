/* An MCP client's lines, with no daemon; and the same bytes as a guest's
 * output and files. */

#include <sys/mman.h>

#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "../../spacectl/client.h"
#include "../../spacectl/mcp.h"

#define REPEATS_MAX 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int
new_file(void)
{
	int fd;

	if ((fd = memfd_create("file", 0)) == -1)
		abort();
	return (fd);
}

static void
check_answers(const uint8_t *data, size_t size)
{
	int out = new_file();
	json_t *answer;
	FILE *answers;
	char *line = NULL;
	size_t room = 0;

	rpc_init(out);
	rpc_input(data, size / 2);
	rpc_input(data + size / 2, size - size / 2);
	rpc_input("\n", 1);
	lseek(out, 0, SEEK_SET);
	if ((answers = fdopen(out, "r")) == NULL)
		abort();
	while (getline(&line, &room, answers) != -1) {
		answer = json_loads(line, JSON_ALLOW_NUL, NULL);
		if (json_object_size(answer) < 2 ||
		    json_is_null(json_object_get(answer, "id")))
			abort();
		json_decref(answer);
	}
	free(line);
	fclose(answers);
}

static void
check_clip(const uint8_t *data, size_t size)
{
	static char text[CLIP_TEXT_MAX];
	int in = new_file(), out = new_file();
	json_t *string;
	ssize_t n;

	for (size_t i = 0; i <= size % REPEATS_MAX; i++)
		write_all(in, data, size);
	lseek(in, 0, SEEK_SET);
	if (clip_stream(in, out, NULL) == -1 ||
	    (n = pread(out, text, sizeof(text), 0)) == -1 ||
	    n == sizeof(text) || (string = json_stringn(text, n)) == NULL)
		abort();
	json_decref(string);
	close(in);
	close(out);
}

/* Whatever a filter makes must be whole, and a page must be UTF-8. */
static void
check_filter(job_filter *filter, const uint8_t *data, size_t size)
{
	static char made[MCP_FILE_MAX + 1];
	const struct file_edit edit = { "aa", "b\r\n", 2, 3, size % 2 };
	int in = new_file(), out = new_file();
	struct file_report report;
	json_t *string = NULL;

	for (size_t i = 0; i <= size % REPEATS_MAX; i++)
		write_all(in, data, size);
	lseek(in, 0, SEEK_SET);
	if (filter(in, out, &edit) == 0 &&
	    (pread(out, &report, sizeof(report), 0) != sizeof(report) ||
		pread(out, made, sizeof(made), sizeof(report)) !=
		    (ssize_t)report.len ||
		(filter == page_stream &&
		    (string = json_stringn(made, report.len)) == NULL)))
		abort();
	json_decref(string);
	close(in);
	close(out);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct args none;
	static int ready;

	if (!ready) {
		client_init("/nonexistent/spaced.sock", NULL);
		tools_init(&none);
		ready = 1;
	}
	check_answers(data, size);
	check_clip(data, size);
	check_filter(page_stream, data, size);
	check_filter(edit_stream, data, size);
	return (0);
}
