/* spacectl's command line, one word a line. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/attr.h"
#include "../../spacectl/commands.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = xcalloc(size + 1, 1), *rest = text;
	char **argv = xcalloc(size + 2, sizeof(*argv));
	struct buf request = { 0 };
	struct attrs attrs;
	struct args args;
	uint16_t local, port;

	memcpy(text, data, size);
	for (size_t i = 0; (argv[i] = strsep(&rest, "\n")) != NULL; i++) {
		args_guest_path(argv[i]);
		if (args_ports(argv[i], &local, &port) == 0 && port == 0)
			abort();
	}
	if (args_parse(&args, commands, argv) == 0) {
		args_encode(&args, UINT64_MAX, &request);
		if (attrs_parse(&attrs, request.data, request.len) == -1)
			abort();
	} else if (args.why[0] == '\0')
		abort();
	args_free(&args);
	buf_free(&request);
	free(argv);
	free(text);
	return (0);
}
