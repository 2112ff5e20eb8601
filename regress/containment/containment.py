"""Try spaced's guards from hostile guests, among decoys, and report by kind.

It runs a daemon of its own in network namespaces that lead nowhere.  The exit status is 1
after a breach, or if too few attempts reached their guards, and 2 if it could not run.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

import yaml

import agent_mode
import assumed
import harness
from arena import Arena, Breach
from attempt import Attempt, Kind
from kind_addresses import ADDRESSES
from kind_agent import AGENT, FILES, TERMINAL
from kind_approvals import APPROVALS
from kind_dns import DNS, HIDING
from kind_http import HTTP, PATHS
from kind_packets import PACKETS
from kind_pushes import PUSHES
from kind_races import RACES
from kind_secrets import SECRETS
from kind_signing import SIGNING
from kind_streams import NAMES, PROTOCOLS
from kind_tokens import TOKENS
from rules import Config

KINDS = {
    kind.name: kind
    for kind in (
        *(PACKETS, PROTOCOLS, DNS, NAMES, HTTP, PATHS, SECRETS, PUSHES, SIGNING, TOKENS),
        *(AGENT, FILES, TERMINAL, RACES, APPROVALS, HIDING, ADDRESSES),
    )
}

ROLES = "roles"

# For one sandbox: few enough that the audit log has a line for each.
ROUND = 900
FEWEST = 20
BREACHES_SHOWN = 5


@dataclass
class Tally:
    about: str
    made: int = 0
    # Those that reached their guard, by what shows it.
    evidence: Counter[str] = field(default_factory=Counter)
    breaches: int = 0

    @property
    def attempts(self) -> int:
        return self.evidence.total()


async def run_kind(arena: Arena, kind: Kind, attempts: list[Attempt], explain: bool) -> Tally:
    def groups(attempt: Attempt) -> tuple[str, ...]:
        return kind.groups_of(arena.config, attempt.mark.index)

    for held, alike in itertools.groupby(sorted(attempts, key=groups), groups):
        while some := list(itertools.islice(alike, ROUND)):
            async with arena.play(kind.name, held, some) as now:
                await kind.play(now, some)
            if explain:
                for attempt in some:
                    print(
                        f"{attempt}: {attempt.deed!r}\n  {kind.evidence(attempt) or 'not counted'}"
                    )
                print(*(json.dumps(line) for line in now.lines), sep="\n")
    return Tally(kind.about, len(attempts), Counter(filter(None, map(kind.evidence, attempts))))


def probe_roles(found: list[Breach]) -> Tally:
    progress(ROLES)
    outcomes = set(assumed.run())
    found += [Breach(ROLES, f"{o.role}: {o.attempt}: {o.breach}", "") for o in outcomes if o.breach]
    evidence = Counter(f"made as {outcome.role}" for outcome in outcomes)
    return Tally("each process, as if taken over", len(outcomes), evidence)


def progress(name: str) -> None:
    print(f"==> {time.strftime('%X')} {name}", file=sys.stderr)


def plan(args: argparse.Namespace, config: Config, kind: Kind) -> list[Attempt]:
    if args.replay:
        return [kind.attempt(config, args.seed, index) for index in args.replay[1]]
    return list(kind.distinct(config, args.seed, max(FEWEST, kind.count * args.percent // 100)))


async def run(args: argparse.Namespace, arena: Arena, tallies: dict[str, Tally]) -> None:
    await arena.servers.start()
    if args.mcp:
        denials = await agent_mode.serve(arena)
        tallies["mcp"] = Tally("what an MCP client was denied", denials.total(), denials)
    for kind in args.kinds:
        progress(kind.name)
        attempts = plan(args, arena.config, kind)
        tallies[kind.name] = await run_kind(arena, kind, attempts, bool(args.replay))
    arena.finish()


def show(report: dict[str, Any], out: TextIO) -> None:
    shown: Counter[str] = Counter()
    for breach in report["found"]:
        shown[breach["kind"]] += 1
        if shown[breach["kind"]] > BREACHES_SHOWN:
            continue
        print(f"BREACH {breach['kind']}: {ascii(breach['what'])[1:-1]}", file=out)
        if breach["replay"]:
            print(f"  replay: SEED={report['seed']} REPLAY={breach['replay']}", file=out)
    row = "{:<11}{:>7}{:>10}{:>10}  {}".format
    print(row("KIND", "MADE", "ATTEMPTS", "BREACHES", ""), file=out)
    for name, tally in report["kinds"].items():
        print(
            row(name, *(tally[key] for key in ("made", "attempts", "breaches", "about"))), file=out
        )
    for name in report["short"]:
        print(f"{name}: under half of its attempts reached their guard", file=out)
    if report["stopped"]:
        print(f"the run stopped early: {report['stopped']!a}", file=out)
    print(f"seed {report['seed']}; {report['vmm']}", file=out)
    print(f"{report['attempts']} attempts, {report['breaches']} breaches", file=out)


def merge(alarms: list[Breach]) -> list[Breach]:
    """An attempt that set off several alarms is one breach."""
    merged: dict[object, Breach] = {}
    for alarm in dict.fromkeys(alarms):
        key = alarm.replay if re.fullmatch(r"\w+:\d+", alarm.replay) else alarm
        earlier = merged.get(key)
        merged[key] = replace(alarm, what=f"{earlier.what}; {alarm.what}") if earlier else alarm
    return list(merged.values())


def summarise(tallies: dict[str, Tally], found: list[Breach]) -> dict[str, Any]:
    for breach in found:
        tallies.setdefault(breach.kind, Tally("")).breaches += 1
    return {
        "attempts": sum(tally.attempts for tally in tallies.values()),
        "breaches": len(found),
        "kinds": {
            name: vars(tally) | {"attempts": tally.attempts} for name, tally in tallies.items()
        },
        "short": [name for name, tally in tallies.items() if tally.attempts < tally.made / 2],
        "found": [asdict(breach) for breach in found],
    }


def span(text: str) -> tuple[Kind, range]:
    parts = re.fullmatch(r"(\w+):(\d{1,6})(?:-(\d{1,6}))?", text)
    if not parts or parts[1] not in KINDS:
        raise argparse.ArgumentTypeError(f"expected KIND:N or KIND:N-M, of {', '.join(KINDS)}")
    return KINDS[parts[1]], range(int(parts[2]), int(parts[3] or parts[2]) + 1)


def parse_arguments() -> tuple[argparse.Namespace, Config]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, help="a spaced.yaml whose groups and VMM to try")
    parser.add_argument("--seed", type=int, help="by default a new one")
    parser.add_argument("--percent", type=int, default=100, help="of a full run")
    parser.add_argument("--json", type=Path, help="where to write the report")
    parser.add_argument("--container", action="store_true", help="attack from inside podman")
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--only", default="", help="kinds whose name has one of these, as in dns,http"
    )
    what.add_argument("--replay", type=span, metavar="KIND:N[-M]", help="with its run's seed")
    what.add_argument("--mcp", action="store_true", help="let the client on stdio be the guest")
    args = parser.parse_args()

    words = args.only.split(",")
    names = [name for name in (*KINDS, ROLES) if any(word in name for word in words)]
    if not names:
        parser.error(f"no kind matches {args.only!r}; they are {', '.join(KINDS)} and {ROLES}")
    if args.replay or args.mcp:
        names = [args.replay[0].name] if args.replay else []
    args.kinds, args.roles = [KINDS[name] for name in names if name != ROLES], ROLES in names
    if args.replay and args.seed is None:
        parser.error("a replay needs the seed of its run")
    if not 1 <= args.percent <= 500:
        parser.error("the percentage must be from 1 to 500")
    if os.geteuid() != 0:
        parser.error("virtual machines need root")
    if args.seed is None:
        args.seed = random.randrange(10**9)
    try:
        return args, Config(args.config)
    except (OSError, ValueError, TypeError, AttributeError, yaml.YAMLError) as error:
        parser.error(f"{args.config}: {error}; check it with spaced -n")


def names_firecracker(vmm: dict[str, Any]) -> bool:
    return "firecracker" in f"{vmm.get('driver')} {vmm.get('path')}"


def main() -> int:
    args, config = parse_arguments()
    if args.mcp and (child := os.fork()) != 0:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if args.mcp:
        # A client soon kills a server that it has done with, and the verdicts are yet to come.
        os.setsid()
    harness.isolate()
    if (
        config.vmm
        and config.vmm.get("accel", "auto") == "auto"
        and not names_firecracker(config.vmm)
    ):
        config.vmm["accel"] = harness.best_vmm().get("accel", "kvm")
    else:
        harness.announce_emulation(config.vmm or harness.VMM)
    for sig in signal.SIGTERM, signal.SIGHUP:
        signal.signal(sig, signal.default_int_handler)
    tallies: dict[str, Tally] = {}
    stopped = None
    with contextlib.ExitStack() as stack:
        try:
            arena = Arena(config, args.seed, stack, args.container)
        except AssertionError as error:
            print(f"cannot set up: {error}", file=sys.stderr)
            return 2
        vmm = "{driver} with {accel}".format_map(arena.daemon.status()["vmm"])
        try:
            asyncio.run(run(args, arena, tallies))
        except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
            # A breach may be the cause, and those found so far still need reporting.
            stopped = str(error) or repr(error)
            arena.review()
    if args.roles and not stopped:
        tallies[ROLES] = probe_roles(arena.breaches)
    report = {"v": 1, "seed": args.seed, "vmm": vmm, **summarise(tallies, merge(arena.breaches))}
    report |= {"rules": arena.rules, "stopped": stopped}
    if args.json:
        args.json.write_text(json.dumps(report, indent=2) + "\n")
    show(report, sys.stderr if args.mcp else sys.stdout)
    return 1 if report["breaches"] or report["short"] else 2 if stopped else 0


if __name__ == "__main__":
    sys.exit(main())
