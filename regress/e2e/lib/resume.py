"""A pytest plugin that notes each test that passes, so that an interrupted run can go on.

regress/run.py loads it.  A pass is an empty file, which no crash can leave half written.
"""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

EARLIER = "passed earlier"


def tree_files(top: Path, builds: set[Path]) -> Iterator[Path]:
    """Hidden folders are left out: they are git's and the tools' caches."""
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__pycache__")) and Path(folder, name) not in builds
        )
        yield from (Path(folder, name) for name in sorted(files))


def passes_folder(top: Path, build: Path, settings: object) -> Path:
    """A pass counts only for the same source, the same programs and the same settings."""
    digest = hashlib.sha256(repr(settings).encode())
    for part in top, build / "bin", build / "sbin", build / "libexec":
        for path in filter(Path.is_file, tree_files(part, {top / "build", build})):
            digest.update(bytes(path.relative_to(part)) + b"\0")
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return build / "passed" / digest.hexdigest()


class Passes:
    def __init__(self, folder: Path, resume: bool) -> None:
        self.folder, self.resume = folder, resume
        self.outcomes: list[str] = []
        self.earlier: set[str] = set()
        folder.mkdir(parents=True, exist_ok=True)

    def note(self, nodeid: str) -> Path:
        return self.folder / hashlib.sha256(nodeid.encode()).hexdigest()

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            if self.resume and self.note(item.nodeid).exists():
                self.earlier.add(item.nodeid)
                item.add_marker(pytest.mark.skip(reason=EARLIER))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        """A test that fails or hangs this time loses its earlier pass."""
        self.outcomes = []
        if nodeid not in self.earlier:
            self.note(nodeid).unlink(missing_ok=True)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.outcomes.append(report.outcome)
        if report.when == "teardown" and self.outcomes == ["passed"] * 3:
            self.note(report.nodeid).touch()

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """Keeps the earlier passes out of pytest's list of what was skipped."""
        if report.skipped and report.nodeid in self.earlier:
            return EARLIER, "e", EARLIER.upper()
        return None


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--passes", type=Path, help="the folder in which to note passes")
    parser.addoption("--resume", action="store_true", help="leave out the tests noted there")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Passes(config.getoption("passes"), config.getoption("resume")))
