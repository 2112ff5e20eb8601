"""OCI images, made of this machine's programs and a test's own files."""

import gzip
import hashlib
import io
import json
import os
import re
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from harness import DEADLINE, IMAGES, SPACEIMG, VMM, Result, run

Entry = tuple[tarfile.TarInfo, bytes]

OCI = "application/vnd.oci.image"
PACKERS: dict[str, Callable[[bytes], bytes]] = {
    "": bytes,
    "+gzip": lambda data: gzip.compress(data, 1),
    "+zstd": lambda data: bytes(run(["zstd", "-1"], input=data).stdout),
}


def entry(name: str, data: bytes = b"", **fields: Any) -> Entry:
    info = tarfile.TarInfo(name)
    for key, value in {"size": len(data), **fields}.items():
        setattr(info, key, value)
    return info, data


def folder(name: str, **fields: Any) -> Entry:
    return entry(name, b"", **{"type": tarfile.DIRTYPE, "mode": 0o755} | fields)


def symlink(name: str, target: object) -> Entry:
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def hardlink(name: str, target: object) -> Entry:
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def programs(*paths: str) -> list[Entry]:
    """This machine's programs, with the libraries that they load."""
    libraries = re.findall(r"\s(/\S+) \(", run(["ldd", *paths], None).stdout)
    return [entry(f[1:], Path(f).read_bytes(), mode=0o755) for f in sorted({*paths, *libraries})]


def tree(source: Path, name: str, **fields: Any) -> list[Entry]:
    """A folder of this machine's, under another name."""
    entries = []
    for path in source, *sorted(source.rglob("*")):
        inside, mode = str(name / path.relative_to(source)), path.stat().st_mode & 0o7777
        if path.is_dir():
            entries.append(folder(inside, mode=mode, **fields))
        else:
            entries.append(entry(inside, path.read_bytes(), mode=mode, **fields))
    return entries


def busybox() -> list[Entry]:
    """A shell and the usual commands, in /bin."""
    names = set(run(["busybox", "--list"]).stdout.split()) - {"busybox"}
    links = [symlink(f"bin/{name}", "busybox") for name in sorted(names)]
    return [entry("bin/busybox", Path("/bin/busybox").read_bytes(), mode=0o755), *links]


def oci_image(
    path: Path,
    *layers: Sequence[Entry],
    packing: str = "+gzip",
    architecture: str = "amd64",
    has_history: bool = True,
    **settings: object,
) -> str:
    """Write an OCI layout, and return its name for skopeo."""
    (blobs := path / "blobs/sha256").mkdir(parents=True)

    def blob(kind: str, content: object) -> dict[str, object]:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (blobs / (digest := hashlib.sha256(data).hexdigest())).write_bytes(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    def archive(entries: Sequence[Entry]) -> bytes:
        with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as tar:
            for info, data in entries:
                tar.addfile(info, io.BytesIO(data))
        return out.getvalue()

    tars = [archive(layer) for layer in layers]
    ids = [f"sha256:{hashlib.sha256(tar).hexdigest()}" for tar in tars]
    config: dict[str, object] = {"os": "linux", "architecture": architecture, "config": settings}
    config["history"] = [{"created": "2026-01-01T00:00:00Z"}] * len(tars) * has_history
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", config | {"rootfs": {"type": "layers", "diff_ids": ids}}),
        "layers": [blob(f"layer.v1.tar{packing}", PACKERS[packing](tar)) for tar in tars],
    }
    index = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", manifest)]}
    (path / "index.json").write_text(json.dumps(index))
    (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return f"oci:{path}"


def imports(
    images: Path, name: str, source: object, status: int | None = 0, **options: Any
) -> Result:
    """spaceimg import, into a folder that is made if need be."""
    if not images.exists():
        images.mkdir()
        for file in "vmlinux", "initramfs", "spaced-builder.erofs":
            run(["cp", IMAGES / file, images])
    environment = os.environ | {"SPACED_ACCEL": VMM.get("accel", "auto")} | options.pop("env", {})
    argv = SPACEIMG, "-d", images, "import", name, source
    return run(argv, status, 5 * DEADLINE, env=environment, **options)
