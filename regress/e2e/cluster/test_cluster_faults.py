"""Moving sandboxes between nodes, in good order and when things break."""

import contextlib
import itertools
import json
import os
import signal
import time

import pytest

import s3
from api_fixtures import Guest
from cluster_fixtures import HUB, ORIGIN, PORT, SECRET, TEMPLATES, Cluster
from forwarding import ask, forward, serve
from harness import DEADLINE, run, wait_for
from port_fixtures import Port
from snapshot_tools import PANIC, snapshots

pytestmark = [pytest.mark.slow, pytest.mark.skipif(s3.WEED is None, reason=s3.NO_WEED)]

LEASE = 15

# Says its word for ever, on one connection for as long as that lasts.
TALKER = f"""
trap '' PIPE
while sleep 0.3; do
    while echo "$0"; do read -t 0.3 <&1; done >/dev/tcp/{ORIGIN}/7000
done 2>/dev/null
"""


@pytest.fixture(scope="module")
def three(module_daemon):
    made = Cluster(module_daemon, members=3)
    made.store = s3.Store(made.dir / "store", HUB)
    try:
        egress = made.egress()
        made.configure(
            cluster={"lease": f"{LEASE}s", **made.store.start().config()},
            templates={"default": TEMPLATES["default"] | {"pool": 0}},
            **egress,
        )
        made.apis = made.add_api()
        for daemon in made.daemons:
            daemon.configure(groups=daemon.config["groups"] | egress["groups"])
        yield made
    finally:
        made.store.stop()
        made.close()


@pytest.fixture
def cluster(three):
    yield three.start()
    if three.store.process is None:
        three.store.start()
    three.start()
    for name in "abc":
        three[name].end_clients()
        three["a"].ctl("drain", "--cancel", name)
        assert "Bad system call" not in three[name].log()
    three["a"].destroy_sandboxes()
    for snapshot in three["a"].json("snapshots"):
        three["a"].ctl("forget", snapshot["id"])
    wait_for(three.etcd.has_only_nodes, "etcd to forget the sandboxes")


def failure(daemon, *args):
    done = daemon.ctl(*args, status=None)
    assert done.returncode != 0, done.stdout
    return done.stderr


def talker(cluster, node, *options):
    """A sandbox that is heard all the time, and is known through node a."""
    sandbox = cluster["a"].create("--node", node, "--group", "out", *options)
    sandbox.exec("bash", "-c", TALKER, sandbox, flags=["-d"])
    hear(cluster, sandbox, node)
    return sandbox


def speakers(cluster, sandbox):
    """The node of each word that it has said."""
    names = {node.address: name for name, node in cluster.nodes.items()}
    return [names[source] for source in cluster.origin.sources(sandbox.id)]


def hear(cluster, sandbox, node):
    before = len(speakers(cluster, sandbox))
    wait_for(lambda: speakers(cluster, sandbox)[before:].count(node) > 3, f"words from {node}")


def turns(cluster, sandbox):
    """With egress on two nodes at once, they would alternate here."""
    return "".join(node for node, _ in itertools.groupby(speakers(cluster, sandbox)))


def is_silent(cluster, *sandboxes):
    before = [speakers(cluster, sandbox) for sandbox in sandboxes]
    time.sleep(3)
    return [speakers(cluster, sandbox) for sandbox in sandboxes] == before


def stored_snapshot(sandbox, *options):
    taken = sandbox.daemon.ctl("snapshot", *options, sandbox).stdout.strip()
    wait_for(lambda: sandbox.show()["stored"], "the snapshot to be stored", 3 * DEADLINE)
    return taken


def names(cluster):
    return [each["name"] for each in cluster["a"].json("snapshots")]


def note_kept_of(cluster, sandbox):
    """As its own node last had it, before another resumed it from the store."""
    wait_for(lambda: f"lost-{sandbox}" in names(cluster), "its last state to be kept")
    return cluster["a"].create("--from", f"lost-{sandbox}").sh("cat /note")


def with_older_snapshot(cluster, node):
    """Its note is "older" in the store, and "newer" on its disk."""
    sandbox = cluster["a"].create("--node", node, "-e", "KEPT=yes")
    sandbox.sh("echo older >/note")
    older = stored_snapshot(sandbox)
    sandbox.sh("echo newer >/note; sync")
    return sandbox, older


def crash(sandbox):
    """Returns the snapshot that its disk becomes."""
    sandbox.sh(PANIC, status=None)
    return wait_for(lambda: sandbox.show()["snapshot"], "its disk to be kept")


def test_a_dead_vms_disk_is_drained_moved_and_restarted(cluster):
    sandbox, _ = with_older_snapshot(cluster, "c")
    disk, reason = crash(sandbox), sandbox.show()["reason"]
    assert [each["id"] for each in cluster["a"].json("drain", "c")["moved"]] == [sandbox.id]
    shown = sandbox.show()
    assert (shown["state"], shown["reason"], shown["snapshot"]) == ("failed", reason, disk)
    (other,) = set("ab") - {shown["node"]}
    assert cluster["c"].json("resume", "--node", other, sandbox)["node"] == other
    assert sandbox.sh("cat /note; echo $KEPT; echo newest >/note") == "newer\nyes"

    assert cluster["c"].json("restart", sandbox)["node"] == other
    assert sandbox.sh("cat /note") == "newest"
    wait_for(lambda: not cluster.store.objects(f"v1/snapshots/{disk}"), "the older disk to go")


def test_a_dead_vms_disk_outlives_its_node(cluster):
    sandbox, _ = with_older_snapshot(cluster, "c")
    crash(sandbox)
    wait_for(lambda: sandbox.show()["stored"], "its disk to be stored")
    cluster.bury("c")
    wait_for(lambda: cluster.states()["c"] == "down", "c to be down")
    assert "is lost" in failure(cluster["a"], "restart", sandbox)
    cluster["a"].ctl("resume", sandbox)
    assert sandbox.sh("cat /note") == "newer"
    cluster.start()
    assert not cluster["c"].json("list", "--node", "c") and not any(names(cluster))


def test_a_dead_vms_disk_that_is_not_stored_is_neither_passed_over_nor_lost(cluster):
    sandbox, older = with_older_snapshot(cluster, "c")
    cluster.store.stop()
    disk = crash(sandbox)
    assert sandbox.id in failure(cluster["a"], "drain", "c")
    assert cluster.etcd.get(f"held/c/{sandbox}")["sandbox"]["snapshot"] == disk
    cluster.bury("c")
    cluster.store.start()
    wait_for(lambda: cluster.states()["c"] == "down", "c to be down")
    assert "its VM left is not in the store" in failure(cluster["a"], "resume", sandbox)
    cluster["a"].ctl("rollback", sandbox, older)
    assert sandbox.sh("cat /note") == "older"
    cluster.start()
    assert note_kept_of(cluster, sandbox) == "newer"


def test_drain_moves_memory_and_credentials(cluster):
    ended = cluster["b"].json("list", "--all", "--node", "b")  # in earlier tests
    running = talker(cluster, "b", "--name", "runner", "-e", "KEPT=yes", "--label", "k=v")
    running.sh("echo first >/note")
    earlier = stored_snapshot(running)
    running.sh("echo second >/note; mkdir /ram; mount -t tmpfs none /ram; echo only >/ram/note")
    saved = cluster["a"].create("--node", "b", "--ttl", "1h")
    cluster["a"].ctl("pause", "--disk", saved)
    before = running.show(), saved.show()

    moved = cluster["c"].json("drain", "b", timeout=4 * DEADLINE)["moved"]
    assert {each["id"] for each in moved} == {running.id, saved.id}
    assert cluster["b"].json("list", "--all", "--node", "b") == ended
    assert cluster.states()["b"] == "draining"
    for old, new in zip(before, (running.show(), saved.show()), strict=True):
        same = ("name", "state", "labels", "groups", "created", "expires")
        assert new["node"] != "b" and [new[key] for key in same] == [old[key] for key in same]
    home = running.show()["node"]
    hear(cluster, running, home)
    assert turns(cluster, running) == f"b{home}"

    through_b = cluster["b"].ctl("exec", "runner", "sh", "-c", "cat /ram/note; echo $KEPT")
    assert through_b.stdout == "only\nyes\n"
    assert running.sh(f'curl -sf -H "Token: $TOKEN" https://{ORIGIN}/') == "hello"
    assert cluster.origin.sources(f"Token: {SECRET}") == [cluster.nodes[home].address]
    assert SECRET not in cluster.etcd.ctl("get", "--prefix", "/").stdout
    cluster["b"].ctl("rollback", running, earlier)
    assert running.sh("cat /note") == "first"
    cluster["b"].ctl("resume", saved)
    assert saved.works()


def test_pause_on_one_node_and_resume_on_another(cluster):
    sandbox = talker(cluster, "a")
    cluster["a"].ctl("pause", "--disk", sandbox)
    first = f"v1/snapshots/{sandbox.show()['snapshot']}"
    assert cluster["b"].json("resume", "--node", "c", sandbox)["node"] == "c"
    assert cluster.store.objects(first)
    hear(cluster, sandbox, "c")
    # And back, as it runs.
    assert cluster["b"].json("resume", "--node", "a", sandbox)["state"] == "running"
    hear(cluster, sandbox, "a")
    assert turns(cluster, sandbox) == "aca"
    events = [line["event"] for line in cluster["a"].audit(sandbox)]
    assert [event for event in events if event in ("leave", "arrive")] == ["leave", "arrive"]
    wait_for(lambda: not cluster.store.objects(first), "the save that was replaced to go")


def test_a_move_that_fails_leaves_it_running(cluster):
    sandbox = talker(cluster, "a")
    groups = cluster["c"].config["groups"]
    try:
        cluster["c"].reload(groups={name: groups[name] for name in groups if name != "out"})
        assert "a group named out" in failure(cluster["a"], "resume", "--node", "c", sandbox)
    finally:
        cluster["c"].reload(groups=groups)
    hear(cluster, sandbox, "a")
    cluster.store.stop()
    assert "store" in failure(cluster["b"], "drain", "a")
    hear(cluster, sandbox, "a")
    assert turns(cluster, sandbox) == "a"


def test_a_drained_node_can_be_retired_and_its_named_snapshots_live_on(cluster):
    sandbox = cluster["a"].create("--node", "c")
    sandbox.sh("echo kept >/note")
    stored_snapshot(sandbox, "--name", "orphan")
    sandbox.destroy()
    cluster["a"].ctl("drain", "c")
    assert cluster["c"].stop() == 0
    cluster.etcd.ctl("del", "/spaced/1/nodes/c")
    wait_for(lambda: "c" not in cluster.states(), "c to be forgotten")
    assert cluster["a"].create("--from", "orphan").sh("cat /note") == "kept"


def test_a_lost_sandbox_arrives_without_what_its_new_node_withholds(cluster):
    groups = cluster["c"].config["groups"]
    guard = [{"host": ORIGIN, "ports": [443], "paths": ["/private"], "action": "deny"}]
    cluster["c"].reload(groups=groups | {"guard": guard})
    sandbox = talker(cluster, "c", "--group", "guard")
    stored_snapshot(sandbox)
    cluster.bury("c")
    cluster["c"].configure(groups=groups)
    wait_for(lambda: cluster.states()["c"] == "down", "c to be down")

    shown = cluster["a"].json("resume", sandbox)
    assert shown["groups"] == [] and "guard" in shown["withheld"]
    assert sandbox.sh(f"curl -s https://{ORIGIN}/private", status=6) == ""
    assert turns(cluster, sandbox) == "c"
    cluster["a"].ctl("groups", sandbox, "out")
    hear(cluster, sandbox, shown["node"])


def test_a_change_of_groups_that_etcd_has_not_heard_of_is_no_success(cluster):
    sandbox = cluster.through("c", talker(cluster, "c"))
    cluster.nodes["c"].partition(PORT, 7000)
    assert "repeat the command" in failure(cluster["c"], "groups", sandbox, "--none")
    assert sandbox.show()["groups"] == []
    cluster.start()
    cluster["c"].ctl("groups", sandbox, "--none")
    assert cluster.etcd.get(f"held/c/{sandbox}")["sandbox"]["groups"] == []


def test_a_node_is_killed(cluster):
    sandbox = talker(cluster, "c", "--name", "victim", "-e", "KEPT=yes")
    sandbox.sh("echo stored >/note")
    stored_snapshot(sandbox, "--name", "good")
    sandbox.sh("echo later >/note; sync")
    bare = cluster["a"].create("--node", "c")
    client = bare.spawn("sleep 1000")

    cluster.nodes["c"].kill()
    assert client.wait(DEADLINE) == 125 and b"node c" in client.stderr.read()
    assert "cannot reach node c" in failure(cluster["a"], "resume", sandbox)
    assert cluster["a"].create().show()["node"] != "c"
    wait_for(lambda: cluster.states()["c"] == "down", "its lease to run out")
    assert [each["state"] for each in cluster["b"].json("list")] == ["lost", "lost", "running"]
    assert "is lost: node c is down" in failure(cluster["b"], "exec", "victim", "true")
    assert "none of its snapshots is in the store" in failure(cluster["b"], "resume", bare)
    bare.destroy()
    assert [each["name"] for each in cluster["b"].json("snapshots")] == ["good"]

    home = cluster["b"].json("resume", "victim")["node"]
    assert sandbox.sh("cat /note; echo $KEPT") == "stored\nyes"
    hear(cluster, sandbox, home)
    cluster.start()
    assert cluster["c"].json("list", "--node", "c") == []
    assert cluster["c"].json("show", "victim")["node"] == home
    assert note_kept_of(cluster, sandbox) == "later"
    assert f"lost-{bare}" not in names(cluster)
    cluster["c"].ctl("rollback", sandbox, "good")
    assert turns(cluster, sandbox) == f"c{home}"


def test_each_loss_of_a_sandbox_leaves_a_snapshot_with_its_own_name(cluster):
    sandbox = cluster["a"].create("--node", "c")
    stored_snapshot(sandbox)
    for lost, heir in "cb", "bc":
        sandbox.sh(f"echo {lost} >/note; sync")
        cluster.bury(lost)
        cluster["a"].ctl("resume", "--node", heir, sandbox)
        cluster.start()
    wait_for(lambda: f"lost-{sandbox}-2" in names(cluster), "its second state to be kept")
    assert note_kept_of(cluster, sandbox) == "c"
    assert cluster["a"].create("--from", f"lost-{sandbox}-2").sh("cat /note") == "b"


def has_unread_message(node, processes):
    lines = run([*node.inside, "ss", "-xpH"]).stdout.splitlines()
    return any(line.split()[2] != "0" for line in lines for p in processes if f"={p.pid}," in line)


def test_a_copy_on_another_node_is_undone_if_its_client_has_gone(cluster):
    stored_snapshot(source := cluster["c"].create("--node", "c"), "--name", "base")
    seen = len(cluster["a"].audit())
    with couriers_stopped(cluster["a"]) as couriers:
        client = cluster["c"].spawn("create", "--from", "base", "--node", "a")
        wait_for(lambda: has_unread_message(cluster.nodes["a"], couriers), "the fetch to begin")
        client.kill()
        client.wait()
        assert cluster["c"].answers()
    wait_for(lambda: "create" in [e["event"] for e in cluster["a"].audit()[seen:]], "a create")
    wait_for(lambda: [s["id"] for s in cluster["a"].json("list")] == [source.id], "its end")


def test_a_dead_nodes_snapshots(cluster):
    sandbox = cluster["a"].create("--node", "c")
    for name in "first", "second":
        sandbox.sh(f"echo {name} >/note")
        stored_snapshot(sandbox, "--name", name)
    sandbox.destroy()
    cluster.bury("c")
    assert cluster["b"].create("--from", "first").sh("cat /note") == "first"
    cluster["b"].ctl("forget", "first")
    cluster.start()
    assert [each["name"] for each in cluster["c"].json("snapshots")] == ["second"]
    assert cluster["c"].create("--from", "second").sh("cat /note") == "second"


@contextlib.contextmanager
def couriers_stopped(daemon):
    couriers = daemon.processes("courier")
    for courier in couriers:
        daemon.kill(courier, signal.SIGSTOP)
    try:
        yield couriers
    finally:
        for courier in couriers:
            daemon.kill(courier, signal.SIGCONT)


@contextlib.contextmanager
def adoption_held_up(cluster, name, sandbox):
    """That node has found it lost, and its fetch waits.  Yields the client."""

    def is_fetching():
        lines = run([*cluster.nodes[name].inside, "ss", "-xpH"]).stdout.splitlines()
        return any(f"pid={fetcher.pid}," in line and line.split()[2] != "0" for line in lines)

    with couriers_stopped(cluster[name]) as couriers:
        fetcher = max(couriers, key=lambda courier: courier.status()["Uid"])
        client = cluster[name].spawn("resume", "--node", name, sandbox)
        wait_for(is_fetching, "the fetch to be asked for")
        yield client


def test_an_adoption_cut_short_does_not_raise_the_destroyed(cluster):
    sandbox = cluster["a"].create("--node", "c")
    stored_snapshot(sandbox)
    cluster.bury("c")
    with adoption_held_up(cluster, "b", sandbox):
        cluster.nodes["b"].partition(PORT, cluster.store.port)
    wait_for(lambda: cluster["b"].json("list", "--node", "b"), "node b to record it")
    cluster.bury("b")
    sandbox.destroy()
    cluster.start()
    assert cluster["b"].json("list") == []


def test_the_loser_of_a_race_to_adopt_takes_nothing_with_it(cluster):
    sandbox = talker(cluster, "c")
    taken = stored_snapshot(sandbox)
    cluster.bury("c")
    with adoption_held_up(cluster, "b", sandbox) as loser:
        cluster["a"].ctl("resume", "--node", "a", sandbox)
    assert loser.wait(DEADLINE) == 1 and b"another node has it" in loser.stderr.read()

    # What b meant to remove would go before this does.
    passing = stored_snapshot(cluster["b"].create("--node", "b"))
    cluster["b"].ctl("forget", passing)
    wait_for(lambda: not cluster.store.objects(f"v1/snapshots/{passing}"), "a later removal")
    assert cluster.store.objects(f"v1/snapshots/{taken}")
    hear(cluster, sandbox, "a")
    assert turns(cluster, sandbox) == "ca"


def test_snapshots_keep_their_order_after_a_clock_that_was_fast(cluster):
    sandbox = cluster["a"].create("--node", "c")
    first = stored_snapshot(sandbox)
    cluster.bury("c")
    holding = cluster.etcd.get(f"held/c/{sandbox}")
    holding["snapshots"][0]["created"] += 3_600_000
    cluster.etcd.ctl("put", f"/spaced/1/held/c/{sandbox}", json.dumps(holding))
    cluster["a"].ctl("resume", sandbox)
    sandbox.sh("echo newest >/note")
    second = cluster["a"].ctl("snapshot", sandbox).stdout.strip()
    listed = cluster["a"].json("snapshots", sandbox)
    assert [each["id"] for each in listed] == [first, second]
    assert listed[0]["created"] < listed[1]["created"]
    cluster["a"].ctl("rollback", sandbox)
    assert sandbox.sh("cat /note") == "newest"


def test_a_dead_nodes_damaged_snapshot_is_passed_over(cluster):
    sandbox = cluster["a"].create("--node", "c")
    for note in "older", "newer":
        sandbox.sh(f"echo {note} >/note")
        stored_snapshot(sandbox)
    cluster.bury("c")
    holding = cluster.etcd.get(f"held/c/{sandbox}")
    holding["snapshots"][-1]["damaged"] = True
    cluster.etcd.ctl("put", f"/spaced/1/held/c/{sandbox}", json.dumps(holding))
    assert [each["stored"] for each in cluster["a"].json("snapshots", sandbox)] == [True, False]
    cluster["a"].ctl("resume", sandbox)
    assert sandbox.sh("cat /note") == "older"


def test_checkpoints_are_stored_though_uploads_lag(cluster):
    daemon, seen = cluster["a"], {}
    templates = daemon.config["templates"]
    supervise = {"checkpoint": "1s", "interval": "1s", "keep": 1}
    daemon.reload(templates={"default": templates["default"] | {"supervise": supervise}})
    daemon.settle()

    def checkpoints():
        seen.update(found := snapshots(daemon, sandbox, kind="checkpoint"))
        return found

    try:
        sandbox = daemon.create("--node", "a")
        wait_for(lambda: any(each["stored"] for each in checkpoints().values()), "the first")
        with couriers_stopped(daemon):
            wanted = len(seen) + 4
            wait_for(lambda: checkpoints() and len(seen) >= wanted, "checkpoints")

            # The last that was stored, and the one that is on its way, outlast "keep".
            kept, sending, *_ = checkpoints().values()
            assert kept["stored"] and not sending["stored"]
            assert list(seen).index(sending["id"]) < len(seen) - 2
        wait_for(lambda: kept["id"] not in checkpoints(), "a later one to be stored")
    finally:
        daemon.reload(templates=templates)


def test_vms_that_outlive_their_daemon_get_no_egress_back(cluster):
    taken, left = talker(cluster, "c"), talker(cluster, "c")
    stored_snapshot(taken)
    cluster.nodes["c"].kill(vms=False)
    wait_for(lambda: cluster.states()["c"] == "down", "its lease to run out")
    home = cluster["a"].json("resume", taken)["node"]
    hear(cluster, taken, home)
    cluster.start()
    hear(cluster, left, "c")
    assert turns(cluster, taken) == f"c{home}"


@pytest.mark.parametrize("but", [None, PORT], ids=["from_all", "from_etcd_and_the_store"])
def test_a_node_is_partitioned_and_healed(cluster, but):
    taken, left = talker(cluster, "c"), talker(cluster, "c")
    stored_snapshot(taken)

    # Its way to the origin stays open, so only its fence can silence it.
    cluster.nodes["c"].partition(7000, *[but] * bool(but))
    wait_for(lambda: cluster.states()["c"] == "down", "its lease to run out")
    assert is_silent(cluster, taken, left)
    home = cluster["a"].json("resume", taken)["node"]
    hear(cluster, taken, home)

    stale = cluster.through("c", taken)
    assert stale.show()["fenced"] and stale.works()
    assert cluster.states("c")["c"] == "fenced"
    assert "etcd is unavailable" in failure(cluster["c"], "create", "--node", "c")
    stale.sh("echo apart >/note")
    cluster["c"].ctl("snapshot", "--name", "apart", stale)
    stale.sh("echo last >/note; sync")

    cluster.start()
    hear(cluster, left, "c")
    assert stale.show()["node"] == home and not left.show()["fenced"]
    assert turns(cluster, taken) == f"c{home}"
    assert cluster["a"].create("--from", "apart").sh("cat /note") == "apart"
    assert note_kept_of(cluster, taken) == "last"


def test_a_hung_process_does_not_keep_egress_alive(cluster):
    sandbox = talker(cluster, "c")
    cluster["c"].new_log()
    hung = cluster["c"].process("cluster")
    cluster["c"].kill(hung, signal.SIGSTOP)
    wait_for(lambda: not hung.dir.exists(), "the watchdog")
    hear(cluster, sandbox, "c")
    log = cluster["c"].new_log()
    assert log.index("egress is cut") < log.index("cluster died: Killed")

    cluster["c"].kill(cluster["c"].process("engine"), signal.SIGSTOP)
    cluster.nodes["c"].partition(7000)
    wait_for(lambda: cluster.states()["c"] == "down", "its lease to run out")
    assert is_silent(cluster, sandbox)
    assert "the engine has not cut egress" in cluster["c"].log()


def test_egress_ends_with_the_engine_and_the_parent_both_stopped(cluster):
    sandbox = talker(cluster, "c")
    stored_snapshot(sandbox)
    uplink = cluster.through("c", sandbox).process("uplink")
    stopped = cluster["c"].parent.pid, cluster["c"].process("engine").pid

    for pid in stopped:
        os.kill(pid, signal.SIGSTOP)
    try:
        assert uplink.alive()
        cluster.nodes["c"].partition(7000)
        wait_for(lambda: cluster.states()["c"] == "down", "its lease to run out")
        assert not uplink.alive() and is_silent(cluster, sandbox)
        home = cluster["a"].json("resume", sandbox)["node"]
        hear(cluster, sandbox, home)
    finally:
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
    wait_for(cluster["c"].answers, "node c to answer")
    cluster.start()
    assert cluster["c"].json("list", "--node", "c") == []
    assert turns(cluster, sandbox) == f"c{home}"


def test_etcds_leader_is_killed_and_its_quota_filled(cluster):
    sandbox = talker(cluster, "b")
    fences = [line for line in cluster["b"].audit() if line["event"] == "fence"]
    uplink = cluster.through("b", sandbox).process("uplink")
    cluster.etcd.kill(cluster.etcd.leader())
    made = cluster["a"].create("--name", "meanwhile")
    assert cluster["c"].json("show", "meanwhile")["id"] == made.id

    # Nor does it matter that etcd then fills its quota.
    cluster.etcd.call("maintenance/alarm", {"action": "ACTIVATE", "alarm": "NOSPACE"})
    try:
        assert "space exceeded" in cluster.etcd.ctl("put", "key", "value", status=1).stderr
        cluster["b"].reload(limits={"sandboxes": 99})  # so that it has news to report
        time.sleep(LEASE)
    finally:
        cluster.etcd.ctl("alarm", "disarm")
        cluster["b"].reload(limits={})
    hear(cluster, sandbox, "b")
    assert uplink.alive()
    assert fences == [line for line in cluster["b"].audit() if line["event"] == "fence"]


def use_the_api_without_etcd(api, sandbox_id):
    path = f"/sandboxes/{sandbox_id}"
    assert [each["sandboxID"] for each in api.call("GET", "/v2/sandboxes").json] == [sandbox_id]
    assert api.call("POST", f"{path}/pause").status == 204
    assert api.call("GET", path).json["state"] == "paused"
    guest = Guest(api, api.call("POST", f"{path}/connect", {"timeout": 600}).json)
    assert guest.sh("echo hello | tee /tmp/note") == "hello"
    assert guest.call("GET", "/files?path=/tmp/note").body == b"hello\n"
    refused = api.call("POST", "/v2/sandboxes", {"templateID": "base"})
    assert "etcd is unavailable" in refused.json["message"]
    assert api.call("DELETE", path).status == 204


def test_a_url_follows_a_move_and_needs_no_etcd(cluster):
    sandbox = cluster["a"].create("--node", "a")
    port = Port.of_url(cluster.apis["c"], sandbox)
    cluster["a"].ctl("pause", "--disk", sandbox)
    cluster["a"].ctl("resume", "--node", "b", sandbox)
    cluster.etcd.kill()
    with cluster.nodes["c"].enter():
        assert "port is not open" in port.ask().json["message"]
        assert Port(port.api, sandbox, None).ask().status == 403


def test_all_of_etcd_is_down(cluster, tmp_path):
    sandbox, doomed = talker(cluster, "b", "--name", "one"), cluster["a"].create("--name", "two")
    agents = cluster["a"].create("--client", "agents", "--node", "a")
    first = stored_snapshot(sandbox)
    cluster.etcd.kill()
    wait_for(lambda: sandbox.show()["fenced"], "the fence")
    assert is_silent(cluster, sandbox)
    for args in ("create",), ("branch", "one"), ("set", "one", "--name", "new"), ("status",):
        assert "etcd is unavailable" in failure(cluster["a"], *args)

    # What docs/cluster.md says keeps working, through a node that does not have it.
    assert cluster["c"].ctl("exec", "one", "echo", "hello").stdout == "hello\n"
    (tmp_path / "sent").write_text("there and back")
    cluster["c"].ctl("cp", tmp_path / "sent", "one:/note")
    cluster["c"].ctl("cp", "one:/note", tmp_path / "back")
    assert (tmp_path / "back").read_text() == "there and back"
    serve(sandbox)
    assert ask(forward(cluster.through("c", sandbox), "0:8000")[1], b"live") == b"evil"
    assert len(cluster["c"].json("list")) == 3
    with cluster.nodes["c"].enter():
        use_the_api_without_etcd(cluster.apis["c"], agents.id)
    second = cluster["c"].ctl("snapshot", "one").stdout.strip()
    for args in ("rollback", "one"), ("pause", "--disk", "one"), ("resume", "one"):
        cluster["c"].ctl(*args)
    doomed.destroy()
    stored = {each["id"]: each["stored"] for each in cluster["c"].json("snapshots", "one")}
    assert stored[first] and not stored[second]
    assert is_silent(cluster, sandbox)

    # The store has both, and a restart must not forget which of them etcd knows.
    wait_for(lambda: cluster.store.objects(f"v1/snapshots/{second}"), "the upload")
    cluster.nodes["b"].kill(vms=False)
    cluster["b"].start(wait=False)
    stored = {each["id"]: each["stored"] for each in cluster["b"].json("snapshots", "one")}
    assert stored[first] and not stored[second]

    cluster.start()
    hear(cluster, sandbox, "b")
    wait_for(lambda: all(each["stored"] for each in cluster["c"].json("snapshots")), "the store")
    cluster["c"].create("--name", "two")


def test_a_node_with_a_new_disk(cluster):
    sandbox = cluster["a"].create("--node", "c")
    sandbox.sh("echo stored >/note")
    stored_snapshot(sandbox)
    cluster.bury("c")
    (cluster["c"].state_dir / "engine").rename(cluster["c"].dir / "former")
    cluster.start()
    assert "new state_dir" in sandbox.show()["reason"]
    assert [each["state"] for each in wait_for(lambda: cluster["a"].json("list"), "it")] == ["lost"]
    assert cluster["a"].json("resume", "--node", "c", sandbox)["node"] == "c"
    assert sandbox.sh("cat /note") == "stored"
