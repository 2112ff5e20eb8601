"""spaced-audit alone: its chain through crashes, rotation and a full disk, and its readers."""

import contextlib
import hashlib
import itertools
import json
import os
import random
import re
import signal
import socket
import struct
import subprocess
import threading

import pytest

from harness import DEADLINE, KIB, MIB, wait_for
from roles import Message, Role, pack, tmpfs

HEAD, LOG, ENGINE, EVENT, READ, HEALTH, LINES, DONE, FAILED = 1, 2, 3, 16, 17, 32, 48, 49, 50
UPLINK, EGRESS_EVENT, EGRESS_HEALTH, EGRESS_THROTTLE = 18, 1, 2, 4


class Audit(Role):
    def __init__(self, folder, log):
        self.path = log
        (folder / "root").mkdir(exist_ok=True)
        super().__init__("audit", folder / "root", ENGINE)
        self.hand_over(HEAD, folder / "head", 0)
        self.hand_over(LOG, log, os.O_APPEND)
        self.connect()

    def hand_over(self, kind, path, flags):
        fd = os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o600)
        self.parent.send(kind, fd=fd)
        os.close(fd)

    def reload(self):
        self.hand_over(LOG, self.path, os.O_APPEND)
        wait_for(lambda: str(self.path) in self.process.descriptors().values(), "the new log")

    def add(self, count=1, **fields):
        events = ({"event": "exec", "n": n} | fields for n in range(count))
        self.engine.sock.sendall(b"".join(pack(EVENT, json.dumps(e).encode()) for e in events))

    def ask(self, after=0, follow=False, verify=False, client="", sandbox=""):
        request = struct.pack(
            "<QII64s64s", after, follow, verify, client.encode(), sandbox.encode()
        )
        return self.engine.introduce(READ, request)

    def answer(self, **request):
        """The lines, then the closing message."""
        with contextlib.closing(self.ask(**request)) as reader:
            text = b""
            while (message := reader.receive()).type == LINES:
                assert message.body.endswith(b"\n") and len(message.body) <= 128 * KIB
                text += message.body
            assert reader.receive() is None
        return [json.loads(line) for line in text.splitlines()], message

    def read(self, **request):
        lines, end = self.answer(**request)
        assert end.type == DONE and all(line["seq"] <= int(end.body) for line in lines)
        return lines

    def seqs(self, **request):
        return [line["seq"] for line in self.read(**request)]

    def verify(self, expected=DONE):
        lines, end = self.answer(verify=True)
        assert (lines, end.type) == ([], expected), end
        return end.body.decode()

    def health(self):
        message = self.engine.receive()
        assert message.type == HEALTH
        return message.body.decode()


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


@pytest.fixture
def start(tmp_path, log):
    started = []

    def start_audit(path=log):
        started.append(Audit(tmp_path, path))
        return started[-1]

    yield start_audit
    for audit in started:
        audit.kill()
        print(audit.log())


@pytest.fixture
def audit(start):
    return start()


def chain(*paths):
    """Check the files as the manual describes them, and return their lines."""
    lines, prev = [], "0" * 64
    for text in b"".join(path.read_bytes() for path in paths).splitlines():
        lines.append(line := json.loads(text))
        assert (line["v"], line["seq"], line["prev"]) == (1, len(lines), prev)
        prev = hashlib.sha256(text[: text.rindex(b',"hash":')]).hexdigest()
        assert line["hash"] == prev
    return lines


def follow(reader, count):
    seqs = []
    while len(seqs) < count:
        seqs += [json.loads(line)["seq"] for line in reader.receive().body.splitlines()]
    return seqs


def test_audit_is_confined(audit):
    assert audit.read() == []
    status = audit.process.status()
    assert set(status["Uid"].split()) == {str(audit.uid)}
    assert {int(status[f"Cap{name}"], 16) for name in ("Eff", "Prm", "Bnd", "Inh")} == {0}
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert os.listdir(audit.process.dir / "root") == []


def test_lines_hold_the_events_and_text_stays_text(audit, log):
    event = {"uid": 7, "reason": 'a\n"b"\x1b[2J\0\u202e\x9bé', "argv": ["x", {"y": 0.1}]}
    event |= {"event": "create", "client": "agents", "sandbox": "1abc"}
    audit.add(**event)
    audit.add(reason="é" * 2600)
    assert audit.read() == (lines := chain(log))
    assert event.items() <= lines[0].items()
    assert re.fullmatch(r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", lines[0]["time"])
    assert (lines[1]["sandbox"], lines[1]["client"]) == (None, None)
    assert re.fullmatch(rb"([ -~]+\n){2}", log.read_bytes())
    assert lines[1]["hash"] in audit.verify()


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{}", b'{"event":"a"', b'{"event":"a","seq":1}', b'{"event":"a","client":{}}'],
)
def test_malformed_event_ends_the_engine_but_loses_nothing_before_it(audit, log, body):
    audit.engine.sock.sendall(pack(EVENT, b'{"event":"start"}') + pack(EVENT, body))
    assert audit.wait() == 1
    assert [line["event"] for line in chain(log)] == ["start"]


def test_filters(audit):
    audit.add(2, client="a", sandbox="1aaa")
    audit.add(2, client="ab", sandbox="1abb")
    audit.add(client=None, reason=',"client":"a"', more={"x": 1, "client": "a", "sandbox": "1a"})
    audit.add(sandbox='","client":"a"')
    assert audit.seqs(client="a") == [1, 2]
    assert audit.seqs(sandbox="1a") == [1, 2, 3, 4]
    assert audit.seqs(sandbox="1ab", after=3) == [4]
    assert audit.seqs(sandbox="1ab", client="a") == []


def test_after_in_a_long_log(audit):
    audit.add(5000)
    for after in 0, 1, 2499, 2500, 4999, 5000, 2**64 - 1, *random.Random(1).sample(range(5000), 5):
        assert audit.seqs(after=after) == list(range(1, 5001))[after:]


@pytest.mark.parametrize("channel", ["parent", "engine"])
def test_what_was_sent_is_written_before_exit(audit, log, channel):
    assert audit.read() == []
    audit.child.send_signal(signal.SIGSTOP)
    audit.add(2000)
    getattr(audit, channel).close()
    audit.child.send_signal(signal.SIGCONT)
    assert audit.wait() == 0
    assert len(chain(log)) == 2000


def test_chain_survives_kill_at_any_moment(start, log):
    def flood(audit):
        with contextlib.suppress(OSError):
            while True:
                audit.add(500)

    log.touch()
    for _ in range(10):
        goal = log.stat().st_size + 100 * KIB
        sender = threading.Thread(target=flood, args=[audit := start()])
        sender.start()
        wait_for(lambda goal=goal: log.stat().st_size > goal, "the log to grow")
        audit.kill()
        sender.join()
    verdict = start().verify()
    assert f"seq 1 to {len(chain(log))}," in verdict


@pytest.mark.parametrize("whole", [0, 3])
def test_torn_line_is_removed_and_noted(start, log, whole):
    audit = start()
    audit.add(whole)
    audit.read()
    audit.kill()
    with log.open("ab") as file:
        file.write(b'{"v":1,"seq":4,"ti')
    start().verify()
    last = chain(log)[whole]
    assert (last["event"], last["count"]) == ("recover", 18)


def test_lost_head_is_noted(start, log, tmp_path):
    audit = start()
    audit.add(3)
    assert audit.stop() == 0
    (tmp_path / "head").unlink()
    start().verify()
    assert [line["event"] for line in chain(log)] == ["exec"] * 3 + ["recover"]


def test_head_of_a_later_release_is_left_alone(start, tmp_path):
    (tmp_path / "head").write_text("2 something new\n")
    assert (audit := start()).wait() == 1
    assert "later release" in audit.log()
    assert (tmp_path / "head").read_text() == "2 something new\n"


def rehash(line):
    body = line[: line.rindex(b',"hash":')].replace(b"exec", b"kill")
    return body + b',"hash":"%s"}\n' % hashlib.sha256(body).hexdigest().encode()


DAMAGE = {
    "changed": (lambda v: [*v[:2], v[2].replace(b"exec", b"kill"), *v[3:]], "line 3 .* changed"),
    "changed and rehashed": (lambda v: [*v[:2], rehash(v[2]), *v[3:]], "line 3 .* changed"),
    "last rehashed": (lambda v: [*v[:4], rehash(v[4])], "line 5 .* changed"),
    "removed": (lambda v: v[:2] + v[3:], "line 3 .* removed"),
    "first removed": (lambda v: v[1:], "line 1 .* removed"),
    "reordered": (lambda v: [v[0], v[2], v[1], *v[3:]], "line 2 .* reordered"),
    "repeated": (lambda v: v[:2] + v[1:], "line 3 .* added"),
    "blank line": (lambda v: [*v[:2], b"\n", *v[2:]], "line 3 .* changed"),
    "huge line": (lambda v: [v[0], b"x" * MIB + b"\n", *v[1:]], "line 2 "),
    "tail cut": (lambda v: v[:3], "line 4 .*(cut off|removed)"),
    "tail cut in a line": (lambda v: [*v[:4], v[4][:50]], "line 5 .*(cut off|changed)"),
}


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("name", DAMAGE)
def test_verify_names_the_damaged_line_and_goes_on_doing_so(start, log, name, running):
    damage, verdict = DAMAGE[name]
    audit = start()
    audit.add(5)
    audit.verify()
    if not running:
        assert audit.stop() == 0
    log.write_bytes(b"".join(damage(log.read_bytes().splitlines(keepends=True))))
    if not running:
        audit = start()
    assert re.match(verdict, audit.verify(FAILED))
    audit.add()
    assert audit.seqs()[-1] == 6
    assert audit.stop() == 0
    assert re.match(verdict, start().verify(FAILED))


def test_rotation_continues_the_chain_and_followers(start, log):
    audit = start()
    audit.add(2)
    follower = audit.ask(follow=True, after=1)
    assert follow(follower, 1) == [2]
    first = log.rename(log.with_suffix(".1"))
    audit.reload()
    assert "empty" in audit.verify()
    audit.add(2)
    audit.reload()
    assert follow(follower, 2) == [3, 4]
    assert "seq 3 to 4" in audit.verify()
    assert str(first) not in audit.process.descriptors().values()

    assert audit.stop() == 0
    second = log.rename(log.with_suffix(".2"))
    audit = start()
    audit.add()
    assert "seq 5 to 5" in audit.verify()
    assert len(chain(first, second, log)) == 5


def test_copy_and_truncate_keeps_the_chain_but_is_reported(audit, log):
    audit.add(3)
    follower = audit.ask(follow=True)
    assert follow(follower, 3) == [1, 2, 3]
    (copy := log.with_suffix(".1")).write_bytes(log.read_bytes())
    os.truncate(log, 0)
    audit.add(5)
    assert follow(follower, 5) == [4, 5, 6, 7, 8]
    assert len(chain(copy, log)) == 8
    assert re.match("line 1 .* removed", audit.verify(FAILED))


def test_replaced_log_is_not_written_to_or_vouched_for(audit, log):
    audit.add(3)
    audit.verify()
    (edited := log.with_suffix(".new")).write_bytes(log.read_bytes().split(b"\n", 1)[1])
    edited.rename(log)
    assert "replaced" in audit.verify(FAILED)
    assert "replaced" in audit.health()
    follower = audit.ask(follow=True)
    assert follow(follower, 3) == [1, 2, 3]
    audit.add()
    audit.reload()
    assert audit.health() == ""
    assert follow(follower, 1) == [4]
    assert audit.seqs() == [2, 3, 4]
    assert re.match("line 1 .* removed", audit.verify(FAILED))


@pytest.mark.parametrize("count", [1000, 8000])
def test_full_disk(start, tmp_path, count):
    with tmpfs(tmp_path / "disk", "size=8m") as disk:
        (disk / "filler").write_bytes(bytes(8 * MIB - 64 * KIB))
        audit = start(log := disk / "audit.jsonl")
        audit.add(count, reason="x" * 1000)
        assert "No space left" in audit.health()
        lines, end = audit.answer()
        assert end.type == FAILED and b"No space left" in end.body
        # Between its tries, audit writes part of a line and takes it back.
        (whole := tmp_path / "whole").write_bytes(log.read_bytes().rpartition(b"\n")[0])
        assert lines == chain(whole) != []

        (disk / "filler").unlink()
        assert audit.health() == ""
        audit.verify()
        lines = chain(log)
        lost = lines.pop()["count"] if lines[-1]["event"] == "lost" else 0
        assert [line["n"] for line in lines] == list(range(count - lost))
        assert (lost > 0) == (count > 4000)


@pytest.mark.slow
def test_a_failed_sync_is_trouble_until_one_succeeds(audit, log):
    audit.verify()
    fault = "-e", "trace=fdatasync", "-e", "inject=fdatasync:error=EIO:syscall=getpid"
    argv = "strace", *fault, "-o", os.devnull, "-p", str(audit.process.pid)
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as strace:
        try:
            assert b"attached" in strace.stderr.readline()
            audit.add(3)
            assert "Input/output error" in audit.health()
        finally:
            strace.terminate()
    assert audit.health() == ""
    audit.verify()
    assert [(line["event"], line.get("count")) for line in chain(log)[3:]] == [("unsynced", 3)]


def test_stalled_reader_holds_up_nobody(audit):
    audit.add(20000)
    stalled = audit.ask(follow=True)
    assert audit.seqs(after=19999) == [20000]
    before = audit.process.memory("Anonymous")
    audit.add(20000)
    assert audit.seqs(after=39999) == [40000]
    if "libasan" not in (audit.process.dir / "maps").read_text():
        assert audit.process.memory("Anonymous") - before < MIB
    assert follow(stalled, 40000) == list(range(1, 40001))


def test_readers_are_limited_by_client_and_released(audit):
    audit.read()
    idle = len(audit.process.descriptors())
    readers = [audit.ask(follow=True, client="a") for _ in range(64)]
    assert b"too many" in audit.answer(client="a")[1].body
    assert audit.read(client="b") == []
    readers.pop().send(EVENT, b'{"event":"forged"}')
    for reader in readers:
        reader.close()
    wait_for(lambda: len(audit.process.descriptors()) == idle, "readers to be released")
    assert audit.read() == []


def decision(path=b"/", allowed=1):
    texts = b"https", b"api.example.test", b"", b"GET", path, b"main:1", b"", b""
    return pack(EGRESS_EVENT, struct.pack("<HH", 443, allowed) + b"\0".join(texts) + b"\0")


def uplink(audit, sandbox):
    subject = {"sandbox": sandbox, "client": "agents", "uid": 7}
    return audit.engine.introduce(UPLINK, json.dumps(subject).encode())


@contextlib.contextmanager
def flooding(channel):
    """Sends numbered decisions for as long as audit takes them."""

    def send():
        with contextlib.suppress(OSError):
            for n in itertools.count(0, 100):
                batch = (decision(b"/%d/" % (n + i) + b"x" * 300) for i in range(100))
                channel.sock.sendall(b"".join(batch))

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        channel.sock.shutdown(socket.SHUT_WR)
        sender.join()


def test_the_channel_names_the_sandbox_and_a_guests_text_stays_text(audit, log):
    path = b'/","sandbox":"1bbb"}\n\x1b[2J\xff\\'
    (first := uplink(audit, "1aaa")).sock.sendall(decision(path))
    (second := uplink(audit, "1bbb")).sock.sendall(decision(allowed=0))
    wait_for(lambda: len(audit.read()) == 2, "both lines")
    (line,) = audit.read(sandbox="1aaa")
    expected = {"event": "egress", "client": "agents", "uid": 7, "verdict": "allow", "port": 443}
    assert (expected | {"host": "api.example.test", "reason": None}).items() <= line.items()
    assert line["path"] == r'/","sandbox":"1bbb"}\x0a\x1b[2J\xff' + "\\"
    assert [line["verdict"] for line in audit.read(sandbox="1bbb")] == ["deny"]
    assert len(chain(log)) == 2
    idle = len(audit.process.descriptors())
    first.close()
    second.close()
    wait_for(lambda: len(audit.process.descriptors()) <= idle - 2, "the channels to be freed")


@pytest.mark.parametrize(
    "bad",
    [decision(allowed=2), decision(b"a\0b"), decision(b"x" * 5000), pack(EVENT, b'{"event":"a"}')],
    ids=["verdict", "surplus text", "too long", "the engine's message"],
)
def test_bad_uplink_is_dropped_alone(audit, bad):
    good, channel = uplink(audit, "1aaa"), uplink(audit, "1bbb")
    channel.sock.sendall(decision() + bad + decision())
    with contextlib.suppress(ConnectionResetError):
        assert channel.receive() is None
    good.sock.sendall(decision())
    wait_for(lambda: audit.read(sandbox="1aaa"), "the other's line")
    first, last = audit.read(sandbox="1bbb")
    assert first["verdict"] == "allow" and "the uplink was dropped" in last["reason"]


def test_flooding_uplink_keeps_nobody_waiting_and_loses_nothing(audit, log):
    quiet = uplink(audit, "1bbb")
    with flooding(uplink(audit, "1aaa")):
        wait_for(lambda: log.stat().st_size > MIB, "the flood")
        quiet.sock.sendall(decision())
        audit.add(sandbox="1bbb")
        wait_for(lambda: len(audit.read(sandbox="1bbb")) == 2, "the others' lines")
    assert audit.stop() == 0
    numbers = [int(e["path"].split("/")[1]) for e in chain(log) if e["sandbox"] == "1aaa"]
    assert numbers == list(range(len(numbers)))


def test_uplink_that_ignores_its_throttle_is_only_counted(start, tmp_path):
    with tmpfs(tmp_path / "disk", "size=2m") as disk:
        audit = start(log := disk / "audit.jsonl")
        uplink(audit, "1aaa").sock.sendall(decision(b"x" * 500) * 5000)
        audit.add(1000)
        audit.verify()
        assert audit.stop() == 0
        lines = chain(log)
        assert sum(e.get("count", 1) for e in lines if e["event"] == "egress") == 5000
        assert [e["event"] for e in lines].count("exec") == 1000


def test_uplinks_last_words_are_written_before_exit(audit, log):
    channel = uplink(audit, "1aaa")
    assert audit.read() == []
    audit.child.send_signal(signal.SIGSTOP)
    channel.sock.sendall(decision() * 2000)
    audit.parent.close()
    audit.child.send_signal(signal.SIGCONT)
    assert audit.wait() == 0
    assert len(chain(log)) == 2000


def test_uplinks_hear_of_a_full_disk_and_leave_room_for_the_engine(start, tmp_path):
    with tmpfs(tmp_path / "disk", "size=16m") as disk:
        (disk / "filler").write_bytes(bytes(16 * MIB - 64 * KIB))
        audit = start(log := disk / "audit.jsonl")
        early = uplink(audit, "1aaa")
        early.sock.settimeout(1)
        with pytest.raises(TimeoutError):
            early.sock.sendall(decision(b"x" * 1000) * 20000)
        early.sock.settimeout(DEADLINE)
        late = uplink(audit, "1bbb")
        audit.add(1000, sandbox="1ccc")
        for channel in early, late:
            told = {message.type: message.body for message in (channel.receive() for _ in "12")}
            assert b"No space left" in told[EGRESS_HEALTH] and b"share" in told[EGRESS_THROTTLE]
        (disk / "filler").unlink()
        for channel in early, late:
            while (message := channel.receive()).type == EGRESS_THROTTLE:
                continue
            assert message == Message(EGRESS_HEALTH, 0, b"", None)
        assert audit.stop() == 0
        events = [line["event"] for line in chain(log)]
        assert events.count("exec") == 1000 and "lost" not in events
