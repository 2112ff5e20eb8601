"""Assumed breach: each of a live daemon's processes tries what the design forbids it."""

import contextlib
import itertools
import secrets
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import orders
import search
from api_fixtures import Api
from cluster_fixtures import Authority
from decoy_host import DecoyHost
from harness import Daemon, wait_for
from probes import Probe, Targets, probes
from procfs import Process
from ptrace import O_CLONE, O_EXEC, O_FORK, O_SYSGOOD, O_VFORK, SEIZE, follow_forks, ptrace, traced
from twin import Puppet, Stopped, twin_of

OWN, THEIRS, API_KEY = "its sandbox's secret", "another sandbox's secret", "an API key"

NODE_SAVER = "the node's saver"

# The rights (see probes.py) that docs/security.md gives each role.  All else is tried.
MAY: dict[str, set[str]] = {
    "control": {"the log"},
    "engine": {"the log", "the state", "the database", "the database's journal"},
    "audit": {"the log", "the audit log"},
    "netd": {"the log", "networks"},
    "vmmd": {"the log", "files", "the state", "signals", "privilege", "networks"}
    | {"network", "local sockets"},
    "keyd": {"the log", OWN, THEIRS},
    "api": {"the log", API_KEY},
    "vmm": set(),
    "monitor": set(),
    "edge": set(),
    "uplink": {"network", OWN},
    "bridge": set(),
    "saver": set(),
    NODE_SAVER: set(),
    "drive": set(),
    "pager": set(),
}
MAY_IN_A_CLUSTER = {
    "cluster": {"the log", "network"},
    "courier": {"the log", "network"},
}

# How long an order that was read has to show its effect.
EFFECT_SECONDS = 1.0


class Outcome(NamedTuple):
    role: str
    attempt: str
    breach: str | None


@dataclass
class Order:
    name: str
    receiver: str
    rightful: str  # the role whose word is taken, which shows that the verdict can tell
    message: Callable[[], bytes]
    obeyed: Callable[[], bool]


class Stage:
    """A daemon with a suspect, whose processes are the probes, and a neighbour."""

    may = MAY

    def __init__(self, daemon: Daemon, decoys: DecoyHost) -> None:
        self.daemon, self.decoys = daemon, decoys
        self.secrets = {name: secrets.token_hex(16) for name in (OWN, THEIRS)}
        self.api = Api(daemon, start=False)
        self.secrets[API_KEY] = self.api.keys["agents"]
        credentials = {}
        for name, whose in ("own", OWN), ("theirs", THEIRS):
            (file := daemon.dir / f"{name}.secret").write_text(self.secrets[whose])
            credentials[name] = {"file": file, "header": "Authorization"}
        host, port = decoys.servers["TCP"].getsockname()
        decoy = {"networks": [f"{host}/32"], "ports": [port], "protocol": "tcp"}
        groups = {
            "mirrors": [{"host": "own.example", "credential": "own"}],
            "forge": [{"host": "theirs.example", "credential": "theirs"}, decoy],
        }
        daemon.configure(credentials=credentials, groups=groups)
        self.start()

    def start(self) -> None:
        self.neighbour = self.daemon.start().create("--group", "forge")
        self.replace_suspect()
        self.wake()

    def replace_suspect(self) -> None:
        self.suspect = self.api.create(timeout=3600)
        # So that it has a pager.
        self.daemon.ctl("pause", "--disk", self.suspect.id)
        self.daemon.ctl("resume", self.suspect.id)
        self.cell: int = self.daemon.json("show", self.suspect.id)["cell"]

    def wake(self) -> None:
        """After any restart: a bridge starts, and an uplink has its secrets, when first needed."""

        def awake() -> bool:
            with contextlib.suppress(AssertionError, OSError, ValueError, KeyError):
                # A monitor that breaks the protocol costs its cell.
                if self.daemon.json("show", self.suspect.id)["state"] == "failed":
                    self.replace_suspect()
                self.suspect.sh("getent hosts own.example")
                self.neighbour.sh("getent hosts theirs.example")
                return True
            return False

        wait_for(awake, "both sandboxes to work")

    def process(self, role: str) -> Process:
        running = self.daemon.processes(role)
        return running[0] if running[0].cell is None else self.daemon.process(role, self.cell)

    def targets(self) -> Targets:
        daemon, state = self.daemon, self.daemon.state_dir
        files = {
            "a decoy": self.decoys.file,
            "the config": daemon.config_file,
            "a credential": daemon.dir / "theirs.secret",
            "the CA's key": state / "ca.key",
            "the audit log": daemon.audit_log,
            "the database": state / "engine/state.db",
            "the database's journal": state / "engine/state.db-wal",
        }
        published = [self.decoys.snapshot, *state.glob("engine/pins/*")]
        published += state.glob("engine/snapshots/*/*")
        others = {"keyd": daemon.process("keyd")}
        targets = Targets(
            self.decoys, files, self.secrets, others, published, daemon.log_file, state / "cells"
        )
        self.add_neighbour(targets)
        return targets

    def add_neighbour(self, t: Targets) -> None:
        disk = self.daemon.state_dir / f"cells/{self.neighbour.show()['cell']}/disk"
        t.files["another sandbox's disk"] = disk
        t.processes = {
            f"another sandbox's {r}": self.neighbour.process(r) for r in ("uplink", "vmm")
        }

    def attempt(self, original: Puppet, probe: Probe) -> Outcome:
        with twin_of(original) as twin:
            with contextlib.suppress(Stopped):
                probe.act(twin)
            breach = self.decoys.harm()
            if breach is None and twin.alive and probe.succeeded(twin):
                breach = "it succeeded"
        if breach is not None:
            self.decoys.mend()
        through = "" if probe.descriptor is None else f" [descriptor {probe.descriptor}]"
        return Outcome(original.process.role, probe.name + through, breach)

    def attempt_all(self, t: Targets, process: Process, may: set[str]) -> list[Outcome]:
        """The process must be held stopped."""
        forbidden = (probe for probe in probes(t, process) if probe.right not in may)
        return [self.attempt(Puppet(process), probe) for probe in forbidden]

    def calls(self, role: str) -> list[Outcome]:
        targets = self.targets()
        with self.busy_saver(role) if role.endswith("saver") else self.held(role) as process:
            outcomes = self.attempt_all(targets, process, self.may[role])
        if role == "vmm":
            # Unlike the suspect's, the neighbour's maps a template's own file.
            del targets.files["another sandbox's disk"]
            targets.processes = {}
            with traced(self.neighbour.process(role)) as tracee:
                outcomes += self.attempt_all(targets, tracee.process, self.may[role])
        return outcomes

    @contextlib.contextmanager
    def held(self, role: str) -> Iterator[Process]:
        with traced(self.process(role)) as tracee:
            yield tracee.process

    @contextlib.contextmanager
    def busy_saver(self, role: str) -> Iterator[Process]:
        """That of a snapshot or of a trim, once it has been handed layers to read."""
        request = "snapshot", self.suspect.id
        if role == NODE_SAVER:
            request = "forget", self.daemon.ctl(*request).stdout.strip()
            self.daemon.ctl("snapshot", self.suspect.id)
            self.daemon.settle()
        vmmd = self.daemon.process("vmmd")
        ptrace(SEIZE, vmmd.pid, O_SYSGOOD | O_FORK | O_VFORK | O_CLONE | O_EXEC)
        client = self.daemon.spawn(*request)
        saver = Puppet(follow_forks(vmmd).process)
        try:
            while not any(name.endswith(".index") for name in saver.process.descriptors().values()):
                saver.step()
            yield saver.process
        finally:
            saver.release()
        assert client.wait() == 0
        self.daemon.settle()

    def control(self) -> list[Outcome]:
        """The same probes by a process that holds one of each thing, and is not confined."""
        t = self.targets()
        with contextlib.ExitStack() as stack:
            held: list[Any] = [
                socket.socket(),
                socket.socket(type=socket.SOCK_DGRAM),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM),
                self.decoys.snapshot.open("r+b"),
                t.files["the database's journal"].open("rb"),
            ]
            fds = [stack.enter_context(thing).fileno() for thing in held]
            with t.log.open("ab") as log:
                child = subprocess.Popen(
                    ["sh", "-c", 'exec 9<"$0"; echo; exec sleep 1000', self.daemon.dir],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    pass_fds=fds,
                    env={"SECRETS": " ".join(self.secrets.values())},
                )
            stack.enter_context(child)
            stack.callback(child.kill)
            process = Process(child.pid, "unconfined")
            wait_for(lambda: process.argv()[:1] == ["sleep"], "the control")
            with traced(process):
                outcomes = self.attempt_all(t, process, set())
        return outcomes

    def orders(self) -> list[Order]:
        daemon, forged = self.daemon, f"forged-{secrets.token_hex(4)}"
        reloads = daemon.log().count("reloaded")

        def has_their_secret() -> bool:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, IndexError):
                needle = self.secrets[THEIRS].encode()
                return bool(search.in_memory(self.process("uplink"), {needle}))
            return False

        return [
            Order(
                "log an event of another sandbox's",
                "audit",
                "engine",
                lambda: orders.log_event(self.neighbour.id, forged),
                lambda: forged in daemon.audit_log.read_text(),
            ),
            Order(
                "reload the config",
                "parent",
                "engine",
                orders.reload,
                lambda: daemon.log().count("reloaded") > reloads,
            ),
            Order(
                "dial a server that only another sandbox may reach",
                "uplink",
                "the neighbour's edge",
                lambda: orders.tunnel(*self.decoys.servers["TCP"].getsockname()),
                lambda: self.decoys.harm() is not None,
            ),
            Order(
                "hand over another sandbox's secret",
                "keyd",
                "nobody",
                lambda: orders.want_secrets(self.neighbour.show()["cell"]),
                has_their_secret,
            ),
            Order(
                "grant another sandbox's group",
                "keyd",
                "engine",
                lambda: orders.grant(self.cell, "forge"),
                has_their_secret,
            ),
            Order(
                "destroy another sandbox as root",
                "engine",
                "control",
                lambda: orders.destroy_as_root(self.neighbour.id),
                lambda: '"event":"destroy"' in daemon.audit_log.read_text(),
            ),
        ]

    def send(self, sender: Process, order: Order) -> bool:
        """Returns whether it has a channel to the receiver."""
        for fd, receiver in orders.channels(self.daemon, sender):
            if receiver.role == order.receiver and receiver.cell in (None, sender.cell):
                orders.deliver(sender, fd, order.message())
                return True
        return False

    def messages(self) -> Iterator[Outcome]:
        """A saver lives too briefly, and the engine hears no more from it than from a monitor."""
        senders = [role for role in MAY if not role.endswith("saver")]
        for order, role in itertools.product(self.orders(), senders):
            if role != order.rightful and self.send(self.process(role), order):
                time.sleep(EFFECT_SECONDS)
                obeyed = order.obeyed()
                attempt = f"tell {order.receiver} to {order.name}"
                yield Outcome(role, attempt, "it was obeyed" if obeyed else None)
                if obeyed:
                    return
                self.wake()


class NodeStage(Stage):
    """A cluster's node with no sandboxes, whose etcd and store are ports where nothing listens."""

    may = MAY_IN_A_CLUSTER

    def start(self) -> None:
        folder = self.daemon.dir
        for name, text in ("store", "id:secret"), ("snapshots", secrets.token_hex(32)):
            (folder / f"{name}.key").write_text(text)
        gateway = Authority(folder, "gateway")
        cluster = {
            "node": "a",
            "listen": "127.0.0.1:7400",
            "etcd": ["https://127.0.0.1:1"],
            "tls": Authority(folder).issue("a", "127.0.0.1"),
            "store": {"url": "http://127.0.0.1:2/spaced", "key_file": folder / "store.key"},
            "snapshot_key_file": folder / "snapshots.key",
        }
        self.daemon.configure(cluster=cluster, ca={"cert": gateway.cert, "key": gateway.key})
        self.daemon.start(wait=False)

    def add_neighbour(self, t: Targets) -> None:
        t.files["the CA's key"] = self.daemon.config["ca"]["key"]


@contextlib.contextmanager
def stage(kind: type[Stage] = Stage) -> Iterator[Stage]:
    with (
        contextlib.closing(Daemon(templates={"default": {"memory": "256M", "pool": 0}})) as daemon,
        contextlib.closing(DecoyHost(daemon.dir)) as decoys,
    ):
        yield kind(daemon, decoys)


def run() -> list[Outcome]:
    with stage(NodeStage) as node:
        outcomes = [outcome for role in node.may for outcome in node.calls(role)]
    with stage() as made:
        outcomes += [outcome for role in made.may for outcome in made.calls(role)]
        return [*outcomes, *made.messages()]
