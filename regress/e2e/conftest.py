"""Fixtures for the end-to-end tests.  harness.py has the classes behind them."""

import contextlib
import os
import signal

import pytest

import harness
from gateway_fixtures import *  # noqa: F403
from procfs import DAEMON_ROLES
from seed import SeededDaemon
from terminal import Terminal

TEST_DEADLINE, SLOW_TEST_DEADLINE = int(2.5 * harness.DEADLINE), 3600

SHARED_TEMPLATES = {
    "default": {"memory": "256M", "pool": 2, "pool_max": 2},
    "work": {"image": "work", "memory": "512M", "pool": 0},
}

# The daemons whose log belongs to the test that is running.
watched = []


def pytest_configure():
    if os.geteuid() != 0:
        raise pytest.UsageError("the tests start virtual machines: run them as root")
    harness.isolate()
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test's deadline passed"))
    # A background job starts with SIGINT ignored, which the tests' servers would inherit.
    for sig in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(sig, signal.default_int_handler)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    signal.alarm(SLOW_TEST_DEADLINE if item.get_closest_marker("slow") else TEST_DEADLINE)
    yield
    signal.alarm(0)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed:
        for daemon in watched:
            report.sections.append(("spaced's log", daemon.log()[daemon.log_read :][-8000:]))


def check_log(log):
    assert not harness.SANITIZER_REPORT.search(log), log


class Daemons:
    """Makes daemons, and is sure to end them."""

    def __init__(self):
        self.made = []

    def __call__(self, start=True, wait=True, **config):
        daemon = SeededDaemon(**config)
        self.made.append(daemon)
        watched.append(daemon)
        return daemon.start(wait) if start else daemon

    def close(self):
        for daemon in self.made:
            watched.remove(daemon)
        check_log("".join(daemon.close() for daemon in self.made))


def daemons():
    factory = Daemons()
    yield factory
    factory.close()


# new_daemon(start=True, wait=True, **sections) lasts for a test, and
# module_daemon(...), for use in a module's own fixtures, for its file.
new_daemon = pytest.fixture(daemons, name="new_daemon")
module_daemon = pytest.fixture(daemons, name="module_daemon", scope="module")
session_daemon = pytest.fixture(daemons, name="session_daemon", scope="session")


@pytest.fixture(scope="session")
def shared_daemon(session_daemon):
    return session_daemon(templates=SHARED_TEMPLATES)


@pytest.fixture
def borrow():
    """Lends a longer-lived daemon to a test, and cleans up after that."""
    lent = {}

    def children(daemon):
        return {p for p in daemon.processes() if p.role in DAEMON_ROLES}

    def lend(daemon, may_restart=False):
        lent[daemon] = None if may_restart else children(daemon)
        return daemon

    yield lend
    for daemon, before in lent.items():
        daemon.end_clients()
        daemon.destroy_sandboxes()
        check_log(log := daemon.new_log())
        assert before in (None, children(daemon)), f"one of the daemon's children died:\n{log}"


@pytest.fixture
def daemon(shared_daemon, borrow):
    """A running daemon with no sandboxes.  Do not reconfigure or kill it."""
    return borrow(shared_daemon)


@pytest.fixture
def sandbox(daemon):
    return daemon.create()


@pytest.fixture
def work_sandbox(daemon):
    """A sandbox with gcc, make, vi and ps."""
    return daemon.create("--template", "work")


@pytest.fixture
def image_dir(tmp_path):
    """A folder with the kernel and the default image, which a test may change."""
    folder = tmp_path / "images"
    folder.mkdir()
    for name in "vmlinux", "initramfs", "default.erofs":
        try:
            os.link(harness.IMAGES / name, folder / name)
        except OSError:
            harness.run(["cp", "-p", harness.IMAGES / name, folder])
    return folder


@pytest.fixture
def lab_folder(tmp_path):
    """For lab.py, whose disk is too large to leave behind."""
    yield tmp_path
    (tmp_path / "disk").unlink(missing_ok=True)


@pytest.fixture
def terminal():
    """Starts commands on terminals, which hang up when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **size: stack.enter_context(contextlib.closing(Terminal(*args, **size)))
