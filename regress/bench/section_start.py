"""How fast a sandbox starts, and what it costs."""

import time
from collections.abc import Callable
from statistics import median

from bare import BareRestore, bare_restore
from figures import accel, heading, judge, progress, quiesce, row, running_daemon, time_ctl
from harness import MIB, Daemon
from procfs import DAEMON_ROLES, Process

RUN_OVER_EXEC_MAX = 1.5
# Emulation makes a bare restore translate all its code anew.
RUN_OVER_BARE_MAX = {"emulated": 0.25, "KVM": 0.5}
PUBLISHED_MS = 60

POOL, BURST, BURSTS, SANDBOXES = 2, 20, 3, 10
WARM_UP_ROUNDS = 3
IDLE_SECONDS = 10


def templates(pool: int) -> dict[str, dict[str, int]]:
    return {"default": {"pool": pool}, "unpooled": {"pool": 0}}


class Bench:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.status = daemon.status()
        self.accel = accel(daemon)
        self.cells = POOL

    def quiesce(self) -> None:
        quiesce(self.daemon, self.cells)

    def report(self, what: str, heat: str, samples: list[float]) -> None:
        row(what, f"{self.accel}, {heat}", samples)

    def bare_restore(self) -> BareRestore:
        self.quiesce()
        (snapshot,) = (t["snapshot"] for t in self.status["templates"] if t["name"] == "default")
        folder = self.daemon.state_dir / "engine/snapshots" / snapshot
        return bare_restore(self.daemon.processes("vmm")[0].argv(), folder, self.daemon.dir)

    def starts(self, bare: BareRestore, rounds: int) -> dict[str, list[float]]:
        sandbox = self.daemon.create()
        self.cells += 1

        def once(*args: str) -> Callable[[], float]:
            return lambda: time_ctl(self.daemon, *args, "--", "true")[0]

        cases: dict[str, Callable[[], float]] = {
            "exec": once("exec", sandbox.id),
            "run": once("run"),
            "bare": bare.sample,
            "unpooled": once("run", "--template", "unpooled"),
        }
        samples: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(WARM_UP_ROUNDS + rounds):
            bare.prepare()
            for name, case in cases.items():
                self.quiesce()
                samples[name].append(case())
        sandbox.destroy()
        self.cells -= 1
        return {name: times[WARM_UP_ROUNDS:] for name, times in samples.items()}

    def bursts(self, pool: int) -> None:
        self.daemon.reload(templates=templates(pool))
        self.cells = pool
        bursts = []
        for _ in range(BURSTS):
            self.quiesce()
            bursts.append(time_ctl(self.daemon, "run", "--", "true", count=BURST))
        heat = "warm" if pool >= BURST else "mostly cold"
        each = [seconds for burst in bursts for seconds in burst]
        self.report(f"{BURST} runs at once, pool: {pool}, each", heat, each)
        self.report(f"{BURST} runs at once, pool: {pool}, the last", heat, [b[-1] for b in bursts])

    def costs(self) -> None:
        self.daemon.reload(templates=templates(POOL))
        self.cells = POOL
        self.quiesce()
        assert self.daemon.parent is not None
        roles = [Process(self.daemon.parent.pid, "parent"), *map(self.daemon.process, DAEMON_ROLES)]
        print(f"\n{f'Memory in MiB ({self.accel}, warm)':65} {'Pss':>8} {'private':>8}")
        report_memory("the idle daemon, without its cells", roles, sum)

        sandboxes = []
        for _ in range(SANDBOXES):
            sandboxes.append(self.daemon.create())
            sandboxes[-1].exec("true")
            self.cells += 1
            self.quiesce()
        cells = {sandbox.show()["cell"] for sandbox in sandboxes}
        ours = [process for process in self.daemon.processes() if process.cell in cells]
        for role in sorted({process.role for process in ours}, reverse=True):
            what = f"a sandbox's {role} after `true`, median of {SANDBOXES}"
            report_memory(what, [process for process in ours if process.role == role], median)

        vmms = [sandbox.process("vmm") for sandbox in sandboxes]
        before = [vmm.cpu_seconds() for vmm in vmms]
        time.sleep(IDLE_SECONDS)
        used = median(vmm.cpu_seconds() - then for vmm, then in zip(vmms, before, strict=True))
        print(f"\nAn idle VM uses {used / IDLE_SECONDS:.2%} of a core ({self.accel}, warm).")


def report_memory(
    what: str, processes: list[Process], combine: Callable[[list[int]], float]
) -> None:
    pss = combine([process.memory("Pss") for process in processes])
    private = combine([process.memory("Private_Clean", "Private_Dirty") for process in processes])
    print(f"{what:65} {pss / MIB:8.1f} {private / MIB:8.1f}")


def compare(daemon: Daemon, rounds: int) -> bool:
    bench = Bench(daemon)
    progress(f"Timing {rounds} rounds of each kind of start, in turn")
    with bench.bare_restore() as bare:
        samples = bench.starts(bare, rounds)

    vmm = bench.status["vmm"]
    print(f"{vmm['driver']} {vmm['version']}; 512M guests")
    print("Warm: the VM was running already.  Cold: its VMM had to load the snapshot.")
    heading("Milliseconds until `true` has ended")
    bench.report("exec in a running sandbox", "warm", samples["exec"])
    bench.report("run from a full pool", "warm", samples["run"])
    bench.report("bare restore, with no daemon", "cold", samples["bare"])
    bench.report("run with pool: 0", "cold", samples["unpooled"])
    for pool in POOL, BURST:
        bench.bursts(pool)
    bench.costs()

    run = median(samples["run"])
    print(f"\nA competing system publishes {PUBLISHED_MS} ms for a start (KVM, other hardware).")
    print(f"Here a start and a command take {run * 1e3:.1f} ms ({bench.accel}, warm).\n")
    verdicts = [
        judge("run / exec", run / median(samples["exec"]), RUN_OVER_EXEC_MAX),
        judge("run / bare restore", run / median(samples["bare"]), RUN_OVER_BARE_MAX[bench.accel]),
    ]
    return all(verdicts)


def measure(rounds: int) -> bool:
    with running_daemon(templates=templates(POOL)) as daemon:
        return compare(daemon, rounds)
