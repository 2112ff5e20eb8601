/*
 * The calls of AWS whose answer, or whose effect, is a secret that works
 * without the gateway.  The request is a guest's, and every way in which it
 * could name a call is judged, since the server may heed any of them.
 */

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "http/query.h"
#include "http/sigv4.h"
#include "aws.h"

#define FORM "application/x-www-form-urlencoded"

/* A call of a REST service is known by words in its path, not by its name. */
static const struct call {
	const char *service, *name, *words[2];
} minting[] = {
	{ "awsssoportal", "GetRoleCredentials", { "credentials" } },
	{ "bedrock-agentcore", "GetResourceApiKey",
	    { "identities", "api-key" } },
	{ "bedrock-agentcore", "GetResourceOauth2Token",
	    { "oauth2", "token" } },
	{ "codeartifact", "GetAuthorizationToken", { "authorization-token" } },
	{ "cognito-identity", "GetCredentialsForIdentity" },
	{ "cognito-identity", "GetOpenIdToken" },
	{ "cognito-identity", "GetOpenIdTokenForDeveloperIdentity" },
	{ "cognito-idp", "AdminInitiateAuth" },
	{ "cognito-idp", "AdminRespondToAuthChallenge" },
	{ "ecr", "GetAuthorizationToken" },
	{ "ecr-public", "GetAuthorizationToken" },
	{ "eks-auth", "AssumeRoleForPodIdentity", { "assume-role" } },
	{ "elasticmapreduce", "GetClusterSessionCredentials" },
	{ "gamelift", "GetComputeAccess" },
	{ "gamelift", "GetInstanceAccess" },
	{ "gamelift", "RequestUploadCredentials" },
	{ "iam", "CreateAccessKey" },
	{ "iam", "CreateLoginProfile" },
	{ "iam", "CreateServiceSpecificCredential" },
	{ "iam", "CreateVirtualMFADevice" },
	{ "iam", "ResetServiceSpecificCredential" },
	{ "iam", "UpdateLoginProfile" },
	{ "iam", "UploadSSHPublicKey" },
	{ "iam", "UploadSigningCertificate" },
	{ "iot", "CreateKeysAndCertificate", { "keys-and-certificate" } },
	{ "lakeformation", "AssumeDecoratedRoleWithSAML" },
	{ "lakeformation", "GetTemporaryDataLocationCredentials" },
	{ "lakeformation", "GetTemporaryGluePartitionCredentials" },
	{ "lakeformation", "GetTemporaryGlueTableCredentials" },
	{ "lightsail", "CreateBucketAccessKey" },
	{ "lightsail", "CreateContainerServiceRegistryLogin" },
	{ "lightsail", "GetInstanceAccessDetails" },
	{ "redshift", "GetClusterCredentials" },
	{ "redshift", "GetClusterCredentialsWithIAM" },
	{ "redshift-serverless", "GetCredentials" },
	{ "s3", "GetDataAccess", { "accessgrantsinstance", "dataaccess" } },
	{ "ssm", "CreateActivation" },
	{ "sso-oauth", "CreateTokenWithIAM", { "token" } },
};

/* Every other call of STS is taken to mint, those to come included. */
static const char *const harmless_sts[] = { "DecodeAuthorizationMessage",
	"GetAccessKeyInfo", "GetCallerIdentity" };

struct judge {
	const struct aws *aws;
	const char *service;
	size_t nactions; /* that the request has named */
	const char *why;
};

static int
takes_forms(const char *service)
{
	return (strcmp(service, "sts") == 0 || strcmp(service, "iam") == 0 ||
	    strcmp(service, "redshift") == 0);
}

static int
has_form(const struct head *head)
{
	FIELDS_FOREACH(field, &head->fields)
		if (field.kind == FIELD_CONTENT_TYPE &&
		    strcasestr(field.value, FORM) != NULL)
			return (1);
	return (0);
}

int
aws_names_call_in_body(const struct aws_request *r, const struct head *head)
{
	/* Other stores serve STS and IAM at the address of their S3. */
	if (sigv4_is_s3(r->service))
		return (strcasecmp(head->method, "POST") == 0 &&
		    (has_form(head) || strcspn(head->target, "?") == 1));
	for (size_t i = 0; i < nitems(minting); i++)
		if (strcmp(minting[i].service, r->service) == 0 &&
		    minting[i].words[0] == NULL)
			return (1);
	return (takes_forms(r->service));
}

static void
demand(struct judge *j, const char *service, const char *call)
{
	static char why[256];
	char name[2 * AWS_NAME_SIZE];

	snprintf(name, sizeof(name), "%.63s:%.63s", service, call);
	for (size_t i = 0; i < j->aws->may_mint.n; i++)
		if (strcasecmp(j->aws->may_mint.v[i], name) == 0)
			return;
	snprintf(why, sizeof(why),
	    "%s would give the sandbox credentials of its own; to allow that, "
	    "list it in the credential's aws.may_mint",
	    name);
	j->why = why;
}

static int
has_word(const char *text, const char *word)
{
	for (; (text = strcasestr(text, word)) != NULL; text++)
		if (!isalnum((unsigned char)text[strlen(word)]))
			return (1);
	return (0);
}

static void
judge_names(struct judge *j, const char *service, const char *text)
{
	for (size_t i = 0; i < nitems(minting); i++)
		if (strcmp(minting[i].service, service) == 0 &&
		    minting[i].words[0] == NULL &&
		    has_word(text, minting[i].name))
			demand(j, service, minting[i].name);
}

static void
judge_action(struct judge *j, const char *action)
{
	int is_sts = strcmp(j->service, "sts") == 0;

	j->nactions++;
	if (!is_sts && !sigv4_is_s3(j->service)) {
		judge_names(j, j->service, action);
		return;
	}
	for (size_t i = 0; i < nitems(harmless_sts); i++)
		if (strcmp(action, harmless_sts[i]) == 0)
			return;
	demand(j, "sts", action);
}

/* As a string, with a space for whatever is not printable. */
static char *
decoded(const char *text, size_t len)
{
	struct buf b = { 0 };
	char *s;

	query_decode(&b, text, len);
	s = xcalloc(b.len + 1, 1);
	for (size_t i = 0; i < b.len; i++)
		s[i] = isgraph(b.data[i]) ? (char)b.data[i] : ' ';
	buf_free(&b);
	return (s);
}

static int
is_key(const char *text, const char *key)
{
	text += strspn(text, " ");
	return (strncasecmp(text, key, strlen(key)) == 0 &&
	    (text[strlen(key)] == '\0' || text[strlen(key)] == ' '));
}

static void
judge_pairs(struct judge *j, const char *text, size_t len)
{
	struct query_pair pair = { 0 };
	char *name, *value;

	while (j->why == NULL && query_next(text, len, "&;", &pair)) {
		name = decoded(pair.name, pair.name_len);
		if (is_key(name, "Action") || is_key(name, "Operation")) {
			judge_action(
			    j, value = decoded(pair.value, pair.value_len));
			free(value);
		} else if (is_key(name, "session") && sigv4_is_s3(j->service))
			demand(j, "s3express", "CreateSession");
		free(name);
	}
}

static void
judge_path(struct judge *j, const char *target, size_t len)
{
	char *path = decoded(target, len);
	const struct call *c;

	judge_names(j, j->service, path);
	for (c = minting; c < minting + nitems(minting); c++)
		if (strcmp(c->service, j->service) == 0 &&
		    c->words[0] != NULL && has_word(path, c->words[0]) &&
		    (c->words[1] == NULL || has_word(path, c->words[1])))
			demand(j, c->service, c->name);
	free(path);
}

/* Whether the server will find in the body just what judge_pairs() does. */
static int
is_plain_form(const struct head *head)
{
	FIELDS_FOREACH(field, &head->fields)
		if (field.kind == FIELD_CONTENT_ENCODING ||
		    (field.kind == FIELD_CONTENT_TYPE &&
			strcasecmp(field.value, FORM) != 0 &&
			strcasecmp(field.value, FORM "; charset=utf-8") != 0 &&
			strcasecmp(field.value, FORM ";charset=utf-8") != 0))
			return (0);
	return (1);
}

const char *
aws_mints(const struct aws *aws, const struct aws_request *r,
    const struct head *head, const struct buf *body)
{
	size_t path_len = strcspn(head->target, "?");
	const char *query = head->target + path_len;
	struct judge j = { aws, r->service };

	judge_path(&j, head->target, path_len);
	if (*query++ == '?')
		judge_pairs(&j, query, strlen(query));
	FIELDS_FOREACH(field, &head->fields)
		if (strcasecmp(field.name, "X-Amz-Target") == 0)
			judge_action(&j, field.value);
	if (aws_names_call_in_body(r, head))
		judge_pairs(&j, (const char *)body->data, body->len);
	if (j.why == NULL && takes_forms(r->service) &&
	    (j.nactions == 0 || (body->len > 0 && !is_plain_form(head))))
		return ("the gateway cannot tell which call this is, and it "
			"might mint credentials; send its Action in a plain "
			"form");
	return (j.why);
}
