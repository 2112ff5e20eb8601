"""What a restored guest has anew, what it keeps, and what is cut off."""

import json
import socket
import time

import pytest

from harness import DEADLINE, DRIVER
from snapshot_tools import branch, mark, marked, snapshot

pytestmark = pytest.mark.once

GENERATION = "/run/spaced/generation"

# Draws random bytes all the time, so that clones that were not reseeded would
# draw the same ones.  Reports what it saw from the moment it had another name.
WITNESS = f"""
import json, os, time
def look():
    name = os.uname().nodename
    with open({GENERATION!r}) as file:
        return dict(name=name, random=os.urandom(8).hex(), time=time.time(), generation=file.read())
first, turns = look(), 0
open("/up", "w")
while (seen := look())["name"] == first["name"]:
    turns += 1
    time.sleep(0.001)
draws = [seen["random"], *(os.urandom(8).hex() for _ in range(500))]
print(json.dumps(seen | dict(turns=turns, draws=draws, former=first["generation"])))
"""

# Keeps the drive busy, and checks each block against memory before replacing it.
WRITER = """
import mmap, os
BLOCKS, SIZE = 64, 65536
fd = os.open("/ring", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
block, turn = mmap.mmap(-1, SIZE), 0
while True:
    at = turn % BLOCKS * SIZE
    if turn >= BLOCKS:
        os.preadv(fd, [block], at)
        assert block[:] == (turn - BLOCKS).to_bytes(8) * (SIZE // 8), turn
    block[:] = turn.to_bytes(8) * (SIZE // 8)
    os.pwrite(fd, block, at)
    turn += 1
    if turn % BLOCKS == 0:
        with open("/run/laps", "a") as laps:
            print(file=laps)
"""

SERVER = """
import socket
listener, count = socket.create_server(("127.0.0.1", 80)), 0
print("listening", flush=True)
open("/up", "w")
while True:
    connection, count = listener.accept()[0], count + 1
    connection.send(b"%d" % count)
    connection.recv(1)
"""


def start(sandbox, script, sign="/up"):
    pid = int(sandbox.exec("python3", "-Sc", script, flags=["-d"]).stdout)
    sandbox.sh(f"until [ -e {sign} ]; do kill -0 {pid} || exit; sleep 0.1; done")
    return pid


@pytest.fixture(scope="module")
def clones(shared_daemon):
    """What a process saw in each of three clones, and when that clone was asked for."""
    source = shared_daemon.create()
    pid = start(source, WITNESS)
    taken = snapshot(source)
    source_id = source.sh("cat /etc/machine-id")
    time.sleep(2)
    reports = []
    for _ in range(3):
        asked = time.time()
        clone = shared_daemon.create("--from", taken)
        report = json.loads(shared_daemon.ctl("attach", clone, pid).stdout)
        own_id, machine = clone.sh("echo $SPACED_SANDBOX; cat /etc/machine-id").split()
        assert own_id == clone.id and machine != source_id
        reports.append(report | {"id": clone.id, "machine": machine})
        reports[-1] |= {"asked": asked, "answered": time.time()}
    shared_daemon.destroy_sandboxes()
    return reports


def test_no_process_runs_before_its_clone_is_claimed(clones):
    assert len({clone["turns"] for clone in clones}) == 1


def test_clones_draw_different_random_bytes(clones):
    draws = [draw for clone in clones for draw in clone["draws"]]
    assert len(set(draws)) == len(draws)


def test_clones_have_generations_of_their_own(clones):
    assert len({clones[0]["former"], *(clone["generation"] for clone in clones)}) == 4


def test_clones_have_identities_of_their_own(clones):
    assert [clone["name"] for clone in clones] == [clone["id"] for clone in clones]
    assert len({clone["machine"] for clone in clones}) == 3


def test_the_clock_is_set_before_a_process_reads_it(clones):
    for clone in clones:
        assert clone["asked"] - 0.5 < clone["time"] < clone["answered"] + 0.5


def test_rollback_keeps_the_identity_but_not_the_generation(daemon, sandbox):
    script = f"hostname; cat /etc/machine-id {GENERATION}"
    snapshot(sandbox)
    seen = [sandbox.sh(script).split()]
    for _ in range(2):
        daemon.ctl("rollback", sandbox)
        seen.append(sandbox.sh(script).split())
    assert [len(set(values)) for values in zip(*seen, strict=True)] == [1, 1, 3]


@pytest.mark.parametrize("seconds", [2, pytest.param(70, marks=pytest.mark.slow)])
def test_a_pause_stops_the_monotonic_clock_and_not_the_wall_clock(daemon, seconds):
    def clocks(sandbox):
        before = time.time()
        uptime, _, wall = map(float, sandbox.sh("cat /proc/uptime; date +%s.%N").split())
        assert before - 0.5 < wall < time.time() + 0.5
        return before, uptime

    began = {}
    for flags in [], ["--disk"]:
        sandbox = daemon.create()
        began[sandbox] = clocks(sandbox)
        daemon.ctl("pause", *flags, sandbox)
    time.sleep(seconds)
    for sandbox, (wall, uptime) in began.items():
        # Firecracker has no way to stop the clock of a guest that stays in memory.
        runs_on = DRIVER == "firecracker" and sandbox.show()["state"] == "paused"
        daemon.ctl("resume", sandbox)
        counted = clocks(sandbox)[1] - uptime
        assert counted > seconds if runs_on else 0 < counted < time.time() - wall - seconds + 0.1
        assert not sandbox.sh("dmesg | grep -iE 'lockup|rcu.*stall|hung_task|unstable' || true")


@pytest.mark.slow
def test_disk_and_memory_are_of_one_moment(daemon, sandbox):
    def goes_round_twice(member):
        member.sh(
            f": >/run/laps; until [ $(wc -l </run/laps) -ge 2 ]; do kill -0 {pid} || exit; "
            "sleep 0.1; done"
        )

    pid = start(sandbox, WRITER, "/run/laps")
    taken = [snapshot(sandbox) for _ in range(3)]
    goes_round_twice(sandbox)
    for one in taken:
        daemon.ctl("rollback", sandbox, one)
        goes_round_twice(sandbox)
    for twin in branch(sandbox, 2):
        goes_round_twice(twin)


def test_a_snapshot_does_not_disturb_attached_clients(sandbox):
    client = sandbox.spawn("cat", flags=["-i"])
    snapshot(sandbox)
    branch(sandbox, 1)
    assert client.communicate(b"still here", DEADLINE) == (b"still here", b"")
    assert client.returncode == 0


def test_streams_of_an_earlier_cell_end(daemon, sandbox):
    pid = sandbox.detach("until [ -e /go ]; do sleep 0.1; done; hostname; exit 3")
    clients = [sandbox.spawn("sleep 1000"), daemon.spawn("wait", sandbox, pid)]
    mark(sandbox, "before")
    snapshot(sandbox)
    (twin,) = branch(sandbox, 1)
    twin.sh("touch /go")
    assert daemon.ctl("attach", twin, pid, status=3).stdout == f"{twin}\n"
    assert [client.poll() for client in clients] == [None, None]

    daemon.ctl("rollback", sandbox)
    for client in clients:
        out, err = client.communicate(timeout=DEADLINE)
        assert client.returncode == 125 and out == b"" and b"roll" in err
    assert marked(sandbox) == "before"
    sandbox.sh("touch /go")
    assert daemon.ctl("attach", sandbox, pid, status=3).stdout == f"{sandbox}\n"


def test_processes_and_their_ports_outlive_a_pause(daemon, sandbox):
    pid = start(sandbox, SERVER)
    host, port = daemon.spawn("forward", sandbox, "0:80").stdout.readline().decode().split(":")
    with socket.create_connection((host, int(port)), DEADLINE) as connection:
        assert connection.recv(1) == b"1"
        daemon.ctl("pause", "--disk", sandbox)
        assert connection.recv(1) == b""
    daemon.ctl("resume", sandbox)

    # The server takes one at a time, so it too has seen the old one end.
    with socket.create_connection((host, int(port)), DEADLINE) as connection:
        assert connection.recv(1) == b"2"
    assert [p["pid"] for p in daemon.json("ps", sandbox) if p["state"] == "running"] == [pid]
    attached = daemon.spawn("attach", sandbox, pid)
    assert attached.stdout.readline() == b"listening\n"
    daemon.ctl("kill", sandbox, pid)
    assert attached.wait(DEADLINE) == 143


def test_connections_within_the_guest_survive(daemon, sandbox):
    script = """
import os, socket, time
listener = socket.create_server(("127.0.0.1", 80))
near, far = socket.create_connection(("127.0.0.1", 80)), listener.accept()[0]
near.send(b"before ")
open("/up", "w")
while not os.path.exists("/go"):
    time.sleep(0.1)
near.send(b"after")
print(far.recv(12, socket.MSG_WAITALL).decode())
"""
    pid = start(sandbox, script)
    (twin,) = branch(sandbox, 1)
    twin.sh("touch /go")
    assert daemon.ctl("attach", twin, pid).stdout == "before after\n"
