"""spacectl mcp, with the official client and line by line."""

import itertools
import json
import os
import re
import signal
from pathlib import Path

import pytest

from harness import DEADLINE, KIB, MIB, SPACECTL, TOP, VENVS, run, wait_for
from procfs import Process

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
STUBBORN = "trap '' TERM INT HUP; sleep 9999 & echo $! >/tmp/pid; wait"
STARTED = "until [ -s /tmp/pid ]; do sleep 0.1; done"
ENDED = "while kill -0 $(cat /tmp/pid); do sleep 0.1; done"


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def answers(*lines):
    """Of a server that has no daemon."""
    lines = [line if isinstance(line, bytes) else json.dumps(line).encode() for line in lines]
    out = run([SPACECTL, "mcp"], input=b"\n".join([*lines, b""])).stdout
    return [json.loads(line) for line in out.splitlines()]


class Server:
    def __init__(self, daemon, *options):
        self.process = daemon.spawn("mcp", *options, text=True, stderr=None)
        self.ids = itertools.count()

    def send(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def start(self, tool, **arguments):
        self.send(request("tools/call", id := next(self.ids), name=tool, arguments=arguments))
        return id

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def call(self, tool, fails=False, **arguments):
        id, answer = self.start(tool, **arguments), self.receive()
        assert (answer["id"], answer["result"]["isError"]) == (id, fails), answer
        return answer["result"]["content"][0]["text"]

    def run(self, command, **arguments):
        return self.call("run", command=command, **arguments)


@pytest.fixture
def server(daemon):
    return Server(daemon)


@pytest.mark.parametrize("mode, version", [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
@pytest.mark.once
def test_the_official_client_calls_every_tool_and_cancels_one(daemon, mode, version):
    tour = [VENVS / "mcp/bin/python", TOP / "regress/clients/mcp_tour.py", mode]
    assert run([*tour, *daemon.command(["mcp"], {})]).stdout.strip() == version
    wait_for(lambda: daemon.json("list") == [], "its sandboxes to end with it")


def test_versions():
    asked = ["2024-11-05", "2025-06-18", "2026-07-28", "1999", 5]
    agreed = answers(*[request("initialize", protocolVersion=version) for version in asked])
    assert [a["result"]["protocolVersion"] for a in agreed] == [*asked[:2], *["2025-11-25"] * 3]
    old, new, unknown = answers(
        *[request("tools/list", _meta={VERSION_KEY: v}) for v in (None, "2026-07-28", "2099")]
    )
    assert old["result"].keys() == {"tools"}
    assert new["result"].keys() >= {"tools", "resultType", "ttlMs", "cacheScope"}
    assert unknown["error"]["code"] == -32022
    assert "2026-07-28" in unknown["error"]["data"]["supported"]


@pytest.mark.parametrize(
    "line, code",
    [
        (b"{", -32700),
        (b'"\xff"', -32700),
        pytest.param(b"[" * MIB, -32700, id="deep"),
        pytest.param(b" " * 17 * MIB, -32600, id="long"),
        ([request("ping")], -32600),
        (request("ping", id={}), -32600),
        ({"id": 1, "method": "ping"}, -32600),
        (request("resources/list"), -32601),
        (request("tools/call", name="absent"), -32602),
        (request("tools/call", name="run", arguments=[]), -32602),
        (b"\r", None),
        ({"jsonrpc": "2.0", "method": "notifications/unknown"}, None),
        ({"jsonrpc": "2.0", "id": 1, "result": {}}, None),
    ],
)
def test_a_bad_line_is_refused_and_the_next_is_served(line, code):
    *refusals, pong = answers(line, request("ping", id="next"))
    assert [refusal["error"]["code"] for refusal in refusals] == [code] * (code is not None)
    assert pong == {"jsonrpc": "2.0", "id": "next", "result": {}}


@pytest.mark.parametrize(
    "arguments, text",
    [
        ({}, "run needs command as a string"),
        ({"command": "a\0b"}, "no NUL"),
        ({"command": "true", "timeout": "5"}, "timeout as a whole number"),
        ({"command": "true", "timeout": 1e300}, "timeout as a whole number"),
        ({"command": "true", "rewind": 1}, "true or false"),
        ({"command": "true", "groups": ["all"]}, "run takes no groups"),
        ({"command": "true", "timeout": 5.0, "workdir": None}, "cannot reach spaced"),
    ],
)
def test_the_model_is_told_what_is_wrong(arguments, text):
    [answer] = answers(request("tools/call", name="run", arguments=arguments))
    assert answer["result"]["isError"] and text in answer["result"]["content"][0]["text"]


def test_output_is_bounded_text(server):
    assert server.run("echo a; echo b >&2; exit 3", fails=True) == "a\nb\n[exit status 3]"
    assert server.run("cat") == "[no output]"
    assert server.run(r"printf 'é\0\377\033[2J'") == r"é\x00\xff\x1b[2J"
    assert server.run("head -c 32K /dev/zero") == r"\x00" * 32 * KIB
    text = server.run("python3 -c \"print('<' + '€' * 3_000_000, end='>')\"")
    head, left_out, tail = re.fullmatch(r"(<€+)\n\[(\d+) bytes left out]\n(€+>)", text).groups()
    kept = len((head + tail).encode())
    assert 31 * KIB < kept <= 32 * KIB and kept + int(left_out) == 9_000_002
    text = server.run("yes", timeout=1, fails=True)
    assert len(text) < 33 * KIB and text.endswith("[exit status 124]")


def test_files(server):
    odd = "-n $(x) 'a\nb/ü*"
    server.call("write_file", path=odd, content="1\n2\n3\n4")
    assert server.call("read_file", path=f"~/{odd}") == "1\n2\n3\n4"
    assert server.call("read_file", path=odd, first_line=2, last_line=3) == "2\n3\n"
    assert server.call("read_file", path=odd, first_line=9) == "[no lines]"
    for content in "\0\r" * MIB, "":
        server.call("write_file", path="/file", content=content)
        assert int(server.run("wc -c </file")) == len(content)
    assert "No such file" in server.call("read_file", fails=True, path="absent")
    assert "Is a directory" in server.call("read_file", fails=True, path="/etc")
    assert "No space" in server.call("write_file", fails=True, path="/dev/full", content="x")
    assert "under 128K" in server.run("#" * 200 * KIB, fails=True)


def test_options_apply_to_every_command(daemon):
    server = Server(daemon, "-u", "nobody", "-w", "/tmp", "-e", "A=a", "--label", "by=mcp")
    assert daemon.json("list") == []
    assert server.run("echo $USER $PWD $A") == "nobody /tmp a\n"
    assert [sandbox["labels"] for sandbox in daemon.json("list")] == [{"by": "mcp"}]
    assert "denied" in server.call("write_file", fails=True, path="/etc/new", content="")
    hurried = Server(daemon, "--timeout", "1s")
    assert "[exit status 124]" in hurried.run("sleep 9999", timeout=9999, fails=True)


def test_destroy_starts_afresh(server, daemon):
    server.run("touch old")
    server.call("destroy")
    server.run("test ! -e old")
    daemon.destroy_sandboxes()
    assert "ended" in server.run("true", fails=True)
    server.start("destroy")
    server.receive()
    server.run("true")


def test_rewind_and_a_dead_guest(server):
    assert "rewound" in server.run("touch /broken; false", rewind=True, fails=True)
    server.run("test ! -e /broken && touch /kept", rewind=True)
    server.call("snapshot")
    server.run("echo b >/proc/sysrq-trigger", fails=True)
    server.call("rollback")
    server.run("test -e /kept")


def test_tools_reach_nothing_but_their_own(server, sandbox, daemon):
    snapshot = daemon.ctl("snapshot", "--name", "private", sandbox).stdout.strip()
    for tool in "snapshot", "rollback", "branch", "destroy":
        assert "must be an id from" in server.call(tool, fails=True, sandbox=sandbox.id)
    assert "must be an id from" in server.run("true", fails=True, sandbox=sandbox.id)
    assert "must be an id from" in server.call("rollback", fails=True, snapshot=snapshot)
    daemon.ctl("forget", snapshot)


def test_a_killed_server_leaves_no_sandbox(server, daemon):
    server.call("branch")
    assert len(daemon.json("list")) == 2
    server.process.kill()
    wait_for(lambda: daemon.json("list") == [], "the sandboxes to end")


@pytest.mark.parametrize("how", ["cancel", "close", "kill"])
def test_a_given_sandbox_stays_but_its_command_ends(daemon, sandbox, how):
    server = Server(daemon, sandbox)
    id = server.start("run", command=STUBBORN)
    server.run(STARTED)
    assert "stays" in server.call("destroy", fails=True)
    if how == "cancel":
        cancel = {"method": "notifications/cancelled", "params": {"requestId": id}}
        server.send({"jsonrpc": "2.0"} | cancel)
        server.run(ENDED)
    elif how == "kill":
        server.process.kill()
    server.process.stdin.close()
    assert server.process.stdout.read() == ""
    assert server.process.wait(DEADLINE) == (-signal.SIGKILL if how == "kill" else 0)
    sandbox.sh(ENDED)


def test_wrong_usage(daemon):
    assert "not both" in daemon.ctl("mcp", "--template", "work", "name", status=2).stderr
    assert "absent" in daemon.ctl("mcp", "absent", status=1).stderr


def test_only_confined_children_hold_a_guests_bytes(server):
    def children(pid):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    def files(pid):
        return set(Process(int(pid), "mcp").descriptors().values())

    def confined(pid):
        return "Seccomp:\t2" in Path(f"/proc/{pid}/status").read_text()

    server.start("run", command=STUBBORN)
    server.run(STARTED)
    clipper, runner = children(server.process.pid)
    [reader] = children(runner)
    assert confined(clipper) and confined(reader)
    output = os.readlink(f"/proc/{reader}/fd/1")
    assert output in files(clipper) - files(server.process.pid)
    channel = os.readlink(f"/proc/self/fd/{server.process.stdout.fileno()}")
    assert channel not in files(clipper) | files(runner) | files(reader)
