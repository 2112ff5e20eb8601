"""Messages that only one role may send, and every other channel on which they might be tried.

The numbers are those of the headers in common/ and proxyd/.
"""

import contextlib
import fcntl
import os
import select
import socket
import struct
import termios
import time
from collections.abc import Iterator

import wire
from harness import Daemon, checked, libc, run
from procfs import Process
from roles import namespace, pack

SYS_PIDFD_GETFD, SIOCGSKNS = 438, 0x894C
CONTROL_OPENED, CONTROL_CLOSED, CTL_DESTROY = 1026, 1027, 7
AUDIT_EVENT, KEYD_GRANT, KEYS_WANT, LINK_CONNECT, PARENT_RELOAD = 16, 33, 1, 2, 65
UNUSED_ID = 0x7FFFFFF0

# The parent never reads the channels of those that have nothing to tell it.
UNREAD_AFTER = 2.0


def destroy_as_root(sandbox: str) -> bytes:
    request = pack(CTL_DESTROY, wire.attr(wire.A_SANDBOX, sandbox), UNUSED_ID)
    opening = pack(CONTROL_OPENED, bytes(8), UNUSED_ID)
    return opening + request + pack(CONTROL_CLOSED, b"", UNUSED_ID)


def log_event(sandbox: str, name: str) -> bytes:
    return pack(AUDIT_EVENT, f'{{"event": "{name}", "sandbox": "{sandbox}"}}'.encode())


def grant(cell: int, group: str) -> bytes:
    return pack(KEYD_GRANT, bytes(4) + group.encode() + b"\0", cell)


def want_secrets(cell: int) -> bytes:
    return pack(KEYS_WANT, b"", cell)


def tunnel(host: str, port: int) -> bytes:
    return pack(LINK_CONNECT, socket.inet_aton(host) + struct.pack("<HH", port, 0), UNUSED_ID)


def reload() -> bytes:
    return pack(PARENT_RELOAD)


def duplicate(process: Process, fd: int) -> int:
    pidfd = os.pidfd_open(process.pid)
    try:
        return checked(libc.syscall(SYS_PIDFD_GETFD, pidfd, fd, 0))
    finally:
        os.close(pidfd)


def borrow(process: Process, fd: int) -> socket.socket:
    return socket.socket(fileno=duplicate(process, fd))


def far_end(sock: socket.socket) -> str | None:
    """As /proc names it."""
    network = checked(libc.ioctl(sock.fileno(), SIOCGSKNS))
    try:
        with namespace(network):
            rows = [line.split() for line in run(["ss", "-xH"]).stdout.splitlines()]
    finally:
        os.close(network)
    own = str(os.fstat(sock.fileno()).st_ino)
    return next((f"socket:[{row[7]}]" for row in rows if row[5] == own), None)


def channels(daemon: Daemon, process: Process) -> Iterator[tuple[int, Process]]:
    """Each of its descriptors that leads to another of the daemon's processes."""
    everyone = daemon.parent_process(), *daemon.residents()
    holders = {name: other for other in everyone for name in other.descriptors().values()}
    for fd, name in process.descriptors().items():
        if name.startswith("socket:"):
            with borrow(process, fd) as sock:
                end = far_end(sock) if sock.family == socket.AF_UNIX else None
            if end in holders and holders[end] != process:
                yield fd, holders[end]


def deliver(process: Process, fd: int, message: bytes) -> None:
    """Send as that process.  Returns once all is read, or the receiver has hung up."""
    with borrow(process, fd) as sock, contextlib.suppress(BrokenPipeError):
        sock.send(message, socket.MSG_DONTWAIT)
        hangup, end = select.poll(), time.monotonic() + UNREAD_AFTER
        hangup.register(sock, select.POLLRDHUP)
        while not hangup.poll(10) and time.monotonic() < end:
            if fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)) == bytes(4):
                return
