/* Requests to the daemon whose answers, which are trusted, are only printed. */

#include "ask.h"
#include "client.h"
#include "output.h"
#include "writes.h"

static void
show(const struct args *args, json_t *answer, void (*print)(const json_t *))
{
	if (args_has(args, OPT_JSON))
		output_json(answer);
	else if (print != NULL)
		print(answer);
	writes_warn(answer);
	json_decref(answer);
}

int
ask(const struct args *args, uint32_t type, struct buf *request,
    void (*print)(const json_t *))
{
	json_t *answer;

	if ((answer = client_json(type, request)) == NULL)
		return (client_failed());
	show(args, answer, print);
	return (0);
}

int
ask_about(const struct args *args, uint32_t type, void (*print)(const json_t *))
{
	struct buf request = client_about(args->words[0]);

	args_encode(args, args->command->options, &request);
	return (ask(args, type, &request, print));
}

int
ask_each(const struct args *args, uint32_t type, uint32_t key,
    const char *const *names)
{
	return (ask_each_then(args, type, key, names, 0, output_ids));
}

int
ask_each_then(const struct args *args, uint32_t type, uint32_t key,
    const char *const *names, option_set options, void (*print)(const json_t *))
{
	json_t *answers = json_array(), *answer;
	int status = 0;

	for (; *names != NULL; names++) {
		struct buf request = { 0 };

		attr_add_string(&request, key, *names);
		args_encode(args, options, &request);
		if ((answer = client_json(type, &request)) == NULL)
			status = client_failed();
		else
			json_array_append_new(answers, answer);
	}
	show(args, answers, print);
	return (status);
}
