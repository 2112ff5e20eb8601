"""What the tests of snapshots share: state in a guest, and ways to look at it."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Daemon, Sandbox

PANIC = "echo c >/proc/sysrq-trigger"

# Holds so many MiB and tends a tree of files.  A seed has it change both, and
# an empty line only asks for their checksums.
KEEPER = """
import mmap, os, random, sys, zlib
PAGE, TOP = 4096, "/srv/tree"
data = mmap.mmap(-1, int(sys.argv[1]) << 20, mmap.MAP_PRIVATE)
pages, block = len(data) // PAGE, os.urandom(1 << 20)
for at in range(0, len(data), len(block)):
    data[at : at + len(block)] = block
for page in range(pages):
    data[page * PAGE : page * PAGE + 4] = page.to_bytes(4)

def change(rng):
    for _ in range(200):
        at = rng.randrange(len(data) - 64)
        data[at : at + 64] = rng.randbytes(64)
    at = rng.randrange(pages - 32) * PAGE
    data[at : at + 32 * PAGE] = bytes(32 * PAGE)
    for _ in range(8):
        path = f"{TOP}/{rng.randrange(4)}/{rng.randrange(8)}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if os.path.exists(path) and rng.random() < 0.3:
            os.remove(path)
            continue
        with open(path, rng.choice(["wb", "ab"]), 0) as file:
            file.write(rng.randbytes(rng.randrange(100000)))
            os.fchmod(file.fileno(), 0o600 | rng.randrange(0o100))
            if rng.random() < 0.5:
                os.fsync(file.fileno())
    # These pages are written by the drive, and never by a processor.
    with open(f"{TOP}/direct", "wb") as file:
        file.write(rng.randbytes(16 * PAGE))
    fd, at = os.open(f"{TOP}/direct", os.O_RDONLY | os.O_DIRECT), rng.randrange(pages - 16) * PAGE
    assert os.readv(fd, [memoryview(data)[at : at + 16 * PAGE]]) == 16 * PAGE
    os.close(fd)

def tree(from_drive):
    if from_drive:
        os.sync()
    total = 0
    for path in sorted(f"{top}/{name}" for top, _, names in os.walk(TOP) for name in names):
        with open(path, "rb") as file:
            if from_drive:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            total = zlib.crc32(f"{path} {os.stat(path).st_mode}".encode() + file.read(), total)
    return total

asks, answers = (open(f"/run/{name}", "r+b", 0) for name in ("asks", "answers"))
while True:
    if seed := asks.readline().strip():
        change(random.Random(seed))
    answers.write(b"%08x %08x\\n" % (zlib.crc32(data), tree(from_drive=not seed)))
"""


def start_keeper(sandbox: Sandbox, mib: int = 8) -> str:
    """Returns its first checksums.  It is no command, so its sandbox can be idle."""
    script = 'mkfifo /run/asks /run/answers; python3 -Sc "$@" >/dev/console 2>&1 &'
    sandbox.exec("sh", "-c", script, "sh", KEEPER, mib)
    return change(sandbox, "first")


def change(sandbox: Sandbox, seed: object) -> str:
    """Have the keeper write, leaving some of that unsynced.  Returns its checksums."""
    return str(sandbox.sh(f"echo {seed} >/run/asks; read sums </run/answers; echo $sums"))


def checksums(sandbox: Sandbox) -> str:
    """Of the keeper's memory, and of its files as the drive has them."""
    return change(sandbox, "")


def marking(value: object) -> str:
    """A script that leaves a value in memory and on the disk: cheaper than a keeper."""
    return f"echo {value} >/dev/shm/mark; echo {value} | dd of=/mark conv=fsync status=none"


def mark(sandbox: Sandbox, value: object) -> None:
    sandbox.sh(marking(value))


def marked(sandbox: Sandbox) -> str:
    """The value, on which memory and the drive must agree."""
    script = "read m </dev/shm/mark; echo $m; exec dd if=/mark iflag=direct bs=4096 status=none"
    memory, disk = sandbox.sh(script).split()
    assert memory == disk
    return str(memory)


def snapshot(sandbox: Sandbox, *args: object, **options: Any) -> str:
    return str(sandbox.daemon.ctl("snapshot", *args, sandbox, **options).stdout.strip())


def branch(sandbox: Sandbox, count: int, *args: object) -> list[Sandbox]:
    ids = sandbox.daemon.ctl("branch", "--count", count, *args, sandbox).stdout.splitlines()
    assert len(set(ids)) == count
    return [Sandbox(sandbox.daemon, sandbox_id) for sandbox_id in ids]


def snapshots(daemon: Daemon, *args: object, kind: str | None = None) -> dict[str, Any]:
    """By id, oldest first."""
    return {s["id"]: s for s in daemon.json("snapshots", *args) if kind in (None, s["kind"])}


def events(sandbox: Sandbox, event: str) -> list[Any]:
    return [line for line in sandbox.daemon.audit(sandbox) if line["event"] == event]


def folder(daemon: Daemon, snapshot_id: str = "") -> Path:
    return daemon.state_dir / "engine/snapshots" / snapshot_id


def stored(daemon: Daemon) -> set[str]:
    """The layers, other than the templates'.  Most have the id of their snapshot."""
    templates = {template["snapshot"] for template in daemon.status()["templates"]}
    return {path.name for path in folder(daemon).iterdir()} - templates


def stored_bytes(daemon: Daemon) -> int:
    """What those occupy."""
    total = 0
    for layer in stored(daemon):
        with contextlib.suppress(FileNotFoundError):
            total += sum(file.stat().st_blocks * 512 for file in folder(daemon, layer).iterdir())
    return total


def clear(daemon: Daemon) -> None:
    """Named snapshots outlive the sandboxes that a test leaves."""
    daemon.end_clients()
    daemon.destroy_sandboxes()
    if left := snapshots(daemon):
        daemon.ctl("forget", *left)


@contextlib.contextmanager
def stopped(daemon: Daemon) -> Iterator[None]:
    assert daemon.stop() == 0
    try:
        yield
    finally:
        daemon.start()


def rewrite_record(
    daemon: Daemon, row: str, path: str, value: object, table: str = "snapshots"
) -> None:
    """Set a member of a record, or with the path $ all of it.  While stopped."""
    file = daemon.state_dir / "engine/state.db"
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        changed = db.execute(
            f"UPDATE {table} SET record = json_replace(record, ?2, json(?3))"
            " WHERE id = ?1 AND json_type(record, ?2) IS NOT NULL",
            (row, path, json.dumps(value)),
        )
        assert changed.rowcount == 1
