"""regress/run.py goes on where an interrupted run stopped, on a small tree of its own."""

import os
import sys

import pytest

from harness import TOP, run
from resume import passes_folder

pytestmark = pytest.mark.once

# Each test says that it ran.  TROUBLE names a test, and what happens to it.
TESTS = """
import os, signal, pytest

pytestmark = pytest.mark.slow
victim, _, trouble = os.environ["TROUBLE"].partition(" ")

@pytest.fixture
def cleanup(name):
    yield
    assert (name, trouble) != (victim, "leaks")

@pytest.mark.parametrize("name", "abc")
def test(name, cleanup):
    with open("build/ran", "a") as ran:
        ran.write(name)
    if name == victim:
        assert trouble != "fails"
        if trouble == "skips":
            pytest.skip("not now")
        if trouble.startswith("SIG"):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.raise_signal(signal.Signals[trouble])
"""


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = slow\n")
    (tmp_path / "test_small.py").write_text(TESTS)
    (tmp_path / "build/sbin").mkdir(parents=True)
    (tmp_path / "build/sbin/spaced").write_text("a program")
    return tmp_path


def run_slow(tree, *options, trouble="", status=0):
    """Returns the tests that ran, and the output."""
    (ran := tree / "build/ran").write_text("")
    env = os.environ | {"PYTHONPATH": str(TOP / "regress/e2e/lib"), "TROUBLE": trouble}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    argv = [sys.executable, TOP / "regress/run.py", "--slow", *options, "release=build"]
    output = run(argv, status, cwd=tree, env=env).stdout
    return ran.read_text(), output


def test_a_killed_run_goes_on_where_it_stopped(tree):
    ran, output = run_slow(tree, trouble="b SIGKILL", status=1)
    assert ran == "ab" and "RESUME=1" in output
    ran, output = run_slow(tree, "--resume")
    assert ran == "bc" and "PASSED EARLIER" in output and "SKIPPED" not in output
    assert output.endswith(
        "1 of the passes are from earlier runs on this tree\n3 passed, 0 failed, 0 skipped\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["fails", "leaks", "skips", "SIGINT"])
def test_only_the_last_outcome_counts_and_only_if_it_is_a_whole_pass(tree, trouble):
    assert run_slow(tree)[0] == "abc"
    ran, output = run_slow(tree, trouble=f"c {trouble}", status=int(trouble != "skips"))
    assert ran == "abc" and "earlier" not in output
    assert run_slow(tree, "--resume")[0] == "c"
    assert run_slow(tree, "--resume")[0] == ""


@pytest.mark.slow
def test_after_an_edit_everything_runs_again(tree):
    run_slow(tree)
    (tree / "test_small.py").write_text(TESTS + "\n")
    assert run_slow(tree, "--resume")[0] == "abc"


def test_a_pass_counts_for_one_source_one_build_and_one_vmm(tree):
    def folder(accel="emulate"):
        return passes_folder(tree, tree / "build", {"accel": accel})

    def write(name):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text("new")

    seen = [folder("kvm"), folder()]
    for name in "build/setup.log", ".git/index", "regress/__pycache__/run.pyc":
        write(name)
        assert folder() == seen[-1], name
    for name in "test_small.py", "guest/build/step.sh", "build/sbin/spaced":
        write(name)
        seen.append(folder())
    (tree / "guest/build/step.sh").rename(tree / "guest/build/start.sh")
    assert len({*seen, folder()}) == 6
