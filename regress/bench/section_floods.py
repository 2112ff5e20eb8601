"""A sandbox's commands and requests, alone and beside a guest that floods.  Default limits."""

import contextlib
import time
from collections.abc import Callable
from statistics import median

from figures import BEST_VMM, accel, heading, judge, progress, row
from floods import FLOODS, Street
from gateway_world import World
from harness import Daemon

# On two cores, a flood takes half the machine.
FLOODED_OVER_QUIET_MAX = 5
# A guest starts Python and gets to its limit in this time.
WARM_UP_SECONDS = 5
WARM_UP_ROUNDS = 3


def timed(work: Callable[[], None], rounds: int) -> list[float]:
    samples = []
    for _ in range(WARM_UP_ROUNDS + rounds):
        start = time.perf_counter()
        work()
        samples.append(time.perf_counter() - start)
    return samples[WARM_UP_ROUNDS:]


def sample(street: Street, rounds: int) -> dict[str, list[float]]:
    street.daemon.settle()
    time.sleep(WARM_UP_SECONDS)
    return {"exec true": timed(street.command, rounds), "request": timed(street.request, rounds)}


def measure(rounds: int) -> bool:
    with contextlib.closing(World()) as world, contextlib.closing(Daemon()) as daemon:
        progress("Starting spaced")
        street = Street(world, daemon, vmm=BEST_VMM)
        with contextlib.closing(street.neighbour):
            label, quiet, flooded = accel(daemon), sample(street, rounds), {}
            for name in FLOODS:
                progress(f"Flooding: {name}")
                with street.flood(name):
                    flooded[name] = sample(street, rounds)
    met = []
    for work, alone in quiet.items():
        heading(f"Milliseconds for the neighbour's {work}")
        row("no flood", label, alone)
        for name, samples in flooded.items():
            row(f"flood of {name}", label, samples[work])
        worst = max(median(samples[work]) for samples in flooded.values())
        met.append(judge("worst flood / none", worst / median(alone), FLOODED_OVER_QUIET_MAX))
    return all(met)
