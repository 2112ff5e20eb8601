"""How a command ends: its children's output, its children, its timeout and its memory."""

import signal

import pytest

from harness import DEADLINE, Sandbox, wait_for
from mcp_client import Server

# The agent does all of this, and is never built with sanitizers.
pytestmark = pytest.mark.once

# Each kind of child that a signal to the command or to its process group would miss.
FAMILY = """
    (setsid sleep 4001 >/dev/null 2>&1 &)
    setsid sleep 4001 &
    (trap '' INT PIPE; exec sleep 4001) &
    until [ $(cat /proc/[0-9]*/comm 2>/dev/null | grep -cx sleep) -ge 3 ]; do :; done
"""

# Takes all of the workload's memory but argv[1] MiB, beside a file that is far larger than that.
SQUEEZE = """
import mmap, sys, time

def read(name):
    with open("/sys/fs/cgroup/workload/memory." + name) as file:
        return file.read()

def stat(name):
    return int(dict(map(str.split, read("stat").splitlines()))[name])

def room():
    return int(read("max")) - int(read("current")) + stat("active_file") + stat("inactive_file")

big = open("/big", "rb", 0)
held = []
while (spare := room() - (int(sys.argv[1]) << 20)) > 1 << 18:
    held.append(b"x" * (spare // 2))
"""
# Cached pages that another cgroup paid for would be safe from the workload's limit.
BIG_FILE = "dd if=/dev/zero of=/big bs=1M count=16 oflag=direct; echo 1 >/proc/sys/vm/drop_caches"


@pytest.fixture(scope="module")
def own_daemon(module_daemon):
    small = {"memory": "128M", "pool": 0}
    return module_daemon(templates={"default": {"memory": "256M", "pool": 0}, "small": small})


@pytest.fixture(scope="module")
def shared(own_daemon):
    return own_daemon.create()


@pytest.fixture
def box(shared):
    yield shared
    shared.daemon.end_clients()
    shared.sh("kill -9 -1", status=None)


def bash(box: Sandbox, script, **options):
    return box.exec("bash", "-c", script, **options)


def sleepers(box: Sandbox):
    return box.sh("cat /proc/[0-9]*/cmdline", status=None).count("sleep\0004001")


def test_output_through_tee_arrives(box):
    script = "exec > >(tee /tmp/job.log) 2>&1; echo starting; echo failed; exit 3"
    for _ in range(5):
        done = bash(box, script, status=3)
        assert (done.stdout, done.stderr) == ("starting\nfailed\n", "")


def test_output_of_a_slow_filter_arrives(box):
    done = bash(box, "exec 2> >(sleep 1; tac >&2); seq 3 >&2")
    assert done.stderr == "3\n2\n1\n"


@pytest.mark.slow
def test_output_of_a_filter_waits_for_a_slow_client(box):
    # The filter multiplies its input past all that pipes and sockets hold.
    script = "exec > >(read n; sleep 0.2; head -c $n /dev/zero); echo 20000000"
    client = box.daemon.spawn("exec", box, "--", "bash", "-c", script)
    assert client.stdout.read(1) == b"\0"
    box.sh("sleep 3.5")
    assert len(client.stdout.read()) == 20_000_000 - 1


def test_server_that_keeps_writing_does_not_hold_the_command(box):
    script = "while echo tick; do sleep 0.1; [ -e /tmp/late ] && echo late && exit; done &"
    done = box.exec("sh", "-c", script)
    assert "tick" in done.stdout and "may write more" in done.stderr
    pid = box.daemon.json("ps", box)[-1]["pid"]
    box.sh("touch /tmp/late")
    wait_for(lambda: "late" in box.daemon.ctl("attach", box, pid).stdout, "its later output")


def test_command_that_exits_by_itself_leaves_its_servers(box):
    done = box.exec("sh", "-c", FAMILY, flags=["--timeout", "1h"])
    assert done.stderr == "" and sleepers(box) == 3
    # Nor are they taken for the children of a later command.
    pid = box.detach("exec sleep 1000")
    box.daemon.ctl("kill", "-9", box, pid)
    box.daemon.ctl("wait", box, pid, status=137)
    assert sleepers(box) == 3


@pytest.mark.parametrize("route", ["kill", "kill -9", "kill -USR1", "interrupt", "closed output"])
def test_all_that_a_command_started_ends_with_it(box, route):
    client = box.spawn(f"{FAMILY} echo $$; while sleep 0.1; do echo; done")
    pid = int(client.stdout.readline())
    assert sleepers(box) == 3
    if route == "interrupt":
        client.send_signal(signal.SIGINT)
    elif route == "closed output":
        client.stdout.close()
    else:
        box.daemon.ctl(*route.split(), box, pid)
    assert box.daemon.ctl("wait", box, pid, status=None).returncode > 128
    assert sleepers(box) == 0


def test_children_may_tidy_up_but_not_stay(box):
    tidy = "trap 'echo tidied; exit' TERM; touch /tmp/tidy; while :; do sleep 0.1; done"
    stubborn = "trap '' TERM; touch /tmp/stubborn; exec sleep 4001"
    ready = "until [ -e /tmp/tidy -a -e /tmp/stubborn ]; do :; done"
    client = box.spawn(f"({tidy}) & ({stubborn}) & {ready}; trap 'exit 9' TERM; echo $$; wait")
    box.daemon.ctl("kill", box, int(client.stdout.readline()))
    assert client.communicate(timeout=DEADLINE)[0] == b"tidied\n"
    assert (client.returncode, sleepers(box)) == (9, 0)


def test_timeout_ends_all_that_a_command_started(box):
    script = "setsid sh -c 'echo started; exec sleep 4001' & wait"
    assert box.sh(script, flags=["--timeout", "3s"], status=124) == "started"
    assert sleepers(box) == 0


def test_mcp_ends_all_that_a_command_started_when_its_client_goes(box):
    server = Server(box.daemon, box)
    server.start("run", command=f"{FAMILY} wait")
    wait_for(lambda: sleepers(box) == 3, "the children to start")
    server.process.kill()
    wait_for(lambda: sleepers(box) == 0, "the children to end")


def test_timeout_outlasts_a_save(box):
    pid = box.exec("sleep", "1000", flags=["-d", "--timeout", "3s"]).stdout.strip()
    box.daemon.ctl("pause", "--disk", box)
    box.daemon.ctl("resume", box)
    box.daemon.ctl("wait", box, pid, status=137)


@pytest.mark.parametrize("template", ["default", "small"])
def test_full_memory_file_systems_can_be_emptied(own_daemon, template):
    sandbox = own_daemon.create("--template", template)
    total, shm = sandbox.sh(
        "awk '/MemTotal/ {print $2}' /proc/meminfo; df --output=size /dev/shm | tail -1"
    ).split()
    assert abs(int(shm) - int(total) / 2) <= 4
    for folder in "/dev/shm", "/run", "/dev":
        done = sandbox.exec("dd", "if=/dev/zero", f"of={folder}/fill", "bs=64k", status=1)
        assert "No space left" in done.stderr
    sandbox.exec("rm", "/dev/shm/fill", "/run/fill", "/dev/fill")
    sandbox.destroy()


def test_lack_of_memory_is_named(own_daemon):
    sandbox = own_daemon.create("--template", "small")
    bystander = sandbox.spawn("read line; kill -9 $$", flags=["-i"])
    assert "out of memory: the command" in sandbox.exec("tail", "/dev/zero", status=137).stderr
    assert [row["out_of_memory"] for row in own_daemon.json("ps", sandbox)] == [True, False]
    assert sandbox.exec("sh", "-c", "kill -9 $$", status=137).stderr == ""
    assert bystander.communicate(b"\n", DEADLINE) == (b"", b"")
    # A pipeline's status hides that its output was cut short.
    answer = Server(own_daemon, sandbox).run("tail /dev/zero | cat")
    assert "out of memory: a process that the command started" in answer
    sandbox.destroy()


@pytest.mark.slow
def test_hog_that_thrashes_is_killed(own_daemon):
    """The kernel can always evict a mapped page here, so by itself it would never kill."""
    sandbox = own_daemon.create("--template", "small")
    sandbox.sh(BIG_FILE)
    bystander = sandbox.spawn("read line", flags=["-i"])
    hog = """
pages, at = mmap.mmap(big.fileno(), 0, prot=mmap.PROT_READ), 0
while True:
    at = (at + 1237 * 4096) % len(pages)
    pages[at]
"""
    flags = ["--timeout", DEADLINE // 2]
    ended = sandbox.exec("python3", "-c", SQUEEZE + hog, 4, flags=flags, status=137)
    assert "out of memory: the command" in ended.stderr
    assert "the workload is thrashing" in own_daemon.ctl("console", sandbox).stdout
    bystander.communicate(b"\n", DEADLINE)
    assert bystander.returncode == 0
    sandbox.destroy()


@pytest.mark.slow
def test_streaming_with_little_memory_is_not_killed(own_daemon):
    sandbox = own_daemon.create("--template", "small")
    sandbox.sh(BIG_FILE)
    # Long enough for the agent to judge twice.
    reader = """
until, before = time.monotonic() + 12, stat("workingset_refault_file")
while time.monotonic() < until or stat("workingset_refault_file") - before < 8192:
    if not big.read(65536):
        big.seek(0)
"""
    sandbox.exec("python3", "-c", SQUEEZE + reader, 5)
    # The agent stops watching, and sleeps for longer than it took between two looks.
    switches = "grep ^voluntary /proc/1/status"
    asleep = f'sleep 1; a=$({switches}); sleep 6; [ "$a" = "$({switches})" ]'
    wait_for(lambda: sandbox.exec("sh", "-c", asleep, status=None).returncode == 0, "no timer")
    sandbox.destroy()
