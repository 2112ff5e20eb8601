"""What a sandbox does outside is named, and a trial does nothing there."""

import signal
import time

import pytest

from api_fixtures import Api
from gateway_fixtures import API, rule
from gateway_whole import Whole
from harness import Sandbox, wait_for
from mcp_client import Server
from snapshot_tools import clear

SHELL = "shell.example.test"
RULES = [
    rule("*.example.test", ports=[80]),
    rule(ports=[80], methods=["POST"], paths=["/chat"], safe=True),
    rule(SHELL, ports=[22], protocol="tcp"),
]
STAYS = "not undone, since it is outside the sandbox: "

# send "METHOD PATH" [FIELDS [BODY]] prints the status.
SEND = rf"""send() {{
    exec 3<>/dev/tcp/{API}/80
    printf "%s HTTP/1.1\r\nHost: {API}\r\n$2\r\n$3" "$1" >&3
    read -r _ code _ <&3
    echo $code
}}
"""
FETCH = r"'Content-Type: application/x-git-upload-pack-request\r\nContent-Length: 4\r\n' 0000"
UPGRADE = r"Connection: Upgrade\r\nUpgrade: websocket\r\n"


@pytest.fixture(scope="module")
def api(world, module_daemon):
    daemon = module_daemon(start=False, templates={"default": {"memory": "128M", "pool": 0}})
    made = Api(daemon, start=False)
    daemon.configure(groups={"mirrors": RULES, "forge": []})
    Whole(world, daemon)
    return made


@pytest.fixture
def web(serve):
    return serve(80)


@pytest.fixture
def daemon(api, borrow, web):
    yield borrow(api.daemon, may_restart=True)
    clear(api.daemon)


def create(daemon, *options):
    return daemon.create("--group=mirrors", *options)


def bash(sandbox, script, **options):
    return sandbox.exec("bash", "-c", SEND + script, **options)


def may_write(sandbox):
    read, write = bash(sandbox, "send 'GET /a'; send 'POST /a'").stdout.split()
    assert read == "200"
    return {"200": True, "403": False}[write]


def named(writes):
    return [(w["method"], w["host"], w["path"], w["count"]) for w in writes]


def warned(done):
    return [line.partition(STAYS)[2] for line in done.stderr.splitlines() if STAYS in line]


@pytest.mark.sanitized
def test_steps_list_their_writes_and_undo_names_them(daemon):
    sandbox = create(daemon, "--history")
    bash(sandbox, "send 'POST /mail?to=boss'; send 'POST /mail?to=all'")
    bash(sandbox, f"send 'GET /a'; send 'POST /chat'; send 'POST /r/git-upload-pack' {FETCH}")
    bash(sandbox, "send 'DELETE /keys/3f2a9c1e77b04d5e9a410c6b8e2d7f13'")
    mail, delete = [("POST", API, "/mail?to=", 2)], [("DELETE", API, "/keys/*", 1)]
    assert [named(s["writes"]) for s in daemon.json("history", sandbox)] == [mail, [], delete]
    assert f"outside: DELETE {API}/keys/*" in daemon.ctl("history", sandbox).stdout
    assert warned(daemon.ctl("undo", sandbox)) == [f"DELETE {API}/keys/*"]
    assert named(daemon.json("undo", sandbox, 1)["writes"]) == mail + delete
    assert warned(daemon.ctl("undo", sandbox)) == []


@pytest.mark.slow
def test_rollback_and_rewind_name_them_without_history(daemon, api, world):
    sandbox = Sandbox(
        daemon,
        (made := api_call(api, world, "POST", "/v2/sandboxes", {"templateID": "base"}))[
            "sandboxID"
        ],
    )
    assert not made["noWrites"]
    bash(sandbox, "send 'PUT /before'; send 'PUT /both'")
    daemon.ctl("snapshot", sandbox)
    bash(sandbox, f"send 'PUT /both'; send 'GET /socket' '{UPGRADE}'")
    since = [f"PUT {API}/both", f"GET {API}/socket"]
    assert warned(daemon.ctl("rollback", sandbox)) == since
    rewound = bash(sandbox, "send 'POST /once'; false", flags=["--rewind"], status=1)
    assert warned(rewound) == [f"POST {API}/once"]

    daemon.stop(signal.SIGKILL)
    daemon.start()
    answer = api_call(api, world, "POST", f"/sandboxes/{sandbox}/rollback")
    assert [write["path"] for write in answer["writes"]] == ["/both", "/socket", "/once"]


def api_call(api, world, method, path, body=None):
    with world.host.enter():
        answer = api.call(method, path, body)
    assert answer.status < 300, answer.body
    return answer.json if answer.body else None


@pytest.mark.slow
def test_a_tunnel_counts_in_each_step_that_uses_it(daemon, serve):
    heard = []
    serve(22).talk = lambda peer: heard.extend(iter(peer.input.readline, b""))
    sandbox = create(daemon, "--history")
    sandbox.sh("mkfifo /pipe")
    script = f"exec cat <>/pipe >/dev/tcp/{SHELL}/22"
    sandbox.exec("bash", "-c", script, flags=["-d"])
    wait_for(lambda: daemon.json("history", sandbox)[-1]["writes"], "the tunnel to open")
    sandbox.sh("true")
    time.sleep(0.1)  # an open tunnel is reported no more often
    sandbox.sh("echo a >/pipe")
    wait_for(lambda: heard, "the server to hear")
    tunnel = [("tcp", SHELL, None, 1)]
    assert [named(s["writes"]) for s in daemon.json("history", sandbox)] == [[], tunnel, [], tunnel]
    assert warned(daemon.ctl("undo", sandbox)) == [f"tcp {SHELL}:22"]


@pytest.mark.slow
def test_a_flood_of_writes_is_bounded_and_all_counted(daemon, web):
    sandbox = create(daemon, "--history")
    for step in range(10):
        bash(sandbox, f'for n in {{1..40}}; do send "PUT /{step}/$n"; done')
    steps = daemon.json("history", sandbox)
    assert named(steps[-1]["writes"])[31:] == [("PUT", API, "/9/32", 1), ("*", API, "/*", 8)]
    assert all(step["writes"] for step in steps)
    writes = daemon.json("undo", sandbox, 1)["writes"]
    assert len(writes) == 300 and sum(w["count"] for w in writes) == len(web.requests) == 400


@pytest.mark.once
def test_only_reads_leave_a_trial(daemon, web, serve):
    shell, trial = serve(22), create(daemon, "--no-writes")
    reads = f"""send 'GET /a'; send 'HEAD /a'; send 'POST /chat'
        send 'POST /r/git-upload-pack' {FETCH}"""
    assert bash(trial, reads).stdout.split() == ["200"] * 4
    web.requests.clear()
    writes = rf"""send 'POST /a'; send 'DELETE /a'; send 'GET /a' '{UPGRADE}'
        send 'GET /a?_method=PUT'; send 'POST /r/git-upload-pack'
        send 'GET /a' 'X-HTTP-Method-Override: PUT\r\n'; send 'POST /chat' 'X-Original-URL: /a\r\n'
        send 'POST /r/git-upload-pack' 'X-Original-URL: /a\r\n'; cat </dev/tcp/{SHELL}/22; false"""
    done = bash(trial, writes, status=1)
    assert done.stdout.split() == ["403"] * 8 and "has --no-writes" in done.stderr
    assert web.requests == shell.connections == []
    assert trial.show()["no_writes"] and "no_writes:" in daemon.ctl("show", trial).stdout


@pytest.mark.slow
def test_every_copy_of_a_trial_is_one(daemon, api, world):
    source = Sandbox(
        daemon, api_call(api, world, "POST", "/v2/sandboxes", {"templateID": "base"})["sandboxID"]
    )
    (fork,) = api_call(api, world, "POST", f"/sandboxes/{source}/fork", {"noWrites": True})
    trial = Sandbox(daemon, fork["sandbox"]["sandboxID"])
    api_call(api, world, "PUT", f"/sandboxes/{trial}/network", {})
    daemon.ctl("groups", trial, "mirrors")
    snapshot = daemon.ctl("snapshot", "--name", "tried", trial).stdout.strip()
    daemon.stop()
    daemon.start()
    assert not may_write(trial) and may_write(source)
    assert not may_write(Sandbox(daemon, daemon.ctl("branch", trial).stdout.strip()))
    assert not may_write(create(daemon, "--from", snapshot))
    assert "--no-writes" in daemon.ctl("rollback", source, snapshot, status=1).stderr

    daemon.ctl("promote", trial)
    assert may_write(source) and may_write(
        Sandbox(daemon, daemon.ctl("branch", source).stdout.strip())
    )
    assert may_write(create(daemon, "--from", daemon.ctl("snapshot", source).stdout.strip()))
    made = api_call(api, world, "POST", "/v2/sandboxes", {"templateID": "base", "noWrites": True})
    assert made["noWrites"] and not may_write(Sandbox(daemon, made["sandboxID"]))


@pytest.mark.slow
def test_a_model_is_told_and_can_make_trials(daemon):
    server, post = Server(daemon, "--group=mirrors"), SEND + "send 'POST /mail'"
    server.call("snapshot")
    assert server.run(post).strip() == "200"
    assert f"outside: POST {API}/mail" in server.call("history")
    for tool in "undo", "rollback":
        assert server.call(tool).endswith(f"\n{STAYS}POST {API}/mail")
    assert server.run(post, sandbox=server.call("branch", no_writes=True)).strip() == "403"
