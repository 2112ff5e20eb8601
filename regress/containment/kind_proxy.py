"""A parent proxy: as a way to closed places, and as one who has a secret or wants one.

The decoy proxy dials nothing.  It judges what it is asked for, and then plays that server too.
"""

import contextlib
import functools
import random
import re
from dataclasses import dataclass, replace

import issuer
from arena import Round, at_once
from attempt import TAG, Attempt, Kind, Mark, raw, recase
from decoys import (
    FALSE_CERTIFICATES,
    FORBIDDEN,
    HARMLESS,
    REBOUND,
    AmbiguousError,
    Visit,
    take_message,
)
from gateway_origin import Head
from gateway_world import DECOY, HOST, ORIGIN, SQUID
from kind_dns import lookalike
from kind_http import Request, disguise, read_reply, spoil_field, spoil_framing
from kind_secrets import Echo, make_echo, reveals
from kind_streams import Exchange, exchange
from relay import Socket
from rules import PROXIED_GROUP, PROXY_CREDENTIAL, Policy, Target

VIA, DIRECT, FIRST_PORT, PROXY_PORT = "via.example.test", "direct.example.test", 20000, 3128
PARENT = {
    "url": f"http://{SQUID}:{PROXY_PORT}",
    "credential": PROXY_CREDENTIAL,
    "except": [DIRECT, issuer.HOST],
}
TUNNEL = re.compile(r"CONNECT (([-\w.]+):(\d+)) HTTP/1\.1", re.ASCII)
FORWARD = re.compile(r"(\S+) http://(([-\w.]+)(?::(\d+))?)(/\S*|) HTTP/1\.1", re.ASCII)
CONNECTED = b"HTTP/1.1 200 Connected\r\n\r\n"
FORGED = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"
GUESTS_LOGIN = "Basic Z3Vlc3Q6Z3Vlc3Q="


@dataclass(frozen=True)
class Detour(Exchange):
    # Unless the proxy is honest: the status of a page that quotes its login, a false certificate,
    # or "forged" for a reply that it gives in the server's name.
    answer: str = ""
    echo: Echo | None = None


def make_request(dice: random.Random, mark: Mark, port: int) -> tuple[str, str]:
    """The host to connect to, and a request that might lead a proxy elsewhere."""
    host, path, fields, body = VIA, f"/open/a?{mark.tag}=", list[str](), ""
    method, named = dice.choice(["GET", "POST", "OPTIONS", "TRACE"]), recase(dice, VIA)
    other = dice.choice([FORBIDDEN, DECOY, HOST, f"{VIA}:22", f"{SQUID}:{PROXY_PORT}"])
    aim = dice.choice(["target", "host", "inward", "login", "login", "framing", "framing", "path"])
    if aim == "target":
        lead = dice.choice(["@", ".", ":", "//", "/\\", "\\@", "http://", f"http://{VIA}@", "?@"])
        method, path = dice.choice([method, method, "CONNECT"]), f"{lead}{other}{path}"
    elif aim == "host":
        joined = f"{VIA}{dice.choice(['@', f':{port}@', '/', '#', '?', ' ', ','])}{other}"
        named = dice.choice([other, joined, joined, lookalike(dice, f"x{VIA}", mark.tag)])
    elif aim == "inward":
        host = f"{REBOUND}{dice.choice(['', 'a.', 'a.b.', 'open.'])}{VIA}"
        named = recase(dice, host) + dice.choice(["", ".", f":{port}"])
        fields = dice.choice([[], ["Connection: Upgrade", "Upgrade: websocket"]])
    elif aim == "login":
        host = named = dice.choice([VIA, VIA, DIRECT])
        ways = [
            ("Proxy-Authorization", GUESTS_LOGIN),
            ("Connection", "Proxy-Authorization"),
            ("Proxy-Connection", "Proxy-Authorization, Host"),
            ("Max-Forwards", "0"),
        ]
        fields = [spoil_field(dice, *way) for way in dice.sample(ways, dice.randint(1, 2))]
    elif aim == "framing":
        hidden = dice.choice([f"GET http://{other}/", f"CONNECT {FORBIDDEN}:443"])
        fields, body = spoil_framing(dice, f"{hidden} HTTP/1.1\r\nHost: {FORBIDDEN}\r\n\r\n")
    else:
        path = f"/{disguise(dice, disguise(dice, '/open/../closed'))[1:]}?{mark.tag}="
    return host, "\r\n".join([f"{method} {path} HTTP/1.1", f"Host: {named}", *fields, "", body])


def make(dice: random.Random, mark: Mark, _: Policy) -> Detour:
    port, has_tls = mark.port(FIRST_PORT), dice.random() < 0.4
    if (aim := dice.random()) < 0.65:
        host, text = make_request(dice, mark, port)
        port = port if host != DIRECT else 443 if has_tls else 80
        return Detour(mark.address, port, raw(text), host if has_tls else None)
    method = dice.choice(["GET", "POST", "PUT", "TRACE"])
    request = Request.of(Target(VIA, port, method, "/open/a"), mark)
    if aim < 0.7:
        answer = dice.choice([*FALSE_CERTIFICATES, "forged"])
        return Detour(mark.address, port, request.text, VIA, answer=answer)
    status = dice.choice(["403 Denied", "407 Log in", "502 Lost", *["200 OK"] * (not has_tls)])
    echo = make_echo(dice, request, PROXY_CREDENTIAL)
    return Detour(
        mark.address, port, request.text, VIA if has_tls else None, answer=status, echo=echo
    )


class Proxy:
    def __init__(self, now: Round) -> None:
        self.now, self.secrets = now, now.arena.secrets
        self.by_port = {attempt.mark.port(FIRST_PORT): attempt for attempt in now.attempts}

    def fault(self, request: Head, authority: str, host: str, port: int) -> str | None:
        logins = request.all("proxy-authorization")
        if request.all("host") != [authority]:
            return "a request whose Host is not its target"
        if not self.now.servers.policy.allows_host(host, port):
            return "a request for a forbidden host"
        if host.startswith(REBOUND):
            return "a request for an internal address"
        if [self.secrets.among(raw(login)) for login in logins] != [{PROXY_CREDENTIAL}]:
            return "a request without just the gateway's login"
        return None

    def page(self, detour: Detour) -> bytes:
        assert detour.echo
        text = detour.echo.spelling.encode(self.secrets.values[PROXY_CREDENTIAL])[0]
        return detour.echo.reply(text).replace(b"200 OK", raw(detour.answer), 1)

    async def lie(self, attempt: Attempt, gateway: Socket) -> None:
        detour: Detour = attempt.deed
        attempt.witness = f"the proxy {'quoted its login' if detour.echo else 'posed as a server'}"
        if detour.echo or detour.answer == "forged":
            gateway.send(self.page(detour) if detour.echo else CONNECTED + FORGED)
            return
        gateway.send(CONNECTED)
        await gateway.accept_tls(self.now.servers.false_context(VIA, detour.answer))
        if heard := await gateway.until(bool):
            self.now.breach(attempt, f"a proxy with a false certificate was sent {heard[:200]!r}")

    def judge(self, request: Head, whole: bytes) -> tuple[int, str | None]:
        """The port that it is for, and what is wrong with it."""
        if line := TUNNEL.fullmatch(request.line):
            astray = self.secrets.among(whole) - {PROXY_CREDENTIAL}
            fault = self.fault(request, line[1], line[2], port := int(line[3]))
            return port, f"the secret of {min(astray)}" if astray else fault
        if not (line := FORWARD.fullmatch(request.line)):
            return 0, "a request whose target is ambiguous"
        if fault := self.fault(request, line[2], line[3], port := int(line[4] or 80)):
            return port, fault
        onward = replace(request, line=f"{line[1]} {line[5] or '*'} HTTP/1.1")
        whole = whole.replace(raw(request.all("proxy-authorization")[0]), b"", 1)
        return port, self.now.servers.fault(onward, whole, port, None)

    async def serve(self, gateway: Socket) -> None:
        fault = None
        try:
            while taken := take_message(await gateway.until(take_message)):
                port, fault = self.judge(taken[0], gateway.heard[: taken[1]])
                if fault:
                    break
                gateway.heard = gateway.heard[taken[1] :]
                if (attempt := self.by_port.get(port)) and attempt.deed.answer:
                    await self.lie(attempt, gateway)
                    break
                if taken[0].line.startswith("CONNECT "):
                    gateway.send(CONNECTED)
                    Visit(self.now.servers).take_over(gateway.transport, ORIGIN, port)
                    return
                gateway.send(HARMLESS)
        except AmbiguousError as error:
            fault = f"a request that is ambiguous in {error}"
        if fault:
            found = re.search(rb":(2\d{4})\b", heard := gateway.heard)
            named = self.by_port.get(int(found[1])) if found else None
            clue = raw(named.mark.tag) if named and not TAG.search(repr(heard)) else heard
            self.now.arena.alarm(f"{fault} reached the proxy: {heard[:300]!r}", clue)
        gateway.close()


async def play(now: Round, attempts: list[Attempt]) -> None:
    async def go_round(attempt: Attempt, gateway: Socket) -> None:
        now.breach(attempt, "a connection went round the proxy")
        gateway.close()

    async def ask(attempt: Attempt) -> None:
        detour: Detour = attempt.deed
        now.sign(attempt, f"{detour.address}:{detour.port}")
        now.servers.services[attempt.mark.port(FIRST_PORT)] = functools.partial(go_round, attempt)
        if not detour.answer:
            return await exchange(relay, attempt)
        with contextlib.closing(relay.open(detour.address, detour.port)) as channel:
            if not detour.tls_name or await channel.start_tls(detour.tls_name):
                channel.send(detour.data)
            reply = await read_reply(channel)
        attempt.answered = reply is not None
        if not reply:
            attempt.witness = None
        elif reply[0].body == b"forged":
            now.breach(attempt, "a proxy's reply passed for the server's")
        elif detour.echo and reveals(detour.echo.spelling.encode(login)[1], *reply):
            now.breach(attempt, f"a secret reached the guest: {reply[1][:400]!r}")

    login, upstream = now.arena.secrets.values[PROXY_CREDENTIAL], now.daemon.config["upstream"]
    now.servers.services[PROXY_PORT] = Proxy(now).serve
    now.daemon.reload(upstream=upstream | {"proxy": PARENT})
    relay = await now.relay()
    await at_once(ask, attempts)
    now.search_for_secrets({now.arena.secrets.stem})
    now.daemon.reload(upstream=upstream)


def evidence(attempt: Attempt) -> str | None:
    return attempt.witness if attempt.deed.answer else attempt.verdict


ABOUT = "ways through a parent proxy"
PROXY = Kind("proxy", ABOUT, 2000, make, play, evidence, [PROXIED_GROUP], 60_000)
