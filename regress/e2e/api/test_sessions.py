"""The console's sessions, over plain HTTP: who gets one, what it may do, and when it ends."""

import http.client
import json
import os
import signal
import socket
import time
import urllib.parse

import pytest

import confinement
from api_fixtures import Api, frame
from harness import DEADLINE, as_user, wait_for

SESSION = "/spaced/session"
PEOPLE = 54331


class Session:
    def __init__(self, api, headers):
        answer = api.send("POST", SESSION, {}, headers)
        assert answer.status == 200, answer.body
        self.api, self.token = api, answer.json["token"]

    def call(self, method, path, body=None, **headers):
        return self.api.send(method, path, body, {"X-Session": self.token} | headers)

    def holds(self):
        return {200: True, 401: False}[self.call("GET", "/spaced/status").status]


def link(api, *args, **user):
    """It has api's own address and not localhost, whose other address anyone may listen on."""
    address, _, token = api.daemon.ctl("ui", *args, **user).stdout.strip().partition("#link=")
    assert address == f"{api.url}/ui/"
    return {"X-Session": token}


def by_link(api, *args, **user):
    return Session(api, link(api, *args, **user))


def by_key(api, client="agents"):
    return Session(api, {"X-API-Key": api.keys[client]})


@pytest.fixture(scope="module")
def module_api(module_daemon):
    daemon = module_daemon(start=False, templates={"default": {"memory": "128M", "pool": 0}})
    made = Api(daemon, start=False)
    made.clients = daemon.config["clients"] | {"people": {"unix_group": PEOPLE}}
    daemon.configure(clients=made.clients)
    daemon.start()
    return made


@pytest.fixture
def api(module_api, borrow):
    borrow(module_api.daemon, may_restart=True).reload(clients=module_api.clients)
    return module_api


@pytest.mark.sanitized
def test_a_link_is_good_for_one_sign_in_and_nothing_else(api):
    unused = link(api, **as_user(PEOPLE))
    assert api.send("GET", "/spaced/sandboxes", None, unused).status == 401
    session = Session(api, unused)
    assert api.send("POST", SESSION, {}, unused).status == 401
    shown = session.call("GET", SESSION).json
    assert shown["client"] == "people" and "doctor" not in shown

    # A session can neither renew itself nor get a token that would outlast it.
    assert session.call("POST", SESSION, {}).status == 403
    assert session.call("POST", "/v2/sandboxes", {"templateID": "base"}).status == 401
    for wrong in "", "x", "0" * 32, session.token[:-1], session.token + "0", session.token + ".a":
        assert api.send("GET", "/spaced/status", None, {"X-Session": wrong}).status == 401
    assert "no client's unix_group" in api.daemon.ctl("ui", status=1, **as_user(54332)).stderr
    for ttl in "0", "25h":
        assert "24 hours" in api.daemon.ctl("ui", "--ttl", ttl, status=1, **as_user(PEOPLE)).stderr

    assert session.call("DELETE", SESSION).json == {"ended": 1} and not session.holds()
    kept = api.daemon.audit_log.read_bytes() + api.daemon.log_file.read_bytes()
    kept += b"".join(path.read_bytes() for path in api.daemon.state_dir.glob("engine/state.db*"))
    assert session.token.encode() not in kept and unused["X-Session"].encode() not in kept
    events = [line for line in api.daemon.audit() if line.get("uid") == PEOPLE]
    assert [(line["event"], line["kind"]) for line in events if "kind" in line] == [
        ("sign-in", "link"),
        ("sign-in", "unix"),
        ("sign-out", "unix"),
    ]


@pytest.mark.sanitized
def test_a_session_ends_with_what_granted_it(api):
    keyed, other, person = by_key(api), by_key(api, "others"), by_link(api, **as_user(PEOPLE))
    bare = {"X-Session": keyed.token.split(".")[0]}
    assert keyed.holds() and api.send("GET", "/spaced/status", None, bare).status == 401
    assert api.send("POST", SESSION, {}, {"X-API-Key": "e2b_" + "0" * 40}).status == 401

    api.new_key("agents")
    api.daemon.reload(clients=api.clients | {"people": {"unix_group": PEOPLE + 5}})
    api.daemon.reload(clients=api.clients)
    assert [session.holds() for session in (keyed, other, person)] == [False, True, False]

    keyed, person = by_key(api), by_link(api, **as_user(PEOPLE))
    api.daemon.reload(clients={"others": api.clients["others"]})
    api.daemon.reload(clients=api.clients)
    assert [session.holds() for session in (keyed, other, person)] == [False, True, False]

    for args, user in ((), as_user(PEOPLE)), (("--client", "people"), {}):
        person = by_link(api, **as_user(PEOPLE))
        api.daemon.ctl(*args, "ui", "--revoke", **user)
        assert other.holds() and not person.holds()
    api.daemon.ctl("ui", "--revoke")
    assert not other.holds()


@pytest.mark.sanitized
def test_the_files_are_guarded_and_never_under_a_ports_name(api):
    page = api.send("GET", "/ui/sandboxes/x/history?step=2", None, {})
    policy = page.headers["Content-Security-Policy"]
    assert b"console.js" in page.body and "Set-Cookie" not in page.headers
    assert "script-src 'self';" in policy and "frame-ancestors 'none'" in policy
    assert api.send("GET", "/", None, {}).headers["Location"] == "/ui/"
    assert api.send("GET", "/ui/../../etc/passwd", None, {}).body == page.body

    script = api.send("GET", "/ui/console.js", None, {})
    assert len(script.body) == int(script.headers["Content-Length"]) > 200_000
    cached = {"If-None-Match": script.headers["ETag"]}
    assert api.send("GET", "/ui/console.js", None, cached).status == 304
    assert api.send("HEAD", "/ui/console.js", None, {}).status == 200
    with socket.create_connection(api.address) as leaver:
        leaver.sendall(b"GET /ui/console.js HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert leaver.recv(12) == b"HTTP/1.1 200"

    for host, status in {
        "49983-0123456789ab.localhost": 404,
        "8000-0123456789ab.former.example:3000": 404,
        "8000-0123456789ab.localhost": 403,
    }.items():
        assert api.send("GET", "/ui/", None, {"Host": host}).status == status
    asked = api.send("OPTIONS", SESSION, None, {"Origin": "http://8000-0123456789ab.localhost"})
    assert asked.status == 501 and "Access-Control-Allow-Origin" not in asked.headers


@pytest.mark.slow
def test_a_client_reaches_only_its_own_and_root_all(api):
    own, other, root = by_key(api), by_key(api, "others"), by_link(api)
    made = own.call("POST", "/spaced/sandboxes", {"name": "box", "history": True}).json
    path, guest = f"/spaced/sandboxes/{made['id']}", {"E2b-Sandbox-Id": made["id"]}
    api.daemon.ctl("exec", made["id"], "true")

    reads = [path, f"{path}/samples", f"{path}/suggest", f"/sandboxes/{made['id']}/history"]
    for route in reads:
        assert [s.call("GET", route).status for s in (own, other, root)] == [200, 404, 200]
    for verb in "pause", "resume", "restart", "branch", "url":
        assert other.call("POST", f"{path}/{verb}", {}).status == 404
    for verb in "diff", "patch":
        assert other.call("GET", f"/sandboxes/{made['id']}/{verb}").status == 404
    assert other.call("DELETE", path).status == 404
    read = [s.call("GET", "/files?path=/etc/hostname", **guest) for s in (own, other, root)]
    assert [answer.status for answer in read] == [200, 502, 200]
    for route in "/spaced/sandboxes?search=box", f"/spaced/audit?sandbox={made['id']}":
        found = [made["id"] in s.call("GET", route).body.decode() for s in (own, other, root)]
        assert found == [True, False, True]
    undone = own.call("POST", f"/sandboxes/{made['id']}/undo", {})
    assert undone.status == 200 and b"AccessToken" not in undone.body

    (branch,) = own.call("POST", f"{path}/branch", {"no_writes": True}).json
    for query, total, ids in (
        ("limit=1", 2, [branch["id"]]),
        ("offset=1", 2, [made["id"]]),
        (f"source={made['id']}", 1, [branch["id"]]),
        ("search=BOX%20running", 1, [made["id"]]),
        ("state=paused", 0, []),
    ):
        page = api.call("GET", f"/spaced/sandboxes?{query}").json
        assert (page["total"], [sandbox["id"] for sandbox in page["sandboxes"]]) == (total, ids)
    for query in "sandboxes?limit=1001", "audit?after=x", "audit?search=" + "x" * 257:
        assert own.call("GET", f"/spaced/{query}").status == 400
    first, second = own.call("GET", "/spaced/audit?limit=2").json
    assert own.call("GET", f"/spaced/audit?limit=1&before={second['seq']}").json == [first]
    assert own.call("GET", f"/spaced/audit?after={first['seq']}").json[0] == second

    # A poll goes on from where the last one stopped reading, though that one found nothing.
    search = "/spaced/audit?event=exec&search=" + urllib.parse.quote('CAFé"\\')
    nothing = own.call("GET", search)
    read_to = int(nothing.headers["X-Next-Token"])
    assert nothing.json == [] and read_to >= second["seq"]
    api.daemon.ctl("exec", made["id"], "echo", 'café"\\')
    (found,) = own.call("GET", f"{search}&after={read_to}").json
    assert found["argv"][0] == "echo" and other.call("GET", search).json == []
    for words, wanted in ("argv=echo", [found]), (found["hash"][:12], []), ("argv", []):
        assert own.call("GET", f"/spaced/audit?search={words}").json == wanted

    # What the routes would let through, the engine refuses.
    assert root.call("GET", "/contexts", **guest).status == 403


@pytest.mark.slow
def test_roots_session_outlasts_a_crash_and_its_end_cuts_its_streams(api):
    sandbox, lasting, gone = api.daemon.create(), by_link(api), by_link(api)
    assert "kernel" in json.dumps(lasting.call("GET", SESSION).json["doctor"])
    gone.call("DELETE", SESSION)
    lapsing = by_link(api, "--ttl", "2s")
    api.daemon.stop(signal.SIGKILL)
    time.sleep(2)
    api.daemon.start()
    assert lasting.holds() and not gone.holds() and not lapsing.holds()

    brief = by_link(api, "--ttl", "15s")
    connection = http.client.HTTPConnection(*api.address, timeout=DEADLINE)
    headers = {"X-Session": brief.token, "E2b-Sandbox-Id": sandbox.id}
    headers["Content-Type"] = "application/connect+json"
    start = frame({"process": {"cmd": "sleep", "args": ["1000"]}})
    connection.request("POST", "/process.Process/Start", start, headers)
    said = connection.getresponse().read()
    connection.close()
    assert b'"pid"' in said and b'"error"' in said and not brief.holds() and lasting.holds()
    wait_for(lambda: api.daemon.audit_log.read_text().count("it has expired") == 2, "both lines")


def test_rules_are_suggested_by_a_bridge_that_has_nothing_else(api, monkeypatch):
    """The lines quote a guest, so the process that has the keys must not make rules of them."""
    daemon, guest = api.daemon, api.create()
    route = f"/spaced/sandboxes/{guest.id}/suggest"
    daemon.ctl("exec", guest.id, "getent", "hosts", "wanted.example", status=None)
    daemon.ctl("destroy", guest.id)

    def bridges():
        return [process for process in daemon.processes() if process.role == "bridge"]

    # While the log does not answer they stay, and a client can have only so many.
    audit, asking = daemon.process("audit"), [api.connect() for _ in range(4)]
    os.kill(audit.pid, signal.SIGSTOP)
    try:
        for connection in asking:
            connection.request("GET", route, None, {"X-API-Key": api.keys["agents"]})
        wait_for(lambda: len(bridges()) == 4, "four bridges")
        assert api.call("GET", route).status == 503
        monkeypatch.setitem(confinement.TABLE, "bridge", confinement.Allowed("", confinement.LOOP))
        inherited = int(daemon.process("vmmd").status()["Seccomp_filters"])
        for bridge in bridges():
            wait_for(lambda b=bridge: int(b.status()["Seccomp_filters"]) > inherited, "its filter")
            confinement.check_identity(daemon, bridge)
            confinement.check_root(bridge)
            confinement.check_descriptors(daemon, bridge)
            assert bridge.namespace("net") != os.readlink("/proc/self/ns/net")
        asking.pop().close()
        wait_for(lambda: len(bridges()) == 3, "the end of the one whose client left")
    finally:
        os.kill(audit.pid, signal.SIGCONT)
    for connection in asking:
        assert "wanted.example" in json.load(connection.getresponse())["yaml"]
        connection.close()
    wait_for(lambda: bridges() == [], "their end")
