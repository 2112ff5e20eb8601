"""Leases that etcd ends early, as its older versions do after a change of leader."""

import contextlib

import pytest

import s3
from cluster_fixtures import HUB, TEMPLATES, Cluster
from harness import DEADLINE, wait_for
from snapshot_tools import clear
from test_cluster_faults import LEASE, adoption_held_up, hear, stored_snapshot, talker, turns

pytestmark = [pytest.mark.slow, pytest.mark.skipif(s3.WEED is None, reason=s3.NO_WEED)]


@pytest.fixture(scope="module")
def two(module_daemon):
    """Node a has the longer lease, so b cannot go by its own."""
    with contextlib.ExitStack() as stack:
        made = stack.enter_context(contextlib.closing(Cluster(module_daemon, "ab")))
        store = s3.Store(made.dir / "store", HUB)
        stack.callback(store.stop)
        made.configure(
            cluster={"lease": f"{LEASE}s", **store.start().config()},
            templates={"default": TEMPLATES["default"] | {"pool": 0}},
            **made.egress(),
        )
        made["a"].configure(cluster=made["a"].config["cluster"] | {"lease": f"{4 * LEASE}s"})
        yield made.start()


@pytest.fixture
def sandbox(two):
    """On node a, and known through b."""
    made = talker(two, "a")
    stored_snapshot(made)
    yield two.through("b", made)
    two.start()
    for daemon in two.daemons:
        clear(daemon)
        assert "Bad system call" not in daemon.log()


def revoke_unnoticed(cluster):
    """Node a still reaches the origin, and believes that it has its lease."""
    cluster.nodes["a"].partition(7000)
    cluster.revoke("a")
    wait_for(lambda: cluster.states("b")["a"] == "down", "a to be down")


def test_a_lease_that_is_revoked_early_gives_no_egress_on_two_nodes(two, sandbox):
    revoke_unnoticed(two)
    hear(two, sandbox, "a")
    assert two["b"].json("resume", sandbox, timeout=2 * DEADLINE)["node"] == "b"
    hear(two, sandbox, "b")
    assert turns(two, sandbox) == "ab"


def test_a_node_that_is_back_within_its_term_keeps_its_sandbox(two, sandbox):
    revoke_unnoticed(two)
    client = two["b"].spawn("resume", sandbox)
    wait_for(lambda: f"sandbox {sandbox}: waiting" in two["b"].log(), "b to wait")
    two.start()
    assert client.wait(DEADLINE) == 1 and b"another node has it" in client.stderr.read()
    hear(two, sandbox, "a")
    assert turns(two, sandbox) == "a"


def test_a_term_that_was_waited_out_does_not_count_for_the_next_lease(two, sandbox):
    revoke_unnoticed(two)
    with adoption_held_up(two, "b", sandbox) as client:
        two.start()
        hear(two, sandbox, "a")
        revoke_unnoticed(two)
    assert client.wait(DEADLINE) == 1 and b"another node has it" in client.stderr.read()
    assert turns(two, sandbox) == "a"
