"""A build that is wholly cached, and one with a new last step, against a first one."""

import tempfile
import time
from pathlib import Path

from build_fixtures import build, context, ran
from figures import accel, heading, judge, paired, progress, row, running_daemon
from harness import Daemon

CACHED_OVER_FIRST_MAX = 0.2
ROUNDS_MAX = 2

# An ordinary project's: an environment, its files, and a step that uses them.
DOCKERFILE = """FROM localhost/default
RUN python3 -m venv --without-pip /opt/venv
WORKDIR /app
COPY . .
RUN /opt/venv/bin/python -m compileall -q .
"""


def time_build(daemon: Daemon, folder: Path, steps: int) -> float:
    start = time.perf_counter()
    assert len(ran(build(daemon, "project", folder))) == steps
    return time.perf_counter() - start


def measure(rounds: int) -> bool:
    first, cached, changed = [], [], []
    with (
        running_daemon(templates={"default": {"pool": 0}}) as daemon,
        tempfile.TemporaryDirectory(prefix="spaced-test.") as scratch,
    ):
        files = {f"module{n}.py": f"VALUE = {n}\n" for n in range(100)}
        (outside := Path(scratch, "Dockerfile")).touch()
        folder = context(Path(scratch, "project"), "", **files)
        (folder / "Dockerfile").unlink()
        (folder / "Dockerfile").symlink_to(outside)
        for n in range(min(rounds, ROUNDS_MAX)):
            progress(f"Timing builds, round {n + 1}")
            outside.write_text(DOCKERFILE + "RUN echo 1 >/last\n")
            first.append(time_build(daemon, folder, 5))
            cached.append(time_build(daemon, folder, 0))
            outside.write_text(DOCKERFILE + "RUN echo 2 >/last\n")
            changed.append(time_build(daemon, folder, 1))
            daemon.ctl("templates", "rm", "project")
            daemon.ctl("templates", "prune")
        heading("Milliseconds for spacectl build, from the default image")
        row("first", accel(daemon), first)
        row("wholly cached", accel(daemon), cached)
        row("a new last step", accel(daemon), changed)
    return judge("cached build / first", paired(cached, first), CACHED_OVER_FIRST_MAX)
