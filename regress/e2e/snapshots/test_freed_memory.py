"""Memory that a guest frees goes back to the host, and stays out of its snapshots."""

import hashlib

import pytest

from harness import DRIVER, MIB, VMM, wait_for
from snapshot_tools import (
    branch,
    change,
    checksums,
    clear,
    folder,
    snapshot,
    snapshots,
    start_keeper,
    stored_bytes,
)

BIG = 80 * MIB
DEPTH_WANTED = 32


@pytest.fixture
def daemon(daemon):
    yield daemon
    clear(daemon)


def held(sandbox):
    """A booted QEMU's memory is shared memory."""
    return sandbox.process("vmm").memory("Anonymous", "Pss_Shmem")


def fill(sandbox, word):
    sandbox.sh(f"yes {word} | dd of=/dev/shm/big bs=1M count={BIG // MIB} iflag=fullblock")


def holds(sandbox, word):
    return sandbox.sh(f"yes {word} | cmp -n {BIG} - /dev/shm/big && echo same") == "same"


def free(sandbox):
    full = held(sandbox)
    sandbox.sh("rm /dev/shm/big")
    wait_for(lambda: held(sandbox) < full - BIG * 0.6, "the memory to return")


def size_of_a_snapshot(sandbox):
    taken = snapshot(sandbox)
    return snapshots(sandbox.daemon)[taken]["size"]


def digest(daemon, layer):
    with (folder(daemon, layer) / "memory").open("rb") as file:
        return hashlib.file_digest(file, "sha1").digest()


def template_of(daemon):
    return next(t["snapshot"] for t in daemon.status()["templates"] if t["name"] == "default")


@pytest.mark.once
def test_it_returns_and_the_templates_file_is_unchanged(daemon, sandbox):
    before = digest(daemon, template_of(daemon))
    fill(sandbox, "one")
    free(sandbox)
    assert size_of_a_snapshot(sandbox) < BIG * 0.6
    assert digest(daemon, template_of(daemon)) == before
    assert "warning" not in daemon.ctl("console", sandbox).stdout


@pytest.mark.sanitized
@pytest.mark.skipif(DRIVER == "firecracker", reason="it does not tell which pages it gave back")
@pytest.mark.parametrize("start", ["restored", pytest.param("booted", marks=pytest.mark.slow)])
def test_a_later_snapshot_does_not_keep_it_in_an_earlier_one(daemon, sandbox, start):
    if start == "booted":
        daemon.ctl("restart", sandbox)
    sandbox.sh("echo kept >/dev/shm/small")
    fill(sandbox, "one")
    full = snapshot(sandbox)
    free(sandbox)
    assert size_of_a_snapshot(sandbox) < BIG / 4
    before = stored_bytes(daemon)
    daemon.ctl("forget", full)
    wait_for(lambda: stored_bytes(daemon) < before - BIG / 2, "the freed pages' space")
    daemon.ctl("rollback", sandbox)
    assert sandbox.sh("cat /dev/shm/small") == "kept"


@pytest.mark.slow
@pytest.mark.parametrize("start", ["template", "paged", "booted"])
def test_pages_that_are_used_again_are_saved_again(daemon, sandbox, start):
    if start == "booted":
        daemon.ctl("restart", sandbox)
    start_keeper(sandbox, 4)
    fill(sandbox, "one")
    lowest = snapshot(sandbox)
    before = digest(daemon, lowest)
    if start == "paged":
        daemon.ctl("rollback", sandbox)
        assert sandbox.process("pager").alive()

    # The same bytes again, so that a page may equal the mapped file or a layer.
    expected = {}
    for n, word in enumerate(["two", "two", "one"]):
        fill(sandbox, "scratch")
        free(sandbox)
        assert size_of_a_snapshot(sandbox) < BIG * 0.6
        fill(sandbox, word)
        sums = change(sandbox, n)
        expected[snapshot(sandbox)] = word, sums
    (twin,) = branch(sandbox, 1)
    free(sandbox)
    assert holds(twin, "one") and checksums(twin) == checksums(sandbox) == sums
    for taken, (word, sums) in expected.items():
        daemon.ctl("rollback", sandbox, taken)
        assert holds(sandbox, word) and checksums(sandbox) == sums
    daemon.ctl("rollback", sandbox, lowest)
    assert holds(sandbox, "one") and digest(daemon, lowest) == before


@pytest.mark.slow
def test_inherited_pages_in_a_merged_layer_are_not_taken_for_freed_ones(daemon, sandbox):
    sandbox.sh("yes kept | head -c 1M >/dev/shm/small")
    daemon.ctl("rollback", sandbox, snapshot(sandbox))

    # Layers as large as that snapshot's are merged with it.
    for n in range(DEPTH_WANTED + 2):
        sandbox.sh(f"yes {n} | head -c 4M >/dev/shm/big", flags=["--rewind"])
    daemon.ctl("rollback", sandbox, snapshot(sandbox))
    assert sandbox.sh("uniq -c /dev/shm/small").split() == [str(MIB // 5), "kept", "1", "k"]


@pytest.mark.slow
def test_a_kernel_that_relies_on_its_free_pages_keeps_them(sandbox, new_daemon):
    reports = "Free page reporting enabled"
    assert reports in sandbox.sh("dmesg")
    options = f"{VMM.get('kernel_options', '')} init_on_free=1"
    log = new_daemon(vmm=VMM | {"kernel_options": options}).create().sh("dmesg")
    assert "heap free:on" in log and reports not in log
