"""Snapshots are layers: they take the bytes that changed, and give them back when forgotten."""

import os
import random
import signal

import pytest

from harness import MIB, wait_for
from snapshot_tools import (
    branch,
    change,
    checksums,
    clear,
    folder,
    mark,
    marked,
    rewrite_record,
    snapshot,
    snapshots,
    start_keeper,
    stopped,
    stored,
    stored_bytes,
)
from volume import state_on

DEPTH_WANTED = 32
BIG = 24 * MIB


@pytest.fixture(scope="module")
def module_volume(module_daemon):
    daemon = module_daemon(start=False, templates={"default": {"memory": "192M", "pool": 0}})
    with state_on(daemon, "ext4") as volume:
        daemon.start()
        yield volume


@pytest.fixture
def daemon(module_volume, borrow):
    yield borrow(module_volume.daemon, may_restart=True)
    clear(module_volume.daemon)
    wait_for(lambda: not stored(module_volume.daemon), "every layer to go")


def fill(sandbox, word):
    """Past the guest's cache, so that its memory does not change too."""
    options = f"bs=1M count={BIG // MIB} iflag=fullblock oflag=direct conv=notrunc,fsync"
    sandbox.sh(f"yes {word} | dd of=/big {options} status=none")


def filled_with(sandbox):
    return sandbox.sh("dd if=/big bs=1M skip=7 count=1 iflag=direct status=none | sort -u")


def top_bytes(sandbox):
    return (
        sandbox.daemon.state_dir / f"cells/{sandbox.show()['cell']}/disk"
    ).stat().st_blocks * 512


def test_bytes_follow_what_changed_and_return_when_forgotten(daemon):
    fill(sandbox := daemon.create(), "one")
    first = snapshot(sandbox)
    wait_for(lambda: top_bytes(sandbox) < MIB, "the drive to let go of what the layer has")
    mark(sandbox, "second")
    second = snapshot(sandbox)
    sizes = {name: row["size"] for name, row in snapshots(daemon).items()}
    assert sizes[first] > BIG and 0 < sizes[second] < BIG / 4
    assert abs(sum(sizes.values()) - stored_bytes(daemon)) < MIB

    (twin,) = branch(sandbox, 1)
    assert (filled_with(twin), marked(twin)) == ("one", "second")
    assert daemon.status()["used"]["disk"] < sizes[first] + BIG / 2
    twin.destroy()

    # The second now answers for what it has from the first.
    fill(sandbox, "two")
    third = snapshot(sandbox)
    daemon.ctl("forget", first)
    assert snapshots(daemon)[second]["size"] > BIG
    before = stored_bytes(daemon)
    daemon.ctl("forget", second)
    wait_for(lambda: stored_bytes(daemon) < before - BIG, "the overwritten file's space")
    wait_for(lambda: daemon.status()["used"]["disk"] < before - BIG + MIB, "it to be uncounted")
    assert (filled_with(sandbox), marked(sandbox)) == ("two", "second")
    daemon.ctl("rollback", sandbox, third)
    assert (filled_with(sandbox), marked(sandbox)) == ("two", "second")


@pytest.mark.once
def test_each_snapshot_of_one_vm_has_what_changed_since_the_last(daemon):
    start_keeper(sandbox := daemon.create(), 2)
    snapshot(sandbox)
    change(sandbox, "second")
    sandbox.exec("true", flags=["--rewind"])
    written = change(sandbox, "third")
    third = snapshot(sandbox)
    assert checksums(daemon.create("--from", third)) == written


def zero_the_middle(path):
    with path.open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), bytes(MIB), path.stat().st_size // 2)


@pytest.mark.once
def test_a_damaged_layer_is_named_and_never_read(daemon):
    fill(sandbox := daemon.create(), "one")
    lower = snapshot(sandbox)
    upper = snapshot(sandbox, "--name", "upper")
    wait_for(lambda: top_bytes(sandbox) < MIB, "the drive to rest on the layers")
    zero_the_middle(folder(daemon, lower) / "disk")

    done = sandbox.exec("dd", "if=/big", "of=/dev/null", "bs=1M", "iflag=direct", status=1)
    assert "Input/output error" in done.stderr and filled_with(sandbox) == "one"
    wait_for(lambda: f"disk of layer {lower}" in daemon.log(), "the drive's report")
    assert f"layer {lower}" in daemon.ctl("snapshot", sandbox, status=1).stderr
    error = daemon.ctl("create", "--cold", "--from", upper, status=1).stderr
    assert f"snapshot upper is damaged: disk of layer {lower}" in error

    # What is left of the disk can still be had.
    daemon.ctl("restart", sandbox)
    assert filled_with(sandbox) == "one"


@pytest.mark.slow
def test_a_guest_ends_rather_than_read_damaged_memory(daemon):
    (sandbox := daemon.create()).sh(f"yes | head -c {2 * BIG} >/dev/shm/held")
    taken = snapshot(sandbox)
    daemon.ctl("rollback", sandbox, taken)
    with (folder(daemon, taken) / "memory").open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        file.write(bytes(size))
    sandbox.exec("md5sum", "/dev/shm/held", status=125)
    assert f"snapshot {taken} is damaged: memory" in sandbox.wait_state("failed")["reason"]


@pytest.mark.parametrize(
    "end", ["power", *(pytest.param(end, marks=pytest.mark.slow) for end in ("drive", "pager"))]
)
@pytest.mark.once
def test_a_disk_is_kept_over_the_layer_that_its_drive_had_come_to(module_volume, daemon, end):
    mark(sandbox := daemon.create(), "first")
    daemon.ctl("rollback", sandbox, snapshot(sandbox))
    fill(sandbox, "one")
    sandbox.exec("true", flags=["--rewind"])
    wait_for(lambda: top_bytes(sandbox) < MIB, "the checkpoint's layer to be the only copy")
    daemon.stop(signal.SIGKILL)
    assert filled_with(daemon.start() and sandbox) == "one"
    mark(sandbox, "last")
    if end == "power":
        module_volume.cut_power()
        daemon.start()
    else:
        daemon.kill(sandbox.process(end))
    sandbox.wait_state("failed")
    daemon.ctl("resume", sandbox)
    assert (filled_with(sandbox), sandbox.sh("cat /mark")) == ("one", "last")


def depth(sandbox):
    files = sandbox.process("drive").descriptors().values()
    return sum("disk.index" in name for name in files)


@pytest.mark.slow
def test_a_long_history_stays_shallow_and_can_be_forgotten_in_any_order(daemon):
    start_keeper(sandbox := daemon.create(), 4)
    rng, expected = random.Random(1), {}
    for n in range(2 * DEPTH_WANTED + 8):
        written = change(sandbox, n)
        if n % 4:
            sandbox.exec("true", flags=["--rewind"])
        else:
            expected[snapshot(sandbox)] = written
        if n % 29 == 28:
            daemon.ctl("rollback", sandbox, rng.choice(list(expected)))
    daemon.settle()
    assert depth(sandbox) <= DEPTH_WANTED
    assert stored(daemon) - expected.keys(), "some are merged, or beneath others"
    for n, taken in enumerate(rng.sample(list(expected), len(expected))):
        if n == len(expected) // 2:
            with stopped(daemon):
                pass
        copy = daemon.create("--from", taken)
        daemon.ctl("forget", taken)
        assert checksums(copy) == expected[taken]
        copy.destroy()


@pytest.mark.slow
def test_a_disk_stays_shallow_however_often_it_is_booted(daemon):
    sandbox = daemon.create()
    for _ in range(DEPTH_WANTED - 3):
        sandbox.sh("echo >>/count; sync /count", flags=["--rewind"])
    for _ in range(4):
        sandbox.sh("echo >>/count")
        daemon.ctl("restart", sandbox)
    assert sandbox.sh("wc -l </count") == str(DEPTH_WANTED + 1) and depth(sandbox) < DEPTH_WANTED

    # A VM that was booted saves its memory whole once, and then what changes.
    mark(sandbox, "booted")
    first = daemon.json("snapshot", sandbox)
    mark(sandbox, "again")
    assert daemon.json("snapshot", sandbox)["size"] < first["size"] / 4
    daemon.ctl("rollback", sandbox)
    assert marked(sandbox) == "again"


@pytest.mark.slow
def test_damage_that_a_merge_meets_is_named_and_fails_the_snapshot(daemon):
    sandbox = daemon.create()
    sandbox.sh("yes once | dd of=/unread bs=64k count=1 iflag=fullblock oflag=direct status=none")
    layer = snapshot(sandbox)
    wait_for(lambda: top_bytes(sandbox) == 0, "the drive to rest on the layer")
    disk = folder(daemon, layer) / "disk"
    disk.write_bytes(disk.read_bytes().replace(b"once\n", b"ONCE\n"))
    for _ in range(DEPTH_WANTED - 2):
        sandbox.exec("true", flags=["--rewind"])

    # A merge takes in the layers that are smaller than the highest.
    fill(sandbox, "one")
    error = daemon.ctl("snapshot", sandbox, status=1).stderr
    assert f"is damaged: disk of layer {layer}" in error and sandbox.works()


@pytest.mark.slow
def test_adopted_drives_do_not_use_up_the_descriptors(daemon, monkeypatch):
    mark(source := daemon.create(), "deep")
    for _ in range(DEPTH_WANTED - 4):
        source.exec("true", flags=["--rewind"])
    copies = branch(source, 7)
    daemon.stop(signal.SIGKILL)

    # Enough for what the cells hold all the time, and for a few stacks more.
    with monkeypatch.context() as patch:
        patch.setattr(daemon, "launcher", ["prlimit", "--nofile=320"])
        daemon.start()
    for copy in copies:
        copy.exec("true", flags=["--rewind"])
        assert marked(copy) == "deep"
    assert "Too many open files" not in daemon.log()
    daemon.destroy_sandboxes()
    with stopped(daemon):
        pass


@pytest.mark.slow
def test_a_drive_that_never_answers_fails_the_snapshot(daemon):
    mark(sandbox := daemon.create(), "kept")
    drive = sandbox.process("drive")
    daemon.stop(signal.SIGKILL)
    os.kill(drive.pid, signal.SIGSTOP)
    daemon.start(wait=False)
    assert "did not answer" in daemon.ctl("snapshot", sandbox, status=1).stderr
    os.kill(drive.pid, signal.SIGCONT)
    assert marked(daemon.create("--from", snapshot(sandbox))) == "kept"


@pytest.mark.slow
def test_a_cell_has_the_memory_to_index_all_of_its_disk(new_daemon):
    """Or a snapshot would get its VM killed.  The saver may hold two copies of the sums."""
    daemon = new_daemon(templates={"default": {"memory": "192M", "disk": "200G", "pool": 0}})
    shown = daemon.create().show()
    names = "memory.max", "memory.limit_in_bytes"
    files = (top / str(shown["cell"]) / name for top in daemon.cgroups() for name in names)
    limit = int(next(file for file in files if file.exists()).read_text())
    assert limit > shown["memory"] + 2 * 8 * shown["disk"] // 4096


@pytest.mark.slow
def test_a_layer_whose_record_is_damaged_costs_no_other_its_files(daemon):
    mark(sandbox := daemon.create(), "kept")
    lowest, middle = snapshot(sandbox), snapshot(sandbox)
    snapshot(sandbox, "--name", "upper")
    sandbox.destroy()
    with stopped(daemon):
        rewrite_record(daemon, middle, "$.base", "0fffffffffff", "layers")
    assert f"layer {middle}" in daemon.ctl("create", "--from", "upper", status=1).stderr
    with stopped(daemon):
        rewrite_record(daemon, middle, "$.base", lowest, "layers")
    assert marked(daemon.create("--from", "upper")) == "kept"
