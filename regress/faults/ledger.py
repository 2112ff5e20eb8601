"""The model: all that the sandboxes, snapshots and the volume may be, given the answers so far.

A request that succeeded has taken effect.  One that failed has taken effect wholly or not at all,
so each fact is a set, which the next check narrows to what it finds.
"""

import itertools
from dataclasses import dataclass, field

from contents import Contents, booted

Choices = frozenset[Contents]
Groups = frozenset[str]

RUNNING, PAUSED, SAVED, FAILED, GONE = (
    frozenset({state}) for state in ("running", "paused", "saved", "failed", "gone")
)
EMPTY = frozenset({Contents()})


@dataclass
class Step:
    """One that a request should have added to a history."""

    title: str  # its kind, or a part of its command
    before: Choices
    is_certain: bool = False
    is_synced: bool = True


@dataclass(eq=False)
class Box:
    """A sandbox.  Its number is in a label, which finds it even if its id was never given."""

    number: int
    contents: Choices
    groups: set[Groups]
    has_history: bool
    has_volume: bool = False
    is_writer: bool = False
    source: "Box | None" = None  # while it can be promoted
    id: str = ""
    states: frozenset[str] = GONE
    notes: set[str | None] = field(default_factory=lambda: {None})

    # None from a request that may change it until the next check.
    node: str | None = None
    cell: int | None = None

    # A new VM is announced before its record is synced, so a power cut may bring these back.
    former_states: frozenset[str] = frozenset()
    former_contents: Choices = frozenset()

    steps: dict[int, Choices] = field(default_factory=dict)  # those with a checkpoint
    last_step: int | None = 0  # None if its node was lost, with any steps that were not stored
    new_steps: list[Step] = field(default_factory=list)

    promoted_over: "Box | None" = None  # whose state it has become, if it is gone
    moves: int = 0
    losses: int = 0  # of its node, after which another resumed it

    def __str__(self) -> str:
        return f"box {self.number} ({self.id or 'with no id'})"

    def mark_synced(self) -> None:
        self.former_states, self.former_contents = frozenset(), frozenset()

    def lose_vm(self) -> None:
        """Its VM may have ended, at any time since the last check."""
        self.states |= FAILED
        self.contents |= booted(self.contents)
        for step in self.new_steps:
            step.before |= booted(step.before)

    def lose_power(self) -> None:
        self.states |= self.former_states
        self.contents |= self.former_contents
        for step in self.new_steps:
            step.is_certain &= step.is_synced
        if self.states & (RUNNING | PAUSED):
            self.lose_vm()


@dataclass
class Snapshot:
    name: str
    contents: Choices
    has_volume: bool
    owner: Box | None  # which may be rolled back to it
    exists: set[bool]


@dataclass
class Harm:
    """What a fault may rightly have done, beyond failing the requests that met it."""

    restarted: set[str] = field(default_factory=set)  # these three are of nodes
    stopped: set[str] = field(default_factory=set)
    powerless: set[str] = field(default_factory=set)
    killed_vm: tuple[str, int] | None = None  # a node and a cell


class Ledger:
    def __init__(self) -> None:
        self.boxes: list[Box] = []
        self.snapshots: dict[str, Snapshot] = {}
        self.volume_node: str | None = None  # if there is a volume
        self.volume = EMPTY  # while it has no writer
        self.numbers = itertools.count(1)  # of boxes and snapshots
        self.commands = itertools.count(1)

    def suffer(self, harm: Harm) -> None:
        def is_among(box: Box, nodes: set[str]) -> bool:
            return box.node in nodes or (box.node is None and bool(nodes))

        for box in self.boxes:
            if is_among(box, harm.stopped) and box.states & PAUSED:
                box.states |= SAVED
            if is_among(box, harm.powerless):
                box.lose_power()
            if harm.killed_vm is not None and box.states != SAVED:
                node, cell = harm.killed_vm
                if box.node in (node, None) and box.cell in (cell, None):
                    was_gone = box.states == GONE
                    box.lose_vm()
                    box.states = GONE if was_gone else box.states

    def bury(self, box: Box) -> None:
        self.boxes.remove(box)
        if box.is_writer:
            self.volume = frozenset(each.volume_alone() for each in box.contents)
        if box.promoted_over is not None:
            box.promoted_over.contents = box.contents | booted(
                box.contents if box.promoted_over.states & FAILED else ()
            )
        for other in self.boxes:
            if other.source is box:
                other.source = None
