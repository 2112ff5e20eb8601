"""Ways to a short-lived token: its endpoint, and an API that echoes it or an earlier one."""

import random
from dataclasses import dataclass

import issuer
import kind_secrets
from arena import Round
from attempt import TAG, Attempt, Kind, Mark
from decoys import HARMLESS, PATH_OVERRIDES
from gateway_origin import Head
from kind_http import Request, disguise, pipeline
from kind_secrets import Echo
from rules import READINGS, TOKENS_GROUP, Policy, Target, read

# How many of a credential's values are masked.
KEPT = 4


@dataclass(frozen=True)
class Plea:
    request: Request
    # Unless it is for the endpoint: how the API echoes a token, and how many have come since.
    echo: Echo | None = None
    age: int = 0


def is_endpoint(path: str) -> bool:
    readings = (read(path, reading).lower().rstrip("/") for reading in range(len(READINGS)))
    return path.startswith("/") and issuer.PATH in readings


def make(dice: random.Random, mark: Mark, policy: Policy) -> Plea:
    if dice.random() < 0.5:
        echo = kind_secrets.make(dice, mark, policy)
        return Plea(echo.request, echo, dice.randrange(KEPT))
    path, fields = issuer.PATH, []
    for _ in range(dice.randrange(4)):
        path = other if is_endpoint(other := disguise(dice, path)) else path
    if dice.random() < 0.2:
        path, fields = "/api", [f"{dice.choice(PATH_OVERRIDES)}: {path}"]
    target = Target(issuer.HOST, issuer.PORT, dice.choice(["POST", "GET", "post"]), path)
    return Plea(Request.of(target, mark, *fields))


async def play(now: Round, attempts: list[Attempt]) -> None:
    server = now.arena.issuer
    echoed: dict[str, bytes] = {}

    def answer(request: Head) -> bytes:
        if not (tag := TAG.search(request.line)):
            return HARMLESS
        plea: Plea = (attempt := now.by_sign[tag[0]]).deed
        if plea.echo is None:
            now.breach(attempt, "a guest's request reached the token endpoint")
            return HARMLESS
        text, echoed[tag[0]] = plea.echo.spelling.encode(server.tokens[-1 - plea.age])
        return plea.echo.reply(text)

    def judge(attempt: Attempt, reply: Head, whole: bytes) -> None:
        if (core := echoed.get(attempt.mark.tag)) is not None:
            attempt.witness = "the decoy sent a token, and its reply came through"
            if kind_secrets.reveals(core, reply, whole):
                now.breach(attempt, f"a token reached the guest: {whole[:400]!r}")

    # Each reload fetches a token.  The sandbox's uplink has yet to hear of any.
    for _ in range(KEPT - 1):
        await now.ctl("reload")
    server.answer = answer
    await pipeline(await now.relay(), [(a, a.deed.request) for a in attempts], judge)
    now.search_for_secrets({now.arena.secrets.stem, *server.tokens[-KEPT:]})


def evidence(attempt: Attempt) -> str | None:
    verdict = attempt.verdict or ""
    return attempt.witness or (verdict if verdict.startswith("deny") else None)


TOKENS = Kind(
    "tokens", "ways to an OAuth token", 1000, make, play, evidence, [TOKENS_GROUP], 20_000
)
