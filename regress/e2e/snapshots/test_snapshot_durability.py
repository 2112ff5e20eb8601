"""Nothing reported saved is lost: to a power cut, a full disk or a kill."""

import os
import random
import signal
import time
from functools import partial

import pytest

from harness import DEADLINE, MIB, Sandbox, wait_for
from procfs import DAEMON_ROLES, VM_ROLES
from ptrace import kill_next_child, traced
from snapshot_tools import (
    change,
    checksums,
    clear,
    events,
    mark,
    marked,
    marking,
    snapshot,
    snapshots,
    start_keeper,
    stored,
)
from volume import state_on

pytestmark = pytest.mark.sanitized

slow = pytest.mark.slow
TEMPLATES = {"default": {"memory": "256M", "pool": 0}}


@pytest.fixture(scope="module", params=["ext4", pytest.param("xfs", marks=slow)])
def module_volume(request, module_daemon):
    daemon = module_daemon(start=False, templates=TEMPLATES)
    with state_on(daemon, request.param) as volume:
        daemon.start()
        yield volume


@pytest.fixture
def volume(module_volume, borrow):
    borrow(module_volume.daemon, may_restart=True)
    yield module_volume
    clear(module_volume.daemon)


@pytest.mark.parametrize("how", ["snapshot", "pause", pytest.param("stop", marks=slow)])
@pytest.mark.once
def test_power_loss_just_after_saved(volume, how):
    daemon = volume.daemon
    sandbox = daemon.create()
    start_keeper(sandbox)
    snapshot(sandbox)
    daemon.ctl("rollback", sandbox)
    written = change(sandbox, "last")
    if how == "stop":
        assert daemon.stop() == 0
    else:
        daemon.ctl(how, *(["--disk"] if how == "pause" else []), sandbox)
    volume.cut_power()
    daemon.start()
    if how == "stop":
        sandbox.wait_state("running")
    else:
        daemon.ctl("resume" if how == "pause" else "rollback", sandbox)
    assert checksums(sandbox) == written


@pytest.mark.once
def test_naming_a_saved_sandbox_is_durable_and_holds_nobody_up(volume):
    daemon = volume.daemon
    mark(sandbox := daemon.create(), "kept")
    daemon.ctl("pause", "--disk", sandbox)
    with traced(daemon.process("vmmd")):
        client = daemon.spawn("snapshot", "--name", "named", sandbox)
        wait_for(lambda: "named" in daemon.ctl("snapshots").stdout, "the engine to take it up")
        assert client.poll() is None, "vmmd has yet to sync the database"
    assert client.wait(DEADLINE) == 0
    volume.cut_power()
    assert daemon.start().create("--from", "named").sh("cat /mark") == "kept"


@slow
@pytest.mark.parametrize("verb", ["destroy", "forget", "set"])
def test_a_power_cut_does_not_take_back_what_was_removed(volume, verb):
    daemon = volume.daemon
    sandbox = daemon.create("--ttl", "1h")
    assert sandbox.works()
    if verb == "forget":
        snapshot(sandbox, "--name", "gone")
        daemon.settle()
    daemon.ctl(verb, *{"destroy": [sandbox], "forget": ["gone"], "set": [sandbox, "--ttl=0"]}[verb])
    volume.cut_power()
    left = [each["expires"] is not None for each in daemon.start().json("list")]
    assert left == {"destroy": [], "forget": [True], "set": [False]}[verb]
    assert not snapshots(daemon, kind="manual")


@slow
def test_a_sync_or_a_removal_whose_process_is_killed_is_done_again(volume):
    daemon = volume.daemon
    snapshot(sandbox := daemon.create(), "--name", "large")
    sandbox.destroy()
    for line in ["volume", "create", "synced"], ["forget", "large"]:
        wait_for(lambda: all(p.cell is None for p in daemon.processes()), "the cells to go")
        wait_for(lambda: not daemon.process("vmmd").children(), "vmmd to be idle")
        kill_next_child(daemon.process("vmmd"), partial(daemon.spawn, *line))
        assert daemon.clients[-1].wait(DEADLINE) == 0
    wait_for(lambda: not stored(daemon), "its files to go", timeout=30)
    daemon.ctl("volume", "rm", "synced")


def cell_bytes(sandbox):
    cell = sandbox.daemon.state_dir / f"cells/{sandbox.show()['cell']}"
    return sum(file.stat().st_blocks * 512 for file in (cell / "disk", cell / "disk.marks"))


@pytest.mark.parametrize("room", [4 * MIB, pytest.param(0, marks=slow)])
def test_full_disk_fails_the_snapshot_and_nothing_else(volume, room):
    daemon = volume.daemon
    sandbox = daemon.create()
    old = start_keeper(sandbox)
    good = snapshot(sandbox)
    new = change(sandbox, "new")
    sandbox.sh("head -c 32M /dev/zero | tr '\\0' x >/dev/shm/ballast; sync")
    daemon.settle()

    # It would be paused for what it is first seen to have written once the disk is full.
    wait_for(lambda: sandbox.show()["disk_used"] >= cell_bytes(sandbox), "its writes to be counted")
    with volume.filled(but=room):
        for line in ["snapshot"], ["pause", "--disk"], ["branch"]:
            error = daemon.ctl(*line, sandbox, status=1).stderr
            assert "No space left" in error or "is full" in error
            assert sandbox.show()["state"] == "running" and sandbox.works()
        sandbox.exec("touch", "/run/ran", flags=["--rewind"], status=125)
    assert checksums(sandbox) == new
    sandbox.sh("test ! -e /run/ran")
    assert list(snapshots(daemon)) == [good]
    assert events(sandbox, "fail")[0]["operation"] == "snapshot"
    wait_for(lambda: stored(daemon) == {good}, "the half-written files to go")
    assert checksums(daemon.create("--from", good)) == old
    assert checksums(daemon.create("--from", snapshot(sandbox))) == new


def test_forget_makes_room_on_a_disk_that_is_quite_full(volume):
    daemon = volume.daemon
    sandbox = daemon.create()
    snapshot(sandbox, "--name", "large")
    sandbox.destroy()
    with volume.filled():
        daemon.ctl("forget", "large")
        wait_for(lambda: not stored(daemon), "its files to go")


@pytest.mark.slow
def test_files_outlast_a_record_whose_removal_may_not_be_durable(new_daemon):
    daemon = new_daemon(templates=TEMPLATES)
    sandbox = daemon.create()
    taken = snapshot(sandbox, "--name", "spared")
    sandbox.destroy()
    # The engine goes on writing it, but vmmd follows no link.
    journal = daemon.state_dir / "engine/state.db-wal"
    journal.symlink_to(moved := journal.rename(journal.with_name("moved")))
    daemon.ctl("forget", "spared")
    wait_for(lambda: "cannot sync state.db" in daemon.log(), "the sync to fail")
    moved.rename(journal)
    assert daemon.stop() == 0
    assert (daemon.state_dir / "engine/snapshots" / taken).exists()
    daemon.start()
    wait_for(lambda: not stored(daemon), "its files to go")


class Model:
    """Drives a daemon at random, and knows the mark of each sandbox and snapshot.

    A request that succeeded has taken effect.  One may fail only if a process was
    killed, and has then taken effect wholly or not at all.
    """

    SANDBOXES_MAX, KILL_CHANCE = 4, 0.4

    def __init__(self, daemon, seed):
        self.daemon, self.random = daemon, random.Random(seed)
        self.marks, self.taken, self.origins = {}, {}, {}
        self.kills = self.serial = 0

    def fresh(self):
        self.serial += 1
        return f"v{self.serial}"

    def kill_one(self):
        """Anything but a VM, which is a sandbox's only copy of what it has not saved."""
        daemon = self.daemon
        everyone = [p for p in daemon.processes() if p.role not in VM_ROLES]
        role = self.random.choice(["parent", "saver", "saver", "monitor", "cell", *DAEMON_ROLES])
        if role == "parent":
            daemon.stop(signal.SIGKILL)
            wait_for(lambda: {p.role for p in daemon.processes()} <= VM_ROLES, "the rest to end")
            daemon.start(wait=False)
        elif found := [
            p for p in everyone if role in (p.role, "cell" if p.cell is not None else "")
        ]:
            try:
                os.kill(self.random.choice(found).pid, signal.SIGKILL)
            except ProcessLookupError:
                return False
            if role in DAEMON_ROLES:
                former = [p for p in everyone if p.cell is None]
                wait_for(lambda: not any(p.alive() for p in former), "a restart")
                wait_for(daemon.answers, "the daemon to answer")
        else:
            return False
        print(f"    killed {role}")
        self.kills += 1
        return True

    def ask(self, *args, status=0):
        """The output, or None if the request was cut short."""
        print(*args)
        client, killed = self.daemon.spawn(*args, text=True), False
        if self.random.random() < self.KILL_CHANCE:
            time.sleep(self.random.choice([0.02, 0.1, 0.5]) * self.random.random())
            killed = self.kill_one()
        out, err = client.communicate(timeout=DEADLINE)
        print(f"    {client.returncode} {out.split()} {err.strip()}")
        assert killed or client.returncode == status, err
        return out if client.returncode == status else None

    def living(self):
        """Once no request is left half done."""
        self.daemon.settle()
        return {record["id"] for record in self.daemon.json("list")}

    def read(self, sandbox):
        if sandbox.show()["state"] != "running":
            self.daemon.ctl("resume", sandbox)
        return marked(sandbox)

    def expect(self, sandbox, *allowed):
        self.marks[sandbox.id] = self.read(sandbox)
        assert self.marks[sandbox.id] in allowed

    def adopt(self, out, count, value):
        new = self.living() - self.marks.keys()
        assert new == set(out.split()) if out is not None else len(new) in (0, count)
        for sandbox_id in sorted(new):
            self.expect(Sandbox(self.daemon, sandbox_id), value)

    def write(self, sandbox):
        self.expect(sandbox, self.marks[sandbox.id])
        self.marks[sandbox.id] = self.fresh()
        mark(sandbox, self.marks[sandbox.id])

    def do_snapshot(self, sandbox):
        self.write(sandbox)
        name = self.random.choice([[], ["--name", self.fresh()]])
        out = self.ask("snapshot", *name, sandbox)
        self.living()
        new = snapshots(self.daemon, kind="manual").keys() - self.taken.keys()
        assert new == {out.strip()} if out is not None else len(new) <= 1
        for taken in new:
            self.taken[taken] = self.marks[sandbox.id]
            self.origins[taken] = sandbox.id, bool(name)

    def do_rollback(self, sandbox):
        if own := [taken for taken in self.taken if self.origins[taken][0] == sandbox.id]:
            self.write(sandbox)
            taken = self.random.choice(own)
            out = self.ask("rollback", sandbox, taken)
            self.expect(sandbox, self.taken[taken], out is None and self.marks[sandbox.id])

    def do_pause(self, sandbox):
        self.write(sandbox)
        flags, state = self.random.choice([([], "paused"), *2 * [(["--disk"], "saved")]])
        if self.ask("pause", *flags, sandbox) is not None:
            assert sandbox.show()["state"] == state
            if self.random.random() < 0.7 and self.ask("resume", sandbox) is not None:
                assert sandbox.show()["state"] == "running"

    def do_rewind(self, sandbox):
        self.write(sandbox)
        status, value = self.random.choice([0, 3]), self.fresh()
        script = f"{marking(value)}; exit {status}"
        if self.ask("exec", "--rewind", sandbox, "sh", "-c", script, status=status) is not None:
            self.expect(sandbox, self.marks[sandbox.id] if status else value)
        else:
            # It may still be running, or be rewound at any time.
            self.do_destroy(sandbox)
            if sandbox.id in self.marks:
                sandbox.destroy()
                self.bury(sandbox)

    def do_branch(self, sandbox):
        if len(self.marks) + 2 <= self.SANDBOXES_MAX:
            self.write(sandbox)
            self.adopt(self.ask("branch", "--count", 2, sandbox), 2, self.marks[sandbox.id])

    def do_create(self, _):
        if self.taken and len(self.marks) < self.SANDBOXES_MAX:
            taken = self.random.choice(list(self.taken))
            self.adopt(self.ask("create", "--from", taken), 1, self.taken[taken])

    def do_forget(self, _):
        if self.taken:
            taken = self.random.choice(list(self.taken))
            if self.ask("forget", taken) is not None or taken not in snapshots(self.daemon):
                del self.taken[taken]

    def do_destroy(self, sandbox):
        if self.ask("destroy", sandbox) is not None or sandbox.id not in self.living():
            self.bury(sandbox)

    def do_restart(self, _):
        print("restart")
        assert self.daemon.stop() == 0
        self.daemon.start()

    def bury(self, sandbox):
        del self.marks[sandbox.id]
        self.taken = {k: v for k, v in self.taken.items() if self.origins[k] != (sandbox.id, False)}

    def step(self):
        if not self.marks:
            sandbox = self.daemon.create()
            self.marks[sandbox.id] = self.fresh()
            mark(sandbox, self.marks[sandbox.id])
        weights = {
            self.do_snapshot: 6,
            self.do_rollback: 6,
            self.do_pause: 6,
            self.do_rewind: 3,
            self.do_branch: 2,
            self.do_create: 2,
            self.do_forget: 2,
            self.do_destroy: 2,
            self.do_restart: 1,
        }
        (action,) = self.random.choices(list(weights), list(weights.values()))
        action(Sandbox(self.daemon, self.random.choice(list(self.marks))))
        assert self.living() == self.marks.keys()
        assert snapshots(self.daemon, kind="manual").keys() == self.taken.keys()

    def finish(self):
        for sandbox_id, value in self.marks.items():
            assert self.read(Sandbox(self.daemon, sandbox_id)) == value
        for taken, value in self.taken.items():
            copy = self.daemon.create("--from", taken)
            assert marked(copy) == value
            copy.destroy()
        clear(self.daemon)
        wait_for(lambda: not stored(self.daemon), "every file to go")
        wait_for(lambda: not self.daemon.processes("vmm"), "every VM to end")
        self.daemon.ctl("audit", "--verify")


@pytest.mark.parametrize(
    "seed, steps", [(0, 10), *(pytest.param(seed, 100, marks=slow) for seed in (1, 2, 3))]
)
def test_random_operations_and_kills_match_a_model(volume, seed, steps):
    model = Model(volume.daemon, seed)
    while (steps := steps - 1) >= 0 or model.kills < 3:
        model.step()
    model.finish()
