"""How many attempts each kind makes, and their division into rounds.

A plan follows from the seed and the size alone, so that each part of a run works out the same one.
"""

import heapq
import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from attempt import MARK_PORTS, Kind
from rules import Config

# A run makes this many times the attempts that it wants, as some never reach their guard.
MARGIN = 1.15
# In a run of a given size each kind counts this many at least, and this share at most.
FEWEST_COUNTED, LARGEST_SHARE = 1000, 1 / 5
FEWEST_MADE = round(FEWEST_COUNTED * 1.2)
FEWEST_BY_PERCENT = 20


@dataclass(frozen=True)
class Batch:
    """The attempts of one round."""

    kind: Kind
    number: int
    groups: tuple[str, ...]
    indexes: list[int]


def by_percent(kinds: Collection[Kind], percent: int) -> dict[str, int]:
    return {k.name: min(max(FEWEST_BY_PERCENT, k.count * percent // 100), k.most) for k in kinds}


def sizes(kinds: Collection[Kind]) -> range:
    """The sizes that by_size() takes."""
    return range(len(kinds) * FEWEST_MADE, int(sum(kind.most for kind in kinds) / MARGIN) + 1)


def by_size(kinds: Collection[Kind], size: int) -> dict[str, int]:
    """In the proportions of an ordinary run, but for the kinds that meet a bound."""
    for percent in itertools.count(1):
        wanted = by_percent(kinds, percent)
        counts = {name: max(FEWEST_MADE, count) for name, count in wanted.items()}
        counts = {name: min(count, int(size * LARGEST_SHARE)) for name, count in counts.items()}
        if sum(counts.values()) >= size * MARGIN:
            break
    return counts


def shortfalls(counted: dict[str, int], size: int) -> Iterator[str]:
    """How a whole run has missed what its size promises."""
    if (total := sum(counted.values())) < size:
        yield f"only {total} of {size} attempts reached their guards"
    for name, count in counted.items():
        if not FEWEST_COUNTED <= count <= total * LARGEST_SHARE:
            yield f"{name}: {count} attempts are under {FEWEST_COUNTED}, or over a fifth of all"


def batches(kind: Kind, config: Config, indexes: Iterable[int]) -> Iterator[Batch]:
    numbers = itertools.count()
    filling: dict[tuple[str, ...], list[int]] = {}
    for index in indexes:
        some = filling.setdefault(groups := kind.groups_of(config, index), [])
        if len(some) == kind.per_round or (some and index - some[0] >= MARK_PORTS):
            yield Batch(kind, next(numbers), groups, some)
            some = filling[groups] = []
        some.append(index)
    for groups, some in filling.items():
        yield Batch(kind, next(numbers), groups, some)


def interleave(by_kind: Iterable[Iterable[Batch]], counts: dict[str, int]) -> Iterator[Batch]:
    """Each kind's fewest first, and then all in step, so that a stopped run has tried each."""

    def with_progress(own: Iterable[Batch]) -> Iterator[tuple[float, Batch]]:
        made = 0
        for batch in own:
            yield made / counts[batch.kind.name] if made >= FEWEST_MADE else 0, batch
            made += len(batch.indexes)

    merged = heapq.merge(*map(with_progress, by_kind), key=lambda pair: pair[0])
    return (batch for _, batch in merged)
