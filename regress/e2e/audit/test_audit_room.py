"""An audit log on a file system of 2 MiB, which no sandbox may fill for the others."""

import contextlib
import json

import pytest

from gateway_fixtures import API, rule
from gateway_guest import PATIENCE
from gateway_origin import Peer
from gateway_rig import Rig
from gateway_whole import Whole
from harness import KIB, wait_for
from roles import pack, tmpfs

pytestmark = pytest.mark.sanitized

AUDIT_EVENT = 16

RETRY = f"""
import http.client, itertools
server = http.client.HTTPConnection("{API}")
for n in itertools.count():
    server.request("GET", f"/shut/{{n}}" + "/long" * 50)
    body = (reply := server.getresponse()).read()
    if reply.status != 403:
        print(reply.status, body.decode())
        break
"""


@pytest.fixture
def disk(rig: Rig, tmp_path):
    """The rig's log is there for one test."""
    usual = rig.audit_log

    def move_log(path):
        rig.audit_log = path
        rig.reopen_log()
        wait_for(lambda: str(path) in rig.audit.process.descriptors().values(), "the new log")

    with tmpfs(tmp_path / "disk", "size=2m") as folder:
        move_log(folder / "audit.jsonl")
        yield folder
        move_log(usual)


@pytest.fixture
def guests(disk, allow, rig, serve):
    """A flooder and its neighbour."""
    serve(80)
    flooder = allow(rule(ports=[80], paths=["/open/*"]))
    with contextlib.closing(rig.create("main")) as neighbour:
        yield flooder, neighbour


def connect(guest):
    return Peer(guest.connect(API, 80))


def ask(client, paths):
    client.send("".join(f"GET {path} HTTP/1.1\r\nHost: {API}\r\n\r\n" for path in paths))
    return [client.read() for _ in paths]


def flood(guest, form):
    """Ask until it is throttled.  Returns every reply."""
    client, replies = connect(guest), []
    for n in range(0, 20000, 100):
        replies += ask(client, [form.format(n + i) for i in range(100)])
        if replies[-1].status == 503:
            break
    return replies


def works(guest):
    return connect(guest).get(API, "/open/one").status == 200


def requests(guest, verdict):
    """As the manual says to count them."""
    lines = (e for e in guest.events() if e.get("verdict") == verdict)
    return sum(e.get("count", 1) for e in lines if e["protocol"] != "dns")


def engine_events_fit(rig, count=1000):
    rig.audit.engine.sock.sendall(pack(AUDIT_EVENT, b'{"event":"destroy"}') * count)
    wait_for(lambda: rig.audit_log.read_text().count('"destroy"') == count, "them", PATIENCE)


def test_repeats_are_counted_under_their_own_fields(guests, rig):
    flooder, neighbour = guests
    client = connect(flooder)
    for _ in range(15):
        assert {reply.status for reply in ask(client, ["/shut", "/locked"] * 50)} == {403}
    assert works(flooder) and works(neighbour)
    wait_for(lambda: requests(flooder, "deny") == 1500, "the counts", PATIENCE)
    for path in "/shut", "/locked":
        lines = [e for e in flooder.events() if e.get("path") == path]
        assert sum(e.get("count", 1) for e in lines) == 750
        assert {(e["host"], e["reason"]) for e in lines} == {(API, lines[0]["reason"])}
    assert rig.audit_log.stat().st_size < 64 * KIB


@pytest.mark.parametrize("form", ["/shut/{}", "/open/{}", "/open/same"])
def test_only_the_flooder_is_stopped_and_every_decision_counts(guests, rig, form):
    flooder, neighbour = guests
    replies = flood(flooder, form)
    assert replies[-1].status == 503 and b"this sandbox has used its share" in replies[-1].body
    assert works(neighbour)
    assert "used its share" in flooder.logged(event="throttle")["reason"]
    assert f"sandbox {flooder.id} has no egress" in rig.log()

    size, client = rig.audit_log.stat().st_size, connect(flooder)
    for n in range(10):
        replies += ask(client, [f"/open/{n}/{i}" for i in range(100)])
    assert rig.audit_log.stat().st_size - size < 8 * KIB

    # A new gateway logs the old one's counts, and has no new share.
    flooder.crash("uplink")
    allowed = sum(reply.status == 200 for reply in replies)
    wait_for(lambda: requests(flooder, "deny") == len(replies) - allowed, "the counts", PATIENCE)
    listed = [e for e in flooder.events() if e.get("verdict") == "allow" and "path" in e]
    assert len(listed) == allowed
    assert not works(flooder) and works(neighbour)
    engine_events_fit(rig)


@pytest.mark.parametrize("remedy", ["space", "rotation"])
def test_the_flooder_goes_on_when_there_is_room(guests, rig, disk, remedy):
    flooder, neighbour = guests
    (filler := disk / "filler").write_bytes(bytes(1200 * KIB))
    assert flood(flooder, "/shut/{}")[-1].status == 503 and works(neighbour)
    if remedy == "space":
        filler.unlink()
    else:
        rig.audit_log.rename(disk / "audit.jsonl.1")
        rig.reopen_log()
    flooder.logged(event="unthrottle")
    assert works(flooder)


def test_refusals_cannot_fill_the_disk(guests, rig):
    refusal = json.dumps({"event": "refuse", "reason": "x" * 1000}).encode()
    rig.audit.engine.sock.sendall(pack(AUDIT_EVENT, refusal) * 3000)
    engine_events_fit(rig)
    assert works(guests[1])

    def refusals():
        lines = map(json.loads, rig.audit_log.read_text().rpartition("\n")[0].splitlines())
        return sum(e.get("suppressed", 1) for e in lines if e["event"] == "refuse")

    wait_for(lambda: refusals() == 3000, "the count", PATIENCE)


@pytest.mark.slow
def test_real_guests_and_their_lifecycle(world, serve, new_daemon, tmp_path):
    serve(80)
    with tmpfs(tmp_path / "disk", "size=2m") as disk:
        groups = {"main": [rule(ports=[80], paths=["/open/*"])]}
        daemon = new_daemon(start=False, audit_log=disk / "audit.jsonl", groups=groups)
        whole = Whole(world, daemon)
        flooder, neighbour = whole.create("main"), whole.create("main")
        said = flooder.python(RETRY)
        assert said.startswith("503") and "has used its share" in said
        assert neighbour.status(f"http://{API}/open/one") == 200
        assert daemon.json("metrics")["spaced_audit_throttled"]["value"] == 1

        daemon.ctl("pause", "--disk", flooder.sandbox)
        daemon.ctl("resume", flooder.sandbox)
        assert flooder.status(f"http://{API}/open/one") == 503
        assert whole.create("main").status(f"http://{API}/open/one") == 200
        flooder.sandbox.destroy()
        assert "destroy" in [line["event"] for line in daemon.audit(flooder.sandbox)]
        daemon.ctl("audit", "--verify")
        assert daemon.stop() == 0
