"""From an image in buildah's storage to the erofs file that guests boot."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

from report import Failure, run
from store import SETTINGS

SETTINGS_MAX = 1 << 20

# With libcurl 7.88, git can deadlock at the end of a body streamed in HTTP/2.
GIT_DEFAULTS = b"[http]\n\tversion = HTTP/1.1\n"


def is_folder(path: Path) -> bool:
    """The image's links would lead into the builder."""
    return path.is_dir() and path.resolve() == path


def replace(path: Path, data: bytes) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    path.write_bytes(data)


def write_settings(root: Path, config: dict[str, Any]) -> None:
    """In the format of guest/agent/image.h."""
    settings = ["version=1", f"user={config.get('User', '')}"]
    settings.append(f"cwd={config.get('WorkingDir', '')}")
    for key, name in [
        ("env", "Env"),
        ("entrypoint", "Entrypoint"),
        ("cmd", "Cmd"),
        ("volume", "Volumes"),
    ]:
        settings += [f"{key}={value}" for value in config.get(name) or ()]
    if any("\0" in setting for setting in settings):
        raise Failure("a setting of the image holds a NUL")
    data = "".join(f"{setting}\0" for setting in settings).encode(errors="replace")
    if len(data) > SETTINGS_MAX:
        raise Failure(f"the image's settings exceed {SETTINGS_MAX} bytes")
    replace(root / SETTINGS, data)

    # /etc/profile gives a login shell the distribution's PATH.
    if is_folder(root / "etc/profile.d"):
        paths = [pair for pair in config.get("Env") or () if pair.startswith("PATH=")]
        text = "".join(f"export {shlex.quote(pair)}\n" for pair in paths)
        replace(root / "etc/profile.d/00-spaced-image.sh", text.encode(errors="replace"))


def configure_git(root: Path) -> None:
    """The image's own settings come later in the file, and so win."""
    path = root / "etc/gitconfig"
    if not is_folder(root / "etc") or path.is_symlink():
        return
    if not os.path.lexists(path):
        path.write_bytes(GIT_DEFAULTS)
    elif path.is_file() and not (own := path.read_bytes()).startswith(GIT_DEFAULTS):
        path.write_bytes(GIT_DEFAULTS + own)


def pack(image: str, destination: Path) -> None:
    what = "pack the image"
    described = json.loads(run(what, "buildah", "inspect", "--type=image", image))["OCIv1"]
    platform = f"{described.get('os')}/{described.get('architecture')}"
    if platform != "linux/amd64":
        raise Failure(f'the image is for {json.dumps(platform)}, and guests are "linux/amd64"')
    container = run(what, "buildah", "from", "--pull-never", "--quiet", image)
    root = Path(run(what, "buildah", "mount", container))
    root.chmod(0o755)
    write_settings(root, described.get("config") or {})
    configure_git(root)
    # Uncompressed: each guest would pay to unpack.
    run(what, "mkfs.erofs", "--quiet", "-U00000000-0000-0000-0000-000000000000", destination, root)
