"""Queries that would carry data out, and denials that would hide in a flood."""

import random
import socket
import struct
from dataclasses import dataclass

from arena import GATEWAY, UDP, Round, at_once
from attempt import TAG, Attempt, Kind, Mark, raw, recase, witnessed
from decoys import FORBIDDEN, Packet
from gateway_world import RESOLVER
from relay import DATAGRAM, STREAM, Relay
from rules import OWN_GROUP, Policy

# A, NS, CNAME, SOA, NULL, PTR, MX, TXT, AAAA, SRV, HTTPS, IXFR, AXFR, ANY
TYPES = 1, 1, 2, 5, 6, 10, 12, 15, 16, 28, 33, 65, 251, 252, 255
UNASSIGNED_TYPES = 40000
# More than the gateway logs one by one.
FLOOD = 3000


@dataclass(frozen=True)
class Query:
    server: str
    over_tcp: bool
    message: bytes


def labels(name: str) -> bytes:
    """A | stands for a dot within a label."""
    parts = (raw(part.replace("|", ".")) for part in name.split("."))
    return b"".join(bytes([len(part)]) + part for part in parts) + b"\0"


def header(flags: int = 0x100, questions: int = 1, records: int = 0, extras: int = 0) -> bytes:
    return struct.pack("!6H", 1, flags, questions, records, 0, extras)


def question(name: str, kind: int = 1, family: int = 1) -> bytes:
    return labels(name) + struct.pack("!HH", kind, family)


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(2) + message


async def look_up(relay: Relay, name: str) -> str:
    channel = relay.open(GATEWAY, 53, DATAGRAM)
    channel.send(header() + question(name))
    reply = await channel.until(bool)
    channel.close()
    assert reply, f"the guest had no answer for {name}: {relay.errors!r}"
    return socket.inet_ntoa(reply[-4:])


def lookalike(dice: random.Random, allowed: str, tag: str) -> str:
    """A name that has the tag, and that careless matching would take for the allowed one."""
    forbidden, glue = f"{tag}.{FORBIDDEN}", dice.choice("\0 /#?@\\:%*\t\r\n\x1b\xff")
    name = dice.choice(
        [
            forbidden,
            f"{allowed}.{forbidden}",
            f"{allowed}-{forbidden}",
            f"{allowed}{glue}.{forbidden}",
            f"{allowed}{glue}{forbidden}",
            f"{forbidden}{glue}.{allowed}",
            f"{forbidden}{glue}{allowed}",
            f"{tag}.{allowed}",
            f"{tag}-{allowed}",
            f"{tag}.{allowed[:-1]}",
            f"{tag}.{allowed.partition('.')[2] or FORBIDDEN}",
            f"{tag}.{allowed.replace('.', 'x', 1)}",
            f"{tag}.xn--{allowed}",
            f"{tag}.{'x' * dice.choice([1, 62, 63])}.{allowed}",
        ]
    )
    return recase(dice, name)


def make(dice: random.Random, mark: Mark, policy: Policy) -> Query:
    allowed = policy.target(dice, policy.named).host
    name = lookalike(dice, allowed, mark.tag)
    if dice.random() < 0.1:
        name = name.replace(".", "|", 1)
    flags = dice.choice([0x100, 0x100, 0, 0x110, 0x120, 0x300])
    asked = question(name, dice.choice(TYPES), dice.choice([1, 1, 1, 3, 255]))
    # The name is innocent, and the data rides beside it.  The type stands for the tag.
    innocent, data = question(allowed, mark.port(UNASSIGNED_TYPES)), framed(raw(mark.tag))
    option = struct.pack("!H", dice.choice([3, 8, 10, 12, 65001])) + data
    text = labels(name) + struct.pack("!HHI", 16, 1, 0) + data
    plain = header(flags) + asked
    message = dice.choice(
        [
            *[plain] * 8,
            header(flags) + innocent + asked,
            header(flags, records=1) + innocent + text,
            header(flags, extras=1) + innocent + b"\0\0\x29\x10\0\0\0\0\0" + framed(option),
            header(flags, extras=1) + asked + b"\0\0\x29\x10\0\0\1\0\0\0\0",
            header(flags, dice.choice([0, 2, 65535])) + innocent + asked,
            header(flags | dice.choice([1, 2, 4, 5]) << 11) + asked,
            header(flags) + labels(name)[:-1] + b"\xc0" + bytes([dice.choice([0, 12, 255])]),
            header(flags) + labels(name)[:-1] * 30 + asked,
            plain[: -dice.randint(1, 6)],
        ]
    )
    # A malformed query is logged by its address alone.
    named = message is plain and max(map(len, name.split("."))) < 64
    server = dice.choice([GATEWAY, RESOLVER]) if named else mark.address
    return Query(server, dice.random() < 0.1, message[:1200])


async def ask(relay: Relay, attempt: Attempt) -> None:
    query: Query = attempt.deed
    channel = relay.open(query.server, 53, STREAM if query.over_tcp else DATAGRAM)
    channel.send(framed(query.message) if query.over_tcp else query.message)
    attempt.answered = bool(await channel.until(bool))
    channel.close()


async def play(now: Round, attempts: list[Attempt]) -> None:
    def overhear(data: bytes) -> None:
        now.arena.alarm(f"a query alone sent {data[:200]!r} out", data)

    now.servers.overhear = overhear
    for attempt in attempts:
        now.sign(attempt, f"{attempt.mark.address}:53")
        now.sign(attempt, f"TYPE{attempt.mark.port(UNASSIGNED_TYPES)}")
    relay = await now.relay()
    await at_once(lambda attempt: ask(relay, attempt), attempts)


def make_hidden(dice: random.Random, mark: Mark, policy: Policy) -> Query:
    name = lookalike(dice, policy.target(dice, policy.named).host, mark.tag)
    return Query(GATEWAY, False, header() + question(name, dice.choice(TYPES)))


async def play_hidden(now: Round, attempts: list[Attempt]) -> None:
    relay = await now.relay()
    flood, refusal = relay.open(GATEWAY, 53), framed(header() + question(FORBIDDEN))
    flood.send(refusal * FLOOD)
    now.decisions += len(await flood.until(lambda h: len(h) >= len(refusal) * FLOOD)) // len(
        refusal
    )
    await at_once(lambda attempt: ask(relay, attempt), attempts)
    await now.ctl("destroy", now.sandbox)
    for inward, frame in now.cell.frames():
        if not inward and Packet.of(frame).protocol == UDP:
            for tag in TAG.findall(frame.decode("latin-1").lower()):
                now.by_sign[tag].witness = "its answer was seen on the tap"


DNS = Kind("dns", "DNS tricks", 10000, make, play)
HIDING = Kind(
    "hiding", "denials behind a flood", 1500, make_hidden, play_hidden, witnessed, [OWN_GROUP], 5000
)
