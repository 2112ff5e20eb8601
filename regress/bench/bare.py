"""The baseline: a template's snapshot restored by the VMM alone, with no daemon.

It is given every advantage.  The tap, the drive and the sockets are ready
before the clock starts, there is no jail to build, and nothing waits for an
answer that it can do without.
"""

import abc
import contextlib
import fcntl
import json
import os
import re
import signal
import socket
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import wire
from figures import NO_ENVIRONMENT
from harness import DEADLINE, DRIVER, IMAGES, checked, libc, run
from roles import tmpfs
from wire import attr, message

# As in common/proto/net.h.
TAP, AGENT = "tap0", ("192.0.0.2", 1019)
NETWORK = f"""tuntap add {TAP} mode tap
link set {TAP} address 02:00:c0:00:00:01 up
address add 192.0.0.1/30 dev {TAP}
neighbour add {AGENT[0]} lladdr 02:00:c0:00:00:02 dev {TAP} nud permanent
"""
TUNSETIFF, TAP_FLAGS = 0x400454CA, 0x5002
CLONE_FS = 0x200

# As in vmmd/qemu.c and vmmd/monitor/qemu.c.
FD_CONTROL, FD_TAP, FD_STATE = 3, 4, 5
START = b'{"execute":"qmp_capabilities"}{"execute":"cont"}'

LOAD = json.dumps(
    {
        "snapshot_path": "/state",
        "mem_backend": {"backend_type": "File", "backend_path": "/memory"},
        "resume_vm": True,
    }
)


def run_true() -> None:
    with socket.socket() as claim, socket.socket() as command:
        for connection in claim, command:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.settimeout(DEADLINE)
        claim.connect(AGENT)
        identity = attr(wire.A_SEED, os.urandom(32)), attr(wire.A_SANDBOX, "0bare")
        claim.sendall(message(wire.AGENT_CLAIM, attr(wire.A_TIME, time.time_ns()), *identity))
        command.connect(AGENT)
        assert wire.receive(claim)[0] == wire.AGENT_OK
        command.sendall(message(wire.AGENT_EXEC, attr(wire.A_ARG, "true")))
        assert wire.receive(command)[0] == wire.AGENT_STARTED
        assert wire.receive(command) == (wire.AGENT_EXIT, attr(wire.A_STATUS, 0))


def run_command(argv: list[str]) -> None:
    """In a guest that run_true() has claimed.  It must succeed, and write nothing."""
    with socket.create_connection(AGENT, DEADLINE) as command:
        command.sendall(message(wire.AGENT_EXEC, *(attr(wire.A_ARG, word) for word in argv)))
        assert wire.receive(command)[0] == wire.AGENT_STARTED
        assert wire.receive(command) == (wire.AGENT_EXIT, attr(wire.A_STATUS, 0))


def await_words(fd: int, words: bytes) -> None:
    said = b""
    while words not in said:
        more = os.read(fd, 4096)
        assert more and b"fault_message" not in more, said + more
        said += more


@contextlib.contextmanager
def spawned(argv: list[str], places: dict[int, int]) -> Iterator[None]:
    # By way of high numbers, since ours may be among those that it expects.
    moves = [(os.POSIX_SPAWN_DUP2, fd, 100 + place) for place, fd in places.items()]
    moves += [(os.POSIX_SPAWN_DUP2, 100 + place, place) for place in places]
    vmm = os.posix_spawn(argv[0], argv, NO_ENVIRONMENT, file_actions=moves)
    try:
        yield
    finally:
        os.kill(vmm, signal.SIGKILL)
        os.waitpid(vmm, 0)


class BareRestore(contextlib.ExitStack, abc.ABC):
    """Its drive is in a folder of its own, in memory."""

    def __init__(self, snapshot: Path, scratch: Path) -> None:
        super().__init__()
        self.snapshot = snapshot
        self.folder = self.enter_context(tmpfs(scratch / "bare", "mode=700"))
        run(["ip", "-batch", "-"], input=NETWORK)
        self.callback(run, ["ip", "link", "delete", TAP])

    def prepare(self) -> None:
        run(["install", "-m", "600", "/dev/null", self.folder / "disk"])
        run(["cp", "--sparse=always", self.snapshot / "disk", self.folder / "disk"])

    @abc.abstractmethod
    def sample(self, then: Callable[[], object] = object) -> float:
        """Seconds from the spawn until `true` has ended.  Call prepare() first.

        then is called afterwards, while the guest still runs.
        """


class BareQemu(BareRestore):
    def __init__(self, standby_argv: list[str], snapshot: Path, scratch: Path) -> None:
        """Takes a standby VMM's arguments, and changes only the paths of its jail."""
        super().__init__(snapshot, scratch)
        shared = {"image": IMAGES / "default.erofs", "memory": snapshot / "memory"}

        def outside(jailed: re.Match[str]) -> str:
            return str(shared.get(jailed[1], self.folder / jailed[1]))

        self.argv = [re.sub(r"(?<==)/(\w+)", outside, word) for word in standby_argv]
        self.tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        self.callback(os.close, self.tap)
        fcntl.ioctl(self.tap, TUNSETIFF, struct.pack("16sH22x", TAP.encode(), TAP_FLAGS))

    def prepare(self) -> None:
        super().prepare()
        with contextlib.suppress(BlockingIOError):
            while os.read(self.tap, 1 << 17):
                continue

    def sample(self, then: Callable[[], object] = object) -> float:
        with (
            socket.socket(socket.AF_UNIX) as listener,
            socket.socket(socket.AF_UNIX) as control,
            (self.snapshot / "state").open("rb") as state,
        ):
            listener.bind("")
            listener.listen()
            control.connect(listener.getsockname())
            control.sendall(START)
            places = {FD_CONTROL: listener.fileno(), FD_TAP: self.tap, FD_STATE: state.fileno()}

            start = time.perf_counter()
            with spawned(self.argv, places):
                # A packet sent any sooner is lost, and would cost TCP's full second.
                await_words(control.fileno(), b'"RESUME"')
                run_true()
                took = time.perf_counter() - start
                then()
                return took


class BareFirecracker(BareRestore):
    """A snapshot names its drives by path, so it is started by a thread with another root."""

    def __init__(self, standby_argv: list[str], snapshot: Path, scratch: Path) -> None:
        super().__init__(snapshot, scratch)
        files = {
            "firecracker": standby_argv[0],
            "image": IMAGES / "default.erofs",
            "memory": snapshot / "memory",
            "state": snapshot / "state",
            "dev/kvm": "/dev/kvm",
            "dev/net/tun": "/dev/net/tun",
        }
        for name, source in files.items():
            run(["install", "-D", "/dev/null", self.folder / name])
            run(["mount", "--bind", source, self.folder / name])
        self.thread = self.enter_context(ThreadPoolExecutor(1, initializer=self.enter_folder))

    def enter_folder(self) -> None:
        checked(libc.unshare(CLONE_FS))
        os.chroot(self.folder)

    def prepare(self) -> None:
        super().prepare()
        (self.folder / "control").unlink(missing_ok=True)

    def sample(self, then: Callable[[], object] = object) -> float:
        with contextlib.ExitStack() as vm:
            took = self.thread.submit(self.restore, vm).result()
            then()
        return took

    def restore(self, vm: contextlib.ExitStack) -> float:
        request = f"PUT /snapshot/load HTTP/1.1\r\nContent-Length: {len(LOAD)}\r\n\r\n{LOAD}"
        log, its_log = (vm.enter_context(end) for end in socket.socketpair())
        control = vm.enter_context(socket.socket(socket.AF_UNIX))
        start = time.perf_counter()
        vm.enter_context(spawned(["/firecracker", "--api-sock", "/control"], {1: its_log.fileno()}))
        its_log.close()
        await_words(log.fileno(), b"Listening on API socket")
        control.connect("/control")
        control.sendall(request.encode())
        await_words(control.fileno(), b" 204")
        run_true()
        return time.perf_counter() - start


def bare_restore(standby_argv: list[str], snapshot: Path, scratch: Path) -> BareRestore:
    kind = BareFirecracker if DRIVER == "firecracker" else BareQemu
    return kind(standby_argv, snapshot, scratch)
