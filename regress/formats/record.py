"""usage: record.py FOLDER

Keep a sample of what this release stores, which test_formats.py holds later ones to.  A
snapshot's memory and disk are too large to keep, so it has only their records, and the layers
and the store's objects are small ones that regress/unit/layers.c and courier.c make and check.
"""

import contextlib
import json
import shutil
import sqlite3
import sys
from pathlib import Path

from harness import BUILD, Daemon, isolate, run, wait_for
from snapshot_tools import PANIC, snapshot

CONFIG = {
    "templates": {"default": {"memory": "128M", "pool": 0}},
    "groups": {"mirrors": [{"host": "mirror.example"}]},
    "clients": {"agents": {"templates": ["default"], "groups": ["mirrors"]}},
}


def work(daemon: Daemon) -> None:
    settings = ["--name", "kept", "--label", "team=größe", "-e", "A=1", "--idle", "1h"]
    kept = daemon.create("--client", "agents", "--group", "mirrors", *settings)
    kept.exec("getent", "ahostsv4", "mirror.example", "other.example", status=None)
    snapshot(kept, "--name", "named")
    snapshot(kept)
    daemon.ctl("pause", "--disk", kept)
    failed = daemon.create("--name", "failed")
    failed.exec("sh", "-c", PANIC, status=125)
    wait_for(lambda: bool(failed.show()["snapshot"]), "its disk to be kept")


def record(daemon: Daemon, folder: Path) -> None:
    shown = {"list": daemon.json("list"), "snapshots": daemon.json("snapshots")}
    for sandbox in shown["list"]:
        del sandbox["node"]
    shown |= {"config": CONFIG, "console": daemon.ctl("console", "failed").stdout}
    assert daemon.stop() == 0

    folder.mkdir()
    (folder / "shown.json").write_text(json.dumps(shown, indent=1) + "\n")
    shutil.copyfile(daemon.audit_log, folder / "audit.jsonl")
    shutil.copyfile(daemon.state_dir / "audit.head", folder / "audit.head")
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "engine/state.db")) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        lines = [f"PRAGMA user_version = {version};", *db.iterdump()]
    (folder / "state.sql").write_text("\n".join(lines) + "\n")
    run([BUILD / "unit/courier", folder / "store"])
    run([BUILD / "unit/layers", folder / "layers"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: record.py folder")
    isolate()
    with contextlib.closing(Daemon(**CONFIG)) as recorded:
        work(recorded.start())
        record(recorded, Path(sys.argv[1]))
