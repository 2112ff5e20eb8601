#ifndef POSTMORTEM_H
#define POSTMORTEM_H

#include "base/buf.h"

/* Whether the guest's kernel or agent said why it gave up. */
int postmortem_guest_gave_up(const struct buf *console);

/* Whether a VM ended because its guest asked to boot again. */
int postmortem_is_reboot(const char *how, const struct buf *console);

/* These return printable text, for the caller to free. */

/* Why a VM ended.  how says how its VMM failed, or is "" for a clean exit. */
char *postmortem(const char *how, const struct buf *console);
char *postmortem_last_line(const struct buf *console);

#endif
