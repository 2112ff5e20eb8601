#ifndef EGRESS_READ_H
#define EGRESS_READ_H

/* Reading the gateway's sections of spaced.yaml, in config_read.h's manner. */

#include "config/config_read.h"
#include "policy/egress.h"

#define EGRESS_LIST_MAX 4096 /* entries of any list or map */

struct egress *egress_read(struct ydoc *doc, const struct ynode *root);
void egress_free(struct egress *egress);

/* A list of groups that a client may pick from. */
void egress_read_grants(struct ydoc *doc, const struct ynode *node,
    const struct egress *egress, struct strings *groups);

/* Groups that one sandbox has at once, all of them among within, if given. */
void egress_read_set(struct ydoc *doc, const struct ynode *node,
    const struct egress *egress, const struct strings *within,
    struct strings *groups);

/* The rest is for the files that egress_read() is made of. */

void egress_read_credentials(
    struct ydoc *doc, const struct ynode *node, struct egress *egress);
void egress_free_credentials(struct egress *egress);
void egress_read_aws(struct ydoc *doc, const struct ynode *node, struct aws *);
struct token_source *egress_read_token(
    struct ydoc *doc, const struct ynode *credential);
void egress_free_token(struct token_source *token);
void egress_free_aws(struct aws *aws);

/* After the credentials and upstream. */
void egress_read_groups(
    struct ydoc *doc, const struct ynode *node, struct egress *egress);
void egress_free_groups(struct egress *egress);
void egress_read_push(
    struct ydoc *doc, const struct ynode *node, struct rule *rule);
struct redact *egress_read_redact(struct ydoc *doc, const struct ynode *node);

/* Rules that cannot hold together: in the whole config, or in one sandbox. */
void egress_check_groups(struct ydoc *doc, const struct egress *egress);
void egress_check_set(struct ydoc *doc, const struct ynode *node,
    const struct egress *egress, const struct strings *groups);

/* The credential that node names, or NULL. */
const struct credential *egress_read_reference(
    struct ydoc *doc, const struct ynode *node, const struct egress *egress);

/* A name or wildcard, returned as a copy, or an address, added to addresses. */
char *egress_read_host(
    struct ydoc *doc, const struct ynode *node, struct networks *addresses);
void egress_read_networks(
    struct ydoc *doc, const struct ynode *node, struct networks *list);

/* A copy of a header's name, unless it is one that frames the message. */
char *egress_read_header(struct ydoc *doc, const struct ynode *node);
int egress_is_token(const char *s);

#endif
