"""Real daemons and sandboxes, for the tests and the benchmarks.  Runs as root.

SPACED_BUILD names the build folder and SPACED_IMAGES the images.
"""

import contextlib
import ctypes
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import procfs

TOP = Path(__file__).resolve().parents[3]
BUILD = (TOP / os.environ.get("SPACED_BUILD", "build")).resolve()
IMAGES = (TOP / os.environ.get("SPACED_IMAGES", BUILD / "images")).resolve()
MINIMAL = IMAGES / "minimal"  # the same with the minimal kernel, after `make minimal-images`
VENVS = (TOP / os.environ.get("SPACED_VENVS", BUILD / "venv")).resolve()
SPACED = BUILD / "sbin/spaced"
SPACEIMG = BUILD / "sbin/spaceimg"
SPACECTL = BUILD / "bin/spacectl"
LIBEXEC = BUILD / "libexec/spaced"
SANITIZED = SPACED.exists() and b"__asan_init" in SPACED.read_bytes()

# Long enough for a busy machine under emulation: it only ends hangs.
DEADLINE = float(os.environ.get("SPACED_DEADLINE", 120))

FIRECRACKER = os.environ.get("FIRECRACKER") or shutil.which("firecracker")
DRIVER = os.environ.get("SPACED_DRIVER", "qemu")
VMM = {"driver": DRIVER, "accel": os.environ.get("SPACED_ACCEL", "emulate")}
if DRIVER == "firecracker":
    VMM = {"driver": DRIVER}
    if FIRECRACKER:
        VMM["path"] = FIRECRACKER
if KERNEL_OPTIONS := os.environ.get("SPACED_KERNEL_OPTIONS"):
    VMM["kernel_options"] = KERNEL_OPTIONS

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
UID_BLOCK = 65536
CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000

# Runs its arguments where /dev lacks kvm.
WITHOUT_KVM = [
    *("unshare", "--mount", "sh", "-ec"),
    """mount -t tmpfs none /dev/shm; mkdir /dev/shm/net /dev/shm/shm
    ln -s /proc/self/fd /dev/shm/fd
    cp -a /dev/null /dev/zero /dev/random /dev/urandom /dev/fuse /dev/shm
    cp -a /dev/net/tun /dev/shm/net
    mount --move /dev/shm /dev; exec "$@" """,
    "sh",
]

SANITIZER_REPORT = re.compile(r"(Address|Leak|UndefinedBehavior)Sanitizer|: runtime error: ")

T = TypeVar("T")
Result = subprocess.CompletedProcess[Any]
libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """The result of a libc call, or its errno as an exception."""
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def wait_for(probe: Callable[[], T | None], what: str, timeout: float = DEADLINE) -> T:
    """Poll until probe returns something true, and return that."""
    end, pause = time.monotonic() + timeout, 0.005
    while not (found := probe()):
        assert time.monotonic() < end, f"waited {timeout:g} s for {what}"
        time.sleep(pause)
        pause = min(pause * 2, 0.2)
    return found


def run(
    argv: Sequence[object], status: int | None = 0, timeout: float = DEADLINE, **popen: Any
) -> Result:
    """Run a command and insist on its status, unless that is None.

    Output is captured, as text unless text=False or the input is bytes.
    """
    popen.setdefault("text", not isinstance(popen.get("input"), bytes))
    popen.setdefault("stdout", subprocess.PIPE)
    popen.setdefault("stderr", subprocess.PIPE)
    if popen["text"]:
        popen.setdefault("errors", "replace")
    if "input" not in popen:
        popen.setdefault("stdin", subprocess.DEVNULL)
    words = [str(word) for word in argv]
    done = subprocess.run(words, timeout=timeout, check=False, **popen)
    assert not SANITIZER_REPORT.search(str(done.stderr)), done.stderr
    assert status in (None, done.returncode), (
        f"{str(words)[:500]} exited {done.returncode}, not {status}\n"
        f"stdout: {str(done.stdout)[-2000:]}\nstderr: {str(done.stderr)[-2000:]}"
    )
    return done


@functools.cache
def isolate() -> str:
    """Move to a network with only lo, and to mounts of our own.

    Returns a path for the network that was left.
    """
    former = os.open("/proc/self/ns/net", os.O_RDONLY)
    checked(libc.unshare(CLONE_NEWNET | CLONE_NEWNS))
    run(["ip", "link", "set", "lo", "up"])
    # Cut off from the host, but shared as under systemd, so that a jail's
    # mounts would show here if they escaped.
    run(["mount", "--make-rprivate", "/"])
    run(["mount", "--make-rshared", "/"])
    # A forgotten -s must not reach a daemon that is installed on this host.
    os.environ["SPACED_SOCKET"] = "/nonexistent/spaced.sock"
    return f"/proc/{os.getpid()}/fd/{former}"


def run_fetching(argv: Sequence[object], **options: Any) -> Result:
    """run(), on the host's network: only for what installs Debian's packages."""
    return run(["nsenter", f"--net={isolate()}", *argv], **options)


@functools.cache
def best_vmm() -> dict[str, str]:
    """VMM, but on KVM where that works.  Says so on standard error if it is emulation."""
    if DRIVER == "firecracker" or os.environ.get("SPACED_ACCEL") == "kvm":
        return VMM
    chosen = run([TOP / "scripts/accel.sh", BUILD, IMAGES], timeout=10 * DEADLINE, stderr=None)
    return VMM | {"accel": chosen.stdout.strip()}


def announce_emulation(vmm: dict[str, Any]) -> None:
    if vmm.get("accel") == "emulate":
        print("==> Guests are emulated, which is no security boundary", file=sys.stderr)


def as_user(uid: int, *groups: int) -> dict[str, Any]:
    """Options for ctl() and spawn(), to be someone with no account or privilege."""
    return {"user": uid, "group": uid, "extra_groups": groups, "cwd": "/"}


class Daemon:
    """A private spaced in a folder of its own.  Keywords are sections of its config."""

    def __init__(self, **config: Any) -> None:
        self.dir = Path(tempfile.mkdtemp(prefix="spaced-test."))
        self.dir.chmod(0o755)
        self.config_file = self.dir / "spaced.yaml"
        self.socket = self.dir / "spaced.sock"
        self.state_dir = self.dir / "state"
        self.audit_log = self.dir / "audit.jsonl"
        self.log_file = self.dir / "log"
        self.log_file.touch()
        self.parent: subprocess.Popen[bytes] | None = None
        self.clients: list[subprocess.Popen[Any]] = []
        self.log_read = 0
        self.launcher: list[str] = []  # must end by executing its arguments
        self.environment: dict[str, str] = {}
        self.config: dict[str, Any] = {
            "socket": self.socket,
            "state_dir": self.state_dir,
            "image_dir": IMAGES,
            "audit_log": self.audit_log,
            "vmm": VMM,
            "templates": {"default": {"memory": "256M", "pool": 1, "pool_max": 1}},
        }
        self.configure(**config)

    def configure(self, **sections: Any) -> None:
        """Replace these sections in the config file.  Does not reload."""
        self.config.update(sections)
        text = json.dumps(self.config, indent=2, default=str, ensure_ascii=False)
        self.config_file.write_text(text + "\n")

    def reload(self, **sections: Any) -> None:
        self.configure(**sections)
        self.ctl("reload")

    def launch(self) -> "subprocess.Popen[bytes]":
        with self.log_file.open("ab") as log:
            self.parent = subprocess.Popen(
                [*self.launcher, SPACED, "-d", "-f", self.config_file],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.environment,
                start_new_session=True,
            )
        return self.parent

    def start(self, wait: bool = True) -> "Daemon":
        """Returns once pools are full or, without wait, once the daemon answers."""
        parent = self.launch()
        wait_for(lambda: parent.poll() is not None or self.answers(), "the daemon to answer")
        assert parent.returncode is None, f"spaced exited {parent.returncode}:\n{self.log()}"
        if wait:
            self.settle()
        return self

    def answers(self) -> bool:
        return self.ctl("list", status=None).returncode == 0

    def settle(self) -> None:
        self.ctl("status", "--wait", f"{DEADLINE:g}s", timeout=DEADLINE + 10)

    def stop(self, sig: int = signal.SIGTERM) -> int:
        assert self.parent is not None
        self.parent.send_signal(sig)
        return self.parent.wait(DEADLINE)

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def new_log(self) -> str:
        """What was logged since this was last called."""
        text = self.log()[self.log_read :]
        self.log_read += len(text)
        return text

    def command(self, args: Sequence[object], popen: dict[str, Any]) -> list[str]:
        program = SPACECTL
        if "user" in popen:
            # The build may lie in a home folder that others cannot enter.
            program = self.dir / "spacectl"
            if not program.exists():
                shutil.copy(SPACECTL, program)
        return [str(word) for word in (program, "-s", self.socket, *args)]

    def ctl(self, *args: object, **options: Any) -> Result:
        """Run spacectl, with the options of run()."""
        return run(self.command(args, options), **options)

    def json(self, *args: object, **options: Any) -> Any:
        return json.loads(self.ctl("--json", *args, **options).stdout)

    def spawn(self, *args: object, **popen: Any) -> "subprocess.Popen[Any]":
        """Start spacectl on three pipes.  It is killed when the test ends."""
        for stream in ("stdin", "stdout", "stderr"):
            popen.setdefault(stream, subprocess.PIPE)
        self.clients.append(subprocess.Popen(self.command(args, popen), **popen))
        return self.clients[-1]

    def create(self, *args: object, **options: Any) -> "Sandbox":
        return Sandbox(self, self.ctl("create", *args, **options).stdout.strip())

    def status(self) -> Any:
        return self.json("status", status=None)

    def audit(self, *args: object, **options: Any) -> list[Any]:
        lines = self.ctl("audit", *args, **options).stdout.splitlines()
        return [json.loads(line) for line in lines]

    @property
    def first_uid(self) -> int:
        return int((self.state_dir / "uid_range").read_text())

    def parent_process(self) -> procfs.Process:
        assert self.parent is not None
        return procfs.Process(self.parent.pid, "parent")

    def processes(self, role: str | None = None) -> list[procfs.Process]:
        """Whatever runs under a uid of this daemon's block."""
        first = self.first_uid
        found = procfs.processes(range(first, first + UID_BLOCK))
        return [process for process in found if role in (None, process.role)]

    def residents(self) -> list[procfs.Process]:
        """The processes that last, to compare or examine.  A check for leaks needs them all."""
        return [p for p in self.processes() if p.role not in procfs.PASSING_ROLES]

    def assert_gone(self) -> None:
        """After a stop.  What passes is killed as vmmd ends, but may be waiting for the disk."""
        assert self.residents() == []
        wait_for(lambda: not self.processes(), "the last processes to end")

    def process(self, role: str, cell: int | None = None) -> procfs.Process:
        """The one process of that role: control, engine, ..., or a cell's vmm or monitor."""
        return wait_for(
            lambda: next((p for p in self.processes(role) if p.cell == cell), None), role
        )

    def cgroups(self) -> list[Path]:
        """This daemon's folder in each hierarchy."""
        if not (self.state_dir / "uid_range").exists():
            return []
        root, name = Path("/sys/fs/cgroup"), f"spaced-{self.first_uid}"
        return sorted({path.resolve() for path in (*root.glob(name), *root.glob(f"*/{name}"))})

    def cgroup_pids(self) -> Iterator[int]:
        for top in self.cgroups():
            for folder, _, _ in os.walk(top):
                with contextlib.suppress(OSError):
                    yield from map(int, Path(folder, "cgroup.procs").read_text().split())

    def kill(self, process: procfs.Process, sig: int = signal.SIGKILL) -> None:
        """Signal a process, having made sure that it is this daemon's."""
        assert process in self.processes()
        assert process.role != "vmm" or process.pid in self.cgroup_pids()
        os.kill(process.pid, sig)

    def end_clients(self) -> None:
        while self.clients:
            with contextlib.suppress(BrokenPipeError), self.clients.pop() as client:
                client.kill()

    def destroy_sandboxes(self) -> None:
        def destroyed() -> bool:
            if ids := [sandbox["id"] for sandbox in self.json("list")]:
                self.ctl("destroy", *ids, status=None)
            return not ids

        wait_for(destroyed, "every sandbox to be destroyed")

    def end_cells(self) -> bool:
        """Kill what a crashed daemon left in its cgroups.  True once they are gone."""
        for pid in set(self.cgroup_pids()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for top in self.cgroups():
            for folder, _, _ in os.walk(top, topdown=False):
                with contextlib.suppress(OSError):
                    if (state := Path(folder, "freezer.state")).exists():
                        state.write_text("THAWED")
                    os.rmdir(folder)
        return not self.cgroups()

    def close(self) -> str:
        """Leave nothing behind, whatever state it is in.  Returns new_log()."""
        self.end_clients()
        if self.parent is not None and self.parent.poll() is None:
            try:
                self.stop()
            except subprocess.TimeoutExpired:
                self.stop(signal.SIGKILL)
        wait_for(self.end_cells, "the cells to end")
        log = self.new_log()
        shutil.rmtree(self.dir)
        return log


class Sandbox:
    """Stands for its id among spacectl's arguments."""

    def __init__(self, daemon: Daemon, sandbox_id: str) -> None:
        self.daemon = daemon
        self.id = sandbox_id

    def __str__(self) -> str:
        return self.id

    def exec(self, *argv: object, flags: Sequence[object] = (), **options: Any) -> Result:
        return self.daemon.ctl("exec", *flags, self, "--", *argv, **options)

    def sh(self, script: str, **options: Any) -> Any:
        """A script's output, without the white space around it."""
        return self.exec("sh", "-c", script, **options).stdout.strip()

    def detach(self, script: str) -> int:
        return int(self.sh(script, flags=["-d"]))

    def spawn(
        self, script: str, flags: Sequence[object] = (), **popen: Any
    ) -> "subprocess.Popen[Any]":
        """Returns once the script is running in the guest."""
        argv = ("exec", *flags, self, "--", "sh", "-c", f"echo started; {script}")
        client = self.daemon.spawn(*argv, **popen)
        assert client.stdout is not None
        assert client.stdout.readline() in ("started\n", b"started\n")
        return client

    def works(self) -> bool:
        return bool(self.exec("echo", "alive", status=None).stdout == "alive\n")

    def show(self) -> Any:
        return self.daemon.json("show", self)

    def wait_state(self, state: str) -> Any:
        wait_for(lambda: bool(self.show()["state"] == state), f"{self} to be {state}")
        return self.show()

    def process(self, role: str) -> procfs.Process:
        return self.daemon.process(role, self.show()["cell"])

    def destroy(self) -> None:
        self.daemon.ctl("destroy", self)
