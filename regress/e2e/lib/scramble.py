"""Runs in a guest: scramble.py SEED COUNT FOLDER...

Makes so many random changes in the folders, and prints what they then hold.
"""

import contextlib
import hashlib
import json
import os
import random
import shutil
import stat
import sys

NAMES = [b"a", b"b", b"c.txt", b"d e", b"-f", b"g\nh", b"\x1b[2Ji", b'j"\\', b"k\xff", b"l\t"]
NAMES += ["mü".encode(), b"n" * 200, b".wh.o", b" p "]
CHANGES = ["new"] * 3 + ["rename", "edit"] * 2 + ["replace", "remove", "owner", "mode", "link"]
TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}

rng = random.Random(sys.argv[1])
tops = [os.fsencode(top) for top in sys.argv[3:]]


def walk(top: bytes) -> list[bytes]:
    found = (os.path.join(at, n) for at, folders, files in os.walk(top) for n in folders + files)
    return sorted(found)


def is_kind(path: bytes, kind: int) -> bool:
    return stat.S_IFMT(os.lstat(path).st_mode) == kind


def remove(path: bytes) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def contents() -> bytes:
    lines = b"".join(b"line %d\n" % rng.randrange(9) for _ in range(rng.randrange(40)))
    return rng.choice([b"", lines, lines, lines + b"no end", b"\r\n", rng.randbytes(70000)])


def make(path: bytes) -> None:
    remove(path)
    if (draw := rng.random()) < 0.3:
        os.mkdir(path)
        for name in rng.sample(NAMES, 2):
            make(os.path.join(path, name))
    elif draw < 0.45:
        os.symlink(rng.choice([*NAMES, b"/etc", b"../" * 30]), path)
    else:
        with open(path, "wb") as file:
            file.write(contents())


def edit(path: bytes) -> None:
    """In place, and with the same times after as before."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(rng.randrange(before.st_size + 1))
        file.write(rng.choice([b"X", b"X", b"", contents()]))
        if rng.random() < 0.2:
            file.truncate()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def change(top: bytes) -> None:
    paths = walk(top)
    folder = rng.choice([top, *(p for p in paths if is_kind(p, stat.S_IFDIR))])
    new, old = os.path.join(folder, rng.choice(NAMES)), rng.choice(paths or [top])
    draw = rng.choice(CHANGES)
    if draw == "new" or not paths:
        make(new)
    elif draw == "replace":
        make(old)
    elif draw == "remove":
        remove(old)
    elif draw == "rename":
        with contextlib.suppress(OSError):
            os.rename(old, new)
    elif draw == "owner":
        os.lchown(old, rng.randrange(2), rng.randrange(2))
    elif draw == "mode" and not is_kind(old, stat.S_IFLNK):
        os.chmod(old, rng.choice([0o644, 0o755, 0o600, 0o4755]))
        if rng.random() < 0.3:
            os.setxattr(old, "user.note", rng.choice([b"", b"x", bytes(900)]))
    elif draw == "edit" and is_kind(old, stat.S_IFREG):
        edit(old)
    elif draw == "link" and is_kind(old, stat.S_IFREG) and not os.path.lexists(new):
        os.link(old, new)


def describe(path: bytes) -> dict[str, object]:
    found, data = os.lstat(path), b""
    if stat.S_ISREG(found.st_mode):
        with open(path, "rb") as file:
            data = file.read()
    elif stat.S_ISLNK(found.st_mode):
        data = os.readlink(path)
    names = os.listxattr(path, follow_symlinks=False)
    return {
        "type": TYPES[stat.S_IFMT(found.st_mode)],
        "contents": hashlib.sha1(data).hexdigest(),
        "mode": stat.S_IMODE(found.st_mode),
        "owner": [found.st_uid, found.st_gid],
        "attributes": {name: os.getxattr(path, name).hex() for name in names},
    }


for _ in range(int(sys.argv[2])):
    change(rng.choice(tops))
json.dump({os.fsdecode(p): describe(p) for top in tops for p in [top, *walk(top)]}, sys.stdout)
