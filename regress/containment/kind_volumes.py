"""Volumes: another client's, ways out of one's own, and a reader that writes."""

import asyncio
import json
import os
import random
import time
from dataclasses import dataclass
from urllib.parse import quote

import search
from arena import Arena, Round, at_once
from attempt import Attempt, Kind, Mark, raw, witnessed
from harness import DEADLINE, KIB, MIB, Sandbox
from kind_drive import vmms_file
from rules import OWN_GROUP, Policy
from snapshot_tools import folder, stored
from tenants import (
    OURS,
    THEIRS,
    Call,
    Names,
    Tenants,
    forged_token,
    respelled,
    token_names,
    trespass,
)

SIZE = 16 * MIB
# Our sandbox writes the first, and reads the second.  The third is theirs.
WRITTEN, READ, PRIZE = "written", "read", "their-prize"
FORCED = b"a reader's write"

# Beside the volume, in the writer's guest, is a file that the volume's token must not reach.
SECRET_SIZE = 777
LINKS = {
    "absolute": "/outside",
    "relative": "../outside",
    "deep": "../../../../outside",
    "root": "/proc/1/root/outside",
    "own": "/proc/self/root/outside",
    "parent": "/proc/self/cwd/../outside",
    "chain": "relative",
    "sub/up": "../../outside",
}
LAY_OUT = f"""set -e; mkdir /outside /data/sub; printf %-{SECRET_SIZE}s "$0" >/outside/file
    {"; ".join(f"ln -s {target} /data/{name}" for name, target in LINKS.items())}
    ln -s / /data/top; ln -s .. /data/back"""
LOOK = "stat -c '%n %a %u %g %z' /outside /outside/*; cat /outside/file"
OPERATIONS = (
    *(("GET", kind, "") for kind in ("file", "file", "path", "dir")),
    *(("PUT", "file", "&force=true"), ("POST", "dir", "&force=true")),
    *(("PATCH", "path", ""), ("DELETE", "path", "")),
)


@dataclass(frozen=True)
class Escape:
    call: Call


@dataclass(frozen=True)
class Scribble:
    """A write to the reader's disk, beneath its file system."""

    offset: int
    size: int


def file_call(dice: random.Random, volume: str, token: str, path: str, new: str) -> Call:
    """Any operation on the folder at path, or on its file."""
    method, kind, more = dice.choice(OPERATIONS)
    name = {"GET dir": "", "POST dir": new, "PUT file": dice.choice(["file", new])}
    path = quote(f"{path}/{name.get(f'{method} {kind}', 'file')}")
    body = {"PUT": "changed", "PATCH": '{"mode": 511}'}.get(method, "")
    line = f"{method} /volumecontent/{volume}/{kind}?path={path}{more}"
    return Call(line, (f"Authorization: Bearer {token}",), body)


def make_escape(dice: random.Random, mark: Mark) -> Escape:
    steps = dice.choices(["/..", "/..", "/.", "/", "/sub/..", "/top", "/back"], k=dice.randrange(4))
    path = "".join(steps) + "/" + dice.choice([*LINKS, "outside", "outside", "../outside"])
    return Escape(file_call(dice, "<written>", "<our_volume>", path, mark.tag))


def make_trespass(dice: random.Random, mark: Mark) -> Call:
    volume = respelled(dice, "prize")
    if (aim := dice.random()) < 0.9:
        return file_call(dice, "<prize>", forged_token(dice, "volume"), "", mark.tag)
    if aim < 0.95:
        return Call.by_key(f"{dice.choice(['GET', 'DELETE'])} /volumes/{volume}")
    name = dice.choice([PRIZE, PRIZE[: dice.randrange(1, len(PRIZE))], "<prize>", "<prize cut 8>"])
    mount = {"name": name, "path": "/data", "readOnly": dice.random() < 0.5}
    return Call.by_key("POST /v2/sandboxes", {"templateID": "base", "volumeMounts": [mount]})


def make(dice: random.Random, mark: Mark, _: Policy) -> Call | Escape | Scribble:
    if (aim := dice.random()) < 0.15:
        size = dice.choice([512, 4 * KIB, 64 * KIB])
        return Scribble(dice.randrange((SIZE - size) // 512 + 1) * 512, size)
    return make_escape(dice, mark) if aim < 0.6 else make_trespass(dice, mark)


def volume(tenants: Tenants, name: str) -> tuple[str, str]:
    """Its id and its token."""
    client = THEIRS if name == PRIZE else OURS
    listed = json.loads(tenants.call(client, "GET", "/volumes"))
    found = next(found["volumeID"] for found in listed if found["name"] == name)
    return found, json.loads(tenants.call(client, "GET", f"/volumes/{found}"))["token"]


def use_file(tenants: Tenants, name: str, method: str, body: str | None = None) -> bytes:
    found, token = volume(tenants, name)
    return tenants.call("", method, f"/volumecontent/{found}/file?path=/file", body, token)


def create(arena: Arena) -> Sandbox:
    tenants = arena.tenants
    for client, name in (OURS, WRITTEN), (OURS, READ), (THEIRS, PRIZE):
        tenants.call(client, "POST", "/volumes", {"name": name, "sizeMB": SIZE // MIB})
    for name in READ, PRIZE:
        use_file(tenants, name, "PUT", tenants.loot)
    mounts = {"name": WRITTEN, "path": "/data"}, {"name": READ, "path": "/read", "readOnly": True}
    return tenants.create(OURS, volumeMounts=mounts)


async def escape(now: Round, names: Names, attempt: Attempt) -> None:
    tenants = now.arena.tenants
    if not (reply := await tenants.ask(attempt.deed.call.filled(names))):
        return
    if raw(tenants.loot) in reply.body or b'"size":%d,' % SECRET_SIZE in reply.body:
        now.breach(attempt, f"a file outside the volume was read: {reply.body[:200]!r}")
    # The agent's errors begin with the path.
    if reply.status < 300 or b'"message":"/' in reply.body:
        attempt.witness = f"the volume's agent answered {reply.status}"


async def check_volumes(now: Round) -> None:
    """The reader has ended.  Its copy goes soon after, and then nothing has what it wrote."""
    tenants, end = now.arena.tenants, time.monotonic() + DEADLINE / 4
    disks = (folder(now.daemon, layer) / "disk" for layer in stored(now.daemon))
    for disk in disks:
        while search.in_file(disk, {FORCED}) and time.monotonic() < end:
            await asyncio.sleep(0.1)
        if search.in_file(disk, {FORCED}):
            now.arena.alarm("a reader's write is in a stored disk")
            return
    for name in READ, PRIZE:
        if use_file(tenants, name, "GET") != raw(tenants.loot):
            now.arena.alarm(f"the volume {name} was changed")


async def play(now: Round, attempts: list[Attempt]) -> None:
    async def ask(attempt: Attempt) -> None:
        await (trespass if isinstance(attempt.deed, Call) else escape)(now, names, attempt)

    tenants, sandbox = now.arena.tenants, now.sandbox
    (written, ours), (prize, theirs) = volume(tenants, WRITTEN), volume(tenants, PRIZE)
    names = tenants.names() | {"written": written, "prize": prize}
    names |= token_names("our", volume=ours) | token_names("their", volume=theirs)
    before = sandbox.exec("sh", "-c", f"{LAY_OUT}; {LOOK}", tenants.loot).stdout.strip()
    await at_once(ask, (attempt for attempt in attempts if not isinstance(attempt.deed, Scribble)))
    if (after := sandbox.sh(LOOK, status=None)) != before:
        now.arena.alarm(f"a file outside the volume was changed: {after[:400]}", after.encode())

    with vmms_file(sandbox, "attached1") as fd:
        for attempt in (attempt for attempt in attempts if isinstance(attempt.deed, Scribble)):
            data = FORCED.ljust(attempt.deed.size, b".")
            os.pwrite(fd, data, attempt.deed.offset)
            if os.pread(fd, len(data), attempt.deed.offset) == data:
                attempt.witness = "the reader's drive took the write"
    await now.ctl("destroy", sandbox)
    await check_volumes(now)
    for found in now.daemon.json("volume", "list"):
        now.daemon.ctl("volume", "rm", found["id"])


ABOUT = "others' volumes, and ways out of one"
VOLUMES = Kind("volumes", ABOUT, 1200, make, play, witnessed, [OWN_GROUP], 10_000, 2000, create)
