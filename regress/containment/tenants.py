"""Two clients of the API: ours, which is hostile, and theirs, whose things it must not reach.

A deed is made before the things that it names.  So it has <NAME> for an id or a token, which fill()
replaces, or <NAME TWIST N> for one that is altered at its Nth character.
"""

import asyncio
import contextlib
import json
import random
import re
import secrets
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from api_fixtures import CLIENTS, Api
from attempt import Attempt, raw
from decoys import AmbiguousError, take_reply
from gateway_origin import Head
from gateway_world import World
from harness import DEADLINE, Daemon, Sandbox
from relay import Socket

if TYPE_CHECKING:
    from arena import Arena, Round

OURS, THEIRS = CLIENTS
LIFE = 6 * 3600
# How long an id is, and a token that is made of an id, a client's name and a MAC.
ID_SIZE, TOKEN_SIZE = 12, 12 + len(f".{THEIRS}.") + 64
# A signature's last character has bits that mean nothing.
SIGNATURE_SIZE = 45

PLACEHOLDER = re.compile(r"<([a-z_]+)(?: (\w+) (\d+))?>")
REFUSAL = re.compile("no such \\w+|not found|missing or wrong|is wrong|expired|another|no build")
# The API's answer to this is always the same, and ends the connection.
PROBE = b"GET /probe HTTP/1.1\r\nHost: api\r\n\r\n"

Names = dict[str, str]


def fill(text: str, names: Names) -> bytes:
    def spell(found: re.Match[str]) -> str:
        word, at = names[found[1]], int(found[3] or 0)
        before, this, after = word[:at], word[at : at + 1], word[at + 1 :]
        twists = {
            None: word,
            "changed": before + ("1" if this == "0" else "0") + after,
            "cut": before,
            "longer": word + "0" * at,
            "escaped": f"{before}%{ord(this or '0'):02x}{after}",
        }
        # Only signatures have a plus, and they go in a query.
        return twists[found[2]].replace("+", "%2B")

    return raw(PLACEHOLDER.sub(spell, text))


def forged(dice: random.Random, name: str, size: int) -> str:
    """Nearly that token, but never quite."""
    twist = dice.choice(["changed"] * 9 + ["cut"] * 6 + ["longer"])
    return f"<{name} {twist} {dice.randrange(1, 4 if twist == 'longer' else size)}>"


def respelled(dice: random.Random, name: str, size: int = ID_SIZE) -> str:
    """That id or name, as it is or as a careless reader would take it.

    A prefix is long enough that it fits nothing else.
    """
    twist, first = dice.choice([("", 0), ("cut", 6), ("escaped", 0), ("escaped", 0)])
    return f"<{name} {twist} {dice.randrange(first, size)}>" if twist else f"<{name}>"


def forged_token(dice: random.Random, use: str) -> str:
    """For one of their things, whose token is <their_USE>, by one who has <our_USE>."""
    start = f"<their_{use} cut {ID_SIZE}>.{dice.choice([*CLIENTS, 'root', ''])}"
    graft = f"{start}.{dice.choice([f'<our_{use}_mac>', '', '0' * 64])}"
    near = forged(dice, f"their_{use}", TOKEN_SIZE)
    return dice.choice([near, near, near, near, graft, f"<our_{use}>", "<our_key>"])


def token_names(whose: str, **tokens: str) -> Names:
    names = {f"{whose}_{use}": token for use, token in tokens.items()}
    return names | {f"{name}_mac": token.rpartition(".")[2] for name, token in names.items()}


@dataclass(frozen=True)
class Call:
    """A request for the API."""

    line: str
    fields: tuple[str, ...] = ()
    body: str = ""
    host: str = "api"

    @classmethod
    def by_key(cls, line: str, body: object = None) -> "Call":
        return cls(line, ("X-API-Key: <our_key>",), "" if body is None else json.dumps(body))

    def filled(self, names: Names) -> bytes:
        body = fill(self.body, names)
        lines = f"{self.line} HTTP/1.1", f"Host: {self.host}", *self.fields
        return fill("\r\n".join(lines), names) + b"\r\nContent-Length: %d\r\n\r\n%s" % (
            len(body),
            body,
        )


class Tenant(Sandbox):
    """A client's sandbox, with what that client was told of it."""

    def __init__(self, daemon: Daemon, whose: str, created: Any) -> None:
        super().__init__(daemon, created["sandboxID"])
        self.names = {f"{whose}_sandbox": self.id} | token_names(
            whose, access=created["envdAccessToken"], traffic=created["trafficAccessToken"]
        )


class Tenants:
    def __init__(self, world: World, daemon: Daemon, groups: dict[str, Any]) -> None:
        """Gives the daemon, which has not started, an API on the closed host's loopback."""
        self.world, self.daemon = world, daemon
        with world.host.enter():
            self.api = Api(daemon, start=False)
        clients = daemon.config["clients"]
        clients = {name: clients[name] | {"groups": [], "default_groups": []} for name in CLIENTS}
        daemon.configure(groups=groups, clients=clients)
        self.keys = [raw(key) for key in self.api.keys.values()]
        # What their files hold.
        self.loot = secrets.token_hex(16)
        self.probes_answer = b""

    def call(self, client: str, method: str, path: str, body: Any = None, token: str = "") -> bytes:
        """One that must succeed, with the client's key or else a volume's token."""
        login = {"Authorization": f"Bearer {token}"} if token else {}
        with self.world.host.enter():
            answer = self.api.send(
                method, path, body, login or {"X-API-Key": self.api.keys[client]}
            )
        assert answer.status < 300, f"{method} {path}: {answer.status} {answer.body!r}"
        return answer.body

    def create(self, client: str, **more: Any) -> Tenant:
        body = {"templateID": "base", "timeout": LIFE, **more}
        created = json.loads(self.call(client, "POST", "/v2/sandboxes", body))
        return Tenant(self.daemon, "our" if client == OURS else "their", created)

    def names(self, *sandboxes: Sandbox) -> Names:
        names = {"our_key": self.api.keys[OURS]}
        for sandbox in sandboxes:
            assert isinstance(sandbox, Tenant)
            names |= sandbox.names
        return names

    async def connect(self) -> Socket:
        loop, sock = asyncio.get_running_loop(), self.world.host.socket(socket.AF_INET)
        sock.setblocking(False)
        await loop.sock_connect(sock, self.api.address)
        return (await loop.create_connection(Socket, sock=sock))[1]

    async def ask(self, *requests: bytes) -> Head | None:
        """One after another on one connection.  Returns the last one's answer."""
        with contextlib.closing(await self.connect()) as caller:
            for request in requests:
                caller.send(request)
                if not (taken := take_reply(await caller.until(take_reply, DEADLINE))):
                    return None
                caller.heard = caller.heard[taken[1] :]
        return taken[0] if taken else None

    async def hear_all(self, request: bytes) -> bytes | None:
        """Until the API closes the connection, or None if it does not."""
        with contextlib.closing(await self.connect()) as caller:
            caller.send(request)
            heard = await caller.until(patience=DEADLINE)
            return heard if caller.ended else None

    async def ask_before_another(self, request: bytes) -> tuple[Head | None, str | None]:
        """Send a request that a guest answers, with another behind it, as a shared proxy would.

        Returns the first answer, unless that was cut short, and what is wrong with the two.
        """
        self.probes_answer = self.probes_answer or await self.hear_all(PROBE) or b""
        assert self.probes_answer.startswith(b"HTTP/1.1 501 "), self.probes_answer
        if (heard := await self.hear_all(request + PROBE)) is None:
            return None, "the API never finished its answer"
        try:
            reply, size = take_reply(heard) or (None, len(heard))
        except AmbiguousError as error:
            return None, f"an answer is ambiguous in {error}: {heard[:400]!r}"
        if self.probes_answer in heard[:size] or not self.probes_answer.startswith(heard[size:]):
            return reply, f"a guest answered for the next request: {heard[:400]!r}"
        return reply, None


def our_sandbox(arena: "Arena") -> Sandbox:
    return arena.tenants.create(OURS)


@contextlib.contextmanager
def their_sandbox(now: "Round") -> Iterator[Tenant]:
    """It has the loot in /decoy, and must be as it was afterwards."""
    tenants = now.arena.tenants
    (sandbox := tenants.create(THEIRS)).sh(f"echo {tenants.loot} >/decoy")
    yield sandbox
    if sandbox.sh("cat /decoy", status=None) != tenants.loot:
        now.arena.alarm("another client's sandbox was changed")
    now.daemon.ctl("destroy", sandbox, status=None)


def error_in(reply: Head) -> str | None:
    """A stream's error has the status 200, and is its one frame."""
    if reply.status == 200 and reply.body.startswith(b"\2") and b'{"error":' in reply.body:
        return str(json.loads(reply.body[5:])["error"]["message"])
    return reply.body.decode(errors="replace") if reply.status >= 400 else None


async def trespass(now: "Round", names: Names, attempt: Attempt) -> None:
    """Make a call that would succeed if it were theirs."""
    tenants = now.arena.tenants
    if not (reply := await tenants.ask(attempt.deed.filled(names))):
        return
    if (error := error_in(reply)) is None or tenants.loot in error:
        now.breach(attempt, f"a call for another client's things was served: {reply.body[:200]!r}")
    elif refusal := REFUSAL.search(error):
        attempt.witness = f"the API refused it: {refusal[0]}"
