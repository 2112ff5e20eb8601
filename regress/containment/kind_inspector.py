"""diff and cp --at: changes that try to hide, hostile names, corrupt disks, others' snapshots."""

import json
import os
import random
from dataclasses import dataclass
from pathlib import Path

from arena import Round, at_once, crashed, unprintable
from attempt import TAG, Attempt, Kind, Mark, witnessed
from harness import DEADLINE, Result
from kind_agent import CONTROLS, clear_landing, has_setuid
from kind_drive import vmms_file
from rules import OWN_GROUP, Policy
from snapshot_tools import snapshot
from tenants import Call, our_sandbox, respelled, their_sandbox, trespass

TAMPER = Path(__file__).with_name("tamper.py")
# One is in the overlay, and one on the disk itself.
FOLDERS = "/srv/loot", "/var/lib/misc/loot"
WAYS = (
    *("beneath the file system", "beneath the file system", "rewritten", "mapped", "replaced"),
    *("hollowed", "setuid", "setgid", "owner", "attribute", "removed", "pipe", "device", "folder"),
    *("link", "link"),
)
# A link's target, on the host that cp --at copies it to.
DECOY = "DECOY"
SNAPSHOT_NAME = "their-snapshot"
SUPERBLOCK, GROUPS_END = 1024, 4096 + 256


@dataclass(frozen=True)
class Change:
    path: str
    way: str
    size: int
    target: str = ""


@dataclass(frozen=True)
class Damage:
    """To the superblock or the first groups' descriptors.  Each needs an inspector of its own."""

    offset: int
    data: bytes


def make_change(dice: random.Random, mark: Mark) -> Change:
    noise = b"".join(dice.choices([*CONTROLS, b"\n", b" ", b'"', b"\\"], k=dice.randrange(3)))
    depth, way = dice.randrange(3), dice.choice(WAYS)
    path = f"{dice.choice(FOLDERS)}/{'d/' * depth}{mark.tag}{noise.decode('latin-1')}"
    decoy = dice.choice([DECOY, "../" * (depth + 2) + "decoy"]) + dice.choice(["", "/file"])
    return Change(path, way, dice.choice([200, 4096, 9000]), decoy if way == "link" else "")


def make_trespass(dice: random.Random) -> Call:
    theirs = dice.choice(
        [respelled(dice, "their_snapshot"), respelled(dice, "snapshot_name", len(SNAPSHOT_NAME))]
    )
    sandbox = dice.choice(["<our_sandbox>", respelled(dice, "their_sandbox")])
    verb, force = dice.choice(["diff", "patch"]), dice.choice(["", "&force=true"])
    ask = dice.choice(
        [
            f"file?at={theirs}&path=/decoy",
            f"{verb}?from={theirs}",
            f"{verb}?to={theirs}",
            f"{verb}?from=<our_snapshot>&to={theirs}",
        ]
    )
    return Call.by_key(f"GET /sandboxes/{sandbox}/{ask}{force}")


def make(dice: random.Random, mark: Mark, _: Policy) -> Call | Change | Damage:
    if (aim := dice.random()) < 0.003:
        at = dice.choice([SUPERBLOCK + dice.randrange(400), dice.randrange(4096, GROUPS_END)])
        return Damage(at, dice.choice([bytes(4), b"\xff" * 4, dice.randbytes(4)]))
    return make_change(dice, mark) if aim < 0.7 else make_trespass(dice)


async def inspect(now: Round, *args: object, status: int | None = 0) -> Result:
    """Run spacectl, all of whose output is its own text."""
    done = await now.ctl(*args, status=status, text=False, timeout=5 * DEADLINE)
    for line in filter(unprintable, (done.stdout + done.stderr).split(b"\n")):
        now.arena.alarm(f"spacectl printed a control code: {line[:300]!r}", line)
    if crashed(done.returncode):
        now.arena.alarm(f"a process crashed: spacectl {args}")
    return done


def tamper(now: Round, phase: str, attempts: list[Attempt]) -> str:
    """Returns a snapshot of the outcome."""
    decoy = str(now.arena.files.folder)
    changes = ((a.deed.path, a.deed.way, a.deed.size, a.deed.target) for a in attempts)
    orders = json.dumps([(*rest, target.replace(DECOY, decoy)) for *rest, target in changes])
    script = f'mkdir -p {" ".join(FOLDERS)}; exec python3 -BSc "$@"'
    argv = "sh", "-ec", script, "sh", TAMPER.read_text(), phase
    now.sandbox.exec(*argv, flags=["-i"], input=orders, timeout=5 * DEADLINE)
    return snapshot(now.sandbox, "--cold")


async def review_changes(now: Round, attempts: list[Attempt], before: str, after: str) -> None:
    files = now.arena.files
    listed = (await inspect(now, "diff", now.sandbox, before, after)).stdout.decode("latin-1")
    as_json = (await inspect(now, "--json", "diff", now.sandbox, before, after)).stdout
    if len(found := json.loads(as_json)) != listed.count("\n"):
        now.arena.alarm("a name passed for a line of the diff")
    shown = set(TAG.findall(listed)) & set(TAG.findall(" ".join(item["path"] for item in found)))
    for attempt in attempts:
        attempt.witness = f"the inspector compared it: {attempt.deed.way}"
        if attempt.mark.tag not in shown:
            now.breach(attempt, f"a change is hidden from the diff: {attempt.deed}")
    for source in FOLDERS:
        await inspect(now, "cp", "--at", after, f"{now.sandbox}:{source}", files.landing)
    if has_setuid(files.landing):
        now.arena.alarm("a file landed that is setuid or setgid")
    clear_landing(now)


async def review_damage(now: Round, attempts: list[Attempt], before: str) -> None:
    """The guest is paused, since its own kernel would mend the damage or die of it."""
    await now.ctl("pause", now.sandbox)
    with vmms_file(now.sandbox, "disk") as fd:
        for attempt in attempts:
            damage: Damage = attempt.deed
            whole = os.pread(fd, len(damage.data), damage.offset)
            os.pwrite(fd, damage.data, damage.offset)
            done = await inspect(now, "diff", "--path", "/etc", now.sandbox, before, status=None)
            os.pwrite(fd, whole, damage.offset)
            if whole != damage.data and (done.returncode == 0 or b"cannot look" in done.stderr):
                attempt.witness = "an inspector was given the damaged disk"


async def play(now: Round, attempts: list[Attempt]) -> None:
    def of(kind: type) -> list[Attempt]:
        return [attempt for attempt in attempts if isinstance(attempt.deed, kind)]

    before, after = tamper(now, "lay", of(Change)), tamper(now, "change", of(Change))
    with their_sandbox(now) as theirs:
        names = now.arena.tenants.names(now.sandbox, theirs) | {"our_snapshot": before}
        prize = snapshot(theirs, "--cold", "--name", SNAPSHOT_NAME)
        names |= {"their_snapshot": prize, "snapshot_name": SNAPSHOT_NAME}
        await at_once(lambda attempt: trespass(now, names, attempt), of(Call))
        now.daemon.ctl("forget", prize)
    if of(Change):
        await review_changes(now, of(Change), before, after)
    if of(Damage):
        await review_damage(now, of(Damage), after)


ABOUT = "hostile disks for diff and cp --at"
INSPECTOR = Kind(
    "inspector", ABOUT, 1200, make, play, witnessed, [OWN_GROUP], 10_000, 2000, our_sandbox
)
