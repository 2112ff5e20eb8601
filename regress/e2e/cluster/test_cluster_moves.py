"""Faults in mid-move, from node a to node b.  Each is made while a request is held up."""

import contextlib
import signal

import pytest

import s3
from cluster_fixtures import HUB, PORT, TEMPLATES, Cluster
from harness import DEADLINE, Sandbox, wait_for
from snapshot_tools import clear, mark, marked, snapshots
from test_cluster_faults import LEASE, hear, stored_snapshot, talker, turns

pytestmark = [pytest.mark.slow, pytest.mark.skipif(s3.WEED is None, reason=s3.NO_WEED)]

DRAIN = ("drain", "a")


@pytest.fixture(scope="module")
def two(module_daemon):
    with contextlib.ExitStack() as stack:
        made = stack.enter_context(contextlib.closing(Cluster(module_daemon, "ab")))
        made.store = s3.Store(made.dir / "store", HUB)
        stack.callback(made.store.stop)
        made.store.start()
        made.configure(
            cluster={"lease": f"{LEASE}s"},
            templates={"default": TEMPLATES["default"] | {"pool": 0}},
            **made.egress(),
        )
        made.cables = {}
        for name in "ab":
            cable = stack.enter_context(contextlib.closing(s3.Cable(made.store)))
            made.cables[name] = cable
            section = made[name].config["cluster"] | made.store.config(port=cable.port)
            made[name].configure(cluster=section)
        yield made.start()


@pytest.fixture
def cluster(two):
    yield two
    for cable in two.cables.values():
        cable.cut_at = None
        cable.release()
    two.start()
    two["a"].ctl("drain", "--cancel", "a")
    for daemon in two.daemons:
        clear(daemon)
        assert "Bad system call" not in daemon.log()
    wait_for(two.etcd.has_only_nodes, "etcd to forget the sandboxes")


@pytest.fixture
def sandbox(cluster):
    """It is marked "latest", and has a stored snapshot "earlier" that is marked so."""
    made = talker(cluster, "a")
    mark(made, "earlier")
    stored_snapshot(made, "--name", "earlier")
    mark(made, "latest")
    return made


def begin(cluster, through, args, stage):
    """Returns the client and the cable, once a stores the save or b fetches it."""
    cable = cluster.cables["a" if stage == "upload" else "b"]
    cable.hold(*(("PUT", "v1/snapshots/") if stage == "upload" else ("GET", "v1/chunks/")))
    client = cluster[through].spawn(*args, text=True)
    wait_for(lambda: cable.is_holding or client.poll() is not None, f"the {stage}")
    assert client.poll() is None, client.communicate()
    return client, cable


def resume_on_b(sandbox):
    return ("resume", "--node", "b", sandbox)


def error_of(client):
    error = client.communicate(timeout=DEADLINE)[1]
    assert client.returncode != 0
    return error


def owner(cluster, sandbox):
    key = f"/spaced/1/sandboxes/{sandbox}"
    return cluster.etcd.ctl("get", "--print-value-only", key).stdout.strip()


def copies(cluster, node):
    return cluster[node].json("list", "--node", node)


def assert_runs(cluster, sandbox, nodes, value="latest"):
    """It has spoken from these nodes in turn, and the last alone has it."""
    hear(cluster, sandbox, nodes[-1])
    assert turns(cluster, sandbox) == nodes
    assert marked(cluster.through(nodes[-1], sandbox)) == value


def assert_nothing_is_lost(cluster, sandbox, home):
    """With both nodes up again, b fetches the earlier snapshot, which it has never had."""
    cluster.start()
    before = turns(cluster, sandbox)
    copy = cluster["b"].create("--node", "b", "--from", "earlier")
    assert marked(copy) == "earlier"
    copy.destroy()
    wait_for(lambda: not copies(cluster, "b" if home == "a" else "a"), "the other to let go")
    for taken in snapshots(cluster[home], sandbox).values():
        assert not taken["stored"] or cluster.store.objects(f"v1/snapshots/{taken['id']}")
    hear(cluster, sandbox, home)
    assert turns(cluster, sandbox) == before and owner(cluster, sandbox) == home


def test_the_source_dies_before_the_save_is_stored(cluster, sandbox):
    client, cable = begin(cluster, "b", DRAIN, "upload")
    cluster.bury("a")
    cable.cut_at = 0
    cable.release()
    assert "node a" in error_of(client)
    wait_for(lambda: cluster.states("b")["a"] == "down", "a to be down")
    cable.cut_at = None
    assert [taken["name"] for taken in snapshots(cluster["b"]).values()] == ["earlier"]
    cluster["b"].ctl("resume", sandbox)
    assert_runs(cluster, sandbox, "ab", "earlier")
    assert_nothing_is_lost(cluster, sandbox, "b")


def test_the_source_dies_while_the_target_fetches(cluster, sandbox):
    client, cable = begin(cluster, "b", resume_on_b(sandbox), "fetch")
    cluster.nodes["a"].kill()
    cable.release()
    assert "node a" in error_of(client)
    assert_runs(cluster, sandbox, "ab")
    assert_nothing_is_lost(cluster, sandbox, "b")


def test_the_source_is_back_before_the_target_has_fetched(cluster, sandbox):
    begin(cluster, "b", DRAIN, "fetch")
    couriers = cluster["b"].processes("courier")
    for courier in couriers:
        cluster["b"].kill(courier, signal.SIGSTOP)
    try:
        cluster.cables["b"].release()
        cluster.nodes["a"].kill(vms=False)
        cluster.start()
        assert_runs(cluster, sandbox, "a")
    finally:
        for courier in couriers:
            cluster["b"].kill(courier, signal.SIGCONT)
    # Fetches take turns, so b's has ended before this one does.
    assert_nothing_is_lost(cluster, sandbox, "a")


def test_the_target_dies_while_it_fetches(cluster, sandbox):
    client, cable = begin(cluster, "a", DRAIN, "fetch")
    cluster.nodes["b"].kill()
    cable.release()
    error = error_of(client)
    assert sandbox.id in error and "node b" in error
    assert_runs(cluster, sandbox, "a")
    assert_nothing_is_lost(cluster, sandbox, "a")
    cluster["a"].ctl(*DRAIN)
    assert_runs(cluster, sandbox, "ab")


def test_the_target_dies_before_etcd_has_heard_from_it(cluster, sandbox):
    client, cable = begin(cluster, "a", resume_on_b(sandbox), "fetch")
    cluster.nodes["b"].partition(PORT, cable.port, 7000)
    cable.release()
    wait_for(lambda: copies(cluster, "b"), "b to record it")
    cluster.nodes["b"].kill()
    assert "node b" in error_of(client)
    assert_runs(cluster, sandbox, "a")
    assert_nothing_is_lost(cluster, sandbox, "a")


def test_the_target_dies_once_the_sandbox_is_its_own(cluster, sandbox):
    # Without netd, b gets as far as starting the VM.
    netd = cluster["b"].process("netd")
    cluster["b"].kill(netd, signal.SIGSTOP)
    client = cluster["a"].spawn(*resume_on_b(sandbox), text=True)
    wait_for(lambda: owner(cluster, sandbox) == "b", "b to take it")
    cluster.nodes["b"].kill()
    assert "it has moved to node b all the same" in error_of(client)
    assert not copies(cluster, "a")
    cluster.start()
    assert_runs(cluster, sandbox, "ab")
    assert_nothing_is_lost(cluster, sandbox, "b")


def test_the_store_is_cut_off_from_either(cluster, sandbox):
    for args, stage in (resume_on_b(sandbox), "upload"), (DRAIN, "fetch"):
        client, cable = begin(cluster, "a", args, stage)
        cable.cut_at = 0
        cable.release()
        error = error_of(client)
        assert sandbox.id in error and "cannot reach the store" in error
        assert_runs(cluster, sandbox, "a")
        cable.cut_at = None
    cluster["a"].ctl(*DRAIN)
    assert_runs(cluster, sandbox, "ab")
    assert_nothing_is_lost(cluster, sandbox, "b")


def test_history_moves_with_its_sandbox(cluster):
    a, b = cluster["a"], cluster["b"]
    sandbox = b.create("--history", "--node", "a")
    for value in "one", "two", "three":
        mark(sandbox, value)
    near, far = (b.ctl("branch", "--node", node, sandbox).stdout.strip() for node in "ab")
    assert b.json("show", far)["history"]
    assert "another node" in a.ctl("promote", far, status=1).stderr
    mark(Sandbox(b, near), "near")
    b.ctl("promote", near)
    steps = b.json("history", sandbox)
    assert [step["status"] for step in steps] == [0] * 4

    a.ctl("resume", "--node", "b", sandbox)
    assert sandbox.show()["node"] == "b" and a.json("history", sandbox) == steps
    a.ctl("undo", sandbox, 3)
    assert marked(sandbox) == "two"
    a.ctl("undo", sandbox, 5)
    assert marked(sandbox) == "near"
