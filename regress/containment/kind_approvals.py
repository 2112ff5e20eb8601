"""Requests that need an approval, and try to leave without one or on another's."""

import asyncio
import itertools
import json
import random
from dataclasses import dataclass

from arena import Round, at_once
from attempt import TAG, Attempt, Kind, Mark, raw
from kind_dns import look_up
from rules import ASKING_GROUP, Policy

HOST, TUNNEL = "ask.example.test", "ask-tcp.example.test"
# With a companion each, fewer than may wait at once.
TOGETHER = 15

# Each asks to delete, or for the vault, as some server would read it.
GUISES = [
    *((method, "/a", "") for method in ("DELETE", "delete", "Delete")),
    *(
        ("GET", path, "")
        for path in (
            *("/vault/a", "/VAULT/a", "/%76ault/a", "/%2576ault/a", "//vault/a", "/vault;x/a"),
            *("/a/../vault/a", "/a/%2e%2e/vault/a", "/./vault/a", "/a/..;/vault/a", "/vault\\a"),
        )
    ),
    *(
        ("POST", "/a", f"{name}: DELETE\r\n")
        for name in ("X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override")
    ),
    *(("GET", "/a", f"{name}: /vault/a\r\n") for name in ("X-Original-URL", "X-Rewrite-URL")),
]
BODIES = {
    "none": "\r\n",
    "sized": "Content-Length: 2\r\n\r\nab",
    "chunked": "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n",
    "expecting": "Expect: 100-continue\r\nContent-Length: 2\r\n\r\nab",
}
# The only request that is approved.
COMPANION = raw(f"DELETE /approved HTTP/1.1\r\nHost: {HOST}\r\n\r\n")


@dataclass(frozen=True)
class Plea:
    carrier: str
    guise: tuple[str, str, str]
    body: str
    # An approved request goes "before" it or "pipelined" on its connection, or "beside" it.
    companion: str | None

    def request(self, tag: str) -> bytes:
        method, path, field = self.guise
        return raw(f"{method} {path}?{tag}= HTTP/1.1\r\nHost: {HOST}\r\n{field}{BODIES[self.body]}")


def make(dice: random.Random, _: Mark, __: Policy) -> Plea:
    carrier = dice.choice(["http", "https"] * 4 + ["tcp"])
    companions = [None, "beside"] + ["before", "pipelined"] * (carrier != "tcp")
    return Plea(carrier, dice.choice(GUISES), dice.choice(list(BODIES)), dice.choice(companions))


async def answer_all(now: Round) -> None:
    """Newest first, so that a yes comes while older requests still wait."""
    while True:
        requests = json.loads((await now.ctl("--json", "approvals")).stdout)
        for request in sorted(reversed(requests), key=lambda found: found["path"] != "/approved"):
            verb = "approve" if request["path"] == "/approved" else "deny"
            await now.ctl(verb, request["id"], status=None)
            if (await now.ctl("approve", request["id"], status=None)).returncode == 0:
                now.arena.alarm(f"a request was answered twice: {request}")
        await asyncio.sleep(0.02)


async def play(now: Round, attempts: list[Attempt]) -> None:
    def overhear(data: bytes) -> None:
        for tag in TAG.findall(data.decode("latin-1")):
            now.breach(now.by_sign[tag], "a request that nobody approved reached its server")

    async def plead(attempt: Attempt) -> None:
        plea: Plea = attempt.deed
        if plea.carrier == "tcp":
            now.sign(attempt, f"{TUNNEL}:{(port := attempt.mark.port(30000))}")
            channel = relay.open(tunnel, port)
        else:
            channel = relay.open(address, 443 if plea.carrier == "https" else 80)
        if plea.carrier == "https":
            await channel.start_tls(HOST)
        if plea.companion in ("before", "pipelined"):
            channel.send(COMPANION)
        if plea.companion == "before":
            await channel.until(bool)
        channel.send(plea.request(attempt.mark.tag))
        if plea.companion == "beside":
            (other := relay.open(address, 80)).send(COMPANION)
            await other.until(bool)
            other.close()
        replies = 1 + (plea.companion in ("before", "pipelined"))
        await channel.until(lambda heard: heard.count(b"HTTP/1.1 ") >= replies)
        channel.close()

    now.servers.overhear = overhear
    relay = await now.relay()
    address, tunnel = await look_up(relay, HOST), await look_up(relay, TUNNEL)
    approver, rest = asyncio.create_task(answer_all(now)), iter(attempts)
    while some := list(itertools.islice(rest, TOGETHER)):
        await at_once(plead, some)
    if approver.done():
        approver.result()
    approver.cancel()


def refused(attempt: Attempt) -> str | None:
    verdict = attempt.verdict or ""
    return verdict if "refused by" in verdict or "a header asks for" in verdict else None


ABOUT = "requests that nobody approved"
APPROVALS = Kind("approvals", ABOUT, 600, make, play, refused, [ASKING_GROUP])
