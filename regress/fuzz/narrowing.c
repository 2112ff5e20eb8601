/* The input is lines: a host, and then rules, each led by +, - or =. */

#include "policy/narrowing.h"
#include "egress_fuzz.h"

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char *text = strndup((const char *)data, len), *rest = text;
	const char *name = strsep(&rest, "\n"), *line;
	struct buf list = { 0 };
	struct narrowing n;
	struct host host;
	int is_damaged = 0, has_exceptions = 0;

	while ((line = strsep(&rest, "\n")) != NULL) {
		if (*line == '+') {
			attr_add_string(&list, A_ALLOW_OUT, line + 1);
			has_exceptions |= narrowing_is_exception(line + 1);
		} else if (*line == '=') {
			attr_add_string(&list, A_HEADER, line + 1);
			REQUIRE(!narrowing_is_header(line + 1) ||
			    narrowing_is_value(line + 1));
		} else if (*line == '-') {
			attr_add_string(&list, A_DENY_OUT, line + 1);
			is_damaged |= !narrowing_is_network(line + 1);
		}
	}
	narrowing_read(&n, &(struct attrs){ list.data, list.len });
	if (host_parse(&host, name, strlen(name)) == 0)
		REQUIRE(narrowing_reach(&n, &host) == REACH_NONE ||
		    !is_damaged || has_exceptions);
	narrowing_clear(&n);
	buf_free(&list);
	free(text);
	return (0);
}
