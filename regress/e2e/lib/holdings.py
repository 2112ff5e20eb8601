"""What a daemon holds, for the checks that nothing leaks."""

import os
from pathlib import Path
from typing import Any

import procfs
from harness import Daemon
from procfs import Process

# The host's, which vanish here too if someone removes what they are mounted on.
INHERITED_MOUNTS = set(Path("/proc/self/mountinfo").read_text().splitlines())


def mounts(process: Process) -> set[str]:
    return set((process.dir / "mountinfo").read_text().splitlines()) - INHERITED_MOUNTS


def holdings(daemon: Daemon) -> dict[str, Any]:
    """All that a daemon with no pool and no sandbox has.

    A namespace lives by a process, a descriptor or a mount, so these cover it.
    """
    ours = [daemon.parent_process(), *daemon.processes()]
    pids = {process.pid for process in ours}
    return {
        "processes": set(ours),
        "children": {pid for pid, status in procfs.statuses() if int(status["PPid"]) in pids},
        "descriptors": {p.role: sorted(p.descriptors().values()) for p in ours},
        "namespaces": {p.role: (p.namespace("net"), p.namespace("mnt")) for p in ours},
        "mounts": {p.role: mounts(p) for p in ours},
        "cgroups": {folder for top in daemon.cgroups() for folder, _, _ in os.walk(top)},
        "files": {
            Path(folder, name)
            for folder, folders, files in os.walk(daemon.dir)
            for name in folders + files
        },
    }
