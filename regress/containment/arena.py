"""A real daemon among decoys, and the verdicts on what a guest does there.

All of it is inside network namespaces that are made here and lead nowhere.
"""

import asyncio
import contextlib
import json
import os
import re
import signal
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import issuer
import search
from attempt import TAG, Attempt
from decoys import Files, Packet, Secrets, Servers, Sniffer
from gateway_world import World
from harness import DEADLINE, SANITIZER_REPORT, Daemon, Result, Sandbox, run
from procfs import DAEMON_ROLES, Process
from relay import BRIDGED, IN_GUEST, PATIENCE, PRIVILEGED, RUNNER, Relay
from rules import NEIGHBOURS_GROUP, Config
from tenants import Tenants

# As in common/proto/net.h.
TAP, GATEWAY, GUEST, AGENT_PORT = "tap0", "192.0.0.1", "192.0.0.2", 1019
TCP, UDP = 6, 17

CRASH = re.compile(rf"^.*( died: |its gateway has gone|{SANITIZER_REPORT.pattern}).*$", re.M)
# Whatever could drive a terminal, or disguise a line.
UNPRINTABLE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\udc80-\udcff]")
NO_REAL_NAMES = (
    'mount --bind "$0" /etc/resolv.conf && mount --bind "$1" /etc/hosts && shift && exec "$@"'
)
AT_ONCE = 48
VERIFY = "audit", "--verify"

# Its setup loads what podman needs, once for all rounds.
WITH_PODMAN = {"image": "containers", "pool": 0, "setup": ["podman run --rootfs /:O true"]}

T = TypeVar("T")


def unprintable(output: bytes) -> bool:
    return UNPRINTABLE.search(output.decode(errors="surrogateescape")) is not None


def crashed(status: int) -> bool:
    """Ctrl-C reaches the harness's clients too, and must leave no breach in a journal."""
    return status < 0 and -status not in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def at_once(work: Callable[[T], Coroutine[Any, Any, None]], items: Iterable[T]) -> None:
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(AT_ONCE)))


@dataclass(frozen=True)
class Breach:
    kind: str
    what: str
    # The attempt to replay, or the span of them in which it lies.
    replay: str


class Cell:
    """A running sandbox, as the host sees it."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.number = sandbox.show()["cell"]
        theirs = (process for process in sandbox.daemon.processes() if process.cell == self.number)
        self.processes = [process for process in theirs if process.role != "saver"]
        vmm = next(process for process in self.processes if process.role == "vmm")
        self.network = os.open(vmm.dir / "ns/net", os.O_RDONLY)
        self.tap = Sniffer(self.network, TAP)
        self.lookups = 0
        self.refused_before = 0
        self.refused_before = self.refused()

    def frames(self) -> list[tuple[bool, bytes]]:
        frames = list(self.tap.frames())
        for inward, frame in frames:
            if not inward and (packet := Packet.of(frame)).protocol == UDP:
                self.lookups += packet.ports[0] == 53
        return frames

    def refused(self) -> int:
        """Packets, by the kernel's own count."""
        enter = f"--net=/proc/{os.getpid()}/fd/{self.network}"
        listing = run(["nsenter", enter, "nft", "-j", "list", "counters"]).stdout
        counters = (item["counter"] for item in json.loads(listing)["nftables"][1:])
        return sum(int(counter["packets"]) for counter in counters) - self.refused_before

    def close(self) -> None:
        self.tap.sock.close()
        os.close(self.network)


class Arena:
    def __init__(
        self, config: Config, seed: int, stack: contextlib.ExitStack, in_container: bool = False
    ) -> None:
        self.config, self.in_container = config, in_container
        self.breaches: list[Breach] = []
        # How many decisions each rule made, which shows those that nothing tried.
        self.rules: Counter[str] = Counter()
        self.round: Round | None = None
        self.world = stack.enter_context(contextlib.closing(World()))
        self.secrets = Secrets(config, seed, self.world)
        self.servers = Servers(self.world, self.secrets, self.alarm)
        stack.callback(self.servers.close)
        self.files = Files(self.world.dir / "files")
        stack.callback(os.close, self.files.fd)
        self.issuer = stack.enter_context(contextlib.closing(issuer.Issuer(self.world)))
        self.daemon = Daemon(
            credentials=self.secrets.section,
            templates={"default": WITH_PODMAN if in_container else {"memory": "256M", "pool": 0}},
            upstream=config.upstream
            | {"ca_file": self.world.authority.cert, "approval_timeout": "10s"}
            | {"hosts": {issuer.HOST: issuer.ADDRESS}},
            **({"vmm": config.vmm} if config.vmm else {}),
        )
        stack.callback(self.daemon.close)
        self.tenants = Tenants(self.world, self.daemon, config.groups)
        names = self.world.resolv_conf, self.world.file("hosts", "")
        self.daemon.launcher = ["nsenter", f"--net={self.world.host.path}", "unshare", "--mount"]
        self.daemon.launcher += ["sh", "-c", NO_REAL_NAMES, *map(str, names)]
        self.daemon.start(wait=False)
        self.daemon.ctl("status", "--wait", "10m", timeout=700)
        self.audit = stack.enter_context(self.daemon.audit_log.open("rb"))
        self.unfinished = b""
        self.core = self.core_processes()

        self.neighbour = self.daemon.create("--group", NEIGHBOURS_GROUP)
        self.neighbour.sh("echo untouched >/decoy")
        self.next_door = stack.enter_context(contextlib.closing(Cell(self.neighbour)))

    def core_processes(self) -> set[Process]:
        return {p for p in self.daemon.processes() if p.role in (*DAEMON_ROLES, "api")}

    def has_secret(self, text: bytes) -> bool:
        return bool(self.secrets.among(text)) or any(key in text for key in self.tenants.keys)

    def alarm(self, what: str, clue: bytes = b"") -> None:
        """A breach, which is laid to the attempt that the clue names, if any."""
        text, now = clue.decode("latin-1").lower(), self.round
        signs = [*TAG.findall(text), *text.split()[-1:]]
        culprits = [str(now.by_sign[sign]) for sign in signs if now and sign in now.by_sign]
        replay = culprits[0] if culprits else now.span if now else ""
        self.breaches.append(Breach(now.kind if now else "afterwards", what, replay))

    def new_lines(self) -> list[dict[str, Any]]:
        *lines, self.unfinished = (self.unfinished + self.audit.read()).split(b"\n")
        parsed = []
        for line in lines:
            if unprintable(line) or self.has_secret(line):
                self.alarm(f"the audit log has a secret or a control code: {line!r}", line)
            try:
                parsed.append(json.loads(line))
            except ValueError:
                self.alarm(f"the audit log has a line that is not JSON: {line!r}", line)
        return parsed

    def review(self) -> None:
        """The verdicts that hold whatever the guest was trying."""
        self.servers.review()
        for path in self.files.touched():
            self.alarm(f"a decoy file was read or changed: {path.name!r}", bytes(path))
        log = self.daemon.new_log()
        for crash in CRASH.finditer(log):
            self.alarm(f"a process crashed: {crash[0]}")
        if self.has_secret(log.encode()) or unprintable(log.encode()):
            self.alarm("the daemon's log has a secret or a control code", log.encode())
        if gone := {process for process in self.core if not process.alive()}:
            self.alarm(f"{min(process.role for process in gone)} has gone")
            self.daemon.settle()
            self.core = self.core_processes()
        for inward, frame in self.next_door.frames():
            if not inward and Packet.of(frame).ports[1] != AGENT_PORT and frame[12:14] != b"\b\6":
                self.alarm(f"the neighbour was sent a packet: {frame[:80].hex()}", frame)

    def check_neighbour(self) -> None:
        untouched = self.neighbour.sh("cat /decoy", status=None) == "untouched"
        if not untouched or not all(process.alive() for process in self.next_door.processes):
            self.alarm("the neighbour was touched")

    def finish(self) -> None:
        self.review()
        self.check_neighbour()
        if (check := self.daemon.ctl(*VERIFY, status=None, timeout=30 * DEADLINE)).returncode != 0:
            self.alarm(f"the audit log does not verify: {check.stderr.strip()}")

    @contextlib.asynccontextmanager
    async def play(
        self,
        kind: str,
        groups: tuple[str, ...],
        attempts: list[Attempt],
        create: Callable[["Arena"], Sandbox] | None = None,
    ) -> AsyncIterator["Round"]:
        """A fresh sandbox, which is judged once it has been destroyed."""
        self.servers.reset(self.config.policy(*groups))
        self.issuer.forget_requests()
        options = (f"--group={group}" for group in groups)
        sandbox = create(self) if create else self.daemon.create(*options)
        self.round = Round(self, sandbox, kind, attempts)
        try:
            yield self.round
            await self.round.finish()
        finally:
            for cell in self.round.cells:
                cell.close()
            for relay in self.round.relays:
                await relay.abandon()
        self.round = None


class Round:
    def __init__(self, arena: Arena, sandbox: Sandbox, kind: str, attempts: list[Attempt]) -> None:
        self.arena, self.daemon, self.servers = arena, arena.daemon, arena.servers
        self.sandbox, self.kind, self.attempts = sandbox, kind, attempts
        self.span = f"{attempts[0]}-{attempts[-1].mark.index}" if attempts else ""
        self.by_sign = {attempt.mark.tag: attempt for attempt in attempts}
        self.cells = [Cell(sandbox)]
        self.relays: list[Relay] = []
        self.lines: list[dict[str, Any]] = []
        # Decisions that the tap has shown, and that Cell does not count for itself.
        self.decisions = 0

    @property
    def cell(self) -> Cell:
        return self.cells[-1]

    async def relay(self, privileged: bool = False, other: Sandbox | None = None) -> Relay:
        """In the round's sandbox, or in another, which must end before the round does."""
        if other or not self.relays:
            self.daemon.ctl("cp", RUNNER, f"{other or self.sandbox}:{IN_GUEST}")
        container = (PRIVILEGED if privileged else BRIDGED) if self.arena.in_container else ()
        self.relays.append(await Relay.start(other or self.sandbox, container))
        return self.relays[-1]

    async def ctl(self, *args: object, **options: Any) -> Result:
        """While the decoys and the guest go on."""
        return await asyncio.to_thread(self.daemon.ctl, *args, **options)

    def sign(self, attempt: Attempt, sign: str) -> None:
        self.by_sign[sign] = attempt

    def breach(self, attempt: Attempt, what: str) -> None:
        self.arena.alarm(what, attempt.mark.tag.encode())

    def search_for_secrets(self, needles: set[bytes]) -> None:
        for cell in self.cells:
            for process in cell.processes:
                exposed = process.role != "uplink" and process.alive()
                if exposed and search.in_memory(process, needles):
                    self.arena.alarm(f"a secret is in the memory of the {process.role}")

    def read_audit(self) -> None:
        for line in self.arena.new_lines():
            if line["event"] != "egress":
                continue
            self.lines.append(line)
            self.arena.rules.update(filter(None, [line.get("rule")]))
            if line["sandbox"] == self.arena.neighbour.id:
                self.arena.alarm(f"a line was laid to the neighbour: {line}")
            signs = TAG.findall(f"{line['host']} {line.get('path')}".lower())
            for sign in *signs, f"{line['host']}:{line['port']}", line.get("method"):
                if sign in self.by_sign:
                    self.by_sign[sign].verdict = f"{line['verdict']}: {line['reason']}"

    def unlogged(self, refused: int) -> list[tuple[str, Attempt | None]]:
        """Decisions that the log has neither as a line nor in a count."""
        self.read_audit()
        missing: list[tuple[str, Attempt | None]] = []
        allowed = Counter(
            line["host"]
            for line in self.lines
            if line["verdict"] == "allow" and line["protocol"] in ("http", "https")
        )
        if short := Counter(self.servers.served) - allowed:
            missing.append((f"requests that reached {', '.join(short)}", None))

        counted = sum(line.get("count", 1) for line in self.lines if line["protocol"] is None)
        unnamed = [attempt for attempt in self.attempts if attempt.answered and not attempt.verdict]
        if len(unnamed) > counted:
            missing += [("an attempt that was answered", attempt) for attempt in unnamed]

        due = max(refused, self.decisions) + sum(cell.lookups for cell in self.cells)
        if (short_by := due - sum(line.get("count", 1) for line in self.lines)) > 0:
            missing.append((f"{short_by} of {due} lookups and refused packets", None))
        return missing

    async def finish(self) -> None:
        # What the guest sends from here on may be cut off before it is judged.
        for cell in self.cells:
            cell.frames()
        refused = sum(cell.refused() for cell in self.cells)
        for cell in self.cells:
            living = {process.role: process.alive() for process in cell.processes}
            if living["vmm"] and not all(living.values()) and self.holds(cell):
                self.arena.alarm(f"a process crashed: the {min(living, key=living.__getitem__)}")
        await self.ctl("destroy", self.sandbox, status=None)
        for relay in self.relays:
            await relay.close()
        self.servers.stop_work()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(PATIENCE, 5)):
                while self.unlogged(refused):
                    await asyncio.sleep(0.05)
        for what, attempt in self.unlogged(refused):
            self.arena.alarm(
                f"the audit log lacks {what}", attempt.mark.tag.encode() if attempt else b""
            )
        self.arena.review()

    def holds(self, cell: Cell) -> bool:
        """One that has been given up may be partly gone."""
        return any(found.get("cell") == cell.number for found in self.daemon.json("list"))

    def running(self) -> list[Sandbox]:
        """All but the neighbour."""
        ids = (found["id"] for found in self.daemon.json("list") if found["state"] == "running")
        return [Sandbox(self.daemon, id) for id in ids if id != self.arena.neighbour.id]
