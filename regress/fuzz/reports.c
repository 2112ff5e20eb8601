/*
 * A hostile uplink's reports to the engine.  The input is steps of a byte,
 * which has an id above and a type below, a byte of length, and a body.
 */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/gateway.h"
#include "cell/reports.h"
#include "sandbox/writes.h"

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static struct cell cell;
static int64_t written;

static void
on_asked(void *arg UNUSED, const json_t *ask)
{
	REQUIRE(text_is_name(record_text(ask, "id")));
	REQUIRE(json_is_string(json_object_get(ask, "target")));
	REQUIRE(text_is_printable(record_text(ask, "target")));
	REQUIRE(text_is_printable(record_text(ask, "host")));
}

static void
on_write(void *arg, const json_t *event, int is_again)
{
	written += !is_again;
	writes_add(arg, &cell, event, is_again);
	cell.pauses += is_again;
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	static const struct reports_ops ops = { on_asked, on_write };
	struct sandbox *sb = sandbox_new();
	struct reports *reports = reports_new(NULL, &ops, sb);
	json_t *list, *write;
	struct msg msg;
	size_t i;

	written = 0;
	while (len >= 2 && len - 2 >= data[1]) {
		msg = (struct msg){ UPLINK_DENIED + data[0] % 4, data[0] / 4,
			data + 2, data[1], -1 };
		if (reports_take(reports, &msg) == -1)
			break;
		len -= 2 + msg.len;
		data += 2 + msg.len;
	}
	REQUIRE(json_object_size(reports_asks(reports)) <= ASKS_MAX);
	json_decref(reports_denials(reports, 0));
	list = writes_since(sb, 0);
	json_array_foreach(list, i, write)
		written -= record_number(write, "count");
	REQUIRE(written <= 0);
	json_decref(list);
	reports_free(reports);
	sandbox_free(sb);
	return (0);
}
