"""What a release's own programs saved, built from the history, opens whole with this build."""

import hashlib
import json
import os
import platform
import shutil

import pytest

import harness
from harness import BUILD, DEADLINE, IMAGES, TOP, run, run_fetching
from snapshot_tools import change, checksums, mark, marked, snapshot, start_keeper
from test_formats import assert_keeps

pytestmark = pytest.mark.once

RELEASE = "8fec180c100df154e14f4aa4ba98bc035bc724b3"

# The clone may be another user's.
GIT = ["git", "-c", f"safe.directory={TOP}", "-C", TOP]

WAITER = "mkfifo /run/go; echo before; read word </run/go; echo $word; exit 7"


@pytest.fixture(scope="module")
def release():
    """The release's build folder, which is kept for the next run."""
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        pytest.skip(f"the seccomp lists of {RELEASE:.7} suit only Debian 12")
    source = BUILD / "releases" / RELEASE
    if not (source / "built").exists():
        if run([*GIT, "cat-file", "-e", RELEASE], status=None).returncode != 0:
            pytest.skip(f"this copy's history lacks {RELEASE:.7}; see git fetch --unshallow")
        source.mkdir(parents=True, exist_ok=True)
        run(["tar", "-xC", source], input=run([*GIT, "archive", RELEASE], text=False).stdout)
        # Without the optimizer, which takes most of the time, or the outer make's settings.
        make = ["make", "-sC", source, f"-j{os.cpu_count()}", "CFLAGS=-O0", "CPPFLAGS=-w"]
        run(make, env={"PATH": os.environ["PATH"]}, timeout=10 * DEADLINE)
        (source / "built").touch()
    return source / "build"


def agent_of(build):
    return hashlib.md5((build / "libexec/spaced/spaced-agent").read_bytes()).hexdigest()


def agent_in(sandbox):
    return sandbox.sh("md5sum </proc/1/exe").split()[0]


def identities(rows):
    keys = "id", "name", "template", "client", "created", "labels", "groups", "kind", "sandbox"
    return [{key: row[key] for key in keys if key in row} for row in rows]


def test_what_the_release_saved_opens_whole(release, new_daemon, image_dir, tmp_path):
    # With a kernel at hand, spaceimg makes only the initramfs, which holds the agent.
    shutil.copytree(IMAGES / ".kernel", image_dir / ".kernel", copy_function=shutil.copy)
    run_fetching([release / "sbin/spaceimg", "-d", image_dir, "kernel"])
    with pytest.MonkeyPatch.context() as old:
        old.setattr(harness, "SPACED", release / "sbin/spaced")
        old.setattr(harness, "SPACECTL", release / "bin/spacectl")
        daemon = new_daemon(
            image_dir=image_dir, templates={"default": {"memory": "256M", "pool": 0}}
        )
        sandbox = daemon.create("--name", "work", "--label", "a=b", "--env", "WORD=kept")
        earlier = start_keeper(sandbox)
        mark(sandbox, "earlier")
        snapshot(sandbox, "--name", "named")
        later, waiter = change(sandbox, "later"), sandbox.detach(WAITER)
        mark(sandbox, "later")
        sandboxes, snapshots = daemon.json("list"), daemon.json("snapshots")
        assert daemon.stop() == 0
    lines = [json.loads(line) for line in daemon.audit_log.read_text().splitlines()]
    assert earlier != later and {"create", "exec", "snapshot"} <= {line["event"] for line in lines}

    # The old initramfs is gone, as after the upgrade's own "spaceimg kernel".
    daemon.configure(image_dir=IMAGES)
    shutil.rmtree(image_dir)
    daemon.start(wait=False)
    assert (daemon.process("engine").dir / "exe").readlink().is_relative_to(harness.LIBEXEC)

    sandbox.wait_state("running")
    assert_keeps(daemon.json("list"), identities(sandboxes))
    assert_keeps([s for s in daemon.json("snapshots") if s["name"]], identities(snapshots))
    assert agent_in(sandbox) == agent_of(release) != agent_of(BUILD)
    assert (checksums(sandbox), marked(sandbox)) == (later, "later")
    sandbox.sh("echo $WORD >/run/go")
    assert daemon.ctl("attach", sandbox, waiter, status=7).stdout == "before\nkept\n"

    # The old agent still copies, and has its commands killed.
    (tmp_path / "in").write_bytes(data := os.urandom(100_000))
    daemon.ctl("cp", tmp_path / "in", f"{sandbox}:/copy")
    daemon.ctl("cp", f"{sandbox}:/copy", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == data
    sandbox.exec("sleep", 9999, flags=["--timeout", "200ms"], status=124)
    daemon.ctl("kill", sandbox, sleeper := sandbox.detach("exec sleep 9999"))
    daemon.ctl("wait", sandbox, sleeper, status=143)

    copy = daemon.create("--from", "named")
    assert (checksums(copy), marked(copy)) == (earlier, "earlier")
    assert marked(sandbox) == "later"
    again = snapshot(sandbox)
    daemon.ctl("rollback", sandbox, "named")
    assert marked(sandbox) == "earlier"
    daemon.ctl("rollback", "--cold", sandbox, again)
    assert sandbox.sh("cat /mark") == "later"

    log = daemon.audit()
    assert log[: len(lines)] == lines and log[len(lines)]["prev"] == lines[-1]["hash"]
    daemon.ctl("audit", "--verify")
    daemon.destroy_sandboxes()
