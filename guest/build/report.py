"""A build's output and its exit status, which are all that the host learns of it."""

import re
import subprocess
import sys
from collections import deque

UNCHANGED = 10
SPOILED = 1
FAILED = 19
STEP_FAILED = 20
LAST_STEP = 119

# The host keeps twice this, so there is room for the end of a step that fails.
OUTPUT_MAX = 3 << 20
LINE_COST = 16
WIDTH_MAX = 2000

CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")

unshown: deque[str] = deque(maxlen=100)
room = OUTPUT_MAX


def plain(line: str) -> str:
    """A progress bar redraws its line, and only the last drawing counts."""
    return CONTROLS.sub("", line.rstrip("\r\n").rpartition("\r")[2])[:WIDTH_MAX]


def say(line: str) -> None:
    unshown.clear()
    sys.stdout.buffer.write(plain(line).encode(errors="replace") + b"\n")
    sys.stdout.flush()


def quote(line: str) -> None:
    """Show a step's own output, of which there may be any amount."""
    global room
    if room < 0:
        unshown.append(line)
        return
    say(line)
    room -= len(plain(line).encode(errors="replace")) + LINE_COST
    if room < 0:
        say("There is too much output; the rest is shown only for a step that fails")


class Failure(Exception):
    """After one that spoils, the builder's disk is not kept as the cache."""

    def __init__(self, why: str, step: int | None = None, spoils: bool = False) -> None:
        self.why, self.step, self.spoils = why, step, spoils

    def report(self, is_full: bool) -> int:
        for line in list(unshown):
            say(line)
        if is_full or "no space left on device" in self.why.lower():
            say(f"{self.why}; the builder's disk, the client's build.disk, is full")
            return SPOILED
        say(self.why)
        if self.spoils:
            return SPOILED
        if self.step is None or STEP_FAILED + self.step > LAST_STEP:
            return FAILED
        return STEP_FAILED + self.step


def run(what: str, *argv: object) -> str:
    """Return a program's output, or fail with what and its last complaint."""
    done = subprocess.run(
        [str(word) for word in argv], capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0:
        complaint = done.stderr.strip().rpartition("\n")[2].removeprefix("Error: ")
        raise Failure(f"cannot {what}: {complaint}")
    return done.stdout.strip()
