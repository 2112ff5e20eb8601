#include <stdlib.h>
#include <string.h>

#include "base/prometheus.h"
#include "base/util.h"

/* Frees line. */
static void
add(struct buf *out, char *line)
{
	buf_add_text(out, line);
	free(line);
}

void
prometheus_format(struct buf *out, json_t *metrics)
{
	const char *name, *type, *help, *label, *key;
	json_t *metric, *value, *each;

	json_object_foreach(metrics, name, metric) {
		label = NULL;
		if (json_unpack(metric, "{ss ss s?s so}", "type", &type, "help",
			&help, "label", &label, "value", &value) == -1)
			continue;
		add(out,
		    xasprintf("# HELP %s %s\n# TYPE %s %s\n", name, help, name,
			type));
		if (label == NULL)
			add(out,
			    xasprintf(
				"%s %lld\n", name, json_integer_value(value)));
		json_object_foreach(label != NULL ? value : NULL, key, each)
			add(out,
			    xasprintf("%s{%s=\"%s\"} %lld\n", name, label, key,
				json_integer_value(each)));
	}
}
