"""What sandboxes reach, and whether they may.

Each group opens one port of a server, which every guest keeps trying.  The server sends the time,
and the guest sends that back with its own name.  So a connection is known to have worked between
two readings of one clock, however late anything is scheduled.
"""

import contextlib
import itertools
import math
import socket
import socketserver
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cluster_fixtures import HUB, ORIGIN
from violation import Violation

PORTS = {"one": 7001, "two": 7002}
GROUPS = {
    group: [{"host": ORIGIN, "networks": [f"{HUB}/32"], "ports": [port], "protocol": "tcp"}]
    for group, port in PORTS.items()
}

# Stands for each sandbox whose id no client has learnt.
UNANNOUNCED = "a sandbox that is being made"


def talking_script(address: str) -> str:
    """For bash: tries each port now, and from then on.  It needs no DNS, which also refuses."""
    return f"""
trap '' PIPE; set +e
talk() {{
    for port in {" ".join(map(str, PORTS.values()))}; do
        {{ read -t 5 time && read name </proc/sys/kernel/hostname && echo $name $time >&0
        }} <>/dev/tcp/{address}/$port
    done 2>/dev/null
}}
talk
[ -p /run/never ] || {{
    mkfifo /run/never
    (exec </dev/null >/dev/null 2>&1; while :; do read -t 0.5 <>/run/never; talk; done) &
}}
exit 0"""


@dataclass(frozen=True)
class Call:
    asked: float
    answered: float
    sandbox: str
    group: str
    source: str


@dataclass
class Grant:
    """From the request that gives a group, to the answer that takes it away."""

    group: str
    start: float
    end: float = math.inf


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


class Witness:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.grants: dict[str, list[Grant]] = {}
        self.servers = [Server((HUB, port), self.talk) for port in PORTS.values()]
        for server in self.servers:
            threading.Thread(target=server.serve_forever, daemon=True).start()

    def talk(self, sock: socket.socket, source: tuple[str, int], _: object) -> Any:
        (group,) = (group for group, port in PORTS.items() if port == sock.getsockname()[1])
        with contextlib.suppress(OSError):
            sock.settimeout(30)
            sock.sendall(f"{(asked := time.monotonic())}\n".encode())
            name, _, echo = sock.makefile().readline().partition(" ")
            if echo == f"{asked}\n":
                self.calls.append(Call(asked, time.monotonic(), name, group, source[0]))

    def allow(self, sandbox: str, groups: Iterable[str], start: float) -> None:
        self.grants.setdefault(sandbox, []).extend(Grant(group, start) for group in groups)

    def limit(self, sandbox: str, groups: Iterable[str] = ()) -> None:
        """From now on it has no others."""
        for grant in self.grants.get(sandbox, []):
            if grant.group not in groups:
                grant.end = min(grant.end, time.monotonic())

    def has_heard(self, sandbox: str, since: float) -> set[str]:
        return {c.group for c in list(self.calls) if c.sandbox == sandbox and c.asked > since}

    def judge(self, moves: dict[str, int]) -> None:
        """The calls since the last time, in which sandboxes were asked to move so many times."""
        calls = sorted(self.calls[:], key=lambda call: call.asked)
        del self.calls[: len(calls)]
        for call in calls:
            grants = self.grants.get(call.sandbox, self.grants.get(UNANNOUNCED, []))
            if not any(
                g.group == call.group and g.start < call.answered and call.asked < g.end
                for g in grants
            ):
                raise Violation("widened", f"{call.sandbox} used group {call.group} without it")
        for sandbox in {call.sandbox for call in calls}:
            sources = (call.source for call in calls if call.sandbox == sandbox)
            turns = [source for source, _ in itertools.groupby(sources)]
            if len(turns) > 1 + moves.get(sandbox, 0):
                raise Violation("widened", f"{sandbox} had egress on two nodes: from {turns}")

    def close(self) -> None:
        for server in self.servers:
            server.shutdown()
            server.server_close()
