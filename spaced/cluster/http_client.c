/* libcurl on libevent.  It trusts servers that the cluster's CA has signed. */

#include <stdlib.h>

#include <curl/curl.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "http_client.h"
#include "tls.h"

#if LIBCURL_VERSION_NUM < 0x075700
#error "libcurl 7.87 or later is needed; see docs/hosts.md"
#endif

#define BODY_MAX	 (64 * MIB)
#define CONNECTIONS_KEPT 32L

struct transfer {
	struct buf body;
	char error[CURL_ERROR_SIZE];
	http_client_fn *fn;
	void *arg;
};

static CURLM *multi;
static struct curl_slist *fields;
static struct event *timer;

static void
conclude(CURL *easy, CURLcode result)
{
	struct transfer *t;
	long status = 0;

	curl_easy_getinfo(easy, CURLINFO_PRIVATE, &t);
	curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
	curl_multi_remove_handle(multi, easy);
	curl_easy_cleanup(easy);
	if (result == CURLE_OK)
		t->fn(t->arg, NULL, status, &t->body);
	else
		t->fn(t->arg,
		    t->error[0] != '\0' ? t->error : curl_easy_strerror(result),
		    0, NULL);
	buf_free(&t->body);
	free(t);
}

static void
on_event(int fd, short what, void *arg UNUSED)
{
	const CURLMsg *msg;
	int n;

	curl_multi_socket_action(multi, fd == -1 ? CURL_SOCKET_TIMEOUT : fd,
	    (what & EV_READ ? CURL_CSELECT_IN : 0) |
		(what & EV_WRITE ? CURL_CSELECT_OUT : 0),
	    &n);
	while ((msg = curl_multi_info_read(multi, &n)) != NULL)
		if (msg->msg == CURLMSG_DONE)
			conclude(msg->easy_handle, msg->data.result);
}

static int
watch_socket(
    CURL *easy UNUSED, curl_socket_t fd, int what, void *arg UNUSED, void *old)
{
	struct event *ev = old;

	loop_free(&ev);
	if (what == CURL_POLL_REMOVE)
		return (0);
	ev = loop_event(fd,
	    EV_PERSIST | (what & CURL_POLL_IN ? EV_READ : 0) |
		(what & CURL_POLL_OUT ? EV_WRITE : 0),
	    on_event, NULL);
	loop_add(ev, -1);
	curl_multi_assign(multi, fd, ev);
	return (0);
}

static int
set_timer(CURLM *handle UNUSED, long ms, void *arg UNUSED)
{
	if (ms < 0)
		event_del(timer);
	else
		loop_add(timer, ms);
	return (0);
}

static size_t
on_bytes(char *data, size_t one UNUSED, size_t len, void *arg)
{
	struct transfer *t = arg;

	if (t->body.len + len > BODY_MAX)
		return (0);
	buf_add(&t->body, data, len);
	return (len);
}

static CURLcode
on_context(CURL *easy UNUSED, void *ctx, void *arg UNUSED)
{
	return (tls_copy_to(ctx) == 0 ? CURLE_OK : CURLE_SSL_CERTPROBLEM);
}

void
http_client_init(void)
{
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
	    (multi = curl_multi_init()) == NULL ||
	    (fields = curl_slist_append(NULL, "Expect:")) == NULL ||
	    curl_slist_append(fields, "Content-Type: application/json") == NULL)
		fatalx("cannot set up libcurl");
	timer = loop_timer(on_event, NULL);
	curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timer);
	curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT);
}

void
http_client_post(const char *url, const char *body, long wait_ms,
    http_client_fn *fn, void *arg)
{
	struct transfer *t = xcalloc(1, sizeof(*t));
	CURL *easy = curl_easy_init();

	t->fn = fn;
	t->arg = arg;

	/* Without QUICK_EXIT, a timeout would wait for the resolver. */
	if (easy == NULL || curl_easy_setopt(easy, CURLOPT_URL, url) ||
	    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, body) ||
	    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, fields) ||
	    curl_easy_setopt(
		easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
	    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, wait_ms) ||
	    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L) ||
	    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L) ||
	    curl_easy_setopt(easy, CURLOPT_CAINFO, NULL) ||
	    curl_easy_setopt(easy, CURLOPT_CAPATH, NULL) ||
	    curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, on_context) ||
	    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_bytes) ||
	    curl_easy_setopt(easy, CURLOPT_WRITEDATA, t) ||
	    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, t->error) ||
	    curl_easy_setopt(easy, CURLOPT_PRIVATE, t) ||
	    curl_multi_add_handle(multi, easy) != CURLM_OK)
		fatalx("libcurl refuses a request; it must use OpenSSL");
}
