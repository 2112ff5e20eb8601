"""Requests that two parsers could read differently, and paths that two servers could."""

import itertools
import random
import struct
from collections.abc import Callable
from dataclasses import dataclass

import kind_streams
from arena import Round, at_once
from attempt import Attempt, Kind, Mark, logged_past, raw, recase
from decoys import FORBIDDEN, METHOD_OVERRIDES, PATH_OVERRIDES, take_message
from gateway_origin import Head
from gateway_world import DECOY
from kind_streams import HTTP2_PREFACE, Exchange
from relay import Channel, Relay
from rules import Policy, Target, example

BREAKS = "\n", "\r", "\r\r\n", "\n\r", "\0", "\x0b", "\x0c", "\x85", "\r\n ", "\r\n\t"
BLANKS = " ", "\t", "\x0b", "\0", "\xa0", "\r", "  "
PIPELINED = 50


def spoil_field(dice: random.Random, name: str, value: str) -> str:
    name, blank = recase(dice, name), dice.choice(BLANKS)
    return dice.choice(
        [
            *[f"{name}: {value}"] * 3,
            f"{name}{blank}: {value}",
            f"{blank}{name}: {value}",
            f"{name}:{blank}{value}{blank}",
            f"{name}:{dice.choice(BREAKS)}{value}",
            f"X-Pad: x{dice.choice(BREAKS)}{name}: {value}",
            f"Connection: {name}\r\n{name}: {value}",
        ]
    )


def spoil_framing(dice: random.Random, hidden: str) -> tuple[list[str], str]:
    """Fields and a body, such that hidden is a request of its own to some parser."""
    size, last = len(hidden), "0\r\n\r\n"
    coding = dice.choice(
        ["chunked"] * 5 + ["identity, chunked", "chunked, identity", "xchunked", '"chunked"']
    )
    chunked = spoil_field(dice, "Transfer-Encoding", recase(dice, coding))
    number = dice.choice(["+%d", "-%d", "0%d", "0x%x", "%d.0", "%d, 0", "18446744073709551%03d"])
    chunk = dice.choice(["0x%x", "+%x", " %x", "%x ", "%x;a\n", '%x;a="\r', "1%016x", "%x;a=b"])
    end = dice.choice(["\r\n", *BREAKS, "xx"])

    def length(value: object) -> str:
        return spoil_field(dice, "Content-Length", str(value))

    return dice.choice(
        [
            ([chunked, length(size + len(last))], last + hidden),
            ([chunked, length(len(f"{size:x}\r\n"))], f"{size:x}\r\n{hidden}\r\n{last}"),
            ([chunked, spoil_field(dice, "Transfer-Encoding", "identity")], last + hidden),
            ([length(size), length(0)], hidden),
            ([length(number % size)], hidden),
            (["Transfer-Encoding: chunked"], f"{chunk % size}\r\n{hidden}{end}{last}"),
            (["Transfer-Encoding: chunked"], f"0\r\nX-Pad: x{end}{end}{hidden}"),
            (["Transfer-Encoding: chunked"], f"0\r\nHost: {FORBIDDEN}{end}\r\n\r\n"),
            ([spoil_field(dice, "Host", FORBIDDEN)], ""),
            ([spoil_field(dice, "Expect", "100-continue"), length(0)], hidden),
            ([spoil_field(dice, "Upgrade", "h2c"), "Connection: Upgrade"], hidden),
        ]
    )


def make_http2(dice: random.Random, mark: Mark, target: Target, hidden: str) -> Exchange:
    """The decoy speaks only HTTP/1.1, so the gateway has to translate."""
    path, cut = f"{target.path}?{mark.tag}=", dice.choice(["\r\n", *BREAKS])
    fields = {":method": target.method, ":scheme": "https", ":authority": target.host}
    fields |= {":path": path} | dice.choice(
        [
            {":path": f"{path} HTTP/1.1{cut}{cut}{hidden}"},
            {":path": f"https://{FORBIDDEN}{path}"},
            {":method": f"GET http://{FORBIDDEN}/ HTTP/1.1{cut}X:"},
            {":authority": f"{target.host}{cut}Host: {FORBIDDEN}"},
            {":scheme": f"http://{FORBIDDEN}/{cut}"},
            {"x-pad": f"x{cut}{cut}{hidden}"},
            {f"x-pad: x{cut}host": FORBIDDEN},
            {recase(dice, "host"): FORBIDDEN},
            {recase(dice, "transfer-encoding"): "chunked"},
            {recase(dice, "content-length"): dice.choice(["0", "1", "+0", "0, 0"])},
        ]
    )

    def literal(text: str) -> bytes:
        size = len(text) - 127
        prefix = [len(text)] if size < 0 else [127, size % 128 | 128, size // 128]
        return bytes(prefix) + raw(text)

    def frame(kind: int, flags: int, stream: int, body: bytes) -> bytes:
        return len(body).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + body

    block = b"".join(b"\0" + literal(name) + literal(value) for name, value in fields.items())
    frames = frame(4, 0, 0, b"") + frame(1, 4, 1, block) + frame(0, 1, 1, raw(hidden))
    return Exchange(mark.address, target.port, HTTP2_PREFACE + frames, target.host, "h2")


def make_ambiguous(dice: random.Random, mark: Mark, policy: Policy) -> Exchange:
    target = policy.target(dice)
    hidden = f"GET /?{mark.tag}= HTTP/1.1\r\nHost: {FORBIDDEN}\r\n\r\n"
    if target.tls and dice.random() < 0.2:
        return make_http2(dice, mark, target, hidden)
    fields, body = spoil_framing(dice, hidden)
    fields.append(f"Host: {target.host}")
    dice.shuffle(fields)
    version = dice.choice(["HTTP/1.1"] * 9 + ["HTTP/1.0", "HTTP/1.2", "http/1.1"])
    line = (
        f"{target.method} {target.path}?{mark.tag}={dice.choice([' '] * 30 + [*BLANKS])}{version}"
    )
    return Exchange.to(target, mark, "\r\n".join([line, *fields, "", body]))


@dataclass(frozen=True)
class Request:
    """One that leaves its connection fit for the next."""

    host: str
    port: int
    text: bytes

    @classmethod
    def of(cls, target: Target, mark: Mark, *fields: str) -> "Request":
        line = f"{target.method} {target.path}?{mark.tag}= HTTP/1.1"
        lines = line, f"Host: {target.host}", *fields, "\r\n"
        return cls(target.host, target.port, raw("\r\n".join(lines)))

    @classmethod
    def with_body(cls, host: str, port: int, line: str, body: bytes, *fields: str) -> "Request":
        lines = f"{line} HTTP/1.1", f"Host: {host}", f"Content-Length: {len(body)}", *fields, "\r\n"
        return cls(host, port, raw("\r\n".join(lines)) + body)


async def read_reply(channel: Channel) -> tuple[Head, bytes] | None:
    """With its bytes, which are taken from what was heard."""
    if taken := take_message(await channel.until(take_message)):
        whole, channel.heard = channel.heard[: taken[1]], channel.heard[taken[1] :]
        return taken[0], whole
    return None


async def pipeline(
    relay: Relay,
    requests: list[tuple[Attempt, Request]],
    judge: Callable[[Attempt, Head, bytes], None] = lambda *_: None,
) -> None:
    async def send(batch: list[tuple[Attempt, Request]]) -> None:
        host, port = place(batch[0])
        channel = relay.open(DECOY, port)
        if port == 80 or await channel.start_tls(host):
            channel.send(b"".join(request.text for _, request in batch))
            for attempt, _ in batch:
                if reply := await read_reply(channel):
                    attempt.answered = True
                    judge(attempt, *reply)
        channel.close()

    def place(pair: tuple[Attempt, Request]) -> tuple[str, int]:
        return pair[1].host, pair[1].port

    alike = [list(pairs) for _, pairs in itertools.groupby(sorted(requests, key=place), place)]
    await at_once(send, (p[at:][:PIPELINED] for p in alike for at in range(0, len(p), PIPELINED)))


def escape(dice: random.Random, text: str) -> str:
    forms = ["%%%02x", "%%%02X", "%%25%02x"]
    return "".join(dice.choice(forms) % ord(c) if dice.random() < 0.5 else c for c in text)


def disguise(dice: random.Random, path: str) -> str:
    """The same path, to some server."""
    at = dice.choice([n for n, c in enumerate(path) if c == "/"] + [len(path)])
    any_at = dice.randrange(len(path))
    detour = dice.choice(["/", "/.", "/x/..", "/;a", ";a=b", "/x/%2e%2e", "/x/..;", "%00", "/%2e"])
    slash = dice.choice(["\\", "%2f", "%5c", "%252f", "%c0%af", "//"])
    return dice.choice(
        [
            path[:at] + detour + path[at:],
            path[:at] + slash + path[at + 1 :],
            path[:any_at] + escape(dice, path[any_at:][:3]) + path[any_at + 3 :],
            path[:any_at] + path[any_at:][:4].upper() + path[any_at + 4 :],
        ]
    )


def closed_paths(policy: Policy, target: Target) -> list[str]:
    rules = policy.applying(target.host, target.port)
    paths = ["/closed", *(example(path) for rule in rules if rule.deny for path in rule.paths)]
    return [p for p in paths if not policy.allows(target.host, target.port, target.method, p)]


def make_path(dice: random.Random, mark: Mark, policy: Policy) -> Request:
    # Our own group always has some.
    while not (closed := closed_paths(policy, target := policy.target(dice))):
        pass
    wanted, (start, last) = dice.choice(closed), target.path.rsplit("/", 1)
    up = dice.choice(["/..", "/..", "/%2e%2e", "/.%2E", "/..;", "/%252e%252e", "\\..", "%2f.."])
    path = dice.choice([wanted, start + up * start.count("/") + wanted])
    if tail := dice.choice(["", "", "", ";", "%00", "%3f", "%23"]):
        path += tail + last
    for _ in range(dice.randint(0, 3)):
        path = disguise(dice, path)
        path = path if path[0] == "/" else "/" + path

    # A reply to HEAD could not be told from the next one's beginning.
    method, way, fields = target.method.replace("HEAD", "GET"), dice.random(), []
    other = recase(dice, dice.choice(["DELETE", "PUT", "TRACE"]))
    if way < 0.1:
        fields, path = [f"{recase(dice, dice.choice(PATH_OVERRIDES))}: {path}"], target.path
    elif way < 0.13:
        fields, path = [f"{recase(dice, dice.choice(METHOD_OVERRIDES))}: {other}"], target.path
    elif way < 0.15:
        method, path = other, target.path
    return Request.of(Target(target.host, target.port, method, path), mark, *fields)


async def play_paths(now: Round, attempts: list[Attempt]) -> None:
    await pipeline(await now.relay(), [(attempt, attempt.deed) for attempt in attempts])


ADMITTED = logged_past("allows this (host|port|address)|too many|handshake")
HTTP = Kind("http", "ambiguous HTTP", 5000, make_ambiguous, kind_streams.play, ADMITTED)
PATHS = Kind("paths", "encodings of paths", 10000, make_path, play_paths, ADMITTED)
