"""What history adds to a job, in time and in bytes, and what an undo takes."""

from collections import defaultdict
from statistics import mean, median

from bare import bare_restore
from figures import accel, daemon_on_ext4, heading, judge, progress, quiesce, row, share, time_ctl
from harness import DEADLINE, DRIVER, MIB, Daemon, Sandbox, wait_for
from section_layers import DISK_MIB, HOLD, WRITER, has_soft_dirty
from snapshot_tools import folder, snapshot, snapshots, stored_bytes

JOB_MAX, MEDIAN_STEP_MS_MAX, STEP_MIB_MAX = 1.2, 300, 20
JOB_KNOWN = 1.6  # docs/performance.md has the profile
LAST_OVER_BARE_MAX, OTHER_OVER_BARE_MAX = 0.2, 1

STEPS_PER_ROUND = 10
WARM_UP_ROUNDS = 1

PROJECT = """set -e; mkdir /src; cd /src
for n in $(seq 40); do printf 'def f(x):\\n    return x + %d\\n' $n >m$n.py; done
cat >test_all.py <<END
import importlib, unittest
class Test(unittest.TestCase):
    def test(self):
        for n in range(1, 41):
            self.assertEqual(importlib.import_module(f"m{n}").f(1), 1 + n)
END
echo __pycache__ >.gitignore; git init -q
git config user.name A; git config user.email a@example.com
git add .; git commit -qm start; python3 -m unittest 2>/dev/null"""
JOB = {
    "edit": "sed -i '1i # change {n}' m{module}.py",
    "test": "python3 -m unittest 2>/dev/null",
    "git diff": "git diff",
    "git commit": "git commit -qam 'change {n}'",
}


class Bench:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.times: dict[str, list[float]] = defaultdict(list)
        self.plain, self.recorded = self.load("--no-history"), self.load("--history")

    def load(self, flag: str) -> Sandbox:
        sandbox = self.daemon.create(flag)
        sandbox.exec("python3", "-Sc", WRITER, DISK_MIB, timeout=10 * DEADLINE)
        if DRIVER == "firecracker" or has_soft_dirty():
            sandbox.sh(HOLD)
        sandbox.sh(PROJECT, timeout=10 * DEADLINE)
        snapshot(sandbox, timeout=10 * DEADLINE)
        top = self.daemon.state_dir / f"cells/{sandbox.show()['cell']}/disk"
        wait_for(lambda: top.stat().st_blocks * 512 < MIB, "the drive to catch up")
        return sandbox

    def step(self, sandbox: Sandbox, name: str, n: int) -> float:
        script = JOB[name].format(n=n, module=n % 40 + 1)
        return time_ctl(self.daemon, "exec", "-w", "/src", sandbox, "sh", "-c", script)[0]

    def job(self, steps: int) -> float:
        """The two take turns, a fifth of the job each.  Returns the MiB for a step that is kept."""
        quiesce(self.daemon)
        before, cycles = stored_bytes(self.daemon), range(steps // len(JOB))
        turn = -(-len(cycles) // 5)
        for first in cycles[::turn]:
            for how, sandbox in ("without", self.plain), ("with", self.recorded):
                for n in cycles[first : first + turn]:
                    for name in JOB:
                        self.times[f"{name}, {how}"].append(self.step(sandbox, name, n))
                quiesce(self.daemon)
        kept = min(steps, len(self.daemon.json("history", self.recorded)))
        return (stored_bytes(self.daemon) - before) / kept / MIB

    def undo(self, name: str, *step: object) -> None:
        """After a pause such as reading the step's output takes."""
        last = self.daemon.json("history", self.recorded)[-1]["snapshot"]
        wait_for(lambda: bool(snapshots(self.daemon)[last]["standby"]), "the last standby")
        quiesce(self.daemon)
        self.times[name] += time_ctl(self.daemon, "undo", self.recorded, *step)

    def undos(self, rounds: int) -> None:
        daemon = self.daemon
        self.plain.destroy()
        (template,) = daemon.status()["templates"]
        argv = self.recorded.process("vmm").argv()
        with bare_restore(argv, folder(daemon, template["snapshot"]), daemon.dir) as bare:
            for n in range(WARM_UP_ROUNDS + rounds):
                self.step(self.recorded, "edit", n)
                self.undo("undo of the last step")
                self.step(self.recorded, "edit", n)
                steps = daemon.json("history", self.recorded)
                self.undo("undo to another step", steps[len(steps) // 2]["step"])
                bare.prepare()
                quiesce(daemon)
                self.times["bare restore"].append(bare.sample())


def measure(rounds: int) -> bool:
    steps = STEPS_PER_ROUND * rounds
    with daemon_on_ext4({"default": "2G"}) as daemon:
        progress(f"Writing {DISK_MIB} MiB in each of two guests")
        bench, label = Bench(daemon), f"{accel(daemon)}, ext4"
        progress(f"Running a job of {steps} steps in each")
        mib = bench.job(steps)
        job = dict(bench.times)
        bench.times.clear()
        progress("Timing undos")
        bench.undos(share(rounds, 3))
    undos = {name: times[WARM_UP_ROUNDS:] for name, times in bench.times.items()}
    plain, recorded = (
        [t for name in JOB for t in job[f"{name}, {how}"]] for how in ("without", "with")
    )

    heading("Milliseconds, on a loop device; loaded 2G guests")
    for name, times in (dict(sorted(job.items())) | undos).items():
        row(name, label, times)
    print(f"\nHistory adds {(mean(recorded) - mean(plain)) * 1e3:.0f} ms to the mean step.\n")

    def of_bare(name: str, limit: float) -> bool:
        return judge(f"{name} / bare", median(undos[name]) / median(undos["bare restore"]), limit)

    verdicts = [
        judge("the job's median step, in ms", median(plain) * 1e3, MEDIAN_STEP_MS_MAX),
        judge(
            "the job with history / without", sum(recorded) / sum(plain), JOB_MAX, known=JOB_KNOWN
        ),
        judge("MiB for each step", mib, STEP_MIB_MAX),
        of_bare("undo of the last step", LAST_OVER_BARE_MAX),
        of_bare("undo to another step", OTHER_OVER_BARE_MAX),
    ]
    return all(verdicts)
