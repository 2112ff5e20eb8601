"""Root in the guest takes the agent's place, and lies to spacectl and to the monitor."""

import asyncio
import os
import random
import shutil
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

from arena import AGENT_PORT, Round, crashed, unprintable
from attempt import Attempt, Kind, Mark, raw, witnessed
from decoys import Packet
from harness import DEADLINE, SANITIZER_REPORT
from relay import Channel, Relay
from rules import OWN_GROUP, Policy
from wire import A_ARG, A_NAME, A_STATUS, AGENT_CLAIM, HEADER, NUMBER, STRING, attr, message

# As in common/ipc/attr.h, agent.h and tree.h.
A_USER, A_CWD, A_TARGET, A_TEXT = STRING + 3, STRING + 4, STRING + 8, STRING + 9
A_TIME, A_PID, A_SIGNAL, A_COUNT, A_MODE = (NUMBER + n for n in (2, 11, 12, 17, 18))
OK, ERROR, STARTED, STDOUT, STDERR, EXIT, PROCESS, CREDIT, DROPPED = range(64, 73)
FOLDER, FILE, SYMLINK, SKIPPED, DATA, END = range(128, 134)

# spacectl() fills these in.  The decoy's path is padded with slashes to the same length.
SANDBOX, LANDING, DECOY = "SANDBOX", "LANDING", "/" + "D" * 199
COPY_OUT = "cp", f"{SANDBOX}:/loot", LANDING
PS = "ps", SANDBOX
EXEC = "exec", SANDBOX, "--", "true"
CONSOLE = "console", "--tail", "1", SANDBOX
RENAME = "set", SANDBOX, "--name", "NAME"
COMMANDS = (
    EXEC,
    ("exec", "-d", SANDBOX, "--", "true"),
    PS,
    ("--json", *PS),
    ("wait", SANDBOX, "7"),
    ("attach", SANDBOX, "7"),
    ("output", SANDBOX, "7"),
    ("kill", SANDBOX, "7"),
    COPY_OUT,
    # The monitor reads the answer to this one.
    RENAME,
    RENAME,
)

CONTROLS = [
    *(b"\x1b" + code for code in (b"[2J", b"[6n", b"[1A", b"[8m", b"c", b"]0;x\a", b"P$q\x1b\\")),
    *(bytes([code]) for code in (7, 8, 13, 14, 127, 0x9B, 0x9D, 0xFF)),
    *(character.encode() for character in "\x85\x9b\u2028\u202e\u2066"),
    b"\xc0\x9b",
    b"\xe0\x80\x9b",
    b"\xe2\x1b[m",
]


@dataclass(frozen=True)
class Lie:
    command: tuple[str, ...]
    answer: bytes


def text(key: int, value: bytes) -> bytes:
    return attr(key, value + b"\0")


def false_attribute(dice: random.Random) -> bytes:
    key = dice.choice([A_ARG, A_NAME, A_USER, A_TEXT, A_PID, A_SIGNAL, A_STATUS, A_COUNT, A_TIME])
    number = dice.choice([0, 1, 7, 64, 126, 256, 2**31 - 1, 2**31, 2**32, 2**63, 2**64 - 1])
    words = dice.choice([b"", b"%s%n%n", b"x" * 5000, b"a\0b", b"\xff\xfe"])
    honest = attr(key, number) if key > NUMBER else text(key, words)
    length = dice.choice([0, 1, 7, 9, 2**20, 2**31 - 1, 2**32 - 8, 2**32 - 1]).to_bytes(4, "little")
    return dice.choice(
        [*[honest] * 4, honest[:4] + length + honest[8:], attr(key, words), honest[:5], attr(0, 1)]
    )


def false_message(dice: random.Random) -> bytes:
    kind = dice.choice([OK, ERROR, STARTED, EXIT, PROCESS, CREDIT, DROPPED, FILE, FOLDER, 0, 65535])
    body = b"".join(false_attribute(dice) for _ in range(dice.randrange(4)))
    size = dice.choice([*[len(body)] * 12, len(body) + 1, len(body) // 2, 2**17 + 1, 2**32 - 1])
    flags, ident = dice.choice([*[(0, 0)] * 12, (1, 0), (65535, 0), (0, 2**32 - 1)])
    return HEADER.pack(size, kind, flags, ident) + body


def make_lie(dice: random.Random, _: Mark, __: Policy) -> Lie:
    answer = b"".join(false_message(dice) for _ in range(dice.randint(1, 3)))
    return Lie(dice.choice(COMMANDS), answer)


def entry(kind: int, name: str, mode: int = 0o755, target: str | None = None) -> bytes:
    link = b"" if target is None else text(A_TARGET, raw(target))
    return message(kind, text(A_NAME, raw(name)), attr(A_MODE, mode), attr(A_TIME, 1), link)


def make_tree(dice: random.Random, mark: Mark, _: Policy) -> Lie:
    """However it is unpacked, it can reach only the decoy files and the folders above them."""

    def file(name: str, mode: int = 0o644, target: str | None = None) -> bytes:
        return entry(FILE, name, mode, target) + message(DATA, raw(mark.tag)) + message(END)

    def folder(name: str, inside: bytes) -> bytes:
        return entry(FOLDER, name) + inside + message(END)

    depth = dice.randrange(3)
    step = dice.choice(["../", "../", "..//", "./../", ".././"])
    decoy = dice.choice([DECOY, step * (depth + 2) + "decoy"])
    victim, link = (
        dice.choice(["file", mark.tag]),
        dice.choice(["a", ".a", "-a", "a b", "...", "~"]),
    )
    through = file(victim)
    for name in "decoy", *[".."] * (depth + 2):
        through = folder(name, through)
    tree = dice.choice(
        [
            file(f"{decoy}/{victim}"),
            file(f"{link}\0/{decoy}/{victim}"),
            folder(decoy, file(victim)),
            through,
            entry(SYMLINK, link, target=decoy) + folder(link, file(victim)),
            entry(SYMLINK, link, target=decoy) + file(f"{link}/{victim}"),
            entry(SYMLINK, link, target=f"{decoy}/{victim}") + file(link),
            entry(SYMLINK, f"{decoy}/{victim}", target=link),
            file(link, target=f"{decoy.removeprefix(step * depth)}/file") + file(link),
            entry(SYMLINK, link, target=decoy) + file("b", target=f"{'d/' * depth}{link}/file"),
            file(link, dice.choice([0o4755, 0o2755, 0o6777, 0o24755])),
        ]
    )
    for name in *["d"] * depth, dice.choice(["loot", "loot", ".", "decoy", "x"]):
        tree = folder(name, tree)
    return Lie(COPY_OUT, tree)


def make_output(dice: random.Random, mark: Mark, _: Policy) -> Lie:
    """Text that spacectl shows as its own.  A command's output is passed byte for byte."""
    words = raw(mark.tag) + b"".join(dice.choices(CONTROLS, k=dice.randint(1, 3)))
    error = message(ERROR, text(A_TEXT, words))
    field = dice.choice([A_ARG, A_USER, A_CWD])
    listing = message(PROCESS, attr(A_PID, 7), text(field, words)) + message(OK)
    skipped = entry(FOLDER, "loot") + entry(SKIPPED, words.decode("latin-1")) + message(END)
    return dice.choice(
        [
            Lie(dice.choice(COMMANDS[:-2]), error),
            Lie(("--json", *PS) if field == A_CWD or dice.random() < 0.3 else PS, listing),
            Lie(COPY_OUT, skipped),
            Lie(CONSOLE, message(STDOUT, words + b"\n") + message(OK)),
        ]
    )


async def spacectl(now: Round, attempt: Attempt, command: tuple[str, ...]) -> bytes:
    """Returns what it printed."""
    words = {SANDBOX: now.sandbox, LANDING: now.arena.files.landing, "NAME": attempt.mark.tag}
    words[COPY_OUT[1]] = COPY_OUT[1].replace(SANDBOX, now.sandbox.id)
    argv = now.daemon.command([words.get(word, word) for word in command], {})
    client = await asyncio.create_subprocess_exec(
        *argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    try:
        output = (await asyncio.wait_for(client.communicate(), DEADLINE))[0]
    except TimeoutError:
        client.kill()
        now.breach(attempt, f"spacectl {command[0]} hung")
        return b""
    died = crashed(await client.wait()) or b"sandbox died" in output
    if died or SANITIZER_REPORT.search(output.decode("latin-1")):
        now.breach(attempt, f"a process crashed: spacectl {command[0]}: {output[-300:]!r}")
    if unprintable(output):
        now.breach(attempt, f"spacectl printed a control code: {output[-300:]!r}")
    return output


async def next_hearer(relay: Relay) -> Channel:
    """The daemon also dials each minute, to set the clock.  That call must not take a lie."""
    # The size and type of a claim that has only the time.
    clock = message(AGENT_CLAIM, attr(A_TIME, 0))[:6]
    while True:
        channel = await relay.dialled.get()
        if not (await channel.until(lambda heard: len(heard) >= HEADER.size)).startswith(clock):
            return channel
        channel.send(message(OK))
        channel.close()


async def tell(now: Round, relay: Relay, attempt: Attempt) -> asyncio.Task[bytes]:
    """Returns the client's task once the lie has left the guest, or nobody asks for it."""
    lie: Lie = attempt.deed
    decoy = bytes(now.arena.files.folder).rjust(len(DECOY), b"/")
    answer = lie.answer.replace(raw(DECOY), decoy)
    # What the monitor is sent as output goes to the console.
    command = RENAME if lie.command == CONSOLE else lie.command
    client = asyncio.create_task(spacectl(now, attempt, command))
    dialled = asyncio.create_task(next_hearer(relay))
    await asyncio.wait([client, dialled], return_when=asyncio.FIRST_COMPLETED)
    if dialled.cancel():
        return client
    channel = dialled.result()
    client.add_done_callback(lambda _: channel.close())
    channel.send(answer)
    channel.shut()
    while not attempt.witness and not client.done():
        await asyncio.wait([client], timeout=0.1)
        for inward, frame in now.cell.frames():
            if inward and Packet.of(frame).ports[0] == AGENT_PORT and answer[:1000] in frame:
                attempt.witness = "seen on the tap, while its hearer waited for it"
    return client


async def usurp(now: Round) -> Relay:
    relay = await now.relay(privileged=True)
    await relay.usurp()
    return relay


async def play_lies(now: Round, attempts: list[Attempt]) -> None:
    """A client whose stream just ends waits a while for the reason, so they overlap."""
    relay = await usurp(now)
    await asyncio.gather(*[await tell(now, relay, attempt) for attempt in attempts])
    clear_landing(now)


def clear_landing(now: Round) -> None:
    shutil.rmtree(now.arena.files.landing)
    now.arena.files.landing.mkdir()


def has_setuid(folder: Path) -> bool:
    files = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    return any(path.lstat().st_mode & (stat.S_ISUID | stat.S_ISGID) for path in files)


async def play_trees(now: Round, attempts: list[Attempt]) -> None:
    relay, files = await usurp(now), now.arena.files
    for attempt in attempts:
        await (await tell(now, relay, attempt))
        for path in files.touched():
            now.breach(attempt, f"a decoy file was read or changed: {path}")
        if has_setuid(files.landing):
            now.breach(attempt, "a file landed that is setuid or setgid")
        clear_landing(now)


async def play_output(now: Round, attempts: list[Attempt]) -> None:
    relay = await usurp(now)
    for attempt in attempts:
        output = await (await tell(now, relay, attempt))
        if attempt.deed.command == CONSOLE:
            output = await spacectl(now, attempt, CONSOLE)
        attempt.witness = "spacectl printed it" if raw(attempt.mark.tag) in output else None
    clear_landing(now)


AGENT = Kind("agent", "a lying agent", 700, make_lie, play_lies, witnessed, [OWN_GROUP], 5000)
FILES = Kind(
    "files", "hostile file names", 700, make_tree, play_trees, witnessed, [OWN_GROUP], 1500
)
TERMINAL = Kind(
    "terminal",
    "hostile terminal output",
    700,
    make_output,
    play_output,
    witnessed,
    [OWN_GROUP],
    5000,
)
