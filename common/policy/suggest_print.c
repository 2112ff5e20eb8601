/* Suggested rules as YAML. */

#include <string.h>

#include "base/record.h"
#include "policy/suggest.h"

#define LINE_WIDTH 100

static void
print_list(FILE *out, const json_t *list, const char *margin)
{
	size_t i, width = 0;
	const json_t *item;

	json_array_foreach(list, i, item)
		width += json_string_length(item) + 4;
	json_array_foreach(list, i, item) {
		if (width > LINE_WIDTH)
			fprintf(out, "\n%s    - ", margin);
		else
			fputs(i == 0 ? " [" : ", ", out);
		json_dumpf(item, out, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
	}
	if (width <= LINE_WIDTH)
		fputs(width == 0 ? " []" : "]", out);
}

static void
print_rule(FILE *out, json_t *rule)
{
	const char *margin = record_flag(rule, "off") ? "    # " : "    ";
	const char *key, *lead = "-";
	json_t *value;

	if (*record_text(rule, "note") != '\0')
		fprintf(out, "    # %s.\n", record_text(rule, "note"));
	json_object_foreach(rule, key, value) {
		if (strcmp(key, "note") == 0 || strcmp(key, "off") == 0)
			continue;
		fprintf(out, "%s%s %s:", margin, lead, key);
		if (json_is_array(value))
			print_list(out, value, margin);
		else {
			fputc(' ', out);
			json_dumpf(
			    value, out, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
		}
		fputc('\n', out);
		lead = " ";
	}
}

void
suggest_print(FILE *out, const char *group, json_t *rules)
{
	size_t i, count = 0;
	json_t *rule;

	json_array_foreach(rules, i, rule)
		count += !record_flag(rule, "off");
	fprintf(out, "  %s:%s\n", group, count == 0 ? " []" : "");
	json_array_foreach(rules, i, rule)
		print_rule(out, rule);
}
