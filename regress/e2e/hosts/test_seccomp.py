"""A process that lacks a system call is named, with the call, wherever a user looks."""

import contextlib
import json
import shutil
import signal
import struct

import pytest

import confinement
import harness
from api_fixtures import Answer, Api, frame
from harness import BUILD, DRIVER, Sandbox, run, wait_for
from ptrace import traced
from twin import number

pytestmark = pytest.mark.once

# What is said when the kernel has logged more than ten kills in five seconds.
UNLOGGED = "may be in dmesg"


@pytest.fixture
def take_out(tmp_path, monkeypatch):
    """Tests then run a copy of the build, in which a program's lists lack a call."""
    for folder in "bin", "sbin", "libexec":
        shutil.copytree(BUILD / folder, tmp_path / folder)
    monkeypatch.setattr(harness, "SPACED", tmp_path / "sbin/spaced")
    monkeypatch.setattr(harness, "SPACECTL", tmp_path / "bin/spacectl")

    def rule(call):
        """The struct syscall_rule of ALLOW(call)."""
        return struct.pack("<2i24x", 1, number(call))

    def patch(name, call):
        path = (
            harness.SPACECTL if name == "spacectl" else tmp_path / f"libexec/spaced/spaced-{name}"
        )
        program = path.read_bytes()
        assert rule(call) in program
        path.write_bytes(program.replace(rule(call), rule("getpid")))

    return patch


def says(process, call, attempt):
    """Makes the attempt again for as long as the kernel's log is too busy to take the kill."""
    (text,) = wait_for(lambda: UNLOGGED not in (text := attempt()) and [text], "a logged kill")
    assert f"{process} died: Bad system call: {call}," in text
    return text


def diagnosis(socket, check=None):
    done = run([harness.SPACECTL, "-s", socket, "--json", "doctor"], status=1)
    checks = json.loads(done.stdout)["checks"]
    return "\n".join(
        c["detail"] for c in checks if c["result"] == "fail" and check in (None, c["name"])
    )


def test_doctor_starts_every_kind_of_process_and_the_vmm(tmp_path):
    done = run([harness.SPACECTL, "-s", tmp_path / "absent", "--json", "doctor"], status=None)
    results = {(c["name"], c["result"]) for c in json.loads(done.stdout)["checks"]}
    assert {r for r in results if r[0] in ("processes", "jail")} == {
        ("processes", "ok"),
        ("jail", "ok"),
    }, done.stdout


def test_doctor_finds_what_only_work_needs_with_no_daemon(take_out, tmp_path):
    lacks = {"uplink": "connect", "cluster": "connect", "courier": "connect", "engine": "pwrite64"}
    for role, call in lacks.items():
        take_out(role, call)
    text = says("uplink", "connect", lambda: diagnosis(tmp_path / "absent", "processes"))
    assert len(text.splitlines()) == len(lacks)
    for role, call in lacks.items():
        assert f"{role} died: Bad system call: {call}," in text


def failing(new_daemon, *command):
    """What the command prints, doctor says and a new daemon logs."""
    daemon = new_daemon(start=False)
    daemon.launch()
    wait_for(lambda: "died: " in daemon.log() or daemon.socket.exists(), "the daemon to start")
    error = daemon.ctl(*command, status=1).stderr
    found = [error, diagnosis(daemon.socket)]
    daemon.stop()
    return [*found, daemon.log()]


@pytest.mark.parametrize(
    "program, call, process",
    [
        ("control", "accept4", "control"),
        ("engine", "pwrite64", "engine"),
        ("monitor", "connect", "monitor"),
        ("vmmd", "timerfd_create" if DRIVER == "firecracker" else "signalfd4", "VMM"),
    ],
)
def test_the_error_the_log_and_doctor_name_the_call(take_out, new_daemon, program, call, process):
    take_out(program, call)

    def attempt():
        texts = failing(new_daemon, "create")
        return UNLOGGED not in "".join(texts) and texts

    for text in wait_for(attempt, "logged kills"):
        assert f"{process} died: Bad system call: {call}," in text


@pytest.mark.slow
def test_no_client_waits_for_a_control_that_cannot_accept(take_out, new_daemon):
    """Once the daemon has been ready, it starts such a control again and again."""
    take_out("control", "accept4")
    (daemon := new_daemon(start=False)).launch()
    wait_for(lambda: "template default is ready" in daemon.log(), "the daemon to start")
    assert "control died: Bad system call" in daemon.ctl("list", status=1).stderr


@pytest.mark.slow
def test_a_running_sandboxs_user_is_told(take_out, new_daemon, tmp_path):
    take_out("uplink", "connect")
    take_out("spacectl", "getdents64")
    daemon = new_daemon(groups={"out": [{"host": "origin.example.test"}]})
    sandbox = daemon.create("--group", "out")

    def fetch():
        done = sandbox.exec("curl", "-s", "https://origin.example.test/", status=None)
        assert done.returncode != 0
        return done.stderr

    says("uplink", "connect", fetch)
    says("uplink", "connect", lambda: diagnosis(daemon.socket, "killed"))
    copy = "cp", tmp_path / "bin", f"{sandbox}:/copy"
    says("reads from the sandbox", "getdents64", lambda: daemon.ctl(*copy, status=1).stderr)
    assert sandbox.works()

    # Each saver is started anew from its file.
    take_out("saver", "fsync")
    says("saver", "fsync", lambda: daemon.ctl("snapshot", sandbox, status=1).stderr)
    assert sandbox.works()


@pytest.mark.slow
def test_a_client_of_the_api_is_told(take_out, new_daemon):
    api = Api(daemon := new_daemon(start=False))
    guest = api.create()

    def run_until_killed():
        """Here the stream breaks off before vmmd knows why."""
        with contextlib.closing(api.connect()) as connection:
            request = frame({"process": {"cmd": "sleep", "args": ["inf"]}})
            headers = guest.headers | {"Content-Type": "application/connect+json"}
            connection.request("POST", "/process.Process/Start", request, headers)
            response = connection.getresponse()
            with traced(Sandbox(daemon, guest.id).process("bridge")) as tracee:
                assert tracee.attempt(*confinement.SYS_TCP_SOCKET) is signal.SIGSYS
            started, last = Answer(response.status, response.headers, response.read()).frames
        assert "start" in started["event"] and last["error"]["code"] == "unavailable"
        return last["error"]["message"]

    def stat():
        answer = guest.call("POST", "/filesystem.Filesystem/Stat", {"path": "/"})
        assert answer.status == 502
        return answer.json["message"]

    lost = "the connection to the sandbox was lost; "
    assert says("bridge", "socket", run_until_killed).startswith(lost)

    # Each bridge is started anew from its file.
    take_out("bridge", "recvmsg")
    assert says("bridge", "recvmsg", stat).startswith(lost)
