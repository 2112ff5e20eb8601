#ifndef TREE_H
#define TREE_H

/*
 * Copying a file or a tree over a blocking socket, as cp -a would: files,
 * folders, links of both kinds, holes, modes and modification times, but not
 * owners.
 * Special files are skipped, with a warning in the log of both ends.
 *
 * Each call speaks the whole operation, up to the receiver's AGENT_OK or
 * either end's AGENT_ERROR, so the caller only closes the socket.  Each returns
 * 0, or -1 with the path and the cause in why, which may hold the peer's text.
 * errno is then ECONNRESET if the stream ended early.
 */

#include <sys/types.h>

#include "proto/agent.h"

#define TREE_DEPTH_MAX 256
#define TREE_WHY_SIZE  1024

/* A tree is one entry.  NAME is a single component, or "." for the top. */
enum tree_msg {
	TREE_FOLDER = AGENT_TREE, /* {NAME, MODE, TIME}, its entries, END */
	/*
	 * {NAME, MODE, TIME, TARGET?}, DATA, END.  TARGET is an earlier name of
	 * the same file, from the top.  The data comes all the same, for a
	 * receiver that cannot make hard links.
	 */
	TREE_FILE,
	TREE_SYMLINK, /* {NAME, TIME, TARGET} */
	TREE_SKIPPED, /* {NAME} */
	TREE_DATA,    /* raw */
	TREE_END,
	TREE_HOLE, /* {SIZE}, among a file's DATA */
	/*
	 * An agent begins to receive with this, to say that it knows TREE_HOLE.
	 * Those of 0.1.0 do not, so until it comes holes are sent as zeros.
	 */
	TREE_READY,
};

struct tree_options {
	int in_guest;
	/*
	 * Who owns what a guest receives.  Without one, it is the owner of what
	 * is replaced, or else of the folder that it lands in.
	 */
	int has_owner;
	uid_t uid;
	gid_t gid;
	void (*progress)(uint64_t bytes); /* of files so far; or NULL */
	/* Whether a sender is to pass over that path from the top; or NULL. */
	int (*leaves_out)(const char *path);
};

int tree_send(int sock, const char *path, const struct tree_options *options,
    char why[TREE_WHY_SIZE]);

/*
 * The tree lands inside dest if that is a folder, or else as dest.  No link
 * beneath dest is followed, and a file is replaced only by a complete one.
 *
 * On the host, source is the path that the sender was asked for.  It alone
 * names the top, setuid and setgid bits are dropped, hard links lead only to
 * files of this copy, and dest may not itself be a link, which an earlier copy
 * could have planted.  The copy stops short of filling the disk.  The agent
 * passes NULL.
 */
int tree_receive(int sock, const char *dest, const char *source,
    const struct tree_options *options, char why[TREE_WHY_SIZE]);

/* The folder beneath which tree_receive() will write.  The caller frees it. */
char *tree_landing(const char *dest);

#endif
