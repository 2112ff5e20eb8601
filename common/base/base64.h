#ifndef BASE64_H
#define BASE64_H

#include "base/buf.h"

void base64_add(struct buf *out, const void *data, size_t len);

/* Padding is optional.  Returns -1, and adds nothing, if text is not base64. */
int base64_decode(struct buf *out, const char *text, size_t len);

#endif
