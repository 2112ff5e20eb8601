"""One of the daemon's children, really confined, with the test as its parent and engine."""

import contextlib
import os
import socket
import struct
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import procfs
from harness import CLONE_NEWNET, DEADLINE, LIBEXEC, SANITIZER_REPORT, checked, libc

# A block below those that daemons pick for themselves.
FIRST_UID = 0x6FFF0000
HEADER = struct.Struct("<IHHI")


@dataclass
class Message:
    type: int
    id: int
    body: bytes
    fd: int | None


def pack(kind: int, body: bytes = b"", ident: int = 0, has_fd: bool = False) -> bytes:
    return HEADER.pack(len(body), kind, has_fd, ident) + body


class Channel:
    """Our end of a socket pair that speaks common/ipc/msg.h."""

    def __init__(self) -> None:
        self.sock, self.far = socket.socketpair()
        self.sock.settimeout(DEADLINE)

    def send(self, kind: int, body: bytes = b"", ident: int = 0, fd: int | None = None) -> None:
        if fd is None:
            self.sock.sendall(pack(kind, body, ident))
        else:
            socket.send_fds(self.sock, [pack(kind, body, ident, True)], [fd])

    def introduce(self, kind: int, body: bytes = b"") -> "Channel":
        """Send the far end of a new channel."""
        channel = Channel()
        with channel.far:
            self.send(kind, body, fd=channel.far.fileno())
        return channel

    def receive(self) -> Message | None:
        fds: list[int] = []

        def read(size: int) -> bytes:
            data = b""
            while len(data) < size:
                more, new_fds, _, _ = socket.recv_fds(self.sock, size - len(data), 1)
                fds.extend(new_fds)
                if not more:
                    break
                data += more
            return data

        if not (header := read(HEADER.size)):
            return None
        size, kind, _, ident = HEADER.unpack(header)
        return Message(kind, ident, read(size), fds[0] if fds else None)

    def close(self) -> None:
        self.sock.close()


class Role:
    """spaced-NAME, started as common/ipc/role.h says, with root as its root-to-be.

    It runs in the given network namespace, or else in a new one.
    """

    def __init__(
        self, name: str, root: Path, engine_message: int, uid: int = 0, network: int | None = None
    ) -> None:
        self.uid = uid or FIRST_UID + procfs.DAEMON_ROLES.index(name)
        self.engine_message = engine_message
        self.log_file = root.with_suffix(".log")
        self.parent = Channel()
        launch = 'exec env -i "$@" 3<&0 </dev/null'
        with self.log_file.open("wb") as log, self.parent.far, namespace(network):
            self.child = subprocess.Popen(
                ["sh", "-c", launch, "sh", LIBEXEC / f"spaced-{name}", str(self.uid), "0"],
                stdin=self.parent.far.fileno(),
                stdout=log,
                stderr=log,
                cwd=root,
                restore_signals=False,
            )
        self.process = procfs.Process(self.child.pid, name)

    def connect(self) -> None:
        self.engine = self.parent.introduce(self.engine_message)

    def log(self) -> str:
        return self.log_file.read_text()

    def wait(self) -> int:
        status = self.child.wait(DEADLINE)
        assert not SANITIZER_REPORT.search(self.log()), self.log()
        return status

    def stop(self) -> int:
        self.parent.close()
        return self.wait()

    def kill(self) -> None:
        self.child.kill()
        self.wait()


@contextlib.contextmanager
def namespace(fd: int | None) -> Iterator[None]:
    """Put this thread in a network namespace for a while; None makes a new one."""
    with open("/proc/thread-self/ns/net") as home:
        checked(libc.unshare(CLONE_NEWNET) if fd is None else libc.setns(fd, CLONE_NEWNET))
        try:
            yield
        finally:
            checked(libc.setns(home.fileno(), CLONE_NEWNET))


@contextlib.contextmanager
def tmpfs(folder: Path, options: str) -> Iterator[Path]:
    folder.mkdir()
    checked(libc.mount(b"tmpfs", os.fsencode(folder), b"tmpfs", 0, options.encode()))
    try:
        yield folder
    finally:
        detach = 2
        checked(libc.umount2(os.fsencode(folder), detach))
