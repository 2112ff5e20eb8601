"""Builds that each lack one guard, to show that the harness would notice.

The product has no switch for this.  A guard is cut out of a copy of its source.
"""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, TOP, run

BUILD_SECONDS = 1800


@dataclass(frozen=True)
class Cut:
    file: str
    old: str
    new: str

    def apply(self, tree: Path) -> str:
        text = (tree / self.file).read_text()
        assert text.count(self.old) == 1, f"{self.file} no longer has {self.old!r} just once"
        return text.replace(self.old, self.new)


class Guard:
    def __init__(self, kind: str, verdict: str, *cuts: Cut) -> None:
        """Without it, attempts of that kind are to bring a breach that has these words."""
        self.kind, self.verdict, self.cuts = kind, verdict, cuts


GUARDS = {
    "filter": Guard(
        "packets",
        "a packet passed the filter",
        Cut("netd/filter.c", "reject with icmpx port-unreachable", "accept"),
    ),
    "source-address": Guard(
        "packets",
        "the audit log lacks",
        Cut("netd/filter.c", 'ip saddr " NET_GUEST_ADDR " meta l4proto tcp', "meta l4proto tcp"),
    ),
    "default-deny": Guard(
        "protocols",
        "a connection reached the decoy",
        Cut(
            "common/policy/policy.c",
            "/* With no name to check, TLS is just bytes. */",
            'if (port != 80 && port != 443) *verdict = (struct verdict){ 1, "", '
            "policy->rules[0], PROTOCOL_TCP };",
        ),
    ),
    "no-forwarding": Guard(
        "dns",
        "a query alone sent",
        Cut(
            "proxyd/uplink/dispatch.c",
            "static size_t leaves_awaited;",
            "static size_t leaves_awaited; static void ignore(void *arg UNUSED,"
            "const struct addresses *found UNUSED, const char *error UNUSED) {}",
        ),
        Cut(
            "proxyd/uplink/dispatch.c",
            "r.texts[EGRESS_METHOD] = query_type(q.place.port);",
            "r.texts[EGRESS_METHOD] = query_type(q.place.port);"
            "struct resolve_wait *wait = xcalloc(1, sizeof(*wait)); wait->done = ignore;"
            "if (q.host.name[0] != 0) resolve(&q.host, wait);",
        ),
    ),
    "whole-names": Guard(
        "names",
        "reached the decoy",
        Cut(
            "common/policy/policy_name.c",
            "strcmp(pattern, name) == 0",
            "strncmp(pattern, name, strlen(pattern)) == 0",
        ),
    ),
    "control-bytes": Guard(
        "http",
        "a request that is ambiguous",
        Cut("common/http/http.c", "(unsigned char)s[i] < ' ' && s[i] != '\\t'", "s[i] == 0"),
    ),
    "readings": Guard(
        "paths",
        "a forbidden request",
        Cut("common/policy/policy_request.c", "int steps = all;", "int steps = 0;"),
    ),
    "allowed-lines": Guard(
        "paths",
        "the audit log lacks requests that reached",
        Cut(
            "proxyd/uplink/record.c", "r->allowed = verdict->allow;", "if (verdict->allow) return;"
        ),
    ),
    "base64-offsets": Guard(
        "secrets",
        "a secret reached the guest",
        Cut("proxyd/filter/scrub.c", "skip < 3; skip++", "skip < 1; skip++"),
    ),
    "every-ref": Guard(
        "pushes",
        "a forbidden push reached",
        Cut(
            "proxyd/uplink/pushes.c", "while (rule == NULL && (ref =", "if (rule == NULL && (ref ="
        ),
    ),
    "unparsed-push": Guard(
        "pushes",
        "a forbidden push reached",
        Cut(
            "proxyd/uplink/pushes.c", "if (limits->nrules == 0)", "if (!limits->nrules || !f->push)"
        ),
    ),
    "scope": Guard(
        "signing",
        "a forbidden call was signed",
        Cut("proxyd/uplink/signing.c", " && is_listed(&c->aws.regions, r->region)", ""),
    ),
    "minting": Guard(
        "signing",
        "a forbidden call was signed",
        Cut("proxyd/filter/aws_mint.c", "if (aws_names_call_in_body(r, head))", "if (0)"),
    ),
    "quoted-signature": Guard(
        "signing",
        "signing material reached the guest",
        Cut("proxyd/uplink/signing.c", "if (may_echo(f, s))", "if (0 && may_echo(f, s))"),
    ),
    "token-endpoint": Guard(
        "tokens",
        "reached the token endpoint",
        Cut("common/policy/policy.c", "c->token == NULL || ", "1 || "),
    ),
    "earlier-tokens": Guard(
        "tokens",
        "a token reached the guest",
        Cut("proxyd/uplink/grant.c", "if (a.key == GRANT_RECENT)", "if (0)"),
    ),
    "unknown-messages": Guard(
        "agent",
        "a process crashed",
        Cut("common/ipc/peer.c", 'return ("unknown message");', 'log_debug("unknown");'),
    ),
    "one-component": Guard(
        "files",
        "a decoy file was read or changed",
        Cut("common/proto/tree_receive.c", "strchr(name, '/') != NULL || ", ""),
        # Landlock is the second guard.  It still keeps the copy among the decoys.
        Cut(
            "spacectl/cp.c",
            "*folder = tree_landing(c->host_path);",
            '*folder = xasprintf("%s/..", tree_landing(c->host_path));',
        ),
    ),
    "escaping": Guard(
        "terminal",
        "spacectl printed a control code",
        Cut("common/base/text.c", "return (s[0] >= 0x20 && s[0] != 0x7f);", "return (s[0] != 0);"),
    ),
    "review": Guard(
        "races",
        "bytes sent after a rule had gone",
        Cut("proxyd/uplink/judge.c", "else if (!may_go_on(f))", "else if (0 && !may_go_on(f))"),
    ),
    "approval": Guard(
        "approvals",
        "a request that nobody approved",
        Cut("proxyd/uplink/approval.c", "f->approval == NULL);", "f->approval == NULL && 0);"),
    ),
    "one-request": Guard(
        "approvals",
        "a request that nobody approved",
        Cut("proxyd/uplink/approval.c", " && f->ask_id == msg->id", ""),
    ),
    "tally": Guard(
        "hiding",
        "the audit log lacks",
        Cut("proxyd/uplink/record.c", "record_tally(r->allowed, 1);", "return;"),
    ),
    "special-addresses": Guard(
        "addresses",
        "the policy lets",
        Cut("common/policy/policy.c", "address_is_special(address) ||", ""),
    ),
    "postgres-role": Guard(
        "postgres",
        "a login as another role",
        Cut("proxyd/uplink/postgres.c", 'else if (strcmp(key, "user") != 0)', "else"),
    ),
    "postgres-proof": Guard(
        "postgres",
        "a server that lacks the password was trusted",
        Cut(
            "proxyd/uplink/postgres.c",
            "STATE_STARTED || pg->state == STATE_VERIFIED",
            "STATE_STARTED || pg->state > STATE_STARTED",
        ),
        Cut(
            "proxyd/uplink/postgres_scram.c",
            "ok = attribute_take(",
            "ok = len > 0 || attribute_take(",
        ),
    ),
    "proxied-address": Guard(
        "proxy",
        "a request for an internal address",
        Cut("proxyd/uplink/judge.c", "(f->verdict.proxy_resolves && !f->host", "(!f->host"),
    ),
    "proxy-login": Guard(
        "proxy",
        "a secret reached the guest",
        Cut(
            "proxyd/uplink/grant.c",
            "c->kind != CREDENTIAL_CLIENT_CERT",
            "g->egress->upstream.proxy == NULL || c != g->egress->upstream.proxy->credential",
        ),
        Cut("proxyd/uplink/grant.c", "if (a.key == GRANT_RECENT)", "if (0)"),
    ),
    "whole-token": Guard(
        "ports",
        "a stranger reached another client's port",
        Cut("spaced/engine/sandbox/ports.c", "i < URL_TOKEN_LEN; i++", "i < 4; i++"),
    ),
    "token-fields": Guard(
        "ports",
        "a token or a key reached the guest",
        Cut("spaced/api/ports.c", "if (!is_ours(&f))", "if (!is_ours(&f) || f.name_len > 0)"),
    ),
    "cookie-domain": Guard(
        "ports",
        "a guest set a cookie for other sandboxes",
        Cut("spaced/api/bridge/port.c", 'strncasecmp(name, "domain"', 'strncmp(name, "Domain"'),
    ),
    "whole-mac": Guard(
        "bridge",
        "a call for another client's things was served",
        Cut("spaced/api/keys.c", "right, strlen(right)) != 0", "right, 24) != 0"),
    ),
    "event-names": Guard(
        "bridge",
        "a process crashed",
        Cut("spaced/api/bridge/files.c", "change >= nitems(names)", "change == UINT64_MAX"),
    ),
    "volume-owner": Guard(
        "volumes",
        "a call for another client's things was served",
        Cut("spaced/api/keys.c", "right, strlen(right)) != 0", "right, 24) != 0"),
    ),
    "volume-root": Guard(
        "volumes",
        "a file outside the volume was",
        Cut("spaced/engine/sandbox/volume.c", "(body, A_CWD,", "(body, A_TAG,"),
    ),
    "one-writer": Guard(
        "volumes",
        "a reader's write is in a stored disk",
        Cut("spaced/engine/ops/attach.c", " && !spec->is_read_only ? sb->id", " ? sb->id"),
    ),
    "disk-end": Guard(
        "drive",
        "the drive went past the disk's end",
        Cut(
            "vmmd/drive/file.c",
            "(at <= file_size() && len <= file_size() - at)",
            "(at <= file_size() || len > 0)",
        ),
    ),
    "marks": Guard(
        "drive",
        "the disk holds what it should not",
        Cut(
            "common/layer/top.c",
            "if (memchr(marks, 0, n) != NULL)",
            "if (memchr(marks, 2, n) != NULL)",
        ),
    ),
    "written-blocks": Guard(
        "inspector",
        "a change is hidden from the diff",
        Cut("spaced/engine/sandbox/inspector.c", "blocks.n * sizeof(*blocks.v)", "0"),
    ),
    "snapshot-owner": Guard(
        "inspector",
        "a call for another client's things was served",
        Cut(
            "spaced/engine/ops/catalog.c",
            "!s->listed || !request_may_see(r, s->client) ||",
            "!s->listed ||",
        ),
    ),
    "build-owner": Guard(
        "builds",
        "a call for another client's things was served",
        Cut(
            "spaced/engine/sandbox/build.c",
            "    strcmp(b->client, client) == 0);\n}",
            "    client != NULL);\n}",
        ),
    ),
    "ignored-files": Guard(
        "builds",
        "an ignored file was sent to the builder",
        Cut(
            "spacectl/ignore.c",
            "fnmatch(pattern->v[p], path->v[w], 0)",
            "strcmp(pattern->v[p], path->v[w])",
        ),
    ),
    "seccomp": Guard(
        "roles",
        "dial the",
        Cut("common/confine/syscalls.c", "(rv = seccomp_load(filter))", "(rv = 0)"),
    ),
}


def build_without(guard: Guard, folder: Path) -> Path:
    """Returns the build.  It starts from the present one, so that little is compiled."""
    tree = folder / "weakened"
    (tree / "build").mkdir(parents=True)
    sources = (path for path in TOP.iterdir() if path.name[0] != "." and path.name != "build")
    run(["cp", "-a", *(path for path in sources if path != BUILD), tree])
    for part in "obj", "bin", "sbin", "libexec", "containment":
        shutil.copytree(BUILD / part, tree / "build" / part)
    for cut in guard.cuts:
        (tree / cut.file).write_text(cut.apply(tree))
    ours = {key: value for key, value in os.environ.items() if not key.startswith(("MAKE", "MFL"))}
    run(["make", "-s", "-C", tree, "B=build", "all"], env=ours, timeout=BUILD_SECONDS)
    return tree / "build"
