/*
 * Serving uplinks, which are not trusted.  Its channel says which cell one
 * speaks for, and the engine what that cell may have.
 */

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include <xxhash.h>

#include "confine/uids.h"
#include "ipc/loop.h"
#include "policy/policy.h"
#include "../keys.h"
#include "../link.h"
#include "../rate.h"
#include "cell.h"

/* So that one cell cannot keep keyd from the others. */
#define REQUESTS_BURST	    128
#define REQUESTS_PER_SECOND 100
#define UNREAD_MAX	    (4 * MIB)

struct cell {
	uint32_t number;
	struct peer *uplink;
	struct buf groups; /* as in KEYD_GRANT */
	struct buf narrowing, next_narrowing;
	uint64_t signer; /* as in KEYD_SIGNER */
	int claimed;
	int subscribed;	 /* its uplink must hear of changes */
	int owed;	 /* a grant is to be sent */
	uint32_t cookie; /* of the grant that it has yet to apply */
	uint32_t serial, sent_serial; /* for the engine, or 0 */
	struct rate rate;
	struct event *rested;
};

static struct cell *cells[CELLS_MAX];
static struct peer *engine;
static const struct setup *setup;
static const struct buf *addresses;
static int awaits_engine; /* the cells' groups are still an earlier config's */

static void
confirm(uint32_t number, uint32_t *serial)
{
	if (*serial != 0)
		peer_send(
		    engine, KEYD_GRANTED, number, -1, serial, sizeof(*serial));
	*serial = 0;
}

static void
cell_free(struct cell *cell)
{
	if (cell == NULL)
		return;
	confirm(cell->number, &cell->sent_serial);
	confirm(cell->number, &cell->serial);
	cells[cell->number] = NULL;
	peer_free(cell->uplink);
	loop_free(&cell->rested);
	buf_free(&cell->groups);
	buf_free(&cell->narrowing);
	buf_free(&cell->next_narrowing);
	free(cell);
}

static struct policy *
cell_policy(const struct cell *cell)
{
	char **names = xcalloc(cell->groups.len, sizeof(*names));
	struct policy *policy;
	size_t n = 0;

	for (size_t at = 0; at < cell->groups.len; at += strlen(names[n++]) + 1)
		names[n] = (char *)cell->groups.data + at;
	policy = policy_new(setup->config->egress, names, n);
	policy_narrow(policy,
	    &(struct attrs){ cell->narrowing.data, cell->narrowing.len });
	free(names);
	return (policy);
}

static void
add_recent(struct buf *body, uint32_t key, const struct buf recent[SCRUB_KEPT])
{
	for (size_t i = 0; i < SCRUB_KEPT; i++)
		if (recent[i].len > 0)
			attr_add(body, key, recent[i].data, recent[i].len);
}

static void
add_secrets(struct buf *body, const struct cell *cell)
{
	const struct egress *egress = setup->config->egress;
	struct policy *policy = cell_policy(cell);
	const struct secret *s;
	size_t room = cell->narrowing.len; /* more than its values take */

	/* Growing would leave copies behind. */
	for (size_t i = 0; i < egress->ncredentials; i++) {
		s = &setup->secrets[i];
		room += s->value.len + s->client_cert.len + s->original.len +
		    sizeof(s->key_id) + 32 +
		    strlen(egress->credentials[i].name) + 32;
		for (size_t j = 0; j < SCRUB_KEPT; j++)
			room += s->recent[j].len + s->originals[j].len + 32;
	}
	buf_reserve(body, room);

	for (size_t i = 0; i < egress->ncredentials; i++) {
		s = &setup->secrets[i];
		if (!policy_uses(policy, &egress->credentials[i]))
			continue;
		attr_add_string(
		    body, GRANT_CREDENTIAL, egress->credentials[i].name);
		add_recent(body, GRANT_RECENT, s->recent);
		add_recent(body, GRANT_ORIGINAL, s->originals);
		if (s->value.len == 0)
			continue;
		attr_add(body, GRANT_SECRET, s->value.data, s->value.len);
		attr_add(body, GRANT_CLIENT_CERT, s->client_cert.data,
		    s->client_cert.len);
		if (egress->credentials[i].kind != CREDENTIAL_AWS)
			continue;
		attr_add_string(body, GRANT_KEY_ID, s->key_id);
		if (s->original.len > 0)
			attr_add(body, GRANT_SESSION_TOKEN, s->original.data,
			    s->original.len);
	}
	policy_free(policy);
}

static void
add_values(struct buf *body, const struct cell *cell)
{
	const struct attrs list = { cell->narrowing.data, cell->narrowing.len };
	struct buf values = { 0 };

	if (seal_open(setup->seal_keys, &list, &values) == 0)
		attr_add(body, GRANT_VALUES, values.data, values.len);
	buf_wipe(&values);
}

/*
 * One at a time, and only one who has read it can answer, so that descriptors
 * cannot pile up.  A cell that cannot be told is dropped, and its uplink exits.
 */
static void
send_grant(struct cell *cell)
{
	struct buf body = { 0 };
	const char *group;
	int fd;

	if (!cell->owed || cell->cookie != 0 || setup == NULL || awaits_engine)
		return;
	if ((fd = fcntl(setup->common, F_DUPFD_CLOEXEC, 0)) == -1) {
		log_warn("cell %u", cell->number);
		cell_free(cell);
		return;
	}
	attr_add_number(&body, GRANT_CLAIMED, cell->claimed);
	attr_add(&body, GRANT_ADDRESSES, addresses->data, addresses->len);
	for (size_t at = 0; at < cell->groups.len; at += strlen(group) + 1) {
		group = (const char *)cell->groups.data + at;
		attr_add_string(&body, GRANT_GROUP, group);
	}
	attr_add(
	    &body, GRANT_NARROWING, cell->narrowing.data, cell->narrowing.len);
	add_secrets(&body, cell);
	add_values(&body, cell);

	cell->owed = 0;
	cell->subscribed = cell->claimed;
	cell->cookie = arc4random() | 1;
	cell->sent_serial = cell->serial;
	cell->serial = 0;
	peer_send(
	    cell->uplink, KEYS_GRANT, cell->cookie, fd, body.data, body.len);
	buf_wipe(&body);
}

static void
on_rested(int fd UNUSED, short what UNUSED, void *arg)
{
	struct cell *cell = arg;

	peer_resume(cell->uplink);
}

static int
charge(struct cell *cell)
{
	if (!rate_take(&cell->rate)) {
		peer_pause(cell->uplink);
		loop_add(cell->rested, 2 * 1000 / REQUESTS_PER_SECOND);
	}
	return (peer_queued(cell->uplink) > UNREAD_MAX ? -1 : 0);
}

static int
on_want(void *arg, struct msg *msg UNUSED)
{
	struct cell *cell = arg;

	if (charge(cell) == -1)
		return (-1);
	cell->owed = 1;
	send_grant(cell);
	return (0);
}

static int
on_applied(void *arg, struct msg *msg)
{
	struct cell *cell = arg;

	if (cell->cookie == 0 || msg->id != cell->cookie)
		return (-1);
	cell->cookie = 0;
	confirm(cell->number, &cell->sent_serial);
	send_grant(cell);
	return (0);
}

static const struct ca *
signer_of(const struct cell *cell)
{
	const struct ca *ca;

	for (size_t i = 0; i < setup->nprevious_cas; i++) {
		ca = &setup->previous_cas[i];
		if (XXH3_64bits(ca->pem.data, ca->pem.len) == cell->signer)
			return (ca);
	}
	return (&setup->ca);
}

static int
on_certify(void *arg, struct msg *msg)
{
	const unsigned char *point = msg->data;
	struct cell *cell = arg;
	struct buf der = { 0 };
	struct address address;
	struct verdict verdict;
	struct policy *policy;
	struct host host;

	if (charge(cell) == -1 || setup == NULL ||
	    host_parse(
		&host, point + LINK_KEY_SIZE, msg->len - LINK_KEY_SIZE) == -1)
		return (-1);
	policy = cell_policy(cell);
	if (policy_dns(policy, &host, &address, &verdict) &&
	    ca_sign(signer_of(cell), &host, point, &der) == -1)
		log_warnx("cannot sign a certificate for %s", host.name);
	peer_send(cell->uplink, KEYS_LEAF, msg->id, -1, der.data, der.len);
	policy_free(policy);
	buf_free(&der);
	return (0);
}

static void
on_closed(void *arg, const char *why)
{
	struct cell *cell = arg;

	if (why != NULL)
		log_warnx("cell %u: uplink: %s", cell->number, why);
	cell_free(cell);
}

static int
on_uplink(void *arg UNUSED, struct msg *msg)
{
	static const struct peer_handler handlers[] = {
		{ KEYS_WANT, BODY_NONE, NO_FD, on_want },
		{ KEYS_APPLIED, BODY_NONE, NO_FD, on_applied },
		{ KEYS_CERTIFY, LINK_KEY_SIZE, LINK_KEY_SIZE + LINK_NAME_MAX,
		    NO_FD, on_certify },
		{ 0 },
	};
	static const struct peer_ops ops = { "uplink", handlers, on_closed };
	struct cell *cell;

	if (msg->id >= CELLS_MAX)
		return (-1);
	cell_free(cells[msg->id]);
	cell = cells[msg->id] = xcalloc(1, sizeof(*cell));
	cell->number = msg->id;
	cell->rate = (struct rate){ REQUESTS_BURST, REQUESTS_PER_SECOND };
	cell->rested = loop_timer(on_rested, cell);
	cell->uplink = peer_new(msg->fd, &ops, cell);
	msg->fd = -1;
	return (0);
}

static int
on_signer(void *arg UNUSED, struct msg *msg)
{
	if (msg->id >= CELLS_MAX)
		return (-1);
	if (cells[msg->id] != NULL)
		memcpy(&cells[msg->id]->signer, msg->data, sizeof(uint64_t));
	return (0);
}

static int
on_narrow(void *arg UNUSED, struct msg *msg)
{
	struct attrs list;
	struct cell *cell;

	if (msg->id >= CELLS_MAX ||
	    attrs_parse(&list, msg->data, msg->len) == -1)
		return (-1);
	if ((cell = cells[msg->id]) != NULL) {
		buf_free(&cell->next_narrowing);
		buf_add(&cell->next_narrowing, msg->data, msg->len);
	}
	return (0);
}

static int
on_grant(void *arg UNUSED, struct msg *msg)
{
	const char *names = (const char *)msg->data + sizeof(uint32_t);
	size_t len = msg->len - sizeof(uint32_t);
	struct cell *cell;
	uint32_t serial;

	if (msg->id >= CELLS_MAX || (len > 0 && names[len - 1] != '\0'))
		return (-1);
	memcpy(&serial, msg->data, sizeof(serial));
	if ((cell = cells[msg->id]) != NULL) {
		cell->claimed = 1;
		buf_free(&cell->groups);
		buf_add(&cell->groups, names, len);
		buf_free(&cell->narrowing);
		buf_add(&cell->narrowing, cell->next_narrowing.data,
		    cell->next_narrowing.len);
	}
	if (cell == NULL || !cell->subscribed) {
		confirm(msg->id, &serial);
		return (0);
	}
	if (serial != 0)
		cell->serial = serial;
	cell->owed = 1;
	send_grant(cell);
	return (0);
}

/* The answer holds nothing of the text, nor of any secret. */
static int
on_search(void *arg UNUSED, struct msg *msg)
{
	unsigned char *marks = xcalloc(msg->len + 1, 1);

	if (setup != NULL)
		scrub_scan(setup->scrub, msg->data, marks, msg->len, 1);
	peer_send(engine, KEYD_FOUND, 0, -1, marks, msg->len);
	free(marks);
	return (0);
}

static int
on_seal(void *arg UNUSED, struct msg *msg)
{
	struct buf text = { 0 };
	struct attrs list;

	if (attrs_parse(&list, msg->data, msg->len) == -1)
		return (-1);
	if (setup != NULL)
		seal_values(setup->seal_keys, &list, &text);
	explicit_bzero((void *)msg->data, msg->len);
	peer_send(engine, KEYD_SEALED, 0, -1, text.data, text.len);
	buf_free(&text);
	return (0);
}

static int
on_proceed(void *arg UNUSED, struct msg *msg UNUSED)
{
	awaits_engine = 0;
	cells_update(setup, addresses);
	return (0);
}

void
cells_init(int sock)
{
	static const struct peer_handler handlers[] = {
		{ KEYD_UPLINK, BODY_NONE, WITH_FD, on_uplink },
		{ KEYD_GRANT, BODY_AFTER(uint32_t, GRANT_MAX), NO_FD,
		    on_grant },
		{ KEYD_NARROW, BODY_UPTO(NARROWING_MAX), NO_FD, on_narrow },
		{ KEYD_SEAL, 1, NARROWING_MAX, NO_FD, on_seal },
		{ KEYD_SIGNER, BODY_IS(uint64_t), NO_FD, on_signer },
		{ KEYD_PROCEED, BODY_NONE, NO_FD, on_proceed },
		{ KEYD_SEARCH, BODY_UPTO(SEARCH_MAX), NO_FD, on_search },
		{ 0 },
	};
	static const struct peer_ops ops = { "engine", handlers };

	if (engine != NULL)
		fatalx("a second channel to the engine");
	engine = peer_new(sock, &ops, NULL);
	cells_announce_ca();
}

void
cells_update(const struct setup *new_setup, const struct buf *new_addresses)
{
	awaits_engine |= setup != NULL && setup != new_setup;
	setup = new_setup;
	addresses = new_addresses;
	for (size_t i = 0; i < CELLS_MAX; i++) {
		if (cells[i] == NULL)
			continue;
		cells[i]->owed |= cells[i]->subscribed;
		send_grant(cells[i]);
	}
}

void
cells_renew(const struct credential *c)
{
	struct policy *policy;

	for (size_t i = 0; c != NULL && i < CELLS_MAX; i++) {
		if (cells[i] == NULL || !cells[i]->subscribed)
			continue;
		policy = cell_policy(cells[i]);
		cells[i]->owed |= policy_uses(policy, c);
		policy_free(policy);
		send_grant(cells[i]);
	}
}

void
cells_announce_ca(void)
{
	const struct buf *pem;

	if (engine == NULL || setup == NULL)
		return;
	for (size_t i = 0; i < setup->nprevious_cas; i++) {
		pem = &setup->previous_cas[i].pem;
		peer_send(engine, KEYD_PREVIOUS_CA, 0, -1, pem->data, pem->len);
	}
	peer_send(
	    engine, KEYD_CA, 0, -1, setup->ca.pem.data, setup->ca.pem.len);
}
