"""What the benchmarks share: a daemon, a stopwatch and the look of the figures."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

from harness import DEADLINE, GIB, SPACECTL, Daemon, best_vmm
from volume import state_on

NO_ENVIRONMENT: dict[str, str] = {}

BEST_VMM = best_vmm()

# The kernel frees a namespace some time after its last user has gone.
REST_SECONDS = 0.1


def progress(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def running_daemon(**config: Any) -> Iterator[Daemon]:
    config.setdefault("vmm", BEST_VMM)
    config.setdefault("limits", {"memory": "64G"})
    progress("Starting spaced")
    daemon = Daemon(**config)
    try:
        yield daemon.start()
    except Exception:
        print(daemon.log()[-4000:], file=sys.stderr)
        raise
    finally:
        daemon.close()


@contextlib.contextmanager
def daemon_on_ext4(memories: dict[str, str]) -> Iterator[Daemon]:
    """It has a template of each name and size, with no pool, and its state on a loop device."""
    templates = {name: {"memory": size, "pool": 0} for name, size in memories.items()}
    daemon = Daemon(vmm=BEST_VMM, templates=templates, limits={"memory": "64G"})
    with contextlib.closing(daemon), state_on(daemon, "ext4", 32 * GIB):
        yield daemon.start()


def accel(daemon: Daemon) -> str:
    """The label that every figure of this daemon's guests must bear."""
    return {"kvm": "KVM", "emulate": "emulated"}[daemon.status()["vmm"]["accel"]]


def quiesce(daemon: Daemon) -> None:
    """Wait until pools are full, and the cells that were ended have gone."""
    daemon.settle()
    end = time.monotonic() + DEADLINE
    while len(os.listdir(daemon.state_dir / "cells")) != len(daemon.processes("vmm")):
        assert time.monotonic() < end, "earlier cells do not go"
        time.sleep(0.02)
    time.sleep(REST_SECONDS)


def time_ctl(daemon: Daemon, *args: object, count: int = 1, status: int = 0) -> list[float]:
    """Start so many spacectls at once: the seconds until each has exited.

    The caller must have no other child that may end meanwhile.
    """
    argv = daemon.command(args, {})
    silent = (1, 2) if status != 0 else (1,)
    silence = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in silent]
    start = time.perf_counter()
    running = {
        os.posix_spawn(SPACECTL, argv, NO_ENVIRONMENT, file_actions=silence) for _ in range(count)
    }
    times = []
    while running:
        pid, ending = os.wait()
        times.append(time.perf_counter() - start)
        assert pid in running and ending == status << 8, f"{argv}: wait status {ending}"
        running.remove(pid)
    return times


def share(rounds: int, divisor: int) -> int:
    """The rounds for a slow case, or for one that is far from its limit."""
    return max(rounds // divisor, min(rounds, 3))


def p99(samples: list[float]) -> float:
    return sorted(samples)[math.ceil(len(samples) * 0.99) - 1]


def heading(what: str) -> None:
    print(f"\n{what:65} {'median':>8} {'p99':>8} {'n':>5}")


def row(what: str, label: str, seconds: list[float]) -> None:
    """One line beneath heading(), in milliseconds."""
    numbers = f"{median(seconds) * 1e3:8.1f} {p99(seconds) * 1e3:8.1f} {len(seconds):5}"
    print(f"{what:42} {label:22} {numbers}", flush=True)


def paired(samples: list[float], baselines: list[float]) -> float:
    """The median ratio of samples that were taken side by side, which the host's drift spares."""
    return median(a / b for a, b in zip(samples, baselines, strict=False))


def judge(
    what: str, ratio: float, limit: float, at_least: bool = False, known: float | None = None
) -> bool:
    """known is how far a miss that docs/performance.md explains may go before it fails."""

    def is_within(bound: float) -> bool:
        return ratio >= bound if at_least else ratio <= bound

    is_known = known is not None and is_within(known)
    verdict = "met" if is_within(limit) else "a known miss" if is_known else "MISSED"
    bound = f"at {'least' if at_least else 'most'} {limit:4.2f}"
    print(f"{what:48} {ratio:5.2f}, {bound}: {verdict}", flush=True)
    return verdict != "MISSED"
