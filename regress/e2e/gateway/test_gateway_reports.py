"""What the gateway reports as a write, and what it offers for approval."""

import gzip

import pytest

from gateway_fixtures import API, rule
from gateway_origin import Peer
from gateway_rig import UPLINK_ASK, UPLINK_WRITE
from gateway_world import ORIGIN
from harness import MIB, wait_for

pytestmark = pytest.mark.usefixtures("rig")

FETCH, PUSH = "/a.git/git-upload-pack", "/a.git/git-receive-pack"
GIT = "Content-Type: application/x-git-upload-pack-request"
GZIP = "Content-Encoding: gzip"
ID = "1" * 40


def packet(text):
    return b"%04x%s" % (len(text) + 4, text.encode())


WANT = packet(f"want {ID}\n") + b"0000" + packet("done\n")
COMMANDS = packet(f"{'0' * 40} {ID} refs/heads/a\0report-status") + b"0000"


def post(guest, target, body, *fields, more=0, host=API):
    """more is how much of the body is still to be sent."""
    peer = Peer(guest.tls(host))
    lines = f"POST {target} HTTP/1.1", f"Host: {host}", f"Content-Length: {len(body) + more}"
    peer.send("\r\n".join([*lines, *fields, "", ""]).encode() + body)
    return peer


def asked(guest, count):
    return wait_for(lambda: guest.reported(UPLINK_ASK)[count - 1 :], "a request to wait")[0]


def test_only_a_real_fetch_is_a_read(allow, origin):
    guest = allow(rule())
    reads = [
        (WANT, GIT),
        (b"0000", GIT),
        (packet("command=ls-refs\n") + b"0000", GIT),
        (gzip.compress(WANT), GIT, GZIP),
    ]
    writes = [
        (WANT,),
        (WANT, "Content-Type: application/json"),
        (WANT, GIT, GIT),
        (WANT, GIT, "Content-Encoding: br"),
        (WANT, GIT, GZIP),
        (b"", GIT),
        (b'{"a": "0032want and more"}', GIT),
        (b'0000{"a": 1}', GIT),
        (gzip.compress(b'{"a": "0032want and more"}'), GIT, GZIP),
    ]
    for number, (body, *fields) in enumerate(reads + writes):
        assert post(guest, f"/{number}{FETCH}", body, *fields).read().status == 200
        assert origin.requests[-1].body == body
    wait_for(lambda: len(guest.reported(UPLINK_WRITE)) >= len(writes), "the reports")
    for number, report in enumerate(guest.reported(UPLINK_WRITE), len(reads)):
        assert f"/{number}{FETCH}".encode() in report.body


def test_a_push_that_cannot_be_read_is_not_offered(allow, origin):
    guest = allow(rule(action="ask"))
    kind = "Content-Type: application/x-git-receive-pack-request"
    for target, body, *fields in (
        (PUSH, b"0000" + COMMANDS),
        (PUSH, COMMANDS, "Content-Encoding: br"),
        ("/rpc", COMMANDS[:-4], kind),
    ):
        reply = post(guest, target, body, *fields).read()
        assert reply.status == 403 and b"cannot be shown for approval" in reply.body
    waiting = post(guest, "/rpc", COMMANDS, kind)
    ask = asked(guest, 1)
    assert b"refs/heads/a" in ask.body and origin.connections == []
    guest.approve(ask)
    assert waiting.read().status == 200


@pytest.mark.slow
def test_an_approved_push_needs_no_more_room(allow, origin):
    guest = allow(rule(), rule(methods=["POST"], action="ask"))
    pack, line = bytes(24 << 10), packet(f"shallow {ID}")
    waiting = post(guest, PUSH, COMMANDS + b"PACK", more=len(pack))
    ask = asked(guest, 1)

    # Each of these is charged its body and thrice its list, which leaves less than the pack.
    room, others = 64 * MIB - 4096, []
    while room > len(pack) // 2:
        text = line * (min(room // 3 * 99 // 100, 7 * MIB) // len(line)) + COMMANDS
        others.append(post(guest, PUSH, body := gzip.compress(text), GZIP))
        asked(guest, 1 + len(others))
        room -= len(body) + 3 * len(text)
    waiting.send(pack)
    assert guest.status(f"https://{API}/") == 200
    guest.approve(ask)
    assert waiting.read().status == 200 and origin.requests[-1].body.endswith(b"PACK" + pack)


def test_a_method_in_the_query_is_judged(allow, origin):
    guest = allow(
        rule(), rule(methods=["DELETE"], action="ask"), rule(methods=["PUT"], action="deny")
    )
    for target, *fields in (
        ("/a?_method=DELETE",),
        ("/a?_method=put",),
        ("/a", "X-Original-URL: /a?_method=DELETE"),
        ("/a?_method=PATCH", "X-Original-URL: /b"),
    ):
        assert b"falls under other rules" in post(guest, target, b"", *fields).read().body
    assert origin.connections == []
    assert post(guest, "/a?_method=PATCH", b"").read().status == 200


def test_the_log_keeps_the_approver(allow, origin):
    gone = "absent.example.test"
    guest = allow(
        rule(gone, action="ask"),
        rule(action="ask", networks=[ORIGIN]),
        upstream={"internal_networks": [ORIGIN]},
    )
    for number, (host, status) in enumerate([(gone, 502), (API, 200)], 1):
        waiting = post(guest, "/a", b"", host=host)
        guest.approve(asked(guest, number))
        assert waiting.read().status == status
    assert guest.logged(host=gone, method="POST")["reason"].startswith("approved by root; ")
    guest.logged(host=API, reason="approved by root; a rule allows this internal address")
