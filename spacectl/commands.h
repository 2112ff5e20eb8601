#ifndef COMMANDS_H
#define COMMANDS_H

#include "args.h"

/* Ends with a row of zeros. */
extern const struct command commands[];

/* commands.c */
int command_help(const struct args *args);

/* sandbox.c */
int command_create(const struct args *args);
int command_list(const struct args *args);
int command_show(const struct args *args);
int command_set(const struct args *args);
int command_pause(const struct args *args);
int command_resume(const struct args *args);
int command_restart(const struct args *args);
int command_destroy(const struct args *args);
int command_console(const struct args *args);

/* snapshot.c */
int command_snapshot(const struct args *args);
int command_snapshots(const struct args *args);
int command_forget(const struct args *args);
int command_rollback(const struct args *args);
int command_branch(const struct args *args);

/* diff.c */
int command_diff(const struct args *args);

/* history.c */
int command_history(const struct args *args);
int command_undo(const struct args *args);
int command_promote(const struct args *args);

/* volume.c */
int command_volume(const struct args *args);

/* nodes.c */
int command_nodes(const struct args *args);
int command_drain(const struct args *args);

/* egress.c */
int command_groups(const struct args *args);
int command_policy(const struct args *args);

/* suggest.c */
int command_suggest(const struct args *args);

/* approvals.c */
int command_approvals(const struct args *args);
int command_approve(const struct args *args);
int command_deny(const struct args *args);

/* process.c */
int command_exec(const struct args *args);
int command_run(const struct args *args);
int command_shell(const struct args *args);
int command_attach(const struct args *args);
int command_output(const struct args *args);
int command_wait(const struct args *args);
int command_kill(const struct args *args);
int command_ps(const struct args *args);

/* ssh.c */
int command_ssh(const struct args *args);
int command_ssh_config(const struct args *args);

/* daemon.c */
int command_status(const struct args *args);
int command_metrics(const struct args *args);
int command_reload(const struct args *args);
int command_audit(const struct args *args);

/* Each in the file of its name. */
int command_build(const struct args *args);
int command_templates(const struct args *args);
int command_cp(const struct args *args);
int command_forward(const struct args *args);
int command_ui(const struct args *args);
int command_url(const struct args *args);
int command_mcp(const struct args *args);
int command_doctor(const struct args *args);

#endif
