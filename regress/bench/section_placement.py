"""Placement among 200 nodes with 20,000 sandboxes, and among a tenth as many.

Each node is a real cluster process, with real TLS and a real etcd.  Its engine is simulated: it
starts no VM, and says what a real one would (common/proto/cluster.h).
"""

import contextlib
import itertools
import json
import os
import secrets
import selectors
import socket
import struct
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import procfs
import wire
from cluster_fixtures import Authority, Etcd
from figures import progress
from harness import DEADLINE, GIB, MIB
from roles import FIRST_UID, Role
from wire import HEADER, attr

NODES, PER_NODE = 200, 100
FRONT_EVERY = 10  # one node in so many has clients
IN_FLIGHT, REPORT_SECONDS, LEASE_MS = 32, 0.25, 30_000
PAUSE_PER_NODE = 0.05  # seconds between a node's readings of the others, as in nodes.c
HOST, MEMORY = "127.0.0.1", 512 * MIB

SETUP, ENGINE, VISITORS, LISTENER, OPENED, CLOSED = 3072, 3074, 3075, 3076, 3088, 1027
START, LOAD, HOLDING, FENCED, DONE, LEASE = 3120, 3121, 3122, 3124, 3136, 3137
A_CERTIFICATE, A_URL, A_ADDRESS, A_NODE = 2, *(wire.STRING + n for n in (17, 18, 19))
CTL_NODES = 21
CALLER = struct.pack("<III64s64s", 0, 0, 0, b"agents", b"")

Handler = Callable[[int, int, bytes], None]


class Line:
    """An engine's end of a channel."""

    def __init__(self, sock: socket.socket, handle: Handler) -> None:
        self.sock, self.handle, self.unread = sock, handle, b""

    def send(self, kind: int, ident: int, body: Any = b"") -> None:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.sock.sendall(HEADER.pack(len(data), kind, 0, ident) + data)

    def receive(self) -> None:
        more = self.sock.recv(1 << 16)
        assert more, "a cluster process has gone"
        self.unread += more
        while len(self.unread) >= HEADER.size:
            size, kind, _, ident = HEADER.unpack_from(self.unread)
            if len(self.unread) < (end := HEADER.size + size):
                break
            body, self.unread = self.unread[HEADER.size : end], self.unread[end:]
            self.handle(kind, ident, body)


def holding(ident: str, node: str, state: str) -> dict[str, Any]:
    """Of the size of a real one."""
    shape = {"template": "default", "client": "agents", "cpus": 1, "memory": MEMORY, "disk": GIB}
    shape |= {"name": f"box-{ident}", "state": state, "reason": None, "expires": 0, "ended": 0}
    kept = shape | dict.fromkeys(("uid", "created", "idle", "epoch"), 1_800_000_000_000)
    kept |= dict.fromkeys(("lapse", "head", "saved", "wake", "fallback", "tied"), "never")
    shown = shape | dict.fromkeys(("disk_used", "cell", "idle", "snapshot", "fenced"))
    shown |= {"id": ident, "node": node, "groups": ["mirrors"], "labels": {"job": ident}}
    shown |= {"created": "2027-01-01T00:00:00.000Z", "kept": kept}
    return {"client": "agents", "sandbox": shown, "snapshots": [], "offered": False}


class Node:
    def __init__(self, run: "Run", name: str) -> None:
        self.run, self.name = run, name
        self.sandboxes, self.reported, self.until = 0, -1, 0
        self.claims: dict[int, tuple[int, str]] = {}
        self.questions = itertools.count(1)
        (root := run.dir / name).mkdir()
        tls = run.authority.issue(name)
        self.role = Role("cluster", root, ENGINE, FIRST_UID, run.network)
        with socket.create_server((HOST, 0)) as listener:
            listener.setblocking(False)
            texts = {A_NODE: name, wire.A_NAME: "spaced", A_URL: run.etcd.urls[0]}
            texts[A_ADDRESS] = f"{HOST}:{listener.getsockname()[1]}"
            setup = [attr(key, text) for key, text in texts.items()]
            setup += [attr(A_CERTIFICATE, tls[part].read_bytes()) for part in ("ca", "cert")]
            setup += [attr(wire.A_TTL, LEASE_MS), attr(wire.A_SEED, tls["key"].read_bytes())]
            self.role.parent.send(SETUP, body=b"".join(setup))
            self.own = self.line(ENGINE, self.on_news)
            self.visitors = self.line(VISITORS, self.on_visitor)
            self.role.parent.send(LISTENER, fd=listener.fileno())
        self.report()
        self.own.send(START, 0, {"instance": secrets.token_hex(6)})

    def line(self, kind: int, handle: Handler) -> Line:
        line = Line(self.role.parent.introduce(kind).sock, handle)
        self.run.selector.register(line.sock, selectors.EVENT_READ, line)
        return line

    def report(self) -> None:
        if self.reported != self.sandboxes:
            count = self.reported = self.sandboxes
            load = {
                "used": {"sandboxes": count, "memory": count * MEMORY, "disk": 0},
                "limits": {"sandboxes": 2 * PER_NODE, "memory": 128 * GIB, "disk": 500 * GIB},
                "templates": {"default": {"memory": MEMORY, "standbys": 2}},
            }
            self.own.send(LOAD, 0, load)

    def write(self, ident: str, state: str, **more: Any) -> int:
        message = {"id": ident, "holding": holding(ident, self.name, state), **more}
        self.own.send(HOLDING, question := next(self.questions), message)
        self.run.writes += 1
        return question

    def ask(self, kind: int) -> None:
        """As a client of its own."""
        self.own.send(OPENED, session := next(self.questions), CALLER)
        self.own.send(kind, session)
        self.run.asked += 1

    def on_visitor(self, kind: int, visitor: int, _: bytes) -> None:
        if kind == wire.CTL_CREATE:
            self.sandboxes += 1
            ident = f"1{secrets.token_hex(6)[1:]}"
            self.claims[self.write(ident, "starting", claim=True)] = visitor, ident

    def on_news(self, kind: int, ident: int, body: bytes) -> None:
        if kind == LEASE:
            lease = json.loads(body)
            assert not lease["why"], lease["why"]
            if self.until:
                self.run.margin = min(self.run.margin, self.until / 1000 - time.monotonic())
            self.until = lease["until"]
        elif kind == DONE:
            assert body == b"{}", body
            self.run.writes -= 1
            if claim := self.claims.pop(ident, None):
                self.write(claim[1], "running")
                self.visitors.send(wire.CTL_OK, claim[0], {"id": claim[1]})
        else:
            assert kind == wire.CTL_OK, body
            self.own.send(CLOSED, ident)
            self.run.asked -= 1


class Run:
    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self.dir = folder
        self.selector = stack.enter_context(selectors.DefaultSelector())
        self.network = stack.enter_context(open("/proc/self/ns/net")).fileno()  # noqa: SIM115
        self.authority = Authority(folder)
        self.etcd = Etcd(folder, self.authority, 1, HOST)
        self.nodes: list[Node] = []
        self.asked = self.writes = 0  # and not yet answered
        self.reported_at, self.margin = 0.0, LEASE_MS / 1000
        stack.callback(self.close)
        self.etcd.start()
        self.server = procfs.Process(self.etcd.running[0].pid, "etcd")

    def turn(self) -> None:
        for key, _ in self.selector.select(REPORT_SECONDS):
            key.data.receive()
        if time.monotonic() > self.reported_at + REPORT_SECONDS:
            self.reported_at = time.monotonic()
            for node in self.nodes:
                assert node.until == 0 or node.until > 1000 * self.reported_at, "a lease lapsed"
                node.report()

    def until(self, done: Callable[[], object]) -> None:
        end = time.monotonic() + DEADLINE
        while not done():
            assert time.monotonic() < end, "the nodes have stalled"
            self.turn()

    def idle(self, seconds: float) -> float:
        """The cores that etcd uses meanwhile."""
        before, start = self.server.cpu_seconds(), time.monotonic()
        self.until(lambda: time.monotonic() > start + seconds)
        return (self.server.cpu_seconds() - before) / (time.monotonic() - start)

    def measure(self, count: int) -> dict[str, str]:
        progress(f"Starting {count} nodes")
        for i in range(count):
            self.nodes.append(Node(self, f"n{i:03}"))
            self.until(lambda: all(node.until for node in self.nodes[:-1]))
        self.until(lambda: self.nodes[-1].until)
        total, fronts = count * PER_NODE, self.nodes[::FRONT_EVERY]
        for node in fronts:
            node.ask(CTL_NODES)
        self.until(lambda: self.asked == 0)

        progress(f"Placing {total} sandboxes")
        start, before = time.monotonic(), self.server.cpu_seconds()
        for node in itertools.islice(itertools.cycle(fronts), total):
            self.until(lambda: self.asked < IN_FLIGHT)
            node.ask(wire.CTL_CREATE)
        self.until(lambda: self.asked == self.writes == 0)
        seconds, cpu = time.monotonic() - start, self.server.cpu_seconds() - before

        progress("Letting the last reports spread")
        self.idle(2 * PAUSE_PER_NODE * count)
        rest = self.idle(PAUSE_PER_NODE * NODES)
        assert len(self.etcd.keys("held/")) == total
        (status,) = json.loads(self.etcd.ctl("endpoint", "status", "-w", "json").stdout)
        spread = [node.sandboxes for node in self.nodes]
        return {
            "Nodes": f"{count}",
            "Sandboxes": f"{total}",
            "Placements a second": f"{total / seconds:.0f}",
            "Fewest and most on a node": f"{min(spread)}-{max(spread)}",
            "Nearest that a fence came, in seconds": f"{self.margin:.1f}",
            "etcd's cores while placing": f"{cpu / seconds:.2f}",
            "etcd's CPU for each, in milliseconds": f"{cpu / total * 1e3:.2f}",
            "etcd's cores at rest": f"{rest:.3f}",
            "etcd's peak memory, in MiB": f"{self.server.peak_memory() / MIB:.0f}",
            "etcd's database, in MiB": f"{status['Status']['dbSize'] / MIB:.1f}",
        }

    def close(self) -> None:
        for node in self.nodes:
            node.role.kill()
        self.etcd.kill()


def measure(rounds: int) -> bool:
    results = []
    for count in NODES // 10, NODES:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            results.append(Run(folder, stack).measure(count))
    print(f"\nReal cluster processes and one etcd, all on these {os.cpu_count()} cores")
    for what in results[0]:
        print(f"{what:42}", *(f"{result[what]:>10}" for result in results))
    return True
