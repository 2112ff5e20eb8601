"""Snapshots and saves that leave the memory out."""

import signal

import pytest

from harness import wait_for
from snapshot_tools import folder, mark, marked, snapshot, snapshots

pytestmark = pytest.mark.slow

LINK_DOWN = """import fcntl, socket
fcntl.ioctl(socket.socket(), 0x8914, b"eth0".ljust(40, bytes(1)))"""


@pytest.fixture
def daemon(new_daemon):
    return new_daemon(templates={"default": {"memory": "192M", "pool": 0}})


def test_a_cold_snapshot_leaves_the_next_warm_one_whole(daemon):
    mark(sandbox := daemon.create(), "first")
    snapshot(sandbox)
    mark(sandbox, "second")
    cold = snapshot(sandbox, "--cold")
    assert snapshots(daemon)[cold]["disk_only"] and not (folder(daemon, cold) / "memory").exists()
    warm = snapshot(sandbox)
    daemon.ctl("rollback", sandbox, cold)
    assert sandbox.sh("cat /mark; ls /dev/shm") == "second"
    daemon.ctl("forget", cold)
    daemon.ctl("rollback", sandbox, warm)
    assert marked(sandbox) == "second"


def test_a_cold_save_outlasts_a_crash_and_needs_a_flush(daemon):
    sandbox = daemon.create()
    sandbox.sh("echo cached >/file; touch /dev/shm/memory")
    daemon.ctl("pause", "--cold", sandbox)
    daemon.stop(signal.SIGKILL)
    wait_for(daemon.end_cells, "the VMs to end")
    daemon.start()
    assert sandbox.show()["state"] == "saved"
    daemon.ctl("resume", sandbox)
    assert sandbox.sh("cat /file; ls /dev/shm") == "cached"

    sandbox.detach("sleep 1; python3 -c '" + LINK_DOWN + "'")
    wait_for(lambda: sandbox.exec("true", flags=["--timeout", "2s"], status=None).returncode, "it")
    assert "did not flush" in daemon.ctl("pause", "--cold", sandbox, status=1).stderr
    assert sandbox.show()["state"] == "running"
    daemon.ctl("pause", sandbox)
    assert "could flush" in daemon.ctl("pause", "--cold", sandbox, status=1).stderr
