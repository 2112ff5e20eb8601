/*
 * Speaking S3, through libcurl.  It holds the store's key, and believes nothing
 * that the store says beyond whether a call was done.
 */

#include <sys/param.h>
#include <sys/socket.h>

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <curl/curl.h>

#include "base/util.h"
#include "s3.h"
#include "sigv4.h"
#include "trouble.h"

#define WINDOW	      6
#define TRIES	      3	  /* unless the store throttles */
#define DELAY_MIN     200 /* milliseconds, doubled at each try */
#define DELAY_MAX     10000
#define PATIENCE      60000 /* with throttling, for one call */
#define PAUSE_MAX     600   /* seconds of a Retry-After that are honoured */
#define CONNECT_WAIT  5L    /* seconds */
#define STALL_WAIT    20L
#define STALL_RATE    1024L /* bytes a second */
#define ADDRESSES_AGE 10000 /* milliseconds */
#define ERROR_MAX     (64 * KIB)

struct transfer {
	struct s3_call call;
	CURL *easy; /* NULL if there is no call */
	struct curl_slist *headers;
	struct buf answer;
	char error[CURL_ERROR_SIZE];
	unsigned int key_serial; /* of the key that signed it */

	CURLcode result;
	int64_t ended; /* when, or 0 while it is under way */
	long status;
	char code[64]; /* S3's name for the error */
};

static const char *const methods[] = { "GET", "PUT", "DELETE", "GET" };

static CURLM *multi;
static char *bucket_url, *prefix, *host, *port;
static unsigned int key_serial;
static void (*renew_key)(void);
static int is_virtual;
static int64_t paused_until; /* by a Retry-After */
static struct curl_blob roots;
static struct curl_slist *addresses;

static char *
url_part(CURLU *url, CURLUPart part)
{
	char *text;

	if (curl_url_get(url, part, &text, CURLU_DEFAULT_PORT) != CURLUE_OK)
		fatalx("the store's url is invalid");
	return (text);
}

/* Unless the host names the bucket, the path's first word does. */
void
s3_init(const struct s3_config *config)
{
	char *text = xstrdup(config->url), *path;
	CURLU *url;

	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
	    (multi = curl_multi_init()) == NULL || (url = curl_url()) == NULL)
		fatalx("cannot start libcurl");
	curl_url_set(url, CURLUPART_URL, text, 0);
	host = url_part(url, CURLUPART_HOST);
	port = url_part(url, CURLUPART_PORT);
	curl_url_cleanup(url);

	is_virtual = config->is_virtual;
	renew_key = config->renew_key;
	if ((path = strchr(strstr(text, "://") + 3, '/')) != NULL &&
	    (is_virtual || (path = strchr(path + 1, '/')) != NULL))
		*path++ = '\0';
	bucket_url = text;
	prefix = path != NULL ? xasprintf("%s/", path) : xstrdup("");
	sigv4_use_region(config->region);
	roots = (struct curl_blob){ xcalloc(1, config->roots_len + 1),
		config->roots_len, CURL_BLOB_NOCOPY };
	if (roots.len > 0)
		memcpy(roots.data, config->roots, roots.len);
}

void
s3_use_key(const char *id_and_secret, const char *session_token)
{
	sigv4_use_key(id_and_secret, session_token);
	key_serial++;
}

const char *
s3_prefix(void)
{
	return (prefix);
}

/* libcurl would start a thread for it. */
static int
resolve(void)
{
	static int64_t expires;
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *list;
	char one[NI_MAXHOST], *entry, *longer;
	int rv;

	if (host[0] == '[' || monotonic_ms() < expires)
		return (0);
	if ((rv = getaddrinfo(host, NULL, &hints, &list)) != 0) {
		trouble("cannot find the store's host %s: %s", host,
		    gai_strerror(rv));
		return (trouble_blame(BLAME_OUTAGE));
	}
	entry = xasprintf("%s:%s", host, port);
	for (const struct addrinfo *a = list; a != NULL; a = a->ai_next) {
		getnameinfo(a->ai_addr, a->ai_addrlen, one, sizeof(one), NULL,
		    0, NI_NUMERICHOST);
		longer = xasprintf(
		    a->ai_family == AF_INET6 ? "%s%c[%s]" : "%s%c%s", entry,
		    a == list ? ':' : ',', one);
		free(entry);
		entry = longer;
	}
	freeaddrinfo(list);
	curl_slist_free_all(addresses);
	addresses = curl_slist_append(NULL, entry);
	free(entry);
	expires = monotonic_ms() + ADDRESSES_AGE;
	return (0);
}

static size_t
on_data(char *data, size_t one UNUSED, size_t len, void *arg)
{
	struct transfer *t = arg;

	if (t->answer.len + len > t->call.max + ERROR_MAX)
		return (0);
	buf_add(&t->answer, data, len);
	return (len);
}

/* The value is lead and text together.  Without a text there is none. */
static char *
parameter(const char *name, const char *lead, const char *text)
{
	char *whole, *escaped;

	if (text == NULL)
		return (xstrdup(""));
	whole = xasprintf("%s%s", lead, text);
	if ((escaped = curl_easy_escape(NULL, whole, 0)) == NULL)
		fatalx("out of memory");
	free(whole);
	whole = xasprintf("%s=%s&", name, escaped);
	curl_free(escaped);
	return (whole);
}

/* The query is sorted, as its signature needs. */
static char *
url_of(const struct s3_call *c)
{
	char *token, *folder, *after, *url;

	if (c->verb != S3_LIST)
		return (xasprintf("%s/%s%s", bucket_url, prefix, c->name));
	token = parameter("continuation-token", "", c->token);
	folder = parameter("prefix", prefix, c->name);
	after = parameter("start-after", prefix, c->after);
	url = xasprintf("%s%s?%slist-type=2&%s%s", bucket_url,
	    is_virtual ? "/" : "", token, folder, after);
	*strrchr(url, '&') = '\0';
	free(token);
	free(folder);
	free(after);
	return (url);
}

static struct curl_slist *
headers_of(const struct s3_call *c, const char *url)
{
	struct curl_slist *list = sigv4_headers(
	    methods[c->verb], url, &c->body);

	if (c->verb == S3_PUT)
		list = curl_slist_append(
		    list, "content-type: application/octet-stream");
	return (list);
}

#define SET(t, option, value)                                               \
	do {                                                                \
		if (curl_easy_setopt((t)->easy, CURLOPT_##option, value) != \
		    CURLE_OK)                                               \
			fatalx("libcurl refuses " #option);                 \
	} while (0)

static void
set_connection(struct transfer *t)
{
	SET(t, PROTOCOLS_STR, "http,https");
	SET(t, HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	SET(t, NOSIGNAL, 1L);
	SET(t, RESOLVE, addresses);
	SET(t, CAINFO, NULL);
	SET(t, CAPATH, NULL);
	if (roots.len > 0)
		SET(t, CAINFO_BLOB, &roots);
	SET(t, CONNECTTIMEOUT, CONNECT_WAIT);
	SET(t, LOW_SPEED_TIME, STALL_WAIT);
	SET(t, LOW_SPEED_LIMIT, STALL_RATE);
}

static void
begin(struct transfer *t)
{
	const struct s3_call *c = &t->call;
	char *url = url_of(c), range[32];

	if ((t->easy = curl_easy_init()) == NULL)
		fatalx("out of memory");
	t->headers = headers_of(c, url);
	t->key_serial = key_serial;
	set_connection(t);
	SET(t, URL, url);
	SET(t, CUSTOMREQUEST, methods[c->verb]);
	SET(t, HTTPHEADER, t->headers);
	SET(t, PRIVATE, t);
	SET(t, ERRORBUFFER, t->error);
	SET(t, WRITEFUNCTION, on_data);
	SET(t, WRITEDATA, t);
	if (c->verb == S3_PUT) {
		SET(t, POSTFIELDSIZE_LARGE, (curl_off_t)c->body.len);
		SET(t, POSTFIELDS, c->body.data);
	}
	if (c->partial) {
		snprintf(range, sizeof(range), "0-%zu", c->max - 1);
		SET(t, RANGE, range);
	}
	curl_multi_add_handle(multi, t->easy);
	free(url);
}

/* Leaves only the call, to be begun again. */
static void
reset(struct transfer *t)
{
	struct s3_call call = t->call;

	if (t->easy != NULL) {
		curl_multi_remove_handle(multi, t->easy);
		curl_easy_cleanup(t->easy);
	}
	curl_slist_free_all(t->headers);
	buf_free(&t->answer);
	*t = (struct transfer){ call };
}

static void
end(struct transfer *t)
{
	reset(t);
	buf_free(&t->call.body);
	t->call = (struct s3_call){ 0 };
}

static void
note_answer(struct transfer *t, CURLcode result)
{
	curl_off_t seconds = 0;

	t->ended = monotonic_ms();
	t->result = result;
	curl_easy_getinfo(t->easy, CURLINFO_RESPONSE_CODE, &t->status);
	if (t->status / 100 != 2)
		xml_text(&t->answer, "Code", t->code, sizeof(t->code));
	if (t->status == 429 || t->status >= 500)
		curl_easy_getinfo(t->easy, CURLINFO_RETRY_AFTER, &seconds);
	if (seconds > 0)
		paused_until = MAX(
		    paused_until, t->ended + 1000 * MIN(seconds, PAUSE_MAX));
}

/* Move all transfers on, after waiting for them at most so long. */
static void
advance(int64_t wait)
{
	struct transfer *t;
	CURLMsg *m;
	int n;

	if (wait > 0)
		curl_multi_poll(multi, NULL, 0, (int)MIN(wait, 1000), NULL);
	if (curl_multi_perform(multi, &n) != CURLM_OK)
		fatalx("libcurl has failed");
	while ((m = curl_multi_info_read(multi, &n)) != NULL) {
		curl_easy_getinfo(m->easy_handle, CURLINFO_PRIVATE, &t);
		note_answer(t, m->data.result);
	}
}

/*
 * Begin a call, so long after both its last answer and any pause that the store
 * has asked for.  A long pause fails the job, so that its client is told.
 */
static int
begin_after(struct transfer *t, int64_t delay)
{
	int64_t ended = t->ended, now, left;

	reset(t);
	for (;;) {
		renew_key();
		if (paused_until - (now = monotonic_ms()) > PATIENCE) {
			trouble("the store at %s has asked for a pause; it is "
				"tried again in %lld s",
			    bucket_url, (long long)(paused_until - now) / 1000);
			return (trouble_blame(BLAME_OUTAGE));
		}
		if ((left = MAX(ended, paused_until) + delay - now) <= 0)
			break;
		advance(left);
	}
	begin(t);
	advance(0);
	return (0);
}

static int
breaks_off(const struct transfer *t)
{
	return (t->result != CURLE_OK && t->status / 100 == 2 &&
	    t->call.verb == S3_GET);
}

static int
refuses_key(const struct transfer *t)
{
	static const char *const codes[] = { "ExpiredToken", "InvalidToken",
		"InvalidTokenId", "TokenRefreshRequired", "InvalidAccessKeyId",
		"SignatureDoesNotMatch" };

	for (size_t i = 0; i < nitems(codes); i++)
		if (strcmp(t->code, codes[i]) == 0)
			return (1);
	return (0);
}

static int
explain(const struct transfer *t)
{
	static const char *const verbs[] = { "read", "write", "delete",
		"list" };
	const struct s3_call *c = &t->call;
	char message[256];

	if (t->result == CURLE_WRITE_ERROR)
		return (trouble(
		    "%s in the store is damaged: it is too long", c->name));
	xml_text(&t->answer, "Message", message, sizeof(message));
	if (breaks_off(t))
		trouble("the store at %s breaks off in the middle of %s: %s",
		    bucket_url, c->name, t->error);
	else if (t->result != CURLE_OK)
		trouble("cannot reach the store at %s: %s", bucket_url,
		    *t->error ? t->error : curl_easy_strerror(t->result));
	else
		trouble("the store at %s will not %s %s: HTTP %ld %s%s%s%s",
		    bucket_url, verbs[c->verb], c->name, t->status, t->code,
		    *message ? ": " : "", message,
		    refuses_key(t) ?
			"; renew key_file, then run spacectl reload" :
			"");

	/* Failed writes may be for want of room, which removals would make. */
	if (t->result != CURLE_OK || refuses_key(t) || t->status == 429 ||
	    strcmp(t->code, "SlowDown") == 0 ||
	    (t->status >= 500 && c->verb != S3_PUT) ||
	    (t->status == 403 && (c->verb == S3_GET || c->verb == S3_LIST)))
		trouble_blame(BLAME_OUTAGE);
	return (-1);
}

/* How stores answer for an object that has rotted, grown or been emptied. */
static int
is_broken(const struct transfer *t)
{
	return (breaks_off(t) || t->status == 500 || t->status == 416);
}

/*
 * Throttling passes, and is waited out.  Other failures are soon reported,
 * since they may mean a store that is down or an object that is damaged.
 */
static int
may_retry(const struct transfer *t, int *failures, int64_t waited)
{
	if (t->result == CURLE_OPERATION_TIMEDOUT)
		return (0);
	if (t->status == 429 || t->status == 503)
		return (waited < PATIENCE);
	if (t->status == 400 || t->status == 403) {
		renew_key();
		if (t->key_serial != key_serial)
			return (1);
	}
	return (++*failures < TRIES &&
	    (t->result != CURLE_OK || t->status >= 500 ||
		strcmp(t->code, "RequestTimeout") == 0));
}

/* Every call of ours can be repeated. */
static int
complete(struct transfer *t)
{
	struct s3_call *c = &t->call;
	struct curl_header *date;
	int64_t since = monotonic_ms();
	uint32_t delay = DELAY_MIN;
	int failures = 0;

	for (;;) {
		while (t->ended == 0)
			advance(1000);
		if (!may_retry(t, &failures, monotonic_ms() - since))
			break;

		/* At random, or nodes that failed together would again. */
		if (begin_after(t, delay - arc4random_uniform(delay / 2)) == -1)
			return (-1);
		delay = MIN(2 * delay, DELAY_MAX);
	}

	/* A bare 404 may be anybody's, and the sweep must not believe it. */
	c->absent = t->status == 404 && strcmp(t->code, "NoSuchKey") == 0 &&
	    (c->verb == S3_GET || c->verb == S3_DELETE);
	if (t->result != CURLE_OK || (t->status / 100 != 2 && !c->absent)) {
		explain(t);
		c->absent = 0;
		c->broken = c->tolerant && is_broken(t);
		return (c->broken ? 0 : -1);
	}
	c->date = curl_easy_header(t->easy, "Date", 0, CURLH_HEADER, -1,
		      &date) == CURLHE_OK ?
	    curl_getdate(date->value, NULL) :
	    -1;
	buf_free(&c->body);
	c->body = t->answer;
	t->answer = (struct buf){ 0 };
	return (0);
}

int
s3_batch(size_t n, s3_step_fn *first, s3_step_fn *then, void *arg)
{
	struct transfer window[WINDOW] = { 0 }, *t;
	size_t begun = 0, over = 0;
	int rv = resolve();

	while (rv != -1 && over < n) {
		if (begun < n && begun - over < WINDOW) {
			t = &window[begun % WINDOW];
			if ((rv = first(arg, begun++, &t->call)) == 1)
				rv = begin_after(t, 0);
			continue;
		}
		t = &window[over % WINDOW];
		if (t->easy != NULL && (rv = complete(t)) == 0 && then != NULL)
			rv = then(arg, over, &t->call);
		end(t);
		over++;
	}
	for (t = window; t < window + WINDOW; t++)
		end(t);
	return (rv == -1 ? -1 : 0);
}
