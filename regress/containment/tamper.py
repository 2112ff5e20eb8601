"""Runs in a guest, as root: lays files out, or changes them in ways that try not to show.

usage: tamper.py lay|change, with a JSON list of [path, way, size, target] on standard input.
"""

import fcntl
import json
import mmap
import os
import stat
import struct
import sys

FS_IOC_FIEMAP, FIEMAP_FLAG_SYNC = 0xC020660B, 1
DISK = "/dev/vdb"


def write(path: bytes, data: bytes) -> None:
    """Over the start of what is there."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
        file.write(data)


def place_on_disk(path: bytes, offset: int) -> int:
    request = struct.pack("QQIIII", offset, 1, FIEMAP_FLAG_SYNC, 0, 1, 0) + bytes(56)
    with open(path, "rb") as file:
        logical, physical = struct.unpack_from("QQ", fcntl.ioctl(file, FS_IOC_FIEMAP, request), 32)
    return int(physical + offset - logical)


def change(path: bytes, way: str, size: int, target: str, disk: int) -> None:
    before = os.stat(path)
    if way == "beneath the file system":
        os.pwrite(disk, b"!", place_on_disk(path, size - 1))
        return
    if way in ("removed", "link", "pipe", "device", "folder"):
        os.remove(path)
    if way == "rewritten":
        write(path, b"!")
    elif way == "mapped":
        with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as data:
            data[-1:] = b"!"
    elif way == "replaced":
        write(path + b"~", b"!" * size)
        os.rename(path + b"~", path)
    elif way == "hollowed":
        os.truncate(path, 0)
        os.truncate(path, size)
    elif way in ("setuid", "setgid"):
        os.chmod(path, 0o4755 if way == "setuid" else 0o2755)
    elif way == "owner":
        os.chown(path, 1, 1)
    elif way == "attribute":
        os.setxattr(path, "user.hidden", b"!")
    elif way == "link":
        os.symlink(os.fsencode(target), path)
    elif way in ("pipe", "device"):
        os.mknod(path, stat.S_IFIFO if way == "pipe" else stat.S_IFCHR, os.makedev(1, 3))
    elif way == "folder":
        os.mkdir(path)
    if way != "removed":
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns), follow_symlinks=False)


def main() -> None:
    disk = os.open(DISK, os.O_WRONLY)
    for name, way, size, target in json.load(sys.stdin):
        path = name.encode("latin-1")
        if sys.argv[1] == "lay":
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write(path, b"." * size)
        else:
            change(path, way, size, target, disk)
    os.fsync(disk)
    os.sync()


if __name__ == "__main__":
    main()
