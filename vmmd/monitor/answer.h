#ifndef ANSWER_H
#define ANSWER_H

#include "base/buf.h"

#define ANSWER_MAX	 (16 << 10)
#define ANSWER_TEXT_SIZE 512

enum answer { ANSWER_MORE, ANSWER_OK, ANSWER_ERROR };

/* in is all that Firecracker has said since a request.  text is for an error.
 */
enum answer answer_parse(const struct buf *in, char text[ANSWER_TEXT_SIZE]);

#endif
