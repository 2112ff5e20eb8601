/* From a well-formed request to the code that serves it. */

#include "proto/cluster.h"
#include "proto/ctl.h"
#include "core/seal.h"
#include "sandbox/ports.h"
#include "cluster/remote.h"
#include "ops/ops.h"
#include "dispatch.h"

#define NAMED(serve)	(serve), 1
#define OP(kind, start) NULL, 1, (kind), (start)

const struct route routes[] = {
	{ CTL_CREATE, create_request },
	{ CTL_LIST, list_request },
	{ CTL_SHOW, NAMED(show_request) },
	{ CTL_SET, OP(OP_SET, set_start) },
	{ CTL_URL, OP(OP_SET, url_start) },
	{ CTL_PAUSE, NAMED(pause_request) },
	{ CTL_RESUME, OP(OP_RESUME, resume_start) },
	{ CTL_RESTART, OP(OP_RESTART, restart_start) },
	{ CTL_DESTROY, NAMED(destroy_request) },
	{ CTL_TIE, NAMED(tie_request) },
	{ CTL_CONSOLE, NAMED(console_request) },
	{ CTL_STATUS, status_request },
	{ CTL_METRICS, metrics_request },
	{ CTL_RELOAD, reload_request },
	{ CTL_AUDIT, audit_request },
	{ CTL_SUGGEST, NAMED(suggest_request) },
	{ CTL_SNAPSHOT, OP(OP_SNAPSHOT, snapshot_start) },
	{ CTL_SNAPSHOTS, snapshots_request },
	{ CTL_FORGET, forget_request },
	{ CTL_ROLLBACK, OP(OP_ROLLBACK, rollback_start) },
	{ CTL_HISTORY, NAMED(history_request) },
	{ CTL_UNDO, OP(OP_UNDO, undo_start) },
	{ CTL_PROMOTE, OP(OP_PROMOTE, promote_start) },
	{ CTL_BRANCH, OP(OP_BRANCH, branch_start) },
	{ CTL_REWIND_BEGIN, NAMED(rewind_begin_request) },
	{ CTL_REWIND_END, rewind_end_request },
	{ CTL_GROUPS, OP(OP_GROUPS, groups_start) },
	{ CTL_POLICY, verdict_request },
	{ CTL_SIGN_IN, sign_in_request },
	{ CTL_SESSION, session_request },
	{ CTL_SIGN_OUT, sign_out_request },
	{ CTL_APPROVALS, approvals_request },
	{ CTL_APPROVE, approve_request },
	{ CTL_DENIALS, NAMED(denials_request) },
	{ CTL_VOLUME_CREATE, volume_create_request },
	{ CTL_VOLUMES, volumes_request },
	{ CTL_VOLUME_REMOVE, volume_remove_request },
	{ CTL_VOLUME_FILES, volume_files_request },
	{ CTL_VOLUME_COMMIT, volume_commit_request },
	{ CTL_DIFF, OP(OP_SYNC, diff_start) },
	{ CTL_GET_AT, NAMED(get_at_request) },
	{ CTL_SAMPLES, NAMED(samples_request) },
	{ CTL_BUILD, build_request },
	{ CTL_BUILD_START, NAMED(build_start_request) },
	{ CTL_BUILD_LOG, build_log_request },
	{ CTL_BUILDS, builds_request },
	{ CTL_TEMPLATE_TAG, template_tag_request },
	{ CTL_TEMPLATE_REMOVE, template_remove_request },
	{ CTL_BUILD_PRUNE, build_prune_request },
	{ CTL_NODES, remote_fail_alone },
	{ CTL_DRAIN, drain_request },
	{ CLUSTER_FIND, remote_find },
	{ CLUSTER_TAKE_OVER, takeover_request },
	{ CTL_EXEC, OP(OP_STREAM, stream_start) },
	{ CTL_ATTACH, OP(OP_STREAM, stream_start) },
	{ CTL_OUTPUT, OP(OP_STREAM, stream_start) },
	{ CTL_WAIT, OP(OP_STREAM, stream_start) },
	{ CTL_KILL, OP(OP_STREAM, stream_start) },
	{ CTL_PS, OP(OP_STREAM, stream_start) },
	{ CTL_PUT, OP(OP_STREAM, stream_start) },
	{ CTL_GET, OP(OP_STREAM, stream_start) },
	{ CTL_CONNECT, OP(OP_STREAM, stream_start) },
	{ CTL_FEED, OP(OP_STREAM, stream_start) },
	{ CTL_FILES, OP(OP_STREAM, stream_start) },
	{ CTL_WATCHER, OP(OP_STREAM, stream_start) },
	{ CTL_INTERPRET, OP(OP_STREAM, stream_start) },
};
const size_t nroutes = nitems(routes);

void
dispatch(struct request *r)
{
	const struct route *route = routes;
	const struct error *error;

	while (route->type != r->type)
		route++;
	r->sandbox = NULL;
	if (r->conn == NULL || this_node.is_stopping) {
		request_failf(r, ERROR_UNAVAILABLE, "spaced is stopping");
		return;
	}
	if ((error = request_identify(r)) == NULL && remote_route(r))
		return;
	if (error == NULL && route->names_sandbox)
		error = conn_is_visitor(r->conn) ?
		    ports_lookup(r, &r->sandbox) :
		    sandbox_lookup(r, &r->sandbox);
	if (error == NULL && r->sandbox != NULL)
		error = build_forbids(r);
	/* An expiry that is due goes first, even if its timer is late. */
	if (r->sandbox != NULL)
		expiry_review(r->sandbox);

	if (error != NULL)
		request_fail(r, error);
	else if (!this_node.is_clustered && attrs_count(&r->args, A_NODE) > 0)
		remote_fail_alone(r);
	else if (attrs_count(&r->args, A_SECRET) > 0)
		seal_request(
		    r, r->sandbox != NULL ? r->sandbox->client : r->client);
	else if (route->serve != NULL)
		route->serve(r);
	else
		op_request(r, route->kind, route->start);
}
