"""Looking for bytes in a process's memory and in files, however sparse."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from harness import GIB, MIB
from procfs import Process

STEP = 4 * MIB


def find(fd: int, start: int, end: int, needles: set[bytes]) -> Iterator[bytes]:
    overlap = max(map(len, needles))
    for at in range(start, end, STEP):
        data = os.pread(fd, min(STEP + overlap, end - at), at)
        yield from (needle for needle in needles if needle in data)


def in_memory(process: Process, needles: set[bytes]) -> set[bytes]:
    found: set[bytes] = set()
    with (process.dir / "mem").open("rb") as memory:
        for line in (process.dir / "maps").read_text().splitlines():
            span, mode = line.split()[:2]
            start, end = (int(number, 16) for number in span.split("-"))
            # Only ASan's shadow is so large, and it holds no data.
            if mode[0] == "r" and "x" not in mode and end - start <= GIB:
                with contextlib.suppress(OSError):
                    found.update(find(memory.fileno(), start, end, needles))
    return found


def in_file(path: Path, needles: set[bytes]) -> set[bytes]:
    found: set[bytes] = set()
    # Seeking past the last of the data fails, as does opening what has just gone.
    with contextlib.suppress(OSError), path.open("rb") as file:
        end = 0
        while True:
            start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            found.update(find(file.fileno(), start, end, needles))
    return found


def command_lines() -> bytes:
    text = b""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            text += path.read_bytes()
    return text
