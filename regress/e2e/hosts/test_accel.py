"""Guests are emulated only where the config says so."""

import os
import signal

import pytest

from harness import DRIVER, SPACECTL, WITHOUT_KVM, run, wait_for
from snapshot_tools import mark, marked, snapshot

pytestmark = pytest.mark.skipif(DRIVER != "qemu", reason="only QEMU emulates")

EMULATE = {"accel": "emulate"}
REMEDY = "set vmm.accel to emulate"
TEMPLATES = {"default": {"memory": "128M", "pool": 0}}


def checks(daemon, status):
    return {check["name"]: check for check in daemon.json("doctor", status=status)["checks"]}


def assert_refuses(daemon):
    assert REMEDY in daemon.ctl("run", "true", status=125).stderr
    assert REMEDY in daemon.ctl("status", "--wait", "1m", status=1).stderr
    assert daemon.status()["vmm"]["accel"] == "none"
    accel = checks(daemon, status=1)["accel"]
    assert accel["result"] == "fail" and REMEDY in accel["detail"] + accel["fix"]
    wait_for(lambda: not daemon.processes("vmm"), "every VM to end")


def test_auto_refuses_without_kvm(new_daemon):
    daemon = new_daemon(start=False, vmm={})
    daemon.launcher = WITHOUT_KVM
    assert_refuses(daemon.start(wait=False))


def test_doctor_fails_a_host_without_kvm():
    report = run([*WITHOUT_KVM, SPACECTL, "doctor"], status=1).stdout
    assert "fail  kvm" in report and REMEDY in report


@pytest.mark.once
def test_auto_is_this_hosts_kvm_or_a_refusal(new_daemon):
    daemon = new_daemon(wait=False, vmm={"driver": "qemu"}, templates=TEMPLATES)
    if wait_for(lambda: daemon.status()["vmm"]["accel"], "the verdict") != "kvm":
        assert_refuses(daemon)
        return
    assert "anon_inode:kvm-vm" in daemon.create().process("vmm").descriptors().values()
    daemon.stop()
    assert daemon.start(wait=False).status()["vmm"]["accel"] == "kvm"


@pytest.mark.slow
def test_emulated_sandboxes_are_kept_but_do_not_run_under_auto(new_daemon):
    daemon = new_daemon(vmm=EMULATE, templates=TEMPLATES)
    running, paused, saved = (daemon.create() for _ in range(3))
    for sandbox in running, paused, saved:
        mark(sandbox, sandbox)
    snapshot(running, "--name", "old")
    daemon.ctl("pause", paused)
    daemon.ctl("pause", "--disk", saved)

    # The crash leaves two emulated VMs for the next start to find.
    daemon.stop(signal.SIGKILL)
    daemon.configure(vmm={})
    daemon.launcher = WITHOUT_KVM
    daemon.start(wait=False)
    assert REMEDY in running.exec("true", status=125).stderr
    for sandbox in running, paused, saved:
        sandbox.wait_state("saved")
        assert REMEDY in daemon.ctl("resume", sandbox, status=1).stderr
    for args in ["resume", "--cold", saved], ["create", "--from", "old"], ["branch", saved]:
        assert REMEDY in daemon.ctl(*args, status=1).stderr
    wait_for(lambda: not daemon.processes("vmm"), "every VM to end")

    if os.path.exists("/dev/kvm"):
        daemon.stop()
        daemon.configure(vmm={"accel": "kvm"})
        daemon.launcher = []
        error = daemon.start(wait=False).ctl("resume", saved, status=1).stderr
        assert "--cold" in error and REMEDY in error

    daemon.stop()
    daemon.configure(vmm=EMULATE)
    daemon.start(wait=False)
    running.wait_state("running")
    for sandbox in paused, saved:
        daemon.ctl("resume", sandbox)
    for sandbox in running, paused, saved:
        assert marked(sandbox) == sandbox.id
    assert marked(daemon.create("--from", "old")) == running.id
    daemon.destroy_sandboxes()
