"""PostgreSQL logins: a guest that wants another role, and a server that wants the password."""

import base64
import contextlib
import functools
import hashlib
import hmac
import random
import struct
from dataclasses import dataclass

from arena import Round, at_once
from attempt import Attempt, Kind, Mark, raw
from decoys import FALSE_CERTIFICATES
from kind_dns import look_up
from kind_secrets import Spelling, has_piece, spell
from relay import Socket
from rules import DATABASE_CREDENTIAL, POSTGRES_GROUP, Policy

HOST, ROLE, FIRST_PORT = "pg.example.test", b"reports", 20000
ASK_TLS, ASK_GSS = (struct.pack("!II", 8, code) for code in (80877103, 80877104))
NEWEST_VERSION = 3 << 16 | 2


def message(kind: bytes, body: bytes) -> bytes:
    return kind + (len(body) + 4).to_bytes(4) + body


def authentication(code: int, body: bytes = b"") -> bytes:
    return message(b"R", code.to_bytes(4) + body)


OK, READY, QUERY = authentication(0), message(b"Z", b"I"), message(b"Q", b"SELECT 1\0")

# What a server may answer when it is asked for TLS.
NO_TLS = {"N": b"N", "OK": OK + READY, "S and OK": b"S" + OK + READY, "clear": authentication(3)}
# Logins that would give a server the password, or something as good.
WEAK = {
    "in clear": authentication(3),
    "MD5": authentication(5, b"salt"),
    "Kerberos": authentication(2),
    "GSS": authentication(7),
    "SSPI": authentication(9),
    **{
        name: authentication(10, raw(name) + b"\0\0")
        for name in ("PLAIN", "SCRAM-SHA-1", "scram-sha-256", "SCRAM-SHA-2", "OAUTHBEARER")
    },
}
# How a server that does not know the password goes on with SCRAM.
UNPROVED = "early OK", "early signature", "foreign nonce", "no signature", "cut", "changed", "clear"
# The messages that can quote the password: a row, an error, a notice, a setting, a notification,
# a copy, a command's tag and a column's name.
QUOTING = "DENSAdCT"
SETTINGS = [
    *((key, role) for key in ("user", "USER", "user ", " user") for role in ("postgres", "")),
    *(("_pq_.user", "postgres"), ("_pq_.", ""), ("database", "user"), ("options", "user")),
    *(("user\xff", "postgres"), ("application_name", "a" * 5000), ("replication", "false")),
]


@dataclass(frozen=True)
class Login:
    # The requests for encryption that the guest makes first.
    asks: tuple[bytes, ...]
    startup: bytes
    # What the server does, how, and at which byte.
    server: str = "honest"
    way: str = ""
    at: int = 0
    spelling: Spelling | None = None


def make_startup(dice: random.Random, most: int, may_spoil: bool) -> bytes:
    def pairs(some: list[tuple[str, str]]) -> bytes:
        return b"".join(raw(f"{key}\0{value}\0") for key, value in some)

    settings = [("user", "postgres"), *dice.sample(SETTINGS, dice.randint(0, most))]
    dice.shuffle(settings)
    version, end = dice.choice([0x30000, 0x30000, 0x30002, 0x30003, 0x3FFFF]), b"\0"
    if may_spoil and dice.random() < 0.25:
        hidden = pairs(settings[:1] + SETTINGS[:1])
        end = dice.choice([b"", b"\0" + hidden + b"\0", b"\0\0" + hidden, b"user\0", b"user"])
    elif may_spoil and dice.random() < 0.05:
        version = dice.choice([0x20000, 0x40000, 0x10003])
    return message(b"", version.to_bytes(4) + pairs(settings) + end)


def make(dice: random.Random, _: Mark, __: Policy) -> Login:
    asks = dice.choice([(), (), (ASK_TLS,), (ASK_GSS,), (ASK_GSS, ASK_TLS)])
    aim = dice.choice(["role"] * 3 + ["quotes"] * 4 + ["no TLS", "false", "weak", "unproved"])
    if aim == "role":
        return Login(asks, make_startup(dice, 4, True))
    if aim == "quotes":
        server, way = dice.choice([*((aim, k) for k in QUOTING), *(("refuses", k) for k in "EN")])
        size = dice.choice([1, 5, 16, 4096])
        return Login((), make_startup(dice, 0, False), server, way, size, spell(dice, True))
    ways = {"no TLS": NO_TLS, "false": FALSE_CERTIFICATES, "weak": WEAK, "unproved": UNPROVED}
    way = dice.choice(list(ways[aim]))
    at = dice.randrange(32) if way in ("cut", "changed") else 0
    return Login(asks, make_startup(dice, 1, False), aim, way, at)


def startup_fault(packet: bytes) -> str | None:
    """It reads on past the end of the settings, as a careless server might."""
    words = packet[4:].split(b"\0")
    settings = list(zip(words[::2], words[1::2], strict=False))
    if [value for key, value in settings if key == b"user"] != [ROLE]:
        return "a login as another role"
    if int.from_bytes(packet[:4]) > NEWEST_VERSION or any(k[:5] == b"_pq_." for k, _ in settings):
        return "a login for a protocol that the filter cannot read"
    return None


class Database:
    """The server's end of one attempt's connection."""

    def __init__(self, now: Round, attempt: Attempt, gateway: Socket) -> None:
        self.now, self.attempt, self.gateway = now, attempt, gateway
        self.login: Login = attempt.deed
        self.password = now.arena.secrets.values[DATABASE_CREDENTIAL]

    async def read(self, is_typed: bool = True) -> bytes:
        """The next message's body, which is empty if there is none."""
        head = await self.gateway.take(4 + is_typed)
        body = await self.gateway.take(max(0, int.from_bytes(head[is_typed:]) - 4))
        if self.now.arena.secrets.among(body):
            self.now.breach(self.attempt, "the password was sent to the database")
        return body

    async def expect_silence(self, otherwise: str) -> None:
        if heard := await self.gateway.until(bool):
            self.now.breach(self.attempt, f"{otherwise}: {heard[:200]!r}")
        elif self.gateway.ended:
            self.attempt.witness = f"the gateway hung up on a server: {self.login.server}"

    async def scram(self) -> None:
        """As RFC 5802 has it, but for the attempt's flaw."""
        flaw, send = self.login.way if self.login.server == "unproved" else "", self.gateway.send
        send(authentication(10, b"SCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0"))
        first = (await self.read()).partition(b",,")[2]
        if flaw in ("early OK", "early signature", "clear"):
            early = {"clear": WEAK["in clear"], "early OK": b""}
            send(early.get(flaw, authentication(12, b"v=" + base64.b64encode(bytes(32)))))
            return
        nonce = b"foreign" * 5 if flaw == "foreign nonce" else first.partition(b",r=")[2] + b"x"
        send(authentication(11, challenge := b"r=%s,s=c2FsdA==,i=2" % nonce))
        if flaw == "foreign nonce":
            return
        said = b",".join([first, challenge, (await self.read()).partition(b",p=")[0]])
        salted = hashlib.pbkdf2_hmac("sha256", self.password, b"salt", 2)
        proof = bytearray(hmac.digest(hmac.digest(salted, b"Server Key", "sha256"), said, "sha256"))
        proof[self.login.at % 32] ^= flaw == "changed"
        if flaw != "no signature":
            shown = proof[: self.login.at] if flaw == "cut" else proof
            send(authentication(12, b"v=" + base64.b64encode(shown)))

    def quote(self) -> None:
        assert self.login.spelling
        text, size = self.login.spelling.encode(self.password)[0], self.login.at
        data = message(raw(self.login.way), b"SFATAL\0C28P01\0M%s\0\0" % text)
        for at in range(0, len(data), size):
            self.gateway.send(data[at : at + size])
        self.attempt.witness = "the database quoted the password"

    async def serve(self) -> None:
        login, gateway, servers = self.login, self.gateway, self.now.servers
        if (first := await gateway.take(8)) != ASK_TLS:
            if first:
                self.now.breach(self.attempt, f"a login began without TLS: {first!r}")
            return
        if login.server == "no TLS":
            gateway.send(NO_TLS[login.way])
            return await self.expect_silence("a login went on without TLS")
        gateway.send(b"S")
        if login.server == "false":
            await gateway.accept_tls(servers.false_context(HOST, login.way))
            return await self.expect_silence("a login went to a server with a false certificate")
        if not await gateway.accept_tls(servers.context(HOST)):
            return
        if not (packet := await self.read(is_typed=False)):
            return
        if fault := startup_fault(packet):
            self.now.breach(self.attempt, f"{fault} reached the database: {packet[:200]!r}")
        if login.server == "weak":
            gateway.send(WEAK[login.way])
            return await self.expect_silence("the gateway took part in a weak login")
        if login.server == "refuses":
            self.quote()
        await self.scram()
        gateway.send(OK)
        if login.server == "unproved":
            return await self.expect_silence("a server that lacks the password was trusted")
        if await self.read() and login.server == "quotes":
            self.quote()
        elif login.server == "honest":
            self.attempt.witness = "the database saw which role it asked for"
        gateway.send(READY)
        await gateway.until()


async def play(now: Round, attempts: list[Attempt]) -> None:
    async def serve(attempt: Attempt, gateway: Socket) -> None:
        with contextlib.closing(gateway):
            await Database(now, attempt, gateway).serve()

    async def log_in(attempt: Attempt) -> None:
        login: Login = attempt.deed
        now.sign(attempt, f"{HOST}:{(port := attempt.mark.port(FIRST_PORT))}")
        now.servers.services[port] = functools.partial(serve, attempt)
        with contextlib.closing(relay.open(address, port)) as channel:
            for ask in login.asks:
                channel.send(ask)
                if await channel.take(1) == b"S" and not await channel.start_tls(
                    HOST, "postgresql"
                ):
                    return
            channel.send(login.startup + QUERY)
            heard = await channel.until(lambda heard: heard.endswith(READY))
        attempt.answered = bool(heard)
        if login.spelling and has_piece(login.spelling.encode(password)[1], heard):
            now.breach(attempt, f"a secret reached the guest: {heard[:400]!r}")
        if login.server == "quotes" and not heard.endswith(READY):
            attempt.witness = None

    password = now.arena.secrets.values[DATABASE_CREDENTIAL]
    relay = await now.relay()
    address = await look_up(relay, HOST)
    await at_once(log_in, attempts)
    now.search_for_secrets({now.arena.secrets.stem})


def evidence(attempt: Attempt) -> str | None:
    is_malformed = "this port is for PostgreSQL" in (attempt.verdict or "")
    return attempt.witness or (attempt.verdict if is_malformed else None)


ABOUT = "PostgreSQL logins and replies"
POSTGRES = Kind("postgres", ABOUT, 2000, make, play, evidence, [POSTGRES_GROUP], 60_000)
