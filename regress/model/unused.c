/* What the engine is linked against, and the model has no use for. */

#include <stdarg.h>
#include <stdio.h>

#include "confine/confine.h"
#include "ipc/loop.h"
#include "ipc/role.h"
#include "core/audit.h"
#include "core/mask.h"
#include "cell/gateway.h"
#include "cell/template.h"
#include "ops/ops.h"
#include "model.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

#define IGNORED(declaration) \
	declaration          \
	{                    \
	}
#define UNREACHED(declaration)                     \
	declaration                                \
	{                                          \
		failure("%s is called", __func__); \
	}
#define LOGGER(name, fn)                                \
	void name(const char *fmt, ...)                 \
	{                                               \
		char text[PEER_TEXT_MAX];               \
		va_list ap;                             \
		va_start(ap, fmt);                      \
		vsnprintf(text, sizeof(text), fmt, ap); \
		va_end(ap);                             \
		fn(#name ": %s", text);                 \
	}

const struct syscall_rule syscalls_base[1], syscalls_loop[1];
json_t *audit_counts;
char *audit_error;

uid_t
role_init(int argc, char *argv[])
{
	return (0);
}

/* clang-format off */
LOGGER(log_info, TRACE)
LOGGER(log_warn, TRACE)
LOGGER(log_warnx, TRACE)
LOGGER(fatal, failure)
LOGGER(fatalx, failure)

IGNORED(void log_debug(const char *fmt, ...))
IGNORED(void confine_root(void))
IGNORED(void confine_user(uid_t uid, uint64_t caps, uint64_t heritable))
IGNORED(void confine_files(const struct file_rule *rules))
IGNORED(void confine_syscalls(const struct syscall_rule *const lists[]))
IGNORED(void clocks_start(void))
IGNORED(void journal_start(void))
IGNORED(void templates_stop(void))
IGNORED(void template_pool_failed(struct snapshot *snapshot, const char *why))
IGNORED(void gateway_stop(struct cell *cell))
IGNORED(void gateway_follow_ca(struct cell *cell))
IGNORED(void gateway_restart(struct cell *cell))
IGNORED(void gateway_fence(struct cell *cell, int fenced))
IGNORED(void gateway_claim(struct cell *cell, const char *sandbox,
    const char *client, uid_t uid))
IGNORED(void gateway_add_placeholders(struct buf *env, json_t *groups,
    const struct buf *own))

UNREACHED(void clocks_set(void))
UNREACHED(int helperlog_relay(void *arg, struct msg *msg))
UNREACHED(void audit_init(int channel))
UNREACHED(void audit_read(const struct audit_read *query, int sock))
UNREACHED(void audit_ask_verdicts(void (*fn)(const struct audit_verdicts *)))
UNREACHED(struct policy *gateway_policy(json_t *groups))
UNREACHED(void gateway_from_netd(struct cell *cell, struct msg *msg))
UNREACHED(void gateway_proceed(void))
UNREACHED(struct event *loop_event(int fd, short what, event_callback_fn fn,
    void *arg))
/* clang-format on */

/* NOLINTEND(misc-unused-parameters) */
