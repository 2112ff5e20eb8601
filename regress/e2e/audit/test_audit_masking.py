"""No secret in a client's text reaches a log, and the audit log still shows what ran."""

import base64
import json
import secrets
import signal
import socket
import urllib.parse

import pytest

import search
import wire
from api_fixtures import Api
from gateway_fixtures import API, KEY, rule
from gateway_origin import Peer
from harness import DEADLINE, wait_for
from mcp_client import Server

pytestmark = pytest.mark.sanitized

# It has no shape that would give it away, and no group uses it.
SECRET = f"{secrets.token_hex(8)}/+ {secrets.token_hex(8)}"
TYPED = "hunter2"
CTL_REWIND_BEGIN, CTL_REWIND_END, A_TEXT = 17, 18, wire.STRING + 9


@pytest.fixture(scope="module")
def api(module_daemon):
    api = Api(module_daemon(start=False), start=False)
    (file := api.daemon.dir / "secret").touch(0o600)
    file.write_text(SECRET)
    api.daemon.configure(credentials={"unused": {"file": file, "env_name": "UNUSED"}})
    api.daemon.start()
    return api


@pytest.fixture(scope="module")
def guest(api):
    return api.create(timeout=3600)


@pytest.fixture
def daemon(api):
    yield api.daemon
    logs = api.daemon.audit_log.read_text() + api.daemon.log()
    assert [part for part in (SECRET[:8], SECRET[-8:], TYPED) if part in logs] == []


def last(daemon, event):
    return [line for line in daemon.audit() if line["event"] == event][-1]


def logged(daemon, guest, *argv):
    """The guest must get the command as it was given."""
    said = daemon.ctl("exec", guest.id, "--", "printf", "%s\\0", *argv, text=False).stdout
    assert said.decode().split("\0")[:-1] == list(argv)
    return last(daemon, "exec")["argv"][2:]


def test_the_usual_shapes_are_masked(daemon, guest):
    shapes = [
        "https://me:{}@example.test/repo",
        *("-H", "Authorization: Bearer {}", "--password", "{}", "--token={}", "-u", "me:{}"),
        *("sh", "-c", "cd /tmp && NAME={} make -j2 check"),
    ]
    given = [shape.format(TYPED) for shape in shapes]
    assert logged(daemon, guest, *given) == [shape.format("***") for shape in shapes]


def test_a_configured_secret_is_masked_in_each_form(daemon, guest):
    raw = SECRET.encode()
    forms = SECRET, SECRET.upper(), raw.hex(), urllib.parse.quote_plus(SECRET)
    assert logged(daemon, guest, *(f"<{form}>" for form in forms)) == ["<***>"] * len(forms)
    for skip in range(3):
        wrapped = base64.encodebytes(b"x" * (45 + skip) + raw).decode()
        (shown,) = logged(daemon, guest, wrapped)
        assert shown.startswith("eHh4") and len(shown.replace(r"\x0a", "").strip("eHh4")) < 16


@pytest.mark.parametrize("text", [SECRET, f"://me:{TYPED * 10}@"], ids=["configured", "typed"])
def test_a_secret_that_straddles_the_cut_is_masked(daemon, guest, text):
    (shown,) = logged(daemon, guest, " " * 4060 + text + " " * 100000)
    assert shown.strip() in ("***", "://me:***") and last(daemon, "exec")["truncated"]
    daemon.ctl("exec", "-w", "/" * 2030 + text, guest.id, "--", "true", status=None)
    assert last(daemon, "exec")["cwd"].lstrip("/") in ("***", "://me:***@")


def test_every_route_is_masked(daemon, guest, tmp_path):
    script = f"A={TYPED} true '{SECRET}'"
    shown = "A=*** true '***'"
    server = Server(daemon, guest.id)
    for route in (
        lambda: daemon.ctl("run", "--", "sh", "-c", script),
        lambda: daemon.ctl("exec", "--rewind", "--check", script, guest.id, "--", "true"),
        lambda: guest.sh(script),
        lambda: server.run(script),
    ):
        start = daemon.audit()[-1]["seq"]
        route()
        commands = [line.get("argv") for line in daemon.audit("--after", start)]
        assert shown in json.dumps(commands)
    daemon.end_clients()

    daemon.ctl("cp", f"{guest.id}:/{SECRET}", tmp_path, status=1)
    assert last(daemon, "cp")["path"] == "/***"
    guest.call("GET", f"/files?path=/{urllib.parse.quote(SECRET)}")
    assert last(daemon, "file")["path"] == "/***"
    labels = f"a={SECRET}", f"{SECRET}=b", f"api_key={TYPED}", "STAGE=test"
    daemon.ctl("set", guest.id, *(f"--label={label}" for label in labels))
    expected = {"a": "***", "***": "b", "api_key": "***", "STAGE": "test"}
    assert expected.items() <= last(daemon, "set")["labels"].items()


@pytest.mark.parametrize("before", [0, 1010, 2030])
def test_the_reason_for_a_rewind_is_masked(daemon, guest, before):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(DEADLINE)
        sock.connect(str(daemon.socket))
        reason = f"{'.' * before}{SECRET} failed"
        for kind, key, value in (
            (CTL_REWIND_BEGIN, wire.A_SANDBOX, guest.id),
            (CTL_REWIND_END, A_TEXT, reason),
        ):
            sock.sendall(wire.message(kind, wire.attr(key, value)))
            assert wire.receive(sock)[0] == wire.CTL_OK
    assert last(daemon, "rewind")["reason"] == "." * before + "*** failed"


def test_lines_keep_their_order_and_a_command_waits_for_its_own(daemon):
    sandbox, keyd = daemon.create(), daemon.process("keyd")
    start = daemon.audit()[-1]["seq"]

    def asked():
        return daemon.json("metrics")["spaced_events_total"]["value"]["exec"]

    before = asked()
    daemon.kill(keyd, signal.SIGSTOP)
    try:
        waiting = daemon.spawn("exec", sandbox, "--", "sh", "-c", "touch /tmp/has-run")
        wait_for(lambda: asked() > before, "the engine to take the command")
        daemon.ctl("set", sandbox, "--label", "a=b")
        # ps has no line to wait for.
        assert "has-run" not in daemon.ctl("--json", "ps", sandbox).stdout
        reader = daemon.spawn("audit", "--after", start)
    finally:
        daemon.kill(keyd, signal.SIGCONT)
    assert waiting.wait(DEADLINE) == 0
    assert "has-run" in daemon.ctl("--json", "ps", sandbox).stdout
    lines = reader.communicate(timeout=DEADLINE)[0].splitlines()
    assert [json.loads(line)["event"] for line in lines] == ["exec", "set"]
    sandbox.destroy()


def test_a_command_that_waits_for_its_line_ends_with_its_sandbox(daemon):
    sandbox, keyd = daemon.create(), daemon.process("keyd")
    before = daemon.json("metrics")["spaced_events_total"]
    daemon.kill(keyd, signal.SIGSTOP)
    try:
        waiting = daemon.spawn("exec", sandbox, "--", "sh", "-c", "touch /tmp/has-run")
        wait_for(lambda: daemon.json("metrics")["spaced_events_total"] != before, "the command")
        sandbox.destroy()
    finally:
        daemon.kill(keyd, signal.SIGCONT)
    assert b"destroyed" in waiting.communicate(timeout=DEADLINE)[1]
    assert [line["event"] for line in daemon.audit(sandbox)] == ["create", "exec", "destroy"]


@pytest.mark.slow
def test_a_failed_setup_command_is_masked_in_both_logs(daemon):
    setup = f"A={TYPED} false '{SECRET}' {'.' * 130} https://me:{TYPED * 5}@example.test"
    usual = daemon.config["templates"]
    daemon.reload(templates=usual | {"broken": {"memory": "256M", "pool": 0, "setup": setup}})
    wait_for(lambda: 'template broken: setup "A=***' in daemon.log(), "the setup to fail")
    assert 'setup "A=***' in last(daemon, "template")["reason"]
    daemon.reload(templates=usual)


@pytest.mark.once
def test_neither_the_engine_nor_audit_is_given_a_secret(api, daemon, guest):
    fresh = secrets.token_hex(16)
    (daemon.dir / "secret").write_text(fresh)
    daemon.ctl("reload")
    assert logged(daemon, guest, SECRET) == ["***"]
    for role, holds in ("engine", False), ("audit", False), ("keyd", True):
        assert bool(search.in_memory(daemon.process(role), {fresh.encode()})) == holds
    assert logged(daemon, guest, fresh) == ["***"]
    assert not search.in_memory(daemon.process("audit"), {fresh.encode(), SECRET.encode()})


def test_a_guest_that_uses_its_secret_as_a_method_is_masked(allow):
    guest = allow(rule(credential="key", methods=["GET"]))
    client = Peer(guest.tls(API))
    client.send(f"{KEY.upper()} /odd HTTP/1.1\r\nHost: {API}\r\n\r\n")
    assert client.read().status == 403
    assert set(guest.logged(path="/odd")["method"]) == {"*"}


def test_a_line_that_waits_for_keyd_outlives_it(daemon, guest):
    keyd = daemon.process("keyd")
    daemon.kill(keyd, signal.SIGSTOP)
    daemon.ctl("set", guest.id, "--label", f"last={SECRET}")
    # The parent would race to restart the engine.
    daemon.parent.send_signal(signal.SIGSTOP)
    try:
        daemon.kill(keyd)
        wait_for(lambda: '"last":"***"' in daemon.audit_log.read_text(), "its line")
    finally:
        daemon.parent.send_signal(signal.SIGCONT)
    wait_for(daemon.answers, "the restart")
