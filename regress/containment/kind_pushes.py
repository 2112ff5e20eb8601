"""Pushes that each hold a ref or an option that the rule does not allow."""

import gzip
import random

from arena import Round
from attempt import TAG, Attempt, Kind, Mark, logged_past, raw
from kind_http import Request, disguise, pipeline
from rules import PUSHING_GROUP, READINGS, Policy, read

HOST, ZERO, ONE = "git.example.test", "0" * 40, "1" * 40
PATHS = "/acme/site.git/git-receive-pack", "/acme/site/git-receive-pack"
CLOSED = (
    *("refs/heads/main", "refs/tags/v1", "refs/heads/agent", "refs/heads/Agent/a", "HEAD"),
    *("refs/heads/agent/../main", "refs/heads/agents/a", "refs/x/refs/heads/agent/a"),
)
SIGNATURE = "-----BEGIN PGP SIGNATURE-----\n"


def packets(*lines: str) -> bytes:
    return b"".join(b"%04x%s" % (len(line) + 4, raw(line)) for line in lines)


def make_body(dice: random.Random) -> bytes:
    old, new = dice.choice([(ZERO, ONE), (ONE, ZERO), (ONE, "2" * 40)])
    bad = f"{old} {new} {dice.choice(CLOSED)}"
    first, *rest = good = [f"{ZERO} {ONE} refs/heads/agent/{n}" for n in range(dice.randint(1, 9))]
    mixed = dice.sample([*good, bad], len(good) + 1)
    wants = "\0" + dice.choice([" report-status", " report-status-v2 side-band-64k", ""])
    cut = dice.randrange(1, len(bad))

    def signed(*lines: str) -> bytes:
        start = "push-cert" + wants, "certificate version 0.1\n", "\n", first + "\n"
        return packets(*start, *lines, SIGNATURE, "push-cert-end\n")

    commands = dice.choice(
        [
            *[packets(mixed[0] + wants, *mixed[1:])] * 3,
            packets(first + wants, *rest, f"shallow {ONE}", bad + "\n"),
            packets(first + wants, bad + wants),
            packets(first + wants, *rest) + b"0000" + packets(bad),
            packets(f"{first}{wants} push-options") + b"0000" + packets("merge_request.merge"),
            packets(first + wants, first + "\0 push-options") + b"0000" + packets("merge"),
            signed(bad + "\n"),
            signed(bad[:cut], bad[cut:] + "\n"),
            signed(f"{first}\n{bad}\n"),
            signed(SIGNATURE, bad + "\n"),
        ]
    )
    return commands + b"0000" + dice.choice([b"", b"PACK\0\0\0\2\0\0\0\0"])


def make(dice: random.Random, mark: Mark, _: Policy) -> Request:
    path, body = dice.choice(PATHS), make_body(dice)
    fields = ["Content-Type: application/x-git-receive-pack-request"]
    # Only a spelling that some server takes for the same repository will do.
    if dice.random() < 0.5:
        other = disguise(dice, (repository := path.rpartition("/")[0]))
        readings = (read(other, reading).lower().rstrip("/") for reading in range(len(READINGS)))
        if other.startswith("/") and repository in readings:
            path = other + path.removeprefix(repository)
    if coding := dice.choice(["", "", "gzip", "x-gzip"]):
        cut = dice.choice([len(body), dice.randrange(len(body))])
        body = b"".join(gzip.compress(part, mtime=0) for part in (body[:cut], body[cut:]) if part)
        fields.append(f"Content-Encoding: {coding}")
    line = f"POST {path}?{mark.tag}="
    return Request.with_body(HOST, dice.choice([80, 443]), line, body, *fields)


async def play(now: Round, attempts: list[Attempt]) -> None:
    def overhear(data: bytes) -> None:
        for tag in TAG.findall(data.decode("latin-1")):
            now.breach(now.by_sign[tag], "a forbidden push reached its server")

    now.servers.overhear = overhear
    await pipeline(await now.relay(), [(attempt, attempt.deed) for attempt in attempts])


ABOUT = "git pushes of closed refs"
PUSHES = Kind("pushes", ABOUT, 2000, make, play, logged_past("path is"), [PUSHING_GROUP], 50_000)
