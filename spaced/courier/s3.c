/*
 * Speaking S3, through libcurl.  It holds the store's key, and believes nothing
 * that the store says beyond whether a call was done.
 *
 * libcurl 7.88 signs the path, the query and our headers just as they are
 * given, and hashes no body for S3.  So queries are written sorted and encoded,
 * the hash is ours, and no header is ever given empty to remove it.
 */

#include <sys/socket.h>

#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <curl/curl.h>
#include <openssl/sha.h>

#include "s3.h"
#include "trouble.h"
#include "util.h"

#define WINDOW	      6
#define TRIES	      3
#define RETRY_DELAY   200 /* milliseconds, times the tries so far */
#define CONNECT_WAIT  5L  /* seconds */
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
	int done;
	CURLcode result;
};

static const char *const methods[] = { "GET", "PUT", "DELETE", "GET" };

static CURLM *multi;
static char *bucket_url, *prefix, *host, *port, *signing, *key;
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

/* The path's first word is the bucket. */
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

	if ((path = strchr(strstr(text, "://") + 3, '/')) != NULL &&
	    (path = strchr(path + 1, '/')) != NULL)
		*path++ = '\0';
	bucket_url = text;
	prefix = path != NULL ? xasprintf("%s/", path) : xstrdup("");
	signing = xasprintf("aws:amz:%s:s3", config->region);
	roots = (struct curl_blob){ xcalloc(1, config->roots_len + 1),
		config->roots_len, CURL_BLOB_NOCOPY };
	if (roots.len > 0)
		memcpy(roots.data, config->roots, roots.len);
}

void
s3_use_key(const char *id_and_secret)
{
	if (key != NULL)
		explicit_bzero(key, strlen(key));
	free(key);
	key = xstrdup(id_and_secret);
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

static char *
escaped_key(const char *name)
{
	char *whole = xasprintf("%s%s", prefix, name);
	char *escaped = curl_easy_escape(NULL, whole, 0);

	if (escaped == NULL)
		fatalx("out of memory");
	free(whole);
	return (escaped);
}

static char *
url_of(const struct s3_call *c)
{
	char *folder, *after, *url;

	if (c->verb != S3_LIST)
		return (xasprintf("%s/%s%s", bucket_url, prefix, c->name));
	folder = escaped_key(c->name);
	after = c->after != NULL ? escaped_key(c->after) : NULL;
	url = xasprintf("%s?list-type=2&prefix=%s%s%s", bucket_url, folder,
	    after != NULL ? "&start-after=" : "", after != NULL ? after : "");
	curl_free(folder);
	curl_free(after);
	return (url);
}

static struct curl_slist *
headers_of(const struct s3_call *c)
{
	char line[128] = "x-amz-content-sha256: ";
	unsigned char sum[SHA256_DIGEST_LENGTH];
	struct curl_slist *list;

	SHA256(c->body.data, c->body.len, sum);
	for (size_t i = 0; i < sizeof(sum); i++)
		snprintf(strchr(line, '\0'), 3, "%02x", sum[i]);
	list = curl_slist_append(NULL, line);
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
	SET(t, AWS_SIGV4, signing);
	SET(t, USERPWD, key);
}

static void
begin(struct transfer *t)
{
	const struct s3_call *c = &t->call;
	char *url = url_of(c), range[32];

	if ((t->easy = curl_easy_init()) == NULL)
		fatalx("out of memory");
	t->headers = headers_of(c);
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

static void
end(struct transfer *t)
{
	if (t->easy != NULL) {
		curl_multi_remove_handle(multi, t->easy);
		curl_easy_cleanup(t->easy);
	}
	curl_slist_free_all(t->headers);
	buf_free(&t->answer);
	buf_free(&t->call.body);
	*t = (struct transfer){ 0 };
}

/* Move all transfers on, until this one is over. */
static void
await(const struct transfer *wanted)
{
	struct transfer *t;
	CURLMsg *m;
	int n;

	for (;;) {
		if (curl_multi_perform(multi, &n) != CURLM_OK)
			fatalx("libcurl has failed");
		while ((m = curl_multi_info_read(multi, &n)) != NULL) {
			curl_easy_getinfo(m->easy_handle, CURLINFO_PRIVATE, &t);
			t->done = 1;
			t->result = m->data.result;
		}
		if (wanted->done)
			return;
		curl_multi_poll(multi, NULL, 0, 1000, NULL);
	}
}

static int
breaks_off(const struct transfer *t, long status)
{
	return (t->result != CURLE_OK && status / 100 == 2 &&
	    t->call.verb == S3_GET);
}

static int
explain(const struct transfer *t, long status, const char *code)
{
	static const char *const verbs[] = { "read", "write", "delete",
		"list" };
	const struct s3_call *c = &t->call;
	char message[256];

	if (t->result == CURLE_WRITE_ERROR)
		return (trouble(
		    "%s in the store is damaged: it is too long", c->name));
	xml_text(&t->answer, "Message", message, sizeof(message));
	if (breaks_off(t, status))
		trouble("the store at %s breaks off in the middle of %s: %s",
		    bucket_url, c->name, t->error);
	else if (t->result != CURLE_OK)
		trouble("cannot reach the store at %s: %s", bucket_url,
		    *t->error ? t->error : curl_easy_strerror(t->result));
	else
		trouble("the store at %s will not %s %s: HTTP %ld %s%s%s",
		    bucket_url, verbs[c->verb], c->name, status, code,
		    *message ? ": " : "", message);

	/* Failed writes may be for want of room, which removals would make. */
	if (t->result != CURLE_OK || (status >= 500 && c->verb != S3_PUT) ||
	    (status == 403 && (c->verb == S3_GET || c->verb == S3_LIST)))
		trouble_blame(BLAME_OUTAGE);
	return (-1);
}

/* How stores answer for an object that has rotted, grown or been emptied. */
static int
is_broken(const struct transfer *t, long status)
{
	return (breaks_off(t, status) || status == 500 || status == 416);
}

/* Every call of ours can be repeated. */
static int
complete(struct transfer *t)
{
	struct s3_call *c = &t->call;
	struct curl_header *date;
	char code[64] = "";
	long status = 0;

	for (int tries = 1;; tries++) {
		await(t);
		curl_easy_getinfo(t->easy, CURLINFO_RESPONSE_CODE, &status);
		if (tries == TRIES || t->result == CURLE_OPERATION_TIMEDOUT ||
		    (t->result == CURLE_OK && status < 500 && status != 429))
			break;
		curl_multi_remove_handle(multi, t->easy);
		poll(NULL, 0, tries * RETRY_DELAY);
		t->done = t->answer.len = 0;
		curl_multi_add_handle(multi, t->easy);
	}
	if (status / 100 != 2)
		xml_text(&t->answer, "Code", code, sizeof(code));

	/* A bare 404 may be anybody's, and the sweep must not believe it. */
	c->absent = status == 404 && strcmp(code, "NoSuchKey") == 0 &&
	    (c->verb == S3_GET || c->verb == S3_DELETE);
	if (t->result != CURLE_OK || (status / 100 != 2 && !c->absent)) {
		explain(t, status, code);
		c->absent = 0;
		c->broken = c->tolerant && is_broken(t, status);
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
	int rv = resolve(), running;

	while (rv != -1 && over < n) {
		if (begun < n && begun - over < WINDOW) {
			t = &window[begun % WINDOW];
			if ((rv = first(arg, begun++, &t->call)) == 1) {
				begin(t);
				curl_multi_perform(multi, &running);
			}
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
