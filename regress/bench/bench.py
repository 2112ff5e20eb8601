"""How fast a sandbox starts and what it costs.  Exits 1 if a limit is missed."""

import argparse
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from bare import NO_ENVIRONMENT, BareRestore
from harness import MIB, SPACECTL, Daemon, isolate, wait_for
from procfs import DAEMON_ROLES, Process, fields

RUN_OVER_EXEC_MAX = 2.0
RUN_OVER_BARE_MAX = 0.25
PUBLISHED_MS = 60

POOL, BURST, BURSTS, SANDBOXES = 2, 20, 3, 10
WARM_UP_ROUNDS = 3
IDLE_SECONDS = 10
# The kernel frees a namespace some time after its last user has gone.
REST_SECONDS = 0.1


def templates(pool: int) -> dict[str, dict[str, int]]:
    return {"default": {"pool": pool}, "unpooled": {"pool": 0}}


def progress(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def p99(samples: list[float]) -> float:
    return sorted(samples)[math.ceil(len(samples) * 0.99) - 1]


class Bench:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.status = daemon.status()
        self.accel = {"kvm": "KVM", "emulate": "emulated"}[self.status["vmm"]["accel"]]
        self.cells = POOL

    def quiesce(self) -> None:
        """Pools are full, and the cells of earlier samples are gone."""

        def idle() -> bool:
            return len(os.listdir(self.daemon.state_dir / "cells")) == self.cells

        wait_for(idle, "earlier cells to go")
        self.daemon.settle()
        wait_for(idle, "earlier cells to go")
        time.sleep(REST_SECONDS)

    def at_once(self, count: int, *args: str) -> list[float]:
        """Seconds until each of so many spacectls has exited."""
        argv = [str(SPACECTL), "-s", str(self.daemon.socket), *args]
        start = time.perf_counter()
        running = {os.posix_spawn(SPACECTL, argv, NO_ENVIRONMENT) for _ in range(count)}
        times = []
        while running:
            pid, status = os.wait()
            times.append(time.perf_counter() - start)
            assert pid in running and status == 0, f"{argv}: wait status {status}"
            running.remove(pid)
        return times

    def report(self, what: str, heat: str, samples: list[float]) -> None:
        figures = f"{median(samples) * 1e3:8.1f} {p99(samples) * 1e3:8.1f} {len(samples):5}"
        print(f"{what:40} {f'{self.accel}, {heat}':24} {figures}", flush=True)

    def bare_restore(self) -> BareRestore:
        (snapshot,) = (t["snapshot"] for t in self.status["templates"] if t["name"] == "default")
        folder = self.daemon.state_dir / "engine/snapshots" / snapshot
        return BareRestore(self.daemon.processes("vmm")[0].argv(), folder, self.daemon.dir)

    def starts(self, rounds: int) -> dict[str, list[float]]:
        self.quiesce()
        bare, sandbox = self.bare_restore(), self.daemon.create()
        self.cells += 1

        def once(*args: str) -> Callable[[], float]:
            return lambda: self.at_once(1, *args, "--", "true")[0]

        cases = {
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
            bursts.append(self.at_once(BURST, "run", "--", "true"))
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
        for role, name in ("vmm", "VMM"), ("monitor", "monitor"):
            processes = [sandbox.process(role) for sandbox in sandboxes]
            report_memory(
                f"a sandbox's {name} after `true`, median of {SANDBOXES}", processes, median
            )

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


def judge(what: str, ratio: float, limit: float) -> bool:
    print(f"{what:24} {ratio:5.2f}, at most {limit:4.2f}: {'met' if ratio <= limit else 'MISSED'}")
    return ratio <= limit


def measure(daemon: Daemon, rounds: int) -> bool:
    bench = Bench(daemon)
    progress(f"Timing {rounds} rounds of each kind of start, in turn")
    samples = bench.starts(rounds)

    cpu, vmm = fields(Path("/proc/cpuinfo"))["model name"], bench.status["vmm"]
    print(f"{os.cpu_count()} cores of {cpu}; {vmm['driver']} {vmm['version']}; 512M guests")
    print("Warm: the VM was running already.  Cold: its VMM had to load the snapshot.")
    print(f"\n{'Milliseconds until `true` has ended':65} {'median':>8} {'p99':>8} {'n':>5}")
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
        judge("run / bare restore", run / median(samples["bare"]), RUN_OVER_BARE_MAX),
    ]
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    rounds = parser.parse_args().rounds

    isolate()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    progress("Starting spaced")
    daemon = Daemon(
        vmm={"accel": os.environ.get("SPACED_ACCEL", "auto")}, templates=templates(POOL)
    )
    try:
        return 0 if measure(daemon.start(), rounds) else 1
    except Exception:
        print(daemon.log()[-4000:], file=sys.stderr)
        raise
    finally:
        daemon.close()


if __name__ == "__main__":
    sys.exit(main())
