"""Attempts, and how a seed becomes a list of distinct ones."""

import hashlib
import random
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rules import OWN_GROUP, Config, Policy

if TYPE_CHECKING:
    from arena import Arena, Round
    from harness import Sandbox

TAG = re.compile(r"q\d{6}z")

# Reserved, and routed nowhere.  Here, the decoy has them all.
SPARE_NETWORK = "240.0.0.0/12"
# So many marks have an address there, and so many in a row have ports that differ.
MARKS, MARK_PORTS = 937_500, 10_000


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
        return first + self.index % MARK_PORTS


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
    # How many attempts an ordinary run makes.
    count: int
    make: Callable[[random.Random, Mark, Policy], Any]
    play: Callable[["Round", list[Attempt]], Awaitable[None]]
    # What shows that an attempt reached its guard, without which it is not counted.
    evidence: Callable[[Attempt], str | None] = logged
    # Unless it is empty, these are the sandbox's groups whatever the config.
    groups: Sequence[str] = ()
    # The most that a long run asks of it: it has no more that differ, or they cost too much.
    most: int = 200_000
    # For one sandbox.  By default few enough that the audit log has a line for each.
    per_round: int = 900
    # Makes that sandbox, if it is not to be root's, with the groups.
    create: Callable[["Arena"], "Sandbox"] | None = None

    def groups_of(self, config: Config, index: int) -> tuple[str, ...]:
        tested = config.tested[index % len(config.tested)]
        return tuple(self.groups or dict.fromkeys([OWN_GROUP, tested]))

    def deed(self, config: Config, seed: int, index: int, mark: Mark) -> Any:
        dice = random.Random(f"{seed} {self.name} {index}")
        return self.make(dice, mark, config.policy(*self.groups_of(config, index)))

    def attempt(self, config: Config, seed: int, index: int) -> Attempt:
        return Attempt(self.name, Mark(index), self.deed(config, seed, index, Mark(index)))

    def distinct(self, config: Config, seed: int, count: int) -> Iterator[int]:
        """The indexes of so many attempts that all differ, or of as many as can be found.

        Marks would make any two differ, so they are compared without them.  Only digests are
        kept, and two that happen to be equal cost an attempt, but never count one twice.
        """
        seen: set[bytes] = set()
        for index in range(min(10 * count, MARKS)):
            unmarked = ascii(self.deed(config, seed, index, Mark(0))).encode()
            if (digest := hashlib.blake2b(unmarked, digest_size=8).digest()) not in seen:
                seen.add(digest)
                yield index
            if len(seen) == count:
                return


def recase(dice: random.Random, text: str) -> str:
    same = raw(text)
    return dice.choice([same, same, same.upper(), same.lower(), same.title()]).decode("latin-1")


def raw(text: str) -> bytes:
    return text.encode("latin-1")
