"""Whether snapshots cost what has changed, however much a guest holds and however long its past."""

import time
from collections import defaultdict
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import mean, median

from bare import bare_restore, run_command
from figures import (
    accel,
    daemon_on_ext4,
    heading,
    judge,
    paired,
    progress,
    quiesce,
    row,
    share,
    time_ctl,
)
from harness import DEADLINE, DRIVER, MIB, Daemon, Sandbox, run, wait_for
from snapshot_tools import folder, snapshot, snapshots, stored_bytes

LOADED_OVER_EMPTY_MAX = 1.5
SNAPSHOT_MIB_MAX, BRANCH_MIB_MAX = 20, 40
REWIND_COMMANDS_MAX, FAILED_REWIND_COMMANDS_MAX, ROLLBACK_COMMANDS_MAX = 3, 5, 1
LAST_OVER_FIRST_MAX = 2
DRIVE_OVER_PLAIN_MAX = 1.25

DISK_MIB, MEMORY_MIB, BRANCHES = 2048, 500, 8
CHECKPOINTS_PER_ROUND = 50
WARM_UP_ROUNDS = 1

# Past the guest's cache, which would otherwise count as memory that it holds.
WRITER = """
import mmap, os, sys
block, fd = mmap.mmap(-1, 1 << 20), os.open("/big", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
block[:] = os.urandom(len(block))
for _ in range(int(sys.argv[1])):
    os.write(fd, block)
os.fsync(fd)
"""
HOLD = f"yes | head -c {MEMORY_MIB}M >/dev/shm/held"
FAILURE = "sleep 1; false"
WORK = "timeout 1 sha256sum /dev/zero || true"
CHANGE = "dd if=/dev/urandom of=/changed bs=1M count=1 conv=notrunc,fsync status=none"

# It waits for a number, writes so many scattered blocks, and syncs after each if told to.
SCATTERER = """
import mmap, os, random
block, fd = mmap.mmap(-1, 4096), os.open("/big", os.O_WRONLY | os.O_DIRECT)
asks, answers = (open(f"/run/{name}", "r+b", 0) for name in ("asks", "answers"))
while words := asks.readline().split():
    for _ in range(int(words[0])):
        block[:8] = os.urandom(8)
        os.pwrite(fd, block, random.randrange(os.fstat(fd).st_size // 4096) * 4096)
        if words[1:]:
            os.fdatasync(fd)
    answers.write(b"\\n")
"""
START = 'mkfifo /run/asks /run/answers; python3 -Sc "$0" >/dev/console 2>&1 &'
SCATTER = "echo {} >/run/asks; read done </run/answers"

DISK_WORK = {
    "sequential": ["python3", "-Sc", WRITER, "256"],
    "random with fsync": ["sh", "-c", SCATTER.format("150 sync")],
    "unpacking a tree": ["sh", "-c", "cd $(mktemp -dp /srv); tar -xf /dev/shm/tree; sync"],
}
BEFORE_DISK_WORK = [
    ["python3", "-Sc", WRITER, "1"],
    ["sh", "-c", START, SCATTERER],
    ["sh", "-c", "cd /usr/lib; tar -cf /dev/shm/tree python3.*/[a-e]*"],
]


def has_soft_dirty() -> bool:
    return any(
        " sd" in line
        for line in Path("/proc/self/smaps").read_text().splitlines()
        if line.startswith("VmFlags")
    )


class Bench:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.times: dict[str, list[float]] = defaultdict(list)
        self.mib: dict[str, list[float]] = defaultdict(list)
        self.empty, self.loaded = daemon.create(), daemon.create()
        self.loaded.exec("python3", "-Sc", WRITER, DISK_MIB, timeout=10 * DEADLINE)

    def sample(self, name: str, sandbox: Sandbox, *args: object) -> None:
        sandbox.sh(CHANGE)
        quiesce(self.daemon)
        self.times[name] += time_ctl(self.daemon, *args)

    def catch_up(self) -> None:
        """Save all that it has done so far, and let its drive free its own copy."""
        snapshot(self.loaded, timeout=10 * DEADLINE)
        top = self.daemon.state_dir / f"cells/{self.loaded.show()['cell']}/disk"
        wait_for(lambda: top.stat().st_blocks * 512 < MIB, "the drive to catch up")

    def snapshot(self, name: str, sandbox: Sandbox) -> None:
        self.sample(name, sandbox, "snapshot", sandbox)
        *_, latest = snapshots(self.daemon, sandbox).values()
        self.mib[name].append(latest["size"] / MIB)

    def folders(self) -> set[Path]:
        """Of all layers and cells."""
        return {*folder(self.daemon).iterdir(), *self.daemon.state_dir.glob("cells/*")}

    def branch(self, name: str, sandbox: Sandbox) -> None:
        before = self.folders()
        self.sample(name, sandbox, "branch", "--count", BRANCHES, sandbox)
        files = [file for new in self.folders() - before for file in new.iterdir()]
        self.mib[name].append(sum(file.stat().st_blocks for file in files) * 512 / BRANCHES / MIB)
        copies = {row["id"] for row in self.daemon.json("list")} - {self.empty.id, self.loaded.id}
        self.daemon.ctl("destroy", *copies)

    def rewinds(self, rounds: int) -> None:
        for _ in range(WARM_UP_ROUNDS + rounds):
            self.sample("exec", self.loaded, "exec", self.loaded, "true")
            self.sample("rewind", self.loaded, "exec", "--rewind", self.loaded, "true")

    def failed_rewinds(self, rounds: int) -> None:
        """The command's second is what it takes beyond `true`, when run without a rewind."""
        box, failure = self.loaded, ("sh", "-c", FAILURE)
        for _ in range(WARM_UP_ROUNDS + rounds):
            box.sh(CHANGE)
            quiesce(self.daemon)
            (plain,) = time_ctl(self.daemon, "exec", box, *failure, status=1)
            (command,) = time_ctl(self.daemon, "exec", box, "true")
            (rewound,) = time_ctl(self.daemon, "exec", "--rewind", box, *failure, status=1)
            (then,) = time_ctl(self.daemon, "exec", box, "true")
            self.times["the failing command's second"].append(second := plain - command)
            self.times["its rewind and an exec, beyond that"].append(rewound + then - second)

    def rollbacks(self, rounds: int) -> None:
        """Nothing waits for a standby here: it has the second that the guest works."""
        snapshot(self.loaded)
        for _ in range(WARM_UP_ROUNDS + rounds):
            self.loaded.sh(f"{CHANGE}; {WORK}")
            self.times["rollback"] += time_ctl(self.daemon, "rollback", self.loaded)

    def copies(self, rounds: int, few: int) -> None:
        for n in range(WARM_UP_ROUNDS + rounds):
            for name, sandbox in ("empty", self.empty), ("loaded", self.loaded):
                self.snapshot(f"snapshot, {name}", sandbox)
                if n < WARM_UP_ROUNDS + few:
                    self.branch(f"branch, {name}", sandbox)

    def bytes_with_memory(self) -> None:
        """In place of the sizes that were measured without it."""
        self.loaded.sh(HOLD)
        self.catch_up()
        for _ in range(WARM_UP_ROUNDS + 1):
            self.snapshot("snapshot, holding", self.loaded)
            self.branch("branch, holding", self.loaded)
        for name in "snapshot", "branch":
            self.mib[f"{name}, loaded"] = self.mib[f"{name}, holding"]

    def checkpoints(self, count: int) -> list[float]:
        self.loaded.exec("sh", "-c", START, SCATTERER)
        times = []
        for _ in range(count):
            self.loaded.sh(SCATTER.format(50))
            times += time_ctl(self.daemon, "exec", "--rewind", self.loaded, "true")
        return times

    def disk_work(self, guests: dict[str, Callable[[list[str]], object]], rounds: int) -> None:
        """The guests take turns, and swap places in each round."""
        for command, argv in product(guests.values(), BEFORE_DISK_WORK):
            command(argv)
        for n, (name, argv) in product(range(WARM_UP_ROUNDS + rounds), DISK_WORK.items()):
            for where in sorted(guests, reverse=n % 2 == 1):
                start = time.perf_counter()
                guests[where](argv)
                self.times[f"{name}, {where}"].append(time.perf_counter() - start)

    def drives(self, rounds: int) -> None:
        """The plain file is on the same file system, under a VMM with no daemon."""
        daemon = self.daemon
        daemon.destroy_sandboxes()
        wait_for(lambda: stored_bytes(daemon) == 0, "the layers to go")
        argv = (sandbox := daemon.create()).process("vmm").argv()
        guests: dict[str, Callable[[list[str]], object]] = {
            "drive": lambda words: sandbox.exec(*words),
            "plain file": run_command,
        }
        (template,) = daemon.status()["templates"]
        with bare_restore(argv, folder(daemon, template["snapshot"]), daemon.dir) as bare:
            bare.prepare()
            run(
                ["cp", "--sparse=always", bare.folder / "disk", plain := daemon.state_dir / "plain"]
            )
            run(["mount", "--bind", plain, bare.folder / "disk"])
            bare.sample(lambda: self.disk_work(guests, rounds))


def measure(rounds: int) -> bool:
    is_incremental = DRIVER == "firecracker" or has_soft_dirty()
    with daemon_on_ext4({"default": "2G"}) as daemon:
        progress(f"Writing {DISK_MIB} MiB in a guest")
        bench, label = Bench(daemon), f"{accel(daemon)}, ext4"
        if is_incremental:
            bench.loaded.sh(HOLD)
        progress("Timing snapshots, rewinds and branches")
        bench.catch_up()
        bench.rewinds(2 * rounds)
        bench.copies(share(rounds, 2), share(rounds, 6))
        bench.failed_rewinds(share(rounds, 2))
        bench.rollbacks(rounds)
        progress(f"Taking {CHECKPOINTS_PER_ROUND * rounds} checkpoints")
        history = bench.checkpoints(CHECKPOINTS_PER_ROUND * rounds)
        if not is_incremental:
            bench.bytes_with_memory()
        progress("Timing a guest's own disk work")
        bench.drives(share(rounds, 2))
    times = {name: values[WARM_UP_ROUNDS:] for name, values in bench.times.items()}
    mib = {name: median(values[WARM_UP_ROUNDS:]) for name, values in bench.mib.items()}

    heading("Milliseconds, on a loop device; 2G guests, 1 MiB changed")
    for name, values in times.items():
        row(name, label, values)
    tenth = len(history) // 10
    row(f"the first {tenth} checkpoints", label, history[:tenth])
    row(f"the last {tenth} of {len(history)}", label, history[-tenth:])
    if not is_incremental:
        print("\nThis kernel lacks soft-dirty bits, so only 'holding' has its memory loaded.")
    print()

    def ratio(a: str, b: str, limit: float) -> bool:
        return judge(f"{a} / {b}", median(times[a]) / median(times[b]), limit)

    last_over_first = mean(history[-tenth:]) / mean(history[:tenth])
    verdicts = [
        ratio("snapshot, loaded", "snapshot, empty", LOADED_OVER_EMPTY_MAX),
        judge("MiB of a loaded snapshot", mib["snapshot, loaded"], SNAPSHOT_MIB_MAX),
        ratio("rewind", "exec", REWIND_COMMANDS_MAX),
        ratio("its rewind and an exec, beyond that", "exec", FAILED_REWIND_COMMANDS_MAX),
        ratio("rollback", "exec", ROLLBACK_COMMANDS_MAX),
        judge("the last checkpoints / the first, means", last_over_first, LAST_OVER_FIRST_MAX),
        ratio("branch, loaded", "branch, empty", LOADED_OVER_EMPTY_MAX),
        judge("MiB of each loaded branch", mib["branch, loaded"], BRANCH_MIB_MAX),
    ]
    for name in DISK_WORK:
        slowdown = paired(times[f"{name}, drive"], times[f"{name}, plain file"])
        verdicts.append(judge(f"{name}: drive / plain file", slowdown, DRIVE_OVER_PLAIN_MAX))
    return all(verdicts)
