"""The API over plain HTTP: refusals, limits, confinement and spaced's own routes."""

import base64
import contextlib
import gzip
import http.client
import json
import os
import re
import resource
import select
import signal
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import confinement
from api_fixtures import Api, Guest, frame
from harness import DEADLINE, MIB, SPACED, TOP, VENVS, Sandbox, run, wait_for
from ptrace import traced

START = "/process.Process/Start"
STREAM = {"Content-Type": "application/connect+json"}


@pytest.fixture(scope="module")
def api(module_daemon):
    return Api(module_daemon(start=False))


@pytest.fixture(scope="module")
def guest(api):
    return api.create(timeout=3600, autoPause=True)


def refusal(answer, status, text):
    assert (answer.status, answer.json["code"]) == (status, status), answer.body
    assert text in answer.json["message"]


def begin(api, text):
    """A connection on which just this has been sent."""
    sock = socket.create_connection(api.address, DEADLINE)
    sock.sendall(text.encode())
    return sock


def ready(sock, wait=0.5):
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return poller.poll(wait * 1000)


def answer_on(sock):
    with sock:
        response = http.client.HTTPResponse(sock)
        response.begin()
        return response.status, json.loads(response.read())["message"]


def allow_many_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def post(api, *fields):
    lines = ["POST /v2/sandboxes HTTP/1.1", "Host: x", f"X-API-Key: {api.keys['agents']}", *fields]
    return "\r\n".join(lines) + "\r\n\r\n"


def unfinished_input(guest):
    """The head of a request whose body may take minutes."""
    fields = guest.headers | STREAM | {"Host": "x", "Transfer-Encoding": "chunked"}
    lines = [f"{name}: {value}\r\n" for name, value in fields.items()]
    return f"POST /process.Process/StreamInput HTTP/1.1\r\n{''.join(lines)}\r\n"


def test_wrong_key_is_refused_and_audited(api):
    key = api.keys["agents"]
    for headers in {}, {"X-API-Key": key[:-1]}, {"X-API-Key": key + "0"}:
        refusal(api.send("GET", "/v2/sandboxes", None, headers), 401, "API key")
    # No body is waited for.
    stranger = "POST /sandboxes HTTP/1.1\r\nHost: x\r\nContent-Length: 5\r\n\r\n"
    assert answer_on(begin(api, stranger))[0] == 401
    wait_for(lambda: "API request from 127.0.0.1" in api.daemon.audit_log.read_text(), "the log")
    assert key[:-1] not in api.daemon.audit_log.read_text() + api.daemon.log()


def test_another_clients_sandbox_is_as_good_as_absent(api, guest):
    calls = [
        ("GET", ""),
        ("DELETE", ""),
        ("GET", "/metrics"),
        ("GET", "/logs"),
        ("PUT", "/network"),
    ]
    calls += [
        ("POST", f"/{verb}") for verb in ("connect", "pause", "fork", "snapshots", "rollback")
    ]
    for method, tail in calls:
        answer = api.call(method, guest.path + tail, client="others")
        refusal(answer, 404, f"sandbox {guest.id} was not found")
    assert api.call("GET", "/v2/sandboxes", client="others").json == []
    refusal(api.call("DELETE", guest.path[:-2]), 404, "was not found")

    theirs = api.create("others")
    token = theirs.headers["X-Access-Token"]
    forged = token.replace(theirs.id, guest.id)
    for wrong in token, forged, forged.replace("others", "agents"), api.keys["agents"], "":
        refusal(guest.call("GET", "/files?path=/etc/passwd", X_Access_Token=wrong), 401, "token")
    refusal(api.send("GET", theirs.path, None, {"X-API-Key": token}), 401, "API key")
    assert api.call("DELETE", theirs.path, client="others").status == 204
    assert guest.sh("echo alive") == "alive"


def test_ports_and_commands_have_different_tokens(api, guest):
    """test_ports.py has the rest, with a server in the guest."""
    for_ports = api.call("GET", guest.path).json["trafficAccessToken"]
    refusal(guest.call("GET", "/files?path=/etc/passwd", X_Access_Token=for_ports), 401, "token")
    for token, status, text in (
        (for_ports, 502, "port is not open"),
        (guest.headers["X-Access-Token"], 403, "token is missing or wrong"),
    ):
        answer = guest.call("GET", "/", E2b_Sandbox_Port="8080", E2B_Traffic_Access_Token=token)
        refusal(answer, status, text)


def test_oversized_requests_are_refused_unread(api, guest):
    too_large = (413, "the body is over 1024 KiB")
    assert answer_on(begin(api, post(api, "Content-Length: 1048577"))) == too_large
    chunks = post(api, "Transfer-Encoding: chunked") + f"{8 * MIB:x}\r\n" + " " * (MIB + 1)
    assert answer_on(begin(api, chunks)) == too_large
    assert answer_on(begin(api, post(api, "X: " + "x" * 90_000)))[0] == 431
    (last,) = guest.call("POST", START, b"\0\x7f\0\0\0", **STREAM).frames
    assert "over 8 MiB" in last["error"]["message"]


def test_slow_senders_are_refused(api):
    """Both keep sending, and others are served meanwhile."""
    in_head = begin(api, "GET /v2/sandboxes HTTP/1.1\r\nX: ")
    in_body = begin(api, post(api, "Content-Length: 100000"))
    for sock, part in (in_head, "header"), (in_body, "body"):
        while not ready(sock):
            assert api.call("GET", "/v2/sandboxes").status == 200
            sock.sendall(b" ")
        assert answer_on(sock) == (408, f"the request's {part} came too slowly")


def test_fifty_clients_succeed_among_a_thousand_idle_connections(api, guest):
    allow_many_files()

    def client(number):
        mine = Guest(api, api.call("POST", f"{guest.path}/connect").json)
        return mine.sh(f"echo {number}")

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(50) as pool:
        idle = [stack.enter_context(begin(api, "")) for _ in range(1000)]
        assert list(pool.map(client, range(50))) == [str(number) for number in range(50)]
        assert not any(ready(sock, 0) for sock in idle)


def test_idle_connections_make_room_for_new_ones(api):
    allow_many_files()
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(begin(api, "")) for _ in range(4100)]
        assert api.call("GET", "/v2/sandboxes").status == 200
        assert idle[0].recv(1) == b"" and not ready(idle[-1], 0)


def test_one_client_cannot_take_every_connection(api, guest):
    allow_many_files()
    with contextlib.ExitStack() as stack:
        for _ in range(2048):
            stack.enter_context(begin(api, unfinished_input(guest)))
        wait_for(lambda: api.call("GET", "/v2/sandboxes").status == 429, "its share to be used")
        refusal(guest.call("GET", "/health"), 429, "2048 requests under way")
        assert api.call("GET", "/v2/sandboxes", client="others").status == 200
    wait_for(lambda: api.call("GET", "/v2/sandboxes").status == 200, "its share to be free")


def test_one_client_cannot_take_all_memory(api, guest):
    most = unfinished_input(guest) + "800000\r\n\0\0\x7f\x7f\x7f" + " " * (8 * MIB - 100_000)
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(begin(api, most)) for _ in range(33)]
        (refused,) = wait_for(lambda: [sock for sock in held if ready(sock, 0)], "a refusal")
        assert b"256 MiB of bodies" in refused.recv(4096)
        assert api.call("GET", "/v2/sandboxes").status == 200
    # A body counts as what it would take once parsed.
    swelling = b'{"input": {"x": [' + b"{}," * 2 * MIB + b"{}]}}"
    assert guest.call("POST", "/process.Process/SendInput", swelling).status == 429


def setting(headers, hosts="a"):
    rule = {"transform": {"headers": headers}}
    return {"network": {"rules": {f"{host}.example": [rule] for host in hosts}}}


@pytest.mark.parametrize(
    ("body", "status", "text"),
    [
        ({"mcp": {"github": {}}}, 501, "mcp is not supported"),
        ({"cpuCount": 8}, 403, "have its max.cpus raised"),
        ({"memoryMB": 1}, 400, "memory is from 64M"),
        ({"autoPauseMemory": False}, 400, "needs autoPause"),
        ({"network": {"allowOut": ["example.com"]}}, 400, "add 0.0.0.0/0 to denyOut"),
        ({"network": {"allowOut": ["https://example.com"]}}, 400, "leave out any scheme"),
        ({"network": {"allowOut": ["192.0.2.1"] * 1001}}, 400, "up to 1000"),
        ({"network": {"denyOut": ["example.com"]}}, 400, "list them in allowOut"),
        ({"network": {"egressProxy": {"address": "a:1"}}}, 501, "egressProxy is not supported"),
        ({"network": {"dnsServers": ["192.0.2.1"]}}, 501, "dnsServers is not supported"),
        ({"network": {"rules": {"*.example.com": []}}}, 400, "exact name"),
        ({"network": {"rules": {"a.example": [{}, {}]}}}, 400, "one rule"),
        ({"network": {"rules": {"a.example": [{"match": {"a": 1}}]}}}, 501, "match is not"),
        ({"network": {"rules": {f"h{n}.example": [] for n in range(11)}}}, 400, "over 10 hosts"),
        (setting({"X-Key": "${e2b.secrets.key}"}), 501, "e2b.secrets"),
        (setting({"X-Key": "a\r\nHost: b"}), 400, "one line"),
        (setting({"X-Key": "a" * 2049}), 400, "2048 bytes"),
        (setting({"X-Key": "***"}), 400, "the value itself"),
        (setting({"X-Key": "a", "x-key": "b"}), 400, "given twice"),
        (setting({"Host": "b.example"}), 400, "Host cannot be set"),
        (setting({"X-HTTP-Method-Override": "DELETE"}), 400, "cannot be set"),
        (setting({"Range": "bytes=0-1"}), 400, "cannot be set"),
        (setting({f"X-{n}": "a" for n in range(21)}), 400, "over 20 headers"),
        (setting({f"X-{n}": "a" * 2048 for n in range(20)}, "ab"), 400, "64K in all"),
        ({"allowInternetAccess": False}, 501, "allowInternetAccess is not supported"),
        ({"network": {"allow_internet_access": False}}, 501, "allow_internet_access is not"),
        ({"network": {"groups": []}}, 501, "groups is not supported"),
        ({"timeout": 0}, 400, "at least 1 second"),
        ({"groups": ["vault"]}, 403, "vault"),
        ({"templateID": "absent"}, 403, "not granted a template"),
        ({"timeout": -1}, 400, "timeout must be a whole number"),
        ({"timeout": 4_000_000_000}, 400, "ten years"),
        ({"envVars": {"A": 1}}, 400, "envVars must be an object of strings"),
        ({"envVars": {"A=B": "c"}}, 400, 'holds a "="'),
        ({"metadata": {"a": "\n"}}, 400, "printable"),
        ({"templateID": None}, 400, "templateID is missing"),
    ],
)
def test_create_neither_ignores_nor_widens(api, body, status, text):
    refusal(api.call("POST", "/v2/sandboxes", {"templateID": "base"} | body), status, text)


def test_a_full_quota_is_a_rate_limit(api, guest):
    clients = api.daemon.config["clients"]
    api.daemon.reload(clients=clients | {"agents": clients["agents"] | {"sandboxes": 1}})
    try:
        for path, body in ("/v2/sandboxes", {"templateID": "base"}), (f"{guest.path}/fork", {}):
            refusal(api.call("POST", path, body), 429, "maximum number of concurrent")
    finally:
        api.daemon.reload(clients=clients)


def test_what_is_not_supported_says_so(api, guest):
    for path in "/events/sandboxes", "/events/webhooks", "/sandboxes/metrics":
        refusal(api.call("GET", path), 501, f"GET {path} is not supported")
    refusal(api.call("GET", "/v2/sandboxes?team=a"), 501, "team is not supported")
    refusal(api.call("GET", "/v2/sandboxes?limit=0"), 400, "limit")
    refusal(api.call("GET", "/v2/sandboxes?state=runing"), 400, "state must be")
    for less in {"groups": []}, {"allow_internet_access": False}, {"memory": False}:
        refusal(api.call("POST", f"{guest.path}/fork", less), 501, "is not supported")
    assert guest.call("POST", "/process.Process/List", {"memory": False}).status == 501
    assert api.call("POST", f"{guest.path}/connect", {"newFeature": False}).status == 200
    refusal(api.call("POST", "/v2/sandboxes", b"{"), 400, "not a JSON object")
    assert guest.call("POST", START, b"", Content_Type="application/connect+proto").status == 415


def test_repeated_create_makes_one_sandbox(api):
    headers = {"X-API-Key": api.keys["agents"], "Idempotency-Key": "once"}
    first, second = (api.send("POST", "/sandboxes", {"templateID": "base"}, headers) for _ in "12")
    assert (first.status, second.status, first.json) == (201, 201, second.json)
    other = {"templateID": "base", "allow_internet_access": False}
    refusal(api.send("POST", "/sandboxes", other, headers), 409, "with other options")
    assert api.call("DELETE", Guest(api, first.json).path).status == 204


def test_create_that_is_retried_while_under_way_makes_one_sandbox(api):
    def post(client, key, template="base"):
        connection = stack.enter_context(contextlib.closing(api.connect()))
        headers = {"X-API-Key": api.keys[client], "Idempotency-Key": key}
        connection.request("POST", "/sandboxes", json.dumps({"templateID": template}), headers)
        # api answers this itself, and so has read what came before.
        assert api.send("GET", "/sandboxes", None, {}).status == 401
        return connection

    before = {sandbox["id"] for sandbox in api.daemon.json("list")}
    with contextlib.ExitStack() as stack:
        with traced(api.daemon.process("engine")):
            refused = post("agents", "retried", "unknown")
            post("agents", "retried").close()
            posts = [post(client, "retried") for client in ("agents", "agents", "others")]
        assert refused.getresponse().status == 403
        first, second, others = (json.load(p.getresponse())["sandboxID"] for p in posts)
    made = {sandbox["id"] for sandbox in api.daemon.json("list")} - before
    api.daemon.ctl("destroy", *made)
    assert first == second != others and made == {first, others}


def test_groups(api, guest):
    def groups():
        found = api.call("GET", f"{guest.path}/groups").json["groups"]
        assert found == Sandbox(api.daemon, guest.id).show()["groups"]
        return found

    assert groups() == ["mirrors"]
    assert api.call("PUT", f"{guest.path}/groups", {"groups": ["forge"]}).status == 200
    refusal(api.call("PUT", f"{guest.path}/groups", {"groups": ["vault"]}), 403, "vault")
    assert groups() == ["forge"]
    assert api.call("PUT", f"{guest.path}/network", {"denyOut": ["0.0.0.0/0"]}).status == 204
    assert groups() == []
    assert api.call("PUT", f"{guest.path}/network", {}).status == 204
    assert groups() == ["mirrors"]


def test_rollback_keeps_the_token_even_of_a_dead_guest(api):
    guest = api.create()
    guest.sh("echo before > state")
    checkpoint = api.call("POST", f"{guest.path}/checkpoints").json["snapshotID"]
    guest.sh("echo after > state")
    assert api.call("POST", f"{guest.path}/rollback").status == 200
    assert guest.sh("cat state") == "before"

    sandbox = Sandbox(api.daemon, guest.id)
    api.daemon.kill(sandbox.process("vmm"))
    sandbox.wait_state("failed")
    refusal(guest.call("GET", "/health"), 502, "was not found")
    assert api.call("POST", f"{guest.path}/rollback", {"snapshotID": checkpoint}).status == 200
    assert guest.sh("cat state") == "before"
    sandbox.destroy()


def test_conflicts_are_not_the_servers_fault(api):
    guest, named = api.create(), {"name": "once"}
    refusal(api.call("POST", f"{guest.path}/rollback"), 409, "no snapshot to roll back to")
    assert api.call("POST", f"{guest.path}/pause").status == 204
    assert api.call("POST", f"{guest.path}/snapshots", named).status == 201
    refusal(api.call("POST", f"{guest.path}/snapshots", named), 409, "is taken")
    refusal(api.call("POST", f"{guest.path}/snapshots"), 409, "has not run since")
    refusal(api.call("DELETE", "/templates/once"), 409, "resume or destroy it")
    assert api.call("DELETE", guest.path).status == 204
    assert api.call("DELETE", "/templates/once").status == 204


@pytest.mark.parametrize("name", ["base", "default"])
def test_snapshot_cannot_take_a_templates_name(api, guest, name):
    refusal(api.call("POST", f"{guest.path}/snapshots", {"name": name}), 409, "by a template")
    assert "by a template" in api.daemon.ctl("snapshot", "--name", name, guest.id, status=1).stderr


def test_connect_to_a_halted_sandbox_does_not_bring_its_end_nearer(api, guest):
    sandbox = Sandbox(api.daemon, guest.id)
    for ttl in "0", "1h":
        api.daemon.ctl("set", sandbox, "--ttl", ttl)
        end = sandbox.show()["expires"]
        api.daemon.ctl("pause", sandbox)
        assert api.call("POST", f"{guest.path}/connect", {"timeout": 600}).status == 201
        assert (sandbox.show()["state"], sandbox.show()["expires"]) == ("running", end)


@pytest.mark.once
def test_connect_says_that_output_was_dropped(api, guest):
    pid = Sandbox(api.daemon, guest.id).detach(f"head -c {2 * MIB} /dev/zero")
    api.daemon.ctl("wait", guest.id, pid)
    frames = guest.stream("/process.Process/Connect", {"process": {"pid": pid}})
    notice = frames[1]["event"]["data"].get("stderr", "")
    assert b"bytes of output were dropped" in base64.b64decode(notice)


def test_commands_and_files_are_audited_under_the_client(api, guest):
    guest.sh("echo audited")
    guest.call("GET", "/files?path=/etc/hostname")
    wait_for(lambda: api.daemon.audit(guest.id)[-1]["event"] == "file", "the log")
    command, file = api.daemon.audit(guest.id)[-2:]
    assert (command["client"], command["uid"], command["argv"][2]) == (
        "agents",
        None,
        "echo audited",
    )
    assert (file["method"], file["path"]) == ("read", "/etc/hostname")


def test_streams_have_keepalives_deadlines_and_tags(guest):
    request = {"process": {"cmd": "sleep", "args": ["1000"]}, "tag": "sleeper"}
    frames = guest.stream(START, request, Keepalive_Ping_Interval="1", Connect_Timeout_Ms="5000")
    assert frames[-1]["error"]["code"] == "deadline_exceeded"
    assert {"event": {"keepalive": {}}} in frames
    attach = {"process": {"tag": "sleeper"}}
    wait_for(
        lambda: "no command has the tag" in str(guest.stream("/process.Process/Connect", attach)),
        "the command to be killed",
    )


def test_reader_that_stalls_holds_the_guest_back(api, guest):
    command = {"cmd": "sh", "args": ["-c", "head -c 64M /dev/zero; touch /tmp/all-out"]}
    with contextlib.closing(api.connect()) as connection:
        connection.request("POST", START, frame({"process": command}), guest.headers | STREAM)
        response = connection.getresponse()
        assert guest.sh("sleep 2; ls /tmp") == ""
        assert len(response.read()) > 64 * MIB
    assert guest.sh("ls /tmp") == "all-out"


def test_sandbox_that_spacectl_made_and_that_sleeps_is_running(api):
    sandbox = api.daemon.create("--name", "sleeper", "--idle", "1s", "--client", "agents")
    sandbox.wait_state("saved")
    shown = api.call("POST", "/sandboxes/sleeper/connect").json
    assert (shown["sandboxID"], shown["state"]) == (sandbox.id, "running")
    assert Guest(api, shown).sh("hostname") == "sleeper"
    assert sandbox.show()["expires"] is None
    sandbox.destroy()


def test_upload_that_is_cut_short_fails(guest):
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="cut"\r\n\r\ntext'
    kind = "multipart/form-data; boundary=b"
    refusal(guest.call("POST", "/files", part, Content_Type=kind), 400, "cut short")
    packed = {"Content_Type": "application/octet-stream", "Content_Encoding": "gzip"}
    refusal(guest.call("POST", "/files?path=cut", b"\x1f\x8b\x08", **packed), 400, "cut short")
    refusal(guest.call("POST", "/files?path=cut", b"plain text", **packed), 400, "not gzip")


def test_upload_that_fails_leaves_the_file_as_it_was(api, guest):
    def upload(path, body, **headers):
        kind = "application/octet-stream"
        return guest.call("POST", f"/files?path={path}", body, Content_Type=kind, **headers)

    guest.sh("mkdir up; cd up; echo precious >old; chmod 750 old; ln old hard; ln -s old soft")
    damaged = gzip.compress(os.urandom(MIB))[:-8] + bytes(8)
    for name in "old", "new":
        refusal(upload(f"up/{name}", damaged, Content_Encoding="gzip"), 400, "not gzip")
    assert guest.sh("head -c 20 up/old | cat -v") == "precious"
    wait_for(lambda: "new" not in guest.sh("ls up"), "the new file to be removed")

    guest.sh("sudo mount -t tmpfs -o size=64k small /mnt; echo precious >/mnt/old")
    refusal(upload("/mnt/old", bytes(MIB)), 507, "No space left")
    assert guest.sh("cat /mnt/old; sudo umount /mnt") == "precious"

    assert upload("up/soft", b"fresh").status == 200
    assert guest.sh("cat up/hard; stat -c ' %a' up/old; readlink up/soft") == "fresh 750\nold"


@pytest.mark.parametrize(
    ("role", "call"),
    [
        pytest.param("api", confinement.SYS_TCP_SOCKET, id="api"),
        pytest.param("api", confinement.SYS_UNIX_SOCKETPAIR, id="api-pair", marks=pytest.mark.slow),
        pytest.param("bridge", confinement.SYS_TCP_SOCKET, id="bridge"),
    ],
)
def test_role_is_confined(api, guest, role, call, monkeypatch):
    allowed = confinement.Allowed("", f"{confinement.LOOP}|TCP")
    monkeypatch.setitem(confinement.TABLE, role, allowed)
    daemon, sandbox = api.daemon, Sandbox(api.daemon, guest.id)
    guest.sh("true")
    process = daemon.process(role) if role == "api" else sandbox.process(role)
    confinement.check_identity(daemon, process)
    confinement.check_root(process)
    confinement.check_descriptors(daemon, process)
    assert process.namespace("net") != os.readlink("/proc/self/ns/net")
    if role == "bridge":
        assert process.namespace("net") == sandbox.process("vmm").namespace("net")
        assert process.pid in daemon.cgroup_pids()
    with traced(process) as tracee:
        assert tracee.attempt(*confinement.SYS_GETPID) == process.pid
        assert tracee.attempt(*call) is signal.SIGSYS

    # Either is started again, and the token still holds.
    wait_for(lambda: f"{role} died: Bad system call" in daemon.log(), "its death to be noticed")
    assert guest.sh("echo alive") == "alive"
    assert api.call("GET", guest.path).json["lifecycle"]["onTimeout"] == "pause"


def test_reload_revokes_keys_with_their_tokens_and_requests(api, guest):
    def start_cat(guest):
        connection = stack.enter_context(contextlib.closing(api.connect()))
        request = frame({"process": {"cmd": "cat"}, "tag": "cat"})
        connection.request("POST", START, request, guest.headers | STREAM)
        return connection.getresponse()

    kept, guest, old = guest, api.create("others"), api.keys["others"]
    with contextlib.ExitStack() as stack:
        going_on, ending = start_cat(kept), start_cat(guest)
        api.new_key("others")
        api.daemon.reload()
        assert b"the API key has been revoked" in ending.read()
        kept.call("POST", "/process.Process/CloseStdin", {"process": {"tag": "cat"}})
        assert b"exit status 0" in going_on.read()
    refusal(api.send("GET", guest.path, None, {"X-API-Key": old}), 401, "API key")
    refusal(guest.call("GET", "/health"), 401, "token")
    again = Guest(api, api.call("POST", f"{guest.path}/connect", client="others").json)
    assert again.call("GET", "/health").status == 204


@pytest.mark.slow
def test_api_that_stops_reading_does_not_hang_the_parent(new_daemon):
    api = Api(new_daemon(start=False))
    daemon, stuck = api.daemon, api.daemon.process("api")
    daemon.kill(stuck, signal.SIGSTOP)
    daemon.configure(clients={f"c{n}": {"api_key_file": api.new_key(f"c{n}")} for n in range(2000)})
    daemon.parent.send_signal(signal.SIGHUP)
    wait_for(lambda: not stuck.alive(), "the parent to give up on it")
    assert api.call("GET", "/v2/sandboxes", client="c1999").status == 200
    assert "api does not read" in daemon.new_log()


def make_certificate(folder, name):
    files = {"cert": folder / f"{name}.crt", "key": folder / f"{name}.key"}
    options = (
        "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    run(["openssl", "req", *options.split(), "-out", files["cert"], "-keyout", files["key"]])
    return files


def test_tls_and_a_new_certificate(new_daemon, tmp_path):
    first, second = (make_certificate(tmp_path, name) for name in ("first", "second"))
    api = Api(daemon := new_daemon(start=False), start=False, **first)
    daemon.start(wait=False)

    def status(files):
        trust = ssl.create_default_context(cafile=files["cert"])
        connection = http.client.HTTPSConnection(*api.address, timeout=DEADLINE, context=trust)
        with contextlib.closing(connection):
            connection.request("GET", "/v2/sandboxes", None, {"X-API-Key": api.keys["agents"]})
            return connection.getresponse().status

    assert status(first) == 200
    script = "import e2b; print(e2b.Sandbox.list().next_items())"
    environment = api.environment | {"SSL_CERT_FILE": str(first["cert"])}
    assert run([VENVS / "e2b/bin/python", "-c", script], env=environment).stdout == "[]\n"

    daemon.configure(api=daemon.config["api"] | {"key": second["key"]})
    assert "key is not that of cert" in daemon.ctl("reload", status=1).stderr
    assert status(first) == 200
    daemon.reload(api=daemon.config["api"] | second)
    assert status(second) == 200


@pytest.mark.parametrize(
    ("section", "key", "text"),
    [
        ({"listen": "0.0.0.0:3000"}, None, "give cert and key"),
        ({"listen": "localhost"}, None, "expected an address and a port"),
        ({"cert": "/etc/hostname"}, None, "cert and key go together"),
        ({"cert": "/etc/passwd", "key": "/etc/passwd"}, None, "holds no certificate"),
        ({}, "short", "a key is one word of 20 to 256"),
        ({}, "agents", "client agents has the same key"),
    ],
)
def test_bad_config(new_daemon, section, key, text):
    api = Api(daemon := new_daemon(start=False), start=False)
    daemon.configure(api=daemon.config["api"] | section)
    if key is not None:
        (daemon.dir / "others.key").write_text(api.keys.get(key, key))
    assert text in run([SPACED, "-n", "-f", daemon.config_file], status=1).stderr


def test_port_in_use_stops_the_start(new_daemon):
    api = Api(daemon := new_daemon(start=False), start=False)
    with socket.create_server(api.address):
        done = run([SPACED, "-d", "-f", daemon.config_file], status=1, stdout=subprocess.DEVNULL)
    assert "api: cannot listen on 127.0.0.1" in done.stderr


@pytest.mark.once
def test_start_outwaits_a_port_that_is_about_to_be_free(new_daemon):
    api = Api(daemon := new_daemon(start=False), start=False)
    with socket.create_server(api.address):
        parent = daemon.launch()
        wait_for(daemon.socket.exists, "the control socket")
        time.sleep(0.5)
    wait_for(lambda: parent.poll() is not None or daemon.answers(), "the daemon to answer")
    assert parent.returncode is None


def test_openapi_file_has_just_the_routes_that_there_are():
    routes = set()
    for file in (TOP / "spaced/api").glob("*.c"):
        text = file.read_text()
        routes |= set(re.findall(r'\{ "([A-Z]+)", "(/[^"]*)"', text))
        for service in re.findall(r'#define RPC\(name\)\s+"POST", "(.*)" name', text):
            routes |= {("POST", service + name) for name in re.findall(r'RPC\("(\w+)"\)', text)}
    described, path = set(), None
    for line in (TOP / "docs/openapi.yaml").read_text().splitlines():
        if found := re.fullmatch(r"  (/.*):", line):
            path = re.sub(r"\{\w+\}", "*", found[1])
        elif found := re.match(r"    (get|put|post|patch|delete):", line):
            described.add((found[1].upper(), path))
    assert len(routes) > 40 and described == routes
