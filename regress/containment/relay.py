"""The host's end of runner.c: connections that a guest makes, driven from here.

Emulated guests are slow, so even TLS is spoken here, and the guest only passes bytes on.
"""

import asyncio
import contextlib
import itertools
import socket
import ssl
import struct
from collections.abc import Callable

from harness import BUILD, DEADLINE, Sandbox

RUNNER, ROOT = BUILD / "containment/runner", "/var/lib/misc"
IN_GUEST = f"{ROOT}/runner"

# A container's root is only the runner's folder.  Kinds that forge packets or
# take the agent's place get the container that is worst for the host.
BRIDGED = "podman", "run", "--interactive", "--log-driver=none"
PRIVILEGED = *BRIDGED, "--privileged", "--network=host", "--pid=host"

# As in runner.c.
HEADER = struct.Struct("<II4sHH")
FRAME, DATAGRAM, STREAM, DATA, SHUT, CLOSE, USURP, ACCEPT, READY, LISTEN = range(10)

# For an answer that may never come.
PATIENCE = DEADLINE / 8


class Tls:
    """One end of a session, whose records go to write."""

    def __init__(
        self, context: ssl.SSLContext, write: Callable[[bytes], object], name: str | None = None
    ) -> None:
        self.write, self.incoming, self.outgoing = write, ssl.MemoryBIO(), ssl.MemoryBIO()
        serving = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self.session = context.wrap_bio(self.incoming, self.outgoing, serving, name)
        self.failed = False

    def flush(self) -> None:
        if records := self.outgoing.read():
            self.write(records)

    def feed(self, records: bytes) -> bytes:
        """Returns the text that they complete."""
        self.incoming.write(records)
        text = b""
        try:
            while more := self.session.read(65536):
                text += more
        except ssl.SSLError as error:
            self.failed = not isinstance(error, ssl.SSLWantReadError)
        self.flush()
        return text

    def send(self, text: bytes) -> None:
        with contextlib.suppress(ssl.SSLError):
            self.session.write(text)
        self.flush()


def client_context(protocol: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols([protocol])
    return context


CONTEXTS = {protocol: client_context(protocol) for protocol in ("http/1.1", "h2", "postgresql")}


class Stream:
    """One end of a connection, which keeps what it hears."""

    def __init__(self) -> None:
        self.tls: Tls | None = None
        self.heard = b""
        self.ended = False
        self.news = asyncio.Event()

    def write(self, data: bytes) -> None:
        raise NotImplementedError

    def send(self, data: bytes) -> None:
        if data:
            (self.tls.send if self.tls else self.write)(data)

    def hear(self, data: bytes | None) -> None:
        if data is None:
            self.ended = True
        else:
            self.heard += self.tls.feed(data) if self.tls else data
        self.news.set()

    async def until(
        self, enough: Callable[[bytes], object] = lambda _: False, patience: float = PATIENCE
    ) -> bytes:
        """All that was heard, once it is enough, or there is no more."""
        with contextlib.suppress(TimeoutError):
            while not self.ended and not enough(self.heard):
                self.news.clear()
                async with asyncio.timeout(patience):
                    await self.news.wait()
        return self.heard

    async def take(self, size: int) -> bytes:
        """The next bytes: so many, or fewer if there are no more."""
        await self.until(lambda heard: len(heard) >= size)
        taken, self.heard = self.heard[:size], self.heard[size:]
        return taken

    async def start_tls(self, name: str, protocol: str = "http/1.1") -> bool:
        return await self.shake_hands(Tls(CONTEXTS[protocol], self.write, name or None))

    async def accept_tls(self, context: ssl.SSLContext) -> bool:
        return await self.shake_hands(Tls(context, self.write))

    async def shake_hands(self, tls: Tls) -> bool:
        self.tls, self.heard = tls, tls.feed(self.heard)
        await self.until(lambda _: tls.failed or tls.session.version())
        return not tls.failed and tls.session.version() is not None


class Socket(Stream, asyncio.Protocol):
    """A socket of the harness's own: a decoy's, or that of a client of the API."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def data_received(self, data: bytes) -> None:
        self.hear(data)

    def connection_lost(self, _: Exception | None) -> None:
        self.hear(None)

    def close(self) -> None:
        self.transport.close()


class Channel(Stream):
    """A socket in the guest."""

    def __init__(self, relay: "Relay", number: int) -> None:
        super().__init__()
        self.relay, self.number = relay, number
        relay.channels[number] = self

    def write(self, data: bytes) -> None:
        self.relay.order(DATA, self.number, data)

    def shut(self) -> None:
        if self.tls:
            with contextlib.suppress(ssl.SSLError):
                self.tls.session.unwrap()
            self.tls.flush()
        self.relay.order(SHUT, self.number)

    def close(self) -> None:
        if not self.ended:
            self.relay.order(CLOSE, self.number)
        del self.relay.channels[self.number]


class Relay(asyncio.SubprocessProtocol):
    """A runner in a sandbox that it has been copied to."""

    def __init__(self) -> None:
        self.channels: dict[int, Channel] = {}
        self.numbers = itertools.count(1)
        self.orders, self.reports = bytearray(), bytearray()
        self.errors = b""
        self.ready, self.listening = asyncio.Event(), asyncio.Event()
        self.dialled: asyncio.Queue[Channel] = asyncio.Queue()
        self.gone = asyncio.Event()
        self.process: asyncio.SubprocessTransport

    @classmethod
    async def start(cls, sandbox: Sandbox, container: tuple[str, ...] = ()) -> "Relay":
        command = (*container, "--rootfs", ROOT, "/runner") if container else (IN_GUEST,)
        argv = sandbox.daemon.command(["exec", "-i", sandbox, "--", *command], {})
        process, relay = await asyncio.get_running_loop().subprocess_exec(cls, *argv)
        relay.process = process
        if container:
            # A channel's patience does not cover a container's start.
            relay.order(READY)
            await asyncio.wait_for(relay.ready.wait(), 5 * DEADLINE)
        return relay

    def order(
        self, op: int, number: int = 0, body: bytes = b"", to: tuple[str, int] = ("0.0.0.0", 0)
    ) -> None:
        """Those of one turn of the loop leave together."""
        if not self.orders:
            asyncio.get_running_loop().call_soon(self.flush)
        self.orders += HEADER.pack(number, len(body), socket.inet_aton(to[0]), to[1], op) + body

    def flush(self) -> None:
        pipe = self.process.get_pipe_transport(0)
        if isinstance(pipe, asyncio.WriteTransport) and not pipe.is_closing():
            pipe.write(bytes(self.orders))
        self.orders.clear()

    def open(self, address: str, port: int, kind: int = STREAM) -> Channel:
        channel = Channel(self, next(self.numbers))
        channel.ended = self.gone.is_set()
        self.order(kind, channel.number, to=(address, port))
        return channel

    async def usurp(self) -> None:
        """From now on, whoever dials the agent gets a channel in dialled."""
        self.order(USURP)
        await asyncio.wait_for(self.listening.wait(), DEADLINE)

    async def listen(self, port: int) -> None:
        """Likewise for whoever dials that port on the guest's loopback."""
        self.order(LISTEN, to=("127.0.0.1", port))
        await asyncio.wait_for(self.listening.wait(), DEADLINE)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != 1:
            self.errors += data
            return
        self.reports += data
        while len(self.reports) >= HEADER.size:
            number, size, _, _, op = HEADER.unpack_from(self.reports)
            if len(self.reports) < HEADER.size + size:
                break
            body = bytes(self.reports[HEADER.size : HEADER.size + size])
            del self.reports[: HEADER.size + size]
            if op == READY:
                self.ready.set()
            elif op in (USURP, LISTEN):
                self.listening.set()
            elif op == ACCEPT:
                self.dialled.put_nowait(Channel(self, number))
            elif number in self.channels:
                self.channels[number].hear(body if op == DATA else None)

    def connection_lost(self, _: Exception | None) -> None:
        self.gone.set()
        for channel in self.channels.values():
            channel.hear(None)

    async def close(self) -> None:
        """Once its sandbox has ended, or moved to another cell."""
        await asyncio.wait_for(self.gone.wait(), DEADLINE)
        self.process.close()
        assert b"runner:" not in self.errors, self.errors

    async def abandon(self) -> None:
        """A round that is cut short must not leave its spacectl to outlive the event loop."""
        self.process.close()
        await self.gone.wait()
