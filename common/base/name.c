/* Deciding which sandbox or snapshot a word names. */

#include <string.h>

#include "base/name.h"

int
name_rank(const char *word, const char *id, const char *name, int is_own,
    int is_alive)
{
	if (strcmp(name, word) == 0)
		return ((is_alive ? 3 : 1) + (is_own ? 1 : 0));
	if (strncmp(id, word, strlen(word)) == 0)
		return (is_alive ? 2 : 1);
	return (0);
}
