"""What earlier releases stored still opens whole.  Never edit a sample: add one."""

import contextlib
import json
import os
import shutil
import sqlite3

import pytest

from harness import TOP
from procfs import DAEMON_ROLES

SAMPLES = sorted(path.parent for path in TOP.glob("regress/formats/*/shown.json"))


def assert_keeps(now, then):
    """A later release may add fields."""
    assert len(now) == len(then) > 0
    for new, old in zip(now, then, strict=True):
        assert {key: new.get(key) for key in old} == old


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_sample_opens(new_daemon, tmp_path, sample):
    shown = json.loads((sample / "shown.json").read_text())
    daemon = new_daemon(wait=False, image_dir=tmp_path, **shown["config"])
    assert daemon.stop() == 0

    for file in daemon.state_dir.glob("engine/state.db*"):
        file.unlink()
    with contextlib.closing(sqlite3.connect(file := daemon.state_dir / "engine/state.db")) as db:
        db.executescript((sample / "state.sql").read_text())
    os.chown(file, daemon.first_uid + DAEMON_ROLES.index("engine"), -1)
    shutil.copyfile(sample / "audit.jsonl", daemon.audit_log)
    shutil.copyfile(sample / "audit.head", daemon.state_dir / "audit.head")
    daemon.start(wait=False)

    assert_keeps(daemon.json("list"), shown["list"])
    assert_keeps(daemon.json("snapshots"), shown["snapshots"])
    assert daemon.ctl("console", "failed").stdout == shown["console"] != ""
    lines = [json.loads(line) for line in (sample / "audit.jsonl").read_text().splitlines()]
    log = daemon.audit()
    assert log[: len(lines)] == lines and log[len(lines)]["prev"] == lines[-1]["hash"]
    daemon.ctl("audit", "--verify")
