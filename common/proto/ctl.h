#ifndef CTL_H
#define CTL_H

/*
 * The control socket's protocol: messages (msg.h) with id 0.  A client has one
 * request outstanding at a time, and gets exactly one of OK, ERROR or STREAM
 * for it.  Requests are attribute lists; ? is optional and * repeats.  Each may
 * also carry CLIENT.  SANDBOX is an id, a unique prefix of one, or a name.
 */

#define CTL_SOCKET	"/run/spaced/spaced.sock"
#define CTL_REQUEST_MAX (1 << 20)

/*
 * The socket's path with this suffix names a file that the parent writes
 * whenever it ends its children.  The file is empty, or says which of them
 * seccomp killed, and why.
 */
#define CTL_KILLED_SUFFIX ".killed"

/* What a client appends to the text of an ERROR_MUST_BOOT. */
#define CTL_BOOT_ADVICE "; spacectl resume boots it from its disk"

/* What a client says of an empty answer to CTL_APPROVE. */
#define CTL_NOT_WAITING                                                      \
	"no such request waits for your answer; it may have been answered, " \
	"or have timed out or been given up"

/*
 * The values of TIED.  A tied sandbox is destroyed when its connection closes.
 * One with a renewable tie outlasts a restart of spaced, or of the node that
 * the connection came through, if CTL_TIE follows within TIE_GRACE_MS.
 */
enum tie { TIE_NONE, TIE_STRICT, TIE_RENEWABLE };
#define TIE_GRACE_MS 60000

enum ctl_msg {
	/*
	 * {TEMPLATE? or SNAPSHOT?, COLD?, NAME?, LABEL*, ENV*, TTL?, IDLE?,
	 * TIED?, GROUP* or NO_GROUPS?, NODE?, IMAGE?, CPUS?, MEMORY_SIZE?,
	 * DISK_SIZE?, USER?, VOLUME*, PUBLIC?}, and a narrowing (narrowing.h):
	 * OK with the sandbox.
	 */
	CTL_CREATE = 1,
	CTL_LIST, /* {ALL?, LABEL*, NODE?}: OK with an array of sandboxes */
	/* {SANDBOX}: OK with the sandbox.  The next three answer alike. */
	CTL_SHOW,
	/*
	 * {SANDBOX, NAME?, TTL?, IDLE?, LABEL*, CPUS?, MEMORY_SIZE?,
	 * DISK_SIZE?}: a time of 0, or a label KEY=, removes that setting.
	 * A TIED of TIE_NONE ends a renewable tie, so that the sandbox stays.
	 */
	CTL_SET,
	/*
	 * {SANDBOX, DISK?, COLD?, TTL?}: DISK saves it, and COLD does so
	 * without its memory.  A save with any TTL also clears the sandbox's
	 * ttl.
	 */
	CTL_PAUSE,
	CTL_RESUME,  /* {SANDBOX, COLD?, NODE?} */
	CTL_DESTROY, /* {SANDBOX}: OK with the sandbox, once its VM is gone */
	CTL_CONSOLE, /* {SANDBOX}: OK with the guest's own bytes, not JSON */
	CTL_STATUS,
	CTL_RELOAD,
	/*
	 * {SANDBOX?, AFTER?, FOLLOW?, VERIFY?, DENIED?}: STREAM, with
	 * audit.h's messages.
	 */
	CTL_AUDIT,
	CTL_SNAPSHOT,  /* {SANDBOX, NAME?, COLD?}: OK with the snapshot */
	CTL_SNAPSHOTS, /* {SANDBOX?}: OK with an array, oldest first */
	CTL_FORGET,    /* {SNAPSHOT}: OK with the snapshot */
	CTL_ROLLBACK,  /* {SANDBOX, SNAPSHOT?, COLD?, HISTORY?}: OK with it */
	/*
	 * {SANDBOX, COUNT?, LABEL*, TTL?, TIED?, NO_WRITES?}: OK with an array
	 * of the new sandboxes.
	 */
	CTL_BRANCH,
	/*
	 * {SANDBOX}: take a checkpoint and open a rewind, once any other rewind
	 * of that sandbox has ended.  If the connection closes before
	 * REWIND_END, the sandbox returns to the checkpoint.
	 */
	CTL_REWIND_BEGIN,
	/*
	 * {TEXT?}: end this connection's rewind.  Given a reason in TEXT, the
	 * sandbox returns to the checkpoint.  OK with {"rewound": whether it
	 * did}.
	 */
	CTL_REWIND_END,
	/*
	 * {SANDBOX, GROUP* or NO_GROUPS, NARROW?}: OK with the sandbox, once
	 * the groups are in force.  With NARROW, the request's narrowing
	 * replaces the sandbox's.
	 */
	CTL_GROUPS,
	/*
	 * {SANDBOX? or GROUP*, METHOD, URL, ADDRESS?}: OK with {"verdict",
	 * "rule", "reason", "credential", "protocol", "hint"}, of which any but
	 * the first may be null.  With neither, the client's default groups
	 * count.
	 */
	CTL_POLICY,
	CTL_NODES, /* OK with an array of the cluster's nodes */
	/* {NODE, CANCEL?}: OK with {"node", "moved": [{"id", "node"}]} */
	CTL_DRAIN,
	CTL_METRICS, /* OK with the JSON that prometheus.h reads */
	CTL_TIE,     /* {SANDBOX}: move its renewable tie to this connection */
	CTL_RESTART, /* {SANDBOX}: OK with the sandbox */

	/*
	 * {NAME or TARGET, DISK_SIZE?, NODE?}: OK with the volume.  TARGET is a
	 * name that may begin with a digit.
	 */
	CTL_VOLUME_CREATE,
	CTL_VOLUMES,	   /* {NODE?}: OK with an array, oldest first */
	CTL_VOLUME_REMOVE, /* {TARGET, NODE?}: OK with the volume */

	/*
	 * {SANDBOX, PORT, CANCEL?}: OK with {"id", "port", "token"}.  The token
	 * is null after CANCEL, which revokes it, and for a public sandbox.
	 */
	CTL_URL,

	/*
	 * CREATE takes HISTORY or NO_HISTORY.  So does EXEC, for that command
	 * alone, and TITLE is then shown in place of its arguments.
	 */
	CTL_HISTORY = 112, /* {SANDBOX}: OK with its steps, oldest first */
	/* {SANDBOX, STEP?, COLD?}: OK with the sandbox, and "undone", a step */
	CTL_UNDO,
	CTL_PROMOTE, /* {SANDBOX, COLD?}: OK with the source of that branch */

	/*
	 * Each request from here on is answered with a STREAM to the agent, on
	 * which the operation of the same name (agent.h) has been opened.
	 */
	/*
	 * {SANDBOX, ARG*, ENV*, USER?, CWD?, STDIN?, TTY?, ROWS?, COLS?,
	 * DETACH?, TIMEOUT?}
	 */
	CTL_EXEC = 32,
	CTL_ATTACH,  /* {SANDBOX, PID} */
	CTL_WAIT,    /* {SANDBOX, PID} */
	CTL_KILL,    /* {SANDBOX, PID, SIGNAL} */
	CTL_PS,	     /* {SANDBOX} */
	CTL_PUT,     /* {SANDBOX, PATH, USER?} */
	CTL_GET,     /* {SANDBOX, PATH, USER?} */
	CTL_CONNECT, /* {SANDBOX, PORT} */
	CTL_OUTPUT,  /* {SANDBOX, PID} */
	/* These take SANDBOX, and the attributes that agent.h lists. */
	CTL_FEED = 48,
	CTL_FILES,
	CTL_WATCHER,
	CTL_INTERPRET = 52,

	/*
	 * An inspector answers these three with a STREAM.  The first is
	 * {TARGET, METHOD, PATH} and the rest of what agent.h lists; TARGET is
	 * a volume's whole id.
	 */
	CTL_VOLUME_FILES = 56,
	/*
	 * {SANDBOX, SNAPSHOT?, LATER?, PATH?, PATCH?}: compare SNAPSHOT, or
	 * the sandbox's start, with LATER, or its present disks.  For this
	 * and GET_AT, a disk that was not flushed brings a warning; or through
	 * the API an error, unless there is FORCE.
	 */
	CTL_DIFF,
	/*
	 * {SANDBOX, SNAPSHOT, PATH, USER?, METHOD?}: as GET, or with the METHOD
	 * "read" as FILES.
	 */
	CTL_GET_AT,

	/*
	 * {TOKEN}: the client has closed that stream, so the daemon may close
	 * its duplicate.  This is not a request: it has no answer and may come
	 * at any time.  Closing the connection releases all its streams.
	 */
	CTL_RELEASE = 63,

	/* From the daemon. */
	CTL_OK = 64,	 /* JSON */
	CTL_STREAM = 66, /* {TOKEN} and a blocking socket */
	/*
	 * {TOKEN, TEXT, TIMEOUT?}, at any time: why the host is ending that
	 * stream.  After a timeout the agent has two seconds to deliver the
	 * last output before the socket is shut down.  Without a TOKEN no
	 * stream ends: TEXT says which of the cell's helpers seccomp killed.
	 */
	CTL_STREAM_END,
	/* struct error (error.h).  In 0.1.0 it was 65, and only a text. */
	CTL_ERROR,

	/* More requests. */
	/*
	 * {TARGET}: OK once that volume durably has what the connection's open
	 * VOLUME_FILES has changed.
	 */
	CTL_VOLUME_COMMIT = 120,
	/* {SANDBOX}: OK with an array of what it has used, oldest first. */
	CTL_SAMPLES,

	/*
	 * {SANDBOX, TIMEOUT}: OK with an array of the gateway's latest denials
	 * within so many milliseconds, as the audit log has them.
	 */
	CTL_DENIALS = 160,
	CTL_APPROVALS, /* OK with an array of the requests that wait */
	/*
	 * {APPROVAL, CANCEL?}: approve it, or with CANCEL deny it.  OK with an
	 * array that holds it, or is empty if no such request waits.
	 */
	CTL_APPROVE,

	/*
	 * Requests about built templates, whose TEMPLATE is a reference
	 * (build.h).  A build has the id of its builder, a sandbox that takes
	 * only files.
	 */
	/*
	 * {TEMPLATE, BUILD_TAG*, GROUP* or NO_GROUPS?, CPUS?, MEMORY_SIZE?,
	 * DISK_SIZE?, TIMEOUT?, TIED?, NODE?}: OK with the builder.
	 */
	CTL_BUILD = 96,
	/*
	 * {SANDBOX, ARG*, BASE*, SETUP?}: OK with the build, which goes on.
	 * The builder gets the ARGs, and those BASEs that are here.  With SETUP
	 * the template runs BUILT_SETUP.
	 */
	CTL_BUILD_START,
	/*
	 * {TEMPLATE, AFTER?, COUNT?, NODE?}: OK with the build, and as "log"
	 * its output after so many lines.
	 */
	CTL_BUILD_LOG,
	/* {TEMPLATE?, NODE?}: OK with an array of builds, oldest first. */
	CTL_BUILDS,
	/*
	 * {TEMPLATE, BUILD_TAG*, CANCEL?, NODE?}: OK with the build that gets
	 * the tags.  With CANCEL the template loses them.
	 */
	CTL_TEMPLATE_TAG,
	/* {TEMPLATE, NODE?}: OK with an array of the builds that have gone. */
	CTL_TEMPLATE_REMOVE,
	CTL_BUILD_PRUNE, /* {NODE?}: OK with {"freed": the cache's bytes} */

	/*
	 * {TTL?, TEXT?}: OK with a new session of the console, and its "token".
	 * On the control socket it is a link, which is good only for one more
	 * SIGN_IN, through api.  TEXT is root's report from doctor, in JSON.
	 */
	CTL_SIGN_IN = 200,
	CTL_SESSION, /* {ALL?}: OK with the sender's; ALL adds its grants */
	/*
	 * {ALL?}: end the sender's session, or all of its client's, or for root
	 * everyone's.  OK with {"ended": how many}.
	 */
	CTL_SIGN_OUT,
	/* {SANDBOX}: STREAM, a bridge's job that has its lines of the log. */
	CTL_SUGGEST,
};

#endif
