"""The steps that E2B's SDKs send, as a Dockerfile that does what they do at E2B."""

import hashlib
import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from buildah import CONTEXT, Step, shortened
from report import Failure, run
from store import HOME, WORK, forget_pulled, steps_user

FORCED = HOME / "forced"  # by the hash of the steps up to one: the mark of its last forced run
SCRIPTS = Path(__file__).parent
MOUNTED = "/dev/e2b"  # the scripts, in a step's container, where they leave no trace
DEFAULT_READY = "sleep 20"

USER = re.compile(r"[\w.][\w.$-]*(:[\w.][\w.$-]*)?")
NAME = re.compile(r"[^\s=\"'\\$]+")


def one_line(command: str) -> str:
    """As step.sh reads it. buildah's output is followed line by line, and quotes each step."""
    return command.replace("\\", "\\\\").replace("\n", "\\n")


def word(text: str, expands: bool = False) -> str:
    """Quote for a Dockerfile, which has no way to write a newline but by a variable."""
    special = r'(["\\])' if expands else r'(["\\$])'
    return '"' + re.sub(special, r"\\\1", text).replace("\n", "${E2B_NEWLINE}") + '"'


def checked(pattern: re.Pattern[str], text: str, what: str) -> str:
    if not pattern.fullmatch(text):
        raise ValueError(f"{text!r} is not {what}")
    return text


class Recipe:
    def __init__(self, text: bytes, pins: dict[str, str]) -> None:
        self.request: dict[str, Any] = json.loads(text)
        self.lines: list[str] = []
        self.steps: list[Step] = []
        self.options = [f"--volume={SCRIPTS}:{MOUNTED}:ro"]
        self.step = Step(0, "the base")
        self.user = "user"  # of the steps
        self.acting = ""  # whom the Dockerfile has named last
        self.inherited = steps_user(pins.get(self.request["from"].removeprefix("localhost/")))

    def add(self, line: str) -> None:
        self.lines.append(line)
        self.steps.append(self.step)

    def become(self, user: str) -> None:
        if user != self.acting:
            self.add(f"USER {user}")
        self.acting = user

    def run_script(self, name: str, user: str, *words: str) -> None:
        self.become(user)
        # A script's hash is given to it only so that a new one misses the cache.
        version = hashlib.sha256((SCRIPTS / name).read_bytes()).hexdigest()[:16]
        self.add("RUN " + json.dumps(["/bin/sh", f"{MOUNTED}/{name}", *words, version]))

    def mark(self, is_forced: bool, step: object) -> None:
        """A forced step gets a new label before it, which later builds repeat."""
        FORCED.mkdir(exist_ok=True)
        path = FORCED / hashlib.sha256(json.dumps([self.lines, step]).encode()).hexdigest()
        if is_forced:
            path.write_text(os.urandom(8).hex())
        if path.exists():
            self.add(f"LABEL forced={path.read_text()}")

    def begin(self) -> None:
        """A template of these steps has its user and folder. Any other base gets E2B's."""
        base = checked(re.compile(r"[\w.:/@+-]+"), self.request["from"], "an image's name")
        self.step = Step(0, f"the base (FROM {base})")
        if self.request.get("force"):
            forget_pulled()
        self.add(f"FROM {base}")
        self.mark(bool(self.request.get("force")), None)
        if self.inherited is not None:
            self.user = self.acting = self.inherited
            return
        self.run_script("provision.sh", "root", "user")
        self.add("WORKDIR /home/user")

    def do_run(self, command: str, user: str = "") -> None:
        self.run_script("step.sh", checked(USER, user or self.user, "a user"), one_line(command))

    def do_env(self, *pairs: str) -> None:
        if any("\n" in value for value in pairs):
            self.options.append("--build-arg=E2B_NEWLINE=\n")
            self.add("ARG E2B_NEWLINE")
        names = [checked(NAME, name, "a variable's name") for name in pairs[::2]]
        values = [word(value, expands=True) for value in pairs[1::2]]
        self.add("ENV " + " ".join(map("=".join, zip(names, values, strict=True))))

    def do_user(self, user: str) -> None:
        self.user = checked(USER, user, "a user")
        if user not in ("root", "user") and not user[0].isdigit():
            self.run_script("provision.sh", "root", user.partition(":")[0])

    def do_workdir(self, path: str) -> None:
        if self.user != "root":
            self.run_script("workdir.sh", "root", path, self.user)
        self.become("root")
        self.add(f"WORKDIR {word(path)}")

    def do_copy(self, files: str, source: str, to: str, owner: str = "", mode: str = "") -> None:
        """The upload has its paths from the context, and source says how much of them goes."""
        folder = CONTEXT / str(self.step.number)
        unpacked = WORK / "unpacked"
        for path in (folder, unpacked):
            path.mkdir(parents=True)
        upload = WORK / f"upload-{checked(re.compile('[0-9a-f]+'), files, 'a hash')}"
        if not upload.exists():
            raise ValueError("its files were never uploaded")
        run("unpack its files", "tar", "-x", "--no-same-owner", "-f", upload, "-C", unpacked)
        literal = re.sub(r"[^/]*[*?[{].*", "", source)
        top = unpacked / (source if os.path.lexists(unpacked / source) else literal)
        if not top.parent.resolve().is_relative_to(unpacked) and top != unpacked:
            raise ValueError(f"{source} is not within the context")
        if not os.path.lexists(top):
            raise ValueError(f"{source} is not among its files")
        if top.is_dir() and not top.is_symlink():
            top.rename(folder)
            pattern = f"{folder.name}/"
        else:
            top.rename(folder / top.name)
            pattern = f"{folder.name}/*"
        run("remove its files", "rm", "-rf", unpacked)
        options = f"--chown={checked(USER, owner or self.user, 'an owner')}"
        if mode:
            options += f" --chmod={checked(re.compile('[0-7]{3,4}'), mode, 'an octal mode')}"
        self.add(f"COPY {options} {json.dumps([pattern, word(to)])}")

    def finish(self) -> None:
        """The start and ready commands become a program in the image, for the host to run."""
        self.step = Step(None, "the finish")
        start, ready = self.request.get("startCmd") or "", self.request.get("readyCmd") or ""
        if start or ready or self.inherited is None:
            ready = ready or (DEFAULT_READY if start else "")
            settings = f"start={shlex.quote(start)} ready={shlex.quote(ready)}"
            program = CONTEXT / "start"
            CONTEXT.mkdir(exist_ok=True)
            program.write_text(f"#!/bin/sh\n{settings}\n{(SCRIPTS / 'start.sh').read_text()}")
            self.add("COPY --chmod=755 start /.spaced-start")
        self.add("ENTRYPOINT []")
        self.become(self.user)

    def dockerfile(self) -> bytes:
        steps = self.request.get("steps") or []
        try:
            self.begin()
            for number, step in enumerate(steps, 1):
                kind, args = step["type"].upper(), step.get("args") or []
                shown = " ".join(args[: 1 if kind == "RUN" else 2])
                title = f"step {number}/{len(steps)} ({shortened(f'{kind} {shown}')})"
                self.step = Step(number, title)
                self.mark(bool(step.get("force")), [kind, args, step.get("filesHash")])
                if kind == "COPY":
                    args = [step.get("filesHash") or "", *args]
                getattr(self, f"do_{kind.lower()}")(*args)
            self.finish()
        except (ValueError, TypeError) as error:
            raise Failure(f"{self.step.title} failed: {error}", self.step.number) from None
        except Failure as error:
            raise Failure(f"{self.step.title} failed: {error.why}", self.step.number) from None
        return "\n".join(self.lines).encode(errors="replace") + b"\n"
