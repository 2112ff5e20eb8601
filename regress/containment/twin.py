"""A copy of a live process of the test's own daemon, which makes the calls that it is told to.

fork(2) hands on the uid, capabilities, root, namespaces, Landlock, seccomp filters and
descriptors, so a twin is confined by the very code that confined the original.  It can
also be killed for each attempt while the daemon goes on.  x86-64 only.
"""

import contextlib
import ctypes
import mmap
import os
import signal
from collections.abc import Iterator

from harness import wait_for
from procfs import Process
from ptrace import (
    O_CLONE,
    O_FORK,
    O_SYSGOOD,
    RAX,
    RIP,
    SETREGS,
    SYSCALL_SIZE,
    WAIT_ALL,
    Tracee,
    poll,
    ptrace,
)

SETOPTIONS = 0x4200
O_EXITKILL, O_SUSPEND_SECCOMP = 1 << 20, 1 << 21
FOLLOWING = O_SYSGOOD | O_FORK | O_CLONE
SCRATCH_SIZE, RESULT_SIZE, QUICK_POLLS = 1 << 16, 64, 200

seccomp = ctypes.CDLL("libseccomp.so.2")


def number(call: str) -> int:
    found: int = seccomp.seccomp_syscall_resolve_name(call.encode())
    assert found >= 0, call
    return found


class Stopped(Exception):
    """The kernel refused a call, or killed the twin for it."""


class Puppet(Tracee):
    def wait(self) -> int:
        """Most calls return sooner than the shortest sleep."""
        for _ in range(QUICK_POLLS):
            if event := poll(self.pid):
                return event[0]
            os.sched_yield()
        return wait_for(lambda: poll(self.pid), f"{self.process} to stop")[0]

    def unfiltered(self, call: str, *arguments: int) -> int:
        """For making and reaping twins, which no role may do."""
        ptrace(SETOPTIONS, self.pid, FOLLOWING | O_SUSPEND_SECCOMP)
        result = self.attempt(number(call), *arguments)
        ptrace(SETOPTIONS, self.pid, O_SYSGOOD)
        assert not isinstance(result, signal.Signals) and result > 0, (self.process, call, result)
        return result


class Twin(Puppet):
    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self.alive = True
        self.wait()
        ptrace(SETOPTIONS, self.pid, FOLLOWING | O_EXITKILL)
        registers = self.registers()
        registers[RAX], registers[RIP] = number("getpid"), registers[RIP] - SYSCALL_SIZE
        ptrace(SETREGS, self.pid, ctypes.addressof(registers))
        private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        self.free = self("mmap", 0, SCRATCH_SIZE, mmap.PROT_READ | mmap.PROT_WRITE, private, -1, 0)
        self.memory = os.open(process.dir / "mem", os.O_RDWR)
        self.result = self.put(b"\xa5" * RESULT_SIZE)

    def put(self, data: bytes) -> int:
        """Returns the address of a copy, with a NUL after it."""
        address = self.free
        os.pwrite(self.memory, data, address)
        self.free += len(data) // 8 * 8 + 8
        return address

    def got(self) -> bytes:
        """What calls have left at self.result."""
        return os.pread(self.memory, RESULT_SIZE, self.result)

    def __call__(self, call: str, *arguments: int | bytes) -> int:
        values = [self.put(value) if isinstance(value, bytes) else value for value in arguments]
        result = self.attempt(number(call), *values)
        if isinstance(result, signal.Signals):
            self.alive = False
            assert result is signal.SIGSYS, (self.process, call, result)
            raise Stopped(f"killed at {call}")
        if result < 0:
            raise Stopped(f"{call}: {os.strerror(-result)}")
        return result

    def end(self) -> None:
        os.close(self.memory)
        for pid in (*self.children(), self.pid) if self.alive else ():
            os.kill(pid, signal.SIGKILL)
            while os.WIFSTOPPED(os.waitpid(pid, WAIT_ALL)[1]):
                continue

    def children(self) -> list[int]:
        return list(map(int, (self.process.dir / f"task/{self.pid}/children").read_text().split()))


@contextlib.contextmanager
def twin_of(original: Tracee) -> Iterator[Twin]:
    """The original must be stopped between two calls.  It is left so, and gets no SIGCHLD."""
    puppet, process = Puppet(original.process), original.process
    pid = puppet.unfiltered("clone", 0, 0, 0, 0, 0)
    twin = Twin(Process(pid, process.role, process.cell))
    try:
        yield twin
    finally:
        twin.end()
        puppet.unfiltered("wait4", pid, 0, WAIT_ALL, 0)
