"""A command on a real pseudo-terminal, driven as a person would."""

import contextlib
import os
import re
import select
import subprocess
import termios
import time
from collections.abc import Sequence

from harness import DEADLINE


class Terminal:
    def __init__(self, argv: Sequence[str], rows: int = 24, columns: int = 80) -> None:
        self.master, self.slave = os.openpty()
        self.resize(rows, columns)
        self.original_modes = self.modes()
        self.unread = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *argv],
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            env=os.environ | {"TERM": "xterm"},
        )

    def modes(self) -> object:
        return termios.tcgetattr(self.slave)

    def resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self.master, (rows, columns))

    def type(self, keys: str) -> None:
        os.write(self.master, keys.encode())

    def read(self, timeout: float) -> None:
        if select.select([self.master], [], [], timeout)[0]:
            self.unread += os.read(self.master, 65536)

    def expect(self, pattern: str) -> None:
        """Read up to the end of the next match."""
        end = time.monotonic() + DEADLINE
        while not (found := re.search(pattern.encode(), self.unread)):
            assert time.monotonic() < end, f"no {pattern!r} in {self.unread[-2000:]!r}"
            self.read(1)
        self.unread = self.unread[found.end() :]

    def wait(self) -> int:
        end = time.monotonic() + DEADLINE
        while self.process.poll() is None:
            assert time.monotonic() < end, f"still running after {self.unread[-2000:]!r}"
            self.read(0.05)
        return self.process.returncode

    def close(self) -> None:
        """Hang up, as closing a window does."""
        os.close(self.slave)
        os.close(self.master)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        self.process.wait()
