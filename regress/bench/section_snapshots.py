"""What a rollback and a snapshot cost in an empty guest."""

import os
import threading
import time
from collections import defaultdict
from itertools import pairwise
from statistics import median

from bare import bare_restore
from figures import accel, daemon_on_ext4, heading, judge, progress, quiesce, row, share, time_ctl
from harness import Daemon, Sandbox
from snapshot_tools import folder, snapshot, snapshots

ROLLBACK_OVER_EXEC_MAX = 1.0
ROLLBACK_OVER_BARE_MAX = 0.2
WITH_COMMAND_OVER_EXEC_MAX = 2.5
WITH_COMMAND_OVER_BARE_MAX = 0.5
LARGE_OVER_SMALL_MAX = 1.5
# With one processor, as in the lab, spacectl's own start weighs more against a bare restore.
KNOWN_MISS = 1.5 if os.cpu_count() == 1 else 1

SIZES = {"default": "512M", "large": "4G"}
BRANCHES = 8
WARM_UP_ROUNDS = 1

CHANGE = "dd if=/dev/urandom of=/dev/shm/changed bs=1M count=10 conv=notrunc status=none"
TICK_MS = 2
TICKER = f"import os, time\nwhile True: os.write(1, b'.'); time.sleep({TICK_MS / 1000})"


class Bench:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.samples: dict[str, list[float]] = defaultdict(list)

    def time(self, *args: object) -> float:
        return time_ctl(self.daemon, *args)[0]

    def sample(self, name: str, *args: object) -> None:
        quiesce(self.daemon)
        self.samples[name].append(self.time(*args))

    def rollbacks(self, rounds: int) -> None:
        daemon = self.daemon
        sandbox = daemon.create()
        sandbox.exec("true")
        older, latest = snapshot(sandbox), snapshot(sandbox)
        daemon.ctl("rollback", sandbox)
        (template,) = (t for t in daemon.status()["templates"] if t["name"] == "default")
        argv = sandbox.process("vmm").argv()
        with bare_restore(argv, folder(daemon, template["snapshot"]), daemon.dir) as bare:
            for _ in range(WARM_UP_ROUNDS + rounds):
                quiesce(self.daemon)
                assert snapshots(daemon)[latest]["standby"]
                self.rollback_round(sandbox)
            for _ in range(WARM_UP_ROUNDS + share(rounds, 4)):
                self.sample("no standby", "rollback", sandbox, older)
                daemon.ctl("rollback", sandbox)
                bare.prepare()
                quiesce(daemon)
                self.samples["bare"].append(bare.sample())
        sandbox.destroy()

    def rollback_round(self, sandbox: Sandbox) -> None:
        self.samples["rollback"].append(rollback := self.time("rollback", sandbox))
        self.samples["rollback and exec"].append(rollback + self.time("exec", sandbox, "true"))
        self.sample("exec", "exec", sandbox, "true")

    def sizes(self, rounds: int) -> None:
        guests = {size: self.daemon.create("--template", name) for name, size in SIZES.items()}
        for _ in range(WARM_UP_ROUNDS + rounds):
            for size, sandbox in guests.items():
                # From a restored cell, so that 10 MiB is all that has changed.
                self.daemon.ctl("rollback", sandbox, base := snapshot(sandbox))
                sandbox.sh(CHANGE)
                self.sample(size, "snapshot", sandbox)
                self.daemon.ctl(
                    "forget", *(s for s in snapshots(self.daemon, sandbox) if s != base)
                )
        self.daemon.destroy_sandboxes()

    def standstill(self, sandbox: Sandbox) -> float:
        """The longest silence of a process that writes all the time, as the host hears it."""
        ticker = self.daemon.spawn("exec", sandbox, "python3", "-Sc", TICKER, bufsize=0)
        assert ticker.stdout is not None
        output = ticker.stdout
        output.read(1)
        quiesce(self.daemon)
        heard: list[float] = []

        def listen() -> None:
            while output.read(1 << 16):
                heard.append(time.perf_counter())

        (listener := threading.Thread(target=listen)).start()
        time.sleep(0.2)
        start, end = time.perf_counter(), self.time("snapshot", sandbox)
        time.sleep(0.2)
        ticker.terminate()
        listener.join()
        ticker.wait()
        return max(b - a for a, b in pairwise(heard) if b > start and a < start + end)

    def others(self, rounds: int) -> None:
        for _ in range(WARM_UP_ROUNDS + rounds):
            sandbox = self.daemon.create()
            sandbox.sh(CHANGE)
            self.samples["standstill"].append(self.standstill(sandbox))
            # Or the first of the two would pay for warming the guest up.
            sandbox.exec("true")
            self.sample("plain", "exec", sandbox, "true")
            self.sample("rewind", "exec", "--rewind", sandbox, "true")
            self.sample("branch", "branch", "--count", BRANCHES, sandbox)
            self.daemon.destroy_sandboxes()


def measure(rounds: int) -> bool:
    progress("Timing rollbacks and snapshots")
    with daemon_on_ext4(SIZES) as daemon:
        bench, label = Bench(daemon), f"{accel(daemon)}, ext4"
        bench.rollbacks(rounds)
        bench.sizes(share(rounds, 4))
        bench.others(share(rounds, 10))
    samples = {name: times[WARM_UP_ROUNDS:] for name, times in bench.samples.items()}
    added = [a - b for a, b in zip(samples["rewind"], samples["plain"], strict=True)]

    heading("Milliseconds, on a loop device; 512M guests unless stated")
    row("exec true", label, samples["exec"])
    row("bare restore and `true`, with no daemon", label, samples["bare"])
    row("rollback to a standby", label, samples["rollback"])
    row("rollback to a standby, then exec true", label, samples["rollback and exec"])
    row("rollback with no standby", label, samples["no standby"])
    for size in SIZES.values():
        row(f"snapshot of {size}, 10 MiB changed", label, samples[size])
    row(f"the guest stands still (ticks of {TICK_MS} ms)", label, samples["standstill"])
    row(f"branch --count {BRANCHES}", label, samples["branch"])
    row("exec --rewind true", label, samples["rewind"])
    row("what --rewind adds to exec true", label, added)
    print()

    def ratio(a: str, b: str, limit: float) -> bool:
        measured = median(samples[a]) / median(samples[b])
        return judge(f"{a} / {b}", measured, limit, known=KNOWN_MISS * limit)

    verdicts = [
        ratio("rollback", "exec", ROLLBACK_OVER_EXEC_MAX),
        ratio("rollback", "bare", ROLLBACK_OVER_BARE_MAX),
        ratio("rollback and exec", "bare", WITH_COMMAND_OVER_BARE_MAX),
        ratio("rollback and exec", "exec", WITH_COMMAND_OVER_EXEC_MAX),
        ratio("4G", "512M", LARGE_OVER_SMALL_MAX),
    ]
    return all(verdicts)
