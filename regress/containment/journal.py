"""What each round found.  In a folder, that lets a run be resumed, or split into parts."""

import contextlib
import hashlib
import json
import os
import secrets
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from harness import LIBEXEC, SPACECTL, SPACED

SETTINGS = "settings.json"


@dataclass(frozen=True)
class Outcome:
    kind: str
    # Within its kind.  None is for breaches that were found outside any round that ended.
    round: int | None
    made: int = 0
    # The attempts that reached their guard, by what shows it.
    evidence: dict[str, int] = field(default_factory=dict)
    breaches: int = 0
    # The first of those.
    found: list[dict[str, str]] = field(default_factory=list)
    # How many decisions each rule made.
    rules: dict[str, int] = field(default_factory=dict)
    seconds: float = 0


def digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def versions() -> dict[str, str]:
    """Another harness would make other attempts, and another build is not the one under test."""
    here = Path(__file__).parent
    programs = (path for path in sorted(LIBEXEC.iterdir()) if path.is_file())
    return {
        "build": digest([SPACED, SPACECTL, *programs]),
        "harness": digest([*sorted(here.glob("*.py")), here / "policy.yaml"]),
        "python": "{}.{}".format(*sys.version_info),
    }


def seed_in(folder: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return int(json.loads((folder / SETTINGS).read_text())["seed"])
    return None


class Journal:
    """Each process has a file of its own, so folders from several machines can be merged."""

    def __init__(self, folder: Path | None, settings: dict[str, Any]) -> None:
        self.folder, self.name = folder, f"{secrets.token_hex(8)}.jsonl"
        self.own: list[Outcome] = []
        if folder:
            self.join(folder, settings | versions())

    def join(self, folder: Path, settings: dict[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.settings = digest_of(settings)
        (draft := folder / f"{self.name}.draft").write_text(json.dumps(settings, indent=2) + "\n")
        with contextlib.suppress(FileExistsError):
            os.link(draft, folder / SETTINGS)
        draft.unlink()
        first = json.loads((folder / SETTINGS).read_text())
        if differing := [key for key in settings if first.get(key) != settings[key]]:
            raise ValueError(f"its run differs in {', '.join(differing)}; give another folder")
        self.outcomes()

    def add(self, outcome: Outcome) -> None:
        if not self.folder:
            self.own.append(outcome)
            return
        with (self.folder / self.name).open("a") as file:
            print(json.dumps([self.settings, asdict(outcome)]), file=file, flush=True)
            os.fsync(file.fileno())

    def outcomes(self) -> list[Outcome]:
        """Of every part so far.  A round that was played twice counts once, as its worse time."""
        if not self.folder:
            return self.own
        found: dict[object, Outcome] = {}
        for path in sorted(self.folder.glob("*.jsonl")):
            # A kill may have cut the last line short.
            for number, line in enumerate(path.read_text().split("\n")[:-1]):
                settings, fields = json.loads(line)
                if settings != self.settings:
                    raise ValueError(f"{path.name} is of another run; take it out")
                new = Outcome(**fields)
                key = (path, number) if new.round is None else (new.kind, new.round)
                if key not in found or new.breaches > found[key].breaches:
                    found[key] = new
        return list(found.values())

    def rounds(self) -> set[tuple[str, int | None]]:
        return {(outcome.kind, outcome.round) for outcome in self.outcomes()}


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
