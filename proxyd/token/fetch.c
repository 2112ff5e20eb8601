/* Asking a token endpoint, over verified TLS and with no redirect. */

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <curl/curl.h>

#include "base/base64.h"
#include "base/util.h"
#include "http/query.h"
#include "policy/egress.h"
#include "fetch.h"
#include "jwt.h"

#define CONNECT_SECONDS 8L
#define TOTAL_SECONDS	12L
#define REPLY_MAX	(16 * MIB) /* GitHub describes each repository */

#define SET(easy, option, value)                                       \
	do {                                                           \
		if (curl_easy_setopt(easy, CURLOPT_##option, value) != \
		    CURLE_OK)                                          \
			fatalx("libcurl refuses " #option);            \
	} while (0)

static const char *
setting(const struct fetch *f, enum token_key key)
{
	return (attrs_string(&f->settings, key));
}

/* A list of lines; the process ends soon, and frees none. */
static struct curl_slist *
with(struct curl_slist *list, struct buf *line)
{
	buf_add(line, "", 1);
	if ((list = curl_slist_append(list, (const char *)line->data)) == NULL)
		fatalx("out of memory");
	buf_free(line);
	return (list);
}

static struct curl_slist *
with_text(struct curl_slist *list, const char *start, const char *rest)
{
	struct buf line = { 0 };

	buf_add_text(&line, start);
	buf_add_text(&line, rest);
	return (with(list, &line));
}

static void
add_address(struct buf *entry, const char *address, int is_first)
{
	int is_v6 = strchr(address, ':') != NULL;

	buf_add_text(entry, is_first ? ":" : ",");
	buf_add_text(entry, is_v6 ? "[" : "");
	buf_add_text(entry, address);
	buf_add_text(entry, is_v6 ? "]" : "");
}

/* libcurl would start a thread for it. */
static int
resolve(const struct fetch *f, CURL *easy, struct answer *a)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *list = NULL;
	const char *host = setting(f, TOKEN_HOST);
	char text[NI_MAXHOST];
	struct buf entry = { 0 };
	int n = 0, rv;

	if (address_parse(&(struct address){ 0 }, host) == 0)
		return (0);
	snprintf(text, sizeof(text), "%s:%u", host,
	    (unsigned int)attrs_number(&f->settings, TOKEN_PORT, 0));
	buf_add_text(&entry, text);
	ATTR_FOREACH(fixed, &f->settings, TOKEN_ADDRESS)
		add_address(&entry, fixed.value, n++ == 0);
	if (n == 0 && (rv = getaddrinfo(host, NULL, &hints, &list)) != 0) {
		snprintf(a->why, sizeof(a->why), "cannot find %.128s: %s", host,
		    gai_strerror(rv));
		buf_free(&entry);
		return (-1);
	}
	for (const struct addrinfo *p = list; p != NULL; p = p->ai_next)
		if (getnameinfo(p->ai_addr, p->ai_addrlen, text, sizeof(text),
			NULL, 0, NI_NUMERICHOST) == 0)
			add_address(&entry, text, n++ == 0);
	if (list != NULL)
		freeaddrinfo(list);
	SET(easy, RESOLVE, with(NULL, &entry));
	return (0);
}

static void
set_proxy(const struct fetch *f, CURL *easy)
{
	const char *value = setting(f, TOKEN_PROXY_VALUE), *mark;
	struct buf line = { 0 };

	if (setting(f, TOKEN_PROXY) == NULL)
		return;
	SET(easy, PROXY, setting(f, TOKEN_PROXY));
	if (setting(f, TOKEN_PROXY_USER) != NULL) {
		SET(easy, PROXYUSERNAME, setting(f, TOKEN_PROXY_USER));
		SET(easy, PROXYPASSWORD, f->proxy_secret);
	} else if (value != NULL &&
	    (mark = strstr(value, SECRET_MARK)) != NULL) {
		buf_add_text(&line, "Proxy-Authorization: ");
		buf_add(&line, value, mark - value);
		buf_add_text(&line, f->proxy_secret);
		buf_add_text(&line, mark + strlen(SECRET_MARK));
		SET(easy, PROXYHEADER, with(NULL, &line));
	}
}

static size_t
on_data(char *data, size_t one UNUSED, size_t len, void *arg)
{
	struct buf *reply = arg;

	if (reply->len + len > REPLY_MAX)
		return (0);
	buf_add(reply, data, len);
	return (len);
}

static void
set_connection(const struct fetch *f, CURL *easy)
{
	struct curl_blob roots = { f->roots.data, f->roots.len,
		CURL_BLOB_NOCOPY };

	SET(easy, URL, setting(f, TOKEN_URL));
	SET(easy, PROTOCOLS_STR, "https");
	SET(easy, HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	SET(easy, SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
	SET(easy, USERAGENT, "spaced/" VERSION);
	SET(easy, NOSIGNAL, 1L);
	SET(easy, CONNECTTIMEOUT, CONNECT_SECONDS);
	SET(easy, TIMEOUT, TOTAL_SECONDS);
	SET(easy, WRITEFUNCTION, on_data);
	SET(easy, CAINFO, NULL);
	SET(easy, CAPATH, NULL);
	SET(easy, PROXY_CAINFO, NULL);
	SET(easy, PROXY_CAPATH, NULL);
	if (roots.len > 0) {
		SET(easy, CAINFO_BLOB, &roots);
		SET(easy, PROXY_CAINFO_BLOB, &roots);
	}
	set_proxy(f, easy);
}

static void
post(CURL *easy, struct curl_slist *headers, const char *body, struct answer *a)
{
	struct buf reply = { 0 };
	long status = 0;
	CURLcode code;

	SET(easy, HTTPHEADER, with_text(headers, "Expect:", ""));
	SET(easy, COPYPOSTFIELDS, body);
	SET(easy, WRITEDATA, &reply);
	if ((code = curl_easy_perform(easy)) == CURLE_OK) {
		curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
		answer_read(a, status, &reply, wall_ms() / 1000);
	} else {
		curl_easy_getinfo(easy, CURLINFO_HTTP_CONNECTCODE, &status);
		*a = (struct answer){ TOKEN_OUTAGE };
		if (status >= 300)
			snprintf(a->why, sizeof(a->why),
			    "the parent proxy answered %ld", status);
		else
			snprintf(a->why, sizeof(a->why), "%s%s",
			    curl_easy_strerror(code),
			    code == CURLE_PEER_FAILED_VERIFICATION ?
				"; see upstream.ca_file" :
				"");
	}
	buf_free(&reply);
}

/* RFC 6749, 2.3.1: both are encoded in a Basic login too. */
static void
ask_oauth(const struct fetch *f, CURL *easy, int in_form, struct answer *a)
{
	struct curl_slist *headers = with_text(
	    NULL, "Accept: ", "application/json");
	const char *client = setting(f, TOKEN_CLIENT);
	struct buf login = { 0 }, line = { 0 };

	buf_add_text(&login, in_form ? setting(f, TOKEN_BODY) : "");
	buf_add_text(&login, in_form ? "&client_id=" : "");
	query_encode(&login, client, strlen(client));
	buf_add_text(&login, in_form ? "&client_secret=" : ":");
	query_encode(&login, f->secret, strlen(f->secret));
	if (in_form) {
		buf_add(&login, "", 1);
		post(easy, headers, (const char *)login.data, a);
	} else {
		buf_add_text(&line, "Authorization: Basic ");
		base64_add(&line, login.data, login.len);
		post(easy, with(headers, &line), setting(f, TOKEN_BODY), a);
	}
	buf_free(&login);
}

static void
ask_github(const struct fetch *f, CURL *easy, struct answer *a)
{
	char *jwt = jwt_for_app(
	    setting(f, TOKEN_CLIENT), f->secret, wall_ms() / 1000);
	struct curl_slist *headers;

	if (jwt == NULL) {
		*a = (struct answer){ TOKEN_REFUSED,
			.why = "its secret must be the app's private key, for "
			       "RSA, in PEM and with no passphrase" };
		return;
	}
	headers = with_text(NULL, "Accept: ", "application/vnd.github+json");
	headers = with_text(headers, "Content-Type: ", "application/json");
	headers = with_text(headers, "Authorization: Bearer ", jwt);
	post(easy, headers, setting(f, TOKEN_BODY), a);
	free(jwt);
}

void
fetch_token(const struct fetch *f, struct answer *a)
{
	enum token_login login = attrs_number(&f->settings, TOKEN_LOGIN, 0);
	CURL *easy;

	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
	    (easy = curl_easy_init()) == NULL)
		fatalx("cannot start libcurl");
	*a = (struct answer){ TOKEN_OUTAGE };
	set_connection(f, easy);
	if (resolve(f, easy, a) == -1)
		return;
	if (login == TOKEN_LOGIN_GITHUB)
		ask_github(f, easy, a);
	else
		ask_oauth(f, easy, login == TOKEN_LOGIN_FORM, a);
	if (login == TOKEN_LOGIN_AUTO && a->blames_login)
		ask_oauth(f, easy, 1, a);
}
