"""What was accepted before a ttl ran out finishes first."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from api_fixtures import Api
from harness import DEADLINE, Sandbox, wait_for
from ptrace import caught_saver
from snapshot_tools import PANIC, mark, marked

pytestmark = pytest.mark.sanitized


@pytest.fixture(scope="module")
def api(module_daemon):
    return Api(module_daemon(start=False, templates={"default": {"memory": "256M", "pool": 0}}))


@pytest.fixture
def daemon(api, borrow):
    return borrow(api.daemon)


def outlast_ttl(sandbox):
    """With the saver held, so that the operation is under way when the ttl runs out."""
    end = datetime.fromisoformat(sandbox.show()["expires"]).timestamp()
    time.sleep(max(0, end + 1.2 - time.time()))


def test_a_pause_in_the_last_second_keeps_the_sandbox(api, daemon):
    guest = api.create(timeout=3600)
    mark(sandbox := Sandbox(daemon, guest.id), "kept")
    with ThreadPoolExecutor() as pool:
        pauses = []

        def pause():
            pauses.append(pool.submit(api.call, "POST", f"{guest.path}/pause"))

        daemon.ctl("set", sandbox, "--ttl", "3s")
        with caught_saver(daemon, cause=pause):
            outlast_ttl(sandbox)
    assert pauses[0].result().status == 204
    assert sandbox.show()["expires"] is None
    assert api.call("POST", f"{guest.path}/connect", {"timeout": 3600}).status == 201
    assert marked(sandbox) == "kept"


@pytest.mark.once
def test_a_snapshot_in_the_last_second_is_made_and_a_later_request_is_too_late(daemon):
    mark(sandbox := daemon.create(), "kept")
    daemon.ctl("set", sandbox, "--ttl", "3s")
    with caught_saver(daemon, "snapshot", "--name", "last", sandbox):
        outlast_ttl(sandbox)
        early, late = daemon.clients[-1], daemon.spawn("set", sandbox, "--ttl", "1h")
    assert (early.wait(DEADLINE), late.wait(DEADLINE)) == (0, 1)
    assert "ttl" in sandbox.wait_state("ended")["reason"]
    assert marked(daemon.create("--from", "last")) == "kept"


@pytest.mark.once
def test_pausing_a_sandbox_whose_vm_died_ends_its_ttl(api, daemon):
    guest = api.create(timeout=3600)
    daemon.kill((sandbox := Sandbox(daemon, guest.id)).process("vmm"))
    sandbox.wait_state("failed")
    assert [api.call("POST", f"{guest.path}/pause").status for _ in range(2)] == [204, 409]
    assert sandbox.show()["expires"] is None


@pytest.mark.once
def test_a_ttl_that_pauses_keeps_a_failed_sandbox_for_a_connect(api, daemon):
    guest = api.create(timeout=3600, autoPause=True)
    mark(sandbox := Sandbox(daemon, guest.id), "kept")
    sandbox.exec("sh", "-c", PANIC, status=125)
    daemon.ctl("set", sandbox, "--ttl", "1ms")
    wait_for(lambda: sandbox.show()["expires"] is None, "the ttl to run out")
    assert api.call("GET", guest.path).json["state"] == "paused"
    assert "panic" in guest.call("GET", "/health").json["message"]
    assert api.call("POST", f"{guest.path}/connect", {"timeout": 3600}).status == 201
    assert guest.sh("cat /mark") == "kept"
