"""A flood is held to the limits of docs/security.md, and the neighbour's work goes on.

Each limit is a ceiling for the time that has passed, which a busy machine only raises.
"""

import contextlib
import time

import pytest

from floods import Street
from gateway_world import World
from harness import MIB, VMM, wait_for
from procfs import DAEMON_ROLES, fields

pytestmark = pytest.mark.slow

REQUEST_RATE, DISK_RATE = 10, 8 * MIB
ROUNDS, SECONDS = 10, 5


@pytest.fixture(scope="module")
def street(module_daemon):
    limits = {"upstream": {"request_rate": REQUEST_RATE}, "vmm": VMM | {"disk_rate": DISK_RATE}}
    with contextlib.closing(World()) as world:
        made = Street(world, module_daemon(start=False), **limits)
        with contextlib.closing(made.neighbour):
            yield made


@pytest.fixture
def flood(street):
    """Starts one.  By the end it may have cost the daemon's own processes next to nothing."""
    daemon = street.daemon
    shared = [daemon.parent_process(), *map(daemon.process, DAEMON_ROLES)]
    peaks, log = [process.peak_memory() for process in shared], daemon.log()
    with contextlib.ExitStack() as stack:
        yield lambda name: stack.enter_context(street.flood(name))
    for process, peak in zip(shared, peaks, strict=True):
        assert process.peak_memory() - peak < 4 * MIB, process
    assert daemon.log() == log


def live_next_door(street, guest, look=lambda: None):
    helpers = [guest.process(role) for role in ("edge", "uplink", "monitor")]
    end, rounds = time.monotonic() + SECONDS, 0
    while (rounds := rounds + 1) <= ROUNDS or time.monotonic() < end:
        street.command()
        street.request()
        look()
    assert street.daemon.ctl("run", "--", "echo", "new").stdout == "new\n"
    assert all(helper.peak_memory() < 32 * MIB for helper in helpers)


def listed_and_counted(guest):
    events = guest.events()
    return sum("count" not in event for event in events), sum(e.get("count", 0) for e in events)


def test_connections(street, flood):
    guest = flood("connections")
    edge = guest.process("edge")
    wait_for(lambda: "too many connections" in str(guest.events()), "the limit")

    def look():
        assert len(edge.descriptors()) < 1024 + 16

    live_next_door(street, guest, look)


def test_dns(street, flood):
    start, guest = time.monotonic(), flood("DNS")
    wait_for(lambda: listed_and_counted(guest)[1], "the limit")
    live_next_door(street, guest)
    assert listed_and_counted(guest)[0] <= 2000 + 100 * (time.monotonic() - start)
    assert set(street.world.resolver.asked) <= {"www.example.test"}


def test_audit_lines(street, flood):
    start, guest = time.monotonic(), flood("audit lines")
    wait_for(lambda: len(guest.events()) > REQUEST_RATE * 100, "the limit")
    live_next_door(street, guest)
    lines, counted = listed_and_counted(guest)
    assert lines <= REQUEST_RATE * (100 + time.monotonic() - start) and counted == 0
    street.daemon.ctl("audit", "--verify")


def test_output(street, flood):
    guest = flood("output")

    def console():
        return street.daemon.ctl("console", guest.sandbox, text=False).stdout

    wait_for(lambda: console().count(b"y") > 1000, "the console")
    live_next_door(street, guest)
    assert len(console()) <= 64 << 10
    assert [line["event"] for line in street.daemon.audit(guest.sandbox)] == ["create", "exec"]


def test_disk_writes(street, flood):
    start, guest = time.monotonic(), flood("disk writes")
    vmm, size = guest.process("vmm"), guest.sandbox.show()["disk"]

    def written():
        return int(fields(vmm.dir / "io")["wchar"])

    wait_for(lambda: written() > 1.5 * size, "the disk to fill, and more")
    live_next_door(street, guest)
    assert written() <= DISK_RATE * (time.monotonic() - start + 1)
    assert size / 2 < guest.sandbox.show()["disk_used"] <= size + MIB
