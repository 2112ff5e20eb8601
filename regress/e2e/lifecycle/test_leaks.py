"""Nothing leaks."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, SANITIZED, wait_for
from holdings import holdings
from procfs import DAEMON_ROLES, Process

AT_ONCE = 8


def at_rest(daemon):
    """Its holdings, if no child is syncing or removing files or has just done so; or None."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        held = holdings(daemon)
        if len(held["children"]) == len(DAEMON_ROLES) and held == holdings(daemon):
            return held
    return None


def cycle(daemon, number):
    sandbox = daemon.create("--name", f"cycle-{number}", "--label", f"n={number}")
    assert sandbox.sh(f"echo {number} >/file; cat /file") == str(number)
    sandbox.destroy()


def wait_idle(daemon, expected):
    def same():
        try:
            return holdings(daemon) == expected
        except (FileNotFoundError, ProcessLookupError):
            return False

    try:
        wait_for(same, "the daemon to let go", timeout=30)
    except AssertionError:
        for kind, held in holdings(daemon).items():
            assert held == expected[kind], kind


@pytest.mark.parametrize("cycles", [32, pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.once
def test_cycles_leave_nothing_behind(new_daemon, cycles):
    daemon = new_daemon(templates={"default": {"memory": "256M", "pool": 0}})
    roles = [Process(daemon.parent.pid, "parent"), *map(daemon.process, DAEMON_ROLES)]
    wait_for(lambda: not any(daemon.state_dir.glob("cells/*")), "the template's cell to go")
    idle = wait_for(lambda: at_rest(daemon), "the daemon to be at rest")

    def memory_after(numbers):
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(lambda number: cycle(daemon, number), numbers))
        wait_idle(daemon, idle)
        return {process.role: process.memory("Anonymous") for process in roles}

    # The first half fills caches, and the list of recently ended sandboxes.
    before = memory_after(range(cycles // 2))
    after = memory_after(range(cycles // 2, cycles))
    growth = {role: after[role] - before[role] for role in after}
    # ASan holds on to what was freed.
    assert max(growth.values()) < (16 * MIB if SANITIZED else MIB // 2), growth
