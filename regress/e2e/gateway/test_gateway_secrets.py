"""A secret goes where its rule says, and does not come back."""

import base64
import gzip
import json
import os
import re
import signal
import threading
import zlib
from urllib.parse import quote

import pytest

from gateway_fixtures import API, KEY, TOKEN, URL, credential, rule
from gateway_guest import PATIENCE, ConfigError
from gateway_origin import ASK_UPGRADE, UPGRADE, Peer, frame
from gateway_services import SECRETS, USER, basic
from harness import MIB, run, wait_for

OTHER = "other.example.test"
STARS = "*" * len(KEY)


@pytest.fixture
def guest(allow):
    """KEY is swapped in for its placeholder at API; OTHER is given nothing."""
    return allow(rule(credential="key"), rule(OTHER))


@pytest.fixture
def client(guest):
    return Peer(guest.tls(API))


def test_a_placeholder_is_swapped_in_headers_and_is_text_elsewhere(guest, origin):
    guest.sh(f"""
        curl -sSf -H "X-Key: <$KEY>" -u "git:$KEY" -d "my key is $KEY" "{URL}/$KEY?k=$KEY"
        curl -sSf -H "X-Key: $KEY" https://{OTHER}""")
    placeholder, (ours, other) = guest.sh("echo $KEY"), origin.requests
    assert (ours["x-key"], ours["authorization"]) == (f"<{KEY}>", basic("git", KEY))
    assert ours.target == f"/{placeholder}?k={placeholder}"
    assert ours.body == f"my key is {placeholder}".encode()
    assert other["x-key"] == placeholder


@pytest.mark.parametrize("name", ["Accept-Language", "X-Amz-Meta-Key", "Idempotency-Key"])
def test_a_placeholder_is_refused_in_a_header_that_a_server_may_keep_or_cut_up(guest, origin, name):
    assert "set the credential's header" in guest.sh(f'curl -sS -H "{name}: $KEY" {URL}')
    assert not origin.requests


def test_a_credential_with_a_header_touches_no_other(allow, origin):
    guest = allow(rule(credential="token"))
    guest.sh(f'curl -sSf -A "$TOKEN" -H "Connection: Authorization" --http1.1 {URL}')
    assert origin.requests[0]["user-agent"] == guest.sh("echo $TOKEN")
    assert origin.requests[0]["authorization"] == f"Bearer {TOKEN}"


@pytest.mark.parametrize("secret", ["a\r\nX: b", "a\0b", "a\x7fb", "\n"])
def test_a_secret_must_be_one_line_of_text(allow, world, secret):
    with pytest.raises(ConfigError, match=r"credential key: its secret (holds a control|is empty)"):
        allow(credentials={"key": credential(world, "key", secret)})


@pytest.mark.parametrize(("keep", "sent"), [(False, f"Bearer {TOKEN}"), (True, "Bearer own")])
def test_the_guests_own_credential_is_replaced_or_kept_but_never_doubled(
    allow, origin, world, keep, sent
):
    token = credential(world, "token", keep_guest=keep)
    allow(rule(credential="token"), credentials={"token": token}).sh(f"""
        curl -sSf -H "Authorization: Bearer own" -H "authorization: Bearer second" {URL}
        curl -sSf -H "Authorization: Bearer $TOKEN" {URL}
        curl -sSf {URL}""")
    wanted = [[sent], [f"Bearer {TOKEN}"], [f"Bearer {TOKEN}"]]
    assert [request.all("authorization") for request in origin.requests] == wanted


def test_a_request_signed_with_the_placeholder_is_reported(guest, origin):
    reply = guest.sh(f'curl -sS --aws-sigv4 aws:amz:here:s3 -u "ID:$KEY" {URL}')
    assert "cannot sign it again" in reply and not origin.connections


def test_trace_is_refused_where_a_credential_applies(guest, origin):
    assert [guest.status("-X", method, URL) for method in ("TRACE", "TRACK", "trace")] == [403] * 3
    assert not origin.requests
    assert guest.status("-X", "TRACE", f"https://{OTHER}") == 200


def spellings(secret):
    raw = secret.encode()
    yield from (secret, quote(secret, safe=""), json.dumps(secret)[1:-1], raw.hex())
    yield json.dumps(secret)[1:-1].replace("/", "\\/")
    yield from (secret.lower(), secret.upper())
    for shift in range(3):
        for encode in base64.b64encode, base64.urlsafe_b64encode:
            yield encode(b"x" * shift + raw + b"yy").decode()


@pytest.mark.parametrize("host", [API, OTHER])
def test_an_echo_is_masked_in_every_place_and_spelling(allow, origin, host):
    def echo(peer, request):
        text = said[-1]
        peer.send(f"HTTP/1.1 200 {text}\r\nEcho: {text}\r\nTransfer-Encoding: chunked\r\n\r\n")
        peer.chunk(text.encode())
        peer.send(f"0\r\nLate: {text}\r\n\r\n")

    origin.handler, said = echo, []
    guest = allow(rule(credential="token"), rule(OTHER), rule("b.test", credential="login"))
    client = Peer(guest.tls(host))
    for text in *spellings(TOKEN), basic(USER, SECRETS["login"]).split()[1]:
        said.append(text)
        reply = client.get(host)
        for heard in reply.line[13:], reply["echo"], reply.body.decode(), reply.trailers[0][1]:
            assert len(heard) == len(text) and len(heard.replace("*", "")) <= 10, (text, heard)


def test_a_websocket_message_is_masked_across_its_frames(client, origin):
    def talk(peer, request):
        peer.send_head("HTTP/1.1 101 OK", UPGRADE)
        for first, payload in (0x01, KEY[:9]), (0x89, KEY), (0x80, KEY[9:] + "!"):
            peer.send(frame(first, payload.encode()))
        return True

    origin.handler = talk
    assert client.get(API, "/", ASK_UPGRADE).status == 101
    assert client.rest() == frame(0x89, STARS.encode()) + frame(0x81, f"{STARS}!".encode())


def test_a_split_secret_is_never_released(client, origin):
    go_on = threading.Event()

    def split(peer, request):
        peer.begin_chunks()
        peer.chunk(f"before {KEY[:-1]}".encode())
        if request.target == "/cut":
            return True
        go_on.wait(PATIENCE)
        peer.chunk(f"{KEY[-1]} after".encode())
        peer.chunk(b"")

    origin.handler = split
    client.send_head("GET / HTTP/1.1", {"Host": API})
    client.head()
    chunks = client.chunks()
    assert next(chunks) == b"before "
    threading.Timer(1, go_on.set).start()
    assert b"".join(chunks) == f"{STARS} after".encode()
    client.fields()

    client.send_head("GET /cut HTTP/1.1", {"Host": API})
    assert client.rest().endswith(b"\r\nbefore \r\n")


def zstd(data):
    return run(["zstd", "-c"], input=data).stdout


@pytest.mark.parametrize(
    ("coding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd)]
)
def test_a_compressed_reply_is_scanned_and_loses_what_described_it(client, origin, coding, pack):
    fields = {"Content-Encoding": coding, "Content-MD5": "stale", "ETag": '"1"'}
    origin.handler = lambda peer, _: peer.reply(pack(f"{KEY} ".encode() * 50000), fields)
    reply = client.get(API, "/", {"Accept-Encoding": f"br, {coding};q=0.5, compress, *"})
    assert reply.body == f"{STARS} ".encode() * 50000
    assert [name for name, _ in reply.fields] == ["etag", "transfer-encoding"]
    assert origin.requests[0]["accept-encoding"] == coding


@pytest.mark.parametrize(("kind", "flag"), [("grpc-web+proto", 0), ("connect+json", 2)])
def test_a_compressed_message_is_scanned_and_leaves_no_stale_length(client, origin, kind, flag):
    def message(first, data):
        return bytes([first]) + len(data).to_bytes(4, "big") + data

    body = message(flag | 1, gzip.compress(KEY.encode() * 99))
    origin.handler = lambda peer, _: peer.reply(body, {"Content-Type": f"application/{kind}"})
    reply = client.get(API, "/", {"Connect-Accept-Encoding": "br"})
    assert reply.body == message(flag, STARS.encode() * 99)
    assert origin.requests[0]["connect-accept-encoding"] == "identity"


@pytest.mark.parametrize("coding", ["compress", "gzip, gzip"])
def test_a_coding_that_cannot_be_scanned_is_refused(client, origin, coding):
    origin.handler = lambda peer, _: peer.reply(b"opaque", {"Content-Encoding": coding})
    assert (reply := client.get(API)).status == 502 and b"cannot be decoded" in reply.body


@pytest.mark.parametrize(
    ("charset", "status"), [("UTF-8", 200), ('"latin1"', 200), ("utf-16", 502), ("IBM037", 502)]
)
def test_a_charset_cannot_hide_a_secret(guest, client, origin, charset, status):
    body, fields = KEY.encode(charset.strip('"')), {"Content-Type": f"a/b; Charset={charset}"}
    origin.handler = lambda peer, _: peer.reply(body, fields)
    assert (reply := client.get(API)).status == status and body not in reply.body
    assert Peer(guest.tls(OTHER)).get(OTHER).status == 200


def test_compressed_messages_beneath_base64_are_refused(client, origin):
    packed = gzip.compress(KEY.encode())
    body = base64.b64encode(b"\1" + len(packed).to_bytes(4) + packed)
    fields = {"Content-Type": "application/grpc-web-text", "grpc-encoding": "gzip"}
    origin.handler = lambda peer, _: peer.reply(body, fields)
    assert client.get(API).status == 502
    fields["grpc-encoding"] = "identity"
    assert client.get(API).status == 200


def test_decoders_share_one_budget(guest, origin):
    # A frame with a window of 8 MiB, and its first block.
    start = bytes.fromhex("28b52ffd0068100000") + b"a\n"

    def begin(peer, request):
        peer.begin_chunks({"Content-Encoding": "zstd"})
        peer.chunk(start)
        return peer.rest() is not None

    def fetch():
        client = Peer(guest.tls(API))
        client.send_head("GET / HTTP/1.1", {"Host": API})
        assert client.head().status == 200
        return client

    origin.handler = begin
    for _ in range(7):
        assert next(fetch().chunks()) == start
    assert fetch().rest() == b""
    guest.logged(verdict="deny", reason="too many compressed replies are under way at once")

    # Those that are cut give their memory back.
    guest.set_groups()
    guest.set_groups("main")
    assert next(fetch().chunks()) == start
    origin.handler = lambda peer, _: peer.reply()
    guest.curl(f"{URL}/after")
    guest.logged(path="/after")
    assert sum("too many compressed" in event["reason"] for event in guest.events()) == 1


def test_a_sandbox_with_nothing_to_hide_gets_any_coding(allow, origin):
    origin.handler = lambda peer, _: peer.reply(b"opaque", {"Content-Encoding": "br"})
    assert Peer(allow(rule()).tls(API)).get(API, "/", {"Accept-Encoding": "br"}).body == b"opaque"
    assert origin.requests[0]["accept-encoding"] == "br"


def test_a_compression_bomb_is_refused(guest, origin):
    bomb = zstd(bytes(16 * MIB)) * 1000
    origin.handler = lambda peer, _: peer.reply(bomb, {"Content-Encoding": "zstd"})
    assert guest.curl("-f", "-o", "/dev/null", URL, status=None).returncode != 0
    guest.logged(verdict="deny", reason="the compressed reply expands too far")


def test_a_token_that_a_reply_mints_can_be_redacted(allow, origin):
    minted = {"access_token": "new-1", "more": [{"id_token": {"a": 1}}], "card": "4" * 16, "n": 7}
    fields = {"Set-Cookie": "session=1", "Content-Encoding": "gzip"}
    origin.handler = lambda peer, _: peer.reply(gzip.compress(json.dumps(minted).encode()), fields)
    redact = {"headers": ["set-cookie"], "json_fields": ["access_token", "id_token"]}
    guest = allow(rule(redact=redact), rule(redact={"patterns": [r"\b\d{16}\b"]}))
    reply = Peer(guest.tls(API)).get(API)
    wanted = {"access_token": "*****", "more": [{"id_token": {}}], "card": "*" * 16, "n": 7}
    assert json.loads(reply.body) == wanted and not reply["set-cookie"]


def test_the_log_has_each_decision_and_no_values(allow, origin):
    guest = allow(rule(name="the api", paths=["/v1/*"], credential="key"))
    client = Peer(guest.tls(API))
    client.get(API, f'/v1/{KEY}/ghp_a1B2c3D4e5F6g7H8i9J0/"\xff?password=hunter2&lone')
    client.get(API, "/v2")
    allowed = guest.logged(protocol="https", verdict="allow")
    assert allowed["path"] == "/v1/*/*/%22%FF?password=&"
    assert (allowed["rule"], allowed["credential"], allowed["port"]) == ("the api", "key", 443)
    guest.logged(path="/v2", verdict="deny", reason="no rule allows this method and path")


def test_no_flood_keeps_a_name_that_was_looked_up_out_of_the_log(allow, world):
    guest = allow(rule("*.example.test", ports=[80], paths=["/"]))
    world.resolver.zone["gone.example.test"] = None
    client = Peer(guest.connect("gone.example.test", 80))
    form = "GET {} HTTP/1.1\r\nHost: gone.example.test\r\n\r\n".format
    for path, status in [("/shut", 403)] * 30 + [("/", 502)] * 3:
        client.send(form(path) * 100)
        assert {client.read().status for _ in range(100)} == {status}

    def listed():
        return [event for event in guest.events() if event.get("path") == "/"]

    wait_for(lambda: len(listed()) == 300, "each of them to be listed", PATIENCE)


def test_no_request_is_sent_before_its_line_is_safe(guest, client, rig, origin):
    """With audit stopped, requests stop too, and no line dies with uplink."""
    audit = guest.process("audit").pid
    client.get(API)
    client.sock.settimeout(1)
    os.kill(audit, signal.SIGSTOP)
    try:
        with pytest.raises(TimeoutError):
            for n in range(10000):
                client.get(API, f"/{n}")
        guest.crash("uplink")
    finally:
        os.kill(audit, signal.SIGCONT)
    guest.logged(path=origin.requests[-1].target)
    sent = {request.target for request in origin.requests}
    assert sent <= {event.get("path") for event in guest.events()}


def test_no_refusal_is_heard_before_its_line_is_safe(allow, origin):
    guest = allow(rule(paths=["/open"]))
    client, audit, refused = Peer(guest.tls(API)), guest.process("audit").pid, 0
    client.get(API, "/open")
    client.sock.settimeout(1)
    os.kill(audit, signal.SIGSTOP)
    try:
        with pytest.raises(TimeoutError):
            while refused < 10000:
                assert client.get(API, "/shut").status == 403
                refused += 1
        guest.crash("uplink")
    finally:
        os.kill(audit, signal.SIGCONT)

    def counted():
        return sum(event.get("count", 1) for event in guest.events() if event["verdict"] == "deny")

    wait_for(lambda: counted() >= refused > 0, "every refusal to be logged", PATIENCE)


@pytest.mark.parametrize("path, status", [("/open", 200), ("/shut", 403)])
def test_requests_go_on_once_audit_has_caught_up(allow, origin, path, status):
    guest = allow(rule(paths=["/open"]))
    client, audit, count = Peer(guest.tls(API)), guest.process("audit").pid, 1000
    os.kill(audit, signal.SIGSTOP)
    threading.Timer(1, os.kill, (audit, signal.SIGCONT)).start()
    assert [client.get(API, path).status for _ in range(count)] == [status] * count


def test_secrets_stay_out_of_edge_arguments_logs_and_core_files(guest, rig, origin):
    origin.handler = lambda peer, request: peer.reply(request["x-key"].encode())
    assert guest.sh(f'curl -sS -H "X-Key: $KEY" {URL}') == STARS
    ca_key = rig.ca.with_suffix(".key").read_bytes().splitlines()[2]
    holds = {}
    for role in "edge", "uplink", "keyd":
        process = guest.process(role)
        secrets = KEY.encode(), TOKEN.encode(), ca_key
        holds[role] = [any(secret in data for data in memory(process)) for secret in secrets]
        assert KEY not in (process.dir / "cmdline").read_text()
        assert not (process.dir / "environ").read_text()
        assert re.search("core file size +0 +0 ", (process.dir / "limits").read_text())
        # The kernel gives these to root when a process is not dumpable.
        assert (process.dir / "mem").stat().st_uid == 0
    assert holds["edge"] == [False, False, False]
    assert holds["uplink"] == [True, False, False], "only its own sandbox's"
    assert holds["keyd"][:2] == [True, True]
    assert KEY not in rig.log() + str(guest.events())


def memory(process):
    """Each writable mapping, but for the sanitizer's vast and empty ones."""
    with open(process.dir / "mem", "rb", 0) as mem:
        for line in (process.dir / "maps").read_text().splitlines():
            start, end = (int(n, 16) for n in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and end - start < 200 * MIB:
                mem.seek(start)
                yield mem.read(end - start)
