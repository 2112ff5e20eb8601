/* The agent's /etc: a line that names a user, then passwd, group and hosts. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "../../guest/agent/etc.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static char *
renamed(const char *hosts)
{
	struct buf out = { 0 };

	etc_rename_host(&out, hosts, "name");
	buf_add(&out, "", 1);
	return ((char *)out.base);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char *spec = xcalloc(len + 2, 1), *text, *once, *twice;
	struct buf bundle = { 0 };
	struct account a;

	memcpy(spec, data, len);
	text = spec + strcspn(spec, "\n");
	*text++ = '\0';

	/* An id of -1 would leave the command as root. */
	if (etc_find_account(&a, spec, text, text) == ACCOUNT_FOUND &&
	    (a.uid == (uid_t)-1 || a.gid == (gid_t)-1 || a.name[0] == '\0' ||
		a.home[0] == '\0' || a.ngroups > ACCOUNT_GROUPS_MAX))
		abort();

	once = renamed(text);
	twice = renamed(once);
	if (strcmp(once, twice) != 0)
		abort();
	if (etc_replace_cert(&bundle, text, spec, "new\n") &&
	    memmem(bundle.data, bundle.len, "new\n", 4) == NULL)
		abort();
	buf_free(&bundle);
	free(once);
	free(twice);
	free(spec);
	return (0);
}
