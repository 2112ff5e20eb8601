"""spaceimg, and the agent in a guest that is booted from its files with no daemon."""

import contextlib
import enum
import errno
import os
import random
import re
import shutil
import signal
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import wire
from harness import (
    CLONE_NEWNET,
    DEADLINE,
    GIB,
    IMAGES,
    KIB,
    LIBEXEC,
    MIB,
    MINIMAL,
    SPACEIMG,
    checked,
    libc,
    run,
    run_fetching,
    wait_for,
)

pytestmark = pytest.mark.once

HOST, GUEST = "192.0.0.1", "192.0.0.2"
TAP = f"""tuntap add tap0 mode tap
link set tap0 address 02:00:c0:00:00:01 up
address add {HOST}/30 dev tap0
neigh add {GUEST} lladdr 02:00:c0:00:00:02 dev tap0
"""
QEMU = """qemu-system-x86_64 -M microvm,acpi=on,rtc=on,pit=off,pic=off -accel tcg,tb-size=32
    -m 256 -cpu qemu64,+arat -nodefaults -no-user-config -no-reboot -display none
    -netdev tap,id=net,ifname=tap0,script=no,downscript=no
    -device virtio-net-device,netdev=net,mac=02:00:c0:00:00:02"""

Op = enum.IntEnum(
    "Op", "PING MOUNT FREEZE CLAIM EXEC ATTACH WAIT KILL PS PUT GET CONNECT THAW SYNC TRUST"
)
OK, ERROR, STARTED, STDOUT, STDERR, EXIT, PROCESS, CREDIT, DROPPED = range(64, 73)
STDIN, RESIZE, SIGNAL = range(96, 99)
TREE_FILE, TREE_DATA, TREE_END, TREE_READY = 129, 132, 133, 135

OLD_CA, NEW_CA = (b"-----BEGIN-----\n%s\n-----END-----\n" % word for word in (b"old", b"new"))
DEBIAN_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"

STRINGS = "arg env user cwd tag path name target text sandbox"
NUMBERS = """version time rehearse index stdin tty rows cols detach token pid signal
    whole_group status errno port count mode"""
KEYS = {
    name: key
    for kind, names in [
        (wire.BYTES, "seed certificate"),
        (wire.STRING, STRINGS),
        (wire.NUMBER, NUMBERS),
    ]
    for key, name in enumerate(names.split(), kind + 1)
}
KEYS |= {"oom_kills": 0x20000 + 160, "unfinished": 0x20000 + 161}
NAMES = {key: name for name, key in KEYS.items()}


def send(sock, kind, *raw, **attrs):
    lists = {key: value if isinstance(value, list) else [value] for key, value in attrs.items()}
    body = [wire.attr(KEYS[key], value) for key in lists for value in lists[key]]
    sock.sendall(wire.message(kind, *raw, *body))


def receive(sock):
    """The next message.  Of an attribute that repeats, the last is kept."""
    kind, body = wire.receive(sock)
    if kind in (STDOUT, STDERR, TREE_DATA):
        return kind, body
    attrs = {}
    while body:
        key, size = struct.unpack_from("<II", body)
        value, body = body[8 : 8 + size], body[8 + size :]
        is_number = key > wire.NUMBER
        attrs[NAMES[key]] = int.from_bytes(value, "little") if is_number else value[:-1].decode()
    return kind, attrs


def finish(sock):
    """Standard output, standard error, and the attributes of all else but the start."""
    streams, rest, kind = {STDOUT: bytearray(), STDERR: bytearray()}, {}, None
    with sock:
        while kind not in (EXIT, ERROR):
            kind, body = receive(sock)
            if kind in streams:
                streams[kind] += body
            elif kind not in (STARTED, CREDIT):
                rest |= body
    return streams[STDOUT], streams[STDERR], rest


def expect(sock, text):
    seen = b""
    while text not in seen:
        kind, body = receive(sock)
        assert kind not in (EXIT, ERROR), (seen, body)
        seen += body if kind == STDOUT else b""


class Guest(contextlib.AbstractContextManager):
    """QEMU, in a network namespace that one thread of ours lives in."""

    def __init__(self, folder, image=IMAGES / "default.erofs", *volumes):
        self.disk, self.console = folder / "disk", folder / "console"
        run(["truncate", "-s", GIB, self.disk])
        self.inside = ThreadPoolExecutor(1)
        self.inside.submit(lambda: checked(libc.unshare(CLONE_NEWNET))).result()
        self.inside.submit(run, ["ip", "-batch", "-"], input=TAP).result()
        khz = 1000 * float(re.search(r"cpu MHz\s*: (.*)", Path("/proc/cpuinfo").read_text())[1])
        # As vmmd does.  With random addresses, translations pile up on each page of code,
        # and the emulator takes minutes to forget them when a memory hog reuses it.
        options = "console=ttyS0 quiet panic=-1 reboot=t clearcpuid=cx16 norandmaps"
        options += f" tsc=reliable tsc_early_khz={khz:.0f}"
        argv = [*QEMU.split(), "-serial", f"file:{self.console}", "-append", options]
        argv += ["-kernel", IMAGES / "vmlinux", "-initrd", IMAGES / "initramfs"]
        for n, drive in enumerate([image, self.disk, *volumes]):
            mode = "discard=unmap" if drive == self.disk else "readonly=on"
            argv += ["-drive", f"if=none,id=d{n},format=raw,file={drive},{mode}"]
            argv += ["-device", f"virtio-blk-device,drive=d{n}"]
        self.qemu = self.inside.submit(subprocess.Popen, argv, stdin=subprocess.DEVNULL).result()

    def __exit__(self, *_):
        self.qemu.kill()
        self.qemu.wait()
        self.inside.shutdown()

    def socket(self, timeout=DEADLINE):
        sock = self.inside.submit(socket.socket).result()
        sock.settimeout(timeout)
        return sock

    def listening(self):
        assert self.qemu.poll() is None, self.console.read_text()
        with self.socket(0.2) as sock:
            return sock.connect_ex((GUEST, 1019)) == 0

    def wait(self):
        wait_for(self.listening, "the agent")
        self.claim()

    def dial(self):
        sock = self.socket()
        sock.connect((GUEST, 1019))
        return sock

    def open(self, op, **attrs):
        send(sock := self.dial(), op, **attrs)
        return sock

    def ask(self, op, expected=OK, **attrs):
        with self.open(op, **attrs) as sock:
            kind, body = receive(sock)
        assert kind == expected, body
        return body

    def claim(self, sandbox="1sandbox", **attrs):
        self.ask(Op.CLAIM, sandbox=sandbox, seed=os.urandom(32), **{"time": time.time_ns()} | attrs)

    def start(self, script, **attrs):
        return self.open(Op.EXEC, arg=["sh", "-c", script], **attrs)

    def detach(self, script, **attrs):
        return self.ask(Op.EXEC, STARTED, arg=["sh", "-c", script], detach=1, **attrs)["pid"]

    def sh(self, script, **attrs):
        out, err, end = finish(self.start(script, **attrs))
        assert end == {"status": 0}, (out, err)
        return out.decode().strip()

    def exists(self, path):
        with self.open(Op.GET, path=path) as sock:
            return wire.receive(sock)[0] == TREE_FILE

    def get(self, path):
        with self.open(Op.GET, path=path) as sock:
            assert receive(sock)[0] == TREE_FILE
            return receive(sock)[1]

    def listed(self):
        with self.open(Op.PS) as sock:
            return {attrs["pid"]: attrs for _, attrs in iter(lambda: receive(sock), (OK, {}))}


def spaceimg(folder, *args, status=0, **options):
    return run([SPACEIMG, "-d", folder, *args], status, **options).stderr


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    (source := folder / "a folder").mkdir()
    for name, mode in [("public", 0o644), ("private", 0o600), ("program", 0o4755)]:
        (source / name).write_text(name)
        (source / name).chmod(mode)
    source.chmod(0o755)
    (source / "soft").symlink_to("public")
    (source / "hard").hardlink_to(source / "public")
    spaceimg(folder, "pack", "volume", source, umask=0o77)
    with Guest(folder, IMAGES / "default.erofs", folder / "volume.erofs") as booted:
        booted.wait()
        yield booted


@pytest.mark.parametrize(
    "args, status, text",
    [
        ([], 2, "usage:"),
        (["pack", "name"], 2, "usage:"),
        (["kernel", "more"], 2, "usage:"),
        (["kernel", "--minimal", "more"], 2, "usage:"),
        (["-s", "file:/security", "kernel"], 2, "usage:"),
        (["-m", "mirror.invalid/debian", "kernel"], 1, "a mirror is a URL"),
        (["-m", "file:/debian sid", "kernel"], 1, "a mirror is a URL"),
        (["-m", "file:/nonexistent", "kernel"], 1, "cannot read Debian trixie from the mirror"),
        (["build", "../up"], 1, "bad name"),
        (["pack", "n" * 64, "/etc"], 1, "bad name"),
        (["pack", "name", "/nonexistent"], 1, "is not a folder"),
        (["pack", "name", "/"], 1, "would hold itself"),
        (["build", "name", "--help"], 1, "not the name of a package"),
        (["build", "name", "--pre==1"], 1, "nor NAME==VERSION"),
        (["build", "name", "six==1 --pre"], 1, "nor NAME==VERSION"),
        (["build", "name", "git", "no-such-package"], 1, "unknown package no-such-package"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(tmp_path, args, status, text):
    assert text in spaceimg(tmp_path, *args, status=status)
    assert not list(tmp_path.iterdir())


def test_without_root():
    def as_nobody(*args):
        argv = ["sh", "-s", "--", "-d", "/proc/images", *args]
        return run(argv, 1, input=SPACEIMG.read_text(), user=65534, cwd="/").stderr

    assert "needs root" in as_nobody("build", "name")
    assert "cannot write to /proc/images" in as_nobody("kernel")


def test_other_users_cannot_read_images(tmp_path):
    (tmp_path / "data").mkdir()
    spaceimg(tmp_path / "new/images", "pack", "name", tmp_path / "data")
    assert (tmp_path / "new").stat().st_mode & 0o777 == 0o755
    assert (tmp_path / "new/images").stat().st_mode & 0o077 == 0


def test_a_failed_pack_keeps_the_old_image(tmp_path):
    images, tools = tmp_path / "images", tmp_path / "tools"
    tools.mkdir()
    spaceimg(images, "pack", "name", tools)
    before = (images / "name.erofs").stat()
    assert before.st_mode & 0o7777 == 0o444
    (tools / "mkfs.erofs").symlink_to("/bin/false")
    env = {"PATH": f"{tools}:{os.environ['PATH']}"}
    assert "cannot pack" in spaceimg(images, "pack", "name", tools, status=1, env=env)
    assert [path.stat().st_ino for path in images.iterdir()] == [before.st_ino]


def test_kernel_is_reproducible_and_needs_no_network_again(tmp_path):
    shutil.copytree(IMAGES / ".kernel", tmp_path / ".kernel", copy_function=shutil.copy)
    spaceimg(tmp_path, "kernel", umask=0o77)
    files = [tmp_path / "vmlinux", tmp_path / "initramfs"]
    for file in files:
        run(["cmp", file, IMAGES / file.name])
    before = [(file.stat().st_ino, file.stat().st_ctime_ns) for file in files]
    spaceimg(tmp_path, "kernel")
    assert [(file.stat().st_ino, file.stat().st_ctime_ns) for file in files] == before


@pytest.mark.slow
def test_minimal_kernel_is_compiled_once_boots_and_can_be_replaced(new_daemon, image_dir):
    if not MINIMAL.exists():
        pytest.skip("there is no minimal kernel; run make minimal-images")
    for cache in IMAGES / ".kernel", MINIMAL / ".kernel-minimal":
        shutil.copytree(cache, image_dir / cache.name, copy_function=shutil.copy)
    assert "compiling" not in spaceimg(image_dir, "kernel", "--minimal")
    assert (image_dir / "vmlinux").stat().st_size < (IMAGES / "vmlinux").stat().st_size / 2
    daemon = new_daemon(image_dir=image_dir)
    script = "import platform; print(platform.release())"
    assert daemon.ctl("run", "python3", "-c", script).stdout.endswith("-spaced\n")
    spaceimg(image_dir, "kernel")
    daemon.reload()
    assert "-cloud-" in daemon.ctl("run", "uname", "-r").stdout


@pytest.mark.slow
def test_build_keeps_nothing_of_the_host(tmp_path):
    (config := tmp_path / "apt.conf").write_text(
        'Acquire::http::Proxy::unused.invalid "http://user:hush-hush@proxy.invalid";\n'
    )
    images, root = tmp_path / "images", tmp_path / "root"
    env = os.environ | {"APT_CONFIG": str(config)}
    run_fetching([SPACEIMG, "-d", images, "build", "mine", "make"], timeout=1800, env=env)
    assert sorted(os.listdir(images)) == [".kernel", "initramfs", "mine.erofs", "vmlinux"]
    run(["grep", "-c", "hush-hush", images / "mine.erofs"], 1)
    run(["fsck.erofs", f"--extract={root}", images / "mine.erofs"])
    assert all((root / "usr/bin" / name).exists() for name in ["make", "python3", "curl", "git"])
    assert run(["git", "config", "-f", root / "etc/gitconfig", "http.version"]).stdout == (
        "HTTP/1.1\n"
    )
    assert (root / "etc/machine-id").read_text() == ""
    assert not (root / "etc/hostname").exists()
    assert not (root / "etc/resolv.conf").exists()


@pytest.mark.slow
def test_a_host_that_is_not_debian_builds_from_a_mirror(tmp_path):
    listing = ["apt-get", "indextargets", "--format", "$(RELEASE) $(REPO_URI)", "Origin: Debian"]
    mirrors = dict(line.split() for line in run(listing).stdout.splitlines())
    main = next(url for release, url in mirrors.items() if "-" not in release)
    security = next(url for release, url in mirrors.items() if release.endswith("-security"))

    # This apt has neither sources, lists nor keys of Debian.
    (empty := tmp_path / "empty").mkdir()
    (config := tmp_path / "apt.conf").write_text(
        'Dir::Etc::sourcelist "/dev/null";\n'
        + "".join(
            f'Dir::{name} "{empty}";\n'
            for name in ("Etc::sourceparts", "Etc::trustedparts", "State::lists", "Cache")
        )
    )
    images, env = tmp_path / "images", os.environ | {"APT_CONFIG": str(config)}
    assert "with -m" in spaceimg(images, "kernel", status=1, env=env)
    assert "with -m" in spaceimg(images, "build", "mine", status=1, env=env)

    argv = [SPACEIMG, "-d", images, "-m", main, "-s", security, "build", "mine", "make"]
    run_fetching(argv, timeout=1800, env=env)
    assert sorted(os.listdir(images)) == [".kernel", "initramfs", "mine.erofs", "vmlinux"]
    run(["fsck.erofs", f"--extract={tmp_path / 'root'}", images / "mine.erofs"])
    assert (tmp_path / "root/usr/bin/make").exists()
    assert (tmp_path / "root/etc/debian_version").read_text().startswith("13.")
    assert f"{security} trixie-security" in (tmp_path / "root/etc/apt/sources.list").read_text()


def test_pack_keeps_modes_and_links(guest):
    guest.ask(Op.MOUNT, index=0, path="/new/data")
    assert guest.sh(
        "cat soft; stat -c ' %a %h' hard program; ! cat private", user="nobody", cwd="/new/data"
    ).split() == ["public", "644", "2", "4755", "1"]
    guest.sh("! touch /new/data/more")
    assert guest.ask(Op.MOUNT, ERROR, index=1, path="/absent")["errno"] == errno.ENOENT


def test_a_root_may_be_nearly_empty(tmp_path):
    (root := tmp_path / "root").mkdir()
    shutil.copy(LIBEXEC / "spaced-agent", root / "static")
    (root / "etc").mkdir()
    (root / "etc/resolv.conf").symlink_to("../run/nowhere/resolv.conf")
    spaceimg(tmp_path, "pack", "bare", root)
    with Guest(tmp_path, tmp_path / "bare.erofs") as bare:
        bare.wait()
        bare.ask(Op.TRUST, certificate=OLD_CA)
        assert bare.get(DEBIAN_BUNDLE) == OLD_CA
        _, err, end = finish(bare.open(Op.EXEC, arg="/static"))
        assert b"not to be run by hand" in err and end == {"status": 1}
        assert "spaced-agent:" not in bare.console.read_text()


@pytest.mark.slow
def test_the_ca_goes_into_red_hats_store_and_outlasts_a_boot(tmp_path):
    pki = tmp_path / "root/etc/pki"
    for folder in "tls/certs", "ca-trust/extracted/pem", "ca-trust/source/anchors":
        (pki / folder).mkdir(parents=True)
    (pki / "ca-trust/extracted/pem/tls-ca-bundle.pem").write_text("public")
    (pki / "tls/certs/ca-bundle.crt").symlink_to("../../ca-trust/extracted/pem/tls-ca-bundle.pem")
    shutil.copy("/bin/busybox", tmp_path / "root/env")
    spaceimg(tmp_path, "pack", "hat", tmp_path / "root")
    with Guest(tmp_path, tmp_path / "hat.erofs") as first:
        first.wait()
        first.ask(Op.FREEZE)
        first.ask(Op.TRUST, certificate=OLD_CA)
        first.ask(Op.SYNC)
        machine = first.get("/etc/machine-id")
    with Guest(tmp_path, tmp_path / "hat.erofs") as second:
        second.wait()
        assert second.get("/etc/machine-id") == machine
        variables = finish(second.open(Op.EXEC, arg="/env"))[0].split()
        assert b"SSL_CERT_FILE=/etc/pki/tls/certs/ca-bundle.crt" in variables
        second.ask(Op.TRUST, certificate=NEW_CA)
        assert (
            second.get("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem") == b"public\n" + NEW_CA
        )
        assert second.get("/etc/pki/ca-trust/source/anchors/spaced.crt") == NEW_CA


@pytest.mark.slow
def test_agent_needs_nothing_of_a_wrecked_and_busy_guest(tmp_path):
    with Guest(tmp_path) as wreck:
        wreck.wait()
        loops = "for i in 1 2 3 4; do while :; do :; done & done"
        pid = wreck.detach(f"rm -rf /usr /etc /run/*; {loops}; echo >/wrecked; wait")
        wait_for(lambda: wreck.exists("/wrecked"), "the damage")
        wreck.ask(Op.FREEZE)
        wreck.ask(Op.TRUST, certificate=OLD_CA)
        wreck.ask(Op.SYNC)
        wreck.claim("2other")
        assert wreck.get("/etc/hostname") == b"2other\n"
        assert wreck.ask(Op.EXEC, ERROR, arg="sh")["status"] == 127
        wreck.ask(Op.KILL, pid=pid, signal=signal.SIGKILL, whole_group=1)
        assert finish(wreck.open(Op.WAIT, pid=pid))[2] == {"signal": signal.SIGKILL}


def test_a_failed_boot_says_why_and_ends(tmp_path):
    (tmp_path / "zeros").write_bytes(bytes(MIB))
    with Guest(tmp_path, tmp_path / "zeros") as broken:
        broken.qemu.wait(DEADLINE)
        assert "spaced-agent: cannot mount the image" in broken.console.read_text()
        assert "panic" not in broken.console.read_text()


@pytest.mark.slow
def test_the_disk_is_sparse_and_boots_again(tmp_path):
    listing = run(["cpio", "-tvF", IMAGES / "initramfs", "toolbox/*"]).stdout
    toolbox = int(listing.split()[4])
    with Guest(tmp_path) as first:
        first.wait()
        assert first.disk.stat().st_blocks * 512 < toolbox + MIB
        first.sh("head -c 32M /dev/zero >/tmp/big && sync && rm /tmp/big; echo kept >/tmp/file")
        first.ask(Op.FREEZE)
        first.ask(Op.SYNC)
        wait_for(lambda: first.disk.stat().st_blocks * 512 < toolbox + 4 * MIB, "freed blocks")
    with Guest(tmp_path) as second:
        second.wait()
        assert second.sh("cat /tmp/file") == "kept"


def test_agent_refuses_bad_requests(guest):
    assert guest.ask(60, ERROR)["errno"] == errno.ENOSYS
    for op in Op.MOUNT, Op.EXEC, Op.PUT, Op.GET, Op.CONNECT, Op.TRUST:
        assert guest.ask(op, ERROR)["errno"] == errno.EINVAL
    for op in Op.ATTACH, Op.WAIT, Op.KILL:
        assert guest.ask(op, ERROR, pid=1)["errno"] == errno.ESRCH
    for data, error in [
        (wire.message(Op.EXEC, b"short"), errno.EPROTO),
        (wire.HEADER.pack(GIB, Op.EXEC, 0, 0), errno.E2BIG),
    ]:
        with guest.dial() as sock:
            sock.sendall(data)
            assert receive(sock)[1]["errno"] == error
    with guest.dial() as slow:
        slow.sendall(b"\0")
        assert guest.ask(Op.PING) == {"version": 1}
        slow.sendall(wire.message(Op.PING)[1:])
        assert receive(slow)[0] == OK


def test_agent_answers_only_the_host(guest):
    ping = "".join(f"\\{byte:o}" for byte in wire.message(Op.PING))
    script = f"bash -c 'exec 3<>/dev/tcp/{GUEST}/1019; printf \"{ping}\" >&3; head -c1 <&3' | wc -c"
    assert guest.sh(script) == "0"


def test_claim(guest):
    show = "uname -n; cat /etc/hostname; getent hosts $(uname -n); echo $SPACED_SANDBOX $A$B"
    guest.claim("2first", name="a-long-name", env="A=a", time=2_000_000_000 * 10**9)
    assert guest.sh(show).split() == [
        *["a-long-name"] * 2,
        "127.0.1.1",
        "a-long-name",
        "2first",
        "a",
    ]
    assert guest.sh("date +%Y") == "2033"
    machine = guest.sh("cat /etc/machine-id")
    generation = guest.sh("grep -xE '[0-9a-f]{32}' /run/spaced/generation")
    guest.claim("2first", env="B=b")
    assert guest.sh("cat /run/spaced/generation") != generation
    assert guest.sh(show).split() == [*["2first"] * 2, "127.0.1.1", "2first", "2first", "b"]
    assert guest.sh("cat /etc/machine-id") == machine
    guest.claim("3second")
    assert guest.sh("grep -xE '[0-9a-f]{32}' /etc/machine-id") != machine


def test_freeze_rehearse_and_thaw(guest):
    with guest.start("echo ready; read line; touch /tmp/thawed; cat", stdin=1) as sock:
        expect(sock, b"ready")
        guest.ask(Op.FREEZE)
        send(sock, STDIN, b"go\nstill here")
        assert guest.ask(Op.EXEC, ERROR, arg="true")["errno"] == errno.EBUSY
        guest.sh("sleep 1; test ! -e /tmp/thawed", rehearse=1, tag="rehearsal")
        assert "rehearsal" not in [row.get("tag") for row in guest.listed().values()]
        guest.ask(Op.THAW)
        expect(sock, b"still here")
        send(sock, STDIN)
        assert finish(sock)[2] == {"status": 0}


@pytest.mark.parametrize("address, frozen", [(HOST, True), (f"::ffff:{HOST}", True), (HOST, False)])
def test_a_claim_in_another_cell_resets_what_leads_outside(guest, address, frozen):
    guest.claim(token=1)
    with guest.socket() as server:
        server.bind((HOST, 0))
        server.listen()
        program = f"""import socket
here = socket.create_server(('{GUEST}', 0))
near = socket.create_connection(here.getsockname())
far = socket.create_connection(('{address}', {server.getsockname()[1]}))
print('ready', flush=True)
try: far.recv(1)
except ConnectionError: near.send(b'intact'); print(here.accept()[0].recv(6).decode())"""
        with guest.open(Op.EXEC, arg=["python3", "-c", program]) as old:
            pid = receive(old)[1]["pid"]
            expect(old, b"ready\n")
            guest.claim(token=1)
            if frozen:
                guest.ask(Op.FREEZE)
            guest.claim(rehearse=1, token=1 if frozen else 2)
            with pytest.raises(ConnectionResetError):
                receive(old)
        assert "status" not in guest.listed()[pid]
        guest.claim()
        assert finish(guest.open(Op.ATTACH, pid=pid)) == (b"intact\n", b"", {"status": 0})


@pytest.mark.parametrize(
    "command, status, text",
    [
        ("absent", 127, "absent: command not found"),
        ("", 127, "command not found"),
        ("./absent", 127, "No such file"),
        ("./orphan", 127, "interpreter is missing"),
        ("closed", 126, "Permission denied"),
        ("/tmp", 126, "Permission denied"),
        ("./binary", 126, "Exec format error"),
        ("plain", 7, ""),
    ],
)
def test_programs_that_cannot_run(guest, command, status, text):
    guest.sh(
        r"echo '#!/absent' >orphan; printf '\0' >binary; echo exit 7 | tee plain >closed;"
        "chmod +x orphan binary plain"
    )
    end = finish(guest.open(Op.EXEC, arg=command, env="PATH=/bin:/root"))[2]
    assert end["status"] == status and text in end.get("text", "")


def test_users_and_folders(guest):
    script = "echo $(id -u) $(id -G) $USER $PWD >/dev/stdout"
    assert guest.sh(script) == "0 0 root /root"
    assert guest.sh(script, user="nobody") == "65534 65534 nobody /"
    assert guest.sh(script, user="77:adm", cwd="tmp") == "77 4 77 /tmp"
    for attrs in {"user": "absent"}, {"user": "0:absent"}, {"cwd": "/absent"}:
        error = guest.ask(Op.EXEC, ERROR, arg="true", **attrs)
        assert "absent" in error["text"] and "status" not in error


def test_a_command_inherits_nothing(guest):
    assert guest.sh("exec ls /proc/self/fd").split() == ["0", "1", "2", "3"]
    out = finish(guest.open(Op.EXEC, arg=["cat", "/proc/self/status", "/proc/self/sched"]))[0]
    assert len(re.findall(rb"(?:SigBlk:|SigIgn:|policy +:)\s+0+\n", out)) == 3


def test_streams_are_exact_and_credited(guest):
    data, sent, credit, out = random.Random(1).randbytes(8 * MIB), 0, MIB, bytearray()
    with guest.start("cat; echo end >&2", stdin=1) as sock:
        while len(out) < len(data):
            while chunk := data[sent : sent + min(credit, 100 * KIB)]:
                send(sock, STDIN, chunk)
                sent, credit = sent + len(chunk), credit - len(chunk)
            kind, body = receive(sock)
            out += body if kind == STDOUT else b""
            credit += body["count"] if kind == CREDIT else 0
        send(sock, STDIN)
        assert finish(sock) == (b"", b"end\n", {"status": 0})
    assert out == data


def test_a_signal_overtakes_unread_input(guest):
    with guest.start("sleep 1000 | sleep 1000", stdin=1) as sock:
        for _ in range(8):
            send(sock, STDIN, bytes(128 * KIB))
        send(sock, SIGNAL, signal=signal.SIGTERM)
        assert finish(sock)[2] == {"signal": signal.SIGTERM}


def test_a_slow_client_holds_the_command_back(guest):
    with guest.start("head -c 40M /dev/zero; touch /tmp/written") as sock:
        guest.sh("sleep 3; test ! -e /tmp/written")
        assert finish(sock) == (bytes(40 * MIB), b"", {"status": 0})


def test_a_background_child_neither_delays_nor_dies(guest):
    child = "until [ -e /tmp/go ]; do sleep 0.1; done; seq 99999 && touch /tmp/alive"
    assert guest.sh(f"({child}) & seq 50000").split() == [str(n + 1) for n in range(50000)]
    guest.sh("touch /tmp/go; until [ -e /tmp/alive ]; do sleep 0.1; done")


def test_a_command_outlives_its_client(guest):
    with guest.start("echo ready; cat", stdin=1, token=99, tag="mine") as sock:
        pid = receive(sock)[1]["pid"]
        expect(sock, b"ready")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    with guest.open(Op.ATTACH, pid=pid) as one, guest.open(Op.ATTACH, pid=pid) as two:
        assert receive(one) == receive(two) == (STARTED, {"pid": pid, "stdin": 1})
        send(one, STDIN, b"both")
        expect(one, b"both")
        expect(two, b"both")
        guest.ask(Op.KILL, token=99, signal=signal.SIGKILL, whole_group=1)
        assert finish(one)[2] == finish(two)[2] == {"signal": signal.SIGKILL}
    assert guest.listed()[pid].items() >= {"tag": "mine", "user": "root", "signal": 9}.items()
    assert guest.ask(Op.KILL, ERROR, pid=pid, signal=1)["errno"] == errno.ESRCH


def test_unwatched_output_keeps_its_end(guest):
    whole = b"".join(b"%d\n" % (n + 1) for n in range(400000))
    for _ in range(10):
        pid = guest.detach("seq 400000; exit 3")
        assert guest.ask(Op.WAIT, EXIT, pid=pid) == {"status": 3}
    out, _, end = finish(guest.open(Op.ATTACH, pid=pid))
    assert out == whole[end["count"] :] and 0.9 * MIB < len(out) <= MIB
    assert finish(guest.open(Op.ATTACH, pid=pid)) == (b"", b"", {"status": 3})


@pytest.mark.slow
def test_old_commands_are_forgotten_and_leave_nothing(guest):
    count = "ls -l /proc/1/fd | grep -vc workload/command"
    cgroups = "ls /sys/fs/cgroup/workload | grep -c ^command"
    cgroups_before = int(guest.sh(cgroups))
    before, unfetched = int(guest.sh(count)), guest.detach("echo unfetched")
    for n in range(260):
        assert finish(guest.open(Op.EXEC, arg="true", stdin=1, tty=n % 2))[2] == {"status": 0}
    assert sum("status" in row or "signal" in row for row in guest.listed().values()) == 256
    assert finish(guest.open(Op.ATTACH, pid=unfetched))[0] == b"unfetched\n"
    wait_for(lambda: int(guest.sh(count)) <= before, "descriptors to close")
    # Each is used again, and only two commands ran at once.
    assert int(guest.sh(cgroups)) <= cgroups_before + 2


def test_terminal(guest):
    script = "stty size; read line; stty size; cat; echo $TERM; exec sleep 1000"
    with guest.start(script, tty=1, stdin=1, rows=30, cols=100, user="nobody") as sock:
        expect(sock, b"30 100\r\n")
        send(sock, RESIZE, rows=50, cols=132)
        send(sock, STDIN, b"\r")
        expect(sock, b"50 132\r\n")
        send(sock, STDIN, b"half a line")
        send(sock, STDIN)
        expect(sock, b"xterm")
        send(sock, STDIN, b"\x03")
        assert finish(sock)[2] == {"signal": signal.SIGINT}
    assert guest.sh("seq 20000", tty=1).split() == [str(n + 1) for n in range(20000)]


def test_put_and_get(guest):
    with guest.open(Op.PUT, path="copied") as sock:
        send(sock, TREE_FILE, name="file", mode=0o640, time=10**18)
        send(sock, TREE_DATA, b"content")
        send(sock, TREE_END)
        assert [receive(sock)[0] for _ in range(2)] == [TREE_READY, OK]
    with guest.open(Op.GET, path="/root/copied") as sock:
        assert receive(sock) == (TREE_FILE, {"name": "copied", "mode": 0o640, "time": 10**18})
        assert receive(sock) == (TREE_DATA, b"content")
    assert "/absent" in guest.ask(Op.GET, ERROR, path="/absent")["text"]


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", GUEST])
def test_connect(guest, address):
    program = f"""import socket
server = socket.create_server(('{address}', 0), family=socket.getaddrinfo('{address}', 0)[0][0])
print(server.getsockname()[1], end='', flush=True)
client = server.accept()[0]
client.sendall(client.makefile('rb').read()[::-1])"""
    data = random.Random(2).randbytes(2 * MIB)
    with guest.open(Op.EXEC, arg=["python3", "-c", program]) as server:
        receive(server)
        port = int(receive(server)[1])
        with guest.open(Op.CONNECT, port=port) as sock, sock.makefile("rb") as stream:
            assert receive(sock)[0] == OK
            sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)
            assert stream.read() == data[::-1]
        finish(server)
    assert guest.ask(Op.CONNECT, ERROR, port=port)["errno"] == errno.ECONNREFUSED


def test_an_idle_agent_sleeps(guest):
    """Before the hog: the agent watches for some seconds after memory has met its limit."""
    switches = "grep ^voluntary /proc/1/status"
    first, second = guest.sh(f'sleep 2; a=$({switches}); sleep 3; {switches}; echo "$a"').split(
        "\n"
    )
    assert first == second


def test_a_memory_hog_is_killed(guest):
    assert finish(guest.start("exec tail /dev/zero"))[2] == {
        "signal": signal.SIGKILL,
        "oom_kills": 1,
    }
    assert guest.sh("echo well") == "well"


def test_commands_run_beside_a_fork_bomb(guest):
    bomb = guest.detach("exec perl -e 'fork while 1'")
    events = ["cat", "/sys/fs/cgroup/workload/pids.events"]
    wait_for(
        lambda: re.match(b"max [1-9]", finish(guest.open(Op.EXEC, arg=events))[0]), "the limit"
    )
    guest.ask(Op.KILL, pid=bomb, signal=signal.SIGKILL, whole_group=1)
    assert guest.ask(Op.WAIT, EXIT, pid=bomb) == {"signal": signal.SIGKILL}
    wait_for(lambda: finish(guest.start("env true; exit"))[2] == {"status": 0}, "room to fork")
