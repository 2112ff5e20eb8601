"""A volume stays on its node, and so does whatever has a copy of it."""

import contextlib
import signal

import pytest

import s3
from cluster_fixtures import HUB, TEMPLATES, Cluster
from harness import wait_for
from snapshot_tools import branch, snapshot, snapshots

pytestmark = pytest.mark.slow

DATA = ("--volume", "data:/data")
STAYS = "stay on their node"


@pytest.fixture
def cluster(new_daemon):
    with contextlib.ExitStack() as stack:
        made = stack.enter_context(contextlib.closing(Cluster(new_daemon, "ab")))
        store = s3.Store(made.dir / "store", HUB)
        stack.callback(store.stop)
        store.start()
        made.configure(
            cluster=store.config(), templates={"default": TEMPLATES["default"] | {"pool": 0}}
        )
        yield made.start()


@pytest.mark.skipif(s3.WEED is None, reason=s3.NO_WEED)
def test_volumes_stay_on_their_node(cluster):
    a, b = cluster.daemons
    volume = a.json("volume", "create", "data", "--size", "64M", "--node", "b")
    assert volume["node"] == "b" and a.json("volume", "list") == []
    assert a.json("volume", "list", "--node", "b") == b.json("volume", "list") == [volume]
    assert "no such volume on node a" in a.ctl("create", *DATA, status=1).stderr

    plain = b.create("--node", "a")
    plain.sh("echo base >/file")
    snapshot(plain, "--name", "base")
    assert "that volume's node" in b.ctl("create", "--from", "base", *DATA, status=1).stderr

    writer = a.create(*DATA, "--node", "b")
    writer.sh("echo kept >/data/file")
    taken = snapshot(writer, "--name", "taken")
    assert STAYS in snapshots(a)[taken]["store_error"] and not writer.show()["stored"]
    for line in ["resume", writer], ["branch", writer], ["create", "--from", "taken"]:
        assert STAYS in a.ctl(*line, "--node", "a", status=1).stderr
    assert "no such snapshot" in a.ctl("rollback", plain, "taken", status=1).stderr
    (copy,) = branch(writer, 1)
    assert copy.show()["node"] == "b" and copy.sh("cat /data/file") == "kept"
    copy.destroy()

    assert STAYS in a.ctl("drain", "b", status=1).stderr and writer.works()
    a.ctl("drain", "--cancel", "b")
    writer.destroy()
    script = "cat /data/file; echo again >/data/file"
    assert (
        a.ctl("run", "--node", "b", "--from", "taken", *DATA, "sh", "-c", script).stdout == "kept\n"
    )
    assert b.ctl("run", *DATA, "cat", "/data/file").stdout == "again\n"

    # What is destroyed while its node is away still leaves its writes in the volume.
    writer = b.create(*DATA)
    writer.sh("echo lost >/data/file; sync")
    cluster.bury("b")
    wait_for(lambda: a.ctl("destroy", writer, status=None).returncode == 0, "the destroy")
    cluster.start()
    wait_for(lambda: b.json("volume", "list")[0]["writer"] is None, "the writer to end")
    assert b.ctl("run", *DATA, "cat", "/data/file").stdout == "lost\n"

    assert "volume data stays on it" in a.ctl("drain", "b", status=1).stderr
    a.ctl("volume", "rm", "data", "--node", "b")
    assert "snapshot taken has volumes" in a.ctl("drain", "b", status=1).stderr
    a.ctl("forget", "taken")
    a.ctl("drain", "b")


def test_a_crash_while_a_lost_writer_is_dropped_keeps_its_writes(new_daemon):
    with contextlib.closing(Cluster(new_daemon, "ab")) as cluster:
        cluster.configure(templates={"default": TEMPLATES["default"] | {"pool": 0}})
        a, b = cluster.start().daemons
        b.ctl("volume", "create", "data", "--size", "64M")
        writer = b.create(*DATA)
        writer.sh("echo flushed >/data/file; sync")
        cluster.nodes["b"].partition()
        cluster.revoke("b")
        wait_for(lambda: a.ctl("destroy", writer, status=None).returncode == 0, "the destroy")

        # Without vmmd, the writer ends but its disks are not yet salvaged.
        b.kill(vmmd := b.process("vmmd"), signal.SIGSTOP)
        cluster.nodes["b"].heal()
        wait_for(lambda: '"leave"' in b.audit_log.read_text(), "the writer to be dropped")
        b.stop(signal.SIGKILL)
        if vmmd.alive():
            b.kill(vmmd)
        cluster.start()
        assert b.ctl("run", *DATA, "cat", "/data/file").stdout == "flushed\n"
