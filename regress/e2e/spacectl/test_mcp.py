"""spacectl mcp, with the official client and line by line."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from harness import DEADLINE, KIB, MIB, SPACECTL, TOP, VENVS, run, wait_for
from mcp_client import Server, request
from procfs import Process
from snapshot_tools import PANIC

pytestmark = pytest.mark.sanitized

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
STATELESS = {VERSION_KEY: "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
STUBBORN = "trap '' TERM INT HUP; sleep 9999 & echo $! >/tmp/pid; wait"
STARTED = "until [ -s /tmp/pid ]; do sleep 0.1; done"
ENDED = "while kill -0 $(cat /tmp/pid); do sleep 0.1; done"


def answers(*lines):
    """Of a server that has no daemon."""
    lines = [line if isinstance(line, bytes) else json.dumps(line).encode() for line in lines]
    out = run([SPACECTL, "mcp"], input=b"\n".join([*lines, b""])).stdout
    return [json.loads(line) for line in out.splitlines()]


@pytest.fixture
def server(daemon):
    return Server(daemon)


@pytest.mark.parametrize("mode, version", [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
@pytest.mark.once
def test_the_official_client_calls_every_tool_and_cancels_one(daemon, mode, version):
    tour = [VENVS / "mcp/bin/python", TOP / "regress/clients/mcp_tour.py", mode]
    assert run([*tour, *daemon.command(["mcp"], {})], timeout=300).stdout.strip() == version
    wait_for(lambda: daemon.json("list") == [], "its sandboxes to end with it")


def test_versions():
    asked = ["2024-11-05", "2025-06-18", "2026-07-28", "1999", 5]
    agreed = answers(*[request("initialize", protocolVersion=version) for version in asked])
    assert [a["result"]["protocolVersion"] for a in agreed] == [*asked[:2], *["2025-11-25"] * 3]
    old, new, unknown = answers(
        *[request("tools/list", _meta=meta) for meta in ({}, STATELESS, {VERSION_KEY: "2099"})]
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
        (request("ping", id=None), -32600),
        (request("ping", id=1.5), -32600),
        ({"id": 1, "method": "ping"}, -32600),
        (request("ping", _meta=STATELESS), -32601),
        (request("ping") | {"params": []}, -32602),
        (request("server/discover"), -32602),
        (request("tools/list", _meta={VERSION_KEY: "2026-07-28"}), -32602),
        (request("tools/list", cursor="2"), -32602),
        (request("tools/call", name="run", _meta={"progressToken": []}), -32602),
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
    readable = isinstance(line, dict) and line.get("id") == 1
    assert all(refusal.get("id", "absent") == (1 if readable else "absent") for refusal in refusals)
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


def test_an_id_comes_back_as_it_was_given():
    ids = [0, -1, 2**63 - 1, 2.0, "", "1", "\0é", 0]
    lines = [request("tools/call", id, name="run") for id in ids]
    assert [(a["id"], "result" in a) for a in answers(*lines)] == [(id, True) for id in ids]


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
    assert "is a folder" in server.call("read_file", fails=True, path="/etc")
    assert "is a folder" in server.call("write_file", fails=True, path="/etc", content="x")
    assert "No space" in server.call("write_file", fails=True, path="/dev/full", content="x")
    assert "under 128K" in server.run("#" * 200 * KIB, fails=True)


def read_pages(server, path, **arguments):
    pages, text = [], server.call("read_file", path=path, **arguments)
    while note := re.search(r"\n\[read_file: [^\n]* offset (\d+)]\Z", text):
        pages.append(text[: note.start()])
        text = server.call("read_file", path=path, offset=int(note[1]), **arguments)
    return [*pages, text]


def put(sandbox, path, data):
    sandbox.exec("sh", "-c", f"cat >{path}", flags=["-i"], input=data)


def got(sandbox, path):
    return sandbox.exec("cat", path, text=False).stdout


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffone\r\ntwo\r\0\x1b[0m\x7f\x85\u2028\u202e \\x0d 🦀",
        "",
        "".join(f"line {n:04}\n" for n in range(6000)),
        "€" * 12_000,
    ],
    ids=["controls", "empty", "lines", "one line"],
)
def test_text_survives_a_read_and_a_write(daemon, sandbox, text):
    server = Server(daemon, sandbox)
    put(sandbox, "/file", text.encode())
    assert "".join(read_pages(server, "/file")) == text
    server.call("write_file", path="/file", content=text)
    assert got(sandbox, "/file") == text.encode()


def test_a_write_does_not_drop_what_was_not_read(daemon, sandbox):
    def refused(content, path="/file"):
        return server.call("write_file", fails=True, path=path, content=content)

    server, text = Server(daemon, sandbox), "".join(f"line {n:04}\n" for n in range(6000))
    server.call("write_file", path="/file", content=text)
    page = server.call("read_file", path="/file")
    assert "tool's note" in refused(page) and "60000 bytes" in page
    sandbox.sh("ln -s /file /link; cp /file /unread")
    assert "not shown all" in refused(page.rpartition("\n[")[0], "/link")
    assert "not been read" in refused("", "/unread")
    assert "".join(read_pages(server, "/file", first_line=2, last_line=5000)) == text[10:50000]
    sandbox.sh("echo more >>/file")
    assert "has changed" in refused(text)
    assert got(sandbox, "/file") == f"{text}more\n".encode()
    server.call("write_file", path="/link", content="new", overwrite=True)
    assert got(sandbox, "/file") == b"new"

    # A short file may be replaced unread, but not by what the tool run made of it.
    put(sandbox, "/short", b"a\r\n")
    assert r"\xNN" in refused(server.run("cat /short"), "/short")
    server.call("write_file", path="/short", content="b")


def test_edits_change_nothing_else(daemon, sandbox):
    def edit(old, new, **more):
        return server.call("edit_file", path="/file", old_text=old, new_text=new, **more)

    server, rest = Server(daemon, sandbox), b"caf\xe9\r\n" * 20_000
    put(sandbox, "/file", b"aaa one two\r\n" + rest)
    sandbox.sh("chown nobody /file; chmod 751 /file")
    shown = server.call("read_file", path="/file", last_line=2)
    assert r"caf\xe9" in shown and "not UTF-8" in shown
    assert "more than once" in edit("aa", "", fails=True)
    assert "not in the file" in edit("three", "", fails=True)
    for word in "one", "two":
        server.start("edit_file", path="/file", old_text=word, new_text=word.upper())
    assert [server.receive()["result"]["isError"] for _ in range(2)] == [False, False]
    sandbox.sh("ln /file /hard")
    assert edit("\r\n", "\n", replace_all=True) == "replaced 20001"
    assert "16 MiB" in edit("caf", "x" * KIB, replace_all=True, fails=True)
    assert got(sandbox, "/hard") == b"aaa ONE TWO\n" + rest.replace(b"\r", b"")
    assert sandbox.sh("stat -c '%U %a' /file; ls -A / | grep write; true") == "nobody 751"

    put(sandbox, "/latin", b"caf\xe9")
    shown = server.call("read_file", path="/latin").partition("\n")[0]
    assert "not shown all" in server.call("write_file", fails=True, path="/latin", content=shown)


def test_a_write_that_fails_leaves_the_old_file(server):
    server.run("mount -t tmpfs -o size=64K none /mnt; echo old >/mnt/file")
    error = server.call("write_file", fails=True, path="/mnt/file", content="x" * 100 * KIB)
    assert "No space" in error
    assert server.run("ls -A /mnt; cat /mnt/file") == "file\nold\n"


@pytest.mark.once
def test_the_file_tools_need_only_busybox(daemon, sandbox):
    daemon.ctl("cp", shutil.which("busybox"), f"{sandbox}:/busybox")
    sandbox.sh("mkdir /box; /busybox --install -s /box; ln -sf /busybox /bin/sh")
    server = Server(daemon, "-e", "PATH=/box", sandbox)
    server.call("write_file", path="new/file", content="a\r\nb\n")
    server.call("edit_file", path="new/file", old_text="b", new_text="c")
    assert server.call("read_file", path="new/file", first_line=2) == "c\n"
    assert "not shown all" in server.call("write_file", fails=True, path="new/file", content="")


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


@pytest.mark.once
def test_restart_saves_the_work_of_a_guest_that_panicked(daemon, sandbox):
    server = Server(daemon, sandbox)
    server.run(f"echo work >/kept; sync; {PANIC}", fails=True)
    sandbox.wait_state("failed")
    for text in server.run("true", fails=True), server.call("snapshot", fails=True):
        assert "the tool restart boots it" in text and "spacectl resume" not in text
    assert "spacectl resume boots it" in sandbox.exec("true", status=125).stderr
    assert server.call("restart") == "restarted"
    assert server.call("read_file", path="/kept") == "work\n"


def test_tools_reach_nothing_but_their_own(server, sandbox, daemon):
    snapshot = daemon.ctl("snapshot", "--name", "private", sandbox).stdout.strip()
    for tool in (
        "snapshot",
        "rollback",
        "restart",
        "branch",
        "destroy",
        "history",
        "diff",
        "undo",
        "promote",
    ):
        assert "must be an id from" in server.call(tool, fails=True, sandbox=sandbox.id)
    assert "must be an id from" in server.run("true", fails=True, sandbox=sandbox.id)
    assert "must be an id from" in server.call("rollback", fails=True, snapshot=snapshot)
    assert "must be an id from" in server.call("keep", fails=True, sandbox=sandbox.id, name="x")
    daemon.ctl("forget", snapshot)


@pytest.mark.slow
def test_the_users_sandbox_is_neither_promoted_nor_renamed(daemon, sandbox):
    server = Server(daemon, given := daemon.ctl("branch", sandbox).stdout.strip())
    assert "must be an id from" in server.call("promote", fails=True, sandbox=given)
    assert "the user's" in server.call("keep", fails=True, name="mine")


@pytest.mark.slow
@pytest.mark.parametrize("is_given", [False, True])
def test_history_is_on_by_default_and_has_no_reads(daemon, is_given):
    server = Server(daemon, *[daemon.create()] * is_given)
    assert server.call("history") == "[no steps]"
    server.call("write_file", path="/file", content="one")
    server.call("edit_file", path="/file", old_text="one", new_text="two")
    server.run("true --token=hunter2hunter2; exit 3", fails=True)
    server.call("read_file", path="/file")
    steps = [
        "1: write_file /file",
        "2: edit_file /file",
        "3: true --token=***; exit 3 [exit status 3]",
    ]
    assert server.call("history").splitlines() == steps
    assert server.call("undo", step=2) == "back before step 2: edit_file /file"
    assert server.call("read_file", path="/file") == "one"
    server.call("undo")
    assert server.call("read_file", path="/file") == "two"
    server.call("snapshot")
    server.call("write_file", path="/file", content="three")
    server.call("rollback")
    server.call("undo")
    assert server.call("read_file", path="/file") == "three"

    without = Server(daemon, "--no-history", *[daemon.create()] * is_given)
    without.run("true")
    without.call("snapshot")
    without.call("rollback")
    assert without.call("history") == "[no steps]"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["close", "kill"])
def test_a_winner_is_named_and_outlasts_the_server(server, daemon, how):
    winner, loser = server.call("branch", count=2).split()
    server.run("touch /won", sandbox=winner)
    assert server.call("keep", name="winner", sandbox=winner) == "kept as winner"
    assert "is taken" in server.call("keep", fails=True, name="winner", sandbox=loser)
    assert "begins with a letter" in server.call("keep", fails=True, name="../x", sandbox=loser)
    assert len(server.call("branches").splitlines()) == 2
    server.call("keep", name="base")
    server.process.kill() if how == "kill" else server.process.stdin.close()
    server.process.wait(DEADLINE)
    wait_for(lambda: len(daemon.json("list")) < 3, "the loser to end")
    assert [sandbox["name"] for sandbox in daemon.json("list")] == ["base", "winner"]
    daemon.ctl("exec", "winner", "test", "-e", "/won")


def test_a_killed_server_leaves_no_sandbox(server, daemon):
    server.call("branch")
    assert len(daemon.json("list")) == 2
    server.process.kill()
    wait_for(lambda: daemon.json("list") == [], "the sandboxes to end")


@pytest.fixture
def own_daemon(new_daemon):
    return new_daemon(templates={"default": {"memory": "128M", "pool": 0}})


def test_its_sandboxes_outlast_restarts_but_not_the_server(own_daemon):
    daemon, server = own_daemon, Server(own_daemon)
    server.run("echo work >/file; sleep 9999 >/dev/null 2>&1 & echo $! >/tmp/pid")
    branch = server.call("branch")
    for sig in signal.SIGTERM, signal.SIGKILL:
        daemon.stop(sig)
        assert "spaced" in server.call("destroy", fails=True)
        daemon.start(wait=False)
        for sandbox in None, branch:
            assert server.run("kill -0 $(cat /tmp/pid) && cat /file", sandbox=sandbox) == "work\n"
    server.process.kill()
    wait_for(lambda: daemon.json("list") == [], "the sandboxes to end")
    assert {s["reason"] for s in daemon.json("list", "--all")} == {"its run is over"}


@pytest.mark.slow
def test_a_server_that_died_while_spaced_was_down_leaves_no_sandbox(own_daemon):
    daemon = own_daemon
    dead, idle = Server(daemon, "--name", "dead"), Server(daemon, "--name", "idle")
    for server in dead, idle:
        server.run("touch /file")
    daemon.stop()
    dead.process.kill()
    daemon.start()
    wait_for(lambda: len(daemon.json("list")) < 2, "a sandbox to end")
    assert daemon.json("show", "dead")["reason"] == "its client did not come back"
    idle.run("test -e /file")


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
