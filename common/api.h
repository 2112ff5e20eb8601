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
	/*
	 * uint64_t, the CELL of a CTL_STREAM, and a channel: start that cell's
	 * bridge on it.  The channel closes if that cannot be done.
	 */
	API_BRIDGE,
	API_DENIED, /* text for the audit log: who was turned away, and why */

	/* To api: a CTL_ERROR that a rule or a limit caused. */
	API_REFUSED,
};

/* A_LAPSE: what becomes of a sandbox whose ttl runs out. */
enum lapse {
	LAPSE_DESTROY,
	LAPSE_SAVE,
	LAPSE_SLEEP, /* as SAVE, and api resumes it when it is used */
};

#endif
