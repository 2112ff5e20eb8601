"""Every operation on a real sandbox is in the audit log."""

import json
import signal
import socket
import time
from datetime import datetime

import wire
from harness import DEADLINE, wait_for


def last_seq(daemon):
    return daemon.audit()[-1]["seq"]


def test_each_operation_is_logged(daemon, tmp_path):
    start, began = last_seq(daemon), time.time()
    sandbox, other = daemon.create("-e", "TOKEN=hunter2"), daemon.create()
    pid = sandbox.exec("sleep", "1000", flags=["-d", "-e", "KEY=hunter2"]).stdout.strip()
    daemon.ctl("kill", sandbox, pid)
    daemon.ctl("attach", sandbox, pid, status=143)
    daemon.ctl("cp", f"{sandbox}:/etc/passwd", tmp_path)
    daemon.ctl("cp", tmp_path / "passwd", f"{sandbox}:/root")
    port = json.loads(daemon.spawn("--json", "forward", sandbox, "0:80").stdout.readline())["port"]
    with socket.create_connection(("127.0.0.1", port)):
        wait_for(lambda: daemon.audit(sandbox)[-1]["event"] == "forward", "its line")
    daemon.ctl("set", sandbox, "--label", "a=b")
    daemon.ctl("pause", sandbox)
    daemon.ctl("resume", sandbox)
    sandbox.destroy()

    lines = daemon.audit(sandbox)
    expected = "create exec kill attach cp cp forward set pause resume destroy"
    assert " ".join(line["event"] for line in lines) == expected
    for line in lines:
        assert (line["sandbox"], line["client"], line["uid"]) == (sandbox.id, "root", 0)
        assert began - 1 <= datetime.fromisoformat(line["time"]).timestamp() <= time.time()
    assert "sleep" in json.dumps(lines[1])

    everything = daemon.audit("--after", start)
    assert [line["seq"] - start for line in everything] == list(range(1, len(everything) + 1))
    assert other.id in {line["sandbox"] for line in everything}
    assert "hunter2" not in daemon.audit_log.read_text() + daemon.log()


def test_end_that_nobody_asked_for_is_logged_with_its_reason(daemon):
    expired, crashed = daemon.create("--ttl", "1s"), daemon.create()
    daemon.kill(crashed.process("vmm"))
    for sandbox, state, event in (expired, "ended", "destroy"), (crashed, "failed", "end"):
        reason = sandbox.wait_state(state)["reason"]
        line = daemon.audit(sandbox)[-1]
        assert (line["event"], line["reason"], line["uid"]) == (event, reason, None)


def test_follow(daemon, sandbox):
    follower = daemon.spawn("audit", "--follow", sandbox)
    assert json.loads(follower.stdout.readline())["event"] == "create"
    daemon.create()
    sandbox.exec("true", '\n{"event": "forged"}\x1b[2J', b"\xff".decode(errors="surrogateescape"))
    assert json.loads(line := follower.stdout.readline())["event"] == "exec"
    assert b"\x1b" not in line
    sandbox.destroy()
    assert json.loads(follower.stdout.readline())["event"] == "destroy"


def test_a_signal_ends_a_follower_quietly(daemon):
    for sig in (signal.SIGTERM, signal.SIGHUP) * 5:
        follower = daemon.spawn("audit", "--follow")
        follower.stdout.readline()
        follower.send_signal(sig)
        assert follower.communicate(timeout=DEADLINE)[1] == b"" and follower.returncode == -sig


def test_a_reader_is_told_of_lines_that_it_misses(new_daemon):
    daemon = new_daemon(wait=False, templates={"default": {"image": "absent"}})
    daemon.ctl("reload", status=1)
    last = last_seq(daemon)
    daemon.audit_log.rename(daemon.audit_log.with_suffix(".1"))
    daemon.parent.send_signal(signal.SIGUSR1)
    wait_for(lambda: "is empty" in daemon.ctl("audit", "--verify").stdout, "the new file")
    daemon.ctl("reload", status=1)
    first = daemon.audit()[0]["seq"]
    assert first > last > 1
    assert f"seq 2 to {first - 1} are not shown" in daemon.ctl("audit", "--after", 1).stderr
    assert daemon.ctl("audit", "--after", first - 1).stderr == ""

    follower = daemon.spawn("audit", "--follow")
    follower.stdout.readline()
    daemon.stop()
    assert b"broke off" in follower.communicate(timeout=DEADLINE)[1] and follower.returncode == 1


def test_verify_notices_a_changed_line(daemon, sandbox):
    daemon.ctl("audit", "--verify")
    original = daemon.audit_log.read_bytes()
    with daemon.audit_log.open("r+b", buffering=0) as log:
        place = original.index(b'"start"') + 1
        try:
            log.seek(place)
            log.write(b"S")
            daemon.ctl("audit", "--verify", status=1)
        finally:
            log.seek(place)
            log.write(b"s")
    daemon.ctl("audit", "--verify")


def test_flood_of_refusals_is_counted_to_the_last(daemon):
    start, flood, client = daemon.audit()[-1]["seq"], 200, wire.STRING + 11
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(str(daemon.socket))
        for _ in range(flood):
            sock.sendall(wire.message(wire.CTL_LIST, wire.attr(client, "nobody")))
            assert b"permission denied" in wire.receive(sock)[1]

    def counts():
        lines = daemon.audit("--after", start)
        return [line.get("suppressed", 1) for line in lines if line["event"] == "refuse"]

    wait_for(lambda: sum(counts()) == flood, "every refusal to be accounted for")
    assert len(counts()) < flood
