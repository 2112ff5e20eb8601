#ifndef NETD_H
#define NETD_H

/* netd's protocol.  A message's id is the cell's number. */

enum netd_msg {
	NETD_ENGINE = 1, /* from the parent: the channel to the engine */

	/* From the engine; each gets one answer, in order. */
	NETD_CREATE = 16,
	/*
	 * A cell's namespace, in which nothing listens: make edge's sockets.
	 * The one answer is FAILED, or all of TCP, DNS and NFLOG in that order.
	 */
	NETD_LISTEN,

	/*
	 * To the engine.  The namespace has no name and netd keeps nothing of
	 * it, so it goes when its last process and descriptor do.
	 */
	NETD_NAMESPACE = 32,
	NETD_FAILED, /* text */
	NETD_TCP,
	NETD_DNS,
	NETD_NFLOG,
};

#endif
