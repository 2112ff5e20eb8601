"""A change of the config ends the access that it takes away, and never widens what is left."""

import contextlib
import os
import signal
import sqlite3

import pytest

from gateway_fixtures import API, rule
from gateway_whole import Whole
from harness import DEADLINE, as_user, wait_for
from snapshot_tools import branch, clear, events, rewrite_record, snapshot

pytestmark = pytest.mark.once

AGENTS = 54321
USER = as_user(AGENTS)
OTHER = "other.example.test"
GROUPS = {
    "open": [rule(ports=[80])],
    "extra": [rule(OTHER, ports=[80])],
    "guard": [rule(ports=[80], paths=["/private"], action="deny")],
    "masked": [rule(ports=[80], redact={"patterns": ["hello"]})],
    "pushing": [rule(ports=[80], push=[])],
}

# Prints the status of each HOST/PATH, or "none".  An emulated curl would take seconds.
ASK = r"""
for url; do
    code=none
    if exec 3<>"/dev/tcp/${url%%/*}/80"; then
        printf 'GET /%s HTTP/1.1\r\nHost: %s\r\n\r\n' "${url#*/}" "${url%%/*}" >&3
        read -r _ code _ <&3
    fi
    echo "${code:-none}"
done
"""
URLS = f"{API}/", f"{API}/private", f"{OTHER}/"
NOTHING = ["none"] * 3


def reach(sandbox):
    return sandbox.exec("bash", "-c", ASK, "bash", *URLS).stdout.split()


def without(*names):
    return {name: rules for name, rules in GROUPS.items() if name not in names}


def granting(groups, **more):
    grants = {"unix_group": AGENTS, "templates": ["default"], "groups": list(groups)}
    return {"agents": grants | more}


def create(daemon, *groups, **user):
    return daemon.create(*(f"--group={group}" for group in groups), **user)


def withheld(sandbox):
    return sandbox.show().get("withheld") or ""


@pytest.fixture(scope="module")
def whole(world, module_daemon):
    templates = {"default": {"memory": "128M", "pool": 0}}
    return Whole(world, module_daemon(start=False, templates=templates))


@pytest.fixture
def web(serve):
    return serve(80)


@pytest.fixture
def daemon(whole, borrow, web):
    whole.daemon.reload(groups=GROUPS, clients=granting(GROUPS))
    yield borrow(whole.daemon, may_restart=True)
    clear(whole.daemon)


def hold_open(sandbox, host):
    """A command that ends when its connection does, in the middle of a reply."""
    script = f"""exec 3<>/dev/tcp/{host}/80
        printf 'GET /held HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n' >&3
        exec cat <&3"""
    client = sandbox.daemon.spawn("exec", sandbox, "--", "bash", "-c", script)
    assert b"200" in client.stdout.readline()
    return client


def serve_held(web):
    """Returns the replies that are under way."""
    held = []

    def handler(peer, head):
        if head.target != "/held":
            return peer.reply(b"hello")
        peer.begin_chunks()
        held.append(peer)
        peer.chunk(b"begun\n")
        return peer.rest() or True

    web.handler = handler
    return held


def test_a_group_that_restricts_is_never_dropped_unasked(daemon, web):
    serve_held(web)
    sandbox = create(daemon, "open", "guard", "masked", "pushing", **USER)
    assert reach(sandbox) == ["200", "403", "none"]
    renamed = without("guard") | {"guard2": GROUPS["guard"]}
    for groups, granted, name in (
        (renamed, renamed, "guard"),
        (without("masked"), without("masked"), "masked"),
        (without("pushing"), without("pushing"), "pushing"),
        (GROUPS, without("guard"), "guard"),
    ):
        download = hold_open(sandbox, API)
        daemon.configure(groups=groups, clients=granting(granted))
        told = daemon.ctl("reload").stdout
        assert reach(sandbox) == NOTHING
        download.wait(DEADLINE)
        assert sandbox.id in told and name in told
        assert sandbox.show()["groups"] == [] and name in withheld(sandbox)
        assert name in events(sandbox, "groups")[-1]["reason"]
        daemon.reload(groups=GROUPS, clients=granting(GROUPS))
        assert not withheld(sandbox)
    assert len(events(sandbox, "groups")) == 8

    daemon.reload(groups=renamed, clients=granting(renamed))
    assert "spacectl groups" in daemon.ctl("show", sandbox, **USER).stdout
    (twin,) = branch(sandbox, 1)
    assert reach(twin) == NOTHING and "guard" in withheld(twin)
    daemon.ctl("groups", sandbox, "open", "guard2", **USER)
    assert reach(sandbox) == ["200", "403", "none"] and not withheld(sandbox)
    assert "/private" not in [request.target for request in web.requests]


def test_new_rules_never_meet_the_groups_of_the_old_config(daemon):
    """The engine is stopped at the moment when keyd has the new config, and it has not."""
    sandbox = create(daemon, "open", "guard", **USER)
    assert reach(sandbox)[1] == "403"
    script = f"read -r _; set -- {API}/private {OTHER}/; {ASK}"
    asker = daemon.spawn("exec", "-i", sandbox, "--", "bash", "-c", f"echo; {script}", text=True)
    assert asker.stdout.readline()

    os.mkfifo(gate := daemon.dir / "gate")
    gate.chmod(0o666)
    slow = {"command": ["cat", gate], "env_name": "SLOW"}
    groups = without("guard") | {"open": GROUPS["open"] + GROUPS["extra"]}
    daemon.configure(groups=groups, clients=granting([]), credentials={"slow": slow})
    engine, reloads = daemon.process("engine"), daemon.log().count("reloaded")
    reload = daemon.spawn("reload")
    try:
        with gate.open("w") as secret:
            daemon.kill(engine, signal.SIGSTOP)
            secret.write("a-secret-that-comes-late")
        wait_for(lambda: daemon.log().count("reloaded") > reloads, "keyd to have the config")
        assert asker.communicate("\n", DEADLINE)[0].split() == ["403", "none"]
    finally:
        daemon.kill(engine, signal.SIGCONT)
        daemon.configure(credentials={})
    assert reload.wait(DEADLINE) == 0 and reach(sandbox) == NOTHING


def test_a_removed_grant_ends_that_access_and_no_other(daemon, web):
    held = serve_held(web)
    daemon.reload(clients=granting(GROUPS, default_groups=["open", "extra"]))
    running, paused, saved = (daemon.create(**USER) for _ in range(3))
    taken = snapshot(running)
    daemon.ctl("pause", paused)
    daemon.ctl("pause", "--disk", saved)
    kept, cut = hold_open(running, API), hold_open(running, OTHER)

    daemon.reload(clients=granting(without("extra"), default_groups=["open"]))
    left = ["200", "200", "none"]
    assert reach(running) == left
    cut.wait(DEADLINE)
    assert events(running, "groups")[-1]["groups"] == ["open"]
    assert (
        "not granted" in daemon.ctl("create", "--from", taken, "-gextra", status=1, **USER).stderr
    )

    # Nor does the other group's connection end when that one is deleted.
    daemon.reload(groups=without("extra"))
    held[0].chunk(b"goes on\n")
    assert b"goes on\n" in kept.stdout

    daemon.reload(groups=GROUPS)
    copies = [*branch(saved, 1), daemon.create("--from", taken, **USER)]
    daemon.ctl("rollback", running, taken)
    for sandbox in paused, saved:
        daemon.ctl("resume", sandbox)
    for sandbox in running, paused, saved, *copies:
        assert sandbox.show()["groups"] == ["open"] and reach(sandbox) == left


def test_what_root_gave_needs_no_grant_but_needs_a_client(daemon):
    daemon.reload(clients=granting(["open"]))
    sandbox = daemon.create(**USER)
    daemon.ctl("groups", sandbox, "open", "extra")
    daemon.reload(clients=granting([], templates=[]))
    assert reach(sandbox) == ["none", "none", "200"]
    assert "not granted the template" in daemon.ctl("branch", sandbox, status=1, **USER).stderr
    daemon.reload(clients={})
    assert reach(sandbox) == NOTHING and "no client agents" in withheld(sandbox)
    assert "its client" in daemon.ctl("groups", sandbox, "open", status=1).stderr


@pytest.mark.parametrize(
    "sig",
    [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)],
    ids=["crash", "stop"],
)
def test_a_start_does_as_a_reload_does(daemon, sig):
    guarded = create(daemon, "open", "guard")
    narrowed, old = (create(daemon, "open", "extra", **USER) for _ in range(2))
    daemon.stop(sig)

    # The first release's records say nothing of what a group held.
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "engine/state.db")) as db, db:
        forget = "UPDATE sandboxes SET record = json_remove(record, '$.given') WHERE id = ?"
        db.execute(forget, [old.id])
    rewrite_record(daemon, old.id, "$.groups[1]", "forgotten", "sandboxes")
    daemon.configure(groups=without("guard"), clients=granting(["open"]))
    daemon.start()
    assert reach(guarded) == reach(old) == NOTHING
    assert reach(narrowed) == ["200", "200", "none"]
    for sandbox, name in (guarded, "guard"), (narrowed, "extra"), (old, "forgotten"):
        assert name in withheld(sandbox) and name in events(sandbox, "groups")[-1]["reason"]
    daemon.ctl("groups", guarded, "open")
    assert reach(guarded) == ["200", "200", "none"]
