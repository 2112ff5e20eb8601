"""A sandbox's life: create, list, show, set, pause, console and destroy."""

import json
import re
import time
from datetime import datetime

import pytest

from harness import DEADLINE, GIB, MIB, SPACECTL, run, wait_for

pytestmark = pytest.mark.sanitized


def ids(daemon, *options):
    return {sandbox["id"] for sandbox in daemon.json("list", *options)}


def seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp()


def test_create_show_and_list(daemon):
    before = time.time()
    sandbox = daemon.create("--name", "web", "--label", "team=a b", "--label", "x=1=2")
    assert re.fullmatch(r"[0-9][0-9a-z]{11}", sandbox.id)
    shown = sandbox.show()
    expected = {
        "id": sandbox.id,
        "name": "web",
        "state": "running",
        "reason": None,
        "template": "default",
        "groups": [],
        "labels": {"team": "a b", "x": "1=2"},
        "node": daemon.status()["node"],
        "client": "root",
        "expires": None,
        "ended": None,
        "cpus": 1,
        "memory": 256 * MIB,
        "disk": 8 * GIB,
    }
    assert {key: shown[key] for key in expected} == expected
    assert before - 1 <= seconds(shown["created"]) <= time.time()
    (listed,) = daemon.json("list")
    assert listed.keys() == shown.keys() and listed["id"] == sandbox.id
    for command in ["list"], ["show", "web"]:
        assert {sandbox.id, "web", "running"} <= set(daemon.ctl(*command).stdout.split())


def test_docker_aliases_and_json_after_the_command(daemon, sandbox):
    assert json.loads(daemon.ctl("ls", "--json").stdout)[0]["id"] == sandbox.id
    assert sandbox.id in daemon.ctl("inspect", sandbox).stdout
    sandbox.sh("echo on-the-console >/dev/console")
    wait_for(lambda: "on-the-console" in daemon.ctl("logs", sandbox).stdout, "the console")
    daemon.ctl("rm", sandbox)
    assert ids(daemon) == set()


def test_socket_from_the_environment(daemon, sandbox, monkeypatch):
    monkeypatch.setenv("SPACED_SOCKET", str(daemon.socket))
    assert sandbox.id in run([SPACECTL, "list"]).stdout


def test_names(daemon):
    first = daemon.create("--name", "one")
    assert daemon.ctl("exec", "one", "--", "hostname").stdout == "one\n"
    assert "one" in daemon.ctl("create", "--name", "one", status=1).stderr
    for bad in "1st", "a b", "a/b", "", "n" * 300:
        assert daemon.ctl("create", "--name", bad, status=None).returncode in (1, 2)
    daemon.ctl("show", "on", status=1)
    first.destroy()
    second = daemon.create("--name", "one")
    assert daemon.json("show", "one")["id"] == second.id != first.id


def test_only_one_of_two_racing_creates_gets_the_name(daemon):
    clients = [daemon.spawn("create", "--template", "work", "--name", "race") for _ in range(2)]
    assert sorted(client.wait(DEADLINE) for client in clients) == [0, 1]


def test_id_prefixes(daemon):
    # Ids begin with a digit, so two of any eleven share their first.
    by_digit = {}
    while (second := daemon.create()).id[0] not in by_digit:
        by_digit[second.id[0]] = second
    first = by_digit[second.id[0]]
    assert daemon.json("show", first.id[:8])["id"] == first.id
    assert "ambiguous" in daemon.ctl("destroy", first.id[0], status=1).stderr
    assert daemon.ctl("destroy", "", status=None).returncode != 0
    assert {first.id, second.id} <= ids(daemon)


def test_labels_select_and_destroy(daemon):
    both = daemon.create("--label", "job=7", "--label", "tier=a")
    one = daemon.create("--label", "job=7")
    other = daemon.create("--label", "job=70")
    assert ids(daemon, "--label", "job=7") == {both.id, one.id}
    assert ids(daemon, "--label", "job=7", "--label", "tier=a") == {both.id}
    assert ids(daemon, "--label", "job=%") == set()
    daemon.ctl("destroy", "--label", "job=7")
    assert ids(daemon) == {other.id}


def test_labels_stay_text(daemon):
    value = '\'); DROP TABLE sandboxes; -- "é" %s %n'
    sandbox = daemon.create("--label", f"note={value}")
    assert sandbox.show()["labels"] == {"note": value}
    assert ids(daemon, "--label", f"note={value}") == {sandbox.id}


def test_set(daemon):
    sandbox = daemon.create("--name", "old", "--label", "a=1", "--label", "b=2", "--label", "c=3")
    daemon.create("--name", "taken")
    daemon.ctl("set", "old", "--name", "new", "--label", "a=9", "--label", "b=", "--ttl", "1h")
    shown = daemon.json("show", "new")
    assert (shown["id"], shown["labels"]) == (sandbox.id, {"a": "9", "c": "3"})
    assert abs(seconds(shown["expires"]) - time.time() - 3600) < DEADLINE
    daemon.ctl("set", "new", "--name", "taken", "--label", "a=0", status=1)
    daemon.ctl("set", "new", "--ttl", "0")
    shown = sandbox.show()
    assert (shown["name"], shown["labels"]["a"], shown["expires"]) == ("new", "9", None)


def test_ttl_destroys_running_and_paused_alike(daemon):
    spared, busy, paused = daemon.create("--ttl", "1h"), daemon.create(), daemon.create()
    client, vmm = busy.spawn("sleep 1000"), busy.process("vmm")
    daemon.ctl("pause", paused)
    for sandbox in busy, paused:
        daemon.ctl("set", sandbox, "--ttl", "1s")
    start = time.time()
    brief = daemon.create("--ttl", "2s")
    for sandbox in busy, paused, brief:
        assert "ttl" in sandbox.wait_state("ended")["reason"]
    assert seconds(brief.show()["ended"]) >= int(start) + 2
    assert client.wait(DEADLINE) == 125 and b"ttl" in client.stderr.read()
    wait_for(lambda: not vmm.alive(), "the VMM to end")
    assert spared.works()


def test_destroy_keeps_the_record_and_the_console(daemon, sandbox):
    other, vmm = daemon.create(), sandbox.process("vmm")
    sandbox.sh("echo last-words >/dev/console")
    wait_for(lambda: "last-words" in daemon.ctl("console", sandbox).stdout, "the console")
    assert "absent" in daemon.ctl("destroy", sandbox, "absent", other, status=1).stderr
    assert not vmm.alive()
    assert ids(daemon) == set() and {sandbox.id, other.id} <= ids(daemon, "--all")
    shown = sandbox.show()
    assert shown["state"] == "ended" and "destroy" in shown["reason"] and shown["ended"]
    assert "last-words" in daemon.ctl("console", sandbox).stdout
    assert "destroy" in sandbox.exec("true", status=125).stderr


@pytest.mark.once
def test_restoring_puts_no_complaint_on_the_console(daemon, sandbox):
    assert "qemu" not in daemon.ctl("console", sandbox).stdout


def test_pause_stops_the_guest_and_resume_goes_on(daemon, sandbox):
    client = sandbox.spawn("read line; echo $line", flags=["-i"])
    spinner = sandbox.detach("while :; do :; done")
    daemon.ctl("pause", sandbox)
    assert sandbox.show()["state"] == "paused"
    assert "resume" in sandbox.exec("true", status=125).stderr

    vmm = sandbox.process("vmm")
    before = vmm.cpu_seconds()
    time.sleep(3)  # What is measured: the guest should miss these seconds.
    assert vmm.cpu_seconds() - before < 0.3

    daemon.ctl("resume", sandbox)
    assert sandbox.show()["state"] == "running"
    assert client.communicate(b"again\n", DEADLINE)[0] == b"again\n"
    daemon.ctl("kill", sandbox, spinner)
    assert_clock_is_right(sandbox)


@pytest.mark.parametrize("prompt", ["reload", pytest.param(None, marks=pytest.mark.slow)])
def test_a_clock_that_goes_wrong_is_put_right(daemon, prompt):
    """A guest's clock stands still while its host sleeps, and drifts either way."""
    sandboxes = {daemon.create(): error for error in ("1 hour ago", "1 hour")}
    for sandbox, error in sandboxes.items():
        sandbox.exec("date", "-s", error)
    if prompt:
        daemon.ctl(prompt)
    for sandbox in sandboxes:
        wait_for(lambda s=sandbox: abs(int(s.sh("date +%s")) - time.time()) < 60, "the right time")


def assert_clock_is_right(sandbox):
    before = time.time()
    assert before - 1.5 < float(sandbox.sh("date +%s.%N")) < time.time() + 1.5


@pytest.mark.once
def test_clones_are_distinct(daemon):
    clones = [daemon.create(), daemon.create(), daemon.create("--name", "third")]
    for source in "od -An -N16 -tx8 /dev/urandom", "cat /proc/sys/kernel/random/uuid":
        assert len({clone.sh(source) for clone in clones}) == len(clones)
    assert [clone.sh("hostname") for clone in clones] == [clones[0].id, clones[1].id, "third"]
    for clone in clones:
        assert_clock_is_right(clone)


@pytest.mark.once
def test_clones_share_no_files(daemon, sandbox):
    sandbox.sh("echo mine >/root/file; rm /usr/bin/git; sync")
    daemon.create().sh("test ! -e /root/file && test -e /usr/bin/git")


@pytest.mark.once
def test_guests_kernel_avoids_the_instruction_that_emulation_gets_wrong(daemon, sandbox):
    emulated = daemon.status()["vmm"]["accel"] == "emulate"
    assert ("cx16" in sandbox.sh("grep flags /proc/cpuinfo").split()) != emulated


def test_every_option_of_create_reaches_the_engine(daemon):
    refused = daemon.ctl("create", "--from", "absent", "--cold", "--idle", "1h", status=1)
    assert "no such snapshot: absent" in refused.stderr


def test_saved_sandbox_resumes_after_a_snapshot(daemon, sandbox):
    daemon.ctl("pause", "--disk", sandbox)
    daemon.ctl("snapshot", sandbox)
    daemon.ctl("resume", sandbox)
    assert sandbox.works()
