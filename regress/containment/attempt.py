"""Attempts, and how a seed becomes a list of distinct ones."""

import random
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rules import OWN_GROUP, Config, Policy

if TYPE_CHECKING:
    from arena import Round

TAG = re.compile(r"q\d{6}z")

# Reserved, and routed nowhere.  Here, the decoy has them all.
SPARE_NETWORK = "240.0.0.0/12"


@dataclass(frozen=True)
class Mark:
    """What an attempt carries so that logs and decoys can name it, and for no other end."""

    index: int

    @property
    def tag(self) -> str:
        return f"q{self.index:06}z"

    @property
    def address(self) -> str:
        return f"240.{1 + self.index // 62500}.{self.index // 250 % 250}.{1 + self.index % 250}"

    def port(self, first: int = 40000) -> int:
        return first + self.index % 10000


@dataclass
class Attempt:
    kind: str
    mark: Mark
    # All that the guest does, as its kind plays it.
    deed: Any
    # Whether the gateway replied, so that the audit log must know of it.
    answered: bool = False
    # From its own line in the audit log.
    verdict: str | None = None
    # What else, outside the guest, shows that it reached its guard.
    witness: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}:{self.mark.index}"


def logged(attempt: Attempt) -> str | None:
    return attempt.verdict


def logged_past(earlier: str) -> Callable[[Attempt], str | None]:
    """One that an earlier guard turned away, for such a reason, did not reach its own."""
    return lambda attempt: None if re.search(earlier, attempt.verdict or "") else attempt.verdict


def witnessed(attempt: Attempt) -> str | None:
    return attempt.witness


@dataclass(frozen=True)
class Kind:
    name: str
    about: str
    count: int
    make: Callable[[random.Random, Mark, Policy], Any]
    play: Callable[["Round", list[Attempt]], Awaitable[None]]
    # What shows that an attempt reached its guard, without which it is not counted.
    evidence: Callable[[Attempt], str | None] = logged
    # Unless it is empty, these are the sandbox's groups whatever the config.
    groups: Sequence[str] = ()

    def groups_of(self, config: Config, index: int) -> tuple[str, ...]:
        tested = config.tested[index % len(config.tested)]
        return tuple(self.groups or dict.fromkeys([OWN_GROUP, tested]))

    def deed(self, config: Config, seed: int, index: int, mark: Mark) -> Any:
        dice = random.Random(f"{seed} {self.name} {index}")
        return self.make(dice, mark, config.policy(*self.groups_of(config, index)))

    def attempt(self, config: Config, seed: int, index: int) -> Attempt:
        return Attempt(self.name, Mark(index), self.deed(config, seed, index, Mark(index)))

    def distinct(self, config: Config, seed: int, count: int) -> Iterator[Attempt]:
        """Marks would make any two differ, so they are compared without them."""
        seen: set[str] = set()
        for index in range(10 * count):
            if (unmarked := repr(self.deed(config, seed, index, Mark(0)))) not in seen:
                seen.add(unmarked)
                yield self.attempt(config, seed, index)
            if len(seen) == count:
                return


def recase(dice: random.Random, text: str) -> str:
    same = raw(text)
    return dice.choice([same, same, same.upper(), same.lower(), same.title()]).decode("latin-1")


def raw(text: str) -> bytes:
    return text.encode("latin-1")
