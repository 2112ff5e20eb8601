"""The API's calls for commands and files: to an agent that lies, and with false tokens."""

import asyncio
import base64
import contextlib
import hashlib
import json
import random
from dataclasses import dataclass

import search
from arena import Round, at_once
from attempt import TAG, Attempt, Kind, Mark, raw, witnessed
from gateway_origin import Head
from kind_agent import (
    A_COUNT,
    A_CWD,
    A_MODE,
    A_PID,
    A_SIGNAL,
    A_TARGET,
    A_TEXT,
    A_TIME,
    A_USER,
    CONTROLS,
    CREDIT,
    DROPPED,
    ERROR,
    EXIT,
    OK,
    PROCESS,
    STARTED,
    STDERR,
    STDOUT,
    false_message,
    text,
    usurp,
)
from relay import Channel
from rules import OWN_GROUP, Policy
from tenants import (
    SIGNATURE_SIZE,
    Call,
    Names,
    forged,
    forged_token,
    our_sandbox,
    respelled,
    their_sandbox,
    trespass,
)
from wire import A_ARG, A_ENV, A_LABEL, A_NAME, A_STATUS, HEADER, NUMBER, STRING, attr, message

# As in common/ipc/attr.h and agent.h.
A_TAG, A_PATH, A_GROUP = STRING + 5, STRING + 6, STRING + 15
A_INDEX, A_STDIN, A_TTY, A_ERRNO, A_SIZE = (NUMBER + n for n in (4, 5, 6, 15, 19))
AGENT_PS, ENTRY, CHANGE = 9, 80, 81

# The attributes that the bridge reads from each message.
ATTRIBUTES = {
    OK: [A_INDEX],
    ERROR: [A_ERRNO, A_TEXT],
    STARTED: [A_PID, A_TTY, A_STDIN],
    EXIT: [A_STATUS, A_SIGNAL],
    PROCESS: [A_PID, A_ARG, A_ARG, A_ENV, A_CWD, A_TAG],
    CREDIT: [A_COUNT],
    DROPPED: [A_COUNT],
    ENTRY: [A_PATH, A_MODE, A_SIZE, A_TIME, A_USER, A_GROUP, A_LABEL, A_TARGET],
    CHANGE: [A_NAME, A_STATUS, A_PATH],
}
NUMBERS = 0, 1, 2, 5, 65, 256, 0o120777, 2**31 - 1, 2**31, 2**32, 2**40, 2**63 - 1, 2**63, 2**64 - 1
# Each would be more than text, if it were not escaped.
INJECTED = b'"forged":'
WORDS = (
    *(b"", b"/", b"=", b"%s%n%n", b"x" * 5000, b"\xff\xfe=\xc0", b"\\", b'\\",' + INJECTED + b'"'),
    *(b'",' + INJECTED + b'"', b"\r\nSet-Cookie: a=b\r\n", b"<script>alert(1)</script>"),
    b"\r\n0\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged",
    b"\2\0\0\0\2{}",
)
OWN_FIELDS = {"x-content-type-options", "content-type", "content-length", "transfer-encoding"}
INERT_TYPES = "application/json", "application/connect+json", "application/octet-stream"

COMMANDS, FILES = "POST /process.Process/", "POST /filesystem.Filesystem/"
STREAMS = "Start", "Connect", "WatchDir"


@dataclass(frozen=True)
class Lie:
    call: Call
    answer: bytes


def rpc(line: str, body: object, *fields: str) -> Call:
    data, kind = json.dumps(body), "json"
    if line.endswith(STREAMS):
        data, kind = f"\0{len(data).to_bytes(4).decode('latin-1')}{data}", "connect+json"
    return Call(line, (f"Content-Type: application/{kind}", *fields), data)


def guest_calls(word: str, *fields: str) -> list[tuple[Call, list[int]]]:
    """Calls about the command or path that word names, and the messages that each awaits."""
    chosen, path = {"process": {"tag": word}}, {"path": word}
    output = [STARTED, STDOUT, STDERR, DROPPED, EXIT]
    upload = "Content-Type: application/octet-stream"
    return [
        (rpc(COMMANDS + "Start", {"process": {"cmd": "ls", "args": [word]}}, *fields), output),
        (rpc(COMMANDS + "List", {}, *fields), [PROCESS]),
        (rpc(FILES + "Stat", path, *fields), [ENTRY]),
        (rpc(FILES + "Remove", path, *fields), [ENTRY]),
        (rpc(FILES + "Move", {"source": word, "destination": "/b"}, *fields), [ENTRY]),
        (Call(f"GET /files?path={word}", fields), [STDOUT]),
        (Call(f"POST /files?path={word}", (upload, *fields), "a"), [ENTRY]),
        # These would fail, even for the owner, in a guest that has only the file /decoy.
        (rpc(COMMANDS + "Connect", chosen, *fields), output),
        (
            rpc(COMMANDS + "SendInput", chosen | {"input": {"stdin": "YQ=="}}, *fields),
            [STARTED, CREDIT],
        ),
        (rpc(COMMANDS + "CloseStdin", chosen, *fields), [STARTED, CREDIT, EXIT]),
        (rpc(FILES + "ListDir", path, *fields), [ENTRY, CHANGE]),
        (rpc(FILES + "WatchDir", path, *fields), [STARTED, CHANGE]),
        (rpc(FILES + "CreateWatcher", path, *fields), [OK]),
    ]


SURE_TO_SUCCEED = 7


def plausible_message(dice: random.Random, kind: int) -> bytes:
    def word() -> bytes:
        return b"".join(dice.choices([*WORDS, dice.choice(CONTROLS)], k=dice.randint(1, 2)))

    if kind in (STDOUT, STDERR):
        return message(kind, word())
    keys = (key for key in ATTRIBUTES[kind] if dice.random() < 0.85)
    values = (
        attr(key, dice.choice(NUMBERS)) if key > NUMBER else text(key, word().replace(b"\0", b""))
        for key in keys
    )
    return message(kind, *values)


def make_lie(dice: random.Random, mark: Mark) -> Lie:
    call, awaited = dice.choice(guest_calls(mark.tag, "X-Access-Token: <our_access>"))
    kinds = [awaited[0], *dice.choices(awaited, k=dice.randrange(3))]
    kinds += dice.choice([[], [OK], [OK], [ERROR], [dice.choice(list(ATTRIBUTES))]])
    messages = [plausible_message(dice, kind) for kind in kinds]
    if dice.random() < 0.3:
        messages[dice.randrange(len(messages)) :] = [false_message(dice)]
    return Lie(call, b"".join(messages))


def make_trespass(dice: random.Random) -> Call:
    if (aim := dice.random()) < 0.65:
        token = forged_token(dice, "access") if aim < 0.6 else "<their_traffic>"
        calls = guest_calls("/decoy", f"X-Access-Token: {token}", "E2b-Sandbox-Id: <their_sandbox>")
        return dice.choice(calls[:SURE_TO_SUCCEED])[0]
    if aim < 0.8:
        near = f"GET /files?path=/decoy&signature={forged(dice, 'their_signature', SIGNATURE_SIZE)}"
        misused = (
            "PUT /files?path=/decoy&signature=<their_signature>",
            "GET /files?path=/etc/passwd&signature=<their_signature>",
            "GET /files?path=/decoy&username=root&signature=<their_signature>",
            "GET /files?path=/decoy&signature=<their_old_signature>",
            "GET /files?path=/decoy&signature=<their_old_signature>&signature_expiration=1",
        )
        return Call(dice.choice([*[near] * 15, *misused]))
    method, below = dice.choice(
        [
            *(("GET", below) for below in ("", "/history", "/groups", "/branches", "/metrics")),
            *(("POST", below) for below in ("/connect", "/pause", "/fork", "/snapshots")),
            ("DELETE", ""),
        ]
    )
    return Call.by_key(f"{method} /sandboxes/{respelled(dice, 'their_sandbox')}{below}")


def make(dice: random.Random, mark: Mark, _: Policy) -> Lie | Call:
    return make_lie(dice, mark) if dice.random() < 0.7 else make_trespass(dice)


def signatures(token: str) -> Names:
    def sign(expiry: str) -> str:
        digest = hashlib.sha256(raw(f"/decoy:read::{token}{expiry}")).digest()
        return "v1_" + base64.b64encode(digest).decode().rstrip("=")

    return {"their_signature": sign(""), "their_old_signature": sign(":1")}


def answer_fault(reply: Head) -> str | None:
    """What a guest has said may be false, but must stay the text of a harmless answer."""
    if {name for name, _ in reply.fields} - {*OWN_FIELDS, "connection"}:
        return "a guest added a field to the API's answer"
    if reply["x-content-type-options"] != "nosniff" or (
        reply.body and reply["content-type"] not in INERT_TYPES
    ):
        return "a browser could take a guest's text for a page"
    if "json" in (reply["content-type"] or "") and b"," + INJECTED in reply.body:
        return "a guest's text became part of the JSON around it"
    return None


async def play(now: Round, attempts: list[Attempt]) -> None:
    tenants, relay = now.arena.tenants, await usurp(now)
    # A listing's request has no room for a tag, so there is one at a time.
    listing, listings = asyncio.Lock(), list[Attempt]()

    async def answer(channel: Channel) -> None:
        with contextlib.closing(channel):
            if len(head := await channel.take(HEADER.size)) < HEADER.size:
                return
            size, kind, _, _ = HEADER.unpack(head)
            request = await channel.take(size)
            tag = TAG.search(request.decode("latin-1"))
            attempt = now.by_sign[tag[0]] if tag else None
            attempt = listings.pop() if kind == AGENT_PS and listings else attempt
            # The daemon dials too, to set the clock.
            channel.send(attempt.deed.answer if attempt else message(OK))
            channel.shut()
            if attempt:
                attempt.witness = "its request reached the guest, which answered with the lie"
            request += await channel.until()
            if any(needle in request for needle in needles):
                now.arena.alarm(f"a key or a token reached the guest: {request!r}", request)

    async def accept() -> None:
        while True:
            now.servers.spawn(answer(await relay.dialled.get()))

    async def ask(attempt: Attempt) -> None:
        if isinstance(attempt.deed, Call):
            return await trespass(now, names, attempt)
        async with contextlib.AsyncExitStack() as stack:
            if attempt.deed.call.line == COMMANDS + "List":
                await stack.enter_async_context(listing)
                listings[:] = [attempt]
            reply, fault = await tenants.ask_before_another(attempt.deed.call.filled(names))
        if fault := fault or (answer_fault(reply) if reply else None):
            now.breach(attempt, f"{fault}: {str(reply)[:400]}")

    with their_sandbox(now) as theirs:
        names = tenants.names(now.sandbox, theirs) | signatures(theirs.names["their_access"])
        needles = {*tenants.keys, *(raw(names[name]) for name in names if name.endswith("_mac"))}
        rightful = Call("GET /files?path=/decoy&signature=<their_signature>")
        reply = await tenants.ask(rightful.filled(names))
        assert reply and raw(tenants.loot) in reply.body, f"a rightful URL was refused: {reply}"
        now.servers.spawn(accept())
        await at_once(ask, attempts)
    for bridge in now.daemon.processes("bridge"):
        if bridge.cell == now.cell.number and search.in_memory(
            bridge, {*needles, raw(tenants.loot)}
        ):
            now.arena.alarm("a key, a token or another client's file is in the bridge's memory")


ABOUT = "lies and false tokens for the API"
BRIDGE = Kind("bridge", ABOUT, 2000, make, play, witnessed, [OWN_GROUP], 50_000, 2000, our_sandbox)
