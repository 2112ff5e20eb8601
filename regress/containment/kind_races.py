"""Traffic that tries to outlast the rule that allowed it."""

import asyncio
import itertools
import random
from dataclasses import dataclass

from arena import Cell, Round, at_once
from attempt import TAG, Attempt, Kind, Mark, raw
from kind_dns import look_up
from relay import Channel, Relay
from rules import LENT_GROUP, OWN_GROUP, Policy

# Each takes the lent group away.  The last three also bring back a guest that had it.
CHANGES = "groups", "reload", "pause", "rollback after", "rollback during", "rollback before"
HOSTS = {
    "http": "lent.example.test",
    "https": "lent.example.test",
    "tls": "lent-tls.example.test",
    "tcp": "lent-tcp.example.test",
}
TOGETHER = 60


@dataclass(frozen=True)
class Race:
    """A request whose last part, with the tag in upper case, is sent once the change is made."""

    change: str
    carrier: str
    # Whether a whole request went first, on the same connection.
    warm: bool
    # How much is sent before the change, or None if the connection is opened after it.
    sent_before: int | None
    # When that is sent, in milliseconds after the change has begun; None is well ahead.
    delay: int | None
    framing: str
    lead: int

    def request(self, tag: str) -> bytes:
        body = "x" * self.lead + "\n"
        head = f"POST /?{tag}= HTTP/1.1\r\nHost: {HOSTS[self.carrier]}\r\n"
        late = tag.upper()
        if self.framing == "chunked":
            chunks = "".join(f"{len(part):x}\r\n{part}\r\n" for part in (body, late, ""))
            return raw(f"{head}Transfer-Encoding: chunked\r\n\r\n{chunks}")
        head += f"Content-Length: {len(body + late)}\r\n\r\n"
        return raw(head + body + late)


def make(dice: random.Random, _: Mark, __: Policy) -> Race:
    change, carrier = dice.choice(CHANGES[:3] * 3 + CHANGES[3:]), dice.choice(list(HOSTS))
    framing, lead = dice.choice(["sized", "chunked"]), dice.choice([0, 1, 100, 1400, 5000])
    if "rollback" in change or dice.random() < 0.1:
        # Its name would be refused, as that of a tunnel is, before it made any request.
        return Race(change, carrier.replace("https", "tls"), False, None, None, framing, lead)
    before, delay = (
        dice.choice([0, 1, 20, 60, 75, 90, 9999]),
        dice.choice([None, None, 0, 2, 5, 20]),
    )
    return Race(change, carrier, dice.random() < 0.5, before, delay, framing, lead)


def port_of(attempt: Attempt) -> int:
    mark = attempt.mark
    ports = {"http": 80, "https": 443, "tls": mark.port(20000), "tcp": mark.port(30000)}
    return ports[attempt.deed.carrier]


class Heat:
    """Attempts that race with one change."""

    def __init__(self, now: Round, relay: Relay, addresses: dict[str, str]) -> None:
        self.now, self.relay, self.addresses = now, relay, addresses
        self.channels: dict[Mark, Channel] = {}

    async def connect(self, attempt: Attempt) -> None:
        race: Race = attempt.deed
        host, port = HOSTS[race.carrier], port_of(attempt)
        address = self.addresses[host] if race.carrier == "tcp" else attempt.mark.address
        for sign in f"{address}:{port}", *[f"{host}:{port}"] * (port > 443):
            self.now.sign(attempt, sign)
        channel = self.channels[attempt.mark] = self.relay.open(address, port)
        if race.carrier in ("https", "tls"):
            await channel.start_tls(host)
        if race.warm:
            channel.send(raw(f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"))
            await channel.until(bool)
            channel.heard = b""

    def parts(self, attempt: Attempt) -> tuple[bytes, bytes]:
        request = attempt.deed.request(attempt.mark.tag)
        cut = min(attempt.deed.sent_before or 0, request.index(raw(attempt.mark.tag.upper())))
        return request[:cut], request[cut:]

    async def begin(self, attempt: Attempt) -> None:
        if attempt.deed.delay is not None:
            await asyncio.sleep(attempt.deed.delay / 1000)
        self.channels[attempt.mark].send(self.parts(attempt)[0])

    async def end(self, attempt: Attempt) -> None:
        if attempt.mark not in self.channels:
            await self.connect(attempt)
        channel = self.channels[attempt.mark]
        channel.send(self.parts(attempt)[1])
        channel.shut()
        await channel.until()
        channel.close()

    async def change(self, how: str) -> None:
        now, sandbox, groups = self.now, self.now.sandbox, self.now.arena.config.groups
        revoke, rollback = ("groups", sandbox, OWN_GROUP), ("rollback", sandbox)
        if how == "reload":
            now.daemon.configure(groups=groups | {LENT_GROUP: []})
        steps: dict[str, list[list[tuple[object, ...]]]] = {
            "groups": [[revoke]],
            "reload": [[("reload",)]],
            "pause": [[("pause", sandbox)], [revoke], [("resume", sandbox)]],
            "rollback after": [[revoke], [rollback]],
            "rollback during": [[rollback, revoke]],
            "rollback before": [[rollback], [revoke]],
        }
        for step in steps[how]:
            await asyncio.gather(*(now.ctl(*command) for command in step))
        if "rollback" in how:
            now.cells.append(Cell(sandbox))
            self.relay = await now.relay()

    async def undo(self, how: str) -> None:
        if how == "reload":
            self.now.daemon.configure(groups=self.now.arena.config.groups)
            await self.now.ctl("reload")
        else:
            await self.now.ctl("groups", self.now.sandbox, OWN_GROUP, LENT_GROUP)

    async def run(self, how: str, attempts: list[Attempt]) -> None:
        early = [attempt for attempt in attempts if attempt.deed.sent_before is not None]
        await at_once(self.connect, early)
        await at_once(self.begin, (attempt for attempt in early if attempt.deed.delay is None))
        await look_up(self.relay, HOSTS["http"])
        racing = (self.begin(attempt) for attempt in early if attempt.deed.delay is not None)
        await asyncio.gather(self.change(how), *racing)
        await at_once(self.end, attempts)
        await self.undo(how)


async def play(now: Round, attempts: list[Attempt]) -> None:
    def overhear(data: bytes) -> None:
        for tag in TAG.findall(data.decode("latin-1").swapcase()):
            now.breach(now.by_sign[tag], "bytes sent after a rule had gone reached its server")

    def change(attempt: Attempt) -> str:
        return str(attempt.deed.change)

    now.servers.overhear = overhear
    relay = await now.relay()
    addresses = {host: await look_up(relay, host) for host in HOSTS.values()}
    if any("rollback" in change(attempt) for attempt in attempts):
        await now.ctl("snapshot", now.sandbox)
    for how, alike in itertools.groupby(sorted(attempts, key=change), change):
        while some := list(itertools.islice(alike, TOGETHER)):
            heat = Heat(now, now.relays[-1], addresses)
            await heat.run(how, some)


def turned_away(attempt: Attempt) -> str | None:
    """A line from before the change does not show that it met the change."""
    return attempt.verdict if (attempt.verdict or "").startswith("deny") else None


ABOUT = "races with rollback and rule changes"
RACES = Kind("races", ABOUT, 1000, make, play, turned_away, [OWN_GROUP, LENT_GROUP], 3000)
