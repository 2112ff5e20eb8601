#ifndef FRAMES_H
#define FRAMES_H

/* Masks the messages of a framed stream, each as one text. */

#include "filter.h"
#include "mask.h"

#define WEBSOCKET_CONTROL_MAX 125

/* All zeros but for the framing is the start of a stream. */
struct frames {
	enum framing framing;
	unsigned char head[2 + WEBSOCKET_CONTROL_MAX];
	size_t head_len;
	uint64_t left; /* of the frame's payload */
	int final;     /* the frame ends its message */

	int open;	      /* a WebSocket message has begun */
	unsigned char opcode; /* for the next frame that is sent of it */

	int packed; /* a gRPC message is compressed */
	struct decoder *decoder;
	struct buf sent; /* that message, as it came */
	struct buf piece;
};

/* Both return NULL, or why the stream cannot go on. */
const char *frames_run(struct frames *frames, struct mask *mask,
    const unsigned char *data, size_t len, struct buf *out);
const char *frames_end(const struct frames *frames);

void frames_free(struct frames *frames);

#endif
