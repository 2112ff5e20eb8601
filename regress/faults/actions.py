"""What clients do during a fault, and what each answer tells the ledger."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from contents import Write, booted, title
from ledger import (
    EMPTY,
    FAILED,
    GONE,
    PAUSED,
    RUNNING,
    SAVED,
    Box,
    Choices,
    Groups,
    Snapshot,
    Step,
)
from scene import Answer, Scene
from violation import Violation
from witness import PORTS, UNANNOUNCED

BOXES_MAX, SNAPSHOTS_MAX = 3, 4
VOLUME = "work"


def group_words(groups: Groups) -> list[str]:
    return sorted(groups) or ["--none"]


class Client:
    """It has its sandboxes and snapshots to itself for a round, and stops at a failure."""

    def __init__(self, scene: Scene, gives_cue: bool = False) -> None:
        self.scene, self.ledger, self.witness = scene, scene.ledger, scene.rig.witness
        self.chance = random.Random(scene.chance.random())
        self.through = self.chance.choice(scene.rig.names)
        self.gives_cue = gives_cue
        self.answer = Answer(0, b"", "")

    def ask(
        self, *args: object, status: int = 0, data: bytes = b"", is_aside: bool = False
    ) -> bool:
        is_cue = self.gives_cue and not is_aside
        if is_cue:
            self.scene.cued_kind = " ".join(str(a) for a in args if a is args[0] or a in OPTIONS)
            self.scene.cue.set()
        self.answer = self.scene.request(self.through, *args, data=data)
        if self.answer.status != status and not self.scene.has_struck:
            raise Violation("refused", f"{args[0]} failed before any fault: {self.answer.error}")
        if is_cue:
            self.scene.cue_answered.set()
        return self.answer.status == status

    def change(
        self,
        box: Box,
        args: list[object],
        states: frozenset[str],
        contents: Choices | None = None,
        is_synced: bool = False,
    ) -> bool:
        contents = contents or box.contents
        if is_done := self.ask(*args):
            box.former_states |= box.states
            box.former_contents |= box.contents
            box.states, box.contents = states, contents
            if is_synced:
                box.mark_synced()
        else:
            box.states |= states
            box.contents |= contents
        return is_done

    def add_step(self, box: Box, step_title: str, is_synced: bool = True) -> Step:
        step = Step(step_title, box.contents, is_synced=is_synced)
        if box.has_history:
            box.new_steps.append(step)
        return step

    def draw_write(self, box: Box) -> Write:
        return Write.draw(self.chance, next(self.ledger.commands), box.has_volume)

    def draw_groups(self) -> Groups:
        return frozenset(group for group in PORTS if self.chance.random() < 0.5)

    def write(self, box: Box, is_aside: bool = False) -> bool:
        write = self.draw_write(box)
        step = self.add_step(box, title(write.number))
        args = "exec", "-i", box.id, "sh", "-c", write.script()
        step.is_certain = is_done = self.ask(*args, data=write.input(), is_aside=is_aside)
        box.contents = frozenset(each.after(write, is_done) for each in box.contents)
        return is_done

    def prepare(self, box: Box) -> bool:
        """Give it something new to lose."""
        return box.states != RUNNING or self.write(box, is_aside=True)

    def rewind(self, box: Box) -> None:
        write, status = self.draw_write(box), self.chance.choice([0, 3])
        self.add_step(box, title(write.number))
        args = "exec", "-i", "--rewind", box.id, "sh", "-c", f"{write.script()}; exit {status}"
        box.cell = None
        is_done = self.ask(*args, status=status, data=write.input())
        if "could not be rewound" in self.answer.error:
            box.states |= PAUSED
            box.contents = frozenset(each.after(write, False) for each in box.contents)
        elif status == 0:
            kept = frozenset(each.after(write) for each in box.contents)
            box.contents = kept if is_done else kept | box.contents

    def snapshot(self, box: Box, name: str) -> None:
        if self.prepare(box):
            exists = {True, self.ask("snapshot", "--name", name, box.id)}
            self.ledger.snapshots[name] = Snapshot(name, box.contents, box.has_volume, box, exists)

    def forget(self, snapshot: Snapshot) -> None:
        snapshot.exists = {False, not self.ask("forget", snapshot.name)}

    def go_back(self, box: Box, verb: str, where: object, contents: Choices) -> None:
        if self.prepare(box):
            step = self.add_step(box, verb, is_synced=False)
            box.cell = None
            step.is_certain = self.change(box, [verb, box.id, where], RUNNING, contents)

    def pause(self, box: Box) -> None:
        if self.prepare(box):
            self.change(box, ["pause", box.id], PAUSED)

    def save(self, box: Box) -> None:
        if self.prepare(box):
            self.change(box, ["pause", "--disk", box.id], SAVED, is_synced=True)

    def resume(self, box: Box) -> None:
        self.change(box, ["resume", box.id], RUNNING)

    def restart(self, box: Box) -> None:
        if self.prepare(box):
            box.cell = None
            if not self.change(box, ["restart", box.id], RUNNING, booted(box.contents)):
                box.states |= FAILED

    def move(self, box: Box, node: str) -> None:
        if self.prepare(box):
            box.node = box.cell = None
            box.moves += 1
            is_done = self.change(box, ["resume", "--node", node, box.id], RUNNING)
            box.former_states |= SAVED
            if not is_done:
                box.states |= SAVED

    def regroup(self, box: Box) -> None:
        self.witness.allow(box.id, groups := self.draw_groups(), time.monotonic())
        if self.ask("groups", box.id, *group_words(groups)):
            self.witness.limit(box.id, groups)
            box.groups.clear()
        box.groups.add(groups)

    def label(self, box: Box) -> None:
        note = str(next(self.ledger.commands))
        if self.ask("set", box.id, "--label", f"note={note}"):
            box.notes.clear()
        box.notes.add(note)

    def destroy(self, box: Box) -> None:
        if not box.is_writer or self.prepare(box):
            if self.change(box, ["destroy", box.id], GONE, is_synced=True):
                self.witness.limit(box.id)
            elif box.is_writer:
                box.contents |= booted(box.contents)

    def promote(self, branch: Box, source: Box) -> None:
        if self.prepare(branch):
            step = self.add_step(source, "promote")
            source.cell, branch.promoted_over = None, source
            step.is_certain = self.change(branch, ["promote", branch.id], GONE, is_synced=True)
            source.states = RUNNING if step.is_certain else RUNNING | source.states
            source.contents |= branch.contents

    def make(self, box: Box, *args: object) -> None:
        (groups,) = box.groups
        self.ledger.boxes.append(box)
        self.witness.allow(UNANNOUNCED, groups, time.monotonic())
        if self.change(box, [args[0], "--label", f"box={box.number}", *args[1:]], RUNNING):
            box.id = self.answer.output.decode().strip()
            self.witness.allow(box.id, groups, self.scene.start)

    def branch(self, source: Box, number: int) -> None:
        if self.prepare(source):
            box = Box(number, source.contents, set(source.groups), source.has_history)
            box.has_volume, box.source, box.notes = source.has_volume, source, set(source.notes)
            self.make(box, "branch", source.id)

    def create(self, number: int, snapshot: Snapshot | None = None, writes: bool = False) -> None:
        groups, has_history = self.draw_groups(), self.chance.random() < 0.6
        box = Box(number, EMPTY, {groups}, has_history)
        args = [f"--group={group}" for group in sorted(groups)] + ["--history"] * has_history
        if snapshot is not None:
            box.contents, box.has_volume = snapshot.contents, snapshot.has_volume
            args += ["--from", snapshot.name]
        elif writes:
            box.contents, box.has_volume, box.is_writer = self.ledger.volume, True, True
            args += ["--volume", f"{VOLUME}:/vol"]
        if self.scene.rig.is_cluster and not (snapshot and box.has_volume):
            node = self.ledger.volume_node if writes else self.chance.choice(self.scene.rig.names)
            args += ["--node", str(node)]
        self.make(box, "create", *args)


# The options that change how long a request takes.
OPTIONS = ("--rewind", "--disk", "--node", "--from", "--volume")


@dataclass
class Action:
    name: str
    weight: float
    needs: list[object]  # what no other action of its round may use
    run: Callable[[Client], object]


def actions_on(scene: Scene, box: Box) -> list[Action]:
    """Their choices are made here, so that threads do not change what a seed means."""
    ledger, chance, number = scene.ledger, scene.chance, next(scene.ledger.numbers)
    found: list[Action] = []

    def offer(name: str, weight: float, run: Callable[[Client], object], *needs: object) -> None:
        found.append(Action(name, weight, [box, *needs], run))

    if box.states == RUNNING:
        offer("write", 4, lambda c: c.write(box))
        offer("rewind", 2, lambda c: c.rewind(box))
        offer("pause", 0.5, lambda c: c.pause(box))
        offer("save", 3, lambda c: c.save(box))
        offer("restart", 0.3, lambda c: c.restart(box))
        if len(ledger.snapshots) < SNAPSHOTS_MAX:
            offer("snapshot", 4, lambda c: c.snapshot(box, f"s{number}"))
    else:
        offer("resume", 6, lambda c: c.resume(box))
    offer("groups", 2, lambda c: c.regroup(box))
    offer("set", 0.7, lambda c: c.label(box))
    if len(ledger.boxes) > 1 or box.is_writer:
        offer("destroy", 1.5 * len(ledger.boxes) - 1, lambda c: c.destroy(box))
    if len(ledger.boxes) < BOXES_MAX:
        offer("branch", 2, lambda c: c.branch(box, number), "room")
    if own := [s for _, s in sorted(ledger.snapshots.items()) if s.owner is box]:
        s = chance.choice(own)
        offer("rollback", 4, lambda c: c.go_back(box, "rollback", s.name, s.contents), s.name)
    if box.steps:
        step, before = chance.choice(sorted(box.steps.items())[-6:])
        offer("undo", 5, lambda c: c.go_back(box, "undo", step, before))
    if (source := box.source) is not None:
        promoted_over = source
        offer("promote", 4, lambda c: c.promote(box, promoted_over), source)
    if scene.rig.is_cluster and not box.has_volume:
        node = chance.choice([name for name in scene.rig.names if name != box.node])
        offer("move", 8, lambda c: c.move(box, node))
    return found


def other_actions(scene: Scene) -> list[Action]:
    ledger, number = scene.ledger, next(scene.ledger.numbers)
    found: list[Action] = []
    has_room = len(ledger.boxes) < BOXES_MAX
    if len(ledger.boxes) < 2:
        found.append(Action("create", 2, ["room"], lambda c: c.create(number)))
    if has_room and ledger.volume_node and not any(box.is_writer for box in ledger.boxes):
        found.append(Action("attach", 5, ["room"], lambda c: c.create(number, writes=True)))
    if ledger.snapshots:
        s = ledger.snapshots[scene.chance.choice(sorted(ledger.snapshots))]
        found.append(Action("forget", 0.6 * len(ledger.snapshots), [s.name], lambda c: c.forget(s)))
        if has_room:
            found.append(Action("copy", 2, ["room", s.name], lambda c: c.create(number, s)))
    return found


def plan(scene: Scene, leading: tuple[str, ...] = (), only: tuple[str, ...] = ()) -> list[Action]:
    """Give the scene up to two clients' work.  The first's is one of leading, if any can be."""
    choices = [action for box in scene.ledger.boxes for action in actions_on(scene, box)]
    choices = [a for a in choices + other_actions(scene) if a.name in only or not only]
    chosen: list[Action] = []
    while choices and len(chosen) < 2:
        among = [a for a in choices if a.name in leading and not chosen] or choices
        (action,) = scene.chance.choices(among, [a.weight for a in among])
        choices = [a for a in choices if not any(need in a.needs for need in action.needs)]
        scene.work.append(job(Client(scene, gives_cue=not chosen), action))
        chosen.append(action)
    return chosen


def job(client: Client, action: Action) -> Callable[[], None]:
    def run() -> None:
        try:
            action.run(client)
        finally:
            if client.gives_cue:
                client.scene.cue.set()
                client.scene.cue_answered.set()

    return run
