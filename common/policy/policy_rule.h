#ifndef POLICY_RULE_H
#define POLICY_RULE_H

/* Questions about rules that the config's checks and the verdicts share. */

#include "policy/egress.h"

int rule_has_host(const struct rule *rule, const struct host *host);
int rule_has_port(const struct rule *rule, uint16_t port);
int rule_has_ports_of(const struct rule *rule, const struct rule *other);
int rules_share_port(const struct rule *a, const struct rule *b);

/* Whether its restrictions hold on that port, which it need not allow. */
int rule_binds_port(const struct rule *rule, uint16_t port);

/* Whether its protocol has neither SNI nor Host. */
int rule_is_nameless(const struct rule *rule);

/* Whether a tunnel would get around it. */
int rule_needs_inspection(const struct rule *rule);

/* Higher for a rule that names its hosts more narrowly. */
size_t rule_closeness(const struct rule *rule);

/* Whether a, rather than b, says how to carry what both allow. */
int rule_outranks(const struct rule *a, const struct rule *b);

/* Whether it redacts more than headers.  It may be NULL. */
int redact_has_body(const struct redact *redact);

#endif
