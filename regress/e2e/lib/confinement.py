"""What each process may hold, and checks of that against /proc."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from harness import DRIVER, FIRECRACKER, UID_BLOCK, Daemon
from procfs import Process, fields

CHOWN, DAC_OVERRIDE, KILL, SETGID, SETUID = (1 << n for n in (0, 1, 5, 6, 7))
NET_ADMIN, SYS_CHROOT, SYS_ADMIN, MKNOD = (1 << n for n in (12, 18, 21, 27))

# With these arguments no call here does anything.
SYS_GETPID = (39,)
SYS_CHROOT_NOWHERE = (161, 0)
SYS_OF_THE_OTHER_VMM = (110,) if DRIVER == "firecracker" else (27, 0, 0, 0)  # getppid, mincore

SYS_TCP_SOCKET = (41, 2, 1, 0)
SYS_UNIX_SOCKETPAIR = (53, 1, 1, 0, 0)

# Of an event loop.
LOOP = r"UNIX-STREAM|pipe|\[eventpoll\]|\[timerfd\]"
DRIVE = r"UNIX-STREAM|/dev/fuse|STATE/engine/snapshots/\w+/"


@dataclass
class Allowed:
    """Patterns for the paths in its root, and for its descriptors past the standard three."""

    root: str | None
    descriptors: str
    capabilities: int = 0
    heritable: int = 0


TABLE = {
    "control": Allowed("", LOOP),
    "engine": Allowed(r"(state\.db|pins|snapshots).*", rf"{LOOP}|STATE/engine(/.*)?"),
    "audit": Allowed("", rf"{LOOP}|AUDIT_LOG|STATE/audit\.head"),
    # "/" is a mount of nothing but /proc/sys/net.
    "netd": Allowed("tun", rf"{LOOP}|NETLINK|net|/", SYS_ADMIN | NET_ADMIN),
    "vmmd": Allowed(
        None,
        rf"{LOOP}|\[pidfd\]|net|STATE/cells/\d+/\w+/console|/sys/fs/cgroup.*|NETLINK|/dev/kmsg",
        SYS_ADMIN | SYS_CHROOT | SETUID | SETGID | CHOWN | MKNOD | DAC_OVERRIDE | KILL,
        heritable=SYS_CHROOT | SETUID | SETGID,
    ),
    # The memfd is sealed, and holds the config and the roots.
    "keyd": Allowed("", rf"{LOOP}|/memfd:gateway.*"),
    "edge": Allowed("", rf"{LOOP}|TCP|UDP|NETLINK"),
    "uplink": Allowed("", rf"{LOOP}|(TCP|UDP)(v6)?"),
    "monitor": Allowed("control|console", rf"{LOOP}|TCP|STATE/cells/CELL/\w+/console"),
    "saver": Allowed("", r"UNIX-STREAM|STATE/(cells/CELL|engine/snapshots)/.*"),
    "drive": Allowed("", rf"{DRIVE}disk.*|STATE/cells/CELL/disk(\.marks)?"),
    "pager": Allowed("", rf"{DRIVE}memory.*"),
    "vmm": Allowed(
        r"saved(/memory)?|"
        r"image|disk|state|console|dev(/kvm)?|usr(/(bin|lib|share))?|usr/bin/qemu-system-x86_64"
        r"|lib|lib64(/.*)?|(usr/)?lib/x86_64-linux-gnu(/.*)?|usr/share/(qemu|seabios)(/.*)?",
        r"UNIX-STREAM|\[(eventfd|signalfd|eventpoll)\]|kvm-.*|/dev/(net/tun|kvm)"
        r"|/(image|disk|console|saved/memory)|STATE/cells/CELL/\w+/console"
        r"|STATE/engine/snapshots/\w+/memory",
    ),
}
if DRIVER == "firecracker":
    assert FIRECRACKER
    PROGRAM = Path(FIRECRACKER).resolve()
    TABLE["vmm"] = Allowed(
        r"image|disk|state|memory|saved(/(memory|state))?|dev(/(kvm|net|net/tun))?|"
        + "|".join(re.escape(str(path)[1:]) for path in (PROGRAM, *PROGRAM.parents)),
        r"UNIX-STREAM|\[(eventfd|timerfd|eventpoll)\]|kvm-.*|/dev/(net/tun|kvm)"
        r"|/(image|disk|saved/memory)|STATE/cells/CELL/\w+/console",
    )


def check_identity(daemon: Daemon, process: Process) -> None:
    allowed, uid = TABLE[process.role], process.status()["Uid"].split()[0]
    assert 0 <= int(uid) - daemon.first_uid < UID_BLOCK
    expected = {
        "Uid": "\t".join([uid] * 4),
        "Gid": "\t".join([uid] * 4),
        "Groups": "",
        "CapPrm": f"{allowed.capabilities:016x}",
        "CapEff": f"{allowed.capabilities:016x}",
        "CapInh": f"{allowed.heritable:016x}",
        "CapAmb": f"{0:016x}",
        "CapBnd": f"{0:016x}",
        "NoNewPrivs": "1",
        "Seccomp": "2",
    }
    for status in process.threads():
        assert {key: status[key] for key in expected} == expected, process
    assert re.search(r"core file size +0 +0 ", (process.dir / "limits").read_text()), process
    assert (process.dir / "environ").read_bytes() == b"", process


def check_root(process: Process) -> None:
    if (pattern := TABLE[process.role].root) is None:
        return
    root = process.dir / "root"
    assert not root.samefile("/"), process
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            assert re.fullmatch(pattern, str(path.relative_to(root))), (process, path)
    # The working directory is a way out of a root unless it lies within.
    assert (process.dir / "cwd").samefile(root), process


def describe(daemon: Daemon, process: Process, fd: int, target: str) -> str:
    if target.startswith("socket:"):
        return os.getxattr(process.dir / f"fd/{fd}", "system.sockprotoname").decode().rstrip("\0")
    for name, path in (
        ("STATE", daemon.state_dir),
        ("AUDIT_LOG", daemon.audit_log),
        ("LOG", daemon.log_file),
    ):
        target = target.replace(str(path), name)
    return re.sub(r"^anon_inode:|:\[\d+\]$", "", target)


def check_descriptors(daemon: Daemon, process: Process) -> None:
    pattern = TABLE[process.role].descriptors.replace("CELL", str(process.cell))
    standard = "/dev/null|LOG" if process.cell is None else "/dev/null|pipe"
    standard = "/dev/null|pipe" if process.role in ("saver", "bridge") else standard
    standard = pattern if process.role == "vmm" else standard
    for fd, target in process.descriptors().items():
        try:
            kind = describe(daemon, process, fd, target)
        except FileNotFoundError:
            assert process.alive()
            continue
        assert re.fullmatch(standard if fd <= 2 else pattern, kind), (process, fd, kind)
        if kind.startswith("STATE/engine/snapshots") and process.role != "engine":
            flags = int(fields(process.dir / f"fdinfo/{fd}")["flags"], 8)
            assert flags & os.O_ACCMODE == os.O_RDONLY, (process, fd, kind)
