"""forward, and the guest's lack of any other network."""

import json
import random
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DEADLINE, MIB

# Answers only after the other side has finished, which needs a half-close.
REVERSER = """
import socket
server = socket.create_server(("ADDRESS", 8000))
print("listening", flush=True)
while True:
    with server.accept()[0] as peer:
        peer.sendall(peer.makefile("rb").read()[::-1])
"""

# Addresses for documentation (RFC 5737, RFC 3849).
PROBE = """
import errno, json, socket
def attempt(address, kind, port):
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind) as s:
            s.settimeout(30)
            s.connect((address, port))
            s.send(b"?")
            return repr(s.recv(1))
    except OSError as error:
        return errno.errorcode.get(error.errno, repr(error))
tcp, udp = socket.SOCK_STREAM, socket.SOCK_DGRAM
print(json.dumps({
    "tcp": [attempt("192.0.2.1", tcp, port) for port in range(440, 470)],
    "udp": [attempt("198.51.100.1", udp, port) for port in range(54, 84)],
    "ipv6": [attempt("2001:db8::1", tcp, 443)],
}))
"""


def serve(sandbox, address="127.0.0.1"):
    server = sandbox.spawn(f"python3 -c '{REVERSER.replace('ADDRESS', address)}'")
    assert server.stdout.readline() == b"listening\n"


def forward(sandbox, ports):
    """Returns the client, and the local port that it announced."""
    client = sandbox.daemon.spawn("forward", sandbox, ports)
    address, _, port = client.stdout.readline().partition(b":")
    assert address == b"127.0.0.1", client.stderr.read()
    return client, int(port)


def ask(port, data):
    with socket.create_connection(("127.0.0.1", port), DEADLINE) as connection:
        try:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()
        except TimeoutError:
            raise
        except OSError:
            return b""


@pytest.mark.parametrize("address, ports", [("127.0.0.1", "18000:8000"), ("0.0.0.0", "8000")])
def test_forward(sandbox, address, ports):
    serve(sandbox, address)
    _, port = forward(sandbox, ports)
    assert port == int(ports.split(":")[0])
    with socket.create_server(("127.0.0.2", port)):
        pass  # Possible only if the client did not bind every address.
    questions = [random.Random(n).randbytes(n * MIB // 4) for n in range(6)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda data: ask(port, data), questions))
    assert answers == [data[::-1] for data in questions]


def test_forward_outlasts_a_closed_port(sandbox):
    _, port = forward(sandbox, "0:8000")
    assert ask(port, b"abc") == b""
    serve(sandbox)
    assert ask(port, b"abc") == b"cba"


def test_forward_connection_ends_with_the_sandbox(sandbox):
    serve(sandbox)
    client, port = forward(sandbox, "0:8000")
    with socket.create_connection(("127.0.0.1", port), DEADLINE) as connection:
        assert sandbox.works()
        sandbox.destroy()
        assert select.select([connection], [], [], DEADLINE)[0]
    assert client.wait(DEADLINE) == 1


def test_forward_refuses_a_port_in_use(daemon, sandbox):
    with socket.create_server(("127.0.0.1", 18003)):
        assert "18003" in daemon.ctl("forward", sandbox, "18003:80", status=1).stderr


def test_guests_connections_are_refused_and_not_left_to_time_out(sandbox):
    results = json.loads(sandbox.exec("python3", "-c", PROBE).stdout)
    # edge has to accept a connection to learn where it was meant to go.
    assert set(results["tcp"]) <= {"ECONNREFUSED", "ECONNRESET", "EPIPE"}
    assert set(results["udp"]) <= {"ECONNREFUSED", "EHOSTUNREACH"}
    assert set(results["ipv6"]) <= {"ECONNREFUSED", "ENETUNREACH", "EADDRNOTAVAIL"}


def test_cell_has_no_link_but_its_tap(sandbox):
    lines = (sandbox.process("vmm").dir / "net/dev").read_text().splitlines()[2:]
    assert {line.split(":")[0].strip() for line in lines} == {"lo", "tap0"}
