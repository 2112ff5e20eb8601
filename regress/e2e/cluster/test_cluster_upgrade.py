"""What a release's own node put in etcd and a real S3 store, another node of this build runs."""

import contextlib

import pytest

import s3
from cluster_fixtures import HUB, Cluster
from harness import IMAGES, wait_for
from release import as_release, build_release, make_release_images
from snapshot_tools import change, checksums, folder, snapshot, snapshots, start_keeper

pytestmark = [pytest.mark.slow, pytest.mark.skipif(s3.WEED is None, reason=s3.NO_WEED)]


def wait_stored(sandbox):
    def are_stored():
        return all(row["stored"] for row in snapshots(sandbox.daemon, sandbox).values())

    wait_for(are_stored, "its snapshots to be stored")


def test_a_node_fetches_and_runs_what_the_release_stored(new_daemon, image_dir, tmp_path):
    make_release_images(release := build_release(), image_dir)
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(contextlib.closing(Cluster(new_daemon, "ab")))
        a, b = cluster.daemons
        store = s3.Store(tmp_path / "store", HUB)
        stack.callback(store.stop)
        store.start()
        cluster.configure(cluster=store.config("old/"))
        cluster.etcd.start()
        a.configure(image_dir=image_dir)
        with as_release(release):
            a.start()
            wait_for(lambda: cluster.states() == {"a": "up"}, "the node to join")
            earlier = start_keeper(sandbox := a.create())
            named = snapshot(sandbox, "--name", "named")
            later = change(sandbox, "later")
            a.ctl("pause", "--disk", sandbox)
            wait_stored(sandbox)
            assert a.stop() == 0
        a.configure(image_dir=IMAGES)
        cluster.start()

        copy = b.create("--node", "b", "--from", "named")
        assert folder(b, named).exists() and checksums(copy) == earlier

        # The sender of a layer above it takes the other pages' hashes from the release's chunks.
        written = change(copy, "new")
        taken = snapshot(copy)
        wait_stored(copy)
        assert checksums(a.create("--node", "a", "--from", taken)) == written

        a.ctl("resume", "--node", "b", sandbox)
        moved = cluster.through("b", sandbox)
        assert (moved.show()["node"], checksums(moved)) == ("b", later)
        b.ctl("rollback", moved, named)
        assert checksums(moved) == earlier
