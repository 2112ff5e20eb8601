"""Backup and restore, by the very commands of docs/operating.md, in a folder that stands for /."""

import json
import re
import shlex
import shutil
from types import SimpleNamespace

import pytest
import yaml

from api_fixtures import Api
from build_fixtures import build, context, image_dir, small_layer
from gateway_fixtures import API, URL, rule
from gateway_whole import Whole
from harness import DEADLINE, GIB, MIB, TOP, Sandbox, run
from snapshot_tools import change, checksums, folder, mark, marked, snapshot, start_keeper
from volume import state_on

pytestmark = [pytest.mark.slow, pytest.mark.once]

HEADER = "caller-5f0c2a9e71d4b8"
FILL = "head -c 4M /dev/urandom | tee {0} | md5sum; sync"


def example(heading, language="sh"):
    section = (TOP / "docs/operating.md").read_text().split(f"\n### {heading}\n")[1]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


def commands(heading, root):
    """They get no shell, so that every absolute path can be moved beneath root."""
    for line in example(heading).replace("\\\n", "").splitlines():
        sudo, *words = shlex.split(line)
        assert sudo == "sudo" and not re.search(r"=/| -\w/|\.\.", line), line
        yield [f"{root}{word}" if word.startswith("/") else word for word in words]


def follow(heading, root, daemon):
    """The harness stands in for systemd."""
    for words in commands(heading, root):
        match words:
            case ["systemctl", "stop", "spaced"]:
                assert daemon.stop() == 0
            case ["systemctl", "start", "spaced"]:
                daemon.start(wait=False)
            case ["spaced", "-f", config]:
                assert config == str(daemon.config_file)
                daemon.start(wait=False)
            case ["spacectl", *args]:
                daemon.ctl(*args, timeout=5 * DEADLINE)
            case _:
                assert words[0] in ("install", "flock", "tar", "mv", "rm"), words
                run(words, timeout=5 * DEADLINE)


def occupied(path):
    return int(run(["du", "-sB1", path]).stdout.split()[0])


def catalog(daemon):
    """What a restore must leave as it was."""

    def part(keys, *command):
        return [[row.get(key) for key in keys.split()] for row in daemon.json(*command)]

    return {
        "sandboxes": part("id name client labels created", "list"),
        "snapshots": [s for s in part("kind id name parent", "snapshots") if s[0] != "saved"],
        "steps": part("step command snapshot", "history", "work"),
        "volumes": part("id name size writer", "volume", "list"),
        "builds": [t for t in part("id name tags", "templates") if t[0]],
    }


@pytest.fixture(scope="module")
def host(world, module_daemon, tmp_path_factory):
    """A daemon that held one of everything when it was backed up, and has moved on since."""
    scratch = tmp_path_factory.mktemp("backup")
    daemon = module_daemon(start=False)
    root = daemon.dir
    daemon.config_file = root / "etc/spaced/spaced.yaml"
    daemon.state_dir = root / "var/lib/spaced"
    daemon.audit_log = root / "var/log/spaced/audit.jsonl"
    for path in daemon.config_file.parent, daemon.state_dir:
        path.mkdir(parents=True)
    shutil.move(image_dir(scratch, tiny=small_layer()), daemon.state_dir)
    daemon.configure(
        state_dir=daemon.state_dir,
        image_dir=daemon.state_dir / "images",
        audit_log=daemon.audit_log,
        templates={"default": {"memory": "256M", "disk": "64G", "pool": 0}},
    )
    api = Api(daemon, start=False)
    groups = {"mirrors": [rule()], "forge": [rule("forge.example")]}
    daemon.configure(groups=groups, upstream={"ca_file": world.authority.cert})
    Whole(world, daemon)
    was = SimpleNamespace(daemon=daemon, root=root)

    # Forgetting a snapshot punches holes in a layer that later ones rest on.
    work = daemon.create("--name", "work", "--label", "a=b")
    start_keeper(work)
    forgotten = snapshot(work)
    was.named = change(work, "named")
    snapshot(work, "--name", "named")
    daemon.ctl("forget", forgotten)
    work.destroy()
    work = daemon.create("--name", "work", "--from", "named", "--history")
    was.latest = change(work, "latest")

    daemon.ctl("volume", "create", "--size", "20G", "data")
    writer = daemon.create("-v", "data:/data")
    was.volume = writer.sh(FILL.format("/data/file"))
    writer.destroy()

    # What a dead VM leaves is a sparse file as long as its whole disk.
    failed = daemon.create("--name", "failed")
    was.disk = failed.sh(FILL.format("/file"))
    daemon.kill(failed.process("vmm"))
    failed.wait_state("failed")

    mark(asleep := daemon.create("--name", "asleep"), "asleep")
    daemon.ctl("pause", "--disk", asleep)

    dockerfile = "FROM localhost/tiny\nRUN echo built >/built\n"
    build(daemon, "built", "--memory", "128M", context(scratch / "context", dockerfile))

    with world.host.enter():
        rules = {API: [{"transform": {"headers": {"X-Key": HEADER}}}]}
        was.caller = api.create(timeout=86400, network={"rules": rules}).id

    was.catalog, was.log = catalog(daemon), daemon.audit()
    follow("Making a backup", root, daemon)
    daemon.settle()
    assert checksums(work) == was.latest != change(work, "too late")
    return was


def assert_restored(daemon, was):
    def named(name):
        return Sandbox(daemon, name)

    daemon.settle()
    assert catalog(daemon) == was.catalog and all(was.catalog.values())
    states = [named(name).show()["state"] for name in ("work", "failed", "asleep")]
    assert states == ["running", "failed", "saved"]
    assert daemon.audit()[: len(was.log)] == was.log

    assert any(path.stat().st_size >= 64 * GIB for path in folder(daemon).glob("*/disk"))
    assert occupied(daemon.state_dir) < occupied(daemon.state_dir / "images") + 2 * GIB

    assert checksums(named("work")) == was.latest
    daemon.ctl("undo", "work", 1)
    assert checksums(named("work")) == was.named != was.latest
    assert checksums(daemon.create("--from", "named")) == was.named
    for name in "asleep", "failed":
        daemon.ctl("resume", name)
    assert marked(named("asleep")) == "asleep"
    assert named("failed").sh("md5sum </file") == was.disk
    assert daemon.create("-v", "data:/data").sh("md5sum </data/file") == was.volume
    assert daemon.create("--template", "built").sh("cat /built") == "built"
    daemon.ctl("audit", "--verify")
    assert "recover" not in {line["event"] for line in daemon.audit()}


def test_a_running_daemon_is_not_backed_up(host):
    archive = host.root / "var/backups/spaced/state.tar.zst"
    before = archive.stat().st_mtime_ns
    (copy,) = (words for words in commands("Making a backup", host.root) if "tar" in words)
    assert "failed to get lock" in run(copy, status=1).stderr
    assert archive.stat().st_mtime_ns == before
    assert archive.parent.stat().st_mode & 0o077 == 0


def test_a_backup_is_tried_at_another_path_beside_its_daemon(host, new_daemon):
    heading, trial = "Restoring at another path", new_daemon(start=False)
    paths = yaml.safe_load(example(heading, "yaml"))
    trial.config = {"vmm": trial.config["vmm"]}
    for key, path in paths.items():
        setattr(trial, key, trial.dir / path.lstrip("/"))
    trial.config_file = trial.dir / "srv/trial.yaml"
    trial.config_file.parent.mkdir()
    trial.configure(**{key: getattr(trial, key) for key in paths})
    (trial.dir / "var").symlink_to(host.root / "var")
    follow(heading, trial.dir, trial)

    assert trial.first_uid != host.daemon.first_uid
    assert_restored(trial, host)
    assert "withheld" in trial.ctl("show", host.caller).stdout
    assert trial.ctl("policy", "--sandbox", host.caller, "GET", URL, status=1).stdout
    assert Sandbox(host.daemon, host.caller).works()


def test_a_lost_host_is_restored_over_a_new_installation(host, origin):
    daemon = host.daemon
    ca, config = (daemon.state_dir / "ca.crt").read_text(), daemon.config_file.read_text()
    daemon.destroy_sandboxes()
    assert daemon.stop() == 0
    for path in daemon.state_dir, daemon.audit_log.parent:
        shutil.rmtree(path)
    daemon.configure(groups={}, clients={})
    daemon.start(wait=False)
    assert daemon.json("list") == [] and (daemon.state_dir / "ca.crt").read_text() != ca

    # What an earlier restore moved aside must not be in the way.
    for path in daemon.state_dir, daemon.audit_log.parent:
        (path.with_suffix(".old") / "earlier").mkdir(parents=True)
    follow("Restoring", host.root, daemon)
    assert daemon.config_file.read_text() == config
    assert (daemon.state_dir / "ca.crt").read_text() == ca
    assert_restored(daemon, host)

    # The guest trusts only the old CA, and only the old seal.key opens its header.
    origin.handler = lambda peer, head: peer.reply(b"{}")
    assert json.loads(Sandbox(daemon, host.caller).sh(f"curl -sS {URL}/")) == {}
    assert origin.requests[-1]["x-key"] == HEADER


def test_a_snapshot_of_the_file_system_restores_as_after_a_crash(new_daemon, tmp_path):
    """The copy also loses its holes and its owners, and its audit log is from a later moment."""
    templates = {"default": {"memory": "256M", "disk": "128M", "pool": 0}}
    daemon, restored = (new_daemon(start=False, templates=templates) for _ in range(2))
    with state_on(daemon, "ext4") as volume:
        daemon.start()
        mark(asleep := daemon.create(), "asleep")
        daemon.ctl("pause", "--disk", asleep)
        mark(busy := daemon.create(), "earlier")
        earlier = snapshot(busy)
        digest = busy.sh(FILL.format("/file"))
        busy.detach("while :; do dd if=/dev/urandom of=/churn bs=64k count=8 conv=fsync; done")

        # LVM, too, freezes the file system and then keeps its blocks.
        run(["fsfreeze", "--freeze", volume.top])
        try:
            run(["cp", "--sparse=always", volume.image, image := tmp_path / "image"])
        finally:
            run(["fsfreeze", "--unfreeze", volume.top])
        busy.sh("echo later >/file; sync")
        shutil.copy(daemon.audit_log, restored.audit_log)

    (mounted := tmp_path / "mounted").mkdir()
    run(["mount", "-o", "loop", image, mounted])
    try:
        run(["cp", "-R", "--sparse=never", mounted, restored.state_dir])
    finally:
        run(["umount", mounted])
        image.unlink()
    assert occupied(restored.state_dir / "cells") >= 128 * MIB
    (restored.state_dir / "uid_range").unlink()

    restored.start()
    asleep.daemon = busy.daemon = restored
    assert (asleep.show()["state"], busy.show()["state"]) == ("saved", "failed")
    for sandbox in asleep, busy:
        restored.ctl("resume", sandbox)
    assert (marked(asleep), busy.sh("md5sum </file")) == ("asleep", digest)
    restored.ctl("rollback", busy, earlier)
    assert marked(busy) == "earlier"
    restored.ctl("audit", "--verify")
