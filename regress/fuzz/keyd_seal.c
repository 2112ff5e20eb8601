/* The input is a header's value, and is also offered as a sealed one. */

#include "egress_fuzz.h"
#include "../../proxyd/keyd/seal.h"

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	static const struct seal_key keys[SEAL_KEYS] = { { { 1 }, 1 },
		{ { 2 }, 1 } };
	char *text = strndup((const char *)data, len);
	struct buf list = { 0 }, sealed = { 0 }, values = { 0 };

	attr_add_string(&list, A_SEALED, text);
	attr_add_string(&list, A_SECRET, text);
	REQUIRE(seal_open(keys, &(struct attrs){ list.data, list.len },
		    &values) == -1 &&
	    values.len == 0);

	seal_values(keys, &(struct attrs){ list.data, list.len }, &sealed);
	buf_add(&sealed, "", 1);
	buf_free(&list);
	attr_add_string(&list, A_SEALED, (const char *)sealed.data);
	REQUIRE(seal_open(keys, &(struct attrs){ list.data, list.len },
		    &values) == 0);
	REQUIRE(strcmp(text,
		    attrs_string(&(struct attrs){ values.data, values.len },
			A_SECRET)) == 0);
	buf_free(&list);
	buf_free(&sealed);
	buf_free(&values);
	free(text);
	return (0);
}
