"""A server in a guest, and spacectl forward to reach it."""

import socket
import subprocess
from typing import Any

from harness import DEADLINE, Sandbox

# Answers only after the other side has finished, which needs a half-close.
REVERSER = """
import socket
server = socket.create_server(("ADDRESS", 8000))
print("listening", flush=True)
while True:
    with server.accept()[0] as peer:
        peer.sendall(peer.makefile("rb").read()[::-1])
"""


def serve(sandbox: Sandbox, address: str = "127.0.0.1") -> None:
    server = sandbox.spawn(f"python3 -c '{REVERSER.replace('ADDRESS', address)}'")
    assert server.stdout and server.stdout.readline() == b"listening\n"


def forward(
    sandbox: Sandbox, ports: str, *flags: object, **popen: Any
) -> tuple[subprocess.Popen[bytes], int]:
    """Returns the client, and the local port that it announced."""
    client = sandbox.daemon.spawn("forward", *flags, sandbox, ports, **popen)
    assert client.stdout and client.stderr
    address, _, port = client.stdout.readline().partition(b":")
    assert address == b"127.0.0.1", client.stderr.read()
    return client, int(port)


def ask(port: int, data: bytes) -> bytes:
    with socket.create_connection(("127.0.0.1", port), DEADLINE) as connection:
        try:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()
        except TimeoutError:
            raise
        except OSError:
            return b""
