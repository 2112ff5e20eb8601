"""What a daemon holds, in a form that outlasts its restarts."""

import contextlib
import re
from collections import Counter
from dataclasses import dataclass

from harness import Daemon, wait_for
from holdings import holdings
from procfs import PASSING_ROLES, Process

# These keep connections to other hosts for as long as they like.
DIALERS = ("cluster", "courier")


@dataclass
class Inventory:
    things: Counter[str]

    @classmethod
    def take(cls, daemon: Daemon) -> "Inventory":
        while True:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                held = holdings(daemon)
                break
        things = [f"the process {process.role}" for process in held["processes"]]
        things += ["a child" for _ in held["children"]]
        things += [f"the cgroup {path}" for path in held["cgroups"]]
        things += [f"the file {path.relative_to(daemon.dir)}" for path in held["files"]]
        for role, lines in held["mounts"].items():
            things += [f"{role}'s mount {line.split()[4]}" for line in lines]
        for role, targets in held["descriptors"].items():
            things += [f"{role}'s descriptor {target}" for target in targets if role not in DIALERS]
        return cls(Counter(re.sub(r"\b[0-9a-f]*\d[0-9a-f]*\b", "N", thing) for thing in things))

    @classmethod
    def at_rest(cls, daemon: Daemon) -> "Inventory":
        def look() -> Inventory | None:
            first = cls.take(daemon)
            is_busy = any(p.cell is not None or p.role in PASSING_ROLES for p in daemon.processes())
            is_busy |= any(daemon.state_dir.glob("cells/*"))
            return first if not is_busy and first == cls.take(daemon) else None

        return wait_for(look, "the daemon to be at rest")

    def beyond(self, other: "Inventory") -> list[str]:
        return sorted((self.things - other.things).elements())


def orphans(daemon: Daemon, processes: list[Process]) -> list[str]:
    """What belongs to a cell that has no VM.  That is right only while it starts or ends."""
    cells = {process.cell for process in processes if process.role == "vmm"} | {None}
    folders = daemon.state_dir.glob("cells/*")
    return [f"the {p.role} of cell {p.cell}" for p in processes if p.cell not in cells] + [
        f"the folder of cell {folder.name}" for folder in folders if int(folder.name) not in cells
    ]
