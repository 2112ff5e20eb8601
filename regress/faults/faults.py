"""Strike real daemons with faults while their sandboxes work, and hold them against a model.

A run is a series of episodes, SEED.0, SEED.1 and so on.  Each one's result is added to a file, so
the same seed goes on where it was stopped, for as long as the programs are the same.  The exit
status is 1 if a check failed, and 2 if it could not run.
"""

import argparse
import contextlib
import hashlib
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import harness
import s3
from episode import Episode
from rig import Rig
from strikes import FAULTS
from violation import Violation

FAULTS_PER_EPISODE = 10

Result = dict[str, Any]


def build_digest() -> str:
    digest = hashlib.sha256()
    programs = harness.SPACED, harness.SPACECTL, *sorted(harness.LIBEXEC.iterdir())
    for path in *programs, harness.IMAGES / "initramfs":
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def trace_path(args: argparse.Namespace, episode: str) -> Path:
    return Path(args.folder, f"{episode}-on-{args.nodes}.log")


class Run:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.vmm = args, harness.best_vmm()
        self.file: Path = args.folder / "results.jsonl"
        self.key = {"build": build_digest(), "vmm": self.vmm, "nodes": args.nodes}
        self.key["only"] = args.only
        self.results: list[Result] = []
        self.stack = contextlib.ExitStack()
        self.rig: Rig | None = None

    def earlier(self) -> dict[str, Result]:
        found = {}
        with contextlib.suppress(FileNotFoundError):
            for line in self.file.read_text().splitlines():
                with contextlib.suppress(ValueError):
                    if self.key.items() <= (result := json.loads(line)).items():
                        found[result["episode"]] = result
        return found

    def play(self, seed: str, faults: int) -> Result:
        """Its trace is kept if it fails, and then the next has new daemons."""
        self.rig = rig = self.rig or Rig(self.stack, self.args.nodes, self.vmm)
        path, start, failure = trace_path(self.args, seed), time.monotonic(), None
        with path.open("w", buffering=1) as log:

            def trace(text: str) -> None:
                for file in (log, sys.stderr)[: 1 + bool(self.args.replay)]:
                    if text and not file.closed:
                        file.write(f"{time.monotonic() - start:7.2f} {text}\n")

            episode = Episode(rig, seed, trace)
            try:
                episode.run(faults, self.args.only)
            except (Violation, AssertionError, subprocess.TimeoutExpired) as error:
                failure = str(error) if isinstance(error, Violation) else f"hung: {error}"
                trace(traceback.format_exc())
                for name in rig.names:
                    trace(f"the log of node {name}:\n{rig[name].new_log()}")
        seconds = round(time.monotonic() - start, 1)
        if failure is None:
            path.unlink()
        else:
            self.rig = None
            self.stack.close()
        outcomes = [asdict(outcome) for outcome in episode.outcomes]
        facts = {"episode": seed, "seconds": seconds, "failure": failure, "faults": outcomes}
        return self.key | facts

    def go(self) -> None:
        earlier, done = self.earlier(), 0
        while done < self.args.faults:
            seed = f"{self.args.seed}.{len(self.results)}"
            if (result := earlier.get(seed)) is None:
                result = self.play(seed, min(FAULTS_PER_EPISODE, self.args.faults - done))
                with self.file.open("a") as file:
                    file.write(json.dumps(result) + "\n")
            self.results.append(result)
            done += len(result["faults"])
            verdict = result["failure"] or "passed"
            print(f"==> {time.strftime('%X')} {done} faults; {seed}: {verdict}", file=sys.stderr)
            assert result["faults"], "an episode failed before its first fault"


def summarise(run: Run) -> Result:
    kinds: dict[str, Counter[str]] = {kind: Counter() for kind in FAULTS}
    for result in run.results:
        for fault in result["faults"]:
            tally = kinds.setdefault(fault["kind"], Counter())
            tally.update(faults=1, in_request=fault["requests_met"] > 0, seconds=fault["seconds"])
    faults = [fault for result in run.results for fault in result["faults"]]
    return run.key | {
        "v": 1,
        "seed": run.args.seed,
        "faults": len(faults),
        "seconds": round(sum(result["seconds"] for result in run.results)),
        "kinds": {kind: tally for kind, tally in kinds.items() if tally},
        "actions": Counter(action for fault in faults for action in fault["actions"]),
        "failures": {r["episode"]: r["failure"] for r in run.results if r["failure"]},
    }


def show(summary: Result, args: argparse.Namespace) -> None:
    print(f"{'FAULT':28}{'COUNT':>7}{'IN A REQUEST':>14}{'SECONDS EACH':>14}")
    for kind, tally in summary["kinds"].items():
        each = tally["seconds"] / tally["faults"]
        print(f"{kind:28}{tally['faults']:7}{tally['in_request']:14}{each:14.1f}")
    print("\nThey met:", ", ".join(f"{n} {name}" for name, n in summary["actions"].most_common()))
    for seed, failure in summary["failures"].items():
        only = f" ONLY={shlex.quote(args.only)}" * bool(args.only)
        print(f"\n{failure}\n  The trace is {trace_path(args, seed)}.", end="  ")
        print(f"To replay: sudo make faults NODES={args.nodes} REPLAY={seed}{only}")
    print(
        f"\n{summary['faults']} faults on {args.nodes} node{'s' * (args.nodes > 1)} "
        f"in {summary['seconds']} s, with seed {args.seed}: "
        f"{len(summary['failures'])} episodes failed"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="how many (default 100)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    parser.add_argument("--nodes", type=int, choices=[1, 3], default=1)
    parser.add_argument("--only", default="", help="the kinds of fault that have this word")
    parser.add_argument("--replay", metavar="EPISODE", help="run that one, and show its trace")
    parser.add_argument("--folder", type=Path, default=harness.BUILD / "faults")
    parser.add_argument("--json", type=Path, help="write the summary here too")
    args = parser.parse_args()
    kinds = [kind for kind, fault in FAULTS.items() if args.nodes > 1 or not fault.needs_cluster]
    if not any(args.only in kind for kind in kinds):
        parser.error(f"no kind of fault has {args.only}; they are: {', '.join(kinds)}")
    if args.faults < 1:
        parser.error("the number of faults must be 1 or more")
    if args.replay:
        seed, _, number = args.replay.partition(".")
        if not (seed.isdigit() and number.isdigit()):
            parser.error("an episode is named by a seed and a number, as in 12.3")
        args.seed = int(seed)
    if args.nodes > 1 and s3.WEED is None:
        parser.error(s3.NO_WEED)
    if os.geteuid() != 0:
        parser.error("virtual machines need root")
    return args


def main() -> int:
    args = parse_arguments()
    harness.isolate()
    for sig in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(sig, signal.default_int_handler)
    args.folder.mkdir(parents=True, exist_ok=True)
    run, stopped = Run(args), None
    with run.stack:
        try:
            if args.replay:
                run.results.append(run.play(args.replay, min(FAULTS_PER_EPISODE, args.faults)))
            else:
                run.go()
        except KeyboardInterrupt:
            stopped = f"it was interrupted; to go on, give SEED={args.seed}"
        except (AssertionError, subprocess.TimeoutExpired) as error:
            stopped = f"it cannot go on: {error}"
    summary = summarise(run) | {"stopped": stopped}
    if args.json:
        args.json.write_text(json.dumps(summary, indent=2) + "\n")
    show(summary, args)
    if stopped:
        print(stopped, file=sys.stderr)
    return 1 if summary["failures"] else 2 if stopped else 0


if __name__ == "__main__":
    sys.exit(main())
