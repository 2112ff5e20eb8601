/*
 * Refused requests.  Unprivileged.  They need no right to ask, so together they
 * have one share of the disk, as a sandbox has, and beyond it they are counted.
 */

#include "refusals.h"
#include "tally.h"
#include "writer.h"

static struct share *share;
static struct tally *tally;

void
refusals_add(json_t *event)
{
	json_t *suppressed = json_object_get(event, "suppressed");
	uint32_t count = suppressed ? json_integer_value(suppressed) : 1;
	struct buf members = { 0 };

	if (tally == NULL)
		tally = tally_new(share = share_hold("refusals"), "suppressed");
	if (share_is_spent(share)) {
		json_decref(event);
		event = json_pack("{ss sn ss}", "event", "refuse", "uid",
		    "reason", "too many refusals to log one by one");
		line_members(&members, event);
		tally_add(tally, &members, count);
	} else {
		line_members(&members, event);
		share_charge(share, writer_add_members(&members));
	}
	json_decref(event);
	buf_free(&members);
}

void
refusals_finish(void)
{
	tally_free(tally);
	tally = NULL;
}
