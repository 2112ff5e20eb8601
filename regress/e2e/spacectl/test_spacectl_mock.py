"""spacectl against a daemon and an agent that the test plays, honestly or not."""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE, MIB, SANITIZER_REPORT, SPACECTL, wait_for
from procfs import Process
from ptrace import traced
from wire import (
    A_ARG,
    A_NAME,
    A_STATUS,
    A_TIED,
    AGENT_EXIT,
    AGENT_OK,
    AGENT_STARTED,
    CTL_CONNECT,
    CTL_CREATE,
    CTL_ERROR,
    CTL_EXEC,
    CTL_OK,
    CTL_SHOW,
    CTL_STREAM,
    ERROR_DENIED,
    ERROR_MUST_BOOT,
    ERROR_NO_ROOM,
    ERROR_WRONG_STATE,
    HAS_FD,
    HEADER,
    NUMBER,
    STRING,
    attr,
    error,
    message,
    receive,
)

A_USER, A_TARGET, A_TEXT = STRING + 3, STRING + 8, STRING + 9
A_STDIN, A_TOKEN, A_PID, A_SIGNAL = NUMBER + 5, NUMBER + 10, NUMBER + 11, NUMBER + 12
A_COUNT, A_TIMEOUT = NUMBER + 17, NUMBER + 20
A_GROUP = STRING + 15
CTL_REWIND_BEGIN, CTL_REWIND_END = 17, 18
CTL_GROUPS, CTL_RELEASE, CTL_STREAM_END, CTL_DENIALS = 19, 63, 67, 160
AGENT_ERROR, AGENT_STDOUT, AGENT_PROCESS, AGENT_CREDIT = 65, 67, 70, 71
AGENT_STDIN, AGENT_SIGNAL = 96, 98
TREE_FOLDER, TREE_FILE, TREE_SYMLINK, TREE_DATA = 128, 129, 130, 132
SYS_FCNTL = 72

STARTED = message(AGENT_STARTED, attr(A_PID, 7))
SUCCESS = message(AGENT_EXIT, attr(A_STATUS, 0))
# Clears the screen, sets the title, and turns the line around.
TRICKS = "\x1b[2J\x1b]0;title\x07\x9b2J\r\u202e"


class Mock:
    """A control socket, and the one client that was started on it."""

    def __init__(self, path):
        self.path = path
        self.stack = contextlib.ExitStack()

    def own(self, sock):
        sock.settimeout(DEADLINE)
        return self.stack.enter_context(sock)

    def spawn(self, *args, **popen):
        for name in "stdin", "stdout", "stderr":
            popen.setdefault(name, subprocess.PIPE)
        argv = [str(word) for word in (SPACECTL, "-s", self.path, *args)]
        self.client = self.stack.enter_context(subprocess.Popen(argv, **popen))
        self.stack.callback(self.client.kill)

    def listen(self):
        return self.own(socket.create_server(str(self.path), family=socket.AF_UNIX))

    def accept(self, listener):
        self.control = self.own(listener.accept()[0])

    def start(self, *args, **popen):
        listener = self.listen()
        self.spawn(*args, **popen)
        self.accept(listener)
        return self

    def answer(self, value):
        request = receive(self.control)
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.control.sendall(message(CTL_OK, body))
        return request

    def deny_nothing(self):
        """After a command that fails, spacectl asks what the gateway denied."""
        assert self.answer([])[0] == CTL_DENIALS

    def give_stream(self, token=1):
        agent, theirs = socket.socketpair()
        with theirs:
            reply = message(CTL_STREAM, attr(A_TOKEN, token), flags=HAS_FD)
            socket.send_fds(self.control, [reply], [theirs.fileno()])
        return self.own(agent)

    def stream(self):
        """Answer the next request with a stream, and return the agent's end."""
        self.request = receive(self.control)
        return self.give_stream()

    def end_stream(self, text, *more):
        self.control.sendall(message(CTL_STREAM_END, attr(A_TOKEN, 1), attr(A_TEXT, text), *more))

    def finish(self, status):
        out, err = ((data or b"").decode() for data in self.client.communicate(timeout=DEADLINE))
        assert not SANITIZER_REPORT.search(err), err
        assert self.client.returncode == status, err
        return out, err

    def reader(self):
        """The folder in /proc of the client's child, once that is confined."""
        children = Path(f"/proc/{self.client.pid}/task/{self.client.pid}/children")
        reader = Path("/proc", wait_for(children.read_text, "a reader").strip())
        wait_for(lambda: filters(reader) > filters(children.parent), "its filter")
        return reader


@pytest.fixture
def mock(tmp_path):
    mock = Mock(tmp_path / "sock")
    with mock.stack:
        yield mock


def filters(process):
    return int((process / "status").read_text().split("Seccomp_filters:")[1].split()[0])


def harmless(text):
    return text.replace("\n", "").isprintable()


def flood(agent):
    """Send output until nobody takes any more."""
    while select.select([], [agent], [], 0.3)[1]:
        agent.sendall(message(AGENT_STDOUT, b"y" * 4096))


def test_reader_holds_only_its_stream(mock):
    with open(__file__) as inherited:
        mock.start("exec", "-i", "box", "cat", pass_fds=[inherited.fileno()]).stream()
    held = {fd.name: os.readlink(fd) for fd in (mock.reader() / "fd").iterdir()}
    assert held.keys() == {"1", "2", "3", "4"}
    # The control socket is the first that the parent opened.
    parents = sorted(Path(f"/proc/{mock.client.pid}/fd").iterdir(), key=lambda fd: int(fd.name))
    control = next(link for link in map(os.readlink, parents) if link.startswith("socket:"))
    assert control not in held.values()


def test_reader_has_none_of_the_users_variables(mock):
    environment = os.environ | {"KEY": "private", "TZ": "Europe/Paris"}
    agent = mock.start("ps", "box", env=environment).stream()
    assert not (mock.reader() / "environ").read_bytes().strip(b"\0")
    agent.sendall(message(AGENT_PROCESS, attr(A_PID, 7)) + message(AGENT_OK))
    assert "1970-01-01T00:00:00Z" in mock.finish(0)[0]


def test_reader_cannot_have_its_stream_send_signals(mock, tmp_path):
    (tmp_path / "folder").mkdir()
    agent = mock.start("cp", tmp_path / "folder", "box:/").stream()
    assert receive(agent)[0] == TREE_FOLDER
    with traced(Process(int(mock.reader().name), "reader")) as reader:
        assert reader.attempt(SYS_FCNTL, 3, fcntl.F_SETOWN, mock.client.pid) == signal.SIGSYS
    assert "Bad system call" in mock.finish(1)[1]


def test_death_of_the_reader_is_reported(mock):
    mock.start("exec", "box", "true").stream()
    os.kill(int(mock.reader().name), signal.SIGKILL)
    assert "Killed" in mock.finish(125)[1]


def test_run_is_one_connection_and_does_not_wait_for_the_destroy(mock):
    kind, body = mock.start("run", "true").answer({"id": "0abc"})
    assert kind == CTL_CREATE and attr(A_TIED, 1) in body
    mock.stream().sendall(STARTED + SUCCESS)
    assert mock.request[0] == CTL_EXEC and b"0abc\0" in mock.request[1]
    mock.finish(0)
    assert mock.control.recv(1) == b""


@pytest.mark.parametrize(
    "lie",
    [
        HEADER.pack(0xFFFFFFFF, AGENT_STDOUT, 0, 0),
        message(9999),
        message(AGENT_EXIT),
        message(AGENT_EXIT, b"ragged"),
        message(AGENT_EXIT, attr(A_STATUS, 256)),
        message(AGENT_EXIT, attr(A_SIGNAL, 128)),
        message(AGENT_ERROR, attr(A_TEXT, TRICKS), attr(A_STATUS, 0)),
    ],
    ids=["huge", "unknown", "no-status", "ragged", "status-256", "signal-128", "error"],
)
def test_nonsense_is_125(mock, lie):
    mock.start("exec", "box", "true").stream().sendall(STARTED + lie)
    out, err = mock.finish(125)
    assert out == "" and err and harmless(err)


@pytest.mark.parametrize("line", ["exec -t box cat", "attach --no-stdin box 7"])
def test_agent_cannot_ask_for_input(mock, line):
    agent = mock.start(*line.split()).stream()
    mock.client.stdin.write(b"private")
    mock.client.stdin.flush()
    agent.sendall(message(AGENT_STARTED, attr(A_STDIN, 1)) + message(AGENT_STDOUT, b"ready\n"))
    mock.client.stdout.readline()
    mock.client.terminate()
    assert receive(agent)[0] == AGENT_SIGNAL
    agent.sendall(SUCCESS)
    mock.finish(0)
    assert agent.recv(1) == b""


def test_input_keeps_to_the_window_and_signals_pass_it(mock):
    with open("/dev/zero") as endless:
        agent = mock.start("exec", "-i", "box", "cat", stdin=endless).stream()
    for grant in STARTED, message(AGENT_CREDIT, attr(A_COUNT, 1 << 63)):
        agent.sendall(grant)
        total = 0
        while total < MIB:
            kind, body = receive(agent)
            assert kind == AGENT_STDIN
            total += len(body)
        assert total == MIB
        mock.client.send_signal(signal.SIGHUP)
        assert receive(agent) == (AGENT_SIGNAL, attr(A_SIGNAL, signal.SIGHUP))


def test_unread_output_holds_up_neither_signals_nor_the_end(mock):
    agent = mock.start("exec", "box", "yes").stream()
    mock.reader()
    flood(agent)
    mock.client.terminate()
    assert receive(agent) == (AGENT_SIGNAL, attr(A_SIGNAL, signal.SIGTERM))
    mock.control.close()
    assert mock.client.wait(DEADLINE) == 125
    assert "lost the connection" in mock.finish(125)[1]


@pytest.mark.parametrize("blocking", [True, False])
def test_callers_descriptors_keep_their_flags(mock, blocking):
    ours, theirs = map(mock.own, socket.socketpair())
    theirs.setblocking(blocking)
    flags = fcntl.fcntl(theirs, fcntl.F_GETFL)
    agent = mock.start("exec", "-i", "box", "yes", stdin=theirs, stdout=theirs).stream()
    agent.sendall(STARTED)
    flood(agent)
    assert fcntl.fcntl(theirs, fcntl.F_GETFL) == flags
    while not select.select([ours], [agent], [], DEADLINE)[1]:
        ours.recv(MIB)
    agent.sendall(message(AGENT_STDOUT, b"!") + SUCCESS)
    while not ours.recv(MIB).endswith(b"!"):
        pass
    assert mock.client.wait(DEADLINE) == 0


def test_closed_output_ends_a_command_that_ignores_sigpipe(mock):
    agent = mock.start("exec", "box", "yes").stream()
    mock.client.stdout.close()
    agent.sendall(STARTED + message(AGENT_STDOUT, b"y\n"))
    for sig in signal.SIGPIPE, signal.SIGKILL:
        assert receive(agent) == (AGENT_SIGNAL, attr(A_SIGNAL, sig))
    assert mock.client.wait(DEADLINE) == 128 + signal.SIGPIPE


def test_unreadable_input_does_not_pass_for_its_end(mock, tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    agent = mock.start("exec", "-i", "box", "cat", stdin=folder).stream()
    os.close(folder)
    agent.sendall(STARTED)
    assert receive(agent) == (AGENT_SIGNAL, attr(A_SIGNAL, signal.SIGKILL))
    agent.sendall(SUCCESS)
    assert "standard input" in mock.finish(125)[1]


def test_quit_leaves_a_deaf_guest(mock):
    mock.start("exec", "box", "true").stream()
    mock.reader()
    mock.client.send_signal(signal.SIGQUIT)
    mock.finish(128 + signal.SIGQUIT)


@pytest.mark.parametrize("last_word", [b"", SUCCESS], ids=["silent", "claims-success"])
def test_the_host_decides_a_timeout(mock, last_word):
    agent = mock.start("exec", "--timeout", "1h", "box", "true").stream()
    mock.end_stream("timed out", attr(A_TIMEOUT, 1))
    agent.sendall(message(AGENT_STDOUT, b"last") + last_word)
    assert mock.finish(124) == ("last", "spacectl: timed out\n")


@pytest.mark.parametrize("killed", [True, False])
def test_the_reason_may_come_after_the_streams_end(mock, killed):
    agent = mock.start("exec", "--timeout", "1ms", "box", "true").stream()
    reader = mock.reader()
    if killed:
        agent.sendall(message(AGENT_EXIT, attr(A_SIGNAL, 9)))
    agent.close()
    wait_for(lambda: "zombie" in (reader / "status").read_text(), "the reader to end")
    mock.end_stream(f"why {TRICKS}", attr(A_TIMEOUT, 1) if killed else b"")
    err = mock.finish(124 if killed else 125)[1]
    assert "why" in err and harmless(err)


@pytest.mark.parametrize("line", ["exec box true", "wait box 7", "ps box", "cp box:/f .", "audit"])
def test_no_command_outlasts_the_daemon(mock, line, tmp_path):
    mock.start(*line.split(), cwd=tmp_path).stream()
    mock.control.close()
    assert "spaced" in mock.finish(125 if line.split()[0] in ("exec", "wait") else 1)[1]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_ps_is_escaped(mock, flags):
    stray = attr(A_ARG, b"\xff\n8 root running\0")
    row = message(AGENT_PROCESS, attr(A_PID, 7), attr(A_USER, TRICKS), attr(A_ARG, TRICKS), stray)
    mock.start("ps", "box", *flags).stream().sendall(row + message(AGENT_OK))
    out = mock.finish(0)[0]
    assert harmless(out) and r"\xff" in out
    assert len(json.loads(out) if flags else out.splitlines()[1:]) == 1


def test_endless_ps_is_refused(mock):
    agent = mock.start("ps", "box").stream()
    with pytest.raises(ConnectionError):
        for _ in range(1000):
            agent.sendall(message(AGENT_PROCESS, attr(A_PID, 7)) * 1000)
    assert "protocol" in mock.finish(1)[1]


@pytest.mark.parametrize("line", ["list", "show box", "--json show box"])
def test_reasons_are_escaped(mock, line):
    sandbox = {"id": "0abc", "reason": f"panic {TRICKS}", "labels": {"k": TRICKS}}
    mock.start(*line.split()).answer([sandbox] if line == "list" else sandbox)
    out = mock.finish(0)[0]
    assert "panic" in out and harmless(out)


@pytest.mark.parametrize("nodes, column", [("aa", "TEMPLATE t t"), ("ab", "NODE a b")])
def test_list_names_nodes_if_they_differ(mock, nodes, column):
    mock.start("list").answer([{"id": "0abc", "template": "t", "node": node} for node in nodes])
    assert [line.split()[3] for line in mock.finish(0)[0].splitlines()] == column.split()


def test_console_is_escaped_and_cut(mock):
    mock.start("logs", "--tail", 2, "box").answer(b"one\r\ntwo\r\n\x1b[2J\0\xff\rthree")
    assert mock.finish(0)[0] == "two\n" + r"\x1b[2J\x00\xff\x0dthree" + "\n"


def test_cp_does_not_follow_the_guests_link(mock, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    mock.start("cp", "box:/out", tmp_path).stream().sendall(
        message(TREE_FOLDER, attr(A_NAME, "outside"))
        + message(TREE_SYMLINK, attr(A_NAME, TRICKS), attr(A_TARGET, str(outside)))
        + message(TREE_FOLDER, attr(A_NAME, TRICKS))
        + message(TREE_FILE, attr(A_NAME, "planted"))
    )
    err = mock.finish(1)[1]
    assert f"{tmp_path}/out/" in err and harmless(err)
    assert list(outside.iterdir()) == []


def test_interrupted_cp_keeps_the_old_file(mock, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (folder / "f").write_text("kept")
    agent = mock.start("cp", "box:/f", folder).stream()
    agent.sendall(message(TREE_FILE, attr(A_NAME, "f")) + message(TREE_DATA, b"half"))
    wait_for(lambda: len(list(folder.iterdir())) == 2, "the copy to begin")
    mock.client.terminate()
    mock.finish(-signal.SIGTERM)
    assert [file.read_text() for file in folder.iterdir()] == ["kept"]


def test_forward_releases_each_stream_and_ends_with_the_sandbox(mock):
    def next_request(sandbox):
        while (request := receive(mock.control))[0] == CTL_SHOW:
            mock.control.sendall(message(CTL_OK, json.dumps(sandbox).encode()))
        return request

    running = {"id": "0abc", "state": "running"}
    mock.start("forward", "box", "0:80").answer(running)
    host, port = mock.client.stdout.readline().decode().split(":")
    for token in 5, 6:
        local = mock.own(socket.create_connection((host, int(port))))
        assert next_request(running)[0] == CTL_CONNECT
        agent = mock.give_stream(token)
        agent.sendall(message(AGENT_OK) + b"greeting")
        agent.shutdown(socket.SHUT_WR)
        assert local.makefile("rb").read() == b"greeting"
        local.sendall(b"after the half-close")
        local.shutdown(socket.SHUT_WR)
        assert agent.makefile("rb").read() == b"after the half-close"
        assert next_request(running) == (CTL_RELEASE, attr(A_TOKEN, token))
    mock.answer({"id": "0abc", "state": "ended", "reason": "its ttl passed"})
    assert "its ttl passed" in mock.finish(1)[1]


def test_status_waits_for_the_socket_and_then_for_full_pools(mock):
    mock.spawn("status", "--wait", "1h")
    wait_for(lambda: "nanosleep" in Path(f"/proc/{mock.client.pid}/wchan").read_text(), "a retry")
    mock.accept(mock.listen())
    for ready, settled in (False, False), (True, False), (True, True):
        mock.answer({"ready": ready, "settled": settled, "vmm": {"accel": "emulate"}})
    assert "no security boundary" in mock.finish(0)[0]


def test_status_does_not_wait_for_a_failed_template(mock):
    template = {"name": "t", "state": "failed", "reason": "setup exited 3"}
    mock.start("status", "--wait", "1h").answer({"templates": [template]})
    assert "setup exited 3" in mock.finish(1)[1]


def test_status_does_not_wait_out_a_refusal(mock):
    receive(mock.start("status", "--wait", "1h").control)
    mock.control.sendall(error(ERROR_DENIED, "you are no client"))
    assert "no client" in mock.finish(1)[1]


@pytest.mark.parametrize(
    "code, advice",
    [(ERROR_MUST_BOOT, "; spacectl resume boots it from its disk"), (ERROR_WRONG_STATE, "")],
)
def test_advice_to_boot_follows_from_the_code(mock, code, advice):
    receive(mock.start("pause", "box").control)
    mock.control.sendall(error(code, "it has failed"))
    assert mock.finish(1)[1] == f"spacectl: it has failed{advice}\n"


def test_an_error_without_a_code_is_not_understood(mock):
    receive(mock.start("pause", "box").control)
    mock.control.sendall(message(CTL_ERROR, b"no"))
    assert "cannot understand the answer" in mock.finish(1)[1]


def test_check_follows_the_command_and_keeps_out_of_its_output(mock):
    assert (
        mock.start("exec", "--check", "make test", "box", "true").answer({})[0] == CTL_REWIND_BEGIN
    )
    mock.stream().sendall(STARTED + message(AGENT_STDOUT, b"data") + SUCCESS)
    assert receive(mock.control) == (CTL_RELEASE, attr(A_TOKEN, 1))
    failure = message(AGENT_EXIT, attr(A_STATUS, 3))
    mock.stream().sendall(STARTED + message(AGENT_STDOUT, b"noise\n") + failure)
    assert attr(A_ARG, "make test") in mock.request[1]
    mock.deny_nothing()
    assert receive(mock.control)[0] == CTL_RELEASE
    reason = "the check exited with status 3"
    assert mock.answer({"rewound": True}) == (CTL_REWIND_END, attr(A_TEXT, reason))
    assert mock.finish(1) == ("data", f"noise\nspacectl: rewound, since {reason}\n")


@pytest.mark.parametrize(
    "status, rewound, ours", [(0, False, 0), (3, True, 3), (0, True, 125), (3, False, 125)]
)
def test_status_stands_only_if_the_rewind_agrees_with_it(mock, status, rewound, ours):
    mock.start("exec", "--rewind", "box", "true").answer({})
    mock.stream().sendall(STARTED + message(AGENT_EXIT, attr(A_STATUS, status)))
    if status:
        mock.deny_nothing()
    kind, body = mock.answer({"rewound": rewound})
    assert kind == CTL_REWIND_END and bool(body) == bool(status)
    assert ("rewound" in mock.finish(ours)[1]) == (ours != 0)


def test_failed_rewind_is_reported(mock):
    mock.start("exec", "--rewind", "box", "false").answer({})
    mock.stream().sendall(STARTED + message(AGENT_EXIT, attr(A_STATUS, 1)))
    mock.deny_nothing()
    receive(mock.control)
    mock.control.sendall(error(ERROR_NO_ROOM, "no room"))
    assert "status 1, but the rewind is not confirmed: no room" in mock.finish(125)[1]


def test_snapshots_are_drawn_as_a_tree(mock):
    parents = {"a": "gone", "b": "a", "x": None, "c": "a", "d": "b"}
    mock.start("snapshots").answer([{"id": k, "parent": v} for k, v in parents.items()])
    rows = mock.finish(0)[0].splitlines()[1:]
    assert [row[:5].rstrip() for row in rows] == ["a", "`-b", "  `-d", "`-c", "x"]


def test_long_descent_stays_on_the_screen(mock):
    mock.start("snapshots").answer([{"id": f"{n + 1}", "parent": f"{n}"} for n in range(5000)])
    rows = mock.finish(0)[0].splitlines()
    assert len(rows) == 5001 and max(map(len, rows)) < 80


def test_groups_are_replaced_and_printed(mock):
    kind, body = mock.start("groups", "box", "a", "b").answer({"groups": ["a", "b"]})
    assert kind == CTL_GROUPS and attr(A_GROUP, "a") + attr(A_GROUP, "b") in body
    assert mock.finish(0)[0] == "a\nb\n"


@pytest.mark.parametrize("verdict, status", [("allow", 0), ("deny", 1)])
def test_policy_exits_with_its_verdict(mock, verdict, status):
    mock.start("policy", "-g", "a", "--group", "b", "GET", "https://a.example/")
    _, body = mock.answer({"verdict": verdict, "rule": "a:1", "credential": None})
    assert attr(A_GROUP, "a") + attr(A_GROUP, "b") in body
    assert mock.finish(status)[0] == f"{verdict}\nrule:  a:1\n"


def test_mcp_shows_progress_until_a_call_is_answered_or_cancelled(mock):
    def send(method, params, **id):
        line = {"jsonrpc": "2.0", "method": method, "params": params, **id}
        os.write(mock.client.stdin.fileno(), json.dumps(line).encode() + b"\n")

    def call(id, name, **arguments):
        meta = {"progressToken": f"for {id}"}
        send("tools/call", {"name": name, "arguments": arguments, "_meta": meta}, id=id)

    def hear():
        assert select.select([mock.client.stdout], [], [], DEADLINE)[0], "it is silent"
        return json.loads(mock.client.stdout.readline())

    def hear_answer():
        while "method" in (heard := hear()):
            pass
        return heard

    listener = mock.listen()
    mock.spawn("mcp", "box", bufsize=0)
    mock.accept(listener)
    mock.answer({"id": "box"})
    # The daemon never answers the runners of these two.
    call(1, "run", command="true")
    call(2, "run", command="true")
    call(2, "snapshot")
    assert hear_answer()["error"]["code"] == -32600, "the id is in use"
    send("notifications/cancelled", {"requestId": 1})
    call(3, "snapshot")
    mock.answer({"id": "quick"})
    assert hear_answer()["id"] == 3

    call(4, "snapshot")
    notes = []
    while not (tokens := {note["progressToken"] for note in notes}) >= {"for 2", "for 4"}:
        notes.append(hear()["params"])
    assert tokens == {"for 2", "for 4"}
    mock.answer({"id": "slow"})
    assert hear_answer()["id"] == 4
    note = hear()["params"]
    assert note["progressToken"] == "for 2"
    assert note["progress"] > max(n["progress"] for n in notes if n["progressToken"] == "for 2")
