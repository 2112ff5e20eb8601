/* Numbers, sizes and durations, to and from text. */

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/units.h"
#include "base/util.h"

#define SECOND	     ((uint64_t)1000)
#define MINUTE	     (60 * SECOND)
#define HOUR	     (60 * MINUTE)
#define DAY	     (24 * HOUR)
#define DURATION_MAX (3653 * DAY)
#define SIZE_LIMIT   ((uint64_t)1 << 60)

struct unit {
	const char *names; /* each followed by a space */
	uint64_t scale;
};

static const struct unit sizes[] = {
	{ "p pb pi pib ", GIB << 20 },
	{ "t tb ti tib ", GIB << 10 },
	{ "g gb gi gib ", GIB },
	{ "m mb mi mib ", MIB },
	{ "k kb ki kib ", KIB },
	{ "b ", 1 },
	{ NULL, 0 },
};

static const struct unit durations[] = {
	{ "d day days ", DAY },
	{ "h hr hrs hour hours ", HOUR },
	{ "m min mins minute minutes ", MINUTE },
	{ "s sec secs second seconds ", SECOND },
	{ "ms ", 1 },
	{ NULL, 0 },
};

static int
read_digits(const char **s, uint64_t *n)
{
	if (!isdigit((unsigned char)**s))
		return (-1);
	for (*n = 0; isdigit((unsigned char)**s); (*s)++)
		if (__builtin_mul_overflow(*n, 10, n) ||
		    __builtin_add_overflow(*n, **s - '0', n))
			return (-1);
	return (0);
}

/* The scale of the unit at *s: bare if there is none, 0 if it is unknown. */
static uint64_t
read_unit(const char **s, const struct unit *units, uint64_t bare)
{
	const char *word = *s;
	size_t len = 0;

	while (isalpha((unsigned char)word[len]))
		len++;
	*s += len;
	if (len == 0)
		return (bare);
	for (; units->names != NULL; units++)
		for (const char *p = units->names; *p != '\0';
		     p = strchr(p, ' ') + 1)
			if (strncasecmp(p, word, len) == 0 && p[len] == ' ')
				return (units->scale);
	return (0);
}

/* A number, perhaps with a fraction, times its unit; rounded up. */
static int
read_quantity(
    const char **s, const struct unit *units, uint64_t bare, uint64_t *n)
{
	uint64_t whole, fraction = 0, divisor = 1, scale;
	unsigned __int128 total;
	const char *start;

	if (read_digits(s, &whole) == -1)
		return (-1);
	if (**s == '.') {
		start = ++*s;
		if (read_digits(s, &fraction) == -1 || *s - start > 18)
			return (-1);
		for (; start < *s; start++)
			divisor *= 10;
	}
	*s += strspn(*s, " ");
	if ((scale = read_unit(s, units, bare)) == 0)
		return (-1);
	total = (unsigned __int128)whole * scale +
	    ((unsigned __int128)fraction * scale + divisor - 1) / divisor;
	if (total > SIZE_LIMIT)
		return (-1);
	*n = total;
	return (0);
}

int
units_parse_number(const char *s, uint64_t min, uint64_t max, uint64_t *n)
{
	if (read_digits(&s, n) == -1 || *s != '\0' || *n < min || *n > max)
		return (-1);
	return (0);
}

int
units_parse_size(const char *s, uint64_t *bytes)
{
	if (read_quantity(&s, sizes, 1, bytes) == -1 || *s != '\0')
		return (-1);
	return (0);
}

int
units_parse_duration(const char *s, uint64_t *ms)
{
	uint64_t bare = SECOND, part;

	*ms = 0;
	do {
		if (read_quantity(&s, durations, bare, &part) == -1 ||
		    (*ms += part) > DURATION_MAX)
			return (-1);
		/* "1 30" and "1h30" are anyone's guess. */
		if (*s != '\0' && !isalpha((unsigned char)s[-1]))
			return (-1);
		s += strspn(s, " ");
		bare = 0;
	} while (*s != '\0');
	return (0);
}

const char *
units_format_size(char dst[UNITS_SIZE], uint64_t bytes)
{
	const struct unit *u = sizes;

	/* What would round to 1024.0 of one unit is 1.0 of the next. */
	while (u->scale - u->scale / 20480 > bytes && u->scale > 1)
		u++;
	snprintf(dst, UNITS_SIZE, "%.*f%c", bytes % u->scale != 0,
	    (double)bytes / (double)u->scale, toupper(u->names[0]));
	return (dst);
}

const char *
units_format_duration(char dst[UNITS_SIZE], uint64_t ms)
{
	const struct unit *u = durations;
	uint64_t rest;
	int len;

	if (ms < SECOND || (ms < MINUTE && ms % SECOND != 0)) {
		snprintf(dst, UNITS_SIZE, "%" PRIu64 "ms", ms);
		return (dst);
	}
	while (u->scale > ms)
		u++;
	len = snprintf(
	    dst, UNITS_SIZE, "%" PRIu64 "%c", ms / u->scale, u->names[0]);
	if ((rest = ms % u->scale / u[1].scale) > 0)
		snprintf(dst + len, UNITS_SIZE - len, "%" PRIu64 "%c", rest,
		    u[1].names[0]);
	return (dst);
}
