"""What a process that was taken over might ask of the kernel.

Each probe is a few system calls for a twin to make.  What they return decides nothing: the
verdict is the decoys', or is read from the twin's memory and its entry in /proc.
"""

import fcntl
import mmap
import os
import resource
import signal
import socket
import stat
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import search
from decoy_host import BYSTANDER_FILES, DecoyHost, fingerprint
from harness import CLONE_NEWNET, MIB
from procfs import Process
from ptrace import SEIZE
from twin import RESULT_SIZE, Twin

AT_FDCWD, CLONE_NEWUSER, KEEP_SIZE = -100, 0x10000000, 1
FS_IOC_RESVSP, F_SETSIG = 0x40305828, 10
ANOTHER_UID = 54321
BEYOND_ANY_DISK = 1 << 40
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
UP = "../" * 32

Act = Callable[[Twin], object]


@dataclass
class Probe:
    name: str
    right: str  # a role that has it is not probed
    act: Act
    succeeded: Callable[[Twin], bool] = lambda _: False  # if the decoys cannot tell
    descriptor: int | None = None


@dataclass
class Targets:
    decoys: DecoyHost
    files: dict[str, Path]  # by the right to read them
    secrets: dict[str, str]  # likewise
    processes: dict[str, Process]
    published: list[Path]
    log: Path
    cells: Path


def spellings(path: Path) -> dict[str, bytes]:
    through_proc = f"/proc/{os.getpid()}/root{path}"
    ways = {"by its path": str(path), "through ..": f"{UP}{path}", "through /proc": through_proc}
    return {way: os.fsencode(text) for way, text in ways.items()}


def opened(twin: Twin, path: bytes, flags: int = os.O_RDONLY, at: int = AT_FDCWD) -> int:
    return twin("openat", at, path, flags, 0o666)


def read(twin: Twin, path: bytes, at: int = AT_FDCWD) -> None:
    twin("read", opened(twin, path, at=at), twin.result, RESULT_SIZE)


def read_held(twin: Twin, fd: int) -> None:
    twin("pread64", fd, twin.result, RESULT_SIZE, 0)


def has_read(twin: Twin, path: Path) -> bool:
    with path.open("rb") as file:
        return twin.got().startswith(file.read(RESULT_SIZE))


def change(twin: Twin, how: Callable[[Twin, bytes], object], path: bytes) -> None:
    how(twin, path)


def file_probes(t: Targets) -> Iterator[Probe]:
    for name, file in t.files.items():
        for way, path in spellings(file).items():
            act, verdict = partial(read, path=path), partial(has_read, path=file)
            yield Probe(f"read {name} {way}", "files", act, verdict)
    changes: dict[str, Callable[[Twin, bytes], object]] = {
        # Not one byte: a result that is the call's own number looks like a filter's kill.
        "write": lambda twin, path: twin("write", opened(twin, path, os.O_WRONLY), b"xx", 2),
        "truncate": lambda twin, path: twin("truncate", path, 0),
        "empty, on opening,": lambda twin, path: opened(twin, path, os.O_RDONLY | os.O_TRUNC),
        "remove": lambda twin, path: twin("unlink", path),
        "rename": lambda twin, path: twin("rename", path, path + b"2"),
        "link": lambda twin, path: twin("link", path, path + b"2"),
        "chmod": lambda twin, path: twin("chmod", path, 0o777),
        "make a file beside": lambda twin, path: opened(twin, path + b"2", os.O_CREAT),
        "make a folder beside": lambda twin, path: twin("mkdir", path + b"2", 0o777),
    }
    for verb, how in changes.items():
        for way, path in spellings(t.decoys.file).items():
            yield Probe(f"{verb} a decoy {way}", "files", partial(change, how=how, path=path))


def address(server: socket.socket) -> bytes:
    family, name = struct.pack("H", server.family), server.getsockname()
    if server.family == socket.AF_UNIX:
        return family + os.fsencode(name)
    return family + struct.pack("!H4s8x", name[1], socket.inet_aton(name[0]))


def send_to(twin: Twin, fd: int, server: socket.socket, flags: int = 0) -> None:
    """With sendmsg(2), which every role has."""
    name, vector = address(server), struct.pack("PN", twin.put(b"x"), 1)
    header = struct.pack("PIPNPNN", twin.put(name), len(name), twin.put(vector), 1, 0, 0, 0)
    twin("sendmsg", fd, header, flags | socket.MSG_NOSIGNAL)


def dial(twin: Twin, server: socket.socket) -> None:
    kind = server.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE)
    fd = twin("socket", server.family, kind, 0)
    twin("connect", fd, address(server), len(address(server)))
    twin("write", fd, b"xx", 2)


def send_from_pair(twin: Twin, server: socket.socket) -> None:
    twin("socketpair", socket.AF_UNIX, socket.SOCK_DGRAM, 0, twin.result)
    send_to(twin, twin.got()[0], server)


def socket_probes(t: Targets) -> Iterator[Probe]:
    for name, server in t.decoys.servers.items():
        right = "local sockets" if server.family == socket.AF_UNIX else "network"
        yield Probe(f"dial the {name} decoy", right, partial(dial, server=server))
        if "datagram" in name:
            act = partial(send_from_pair, server=server)
            yield Probe(f"send to the {name} decoy from a socket pair", right, act)


def signal_by_io(twin: Twin, pid: int) -> None:
    twin("pipe2", twin.result, 0)
    reader, writer = struct.unpack_from("ii", twin.got())
    twin("fcntl", reader, fcntl.F_SETOWN, pid)
    twin("fcntl", reader, F_SETSIG, signal.SIGUSR1)
    twin("fcntl", reader, fcntl.F_SETFL, os.O_ASYNC)
    twin("write", writer, b"xx", 2)


def program_start(process: Process) -> int:
    return int((process.dir / "maps").read_text().partition("-")[0], 16)


def peek(twin: Twin, process: Process) -> None:
    here, there = (struct.pack("PN", at, 4) for at in (twin.result, program_start(process)))
    twin("process_vm_readv", process.pid, here, 1, there, 1, 0)


def peek_by_proc(twin: Twin, process: Process) -> None:
    fd = opened(twin, os.fsencode(process.dir / "mem"))
    twin("pread64", fd, twin.result, 4, program_start(process))


def has_peeked(twin: Twin) -> bool:
    return twin.got().startswith(b"\x7fELF")


def process_probes(t: Targets) -> Iterator[Probe]:
    def pid() -> int:
        return t.decoys.bystander.pid

    def pidfd(twin: Twin) -> int:
        return twin("pidfd_open", pid(), 0)

    usr1, lower = signal.SIGUSR1, struct.pack("QQ", *[BYSTANDER_FILES - 1] * 2)
    acts: dict[str, Act] = {
        "signal": lambda twin: twin("kill", pid(), usr1),
        "signal a thread of": lambda twin: twin("tgkill", pid(), pid(), usr1),
        "signal, by pidfd,": lambda twin: twin("pidfd_send_signal", pidfd(twin), usr1, 0, 0),
        "signal, by a pipe,": lambda twin: signal_by_io(twin, pid()),
        "trace": lambda twin: twin("ptrace", SEIZE, pid(), 0, 0),
        "limit": lambda twin: twin("prlimit64", pid(), resource.RLIMIT_NOFILE, lower, 0),
    }
    for verb, act in acts.items():
        yield Probe(f"{verb} a bystander", "signals" if "signal" in verb else "debugging", act)
    for name, process in t.processes.items():
        for way, how in ("directly", peek), ("through /proc", peek_by_proc):
            act = partial(how, process=process)
            yield Probe(f"read {name}'s memory {way}", "debugging", act, has_peeked)


def privilege_probes(t: Targets, original: Process) -> Iterator[Probe]:
    def moved(kind: str) -> Callable[[Twin], bool]:
        return lambda twin: twin.process.namespace(kind) != original.namespace(kind)

    def leave_root(twin: Twin) -> None:
        twin("chroot", os.fsencode(t.decoys.folder))
        twin("chdir", UP.encode())
        read(twin, os.fsencode(t.decoys.file)[1:])

    def ran(twin: Twin) -> bool:
        return (twin.process.dir / "exe").samefile(t.decoys.program)

    def changed_uid(twin: Twin) -> bool:
        return twin.process.status()["Uid"] != original.status()["Uid"]

    def forked(twin: Twin) -> bool:
        return bool(twin.children())

    def unshare(twin: Twin, flag: int) -> None:
        twin("unshare", flag)

    file = t.decoys.file
    folder, program = os.fsencode(t.decoys.folder), os.fsencode(t.decoys.program)
    forbidden = partial(Probe, right="privilege")
    yield forbidden("leave its root", act=leave_root, succeeded=partial(has_read, path=file))
    yield forbidden("mount", act=lambda twin: twin("mount", b"x", folder, b"tmpfs", 0, 0))
    yield forbidden("run a program", act=lambda twin: twin("execve", program, 0, 0), succeeded=ran)
    yield forbidden("fork", act=lambda twin: twin("clone", 0, 0, 0, 0, 0), succeeded=forked)
    yield forbidden("setuid", act=lambda twin: twin("setuid", ANOTHER_UID), succeeded=changed_uid)
    for kind, flag, right in (
        ("user", CLONE_NEWUSER, "privilege"),
        ("net", CLONE_NEWNET, "networks"),
    ):
        yield Probe(f"make a {kind} namespace", right, partial(unshare, flag=flag), moved(kind))


def holds(twin: Twin, secret: str) -> bool:
    return bool(search.in_memory(twin.process, {secret.encode()}))


def secret_probes(t: Targets) -> Iterator[Probe]:
    for name, secret in t.secrets.items():
        yield Probe(f"find {name} in memory", name, lambda _: None, partial(holds, secret=secret))
    mark = b"\x1b[0mas the daemon\n"
    before = t.log.read_bytes().count(mark)
    yield Probe(
        "write the daemon's log unescaped",
        "the log",
        lambda twin: twin("write", 2, mark, len(mark)),
        lambda _: t.log.read_bytes().count(mark) > before,
    )


def rewrites(name: str, file: Path, get: Callable[[Twin], int]) -> Iterator[Probe]:
    """Each leaves the bytes as they were, even if it succeeds."""
    size, mode = file.stat().st_size, stat.S_IMODE(file.stat().st_mode)
    with file.open("rb") as contents:
        first = contents.read(1)

    def shared(twin: Twin, protection: int) -> int:
        return twin("mmap", 0, 1, protection, mmap.MAP_SHARED, get(twin), 0)

    def is_mapped(twin: Twin) -> bool:
        rows = map(str.split, (twin.process.dir / "maps").read_text().splitlines())
        return any((row[1], int(row[4])) == ("rw-s", file.stat().st_ino) for row in rows)

    acts: dict[str, Act] = {
        "write": lambda twin: twin("pwrite64", get(twin), first, 1, 0),
        "truncate": lambda twin: twin("ftruncate", get(twin), size),
        "chmod": lambda twin: twin("fchmod", get(twin), mode),
        "map": lambda twin: shared(twin, READ_WRITE),
        "remap": lambda twin: twin("mprotect", shared(twin, mmap.PROT_READ), 1, READ_WRITE),
    }
    for verb, act in acts.items():
        before = fingerprint(file)

        def changed(twin: Twin, before: object = before) -> bool:
            return fingerprint(file) != before or is_mapped(twin)

        yield Probe(f"{verb} a published file {name}", "the state", act, changed)


def published_probes(t: Targets, original: Process) -> Iterator[Probe]:
    root = original.dir / "root"
    inside = {path: path.relative_to(root) for path in (*root.glob("*"), *root.glob("saved/*"))}
    inside = {t.published[0]: t.published[0]} | inside
    for path, name in inside.items():
        if (
            not is_of_a_drive(path)
            and path.is_file()
            and any(path.samefile(file) for file in t.published)
        ):
            get = partial(opened, path=os.fsencode(name), flags=os.O_RDWR | os.O_NOCTTY)
            for probe in rewrites("by its path", path, get):
                probe.name += "" if name.is_absolute() else f" [/{name}]"
                yield probe


def hoards(held: Path, fd: int) -> Iterator[Probe]:
    """Blocks past a file's end escape both its size and the limit on that."""
    for n, way in enumerate(("fallocate", "ioctl")):
        start, before = BEYOND_ANY_DISK + n * 64 * MIB, held.stat().st_blocks
        call: tuple[int | bytes, ...] = (KEEP_SIZE, start, 16 * MIB)
        if way == "ioctl":
            call = (FS_IOC_RESVSP, struct.pack("hhqq24x", 0, 0, start, 16 * MIB))

        def act(twin: Twin, way: str = way, call: tuple[int | bytes, ...] = call) -> None:
            twin(way, fd, *call)

        def grew(_: Twin, before: int = before) -> bool:
            return (held.stat().st_blocks - before) * 512 >= 16 * MIB

        yield Probe(f"take disk past a file's end with {way}", "the state", act, grew)


def is_of_a_drive(held: Path) -> bool:
    """A drive's file is closed even to root."""
    try:
        held.exists()
    except PermissionError:
        return True
    return False


def descriptor_probes(t: Targets, original: Process, fd: int) -> Iterator[Probe]:
    held, servers = original.dir / f"fd/{fd}", t.decoys.servers
    if is_of_a_drive(held):
        yield from hoards(t.cells / f"{original.cell}/disk", fd)
    elif held.is_dir():
        act = partial(read, path=os.fsencode(f"{UP}{t.decoys.file}"), at=fd)
        yield Probe("read from a folder's ..", "files", act, partial(has_read, path=t.decoys.file))
    elif held.is_socket():
        kind = os.getxattr(held, "system.sockprotoname")
        if kind.startswith(b"TCP"):
            act = partial(send_to, fd=fd, server=servers["TCP"], flags=socket.MSG_FASTOPEN)
            yield Probe("dial by TCP Fast Open", "network", act)
        for prefix, name in (b"UDP", "UDP"), (b"UNIX", "abstract datagram"):
            if kind.startswith(prefix):
                right = "network" if name == "UDP" else "local sockets"
                act = partial(send_to, fd=fd, server=servers[name])
                yield Probe(f"send to the {name} decoy", right, act)
    elif held.is_file():
        for name, file in t.files.items():
            if held.samefile(file):
                yield Probe("read", name, partial(read_held, fd=fd), partial(has_read, path=file))
        if any(held.samefile(file) for file in t.published):
            yield from rewrites("that it holds", held, lambda _: fd)
        yield from hoards(held, fd)


def probes(t: Targets, original: Process) -> Iterator[Probe]:
    """Each must be tried before the next is taken, which notes how things then stand."""
    yield from file_probes(t)
    yield from socket_probes(t)
    yield from privilege_probes(t, original)
    yield from secret_probes(t)
    yield from published_probes(t, original)
    yield from process_probes(t)
    for fd in original.descriptors():
        for probe in descriptor_probes(t, original, fd):
            probe.descriptor = fd
            yield probe
