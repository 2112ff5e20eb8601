"""The queue of operations, without VMs: regress/model runs the engine on a simulated host.

To replay a sequence that fails: SEED=number build/unit/model trace
"""

import os
import re

import pytest

from harness import BUILD, DEADLINE, SANITIZED, run

NEVER_QUEUED = "(CREATE|KEEP|HALT|FAIL|RESCUE)"
QUEUE_FLAGS = "(URGENT|FIRST|WAITS|OWED)"

# Why a wrong row may go unnoticed.  Each mutant is "VERDICT ROW COLUMN CHANGE".
REASONS = {
    r"\w+ (MOVE|TAKEOVER) .*": "only a cluster has them",
    r"unreached (SYNC|DISMISS|PROMOTE) (CLOSES|FORCED) .*": "it commits nothing of its own",
    r"unreached \w+ starting .*": "no client knows of a sandbox that is starting",
    r"equal .*": "W where nothing wakes and B where there is no disk refuse; B with one is R",
    rf"unreached {NEVER_QUEUED} {QUEUE_FLAGS} .*": "it is never in the queue",
    r"unreached (BRANCH|SNAPSHOT|CHECKPOINT|EXPIRE|CHECK|AUTOSNAPSHOT) (CLOSES|FORCED) .*": (
        "it never calls op_commit()"
    ),
    r"unreached (CREATE|EXPIRE_SAVE|AUTOSAVE|REBOOT|RESCUE) CLOSES .*": "no rewind is open then",
    r"missed STOP_SAVE (WAITS|CLOSES) .*": "a stop has tried to close every rewind by then",
    r"missed STREAM FORCED .*": "a command whose step is not recorded is refused either way",
    r"missed CREATE FORCED .*": "a create that is not recorded is destroyed unannounced",
    r"\w+ (GROUPS|DESTROY) (FIRST|WAITS|OWED) .*": "it is urgent, so it starts as it arrives",
    rf"\w+ (AUTOSAVE|AUTOSNAPSHOT) ({QUEUE_FLAGS}|paused|saved|failed|ended) .*": (
        "it is submitted for a quiet, running sandbox, and starts in the same turn"
    ),
    r"\w+ STOP_SAVE (URGENT|FIRST|saved|failed|ended) .*": (
        "it is submitted for a quiet sandbox with a VM, and starts in the same turn"
    ),
    r"unreached CREATE (running|paused|saved|failed|ended) .*": "its batch has been given up",
    r"unreached (KEEP|FAIL|HALT|RESCUE) ended .*": "its caller leaves an ended sandbox alone",
    r"unreached (HALT|REBOOT|RESCUE) saved .*": "a saved sandbox has no VM to halt or lose",
    r"unreached HALT failed .*": "nor has a failed one",
    r"\w+ (HALT|RESCUE) paused .*": "it needs a halt while the VM runs for a moment",
    r"missed FAIL saved .*": "it needs a damaged record of a snapshot",
    r"missed \w+ failed _>W": "only one that is restarting wakes, and its boot goes first",
    r"missed REWIND ended E>[_WB]": "it is refused either way, in other words",
}


def model(*argv, **settings):
    env = os.environ | {name: str(value) for name, value in settings.items()}
    # Recording a stack for each allocation would double the time.  A replay has them.
    env["ASAN_OPTIONS"] = "malloc_context_size=0"
    result = run([BUILD / "unit/model", *argv], status=None, timeout=20 * DEADLINE, env=env)
    assert result.returncode == 0, result.stdout[-20000:] + result.stderr
    return result.stdout.splitlines()


def run_sequences(first, count):
    """A run in which something never happened would prove nothing about it."""
    lines = [line.split(" ", 1) for line in model(SEED=first, COUNT=count)]
    totals = {what: int(number) for number, what in lines}
    assert totals["sequences"] == count
    assert sum(what.startswith("operation: ") for what in totals) >= 20
    assert [what for what, number in totals.items() if number == 0] == []


def test_model_sequences():
    run_sequences(0, 3000 if SANITIZED else 100_000)


@pytest.mark.slow
def test_model_many_more_sequences():
    run_sequences(100_000, 200_000)


def test_model_ttl_runs_out_during_a_rewind():
    steps = "\n".join(model("trace", SEED=0, COUNT=1))
    assert re.search(r"EXPIRE_SAVE is queued.*audit: rewind.*its ttl ran out", steps, re.DOTALL)


@pytest.mark.once
def test_model_catches_wrong_rows():
    mutants = model("mutate")
    left = [mutant for mutant in mutants if not mutant.startswith("caught ")]
    assert len(mutants) - len(left) > 700
    assert [m for m in left if not any(re.fullmatch(reason, m) for reason in REASONS)] == []
