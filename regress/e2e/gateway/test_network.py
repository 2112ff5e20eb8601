"""forward, and the guest's lack of any other network."""

import json
import os
import random
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from forwarding import ask, forward, serve
from harness import DEADLINE, MIB, as_user, run, wait_for

pytestmark = pytest.mark.sanitized

NOGROUP = 65534
OWNER, STRANGER = as_user(61001, NOGROUP), as_user(61002, NOGROUP)

# usage: ADDRESS PORT [DEVICE].  Prints the answer to "abc", if there is one.
ASKER = """
import contextlib, socket, sys
with socket.socket(socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET) as s:
    s.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, "".join(sys.argv[3:]).encode())
    with contextlib.suppress(ConnectionResetError):
        s.connect((sys.argv[1], int(sys.argv[2])))
        s.sendall(b"abc")
        with contextlib.suppress(OSError):
            s.shutdown(socket.SHUT_WR)
        print(s.recv(3, socket.MSG_WAITALL).decode(), end="")
"""

# Runs its arguments as another host, whose packets for 127.0.0.1 come to this one.
ELSEWHERE = """
ip link add far type veth peer name near netns $0
ip address add 192.0.2.2/24 dev far; ip link set far up
echo 1 >/proc/sys/net/ipv4/conf/far/route_localnet
nsenter -t $0 -n sh -ec 'ip address add 192.0.2.1/24 dev near; ip link set near up
    echo 1 >/proc/sys/net/ipv4/conf/near/route_localnet'
ip route add 127.0.0.1 via 192.0.2.1
trap 'ip link delete far' EXIT
"$@"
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


@pytest.fixture(scope="module")
def served(module_daemon):
    """A sandbox with a server, which belongs to the user OWNER."""
    grants = {"unix_group": "nogroup", "templates": ["default"]}
    templates = {"default": {"memory": "128M", "pool": 0}}
    daemon = module_daemon(clients={"users": grants}, templates=templates)
    serve(sandbox := daemon.create(**OWNER))
    return sandbox


def asked(port, address="127.0.0.1", *device, launcher=(), **user):
    return run([*launcher, "/usr/bin/python3", "-c", ASKER, address, port, *device], **user).stdout


@pytest.mark.parametrize("way", [["127.0.0.1"], ["::ffff:127.0.0.1"], ["127.0.0.1", "lo"]], ids=str)
def test_forward_serves_only_its_user_and_root(served, way):
    client, port = forward(served, "0:8000", **OWNER)
    assert asked(port, *way, **STRANGER) == ""
    assert b"uid 61002; --anyone" in client.stderr.readline()
    assert asked(port, *way, **OWNER) == asked(port, *way) == "cba"
    _, port = forward(served, "0:8000", "--anyone", **OWNER)
    assert asked(port, *way, **STRANGER) == "cba"


def test_forward_does_not_take_a_closed_socket_for_roots(served):
    def connections():
        return [line["event"] for line in served.daemon.audit(served)].count("forward")

    client, port = forward(served, "0:8000", **OWNER)
    before = connections()
    client.send_signal(signal.SIGSTOP)
    run(["bash", "-c", f"echo order >/dev/tcp/127.0.0.1/{port}"], **STRANGER)
    client.send_signal(signal.SIGCONT)
    assert asked(port, **OWNER) == "cba"
    assert wait_for(lambda: connections() - before, "the owner's connection in the log") == 1
    assert b"refused" in client.stderr.readline()


def test_forward_refuses_root_of_another_host(served):
    elsewhere = ["unshare", "--net", "sh", "-ec", ELSEWHERE, os.getpid()]
    assert asked(forward(served, "0:8000")[1], launcher=elsewhere) == ""
    assert asked(forward(served, "0:8000", "--anyone")[1], launcher=elsewhere) == "cba"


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


@pytest.mark.once
def test_guests_connections_are_refused_and_not_left_to_time_out(sandbox):
    results = json.loads(sandbox.exec("python3", "-c", PROBE).stdout)
    # edge has to accept a connection to learn where it was meant to go.
    assert set(results["tcp"]) <= {"ECONNREFUSED", "ECONNRESET", "EPIPE"}
    assert set(results["udp"]) <= {"ECONNREFUSED", "EHOSTUNREACH"}
    assert set(results["ipv6"]) <= {"ECONNREFUSED", "ENETUNREACH", "EADDRNOTAVAIL"}


@pytest.mark.once
def test_cell_has_no_link_but_its_tap(sandbox):
    lines = (sandbox.process("vmm").dir / "net/dev").read_text().splitlines()[2:]
    assert {line.split(":")[0].strip() for line in lines} == {"lo", "tap0"}
