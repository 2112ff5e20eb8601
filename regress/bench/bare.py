"""The baseline: a template's snapshot restored by the VMM alone, with no daemon.

It is given every advantage.  The tap, the drive and the sockets are ready
before the clock starts, there is no jail, and nothing waits for an answer that
it can do without.
"""

import contextlib
import fcntl
import os
import re
import signal
import socket
import struct
import time
from pathlib import Path

import wire
from figures import NO_ENVIRONMENT
from harness import DEADLINE, IMAGES, run
from wire import attr, message

# As in common/net.h.
TAP, AGENT = "tap0", ("192.0.0.2", 1019)
NETWORK = f"""link set {TAP} address 02:00:c0:00:00:01 up
address add 192.0.0.1/30 dev {TAP}
neighbour add {AGENT[0]} lladdr 02:00:c0:00:00:02 dev {TAP} nud permanent
"""
TUNSETIFF, TAP_FLAGS = 0x400454CA, 0x5002

# As in vmmd/qemu.c and vmmd/monitor/qemu.c.
FD_CONTROL, FD_TAP, FD_STATE = 3, 4, 5
START = b'{"execute":"qmp_capabilities"}{"execute":"cont"}'


class BareRestore:
    def __init__(self, standby_argv: list[str], snapshot: Path, scratch: Path) -> None:
        """Takes a standby VMM's arguments, and changes only the paths of its jail."""
        self.snapshot, self.scratch = snapshot, scratch
        files = {
            "image": IMAGES / "default.erofs",
            "memory": snapshot / "memory",
            "disk": scratch / "disk",
            "console": scratch / "console",
        }

        def outside(jailed: re.Match[str]) -> str:
            return str(files[jailed[1]])

        self.argv = [re.sub(r"(?<==)/(\w+)", outside, word) for word in standby_argv]
        self.tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(self.tap, TUNSETIFF, struct.pack("16sH22x", TAP.encode(), TAP_FLAGS))
        run(["ip", "-batch", "-"], input=NETWORK)

    def spawn(self, control: socket.socket, state: int) -> int:
        # By way of high numbers, since ours may be among those that it expects.
        places = {FD_CONTROL: control.fileno(), FD_TAP: self.tap, FD_STATE: state}
        moves = [(os.POSIX_SPAWN_DUP2, fd, 100 + place) for place, fd in places.items()]
        moves += [(os.POSIX_SPAWN_DUP2, 100 + place, place) for place in places]
        return os.posix_spawn(self.argv[0], self.argv, NO_ENVIRONMENT, file_actions=moves)

    def run_true(self) -> None:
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

    def prepare(self) -> None:
        run(["install", "-m", "600", "/dev/null", self.scratch / "disk"])
        run(["cp", "--sparse=always", self.snapshot / "disk", self.scratch / "disk"])
        with contextlib.suppress(BlockingIOError):
            while os.read(self.tap, 1 << 17):
                continue

    def sample(self) -> float:
        """Seconds from the spawn until `true` has ended.  Call prepare() first."""
        with (
            socket.socket(socket.AF_UNIX) as listener,
            socket.socket(socket.AF_UNIX) as control,
            (self.snapshot / "state").open("rb") as state,
        ):
            listener.bind("")
            listener.listen()
            control.connect(listener.getsockname())
            control.sendall(START)

            start = time.perf_counter()
            vmm = self.spawn(listener, state.fileno())
            try:
                # A packet sent any sooner is lost, and would cost TCP's full second.
                said = b""
                while b'"RESUME"' not in said:
                    more = control.recv(4096)
                    assert more, said
                    said += more
                self.run_true()
                return time.perf_counter() - start
            finally:
                os.kill(vmm, signal.SIGKILL)
                os.waitpid(vmm, 0)
