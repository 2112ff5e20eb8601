"""After kill -9 of anything but a VMM, sandboxes work again and no client hangs."""

import signal

import pytest

from harness import DEADLINE, wait_for
from procfs import DAEMON_ROLES, VM_ROLES
from ptrace import caught_saver, traced

pytestmark = pytest.mark.sanitized


@pytest.fixture(scope="module")
def recovery_daemon(module_daemon):
    return module_daemon()


@pytest.fixture
def daemon(recovery_daemon, borrow):
    recovery_daemon.settle()
    return borrow(recovery_daemon, may_restart=True)


class Scene:
    """Sandboxes in each state, and clients in the middle of things."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.running = daemon.create("--name", "kept", "--label", "k=v", "-e", "A=1", "--ttl", "1h")
        self.paused = daemon.create()
        daemon.ctl("pause", self.paused)
        self.pid = self.running.detach("until [ -e /go ]; do sleep 0.1; done; echo lived; exit 3")
        self.record = self.running.show()
        self.vmm = self.running.process("vmm")
        self.attached = self.running.spawn("until [ -e /go ]; do sleep 0.1; done")
        self.waiter = daemon.spawn("wait", self.running, self.pid)
        self.tied = daemon.spawn("run", "--", "sh", "-c", "echo started; sleep 1000")
        assert self.tied.stdout.readline() == b"started\n"

    def assert_recovered(self):
        daemon, running = self.daemon, self.running
        wait_for(daemon.answers, "the daemon to answer")
        assert running.sh("echo $A") == "1"
        assert running.process("vmm") == self.vmm
        assert running.show() | {"disk_used": 0} == self.record | {"disk_used": 0}

        running.sh(f"kill -0 {self.pid} && touch /go")
        assert daemon.ctl("attach", running, self.pid, status=3).stdout == "lived\n"
        assert self.attached.wait(DEADLINE) in (0, 125)
        assert self.waiter.wait(DEADLINE) in (3, 1, 125)

        assert self.paused.show()["state"] == "paused"
        daemon.ctl("resume", self.paused)
        assert self.paused.works()

        self.tied.kill()
        wait_for(lambda: len(daemon.json("list")) == 2, "run's sandbox to go")
        assert daemon.create().works()
        daemon.settle()
        wait_for(lambda: len(daemon.processes("vmm")) == 4, "three sandboxes and one standby")
        daemon.ctl("audit", "--verify")


def test_kill_the_parent(daemon):
    scene = Scene(daemon)
    follower = daemon.spawn("audit", "--follow", scene.running)
    follower.stdout.readline()
    daemon.stop(signal.SIGKILL)
    wait_for(lambda: {p.role for p in daemon.processes()} <= VM_ROLES, "only VMs to be left")
    for client in scene.attached, scene.waiter, scene.tied, follower:
        assert client.wait(DEADLINE) != 0
    assert str(daemon.socket) in daemon.ctl("list", status=1).stderr
    daemon.start(wait=False)
    scene.assert_recovered()


@pytest.mark.parametrize("role", DAEMON_ROLES)
@pytest.mark.once
def test_kill_a_child(daemon, role):
    scene = Scene(daemon)
    former = [daemon.process(name) for name in DAEMON_ROLES]
    # Stopped first, so that requests are under way when it dies.
    victim = daemon.process(role)
    daemon.kill(victim, signal.SIGSTOP)
    pending = [daemon.spawn("run", "--", "true") for _ in range(2)]
    daemon.kill(victim)
    wait_for(lambda: not any(process.alive() for process in former), "every child to restart")
    for client in pending:
        assert client.wait(DEADLINE) in (0, 125)
    scene.assert_recovered()


def test_a_killed_child_is_named_though_the_engine_is_reaped_first(daemon):
    engine, netd = daemon.process("engine"), daemon.process("netd")
    # Its parent cannot reap it before its tracer has.
    with traced(netd):
        daemon.kill(netd)
        wait_for(lambda: not engine.dir.exists(), "the engine to follow it")
    wait_for(daemon.answers, "a restart")
    assert "netd died: Killed" in daemon.new_log()


@pytest.mark.parametrize("role", ["monitor", "edge", "uplink"])
def test_kill_a_cells_helper(daemon, role):
    scene = Scene(daemon)
    engine = daemon.process("engine")
    helpers = daemon.processes(role)
    for helper in helpers:
        daemon.kill(helper)
    wait_for(lambda: scene.running.process(role) not in helpers, f"a new {role}")
    scene.assert_recovered()
    assert engine.alive(), "it is just started again"


def test_kill_a_saver(daemon):
    scene = Scene(daemon)
    daemon.settle()
    with caught_saver(daemon, "snapshot", scene.running) as saver:
        daemon.kill(saver.process)
    scene.assert_recovered()


def test_what_happened_while_the_daemon_was_down(daemon):
    lost, expiring, kept = daemon.create(), daemon.create(), daemon.create()
    vmm = lost.process("vmm")
    daemon.ctl("set", expiring, "--ttl", "2s")
    daemon.stop(signal.SIGKILL)
    daemon.kill(vmm)
    daemon.start()
    assert lost.wait_state("failed")["reason"]
    assert "ttl" in expiring.wait_state("ended")["reason"]
    assert kept.works()


def test_crash_while_a_template_is_built(new_daemon):
    daemon = new_daemon(wait=False)
    wait_for(lambda: daemon.processes("vmm"), "the first boot")
    assert daemon.status()["templates"][0]["state"] == "building"
    daemon.stop(signal.SIGKILL)
    daemon.start()
    assert daemon.ctl("run", "--", "echo", "fine").stdout == "fine\n"
    daemon.settle()
    wait_for(lambda: len(daemon.processes("vmm")) == 1, "the half-built guest to go")


def test_a_refill_that_fails_does_not_fail_whoever_came_to_wait_for_it(daemon):
    def misses():
        return daemon.json("metrics")["spaced_starts_total"]["value"]["miss"]

    with caught_saver(daemon, "create", role="drive") as drive:
        wait_for(lambda: daemon.json("list"), "the pool's sandbox to be taken")
        refill = daemon.process("vmm", drive.process.cell)
        before, client = misses(), daemon.spawn("run", "echo", "fine")
        wait_for(lambda: misses() > before, "the run to wait")
        daemon.kill(refill)
    assert client.communicate(timeout=DEADLINE)[0] == b"fine\n"
