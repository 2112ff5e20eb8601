"""Snapshots bring back exactly what was there, and their commands do as the manual says."""

import time

import pytest

from harness import MIB, wait_for
from snapshot_tools import (
    PANIC,
    branch,
    change,
    checksums,
    clear,
    events,
    mark,
    marked,
    snapshot,
    snapshots,
    start_keeper,
    stored,
    stored_bytes,
)

pytestmark = pytest.mark.sanitized

slow = pytest.mark.slow


@pytest.fixture
def daemon(daemon):
    yield daemon
    clear(daemon)


def test_rollback_restores_memory_and_files(daemon):
    sandbox = daemon.create("--name", "box")
    then = start_keeper(sandbox, mib=100)
    taken = snapshot(sandbox)
    memory, files = change(sandbox, "later").split()
    assert memory not in then and files not in then

    wait_for(lambda: snapshots(daemon)[taken]["standby"], "the standby")
    daemon.ctl("rollback", "box")
    assert checksums(sandbox) == then
    assert change(sandbox, "other") != then
    daemon.ctl("rollback", "box")
    assert checksums(sandbox) == then
    assert daemon.json("show", "box")["id"] == sandbox.id


def standby_of(sandbox, others):
    """The VMM of the one standby that is not among the others."""
    sandbox.daemon.settle()
    (vmm,) = wait_for(lambda: set(sandbox.daemon.processes("vmm")) - others, "a standby")
    return vmm


def test_a_snapshot_that_was_rolled_back_to_gets_a_standby(daemon, sandbox):
    sandbox.sh("echo older >/mark")
    older = snapshot(sandbox)
    sandbox.sh("echo latest >/mark")
    latest = snapshot(sandbox)
    daemon.ctl("rollback", sandbox, older)
    daemon.settle()
    assert snapshots(daemon)[older]["standby"] and snapshots(daemon)[latest]["standby"]
    waiting = daemon.processes("vmm")
    daemon.ctl("rollback", sandbox, older)
    assert sandbox.process("vmm") in waiting and sandbox.sh("cat /mark") == "older"

    daemon.ctl("rollback", sandbox)
    daemon.settle()
    assert sandbox.sh("cat /mark") == "latest" and not snapshots(daemon)[older]["standby"]


@pytest.mark.parametrize("status", [0, 1])
def test_a_rewind_has_a_standby_while_its_command_runs(daemon, sandbox, status):
    daemon.settle()
    before, old = set(daemon.processes("vmm")), sandbox.process("vmm")
    script = f"touch /mark; echo started; read line; exit {status}"
    client = sandbox.spawn(script, flags=["-i", "--rewind"])
    assert client.stdout.readline() == b"started\n"
    standby = standby_of(sandbox, before)
    client.communicate(b"\n")
    assert client.returncode == status
    assert sandbox.process("vmm") == (standby if status else old)
    assert sandbox.sh("test -e /mark; echo $?") == str(status)
    wait_for(lambda: len(daemon.processes("vmm")) == len(before), "the spare VM to end")


@pytest.mark.parametrize("rounds, mib", [(2, 8), pytest.param(50, 100, marks=slow)])
def test_rounds_of_pause_and_resume_keep_every_write(daemon, sandbox, rounds, mib):
    start_keeper(sandbox, mib)
    for number in range(rounds):
        written, vmm = change(sandbox, number), sandbox.process("vmm")
        daemon.ctl("pause", "--disk", sandbox)
        record = sandbox.show()
        assert record["state"] == "saved"
        assert list(snapshots(daemon, sandbox, kind="saved")) == [record["snapshot"]]
        wait_for(lambda vmm=vmm: not vmm.alive(), "the VM to end")
        daemon.ctl("resume", sandbox)
        assert checksums(sandbox) == written, f"round {number}"
    assert sandbox.show()["snapshot"] is None
    wait_for(lambda: stored_bytes(daemon) < (mib + 48) * MIB, "earlier rounds' pages to go")


@pytest.mark.parametrize("depth, mib", [(2, 8), pytest.param(8, 100, marks=slow)])
def test_snapshots_of_snapshots_outlive_their_ancestors(daemon, sandbox, depth, mib):
    start_keeper(sandbox, mib)
    expected, parent = {}, None
    for level in range(depth):
        written = change(sandbox, level)
        taken = snapshot(sandbox, "--name", f"level-{level}")
        assert snapshots(daemon)[taken]["parent"] == parent
        expected[taken], parent = written, taken
        sandbox.destroy()
        sandbox = daemon.create("--from", f"level-{level}")
    for taken, written in expected.items():
        copy = daemon.create("--from", taken)
        assert daemon.ctl("forget", taken).stdout == f"{taken}\n"
        assert checksums(copy) == written
        copy.destroy()

    # Every snapshot that this one came from is forgotten.
    last = change(sandbox, "last")
    daemon.ctl("pause", "--disk", sandbox)
    daemon.ctl("resume", sandbox)
    assert checksums(sandbox) == last
    sandbox.destroy()
    wait_for(lambda: not stored(daemon), "the files to go with their last user")


@pytest.mark.parametrize("mib", [8, pytest.param(100, marks=slow)])
def test_eight_branches_diverge(sandbox, mib):
    then = start_keeper(sandbox, mib)
    family = [sandbox, *branch(sandbox, 8)]
    own = []
    for member in family:
        assert checksums(member) == then
        own.append(change(member, member.id))
    assert len({part for sums in own for part in sums.split()}) == 2 * len(family)
    assert [checksums(member) for member in family] == own


def test_rollback_goes_back_and_forth(daemon, sandbox):
    taken = {}
    for value in "a", "b":
        mark(sandbox, value)
        taken[value] = snapshot(sandbox)
    daemon.ctl("rollback", sandbox, taken["a"][:-2])
    assert marked(sandbox) == "a"
    mark(sandbox, "c")
    taken["c"] = snapshot(sandbox)
    daemon.ctl("rollback", sandbox, taken["b"])
    assert marked(sandbox) == "b"

    # A checkpoint is later, but is not what a rollback means.
    sandbox.exec("true", flags=["--rewind"])
    daemon.ctl("rollback", sandbox)
    assert marked(sandbox) == "c"

    listed = snapshots(daemon, sandbox, kind="manual")
    assert [s["parent"] for s in listed.values()] == [None, taken["a"], taken["a"]]
    assert f"\n`-{taken['c']} " in daemon.ctl("snapshots", sandbox).stdout
    wait_for(lambda: len(events(sandbox, "rollback")) == 3, "the audit lines")


def test_only_named_snapshots_outlive_their_sandbox(daemon):
    sandbox = daemon.create("-e", "A=1", "--label", "k=v", "--ttl", "1h")
    mark(sandbox, "kept")
    named = daemon.json("snapshot", "--name", "keeper", sandbox)
    snapshot(sandbox)
    assert named.items() >= {"name": "keeper", "kind": "manual", "sandbox": sandbox.id}.items()
    assert named["size"] > 0 and named["vmm"]["version"] == daemon.status()["vmm"]["version"]
    assert "keeper" in daemon.ctl("snapshot", "--name", "keeper", sandbox, status=1).stderr
    sandbox.destroy()
    assert list(snapshots(daemon)) == [named["id"]]
    wait_for(lambda: stored(daemon) == {named["id"]}, "the unnamed one's files to go")

    copy = daemon.create("--from", "keeper")
    assert marked(copy) == "kept" and copy.sh("echo $A") == "1"
    assert copy.show()["labels"] == {} and copy.show()["expires"] is None
    assert daemon.ctl("run", "--from", "keeper", "cat", "/mark").stdout == "kept\n"


def test_branches_keep_settings(daemon):
    source = daemon.create("--name", "source", "-e", "A=1", "-l", "k=v", "-l", "n=0")
    (copy,) = branch(source, 1, "--label", "n=1", "--ttl", "1h")
    source.destroy()
    record = copy.show()
    assert record["labels"] == {"k": "v", "n": "1"} and record["expires"] and not record["name"]
    assert copy.sh("echo $A") == "1"


def test_mistakes_are_named_and_change_nothing(daemon, sandbox):
    mark(sandbox, "same")
    assert "snapshot" in daemon.ctl("rollback", sandbox, status=1).stderr
    for line in ["rollback", sandbox], ["forget"], ["create", "--from"]:
        assert "absent" in daemon.ctl(*line, "absent", status=1).stderr
    assert "letter" in daemon.ctl("snapshot", "--name", "0abc", sandbox, status=1).stderr
    daemon.ctl("branch", "--count", 10**9, sandbox, status=1)
    assert marked(sandbox) == "same" and len(daemon.json("list")) == 1

    daemon.ctl("pause", "--disk", sandbox)
    daemon.ctl("forget", sandbox.show()["snapshot"], status=1)
    daemon.ctl("resume", sandbox)
    assert marked(sandbox) == "same"


@pytest.mark.parametrize(
    "flags, state", [pytest.param([], "paused", marks=slow), (["--disk"], "saved")]
)
def test_a_sandbox_at_rest_can_be_copied(daemon, sandbox, flags, state):
    mark(sandbox, "resting")
    daemon.ctl("pause", *flags, sandbox)
    taken, (twin,) = snapshot(sandbox), branch(sandbox, 1)
    assert sandbox.show()["state"] == state
    daemon.ctl("resume", sandbox)
    assert {marked(s) for s in (sandbox, twin, daemon.create("--from", taken))} == {"resting"}


def test_rollback_revives_a_dead_guest(daemon, sandbox):
    mark(sandbox, "alive")
    snapshot(sandbox)
    sandbox.sh(PANIC, status=125)
    sandbox.wait_state("failed")
    daemon.ctl("rollback", sandbox)
    assert marked(sandbox) == "alive" and sandbox.show()["reason"] is None


@pytest.mark.parametrize(
    "how", ["create", *(pytest.param(h, marks=slow) for h in ("rollback", "resume"))]
)
@pytest.mark.slow
def test_cold_start_has_the_disk_and_no_processes(daemon, sandbox, how):
    mark(sandbox, "written")
    pid = sandbox.detach("exec sleep 1000")
    taken = snapshot(sandbox)
    if how == "create":
        sandbox = daemon.create("--from", taken, "--cold")
    else:
        daemon.ctl("pause", "--disk", sandbox)
        daemon.ctl(how, "--cold", sandbox)
    assert sandbox.sh("cat /mark; ls /dev/shm") == "written"
    assert "sleep" not in sandbox.sh(f"cat /proc/{pid}/comm || true")

    mark(sandbox, "booted")
    snapshot(sandbox)
    mark(sandbox, "later")
    daemon.ctl("rollback", sandbox)
    assert marked(sandbox) == "booted"


@pytest.mark.parametrize("rounds", [2, pytest.param(20, marks=slow)])
def test_idle_sandbox_is_saved_and_the_next_use_resumes_it(daemon, sandbox, rounds):
    written = start_keeper(sandbox)
    daemon.ctl("set", sandbox, "--idle", "1s")
    for number in range(rounds):
        sandbox.wait_state("saved")
        assert checksums(sandbox) == written
        written = change(sandbox, number)
    assert len(events(sandbox, "resume")) >= rounds - 1


def test_commands_and_forwards_are_not_idleness(daemon, sandbox):
    def stays_up():
        time.sleep(2.5)
        return sandbox.show()["state"] == "running"

    pid = sandbox.detach("exec sleep 1000")
    daemon.ctl("set", sandbox, "--idle", "1s")
    assert stays_up()
    (forward := daemon.spawn("forward", sandbox, "0:80")).stdout.readline()
    daemon.ctl("kill", sandbox, pid)
    assert stays_up()
    forward.terminate()
    sandbox.wait_state("saved")


def test_timeout_of_a_command_that_has_ended_is_no_use(daemon, sandbox):
    sandbox.exec("true", flags=["--timeout", "1h"])
    daemon.ctl("set", sandbox, "--idle", "100ms")
    sandbox.wait_state("saved")


def test_each_step_is_audited(daemon, sandbox):
    taken = snapshot(sandbox)
    for line in ["rollback"], ["branch"], ["pause", "--disk"], ["resume"]:
        daemon.ctl(*line, sandbox)
    daemon.ctl("forget", taken)
    wait_for(lambda: events(sandbox, "forget"), "the last line")
    seen = iter(line["event"] for line in daemon.audit(sandbox))
    assert all(e in seen for e in ("snapshot", "rollback", "branch", "pause", "resume", "forget"))
    assert events(sandbox, "pause")[0]["disk"] is True
