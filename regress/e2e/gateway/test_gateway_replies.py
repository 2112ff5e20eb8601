"""In a sandbox that has a secret, a reply that holds none arrives as it was sent."""

import email
import gzip
import lzma
import os
import random
import threading
import zlib

import pytest

from gateway_fixtures import API, KEY, TOKEN, URL, WWW, rule
from gateway_guest import PATIENCE
from gateway_origin import ASK_UPGRADE, UPGRADE, Peer, frame
from harness import KIB, MIB, run

OTHER = "other.example.test"
STARS = b"*" * len(KEY)
TEXT = random.Random(1).randbytes(100_000).hex().encode()


def zstd(data):
    return run(["zstd", "-c"], input=data).stdout


def brotli(data):
    """Blocks that are stored, as in RFC 7932, 11.1."""
    blocks = (data[at : at + 65536] for at in range(0, len(data), 65536))
    return (
        b"\x0c"
        + b"".join((len(b) - 1 << 3 | 1 << 19).to_bytes(3, "little") + b for b in blocks)
        + b"\3"
    )


PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd, "br": brotli}


@pytest.fixture
def guest(allow):
    return allow(rule(credential="key"), rule(OTHER))


def get(guest, host, headers=None):
    return Peer(guest.tls(host)).get(host, "/", headers)


def serve_file(origin, data, fields=None):
    """With one range at most, as a store does."""

    def handle(peer, request):
        if not request["range"] or request["if-range"] not in (None, '"1"'):
            return peer.reply(data, fields)
        first, last = request["range"].removeprefix("bytes=").split("-")
        part = range(len(data))[
            int(first or f"-{last}") : int(last) + 1 if first and last else None
        ]
        if not part:
            return peer.reply(b"", {"Content-Range": f"bytes */{len(data)}"}, "416 No")
        where = {"Content-Range": f"bytes {part[0]}-{part[-1]}/{len(data)}"}
        return peer.reply(data[part.start : part.stop], where | (fields or {}), "206 Part")

    origin.handler = handle


@pytest.mark.parametrize("host", [API, OTHER])
def test_a_compressed_file_arrives_byte_for_byte(guest, origin, host):
    client = Peer(guest.tls(host))
    files = [(coding, pack(TEXT)) for coding, pack in PACKERS.items()]
    files += [("gzip", gzip.compress(b"two") + gzip.compress(b"members") + bytes(9))]
    files += [("gzip", gzip.compress(os.urandom(9 * MIB), 1))]
    for coding, packed in files:
        fields = {"content-encoding": coding, "etag": '"1"', "content-md5": "a"}
        serve_file(origin, packed, fields)
        reply = client.get(host)
        assert dict(reply.fields) == fields | {"content-length": str(len(packed))}
        assert reply.body == packed


@pytest.mark.parametrize(
    ("sent", "seen"),
    [
        ("gzip;q=0.5,deflate", "gzip;q=0.5,deflate"),
        ("identity, *;q=0", "identity, *;q=0"),
        ("deflate, gzip, br, zstd", "gzip, deflate"),
        (None, None),
    ],
)
def test_accept_encoding_loses_codings_and_is_otherwise_untouched(guest, origin, sent, seen):
    get(guest, API, sent and {"Accept-Encoding": sent})
    assert origin.requests[0]["accept-encoding"] == seen


@pytest.mark.parametrize("coding", ["UTF-8", "gzip"])
def test_what_cannot_be_decoded_passes_only_where_no_credential_is(guest, origin, coding):
    serve_file(origin, f"not packed: {KEY}".encode(), {"Content-Encoding": coding})
    reply = get(guest, OTHER)
    assert (reply["content-encoding"], reply.body) == (coding, b"not packed: " + STARS)
    assert (reply := get(guest, API)).status == 502 and reply["proxy-status"]


def test_a_secret_that_a_client_could_unpack_and_the_gateway_cannot_is_refused(guest, origin):
    echo = KEY.encode() * 9
    wide = run(["zstd", "-c", "--long=25"], input=echo).stdout
    for coding, packed in [
        ("gzip", zlib.compress(echo)),
        ("deflate", gzip.compress(echo)),
        ("gzip", gzip.compress(b"") + zlib.compress(echo)),
        ("gzip, gzip", gzip.compress(gzip.compress(echo))),
        ("gzip, none", gzip.compress(echo)),
        ("xz", lzma.compress(echo)),
        ("zstd", wide),
        ("zstd", zstd(echo)[:-4] + bytes(4)),
    ]:
        serve_file(origin, packed, {"Content-Encoding": coding})
        assert get(guest, OTHER).status == 502, (coding, packed)


def test_a_secret_in_brotli_is_masked(guest, origin):
    serve_file(origin, brotli(TEXT + KEY.encode()), {"Content-Encoding": "br"})
    reply = get(guest, OTHER)
    assert (reply["content-encoding"], reply.body) == (None, TEXT + STARS)


def test_a_secret_in_a_compressed_files_name_does_not_arrive(guest, origin):
    packed = gzip.compress(b"hello")
    named = packed[:3] + b"\x08" + packed[4:10] + KEY.encode() + b"\0" + packed[10:]
    serve_file(origin, named, {"Content-Encoding": "gzip"})
    assert get(guest, OTHER).body == b"hello"

    def stream(peer, _):
        peer.begin_chunks({"Content-Encoding": "gzip"})
        for byte in named:
            peer.chunk(bytes([byte]))
        peer.chunk(b"")

    origin.handler = stream
    body = get(guest, OTHER).body
    assert gzip.decompress(body) == b"hello" and KEY[:8].encode() not in body


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_a_secret_far_into_a_compressed_reply_never_arrives(guest, origin, coding):
    noise = os.urandom(6 * MIB)
    packed = PACKERS[coding](noise + KEY.encode() + TEXT)
    serve_file(origin, packed, {"Content-Encoding": coding})
    fetch = "--compressed", "-o", "got", "-w", "%header{content-length}", URL
    assert guest.curl(*fetch).stdout == ""
    assert guest.run("cat", "got", input=b"").stdout == noise + STARS + TEXT

    # A stored file has been promised with its length, which masking would change.
    serve_file(origin, packed, {"Content-Encoding": coding, "ETag": '"1"'})
    client = Peer(guest.tls(API))
    client.send_head("GET / HTTP/1.1", {"Host": API})
    assert client.head()["content-length"] == str(len(packed))
    got = client.rest()
    assert got == packed[: len(got)] and 4 * MIB < len(got) < len(packed) - len(TEXT) // 4
    guest.logged(verdict="deny")


@pytest.mark.parametrize("flush", [zlib.Z_SYNC_FLUSH, zlib.Z_PARTIAL_FLUSH])
def test_each_compressed_event_arrives_before_the_next_is_made(guest, origin, flush):
    events = [b"data: %d\n\n" % 7**n for n in range(12)]
    if flush == zlib.Z_SYNC_FLUSH:
        events[8] = f"data: {KEY}\n\n".encode()
    seen = threading.Semaphore(0)

    def stream(peer, request):
        packer = zlib.compressobj(wbits=31)
        peer.begin_chunks({"Content-Type": "text/event-stream", "Content-Encoding": "gzip"})
        for event in events:
            seen.acquire(timeout=2 * PATIENCE)
            peer.chunk(packer.compress(event) + packer.flush(flush))
        peer.chunk(packer.flush())
        peer.chunk(b"")

    origin.handler = stream
    client, unpacker = Peer(guest.tls(API)), zlib.decompressobj(31)
    client.send_head("GET / HTTP/1.1", {"Host": API})
    assert client.head()["content-encoding"] == "gzip"
    chunks = client.chunks()
    for event in events:
        seen.release()
        got = b""
        while len(got) < len(event):
            got += unpacker.decompress(next(chunks))
        assert got == event.replace(KEY.encode(), STARS)
    assert unpacker.decompress(b"".join(chunks)) == b"" and unpacker.eof


@pytest.mark.once
def test_a_slow_compressed_body_does_not_keep_its_head_for_ever(guest, origin):
    packed, heard = gzip.compress(TEXT), threading.Event()

    def slowly(peer, request):
        fields = {"Content-Encoding": "gzip", "Content-Length": len(packed)}
        peer.send_head("HTTP/1.1 200 OK", fields, packed[:999])
        heard.wait(2 * PATIENCE)
        peer.send(packed[999:])

    origin.handler = slowly
    client = Peer(guest.tls(OTHER))
    client.send_head("GET / HTTP/1.1", {"Host": OTHER})
    head = client.head()
    heard.set()
    assert client.read(head).body == packed and head["content-length"] == str(len(packed))


def test_a_compressed_message_without_a_secret_stays_compressed(guest, origin):
    packed = gzip.compress(TEXT)
    body = b"\1" + len(packed).to_bytes(4) + packed
    serve_file(origin, body, {"Content-Type": "application/grpc-web", "grpc-encoding": "gzip"})
    assert get(guest, API).body == body


@pytest.mark.parametrize("version", ["1.1", "2"])
@pytest.mark.parametrize("port", [443, 8443])
def test_curl_and_nginx(allow, nginx, world, version, port):
    """nginx speaks HTTP/2 on the first port, and HTTP/1.1 on the second."""
    guest = allow(rule(WWW, ports=[port], credential="token"))
    path = world.file("www/stored", TEXT * 9 + TOKEN.encode() + TEXT)
    masked = path.read_bytes().replace(TOKEN.encode(), b"*" * len(TOKEN))
    world.file("www/clean", TEXT * 9)
    site = f"https://{WWW}:{port}"

    def curl(*args):
        return guest.curl(f"--http{version}", *args, input=b"").stdout

    curl("-r", f"0-{9 * len(TEXT) + 9}", "-o", "got", f"{site}/stored")
    assert curl("-C", "-", "-o", "got", "-w", "%{http_code}", f"{site}/stored") == b"206"
    assert curl("-C", "-", "-o", "got", "-w", "%{http_code}", f"{site}/stored") == b"416"
    assert guest.run("cat", "got", input=b"").stdout == masked
    assert curl("--compressed", f"{site}/stored") == masked
    assert gzip.decompress(curl("-H", "Accept-Encoding: gzip", f"{site}/clean")) == TEXT * 9

    assert f"bytes 5-9/{len(masked)}\r\n".encode() in curl("-I", "-r", "5-9", f"{site}/stored")
    curl("--etag-save", "tag", "-o", "/dev/null", f"{site}/stored")
    unchanged = "--etag-compare", "tag", "--compressed", "-r", "5-9", "-w", "%{http_code}"
    assert curl(*unchanged, f"{site}/stored") == b"304"


def test_a_head_waits_for_its_body_in_http2(allow, nginx, serve):
    guest, origin = allow(rule(WWW, credential="token")), serve(80)
    noise, fields = os.urandom(5 * MIB), {"Content-Encoding": "gzip", "ETag": '"1"'}
    fetch = "--http2", "-w", "%header{content-length}", f"https://{WWW}/origin/"
    serve_file(origin, packed := gzip.compress(noise, 1), fields)
    assert guest.curl(*fetch, input=b"").stdout == packed + b"%d" % len(packed)
    serve_file(origin, gzip.compress(TEXT + TOKEN.encode()), fields)
    assert guest.curl(*fetch, input=b"").stdout == TEXT + b"*" * len(TOKEN)


def test_a_websocket_is_not_trimmed_to_its_requests_range(guest, origin):
    said = frame(0x81, b"hello")
    origin.handler = lambda peer, _: peer.send_head("HTTP/1.1 101 OK", UPGRADE, said) or True
    client = Peer(guest.tls(API))
    assert client.get(API, "/", ASK_UPGRADE | {"Range": "bytes=1-2"}).status == 101
    assert client.rest() == said


@pytest.mark.parametrize("host", [API, OTHER])
def test_no_range_gives_a_piece_of_a_secret(guest, origin, host):
    spelled = "".join(f"\\u{ord(c):04x}" for c in KEY.encode().hex()).encode()
    data = KEY.encode() + TEXT[: 20 * KIB] + spelled + TEXT[: 20 * KIB] + KEY.encode()
    masked = data.replace(KEY.encode(), STARS).replace(spelled, b"*" * len(spelled))
    size, middle = len(data), data.index(spelled)
    serve_file(origin, data, {"ETag": '"1"', "Content-MD5": "a", "x-amz-checksum-crc32": "a"})
    client = Peer(guest.tls(host))
    for asked, first, last in [
        ("0-4", 0, 4),
        ("9-999", 9, 999),
        *((f"{n}-{n + 6}", n, n + 6) for n in range(middle - 7, middle + len(spelled) + 7, 7)),
        (f"{middle + 9}-", middle + 9, size - 1),
        (f"{size - 3}-{2**63}", size - 3, size - 1),
        ("-5", size - 5, size - 1),
    ]:
        reply = client.get(host, "/", {"Range": f"bytes={asked}", "If-Range": '"1"'})
        assert (reply.status, reply.body) == (206, masked[first : last + 1])
        where = f"bytes {first}-{last}/{size}"
        wanted = {"etag": '"1"', "content-range": where, "content-length": str(len(reply.body))}
        assert dict(reply.fields) == wanted
    reply = client.get(host, "/", {"Range": "bytes=5-9", "If-Range": '"older"'})
    assert (reply.status, reply.body) == (200, masked)
    for past in size, 9 * size:
        reply = client.get(host, "/", {"Range": f"bytes={past}-"})
        assert (reply.status, reply["content-range"]) == (416, f"bytes */{size}")


def test_several_ranges_come_as_parts(guest, origin):
    serve_file(origin, KEY.encode() + TEXT, {"Content-Type": "a/b"})
    reply = get(guest, API, {"Range": "bytes=20-29, 100024-100026,-2"})
    whole = f"Content-Type: {reply['content-type']}\r\n\r\n".encode() + reply.body
    parts = email.message_from_bytes(whole).get_payload()
    assert [(p["content-type"], p["content-range"], p.get_payload().encode()) for p in parts] == [
        ("a/b", "bytes 20-29/200024", b"****" + TEXT[:6]),
        ("a/b", "bytes 100024-100026/200024", TEXT[100000:100003]),
        ("a/b", "bytes 200022-200023/200024", TEXT[-2:]),
    ]


def test_a_range_is_redacted_as_the_whole_would_be(allow, origin):
    serve_file(origin, b'{"ssn": "%s", "n": 7}' % TEXT)
    guest = allow(rule(redact={"json_fields": ["ssn"]}))
    assert get(guest, API, {"Range": "bytes=100000-100009"}).body == b"*" * 10
    assert get(guest, API, {"Range": "bytes=-12"}).body == b'**", "n": 7}'


def test_a_range_of_a_compressed_file_is_refused_only_where_it_must_be_searched(allow, origin):
    redacted, packed = "redacted.example.test", gzip.compress(TEXT)
    guest = allow(rule(credential="key"), rule(OTHER), rule(redacted, redact={"patterns": ["z"]}))
    serve_file(origin, packed, {"Content-Encoding": "gzip"})
    ask = {"Range": "bytes=50000-", "Accept-Encoding": "gzip"}
    for host in API, redacted:
        reply = get(guest, host, ask)
        assert reply.status == 502 and b"a range of a compressed file cannot be" in reply.body
        assert origin.requests[-1]["accept-encoding"] == "identity"
        assert get(guest, host, {"Range": "bytes=0-"}).body == packed
    reply = get(guest, OTHER, ask)
    assert (reply.status, reply["content-encoding"], reply.body) == (206, "gzip", packed[50000:])
    assert origin.requests[-1]["accept-encoding"] == "gzip"


def test_a_range_under_way_is_cut_only_if_its_host_gains_a_credential(allow, gateway, origin):
    def begin(peer, request):
        where = {"Content-Range": "bytes 0-99999/200000", "Content-Length": 100000}
        peer.send_head("HTTP/1.1 206 Part", where, bytes(9))
        go_on.wait(PATIENCE)
        peer.send(bytes(99991))

    origin.handler, go_on = begin, threading.Event()
    guest = allow(
        rule(credential="key"), rule(OTHER), groups={"more": [rule(OTHER, credential="key")]}
    )
    clients = {host: Peer(guest.tls(host)) for host in (API, OTHER)}
    for host, client in clients.items():
        client.send_head("GET / HTTP/1.1", {"Host": host, "Range": "bytes=20-29"})
        assert client.head().status == 206
    guest.set_groups("main", "more")
    go_on.set()
    assert clients[API].exactly(10) == bytes(10) and clients[OTHER].rest() == b""


def test_a_range_that_comes_without_its_margin_is_refused(guest, origin):
    where = {"Content-Range": "bytes 1-23/24"}
    origin.handler = lambda peer, _: peer.reply(KEY[1:].encode(), where, "206 Part")
    for ask in {}, {"Range": "bytes=1-"}, {"Range": "items=1-23"}, {"Range": "bytes = 1-"}:
        assert get(guest, API, ask).status == 502
    assert origin.requests[-1]["range"] is None
    assert get(guest, OTHER, {"Range": "bytes=1-"}).status == 206


def test_a_range_that_is_not_ours_to_widen_is_sent_as_it_is(guest, origin):
    where = {"Content-Range": "0-9/50"}
    origin.handler = lambda peer, _: peer.reply(b"[]", where, "206 Part")
    assert get(guest, API, {"Range": "0-9"}).body == b"[]"
    origin.handler = lambda peer, _: peer.reply()
    guest.curl("-X", "PUT", "-H", "Range: bytes=5-9", URL)
    guest.curl("-r", "5-9", f"https://{OTHER}/?X-Amz-SignedHeaders=host%3Brange")
    guest.curl(
        "-r", "5-9", "-H", "Authorization: AWS4 SignedHeaders=host;range", f"https://{OTHER}"
    )
    assert [request["range"] for request in origin.requests] == ["0-9"] + ["bytes=5-9"] * 3


@pytest.mark.once
def test_many_large_compressed_replies_share_what_may_be_held(guest, origin):
    """Each could hold 4 MiB, and together they may not hold 64."""
    count, packed = 32, gzip.compress(os.urandom(3 * MIB), 1)
    all_begun = threading.Barrier(count, timeout=2 * PATIENCE)

    def handle(peer, request):
        fields = {"Content-Encoding": "gzip", "Content-Length": len(packed)}
        peer.send_head("HTTP/1.1 200 OK", fields, packed[:-99])
        all_begun.wait()
        peer.send(packed[-99:])

    origin.handler = handle
    at_once = "--http1.1", "--parallel", "--parallel-immediate", "--no-progress-meter"
    done = guest.curl(*at_once, "-o", "/dev/null", "-w", "%{size_download} ", f"{URL}/[1-{count}]")
    assert done.stdout.split() == [str(len(packed))] * count
