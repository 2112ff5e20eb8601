"""What each process may touch, as the kernel reports it and enforces it."""

import errno
import os
import re
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import DRIVER, FIRECRACKER, LIBEXEC, UID_BLOCK, wait_for
from procfs import DAEMON_ROLES, Process, fields
from ptrace import caught_saver, traced

pytestmark = pytest.mark.once

CHOWN, DAC_OVERRIDE, KILL, SETGID, SETUID = (1 << n for n in (0, 1, 5, 6, 7))
NET_ADMIN, SYS_CHROOT, SYS_ADMIN, MKNOD = (1 << n for n in (12, 18, 21, 27))

# With these arguments no call here does anything.
SYS_GETPID = (39,)
SYS_CHROOT_NOWHERE = (161, 0)
SYS_OF_THE_OTHER_VMM = (110,) if DRIVER == "firecracker" else (27, 0, 0, 0)  # getppid, mincore

SYS_TCP_SOCKET = (41, 2, 1, 0)

# Of an event loop.
LOOP = r"UNIX-STREAM|pipe|\[eventpoll\]|\[timerfd\]"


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
    "vmm": Allowed(
        r"image|disk|state|console|dev(/kvm)?|usr(/(bin|lib|share))?|usr/bin/qemu-system-x86_64"
        r"|lib|lib64(/.*)?|(usr/)?lib/x86_64-linux-gnu(/.*)?|usr/share/(qemu|seabios)(/.*)?",
        r"UNIX-STREAM|\[(eventfd|signalfd|eventpoll)\]|kvm-.*|/dev/(net/tun|kvm)"
        r"|/(image|disk|console)|STATE/cells/CELL/\w+/console|STATE/engine/snapshots/\w+/memory",
    ),
}
if DRIVER == "firecracker":
    PROGRAM = Path(FIRECRACKER).resolve()
    TABLE["vmm"] = Allowed(
        r"image|disk|state|memory|saved(/(memory|state))?|dev(/(kvm|net|net/tun))?|"
        + "|".join(re.escape(str(path)[1:]) for path in (PROGRAM, *PROGRAM.parents)),
        r"UNIX-STREAM|\[(eventfd|timerfd|eventpoll)\]|kvm-.*|/dev/(net/tun|kvm)"
        r"|/(image|disk|saved/memory)|STATE/cells/CELL/\w+/console",
    )


@pytest.fixture(scope="module")
def confined_daemon(module_daemon):
    return module_daemon()


@pytest.fixture
def daemon(confined_daemon, borrow):
    """With a sandbox that is running a command, and a standby."""
    borrow(confined_daemon, may_restart=True).create().spawn("sleep 1000")
    confined_daemon.settle()
    wait_for(lambda: len(confined_daemon.processes()) == len(DAEMON_ROLES) + 8, "two whole cells")
    return confined_daemon


def filters(process):
    return int(process.status()["Seccomp_filters"])


def check_identity(daemon, process):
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


def check_root(process):
    if (pattern := TABLE[process.role].root) is None:
        return
    root = process.dir / "root"
    assert not root.samefile("/"), process
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            assert re.fullmatch(pattern, str(path.relative_to(root))), (process, path)
    # The working directory is a way out of a root unless it lies within.
    assert (process.dir / "cwd").samefile(root), process


def describe(daemon, process, fd, target):
    if target.startswith("socket:"):
        return os.getxattr(process.dir / f"fd/{fd}", "system.sockprotoname").decode().rstrip("\0")
    for name, path in (
        ("STATE", daemon.state_dir),
        ("AUDIT_LOG", daemon.audit_log),
        ("LOG", daemon.log_file),
    ):
        target = target.replace(str(path), name)
    return re.sub(r"^anon_inode:|:\[\d+\]$", "", target)


def check_descriptors(daemon, process):
    pattern = TABLE[process.role].descriptors.replace("CELL", str(process.cell))
    standard = "/dev/null|LOG" if process.cell is None else "/dev/null|pipe"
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


def test_every_process_is_in_the_table(daemon):
    """Found by descent as well as by uid, so that none can hide by staying root."""
    known = {process.pid: process for process in daemon.processes()}
    family, queue = set(), [daemon.parent.pid]
    while queue:
        family |= set(children := Process(queue.pop(), "").children())
        queue += children
    assert family == known.keys()
    assert {process.role for process in known.values()} == TABLE.keys() - {"saver"}
    assert len({process.status()["Uid"] for process in known.values()}) == len(known)
    for process in known.values():
        if process.role != "vmm":
            assert (process.dir / "exe").samefile(LIBEXEC / f"spaced-{process.role}")


@pytest.mark.parametrize("role", [role for role in TABLE if role != "saver"])
def test_process_holds_no_more_than_the_table_says(daemon, role):
    assert daemon.processes(role)
    for process in daemon.processes(role):
        check_identity(daemon, process)
        check_root(process)
        check_descriptors(daemon, process)


def test_saver_is_confined(daemon):
    with caught_saver(daemon) as saver:
        check_identity(daemon, saver.process)
        check_root(saver.process)
        check_descriptors(daemon, saver.process)
        assert filters(saver.process) > filters(daemon.process("vmmd"))
        assert saver.process.namespace("net") != os.readlink("/proc/self/ns/net")
        assert saver.attempt(*SYS_GETPID) > 0
        assert saver.attempt(*SYS_CHROOT_NOWHERE) is signal.SIGSYS


def test_only_vmmd_and_uplinks_are_on_the_hosts_network_and_cells_share_none(daemon):
    host, users = os.readlink("/proc/self/ns/net"), {}
    for process in daemon.processes():
        users.setdefault(process.namespace("net"), []).append(process)
    assert {process.role for process in users.pop(host, [])} == {"vmmd", "uplink"}
    for group in users.values():
        assert len({process.cell for process in group}) == 1, group
    for monitor in daemon.processes("monitor"):
        for role in "vmm", "edge":
            assert monitor.namespace("net") == daemon.process(role, monitor.cell).namespace("net")


def test_only_control_and_the_parent_hold_the_control_socket(daemon):
    rows = map(str.split, Path("/proc/self/net/unix").read_text().splitlines())
    sockets = {f"socket:[{row[6]}]" for row in rows if row[-1] == str(daemon.socket)}
    holders = {p.role for p in daemon.processes() if sockets & set(p.descriptors().values())}
    assert holders == {"control"}


def test_vmm_can_write_only_its_own_files(daemon):
    for vmm in daemon.processes("vmm"):
        root, writable = vmm.dir / "root", set()
        assert vmm.namespace("mnt") != os.readlink("/proc/self/ns/mnt")
        for folder, folders, files in os.walk(root):
            for path in (Path(folder, name) for name in folders + files):
                if not path.is_symlink() and not os.statvfs(path).f_flag & os.ST_RDONLY:
                    writable.add(path.stat().st_ino)
        own = (daemon.state_dir / f"cells/{vmm.cell}").rglob("*")
        assert set() < writable <= {path.stat().st_ino for path in own}
        assert os.statvfs(root).f_flag & os.ST_RDONLY


def test_cell_is_limited_by_its_cgroup(daemon):
    (sandbox,) = daemon.json("list")

    def setting(*names):
        files = (top / str(sandbox["cell"]) / name for top in daemon.cgroups() for name in names)
        return next(file for file in files if file.exists()).read_text().split()

    assert sandbox["memory"] < int(setting("memory.max", "memory.limit_in_bytes")[0]) < 1 << 30
    assert int(setting("pids.max")[0]) < 1000
    assert 0 < int(setting("cpu.max", "cpu.cfs_quota_us")[0]) <= 200_000
    for role in "vmm", "monitor", "edge", "uplink":
        assert str(daemon.process(role, sandbox["cell"]).pid) in setting("cgroup.procs")


def test_cells_processes_have_narrowed_vmmds_filter(daemon):
    vmmd = daemon.process("vmmd")
    assert filters(vmmd) == filters(Process(daemon.parent.pid, "parent")) + 1
    for process in (p for p in daemon.processes() if p.cell is not None):
        assert all(int(thread["Seccomp_filters"]) > filters(vmmd) for thread in process.threads())

    with traced(vmmd) as tracee:
        assert tracee.attempt(*SYS_CHROOT_NOWHERE) == -errno.EFAULT
    for role in "monitor", "uplink":
        with traced(daemon.processes(role)[0]) as tracee:
            assert tracee.attempt(*SYS_GETPID) > 0
            assert tracee.attempt(*SYS_CHROOT_NOWHERE) is signal.SIGSYS
    assert vmmd.alive()


@pytest.mark.parametrize("role", ["edge", "keyd"])
def test_what_must_not_reach_the_network_cannot_make_a_socket(daemon, role):
    with traced(daemon.processes(role)[0]) as tracee:
        assert tracee.attempt(*SYS_TCP_SOCKET) is signal.SIGSYS
    wait_for(daemon.answers, "the daemon to answer")


@pytest.mark.parametrize("role", DAEMON_ROLES)
def test_call_outside_its_list_kills(daemon, role):
    process = daemon.process(role)
    with traced(process) as tracee:
        assert tracee.attempt(*SYS_GETPID) == process.pid
        call = SYS_OF_THE_OTHER_VMM if role == "vmmd" else SYS_CHROOT_NOWHERE
        assert tracee.attempt(*call) is signal.SIGSYS
    wait_for(lambda: f"{role} died: Bad system call" in daemon.log(), "the parent to notice")
    wait_for(daemon.answers, "the daemon to answer")
