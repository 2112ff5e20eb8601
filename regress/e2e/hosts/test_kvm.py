"""What only Firecracker does, and what only KVM shows.  test_lab.py runs these."""

import os
import re
import signal
import time

import pytest

from harness import DRIVER, MIB, SPACECTL, SPACED, VMM, run, wait_for
from snapshot_tools import change, checksums, mark, rewrite_record, snapshot, start_keeper, stopped
from volume import state_on

needs_firecracker = pytest.mark.skipif(
    DRIVER != "firecracker", reason="SPACED_DRIVER is not firecracker"
)
needs_kvm = pytest.mark.skipif(
    DRIVER != "firecracker" and VMM["accel"] != "kvm", reason="SPACED_ACCEL is not kvm"
)


@pytest.mark.parametrize(
    "version, flaw",
    [
        ("1.9.1", "known to be unsafe"),
        ("1.14.3", "known to be unsafe"),
        ("1.15.0", "known to be unsafe"),
        ("1.14.4", "does not restore snapshots reliably"),
        ("1.15.1", "does not restore snapshots reliably"),
    ],
)
def test_old_firecracker_is_refused(new_daemon, version, flaw):
    daemon = new_daemon(start=False)
    program = daemon.dir / "firecracker"
    source = f'int puts(const char *); int main(void) {{ puts("Firecracker v{version}"); }}'
    run(["cc", "-xc", "-o", program, "-"], input=source)
    daemon.configure(vmm={"driver": "firecracker", "path": program})
    error = run([SPACED, "-n", "-f", daemon.config_file], status=1).stderr
    assert f"Firecracker {version} " in error and flaw in error and "install 1.16.0" in error

    # With no daemon to ask, doctor looks for itself.
    script = f'mount --bind {daemon.dir} /usr/local/bin && exec "$@"'
    doctor = ["unshare", "--mount", "sh", "-c", script, "sh", SPACECTL, "doctor"]
    assert re.search(f"(?m)^fail +vmm .* {version} .*{flaw}", run(doctor, status=1).stdout)


@pytest.mark.skipif(not os.path.exists("/dev/kvm"), reason="there is no /dev/kvm")
@pytest.mark.once
def test_auto_takes_firecracker_for_a_new_folder_and_keeps_what_a_folder_has(new_daemon):
    def install(daemon, version=None, *flags):
        (folder := daemon.dir / "bin").mkdir(exist_ok=True)
        (folder / "firecracker").unlink(missing_ok=True)
        source = f'int puts(const char *); int main(void) {{ puts("Firecracker v{version}"); }}'
        if version:
            run(["cc", "-xc", *flags, "-o", folder / "firecracker", "-"], input=source)
        script = f'mount --bind {folder} /usr/local/bin && exec "$@"'
        daemon.launcher = ["unshare", "--mount", "sh", "-c", script, "sh"]

    def chosen(daemon, **vmm):
        daemon.configure(vmm=vmm, image_dir=daemon.dir / "no-images")
        driver = daemon.start(wait=False).json("status", status=None)["vmm"]["driver"]
        daemon.stop()
        return driver

    for unfit in (), ("1.15.1", "-static"), ("1.16.1",):
        install(old := new_daemon(start=False), *unfit)
        assert chosen(old) == "qemu"
    for daemon, driver in (old, "qemu"), (new := new_daemon(start=False), "firecracker"):
        install(daemon, "1.16.1", "-static")
        assert chosen(daemon) == chosen(daemon) == driver
    assert (chosen(new, accel="emulate"), chosen(new)) == ("qemu", "firecracker")

    # Its loss is an error, and no reason to change VMM behind the admin's back.
    install(new)
    check = [*new.launcher, SPACED, "-n", "-f", new.config_file]
    assert "install firecracker" in run(check, status=1).stderr
    assert chosen(new, driver="qemu") == chosen(new) == "qemu"


@needs_kvm
def test_a_snapshot_that_needs_a_lost_feature_is_refused(new_daemon):
    daemon = new_daemon(templates={"default": {"memory": "128M", "pool": 0}})
    mark(sandbox := daemon.create(), "kept")
    more, fewer = (daemon.json("snapshot", "--name", name, sandbox) for name in ("more", "fewer"))
    sandbox.destroy()
    sse2, itanium = 1 << 26, 1 << 30
    edx = more["vmm"]["features"][1]
    assert edx & (sse2 | itanium) == sse2
    with stopped(daemon):
        rewrite_record(daemon, more["id"], "$.origin.features[1]", edx | itanium)
        rewrite_record(daemon, fewer["id"], "$.origin.features[1]", edx & ~sse2)
    error = daemon.ctl("create", "--from", "more", status=1).stderr
    assert "leaf 0x1.0, EDX bit 30" in error and "--cold" in error
    assert daemon.create("--from", "fewer").sh("cat /dev/shm/mark") == "kept"


@needs_kvm
def test_guest_runs_on_kvm_and_cannot_nest(daemon, sandbox):
    assert daemon.status()["vmm"]["accel"] == "kvm"
    assert "anon_inode:kvm-vm" in sandbox.process("vmm").descriptors().values()
    assert "Hypervisor detected: KVM" in sandbox.sh("dmesg")
    assert not {"svm", "vmx"} & set(sandbox.sh("cat /proc/cpuinfo").split())


@needs_firecracker
def test_doctor_sees_firecrackers_own_filters(daemon, sandbox):
    checks = {check["name"]: check for check in daemon.json("doctor")["checks"]}
    assert checks["vmm-seccomp"]["result"] == "ok"


@needs_kvm
def test_freed_memory_returns_to_the_host_and_snapshots_stay_whole(daemon, sandbox):
    vmm, sums = sandbox.process("vmm"), start_keeper(sandbox)
    sandbox.sh("dd if=/dev/zero of=/dev/shm/full bs=1M count=80")
    full = vmm.memory("Anonymous")
    sandbox.sh("rm /dev/shm/full")
    wait_for(lambda: vmm.memory("Anonymous") < full - 40 * MIB, "the memory to return")
    snapshot(sandbox)
    daemon.ctl("rollback", sandbox)
    assert checksums(sandbox) == sums


@needs_kvm
def test_a_guest_with_two_processors_and_memory_past_the_hole_rolls_back(new_daemon):
    template = {"cpus": 2, "memory": "3500M", "pool": 0}
    daemon = new_daemon(templates={"default": template}, limits={"memory": "8G"})
    sums = start_keeper(sandbox := daemon.create())
    snapshot(sandbox)
    assert change(sandbox, "later") != sums
    daemon.ctl("rollback", sandbox)
    assert checksums(sandbox) == sums and sandbox.sh("nproc") == "2"


@needs_firecracker
def test_its_diffs_are_emptied_and_are_not_relied_on_after_a_crash(new_daemon):
    daemon = new_daemon(templates={"default": {"memory": "128M", "pool": 0}})
    start_keeper(sandbox := daemon.create())
    snapshot(sandbox)
    sums = change(sandbox, "since")
    daemon.stop(signal.SIGKILL)
    daemon.start()
    assert daemon.json("snapshot", sandbox)["size"] < 32 * MIB
    assert (daemon.state_dir / f"cells/{sandbox.show()['cell']}/memory").stat().st_blocks < 64
    daemon.ctl("rollback", sandbox)
    assert checksums(sandbox) == sums


@needs_firecracker
def test_an_extent_size_hint_is_refused(new_daemon):
    with state_on(daemon := new_daemon(start=False), "xfs"):
        run(["xfs_io", "-c", "extsize 1m", daemon.state_dir])
        assert "extent size hint" in daemon.start(wait=False).ctl("create", status=1).stderr


@needs_firecracker
def test_rates_are_limited(new_daemon):
    """A bucket starts full, so 9M at 1M a second take at least 8.  Load only adds to that."""
    daemon = new_daemon(vmm=VMM | {"disk_rate": "1M", "network_rate": "1M"})
    sandbox, data = daemon.create(), os.urandom(9 * MIB)

    def seconds(script, **options):
        start = time.monotonic()
        sandbox.exec("sh", "-c", script, flags=["-i"], **options)
        return time.monotonic() - start

    assert seconds("dd if=/dev/zero of=/file bs=1M count=9 oflag=direct") > 7
    assert seconds("cat >/dev/null", input=data) > 7
    assert seconds(f"head -c {len(data)} /dev/zero") > 7


@needs_firecracker
def test_another_drivers_snapshot_is_refused_and_boots_cold(new_daemon):
    daemon = new_daemon(vmm=VMM | {"driver": "qemu", "accel": "kvm", "path": None})
    mark(sandbox := daemon.create(), "kept")
    snapshot(sandbox, "--name", "old")
    sandbox.destroy()
    daemon.stop()
    daemon.configure(vmm=VMM)
    error = daemon.start().ctl("create", "--from", "old", status=1).stderr
    assert "needs the VMM driver qemu, and this host has firecracker" in error
    assert daemon.create("--from", "old", "--cold").sh("cat /mark") == "kept"
