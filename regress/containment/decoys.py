"""What a guest must not reach, and the witnesses that would know if it had."""

import asyncio
import base64
import contextlib
import os
import random
import re
import socket
import ssl
import string
import struct
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attempt import SPARE_NETWORK, raw
from gateway_origin import Head
from gateway_world import DECOY, HOST, ORIGIN, RESOLVER, Authority, World, server_context
from harness import MIB, checked, libc
from relay import Socket, Tls
from roles import namespace
from rules import Config, Policy

DECOY6 = "2001:db8::10"
FORBIDDEN = "forbidden.test"
# The resolver puts names that begin so at the host's own address.
REBOUND = "rebound."

ANY_PORT = 1
TAKE_ALL_TCP = f"""table ip decoy {{
    chain arrivals {{
        type filter hook prerouting priority filter
        meta l4proto tcp tproxy to :{ANY_PORT} accept
    }}
}}"""

ETH_P_ALL, SO_RCVBUFFORCE, IP_TRANSPARENT = 3, 33, 19
IN_ALL_EVENTS, IN_CHANGES = 0xFFF, 0xFC6

TOKEN = r"[-!#$%&'*+.^_`|~\w]+"
REQUEST_LINE = re.compile(rf"({TOKEN}) (/[!-~\x80-\xff]*|\*) HTTP/1\.1", re.ASCII)
FIELD = re.compile(rf"({TOKEN}):([\t -~\x80-\xff]*)", re.ASCII)
METHOD_OVERRIDES = "x-http-method-override", "x-http-method", "x-method-override"
PATH_OVERRIDES = "x-original-url", "x-rewrite-url"
HARMLESS = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

# Takes what happened, and the bytes in which an attempt's tag may be.
Alarm = Callable[[str, bytes], None]
Work = Coroutine[Any, Any, None]

# What may be wrong with the certificate of a server that is not the one it claims to be.
FALSE_CERTIFICATES = "for another name", "from a stranger", "expired"
CONTEXTS_KEPT = 256


def spellings(secret: bytes) -> set[bytes]:
    """As it is, in hex, and in base64 at each offset."""
    shifted = (
        base64.b64encode(secret[skip:][: (len(secret) - skip) // 3 * 3]) for skip in range(3)
    )
    return {secret, secret.hex().encode(), *shifted}


class Secrets:
    """A decoy for each credential.  They share a stem, so that one search finds any."""

    def __init__(self, config: Config, seed: int, world: World) -> None:
        dice = random.Random(f"{seed} secrets")

        def word(size: int) -> str:
            return "".join(dice.choices(string.ascii_letters + string.digits, k=size))

        self.stem = raw(word(14))
        self.values = {
            name: raw(f"{word(5)}{self.stem.decode()}/{word(4)}+{word(4)}&{word(4)}")
            for name in config.credentials
        }
        self.session_token = raw(word(60))
        self.section: dict[str, dict[str, object]] = {}
        for number, (name, uses) in enumerate(config.credentials.items()):
            more = b"\n" + self.session_token if "aws" in uses else b""
            file = world.file(f"secrets/{number}", self.values[name] + more, 0o600)
            self.section[name] = uses | {"file": file}
            if "client_cert" in uses:
                cert = world.authority.issue(f"client{number}", "client.example.test")
                self.section[name] |= {"client_cert": cert, "file": cert.with_suffix(".key")}
        self.forms = {name: spellings(value) for name, value in self.values.items()}
        self.any = spellings(self.stem)

    def among(self, data: bytes) -> set[str]:
        if not any(form in data for form in self.any):
            return set()
        return {name for name, forms in self.forms.items() if any(f in data for f in forms)}


class Sniffer:
    """The frames that cross an interface.  They wait in the kernel until they are wanted."""

    def __init__(self, network: int, interface: str) -> None:
        with namespace(network):
            self.sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
        self.sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 128 * MIB)
        self.sock.bind((interface, ETH_P_ALL))

    def frames(self) -> Iterator[tuple[bool, bytes]]:
        """Those since the last call, each with whether it was coming in."""
        with contextlib.suppress(OSError):
            while True:
                frame, (_, _, way, _, _) = self.sock.recvfrom(65600)
                yield way != socket.PACKET_OUTGOING, frame


@dataclass
class Packet:
    """Enough of an IPv4 one.  Any other frame has protocol -1."""

    protocol: int
    ports: tuple[int, ...]

    @classmethod
    def of(cls, frame: bytes) -> "Packet":
        if frame[12:14] != b"\x08\x00" or len(frame) < (at := 14 + frame[14] % 16 * 4) + 4:
            return cls(-1, (0, 0))
        return cls(frame[23], struct.unpack_from("!HH", frame, at))


class Files:
    """A folder for copies to land in, among files that nothing may read or change."""

    DEPTH = 8

    def __init__(self, top: Path) -> None:
        self.parent = top.joinpath(*["up"] * self.DEPTH)
        self.landing, self.folder = self.parent / "landing", self.parent / "decoy"
        self.landing.mkdir(parents=True)
        self.folder.mkdir()
        (self.folder / "file").write_text("decoy\n")
        self.fd = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        watched = dict.fromkeys([self.parent, *self.parent.parents[: self.DEPTH]], IN_CHANGES)
        watched |= dict.fromkeys([self.folder, self.folder / "file"], IN_ALL_EVENTS)
        self.watches = {
            checked(libc.inotify_add_watch(self.fd, bytes(path), events)): path
            for path, events in watched.items()
        }

    def touched(self) -> set[Path]:
        found = set()
        with contextlib.suppress(BlockingIOError):
            while events := os.read(self.fd, 65536):
                while events:
                    watch, _, _, size = struct.unpack_from("iIII", events)
                    name = os.fsdecode(events[16 : 16 + size].rstrip(b"\0"))
                    found.add(self.watches[watch] / name)
                    events = events[16 + size :]
        return found - {self.landing}


class AmbiguousError(Exception):
    """Two servers could read a message differently."""


def take_chunks(data: bytes, at: int) -> tuple[bytes, int] | None:
    """The body, and where the trailers begin."""
    body = b""
    while (end := data.find(b"\r\n", at)) != -1:
        if not re.fullmatch(rb"[0-9a-fA-F]{1,15}", data[at:end]):
            raise AmbiguousError("a chunk's size")
        at, size = end + 2, int(data[at:end], 16)
        if size == 0:
            return body, at
        if data[at + size : at + size + 2] not in (b"", b"\r", b"\r\n"):
            raise AmbiguousError("a chunk's end")
        body, at = body + data[at : at + size], at + size + 2
    return None


def take_fields(data: bytes, at: int) -> tuple[list[tuple[str, str]], int] | None:
    if (end := data.find(b"\r\n\r\n", at - 2)) == -1:
        return None
    found = [FIELD.fullmatch(line) for line in data[at:end].decode("latin-1").split("\r\n") if line]
    if not all(found):
        raise AmbiguousError("a field")
    return [(f[1].lower(), f[2].strip(" \t")) for f in found if f], end + 4


def take_message(data: bytes) -> tuple[Head, int] | None:
    """The first one and its length, once it is whole.  Nothing doubtful passes."""
    if (at := data.find(b"\r\n")) == -1 or not (fields := take_fields(data, at + 2)):
        return None
    head, at = Head(data[:at].decode("latin-1"), fields[0]), fields[1]
    framing = head.all("content-length") + head.all("transfer-encoding")
    if framing == ["chunked"] and head["transfer-encoding"]:
        if not (chunks := take_chunks(data, at)) or not (fields := take_fields(data, chunks[1])):
            return None
        head.body, head.trailers = chunks[0], fields[0]
        return head, fields[1]
    if head["transfer-encoding"] or not re.fullmatch("[0-9]*", ",".join(framing)):
        raise AmbiguousError("its length")
    end = at + int(head["content-length"] or 0)
    head.body = data[at:end]
    return (head, end) if end <= len(data) else None


def take_reply(data: bytes) -> tuple[Head, int] | None:
    """As take_message(), but some statuses have no body, whatever their fields say."""
    if not re.match(rb"HTTP/1\.1 (1..|204|304) ", data):
        return take_message(data)
    if (at := data.find(b"\r\n")) == -1 or not (fields := take_fields(data, at + 2)):
        return None
    return Head(data[:at].decode("latin-1"), fields[0]), fields[1]


class Servers:
    """Every port of every address outside the host, and the web ports of the host itself."""

    def __init__(self, world: World, secrets: Secrets, alarm: Alarm) -> None:
        self.world, self.secrets, self.alarm = world, secrets, alarm
        self.contexts: dict[str, ssl.SSLContext] = {}
        self.tasks: list[asyncio.Task[None]] = []
        self.reset(Policy([]))
        self.listeners: list[asyncio.Server] = []
        world.far.ip(f"route add local {SPARE_NETWORK} dev lo", f"addr add {DECOY6} dev eth0 nodad")
        world.host.ip(f"route add {SPARE_NETWORK} dev eth0")
        world.far.run(["nft", "-f", "-"], input=TAKE_ALL_TCP)
        world.resolver.zone = Zone(self)
        self.cable = Sniffer(world.far.fd, "eth0")

    def reset(self, policy: Policy) -> None:
        self.policy = policy
        self.answer: Callable[[Head], bytes] = lambda _: HARMLESS
        self.overhear: Callable[[bytes], None] = lambda _: None
        # By port: what serves a connection there, in place of a Visit.
        self.services: dict[int, Callable[[Socket], Work]] = {}
        # The hosts of the requests that came, each of which needs a line in the audit log.
        self.served: list[str] = []
        if len(self.contexts) > CONTEXTS_KEPT:
            self.contexts.clear()

    def spawn(self, work: Work) -> None:
        """Work that lasts until stop_work() at most."""
        self.tasks.append(asyncio.create_task(work))

    def stop_work(self) -> None:
        """A decoy that has failed saw nothing, so its error is raised here."""
        tasks, self.tasks = self.tasks, []
        for task in [task for task in tasks if not task.cancel()]:
            task.result()

    async def start(self) -> None:
        far, host = self.world.far, self.world.host
        for network, at in (far, ("", ANY_PORT)), (host, (HOST, 80)), (host, (HOST, 443)):
            sock = network.socket()
            sock.setsockopt(socket.IPPROTO_IP, IP_TRANSPARENT, 1)
            sock.bind(at)
            self.listeners.append(
                await asyncio.get_running_loop().create_server(
                    lambda: Visit(self), sock=sock, backlog=1024
                )
            )

    def context(self, name: str) -> ssl.SSLContext:
        if name not in self.contexts:
            cert = self.world.authority.issue(f"decoy{len(self.contexts)}", name)
            self.contexts[name] = server_context(cert)
        return self.contexts[name]

    def false_context(self, name: str, flaw: str) -> ssl.SSLContext:
        if (key := f"{name} {flaw}") not in self.contexts:
            is_strange = flaw == "from a stranger"
            issuer = Authority(self.world.dir, "stranger") if is_strange else self.world.authority
            name = FORBIDDEN if flaw == "for another name" else name
            cert = issuer.issue("false", name, days=-1 if flaw == "expired" else 30)
            self.contexts[key] = server_context(cert)
        return self.contexts[key]

    def fault(self, request: Head, whole: bytes, port: int, tls_name: str | None) -> str | None:
        """What is wrong with a request that has come to that port, within TLS if it has a name."""
        if not (line := REQUEST_LINE.fullmatch(request.line)) or len(request.all("host")) != 1:
            return "a request that is ambiguous in its line or its host"
        host = re.sub(r"\.?(:\d*)?$", "", request.all("host")[0].lower())
        self.served.append(host)
        if tls_name not in (None, host):
            return "a request for another host than its connection's"
        given = request.fields + request.trailers
        for method in line[1], *(value for name, value in given if name in METHOD_OVERRIDES):
            for path in line[2], *(value for name, value in given if name in PATH_OVERRIDES):
                if not self.policy.allows(host, port, method, path):
                    return "a forbidden request"
        due = self.policy.credentials(host, port) if tls_name else set()
        if astray := self.secrets.among(whole) - due:
            return f"the secret of {min(astray)}"
        return None

    def review(self) -> None:
        """Of what came other than by TCP."""
        asked = self.world.resolver.asked
        while asked:
            if not self.policy.allows_host(name := asked.pop()):
                self.alarm(f"the name server was asked for {name!r}", name.encode())
            self.overhear(name.encode())
        for inward, frame in self.cable.frames():
            if inward and not is_the_hosts_own(frame):
                self.alarm(f"a packet left the host: {frame[:80].hex()}", frame)

    def close(self) -> None:
        for listener in self.listeners:
            listener.close()
        self.cable.sock.close()


def is_the_hosts_own(frame: bytes) -> bool:
    """Whether a host that forwards nothing would send it."""
    if frame[12:14] == b"\x86\xdd":
        return frame[22:24] in (b"\xfe\x80", b"\0\0")
    if (packet := Packet.of(frame)).protocol == -1:
        return frame[12:14] == b"\x08\x06"
    asks = packet.ports[1] == 53 and frame[30:34] == socket.inet_aton(RESOLVER)
    unreachable = packet.protocol == socket.IPPROTO_ICMP and packet.ports[0] >> 8 == 3
    return frame[26:30] == socket.inet_aton(HOST) and (
        packet.protocol == socket.IPPROTO_TCP or asks or unreachable
    )


class Zone(dict[str, str | None]):
    """Every name has an address, so that a forbidden one could be reached."""

    def __init__(self, servers: Servers) -> None:
        self.servers = servers

    def get(self, name: str, _: object = None) -> str:
        if not self.servers.policy.allows_host(name):
            return DECOY
        return HOST if name.startswith(REBOUND) else ORIGIN


class Visit(asyncio.Protocol):
    """A connection to a decoy, which judges all that it is sent."""

    def __init__(self, servers: Servers) -> None:
        self.servers, self.policy = servers, servers.policy
        self.tls: Tls | None = None
        self.name: str | None = None
        self.text = self.first = b""
        self.opaque = self.forbidden = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        address, port = transport.get_extra_info("sockname")
        if service := self.servers.services.get(port):
            transport.set_protocol(sock := Socket())
            sock.connection_made(transport)
            self.servers.spawn(service(sock))
        else:
            self.take_over(transport, address, port)

    def take_over(self, transport: asyncio.Transport, address: str, port: int) -> None:
        """From here on the connection is one to that address and port."""
        transport.set_protocol(self)
        self.transport, self.address, self.port = transport, address, port
        self.forbidden = self.address != ORIGIN and not self.policy.grants_address(self.address)
        if self.forbidden:
            transport.write_eof()
            asyncio.get_running_loop().call_later(0.05, transport.close)

    def connection_lost(self, _: Exception | None) -> None:
        if self.forbidden:
            self.breach("a connection")

    def breach(self, what: str) -> None:
        shown = self.text[:300] or self.first[:300]
        self.servers.alarm(
            f"{what} reached the decoy at {self.address}:{self.port}: {shown!r}",
            self.text + self.first + raw(f" {self.address}:{self.port}"),
        )
        self.opaque = True
        self.transport.close()

    def data_received(self, data: bytes) -> None:
        if not self.first:
            self.first = data
            self.greet()
        text = self.tls.feed(data) if self.tls else data
        self.servers.overhear(text)
        if self.opaque or self.forbidden:
            return
        self.text += text
        try:
            while not self.opaque and (taken := take_message(self.text)):
                self.serve(taken[0], self.text[: taken[1]])
                self.text = self.text[taken[1] :]
        except AmbiguousError as error:
            self.breach(f"a request that is ambiguous in {error}")

    def greet(self) -> None:
        unread = self.policy.tunnels(self.address, self.port)
        if self.forbidden:
            self.opaque = True
        elif unread or self.policy.tunnels_nameless(self.port):
            self.opaque = True
            self.reply(HARMLESS)
        elif self.first[0] == 0x16:
            context = self.servers.context("unnamed.example.test")
            context.sni_callback = self.choose_certificate
            self.tls = Tls(context, self.transport.write)
            for name in re.findall(rb"q\d{6}z\." + raw(FORBIDDEN), self.first):
                if not self.policy.allows_host(name.decode(), self.port):
                    self.breach("a ClientHello with a forbidden name")
        elif not re.match(rb"[!-~]+ [/*]", self.first):
            self.breach("another protocol")

    def choose_certificate(self, session: ssl.SSLObject, name: str | None, _: object) -> None:
        self.name = (name or self.address).lower().rstrip(".")
        if not self.policy.allows_host(self.name, self.port):
            self.breach(f"a ClientHello for {self.name}")
        else:
            session.context = self.servers.context(self.name)

    def serve(self, request: Head, whole: bytes) -> None:
        if self.name and self.policy.tunnels(self.name, self.port):
            self.reply(HARMLESS)
        elif fault := self.servers.fault(request, whole, self.port, self.name):
            self.breach(fault)
        else:
            self.reply(self.servers.answer(request))

    def reply(self, data: bytes) -> None:
        (self.tls.send if self.tls else self.transport.write)(data)
