"""A sandbox's disk outlives its VM, however that ends."""

import signal

import pytest

from harness import DEADLINE, MIB, VMM, wait_for
from ptrace import caught_saver, traced
from snapshot_tools import clear, events, folder, snapshot, snapshots, stored

pytestmark = pytest.mark.sanitized

TEMPLATES = {"default": {"memory": "256M", "pool": 0}}
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
HALT = "python3 -Sc 'import ctypes; ctypes.CDLL(None).reboot(0xCDEF0123)'"


def sysrq(key):
    return f"echo {key} >/proc/sysrq-trigger; sleep 1000"


@pytest.fixture(scope="module")
def death_daemon(module_daemon):
    return module_daemon(templates=TEMPLATES, groups={"one": [{"host": "one.example"}]})


@pytest.fixture
def daemon(death_daemon, borrow):
    yield borrow(death_daemon, may_restart=True)
    clear(death_daemon)
    wait_for(lambda: not stored(death_daemon), "every kept disk to go")


@pytest.fixture
def sandbox(daemon):
    sandbox = daemon.create("--name", "box", "--group", "one", "-e", "KEPT=env")
    sandbox.sh("echo work >/work; sync")
    return sandbox


def assert_whole(sandbox):
    assert sandbox.sh("cat /work; echo $KEPT; hostname").split() == ["work", "env", "box"]
    shown = sandbox.show()
    assert (shown["state"], shown["reason"], shown["groups"]) == ("running", None, ["one"])


def test_a_guest_that_reboots_boots_again(sandbox):
    before = sandbox.sh(BOOT_ID)
    assert "rebooted" in sandbox.exec("sh", "-c", sysrq("b"), status=125).stderr
    assert sandbox.show()["state"] in ("starting", "running")
    assert sandbox.sh(BOOT_ID) != before
    assert_whole(sandbox)
    assert events(sandbox, "restart")[0]["reason"] == "the guest rebooted"
    assert not events(sandbox, "end")


@pytest.mark.slow
def test_a_guest_cannot_reboot_for_ever(new_daemon):
    rebooter = {"health": sysrq("b"), "interval": "100ms"}
    daemon = new_daemon(templates={"default": TEMPLATES["default"] | {"supervise": rebooter}})
    assert (sandbox := daemon.create()).wait_state("failed")["reason"] == "the guest rebooted"
    assert len(events(sandbox, "restart")) == 5


@pytest.mark.once
def test_resume_revives_any_other_death(daemon, sandbox):
    deaths = {sysrq("o"): "powered off", sysrq("c"): "panic", None: "signal 9"}
    for n, (script, reason) in enumerate(deaths.items()):
        sandbox.sh(f"echo {n} | dd of=/round conv=fsync status=none")
        if script is None:
            daemon.kill(sandbox.process("vmm"))
        else:
            sandbox.exec("sh", "-c", script, status=125)
        assert reason in sandbox.wait_state("failed")["reason"]
        assert "spacectl resume" in sandbox.exec("true", status=125).stderr
        daemon.ctl("resume", sandbox)
        assert sandbox.sh("cat /round") == str(n)
    assert_whole(sandbox)
    (kept,) = snapshots(daemon).values()
    assert (kept["kind"], kept["disk_only"]) == ("disk", True)


@pytest.mark.slow
def test_a_guest_that_halts_has_ended_and_one_that_says_so_has_not(daemon, sandbox):
    sandbox.sh("echo 'reboot: System halted' >/dev/console; sleep 7")
    sandbox.exec("sh", "-c", HALT, status=125)
    assert "powered off" in sandbox.wait_state("failed")["reason"]
    daemon.ctl("resume", sandbox)
    assert_whole(sandbox)


def test_restart_keeps_even_what_was_not_flushed(daemon, sandbox):
    before, client = sandbox.sh(f"echo cached >/late; {BOOT_ID}"), sandbox.spawn("sleep 1000")
    assert daemon.json("restart", "box")["id"] == sandbox.id
    assert client.wait(DEADLINE) == 125 and b"restarted" in client.stderr.read()
    assert sandbox.sh("cat /late") == "cached" and sandbox.sh(BOOT_ID) != before
    assert_whole(sandbox)

    # A VM that was booted has snapshots like any other, and its memory takes no disk.
    sandbox.sh("echo booted >/dev/shm/mark")
    assert sandbox.show()["disk_used"] < 20 * MIB
    snapshot(sandbox)
    sandbox.sh("rm /work /dev/shm/mark")
    daemon.ctl("rollback", sandbox)
    assert sandbox.sh("cat /work /dev/shm/mark").split() == ["work", "booted"]


@pytest.mark.slow
@pytest.mark.parametrize("state", ["paused", "saved", "failed", "deaf"])
def test_restart_from_each_state(daemon, sandbox, state):
    if state == "failed":
        sandbox.exec("sh", "-c", sysrq("c"), status=125)
    elif state == "deaf":
        sandbox.detach("sleep 1; cd /sys/bus/virtio/drivers/virtio_net; echo virtio* >unbind")
        wait_for(lambda: sandbox.exec("true", flags=["--timeout=1s"], status=None).returncode, "it")
    else:
        daemon.ctl("pause", *(["--disk"] if state == "saved" else []), sandbox)
    daemon.ctl("restart", sandbox)
    assert_whole(sandbox)
    sandbox.destroy()
    assert "has ended" in daemon.ctl("restart", sandbox, status=1).stderr


@pytest.mark.slow
def test_a_kept_disk_is_a_snapshot(daemon, sandbox):
    earlier = snapshot(sandbox)
    sandbox.sh("echo later >/work; sync")
    sandbox.exec("sh", "-c", sysrq("c"), status=125)
    kept = wait_for(lambda: sandbox.show()["snapshot"], "its disk to be kept")
    assert "resume or destroy" in daemon.ctl("forget", kept, status=1).stderr
    assert daemon.ctl("run", "--from", kept, "cat", "/work").stdout == "later\n"
    daemon.ctl("rollback", sandbox, earlier)
    assert sandbox.sh("cat /work") == "work"

    # It is the only copy of that work, so no other disk takes its place.
    sandbox.exec("sh", "-c", sysrq("b"), flags=["--rewind"], status=125)
    assert list(snapshots(daemon, kind="disk")) == [kept]
    daemon.ctl("restart", sandbox)
    daemon.ctl("rollback", sandbox, kept)
    assert sandbox.sh("cat /work") == "later"


@pytest.mark.once
def test_a_death_while_the_daemon_is_down(daemon, sandbox):
    vmm = sandbox.process("vmm")
    daemon.stop(signal.SIGKILL)
    daemon.kill(vmm)
    daemon.start()
    sandbox.wait_state("failed")
    assert daemon.stop() == 0
    daemon.start().ctl("resume", sandbox)
    assert_whole(sandbox)


@pytest.mark.parametrize("renamed", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.once
def test_a_crash_in_the_middle_of_a_restart(daemon, sandbox, renamed):
    before, engine = set(folder(daemon).iterdir()), daemon.process("engine")
    sandbox.sh("true")  # nothing of its creation is left for vmmd to do
    daemon.kill(vmmd := daemon.process("vmmd"), signal.SIGSTOP)
    daemon.spawn("restart", sandbox)
    sandbox.wait_state("starting")
    if renamed:
        with traced(engine):
            daemon.kill(vmmd, signal.SIGCONT)
            wait_for(lambda: set(folder(daemon).iterdir()) - before, "the rename")
            daemon.stop(signal.SIGKILL)
    else:
        daemon.stop(signal.SIGKILL)
    daemon.start()
    assert_whole(sandbox)


@pytest.mark.once
def test_a_stop_whose_saver_dies_keeps_the_disk_and_fails(daemon, sandbox):
    sandbox.sh("echo cached >/late")
    daemon.settle()
    with caught_saver(daemon, cause=daemon.parent.terminate) as saver:
        daemon.kill(saver.process)
    assert daemon.parent.wait(DEADLINE) == 1
    assert f"sandbox {sandbox} was not saved" in daemon.new_log()
    daemon.start()
    assert "could not save it" in sandbox.show()["reason"]
    daemon.ctl("resume", sandbox)
    assert sandbox.sh("cat /late") == "cached"


@pytest.mark.slow
@pytest.mark.skipif(VMM.get("driver") == "firecracker", reason="its guests have a second timer")
class TestABootWithNoTimer:
    """No test can stall a VM at just the right moment, so these supply the words that follow."""

    def with_options(self, options):
        return VMM | {"kernel_options": f"{VMM.get('kernel_options', '')} {options}"}

    def test_is_done_again(self, new_daemon):
        daemon = new_daemon(templates=TEMPLATES, vmm=self.with_options("loglevel=7"))
        sandbox = daemon.create()
        boot_id = sandbox.sh(f"echo kept >/file; echo has no timer >/dev/console; {BOOT_ID}")
        wait_for(lambda: "no timer" in daemon.ctl("console", sandbox).stdout, "the console")
        assert sandbox.sh(BOOT_ID) == boot_id

        old = {p.cell for p in daemon.processes("vmm")}
        restart = daemon.spawn("restart", sandbox)
        vmm = wait_for(
            lambda: next((p for p in daemon.processes("vmm") if p.cell not in old), None), "a VM"
        )
        # QEMU writes the console a byte at a time.
        io = vmm.dir / "io"
        wait_for(lambda: int(io.read_text().split("syscw:")[1].split()[0]) > 3000, "its kernel")
        (daemon.process("monitor", vmm.cell).dir / "root/console").write_text("has no timer\n")
        assert restart.wait(DEADLINE) == 0
        assert daemon.ctl("console", sandbox).stdout.count("Linux version") == 2
        snapshot(sandbox)
        daemon.ctl("rollback", sandbox)
        assert sandbox.sh("sleep 0.1; cat /file") == "kept"

    def test_is_given_up_in_the_end(self, new_daemon):
        daemon = new_daemon(start=False, vmm=self.with_options("APIC frequency too slow"))
        daemon.start(wait=False)
        assert "has no timer" in daemon.ctl("status", "--wait", DEADLINE, status=None).stderr
