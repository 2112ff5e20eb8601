"""diff and cp --at, which read the stored disks in an inspector."""

import hashlib
import json
import os
import random
import stat
from pathlib import Path

import pytest

from api_fixtures import Api
from harness import SPACEIMG, run, wait_for
from mcp_client import Server
from snapshot_tools import branch, clear, events, rewrite_record, snapshot, stopped, stored
from terminal import Terminal

slow = pytest.mark.slow

SCRAMBLE = (Path(__file__).parents[1] / "lib/scramble.py").read_text()
OF_THE_IMAGE = "/usr/share/git-core"
ASPECTS = ("contents", "mode", "owner", "attributes")

# Stops ext4 at once, so that its journal is never emptied and the kernel writes no more.
SHUT_DOWN = """python3 -Sc 'import fcntl, os
fcntl.ioctl(os.open("/var/lib", 0), 0x8004587D, bytes([1, 0, 0, 0]))'"""


@pytest.fixture(scope="module")
def api(module_daemon):
    templates = {"default": {"memory": "256M", "pool": 0}}
    return Api(module_daemon(start=False, templates=templates))


@pytest.fixture
def daemon(api, borrow):
    yield borrow(api.daemon, may_restart=True)
    clear(api.daemon)
    for volume in api.daemon.ctl("volume", "list", "-q").stdout.split():
        api.daemon.ctl("volume", "rm", volume)
    wait_for(lambda: not stored(api.daemon), "every layer to go")
    assert " died" not in api.daemon.log()


def diff(sandbox, *args):
    """By path: "added", "removed", or what has changed."""
    found = sandbox.daemon.json("diff", sandbox, *args)
    changes = {c["path"]: ",".join(c["aspects"]) or c["change"] for c in found}
    assert len(changes) == len(found)
    return changes


def scramble(sandbox, seed, count, *folders):
    argv = ("python3", "-BS", "-c", SCRAMBLE, seed, count, *folders)
    return json.loads(sandbox.exec(*argv).stdout)


def as_reported(path):
    """JSON cannot hold a name that is not UTF-8, so that one is escaped."""
    if "\udcff" not in path:
        return path
    return "".join(c if c.isprintable() else f"\\x{ord(c) & 0xFF:02x}" for c in path)


def expected(before, after):
    changes = {}
    for path in before.keys() | after.keys():
        if path not in before or path not in after:
            change = "added" if path in after else "removed"
        elif before[path]["type"] != after[path]["type"]:
            change = "type"
        else:
            change = ",".join(a for a in ASPECTS if before[path][a] != after[path][a])
        if change:
            changes[as_reported(path)] = change
    return changes


def as_git_sees(truth, top):
    return {
        path.removeprefix(top): (f["contents"], f["type"] == "link" or bool(f["mode"] & 0o100))
        for path, f in truth.items()
        if path.startswith(top) and f["type"] != "folder"
    }


def on_host(top):
    found = {}
    for at, folders, files in os.walk(top):
        for path in (Path(at, name) for name in folders + files):
            if not stat.S_ISDIR(mode := path.lstat().st_mode):
                data = os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()
                digest = hashlib.sha1(data).hexdigest()
                found[str(path).removeprefix(str(top))] = (digest, bool(mode & 0o100))
    return found


def test_diff_shows_what_changed_since_the_start(daemon):
    sandbox = daemon.create()
    sandbox.sh("echo more >>/etc/group; chmod 600 /etc/group; rm /etc/debian_version; mkdir /etc/d")
    assert daemon.ctl("diff", sandbox, "--path", "/etc/").stdout.splitlines() == [
        "added    directory /etc/d",
        "removed  file      /etc/debian_version",
        "changed  contents,mode /etc/group",
        "changed  contents  /etc/hostname",
        "changed  contents  /etc/hosts",
        "changed  contents  /etc/machine-id",
    ]
    assert [event["path"] for event in events(sandbox, "diff")] == ["/etc/"]


@slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("COUNT", 1))))
def test_random_changes_are_all_found_and_git_applies_them(daemon, seed, tmp_path):
    daemon.ctl("volume", "create", "data")
    sandbox = daemon.create("--volume", "data:/data")
    folders = ("/srv", OF_THE_IMAGE, "/var/lib/misc", "/data")
    truths, snapshots = [], []
    for step, count in enumerate((0, 150, random.Random(seed).choice((8, 150)))):
        truths.append(scramble(sandbox, f"{seed} {step}", count, *folders))
        snapshots.append(snapshot(sandbox, *["--cold"][: step % 2]))
    for old, new in (0, 1), (1, 2), (2, 0):
        assert diff(sandbox, snapshots[old], snapshots[new]) == expected(truths[old], truths[new])

    for top in folders[1 - seed % 2 :: 2]:
        copy = tmp_path / Path(top).name
        daemon.ctl("cp", "--at", snapshots[1], f"{sandbox}:{top}", copy)
        assert on_host(copy) == as_git_sees(truths[1], top)
        patch = daemon.ctl("diff", "--patch", "--path", top, sandbox, *snapshots[1:], text=False)
        run(["git", "apply", "--allow-empty"], input=patch.stdout, text=False, cwd=copy)
        assert on_host(copy) == as_git_sees(truths[2], top)


@slow
def test_a_guest_cannot_hide_a_change(daemon):
    sandbox = daemon.create()
    sandbox.sh(
        "mkdir -p /srv/deep/er /srv/covered; cd /srv; "
        "for f in timed raw deep/er/raw covered/file kept; do echo honest >$f; done"
    )
    before = snapshot(sandbox)
    sandbox.sh(
        f"""set -e; cd /srv
        cp -a timed /run/; echo wicked 1<>timed; touch -r /run/timed timed
        cp -a covered /run/; echo wicked >covered/file; mount --bind /run/covered covered
        sync; for f in raw deep/er/raw; do
            block=$(debugfs -R "bmap /upper/srv/$f 0" /dev/vdb)
            echo wicked | dd of=/dev/vdb bs=4096 seek=$block conv=sync oflag=direct
        done
        for tool in git diff find; do cp /bin/true /usr/bin/$tool; done
        echo /no/such.so >/etc/ld.so.preload; cp /bin/true /init
        umount -l /run/spaced/bin; {SHUT_DOWN}"""
    )
    changed = [f"/srv/{name}" for name in ("timed", "covered/file", "raw", "deep/er/raw")]
    changed += [f"/usr/bin/{tool}" for tool in ("git", "diff", "find")]
    added = {"/etc/ld.so.preload": "added", "/init": "added"}
    assert diff(sandbox, before) == dict.fromkeys(changed, "contents") | added


@slow
def test_a_change_that_only_the_journal_holds_is_shown(daemon):
    sandbox = daemon.create()
    sandbox.sh("mkdir -p /srv/a/b; echo honest >/srv/a/b/file")
    before = snapshot(sandbox)
    sandbox.sh(f"chmod 4755 /srv/a/b/file; {SHUT_DOWN}")
    after = snapshot(sandbox)
    assert diff(sandbox, before, after) == diff(sandbox, after, before) == {"/srv/a/b/file": "mode"}


@slow
@pytest.mark.parametrize(
    "damage",
    [
        "dd if=/dev/zero of=/dev/vdb bs=4096 count=1 oflag=direct",
        "dd if=/dev/urandom of=/dev/vdb bs=4096 count=1 oflag=direct"
        " seek=$(debugfs -R 'bmap /upper/srv/folder 0' /dev/vdb)",
        "debugfs -w -R 'clri /upper/srv/folder/file' /dev/vdb",
        "debugfs -w -R 'sif /upper/srv/folder/file block[5] 4000000000' /dev/vdb",
        "debugfs -w -R 'ln /upper/srv /upper/srv/folder/loop' /dev/vdb",
        "printf 'unlink /upper\\nsymlink /upper lib\\n' | debugfs -w -f - /dev/vdb",
    ],
    ids=["superblock", "folder", "inode", "extent", "loop", "link"],
)
def test_a_corrupt_disk_gives_an_error(daemon, damage):
    sandbox = daemon.create()
    sandbox.sh("mkdir /srv/folder; echo honest >/srv/folder/file")
    before = snapshot(sandbox)
    sandbox.sh(f"{damage}; fsfreeze -f /var/lib; {damage}; true")
    result = daemon.ctl("--json", "diff", sandbox, before, status=None)
    assert result.returncode != 0 and not result.stdout.endswith("]\n")
    assert "is corrupt" in result.stderr or "cannot read /srv/folder" in result.stderr
    assert sandbox.show()["state"] == "running"


@slow
def test_hostile_names_and_contents_stay_text_on_a_terminal(daemon):
    sandbox = daemon.create()
    before = snapshot(sandbox)
    sandbox.sh(
        r"printf '\033]0;x\a\302\233\n' >/srv/$(printf 'a\033[2J\r\177\302\233\342\200\256')"
    )
    after = snapshot(sandbox)
    for flags in [], ["--json"], ["--patch"]:
        terminal = Terminal(daemon.command(("diff", *flags, sandbox, before, after), {}))
        assert terminal.wait() == 0
        terminal.read(0)
        shown = terminal.unread.decode().replace("\r\n", "")
        terminal.close()
        assert "[2J" in shown and shown.isascii() and shown.isprintable()


@slow
def test_the_start_outlasts_a_save_a_restart_and_its_snapshot(daemon):
    source = daemon.create()
    source.sh("echo early >/srv/early")
    sandbox = daemon.create("--from", start := snapshot(source))
    source.sh("echo unflushed >/srv/unflushed")
    (trial,) = branch(source, 1)
    for each in sandbox, trial:
        each.sh("echo late >/srv/late")
    daemon.ctl("forget", start)
    source.destroy()
    daemon.ctl("pause", "--cold", sandbox)
    with stopped(daemon):
        pass
    for each in sandbox, trial:
        assert diff(each, "--path", "/srv") == {"/srv/late": "added"}
    assert sandbox.show()["state"] == "saved"


@slow
def test_a_wrong_path_is_never_an_empty_diff(daemon):
    sandbox = daemon.create()
    sandbox.sh("mkdir -p /srv/.git; echo a >/srv/file")
    before = snapshot(sandbox)
    sandbox.sh("echo b >/srv/file; echo b >/srv/.git/config; mkfifo /srv/fifo")
    pair = (sandbox, before, snapshot(sandbox))
    for path, why in ("/no", "in neither"), ("/bin/sh", "is a link"), ("srv", "absolute"):
        assert why in daemon.ctl("diff", "--path", path, *pair, status=1).stderr
    assert diff(*pair, "--path", "/usr") == {}
    for path in "/srv", "/srv/file":
        patch = daemon.ctl("diff", "-p", "--path", path, *pair)
        assert patch.stdout.endswith("a/file\n+++ b/file\n@@ -1 +1 @@\n-a\n+b\n")
        assert ("lacks 2 of the changes" in patch.stderr) == (path == "/srv")


@slow
def test_the_api_compares_and_reads_only_a_clients_own(api, daemon):
    guest, other = api.create(), api.create("others")
    guest.sh("echo a >file")
    old = api.call("POST", f"{guest.path}/checkpoints").json["snapshotID"]
    guest.sh("echo b >file; ln -s file link")
    new = api.call("POST", f"{guest.path}/checkpoints").json["snapshotID"]
    assert api.call("POST", f"{guest.path}/pause").status == 204

    def get(route, sandbox=guest, client="agents"):
        return api.call("GET", f"{sandbox.path}/{route}", client=client)

    pair = f"from={old}&to={new}"
    assert get(f"diff?{pair}").json == [
        {"path": "/home/user/file", "change": "changed", "type": "file", "aspects": ["contents"]}
        | {"mode": "644", "owner": "1000:1000", "old_mode": "644", "old_owner": "1000:1000"},
        {"path": "/home/user/link", "change": "added", "type": "symlink", "aspects": []}
        | {"mode": "777", "owner": "1000:1000"},
    ]
    assert get(f"patch?{pair}&path=/home/user/file").body.endswith(b"@@\n-a\n+b\n")
    assert get(f"diff?{pair}&path=/usr").json == []
    assert get(f"patch?{pair}&path=/usr").body == b""
    assert [file["change"] for file in get("diff?path=/home").json] == ["added", "added"]
    assert get(f"file?at={old}&path=/home/user/file").body == b"a\n"
    for route, status in {
        f"file?at={old}&path=/home/user/link": 404,
        f"file?at={old}&path=/home": 400,
        "file?path=/etc/passwd": 400,
        f"diff?{pair}&path=/no": 404,
        "diff?from=nothing": 404,
        "patch?path=..": 400,
    }.items():
        assert get(route).status == status, route
    assert api.call("GET", guest.path).json["state"] == "paused"

    for route in f"diff?from={old}", f"patch?to={old}", f"file?at={old}&path=/home/user/file":
        assert get(route, client="others").status == 404
        assert get(route, other, "others").status == 404
        assert guest.call("GET", f"{guest.path}/{route}").status == 401


@slow
def test_mcp_compares_steps(daemon):
    server = Server(daemon)
    server.run("echo a >/srv/file")
    server.run("printf 'b\\033\\n' >/srv/file")
    server.run("rm -r /srv /bin")
    assert server.call("diff", since=2, until=3) == "changed  contents  /srv/file\n"
    assert server.call("diff", since=2, until=3, patch=True).endswith("-a\n+b\\x1b\n")
    assert server.call("diff", path="/srv") == "removed  directory /srv\n"
    assert "in neither" in server.call("diff", since=2, until=3, path="/no", fails=True)
    assert "must be a step" in server.call("diff", since=9, fails=True)
    assert "needs since" in server.call("diff", until=2, fails=True)


@slow
def test_no_part_of_a_patch_that_fails_is_given_out(api, daemon, tmp_path):
    guest = api.create()
    guest.sh("mkdir a b; echo a >a/text; head -c 600K /dev/urandom >a/z; truncate -s 513M z")
    guest.sh("truncate -s 27M b/large")
    to = api.call("POST", f"{guest.path}/checkpoints").json["snapshotID"]
    start = daemon.ctl("diff", "-p", "--path", "/home", guest.id, status=1)
    assert "too large for a patch" in start.stderr and start.stdout == ""

    def patch(path):
        return api.call("GET", f"{guest.path}/patch?to={to}&path=/home/user/{path}")

    refused = patch("b")
    assert refused.status == 413 and b"over 32M" in refused.body
    run(["git", "apply"], input=patch("a").body, text=False, cwd=tmp_path)
    assert (tmp_path / "z").stat().st_size == 600 << 10
    guest.sh("rm -r b")
    refused = api.call("GET", f"{guest.path}/patch?path=/home")
    assert refused.status == 413 and b"over 512M" in refused.body


@slow
@pytest.mark.parametrize(
    "trick",
    [
        "umount -l /var/lib; mv /var/lib /x; ln -s /srv/lib /var/lib",
        "umount /data; rmdir /data; ln -s /srv/lib /data",
        "mkdir /mnt/unmoved/misc",
        "umount /var/lib/dpkg; rmdir /mnt/lib/dpkg; ln -s /srv/lib /mnt/lib/dpkg",
    ],
    ids=["varlib", "volume", "unmoved", "dpkg"],
)
def test_a_mount_point_that_has_moved_is_an_error(daemon, trick):
    daemon.ctl("volume", "create", "data")
    sandbox = daemon.create("--volume", "data:/data")
    sandbox.sh("mkdir /srv/lib; mount /dev/vdb /mnt")
    before = snapshot(sandbox, "--cold")
    sandbox.sh(f"set -e; {trick}")
    assert (
        "the mount point /"
        in daemon.ctl("diff", "--path", "/srv", sandbox, before, status=1).stderr
    )


@slow
def test_a_volume_behind_a_link_and_the_overlays_work_are_compared(daemon):
    daemon.ctl("volume", "create", "data")
    sandbox = daemon.create("--volume", "data:/data")
    sandbox.sh("set -e; umount /data; mv /data /srv/; ln -s srv/data /data; mount /dev/vdc /data")
    before = snapshot(sandbox, "--cold")
    sandbox.sh("set -e; mount /dev/vdb /mnt; touch /data/file /mnt/work/file")
    pair = (sandbox, before, snapshot(sandbox, "--cold"))
    assert diff(*pair, "--path", "/srv") == {"/srv/data/file": "added"}
    assert diff(*pair, "--path", "/.spaced-disk") == {"/.spaced-disk/work/file": "added"}


# Puts the volume's superblock, as it is now, in a transaction that awaits its replay.
JOURNAL_SUPERBLOCK = r"""dd if=/dev/vdc of=/run/first bs=4096 count=1
    printf 'jo\njw -b 0 /run/first\njc\n' | debugfs -w -f - /dev/vdc"""


def after_tampering(daemon, script):
    daemon.ctl("volume", "create", "data")
    sandbox = daemon.create("--volume", "data:/data")
    sandbox.sh("cd /data; for f in victim orphan $(seq 100); do echo honest >$f; done")
    sandbox.sh("umount /data")
    before = snapshot(sandbox, "--cold")
    sandbox.sh(
        f"""set -e
        poke() {{ printf $2 | dd of=/dev/vdc bs=1 seek=$((1024 + $1)) conv=fsync; }}
        {script}"""
    )
    return sandbox, before


@slow
def test_a_journal_cannot_disguise_another_geometry(daemon):
    """With 64 inodes in a group, the kernel no longer finds the later files."""
    pair = after_tampering(
        daemon,
        rf"""{JOURNAL_SUPERBLOCK}
        n=$(($(dumpe2fs /dev/vdc | grep -c '^Group [0-9]') * 64))
        poke 0 $(printf '\\%o' $((n % 256)) $((n / 256 % 256)) $((n / 65536)) 0)
        poke 40 '\100\0\0\0'""",
    )
    error = daemon.ctl("diff", "--path", "/data", *pair, status=None).stderr
    assert "is corrupt" in error or "cannot read /data/" in error


@slow
def test_an_orphan_that_zeroes_another_file_is_shown(daemon):
    pair = after_tampering(
        daemon,
        rf"""block=$(debugfs -R 'bmap victim 0' /dev/vdc)
        inode=$(debugfs -R 'stat orphan' /dev/vdc | sed -n 's/^Inode: \([0-9]*\).*/\1/p')
        printf '%s\n' "sif orphan block[5] $block" 'sif orphan size 1' "ssv last_orphan $inode" |
            debugfs -w -f - /dev/vdc
        {JOURNAL_SUPERBLOCK}
        poke 232 '\0\0\0\0'""",
    )
    assert diff(*pair, "--path", "/data") == {
        "/data/orphan": "contents",
        "/data/victim": "contents",
    }


@slow
def test_a_first_step_is_not_the_start_without_history(daemon):
    sandbox = daemon.create()
    sandbox.sh("touch /early")
    Server(daemon, sandbox).run("true")
    with stopped(daemon):
        rewrite_record(daemon, sandbox.id, "$.start", "", "sandboxes")
    assert "name a snapshot" in daemon.ctl("diff", sandbox, status=1).stderr


@slow
def test_a_disk_that_was_not_flushed_is_said_to_be(api, daemon):
    guest = api.create()
    hang = (
        "import ctypes, time; time.sleep(1); ctypes.CDLL(None).ptrace(16, 1, 0, 0); time.sleep(999)"
    )
    daemon.ctl("exec", "--user", "root", "--detach", guest.id, "python3", "-Sc", hang)
    wait_for(
        lambda: "did not flush" in daemon.ctl("diff", "--path", "/srv", guest.id).stderr,
        "a warning",
        timeout=120,
    )
    to = api.call("POST", f"{guest.path}/checkpoints").json["snapshotID"]
    for route in f"diff?to={to}", f"patch?to={to}", f"file?at={to}&path=/etc/group":
        refused = api.call("GET", f"{guest.path}/{route}")
        assert refused.status == 409 and b"did not flush" in refused.body
    assert api.call("GET", f"{guest.path}/diff?to={to}&path=/srv&force=true").json == []


@slow
def test_a_copy_has_the_templates_volumes(new_daemon, image_dir, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    (corpus / "file").write_text("shared")
    run([SPACEIMG, "-d", image_dir, "pack", "corpus", corpus])
    settings = {"memory": "256M", "pool": 0, "volumes": {"/srv/data": "corpus"}}
    daemon = new_daemon(image_dir=image_dir, templates={"default": settings})
    daemon.ctl("volume", "create", "own")
    sandbox = daemon.create("--volume", "own:/srv/own")
    sandbox.sh("echo own >/srv/own/file")
    daemon.ctl("cp", "--at", snapshot(sandbox, "--cold"), f"{sandbox}:/srv", tmp_path / "copy")
    assert (tmp_path / "copy/data/file").read_text() == "shared"
    assert (tmp_path / "copy/own/file").read_text() == "own\n"
    sandbox.sh("set -e; umount /srv/data; rmdir /srv/data; ln -s /opt /srv/data")
    assert "mount point /srv/data" in daemon.ctl("diff", "--path", "/opt", sandbox, status=1).stderr
