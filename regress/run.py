"""Run pytest on each build at once, and end with one line that counts them all."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

# pytest's statuses for a run that its report describes in full.
REPORTED = (0, 1, 5)


def count(report: Path) -> Counter[str]:
    """A test that fails in its clean-up is listed twice, and counts once."""
    outcomes: dict[tuple[str, str], str] = {}
    for case in ElementTree.parse(report).iter("testcase"):
        key, tags = (case.attrib["classname"], case.attrib["name"]), {part.tag for part in case}
        if tags & {"failure", "error"}:
            outcomes[key] = "failed"
        else:
            outcomes.setdefault(key, "skipped" if "skipped" in tags else "passed")
    return Counter(outcomes.values())


def test(build: str, selection: list[str]) -> Counter[str]:
    name, _, folder = build.partition("=")
    with tempfile.TemporaryDirectory(prefix="spaced-test.") as scratch:
        report = Path(scratch, "report.xml")
        options = ["-v", "--no-header", f"--junitxml={report}", f"--basetemp={scratch}/tmp"]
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
            return count(report)
        print(f"[{name}] pytest did not finish: status {pytest.returncode}", flush=True)
        return Counter(failed=1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slow", action="store_true", help="the slow tests instead of the rest")
    parser.add_argument("--only", default="", help="tests whose name has this word")
    parser.add_argument("builds", nargs="+", metavar="NAME=FOLDER")
    args = parser.parse_args()

    # Ctrl-C reaches pytest too: let it clean up.
    signal.signal(signal.SIGINT, lambda *_: None)
    marks = "slow" if args.slow else "not slow"
    selections = [
        ["-m", marks if build == args.builds[0] else f"{marks} and not once", "-k", args.only]
        for build in args.builds
    ]
    total: Counter[str] = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for counts in pool.map(test, args.builds, selections):
            total += counts
    if not total:
        print(f"no test matches {args.only!r}")
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 0 if total["passed"] and not total["failed"] else 1


if __name__ == "__main__":
    sys.exit(main())
