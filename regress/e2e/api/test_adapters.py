"""adapters/, against a daemon's API."""

import asyncio
import http.server
import importlib
import os
import sys
import threading
from types import SimpleNamespace
from unittest import mock

import pytest

from api_fixtures import Api, Guest
from harness import TOP, VENVS, run

pytestmark = pytest.mark.once

ADAPTERS = TOP / "adapters"
# Or they would try to report to their makers, and wait on a network with no way out.
QUIET = {"CREWAI_DISABLE_TELEMETRY": "true", "OTEL_SDK_DISABLED": "true"}


@pytest.fixture(scope="module")
def api(module_daemon):
    return Api(module_daemon(start=False))


@pytest.fixture
def load(api, borrow, monkeypatch):
    borrow(api.daemon, may_restart=True)
    monkeypatch.syspath_prepend(ADAPTERS)
    for name, value in api.environment.items():
        monkeypatch.setenv(name, value)
    return lambda name="": importlib.import_module(f"spaced_agents{name}")


def test_checkpoint_and_rewind(api, load):
    agents, guest = load(), api.create()
    with pytest.raises(agents.SpacedError, match="no snapshot"):
        agents.rewind(guest.id)
    first = agents.checkpoint(guest.id)
    guest.sh("touch a")
    agents.checkpoint(guest.id)
    guest.sh("touch b")
    api.daemon.stop()
    api.daemon.start()
    assert guest.sh("ls").split() == ["a", "b"]
    agents.rewind(guest.id)
    assert guest.sh("ls") == "a"
    agents.rewind(guest.id, first)
    assert guest.sh("ls") == ""

    # A model may name only what its own tools have made.
    checkpoint, rewind = load(".functions").rewind_functions(guest.id)
    assert rewind(first).startswith("Error: give an id")
    assert "is back" in rewind(checkpoint())
    api.call("DELETE", guest.path)
    assert checkpoint().startswith("Error: nothing was saved")
    assert rewind().startswith("Error")


@pytest.mark.slow
def test_history_undo_and_promote(api, load):
    agents, guest = load(), api.create(history=True)
    history, diff, undo = load(".functions").history_functions(guest.id)
    assert history() == "There are no steps." and undo().startswith("Error")
    guest.sh("touch a")
    guest.sh("touch b")
    assert history(1) == "2: /bin/sh -c 'touch b'"
    assert diff(2) == "added '/home/user/b'" and diff(9).startswith("Error")
    first, second = (step["snapshot"] for step in agents.history(guest.id))
    assert b"b/user/a\nnew file" in agents.patch(guest.id, first, second, path="/home")
    assert agents.read_at(guest.id, second, "/home/user/a") == b""
    assert undo() == "Back before step 2: /bin/sh -c 'touch b'"
    assert agents.undo(guest.id, 3)["command"] == "undo 2"
    assert [step["kind"] for step in agents.history(guest.id)] == ["exec", "exec", "undo", "undo"]
    fork = Guest(api, api.call("POST", f"{guest.path}/fork", {}).json[0]["sandbox"])
    fork.sh("touch c")
    assert agents.branches(guest.id) == [fork.id]
    assert agents.promote(fork.id) == guest.id
    assert (agents.branches(guest.id), guest.sh("ls").split()) == ([], ["a", "b", "c"])


@pytest.mark.parametrize(
    "variables, text",
    [
        ({}, "not found"),
        ({"E2B_API_KEY": "e2b_00"}, "key"),
        ({"E2B_API_KEY": ""}, "E2B_API_KEY is not set"),
        ({"E2B_API_URL": ""}, "E2B_API_URL is not set"),
        ({"E2B_API_URL": "localhost:1"}, "must begin with http"),
        ({"E2B_API_URL": "http://127.0.0.1:1"}, "cannot reach spaced"),
    ],
)
def test_errors_name_their_cause(load, variables, text):
    with mock.patch.dict(os.environ, variables), pytest.raises(load().SpacedError, match=text):
        load().checkpoint("absent")


def test_a_rewind_is_not_reported_on_another_servers_word(load, monkeypatch):
    class Agreeable(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Agreeable) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("E2B_API_URL", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(load().SpacedError, match="not spaced's API"):
            load().rewind("any")


def test_autogpt_blocks_on_a_stand_in_for_its_classes(api, load):
    """AutoGPT's platform cannot be installed, so this shows nothing of how it takes them."""

    def outputs(block, client="agents", **inputs):
        async def collect():
            given = SimpleNamespace(sandbox_id=guest.id, **inputs)
            key = SimpleNamespace(api_key=mock.Mock(get_secret_value=lambda: api.keys[client]))
            return {name: value async for name, value in block.run(given, credentials=key, more=1)}

        found = asyncio.run(collect())
        assert all(hasattr(block.output_schema, name) for name in found)
        return found

    backend = mock.MagicMock(Block=SimpleNamespace, BlockSchema=object)
    names = "backend", "backend.sdk", "backend.data", "backend.data.model"
    with mock.patch.dict(sys.modules, dict.fromkeys(names, backend)):
        blocks = load(".autogpt")
    save, back, guest = blocks.CheckpointSandboxBlock(), blocks.RewindSandboxBlock(), api.create()
    saved = outputs(save)
    guest.sh("touch file")
    assert outputs(save, client="others").keys() == {"error"}
    assert outputs(back, client="others", checkpoint_id="").keys() == {"error"}
    assert outputs(back, checkpoint_id=saved["checkpoint_id"]) == {"sandbox_id": guest.id}
    assert guest.sh("ls") == ""

    undo, guest = blocks.UndoSandboxStepBlock(), api.create(history=True)
    assert outputs(undo, step=0).keys() == {"error"}
    guest.sh("touch file")
    assert outputs(undo, step=0) == {"sandbox_id": guest.id, "command": "/bin/sh -c 'touch file'"}
    assert guest.sh("ls") == ""


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["langchain", "crewai"])
def test_an_agent_breaks_its_sandbox_rewinds_and_finishes(api, borrow, framework, tmp_path):
    daemon = borrow(api.daemon)
    seen = max((line["seq"] for line in daemon.audit()), default=0)
    paths = {"PYTHONPATH": f"{ADAPTERS}:{ADAPTERS}/examples", "HOME": str(tmp_path)}
    done = run(
        [VENVS / framework / "bin/python", "-B", TOP / f"regress/clients/{framework}_loop.py"],
        env=api.environment | paths | QUIET,
        cwd=tmp_path,
        timeout=1200,
    )
    assert done.stdout.splitlines()[-1] == "the answer is 42"
    assert [line["event"] for line in daemon.audit("--after", seen)].count("rollback") == 3
    assert daemon.json("list") == []


@pytest.mark.slow
@pytest.mark.parametrize("framework, call", [("langchain", "invoke({})"), ("crewai", "run()")])
def test_a_frameworks_history_tools(api, borrow, framework, call, tmp_path):
    borrow(api.daemon)
    (guest := api.create(history=True)).sh("touch file")
    code = f"""from spaced_agents.{framework} import history_tools
for tool in history_tools("{guest.id}"): print(tool.name, tool.{call})"""
    paths = {"PYTHONPATH": str(ADAPTERS), "HOME": str(tmp_path)}
    python = VENVS / framework / "bin/python"
    said = run([python, "-Bc", code], env=api.environment | paths | QUIET, timeout=600).stdout
    assert "history 1: /bin/sh" in said and "undo Back before step 1" in said
    assert guest.sh("ls") == ""
