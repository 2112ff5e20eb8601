"""Snapshots and the gateway: policy and secrets are the present's, never a snapshot's."""

import signal

import pytest

from gateway_world import ORIGIN
from harness import run, wait_for
from snapshot_tools import branch, clear, folder, snapshot

pytestmark = pytest.mark.sanitized

API = "api.example.test"
SECRET, ROTATED = "first-secret-4b1d07c2e9", "second-secret-90aa31f7d5"
GROUPS = {
    "api": [{"host": API, "credential": "token"}],
    "raw": [{"host": "raw.example.test", "ports": [7000], "protocol": "tcp"}],
}

# Sends a line, and then waits for one on the same connection.
HOLDER = """
import socket
sock = socket.create_connection(("raw.example.test", 7000))
sock.send(b"order\\r\\n")
try:
    print(sock.recv(100))
except OSError as error:
    print(error.strerror)
"""


def start(world, daemon):
    with world.host.enter():
        return daemon.start()


@pytest.fixture(scope="module")
def egress_daemon(world, module_daemon):
    secret = world.file("snapshot-secret", SECRET, 0o600)
    daemon = module_daemon(
        start=False,
        templates={"default": {"memory": "256M", "pool": 0}},
        credentials={"token": {"file": secret, "env_name": "TOKEN"}},
        groups=GROUPS,
        upstream={
            "ca_file": world.authority.cert,
            "hosts": {API: ORIGIN, "raw.example.test": ORIGIN},
        },
    )
    return start(world, daemon)


@pytest.fixture
def daemon(world, egress_daemon, borrow):
    yield borrow(egress_daemon, may_restart=True)
    clear(egress_daemon)
    world.file("snapshot-secret", SECRET, 0o600)
    egress_daemon.reload(groups=GROUPS)


def fetch(sandbox, path="/", more="", token="$TOKEN"):
    """The body, or nothing if the request failed."""
    return sandbox.sh(f'curl -sf -H "Token: {token}" {more} https://{API}{path}', status=None)


def test_connections_from_before_are_reset_and_never_shared(daemon, serve):
    server, orders = serve(7000), []
    server.talk = lambda peer: (orders.append((peer.line(), peer)), peer.rest())
    source = daemon.create("--group", "raw")
    pid = int(source.exec("python3", "-Sc", HOLDER, flags=["-d"]).stdout)
    wait_for(lambda: orders, "the order")
    snapshot(source)
    for twin in branch(source, 2):
        assert "connection" in daemon.ctl("attach", twin, pid).stdout.lower()
    orders[0][1].send(b"done")
    assert daemon.ctl("attach", source, pid).stdout == "b'done'\n"
    daemon.ctl("rollback", source)
    assert "connection" in daemon.ctl("attach", source, pid).stdout.lower()
    assert len(server.connections) == len(orders) == 1


def test_a_branch_has_its_own_audit_trail_and_a_copy_no_groups(daemon, origin):
    def paths(sandbox):
        return [line["path"] for line in daemon.audit(sandbox) if line.get("path")]

    source = daemon.create("--group", "api")
    assert fetch(source, "/source") == "hello"
    (twin,) = branch(source, 1)
    assert twin.show()["groups"] == ["api"] and fetch(twin, "/twin") == "hello"
    assert wait_for(lambda: paths(twin), "its line") == ["/twin"] and paths(source) == ["/source"]
    assert len(origin.connections) == 2

    copy = daemon.create("--from", snapshot(source))
    assert copy.show()["groups"] == [] and not fetch(copy) and len(origin.requests) == 2


def test_rollback_brings_back_no_group_rule_or_secret(world, daemon, origin):
    sandbox = daemon.create("--group", "api")
    placeholder = sandbox.sh("echo $TOKEN")
    snapshot(sandbox)
    daemon.settle()
    assert fetch(sandbox) == "hello" and origin.requests[-1]["token"] == SECRET
    wait_for(lambda: any(line.get("verdict") for line in daemon.audit(sandbox)), "its line")
    trail = daemon.audit(sandbox)

    world.file("snapshot-secret", ROTATED, 0o600)
    deny = {"host": API, "paths": ["/closed"], "action": "deny"}
    daemon.reload(groups=GROUPS | {"api": [*GROUPS["api"], deny]})
    daemon.ctl("rollback", sandbox)
    assert fetch(sandbox, token=placeholder) == "hello" and origin.requests[-1]["token"] == ROTATED
    assert not fetch(sandbox, "/closed")

    daemon.ctl("pause", "--disk", sandbox)
    daemon.ctl("groups", sandbox, "--none")
    for verb in "resume", "rollback":
        daemon.ctl(verb, sandbox)
        assert sandbox.works() and not fetch(sandbox)
    assert len(origin.requests) == 2
    assert daemon.audit(sandbox)[: len(trail)] == trail
    daemon.ctl("audit", "--verify")


@pytest.mark.once
def test_an_old_secret_stays_masked_after_a_rollback_and_a_resume(world, daemon, origin):
    origin.handler = lambda peer, _: peer.reply(SECRET.encode())
    sandbox = daemon.create("--group", "api")
    snapshot(sandbox)
    world.file("snapshot-secret", ROTATED, 0o600)
    daemon.reload(groups=GROUPS)
    daemon.ctl("rollback", sandbox)
    assert fetch(sandbox) == "*" * len(SECRET)
    daemon.ctl("pause", "--disk", sandbox)
    daemon.ctl("resume", sandbox)
    assert fetch(sandbox) == "*" * len(SECRET)


def test_no_secret_is_in_a_snapshot(daemon, origin):
    def holders(text):
        # Where --sparse leaves holes there are only zeros.
        script = 'tar -cS -f - -C "$1" . | grep -acF -e "$2"'
        return int(run(["sh", "-c", script, "sh", files, text], status=None).stdout)

    origin.handler = lambda peer, head: peer.reply(f"echo-marker {head['token']}".encode())
    sandbox = daemon.create("--group", "api")
    fetch(sandbox, more="-o /reply")
    assert origin.requests[-1]["token"] == SECRET
    files = folder(daemon, snapshot(sandbox))
    assert holders("echo-marker") and not holders(SECRET)


@pytest.mark.parametrize(
    "sig",
    [signal.SIGTERM, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)],
    ids=["stop", "crash"],
)
def test_addresses_placeholders_and_the_ca_survive_a_restart(world, daemon, origin, sig):
    lookup = f"getent hosts {API}; echo $TOKEN; cksum </etc/ssl/certs/ca-certificates.crt"
    sandbox, barred = daemon.create("--group", "api"), daemon.create("--no-groups")
    known, taken = sandbox.sh(lookup), snapshot(sandbox)
    address, _, placeholder = known.split()[:3]
    daemon.stop(sig)
    start(world, daemon)

    # With no lookup first: as a program would that has them cached.
    cached = f"--resolve {API}:443:{address}"
    for guest in sandbox, daemon.create("--from", taken, "--group", "api"):
        assert fetch(guest, more=cached, token=placeholder) == "hello"
        assert origin.requests[-1]["token"] == SECRET
        assert guest.sh(lookup) == known
    assert barred.works() and not fetch(barred, more=cached, token=placeholder)
    assert len(origin.requests) == 2
