/*
 * SASLprep (RFC 4013), as libpq and PostgreSQL's server apply it.  It is done
 * in keyd, so that no sandbox's uplink has to load the library.
 */

#include <stdlib.h>
#include <string.h>

#include <stringprep.h>

#include "base/util.h"
#include "saslprep.h"

/*
 * The RFC looks for prohibited text after it normalizes, but PostgreSQL looks
 * before.  So this is the library's profile, with that step moved to the end.
 */
static Stringprep_profile *
profile_new(void)
{
	Stringprep_profile *profile;
	size_t count = 0, n = 0;

	while (stringprep_saslprep[count].operation != 0)
		count++;
	profile = xcalloc(count + 2, sizeof(*profile));
	for (size_t i = 0; i < count; i++)
		if (stringprep_saslprep[i].operation != STRINGPREP_NFKC)
			profile[n++] = stringprep_saslprep[i];
	profile[n].operation = STRINGPREP_NFKC;
	return (profile);
}

int
saslprep(const struct buf *password, size_t max, struct buf *prepared)
{
	Stringprep_profile *profile;
	char *text;
	int rv;

	if (password->len > max)
		return (-1);
	text = buf_reserve(prepared, max + 1);
	memcpy(text, password->data, password->len);
	text[password->len] = '\0';
	profile = profile_new();
	rv = stringprep(text, max + 1, STRINGPREP_NO_UNASSIGNED, profile);
	free(profile);
	if (rv == STRINGPREP_TOO_SMALL_BUFFER)
		return (-1);
	if (rv == STRINGPREP_MALLOC_ERROR)
		fatalx("out of memory");

	/* One that is not UTF-8, is prohibited or vanishes is used as it is. */
	if (rv == STRINGPREP_OK && *text != '\0')
		prepared->len = strlen(text);
	else
		buf_add(prepared, password->data, password->len);
	return (0);
}
