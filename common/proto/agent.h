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

#include <stdint.h>

#define AGENT_VERSION	   1
#define AGENT_OPEN_MAX	   ((1 << 20) + 4096) /* body of an opening message */
#define AGENT_DATA_MAX	   (128 << 10)	      /* any other body */
#define AGENT_STDIN_WINDOW (1 << 20)

/* The kernel passes this option on to an inspector's agent, as a variable. */
#define INSPECTOR_VARIABLE "spaced_inspector"
#define INSPECTOR_OPTION   " " INSPECTOR_VARIABLE "=1"

/* An agent that writes this to the console asks to be booted again. */
#define AGENT_NO_TIMER "has no timer"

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
	 * then thaw.  A rehearsal does all but thaw.  With only TIME, bring
	 * the clock into line. The first claim after a freeze ends the
	 * operations under way and the workload's connections to the outside.
	 * So does one whose TOKEN, a random name for the cell, is not the last
	 * claim's: the snapshot may have been taken without a freeze.  OK.
	 */
	AGENT_CLAIM,
	/*
	 * {ARG*, ENV*, USER?, CWD?, STDIN?, TTY?, ROWS?, COLS?, DETACH?,
	 * TOKEN?, TAG?, TIMEOUT?, REHEARSE?}: STARTED, and unless detached,
	 * output and EXIT.  TOKEN is the host's name for the process, TAG a
	 * client's.  If the host has not killed it by its TIMEOUT, the agent
	 * does.  A rehearsal runs outside the frozen workload and is not
	 * listed. With no USER it is root; "" or "-" is the image's default.
	 */
	AGENT_EXEC,
	/* {PID}: STARTED, the output that nobody has had yet, more, EXIT. */
	AGENT_ATTACH,
	/* {PID or TOKEN}: EXIT. */
	AGENT_WAIT,
	/*
	 * {PID or TOKEN, SIGNAL, WHOLE_GROUP?}: OK.  If the signal ends the
	 * command, all that it started is ended too.  Agents of 0.1.0 only
	 * signal it, or its process group.
	 */
	AGENT_KILL,
	/* PROCESS for each command, running or lately ended, then OK. */
	AGENT_PS,
	/*
	 * {PATH}: the client sends a tree (tree.h), which lands as cp -a would
	 * put it.  OK.
	 */
	AGENT_PUT,
	/* {PATH, USER?}: the agent sends a tree. */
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
	/*
	 * {PATH, USER}: as PUT, but the files are USER's.  It has a number of
	 * its own, since an agent of 0.1.0 would ignore USER.
	 */
	AGENT_PUT_AS,
	/* {PID}: the output that is kept, which stays there.  OK. */
	AGENT_OUTPUT,
	/* OK, from an agent that grows its file system to its disk at boot. */
	AGENT_GROWS,
	/*
	 * Run the image's systemd, now and after each boot of this disk.  OK
	 * once it has started its services.
	 */
	AGENT_INIT,
	/*
	 * {INDEX, PATH, READ_ONLY?, USER?}: as MOUNT, for a disk that follows
	 * those volumes.  A fresh one becomes USER's.  OK.
	 */
	AGENT_MOUNT_DISK = 20,
	/* {PATH, USER}: as GET, but from USER's home; see PUT_AS. */
	AGENT_GET_AS,

	/*
	 * {PID or TAG}: as ATTACH, but with no output, and OK in answer to a
	 * RESIZE or to the end of input.
	 */
	AGENT_FEED = 32,
	/*
	 * {METHOD, USER, PATH?}: what METHOD sends, then OK.  An unknown USER
	 * gets EUSERS, here and from EXEC.
	 *	stat, mkdir, move {TARGET}	ENTRY
	 *	list {DEPTH}			an ENTRY for each
	 *	remove				nothing
	 *	read				STDOUT
	 *	write {LABEL*}			an ENTRY for each NEXT_FILE and
	 *its STDIN, until the client sends OK
	 *	watch {ALL?, DESCRIBE?}		STARTED, then CHANGE for ever
	 *	watcher {ALL?, DESCRIBE?}	nothing, but OK has an INDEX
	 */
	AGENT_FILES,
	/* {INDEX, DETACH?}: that watcher's CHANGEs, or its end.  OK. */
	AGENT_WATCHER,
	/* READING. */
	AGENT_GAUGE,
	/*
	 * {METHOD, PATH}: the client sends the body of that request to the code
	 * interpreter as STDIN.  The answer comes as STDOUT, then OK.
	 */
	AGENT_INTERPRET,

	/*
	 * {COUNT, INDEX, PATH*, BLOCKS*, TARGET*, VOLUME*}: have an inspector
	 * mount its disks.  OK. With a COUNT of 0 it has one volume, which
	 * becomes its root. With 1 it has a snapshot's disk, and then a volume
	 * for each PATH, and its root becomes what a boot would make of them.
	 * With 2 it has each of those twice, the earlier first, and BLOCKS says
	 * where each pair may differ. INDEX is 1 if the earlier snapshot has an
	 * image of its own. Each TARGET is where a template's volume is
	 * mounted; with a COUNT of 1 those are its first drives.  Each VOLUME
	 * is the path of one left out.
	 */
	AGENT_INSPECT = 48,
	/*
	 * {METHOD, PATH, INDEX?, CWD?}: as FILES, within one volume: an
	 * inspector's, or else the INDEXth, which is mounted at CWD.  What has
	 * been changed is synced before the OK.
	 *	stat					ENTRY
	 *	list {DEPTH}				an ENTRY for each
	 *	read					STDOUT
	 *	mkdir {UID?, GID?, MODE?, FORCE?}	ENTRY
	 *	write, with the same			takes STDIN; ENTRY
	 *	change {UID?, GID?, MODE?}		ENTRY
	 *	remove					nothing
	 * Its ENTRY is {PATH, MODE, SIZE, UID, GID, TIME, ACCESS_TIME,
	 * CHANGE_TIME, TARGET if a link}.
	 */
	AGENT_VOLUME_FILES,
	/*
	 * {PATH?, PATCH?}, for an inspector with a COUNT of 2: a DIFFERENCE for
	 * each file, or else a patch as STDOUT.  Then OK {COUNT}, of the
	 * differences that a patch cannot hold.
	 */
	AGENT_DIFF,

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
	/*
	 * {STATUS or SIGNAL, OOM_KILLS?, UNFINISHED?}: with how many of its
	 * processes were killed for lack of memory, and whether some that it
	 * left running seemed to have more to write.
	 */
	AGENT_EXIT,
	/* {PID, ARG*, ENV*, USER, CWD, TIME, TTY?, TAG?, and as EXIT if it has}
	 */
	AGENT_PROCESS,
	/*
	 * {COUNT} bytes of input were used up.  A client keeps no more than
	 * AGENT_STDIN_WINDOW outstanding, so signals never wait behind input.
	 */
	AGENT_CREDIT,
	/* {COUNT} bytes of output overflowed while nobody was attached. */
	AGENT_DROPPED,
	/* {PATH, MODE, SIZE, TIME, USER, GROUP, LABEL*, TARGET if a link} */
	AGENT_ENTRY = 80,
	AGENT_CHANGE,	  /* {NAME, STATUS, and if described, as ENTRY} */
	AGENT_READING,	  /* struct agent_gauge */
	AGENT_DIFFERENCE, /* {PATH, STATUS, MODE, ASPECTS}; see difference.h */

	/* From a client that is attached to a process. */
	AGENT_STDIN = 96, /* raw; empty closes it */
	AGENT_RESIZE,	  /* {ROWS, COLS} */
	AGENT_SIGNAL,	  /* {SIGNAL}, for its process group */
	AGENT_NEXT_FILE,  /* {PATH} */

	/* Either way: the messages of tree.h. */
	AGENT_TREE = 128,
};

/* The STATUS of an AGENT_CHANGE. */
enum agent_change {
	CHANGE_CREATE,
	CHANGE_WRITE,
	CHANGE_REMOVE,
	CHANGE_RENAME,
	CHANGE_CHMOD,
};

struct agent_gauge {
	uint64_t cpus, busy; /* per cent of them all, for a moment */
	uint64_t memory, memory_used, memory_cached; /* bytes */
	uint64_t disk, disk_used;
	uint64_t ticks,
	    busy_ticks; /* since its boot; older agents end before */
};

#endif
