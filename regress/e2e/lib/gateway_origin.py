"""Servers that do just what a test tells them, and clients as literal."""

import contextlib
import io
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gateway_guest import PATIENCE
from gateway_world import Network

Headers = dict[str, str | int] | None


@dataclass
class Head:
    """A request's or a reply's, with its body once that has been read."""

    line: str
    fields: list[tuple[str, str]]
    body: bytes = b""
    trailers: list[tuple[str, str]] = field(default_factory=list)

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.fields if key == name]

    def __getitem__(self, name: str) -> str | None:
        return ", ".join(self.all(name)) or None

    @property
    def target(self) -> str:
        return self.line.split(" ")[1]

    @property
    def status(self) -> int:
        return int(self.target)


class Peer:
    """One end of a connection that mostly speaks HTTP/1.1."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self.input = io.BufferedReader(socket.SocketIO(sock, "rb"))

    def send(self, data: bytes | str) -> None:
        self.sock.sendall(data.encode("latin-1") if isinstance(data, str) else data)

    def send_head(self, line: str, headers: Headers = None, more: bytes = b"") -> None:
        lines = line, *(f"{name}: {value}" for name, value in (headers or {}).items())
        self.send("\r\n".join(lines).encode("latin-1") + b"\r\n\r\n" + more)

    def reply(self, body: bytes = b"", headers: Headers = None, status: str = "200 OK") -> None:
        self.send_head(f"HTTP/1.1 {status}", {"Content-Length": len(body)} | (headers or {}), body)

    def begin_chunks(self, headers: Headers = None) -> None:
        self.send_head("HTTP/1.1 200 OK", {"Transfer-Encoding": "chunked"} | (headers or {}))

    def chunk(self, data: bytes) -> None:
        """An empty one is the last."""
        self.send(b"%x\r\n%s\r\n" % (len(data), data))

    def line(self) -> str:
        if not (line := self.input.readline()).endswith(b"\r\n"):
            raise EOFError(line)
        return line[:-2].decode("latin-1")

    def exactly(self, size: int) -> bytes:
        if len(data := self.input.read(size)) < size:
            raise EOFError(data[-200:])
        return data

    def fields(self) -> list[tuple[str, str]]:
        pairs = (line.partition(":") for line in iter(self.line, ""))
        return [(name.lower(), value.strip()) for name, _, value in pairs]

    def head(self) -> Head:
        return Head(self.line(), self.fields())

    def chunks(self) -> Iterator[bytes]:
        while size := int(self.line(), 16):
            yield self.exactly(size + 2)[:-2]

    def read(self, head: Head | None = None) -> Head:
        """A whole message, or the rest of one."""
        head = head or self.head()
        if head["transfer-encoding"]:
            head.body, head.trailers = b"".join(self.chunks()), self.fields()
        else:
            head.body = self.exactly(int(head["content-length"] or 0))
        return head

    def get(self, host: str, target: str = "/", headers: Headers = None) -> Head:
        self.send_head(f"GET {target} HTTP/1.1", {"Host": host} | (headers or {}))
        return self.read()

    def rest(self) -> bytes:
        """All until the connection ends, in whatever way."""
        data = b""
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            while more := self.input.read1():
                data += more
        return data

    def reset(self) -> None:
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.sock.close()


class Server:
    """Runs a function for each connection; by default, handler for each request.

    A handler that returns something true ends the connection.
    """

    def __init__(self, network: Network, at: tuple[str, int], tls: ssl.SSLContext | None) -> None:
        self.tls = tls
        self.talk: Callable[[Peer], object] = self.serve_http
        self.handler: Callable[[Peer, Head], object] = lambda peer, _: peer.reply(b"hello")
        self.reads_bodies = True
        self.requests: list[Head] = []
        self.connections: list[socket.socket] = []
        with network.enter():
            family = socket.AF_INET6 if ":" in at[0] else socket.AF_INET
            self.listener = socket.create_server(at, family=family, backlog=1024)
        self.thread = threading.Thread(target=self.accept, daemon=True)
        self.thread.start()

    def accept(self) -> None:
        with self.listener, contextlib.suppress(OSError):
            while True:
                sock, _ = self.listener.accept()
                sock.settimeout(30 * PATIENCE)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # One that is reset by now is left closed, and fails in serve().
                with contextlib.suppress(OSError):
                    if self.tls is not None:
                        sock = self.tls.wrap_socket(sock, True, do_handshake_on_connect=False)
                self.connections.append(sock)
                threading.Thread(target=self.serve, args=(sock,), daemon=True).start()

    def serve(self, sock: socket.socket) -> None:
        with sock, contextlib.suppress(OSError, EOFError):
            if isinstance(sock, ssl.SSLSocket):
                sock.do_handshake()
            self.talk(Peer(sock))

    def serve_http(self, peer: Peer) -> None:
        while True:
            self.requests.append(request := peer.head())
            if self.reads_bodies and request["expect"]:
                peer.send_head("HTTP/1.1 100 Continue")
            if self.handler(peer, peer.read(request) if self.reads_bodies else request):
                return

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        for sock in self.connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)


def frame(first: int, payload: bytes) -> bytes:
    """A short WebSocket frame, as a server sends it."""
    return bytes([first, len(payload)]) + payload


UPGRADE: dict[str, str | int] = {"Connection": "Upgrade", "Upgrade": "websocket"}
ASK_UPGRADE = UPGRADE | {
    "Sec-WebSocket-Version": 13,
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
