"""A sandbox's data: the scripts that write and read it, and what it may be.

A sandbox has a file on its disk, one in its memory, and perhaps one in a volume.  Each block of
those names the write that made it, and the rest of its bytes follow from that name.
"""

import itertools
import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

BLOCK, BLOCKS = 4096, 64
FILES = {"disk": "/srv/data", "memory": "/dev/shm/data", "volume": "/vol/data"}
UNWRITTEN, GARBAGE = 0, -1

# For each block of each file, the numbers of the writes that it may have.
Blocks = tuple[frozenset[int], ...]
PLACES = [place for place in FILES for _ in range(BLOCKS)]
BLANK: Blocks = (frozenset({UNWRITTEN}),) * len(PLACES)

# A command goes on when its client is cut off.  So commands take turns, and one that is overtaken
# by a reading gives up.
TURN = (
    "exec 9>/run/turn; flock 9; [ ! -e /run/read ] || { read last </run/read; [ $n -gt $last ]; }"
)


def block(number: int, index: int) -> bytes:
    name = b"%08d" % number
    return name + random.Random(f"{number}/{index}").randbytes(BLOCK - len(name))


def writer_of(data: bytes, index: int) -> int:
    if data == bytes(BLOCK):
        return UNWRITTEN
    is_whole = data[:8].isdigit() and data == block(int(data[:8]), index)
    return int(data[:8]) if is_whole else GARBAGE


def title(number: int) -> str:
    """The history shows this start of a script.  It would mask the value of a variable."""
    return f": {number};"


@dataclass(frozen=True)
class Write:
    number: int
    blocks: range
    places: tuple[str, ...]
    manner: Literal["cached", "synced", "renamed"]

    @classmethod
    def draw(cls, chance: random.Random, number: int, has_volume: bool) -> "Write":
        first = chance.randrange(BLOCKS)
        blocks = range(first, min(BLOCKS, first + chance.randint(1, 24)))
        places = tuple(place for place in FILES if place != "volume" or has_volume)
        return cls(number, blocks, places, chance.choice(["cached", "synced", "synced", "renamed"]))

    def input(self) -> bytes:
        return b"".join(block(self.number, index) for index in self.blocks)

    def script(self) -> str:
        size = len(self.blocks) * BLOCK
        copy = f"dd if=/run/new$n bs={BLOCK} seek={self.blocks.start} status=none conv=notrunc"
        lines = [
            f"{title(self.number)} n={self.number}; set -e",
            f"head -c {size} >/run/new$n; [ $(stat -c%s /run/new$n) = {size} ]",
            TURN,
        ]
        for place in self.places:
            file = FILES[place]
            if place == "memory" or self.manner == "cached":
                lines.append(f"{copy} of={file}")
            elif self.manner == "synced":
                lines.append(f"{copy},fsync of={file}")
            else:
                lines.append(f": >>{file}; cp {file} {file}.new; {copy},fsync of={file}.new")
                lines.append(f"mv {file}.new {file}; sync {file.rpartition('/')[0]}")
        return "\n".join([*lines, "rm /run/new$n"])


def reading_script(number: int) -> str:
    """Flushes, and then prints each file that exists, as its drive has it, after its name."""
    lines = [f"{title(number)} n={number}; set -e", TURN, "echo $n >/run/read; sync"]
    for place, file in FILES.items():
        direct = "" if place == "memory" else "iflag=direct"
        read = f"dd if={file} bs={BLOCK * BLOCKS} count=1 conv=sync status=none {direct}"
        lines.append(f"[ ! -s {file} ] || {{ echo {place}; {read}; }}")
    return "\n".join([*lines, "exec 9>&-"])


def blend(old: Blocks, new: Blocks, places: Iterable[str]) -> Blocks:
    """The new blocks in these places, and the old ones in the others."""
    return tuple(b if place in places else a for place, a, b in zip(PLACES, old, new, strict=True))


@dataclass(frozen=True)
class Contents:
    present: Blocks = BLANK
    flushed: Blocks = BLANK  # what the end of its VM may leave

    @classmethod
    def parse(cls, output: bytes) -> "Contents":
        """Of reading_script()."""
        found = dict.fromkeys(FILES, bytes(BLOCK * BLOCKS))
        while output:
            name, _, output = output.partition(b"\n")
            found[name.decode()], output = output[: BLOCK * BLOCKS], output[BLOCK * BLOCKS :]
        blocks = tuple(
            frozenset({writer_of(found[place][index * BLOCK :][:BLOCK], index)})
            for place in FILES
            for index in range(BLOCKS)
        )
        return cls(blocks, blocks)

    def after(self, write: Write, is_whole: bool = True) -> "Contents":
        """A write that was cut short may have reached any of its blocks."""

        def apply(blocks: Blocks, is_certain: bool) -> Blocks:
            return tuple(
                (frozenset() if is_certain else old) | {write.number}
                if PLACES[at] in write.places and at % BLOCKS in write.blocks
                else old
                for at, old in enumerate(blocks)
            )

        is_flushed = is_whole and write.manner != "cached"
        return Contents(apply(self.present, is_whole), apply(self.flushed, is_flushed))

    def booted(self) -> "Contents":
        blocks = blend(self.flushed, BLANK, ["memory"])
        return Contents(blocks, blocks)

    def volume_alone(self) -> "Contents":
        blocks = blend(BLANK, self.present, ["volume"])
        return Contents(blocks, blocks)

    def differences(self, seen: "Contents") -> list[str]:
        """A line for each run of blocks in which what was seen is not allowed."""

        def fault(at: int) -> tuple[str, frozenset[int], frozenset[int]]:
            return PLACES[at], seen.present[at], self.present[at]

        lines = []
        for (place, (has,), allowed), run in itertools.groupby(range(len(PLACES)), fault):
            if has not in allowed:
                indexes = [at % BLOCKS for at in run]
                what = {UNWRITTEN: "nothing", GARBAGE: "garbage"}.get(has, f"write {has}")
                lines.append(
                    f"blocks {indexes[0]}-{indexes[-1]} of its {place} have {what}, "
                    f"and not one of writes {sorted(allowed)}"
                )
        return lines


def booted(choices: Iterable[Contents]) -> frozenset[Contents]:
    return frozenset(each.booted() for each in choices)
