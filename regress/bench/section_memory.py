"""Whether the memory of a process that has exited goes back to the host."""

import time

from figures import accel, judge, progress, running_daemon
from harness import MIB, Sandbox
from snapshot_tools import snapshot, snapshots

HELD_MAX = SAVED_MAX = 0.2  # of the process's size
SIZE, SECONDS = 600_000_000, 30

# A guest reports every two seconds for as long as it has more to report.
STEADY_SECONDS, POLL_SECONDS = 3, 0.25


def held(sandbox: Sandbox) -> int:
    cell = sandbox.show()["cell"]
    return sum(p.memory("Pss") for p in sandbox.daemon.processes() if p.cell == cell)


def measure(rounds: int) -> bool:
    with running_daemon(templates={"default": {"memory": "1G", "pool": 0}}) as daemon:
        label, sandbox = accel(daemon), daemon.create()
        sandbox.exec("python3", "-Sc", "pass")
        before = held(sandbox)
        progress("Running a large process, and waiting for its memory")
        sandbox.exec("python3", "-Sc", f"data = b'x' * {SIZE}")
        start = fell = time.monotonic()
        peak = least = left = held(sandbox) - before
        assert peak > SIZE / 2, "the process took too little to measure"
        while (now := time.monotonic()) < start + SECONDS:
            if (left := held(sandbox) - before) < least - MIB:
                least, fell = left, now
            if left <= HELD_MAX * SIZE and now > fell + STEADY_SECONDS:
                break
            time.sleep(POLL_SECONDS)
        taken = snapshot(sandbox)
        saved = snapshots(daemon)[taken]["size"]

    print(f"\nA process of {SIZE / MIB:.0f} MiB has exited in a guest of 1G ({label}).")
    print(f"Its cell's Pss was {peak / MIB:.0f} MiB over the {before / MIB:.0f} of before,", end="")
    print(f" and {left / MIB:.0f} after {fell - start:.1f} s.\n")
    verdicts = [
        judge("memory still held / the process's", left / SIZE, HELD_MAX),
        judge("a snapshot then / the process's memory", saved / SIZE, SAVED_MAX),
    ]
    return all(verdicts)
