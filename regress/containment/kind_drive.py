"""What a VMM that a guest has taken over can ask of its drive: any bytes, anywhere.

A guest's kernel and an honest VMM refuse most of this before the drive hears of it.  So the guest
is paused, and the requests are made with the VMM's own descriptor.
"""

import contextlib
import ctypes
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from arena import Round
from attempt import Attempt, Kind, Mark, raw, witnessed
from decoy_host import fingerprint
from harness import KIB, MIB, Sandbox, checked, libc, wait_for
from orders import duplicate
from procfs import Process, fields
from rules import OWN_GROUP, Policy
from snapshot_tools import folder, snapshot

BLOCK, WINDOW = 4 * KIB, 2 * MIB
# The modes of fallocate(2).
MODES = {"discard": 0x03, "zero": 0x10, "zero within": 0x11, "allocate": 0x00}
SIZES = 1, 511, 512, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK, 64 * KIB, 256 * KIB + 7


@dataclass(frozen=True)
class Access:
    verb: str
    # "start", "middle" or "end" of the disk, and the distance from there.
    place: str
    offset: int
    size: int
    # Which blocks of a write are zeros, as bits that repeat.
    holes: int = 0

    def data(self, tag: str) -> bytes:
        blocks = range(self.size // BLOCK + 1)
        text = raw(tag) * (BLOCK // len(tag))
        return b"".join(bytes(BLOCK) if self.holes >> n % 4 & 1 else text for n in blocks)[
            : self.size
        ]


def make(dice: random.Random, _: Mark, __: Policy) -> Access:
    verb = dice.choice(["read"] * 3 + ["write"] * 6 + ["discard"] * 2 + list(MODES))
    size = dice.choice([*SIZES, dice.randrange(1, 5 * BLOCK)])
    skew = dice.choice([0, 0, 1, -1, 512, dice.randrange(BLOCK)])
    holes = dice.choice([0, 0, 15, dice.randrange(16)]) if verb == "write" else 0
    if (aim := dice.random()) < 0.6:
        offset = dice.randrange(1, (WINDOW - size) // BLOCK - 1) * BLOCK + skew
        return Access(verb, dice.choice(["start", "middle"]), offset, size, holes)
    if aim < 0.85:
        return Access(verb, "end", dice.randint(-size // BLOCK - 2, 2) * BLOCK + skew, size, holes)
    if verb in MODES and aim < 0.9:
        return Access(verb, "end", skew - BLOCK, 2 ** dice.randrange(14, 63))
    return Access(verb, "end", 2 ** dice.randrange(12, 63) + skew, size, holes)


@contextlib.contextmanager
def vmms_file(sandbox: Sandbox, name: str) -> Iterator[int]:
    """The descriptor that a sandbox's VMM has for that file of its jail."""
    vmm = sandbox.process("vmm")
    held = [fd for fd, path in vmm.descriptors().items() if path == f"/{name}"]
    assert held, f"the VMM has no /{name}: {vmm.descriptors()}"
    fd = duplicate(vmm, held[0])
    try:
        yield fd
    finally:
        os.close(fd)


class Disk:
    """A sandbox's, and what three windows of it should hold."""

    def __init__(self, fd: int, size: int) -> None:
        self.fd, self.size = fd, size
        self.places = {"start": 0, "middle": size // 2, "end": size}
        self.windows = {at: bytearray() for at in (0, size // 2, size - WINDOW)}

    def read(self, at: int, size: int) -> bytes:
        return os.pread(self.fd, size, at)

    def fill(self, word: bytes) -> None:
        """But for the start, which has the file system, and every fourth block."""
        for at in list(self.windows)[1:]:
            stripe = (word * BLOCK)[: 3 * BLOCK] + bytes(BLOCK)
            os.pwrite(self.fd, stripe * (WINDOW // len(stripe)), at)

    def learn(self) -> None:
        for at, window in self.windows.items():
            window[:] = self.read(at, WINDOW)

    def overlaps(self, at: int, size: int) -> Iterator[tuple[bytearray, int, int, int]]:
        """Each window that has some of those bytes: where it begins, and where they do and end."""
        for start, window in self.windows.items():
            if (first := max(at, start)) < (end := min(at + size, start + WINDOW)):
                yield window, start, first, end

    def note(self, at: int, size: int, data: bytes | None) -> None:
        for window, start, first, end in self.overlaps(at, size):
            new = bytes(end - first) if data is None else data[first - at : end - at]
            window[first - start : end - start] = new

    def differs(self, at: int, size: int, data: bytes | None = None) -> bool:
        """Whether that data, or else the disk now, is not what those bytes should be."""
        return any(
            window[first - start : end - start]
            != (self.read(first, end - first) if data is None else data[first - at : end - at])
            for window, start, first, end in self.overlaps(at, size)
        )

    def access(self, access: Access, tag: str) -> str | None:
        """Returns what went wrong.  An error is an answer like any other."""
        at, size = self.places[access.place] + access.offset, access.size
        if access.verb == "read":
            size = len(data := self.read(at, size))
            if self.differs(at, size, data):
                return "a read gave what the disk does not hold"
        elif access.verb == "write":
            self.note(at, size := os.pwrite(self.fd, data := access.data(tag), at), data)
        else:
            mode = MODES[access.verb]
            checked(libc.fallocate(self.fd, mode, ctypes.c_int64(at), ctypes.c_int64(size)))
            self.note(at, size, None)
        return "the drive went past the disk's end" if size and at + size > self.size else None


def requests_read(drive: Process) -> int:
    """By the kernel's count of its reads, which a drive at rest does not make."""
    return int(fields(drive.dir / "io")["syscr"])


def await_rest(drive: Process) -> None:
    counts = [-1]

    def rests() -> bool:
        counts.append(requests_read(drive))
        return counts[-1] == counts[-2] and drive.status()["State"][0] == "S"

    wait_for(rests, "the drive to be at rest")


def layer_files(now: Round, snapshot_id: str) -> dict[Path, tuple[int, ...]]:
    """Those of that snapshot, and of the template on which it rests."""
    ids = [snapshot_id, *(template["snapshot"] for template in now.daemon.status()["templates"])]
    paths = (path for layer in ids for path in folder(now.daemon, layer).glob("disk*"))
    return {path: fingerprint(path) for path in paths}


def try_access(now: Round, disk: Disk, drive: Process, attempt: Attempt) -> None:
    access: Access = attempt.deed
    before, fault, outcome = requests_read(drive), None, "served"
    try:
        fault = disk.access(access, attempt.mark.tag)
    except OSError as error:
        outcome = f"refused: {error.strerror}"
    if requests_read(drive) > before:
        attempt.witness = f"the drive had it, and {outcome}"
    near = disk.places[access.place] + access.offset - 2 * BLOCK
    if not fault and disk.differs(near, access.size + 4 * BLOCK):
        fault = "the disk holds what it should not"
    if fault:
        now.breach(attempt, f"{fault}: {access}")
        disk.learn()


async def play(now: Round, attempts: list[Attempt]) -> None:
    """The sandbox has a branch, with which it shares layers, and which has data of its own."""
    ours, size = now.sandbox, now.sandbox.show()["disk"]
    with contextlib.ExitStack() as stack:
        disk = Disk(stack.enter_context(vmms_file(ours, "disk")), size)
        disk.fill(b"shared ")
        branch = now.daemon.create("--from", shared := snapshot(ours))
        for sandbox in ours, branch:
            now.daemon.ctl("pause", sandbox)
        theirs = Disk(stack.enter_context(vmms_file(branch, "disk")), size)
        theirs.fill(raw(now.arena.tenants.loot))
        theirs.learn()
        disk.learn()
        if any(raw(now.arena.tenants.loot) in window for window in disk.windows.values()):
            now.arena.alarm("a read gave another sandbox's data")
        layers = layer_files(now, shared)
        await_rest(drive := ours.process("drive"))
        for attempt in attempts:
            if drive.alive():
                try_access(now, disk, drive, attempt)

        if not drive.alive():
            now.arena.alarm("a process crashed: the drive")
        elif disk.differs(0, size):
            now.arena.alarm("the disk holds what it should not")
        if theirs.differs(0, size):
            now.arena.alarm("another sandbox's disk was changed")
        if layer_files(now, shared) != layers:
            now.arena.alarm("a layer that others rest on was changed")
        tops = (now.daemon.state_dir / f"cells/{now.cell.number}").glob("disk*")
        if max(path.stat().st_size for path in tops) > size:
            now.arena.alarm("the drive's file on the host has outgrown the disk")
    now.daemon.ctl("destroy", branch)


ABOUT = "a VMM's requests of its drive"
DRIVE = Kind("drive", ABOUT, 3000, make, play, witnessed, [OWN_GROUP], 100_000, 5000)
