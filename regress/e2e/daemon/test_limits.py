"""limits, in the config."""

import pytest

from harness import DEADLINE, MIB, wait_for
from ptrace import caught_saver

pytestmark = pytest.mark.once

SYS_FSYNC = 74


@pytest.fixture(scope="module")
def limits_daemon(module_daemon):
    return module_daemon()


@pytest.fixture
def limited(limits_daemon, borrow):
    def limit(**limits):
        borrow(limits_daemon).reload(limits=limits)
        return limits_daemon

    return limit


@pytest.mark.parametrize("key, value", [("sandboxes", 2), ("memory", "600M")])
def test_create_is_refused_at_the_limit(limited, key, value):
    daemon = limited(**{key: value})
    clients = [daemon.spawn("create") for _ in range(4)]
    assert sorted(client.wait(DEADLINE) for client in clients) == [0, 0, 1, 1]
    assert f"limits.{key}" in daemon.ctl("create", status=1).stderr
    used = daemon.status()["used"]
    assert (used["sandboxes"], used["memory"]) == (2, 512 * MIB)
    daemon.settle()
    daemon.ctl("destroy", daemon.json("list")[0]["id"])
    assert daemon.create().works()


def test_lowering_a_limit_ends_nothing(limited):
    sandboxes = [limited().create() for _ in range(2)]
    limited(sandboxes=1, memory="256M").ctl("create", status=1)
    assert all(sandbox.works() for sandbox in sandboxes)


def test_disk_limit_binds_a_sandbox_that_is_busy(limited):
    daemon = limited()
    hog = daemon.create()
    writer = hog.spawn("read go; dd if=/dev/zero of=/big bs=1M count=400 oflag=direct", ["-i"])
    daemon.settle()
    limited(disk=f"{daemon.status()['used']['disk'] // MIB + 32}M")
    with caught_saver(daemon, "snapshot", hog) as saver:
        # The guest runs again while its layer is synced.
        saver.run_to(SYS_FSYNC)
        writer.stdin.write(b"go\n")
        writer.stdin.flush()
        assert "limits.disk" in hog.wait_state("paused")["reason"]
    assert hog.show()["state"] == "paused", "the snapshot's end does not resume it"
    limited()
    assert writer.wait(DEADLINE) == 0


@pytest.mark.slow
def test_what_checkpoints_took_over_still_counts_as_a_sandboxs_use(limited):
    daemon = limited()
    hog, neighbour = daemon.create(), daemon.create()
    hog.sh("yes | dd of=/big bs=1M count=48 iflag=fullblock oflag=direct status=none")
    hog.exec("true", flags=["--rewind"])
    hog.sh("echo more >/more; sync")
    neighbour.sh("head -c 4M /dev/urandom >/small; sync")
    top = daemon.state_dir / f"cells/{hog.show()['cell']}/disk"
    wait_for(lambda: top.stat().st_blocks * 512 < MIB, "the checkpoint to be the only copy")
    wait_for(lambda: hog.show()["disk_used"] < 80 * MIB, "that to be counted")
    limited(disk="40M")
    wait_for(lambda: any(s["state"] == "paused" for s in daemon.json("list")), "a pause")
    assert (hog.show()["state"], neighbour.show()["state"]) == ("paused", "running")
    assert "uses the most" in hog.show()["reason"]


def test_disk_limit_pauses_the_largest_user(limited):
    daemon = limited()
    hog, neighbour = daemon.create(), daemon.create()
    neighbour.sh("head -c 4M /dev/urandom >/small; sync")
    wait_for(lambda: neighbour.show()["disk_used"] >= 4 * MIB, "the disk to be counted")
    limited(disk=f"{daemon.status()['used']['disk'] // MIB + 64}M")

    hog.detach("echo precious >/kept; head -c 100M /dev/zero >/big; sync")
    assert "limits.disk" in hog.wait_state("paused")["reason"]
    assert "limits.disk" in daemon.ctl("create", status=1).stderr
    status = daemon.status()
    assert status["used"]["disk"] >= status["limits"]["disk"]

    # For longer than the daemon takes to look again.
    neighbour.sh("for n in 1 2 3; do head -c 1M /dev/urandom >>/small; sync; sleep 1; done")
    assert neighbour.show()["state"] == "running"

    # The limit binds the others too, though the largest is paused already.
    neighbour.detach("dd if=/dev/zero of=/big bs=1M count=32 oflag=direct")
    assert "still growing" in neighbour.wait_state("paused")["reason"]

    limited(disk="2G")
    hog.wait_state("running")
    assert hog.sh("cat /kept") == "precious" and hog.show()["reason"] is None
    assert daemon.create().works()
