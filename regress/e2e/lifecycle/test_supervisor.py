"""exec --rewind, and templates that are supervised."""

from datetime import datetime
from itertools import pairwise

import pytest

from harness import DEADLINE, wait_for
from snapshot_tools import PANIC, events, mark, marked, marking, snapshot, snapshots, stored

pytestmark = pytest.mark.sanitized

slow = pytest.mark.slow

# A name is not rewound, so "doomed" is a fault that no checkpoint cures.
HEALTH = 'flock /run/lock test -x /usr/bin/curl && [ "$(hostname)" != doomed ]'
SUPERVISE = {"checkpoint": "2s", "interval": "500ms", "timeout": "8s", "keep": 2, "health": HEALTH}
REMOVE_CURL = "dpkg --remove --force-depends curl"


def rewinds(sandbox, count=1):
    return wait_for(lambda: len(found := events(sandbox, "rewind")) >= count and found, "a rewind")


@pytest.mark.parametrize(
    "flags, script, status, reason",
    [
        (["--rewind"], "exit 3", 3, "status 3"),
        (["--rewind"], "kill -9 $$", 137, "status 137"),
        (["--rewind", "--timeout", "6s"], "while :; do :; done", 124, "timed out"),
        (["--rewind"], f"sleep 0.5; {PANIC}", 125, ""),
        pytest.param(
            ["--rewind", "--check", "python3 -c pass"], "rm -rf /usr", 1, "check", marks=slow
        ),
        (["--check", "command -v curl"], f"{REMOVE_CURL} >/dev/null", 1, "check"),
        pytest.param(["--check", "sleep 99", "--timeout", "3s"], ":", 1, "timed out", marks=slow),
        pytest.param(["--check", PANIC], ":", 1, "", marks=slow),
    ],
    ids=["status", "signal", "loop", "panic", "usr", "package", "slow-check", "fatal-check"],
)
def test_rewind_rescues_and_delivers(sandbox, flags, script, status, reason):
    mark(sandbox, "good")
    pid = sandbox.detach("exec sleep 1000")
    script = f"{marking('bad')}; echo out; echo err >&2; {script}"
    done = sandbox.exec("sh", "-c", script, flags=flags, status=status)
    assert done.stdout == "out\n" and done.stderr.startswith("err\n") and "rewound" in done.stderr
    assert marked(sandbox) == "good"
    sandbox.sh(f"kill -0 {pid} && test -x /usr/bin/python3 -a -x /usr/bin/curl")
    (event,) = rewinds(sandbox)
    assert event["reason"] and reason in event["reason"]


def test_success_is_kept_and_leaves_no_checkpoints(daemon, sandbox):
    flags = ["-i", "-w", "/srv", "-e", "A=1", "--check", 'cat file; [ "$A" = 1 ]']
    for text in "one", "two", "three":
        done = sandbox.exec("tee", "file", flags=flags, input=text)
        assert (done.stdout, done.stderr) == (text, text)
    assert sandbox.sh("cat /srv/file") == "three" and not events(sandbox, "rewind")
    assert not snapshots(daemon, sandbox)
    sandbox.destroy()
    wait_for(lambda: not stored(daemon), "the checkpoints to go")


def test_run_takes_a_check(daemon):
    daemon.ctl("run", "--check", "test -e /made", "touch", "/made")
    daemon.ctl("run", "--check", "test -e /made", "true", status=1)


def test_a_client_that_dies_is_rewound(sandbox):
    mark(sandbox, "good")
    client = sandbox.spawn(f"{marking('bad')}; echo done; sleep 1000", flags=["--rewind"])
    client.stdout.readline()
    client.kill()
    assert rewinds(sandbox)[0]["reason"]
    assert marked(sandbox) == "good"


def test_trials_take_turns(daemon, sandbox):
    failing = sandbox.spawn("echo bad >>/log; read _; exit 1", flags=["-i", "--rewind"])
    others = [
        daemon.spawn("exec", "--rewind", sandbox, "sh", "-c", f"echo {n} >>/log; exit {n % 2}")
        for n in range(4)
    ]
    failing.communicate(timeout=DEADLINE)
    assert [client.wait(DEADLINE) for client in (failing, *others)] == [1, 0, 1, 0, 1]
    assert sorted(sandbox.sh("cat /log").split()) == ["0", "2"]


def test_destroy_ends_a_trial_and_those_that_wait(daemon, sandbox):
    first = sandbox.spawn("sleep 1000", flags=["--rewind"])
    second = daemon.spawn("exec", "--rewind", sandbox, "true")
    sandbox.destroy()
    assert first.wait(DEADLINE) == second.wait(DEADLINE) == 125
    assert sandbox.show()["state"] == "ended"
    wait_for(lambda: not stored(daemon), "the checkpoint to go")


@pytest.fixture(scope="module")
def supervising_daemon(module_daemon):
    template = {"memory": "256M", "pool": 0, "supervise": SUPERVISE}
    return module_daemon(templates={"default": template})


@pytest.fixture
def watched(supervising_daemon, borrow):
    """A supervised sandbox, whose latest checkpoint has the mark "good"."""
    sandbox = borrow(supervising_daemon).create()
    mark(sandbox, "good")
    # The next may have been under way.
    await_checkpoints(sandbox, 2)
    return sandbox


def checkpoints(sandbox):
    return set(snapshots(sandbox.daemon, sandbox, kind="checkpoint"))


def await_checkpoints(sandbox, count):
    seen = checkpoints(sandbox)
    wanted = len(seen) + count
    wait_for(lambda: seen.update(checkpoints(sandbox)) or len(seen) >= wanted, "checkpoints")


@pytest.mark.parametrize(
    "harm, reason",
    [
        # Under the lock: a checkpoint taken half way would pass as healthy, and do the harm again.
        pytest.param(f"flock /run/lock {REMOVE_CURL}", "health", id="package"),
        pytest.param(PANIC, "panic", id="panic"),
        pytest.param("rm /usr/bin/curl; rm -rf /usr", "health", id="usr", marks=slow),
        pytest.param(
            "flock /run/lock sh -c 'while :; do :; done'", "health", id="loop", marks=slow
        ),
    ],
)
def test_supervisor_rescues(watched, harm, reason):
    watched.sh(harm, status=None)
    assert reason in rewinds(watched)[0]["reason"]
    wait_for(watched.works, "the sandbox to work again")
    assert marked(watched) == "good"
    watched.sh(HEALTH)


@slow
def test_supervisor_rescues_from_a_killed_vmm(watched):
    watched.daemon.kill(watched.process("vmm"))
    assert rewinds(watched)[0]["reason"]
    wait_for(watched.works, "the sandbox to work again")
    assert marked(watched) == "good"


def test_old_checkpoints_go_and_manual_snapshots_stay(watched):
    manual = snapshot(watched)
    await_checkpoints(watched, 2)
    wait_for(lambda: len(checkpoints(watched)) == SUPERVISE["keep"], "the oldest to go")
    assert list(snapshots(watched.daemon, watched, kind="manual")) == [manual]
    assert not events(watched, "rewind")


@slow
def test_a_paused_sandbox_is_not_unhealthy(watched):
    daemon = watched.daemon
    for flags, state in ([], "paused"), (["--disk"], "saved"):
        daemon.ctl("pause", *flags, watched)
        await_checkpoints(clock := daemon.create(), 5)
        clock.destroy()
        assert watched.show()["state"] == state
        daemon.ctl("resume", watched)
        await_checkpoints(watched, 1)
    assert not events(watched, "rewind")


@slow
def test_supervisor_backs_off_and_gives_up(watched):
    watched.daemon.ctl("set", watched, "--name", "doomed")
    assert "gave up" in wait_for(
        lambda: "gave up" in (r := watched.show()["reason"] or "") and r, "it"
    )
    returns = rewinds(watched, 5)
    times = [datetime.fromisoformat(event["time"]) for event in returns]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert len(returns) == 5 and gaps[-1] > 2 * gaps[0]
    targets = [event["snapshot"] for event in returns]
    assert targets[0] == targets[1] != targets[2]
