"""What the tests of builds share: a small image, a registry, and a daemon that builds."""

import contextlib
import io
import json
import os
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import oci
from api_fixtures import CLIENTS, Api
from gateway_whole import Whole
from gateway_world import ORIGIN, World
from harness import DEADLINE, IMAGES, SPACEIMG, Daemon, Result, run

PATIENCE = 10 * DEADLINE
REGISTRY_HOST = "registry.example.test"
REGISTRY = f"{REGISTRY_HOST}:5000"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
BCRYPT = "$2b$04$" + "a" * 21 + "e"
PATH = "PATH=/usr/bin:/bin"


def small_layer(*programs: str) -> list[oci.Entry]:
    """busybox, and these programs of the host's in place of its own."""
    return [
        *(item for item in oci.busybox() if f"/{item[0].name}" not in programs),
        *(oci.programs(*programs) if programs else ()),
        oci.entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\n"),
        oci.entry("etc/group", b"root:x:0:\n"),
        oci.entry("etc/profile", b"PATH=/bin; for f in /etc/profile.d/*.sh; do . $f; done\n"),
        oci.folder("etc/profile.d"),
        oci.folder("root", mode=0o700),
        oci.folder("tmp", mode=0o1777),
    ]


def image_dir(folder: Path, **images: Sequence[oci.Entry]) -> Path:
    """A folder with what a build needs, and with images of these files."""
    (made := folder / "images").mkdir()
    for name in "vmlinux", "initramfs", "default.erofs":
        run(["cp", "-p", IMAGES / name, made])
    os.link(made / "default.erofs", made / "spaced-builder.erofs")
    for name, entries in images.items():
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
            for info, content in entries:
                tar.addfile(info, io.BytesIO(content))
        (root := folder / name).mkdir()
        run(["tar", "-x", "-C", root], input=data.getvalue())
        run([SPACEIMG, "-d", made, "pack", name, root])
    return made


@contextlib.contextmanager
def registry(world: World, scratch: Path, login: str = "") -> Iterator[None]:
    """A real one, at REGISTRY. login is the USER:PASSWORD that it asks for."""
    tls = {"certificate": str(world.cert), "key": str(world.cert.with_suffix(".key"))}
    config: dict[str, Any] = {"version": 0.1, "http": {"addr": f"{ORIGIN}:5000", "tls": tls}}
    config["storage"] = {"filesystem": {"rootdirectory": str(scratch)}}
    if login:
        user, password = login.split(":")
        hashed = run(["perl", "-e", "print crypt @ARGV[0], @ARGV[1]", password, BCRYPT]).stdout
        path = world.file("registry.users", f"{user}:{hashed}\n")
        config["auth"] = {"htpasswd": {"realm": "test", "path": str(path)}}
    argv = ["docker-registry", "serve", world.file("registry.yaml", json.dumps(config))]
    server = world.start(argv, (ORIGIN, 5000))
    try:
        yield
    finally:
        world.stop(server)


def push(world: World, source: str, name: str) -> None:
    copy = "skopeo", "copy", "--dest-tls-verify=false", "--format=v2s2", source
    world.far.run([*copy, f"docker://{ORIGIN}:5000/{name}"])


def building_api(world: World, daemon: Daemon, **grants: Any) -> Api:
    """Start the daemon in the closed world, with two clients that may build."""
    api = Api(daemon, start=False)
    groups = {
        "mirrors": [
            {"host": REGISTRY_HOST, "ports": [5000], "protocol": "http"},
            {"host": "*.example.test"},
        ],
        "forge": [{"host": "forge.example"}],
    }
    granted = {"build": True, "max": {"cpus": 2, "memory": "2G"}} | grants
    clients = {name: daemon.config["clients"][name] | granted for name in CLIENTS}
    daemon.configure(groups=groups, clients=clients, upstream={"ca_file": world.authority.cert})
    Whole(world, daemon)
    return api


def context(folder: Path, dockerfile: str, **files: str) -> Path:
    folder.mkdir(exist_ok=True)
    for name, text in ({"Dockerfile": dockerfile} | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def build(daemon: Daemon, name: str, *args: object, **options: Any) -> Result:
    return daemon.ctl("build", "-t", name, *args, timeout=PATIENCE, **options)


def ran(done: Result) -> list[str]:
    """The steps of a build's output that were not cached, but for FROM."""
    lines = [*done.stderr.splitlines(), ""]
    steps = (i for i, line in enumerate(lines) if line.startswith("==> "))
    texts = (lines[i].partition(" (")[2][:-1] for i in steps if lines[i + 1] != "CACHED")
    return [text for text in texts if not text.startswith("FROM ")]
