"""spaced-netd alone.  A second namespace, wired to the tap, plays the guest."""

import contextlib
import fcntl
import json
import os
import select
import socket
import stat
import struct
import threading
from pathlib import Path

import pytest

from harness import KIB, MIB, run, wait_for
from roles import FIRST_UID, Role, namespace, tmpfs

ENGINE, CREATE, LISTEN = 1, 16, 17
NAMESPACE, FAILED, TCP, DNS, NFLOG = range(32, 37)
CELLS_MAX = 4096
HOST, GUEST, AGENT_PORT = "192.0.0.1", "192.0.0.2", 1019
HOST_MAC, GUEST_MAC = "02:00:c0:00:00:01", "02:00:c0:00:00:02"
TUNSETIFF, TAP_FLAGS = 0x400454CA, 0x5002
PATIENCE = 10


def make_tun(root):
    os.mknod(root / "tun", stat.S_IFCHR, os.makedev(10, 200))
    (root / "tun").chmod(0o666)


@pytest.fixture
def root(tmp_path):
    with tmpfs(tmp_path / "root", "mode=755") as folder:
        make_tun(folder)
        yield folder


@pytest.fixture
def netd(root):
    role = Role("netd", root, ENGINE)
    role.connect()
    yield role
    role.kill()
    print(role.log())


def create(netd, cell=0):
    netd.engine.send(CREATE, ident=cell)
    answer = netd.engine.receive()
    assert answer and (answer.type, answer.id) == (NAMESPACE, cell), answer
    return answer.fd


@pytest.fixture
def cell(netd):
    fd = create(netd, 7)
    yield fd
    os.close(fd)


def query(fd, command):
    with namespace(fd):
        return json.loads(run(command.split()).stdout)


def refused(cell):
    return query(cell, "nft -j list counters")["nftables"][1]["counter"]["packets"]


def open_tap(root):
    tap = os.open(root / "tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"tap0", TAP_FLAGS))
    return tap


def relay(a, b, stop):
    while stop not in (ready := select.select([a, b, stop], [], [])[0]):
        for tap in ready:
            os.write(b if tap == a else a, os.read(tap, 128 * KIB))


@pytest.fixture
def guest(root, cell):
    """Makes sockets on the guest's side."""
    with namespace(cell):
        near = open_tap(root)
    with namespace(None):
        far = open_tap(root)
        inside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        setup = f"""link set tap0 addrgenmode none
            link set tap0 address {GUEST_MAC} up
            address add {GUEST}/30 dev tap0
            route add default via {HOST}"""
        run(["ip", "-batch", "-"], input=setup)
    stop = os.eventfd(0)
    thread = threading.Thread(target=relay, args=(near, far, stop))
    thread.start()
    with contextlib.ExitStack() as sockets:

        def new_socket(kind=socket.SOCK_STREAM):
            with namespace(inside):
                sock = sockets.enter_context(socket.socket(socket.AF_INET, kind))
            sock.settimeout(PATIENCE)
            return sock

        yield new_socket
    os.eventfd_write(stop, 1)
    thread.join()
    for fd in near, far, inside, stop:
        os.close(fd)


def test_netd_is_confined(netd, cell):
    status = netd.process.status()
    assert set(status["Uid"].split()) == {str(FIRST_UID + 3)}
    assert int(status["CapEff"], 16) == int(status["CapPrm"], 16) == 1 << 21 | 1 << 12
    assert int(status["CapBnd"], 16) == int(status["CapInh"], 16) == 0
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert os.listdir(netd.process.dir / "root") == ["tun"]
    assert netd.process.namespace("net") != os.readlink(f"/proc/self/fd/{cell}")
    assert "tap0" not in (netd.process.dir / "net/dev").read_text()
    assert netd.log() == ""


def test_cells_network(cell):
    lo, tap = query(cell, "ip -j -d address")
    assert "UP" in lo["flags"] and "UP" in tap["flags"]
    assert (tap["ifname"], tap["address"]) == ("tap0", HOST_MAC)
    assert [(a["local"], a["prefixlen"]) for a in tap["addr_info"]] == [(HOST, 30)]
    expected = {"type": "tap", "pi": False, "vnet_hdr": True, "multi_queue": False}
    expected |= {"persist": True, "user": FIRST_UID + 16 + 7 * 8}
    assert expected.items() <= tap["linkinfo"]["info_data"].items()
    assert query(cell, "ip -j -d link show tap0")[0]["inet6_addr_gen_mode"] == "none"
    assert query(cell, "ip -j route get 192.0.2.1")[0]["type"] == "local"
    with namespace(cell):
        assert Path("/proc/sys/net/ipv4/conf/tap0/forwarding").read_text() == "0\n"
    rules = query(cell, "nft -j list chains")["nftables"][1:]
    assert {r["chain"]["hook"]: r["chain"]["policy"] for r in rules}["forward"] == "drop"


def test_neighbour_outlasts_a_vmm(root, cell):
    with namespace(cell):
        os.close(open_tap(root))
    assert query(cell, "ip -j -4 neighbour") == [
        {"dst": GUEST, "dev": "tap0", "lladdr": GUEST_MAC, "state": ["PERMANENT"]}
    ]


def test_host_reaches_the_agent(cell, guest):
    agent = guest()
    agent.bind((GUEST, AGENT_PORT))
    agent.listen()
    with namespace(cell):
        host = socket.create_connection((GUEST, AGENT_PORT), PATIENCE)
    with host, agent.accept()[0] as peer:
        peer.sendall(b"hello")
        assert host.recv(5) == b"hello"
    assert refused(cell) == 0


def test_host_learns_that_no_agent_listens(cell, guest):
    with namespace(cell), pytest.raises(ConnectionRefusedError):
        socket.create_connection((GUEST, AGENT_PORT), PATIENCE)


@pytest.mark.parametrize("source_port", [0, AGENT_PORT])
@pytest.mark.parametrize("address", [HOST, "192.0.2.1"])
def test_guests_tcp_is_reset_even_where_something_listens(cell, guest, address, source_port):
    with namespace(cell), socket.create_server(("", 8000)):
        sock = guest()
        sock.bind((GUEST, source_port))
        with pytest.raises(ConnectionRefusedError):
            sock.connect((address, 8000))
    assert refused(cell) == 1


def test_guests_udp_is_refused_every_time(cell, guest):
    # Well past the kernel's usual allowance of ICMP errors.
    for port in range(1, 201):
        sock = guest(socket.SOCK_DGRAM)
        sock.connect(("192.0.2.1", port))
        sock.send(b"?")
        with pytest.raises(ConnectionRefusedError):
            sock.recv(1)
    assert refused(cell) == 200


def receive_listeners(netd):
    answers = [netd.engine.receive() for _ in range(3)]
    assert [(a.type, a.id) for a in answers] == [(TCP, 7), (DNS, 7), (NFLOG, 7)], answers
    sockets = [socket.socket(fileno=answer.fd) for answer in answers]
    for sock in sockets:
        sock.settimeout(PATIENCE)
    return sockets


def listen(netd, cell):
    netd.engine.send(LISTEN, ident=7, fd=cell)
    return receive_listeners(netd)


def test_edge_gets_all_tcp_and_dns_and_a_sample_of_the_rest(netd, cell, guest):
    tcp, dns, nflog = listen(netd, cell)
    with tcp, dns, nflog:
        for place in ("192.0.2.1", 443), (HOST, 53), ("198.18.0.1", AGENT_PORT):
            guest().connect(place)
            with tcp.accept()[0] as accepted:
                assert accepted.getsockname() == place
        guest(socket.SOCK_DGRAM).sendto(b"query", ("192.0.2.53", 53))
        query_text, [(_, _, original)], _, _ = dns.recvmsg(64, 64)
        assert (query_text, socket.inet_ntoa(original[4:8])) == (b"query", "192.0.2.53")
        assert refused(cell) == 0

        quic = guest(socket.SOCK_DGRAM)
        quic.connect(("192.0.2.1", 443))
        quic.send(b"sampled" + bytes(100) + b"beyond")
        with pytest.raises(ConnectionRefusedError):
            quic.recv(1)
        sample = nflog.recv(4 * KIB)
        assert b"sampled" in sample and b"beyond" not in sample
    with pytest.raises(ConnectionRefusedError):
        guest().connect(("192.0.2.1", 443))


@pytest.mark.parametrize("last", range(3))
def test_new_edge_waits_for_the_old_to_go(netd, cell, guest, last):
    old = listen(netd, cell)
    guest().connect(("192.0.2.1", 443))
    old[0].accept()[0].close()
    with old.pop(last):
        for sock in old:
            sock.close()
        netd.engine.send(LISTEN, ident=7, fd=cell)
        netd.engine.send(CREATE, ident=CELLS_MAX)
        assert select.select([netd.engine.sock], [], [], 0.1)[0] == []
    tcp, dns, nflog = receive_listeners(netd)
    assert netd.engine.receive().type == FAILED
    with tcp, dns, nflog:
        guest().connect(("192.0.2.1", 443))
        tcp.accept()[0].close()


def test_listening_needs_a_network_namespace(netd):
    with open("/proc/self/ns/mnt") as other:
        netd.engine.send(LISTEN, fd=other.fileno())
    assert b"cannot enter the namespace" in netd.engine.receive().body
    os.close(create(netd))


def test_answers_come_in_order_and_a_bad_number_fails(netd):
    cells = [0, CELLS_MAX, CELLS_MAX - 1, 2**32 - 1, 0]
    for cell in cells:
        netd.engine.send(CREATE, ident=cell)
    answers = [netd.engine.receive() for _ in cells]
    assert [a.id for a in answers] == cells
    assert [a.type for a in answers] == [NAMESPACE, FAILED, NAMESPACE, FAILED, NAMESPACE]
    fds = [a.fd for a in answers if a.fd is not None]
    assert len({os.fstat(fd).st_ino for fd in fds}) == 3
    for fd in fds:
        os.close(fd)


def test_failure_is_explained_and_survived(root, netd, cell):
    (root / "tun").chmod(0)
    netd.engine.send(CREATE, ident=1)
    answer = netd.engine.receive()
    assert (answer.type, answer.fd) == (FAILED, None)
    assert b"cannot make a tap: Permission denied" in answer.body
    (root / "tun").chmod(0o666)
    os.close(create(netd))


def test_netd_opens_nothing_but_the_device_it_started_with(root, netd, cell):
    (root / "tun").unlink()
    make_tun(root)
    netd.engine.send(CREATE)
    assert b"Permission denied" in netd.engine.receive().body


@pytest.mark.parametrize("count", [200, pytest.param(4000, marks=pytest.mark.slow)])
def test_netd_keeps_nothing(netd, count):
    def cycle(cells):
        for cell in range(cells):
            os.close(create(netd, cell))
        # Three standard, parent, engine, idle namespace, settings, and the loop's three.
        wait_for(lambda: len(netd.process.descriptors()) == 10, "netd to close its sockets")
        return netd.process.memory("Anonymous")

    before = cycle(100)
    after = cycle(count)
    if "libasan" not in (netd.process.dir / "maps").read_text():
        assert after - before < MIB // 16
        assert after < MIB


@pytest.mark.parametrize("channel", ["parent", "engine"])
def test_netd_ends_with_either_channel(netd, cell, channel):
    getattr(netd, channel).close()
    assert netd.wait() == 0


def test_netd_drops_an_engine_that_says_more_than_a_number(netd):
    netd.engine.send(CREATE, b"text")
    assert netd.wait() == 1
    assert "engine: message of the wrong size" in netd.log()
