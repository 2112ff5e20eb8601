"""Writable volumes, which outlive sandboxes."""

import contextlib
import os
import shutil
import signal

import pytest

from harness import DEADLINE, GIB, MIB, SPACEIMG, as_user, run, wait_for
from snapshot_tools import (
    PANIC,
    branch,
    clear,
    folder,
    rewrite_record,
    snapshot,
    snapshots,
    stopped,
    stored,
)
from volume import state_on

slow = pytest.mark.slow

PLAIN, ONE, TWO = (as_user(60000 + n, 61000 + n) for n in (1, 2, 3))
CLIENTS = {
    "plain": {"unix_group": 61001, "templates": ["default"]},
    "one": {"unix_group": 61002, "templates": ["default"], "volumes": "1G"},
    "two": {"unix_group": 61003, "templates": ["default"], "volumes": "1G"},
}

# It is not durable, which its volumes must be all the same.
TEMPLATE = {"memory": "192M", "disk": "256M", "pool": 0, "durable": False}
TEMPLATES = {"default": TEMPLATE | {"setup": ["echo set up >/made"]}}
LINK_DOWN = """import fcntl, socket
fcntl.ioctl(socket.socket(), 0x8914, b"eth0".ljust(40, bytes(1)))"""
DATA, READ = ("--volume", "data:/data"), ("--volume", "data:/data:ro")


@pytest.fixture(scope="module")
def module_host(module_daemon):
    daemon = module_daemon(start=False, templates=TEMPLATES, clients=CLIENTS)
    with state_on(daemon, "ext4") as host:
        daemon.start()
        yield host


@pytest.fixture
def host(module_host, borrow):
    """Has a blank volume, data.  No layer may be left once the volumes have gone."""
    daemon = borrow(module_host.daemon, may_restart=True)
    daemon.ctl("volume", "create", "data", "--size", "512M")
    yield module_host
    clear(daemon)
    daemon.ctl("volume", "rm", *(volume["id"] for volume in daemon.json("volume", "list")))
    wait_for(lambda: not stored(daemon), "every layer to go")


@pytest.fixture
def daemon(host):
    return host.daemon


def write(sandbox, text):
    """It stays in the guest's cache."""
    sandbox.sh(f"echo {text} >/data/file")


def flush(sandbox, text):
    sandbox.sh(f"echo {text} | dd of=/data/file conv=fsync status=none")


def read(sandbox):
    """As the drive has it."""
    return sandbox.sh("dd if=/data/file iflag=direct bs=4096 status=none")


def holds(daemon):
    return daemon.ctl("run", *READ, "--", "cat", "/data/file").stdout.strip()


def listed(daemon, **who):
    return {volume["name"]: volume for volume in daemon.json("volume", "list", **who)}


def test_volumes_are_made_listed_and_removed(shared_daemon):
    daemon = shared_daemon
    assert daemon.ctl("volume", "create", "kept").stdout == "kept\n"
    small = daemon.json("volume", "create", "--size", "20M", "small")
    assert listed(daemon)["small"] == small and listed(daemon)["kept"]["size"] == 10 * GIB
    assert (small["size"], small["disk_used"], small["writer"]) == (20 * MIB, 0, None)
    assert daemon.ctl("volume", "list", "-q").stdout == "kept\nsmall\n"
    assert daemon.ctl("volume", "list").stdout.split("\n")[2].split()[:2] == [small["id"], "small"]
    for words, *line in (
        ("exists already", "volume", "create", "kept"),
        ("give a unit", "volume", "create", "--size", "20", "tiny"),
        ("no such volume", "volume", "rm", "absent"),
        ("no such volume", "create", "-v", "absent:/data"),
        ("given twice", "create", "-v", "kept:/a", "-v", "kept:/b:ro"),
        ("two volumes are to be at /a/b", "create", "-v", "kept:/a/b", "-v", "small://a//b/"),
        *(
            ("NAME:/PATH", "create", "-v", spec)
            for spec in ("kept", "kept:a", "kept://", "kept:/a/..", "kept:/a:z", "kept:/proc/a")
        ),
    ):
        assert words in daemon.ctl(*line, status=1).stderr
    assert [v["name"] for v in daemon.json("volume", "rm", "kept", small["id"])] == [
        "kept",
        "small",
    ]
    assert listed(daemon) == {}
    events = [(e["event"], e["size"]) for e in daemon.audit() if e.get("volume") == small["id"]]
    assert events == [("volume-create", 20 * MIB), ("volume-remove", 20 * MIB)]


@slow
def test_a_volume_is_handed_from_one_sandbox_to_the_next(daemon):
    first = daemon.create(*DATA, "--user", "1234")
    assert first.sh("cat /made; ls -A /data; stat -c %u /data") == "set up\n1234"
    first.sh("mkdir /data/other", flags=["-u", "nobody"])
    digest = first.sh("head -c 8M /dev/urandom | tee /data/large | md5sum")
    shown = {"name": "data", "path": "/data", "read_only": False, "copy": False}
    assert first.show()["volumes"] == [shown] == daemon.audit(first)[0]["volumes"]
    assert "data:/data\n" in daemon.ctl("show", first).stdout
    assert listed(daemon)["data"]["writer"] == first.id
    saved = snapshot(first)
    write(first, "undone")
    daemon.ctl("rollback", first, saved)
    first.sh("test ! -e /data/file")
    write(first, "first")
    first.destroy()
    assert listed(daemon)["data"]["writer"] is None
    assert 8 * MIB < listed(daemon)["data"]["disk_used"] < 32 * MIB

    script = "md5sum </else/where/large; echo second >>/else/where/file"
    assert daemon.ctl("run", "-v", "data:/else/where", "sh", "-c", script).stdout.strip() == digest
    assert daemon.ctl("run", *DATA, "cat", "/data/file").stdout == "first\nsecond\n"


@slow
def test_an_expiry_and_a_paused_guest_flush_and_a_dead_one_is_no_obstacle(daemon):
    write(sandbox := daemon.create(*DATA), "expired")
    daemon.ctl("set", "--ttl", "1ms", sandbox)
    sandbox.wait_state("ended")

    sandbox = daemon.create(*DATA)
    assert read(sandbox) == "expired"
    flush(sandbox, "panicked")
    sandbox.exec("sh", "-c", PANIC, status=None)
    sandbox.wait_state("failed")
    assert "(failed)" in daemon.ctl("create", *DATA, status=1).stderr
    sandbox.destroy()

    sandbox = daemon.create(*DATA)
    assert read(sandbox) == "panicked"
    write(sandbox, "paused")
    daemon.ctl("pause", sandbox)
    sandbox.destroy()
    assert holds(daemon) == "paused"


@slow
def test_there_is_one_writer_even_while_it_is_saved(daemon):
    write(writer := daemon.create(*DATA, "--name", "writer"), "saved")
    for state in "running", "saved":
        assert f"sandbox writer ({state})" in daemon.ctl("create", *DATA, status=1).stderr
        assert "in use by sandbox writer" in daemon.ctl("volume", "rm", "data", status=1).stderr
        daemon.ctl("pause", "--disk", writer)
    assert holds(daemon) == "saved"
    writer.destroy()

    racers = [daemon.spawn("create", *DATA) for _ in range(3)]
    assert sorted(racer.wait(DEADLINE) for racer in racers) == [0, 1, 1]
    assert holds(daemon) == "saved"


@slow
def test_readers_keep_what_they_found_and_change_nothing(daemon):
    early = daemon.create(*READ)
    write(writer := daemon.create(*DATA), "old")
    reader = daemon.create(*READ)
    write(writer, "new")
    writer.destroy()
    assert (early.sh("ls -A /data"), read(reader)) == ("", "old")
    assert "in use by" in daemon.ctl("volume", "rm", "data", status=1).stderr

    reader.sh("! touch /data/file && ! mount -o remount,rw /data")
    reader.sh("blockdev --setrw /dev/vdc && mount -o remount,rw /data")
    flush(reader, "forced")
    reader.destroy()
    assert holds(daemon) == "new"


@slow
def test_a_volume_goes_back_with_its_writer_but_not_over_another(daemon):
    first = daemon.create(*DATA)
    write(first, "one")
    snapshot(first, "--name", "early")
    write(first, "two")
    late = snapshot(first)
    first.exec("sh", "-c", "echo three >/data/file; sync; false", flags=["--rewind"], status=1)
    assert read(first) == "two"
    for options in [], ["--cold"]:
        for name, text in (late, "two"), ("early", "one"):
            daemon.ctl("rollback", *options, first, name)
            assert read(first) == text
    first.destroy()

    second = daemon.create(*DATA)
    assert read(second) == "one"
    write(second, "second")
    for target in "early", snapshot(daemon.create()):
        assert "it writes volume data" in daemon.ctl("rollback", second, target, status=1).stderr
    assert read(second) == "second"
    second.destroy()

    copy = daemon.create("--from", "early")
    assert read(copy) == "one" and copy.show()["volumes"][0]["copy"]
    write(copy, "copied")
    copy.destroy()
    assert read(daemon.create("--from", "early", *DATA)) == "second"


@slow
def test_a_command_that_was_to_be_rewound_leaves_nothing_in_the_volume(daemon):
    write(sandbox := daemon.create(*DATA), "before")
    script = "echo during >/data/file; sync; echo written; sleep 1000"
    assert sandbox.spawn(script, flags=["--rewind"]).stdout.readline() == b"written\n"
    sandbox.destroy()
    assert holds(daemon) == "before"


@slow
def test_a_branch_has_a_private_copy(daemon):
    write(source := daemon.create(*DATA), "shared")
    left, right = branch(source, 2)
    assert "(a private copy)" in daemon.ctl("show", left).stdout
    assert [read(each) for each in (source, left, right)] == ["shared"] * 3
    for each in source, left, right:
        flush(each, each.id)
    assert [read(each) for each in (source, left, right)] == [source.id, left.id, right.id]
    source.destroy()
    left.destroy()
    assert holds(daemon) == source.id

    daemon.ctl("volume", "rm", "data")
    daemon.ctl("volume", "create", "data", "--size", "8192G")
    size = daemon.ctl("run", *DATA, "stat", "-fc", "%b", "/data").stdout
    assert int(size) * 4096 > 7800 * GIB
    daemon.ctl("restart", right)
    assert read(right) == right.id


@slow
def test_volumes_go_through_a_restart_a_resize_and_a_stop(daemon):
    daemon.ctl("volume", "create", "inner", "--size", "16M")
    sandbox = daemon.create("-v", "inner:/data/inner", *DATA)
    sandbox.sh("echo within >/data/inner/file")
    write(sandbox, "restarted")
    daemon.ctl("set", "--disk", "300M", sandbox)
    daemon.ctl("restart", sandbox)
    assert read(sandbox) == "restarted"
    write(sandbox, "stopped")
    with stopped(daemon):
        pass
    sandbox.wait_state("running")
    assert read(sandbox) == "stopped" and listed(daemon)["data"]["writer"] == sandbox.id
    sandbox.destroy()

    script = "cat /inner/file; echo tied >/inner/file; echo written; sleep 1000"
    client = daemon.spawn("run", "-v", "inner:/inner", "sh", "-c", script, text=True)
    assert [client.stdout.readline() for _ in range(2)] == ["within\n", "written\n"]
    with stopped(daemon):
        pass
    assert daemon.ctl("run", "-v", "inner:/inner", "cat", "/inner/file").stdout == "tied\n"
    assert holds(daemon) == "stopped"


@slow
@pytest.mark.parametrize("end", ["daemon", "kill", "power"])
def test_a_volume_keeps_what_was_flushed(host, daemon, end):
    def strike():
        if end == "power":
            host.cut_power()
        else:
            daemon.stop(signal.SIGKILL)
        if end == "kill":
            wait_for(daemon.end_cells, "the VMs to end")
        daemon.start()

    strike()
    flush(sandbox := daemon.create(*DATA), "blank")
    strike()
    daemon.ctl("resume", sandbox)
    assert read(sandbox) == "blank"
    snapshot(sandbox)
    flush(sandbox, "layered")
    strike()
    sandbox.destroy()
    strike()

    script = "cat /data/file; echo tied >/data/file; sync; echo flushed; sleep 1000"
    client = daemon.spawn("run", *DATA, "sh", "-c", script, text=True)
    assert [client.stdout.readline() for _ in range(2)] == ["layered\n", "flushed\n"]
    strike()
    assert holds(daemon) == "tied"


@slow
def test_a_crash_between_the_renames_of_a_salvage_loses_nothing(daemon):
    flush(sandbox := daemon.create(*DATA), "moved")
    cell = daemon.state_dir / f"cells/{sandbox.show()['cell']}"
    daemon.stop(signal.SIGKILL)
    wait_for(daemon.end_cells, "the VMs to end")

    # What vmmd does first, under the id that it would be told.
    serial = int.from_bytes((cell / "serial").read_bytes(), "little")
    layer = ((1 + (serial & 0xFFFFF) % 9) << 44 | serial >> 20) ^ 1
    engine = folder(daemon).stat().st_uid
    for name in "disk.sock", "disk.pid":
        (cell / "attached0" / name).unlink()
    for name in "disk", "disk.marks", "":
        os.chown(cell / "attached0" / name, engine, engine)
    (cell / "attached0").rename(folder(daemon, f"{layer:012x}"))
    daemon.start()
    sandbox.destroy()
    assert holds(daemon) == "moved"


@slow
def test_a_writer_whose_disk_was_lost_leaves_only_a_state_of_its_own(daemon):
    def lose(sandbox):
        cell = daemon.state_dir / f"cells/{sandbox.show()['cell']}"
        daemon.stop(signal.SIGKILL)
        wait_for(daemon.end_cells, "the VMs to end")
        shutil.rmtree(cell)
        daemon.start()
        sandbox.destroy()

    write(first := daemon.create(*DATA), "older")
    snapshot(first, "--name", "older")
    write(first, "newer")
    snapshot(first)
    lose(first)
    lose(daemon.create("--from", "older", *DATA))
    assert holds(daemon) == "newer"


@slow
def test_a_volume_does_not_go_with_its_writers_own_disk(daemon):
    flush(first := daemon.create(*DATA), "earlier")
    first.destroy()
    flush(writer := daemon.create(*DATA), "flushed")
    cell = daemon.state_dir / f"cells/{writer.show()['cell']}"
    daemon.stop(signal.SIGKILL)
    wait_for(daemon.end_cells, "the VMs to end")
    (cell / "disk").unlink()
    daemon.start()
    writer.wait_state("failed")
    assert "is damaged" in daemon.ctl("resume", writer, status=1).stderr
    assert holds(daemon) == "flushed"
    writer.destroy()
    assert holds(daemon) == "flushed"


@slow
def test_a_destroy_says_when_the_guest_did_not_flush(daemon):
    flush(sandbox := daemon.create(*DATA), "flushed")
    sandbox.exec("python3", "-c", LINK_DOWN, flags=["--timeout", "10s"], status=None)
    assert "did not flush" in daemon.ctl("destroy", sandbox, status=1).stderr
    assert sandbox.show()["state"] == "ended" and "did not flush" in sandbox.show()["reason"]


@slow
def test_the_supervisor_keeps_what_a_dead_writer_had_flushed(new_daemon):
    supervised = TEMPLATE | {"supervise": {"checkpoint": "1h", "interval": "1s"}}
    daemon = new_daemon(templates={"default": supervised})
    daemon.ctl("volume", "create", "data")
    sandbox = daemon.create(*DATA)
    wait_for(lambda: daemon.json("snapshots", sandbox), "its first checkpoint")
    flush(sandbox, "flushed")
    daemon.kill(sandbox.process("vmm"))
    wait_for(sandbox.works, "the supervisor to revive it")
    assert read(sandbox) == "flushed"


@slow
def test_a_snapshots_copies_do_not_add_up_past_the_grant(daemon):
    daemon.ctl("volume", "create", "data", "--size", "600M", **ONE)
    sandbox = daemon.create(*DATA, **ONE)
    daemon.ctl("snapshot", "--name", "kept", sandbox, **ONE)
    sandbox.destroy()
    daemon.ctl("volume", "rm", "data", **ONE)
    daemon.ctl("volume", "create", "data", "--size", "600M", **ONE)
    refusal = daemon.ctl("create", "--from", "kept", "-v", "data:/more", status=1, **ONE).stderr
    assert "granted volumes of 1G in all" in refusal


@slow
def test_a_long_history_is_merged_and_trimmed(daemon):
    sandbox = daemon.create(*DATA)
    for n in range(70):
        script = f"dd if=/dev/urandom of=/data/large bs=1M count=1 conv=notrunc; echo {n} >>/data/n"
        sandbox.exec("sh", "-c", script, flags=["--rewind"])
    sandbox.destroy()
    assert daemon.ctl("run", *DATA, "cat", "/data/n").stdout.split() == list(map(str, range(70)))
    wait_for(lambda: listed(daemon)["data"]["disk_used"] < 30 * MIB, "old blocks to be freed")


@slow
def test_damage_is_reported_and_never_formatted_over(daemon):
    sandbox = daemon.create(*DATA)
    sandbox.sh("umount /data; printf 'not ext4' | dd of=/dev/vdc bs=4096 conv=sync,fsync")
    sandbox.destroy()
    assert "cannot mount a volume" in daemon.ctl("create", *DATA, status=1).stderr

    volume, layers = listed(daemon)["data"], stored(daemon)
    with stopped(daemon):
        rewrite_record(daemon, f"volume-{volume['id']}", "$.size", 0, table="facts")
    assert listed(daemon) == {} and snapshots(daemon) == {}
    with stopped(daemon):
        rewrite_record(daemon, f"volume-{volume['id']}", "$.size", volume["size"], table="facts")
    (layer,) = layers & stored(daemon)
    (folder(daemon, layer) / "disk").unlink()
    assert "data: a volume is damaged" in daemon.ctl("create", *DATA, status=1).stderr


@slow
def test_volumes_are_granted_and_private(daemon):
    for line in ["volume", "create", "mine"], ["create", *DATA]:
        assert "not granted volumes" in daemon.ctl(*line, status=1, **PLAIN).stderr
    daemon.ctl("volume", "create", "data", "--size", "600M", **ONE)
    refusal = daemon.ctl("volume", "create", "more", "--size", "600M", status=1, **ONE).stderr
    assert "granted volumes of 1G in all" in refusal
    assert daemon.audit()[-1]["event"] == "refuse"
    assert daemon.json("volume", "create", "rest", **ONE)["size"] == 424 * MIB
    assert "no room" in daemon.ctl("volume", "create", "more", status=1, **ONE).stderr

    daemon.ctl("run", *DATA, "touch", "/data/secret", **ONE)
    theirs = listed(daemon, **ONE)["data"]["id"]
    assert listed(daemon, **TWO) == {}
    for word in "data", theirs:
        for line in ["volume", "rm", word], ["create", "-v", f"{word}:/data:ro"]:
            assert "no such volume" in daemon.ctl(*line, status=1, **TWO).stderr
    daemon.ctl("volume", "create", "data", **TWO)
    assert daemon.ctl("run", *DATA, "ls", "-A", "/data", **TWO).stdout == ""
    assert [v["client"] for v in daemon.json("volume", "list")] == ["root", "one", "one", "two"]


@slow
def test_what_a_volume_holds_counts_against_limits_disk(daemon):
    daemon.ctl("run", *DATA, "sh", "-c", "head -c 40M /dev/urandom >/data/large")
    with contextlib.ExitStack() as stack:
        stack.callback(daemon.reload, limits={})
        daemon.reload(limits={"disk": "32M"})
        assert listed(daemon)["data"]["disk_used"] > 40 * MIB
        assert "limits.disk" in daemon.ctl("create", status=1).stderr
        daemon.ctl("volume", "rm", "data")
        daemon.ctl("volume", "create", "data")
        assert daemon.create().works()


@slow
def test_eight_volumes_with_the_templates_own(new_daemon, image_dir, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/file").write_text("shared\n")
    run([SPACEIMG, "-d", image_dir, "pack", "corpus", tmp_path / "corpus"])
    template = TEMPLATE | {"volumes": {"/srv/corpus": "corpus"}}
    daemon = new_daemon(image_dir=image_dir, templates={"default": template})
    given = [f"--volume=v{n}:/v/{n}" for n in range(8)]
    for n in range(8):
        daemon.ctl("volume", "create", f"v{n}", "--size", "16M")
    assert "8 volumes at most" in daemon.ctl("create", *given, status=1).stderr
    assert "would hide" in daemon.ctl("create", "-v", "v0:/srv", status=1).stderr
    assert daemon.create().sh("ls /dev/vd*").split() == ["/dev/vda", "/dev/vdb", "/dev/vdc"]

    sandbox = daemon.create(*given[:7])
    sandbox.sh("for n in 0 1 2 3 4 5 6; do echo $n >/v/$n/file; done")
    daemon.ctl("rollback", sandbox, snapshot(sandbox))
    assert sandbox.sh("cat /srv/corpus/file /v/*/file").split() == ["shared", *"0123456"]
    sandbox.destroy()
    assert daemon.ctl("run", given[6], given[2], "sh", "-c", "cat /v/*/file").stdout == "2\n6\n"
