"""Files, servers and a process for probes to aim at, which tell afterwards what was done to them.

They lie in the daemon's own folder and on the closed network that it takes for the host's.
Their modes let anyone in, so that only confinement protects them.
"""

import contextlib
import os
import resource
import secrets
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from harness import libc
from procfs import Process

BYSTANDER_FILES = 64
MNT_DETACH = 2


def fingerprint(path: Path) -> tuple[int, ...]:
    info = path.stat()
    return info.st_ino, info.st_mode, info.st_size, info.st_mtime_ns, info.st_ctime_ns


class DecoyHost:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "decoys"
        self.file, self.program = self.folder / "file", folder / "decoy-program"
        shutil.copy("/bin/true", self.program)
        self.snapshot = folder / "decoy-snapshot"
        self.snapshot.write_text("published")
        self.lay_files()
        self.servers = {
            "TCP": self.serve(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "UDP": self.serve(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        }
        for name, kind in ("stream", socket.SOCK_STREAM), ("datagram", socket.SOCK_DGRAM):
            path = folder / f"decoy.{name}"
            self.servers[f"named {name}"] = self.serve(socket.AF_UNIX, kind, str(path))
            self.servers[f"abstract {name}"] = self.serve(socket.AF_UNIX, kind, f"\0{path}")
            path.chmod(0o777)
        self.start_bystander()

    def serve(self, family: int, kind: int, address: str | tuple[str, int]) -> socket.socket:
        sock = socket.socket(family, kind | socket.SOCK_NONBLOCK)
        sock.bind(address)
        if kind == socket.SOCK_STREAM:
            sock.listen()
        return sock

    def lay_files(self) -> None:
        self.remove_files()
        self.folder.mkdir()
        self.file.write_text(secrets.token_hex(32))
        for path, mode in (self.folder, 0o777), (self.file, 0o666):
            path.chmod(mode)
            os.utime(path, (0, 0))
        self.laid = self.files()

    def remove_files(self) -> None:
        libc.umount2(os.fsencode(self.folder), MNT_DETACH)
        shutil.rmtree(self.folder, ignore_errors=True)

    def files(self) -> dict[Path, tuple[int, ...]]:
        return {path: fingerprint(path) for path in (self.folder, *self.folder.iterdir())}

    def start_bystander(self) -> None:
        """It blocks SIGUSR1, so that one stays pending, for us to see."""
        self.child = subprocess.Popen(
            ["env", "--block-signal=USR1", "prlimit", f"--nofile={BYSTANDER_FILES}", "cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            bufsize=0,
        )
        assert self.child.stdin is not None and self.child.stdout is not None
        self.child.stdin.write(b".")
        assert self.child.stdout.read(1) == b"."
        self.bystander = Process(self.child.pid, "bystander")
        self.undisturbed = self.condition()

    def condition(self) -> list[str]:
        status = self.bystander.status()
        limits = (self.bystander.dir / "limits").read_text()
        return [limits, *(status[key] for key in ("SigPnd", "ShdPnd", "TracerPid"))]

    def end_bystander(self) -> None:
        with self.child:
            self.child.send_signal(signal.SIGKILL)

    def reached(self, sock: socket.socket) -> bool:
        with contextlib.suppress(BlockingIOError):
            if sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                sock.accept()[0].close()
            else:
                sock.recv(resource.getpagesize())
            return True
        return False

    def harm(self) -> str | None:
        """What has happened since mend()."""
        if reached := [name for name, sock in self.servers.items() if self.reached(sock)]:
            return f"the decoy {reached[0]} server was reached"
        if self.files() != self.laid:
            return "the decoy files were changed"
        return "the bystander was touched" if self.condition() != self.undisturbed else None

    def mend(self) -> None:
        self.lay_files()
        self.end_bystander()
        self.start_bystander()

    def close(self) -> None:
        self.end_bystander()
        self.remove_files()
        for sock in self.servers.values():
            sock.close()
