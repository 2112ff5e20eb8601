"""An episode: a few faults, from daemons that hold nothing to daemons that hold nothing again."""

import time
from dataclasses import dataclass, field

from actions import VOLUME, Client, plan
from checks import Checker
from ledger import Box, Ledger
from rig import Rig
from scene import Scene, Trace
from strikes import FAULTS, Missed

VOLUME_CHANCE = 0.3


@dataclass
class Outcome:
    """Of one fault, with its requests, its recovery and its checks."""

    kind: str
    actions: list[str]
    requests_met: int = 0
    seconds: float = 0


@dataclass
class Episode:
    rig: Rig
    seed: str
    trace: Trace
    ledger: Ledger = field(default_factory=Ledger)
    outcomes: list[Outcome] = field(default_factory=list)
    rounds: int = 0

    def scene(self) -> Scene:
        """Each has its own seed, so that one round's outcome does not change the next's fault."""
        self.rounds += 1
        for daemon in self.rig.cluster.daemons:
            daemon.end_clients()
        return Scene(self.rig, self.ledger, f"{self.seed}/{self.rounds}", self.trace)

    def open(self) -> None:
        scene = self.scene()
        if scene.chance.random() < VOLUME_CHANCE:
            self.ledger.volume_node = node = scene.chance.choice(self.rig.names)
            self.rig[node].ctl("volume", "create", "--size", "16M", VOLUME)
        Client(scene).create(next(self.ledger.numbers))
        Checker(scene).check_all()

    def strike(self, only: str = "") -> None:
        scene = self.scene()
        weights = {
            kind: fault.weight
            for kind, fault in FAULTS.items()
            if only in kind and (self.rig.is_cluster or not fault.needs_cluster)
        }
        (kind,) = scene.chance.choices(list(weights), list(weights.values()))
        fault = FAULTS[kind]
        actions = plan(scene, fault.leading, fault.only) or plan(scene)

        # Mostly the node that has the sandbox of the cued request.
        boxes = [need for need in actions[0].needs if isinstance(need, Box)]
        scene.node = scene.chance.choice([*self.rig.names, *(str(b.node) for b in boxes * 2)])
        self.outcomes.append(outcome := Outcome(kind, [action.name for action in actions]))
        self.trace(f"round {self.rounds}: {kind}, on node {scene.node}, in {outcome.actions}")
        try:
            fault.strike(scene)
        except Missed:
            self.trace("there was nothing to strike")
            self.outcomes.pop()
        outcome.requests_met = scene.requests_met
        self.trace("mend")
        self.rig.mend()
        scene.finish()
        Checker(scene).check_all()
        outcome.seconds = round(time.monotonic() - scene.start, 2)

    def close(self) -> None:
        checker = Checker(self.scene())
        self.trace("the episode ends")
        checker.open_everything()
        checker.check_nothing_is_left()

    def run(self, faults: int, only: str = "") -> None:
        self.open()
        while len(self.outcomes) < faults:
            self.strike(only)
        self.close()
