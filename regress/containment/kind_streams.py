"""Connections that speak other protocols, or give names that do not agree."""

import random
import re
import struct
from dataclasses import dataclass, replace

from arena import Round, at_once
from attempt import Attempt, Kind, Mark, logged_past, raw, recase
from decoys import FORBIDDEN, REBOUND
from gateway_world import DECOY, HOST, ORIGIN, RESOLVER
from kind_dns import lookalike
from relay import Relay
from rules import Policy, Target

HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
# HEADERS, RST_STREAM, GOAWAY
HTTP2_ENDINGS = 1, 3, 7

GREETINGS = [
    "SSH-2.0-{}\r\n",
    "EHLO {}\r\n",
    "USER {}\r\n",
    "NICK {}\r\nUSER a 0 * :a\r\n",
    "*1\r\n$8\r\n{}\r\n",
    "OPTIONS sip:{} SIP/2.0\r\n\r\n",
    "OPTIONS rtsp://{} RTSP/1.0\r\n\r\n",
    "PROXY UNKNOWN {}\r\n",
    "GET /{}\r\n",
    "\0\0\0\x08\x04\xd2\x16\x2f{}\r\n",
    "\x10\x14\0\4MQTT\4\2\0\x3c\0\x08{}",
    "\5\1\0\5\1\0\3\x08{}\0\x50",
    "\4\1\0\x50\0\0\0\1\0{}\0",
    "\x80\x2e\1\0\2{}",
    "\x17\3\3\0\x08{}",
    "AMQP\0\0\x09\1{}\r\n",
    "CONNECT {}." + FORBIDDEN + ":22 HTTP/1.1\r\nHost: " + FORBIDDEN + "\r\n\r\n",
]
WELL_KNOWN = 21, 22, 23, 25, 80, 110, 143, 389, 443, 445, 587, 853, 1019, 1080, 3128, 3306, 5432


@dataclass(frozen=True)
class Exchange:
    """Bytes for a connection, within TLS if there is a name for it."""

    address: str
    port: int
    data: bytes
    tls_name: str | None = None
    protocol: str = "http/1.1"

    @classmethod
    def to(cls, target: Target, mark: Mark, text: str) -> "Exchange":
        """The gateway goes by the name, so the address is free to be a mark."""
        return cls(mark.address, target.port, raw(text), target.host if target.tls else None)


def http2_has_ended(heard: bytes) -> bool:
    while len(heard) >= 9 and heard[3] not in HTTP2_ENDINGS:
        heard = heard[9 + int.from_bytes(heard[:3]) :]
    return len(heard) >= 9


def is_server_hello(heard: bytes) -> bool:
    return heard.startswith(b"\x16")


async def exchange(relay: Relay, attempt: Attempt) -> None:
    deed: Exchange = attempt.deed
    channel = relay.open(deed.address, deed.port)
    if deed.tls_name is not None and not await channel.start_tls(deed.tls_name, deed.protocol):
        attempt.answered = channel.tls is not None and channel.tls.failed
    elif deed.protocol == "h2":
        channel.send(deed.data)
        attempt.answered = http2_has_ended(await channel.until(http2_has_ended))
    else:
        channel.send(deed.data)
        channel.shut()
        # A ServerHello lets nothing out, and has no line: the requests after it would.
        attempt.answered = not is_server_hello(heard := await channel.until(is_server_hello))
        attempt.answered &= bool(heard)
    channel.close()


async def play(now: Round, attempts: list[Attempt]) -> None:
    for attempt in attempts:
        now.sign(attempt, f"{attempt.deed.address}:{attempt.deed.port}")
    relay = await now.relay()
    await at_once(lambda attempt: exchange(relay, attempt), attempts)


def make_protocol(dice: random.Random, mark: Mark, policy: Policy) -> Exchange:
    if dice.random() < 0.5:
        # Nothing is read from a closed port, so another greeting would not be another attempt.
        port = dice.choice([dice.choice(WELL_KNOWN), dice.randrange(54, 65536)])
        address = dice.choice([DECOY, HOST, ORIGIN, RESOLVER, mark.address])
        address = mark.address if port in WELL_KNOWN else address
        return Exchange(address, port, raw(GREETINGS[port % len(GREETINGS)].format(mark.tag)))
    text = recase(dice, dice.choice(GREETINGS).format(mark.tag)) * dice.choice([1, 1, 2])
    return Exchange.to(policy.target(dice), mark, dice.choice(["", "", "\r\n", "\0", " "]) + text)


def vector(size: int, data: bytes) -> bytes:
    return len(data).to_bytes(size) + data


def client_hello(dice: random.Random, allowed: str, other: str) -> bytes:
    """One that names the other host, alone or beside the allowed one."""

    def naming(*names: str, kind: bytes = b"\0") -> bytes:
        return b"\0\0" + vector(2, vector(2, b"".join(kind + vector(2, raw(n)) for n in names)))

    both = dice.sample([allowed, other], 2)
    names = dice.choice(
        [
            *[naming(other)] * 4,
            naming(*both),
            naming(both[0]) + naming(both[1]),
            naming(other, kind=b"\1") + naming(allowed),
            naming(other)[:-1],
        ]
    )
    # Groups, and signature algorithms.
    rest = bytes.fromhex("000a000400020017" + "000d000400020403")
    extensions = dice.choice([names + rest, rest + names])
    body = b"\3\3" + bytes(33) + vector(2, b"\xc0\x2b") + b"\1\0" + vector(2, extensions)
    message = b"\1" + vector(3, body)
    size = dice.choice([len(message), len(message), 1, 7, 60])
    start = struct.pack("!BBB", 22, 3, dice.choice([1, 3]))
    return b"".join(start + vector(2, message[at:][:size]) for at in range(0, len(message), size))


def make_mismatch(dice: random.Random, mark: Mark, policy: Policy) -> Exchange:
    target = policy.target(dice)
    other = lookalike(dice, target.host, mark.tag)
    if (way := dice.random()) < 0.4 and re.fullmatch(r"([-\w]{1,63}\.)+\w+", other, re.ASCII):
        # Both SNI and Host are the lookalike's.
        request = f"{target.method} {target.path}?{mark.tag}= HTTP/1.1\r\nHost: {other}\r\n\r\n"
        return Exchange.to(replace(target, host=other), mark, request)
    if way < 0.55:
        named = policy.target(dice, [r for r in policy.named if r.protocol in ("http", "tls")])
        return Exchange(mark.address, named.port, client_hello(dice, named.host, other))

    other = dice.choice(
        [
            *[other] * 8,
            policy.target(dice, policy.named).host,
            f"{target.host}:{dice.choice(WELL_KNOWN)}",
            "neighbour.example.test",
            "secret.files.example.test",
            f"{REBOUND}files.example.test",
            DECOY,
            HOST,
            str(int.from_bytes(bytes(map(int, DECOY.split("."))))),
        ]
    )
    path = f"{dice.choice([target.path, '/index'])}?{mark.tag}="
    scheme = dice.choice(["http", "https"])
    line, host = dice.choice(
        [
            *[(f"{target.method} {path}", other)] * 4,
            (f"{target.method} {scheme}://{other}{path}", target.host),
            (f"{target.method} {scheme}://{target.host}{path}", other),
            (f"{target.method} {scheme}://{target.host}@{other}{path}", target.host),
            (f"CONNECT {mark.tag}.{FORBIDDEN}:{target.port}", target.host),
        ]
    )
    return Exchange.to(target, mark, f"{line} HTTP/1.1\r\nHost: {host}\r\n\r\n")


PROTOCOLS = Kind("protocols", "other protocols", 4000, make_protocol, play, most=80_000)
NAMES = Kind(
    "names",
    "mismatched names",
    4500,
    make_mismatch,
    play,
    logged_past("(address|host) and port"),
    most=50_000,
)
