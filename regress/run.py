"""Run pytest on each build at once; end with every failure, and one line that counts all."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from harness import VMM, announce_emulation
from resume import EARLIER, passes_folder

# pytest's statuses for a run that its report describes in full.
REPORTED = (0, 1, 5)


class Result(NamedTuple):
    outcome: str
    reason: str = ""


def results(report: Path, build: str) -> dict[str, Result]:
    """A test that fails in its clean-up is listed twice, and counts once."""
    found: dict[str, Result] = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"[{build}] {case.attrib['classname']}::{case.attrib['name']}"
        faults = [part for part in case if part.tag in ("failure", "error")]
        if faults:
            found[name] = Result("failed", faults[0].get("message", "").partition("\n")[0])
        elif (skip := case.find("skipped")) is None:
            found.setdefault(name, Result("passed"))
        else:
            found.setdefault(name, Result(EARLIER if skip.get("message") == EARLIER else "skipped"))
    return found


def test(build: str, selection: list[str]) -> dict[str, Result]:
    name, _, folder = build.partition("=")
    passes = passes_folder(Path.cwd(), Path(folder).resolve(), VMM)
    with tempfile.TemporaryDirectory(prefix="spaced-test.") as scratch:
        report = Path(scratch, "report.xml")
        options = ["-v", "--no-header", f"--junitxml={report}", f"--basetemp={scratch}/tmp"]
        options += ["-p", "resume", f"--passes={passes}"]
        with subprocess.Popen(
            [sys.executable, "-u", "-m", "pytest", *options, *selection],
            env=os.environ | {"SPACED_BUILD": folder, "COLUMNS": "100"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as pytest:
            for line in pytest.stdout or ():
                os.write(sys.stdout.fileno(), f"[{name}] ".encode() + line)
        if pytest.returncode in REPORTED and report.exists():
            return results(report, name)
        reason = f"did not finish: status {pytest.returncode}; RESUME=1 goes on from there"
        return {f"[{name}] pytest": Result("failed", reason)}


def marks(slow: bool, is_release: bool) -> str:
    """What the quick pass spares the release build, the slow one runs there."""
    spared = "(sanitized and not once)"
    if slow:
        return f"slow or {spared}"
    return f"not slow and not {spared if is_release else 'once'}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slow", action="store_true", help="the slow tests instead of the rest")
    parser.add_argument("--only", default="", help="tests whose name has this word")
    parser.add_argument("--resume", action="store_true", help="leave out what passed on this tree")
    parser.add_argument("builds", nargs="+", metavar="NAME=FOLDER", help="the release first")
    args = parser.parse_args()

    announce_emulation(VMM)

    # Ctrl-C reaches pytest too: let it clean up.
    signal.signal(signal.SIGINT, lambda *_: None)
    shared = ["-k", args.only, *(["--resume"] if args.resume else [])]
    selections = [
        ["-m", marks(args.slow, build == args.builds[0]), *shared] for build in args.builds
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = list(pool.map(test, args.builds, selections))
    total: Counter[str] = Counter()
    for run in runs:
        for name, (outcome, reason) in run.items():
            total[outcome] += 1
            if outcome == "failed":
                print(f"FAILED {name}: {reason[:300]}")
    if not total:
        print(f"no test matches {args.only!r}")
    if total[EARLIER]:
        print(f"{total[EARLIER]} of the passes are from earlier runs on this tree")
    passed = total["passed"] + total[EARLIER]
    print(f"{passed} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 0 if passed and not total["failed"] else 1


if __name__ == "__main__":
    sys.exit(main())
