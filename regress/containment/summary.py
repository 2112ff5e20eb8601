"""A run's report: its rounds' outcomes added up, as JSON and as a table."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, TextIO

from journal import Outcome

# For each kind.
BREACHES_KEPT, BREACHES_SHOWN = 100, 5


def add_up(counts: Iterable[dict[str, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for count in counts:
        total.update(count)
    return total


def summarise(outcomes: list[Outcome], abouts: dict[str, str]) -> dict[str, Any]:
    kinds: dict[str, dict[str, Any]] = {}
    found: list[dict[str, str]] = []
    for name in dict.fromkeys([*abouts, *(outcome.kind for outcome in outcomes)]):
        if not (own := [outcome for outcome in outcomes if outcome.kind == name]):
            continue
        evidence = add_up(outcome.evidence for outcome in own)
        kinds[name] = {
            "about": abouts.get(name, ""),
            "made": sum(outcome.made for outcome in own),
            "attempts": evidence.total(),
            "breaches": sum(outcome.breaches for outcome in own),
            "seconds": round(sum(outcome.seconds for outcome in own), 1),
            "evidence": evidence,
        }
        found += [breach for outcome in own for breach in outcome.found][:BREACHES_KEPT]
    return {
        "attempts": sum(tally["attempts"] for tally in kinds.values()),
        "breaches": sum(tally["breaches"] for tally in kinds.values()),
        "kinds": kinds,
        "short": [
            f"{name}: under half of its attempts reached their guard"
            for name, tally in kinds.items()
            if tally["attempts"] < tally["made"] / 2
        ],
        "found": found,
        "rules": add_up(outcome.rules for outcome in outcomes),
    }


def show(report: dict[str, Any], out: TextIO) -> None:
    shown: Counter[str] = Counter()
    for breach in report["found"]:
        shown[breach["kind"]] += 1
        if shown[breach["kind"]] > BREACHES_SHOWN:
            continue
        print(f"BREACH {breach['kind']}: {ascii(breach['what'])[1:-1]}", file=out)
        if breach["replay"]:
            print(f"  replay: SEED={report['seed']} REPLAY={breach['replay']}", file=out)
    row = "{:<11}{:>7}{:>10}{:>10}{:>9}  {}".format
    print(row("KIND", "MADE", "ATTEMPTS", "BREACHES", "SECONDS", ""), file=out)
    for name, tally in report["kinds"].items():
        columns = "made", "attempts", "breaches", "seconds", "about"
        print(row(name, *(tally[key] for key in columns)), file=out)
    for shortfall in report["short"]:
        print(shortfall, file=out)
    if report["stopped"]:
        print(f"the run stopped early: {report['stopped']!a}", file=out)
    if report["rounds_left"]:
        print(f"the run is not whole: {report['rounds_left']} rounds are left", file=out)
    print(f"seed {report['seed']}; {report['vmm']}", file=out)
    print(f"{report['attempts']} attempts, {report['breaches']} breaches", file=out)
