#ifndef QMP_H
#define QMP_H

/* QEMU's replies: one JSON object a line. */

#include "base/buf.h"

#define QMP_LINE_MAX  (16 << 10)
#define QMP_TEXT_SIZE 256

enum qmp_result { QMP_MORE, QMP_OK, QMP_ERROR, QMP_STALLED };

/*
 * Take lines from in, up to the reply to the command with that id, or to the
 * news that a write found no space.  text gets the error.
 */
enum qmp_result qmp_parse(struct buf *in, int id, char text[QMP_TEXT_SIZE]);

#endif
