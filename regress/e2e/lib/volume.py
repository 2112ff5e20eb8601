"""A daemon's state on a file system of its own, which can fill up or lose power."""

import contextlib
import fcntl
import os
import shutil
import signal
import struct
from collections.abc import Iterator
from pathlib import Path

import procfs
from harness import GIB, UID_BLOCK, Daemon, run, wait_for

MKFS = {
    "ext4": ["mkfs.ext4", "-q", "-m", "0", "-E", "lazy_journal_init=1"],
    "xfs": ["mkfs.xfs", "-q", "-m", "reflink=1"],
}
FS_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2


class Volume:
    def __init__(self, daemon: Daemon, kind: str, size: int) -> None:
        self.daemon = daemon
        self.image = daemon.dir / "volume"
        self.top = daemon.state_dir
        self.top.mkdir()
        self.image.touch(0o600)
        os.truncate(self.image, size)
        run([*MKFS[kind], self.image])
        self.mount()

    def mount(self) -> None:
        run(["mount", "-o", "loop", self.image, self.top])

    def unmount(self) -> None:
        """Returns once the kernel has forgotten all that it had not written."""
        run(["umount", "--lazy", self.top])
        wait_for(lambda: not run(["losetup", "-j", self.image]).stdout, "the loop device to go")

    def free(self) -> int:
        facts = os.statvfs(self.top)
        return facts.f_bavail * facts.f_frsize

    @contextlib.contextmanager
    def filled(self, but: int = 0) -> Iterator[Path]:
        """Take up all the room but so many bytes, and not even for a moment those."""
        filler = self.top / "filler"
        run(["sync", "-f", self.top])
        with filler.open("wb") as file:
            end, step = 0, GIB
            while step >= 4096:
                if but > 0 and shutil.disk_usage(self.top).free - step < but:
                    step //= 2
                    continue
                try:
                    os.posix_fallocate(file.fileno(), end, step)
                    end += step
                except OSError:
                    step //= 2
            file.truncate(end)
        try:
            yield filler
        finally:
            os.truncate(filler, 0)
            filler.unlink()

    def cut_power(self) -> None:
        """Drop whatever was not synced, end the daemon and its guests, and mount again."""
        uids = range(self.daemon.first_uid, self.daemon.first_uid + UID_BLOCK)

        def ended() -> bool:
            for process in (left := list(procfs.processes(uids))):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
            return not left

        (canary := self.top / "canary").write_text("never synced")
        top = os.open(self.top, os.O_RDONLY)
        try:
            fcntl.ioctl(top, FS_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        finally:
            os.close(top)
        self.daemon.stop(signal.SIGKILL)
        wait_for(ended, "the guests to end")
        self.unmount()
        self.mount()
        wait_for(self.daemon.end_cells, "the cgroups to go")
        assert not (canary.exists() and canary.read_text() == "never synced"), "nothing was lost"
        canary.unlink(missing_ok=True)


@contextlib.contextmanager
def state_on(daemon: Daemon, kind: str, size: int = 4 * GIB) -> Iterator[Volume]:
    """For a daemon that has not started.  It is ended when this is left."""
    volume = Volume(daemon, kind, size)
    try:
        yield volume
    finally:
        daemon.end_clients()
        if daemon.parent is not None:
            daemon.stop(signal.SIGKILL)
        wait_for(daemon.end_cells, "the cells to end")
        volume.unmount()
