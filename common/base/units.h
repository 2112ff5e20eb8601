#ifndef UNITS_H
#define UNITS_H

/* Quantities as people write them.  Parsers return 0, or -1 for bad text. */

#include <stdint.h>

#define UNITS_SIZE 32

/* Decimal digits and nothing else, from min to max. */
int units_parse_number(const char *s, uint64_t min, uint64_t max, uint64_t *n);

/* 512M, 512MiB, 512 MB, 2g, 1.5G: all powers of 1024.  No unit is bytes. */
int units_parse_size(const char *s, uint64_t *bytes);

/* 500ms, 30s, 5m, 1.5h, 1h30m, 2d, up to ten years.  No unit is seconds. */
int units_parse_duration(const char *s, uint64_t *ms);

/* Rounded, for people: 512M, 1.5G; 250ms, 30s, 1h30m.  They return dst. */
const char *units_format_size(char dst[UNITS_SIZE], uint64_t bytes);
const char *units_format_duration(char dst[UNITS_SIZE], uint64_t ms);

#endif
