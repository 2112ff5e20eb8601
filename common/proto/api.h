#ifndef API_H
#define API_H

/*
 * The api process's messages with the parent and the engine.  Towards the
 * engine it acts as control does (control.h), but its connections belong to a
 * client and not to a uid.
 */

#define API_KEY_MIN 20
#define API_KEY_MAX 256
#define API_PEM_MAX (256 << 10)

/*
 * The client of a visitor: someone who has only a URL's token, or nothing.  It
 * may make SHOW and CONNECT, each with PORT and perhaps PORT_TOKEN.  No real
 * client can have this name.
 */
#define VISITOR_CLIENT "-"

#define URL_TOKEN_LEN  32	      /* hex digits */
#define URL_TOKEN_NAME "spaced_token" /* in a query, and as a cookie */

#define SESSION_TOKEN_LEN 32 /* hex digits */

/* E2B's own services, which are the API's and not the guest's. */
#define ENVD_PORT	 49983
#define INTERPRETER_PORT 49999

enum api_msg {
	/*
	 * From the parent, in this order.  CLIENT to COMMIT come again at each
	 * reload, and replace what came before.
	 */
	API_ENGINE = 2048,
	/* {CLIENT, SEED: its key, TEMPLATE*, GROUP*: its defaults, PUBLIC?} */
	API_CLIENT,
	API_TLS,    /* {CERTIFICATE, SEED: its private key} */
	API_COMMIT, /* text: the domain of ports, if there is one */
	API_LISTENER,
	/*
	 * The same body as API_TLS, for an api that is started only to check
	 * it.  That process answers with this type and what is wrong, if
	 * anything, and exits.
	 */
	API_TRY_TLS,

	/* To the engine. */
	API_OPENED, /* the client's name, in place of CONTROL_OPENED */
	API_DENIED, /* text for the audit log: who was turned away, and why */
	/* The same as OPENED, with a session's token in place of a client. */
	API_OPENED_SESSION,
};

/*
 * From the engine to a cell's bridge.  The descriptor that api gets with a
 * CTL_STREAM, on this node or another, is not the agent's socket but the
 * channel of one of the bridge's jobs.
 */
enum engine_bridge_msg {
	/*
	 * On the bridge's own channel, with a new job's channel.  If the id is
	 * 1, the bridge ends with that job.
	 */
	BRIDGE_JOB = 2080,
	/* First on the job's channel, with the stream to the agent. */
	BRIDGE_STREAM,
};

/* The text of an ERROR_BUSY. */
#define API_TOO_MANY "too many requests are under way"

/* A_EXPIRY_ACTION: what becomes of a sandbox whose ttl runs out. */
enum expiry_action {
	EXPIRY_DESTROY,
	EXPIRY_SAVE,
	EXPIRY_SLEEP,	  /* as SAVE, but api resumes it when it is used */
	EXPIRY_SAVE_COLD, /* as SAVE, without its memory */
	EXPIRY_ACTIONS
};

#endif
