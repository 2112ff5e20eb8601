"""Changes, crashes and neighbours: the gateway errs on the side of stopping."""

import gzip
import random
import socket
import struct
import time

import pytest

from gateway_fixtures import API, TOKEN, URL, WWW, credential, rule
from gateway_guest import PATIENCE, ConfigError
from gateway_origin import ASK_UPGRADE, UPGRADE, Peer, frame
from gateway_world import ORIGIN, server_context
from harness import wait_for

OTHER = "other.example.test"


def endless(peer, request):
    peer.begin_chunks()
    peer.chunk(b"begun\n")
    return peer.rest() is not None


def download(guest, *args):
    curl = guest.spawn("curl", "-sN", "--max-time", PATIENCE, *args)
    assert curl.stdout.readline() == b"begun\n"
    return curl


def was_cut(curl):
    return curl.wait() not in (0, 28)


def test_no_groups_mean_no_egress(allow, origin, world):
    guest = allow()
    guest.curl(URL, status=6)
    assert guest.status("--connect-to", f"::{ORIGIN}:", URL) == 0
    guest.logged(protocol="tcp", verdict="deny", reason="the sandbox has no egress rules")
    assert not origin.connections and not world.resolver.asked


def test_a_bad_config_changes_nothing(allow, gateway, origin, world):
    guest = allow(rule(credential="token"))
    with pytest.raises(ConfigError, match="unknown credential"):
        gateway.reload(groups={"main": [rule(credential="tokem")]})
    world.file("secrets/token", "")
    with pytest.raises(ConfigError, match="credential token: its secret is empty"):
        gateway.reload(groups={"main": []})
    assert guest.status(URL) == 200
    assert origin.requests[0]["authorization"] == f"Bearer {TOKEN}"


def test_a_credential_that_has_expired_is_not_done_without(allow, rig, origin, world):
    guest = allow(rule(credential="token"), rule(OTHER))
    rig.renew("token", None)
    assert "could not be renewed" in guest.curl(URL).stdout and not origin.requests
    assert guest.status(f"https://{OTHER}") == 200
    rig.renew("token", world.file("renewed", "the-renewed-one"))
    assert guest.status(URL) == 200
    assert origin.requests[-1]["authorization"] == "Bearer the-renewed-one"


def test_a_change_cuts_what_it_denies_and_nothing_else(allow, serve, origin):
    def handle(peer, request):
        if not request["upgrade"]:
            return endless(peer, request)
        peer.send_head("HTTP/1.1 101 OK", UPGRADE)
        peer.send(frame(0x81, peer.exactly(4)))

    origin.handler = handle
    serve(22).talk = lambda peer: (peer.send("hi"), peer.rest())
    guest = allow(rule(), rule(ports=[22], protocol="tcp"), groups={"kept": [rule(OTHER)]})
    guest.set_groups("main", "kept")
    curls = [download(guest, version, URL) for version in ("--http1.1", "--http2")]
    idle, tunnel = Peer(guest.tls(API)), Peer(guest.connect(API, 22))
    assert tunnel.exactly(2) == b"hi"
    sockets = {host: Peer(guest.tls(host)) for host in (API, OTHER)}
    for host, client in sockets.items():
        assert client.get(host, "/", ASK_UPGRADE).status == 101

    guest.set_groups("kept")
    assert all(map(was_cut, curls))
    assert tunnel.rest() == sockets[API].rest() == b""
    assert idle.get(API).status == 403
    sockets[OTHER].send("here")
    assert sockets[OTHER].exactly(6) == frame(0x81, b"here")


def test_a_new_secret_turns_inspection_on_and_ends_the_tunnel(allow, origin, world):
    origin.handler = endless
    guest = allow(
        rule("*.example.test", protocol="tls"), groups={"api": [rule(credential="token")]}
    )
    curl = download(guest, "--cacert", world.authority.cert, URL)
    guest.set_groups("main", "api")
    assert was_cut(curl)
    download(guest, URL)
    assert origin.requests[-1]["authorization"] == f"Bearer {TOKEN}"


@pytest.mark.parametrize(
    "after",
    [rule(), rule(credential="token", redact={"json_fields": ["ssn"]})],
    ids=["credential gone", "redaction added"],
)
def test_a_reply_ends_when_its_terms_tighten(allow, gateway, origin, after):
    origin.handler = endless
    curl = download(allow(rule(credential="token")), URL)
    gateway.reload(groups={"main": [after]})
    assert was_cut(curl)


def test_a_rotated_secret_is_sent_at_once_and_the_old_one_still_masked(
    allow, gateway, origin, world
):
    origin.handler = lambda peer, request: peer.reply(
        f"{TOKEN} {request['authorization']}".encode()
    )
    client = Peer(allow(rule(credential="token")).tls(API))
    client.get(API)
    credential(world, "token", "the-rotated-one")
    gateway.reload()
    assert client.get(API).body.replace(b"*", b"") == b" Bearer "
    assert origin.requests[-1]["authorization"] == "Bearer the-rotated-one"


def test_old_secrets_are_masked_by_a_gateway_that_never_sent_them(allow, rig, origin, world):
    """A rollback and a resume start a new gateway, as a crash does."""
    values = TOKEN, "the-rotated-one", "the-renewed-one"
    origin.handler = lambda peer, _: peer.reply(" ".join(values).encode())
    guest = allow(rule(credential="token"), rule(OTHER))
    credential(world, "token", values[1])
    rig.reload()
    rig.renew("token", world.file("renewed", values[2]))
    rig.renew("token", None)
    guest.crash("uplink")
    assert guest.curl(f"https://{OTHER}").stdout.replace("*", "") == "  "


def test_a_short_secret_is_refused_at_a_reload_and_at_a_renewal(allow, rig, origin, world):
    origin.handler = lambda peer, _: peer.reply(b"image: postgres:16")
    guest = allow(rule(credential="token"), rule(OTHER))
    credential(world, "token", "postgres")
    with pytest.raises(ConfigError, match="credential token: its secret is under 12 bytes"):
        rig.reload()
    assert guest.status(URL) == 200 and origin.requests[-1]["authorization"] == f"Bearer {TOKEN}"
    rig.renew("token", world.file("renewed", "postgres"))
    assert guest.status(URL) == 503 and "its secret is under 12 bytes" in rig.keyd.log()
    assert guest.curl(f"https://{OTHER}").stdout == "image: postgres:16"


@pytest.mark.parametrize("role", ["edge", "uplink", "keyd", "audit"])
def test_a_crash_stops_traffic_until_the_gateway_is_back(allow, origin, role):
    origin.handler = endless
    guest = allow(rule(paths=["/"], credential="token"))
    curl = download(guest, URL)
    guest.crash(role)
    assert was_cut(curl)
    download(guest, URL)
    assert guest.status(f"{URL}/shut") == 403


def test_egress_stops_while_the_log_cannot_be_written(allow, rig, origin):
    origin.handler = endless
    guest = allow(rule())
    curl, client = download(guest, URL), Peer(guest.tls(API))
    try:
        rig.audit_log.unlink()
        guest.sh(f"getent hosts {API} || true")
        assert was_cut(curl)
        assert (reply := client.get(API)).status == 503 and b"audit log" in reply.body
        assert len(origin.requests) == 1
    finally:
        rig.reopen_log()
    origin.handler = lambda peer, _: peer.reply()
    wait_for(lambda: client.get(API).status == 200, "egress to resume", PATIENCE)


def test_sandboxes_share_no_rule_secret_or_connection(allow, gateway, origin):
    one = allow(rule(credential="key"), groups={"plain": [rule()]})
    other = gateway.create("plain")
    one.running.callback(other.close)
    placeholder = one.sh("echo $KEY")
    for guest, path in (one, "/one"), (other, "/other"):
        guest.curl("-H", f"X-Key: {placeholder}", URL + path)
        guest.logged(path=path)
    assert [request["x-key"] == placeholder for request in origin.requests] == [False, True]
    assert len(origin.connections) == 2
    assert "/other" not in str(one.events()) and "/one" not in str(other.events())


def test_connections_are_capped_for_each_sandbox_alone(allow, gateway, origin):
    script = f"""
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (2000, 2000))
address, held = socket.gethostbyname("{API}"), []
for _ in range(1100):
    held.append(sock := socket.socket())
    sock.connect_ex((address, 443))
print("held", flush=True)
sys.stdin.read()
"""
    greedy = allow(rule())
    other = gateway.create("main")
    greedy.running.callback(other.close)
    holder = greedy.spawn("python3", "-c", script)
    assert holder.stdout.readline() == b"held\n"
    greedy.logged(verdict="deny", reason="too many connections")
    assert (greedy.status(URL), other.status(URL)) == (0, 200)
    holder.communicate()
    wait_for(lambda: greedy.status(URL) == 200, "its connections to be free again")


def test_a_flood_of_denials_is_counted_even_if_uplink_is_killed(allow):
    guest, flood = allow(rule(ports=[80], paths=["/open"])), 20000
    client = Peer(guest.connect(API, 80))
    for _ in range(flood // 100):
        client.send(f"GET /shut HTTP/1.1\r\nHost: {API}\r\n\r\n" * 100)
        assert {client.read().status for _ in range(100)} == {403}
    guest.crash("uplink")

    def denials():
        return [event.get("count", 1) for event in guest.events() if event["verdict"] == "deny"]

    wait_for(lambda: sum(denials()) == flood, "every denial to be accounted for", PATIENCE)
    assert len(denials()) < flood / 2


@pytest.mark.parametrize("closing, each", [(False, 1), (True, 11)])
def test_allowed_requests_wait_once_past_their_rate(allow, origin, closing, each):
    """Load only adds to the time."""
    rate, seconds = 10, 2
    guest = allow(rule(), upstream={"request_rate": rate})
    origin.handler = lambda peer, _: peer.reply(b"", {"Connection": "close"} if closing else {})
    client, start = Peer(guest.tls(API)), time.monotonic()
    for _ in range(count := rate * (100 + seconds) // each + 2):
        assert client.get(API).status == 200
    assert time.monotonic() - start > seconds * 0.99
    assert len(origin.connections) == (count if closing else 1)


def test_name_that_was_being_looked_up_when_the_gateway_ended_is_logged(
    allow, rig, world, monkeypatch
):
    guest, asked = allow(rule("*.example.test", ports=[80])), []
    monkeypatch.setattr(world.resolver, "answer", asked.append)
    Peer(guest.connect(OTHER, 80)).send_head("GET /last HTTP/1.1", {"Host": OTHER})
    wait_for(lambda: asked, "the lookup")
    guest.crash("edge")
    guest.logged(host=OTHER, path="/last", reason="the gateway ended before it was sent")


def test_a_request_that_gains_a_credential_while_it_is_dialled_is_logged_again(allow, serve):
    silent = serve(8443)
    silent.talk = lambda peer: peer.rest()
    guest = allow(rule(ports=[8443]), groups={"keyed": [rule(ports=[8443], credential="token")]})
    guest.spawn("curl", "-s", f"https://{API}:8443/late")
    assert "credential" not in guest.logged(path="/late", verdict="allow")
    guest.set_groups("keyed")
    guest.logged(path="/late", verdict="allow", credential="token")


def test_a_login_that_was_only_begun_keeps_no_credential(allow, serve, world):
    def listen(peer):
        peer.exactly(8)
        peer.send("S")
        peer = Peer(server_context(world.cert).wrap_socket(peer.sock, server_side=True))
        startups.append(peer.exactly(int.from_bytes(peer.exactly(4)) - 4))

    startups, serve(5432).talk = [], listen
    database = rule(ports=[5432], protocol="postgres")
    guest = allow(
        database | {"credential": "database"},
        groups={"lesser": [database | {"credential": "reader"}]},
        credentials={"reader": credential(world, "database", postgres_user="reader")},
    )
    client, rest = Peer(guest.connect(API, 5432)), b"user\0me\0\0"
    client.send(struct.pack("!IHH", 8 + len(rest), 3, 0))
    # A lookup goes the same way, and so those bytes have reached uplink by its end.
    guest.run("getent", "hosts", API)
    guest.set_groups("lesser")
    client.send(rest)
    assert b"user\0reader\0" in wait_for(lambda: startups, "the login")[0]


def test_uplink_takes_nothing_on_edges_word(allow, rig, origin):
    """The test is edge here, and speaks proxyd/link.h."""
    request, certify, answer, response, data, ends, denied = 5, 4, 16, 17, 32, 1, 0
    guest = allow(rule(credential="token"))
    edge = guest.running.enter_context(guest.as_edge())

    def send(ident, *strings, length=-1, flags=ends):
        start = struct.pack("<qII4sHH", length, flags, 0, socket.inet_aton(ORIGIN), 443, 1)
        edge.send(request, start + "".join(f"{s}\0" for s in strings).encode(), ident)

    def hear(ident, kind):
        while (message := edge.receive()).id != ident or message.type != kind:
            pass
        return message.body

    cases = [
        (OTHER, "GET", OTHER, "/"),
        (API, "GET / HTTP/1.1\r\nX:", API, "/"),
        (API, "GET", API, "/ HTTP/1.1\r\n"),
        (API, "GET", API, "/", "A", f"b\r\nHost: {OTHER}"),
        (API, "GET", API, "/", "Host", OTHER),
        (API, "GET", API, "/", "Transfer-Encoding", "chunked"),
    ]
    for ident, strings in enumerate(cases, 1):
        send(ident, *strings)
        assert struct.unpack_from("<I", hear(ident, response), 12) == (403,), strings
    edge.send(certify, bytes(65) + OTHER.encode(), 20)
    assert hear(20, answer) == struct.pack("<II", denied, 0)
    assert not origin.connections

    send(21, API, "GET", API, "/")
    assert hear(21, data) == b"hello"


CHURN = f"""
import random, socket, ssl, sys, threading
import h2.connection
def work(dice):
    context = ssl.create_default_context()
    context.set_alpn_protocols([dice.choice(["h2", "http/1.1"])])
    for _ in range(40):
        host, port = dice.choice(["{API}", "{WWW}"]), dice.choice([443, 443, 443, 7])
        try:
            sock = socket.create_connection((host, port), dice.choice([0.002, 0.02, 0.1]))
            if port == 443:
                sock.settimeout(30)
                sock = context.wrap_socket(sock, server_hostname=host)
                sock.settimeout(dice.choice([0.001, 0.01, 0.05]))
            paths = dice.choices(["/origin/a", "/origin/a", "/hello", "/shut"], k=4)
            if port == 443 and sock.selected_alpn_protocol() == "h2":
                (session := h2.connection.H2Connection()).initiate_connection()
                for n, path in enumerate(paths):
                    head = dict(method="PUT", scheme="https", authority=host, path=path)
                    session.send_headers(2 * n + 1, [(":" + k, v) for k, v in head.items()])
                    session.send_data(2 * n + 1, bytes(dice.randrange(9999)), dice.random() < 0.8)
                data = session.data_to_send()
            else:
                form = "PUT %s HTTP/1.1\\r\\nHost: %s\\r\\nContent-Length: 9\\r\\n\\r\\n123456789"
                data = "".join(form % (path, host) for path in paths).encode()
            sock.sendall(data[: dice.choice([None, None, dice.randrange(len(data))])])
            while sock.recv(65536) and dice.random() < 0.9:
                pass
            sock.close()
        except OSError:
            pass
for seed in range(12):
    threading.Thread(target=work, args=[random.Random(seed)]).start()
"""


def test_nothing_is_left_behind_when_everyone_misbehaves_at_once(allow, serve, nginx):
    dice = random.Random(1)

    def erratic(peer, request):
        body = gzip.compress(dice.randbytes(dice.choice([0, 99, 300000])))
        reply = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s"
        reply %= len(body), body
        if dice.random() < 0.6:
            return peer.send(reply)
        peer.send(reply[: dice.randrange(len(reply))])
        return dice.choice([peer.reset, peer.rest, peer.sock.close])() is not True

    servers = serve(), serve(80), serve(7)
    for server in servers:
        server.handler = erratic
    rules = rule("*.example.test", credential="token"), rule(ports=[7], protocol="tcp")
    guest = allow(
        *rules, groups={"less": [rule(paths=["/shut"], action="deny")], "www": [rule(WWW)]}
    )
    guest.sh(f"getent hosts {API}")
    before = {role: len(guest.process(role).descriptors()) for role in ("edge", "uplink")}
    clients = guest.spawn("python3", "-c", CHURN)
    while clients.poll() is None:
        guest.set_groups(*dice.choice([["main"], ["main", "less"], ["main", "www"], ["www"]]))
        time.sleep(dice.random() / 10)
    assert clients.communicate() == (b"", b"")
    assert all(server.requests for server in servers)

    guest.set_groups("main")
    assert guest.curl(f"https://{WWW}/hello").stdout == "hello\n"
    guest.set_groups()
    for role, count in before.items():
        held = guest.process(role).descriptors
        wait_for(lambda held=held, count=count: len(held()) <= count, f"{role} to let go", PATIENCE)


def test_a_body_is_held_to_its_length_while_a_token_is_awaited(allow, rig, origin, world):
    """The test is edge here too."""
    request, response, data, end, reset = 5, 17, 32, 33, 35
    oauth = {"token_url": f"https://{OTHER}/token", "client_id": "agents"}
    crm = {"file": world.file("secrets/crm", "token-0123456789\n", 0o600), "oauth": oauth}
    guest = allow(rule(credential="crm"), credentials={"crm": crm})
    rig.renew("crm", None)
    edge = guest.running.enter_context(guest.as_edge())
    start = struct.pack("<qII4sHH", 2, 0, 0, socket.inet_aton(ORIGIN), 443, 1)
    for ident, body in enumerate([b"okGET /second HTTP/1.1\r\n\r\n", b"o"], 1):
        edge.send(request, start + f"{API}\0POST\0{API}\0/\0".encode(), ident)
        edge.send(data, body, ident)
        edge.send(end, b"", ident)
        while (message := edge.receive()).id != ident or message.type not in (response, reset):
            pass
        assert message.type == reset
    guest.logged(verdict="deny", reason="the request's body is malformed")
    assert not origin.connections
