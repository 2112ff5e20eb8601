"""Three nodes as one: any of them serves any sandbox."""

import collections
import contextlib
import json
import random
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness
import port_fixtures
from cluster_fixtures import PORT, Authority, Cluster
from forwarding import ask, forward, serve
from harness import DEADLINE, MIB, VENVS, as_user, run, wait_for
from mcp_client import Server
from port_fixtures import Port

pytestmark = pytest.mark.slow

LIMIT, USERS = 4, 61000

# As forwarding.py's, without the time that Python takes to start.
REVERSER = r"""
socket(S, 2, 1, 0) && bind(S, pack("S n x12", 2, 8000)) && listen(S, 8) or die $!;
syswrite(STDOUT, "listening\n");
undef $/;
while (accept(C, S)) { print C scalar reverse <C>; close C }
"""

SDK_TOUR = """
import os, sys
from e2b import Sandbox
path = f"/tmp/sdk.{os.getpid()}"
for word in sys.argv[1:]:
    sandbox = Sandbox.connect(word, timeout=3600)
    sandbox.files.write(path, word)
    assert sandbox.commands.run(f"cat {path}").stdout == word
    assert sandbox.files.read(path) == word
print(len(Sandbox.list().next_items()))
"""


@pytest.fixture(scope="module")
def three(module_daemon):
    made = Cluster(module_daemon)
    try:
        made.configure(cluster={"lease": "60s"})
        made.apis = made.add_api()
        clients = made["a"].config["clients"]
        clients["others"] |= {"sandboxes": LIMIT, "unix_group": USERS}
        for daemon in made.daemons:
            daemon.configure(clients=clients)
        yield made.start()
    finally:
        made.close()


@pytest.fixture
def cluster(three):
    yield three
    for daemon in three.daemons:
        daemon.end_clients()
        assert " died" not in daemon.log()
    three["a"].destroy_sandboxes()
    wait_for(three.etcd.has_only_nodes, "etcd to forget the sandboxes")


def failure(daemon, *args, **options):
    done = daemon.ctl(*args, status=None, **options)
    assert done.returncode != 0, done.stdout
    return done.stderr


def sdk_tour(cluster, name, *ids):
    argv = [*cluster.nodes[name].inside, VENVS / "e2b/bin/python", "-c", SDK_TOUR, *ids]
    environment = {"PATH": "/usr/bin", **cluster.apis[name].environment}
    return int(run(argv, env=environment, timeout=DEADLINE * len(ids)).stdout)


def tour(cluster, sandbox, folder):
    server = cluster["a"].spawn("exec", sandbox, "--", "perl", "-e", REVERSER)
    assert server.stdout.readline() == b"listening\n"
    taken = cluster["b"].ctl("snapshot", sandbox).stdout.strip()
    sent, back = folder / f"{sandbox}.sent", folder / f"{sandbox}.back"
    for name, daemon in zip("abc", cluster.daemons, strict=True):
        here, text = cluster.through(name, sandbox), f"{sandbox} by {name}"
        sent.write_text(text)
        daemon.ctl("cp", sent, f"{sandbox}:/note.{name}")
        # An earlier note would show that a rollback had not worked.
        assert here.sh("echo /note.*; exit 3", status=3) == f"/note.{name}"
        daemon.ctl("cp", f"{sandbox}:/note.{name}", back)
        assert back.read_text() == text
        client, port = forward(here, "0:8000")
        assert ask(port, text.encode()) == text.encode()[::-1]
        client.kill()
        daemon.ctl("rollback", sandbox)
    sandbox.exec("test", "!", "-e", "/note.c")
    cluster["c"].ctl("forget", taken)


def test_thirty_are_spread_and_work_through_any_node(cluster, tmp_path):
    sandboxes = [cluster["a"].create("--client", "agents") for _ in range(30)]
    for daemon in cluster.daemons:
        assert [each["id"] for each in daemon.json("list")] == [each.id for each in sandboxes]
    homes = collections.Counter(each["node"] for each in cluster["b"].json("list"))
    assert set(homes) == set("abc") and min(homes.values()) >= 5, homes
    for name in "abc":
        assert cluster[name].status()["used"]["sandboxes"] == homes[name]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda sandbox: tour(cluster, sandbox, tmp_path), sandboxes))
        counts = pool.map(lambda name: sdk_tour(cluster, name, *sandboxes), "abc")
        assert list(counts) == [30, 30, 30]


def test_streams_are_exact_and_say_why_they_end(cluster):
    sandbox = cluster["a"].create("--node", "b")
    data = random.Random(1).randbytes(4 * MIB)
    assert sandbox.exec("cat", flags=["-i"], input=data).stdout == data
    serve(sandbox)
    assert ask(forward(sandbox, "0:8000")[1], data) == data[::-1]
    assert "timed out" in sandbox.exec("sleep", 99, flags=["--timeout=1s"], status=124).stderr
    sandbox.exec("sh", "-c", "touch /oops; false", flags=["--rewind"], status=1)
    sandbox.exec("test", "!", "-e", "/oops")
    assert "exec" in [line["event"] for line in cluster["c"].audit(sandbox)]

    client = sandbox.spawn("sleep 1000")
    cluster["c"].ctl("destroy", sandbox)
    assert client.wait(DEADLINE) == 125 and b"destroyed" in client.stderr.read()
    assert sandbox.show()["state"] == "ended"


def test_a_run_ends_with_its_client(cluster):
    client = cluster["a"].spawn("run", "--node", "c", "sh", "-c", "echo on; sleep 1000")
    assert client.stdout.readline() == b"on\n"
    assert [each["node"] for each in cluster["b"].json("list")] == ["c"]
    client.kill()
    wait_for(lambda: not cluster["b"].json("list"), "the sandbox to go")


def test_the_api_of_another_node(cluster):
    sandbox = cluster["a"].create("--client", "agents", "--node", "b")
    assert sdk_tour(cluster, "c", sandbox) == 1
    with cluster.nodes["a"].enter():
        assert cluster.apis["a"].create().sh("echo hello") == "hello"
        assert cluster.apis["a"].call("GET", f"/sandboxes/{sandbox}", client="others").status == 404


def test_a_session_of_the_console_reaches_other_nodes(cluster):
    sandbox, api = cluster["a"].create("--client", "agents", "--node", "b"), cluster.apis["a"]

    def sign_in(**user):
        link = {"X-Session": cluster["a"].json("ui", **user)["token"]}
        token = api.send("POST", "/spaced/session", {}, link).json["token"]
        return {"X-Session": token, "E2b-Sandbox-Id": sandbox.id}

    with cluster.nodes["a"].enter():
        root, other = sign_in(), sign_in(**as_user(USERS))
        for headers, total, status in (root, 1, 200), (other, 0, 502):
            assert api.send("GET", "/spaced/sandboxes", None, headers).json["total"] == total
            assert api.send("GET", "/files?path=/etc/hostname", None, headers).status == status
        assert len(api.send("GET", "/spaced/nodes", None, root).json) == 3
        assert (
            api.send("GET", f"/spaced/sandboxes/{sandbox}/suggest", None, root).json["rules"] == 0
        )
    with cluster.nodes["b"].enter():
        assert cluster.apis["b"].send("GET", "/spaced/status", None, root).status == 401


def test_a_port_through_another_node(cluster):
    sandbox = port_fixtures.serve(cluster["a"].create("--client", "agents", "--node", "b"))
    api = cluster.apis["c"]
    token = cluster["a"].json("url", sandbox, 8000)["token"]
    with cluster.nodes["c"].enter(), contextlib.closing(api.connect()) as connection:
        port = Port.of_url(api, sandbox)
        assert port.token == token
        assert len(port.ask_on(connection, "/large").body) == 8 << 20
        assert port.ask_on(connection, "/echo", "POST", b"body").status == 200
        for_sdks = api.call("GET", f"/sandboxes/{sandbox}").json["trafficAccessToken"]
        assert Port(api, sandbox, for_sdks).ask_on(connection).status == 200
        assert Port(api, sandbox, "0" * 32).ask().status == 403
        assert Port(api, "100000000000", token).ask().status == 403
        # A stranger must not be able to tell a sandbox from none by a part of its id.
        for word in sandbox.id[:6], sandbox.id:
            routing = {"E2b-Sandbox-Id": word, "E2b-Sandbox-Port": "8000"}
            connection.request("GET", "/echo", headers=routing | {port_fixtures.TOKEN_FIELD: token})
            with connection.getresponse() as answer:
                answer.read()
            assert answer.status == (200 if word == sandbox.id else 403)
        cluster["a"].ctl("url", "--revoke", sandbox, 8000)
        assert port.ask().status == 403


def test_names_hold_across_nodes(cluster):
    def create(name):
        return cluster[name].ctl("create", "--name", "one", "--node", name, status=None)

    with ThreadPoolExecutor() as pool:
        winner, *losers = sorted(pool.map(create, "abc"), key=lambda done: done.returncode)
    first = winner.stdout.strip()
    assert all(f"taken by sandbox {first}" in done.stderr for done in losers), losers
    home = cluster["a"].json("show", "one")["node"]
    other = min(set("abc") - {home})
    second = cluster["a"].create("--node", other, "--name", "two")
    assert "taken by" in failure(cluster["c"], "set", "two", "--name", "one")
    theirs = cluster["a"].create("--client", "agents", "--name", "theirs")
    for daemon in cluster.daemons:
        for word, meant in ("one", first), (first[:8], first), ("two", second), ("theirs", theirs):
            assert daemon.json("show", word)["id"] == str(meant)
        assert "no such sandbox: one" in failure(daemon, "--client", "agents", "show", "one")

    cluster["b"].ctl("destroy", "one")
    cluster["c"].ctl("set", "two", "--name", "one")
    assert cluster[home].json("show", "one")["id"] == second.id
    cluster["a"].create("--node", home, "--name", "two")


def test_a_limit_holds_across_nodes(cluster):
    def create(name):
        return cluster[name].ctl("create", "--node", name, status=None, **as_user(USERS))

    for daemon in cluster.daemons:
        daemon.ctl("list", **as_user(USERS))
    with ThreadPoolExecutor(6) as pool:
        refused = [done.stderr for done in pool.map(create, "abcabc") if done.returncode]
    assert len(refused) == 2 and all(f"limit of {LIMIT} sandboxes" in text for text in refused)
    with cluster.nodes["b"].enter():
        answer = cluster.apis["b"].call("POST", "/v2/sandboxes", {"templateID": "base"}, "others")
    assert answer.status == 429, answer.body
    made = cluster["c"].json("list", **as_user(USERS))
    assert len(made) == LIMIT
    assert "limit of" in failure(cluster["a"], "branch", made[0]["id"], **as_user(USERS))
    cluster["a"].ctl("destroy", made[0]["id"])
    assert create("c").returncode == 0
    assert "only root" in failure(cluster["a"], "drain", "b", **as_user(USERS))


def test_either_node_ends_the_streams_of_a_client_that_it_removes(cluster):
    sandbox = cluster["a"].create("--client", "others", "--node", "b")
    for daemon in cluster["a"], cluster["b"]:
        client = sandbox.spawn("cat", ["-i"], **as_user(USERS))
        before = daemon.config["clients"]
        try:
            daemon.reload(clients={"agents": before["agents"]})
            assert client.wait(DEADLINE) == 125
        finally:
            daemon.reload(clients=before)


def test_each_node_goes_by_its_own_config(cluster):
    sandbox = cluster["a"].create("--client", "agents", "--node", "b")
    before = cluster["b"].config["clients"]
    agents = ("--client", "agents")
    try:
        cluster["b"].reload(clients=before | {"agents": before["agents"] | {"groups": ["mirrors"]}})
        assert "not granted a group" in failure(cluster["a"], *agents, "groups", sandbox, "forge")
        cluster["b"].reload(clients={"others": before["others"]})
        error = failure(cluster["a"], *agents, "exec", sandbox, "true")
        assert "node b has no client named agents" in error
    finally:
        cluster["b"].reload(clients=before)
    cluster["a"].ctl(*agents, "exec", sandbox, "true")


def test_full_and_draining_nodes_are_passed_over(cluster):
    try:
        cluster["a"].reload(limits={"sandboxes": 1})
        cluster["b"].reload(limits={"memory": "200M"})
        cluster["a"].ctl("drain", "c")
        assert cluster.states("b") == {"a": "up", "b": "up", "c": "draining"}
        assert {cluster["c"].create().show()["node"] for _ in range(2)} == {"a", "b"}
        assert "has no room" in failure(cluster["c"], "create")
        assert "draining" in failure(cluster["a"], "create", "--node", "c")
        assert "has no store" in failure(cluster["a"], "drain", "b")
    finally:
        for name in "abc":
            cluster[name].reload(limits={})
            cluster["a"].ctl("drain", "--cancel", name)
    assert "no node is named z" in failure(cluster["a"], "create", "--node", "z")
    assert cluster["a"].ctl("nodes").stdout.count(" up ") == 3


def test_creates_that_fail_take_no_room(cluster):
    def used():
        return [node["used"]["sandboxes"] for node in cluster["a"].json("nodes")]

    wait_for(lambda: used() == [0, 0, 0], "the reports")
    for _ in range(12):
        assert "nowhere" in failure(cluster["a"], "create", "--group", "nowhere")
    assert used() == [0, 0, 0]


def test_nodes_come_and_go_unasked(cluster):
    """Node a's log shows that it has noticed, where a request would make it look."""
    report = cluster.etcd.get("nodes/b") | {"draining": True}
    for name in "xy":
        cluster.etcd.ctl("put", f"/spaced/1/nodes/{name}", json.dumps(report))
    cluster.etcd.ctl("put", "/spaced/1/alive/x", "instance")
    assert [cluster.states()[name] for name in "xy"] == ["draining", "down"]

    # In one step, so that there are as many as before.
    swap = "\ndel /spaced/1/alive/x\nput /spaced/1/alive/y instance\n\n\n"
    cluster.etcd.ctl("txn", input=swap)
    wait_for(lambda: "node x is down" in cluster["a"].log(), "node a to notice")
    assert [cluster.states()[name] for name in "xy"] == ["down", "draining"]
    for key in "alive/y", "nodes/x", "nodes/y":
        cluster.etcd.ctl("del", f"/spaced/1/{key}")
    assert set(cluster.states()) == set("abc")


def test_snapshots_are_found_on_any_node(cluster):
    sandbox = cluster["a"].create("--node", "b")
    sandbox.sh("echo kept >/note")
    cluster["c"].ctl("snapshot", "--name", "base", sandbox)
    sandbox.destroy()
    assert [each["name"] for each in cluster["a"].json("snapshots")] == ["base"]
    assert cluster["c"].create("--from", "base").sh("cat /note") == "kept"
    elsewhere = cluster["a"].create("--node", "a")
    assert "taken by snapshot" in failure(cluster["a"], "snapshot", "--name", "base", elsewhere)
    cluster["a"].ctl("forget", "base")
    assert "no such snapshot" in failure(cluster["c"], "create", "--from", "base")


def test_no_environment_goes_to_etcd(cluster):
    cluster["a"].create("-e", "PASSWORD=hunter2-5e1f", "--label", "seen=label-5e1f")
    everything = cluster.etcd.ctl("get", "--prefix", "/").stdout
    assert "label-5e1f" in everything and "hunter2" not in everything


def test_a_node_of_another_ca_is_not_heard(cluster, tmp_path):
    context = ssl.create_default_context(cafile=cluster.authority.cert)
    for tls in None, Authority(tmp_path, "other-ca").issue("b"):
        if tls:
            context.load_cert_chain(tls["cert"], tls["key"])
        with (
            socket.create_connection((cluster.nodes["a"].address, PORT), DEADLINE) as sock,
            pytest.raises((ssl.SSLError, ConnectionResetError)),
        ):
            context.wrap_socket(sock, server_hostname="a").recv(1)


def test_certificates_are_checked_before_use(cluster, tmp_path):
    daemon = cluster["a"]
    section = daemon.config["cluster"]
    own, stranger = section["tls"], Authority(tmp_path, "other-ca").issue("a")
    try:
        for change, reason in (
            ({"tls": cluster["b"].config["cluster"]["tls"]}, "needs the subjectAltName DNS:a"),
            ({"tls": stranger | {"ca": own["ca"]}}, "must be signed by ca"),
            ({"tls": own | {"key": stranger["key"]}}, "key is not cert's"),
        ):
            daemon.configure(cluster=section | change)
            assert reason in run([harness.SPACED, "-n", "-f", daemon.config_file], status=1).stderr
            assert reason in failure(daemon, "reload")
        daemon.configure(cluster=section | {"lease": "20s"})
        assert "cannot change while spaced runs" in failure(daemon, "reload")
    finally:
        daemon.reload(cluster=section | {"tls": cluster.authority.issue("a")})
    assert cluster["b"].create("--node", "a").works()


def test_the_cluster_process_is_confined(cluster):
    process = cluster["a"].process("cluster")
    for status in process.threads():
        assert int(status["Uid"].split()[0]) > cluster["a"].first_uid
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert {int(status[key], 16) for key in ("CapPrm", "CapBnd", "CapAmb")} == {0}
    found = {path.name for path in (process.dir / "root").rglob("*")}
    assert found <= {"etc", "hosts", "resolv.conf"}


def test_etcd_by_name_and_past_a_dead_member(cluster):
    section = cluster["a"].config["cluster"]
    urls = ["https://localhost:1", *section["etcd"]]
    try:
        cluster["a"].reload(cluster=section | {"etcd": urls[:1]})
        wait_for(lambda: cluster["a"].status()["cluster_error"], "the renewal to fail")
        assert "Failed to connect to localhost" in failure(cluster["a"], "status")
        cluster["a"].reload(cluster=section | {"etcd": urls})
        cluster["a"].settle()
        assert json.loads(cluster["a"].ctl("--json", "create", "--node", "a").stdout)["node"] == "a"
    finally:
        cluster["a"].reload(cluster=section)


def test_mcps_sandbox_outlasts_a_restart_of_either_node(cluster):
    server = Server(cluster["a"], "--node", "b")
    server.run("touch /work")
    for name in "a", "b":
        cluster[name].stop()
        cluster.start()
        server.run("test -e /work")
    server.process.stdin.close()
    assert server.process.wait(DEADLINE) == 0 and cluster["c"].json("list") == []
