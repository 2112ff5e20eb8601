"""Requests that wait for a yes, with a real daemon and real guests."""

import json
import signal

import pytest

from api_fixtures import Api
from gateway_fixtures import API, TOKEN, credential, rule
from gateway_whole import Whole
from harness import DEADLINE, as_user, wait_for
from snapshot_tools import clear, events

AGENTS, REVIEWERS, OTHERS = 54321, 54322, 54323
SHELL = "shell.example.test"
RULES = [
    rule(ports=[80, 443], credential="token"),
    rule(methods=["DELETE"], action="ask", name="careful"),
    rule(SHELL, ports=[22], protocol="tcp", action="ask"),
]
ITEM = "/items/3f2a9c1e-77b0-4d5e-9a41-0c6b8e2d7f13"

# Sends its arguments as requests' lines on one connection, and prints what comes back.
SEND = rf"""
exec 3<>/dev/tcp/{API}/80
while [ $# -gt 0 ]; do
    [ $# = 1 ] && last=close || last=keep-alive
    printf '%s HTTP/1.1\r\nHost: {API}\r\nConnection: %s\r\n\r\n' "$1" $last >&3
    shift
done
exec cat <&3
"""


@pytest.fixture(scope="module")
def module_api(world, module_daemon):
    daemon = module_daemon(start=False, templates={"default": {"memory": "128M", "pool": 0}})
    made = Api(daemon, start=False)
    grants = {"templates": ["default"], "groups": ["main"], "default_groups": ["main"]}
    clients = {
        "agents": grants | {"unix_group": AGENTS},
        "reviewers": {"unix_group": REVIEWERS, "approves": ["agents"]},
        "others": {"unix_group": OTHERS, "approves": ["others"]},
    }
    made.sections = {
        "credentials": {"token": credential(world, "token")},
        "groups": {"main": RULES},
        "upstream": {"ca_file": world.authority.cert},
        "clients": {
            name: keys | {"api_key_file": made.new_key(name)} for name, keys in clients.items()
        },
    }
    daemon.configure(**made.sections)
    Whole(world, daemon)
    return made


@pytest.fixture
def daemon(module_api, borrow, world):
    module_api.daemon.reload(**module_api.sections)
    world.resolver.asked.clear()
    yield borrow(module_api.daemon, may_restart=True)
    clear(module_api.daemon)


@pytest.fixture
def web(serve):
    return serve(80)


@pytest.fixture
def sandbox(daemon, web):
    return daemon.create("--name", "worker", **as_user(AGENTS))


def start(sandbox, *argv):
    return sandbox.daemon.spawn("exec", sandbox, "--", *argv, text=True)


def send(sandbox, *lines):
    return start(sandbox, "bash", "-c", SEND, "bash", *lines)


def waiting(daemon, count=1, **user):
    def listed():
        return len(found := daemon.json("approvals", **user)) == count and [found]

    return wait_for(listed, f"{count} requests to wait")[0]


def outcome(client):
    return client.communicate(timeout=DEADLINE)[0]


@pytest.mark.sanitized
def test_nothing_leaves_before_the_yes_and_it_is_for_one_request(daemon, sandbox, web, world):
    client = send(sandbox, f"DELETE {ITEM}?force=1", f"DELETE {ITEM}?force=1")
    (first,) = waiting(daemon)
    expected = {"sandbox": sandbox.id, "method": "DELETE", "host": API, "path": ITEM}
    assert expected.items() | {("query", "force=1"), ("rule", "careful")} <= first.items()
    assert f"DELETE http://{API}:80{ITEM}?force=1" in daemon.ctl("approvals").stdout
    assert f"waits for approval, as {first['id']}" in client.stderr.readline()
    assert web.connections == world.resolver.asked == []

    daemon.ctl("approve", first["id"], **as_user(REVIEWERS))
    (second,) = waiting(daemon)
    assert second["id"] != first["id"] and len(web.requests) == 1
    assert "no such request" in daemon.ctl("approve", first["id"], status=1).stderr
    assert "begins with nope;" in daemon.ctl("approve", "nope", status=1).stderr
    assert "at least 4" in daemon.ctl("approve", second["id"][:3], status=1).stderr
    assert daemon.ctl("deny", second["id"][:4]).stdout.strip() == second["id"]
    text = outcome(client)
    assert text.index("200 OK") < text.index("403") < text.index("refused by root")
    assert len(web.requests) == 1 and daemon.json("approvals") == []

    yes, no = events(sandbox, "approval")
    assert (yes["by"], yes["uid"], yes["approved"]) == ("reviewers", REVIEWERS, True)
    assert (no["by"], no["approved"], no["path"]) == ("root", False, "/items/*?force=")
    lines = [(e["verdict"], e["reason"]) for e in events(sandbox, "egress") if "path" in e]
    assert lines == [
        ("allow", f"approved by client reviewers, as uid {REVIEWERS}"),
        ("deny", "refused by root"),
    ]


@pytest.mark.slow
def test_only_those_who_are_named_answer(daemon, sandbox, web, module_api, world):
    client = send(sandbox, "DELETE /a")
    (request,) = waiting(daemon, **as_user(AGENTS))
    assert daemon.json("approvals", **as_user(OTHERS)) == []
    for verb in "approve", "deny":
        own = daemon.ctl(verb, request["id"], status=1, **as_user(AGENTS))
        stranger = daemon.ctl(verb, request["id"], status=1, **as_user(OTHERS))
        assert "permission denied" in own.stderr and "no such request" in stranger.stderr
    daemon.ctl("exec", sandbox, "true", status=125, **as_user(REVIEWERS))

    def call(method, path, name):
        with world.host.enter():
            return module_api.call(method, f"/approvals{path}", client=name)

    assert call("GET", "", "reviewers").json == [request] and call("GET", "", "others").json == []
    path = f"/{request['id']}/approve"
    assert [call("POST", path, name).status for name in ("agents", "others")] == [403, 404]
    assert web.connections == []
    assert call("POST", path, "reviewers").json["approved"]
    assert "200 OK" in outcome(client) and call("POST", path, "reviewers").status == 404

    client = send(sandbox, "DELETE /b")
    assert not call("POST", f"/{waiting(daemon)[0]['id']}/deny", "reviewers").json["approved"]
    assert "refused by client reviewers, with its API key" in outcome(client)

    clients = module_api.sections["clients"]
    daemon.reload(clients=clients | {"agents": clients["agents"] | {"approves": ["agents"]}})
    client = send(sandbox, "DELETE /c")
    daemon.ctl("approve", waiting(daemon)[0]["id"], **as_user(AGENTS))
    assert "200 OK" in outcome(client)
    daemon.configure(clients={"agents": {"unix_group": AGENTS, "approves": ["absent"]}})
    assert 'no client "absent"' in daemon.ctl("reload", status=1).stderr


@pytest.mark.slow
def test_silence_is_a_no(daemon, sandbox, web, module_api):
    daemon.reload(upstream=module_api.sections["upstream"] | {"approval_timeout": "1s"})
    assert "nobody answered within 1s" in outcome(send(sandbox, "DELETE /a"))
    assert daemon.json("approvals") == [] and web.connections == []


@pytest.mark.slow
@pytest.mark.parametrize("end", ["groups", "rollback", "save", "uplink", "crash"])
def test_a_request_that_ends_cannot_be_approved(daemon, sandbox, web, end):
    daemon.ctl("snapshot", sandbox)
    send(sandbox, "DELETE /a")
    (request,) = waiting(daemon)
    if end == "uplink":
        daemon.kill(sandbox.process("uplink"))
    elif end == "crash":
        daemon.stop(signal.SIGKILL)
        daemon.start()
    else:
        words = {
            "groups": ["groups", "--none"],
            "rollback": ["rollback"],
            "save": ["pause", "--disk"],
        }
        daemon.ctl(*words[end], sandbox)
    waiting(daemon, 0)
    daemon.ctl("approve", request["id"], status=1)
    assert web.connections == []


@pytest.mark.slow
def test_a_body_and_a_credential_follow_the_yes(daemon, sandbox, origin):
    script = f"head -c 3M /dev/zero >body; curl -sS -X DELETE -T body https://{API}/a"
    follower = daemon.spawn("approvals", "--follow", "--json", text=True)
    client = start(sandbox, "sh", "-c", script)
    request = json.loads(follower.stdout.readline())
    daemon.ctl("reload")
    assert daemon.json("approvals") == [request] and origin.connections == []
    daemon.ctl("approve", request["id"])
    assert outcome(client) == "hello"
    (sent,) = origin.requests
    assert (sent["authorization"], len(sent.body)) == (f"Bearer {TOKEN}", 3 << 20)
    override = f"curl -sS -H 'X-HTTP-Method-Override: DELETE' -d x https://{API}/a"
    assert "falls under other rules" in sandbox.sh(override)
    verdict = daemon.json("policy", "--sandbox", sandbox, "DELETE", f"https://{API}/", status=1)
    assert (verdict["verdict"], verdict["rule"]) == ("ask", "careful")


@pytest.mark.slow
def test_a_tunnel_waits_too(daemon, sandbox, serve):
    (server := serve(22)).talk = lambda peer: peer.send("welcome")
    client = start(sandbox, "bash", "-c", f"cat </dev/tcp/{SHELL}/22")
    (request,) = waiting(daemon)
    assert (request["host"], request["port"], request["method"]) == (SHELL, 22, None)
    assert server.connections == []
    daemon.ctl("approve", request["id"])
    assert outcome(client) == "welcome"


@pytest.mark.slow
def test_a_guest_cannot_flood_or_fool_an_approver(daemon, sandbox):
    assert "too long to be shown" in outcome(send(sandbox, f"DELETE /{'a' * 4096}"))
    send(sandbox, "DELETE /\u009b2J\u202e")
    waiting(daemon)
    assert (shown := daemon.ctl("approvals").stdout).isascii() and "2J" in shown
    many = start(
        sandbox, "bash", "-c", 'for n in {1..32}; do bash -c "$0" - "DELETE /$n" & done; wait', SEND
    )
    assert "429" in many.stdout.readline() and len(daemon.json("approvals")) == 32
