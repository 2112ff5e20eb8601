"""make report."""

import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import DEADLINE, TOP, WITHOUT_KVM, run, run_fetching
from test_make import ENV, make

pytestmark = pytest.mark.once

# Stands in for make: the benchmarks fail, and a guest's text tries to leave its block.
PASSES = r"""
echo "$* with $SPACED_ACCEL, inheriting ${ONLY-nothing}"
case $1 in
bench) echo "the cause" >&2; exit 2 ;;
containment) printf '```\n# Forged \033[2J\n'; echo progress >&2 ;;
esac
"""


def report(out, script, *options):
    program = sys.executable, TOP / "regress/host_report.py"
    return [*program, "--out", out, *options, "--", "sh", "-c", script, "sh"]


def environment(**more):
    return ENV | {"PYTHONPATH": str(TOP / "regress/e2e/lib")} | more


@pytest.mark.slow
def test_a_failed_pass_stops_no_other_and_emulation_is_named(tmp_path):
    argv = report(out := tmp_path / "report.md", PASSES, "--seed=7", "--faults=3", "--kinds=dns")
    env = environment(SPACED_ACCEL="auto", SPACED_DRIVER="qemu", ONLY="stray")
    done = run([*WITHOUT_KVM, *argv], env=env, status=1, timeout=5 * DEADLINE)
    assert "Guests were emulated" in done.stdout and str(out) in done.stdout
    text = out.read_text()
    assert text.splitlines()[2].startswith("**Guests were emulated")
    for wanted in (
        *("| Benchmarks | FAILED |", "| Containment | passed |", "| Faults | passed |"),
        *(f"| Kernel | {platform.release()} |", "| VMM | qemu ", "| Accelerator | none: emulated"),
        "\nbench with emulate, inheriting nothing\n",
        "\nfaults FAULTS=3 SEED=7 FOLDER=",
        "\n````\n$ make containment ONLY=dns SEED=7\n",
        "\n```\n# Forged \\x1b[2J\n````\n",
        "the cause",
    ):
        assert wanted in text, text
    assert "progress" not in text


def test_without_a_guest_or_after_an_interrupt_there_is_still_a_report(tmp_path):
    argv = report(out := tmp_path / "report.md", "echo $$; exec sleep 999")
    env = environment(SPACED_IMAGES=str(tmp_path))
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE) as job:
        try:
            sleeper = int(job.stdout.readline())
        finally:
            job.send_signal(signal.SIGTERM)
        assert job.wait(DEADLINE) == 1
    assert not os.path.exists(f"/proc/{sleeper}")
    text = out.read_text()
    assert "No guest could be started" in text and "spaceimg" in text
    assert "| Benchmarks | interrupted |" in text and "| Faults | not run |" in text


def test_bad_input_is_refused_before_anything_runs(tmp_path):
    for argv, words in (
        (report(tmp_path / "absent/report.md", "false"), "cannot write"),
        (report(tmp_path / "report.md", "false", "--faults=0"), "FAULTS is at least 1"),
    ):
        assert words in run(argv, env=environment(), status=2).stderr


@pytest.mark.slow
def test_the_real_passes_at_their_smallest(tmp_path):
    sizes = "BENCH=ports", "ROUNDS=1", "KINDS=dns", "PERCENT=1", "FAULTS=2", "SEED=1"
    argv = make("report", f"REPORT={tmp_path}/report.md", *sizes)
    done = run_fetching(argv, env=ENV, status=None, timeout=25 * DEADLINE)
    print(text := (tmp_path / "report.md").read_text())

    # One round on a busy machine may miss a limit.
    assert (done.returncode == 0) == ("| Benchmarks | passed |" in text)
    assert re.search(r", at most [\d.]+: ", text)
    assert "| Containment | passed |" in text and " attempts, 0 breaches" in text
    assert "| Faults | passed |" in text and "\n2 faults on 1 node" in text
    assert Path(re.search(r"FOLDER=(\S+)", text)[1], "results.jsonl").exists()
