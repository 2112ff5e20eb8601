"""Running buildah, and following which step it is at."""

import re
import signal
import subprocess
from dataclasses import dataclass

from report import Failure, quote, say
from store import TEMPORARY, WORK

CONTEXT = WORK / "context"
BOM = b"\xef\xbb\xbf"

STEP = re.compile(r"(?:\[(\d+/\d+)\] )?STEP (\d+)(/\d+)?: (.*)")
CHATTER = re.compile(
    r"(\[\d+/\d+\] )?COMMIT.*|(--> )?[0-9a-f]{11,64}|Getting image source signatures|"
    r"Copying (blob|config) .*|Writing manifest.*|Storing signatures|Resolv(ing|ed) .*"
)
CAUSE = re.compile(r"(?:[Ee]rror:? )+(?:building at STEP \".*?\": |committing .*?\}: )?(.*)")
EXIT = re.compile(r"while running runtime: exit status (\d+)")


@dataclass
class Step:
    """As its author wrote it. One of the SDKs' steps may be several instructions."""

    number: int | None
    title: str


class Build:
    def __init__(self, missing: dict[str, str]) -> None:
        self.missing = missing
        self.step = Step(None, "the build")
        self.last = ""
        self.ends_step = False  # a step is cached only if its last instruction is

    def run(self, dockerfile: bytes, options: list[str], steps: list[Step] | None = None) -> str:
        """Return the image's id. steps says what each instruction stands for."""
        path, id_path = TEMPORARY / "Dockerfile", TEMPORARY / "id"
        path.write_bytes(dockerfile.removeprefix(BOM).replace(b"\r\n", b"\n"))
        CONTEXT.mkdir(exist_ok=True)
        # The toolbox's crun has steps trust the gateway. The host has applied .dockerignore.
        argv = ["buildah", "build", "--layers", "--format=docker", "--network=host"]
        argv += ["--runtime=/run/spaced/bin/crun", "--ignorefile=/dev/null", "--pull=missing"]
        argv += [f"--file={path}", f"--iidfile={id_path}", *options, str(CONTEXT)]
        buildah = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        try:
            while buildah.stdout and (line := buildah.stdout.readline(1 << 16)):
                self.hear(line.decode(errors="replace").rstrip("\n"), steps)
            buildah.wait()
        except TimeoutError:
            why = f"{self.step.title} ran past the build's time limit"
            raise Failure(why, spoils=True) from None
        if "history lists" in self.last and "--omit-history" not in options:
            say("Starting again with no cache, since a base image does not list its history")
            self.last = ""
            return self.run(dockerfile, [*options, "--omit-history", "--no-cache"], steps)
        if buildah.returncode != 0:
            raise Failure(f"{self.step.title} failed: {self.cause(buildah)}", self.step.number)
        if self.last:
            quote(self.last)
        return id_path.read_text().removeprefix("sha256:").strip()

    def hear(self, line: str, steps: list[Step] | None) -> None:
        """A line that may be buildah's last word is held back, to be said better."""
        if self.last:
            quote(self.last)
        self.last = ""
        if found := STEP.fullmatch(line):
            self.begin(found, steps)
        elif line.startswith("--> Using cache"):
            if self.ends_step:
                say("CACHED")
        elif line.startswith(("Error: ", "error building at STEP ", "error committing ")):
            self.last = line
        elif not CHATTER.fullmatch(line):
            quote(line)

    def begin(self, found: re.Match[str], steps: list[Step] | None) -> None:
        stage, number, total, text = found.groups()
        if steps is None:
            where = f"stage {stage}, step" if stage else "step"
            step = Step(int(number) - 1, f"{where} {number}{total or ''} ({shortened(text)})")
            self.ends_step = True
        else:
            step, *later = steps[min(int(number), len(steps)) - 1 :]
            self.ends_step = step not in later
        if step != self.step:
            self.step = step
            say(f"==> {step.title}")

    def cause(self, buildah: "subprocess.Popen[bytes]") -> str:
        if buildah.returncode == -signal.SIGKILL:
            return "the builder ran out of memory; give the template more"
        for name, why in self.missing.items():
            if re.search(rf"localhost/{re.escape(name)}(?![\w.-])", self.last):
                return why
        if found := EXIT.search(self.last):
            return f"exit status {found[1]}"
        found = CAUSE.fullmatch(self.last)
        cause = found[1] if found else f"buildah's exit status is {buildah.returncode}"
        cause = cause.partition(" &imagebuilder.Step{")[0]
        if cause.startswith(("no contents in", "no FROM", "no stages")):
            return "the Dockerfile has no FROM"
        if "no such host" in cause:
            cause += "; one of the build's groups must allow that host"
        return cause


def shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 200 else text[:197] + "..."


def binds_files(dockerfile: bytes) -> bool:
    """buildah would use its cache for a step even though the files that it mounts have changed."""
    mounts = re.findall(rb"--mount=\S*", dockerfile, re.IGNORECASE)
    binds = any(not re.search(rb"type=(cache|tmpfs|secret|ssh)\b", mount) for mount in mounts)
    if binds:
        say("No step is cached, since one has a bind mount")
    return binds
