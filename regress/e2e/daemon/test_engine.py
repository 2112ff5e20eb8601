"""The engine among processes that are slow or wrong, and records from another time."""

import contextlib
import json
import os
import signal
import socket
import struct
import time

import pytest

import wire
from harness import DEADLINE, IMAGES, MIB, SANITIZED, checked, libc, wait_for
from procfs import VM_ROLES
from ptrace import follow_forks, seize_with_children, traced
from snapshot_tools import PANIC, clear, events, rewrite_record, snapshot, snapshots, stopped
from wire import attr, message

slow = pytest.mark.slow
TEMPLATES = {"default": {"memory": "128M", "pool": 0}}

CTL_SET, CTL_PAUSE, CTL_RESUME, CTL_POLICY = 4, 5, 6, 20
CONTROL_OPENED, CONTROL_CLOSED = 1026, 1027
PIDFD_GETFD = 438

# Its agent can then not be reached, in it or in any copy.
UNPLUG = """
import fcntl, socket, struct, time
time.sleep(1)
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"eth0", 0))
"""


@pytest.fixture(scope="module")
def engine_daemon(module_daemon):
    return module_daemon(templates=TEMPLATES, groups={"web": [{"host": "web.example.test"}]})


@pytest.fixture
def own_daemon(engine_daemon, borrow):
    yield borrow(engine_daemon, may_restart=True)
    clear(engine_daemon)


def connect(daemon):
    client = socket.socket(socket.AF_UNIX)
    client.connect(str(daemon.socket))
    client.settimeout(DEADLINE)
    return client


def relabel(sandbox, labels, times):
    """Each time this writes as many thousand bytes as there are labels."""
    with connect(sandbox.daemon) as client:
        for n in range(times):
            values = [attr(wire.A_LABEL, f"k{i}=" + f"{n:04}" * 250) for i in range(labels)]
            client.sendall(message(CTL_SET, attr(wire.A_SANDBOX, sandbox.id), *values))
            assert wire.receive(client)[0] == wire.CTL_OK


def write_unsynced(sandbox, times):
    """Unlike a change of labels, these write the sandbox's record and do not wait for vmmd."""
    with connect(sandbox.daemon) as client:
        for request in (CTL_PAUSE, CTL_RESUME) * (times // 2):
            client.sendall(message(request, attr(wire.A_SANDBOX, sandbox.id)))
            assert wire.receive(client)[0] == wire.CTL_OK


def test_the_journal_is_emptied_only_after_vmmd_has_synced_it(daemon, sandbox):
    def written():
        return (daemon.state_dir / "engine/state.db").stat().st_mtime_ns

    relabel(sandbox, 64, 1)
    with traced(daemon.process("vmmd")):
        sandbox.show()
        before = written()
        write_unsynced(sandbox, 80)
        assert written() == before
    wait_for(lambda: written() != before, "the journal to be emptied")


@slow
def test_the_journal_is_bounded_without_vmmd(daemon, sandbox):
    relabel(sandbox, 64, 1)
    with traced(daemon.process("vmmd")):
        write_unsynced(sandbox, 400)
    assert 8 * MIB < (daemon.state_dir / "engine/state.db-wal").stat().st_size < 20 * MIB


@pytest.mark.skipif(SANITIZED, reason="ASan holds on to what was freed")
def test_requests_that_wait_go_with_their_clients(daemon, sandbox):
    engine, vmm = daemon.process("engine"), sandbox.process("vmm")
    request = message(
        wire.CTL_EXEC, attr(wire.A_SANDBOX, sandbox.id), *[attr(wire.A_ARG, "x" * 100_000)] * 10
    )
    before = engine.memory("Anonymous")
    daemon.kill(vmm, signal.SIGSTOP)
    pause = daemon.spawn("pause", sandbox)
    time.sleep(0.2)
    for _ in range(40):
        with connect(daemon) as client:
            client.sendall(request)
    daemon.ctl("list")
    assert engine.memory("Anonymous") - before < 16 * MIB
    assert pause.poll() is None and not events(sandbox, "exec"), "the sandbox was busy throughout"
    daemon.kill(vmm, signal.SIGCONT)


def test_a_relay_is_not_believed_about_the_form_of_a_request(daemon, sandbox):
    def as_control(kind, body=b""):
        channel.sendall(wire.HEADER.pack(len(body), kind, 0, 2**31) + body)

    control = daemon.process("control")
    fd = min(n for n, kind in control.descriptors().items() if n > 3 and "socket" in kind)
    with open(os.pidfd_open(control.pid), "rb", buffering=0) as pidfd:
        channel = socket.socket(fileno=checked(libc.syscall(PIDFD_GETFD, pidfd.fileno(), fd, 0)))
    with channel:
        named = attr(wire.A_SANDBOX, sandbox.id)
        as_control(CONTROL_OPENED, struct.pack("II", 0, 0))
        as_control(CTL_SET, named + attr(wire.A_NAME, "../bad"))
        as_control(CTL_POLICY)
        as_control(CTL_SET, named + attr(wire.A_LABEL, "heard=yes"))
        as_control(CONTROL_CLOSED)
    shown = sandbox.show()
    assert (shown["name"], shown["labels"]) == (None, {"heard": "yes"})


@slow
def test_a_stop_waits_to_hand_over_its_audit_lines(own_daemon):
    daemon, sandbox = own_daemon, own_daemon.create()
    audit = daemon.process("audit")
    daemon.kill(audit, signal.SIGSTOP)
    relabel(sandbox, 10, 100)
    sandbox.destroy()
    daemon.parent.terminate()
    time.sleep(1)
    with contextlib.suppress(ProcessLookupError):
        os.kill(audit.pid, signal.SIGCONT)
    assert daemon.parent.wait(DEADLINE) == 0
    last = daemon.audit_log.read_text().splitlines()[-1]
    daemon.start()
    assert json.loads(last)["event"] == "stop" and len(events(sandbox, "set")) == 100


@slow
def test_a_reload_before_the_records_are_read_loses_no_image(new_daemon, image_dir):
    daemon = new_daemon(templates=TEMPLATES, image_dir=image_dir)
    snapshot(sandbox := daemon.create(), "--name", "kept")
    sandbox.destroy()
    (image_dir / "default.erofs").unlink()
    (image_dir / "default.erofs").write_bytes((IMAGES / "default.erofs").read_bytes()[:MIB])
    daemon.ctl("reload")

    seize_with_children(parent := daemon.parent_process())
    daemon.kill(daemon.process("engine"))
    vmmd = follow_forks(parent, "vmmd")
    daemon.parent.send_signal(signal.SIGHUP)
    time.sleep(3)
    vmmd.release()
    wait_for(daemon.answers, "the daemon to answer")
    wait_for(lambda: [e["event"] for e in daemon.audit()].count("reload") == 2, "the reload")
    assert daemon.create("--from", "kept").works()


@slow
def test_a_snapshot_names_the_vmm_that_ran_and_not_the_one_installed(own_daemon):
    daemon = own_daemon
    cold = daemon.create("--cold", "--from", snapshot(daemon.create()))
    daemon.stop(signal.SIGKILL)
    wait_for(lambda: {p.role for p in daemon.processes()} <= VM_ROLES, "only VMs to be left")
    rewrite_record(daemon, cold.id, "$.cell.origin.version", "0.0.1", "sandboxes")
    daemon.start()
    taken = snapshot(cold)
    assert snapshots(daemon)[taken]["vmm"]["version"] == "0.0.1"
    assert "0.0.1" in daemon.ctl("create", "--from", taken, status=1).stderr


@slow
def test_a_sandbox_that_failed_for_no_recorded_reason_can_be_destroyed(own_daemon):
    sandbox = own_daemon.create()
    sandbox.sh(PANIC, status=125)
    sandbox.wait_state("failed")
    with stopped(own_daemon):
        rewrite_record(own_daemon, sandbox.id, "$.reason", None, "sandboxes")
    sandbox.destroy()
    assert sandbox.show()["state"] == "ended"


@slow
def test_a_group_is_taken_from_the_cell_that_a_rollback_is_claiming(own_daemon):
    daemon, sandbox = own_daemon, own_daemon.create("--group", "web")
    taken = snapshot(sandbox)
    wait_for(lambda: snapshots(daemon)[taken]["standby"], "its standby")
    (vmm,) = (p for p in daemon.processes("vmm") if p != sandbox.process("vmm"))
    uplink = daemon.process("uplink", vmm.cell)

    def hits():
        return daemon.json("metrics")["spaced_starts_total"]["value"]["hit"]

    daemon.kill(vmm, signal.SIGSTOP)
    before, rollback = hits(), daemon.spawn("rollback", sandbox)
    wait_for(lambda: hits() > before, "the claim")
    with traced(daemon.process("keyd")):
        daemon.ctl("groups", sandbox, "--none")
    daemon.kill(vmm, signal.SIGCONT)
    wait_for(lambda: not uplink.alive(), "the uplink that was not told to be ended", 20)
    assert rollback.wait(DEADLINE) == 0 and sandbox.show()["groups"] == []


@slow
def test_copies_that_never_answer_hold_up_neither_a_start_nor_a_stop(own_daemon):
    daemon, sandbox, count = own_daemon, own_daemon.create(), 2 * os.cpu_count()
    sandbox.exec("python3", "-c", UNPLUG, flags=["-d"])
    probe = "exec", "--timeout=1s", sandbox, "true"
    wait_for(lambda: daemon.ctl(*probe, status=None).returncode == 125, "its agent's silence")
    client = daemon.spawn("branch", "--count", count, sandbox)
    wait_for(lambda: len(daemon.processes("vmm")) == 1 + count, "the copies to start")
    stalled = daemon.processes("vmm")
    assert daemon.create().works()
    assert all(vmm.alive() for vmm in stalled), "it waited for them to be given up"
    daemon.destroy_sandboxes()
    with stopped(daemon):
        assert b"spaced was stopped" in client.communicate(timeout=DEADLINE)[1]
