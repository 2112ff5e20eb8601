#ifndef AGENT_H
#define AGENT_H

/*
 * The agent's protocol: messages (msg.h) with id 0, over TCP from the host.
 * One connection carries one operation.  The daemon sends the message that
 * opens it, and may then hand the connection to a client.
 *
 * Agents live on in snapshots, so numbers are never reused and unknown
 * attributes are ignored.  An unknown operation gets AGENT_ERROR with ENOSYS.
 * Bodies are attribute lists unless marked raw; ? is optional and * repeats.
 */

#define AGENT_VERSION	   1
#define AGENT_OPEN_MAX	   ((1 << 20) + 4096) /* body of an opening message */
#define AGENT_DATA_MAX	   (128 << 10)	      /* any other body */
#define AGENT_STDIN_WINDOW (1 << 20)

/* The order of a guest's drives: vda, vdb, vdc... */
enum { DRIVE_IMAGE, DRIVE_UPPER, DRIVE_FIRST_VOLUME };

enum agent_msg {
	/* Answered with OK {VERSION} once the guest can run commands. */
	AGENT_PING = 1,
	/* {INDEX, PATH}: mount the INDEXth volume read-only.  OK. */
	AGENT_MOUNT,
	/*
	 * Freeze the workload, for a snapshot.  OK.  Until it thaws, an EXEC
	 * that is no rehearsal gets EBUSY.
	 */
	AGENT_FREEZE,
	/*
	 * {TIME, SEED, SANDBOX, NAME, ENV*, REHEARSE?, TOKEN?}: become that
	 * sandbox, with NAME as host name and ENV in place of the last claim's,
	 * then thaw.  A rehearsal does all but thaw.  With only TIME, set the
	 * clock. The first claim after a freeze ends the operations under way
	 * and the workload's connections to the outside.  So does one whose
	 * TOKEN, a random name for the cell, is not the last claim's: the
	 * snapshot may have been taken without a freeze.  OK.
	 */
	AGENT_CLAIM,
	/*
	 * {ARG*, ENV*, USER?, CWD?, STDIN?, TTY?, ROWS?, COLS?, DETACH?,
	 * TOKEN?, TAG?, REHEARSE?}: STARTED, and unless detached, output and
	 * EXIT. TOKEN is the host's name for the process, TAG a client's.  A
	 * rehearsal runs outside the frozen workload and is not listed.
	 * With no USER it is root; "" or "-" is the image's default.
	 */
	AGENT_EXEC,
	/* {PID}: STARTED, the output that nobody has had yet, more, EXIT. */
	AGENT_ATTACH,
	/* {PID}: EXIT. */
	AGENT_WAIT,
	/* {PID or TOKEN, SIGNAL, WHOLE_GROUP?}: OK. */
	AGENT_KILL,
	/* PROCESS for each command, running or lately ended, then OK. */
	AGENT_PS,
	/*
	 * {PATH}: the client sends a tree (tree.h), which lands as cp -a would
	 * put it.  OK.
	 */
	AGENT_PUT,
	/* {PATH}: the agent sends a tree. */
	AGENT_GET,
	/* {PORT}: OK, and after it the bytes of that port, unframed. */
	AGENT_CONNECT,
	/* {TIME?}: thaw in the cell that froze, keeping connections.  OK. */
	AGENT_THAW,
	/* Write what is cached to the upper drive.  OK. */
	AGENT_SYNC,
	/*
	 * {CERTIFICATE}: have programs trust the gateway's CA, in place of any
	 * earlier one.  Also while frozen.  OK.
	 */
	AGENT_TRUST,

	/* From the agent. */
	AGENT_OK = 64,
	/*
	 * {ERRNO, TEXT, STATUS?} ends any operation.  STATUS is 126 or 127 for
	 * a command that could not be run.
	 */
	AGENT_ERROR,
	AGENT_STARTED, /* {PID, TTY?, STDIN?} */
	AGENT_STDOUT,  /* raw; a terminal's output too */
	AGENT_STDERR,  /* raw */
	AGENT_EXIT,    /* {STATUS or SIGNAL} */
	/* {PID, ARG*, USER, CWD, TIME, TTY?, TAG?, and as EXIT if it has} */
	AGENT_PROCESS,
	/*
	 * {COUNT} bytes of input were used up.  A client keeps no more than
	 * AGENT_STDIN_WINDOW outstanding, so signals never wait behind input.
	 */
	AGENT_CREDIT,
	/* {COUNT} bytes of output overflowed while nobody was attached. */
	AGENT_DROPPED,

	/* From a client that is attached to a process. */
	AGENT_STDIN = 96, /* raw; empty closes it */
	AGENT_RESIZE,	  /* {ROWS, COLS} */
	AGENT_SIGNAL,	  /* {SIGNAL}, for its process group */

	/* Either way: the messages of tree.h. */
	AGENT_TREE = 128,
};

#endif
