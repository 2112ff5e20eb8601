"""The make targets that a user types."""

import math
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import harness
from harness import BUILD, DEADLINE, IMAGES, TOP, VMM, WITHOUT_KVM, run, run_fetching
from procfs import processes

pytestmark = pytest.mark.once

SCREEN_ROWS, SCREEN_COLUMNS = 24, 80

# Not those of the make that runs the tests.
ENV = {key: value for key, value in os.environ.items() if not key.startswith(("MAKE", "MFLAGS"))}
ENV["SPACED_ACCEL"] = VMM.get("accel", "kvm")


def make(*args):
    return ["make", "--no-print-directory", "-C", TOP, f"B={BUILD}", f"IMAGES={IMAGES}", *args]


def rows(text):
    return sum(max(1, math.ceil(len(line) / SCREEN_COLUMNS)) for line in text.splitlines())


def left_running():
    first = int((BUILD / "run/state/uid_range").read_text())
    return list(processes(range(first, first + harness.UID_BLOCK)))


def test_install_and_uninstall(new_daemon, tmp_path, monkeypatch):
    place = [f"DESTDIR={tmp_path}/a root", "PREFIX=/opt/spaced"]
    prefix = tmp_path / "a root/opt/spaced"
    run(make("install", *place), env=ENV)
    for path in "sbin/spaceimg", "share/man/man8/spaced.8", "share/man/man1/spacectl.1":
        assert (prefix / path).is_file()

    monkeypatch.setattr(harness, "SPACED", prefix / "sbin/spaced")
    monkeypatch.setattr(harness, "SPACECTL", prefix / "bin/spacectl")
    daemon = new_daemon()
    assert daemon.create().works()
    assert (daemon.process("engine").dir / "exe").readlink().is_relative_to(prefix)
    for target in "install", "uninstall":
        assert "stop it first" in run(make(target, *place), env=ENV, status=2).stderr
    daemon.stop()

    run(make("uninstall", *place), env=ENV)
    assert [path for path in prefix.rglob("*") if not path.is_dir()] == []


def test_run_passes_the_command_as_typed_and_reuses_its_snapshot():
    command = """x='$(shell false)  "#'; echo "$x" $((6*7)) `cat` \\$HOME"""
    done = run(make("run", f"CMD={command}"), env=ENV, input="input\n")
    assert done.stdout == '$(shell false)  "# 42 input $HOME\n'
    assert left_running() == []
    assert all(line.startswith("==> ") for line in done.stderr.splitlines()), done.stderr

    snapshots = list(BUILD.glob("run/state/engine/snapshots/*"))
    assert run(make("run", "CMD=false"), env=ENV, status=2).stdout == ""
    assert list(BUILD.glob("run/state/engine/snapshots/*")) == snapshots != []


def test_run_without_kvm_says_in_one_line_that_it_emulates():
    env = {key: value for key, value in ENV.items() if key != "SPACED_ACCEL"}
    done = run([*WITHOUT_KVM, *make("run", "CMD=echo $((6*7))")], env=env)
    assert done.stdout == "42\n"
    (notice,) = (line for line in done.stderr.splitlines() if "emulat" in line)
    assert "no security boundary" in notice and "no /dev/kvm" in notice


def test_a_failed_run_names_its_log(tmp_path):
    (compiler := tmp_path / "cc").write_text("seq 1000; exit 1\n")
    error = run(make("run", f"B={tmp_path}", f"CC=sh {compiler}"), env=ENV, status=2).stderr
    assert rows(error) <= SCREEN_ROWS and f"{tmp_path}/setup.log" in error
    assert "\n1\n2\n3\n" in (tmp_path / "setup.log").read_text()


def test_run_cleans_up_after_ctrl_c():
    # A shell holds back a SIGINT that comes just as it starts its next command.
    with subprocess.Popen(
        make("run", "CMD=echo started >/tmp/said; exec tail -f /tmp/said"),
        env=ENV,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as job:
        try:
            assert job.stdout.readline() == b"started\n"
            (engine,) = (process for process in left_running() if process.role == "engine")
            config = Path(
                Path(f"/proc/{engine.status()['PPid']}/cmdline").read_text().split("\0")[-2]
            )
        finally:
            os.killpg(job.pid, signal.SIGINT)
        assert job.wait(DEADLINE) != 0
    assert left_running() == [] and not config.parent.exists()


def test_run_gives_a_shell(terminal):
    session = terminal(["env", "-u", "MAKEFLAGS", *map(str, make("run"))])
    session.expect("# $")
    session.type("echo $((6*7)); exit\r")
    session.expect("42\r\n")
    assert session.wait() == 0


@pytest.mark.slow
def test_demo():
    tour = run(make("demo"), env=ENV, timeout=5 * DEADLINE).stdout
    story = [
        "POST api.example/announce",
        "/src/lib/cart.py",
        "-assert total([1, 2]) == 3",
        "back before step 4",
        "not undone",
        "cart.py\nfrom lib.cart import total",
        '"authorized": true',
        "and the key is not.",
        "Could not resolve host: other.example",
        "deny",
        "branch 1",
        "promote",
        "cat /src/notes\nbranch 3",
    ]
    assert re.search(".*".join(map(re.escape, story)), tour, re.DOTALL), tour


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_clean_root_needs_only_the_package_list(tmp_path, suite):
    root = tmp_path / "root"
    bootstrap = [TOP / "scripts/root.sh", "make", root, suite, "make", "sudo"]
    run_fetching(bootstrap, timeout=10 * DEADLINE)
    (root / "spaced").rmdir()
    shutil.copytree(
        TOP, root / "spaced", ignore=shutil.ignore_patterns(".git", "build", BUILD.name)
    )

    # A root of its own, not a chroot, in which mounting would be refused.
    enter = """set -e
        mount --bind "$0" "$0"; cd "$0"
        for folder in dev proc sys; do mount --rbind /$folder $folder; done
        pivot_root . mnt; umount -l /mnt; cd /spaced
        exec env -i PATH=/usr/bin:/bin "$@" """
    command = ["sudo", "make", "run", """CMD=python3 -c "print(6*7)\""""]
    done = run_fetching(["unshare", "--mount", "sh", "-c", enter, root, *command], timeout=3000)
    assert done.stdout == "42\n"
    assert "==> Installing" in done.stderr and "==> Making the image" in done.stderr
    assert rows(done.stderr + done.stdout) <= SCREEN_ROWS, done.stderr
    assert "Setting up gcc" in (root / "spaced/build/setup.log").read_text()
