"""buildah's storage, which outlasts the build, and the images of the host in it."""

import json
import os
import shutil
import subprocess
from datetime import datetime
from pathlib import Path
from typing import Any

from report import run

WORK = Path("/var/tmp")
HOME = Path("/var/lib/spaced")
BASES = HOME / "bases"  # by pin: the erofs files that the host has sent, and notes on them
PINS = HOME / "pins"  # by an image's id: the pins that it has left as
LAYERS = HOME / "storage/overlay"
INDEX = HOME / "storage/overlay-images/images.json"
TEMPORARY = HOME / "tmp"
SETTINGS = ".spaced-image"

# /var/lib is the one place that is not on an overlay already. A mount of the layers' folder
# on itself would hide the bases that are mounted in it.
STORAGE_CONF = f"""[storage]
driver = "overlay"
graphroot = "{HOME}/storage"
runroot = "/run/containers/storage"
[storage.options.overlay]
skip_mount_home = "true"
"""

# What the host has not given is not to be asked of the builder's own port 443.
REGISTRIES_CONF = """unqualified-search-registries = ["docker.io"]
[[registry]]
location = "localhost"
blocked = true
"""

FULL_BELOW = 8 << 20  # bytes free


def configure() -> None:
    for folder in (BASES, PINS, TEMPORARY):
        folder.mkdir(parents=True, exist_ok=True)
    Path("/etc/containers/storage.conf").write_text(STORAGE_CONF)
    Path("/etc/containers/registries.conf").write_text(REGISTRIES_CONF)
    os.environ["TMPDIR"] = str(TEMPORARY)


def images() -> list[dict[str, Any]]:
    """Reading buildah's list saves starting it, which an emulator feels."""
    return (json.loads(INDEX.read_text() or "[]") or []) if INDEX.exists() else []


def prefer_newest() -> None:
    """Of two runs of one step, Debian 12's buildah takes the first in its list."""
    if listed := images():
        INDEX.write_text(json.dumps(sorted(listed, key=made_at, reverse=True)))


def made_at(image: dict[str, Any]) -> datetime:
    return datetime.fromisoformat(image["created"])


def settings_options(root: Path) -> list[str]:
    """buildah's options for an image's settings, as guest/agent/image.h has them."""
    path = root / SETTINGS
    found: dict[str, list[str]] = {}
    if path.is_file() and not path.is_symlink():
        for setting in os.fsdecode(path.read_bytes()).split("\0"):
            key, _, value = setting.partition("=")
            found.setdefault(key, []).append(value)
    names = {"user": "user", "cwd": "workingdir", "env": "env", "volume": "volume"}
    options = [f"--{names[key]}={v}" for key in names for v in found.get(key, []) if v]
    return options + [
        f"--{key}={json.dumps(found[key])}" for key in ("entrypoint", "cmd") if key in found
    ]


def mount(pin: str, where: Path) -> None:
    run("open a base", "mount", "-t", "erofs", "-o", "ro,loop", BASES / pin, where)


def take_in(pin: str) -> None:
    """Make an image to stand for the host's. Its one layer only marks a place to mount that."""
    what, source = "take a base in", TEMPORARY / "base"
    source.mkdir(exist_ok=True)
    mount(pin, source)
    options = settings_options(source)
    if os.path.lexists(source / ".spaced-start"):
        users = [option.partition("=")[2] for option in options if option.startswith("--user=")]
        (BASES / f"{pin}.user").write_text("".join(users) or "root")
    run(what, "umount", source)
    container = run(what, "buildah", "from", "scratch")
    Path(run(what, "buildah", "mount", container), pin).touch()
    if options:
        run(what, "buildah", "config", *options, container)
    image = run(what, "buildah", "commit", "--quiet", "--rm", "--format=docker", container)
    (BASES / f"{pin}.image").write_text(image)


def open_base(pin: str) -> str:
    """Return its image's id. To unpack it, as buildah would, takes far longer than most builds."""
    if not (BASES / f"{pin}.image").exists():
        take_in(pin)
    image = (BASES / f"{pin}.image").read_text()
    (layer,) = (listed["layer"] for listed in images() if listed["id"] == image)
    mount(pin, LAYERS / layer / "diff")
    return image


def steps_user(pin: str | None) -> str | None:
    """The user of a base that the SDKs' steps have made."""
    path = BASES / f"{pin}.user"
    return path.read_text() if path.exists() else None


def name_bases(pins: dict[str, str]) -> None:
    """Give the names under localhost to what they mean now, and to nothing else."""
    opened = {pin: open_base(pin) for pin in set(pins.values())}
    wanted = {
        f"localhost/{name}" + ":latest" * (":" not in name): opened[pin]
        for name, pin in pins.items()
    }
    present = {name: image["id"] for image in images() for name in image.get("names", [])}
    for name, image in present.items():
        if name.startswith("localhost/") and name not in wanted:
            set_aside(name, image)
    for name, image in wanted.items():
        if present.get(name) != image:
            run(f"name {name}", "buildah", "tag", image, name)


def set_aside(name: str, image: str) -> None:
    """buildah removes an image with its last name, so it gets another first."""
    run(f"forget {name}", "buildah", "tag", image, f"kept.invalid/{image[:32]}")
    run(f"forget {name}", "buildah", "rmi", name)


def forget_pulled() -> None:
    """buildah's own --pull would look for localhost's images in a registry too."""
    for image in images():
        for name in image.get("names", []):
            if not name.startswith(("localhost/", "kept.invalid/")):
                set_aside(name, image["id"])


def pull(source: str) -> str:
    name = "localhost/imported"
    copy = ["skopeo", "copy", "--quiet", "--remove-signatures", "--", source]
    run("unpack the image", *copy, f"containers-storage:{name}")
    return name


def pins_of(image: str) -> list[str]:
    return (PINS / image).read_text().split() if (PINS / image).exists() else []


def note_pin(image: str, pin: str) -> None:
    (PINS / image).write_text(" ".join([*pins_of(image)[-255:], pin]))


def is_full() -> bool:
    return shutil.disk_usage(HOME).free < FULL_BELOW


def tidy() -> int:
    """Leave only the cache; or nothing, if the next build would lack half of the disk."""
    status = subprocess.run(["buildah", "rm", "--all"]).returncode
    prefer_newest()
    status |= subprocess.run(["find", WORK, TEMPORARY, "-mindepth", "1", "-delete"]).returncode
    usage = shutil.disk_usage(HOME)
    if usage.used > usage.total / 2:
        subprocess.run(["umount", "--quiet", *filter(Path.is_mount, LAYERS.glob("*/diff"))])
        status |= subprocess.run(["rm", "-rf", HOME]).returncode
    return status
