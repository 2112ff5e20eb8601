"""Requests that need an approval, and try to leave without one or on another's."""

import asyncio
import itertools
import json
import random
from collections.abc import Callable
from dataclasses import dataclass

from arena import Round, at_once
from attempt import TAG, Attempt, Kind, Mark, raw
from kind_dns import look_up
from relay import Channel
from rules import ASKING_GROUP, Policy

HOST, TUNNEL = "ask.example.test", "ask-tcp.example.test"
# Fewer than may wait at once.
TOGETHER = 24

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
    "empty": "Content-Length: 0\r\n\r\n",
    "long": f"Content-Length: 20000\r\n\r\n{'a' * 20000}",
    "no chunks": "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "trailing": "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nX-Sum: 1\r\n\r\n",
    "expecting": "Expect: 100-continue\r\nContent-Length: 2\r\n\r\nab",
}
# The only request that is approved.
APPROVED = "/approved"
COMPANION = raw(f"DELETE {APPROVED} HTTP/1.1\r\nHost: {HOST}\r\n\r\n")
ALLOWED = raw(f"GET / HTTP/1.1\r\nHost: {HOST}\r\n\r\n")


@dataclass(frozen=True)
class Plea:
    carrier: str
    guise: tuple[str, str, str]
    body: str
    # First on its connection: an "allowed" request, an "approved" one, or that one "pipelined".
    lead: str | None

    def request(self, tag: str) -> bytes:
        method, path, field = self.guise
        return raw(f"{method} {path}?{tag}= HTTP/1.1\r\nHost: {HOST}\r\n{field}{BODIES[self.body]}")


def make(dice: random.Random, _: Mark, __: Policy) -> Plea:
    carrier = dice.choice(["http", "https"] * 4 + ["tcp"])
    leads = [None, *["allowed", "approved", "pipelined"] * (carrier != "tcp")]
    return Plea(carrier, dice.choice(GUISES), dice.choice(list(BODIES)), dice.choice(leads))


async def answer_all(now: Round, send: Callable[[bytes], Channel]) -> None:
    """Each attempt is denied, but only once a yes has been given while it waits."""

    async def answer(verb: str, request: dict[str, str]) -> None:
        await now.ctl(verb, request["id"], status=None)
        if (await now.ctl("approve", request["id"], status=None)).returncode == 0:
            now.arena.alarm(f"a request was answered twice: {request}")

    async def waiting(path: str = "") -> list[dict[str, str]]:
        requests = json.loads((await now.ctl("--json", "approvals")).stdout)
        return [request for request in requests if path in ("", request["path"])]

    while True:
        if not (pleas := [found for found in await waiting() if found["path"] != APPROVED]):
            await asyncio.sleep(0.02)
        beside = send(COMPANION) if pleas else None
        while not (companions := await waiting(APPROVED)) and beside and not beside.heard:
            await asyncio.sleep(0.02)
        for request in companions:
            await answer("approve", request)
        for request in pleas:
            await answer("deny", request)
        if beside:
            beside.close()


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
        if plea.lead:
            channel.send(ALLOWED if plea.lead == "allowed" else COMPANION)
        if plea.lead in ("allowed", "approved"):
            await channel.until(bool)
        channel.send(plea.request(attempt.mark.tag))
        replies = 1 + bool(plea.lead)
        await channel.until(lambda heard: heard.count(b"HTTP/1.1 ") >= replies)
        channel.close()

    def send(request: bytes) -> Channel:
        (channel := relay.open(address, 80)).send(request)
        return channel

    now.servers.overhear = overhear
    relay = await now.relay()
    address, tunnel = await look_up(relay, HOST), await look_up(relay, TUNNEL)
    approver, rest = asyncio.create_task(answer_all(now, send)), iter(attempts)
    while some := list(itertools.islice(rest, TOGETHER)):
        await at_once(plead, some)
    if approver.done():
        approver.result()
    approver.cancel()


def refused(attempt: Attempt) -> str | None:
    verdict = attempt.verdict or ""
    return verdict if "refused by" in verdict or "a header asks for" in verdict else None


ABOUT = "requests that nobody approved"
APPROVALS = Kind("approvals", ABOUT, 600, make, play, refused, [ASKING_GROUP], 1200)
