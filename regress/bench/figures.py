"""What the benchmarks share: a daemon, a stopwatch and the look of the figures."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

from harness import SPACECTL, Daemon, best_vmm, wait_for

NO_ENVIRONMENT: dict[str, str] = {}

BEST_VMM = best_vmm()

# The kernel frees a namespace some time after its last user has gone.
REST_SECONDS = 0.1


def progress(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def running_daemon(**config: Any) -> Iterator[Daemon]:
    config.setdefault("vmm", BEST_VMM)
    progress("Starting spaced")
    daemon = Daemon(**config)
    try:
        yield daemon.start()
    except Exception:
        print(daemon.log()[-4000:], file=sys.stderr)
        raise
    finally:
        daemon.close()


def accel(daemon: Daemon) -> str:
    """The label that every figure of this daemon's guests must bear."""
    return {"kvm": "KVM", "emulate": "emulated"}[daemon.status()["vmm"]["accel"]]


def quiesce(daemon: Daemon, cells: int) -> None:
    """Wait until pools are full and there are just so many cells, standbys included."""

    def idle() -> bool:
        return len(os.listdir(daemon.state_dir / "cells")) == cells

    wait_for(idle, "earlier cells to go")
    daemon.settle()
    wait_for(idle, "earlier cells to go")
    time.sleep(REST_SECONDS)


def time_ctl(daemon: Daemon, *args: object, count: int = 1) -> list[float]:
    """Start so many spacectls at once: the seconds until each has exited.

    The caller must have no other child that may end meanwhile.
    """
    argv = daemon.command(args, {})
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    running = {
        os.posix_spawn(SPACECTL, argv, NO_ENVIRONMENT, file_actions=silence) for _ in range(count)
    }
    times = []
    while running:
        pid, status = os.wait()
        times.append(time.perf_counter() - start)
        assert pid in running and status == 0, f"{argv}: wait status {status}"
        running.remove(pid)
    return times


def p99(samples: list[float]) -> float:
    return sorted(samples)[math.ceil(len(samples) * 0.99) - 1]


def heading(what: str) -> None:
    print(f"\n{what:65} {'median':>8} {'p99':>8} {'n':>5}")


def row(what: str, label: str, seconds: list[float]) -> None:
    """One line beneath heading(), in milliseconds."""
    numbers = f"{median(seconds) * 1e3:8.1f} {p99(seconds) * 1e3:8.1f} {len(seconds):5}"
    print(f"{what:42} {label:22} {numbers}", flush=True)


def judge(what: str, ratio: float, limit: float, at_least: bool = False) -> bool:
    met = ratio >= limit if at_least else ratio <= limit
    bound = f"at {'least' if at_least else 'most'} {limit:4.2f}"
    print(f"{what:42} {ratio:5.2f}, {bound}: {'met' if met else 'MISSED'}", flush=True)
    return met
