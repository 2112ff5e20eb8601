"""All that the gateway's tests know of a daemon and of a guest behind it."""

import contextlib
import socket
import ssl
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import Result, run, wait_for
from procfs import Process

# Of one read: it only ends hangs.
PATIENCE = 30.0

# Joins standard input and output to a connection, and exits when that ends.
RELAY = """
import os, socket, sys, threading
sock = socket.create_connection(sys.argv[1:])
sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
os.write(1, b"+")
def send():
    while data := os.read(0, 65536):
        sock.sendall(data)
    sock.shutdown(socket.SHUT_WR)
threading.Thread(target=send, daemon=True).start()
while data := sock.recv(65536):
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
os._exit(0)
"""


class ConfigError(Exception):
    """The daemon refused a config, and kept the one that it had."""


class Gateway(ABC):
    # Whether guests are virtual machines that the daemon has set up itself.
    whole: bool
    ca: Path

    @abstractmethod
    def reload(self, **sections: Any) -> None:
        """Replace these sections of the config, and read the secrets again."""

    @abstractmethod
    def create(self, *groups: str) -> "Guest": ...

    @abstractmethod
    def log(self) -> str: ...

    @abstractmethod
    def files(self) -> list[Path]:
        """What the daemon has written: its state and its logs."""

    @abstractmethod
    def close(self) -> None: ...


class Guest(ABC):
    """Commands run as root, in an empty folder that is also their home."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.running = contextlib.ExitStack()

    @abstractmethod
    def command(self, argv: Sequence[object]) -> list[str]:
        """What to run here so that argv runs there, on the same three streams."""

    @abstractmethod
    def set_groups(self, *groups: str) -> None: ...

    @abstractmethod
    def events(self) -> list[dict[str, Any]]:
        """Its egress decisions, as the audit log has them so far."""

    @abstractmethod
    def process(self, role: str) -> Process:
        """Its edge or uplink, or keyd."""

    @abstractmethod
    def crash(self, role: str) -> None:
        """Kill that process, and leave the daemon to recover."""

    def close(self) -> None:
        self.running.close()

    def run(self, *argv: object, **options: Any) -> Result:
        return run(self.command(argv), **options)

    def sh(self, script: str, **options: Any) -> Any:
        return self.run("sh", "-ec", script, **options).stdout.strip()

    def python(self, script: str, *args: object, **options: Any) -> Any:
        return self.run("python3", "-c", script, *args, **options).stdout.strip()

    def curl(self, *args: object, **options: Any) -> Result:
        return self.run("curl", "-sS", "--max-time", PATIENCE, *args, **options)

    def status(self, *args: object) -> int:
        """The HTTP status that curl gets, or 0 if it gets none."""
        return int(self.curl("-o", "/dev/null", "-w", "%{http_code}", *args, status=None).stdout)

    def spawn(self, *argv: object, **popen: Any) -> "subprocess.Popen[bytes]":
        """Start a command on three pipes.  It is killed with the guest."""
        for stream in "stdin", "stdout", "stderr":
            popen.setdefault(stream, subprocess.PIPE)
        child = self.running.enter_context(subprocess.Popen(self.command(argv), **popen))
        self.running.callback(child.kill)
        return child

    def connect(self, host: str, port: int) -> socket.socket:
        """A TCP connection that the guest makes.  A reset reads as its end."""
        near, far = socket.socketpair()
        with far:
            relay = self.spawn("python3", "-Sc", RELAY, host, port, stdin=far, stdout=far)
        self.running.enter_context(near).settimeout(PATIENCE)
        if near.recv(1) != b"+":
            raise ConnectionRefusedError(relay.communicate()[1].decode())
        return near

    def tls_context(self, *alpn: str) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.gateway.ca)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        if alpn:
            context.set_alpn_protocols(alpn)
        return context

    def tls(self, host: str, *alpn: str, dial: str = "", port: int = 443) -> ssl.SSLSocket:
        sock = self.connect(dial or host, port)
        return self.running.enter_context(
            self.tls_context(*alpn).wrap_socket(sock, server_hostname=host)
        )

    def logged(self, **fields: object) -> dict[str, Any]:
        """Wait for an event that has these fields."""

        def find() -> dict[str, Any] | None:
            return next((e for e in self.events() if fields.items() <= e.items()), None)

        try:
            return wait_for(find, f"an event with {fields}", PATIENCE / 3)
        except AssertionError as error:
            raise AssertionError(f"{error}, among {self.events()[-20:]}") from None
