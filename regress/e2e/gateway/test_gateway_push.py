"""Real git against git http-backend, and pushes that git would never send."""

import gzip
import itertools

import pytest

from gateway_fixtures import API, WWW, rule
from gateway_guest import ConfigError
from gateway_origin import Peer
from gateway_whole import Whole
from harness import MIB, run, wait_for

AGENT = "refs/heads/agent/*"
ZERO, ONE = "0" * 40, "1" * 40
CAPABILITIES = " report-status side-band-64k"
PUSH = "/acme/site.git/git-receive-pack"
numbers = itertools.count()


class Repository:
    """A new one on the server, with one commit on main, and a guest's clone of it."""

    def __init__(self, world, allow, **keys):
        name = f"push{next(numbers)}.git"
        self.dir, self.url = world.dir / "git" / name, f"https://{WWW}/git/{name}"
        run(["git", "init", "--bare", "--initial-branch=main", self.dir])
        self.git("config", "http.receivepack", "true")
        self.git("config", "receive.advertisePushOptions", "true")
        self.git("config", "receive.certNonceSeed", "seed")
        author = "-c", "user.name=a", "-c", "user.email=a@example.test"
        tree = self.git("mktree", input="")
        first = self.git(*author, "commit-tree", "-m", "first", tree)
        self.git("branch", "main", self.git(*author, "commit-tree", "-m", "2nd", "-p", first, tree))
        self.git("branch", "old", "main")
        self.guest = allow(rule(WWW, credential="token"), rule(WWW, paths=f"/git/{name}/*", **keys))
        self.guest.sh(f"""
            git config --global http.version HTTP/1.1
            git config --global user.name a && git config --global user.email a@example.test
            git clone -q --depth 1 {self.url} work
            cd work && echo change >file && git add file && git commit -qm change""")

    def git(self, *args, **options):
        return run(["git", "-C", self.dir, *args], **options).stdout.strip()

    def refs(self):
        return self.git("for-each-ref", "--format=%(refname)").split()

    def push(self, *args):
        self.guest.run("git", "-C", "work", "push", "origin", *args)

    def refused(self, *args):
        """What git says of a push that changed no file on the server."""

        def files():
            return {path: path.read_bytes() for path in self.dir.rglob("*") if path.is_file()}

        before = files()
        said = self.guest.run("git", "-C", "work", "push", "origin", *args, status=1).stderr
        assert files() == before
        return said


@pytest.fixture
def repository(world, allow, nginx):
    return lambda **keys: Repository(world, allow, **keys)


def test_git_pushes_only_the_allowed_refs_from_a_shallow_clone(repository):
    repo = repository(push=[AGENT, "refs/tags/agent-*"])
    repo.push("HEAD:refs/heads/agent/a", "HEAD:refs/heads/agent/b", "HEAD:refs/tags/agent-1")
    repo.push(":refs/heads/agent/b")
    assert repo.refs() == [
        *(f"refs/heads/{name}" for name in ("agent/a", "main", "old")),
        "refs/tags/agent-1",
    ]
    new = repo.git("rev-parse", "agent/a")
    repo.guest.logged(
        verdict="allow", refs=[{"ref": "refs/heads/agent/b", "old": new, "new": ZERO}]
    )

    reason = f"(spaced gateway: rule main:2 allows pushes only to {AGENT}, refs/tags/agent-*)"
    for spec in "HEAD:main", "+HEAD:old", ":old", "HEAD:refs/tags/v1", "HEAD:refs/heads/agent":
        said = repo.refused(spec)
        assert "[remote rejected]" in said and reason in said
    both = repo.refused("HEAD:refs/heads/agent/c", "HEAD:main")
    assert f"HEAD -> main {reason}" in both
    assert "HEAD -> agent/c (spaced gateway: nothing was pushed" in both
    denied = {"ref": "refs/heads/main", "old": repo.git("rev-parse", "main"), "new": new}
    assert "refs/heads/main" in repo.guest.logged(verdict="deny", refs=[denied])["reason"]


@pytest.mark.slow
def test_a_pack_of_megabytes_and_a_list_of_thousands(repository):
    repo = repository(push=[AGENT])
    repo.guest.sh(f"""
        cd work && head -c {3 * MIB} /dev/urandom >blob && git add blob && git commit -qm blob
        seq -f "create refs/heads/agent/%g HEAD" 700 | git update-ref --stdin""")
    assert "[remote rejected] HEAD -> main" in repo.refused("HEAD:main")
    assert repo.refused(f"{AGENT}:{AGENT}", "HEAD:refs/tags/last").count("[remote rejected]") == 701
    repo.push(f"{AGENT}:{AGENT}")
    assert len(repo.refs()) == 702
    lines = [line for line in repo.guest.events() if line["verdict"] == "allow"]
    assert len({ref["ref"] for line in lines for ref in line.get("refs", [])}) == 700


def test_options_and_signed_pushes(repository):
    repo = repository(push=[AGENT], push_options=["ci.*"])
    hook = repo.dir / "hooks/post-receive"
    hook.write_text('#!/bin/sh\necho "$GIT_PUSH_OPTION_0 ${GIT_PUSH_CERT:+signed}" >>heard\n')
    hook.chmod(0o755)
    repo.guest.sh("""
        ssh-keygen -qt ed25519 -N "" -f key
        git config --global gpg.format ssh && git config --global user.signingKey ~/key""")
    for number, signed in enumerate(["--no-signed", "--signed"]):
        mine = f"HEAD:refs/heads/agent/{number}"
        said = repo.refused(signed, "-o", "ci.skip", "-o", "merge_request.target=main", mine)
        assert "does not list the push option merge_request.target in" in said
        assert "allows pushes only to" in repo.refused(signed, mine, "HEAD:main")
        repo.push(signed, "-o", "ci.skip", mine)
    assert (repo.dir / "heard").read_text() == "ci.skip \nci.skip signed\n"


def test_a_gzipped_push(repository):
    repo = repository(push=[AGENT])
    repo.push("HEAD:refs/heads/agent/a")

    def delete(ref):
        body = commands(f"{repo.git('rev-parse', ref)} {ZERO} {ref}")
        headers = "Content-Encoding: gzip", "Content-Type: application/x-git-receive-pack-request"
        words = "--data-binary", "@-", *(f"-H{header}" for header in headers)
        url = f"{repo.url}/git-receive-pack"
        return repo.guest.curl(*words, url, input=gzip.compress(body), text=False).stdout

    assert b"ng refs/heads/old spaced gateway" in delete("refs/heads/old")
    assert b"ok refs/heads/agent/a" in delete("refs/heads/agent/a")
    assert repo.refs() == ["refs/heads/main", "refs/heads/old"]


def test_no_push_at_all_and_no_limit_at_all(repository):
    assert "allows no push" in repository(push=[]).refused("HEAD:refs/heads/agent/a")
    repo = repository()
    repo.push("HEAD:main")
    assert repo.guest.logged(method="POST", path=f"/git/{repo.dir.name}/git-receive-pack")["refs"]


def packet(text):
    return b"%04x%s" % (len(text) + 4, text.encode())


def commands(first, *more, capabilities=CAPABILITIES):
    return b"".join(map(packet, [f"{first}\0{capabilities}", *more])) + b"0000"


def create(ref):
    return f"{ZERO} {ONE} refs/heads/{ref}"


def certificate(*packets):
    start = "certificate version 0.1\n", "\n", create("agent/a") + "\n"
    return commands("push-cert", *start, *packets, "push-cert-end\n")


def post(guest, body, target=PUSH, **headers):
    peer = Peer(guest.tls(API))
    fields = {name.replace("_", "-"): value for name, value in headers.items()}
    peer.send_head(f"POST {target} HTTP/1.1", {"Host": API, "Content-Length": len(body), **fields})
    peer.send(body)
    return peer.read()


GOOD, BAD = commands(create("agent/a")), commands(create("main"))
SIGNATURE = "-----BEGIN PGP SIGNATURE-----\n"


def test_what_servers_might_read_differently_is_refused(allow, origin):
    guest = allow(rule(), rule(paths="/acme/site.git/*", push=[AGENT]))
    for body in (
        GOOD[:-4],
        GOOD + BAD,
        b"0000" + BAD,
        b"0001" + GOOD,
        b"0004" + GOOD,
        commands(create("agent/../main")),
        commands(create("agent/a\nrefs/heads/main")),
        commands(create("agent/a"), create("agent/b") + "\0push-options") + packet("merge"),
        commands(create("agent/a"), capabilities="x\tpush-options"),
        certificate(SIGNATURE, create("main") + "\n", SIGNATURE),
        certificate(create("agent/b"), "/../../main\n", SIGNATURE),
        certificate(f"{create('agent/b')}\n{create('main')}\n", SIGNATURE),
        gzip.compress(BAD),
    ):
        assert post(guest, body).status == 403, body
    two_members = gzip.compress(GOOD[:-4]) + gzip.compress(BAD)
    endless = gzip.compress(packet(f"shallow {ONE}") * 200000 + GOOD)
    for body, coding in (two_members, "gzip"), (endless, "x-gzip"), (GOOD, "gzip"), (GOOD, "br"):
        assert post(guest, body, Content_Encoding=coding).status == 403
    assert origin.connections == []
    for body in GOOD, b"0000", certificate(SIGNATURE), GOOD + b"PACK" + bytes(MIB):
        assert post(guest, body).body == b"hello"
        assert origin.requests[-1].body == body


def test_the_log_has_an_odd_pushs_refs_or_says_why_not(allow, origin):
    def odd(ref):
        last = f"{ZERO} {'AB' * 20} refs/heads/{ref}\0 report-status".ljust(0xAB - 4)
        return packet(create("agent/a")) + b"00AB" + last.encode() + b"0000"

    guest = allow(rule(), rule(paths="/acme/site.git/*", push=[AGENT]))
    assert b"ng refs/heads/main" in post(guest, odd("main")).body
    assert post(guest, odd("agent/b")).body == b"hello"
    assert post(guest, odd("main"), free := "/free.git/git-receive-pack").body == b"hello"
    main = {"ref": "refs/heads/main", "old": ZERO, "new": "ab" * 20}
    assert guest.logged(path=free)["refs"][1] == main
    assert post(guest, b"0001" + BAD, unread := "/unread.git/git-receive-pack").body == b"hello"
    assert guest.logged(path=unread)["reason"] == (
        "it may be a push, whose refs were not read: the push is not in git's packets"
    )


def test_a_rule_binds_however_its_repository_is_named(allow, origin):
    wider = rule(push=["refs/heads/*"], paths="/acme/*")
    guest = allow(rule(), wider, rule(paths="/acme/site.git/*", methods="GET", push=[AGENT]))
    for target in (
        PUSH,
        "/ACME/site.git/Git-Receive-Pack/",
        "/acme/site/git-receive-pack",
        "/acme/%73ite.git/git-receive-%2570ack",
        "/other/..//acme/site.git;x/git-receive-pack",
        "/acme/site.git/info/refs?service=git-receive-pack",
    ):
        assert b"ng refs/heads/main" in post(guest, BAD, target).body, target
    assert b"ng " in post(guest, BAD, "/", X_Original_URL=PUSH).body
    kind = "application/x-git-receive-pack-request"
    assert b"ng " in post(guest, BAD, "/acme/site.git/rpc", Content_Type=kind).body
    assert origin.connections == []
    assert post(guest, BAD, "/acme/other.git/git-receive-pack").body == b"hello"
    assert post(guest, b"unparsed", "/theirs/a.git/git-receive-pack").body == b"hello"


def test_a_rule_without_ports_binds_on_every_inspected_one(allow, serve):
    server = serve(port=80)

    def push(guest, body):
        words = "--data-binary", "@-", f"http://{API}{PUSH}"
        return guest.curl(*words, input=body, text=False).stdout

    guest = allow(rule(ports=80), rule(paths="/acme/site.git/*", push=[AGENT]))
    assert b"ng refs/heads/main" in push(guest, BAD) and server.connections == []
    assert push(guest, GOOD) == b"hello"
    assert push(allow(rule(ports=80), rule(ports=443, push=[AGENT])), BAD) == b"hello"
    assert b"no rule allows this port" in push(allow(rule(push=[AGENT]), rule(WWW, ports=80)), GOOD)


def test_a_push_under_way_is_judged_by_a_new_config(allow, origin, gateway):
    guest = allow(rule(push=["refs/*"]))
    peers = listing, packing = Peer(guest.tls(API)), Peer(guest.tls(API))
    head = {"Host": API, "Transfer-Encoding": "chunked", "Expect": "100-continue"}
    for peer in peers:
        peer.send_head(f"POST {PUSH} HTTP/1.1", head)
        assert peer.head().status == 100
    listing.chunk(BAD[:-4])
    packing.chunk(BAD + b"PACK")
    wait_for(lambda: origin.requests, "the allowed push to begin")
    gateway.reload(groups={"main": [rule(push=[AGENT])]})
    assert packing.read().status == 403
    listing.chunk(b"0000PACK")
    guest.set_groups("main")
    listing.chunk(b"")
    assert b"ng refs/heads/main" in listing.read().body
    assert [request.body for request in origin.requests] == [b""]


@pytest.mark.parametrize(
    "keys, cause",
    [
        ({"push": ["main"]}, '"refs/heads/main"'),
        ({"push": None}, "give a value"),
        ({"push": [], "action": "deny"}, "no use for this"),
        ({"push": [], "protocol": "tls"}, "needs inspection"),
        ({"push_options": ["a"]}, "goes with push"),
    ],
)
def test_mistakes_in_the_config(allow, keys, cause):
    with pytest.raises(ConfigError, match=cause):
        allow(rule(**keys))


@pytest.mark.slow
class TestInAGuest:
    @pytest.fixture
    def gateway(self, world, new_daemon):
        return Whole(world, new_daemon(start=False))

    def test_git(self, repository):
        test_git_pushes_only_the_allowed_refs_from_a_shallow_clone(repository)
