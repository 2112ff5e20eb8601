/*
 * A sandbox's states.  Whenever no operation is under way:
 *
 *	s starting Never: no client knows of it before its create is over.
 *	R running  It has a cell whose VM runs, and no saved snapshot.
 *	P paused   It has a cell whose VM stands still, and no saved snapshot.
 *	S saved    It has no cell.  saved is a synced snapshot of all of it.
 *	F failed   It has no cell.  saved, if any, is the disk that its VM left.
 *	E ended    It has nothing, and is kept for a while only to be shown.
 *		   But a writer has its last state until its volumes have that.
 *
 * and its record says the same, unless is_unwritten awaits a retry.
 *
 * Each row gives the state that an operation leads to from each of the six.  _
 * refuses it, W wakes the sandbox first, and B boots its disk.  An operation
 * that fails leaves the state as it was.  op_commit() looks the row up afresh,
 * since a halt, the VM's death or a destroy may have come meanwhile.
 *
 * HALT and FAIL are events, which never queue (see op_begin()).  A save is
 * FORCED only in its last write: it fails if its first, which decides it, does.
 */

#include "sandbox/states.h"

#define _ TO_REFUSE
#define R TO_RUNNING
#define P TO_PAUSED
#define S TO_SAVED
#define F TO_FAILED
#define E TO_ENDED
#define W TO_WAKE_FIRST
#define B TO_BOOT

/* clang-format off */
const struct op_rule op_rules[OP_KINDS] = {
/*                  verb          event          s R P S F E    flags */
[OP_CREATE] =     { NULL,         "create",     {R,_,_,_,_,_} },
[OP_BRANCH] =     { NULL,         NULL,         {_,R,P,S,_,_} },
[OP_STREAM] =     { NULL,         NULL,         {_,R,_,W,_,_} },
[OP_SET] =        { "change",     "set",        {_,R,P,S,F,_} },
[OP_GROUPS] =     { NULL,         "groups",     {_,R,P,S,F,_}, URGENT },
[OP_PAUSE] =      { "pause",      "pause",      {_,P,P,S,_,_} },
[OP_SAVE] =       { "save",       "pause",      {_,S,S,S,_,_}, FORCED },
[OP_RESUME] =     { "resume",     "resume",     {_,R,R,R,B,_} },
[OP_RESTART] =    { "restart",    "restart",    {_,R,R,R,B,_} },
[OP_SNAPSHOT] =   { "snapshot",   "snapshot",   {_,R,P,S,_,_} },
[OP_ROLLBACK] =   { "roll back",  "rollback",   {_,R,R,R,R,_}, CLOSES },
[OP_UNDO] =       { "undo a step of", "undo",   {_,R,R,R,R,_}, CLOSES },
[OP_PROMOTE] =    { "promote",    NULL,         {_,E,E,E,E,_}, WAITS },
[OP_PROMOTION] =  { NULL,         "promote",    {_,R,R,R,R,_}, CLOSES },
[OP_DESTROY] =    { "destroy",    "destroy",    {E,E,E,E,E,E}, URGENT|CLOSES|
                                                               FORCED },
[OP_DISMISS] =    { "destroy",    NULL,         {_,E,E,E,E,E}, OWED },
[OP_CHECKPOINT] = { "checkpoint", NULL,         {_,R,_,W,_,_}, WAITS },
[OP_KEEP] =       { NULL,         NULL,         {_,R,P,S,F,_}, CLOSES|FORCED },
[OP_REWIND] =     { NULL,         "rewind",     {_,R,R,R,R,E}, CLOSES|OWED },
[OP_EXPIRE] =     { NULL,         NULL,         {_,E,E,E,E,_}, OWED },
[OP_EXPIRE_SAVE] = { NULL,        "pause",      {_,S,S,S,F,_}, WAITS|FORCED },
[OP_AUTOSAVE] =   { NULL,         "pause",      {_,S,S,_,_,_}, WAITS|FORCED },
[OP_STOP_SAVE] =  { NULL,         "pause",      {_,S,S,_,_,_}, OWED|FORCED },
[OP_REBOOT] =     { NULL,         "restart",    {_,_,_,_,R,_}, FIRST|WAITS },
[OP_HALT] =       { NULL,         "pause",      {_,P,P,_,_,_}, FORCED },
[OP_FAIL] =       { NULL,         "end",        {F,F,F,F,F,_}, FORCED },
[OP_SYNC] =       { NULL,         NULL,         {_,R,P,S,F,E} },
[OP_CHECK] =      { NULL,         NULL,         {_,R,_,_,F,_}, WAITS },
[OP_AUTOSNAPSHOT] = { NULL,       "checkpoint", {_,R,_,_,_,_}, WAITS },
[OP_RESCUE] =     { NULL,         "rewind",     {_,R,R,_,R,_} },
[OP_MOVE] =       { NULL,         NULL,         {_,E,E,E,E,_} },
[OP_TAKEOVER] =   { NULL,         NULL,         {_,_,_,S,F,_} },
};
/* clang-format on */

_Static_assert((int)TO_ENDED == SANDBOX_ENDED, "targets are states");

enum op_target
op_target(enum op_kind kind, const struct sandbox *sb)
{
	enum op_target to = op_rules[kind].to[sb->state];

	if (to == TO_BOOT)
		return (sb->saved != NULL ? TO_RUNNING : TO_REFUSE);
	return (to == TO_WAKE_FIRST && sb->wake == WAKE_NEVER ? TO_REFUSE : to);
}
