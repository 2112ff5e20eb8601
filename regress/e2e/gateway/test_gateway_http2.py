"""HTTP/2 on both sides of the gateway, frame by frame."""

import socket

import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes

from gateway_fixtures import API, TOKEN, rule
from gateway_guest import PATIENCE
from gateway_origin import Peer
from gateway_world import server_context
from harness import KIB, wait_for

BEARER = f"Bearer {TOKEN}"
EXPECT = "expect", "100-continue"
UNKNOWN_CODE = 0x746F6B2D


class Session:
    """One end of a connection, which sends whatever it is told to."""

    def __init__(self, sock, client_side=True):
        lax = dict.fromkeys(("validate_outbound_headers", "normalize_outbound_headers"), False)
        self.sock = sock
        self.h2 = H2Connection(H2Configuration(client_side, "latin-1", **lax))
        self.h2.initiate_connection()
        self.h2.decoder.max_header_list_size = 128 * KIB
        self.backlog = []

    def next(self, *kinds):
        while True:
            while not self.backlog:
                self.sock.sendall(self.h2.data_to_send())
                if not (data := self.sock.recv(65536)):
                    raise EOFError
                self.backlog = self.h2.receive_data(data)
            if isinstance(event := self.backlog.pop(0), kinds):
                return event

    def request(self, path="/", *fields, authority=API, method="GET", end=True):
        stream = self.h2.get_next_available_stream_id()
        head = {":method": method, ":scheme": "https", ":authority": authority, ":path": path}
        self.h2.send_headers(stream, [*head.items(), *fields], end)
        return stream

    def status(self):
        """Of the next reply, or None for a reset."""
        event = self.next(events.ResponseReceived, events.StreamReset)
        return int(dict(event.headers)[":status"]) if hasattr(event, "headers") else None


@pytest.fixture
def origin2(serve, world):
    """Its script is given the session and each request."""
    context = server_context(world.cert)
    context.set_alpn_protocols(["h2"])
    server = serve(tls=context)

    def talk(peer):
        session = Session(peer.sock, client_side=False)
        while True:
            request = session.next(events.RequestReceived)
            server.requests.append(dict(request.headers))
            server.script(session, request.stream_id)

    server.talk = talk
    server.script = lambda session, n: session.h2.send_headers(n, [(":status", "200")], True)
    return server


@pytest.fixture
def client(allow):
    return Session(allow(rule(credential="token")).tls(API, "h2"))


def test_each_stream_is_judged_injected_and_logged(allow, origin2):
    guest = allow(rule(paths=["/mine"], credential="token"), rule(paths=["/open"]))
    client = Session(guest.tls(API, "h2"))
    wanted = {client.request(path): path for path in ["/mine", "/open", "/shut"] * 30}
    while wanted:
        reply = client.next(events.ResponseReceived)
        path = wanted.pop(reply.stream_id)
        assert dict(reply.headers)[":status"] == ("403" if path == "/shut" else "200")
    sent = sorted((request[":path"], request.get("authorization")) for request in origin2.requests)
    assert sent == [("/mine", BEARER)] * 30 + [("/open", None)] * 30
    assert len(origin2.connections) == 1
    guest.logged(path="/shut", verdict="deny")


def test_streams_share_out_among_http_1_connections(client, origin):
    for _ in range(8):
        client.request("/", ("cookie", "a=1"), ("cookie", "b=2"))
    assert [client.status() for _ in range(8)] == [200] * 8
    assert [request.all("cookie") for request in origin.requests] == [["a=1; b=2"]] * 8


def test_both_ways_stream_at_once_and_end_with_trailers(client, origin2):
    def echo(session, stream):
        session.h2.send_headers(stream, [(":status", "200")])
        session.h2.send_data(stream, session.next(events.DataReceived).data)
        trailers = session.next(events.TrailersReceived).headers
        session.h2.send_headers(stream, [*trailers, ("seen", TOKEN)], True)

    origin2.script = echo
    stream = client.request("/", ("te", "trailers"), method="POST", end=False)
    assert client.status() == 200
    client.h2.send_data(stream, b"ping\n")
    assert client.next(events.DataReceived).data == b"ping\n"
    client.h2.send_headers(stream, [("sum", "1")], True)
    trailers = dict(client.next(events.TrailersReceived).headers)
    assert trailers == {"sum": "1", "seen": "*" * len(TOKEN)}
    assert origin2.requests[0]["te"] == "trailers"


def test_an_empty_reply_stays_one_frame(client, origin2):
    client.request()
    assert client.next(events.ResponseReceived).stream_ended


def test_heads_of_64_kib_pass(client, origin2):
    long = [(f"x-{n}", "v" * 8 * KIB) for n in range(8)]
    origin2.script = lambda session, n: session.h2.send_headers(
        n, [(":status", "200"), *long], True
    )
    client.request("/", *long)
    assert client.next(events.ResponseReceived).headers[1:] == long
    assert dict(long).items() <= origin2.requests[0].items()
    client.request("/", *long, *long[:3])
    assert client.status() == 431


@pytest.mark.parametrize("status", ["100", "413"])
def test_the_server_answers_an_expectation(client, origin2, status):
    origin2.script = lambda session, n: session.h2.send_headers(n, [(":status", status)])
    client.request("/", EXPECT, method="PUT", end=False)
    first = client.next(events.InformationalResponseReceived, events.ResponseReceived)
    assert first.headers == [(":status", status)]
    assert EXPECT in origin2.requests[0].items()


def test_servers_that_ignore_an_expectation_get_their_bodies(allow, origin2, serve, world):
    def echo(session, stream):
        data = session.next(events.DataReceived).data
        session.h2.send_headers(stream, [(":status", "200")])
        session.h2.send_data(stream, data, True)

    origin2.script = echo
    origin1 = serve(8443, tls=server_context(world.cert))
    origin1.reads_bodies = False
    origin1.handler = lambda peer, request: peer.reply(peer.read(request).body)
    guest = allow(rule(ports=[443, 8443]))
    old = Peer(guest.tls(API, port=8443))
    clients = [Session(guest.tls(API, "h2", port=port)) for port in (443, 8443)]
    old.send_head("PUT / HTTP/1.1", {"Host": API, "Content-Length": 4, "Expect": "100-continue"})
    for client in clients:
        client.request("/", EXPECT, method="PUT", end=False)
        client.sock.sendall(client.h2.data_to_send())
    for client in clients:
        assert client.next(events.InformationalResponseReceived).headers == [(":status", "100")]
        client.h2.send_data(1, b"body", True)
        assert client.next(events.DataReceived).data == b"body"
    assert old.head().status == 100
    old.send("body")
    assert old.read().body == b"body"
    # The server may not have read either body, so neither connection is used again.
    assert old.get(API).status == 200 and len(origin1.connections) == 3


def test_a_guests_reset_reaches_the_server_with_its_code(client, origin2):
    def await_reset(session, stream):
        session.h2.send_headers(stream, [(":status", "200")])
        heard.append(session.next(events.StreamReset).error_code)

    heard, codes = [], [ErrorCodes.CANCEL, ErrorCodes.NO_ERROR, ErrorCodes.PROTOCOL_ERROR]
    origin2.script = await_reset
    for code in *codes, UNKNOWN_CODE:
        stream = client.request()
        assert client.status() == 200
        client.h2.reset_stream(stream, code)
        client.sock.sendall(client.h2.data_to_send())
        wait_for(lambda n=stream // 2: len(heard) > n, "the reset", PATIENCE)
    assert heard == [*codes, ErrorCodes.INTERNAL_ERROR]


@pytest.mark.parametrize("begun", [False, True])
def test_a_servers_reset_reaches_the_guest_with_its_code(client, origin2, begun):
    def reset(session, stream):
        if begun:
            session.h2.send_headers(stream, [(":status", "200")])
            session.h2.send_data(stream, b"part\n")
        session.h2.reset_stream(stream, int(origin2.requests[-1][":path"][1:]))

    origin2.script = reset
    for code in *list(ErrorCodes)[1:], UNKNOWN_CODE:
        client.request(f"/{code:d}", method="POST")
        if begun:
            assert client.next(events.DataReceived).data == b"part\n"
        end = client.next(events.ResponseReceived, events.StreamEnded, events.StreamReset)
        assert end.error_code == (ErrorCodes.INTERNAL_ERROR if code == UNKNOWN_CODE else code)


def test_an_upload_that_a_goaway_left_out_is_refused_so_that_the_guest_can_retry(client, origin2):
    def leave(session, stream):
        size = 0
        while size < 3 * len(piece):
            size += len(session.next(events.DataReceived).data)
        session.h2.close_connection(last_stream_id=0)
        session.sock.sendall(session.h2.data_to_send())
        Peer(session.sock).rest()
        raise EOFError

    # It is more than the gateway keeps for a retry of its own.
    origin2.script, piece = leave, bytes(10 * KIB)
    stream = client.request(method="POST", end=False)
    for _ in range(3):
        client.h2.send_data(stream, piece)
    end = client.next(events.ResponseReceived, events.StreamReset)
    assert end.error_code == ErrorCodes.REFUSED_STREAM


def test_grpc_gives_each_failure_its_own_status(allow, origin2):
    def fail(session, stream):
        how = origin2.requests[-1][":path"].removeprefix("/T/")
        if how in ErrorCodes.__members__:
            session.h2.reset_stream(stream, ErrorCodes[how])
            return
        session.h2.send_headers(stream, [(":status", "200"), ("content-type", "application/grpc")])
        session.h2.send_data(stream, b"\0\0\0\0\3one")
        session.sock.sendall(session.h2.data_to_send())
        socket.socket.shutdown(session.sock, socket.SHUT_WR)
        while socket.socket.recv(session.sock, 65536):
            pass
        raise EOFError

    script = f"""
import grpc, sys
channel = grpc.secure_channel("{API}", grpc.ssl_channel_credentials())
for how in sys.argv[1:]:
    try:
        for message in channel.unary_stream("/T/" + how)(b""):
            print(message.decode())
    except grpc.RpcError as error:
        print(error.code().name)
"""
    origin2.script = fail
    ways = "CANCEL", "ENHANCE_YOUR_CALM", "REFUSED_STREAM", "lost"
    seen = allow(rule(credential="token")).python(script, *ways, timeout=PATIENCE).split()
    assert seen == ["CANCELLED", "RESOURCE_EXHAUSTED", "UNAVAILABLE", "one", "UNAVAILABLE"]


@pytest.mark.parametrize("code", [ErrorCodes.NO_ERROR, ErrorCodes.INTERNAL_ERROR])
def test_a_servers_reset_does_not_look_like_an_end(client, origin2, code):
    def cut(session, stream):
        session.h2.send_headers(stream, [(":status", "200")])
        session.h2.send_data(stream, b"part\n")
        session.h2.reset_stream(stream, code)

    origin2.script = cut
    assert_cut(client)


def test_a_body_that_is_cut_in_http_1_ends_with_a_reset(client, origin):
    origin.handler = lambda peer, _: peer.reply(b"part\n", {"Content-Length": 9}) or True
    assert_cut(client)


def assert_cut(client):
    client.request()
    assert client.next(events.DataReceived).data == b"part\n"
    end = client.next(events.StreamEnded, events.StreamReset)
    assert end.error_code == ErrorCodes.INTERNAL_ERROR


def test_what_a_departing_server_did_not_begin_is_sent_again(client, origin2):
    answer = origin2.script

    def leave(session, stream):
        origin2.script = answer
        session.h2.close_connection(last_stream_id=0)
        session.sock.sendall(session.h2.data_to_send())
        Peer(session.sock).rest()
        raise EOFError

    origin2.script = leave
    client.request(method="POST")
    assert client.status() == 200
    assert len(origin2.connections) == 2


def test_a_server_that_takes_few_streams_gets_more_connections(client, origin2):
    def take_one(session, stream):
        if stream == 1:
            session.h2.send_headers(stream, [(":status", "200")])
        else:
            session.h2.reset_stream(stream, ErrorCodes.REFUSED_STREAM)

    origin2.script = take_one
    for _ in range(8):
        client.request(method="POST")
    assert [client.status() for _ in range(8)] == [200] * 8


def test_a_stalled_stream_holds_up_no_other(client, origin):
    origin.handler = lambda peer, request: peer.reply(bytes(int(request.target[1:])))
    client.h2.increment_flow_control_window(1 << 30)
    client.request("/9000000")
    assert client.status() == 200
    stream = client.request("/5")
    assert client.next(events.StreamEnded).stream_id == stream


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/", [("a", "b\r\nc: d")]),
        ("/", [("a", "b\nc")]),
        ("/", [("a\r\nb", "c")]),
        ("/ HTTP/1.1\r\nX: y", []),
        ("/a b", []),
        ("https://other.example.test/", []),
        ("/", [("transfer-encoding", "chunked")]),
        ("/", [("content-length", "5")]),
        ("/", [("host", "other.example.test")]),
    ],
)
def test_nothing_is_smuggled_into_http_1(client, origin, path, fields):
    client.request(path, *fields)
    assert client.status() in (None, 400, 403)
    client.request("/proper")
    assert client.status() == 200
    assert [request.target for request in origin.requests] == ["/proper"]


def test_a_body_longer_than_its_length_is_not_sent_on(client, origin):
    stream = client.request("/", ("content-length", "1"), method="POST", end=False)
    client.h2.send_data(stream, f"aGET /smuggled HTTP/1.1\r\nHost: {API}\r\n\r\n".encode(), True)
    assert client.status() is None
    assert "/smuggled" not in [request.target for request in origin.requests]


def test_a_connection_serves_one_name(allow, origin2):
    client = Session(allow(rule("*.example.test")).tls(API, "h2"))
    client.request(authority="other.example.test")
    assert client.status() == 403 and not origin2.requests


def test_streams_are_capped_across_a_sandboxs_connections(allow, origin2):
    origin2.script = lambda *_: None
    guest = allow(rule())
    clients = [Session(guest.tls(API, "h2")) for _ in range(12)]
    for client in clients:
        for _ in range(90):
            client.request()
        client.h2.ping(b"all read")
        client.next(events.PingAckReceived)
    guest.logged(verdict="deny", reason="too many streams")
    wait_for(lambda: len(origin2.requests) == 1024, "the others to be sent")


def test_inspected_connections_are_wound_up_once_their_rule_is_a_tunnels(allow, gateway, origin):
    guest = allow(rule())
    old, new = Peer(guest.tls(API)), Session(guest.tls(API, "h2"))
    assert old.get(API)["connection"] is None
    gateway.reload(groups={"main": [rule(protocol="tls")]})

    reply = old.get(API)
    assert (reply.body, reply["connection"], old.rest()) == (b"hello", "close", b"")
    stream = new.request()
    assert new.next(events.DataReceived).data == b"hello"
    farewell = new.next(events.ConnectionTerminated)
    assert (farewell.error_code, farewell.last_stream_id) == (ErrorCodes.NO_ERROR, stream)
