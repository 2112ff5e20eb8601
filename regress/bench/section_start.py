"""How fast a sandbox starts, and what it costs."""

import time
from collections.abc import Callable
from statistics import median

from bare import BareRestore, bare_restore
from figures import (
    accel,
    heading,
    judge,
    paired,
    progress,
    quiesce,
    row,
    running_daemon,
    share,
    time_ctl,
)
from harness import MIB, Daemon
from procfs import DAEMON_ROLES, Process

RUN_OVER_EXEC_MAX = 1.5
# Emulation makes a bare restore translate all its code anew.
RUN_OVER_BARE_MAX = {"emulated": 0.25, "KVM": 0.5}
SERIES_OVER_LONE_MAX = 1.5
PUBLISHED_MS = 60

POOL, POOL_MAX, BURST, SERIES, SANDBOXES = 2, 16, 20, 12, 10
WARM_UP_ROUNDS = 2
# A warm run is near its limit, so it gets more rounds, and the cold starts one in so many.
WARM_PER_ROUND, COLD_EVERY = 3, 6
IDLE_SECONDS = 5


def templates(pool: int, pool_max: int = 0) -> dict[str, dict[str, int]]:
    return {"default": {"pool": pool, "pool_max": pool_max or pool}, "unpooled": {"pool": 0}}


class Bench:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.status = daemon.status()
        self.accel = accel(daemon)

    def quiesce(self) -> None:
        quiesce(self.daemon)

    def report(self, what: str, heat: str, samples: list[float]) -> None:
        row(what, f"{self.accel}, {heat}", samples)

    def bare_restore(self) -> BareRestore:
        self.quiesce()
        (snapshot,) = (t["snapshot"] for t in self.status["templates"] if t["name"] == "default")
        folder = self.daemon.state_dir / "engine/snapshots" / snapshot
        return bare_restore(self.daemon.processes("vmm")[0].argv(), folder, self.daemon.dir)

    def starts(self, bare: BareRestore, rounds: int) -> dict[str, list[float]]:
        sandbox = self.daemon.create()

        def once(*args: str) -> Callable[[], float]:
            return lambda: time_ctl(self.daemon, *args, "--", "true")[0]

        cases: dict[str, Callable[[], float]] = {
            "exec": once("exec", sandbox.id),
            "run": once("run"),
            "bare": bare.sample,
            "unpooled": once("run", "--template", "unpooled"),
        }
        samples: dict[str, list[float]] = {name: [] for name in cases}
        for n in range(-WARM_UP_ROUNDS, WARM_PER_ROUND * rounds):
            is_cold = n < 0 or n % COLD_EVERY == 0
            if is_cold:
                bare.prepare()
            for name in cases if is_cold else ("exec", "run"):
                self.quiesce()
                samples[name].append(cases[name]())
        sandbox.destroy()
        return {name: times[WARM_UP_ROUNDS:] for name, times in samples.items()}

    def bursts(self, pool: int) -> None:
        self.daemon.reload(templates=templates(pool))
        self.quiesce()
        each = time_ctl(self.daemon, "run", "--", "true", count=BURST)
        heat = "warm" if pool >= BURST else "mostly cold"
        self.report(f"{BURST} runs at once, a pool of {pool}, each", heat, each)

    def series(self, rounds: int) -> list[float]:
        """Runs in a row, from a pool that has grown by seeing as many once."""
        self.daemon.reload(templates=templates(POOL, POOL_MAX))
        times = []
        for _ in range(1 + rounds):
            self.quiesce()
            times += [time_ctl(self.daemon, "run", "--", "true")[0] for _ in range(SERIES)]
        self.report(f"{SERIES} runs in a row, the first time", "mostly cold", times[:SERIES])
        self.report(f"{SERIES} runs in a row, once the pool has grown", "warm", times[SERIES:])
        return times[SERIES:]

    def costs(self) -> None:
        self.daemon.reload(templates=templates(POOL))
        self.quiesce()
        assert self.daemon.parent is not None
        roles = [Process(self.daemon.parent.pid, "parent"), *map(self.daemon.process, DAEMON_ROLES)]
        print(f"\n{f'Memory in MiB ({self.accel}, warm)':65} {'Pss':>8} {'private':>8}")
        report_memory("the idle daemon, without its cells", roles, sum)

        sandboxes = []
        for _ in range(SANDBOXES):
            sandboxes.append(self.daemon.create())
            sandboxes[-1].exec("true")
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
    series = bench.series(share(rounds, 10))
    for pool in POOL, BURST:
        bench.bursts(pool)
    bench.costs()

    run = median(samples["run"])
    print(f"\nA competing system publishes {PUBLISHED_MS} ms for a start (KVM, other hardware).")
    print(f"Here a start and a command take {run * 1e3:.1f} ms ({bench.accel}, warm).\n")
    verdicts = [
        judge("run / exec", paired(samples["run"], samples["exec"]), RUN_OVER_EXEC_MAX),
        judge("a run in a row / a lone one", median(series) / run, SERIES_OVER_LONE_MAX),
        judge("run / bare restore", run / median(samples["bare"]), RUN_OVER_BARE_MAX[bench.accel]),
    ]
    return all(verdicts)


def measure(rounds: int) -> bool:
    with running_daemon(templates=templates(POOL)) as daemon:
        return compare(daemon, rounds)
