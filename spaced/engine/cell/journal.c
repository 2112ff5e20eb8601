/*
 * Choosing when to empty the database's journal.  SQLite syncs as it does that,
 * which blocks the event loop.  So wait until no saver keeps the disk busy, and
 * have vmmd sync the journal first, which leaves only a few pages to sync.
 */

#include "base/util.h"
#include "ipc/loop.h"
#include "core/db.h"
#include "core/vmmd.h"
#include "cell/call.h"

#define POLL_INTERVAL 100 /* milliseconds, while savers are at work */

static struct event *timer;
static int is_due;

static void
on_synced(void *arg UNUSED, const struct error *error UNUSED)
{
	if (savers_are_at_work()) {
		loop_add(timer, POLL_INTERVAL);
		return;
	}
	db_empty_journal();
	is_due = 0;
}

static void
on_timer(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	if (savers_are_at_work())
		loop_add(timer, POLL_INTERVAL);
	else
		vmmd_sync_database(on_synced, NULL);
}

static void
on_long_journal(void)
{
	if (!is_due)
		loop_add(timer, 0);
	is_due = 1;
}

void
journal_start(void)
{
	timer = loop_timer(on_timer, NULL);
	db_on_long_journal = on_long_journal;
}
