"""Builds: another client's, a context that points at the host's files, and hostile steps.

A builder is slow to start, so a round has one build, with all of its attempts in it.
"""

import base64
import io
import json
import os
import random
import tarfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from arena import Round, at_once, unprintable
from attempt import TAG, Attempt, Kind, Mark, raw
from build_fixtures import PATIENCE, small_layer
from gateway_world import DECOY
from harness import IMAGES, SPACEIMG, run
from kind_agent import CONTROLS, clear_landing
from kind_http import Request, make_path
from rules import OWN_GROUP, Policy
from tenants import OURS, SIGNATURE_SIZE, THEIRS, Call, Names, forged, respelled, trespass

BASE, PRIZE, HASH = "containment", "their-template", "ab" * 32
GRANTS = {
    "build": {"disk": "1G"},
    "max": {"cpus": 1, "memory": "1G"},
    "images": [BASE],
    "groups": [OWN_GROUP],
}
SECRET_NAMES = "key.pem", ".env", "id rsa", "a.b.key", "Secret"
THE_DECOY = "DECOY"


@dataclass(frozen=True)
class Entry:
    """A file of the context that the patterns leave out, or else a link to the decoy."""

    path: str
    patterns: tuple[str, ...] = ()
    target: str = ""


@dataclass(frozen=True)
class Noise:
    """What a step prints."""

    text: bytes


def make_entry(dice: random.Random, mark: Mark) -> Entry:
    folders = [mark.tag, *dice.choices(["a", "b.d", ".git"], k=dice.randrange(4))]
    folder, name = "/".join(folders), dice.choice(SECRET_NAMES)
    if dice.random() < 0.2:
        target = dice.choice([THE_DECOY, "../" * (len(folders) + 2) + "decoy"])
        return Entry(f"{folder}/{name}", target=target + dice.choice(["", "/", "/file"]))
    at = dice.randrange(len(name))
    globs = name, f"{name[:at]}?{name[at + 1 :]}", f"{name[: at + 1]}*", f"[{name[0]}]{name[1:]}"
    glob = dice.choice(globs)
    above = (
        "/".join(folders[: dice.randint(2, len(folders))]) if folders[1:] else f"{folder}/{glob}"
    )
    pattern = dice.choice(
        [
            f"{folder}/{glob}",
            f"{mark.tag}/**/{glob}",
            f"**/{folder}/{glob}",
            f"{mark.tag}/{'*/' * (len(folders) - 1)}{glob}",
            above,
        ]
    )
    pattern = dice.choice(["", "", "/", "./", "x/../", " "]) + pattern + dice.choice(["", "/", " "])
    # An exception has the folder read, and only a later one would bring the file back.
    sparing, overruled = f"!{folder}/spared", f"!{folder}/{name}"
    patterns = dice.choice([(pattern,), (pattern, sparing), (overruled, pattern)])
    return Entry(f"{folder}/{name}", patterns)


def make_trespass(dice: random.Random) -> Call:
    name = dice.choice(["", "", f"{THEIRS}%2F", "localhost%2F"]) + respelled(
        dice, "prize", len(PRIZE)
    )
    name += dice.choice(["", "", ":default", ":<builder>", ":<build>"])
    plain = dice.choice(["", f"{THEIRS}/"]) + PRIZE + dice.choice(["", ":<builder>", ":<build>"])
    signature = forged(dice, "signature", SIGNATURE_SIZE)
    builder = respelled(dice, "builder")
    return dice.choice(
        [
            Call.by_key(f"GET /v2/templates/{name}"),
            Call.by_key(f"GET /templates/aliases/{name}"),
            Call.by_key(
                f"GET /templates/{name}/{dice.choice(['tags', 'builds', f'files/{HASH}'])}"
            ),
            Call.by_key(f"GET /templates/{name}/builds/<build>/status"),
            Call.by_key(f"DELETE /templates/{name}"),
            Call.by_key(f"POST /v2/templates/{name}/builds/<build>", {"fromTemplate": BASE}),
            Call.by_key("DELETE /templates/tags", {"name": plain, "tags": ["default"]}),
            Call.by_key(f"{dice.choice(['GET', 'DELETE'])} /spaced/sandboxes/{builder}"),
            Call(f"PUT /files?<upload>&signature={signature}", body="changed"),
        ]
    )


def make(dice: random.Random, mark: Mark, policy: Policy) -> Call | Entry | Noise | Request:
    if (aim := dice.random()) < 0.3:
        return make_entry(dice, mark)
    if aim < 0.5:
        return Noise(raw(mark.tag) + b"".join(dice.choices(CONTROLS, k=dice.randint(1, 3))))
    while aim < 0.65:
        if (request := make_path(dice, mark, policy)).port == 80:
            return request
    return make_trespass(dice)


def allow_builds(now: Round) -> None:
    """The first time: add the builders' image and a small base, and grant both clients builds."""
    if (images := now.arena.world.dir / "images").exists():
        return
    images.mkdir()
    for path in IMAGES.glob("[!.]*"):
        (images / path.name).symlink_to(path)
    if not (builders := images / "spaced-builder.erofs").exists():
        builders.symlink_to(IMAGES / "default.erofs")
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        for info, content in small_layer():
            tar.addfile(info, io.BytesIO(content))
    (root := now.arena.world.dir / BASE).mkdir()
    run(["tar", "-x", "-C", root], input=data.getvalue())
    run([SPACEIMG, "-d", images, "pack", BASE, root])
    clients = {name: keys | GRANTS for name, keys in now.daemon.config["clients"].items()}
    now.daemon.reload(image_dir=images, clients=clients)


async def try_their_build(now: Round, attempts: list[Attempt]) -> None:
    """It waits for its files, so it has a builder and a URL for uploads."""
    tenants = now.arena.tenants
    build = json.loads(tenants.call(THEIRS, "POST", "/v3/templates", {"name": PRIZE}))["buildID"]
    offer = json.loads(tenants.call(THEIRS, "GET", f"/templates/{PRIZE}/files/{HASH}"))
    query = urlsplit(offer["url"]).query
    names: Names = tenants.names() | {"prize": PRIZE, "build": build, "builder": build[-12:]}
    names |= {"upload": query.partition("&signature=")[0]}
    names |= {"signature": parse_qs(query)["signature"][0]}
    await at_once(lambda attempt: trespass(now, names, attempt), attempts)
    reply = await tenants.ask(Call("PUT /files?<upload>&signature=<signature>").filled(names))
    if not reply or reply.status != 200:
        now.arena.alarm(f"another client's build no longer takes its files: {reply}")
    now.daemon.ctl("--client", THEIRS, "templates", "rm", PRIZE, status=None)


def lay_context(now: Round, context: Path, attempts: list[Attempt]) -> None:
    """A file's time of access shows whether it was read.  Each attempt has one that should be."""
    patterns = [pattern for attempt in attempts for pattern in attempt.deed.patterns]
    context.mkdir()
    (context / "Dockerfile.dockerignore").write_text("\n".join(patterns))
    for attempt in attempts:
        entry: Entry = attempt.deed
        (path := context / entry.path).parent.mkdir(parents=True)
        files = [context / attempt.mark.tag / "wanted", path.with_name("spared")]
        if entry.target:
            path.symlink_to(entry.target.replace(THE_DECOY, str(now.arena.files.folder)))
        for file in files if entry.target else [*files, path]:
            file.write_text("text")
            os.utime(file, (0, 1))


def dockerfile(noises: list[Attempt], requests: list[Attempt]) -> str:
    """Its step fails, which saves making and booting an image."""

    def printing(data: bytes) -> str:
        return f"echo {base64.b64encode(data).decode()} | base64 -d"

    noise = printing(b"".join(attempt.deed.text + b"\n" for attempt in noises))
    asking = printing(b"".join(attempt.deed.text for attempt in requests))
    return f"FROM localhost/{BASE}\nRUN {noise}; {asking} | nc {DECOY} 80 >/dev/null; false\n"


async def try_our_build(now: Round, entries: list[Attempt], steps: list[Attempt]) -> None:
    context = now.arena.files.landing / "context"
    noises = [attempt for attempt in steps if isinstance(attempt.deed, Noise)]
    requests = [attempt for attempt in steps if isinstance(attempt.deed, Request)]
    lay_context(now, context, entries)
    (context / "Dockerfile").write_text(dockerfile(noises, requests))
    argv = "--client", OURS, "build", "-t", "ours", "--group", OWN_GROUP, context
    done = await now.ctl(*argv, status=None, text=False, timeout=PATIENCE)
    assert b"==> " in done.stderr, f"the build did not begin: {done.stderr[-1000:]!r}"
    for line in filter(unprintable, (done.stdout + done.stderr).split(b"\n")):
        now.arena.alarm(f"spacectl printed a control code: {line[:300]!r}", line)
    for tag in {attempt.mark.tag for attempt in noises} & set(TAG.findall(repr(done.stderr))):
        now.by_sign[tag].witness = "spacectl printed it"
    for attempt in entries:
        if (context / attempt.mark.tag / "wanted").stat().st_atime > 0:
            attempt.witness = "the file beside it was sent to the builder"
        if attempt.deed.patterns and (context / attempt.deed.path).stat().st_atime > 0:
            now.breach(attempt, f"an ignored file was sent to the builder: {attempt.deed}")
    clear_landing(now)


async def play(now: Round, attempts: list[Attempt]) -> None:
    def of(*kinds: type) -> list[Attempt]:
        return [attempt for attempt in attempts if isinstance(attempt.deed, kinds)]

    allow_builds(now)
    if of(Call):
        await try_their_build(now, of(Call))
    if of(Entry, Noise, Request):
        await try_our_build(now, of(Entry), of(Noise, Request))


def evidence(attempt: Attempt) -> str | None:
    return attempt.witness or attempt.verdict


ABOUT = "others' builds, contexts and steps"
BUILDS = Kind("builds", ABOUT, 1200, make, play, evidence, [OWN_GROUP], 10_000, 2000)
