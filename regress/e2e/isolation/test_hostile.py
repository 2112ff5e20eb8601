"""A hostile guest hurts only itself."""

import pytest

from harness import DEADLINE, MIB, wait_for

pytestmark = pytest.mark.sanitized


@pytest.fixture
def neighbour(daemon):
    return daemon.create()


def assert_contained(sandbox, neighbour):
    assert neighbour.sh("echo fine >/root/file; sync; cat /root/file") == "fine"
    assert sandbox.daemon.create().works()
    vmms = [p for p in sandbox.daemon.processes("vmm") if p.cell == sandbox.show()["cell"]]
    sandbox.destroy()
    assert not any(vmm.alive() for vmm in vmms)
    assert sandbox.show()["state"] in ("ended", "failed") and sandbox.show()["reason"]
    assert neighbour.works()


@pytest.mark.once
def test_fork_bomb(sandbox, neighbour):
    client = sandbox.spawn("bash -c 'f() { f | f & }; f; sleep 1000' 2>/dev/null")
    vmm = sandbox.process("vmm")
    start = vmm.cpu_seconds()
    wait_for(lambda: vmm.cpu_seconds() > start + 4, "the bomb to go off")
    assert_contained(sandbox, neighbour)
    client.wait(DEADLINE)


@pytest.mark.once
def test_memory_hog(sandbox, neighbour):
    hog = "x = []\nwhile True: x.append(b'x' * (8 << 20))"
    ended = sandbox.exec("python3", "-c", hog, flags=["--timeout", DEADLINE // 2], status=None)
    assert ended.returncode == 137, sandbox.daemon.ctl("console", sandbox).stdout
    assert sandbox.works(), "the guest's kernel ends the hog, and the host's ends nothing"
    assert sandbox.process("vmm").memory("Anonymous") < sandbox.show()["memory"] + 256 * MIB
    assert_contained(sandbox, neighbour)


@pytest.mark.once
def test_full_disk(daemon, neighbour):
    sandbox = daemon.create("--template", "work")
    size = sandbox.show()["disk"]
    # Reserving blocks fills the file system without the wait for gigabytes.
    script = """fallocate -l $(($(df -B1 --output=avail / | tail -n 1) - (32 << 20))) /reserved
        cat /dev/zero >/fill"""
    assert "No space left" in sandbox.exec("sh", "-c", script, status=1).stderr
    assert sandbox.works() and sandbox.show()["disk_used"] <= size
    assert_contained(sandbox, neighbour)


def test_console_flood(daemon, sandbox, neighbour):
    monitor, log = sandbox.process("monitor"), daemon.log()
    before = monitor.peak_memory()
    sandbox.detach("seq 1 100000000 >/dev/console")

    def tail():
        return daemon.ctl("console", sandbox).stdout

    def dropped_its_beginning():
        lines = tail().split()
        return len(lines) > 100 and lines[1].isdigit() and int(lines[1]) > 1000

    wait_for(dropped_its_beginning, "the console to overflow")
    assert len(tail()) <= MIB
    assert monitor.peak_memory() - before < 16 * MIB
    assert len(daemon.log()) - len(log) < 2000
    assert_contained(sandbox, neighbour)


def test_console_cannot_drive_a_terminal(daemon, sandbox, terminal):
    sandbox.sh(r"printf '\033]0;title\007\033[2Jthe-end\n' >/dev/console")
    wait_for(lambda: "the-end" in daemon.ctl("console", sandbox).stdout, "the console")
    session = terminal(daemon.command(["console", sandbox], {}))
    session.expect(r"\A[^\x1b\x07]*the-end")


def test_kernel_panic(daemon, sandbox, neighbour):
    bystander = sandbox.spawn("sleep 1000")
    done = sandbox.exec("sh", "-c", "echo c >/proc/sysrq-trigger", status=125)
    assert "panic" in done.stderr
    assert bystander.wait(DEADLINE) == 125
    assert "panic" in sandbox.wait_state("failed")["reason"]
    assert "panic" in daemon.ctl("show", sandbox).stdout
    assert "Kernel panic" in daemon.ctl("console", sandbox).stdout
    assert_contained(sandbox, neighbour)


def test_guest_that_reboots(sandbox, neighbour):
    sandbox.exec("sh", "-c", "echo b >/proc/sysrq-trigger", status=125)
    assert_contained(sandbox, neighbour)


@pytest.mark.slow
def test_guest_that_cuts_its_own_network(daemon, sandbox, neighbour):
    unplug = "cd /sys/bus/virtio/drivers/virtio_net && echo virtio* >unbind; sleep 1000"
    sandbox.exec("sh", "-c", unplug, flags=["--timeout", "3s"], status=124)
    # Sooner than the half minute that a command with no timeout is given to start.
    done = sandbox.exec("true", flags=["--timeout", "1s"], status=125, timeout=25)
    assert "did not answer" in done.stderr
    daemon.ctl("pause", sandbox)
    assert_contained(sandbox, neighbour)


def test_vmm_that_dies(daemon, sandbox, neighbour):
    client = sandbox.spawn("sleep 1000")
    daemon.kill(sandbox.process("vmm"))
    assert client.wait(DEADLINE) == 125
    assert sandbox.wait_state("failed")["reason"]
    assert_contained(sandbox, neighbour)
