/* ui: a link that signs its caller in to the web console. */

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/record.h"
#include "base/text.h"
#include "base/util.h"
#include "ask.h"
#include "client.h"
#include "commands.h"
#include "doctor.h"
#include "output.h"

/* The daemon cannot see the host as doctor does, so the link takes it along. */
static void
add_findings(struct buf *request, const json_t *status)
{
	char now[TIME_SIZE], *text;
	json_t *report;

	text_time(now, wall_ms());
	report = json_pack(
	    "{ss so}", "time", now, "checks", doctor_check(status));
	if ((text = json_dumps(report, JSON_COMPACT)) != NULL)
		attr_add_string(request, A_TEXT, text);
	json_decref(report);
	free(text);
}

static int
is_host(const char *authority, const char *host)
{
	size_t len = strlen(host);

	return (strncmp(authority, host, len) == 0 &&
	    (authority[len] == '\0' || authority[len] == ':'));
}

/*
 * Without TLS the link has the very address that api holds.  A browser would
 * try both of localhost's, and any user may listen on the other and be given
 * the link.  The ports' wildcard name and certificate cover "console." too.
 */
static char *
authority_of(const json_t *api)
{
	const char *domain = record_text(api, "domain");
	const char *listen = record_text(api, "listen");
	const char *port = strrchr(listen, ':');
	char name[HOST_NAME_MAX + 1] = "";

	if (*domain == '\0' || port == NULL) {
		if ((is_host(listen, "0.0.0.0") || is_host(listen, "[::]")) &&
		    gethostname(name, sizeof(name)) == 0)
			return (
			    xasprintf("%s%s", name, port != NULL ? port : ""));
		return (xstrdup(listen));
	}
	if (!record_is(api, "scheme", "https"))
		return (xasprintf("%.*s%s", (int)(port - listen), listen,
		    domain + strcspn(domain, ":")));
	return (xasprintf(
	    "%s%s", is_host(domain, "localhost") ? "" : "console.", domain));
}

/* A browser sends a fragment to no server. */
static json_t *
url_of(const json_t *api, const char *token)
{
	char *authority = authority_of(api);
	json_t *url = json_sprintf("%s://%s/ui/#link=%s",
	    record_text(api, "scheme"), authority, token);

	free(authority);
	return (url);
}

int
command_ui(const struct args *args)
{
	struct buf request = { 0 };
	json_t *status, *link;

	if (args_has(args, OPT_REVOKE) && args_has(args, OPT_SESSION_TTL))
		return (args_misuse(args, "--revoke takes no --ttl"));
	if (args_has(args, OPT_REVOKE)) {
		attr_add_number(&request, A_ALL, 1);
		return (ask(args, CTL_SIGN_OUT, &request, NULL));
	}
	if ((status = client_json(CTL_STATUS, NULL)) == NULL)
		return (client_failed());
	args_encode(args, OPT(SESSION_TTL), &request);
	if (geteuid() == 0 && !args_has(args, OPT_CLIENT))
		add_findings(&request, status);
	if ((link = client_json(CTL_SIGN_IN, &request)) == NULL) {
		json_decref(status);
		return (client_failed());
	}
	json_object_set_new(link, "url",
	    url_of(json_object_get(status, "api"), record_text(link, "token")));
	if (args_has(args, OPT_JSON))
		output_json(link);
	else
		puts(record_text(link, "url"));
	json_decref(link);
	json_decref(status);
	return (0);
}
