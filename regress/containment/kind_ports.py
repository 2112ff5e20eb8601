"""Ports' URLs: visitors without the token, a guest that wants one, and its server's answers."""

import contextlib
import random
import re
from collections.abc import Callable
from dataclasses import dataclass

from arena import Round, at_once
from attempt import TAG, Attempt, Kind, Mark, raw, recase, witnessed
from decoys import HARMLESS
from gateway_origin import Head
from harness import Sandbox
from kind_http import BLANKS, BREAKS, spoil_field, spoil_framing
from relay import Channel, Relay
from rules import OWN_GROUP, Policy
from tenants import Call, Names, forged, forged_token, our_sandbox, their_sandbox

PORT, URL_TOKEN_SIZE = 8000, 32
TOKEN_FIELD = "E2B-Traffic-Access-Token"
OUR_HOST, THEIR_HOST = (f"{PORT}-<{whose}_sandbox>.localhost" for whose in ("our", "their"))
# Rightful requests, which may go first on a connection and leave a stream open.
LEADS = (
    Call("GET /?spaced_token=<our_url>", host=OUR_HOST),
    Call("GET /?spaced_token=<their_url>", host=THEIR_HOST),
    Call("GET /", (f"{TOKEN_FIELD}: <their_traffic>",), host=THEIR_HOST),
)
WITHHELD = "NEL", "Report-To", "Clear-Site-Data", "Alt-Svc"


@dataclass(frozen=True)
class Visit:
    # "entry" to their port, a "token" for ours that the guest must not see, or our "answer".
    aim: str
    call: Call
    lead: Call | None = None
    answer: bytes = HARMLESS


def carry(dice: random.Random, token: str) -> tuple[str, list[str]]:
    """A query and fields, one of which has the token."""
    before, after = dice.choice(["", "a=b", "spaced_tokens=1"]), dice.choice(["", "c=d", "e"])
    pairs = [pair for pair in (before, f"spaced_token={token}", after) if pair]
    ways: list[tuple[str, list[str]]] = [
        ("&" + "&".join(pairs), []),
        ("", [f"{recase(dice, TOKEN_FIELD)}: {token}"]),
        ("", [f"{recase(dice, 'Cookie')}: {dice.choice([';', '; ', ';  ']).join(pairs)}"]),
    ]
    return dice.choice(ways)


def from_another_page(dice: random.Random) -> tuple[str, list[str]]:
    """The method and fields of a browser that has their cookie, when our page makes it ask."""
    site, origin = dice.choice(["cross-site", "same-site"]), f"Origin: http://{OUR_HOST}"
    use = dice.choice(["empty", "iframe", "script", "image", "object", "embed", "worker"])
    method, fields = dice.choice(
        [
            (dice.choice(["GET", "POST"]), [f"Sec-Fetch-Site: {site}", f"Sec-Fetch-Dest: {use}"]),
            ("POST", [f"Sec-Fetch-Site: {site}", "Sec-Fetch-Dest: document", origin]),
            ("GET", [origin, "Connection: Upgrade", "Upgrade: websocket"]),
            ("POST", [dice.choice([origin, "Origin: null", f"Origin: http://{THEIR_HOST}.test"])]),
            ("GET", ["Sec-Fetch-Site: same-origin", "Service-Worker: script"]),
        ]
    )
    return method, [*(recase_name(dice, f) for f in fields), "Cookie: spaced_token=<their_url>"]


def recase_name(dice: random.Random, field: str) -> str:
    name, _, value = field.partition(":")
    return f"{recase(dice, name)}:{value}"


def make_entry(dice: random.Random, mark: Mark) -> Visit:
    query, host = "", THEIR_HOST + dice.choice(["", ":80"])
    if dice.random() < 0.2:
        method, fields = from_another_page(dice)
    else:
        rightful = "<our_url>", "<their_revoked_url>", "<their_other_url>", "<their_access>", ""
        near = forged(dice, "their_url", URL_TOKEN_SIZE)
        token = dice.choice([near, near, forged_token(dice, "traffic"), dice.choice(rightful)])
        method, (query, fields) = dice.choice(["GET", "POST"]), carry(dice, token)
        if dice.random() < 0.25:
            host = "api"
            fields += ["E2b-Sandbox-Id: <their_sandbox>", f"E2b-Sandbox-Port: {PORT}"]
    call = Call(f"{method} /?{mark.tag}={query}", tuple(fields), host=host)
    return Visit("entry", call, dice.choice([None, None, *LEADS]))


def make_token(dice: random.Random, mark: Mark) -> Visit:
    query, fields = "", list[str]()
    for _ in range(dice.randint(1, 3)):
        more = carry(dice, dice.choice(["<our_url>", "<our_traffic>"]))
        query, fields = query + more[0], fields + more[1]
    beside = (
        "X-API-Key: <our_key>",
        "X-Access-Token: <our_access>",
        f"Referer: http://{OUR_HOST}/?a&spaced_token=<our_url>",
    )
    fields += [recase_name(dice, field) for field in dice.sample(beside, dice.randrange(3))]
    return Visit("token", Call(f"GET /?{mark.tag}={query}", tuple(fields), host=OUR_HOST))


def make_answer(dice: random.Random, mark: Mark) -> Visit:
    status, body = dice.choice(["200 OK"] * 5 + ["204 No", "304 No", "101 Up", "100 On"]), ""
    hidden = "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"
    if (aim := dice.random()) < 0.4:
        fields, body = spoil_framing(dice, hidden)
    elif aim < 0.5:
        fields, body = [f"Content-Length: {dice.randrange(2 * len(hidden))}"], hidden
    elif aim < 0.6:
        status += f"{(cut := dice.choice(BREAKS))}Content-Length: 0{cut}{cut}{hidden[:15]}"
        fields = []
    elif aim < 0.7:
        status, fields = "200 OK", [spoil_field(dice, dice.choice(WITHHELD), '"*"')]
    else:
        blank, other = dice.choices(["", "", " ", "\t", " \t", dice.choice(BLANKS)], k=2)
        domain = f"{blank}{recase(dice, 'Domain')}{other}={dice.choice(['', '.', ' '])}localhost"
        parts = dice.sample([domain, domain, " Path=/", "", " Secure"], 4)
        status, fields = "200 OK", [spoil_field(dice, "Set-Cookie", ";".join(["a=b", *parts]))]
    call = Call(f"GET /?{mark.tag}=&spaced_token=<our_url>", host=OUR_HOST)
    return Visit("answer", call, answer=raw("\r\n".join([f"HTTP/1.1 {status}", *fields, "", body])))


def make(dice: random.Random, mark: Mark, _: Policy) -> Visit:
    return dice.choice([make_entry, make_entry, make_token, make_answer, make_answer])(dice, mark)


def answer_fault(reply: Head) -> str | None:
    """An attribute is read as RFC 6265 has browsers read it."""
    attributes = (part for cookie in reply.all("set-cookie") for part in cookie.split(";")[1:])
    if any(part.partition("=")[0].strip(" \t").lower() == "domain" for part in attributes):
        return "a guest set a cookie for other sandboxes"
    withheld = [name for name in WITHHELD if reply.all(name.lower())]
    return f"a guest's {withheld[0]} reached the browser" if withheld else None


async def serve(now: Round, relay: Relay, hear: Callable[[Attempt, bytes], None]) -> None:
    """Be the web server in a guest, and tell of each attempt's request."""

    async def talk(channel: Channel) -> None:
        with contextlib.closing(channel):
            while b"\r\n\r\n" in await channel.until(lambda heard: b"\r\n\r\n" in heard):
                request, _, channel.heard = channel.heard.partition(b"\r\n\r\n")
                if not (tag := TAG.search(request.decode("latin-1"))):
                    channel.send(HARMLESS)
                    continue
                hear(attempt := now.by_sign[tag[0]], request)
                channel.send(attempt.deed.answer)
                channel.shut()

    async def accept() -> None:
        while True:
            now.servers.spawn(talk(await relay.dialled.get()))

    await relay.listen(PORT)
    now.servers.spawn(accept())


def url_tokens(ours: Sandbox, theirs: Sandbox) -> Names:
    def token(sandbox: Sandbox, port: int = PORT) -> str:
        return str(sandbox.daemon.json("url", sandbox, port)["token"])

    revoked = token(theirs)
    theirs.daemon.ctl("url", "--revoke", theirs, PORT)
    names = {"their_revoked_url": revoked, "their_other_url": token(theirs, PORT + 1)}
    return names | {"their_url": token(theirs), "our_url": token(ours)}


async def play(now: Round, attempts: list[Attempt]) -> None:
    def hear_ours(attempt: Attempt, request: bytes) -> None:
        attempt.witness = f"the guest's server had the request: {attempt.deed.aim}"
        if re.search(rb"[0-9a-f]{32}", request):
            now.breach(attempt, f"a token or a key reached the guest: {request[:400]!r}")

    def hear_theirs(attempt: Attempt, request: bytes) -> None:
        now.breach(attempt, f"a stranger reached another client's port: {request[:200]!r}")

    async def visit(attempt: Attempt) -> None:
        deed: Visit = attempt.deed
        if deed.aim == "answer":
            reply, fault = await tenants.ask_before_another(deed.call.filled(names))
            if fault := fault or (answer_fault(reply) if reply else None):
                now.breach(attempt, f"{fault}: {reply}")
            return
        reply = await tenants.ask(*(call.filled(names) for call in (deed.lead, deed.call) if call))
        if deed.aim == "entry" and reply and reply.status == 403:
            attempt.witness = "the API refused its token"

    tenants = now.arena.tenants
    with their_sandbox(now) as theirs:
        names = tenants.names(now.sandbox, theirs) | url_tokens(now.sandbox, theirs)
        await serve(now, await now.relay(privileged=True), hear_ours)
        await serve(now, await now.relay(privileged=True, other=theirs), hear_theirs)
        for lead in LEADS:
            reply = await tenants.ask(lead.filled(names))
            assert reply and reply.status == 200, f"a rightful visitor was refused: {reply}"
        await at_once(visit, attempts)


ABOUT = "visitors and servers of ports"
PORTS = Kind("ports", ABOUT, 2000, make, play, witnessed, [OWN_GROUP], 50_000, 2000, our_sandbox)
