"""Make one of the test's own daemon's processes try a system call.  x86-64 only."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Callable, Iterator

from harness import Daemon, checked, libc, wait_for
from procfs import Process

CONT, GETREGS, SETREGS, DETACH, SYSCALL = 7, 12, 13, 17, 24
GETEVENTMSG, SEIZE, INTERRUPT = 0x4201, 0x4206, 0x4207
O_SYSGOOD, O_FORK, O_VFORK, O_CLONE, O_EXEC = 1, 2, 4, 8, 16
FORK_EVENTS, EXEC_EVENT = (1, 2, 3), 4
SYSCALL_STOP = signal.SIGTRAP | 0x80
WAIT_ALL = 0x40000000

# Places in struct user_regs_struct, and the length of the syscall instruction.
Registers = ctypes.c_long * 27
RAX, ORIG_RAX, RIP, ARGUMENTS = 10, 15, 16, (14, 13, 12, 7, 9, 8)
SYSCALL_SIZE = 2


def ptrace(request: int, pid: int, data: int = 0) -> None:
    checked(libc.ptrace(request, pid, None, ctypes.c_long(data)))


def poll(pid: int) -> tuple[int] | None:
    found, status = os.waitpid(pid, os.WNOHANG | WAIT_ALL)
    return (status,) if found else None


def signal_to_deliver(status: int) -> int:
    stopped_by = os.WSTOPSIG(status)
    return 0 if status >> 16 or stopped_by == SYSCALL_STOP else stopped_by


class Tracee:
    """A process that we hold stopped."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.pid = process.pid

    def wait(self) -> int:
        return wait_for(lambda: poll(self.pid), f"{self.process} to stop")[0]

    def step(self) -> int:
        """Go on until it enters or leaves a call, or dies.  Returns the wait status."""
        deliver = 0
        while True:
            ptrace(SYSCALL, self.pid, deliver)
            status = self.wait()
            if not os.WIFSTOPPED(status) or os.WSTOPSIG(status) == SYSCALL_STOP:
                return status
            deliver = signal_to_deliver(status)

    def run_to(self, call: int) -> None:
        """Go on until it enters that call.  It must get no signal on the way."""
        while self.registers()[ORIG_RAX] != call:
            ptrace(SYSCALL, self.pid)
            assert os.WIFSTOPPED(os.waitpid(self.pid, WAIT_ALL)[1]), f"{self.process} has ended"

    def registers(self) -> "ctypes.Array[ctypes.c_long]":
        registers = Registers()
        ptrace(GETREGS, self.pid, ctypes.addressof(registers))
        return registers

    def attempt(self, call: int, *arguments: int) -> signal.Signals | int:
        """Put this in place of its next call: the signal that it died of, or the result."""
        assert os.WIFSTOPPED(self.step())
        own, ours = self.registers(), self.registers()
        ours[ORIG_RAX] = call
        for place, value in zip(ARGUMENTS, arguments, strict=False):
            ours[place] = value
        ptrace(SETREGS, self.pid, ctypes.addressof(ours))
        status = self.step()
        result = self.registers()[RAX] if os.WIFSTOPPED(status) else 0
        if result == call:
            # A filter that kills hands the call's number back first.
            status = self.step()
        if os.WIFSIGNALED(status):
            return signal.Signals(os.WTERMSIG(status))
        own[RAX], own[RIP] = own[ORIG_RAX], own[RIP] - SYSCALL_SIZE
        ptrace(SETREGS, self.pid, ctypes.addressof(own))
        return int(result)

    def interrupt(self) -> int:
        ptrace(INTERRUPT, self.pid)
        return self.wait()

    def release(self, deliver: int = 0) -> None:
        try:
            ptrace(DETACH, self.pid, deliver)
        except ProcessLookupError:
            # It has died, and its parent hears of that only after we have.
            with contextlib.suppress(ChildProcessError):
                self.wait()


@contextlib.contextmanager
def traced(process: Process) -> Iterator[Tracee]:
    ptrace(SEIZE, process.pid, O_SYSGOOD)
    tracee = Tracee(process)
    try:
        # A signal, such as that of a child's end, may stop it first.
        while not (status := tracee.interrupt()) >> 16:
            ptrace(CONT, tracee.pid, signal_to_deliver(status))
        yield tracee
    finally:
        tracee.release()


def kill_next_child(process: Process, cause: Callable[[], object]) -> None:
    """Kill the child that the process forks next, before that has done anything."""
    ptrace(SEIZE, process.pid, O_FORK)
    parent, child = Tracee(process), ctypes.c_ulong()
    try:
        cause()
        while (status := parent.wait()) >> 16 not in FORK_EVENTS:
            ptrace(CONT, parent.pid, signal_to_deliver(status))
        ptrace(GETEVENTMSG, parent.pid, ctypes.addressof(child))
        os.kill(child.value, signal.SIGKILL)
        while os.WIFSTOPPED(Tracee(Process(child.value, process.role)).wait()):
            pass
    finally:
        parent.release()


def seize_with_children(process: Process) -> None:
    ptrace(SEIZE, process.pid, O_SYSGOOD | O_FORK | O_VFORK | O_CLONE | O_EXEC)


def follow_forks(seized: Process, role: str = "saver") -> Tracee:
    """Let a process run until a child of its takes up that role, and keep hold of only that."""
    following = {seized.pid}

    def look() -> Tracee | None:
        for pid in list(following):
            while pid in following and (event := poll(pid)):
                status, tracee = event[0], Tracee(Process(pid, role))
                if not os.WIFSTOPPED(status):
                    following.remove(pid)
                elif status >> 16 == EXEC_EVENT:
                    following.remove(pid)
                    if tracee.process.argv()[0].endswith(role):
                        return tracee
                    tracee.release()
                else:
                    note_child(pid, status)
                    ptrace(CONT, pid, signal_to_deliver(status))
        return None

    def note_child(pid: int, status: int) -> None:
        if status >> 16 in FORK_EVENTS:
            child = ctypes.c_ulong()
            ptrace(GETEVENTMSG, pid, ctypes.addressof(child))
            following.add(child.value)

    try:
        return wait_for(look, f"a {role}")
    finally:
        while following:
            tracee = Tracee(Process(following.pop(), seized.role))
            if os.WIFSTOPPED(status := tracee.interrupt()):
                note_child(tracee.pid, status)
                tracee.release(signal_to_deliver(status))


@contextlib.contextmanager
def caught_saver(
    daemon: Daemon, *request: object, cause: Callable[[], object] | None = None, role: str = "saver"
) -> Iterator[Tracee]:
    """Make a request, and stop its saver, or its helper of that role, once that is confined.

    With cause, that is called in place of the request.
    """
    vmmd = daemon.process("vmmd")
    seize_with_children(vmmd)
    client = None
    if cause is None:
        client = daemon.spawn(*request)
    else:
        cause()
    saver = follow_forks(vmmd, role)
    try:
        inherited = saver.process.status()["Seccomp_filters"]
        while saver.process.status()["Seccomp_filters"] == inherited:
            assert os.WIFSTOPPED(saver.step()), "the saver ended with no filter of its own"
        (saver.process,) = (p for p in daemon.processes(role) if p.pid == saver.pid)
        yield saver
    finally:
        saver.release()
    assert client is None or client.wait() in (0, 1)
