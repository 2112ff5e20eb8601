/* spaced.yaml: a rule's redactions.  Runs wherever config.c does. */

#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/text.h"
#include "base/util.h"
#include "policy/egress_read.h"

#define REDACTIONS_MAX 256 /* of each kind */

/* A reply is bytes, and need not be UTF-8. */
#define PATTERN_OPTIONS (PCRE2_MULTILINE | PCRE2_NEVER_UTF)

static pcre2_code *
read_pattern(struct ydoc *doc, const struct ynode *node, const char *pattern)
{
	PCRE2_UCHAR why[128];
	PCRE2_SIZE offset;
	pcre2_code *code;
	uint32_t behind = 0;
	int error;

	if (pattern[0] == '\0')
		ydoc_fail(doc, node, "the pattern is empty");
	if (ydoc_error(doc) != NULL)
		return (NULL);
	code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
	    PATTERN_OPTIONS, &error, &offset, NULL);
	if (code == NULL) {
		pcre2_get_error_message(error, why, sizeof(why));
		ydoc_fail(doc, node, "bad pattern \"%.64s\": %s, at offset %zu",
		    pattern, why, offset);
		return (NULL);
	}

	/* "\b" in double quotes is a backspace, and would match nothing. */
	if (strchr(pattern, '\b') != NULL)
		ydoc_fail(doc, node, "put the pattern in single quotes");
	pcre2_pattern_info(code, PCRE2_INFO_MAXLOOKBEHIND, &behind);
	if (behind > PATTERN_CONTEXT / 2)
		ydoc_fail(doc, node, "a pattern may look behind by %d bytes",
		    PATTERN_CONTEXT / 2);
	return (code);
}

struct redact *
egress_read_redact(struct ydoc *doc, const struct ynode *node)
{
	static const char *const keys[] = { "headers", "json_fields",
		"patterns", NULL };
	struct redact *redact = redact_hold(xcalloc(1, sizeof(*redact)));
	const struct ynode *items;
	const char *s;
	size_t n;

	ydoc_keys(doc, node, keys);
	n = ydoc_list(doc, ynode_get(node, "headers"), REDACTIONS_MAX, &items);
	for (size_t i = 0; i < n; i++)
		strings_add(
		    &redact->headers, egress_read_header(doc, &items[i]));

	n = ydoc_words(
	    doc, ynode_get(node, "json_fields"), REDACTIONS_MAX, &items);
	for (size_t i = 0; i < n; i++) {
		s = ydoc_string(doc, &items[i], "");
		if (*s == '\0' || strlen(s) > JSON_FIELD_MAX ||
		    !text_is_printable(s))
			ydoc_fail(doc, &items[i],
			    "expected a field's name, of up to %d bytes",
			    JSON_FIELD_MAX);
		strings_add(&redact->json_fields, xstrdup(s));
	}

	n = ydoc_list(doc, ynode_get(node, "patterns"), REDACTIONS_MAX, &items);
	redact->compiled = xcalloc(n, sizeof(*redact->compiled));
	for (size_t i = 0; i < n; i++) {
		s = ydoc_string(doc, &items[i], "");
		strings_add(&redact->patterns, xstrdup(s));
		redact->compiled[i] = read_pattern(doc, &items[i], s);
	}
	return (redact);
}

struct redact *
redact_hold(struct redact *redact)
{
	redact->refs++;
	return (redact);
}

void
redact_release(struct redact *redact)
{
	if (redact == NULL || --redact->refs > 0)
		return;
	for (size_t i = 0; i < redact->patterns.n; i++)
		pcre2_code_free(redact->compiled[i]);
	free(redact->compiled);
	strings_free(&redact->headers);
	strings_free(&redact->json_fields);
	strings_free(&redact->patterns);
	free(redact);
}
