"""HTTP through the gateway: what must get across, and what must not."""

import hashlib
import os
import socket
import threading
import time

import pytest

from gateway_fixtures import API, KEY, TOKEN, URL, rule
from gateway_guest import PATIENCE
from gateway_origin import ASK_UPGRADE, UPGRADE, Peer, frame
from gateway_world import DECOY
from harness import KIB, MIB, SANITIZED, wait_for

BEARER = f"Bearer {TOKEN}"
EXPECT = {"Host": API, "Content-Length": 4, "Expect": "100-continue"}
versions = pytest.mark.parametrize("version", ["--http1.1", "--http2"])


@pytest.fixture
def guest(allow):
    return allow(rule(ports=[80, 443], credential="token"))


@pytest.fixture
def client(guest):
    return Peer(guest.tls(API))


def test_a_websocket_keeps_the_bytes_that_came_with_its_handshake(client, origin):
    early = b"\x81\x82\0\0\0\0hi"

    def upgrade(peer, request):
        peer.send_head("HTTP/1.1 101 Switching Protocols", UPGRADE, frame(0x81, b"first"))
        peer.send(frame(0x82, peer.exactly(len(early))))
        return True

    origin.handler = upgrade
    extensions = {"Sec-WebSocket-Extensions": "permessage-deflate"}
    client.send_head("GET / HTTP/1.1", {"Host": API} | ASK_UPGRADE | extensions, early)
    assert client.head().status == 101
    assert client.rest() == frame(0x81, b"first") + frame(0x82, early)
    assert origin.requests[0]["authorization"] == BEARER
    assert not origin.requests[0]["sec-websocket-extensions"]


def test_a_refused_upgrade_opens_no_tunnel(allow, origin):
    client = Peer(allow(rule(paths=["/socket"])).tls(API))
    assert client.get(API, "/socket", ASK_UPGRADE).status == 200
    assert client.get(API, "/other", ASK_UPGRADE).status == 403
    assert [request.target for request in origin.requests] == ["/socket"]


@pytest.mark.parametrize(
    "asked", [{}, *({"Connection": "Upgrade", "Upgrade": to} for to in ("h2c", "TLS/1.2"))]
)
def test_only_websocket_may_be_switched_to(client, origin, asked):
    switch = {"Connection": "Upgrade", "Upgrade": asked.get("Upgrade", "websocket")}
    origin.handler = lambda peer, _: peer.send_head("HTTP/1.1 101 OK", switch, b"raw")
    assert client.get(API, "/", asked).status == 502
    assert not origin.requests[0]["upgrade"]


def test_other_upgrades_are_refused_with_the_reason(guest, client, origin):
    for protocols in "SPDY/3.1", "tcp", "h2c, tcp", "websocket, tcp", "TLS/1.2, tcp", "TLSX":
        reply = client.get(API, "/exec", {"Connection": "Upgrade", "Upgrade": protocols})
        assert reply.status == 403 and b"a tls or tcp rule" in reply.body
    assert "WebSocket" in guest.logged(host=API, path="/exec", verdict="deny")["reason"]
    assert not origin.connections


def test_an_upgrade_that_clients_offer_unasked_is_dropped(guest, serve):
    for origin, connection in (serve(80), guest.connect(API, 80)), (serve(), guest.tls(API)):
        client = Peer(connection)
        for offer in "H2C", "TLS/1.2", "tls/1.0, h2c", "TLS":
            asked = {"Connection": "Upgrade", "Upgrade": offer}
            assert client.get(API, "/", asked).body == b"hello"
            assert not origin.requests[-1]["upgrade"]


def test_a_stream_has_no_deadline_but_may_not_be_silent_for_ever(allow, origin):
    def drip(peer, request):
        peer.begin_chunks()
        # The filter holds all of this back, and still it is not silence.
        for byte in KEY[:12].encode():
            peer.chunk(bytes([byte]))
            time.sleep(0.25)
        peer.chunk(b"\n")
        peer.rest()

    origin.handler = drip
    guest = allow(rule(credential="key"), upstream={"idle_timeout": "2s"})
    done = guest.curl(URL, status=None)
    assert done.stdout == KEY[:12] + "\n"
    assert done.returncode not in (0, 28), "it is cut, and not by curl's own limit"


@pytest.mark.slow
def test_a_stream_may_be_silent_for_over_ten_minutes(guest, origin):
    def pause(peer, request):
        peer.begin_chunks()
        time.sleep(11 * 60)
        peer.chunk(b"at last")
        peer.chunk(b"")

    origin.handler = pause
    curls = [guest.spawn("curl", "-sS", version, URL) for version in ("--http1.1", "--http2")]
    assert [curl.communicate() for curl in curls] == [(b"at last", b"")] * 2


def until_stalled(sock):
    """Send until the far end stops taking it, and say how much went."""
    sent, piece = 0, b"x" * 16 * KIB
    sock.settimeout(0.7)
    try:
        while sent < 256 * MIB:
            sent += sock.send(piece)
    except TimeoutError:
        pass
    return sent


def assert_small(guest):
    for role in ("edge", "uplink") * (not SANITIZED):
        assert guest.process(role).memory("Anonymous") < 8 * MIB, role


@versions
def test_a_slow_reader_slows_the_server(guest, origin, version):
    sent = []

    def flood(peer, request):
        peer.send_head("HTTP/1.1 200 OK", {"Content-Length": 5 << 30})
        sent.append(until_stalled(peer.sock))
        peer.sock.settimeout(PATIENCE)
        peer.rest()

    origin.handler = flood
    curl = guest.spawn("curl", "-si", version, URL)
    wait_for(lambda: sent, "the server to stall")
    assert sent[0] < 64 * MIB
    assert_small(guest)
    assert b"content-length: 5368709120" in curl.stdout.read(sent[0] // 2).lower()


def test_a_slow_server_slows_the_guest(guest, client, origin):
    done = threading.Event()
    origin.reads_bodies, origin.handler = False, lambda *_: done.wait(PATIENCE)
    client.send_head("PUT / HTTP/1.1", {"Host": API, "Content-Length": 5 << 30})
    wait_for(lambda: origin.requests, "the request")
    assert until_stalled(client.sock) < 64 * MIB
    assert_small(guest)
    done.set()


@versions
def test_megabytes_cross_unchanged_each_way(guest, origin, version):
    origin.handler = lambda peer, request: peer.reply(request.body)
    body = os.urandom(12 * MIB)
    echoed = guest.curl(version, "--data-binary", "@-", URL, input=body).stdout
    assert hashlib.sha256(echoed).digest() == hashlib.sha256(body).digest()


def test_heads_of_64_kib_pass_and_endless_ones_are_refused(client, origin):
    long = {f"x-{n}": "v" * 8 * KIB for n in range(8)}
    origin.handler = lambda peer, _: peer.reply(b"", long)
    assert long.items() <= dict(client.get(API, "/", long).fields).items()
    assert long.items() <= dict(origin.requests[0].fields).items()
    client.send("GET / HTTP/1.1\r\nx: ".ljust(80 * KIB, "v"))
    assert client.read().status == 431


def test_one_continue_comes_before_the_body(client, origin):
    def eager(peer, request):
        peer.send_head("HTTP/1.1 100 Continue")
        peer.reply(peer.read(request).body)

    origin.reads_bodies, origin.handler = False, eager
    for _ in range(2):
        client.send_head("PUT / HTTP/1.1", EXPECT)
        assert client.head().status == 100
        client.send("body")
        assert (reply := client.read()).status == 200 and reply.body == b"body"
    assert [request["expect"] for request in origin.requests] == ["100-continue"] * 2
    assert len(origin.connections) == 1


@pytest.mark.parametrize("early", [b"", b"body"], ids=["waiting", "hasty"])
def test_a_server_that_refuses_an_upload_is_sent_none_of_it(client, origin, early):
    def refuse(peer, request):
        peer.reply(b"no", status="413 Too Large")
        rest.append(peer.rest())

    rest = []
    origin.reads_bodies, origin.handler = False, refuse
    client.send_head("PUT / HTTP/1.1", EXPECT, early)
    assert client.read().status == 413
    assert wait_for(lambda: rest, "the connection to end", PATIENCE) == [b""]


def test_a_server_may_accept_an_upload_without_a_continue(client, origin):
    def echo(peer, request):
        peer.send_head("HTTP/1.1 200 OK", {"Content-Length": 4})
        peer.send(peer.read(request).body)

    origin.reads_bodies, origin.handler = False, echo
    client.send_head("PUT / HTTP/1.1", EXPECT)
    assert client.head().status == 100
    client.send("body")
    assert client.read().body == b"body"


def test_a_denied_upload_is_not_asked_for(allow):
    client = Peer(allow(rule(methods=["GET"])).tls(API))
    client.send_head("PUT / HTTP/1.1", EXPECT)
    assert client.read().status == 403


def test_early_hints_are_passed_on(client, origin):
    def hint(peer, request):
        peer.send_head("HTTP/1.1 103 Early Hints", {"Link": f"<{TOKEN}>"})
        peer.reply(b"page")

    origin.handler = hint
    assert client.get(API)["link"] == f"<{'*' * len(TOKEN)}>"
    assert client.read().body == b"page"


@versions
def test_an_upload_keeps_its_length_or_its_chunks(guest, origin, version):
    guest.sh(f"""
        head -c 100000 /dev/zero >file
        curl -sSf {version} -T file {URL}/sized
        curl -sSf {version} -T - {URL}/chunked <file
        curl -sSf {version} -d '' {URL}/empty""")
    assert [
        (r["content-length"], r["transfer-encoding"], len(r.body)) for r in origin.requests
    ] == [
        ("100000", None, 100000),
        (None, "chunked", 100000),
        ("0", None, 0),
    ]


def test_trailers_cross_both_ways(client, origin):
    def answer(peer, request):
        peer.begin_chunks()
        peer.send("2\r\nok\r\n0\r\nSum: 2\r\n\r\n")

    origin.handler = answer
    head = {"Host": API, "Transfer-Encoding": "chunked", "TE": "trailers"}
    body = b"1;note=x\r\na\r\n0\r\nSum: 1\r\nAuthorization: mine\r\nHost: other\r\n\r\n"
    client.send_head("POST / HTTP/1.1", head, body)
    assert client.read().trailers == [("sum", "2")]
    assert origin.requests[0].trailers == [("sum", "1")]
    assert origin.requests[0]["te"] == "trailers"


@pytest.mark.parametrize(
    ("method", "status"), [("HEAD", "200 OK"), ("GET", "204 None"), ("GET", "304 Same")]
)
def test_a_reply_with_no_body_is_not_waited_on(client, origin, method, status):
    sized = {} if "204" in status else {"Content-Length": 9}
    origin.handler = lambda peer, _: peer.send_head(f"HTTP/1.1 {status}", sized)
    for _ in range(2):
        client.send_head(f"{method} / HTTP/1.1", {"Host": API})
        assert (reply := client.head()).line == f"HTTP/1.1 {status}"
        assert reply["content-length"] == (None if "204" in status else "9")
    assert len(origin.connections) == 1


def test_http_1_0_works_on_either_side(guest, serve):
    server = serve(80)
    server.handler = lambda peer, _: peer.send("HTTP/1.0 200 OK\r\n\r\nto the end") or True
    for version in "--http1.0", "--http1.1":
        assert guest.curl(version, f"http://{API}").stdout == "to the end"


def test_a_guest_that_half_closes_gets_its_answer(guest, serve):
    serve(80)
    client = Peer(guest.connect(API, 80))
    client.send_head("GET / HTTP/1.1", {"Host": API})
    client.sock.shutdown(socket.SHUT_WR)
    assert client.read().body == b"hello"
    assert client.rest() == b""


def test_an_answer_may_come_before_the_upload_ends(guest, origin):
    def refuse(peer, request):
        peer.reply(b"too much", status="413 Too Large")
        return peer.rest() is not None

    origin.reads_bodies, origin.handler = False, refuse
    for version in "--http1.1", "--http2":
        done = guest.curl(version, "--data-binary", "@-", URL, input=bytes(8 * MIB))
        assert done.stdout == b"too much"


@pytest.mark.parametrize(
    ("rest", "reset"),
    [
        ("Content-Length: 9\r\n\r\npart\n", False),
        ("Transfer-Encoding: chunked\r\n\r\n5\r\npart\n\r\n", False),
        ("Transfer-Encoding: chunked\r\n\r\n5\r\npart\n\r\nzz\r\n", False),
        ("\r\npart\n", True),
    ],
    ids=["sized", "chunked", "garbled", "reset"],
)
def test_a_cut_body_is_delivered_and_does_not_look_whole(guest, origin, rest, reset):
    def cut(peer, request):
        peer.send(f"HTTP/1.1 200 OK\r\n{rest}")
        return peer.reset() if reset else True

    origin.handler = cut
    done = guest.curl("--http1.1", URL, status=None)
    assert done.stdout == "part\n" and done.returncode not in (0, 28)


def test_a_stale_connection_is_replaced_but_no_post_is_repeated(client, origin):
    def once(peer):
        origin.requests.append(peer.read())
        peer.reply(b"fresh")
        origin.requests.append(peer.read())

    origin.talk = once
    assert [client.get(API).body for _ in range(2)] == [b"fresh"] * 2
    client.send_head("POST / HTTP/1.1", {"Host": API, "Content-Length": 0})
    assert client.read().status == 502
    assert [request.line.split()[0] for request in origin.requests] == ["GET"] * 3 + ["POST"]


@versions
def test_paths_and_queries_go_byte_for_byte(allow, origin, version):
    targets = "/@scope%2fname", "/a//b/%7e%7E?Sig=a%2Bb+c%3d&x=&&y", "/a/./b;v=1?", "/a%20b/%zz"
    guest = allow(rule(paths=["/@scope*", "/a*"]))
    for target in targets:
        # In a URL, some versions of curl drop an empty query.
        guest.curl(version, "-f", "--request-target", target, URL)
    assert tuple(request.target for request in origin.requests) == targets


def test_a_redirect_is_the_guests_to_follow_and_is_judged_afresh(allow, serve, origin):
    decoy = serve(address=DECOY)
    origin.handler = lambda peer, request: peer.reply(
        b"", {"Location": f"https://{request.target[1:]}.example.test/?sig=a%2B"}, "302 Found"
    )
    guest = allow(rule(credential="token"), rule("decoy.example.test"))
    assert guest.status(f"{URL}/decoy") == 302 and not decoy.connections
    assert guest.curl("-L", f"{URL}/decoy").stdout == "hello"
    assert (decoy.requests[0].target, decoy.requests[0]["authorization"]) == ("/?sig=a%2B", None)
    guest.curl("-L", f"{URL}/elsewhere", status=6)


def test_a_proxy_that_the_guest_sets_is_refused_with_advice(allow, serve, origin):
    proxy = serve(3128)
    guest = allow(rule("*.example.test", ports=[80, 443, 3128]))
    for line in f"CONNECT {API}:443", f"GET http://{API}/", f"GET https://{API}:3128/":
        client = Peer(guest.connect("gate.example.test", 3128))
        client.send_head(f"{line} HTTP/1.1", {"Host": API + ":3128" * ("3128" in line)})
        assert (reply := client.read()).status == 403 and b"unset" in reply.body
    assert not proxy.connections and not origin.connections


@versions
@pytest.mark.parametrize(
    ("url", "status", "error", "why"),
    [
        (f"{URL}/other", 403, "http_request_denied", "no rule allows this method and path"),
        (f"{URL}/open", 502, "connection_refused", "cannot connect to the server"),
        ("https://absent.example.test/open", 502, "dns_error", "the name has no address"),
        ("https://internal.example.test/open", 403, "destination_ip_prohibited", "internal"),
    ],
    ids=["denied", "closed", "absent", "internal"],
)
def test_a_failure_names_its_cause(allow, version, url, status, error, why):
    reply = allow(rule("*.example.test", paths=["/open"])).curl(version, "-i", url).stdout
    head, body = reply.lower().split("\n\n")
    assert f" {status}" in head.splitlines()[0]
    assert f"proxy-status: spaced; error={error}; details=" in head
    assert why in body


SMUGGLED = f"GET /smuggled HTTP/1.1\r\nHost: {API}\r\n\r\n"
AMBIGUOUS = [
    "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "Content-Length: 0\r\nContent-Length: 44\r\n\r\n",
    "Content-Length: +0\r\n\r\n",
    "Content-Length : 0\r\n\r\n",
    "Transfer-Encoding: identity, chunked\r\n\r\n0\r\n\r\n",
    "Transfer-Encoding: chunked\r\n\r\n0x0\r\n\r\n",
    "Transfer-Encoding: chunked\r\n\r\n10000000000000000\r\n\r\n",
    "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n",
    "Transfer-Encoding: chunked\r\n\r\n0\n\r\n",
    "A: b\nC: d\r\n\r\n",
    "A: b\rC: d\r\n\r\n",
    "A: b\0\r\n\r\n",
    "A: b\r\n folded\r\n\r\n",
    "Host: other.example.test\r\n\r\n",
]


def test_ambiguous_requests_are_refused_and_end_the_connection(guest, origin):
    for rest in AMBIGUOUS:
        client = Peer(guest.tls(API))
        client.send(f"POST / HTTP/1.1\r\nHost: {API}\r\n{rest}{SMUGGLED}")
        assert client.read().status == 400, rest
        assert client.rest() == b"", rest
    assert "/smuggled" not in [request.target for request in origin.requests]
    guest.logged(verdict="deny", reason="the body is both sized and chunked")


def test_ambiguous_replies_are_refused(client, origin):
    for rest in AMBIGUOUS[:5] + AMBIGUOUS[9:13]:
        origin.handler = lambda peer, _, rest=rest: peer.send(f"HTTP/1.1 200 OK\r\n{rest}")
        assert client.get(API).status == 502, rest


def test_a_servers_surplus_is_not_taken_for_the_next_answer(client, origin):
    forged = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"
    origin.handler = lambda peer, _: peer.reply(b"real" + forged, {"Content-Length": 4})
    assert [client.get(API).body for _ in range(3)] == [b"real"] * 3


def test_each_pipelined_request_is_judged_injected_and_logged(allow, origin):
    guest = allow(rule(paths=["/mine"], credential="token"), rule(paths=["/open"]))
    client, paths = Peer(guest.tls(API)), ["/mine", "/open", "/shut", "/mine"]
    client.send("".join(f"GET {path} HTTP/1.1\r\nHost: {API}\r\n\r\n" for path in paths))
    assert [client.read().status for _ in paths] == [200, 200, 403, 200]
    assert [request["authorization"] for request in origin.requests] == [BEARER, None, BEARER]
    assert len(origin.connections) == 1

    def logged():
        return [event["path"] for event in guest.events() if event["protocol"] == "https"]

    wait_for(lambda: logged() == paths, "a line for each", PATIENCE)


def test_no_spelling_or_override_escapes_a_path_rule(allow, origin):
    denied = rule(paths=["/repo/keys*"], action="deny")
    client = Peer(allow(rule(paths=["/a", "/repo/*"], methods=["GET"]), denied).tls(API))
    escapes = "../b", "%2e%2e/b", "..%2fb", "..;/b", "x/../keys", "/keys", "%6beys", "KEYS", "..\\b"
    for target in "/ab", "/a/", *(f"/repo/{escape}" for escape in escapes):
        assert client.get(API, target).status == 403, target
    for name, value in (
        ("X-HTTP-Method-Override", "DELETE"),
        ("X-Original-URL", "/repo/keys"),
        ("X-Rewrite-URL", "/b"),
    ):
        assert client.get(API, "/a", {name: value}).status == 403, name
    assert not origin.requests
    assert client.get(API, "/a?/../b", {"X-Original-URL": "/repo/x"}).status == 200
