"""The last release's own programs, built from the history."""

import contextlib
import os
import platform
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

import harness
from harness import BUILD, DEADLINE, IMAGES, TOP, run, run_fetching

RELEASE = "8fec180c100df154e14f4aa4ba98bc035bc724b3"

# The clone may be another user's.
GIT = ["git", "-c", f"safe.directory={TOP}", "-C", TOP]


def unpack_release() -> Path:
    """Returns its source, which is kept for the next run with all that is built in it."""
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        pytest.skip(f"the seccomp lists of {RELEASE:.7} suit only Debian 12")
    source = BUILD / "releases" / RELEASE
    if not (source / "unpacked").exists():
        if run([*GIT, "cat-file", "-e", RELEASE], status=None).returncode != 0:
            pytest.skip(f"this copy's history lacks {RELEASE:.7}; see git fetch --unshallow")
        source.mkdir(parents=True, exist_ok=True)
        run(["tar", "-xC", source], input=run([*GIT, "archive", RELEASE], text=False).stdout)
        (source / "unpacked").touch()
    return source


def build_release() -> Path:
    """Returns its build folder."""
    source = unpack_release()
    if not (source / "built").exists():
        # Without the optimizer, which takes most of the time, or the outer make's settings.
        make = ["make", "-sC", source, f"-j{os.cpu_count()}", "CFLAGS=-O0", "CPPFLAGS=-w"]
        run(make, env={"PATH": os.environ["PATH"]}, timeout=10 * DEADLINE)
        (source / "built").touch()
    return source / "build"


def package_release() -> Path:
    """Returns its Debian package."""
    source = unpack_release()
    if not any(source.glob("build/spaced_*.deb")):
        env = {"PATH": os.environ["PATH"], "DEB_CFLAGS_SET": "-O0 -w"}
        run(["scripts/deb.sh", "build"], cwd=source, env=env, timeout=15 * DEADLINE)
    return next(source.glob("build/spaced_*.deb"))


def make_release_images(release: Path, image_dir: Path) -> None:
    """With a kernel at hand, spaceimg makes only the initramfs, which holds the agent."""
    shutil.copytree(IMAGES / ".kernel", image_dir / ".kernel", copy_function=shutil.copy)
    run_fetching([release / "sbin/spaceimg", "-d", image_dir, "kernel"])


@contextlib.contextmanager
def as_release(release: Path) -> Iterator[None]:
    """The daemons and clients that start meanwhile are the release's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(harness, "SPACED", release / "sbin/spaced")
        patch.setattr(harness, "SPACECTL", release / "bin/spacectl")
        yield
