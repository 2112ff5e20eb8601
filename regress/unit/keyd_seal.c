/* Sealed header values open only for whom, and for what, they were sealed. */

#include <string.h>

#include "common.h"
#include "../../proxyd/keyd/seal.h"

#define VALUE "Bearer a-token-of-some-length"

static struct seal_key
key_of(const char *text)
{
	struct seal_key key = { 0 };

	assert_int_equal(
	    seal_key_derive(&key, &(struct buf){ (void *)text, strlen(text) }),
	    0);
	return (key);
}

static struct buf
list_of(const char *client, const char *header, uint32_t key, const void *text)
{
	struct buf list = { 0 };

	attr_add_string(&list, A_HEADER, header);
	attr_add_string(&list, key, text);
	attr_add_string(&list, A_CLIENT, client);
	return (list);
}

static struct buf
sealed_by(const struct seal_key keys[SEAL_KEYS])
{
	struct buf list = list_of("ours", "a.test X", A_SECRET, VALUE);
	struct buf text = { 0 };

	seal_values(keys, &(struct attrs){ list.data, list.len }, &text);
	buf_add(&text, "", 1);
	buf_free(&list);
	return (text);
}

static int
opens(const struct seal_key keys[SEAL_KEYS], const char *client,
    const char *header, const void *text)
{
	struct buf list = list_of(client, header, A_SEALED, text);
	struct buf values = { 0 };
	int ok = seal_open(keys, &(struct attrs){ list.data, list.len },
		     &values) == 0;

	if (ok)
		assert_string_equal(VALUE,
		    attrs_string(
			&(struct attrs){ values.data, values.len }, A_SECRET));
	buf_free(&list);
	buf_free(&values);
	return (ok);
}

static void
only_the_same_client_and_headers_open(UNUSED void **state)
{
	const struct seal_key keys[SEAL_KEYS] = {
		[SEAL_OWN] = key_of("0123456789abcdef0123456789abcdef")
	};
	struct buf text = sealed_by(keys);

	assert_true(opens(keys, "ours", "a.test X", text.data));
	assert_false(opens(keys, "theirs", "a.test X", text.data));
	assert_false(opens(keys, "ours", "b.test X", text.data));
	assert_false(opens(keys, "ours", "a.test Y", text.data));
	text.data[24] = text.data[24] == 'A' ? 'B' : 'A';
	assert_false(opens(keys, "ours", "a.test X", text.data));
	buf_free(&text);
}

static void
any_node_opens_what_a_cluster_sealed(UNUSED void **state)
{
	struct seal_key a[SEAL_KEYS] = {
		[SEAL_OWN] = key_of("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa")
	};
	const struct seal_key b[SEAL_KEYS] = {
		[SEAL_SHARED] = key_of("ssssssssssssssssssssssssssssssss\n"),
		[SEAL_OWN] = key_of("bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb")
	};
	struct buf alone = sealed_by(a), joined;

	a[SEAL_SHARED] = key_of("ssssssssssssssssssssssssssssssss");
	joined = sealed_by(a);
	assert_true(opens(a, "ours", "a.test X", alone.data));
	assert_false(opens(b, "ours", "a.test X", alone.data));
	assert_true(opens(b, "ours", "a.test X", joined.data));
	buf_free(&alone);
	buf_free(&joined);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_the_same_client_and_headers_open),
		cmocka_unit_test(any_node_opens_what_a_cluster_sealed),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
