"""After a fault is over: hold what the daemons have against the ledger."""

import json
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from actions import VOLUME, group_words
from contents import Contents, reading_script, title
from harness import DEADLINE, SANITIZER_REPORT
from leaks import Inventory, orphans
from ledger import FAILED, GONE, RUNNING, SAVED, Box, Choices, Step
from scene import Answer, Scene
from violation import Kind, Violation
from witness import UNANNOUNCED, talking_script

# No fault sends any signal but SIGKILL.
CRASH = re.compile(rf".*( died: (?!Killed)|{SANITIZER_REPORT.pattern}).*")


class NotYet(Exception):
    """Something is wrong that may still come right."""

    def __init__(self, kind: Kind, text: str) -> None:
        self.violation = Violation(kind, text)


class Checker:
    def __init__(self, scene: Scene, patience: float = DEADLINE) -> None:
        self.scene, self.rig, self.ledger = scene, scene.rig, scene.ledger
        self.witness, self.patience = scene.rig.witness, patience
        self.through = scene.chance.choice(self.rig.names)

    def eventually(self, check: Callable[[], Any]) -> Any:
        end, pause = time.monotonic() + self.patience, 0.05
        while True:
            try:
                return check()
            except NotYet as trouble:
                if time.monotonic() > end:
                    raise trouble.violation from None
            time.sleep(pause := min(1.5 * pause, 2))

    def ask(self, *args: object) -> Answer:
        if (answer := self.scene.request(self.through, *args)).status != 0:
            raise NotYet("hung", f"{args[0]} keeps failing: {answer.error}")
        return answer

    def insist(self, *args: object) -> Answer:
        answer: Answer = self.eventually(lambda: self.ask(*args))
        return answer

    def json(self, *args: object) -> Any:
        done = self.rig[self.through].ctl("--json", *args, status=None)
        if done.returncode != 0:
            raise NotYet("hung", f"{args[0]} keeps failing: {done.stderr}")
        return json.loads(done.stdout)

    def check_all(self) -> None:
        self.ledger.suffer(self.scene.harm)
        self.eventually(self.find_boxes)
        may_rest = [self.scene.chance.random() < 0.6 for _ in self.ledger.boxes]
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.check_box, self.ledger.boxes, may_rest))
        self.eventually(self.check_snapshots)
        self.witness.limit(UNANNOUNCED)
        self.witness.judge({box.id: box.moves for box in self.ledger.boxes})
        for box in self.ledger.boxes:
            if (source := box.source) and (box.moves or source.moves or box.node != source.node):
                box.source = None
        for box in self.ledger.boxes:
            box.moves = 0
        self.eventually(self.check_cells)
        for name in self.rig.names:
            log = self.rig[name].new_log()
            self.scene.trace("\n".join(f"{name}: {line}" for line in log.splitlines()))
            if crash := CRASH.search(log):
                raise Violation("crashed", f"on node {name}: {crash[0]}")

    def find_boxes(self) -> None:
        """A request may go on without its client.  set waits its turn, and so for that."""
        before = [record["id"] for record in self.json("list")]
        for sandbox in before:
            self.ask("set", sandbox, "--idle", "0")
        records = self.json("list")
        if sorted(before) != sorted(record["id"] for record in records):
            raise NotYet("hung", "sandboxes keep coming and going")
        boxes = {str(box.number): box for box in self.ledger.boxes}
        found: dict[Box, str] = {}
        for record in records:
            box = boxes.get(record["labels"].get("box"))
            if box is None or box in found or box.id not in ("", record["id"]):
                raise NotYet("leaked", f"there is a sandbox too many: {record}")
            if box.states == GONE:
                raise Violation("lost", f"{box} was ended, and is back as {record['state']}")
            found[box] = record["id"]
        for box in boxes.values():
            if box not in found and not box.states & GONE:
                raise NotYet("lost", f"{box} is gone")
        for box in boxes.values():
            if box not in found:
                self.witness.limit(box.id)
                self.ledger.bury(box)
            elif not box.id:
                box.id = found[box]
                self.witness.allow(box.id, set().union(*box.groups), self.scene.start)
            box.promoted_over = None

    def show(self, box: Box) -> Any:
        record = self.json("show", box.id)
        if record["state"] not in box.states:
            text = f"{box} is {record['state']}, not {' or '.join(box.states)}: {record['reason']}"
            raise Violation("lost", text) if record["state"] == "failed" else NotYet("lost", text)
        return record

    def check_box(self, box: Box, may_rest: bool) -> None:
        record = self.eventually(lambda: self.show(box))
        self.check_settings(box, record)

        # One that stays saved meets the next fault so.
        if not (may_rest and box.states == SAVED and len(box.contents) == 1):
            box.states |= RUNNING
            began = time.monotonic()
            box.contents = frozenset({self.eventually(lambda: self.read(box))})
            box.states = RUNNING
            self.eventually(lambda: self.check_egress(box, began))
            record = self.eventually(lambda: self.show(box))
        box.mark_synced()
        box.node = record["node"] if self.rig.is_cluster else "a"
        box.cell = record["cell"]
        if box.has_history:
            self.check_history(box)

    def check_settings(self, box: Box, record: Any) -> None:
        groups, note = frozenset(record["groups"]), record["labels"].get("note")
        if groups not in box.groups:
            is_wider = not any(groups <= allowed for allowed in box.groups)
            text = f"{box} has the groups {sorted(groups)}, not {[sorted(g) for g in box.groups]}"
            raise Violation("widened" if is_wider else "lost", text)
        if note not in box.notes:
            raise Violation("lost", f"{box} has the label note={note}, not one of {box.notes}")
        # Only an answer makes the change a promise.
        if len(box.groups) > 1:
            self.insist("groups", box.id, *group_words(groups))
            self.witness.limit(box.id, groups)
        box.groups, box.notes = {groups}, {note}

    def read(self, box: Box) -> Contents:
        if self.show(box)["state"] != "running":
            self.ask("resume", box.id)
        number = next(self.ledger.commands)
        if box.has_history:
            box.new_steps.append(Step(title(number), box.contents))
        script = reading_script(number) + talking_script(self.rig.address)
        answer = self.scene.request(self.through, "exec", box.id, "bash", "-c", script)
        if answer.status == 125 or (answer.status != 0 and box.states & FAILED):
            raise NotYet("hung", f"{box} runs no command: {answer.error}")
        if box.has_history:
            box.new_steps[-1].is_certain = True
        return self.compare(str(box), answer, box.contents)

    def compare(self, what: str, answer: Answer, allowed: Choices) -> Contents:
        if answer.status != 0:
            raise Violation("lost", f"{what} cannot be read: {answer.error}")
        seen = Contents.parse(answer.output)
        if nearest := min((each.differences(seen) for each in allowed), key=len):
            raise Violation("lost", f"in {what}, {'; '.join(nearest)}")
        return seen

    def check_egress(self, box: Box, since: float) -> None:
        (groups,) = box.groups
        if silent := groups - self.witness.has_heard(box.id, since):
            raise NotYet("hung", f"{box} cannot use its groups {sorted(silent)}")

    def history(self, box: Box) -> Any:
        return self.eventually(lambda: self.json("history", box.id))

    def check_history(self, box: Box) -> None:
        steps = self.history(box)
        kept = {step["step"] for step in steps if step["snapshot"]}
        if lost := box.steps.keys() - kept:
            raise Violation("lost", f"{box} has no checkpoint for steps {sorted(lost)} any longer")
        expected, box.new_steps = box.new_steps, []
        for step in steps:
            if box.last_step is None or step["step"] <= box.last_step:
                continue
            while expected and not is_step(expected[0], step) and not expected[0].is_certain:
                del expected[0]
            if not expected or not is_step(expected[0], step):
                raise Violation("lost", f"the history of {box} has {step}, not {expected[:1]}")
            if step["snapshot"]:
                box.steps[step["step"]] = expected[0].before
            elif not step["error"]:
                raise Violation("lost", f"a step of {box} has lost its checkpoint: {step}")
            del expected[0]
        missing = [step.title for step in expected if step.is_certain]
        if missing and box.last_step is not None:
            raise Violation("lost", f"the history of {box} lacks the steps {missing}")
        box.last_step = steps[-1]["step"] if steps else 0

    def check_snapshots(self) -> None:
        names = [each["name"] for each in self.json("snapshots") if each["name"]]
        if len(set(names)) < len(names) or set(names) - self.ledger.snapshots.keys():
            raise NotYet("leaked", f"there are too many named snapshots: {names}")
        for name, snapshot in self.ledger.snapshots.items():
            if (name in names) not in snapshot.exists:
                how = "was forgotten, and is back" if name in names else "is gone"
                raise NotYet("lost", f"snapshot {name} {how}")
        self.ledger.snapshots = {name: self.ledger.snapshots[name] for name in names}
        for snapshot in self.ledger.snapshots.values():
            snapshot.exists = {True}

    def check_cells(self) -> None:
        for name in self.rig.names:
            processes = self.rig[name].processes()
            if left := orphans(self.rig[name], processes):
                raise NotYet("leaked", f"node {name} has {', '.join(left)}")
            engines = [process for process in processes if process.role == "engine"]
            if engines != self.rig.engines.get(name) and name not in self.scene.harm.restarted:
                raise Violation("crashed", f"node {name} has restarted its processes")
            self.rig.engines[name] = engines

    def open_everything(self) -> None:
        """At an episode's end: read each snapshot, some checkpoints and the volume."""

        def read_copy(what: str, allowed: Choices, *args: object) -> None:
            script = reading_script(next(self.ledger.commands))
            answer = self.scene.request(self.through, "run", *args, "--", "sh", "-c", script)
            self.compare(what, answer, allowed)

        for name, snapshot in self.ledger.snapshots.items():
            read_copy(f"snapshot {name}", snapshot.contents, "--from", name)
        for box in self.ledger.boxes:
            if box.steps:
                number = self.scene.chance.choice(sorted(box.steps))
                steps = self.history(box)
                (taken,) = (step["snapshot"] for step in steps if step["step"] == number)
                read_copy(f"step {number} of {box}", box.steps[number], "--from", taken)
        for box in list(self.ledger.boxes):
            if box.states == SAVED:
                self.check_box(box, may_rest=False)
            self.insist("destroy", box.id)
            self.witness.limit(box.id)
            self.ledger.bury(box)
        if (node := self.ledger.volume_node) is not None:
            where = ["--node", node] * self.rig.is_cluster
            read_copy("the volume", self.ledger.volume, "--volume", f"{VOLUME}:/vol:ro", *where)
            self.insist("volume", "rm", *where, VOLUME)
        for name in self.ledger.snapshots:
            self.insist("forget", name)
        self.witness.judge({})
        self.witness.grants.clear()

    def check_nothing_is_left(self) -> None:
        def check() -> None:
            left = [f"snapshot {each['id']}" for each in self.json("snapshots")]
            for name in self.rig.names:
                held = Inventory.take(self.rig[name]).beyond(self.rig.idle[name])
                left += [f"{thing} on node {name}" for thing in held]
            left += self.rig.shared_leftovers()
            if left:
                raise NotYet("leaked", ", ".join(left))

        self.eventually(check)
        for name in self.rig.names:
            if (done := self.rig[name].ctl("audit", "--verify", status=None)).returncode != 0:
                raise Violation("lost", f"the audit log of node {name}: {done.stderr}")


def is_step(expected: Step, step: Any) -> bool:
    return bool(expected.title == step["kind"] or f"'{expected.title}" in step["command"])
