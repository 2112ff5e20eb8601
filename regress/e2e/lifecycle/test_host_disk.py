"""A host's disk that fills up, fails or loses power costs no sandbox its files."""

import contextlib
import os
import signal

import pytest

from harness import DEADLINE, DRIVER, MIB, run, wait_for
from snapshot_tools import clear, events, mark, marked, marking, snapshot, snapshots, stored
from volume import state_on

pytestmark = pytest.mark.once

TEMPLATES = {"default": {"memory": "384M", "pool": 0}}

# Appends and syncs until told to stop, and ends at the first error.
APPENDER = """set -e; n=0
until [ -e /run/stop ]; do
    n=$((n + 1)); printf '%4095d\\n' $n | dd of=/log oflag=append conv=notrunc,fsync status=none
    sleep 0.1
done
[ "$(dd if=/log iflag=direct bs=4096 status=none | wc -l)" = $n ]"""


@pytest.fixture(scope="module")
def module_volume(module_daemon):
    daemon = module_daemon(start=False, templates=TEMPLATES)
    with state_on(daemon, "ext4", 1536 * MIB) as volume:
        daemon.start()
        yield volume


@pytest.fixture
def volume(module_volume, borrow):
    daemon = borrow(module_volume.daemon, may_restart=True)
    yield module_volume
    clear(daemon)
    wait_for(lambda: not stored(daemon), "every file to go")


@pytest.fixture
def daemon(volume):
    return volume.daemon


@contextlib.contextmanager
def appending(sandbox):
    """The sandbox writes all the while, and must see no error."""
    pid = sandbox.detach(APPENDER)
    yield
    sandbox.sh("sleep 0.3; touch /run/stop")
    sandbox.daemon.ctl("wait", sandbox, pid)
    assert "I/O error" not in sandbox.sh("dmesg")


def test_a_power_cut_keeps_what_the_guest_flushed(volume, daemon):
    sandbox = daemon.create()
    digest = sandbox.sh("head -c 4M /dev/urandom | tee /work | md5sum; sync")
    volume.cut_power()
    daemon.start()
    sandbox.wait_state("failed")
    daemon.ctl("resume", sandbox)
    assert sandbox.sh("md5sum </work") == digest


def test_a_stop_with_no_room_to_save_keeps_the_disk_and_fails(volume, daemon):
    sandbox = daemon.create()
    digest = sandbox.sh("head -c 60M /dev/zero | tr '\\0' x | tee /work | md5sum; sync")
    sandbox.sh("echo cached >/late")
    with volume.filled(but=40 * MIB):
        assert daemon.stop() == 1
        log = daemon.new_log()
        assert f"sandbox {sandbox} was not saved" in log and "disk is full" in log
        daemon.start(wait=False)
        assert "disk is full" in daemon.ctl("resume", sandbox, status=1).stderr
    daemon.ctl("resume", sandbox)
    assert sandbox.sh("md5sum </work; cat /late") == f"{digest}\ncached"


@pytest.mark.slow
@pytest.mark.skipif(DRIVER != "qemu", reason="only QEMU holds a write back")
def test_a_stop_says_if_a_guest_could_not_even_flush(volume, daemon):
    (sandbox := daemon.create()).sh("head -c 8M /dev/urandom >/cached")
    with volume.filled():
        assert daemon.stop() == 1
    assert "nor flush" in daemon.start().json("show", sandbox)["reason"]


@pytest.mark.slow
def test_a_disk_is_kept_with_no_room_at_all(volume, daemon):
    sandbox = daemon.create()
    sandbox.sh("echo work >/work; sync")
    with volume.filled():
        daemon.kill(sandbox.process("vmm"))
        wait_for(lambda: sandbox.show()["snapshot"], "its disk to be kept")
    daemon.ctl("resume", sandbox)
    assert sandbox.sh("cat /work") == "work"


@pytest.mark.slow
def test_a_disk_too_large_to_copy_boots_all_the_same(volume, daemon):
    sandbox = daemon.create()
    sandbox.sh("yes | dd of=/large bs=1M count=120 iflag=fullblock conv=fsync status=none")
    with volume.filled(but=90 * MIB):
        sandbox.exec("sh", "-c", "echo b >/proc/sysrq-trigger; sleep 1000", status=125)
        assert sandbox.sh("echo more >>/large; tail -c 7 /large") == "y\nmore"
    daemon.stop(signal.SIGKILL)
    daemon.start().ctl("restart", sandbox)
    assert sandbox.sh("tail -c 7 /large") == "y\nmore"


def test_what_cannot_fit_is_refused_before_it_starts(volume, daemon):
    large, neighbour = daemon.create(), daemon.create()
    large.sh("yes | head -c 150M >/dev/shm/held")
    with volume.filled(but=200 * MIB), appending(neighbour):
        for line in ["snapshot"], ["pause", "--disk"], ["branch"]:
            error = daemon.ctl(*line, large, status=1).stderr
            assert "disk is full" in error and "this needs" in error
        assert large.works() and not stored(daemon)
    assert not events(neighbour, "pause")


def test_a_guest_that_fills_the_disk_waits_and_its_neighbour_goes_on(volume, daemon):
    hog, neighbour = daemon.create(), daemon.create()
    with volume.filled(but=110 * MIB), appending(neighbour):
        pid = hog.detach("dd if=/dev/zero of=/big bs=1M count=160 oflag=direct status=none")
        assert "disk is full" in hog.wait_state("paused")["reason"]
        assert "disk is full" in daemon.ctl("create", status=1).stderr
        checks = {c["name"]: c for c in daemon.json("doctor", status=1)["checks"]}
        assert checks["space"]["result"] == "fail"
    assert not events(neighbour, "pause")
    hog.wait_state("running")
    daemon.ctl("wait", hog, pid)
    assert hog.sh("stat -c %s /big") == str(160 * MIB)


def test_a_write_waits_while_another_program_has_filled_the_disk(volume, daemon):
    sandbox = daemon.create()
    writer = sandbox.spawn("read go; head -c 4M /dev/urandom >/new && sync /new", flags=["-i"])
    with volume.filled() as filler:
        # Firecracker cannot hold a write back, so its VMs are paused ahead of any.
        if DRIVER == "firecracker":
            sandbox.wait_state("paused")
        writer.stdin.write(b"go\n")
        writer.stdin.flush()
        assert "disk is full" in sandbox.wait_state("paused")["reason"]
        assert "disk is full" in daemon.ctl("resume", sandbox, status=1).stderr

        # It did not fill the disk, so part of the reserve is room enough.
        os.truncate(filler, filler.stat().st_size - 60 * MIB)
        assert writer.wait(DEADLINE) == 0
    sandbox.wait_state("running")
    assert "I/O error" not in sandbox.sh("dmesg")


def test_limits_come_from_the_host(volume, daemon):
    status, facts = daemon.status(), os.statvfs(volume.top)
    size, memory = facts.f_blocks * facts.f_frsize, os.sysconf("SC_PHYS_PAGES") * 4096
    assert size * 0.9 < status["limits"]["disk"] < size
    assert memory * 0.8 < status["limits"]["memory"] < memory
    with volume.filled(but=500 * MIB):
        assert abs(daemon.status()["space"]["free"] - volume.free()) < MIB
        (check,) = (c for c in daemon.json("doctor", status=None)["checks"] if c["name"] == "space")
    assert check["result"] == "ok" and check["detail"].startswith(("499", "500"))


def test_a_rollback_that_cannot_be_recorded_changes_nothing(daemon):
    mark(sandbox := daemon.create(), "old")
    snapshot(sandbox)
    mark(sandbox, "new")
    journal = daemon.state_dir / "engine/state.db-wal"
    run(["chattr", "+i", journal])
    try:
        assert "state.db" in daemon.ctl("rollback", sandbox, status=1).stderr
    finally:
        run(["chattr", "-i", journal])
    assert marked(sandbox) == "new"
    daemon.stop(signal.SIGKILL)
    assert daemon.start() and marked(sandbox) == "new"


def half_done(sandbox):
    client = sandbox.spawn(f"{marking('half')}; echo done; sleep 1000", flags=["--rewind"])
    assert client.stdout.readline() == b"done\n"
    return client


@pytest.mark.parametrize("victim", ["parent", pytest.param("engine", marks=pytest.mark.slow)])
def test_a_crash_during_exec_rewind_rewinds_at_the_next_start(daemon, victim):
    mark(sandbox := daemon.create(), "before")
    client = half_done(sandbox)
    if victim == "parent":
        daemon.stop(signal.SIGKILL)
        daemon.start(wait=False)
    else:
        daemon.kill(daemon.process("engine"))
    assert client.wait(DEADLINE) == 125
    wait_for(daemon.answers, "a restart")
    assert marked(sandbox) == "before"
    assert "spaced ended" in events(sandbox, "rewind")[0]["reason"]

    # What succeeded is not taken back.
    sandbox.sh(marking("after"), flags=["--rewind"])
    daemon.stop(signal.SIGKILL)
    assert daemon.start() and marked(sandbox) == "after"
    assert not snapshots(daemon) and len(stored(daemon)) == 2, "one was loaded, and one made since"


@pytest.mark.slow
def test_a_power_cut_during_exec_rewind_and_just_after_one(volume, daemon):
    mark(sandbox := daemon.create(), "before")
    half_done(sandbox)
    volume.cut_power()
    assert daemon.start() and sandbox.sh("cat /mark") == "before"
    sandbox.sh(marking("after"), flags=["--rewind"])
    volume.cut_power()
    daemon.start().ctl("resume", sandbox)
    assert sandbox.sh("cat /mark") == "after"


def test_a_command_that_fills_the_disk_can_be_rewound(volume, daemon):
    mark(sandbox := daemon.create(), "before")
    script = "read go; dd if=/dev/zero of=/mark bs=1M count=160 oflag=direct status=none"
    client = sandbox.spawn(script, flags=["-i", "--rewind"])
    with volume.filled(but=100 * MIB):
        client.stdin.write(b"go\n")
        client.stdin.flush()
        wait_for(lambda: volume.free() < 85 * MIB and sandbox.show()["reason"], "it to be paused")
        client.kill()
        assert wait_for(lambda: events(sandbox, "rewind"), "the rewind")[0]["ok"]
        assert marked(sandbox) == "before"


@pytest.fixture
def no_standbys(daemon):
    """There is memory for one sandbox alone.  With a standby, a rewind needs no room."""
    limits = daemon.config.get("limits", {})
    daemon.reload(limits=limits | {"memory": TEMPLATES["default"]["memory"]})
    yield
    daemon.reload(limits=limits)


def test_a_rewind_that_fails_keeps_its_checkpoint(volume, daemon, no_standbys):
    mark(sandbox := daemon.create(), "before")
    script = f"{marking('half')}; echo done; read go; exit 1"
    client = sandbox.spawn(script, flags=["-i", "--rewind"])
    assert client.stdout.readline() == b"done\n"
    with volume.filled(but=30 * MIB):
        error = client.communicate(b"go\n", DEADLINE)[1].decode()
    (checkpoint,) = snapshots(daemon, sandbox)
    assert client.returncode == 125 and checkpoint in error
    assert checkpoint in sandbox.exec("true", status=125).stderr
    daemon.ctl("rollback", sandbox, checkpoint)
    assert marked(sandbox) == "before"

    # At a stop there is nobody to tell, so it is the next start's to finish.
    half_done(sandbox)
    with volume.filled(but=30 * MIB):
        assert daemon.stop() == 1
    assert daemon.start() and marked(sandbox) == "before"
