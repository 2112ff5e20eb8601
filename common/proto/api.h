#ifndef API_H
#define API_H

/*
 * What api is told, and tells the engine.  Towards the engine it is a second
 * control (control.h), whose connections belong to a client, not to a uid.
 */

#define API_KEY_MIN 20
#define API_KEY_MAX 256
#define API_PEM_MAX (256 << 10)

enum api_msg {
	/*
	 * From the parent, in this order.  CLIENT to COMMIT come again at each
	 * reload, and replace what came before.
	 */
	API_ENGINE = 2048,
	/* {CLIENT, SEED: its key, TEMPLATE*, GROUP*: its default groups} */
	API_CLIENT,
	API_TLS, /* {CERTIFICATE, SEED: its private key} */
	API_COMMIT,
	API_LISTENER,
	/*
	 * As TLS, to an api that is started for nothing else.  It answers in
	 * kind with what is wrong, if anything, and exits.
	 */
	API_TRY_TLS,

	/* To the engine. */
	API_OPENED, /* the client's name, in place of CONTROL_OPENED */
	API_DENIED, /* text for the audit log: who was turned away, and why */
};

/*
 * From the engine to a cell's bridge.  The CTL_STREAM that api gets, on this
 * node or another, is not the agent's socket but the channel of a job.
 */
enum engine_bridge_msg {
	BRIDGE_JOB = 2080, /* on the bridge's own channel: a job's */
	BRIDGE_STREAM,	   /* first on that: the stream to the agent */
};

/* The text of an ERROR_BUSY. */
#define API_TOO_MANY "too many requests are under way"

/* A_EXPIRY_ACTION: what becomes of a sandbox whose ttl runs out. */
enum expiry_action {
	EXPIRY_DESTROY,
	EXPIRY_SAVE,
	EXPIRY_SLEEP, /* as SAVE, and api resumes it when it is used */
};

#endif
