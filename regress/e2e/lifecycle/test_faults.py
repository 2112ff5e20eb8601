"""`make faults`: short runs of it, and its checks against a daemon that does wrong."""

import contextlib
import json
import os
import sys

import pytest

import s3
from actions import Client
from checks import Checker
from contents import BLOCK, BLOCKS, Contents, Write, block
from episode import Episode
from harness import DEADLINE, TOP, Sandbox, run, wait_for
from ledger import EMPTY, Box
from rig import Rig
from strikes import cut_power
from violation import Violation

pytestmark = pytest.mark.once

slow = pytest.mark.slow


def faults(folder, *args):
    argv = [sys.executable, TOP / "regress/faults/faults.py", "--folder", folder, *args]
    env = {"SPACED_ACCEL": "emulate"} | os.environ | {"PYTHONPATH": str(TOP / "regress/e2e/lib")}
    run([*argv, "--json", folder / "summary"], env=env, timeout=25 * DEADLINE)
    return json.loads((folder / "summary").read_text())


@slow
def test_a_run_of_faults_passes_and_goes_on_where_it_ended(tmp_path):
    first = faults(tmp_path, "--seed", 1, "--faults", 10)
    assert first["faults"] == 10 and len(first["kinds"]) > 4 and first["failures"] == {}
    assert faults(tmp_path, "--seed", 1, "--faults", 12)["faults"] == 12
    results = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert [(each["episode"], len(each["faults"])) for each in results] == [("1.0", 10), ("1.1", 2)]


@slow
@pytest.mark.skipif(s3.WEED is None, reason=s3.NO_WEED)
def test_a_run_of_faults_in_a_cluster(tmp_path):
    summary = faults(tmp_path, "--seed", 1, "--faults", 5, "--nodes", 3)
    assert summary["faults"] == 5 and summary["failures"] == {}


def test_a_write_may_be_torn_only_if_it_had_no_answer():
    def disk(*blocks):
        return Contents.parse(b"disk\n" + b"".join(blocks).ljust(BLOCK * BLOCKS, b"\0"))

    write = Write(7, range(2), ("disk",), "synced")
    whole, torn = disk(block(7, 0), block(7, 1)), disk(block(7, 0))
    answered, cut_short = Contents().after(write), Contents().after(write, is_whole=False)
    assert not answered.differences(whole) and not answered.booted().differences(whole)
    assert "blocks 1-1 of its disk have nothing" in answered.booted().differences(torn)[0]
    assert not cut_short.differences(whole) and not cut_short.differences(torn)
    assert "garbage" in cut_short.differences(disk(block(7, 1)))[0]

    cached = Contents().after(Write(7, range(2), ("disk",), "cached"))
    assert cached.differences(torn) and not cached.booted().differences(torn)


@pytest.fixture(scope="module")
def rig():
    with contextlib.ExitStack() as stack:
        yield Rig(stack, nodes=1)


@pytest.fixture
def episode(rig):
    yield Episode(rig, "checks", print)
    rig.mend()
    rig["a"].destroy_sandboxes()
    rig.witness.calls.clear()
    rig.engines["a"] = rig["a"].processes("engine")


def new_box(episode):
    """With no groups.  All is well so far."""
    box, scene = Box(1, EMPTY, {frozenset()}, has_history=False), episode.scene()
    Client(scene).make(box, "create")
    Checker(scene).check_all()
    return box


@slow
def test_the_checks_find_a_lost_write(rig, episode, monkeypatch):
    """A power cut may take a sandbox's memory, but not what a secret rollback takes."""
    monkeypatch.setattr(Write, "draw", lambda _, n, __: Write(n, range(8), ("disk",), "synced"))
    box, scene = new_box(episode), episode.scene()
    rig["a"].ctl("snapshot", box.id)
    Client(scene).write(box)
    rig["a"].ctl("rollback", box.id)
    assert Sandbox(rig["a"], box.id).works()
    cut_power(scene)
    rig.mend()
    with pytest.raises(Violation, match=r"lost: in box 1 .* blocks 0-7 of its disk have nothing"):
        Checker(scene).check_all()


@slow
def test_the_checks_find_access_that_has_widened(rig, episode):
    box = new_box(episode)
    rig["a"].ctl("groups", box.id, "two")
    with pytest.raises(Violation, match=r"widened: box 1 .* has the groups \['two'\]"):
        Checker(episode.scene()).check_all()

    # Also when it has passed, and only the server has seen it.
    wait_for(lambda: rig.witness.has_heard(box.id, 0), "a call")
    rig["a"].ctl("groups", box.id, "--none")
    with pytest.raises(Violation, match=f"widened: {box.id} used group two"):
        Checker(episode.scene()).check_all()


@slow
def test_the_checks_find_a_leak(rig, episode):
    new_box(episode)
    stray = rig["a"].create()
    with pytest.raises(Violation, match="leaked: there is a sandbox too many"):
        Checker(episode.scene(), patience=0).check_all()
    stray.destroy()
    episode.close()

    (layer := rig["a"].state_dir / "engine/snapshots/123456789abc").mkdir()
    try:
        with pytest.raises(Violation, match="leaked: the file state/engine/snapshots/N on node a"):
            Checker(episode.scene(), patience=0).check_nothing_is_left()
    finally:
        layer.rmdir()


@slow
def test_the_checks_find_a_hang(rig, episode):
    box = new_box(episode)
    rig.witness.allow(box.id, ["one"], 0)
    rig["a"].ctl("groups", box.id, "one")
    box.groups = {frozenset({"one"})}
    rig.cluster.nodes["a"].partition()
    with pytest.raises(Violation, match=r"hung: box 1 .* cannot use its groups"):
        Checker(episode.scene(), patience=1).check_all()
