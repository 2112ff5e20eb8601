"""What /proc says about a daemon's processes."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# As in common/confine/uids.h.
DAEMON_ROLES = ("control", "engine", "audit", "netd", "vmmd", "keyd")
CELL_ROLES = ("vmm", "monitor", "saver", "edge", "uplink", "bridge", "drive", "pager")
VM_ROLES = {"vmm", "drive", "pager"}  # which outlive the daemon
PASSING_ROLES = {"launching", "saver"}  # which come and go even while the daemon is settled
UIDS_PER_DAEMON, UIDS_PER_CELL = 16, 8


def fields(path: Path) -> dict[str, str]:
    """A file of "Name: value" lines."""
    pairs = (line.partition(":") for line in path.read_text().splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


@dataclass(frozen=True)
class Process:
    pid: int
    role: str
    cell: int | None = None

    @property
    def dir(self) -> Path:
        return Path(f"/proc/{self.pid}")

    def status(self) -> dict[str, str]:
        return fields(self.dir / "status")

    def threads(self) -> Iterator[dict[str, str]]:
        """Each thread's status: credentials and filters are a thread's own."""
        for task in (self.dir / "task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                yield fields(task / "status")

    def alive(self) -> bool:
        try:
            return self.status()["State"][0] not in "ZX"
        except (FileNotFoundError, ProcessLookupError):
            return False

    def argv(self) -> list[str]:
        return (self.dir / "cmdline").read_text().split("\0")[:-1]

    def namespace(self, kind: str) -> str:
        return os.readlink(self.dir / "ns" / kind)

    def descriptors(self) -> dict[int, str]:
        found = {}
        for link in (self.dir / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found[int(link.name)] = os.readlink(link)
        return found

    def memory(self, *names: str) -> int:
        """The sum of these lines of smaps_rollup, in bytes."""
        rollup = fields(self.dir / "smaps_rollup")
        return sum(int(rollup[name].split()[0]) << 10 for name in names)

    def peak_memory(self) -> int:
        return int(self.status()["VmHWM"].split()[0]) << 10

    def cpu_seconds(self) -> float:
        tasks = (self.dir / "task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    def children(self) -> list[int]:
        return [pid for pid, status in statuses() if int(status["PPid"]) == self.pid]


def statuses() -> Iterator[tuple[int, dict[str, str]]]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            yield int(name), fields(Path("/proc", name, "status"))


def identify(pid: int, offset: int) -> Process:
    """Name a process by its uid's place in the block."""
    cell, roles = (
        None,
        dict(
            enumerate(
                [*DAEMON_ROLES, "api", "cluster", "courier", "courier", "saver", "token", "bridge"]
            )
        ),
    )
    if offset >= UIDS_PER_DAEMON:
        cell, offset = divmod(offset - UIDS_PER_DAEMON, UIDS_PER_CELL)
        roles = dict(enumerate(CELL_ROLES))
    return Process(pid, roles.get(offset, "unknown"), cell)


def processes(block: range) -> Iterator[Process]:
    """The living processes whose uid is in a daemon's block.

    A fork of vmmd with no uid of its own has the role "launching".  It may be about to take one,
    or be syncing or removing files.
    """
    living = {pid: status for pid, status in statuses() if status["State"][0] not in "ZX"}
    uids = {pid: int(status["Uid"].split()[0]) for pid, status in living.items()}
    for pid, uid in uids.items():
        if uid in block:
            process = identify(pid, uid - block.start)
            forked = process.role == "vmmd" and uids.get(int(living[pid]["PPid"])) == uid
            yield Process(pid, "launching") if forked else process
