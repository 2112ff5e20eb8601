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
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import yaml

import agent_mode
import assumed
import harness
import plan
from arena import Arena, Breach
from attempt import MARKS, Kind
from journal import Journal, Outcome, digest_of, seed_in
from kind_addresses import ADDRESSES
from kind_agent import AGENT, FILES, TERMINAL
from kind_approvals import APPROVALS
from kind_bridge import BRIDGE
from kind_builds import BUILDS
from kind_dns import DNS, HIDING
from kind_drive import DRIVE
from kind_http import HTTP, PATHS
from kind_inspector import INSPECTOR
from kind_packets import PACKETS
from kind_ports import PORTS
from kind_postgres import POSTGRES
from kind_proxy import PROXY
from kind_pushes import PUSHES
from kind_races import RACES
from kind_secrets import SECRETS
from kind_signing import SIGNING
from kind_streams import NAMES, PROTOCOLS
from kind_tokens import TOKENS
from kind_volumes import VOLUMES
from rules import Config
from summary import BREACHES_KEPT, show, summarise

KINDS = {
    kind.name: kind
    for kind in (
        *(PACKETS, PROTOCOLS, DNS, NAMES, HTTP, PATHS, SECRETS, PUSHES, SIGNING, TOKENS),
        *(AGENT, FILES, TERMINAL, RACES, APPROVALS, HIDING, ADDRESSES),
        *(POSTGRES, PROXY, PORTS, BRIDGE, VOLUMES, DRIVE, INSPECTOR, BUILDS),
    )
}

ROLES, MCP = "roles", "mcp"
ABOUTS = {name: kind.about for name, kind in KINDS.items()}
ABOUTS |= {ROLES: "each process, as if taken over", MCP: "what an MCP client was denied"}


def merge(alarms: list[Breach]) -> list[Breach]:
    """An attempt that set off several alarms is one breach."""
    merged: dict[object, Breach] = {}
    for alarm in dict.fromkeys(alarms):
        key = alarm.replay if re.fullmatch(r"\w+:\d+", alarm.replay) else alarm
        earlier = merged.get(key)
        merged[key] = replace(alarm, what=f"{earlier.what}; {alarm.what}") if earlier else alarm
    return list(merged.values())


def progress(name: str) -> None:
    print(f"==> {time.strftime('%X')} {name}", file=sys.stderr)


class Run:
    def __init__(self, args: argparse.Namespace, arena: Arena, journal: Journal) -> None:
        self.args, self.arena, self.journal = args, arena, journal
        self.done = journal.rounds()
        # The rounds of every part, as far as this one has got.
        self.planned: set[tuple[str, int | None]] = set()
        self.began = time.monotonic()

    def batches(self) -> Iterator[plan.Batch]:
        args, config = self.args, self.arena.config
        if args.replay:
            return plan.batches(args.replay[0], config, args.replay[1])
        by_kind = (
            plan.batches(kind, config, kind.distinct(config, args.seed, args.counts[kind.name]))
            for kind in args.kinds
        )
        return plan.interleave(by_kind, args.counts) if args.attempts else itertools.chain(*by_kind)

    def is_due(self, name: str, number: int) -> bool:
        """Parts take the rounds in turn, and each kind begins with another part."""
        self.planned.add((name, number))
        part, parts = self.args.part
        is_ours = (list(ABOUTS).index(name) + number) % parts == part - 1
        return is_ours and (name, number) not in self.done

    def note(self, name: str, number: int | None, made: int, evidence: Counter[str]) -> None:
        """With all that the arena has found since the last time."""
        arena, seconds = self.arena, time.monotonic() - self.began
        breaches = merge(arena.breaches)
        found = [asdict(breach) for breach in breaches[:BREACHES_KEPT]]
        rules = dict(arena.rules)
        self.journal.add(
            Outcome(name, number, made, dict(evidence), len(breaches), found, rules, seconds)
        )
        arena.breaches.clear()
        arena.rules.clear()
        self.began = time.monotonic()

    def note_the_rest(self) -> None:
        if self.arena.breaches:
            self.note(self.arena.breaches[0].kind, None, 0, Counter())

    async def play(self, batch: plan.Batch) -> None:
        arena, kind = self.arena, batch.kind
        attempts = [kind.attempt(arena.config, self.args.seed, index) for index in batch.indexes]
        async with arena.play(kind.name, batch.groups, attempts, kind.create) as now:
            await kind.play(now, attempts)
        if self.args.journal:
            # This process may be killed before its end, and the round would still count.
            arena.check_neighbour()
        if self.args.replay:
            for attempt in attempts:
                print(f"{attempt}: {attempt.deed!r}\n  {kind.evidence(attempt) or 'not counted'}")
            print(*(json.dumps(line) for line in now.lines), sep="\n")
        evidence = Counter(filter(None, map(kind.evidence, attempts)))
        self.note(kind.name, batch.number, len(attempts), evidence)

    async def play_all(self) -> None:
        await self.arena.servers.start()
        if self.args.mcp:
            denials = await agent_mode.serve(self.arena)
            self.note(MCP, 0, denials.total(), denials)
        shown = None
        for batch in self.batches():
            if not self.is_due(batch.kind.name, batch.number):
                self.began = time.monotonic()
                continue
            if batch.kind is not shown:
                progress((shown := batch.kind).name)
            await self.play(batch)
        self.arena.finish()

    def probe_roles(self) -> None:
        progress(ROLES)
        self.began, tried = time.monotonic(), set(assumed.run())
        harms = (f"{o.role}: {o.attempt}: {o.breach}" for o in tried if o.breach)
        self.arena.breaches += [Breach(ROLES, harm, "") for harm in harms]
        self.note(ROLES, 0, len(tried), Counter(f"made as {outcome.role}" for outcome in tried))

    def report(self, stopped: str | None) -> dict[str, Any]:
        report = summarise(self.journal.outcomes(), ABOUTS)
        left = len(self.planned - self.journal.rounds())
        if self.args.attempts and len(self.args.kinds) == len(KINDS) and not left and not stopped:
            counted = {name: report["kinds"][name]["attempts"] for name in KINDS}
            report["short"] += plan.shortfalls(counted, self.args.attempts)
        return report | {"stopped": stopped, "rounds_left": None if stopped else left}


def span(text: str) -> tuple[Kind, range]:
    parts = re.fullmatch(r"(\w+):(\d{1,6})(?:-(\d{1,6}))?", text)
    if not parts or parts[1] not in KINDS or int(parts[3] or parts[2]) >= MARKS:
        raise argparse.ArgumentTypeError(f"expected KIND:N or KIND:N-M, of {', '.join(KINDS)}")
    return KINDS[parts[1]], range(int(parts[2]), int(parts[3] or parts[2]) + 1)


def share(text: str) -> tuple[int, int]:
    if not (parts := re.fullmatch(r"(\d+)/(\d+)", text)) or not 0 < int(parts[1]) <= int(parts[2]):
        raise argparse.ArgumentTypeError("expected N/M, as in 2/4 for the second of four")
    return int(parts[1]), int(parts[2])


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, help="a spaced.yaml whose groups and VMM to try")
    parser.add_argument("--seed", type=int, help="by default the journal's, or a new one")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--percent", type=int, default=100, help="of an ordinary run")
    size.add_argument("--attempts", type=int, help="so many at least, and no kind over a fifth")
    parser.add_argument("--journal", type=Path, help="a folder, in which to note each round")
    parser.add_argument("--part", type=share, default=(1, 1), metavar="N/M", help="of the rounds")
    parser.add_argument("--json", type=Path, help="where to write the report")
    parser.add_argument("--container", action="store_true", help="attack from inside podman")
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--only", default="", help="kinds whose name has one of these, as in dns,http"
    )
    what.add_argument("--replay", type=span, metavar="KIND:N[-M]", help="with its run's seed")
    what.add_argument("--mcp", action="store_true", help="let the client on stdio be the guest")
    return parser


def choose_attempts(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    words = args.only.split(",")
    names = [name for name in (*KINDS, ROLES) if any(word in name for word in words)]
    if not names:
        parser.error(f"no kind matches {args.only!r}; they are {', '.join(KINDS)} and {ROLES}")
    if args.replay or args.mcp:
        names = [args.replay[0].name] if args.replay else []
    args.kinds, args.roles = [KINDS[name] for name in names if name != ROLES], ROLES in names
    if not 1 <= args.percent <= 500:
        parser.error("the percentage must be from 1 to 500")
    if args.attempts is None:
        args.counts = plan.by_percent(KINDS.values(), args.percent)
    elif args.attempts in (sizes := plan.sizes(KINDS.values())):
        args.counts = plan.by_size(KINDS.values(), args.attempts)
    else:
        parser.error(f"the attempts must be from {sizes[0]} to {sizes[-1]}")


def parse_arguments() -> tuple[argparse.Namespace, Config, Journal]:
    args = (parser := make_parser()).parse_args()
    choose_attempts(parser, args)
    if args.replay and args.seed is None:
        parser.error("a replay needs the seed of its run")
    if args.journal and (args.replay or args.mcp):
        parser.error("a replay and an MCP client have no journal")
    if args.part[1] > 1 and (args.seed is None or not args.journal):
        parser.error("each part of a run needs the same seed, and a journal")
    if os.geteuid() != 0:
        parser.error("virtual machines need root")
    try:
        config = Config(args.config)
    except (OSError, ValueError, TypeError, AttributeError, yaml.YAMLError) as error:
        parser.error(f"{args.config}: {error}; check it with spaced -n")
    try:
        if args.seed is None and args.journal:
            args.seed = seed_in(args.journal)
        if args.seed is None:
            args.seed = random.randrange(10**9)
        settings = {"seed": args.seed, "size": args.attempts or f"{args.percent}%"}
        tried = config.groups, config.credentials, config.upstream, config.vmm or harness.VMM
        settings |= {"config": digest_of(tried), "container": args.container}
        return args, config, Journal(args.journal, settings)
    except (OSError, ValueError) as error:
        parser.error(f"{args.journal}: {error}")


def names_firecracker(vmm: dict[str, Any]) -> bool:
    return "firecracker" in f"{vmm.get('driver')} {vmm.get('path')}"


def main() -> int:
    args, config, journal = parse_arguments()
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
    stopped = None
    with contextlib.ExitStack() as stack:
        try:
            arena = Arena(config, args.seed, stack, args.container)
        except AssertionError as error:
            print(f"cannot set up: {error}", file=sys.stderr)
            return 2
        vmm = "{driver} with {accel}".format_map(arena.daemon.status()["vmm"])
        run = Run(args, arena, journal)
        try:
            asyncio.run(run.play_all())
        except KeyboardInterrupt:
            stopped = "it was interrupted"
            arena.finish()
        except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
            # A breach may be the cause, and those found so far still need reporting.
            stopped = str(error) or repr(error)
            arena.review()
        finally:
            run.note_the_rest()
    if args.roles and not stopped and run.is_due(ROLES, 0):
        run.probe_roles()
    report = {"v": 1, "seed": args.seed, "vmm": vmm, **run.report(stopped)}
    if args.json:
        args.json.write_text(json.dumps(report, indent=2) + "\n")
    show(report, sys.stderr if args.mcp else sys.stdout)
    return 1 if report["breaches"] or report["short"] else 2 if stopped else 0


if __name__ == "__main__":
    sys.exit(main())
