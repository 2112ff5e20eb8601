"""A sandbox's own egress rules, its writes and its approvals, from node to node."""

import contextlib

import pytest

import s3
from cluster_fixtures import HUB, ORIGIN, TEMPLATES, Cluster
from harness import DEADLINE, Sandbox, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.skipif(s3.WEED is None, reason=s3.NO_WEED)]

OTHER, VALUE = "other.example.test", "caller-5f0c2a9e71d4b8"


@pytest.fixture(scope="module")
def cluster(module_daemon):
    with contextlib.ExitStack() as stack:
        made = stack.enter_context(contextlib.closing(Cluster(module_daemon, "ab")))
        store = s3.Store(made.dir / "store", HUB)
        stack.callback(store.stop)
        store.start()
        sections = made.egress()
        made.configure(
            cluster=store.config(),
            templates={"default": TEMPLATES["default"] | {"pool": 0}},
            **sections,
        )
        made.apis = made.add_api()
        rules = [
            *sections["groups"]["out"],
            {"host": OTHER},
            {"host": ORIGIN, "methods": ["DELETE"], "action": "ask"},
        ]
        clients = made["a"].config["clients"]
        clients["others"]["approves"] = ["agents"]
        for daemon in made.daemons:
            daemon.configure(groups={"mirrors": rules, "forge": []}, clients=clients)
        yield made.start()


def call(cluster, node, *args, **options):
    with cluster.nodes[node].enter():
        return cluster.apis[node].call(*args, **options)


def create(cluster, **body):
    made = call(cluster, "a", "POST", "/v2/sandboxes", {"templateID": "base", **body})
    assert made.status == 201, made.body
    sandbox = Sandbox(cluster["a"], made.json["sandboxID"])
    return sandbox, {"a": "b", "b": "a"}[sandbox.show()["node"]]


def test_rules_headers_and_writes_go_with_a_sandbox(cluster):
    rules = {ORIGIN: [{"transform": {"headers": {"X-Key": VALUE}}}]}
    network = {"allowOut": [ORIGIN], "denyOut": ["0.0.0.0/0"], "rules": rules}
    sandbox, elsewhere = create(cluster, network=network)
    daemon = sandbox.daemon

    def check(copy):
        cluster.origin.heard.clear()
        assert copy.sh(f"curl -sS https://{ORIGIN}/") == "hello"
        assert cluster.origin.sources(f"X-Key: {VALUE}") == [cluster.nodes[elsewhere].address]
        assert "deny_out" in copy.exec("getent", "hosts", OTHER, status=2).stderr

    branch = daemon.ctl("branch", "--node", elsewhere, "--no-writes", sandbox).stdout.strip()
    check(trial := Sandbox(daemon, branch))
    assert "--no-writes" in trial.sh(f"curl -sS -X PUT https://{ORIGIN}/")
    snapshot = daemon.ctl("snapshot", trial).stdout.strip()
    assert daemon.create("--from", snapshot, "--node", sandbox.show()["node"]).show()["no_writes"]

    daemon.ctl("snapshot", sandbox)
    sandbox.sh(f"curl -sS -X PUT https://{ORIGIN}/sent")
    daemon.ctl("pause", "--disk", sandbox)
    daemon.ctl("resume", "--node", elsewhere, sandbox)
    check(sandbox)
    assert [write["path"] for write in daemon.json("rollback", sandbox)["writes"]] == ["/sent"]
    everything = cluster.etcd.ctl("get", "--prefix", "/").stdout
    assert "sealed" in everything and VALUE not in everything


def test_any_node_lists_and_answers(cluster):
    sandbox, elsewhere = create(cluster)
    far = cluster[elsewhere]

    def start():
        argv = "curl", "-sS", "-X", "DELETE", f"https://{ORIGIN}/a"
        client = far.spawn("exec", sandbox, "--", *argv, text=True)
        (request,) = wait_for(lambda: far.json("approvals"), "a request to wait")
        assert (request["sandbox"], request["path"]) == (sandbox.id, "/a")
        return client, request["id"]

    client, waiting = start()
    path = f"/approvals/{waiting}/approve"
    assert call(cluster, elsewhere, "POST", path).status == 403
    assert cluster.origin.sources("DELETE /a HTTP/1.1") == []
    assert call(cluster, elsewhere, "POST", path, client="others").json["approved"]
    assert client.communicate(timeout=DEADLINE)[0] == "hello"

    client, waiting = start()
    far.ctl("deny", waiting)
    assert "refused by root" in client.communicate(timeout=DEADLINE)[0]
    assert "no such request" in far.ctl("approve", waiting, status=1).stderr

    # A node that is down adds nothing, and keeps no other's from being listed.
    start()
    cluster.bury(elsewhere)
    (near,) = (cluster[name] for name in "ab" if name != elsewhere)
    assert [request["sandbox"] for request in near.json("approvals")] == [sandbox.id]
