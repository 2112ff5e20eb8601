"""Templates: their setup, volumes, snapshots and pools."""

import shutil

import pytest

from harness import IMAGES, MIB, SPACEIMG, run, wait_for

pytestmark = pytest.mark.sanitized

# Tells one build of a template from the next.
STAMP = "cat /proc/sys/kernel/random/uuid >/stamp"


def template(daemon, name="default"):
    return next(row for row in daemon.status()["templates"] if row["name"] == name)


def stamp(daemon):
    return daemon.ctl("run", "--", "cat", "/stamp").stdout


def snapshots(daemon):
    return {path.name for path in (daemon.state_dir / "engine/snapshots").iterdir()}


def pack(image_dir, folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "file").write_text(text)
    run([SPACEIMG, "-d", image_dir, "pack", "corpus", folder])


def test_setup_env_volumes_and_sizes(new_daemon, image_dir, tmp_path):
    pack(image_dir, tmp_path / "corpus", "shared")
    settings = {
        "cpus": 2,
        "memory": "300M",
        "disk": "1G",
        "env": {"GREETING": "hello there", "SHADOWED": "template"},
        "volumes": {"/srv/data": "corpus"},
        "setup": [
            STAMP,
            'echo "$GREETING" $(cat /srv/data/file) >/made',
            "echo second >>/made; sleep 100000 & echo $! >/server",
        ],
        "pool": 0,
    }
    daemon = new_daemon(image_dir=image_dir, templates={"default": settings})
    first, second = daemon.create(), daemon.create("-e", "SHADOWED=sandbox")

    assert first.sh("cat /made") == "hello there shared\nsecond"
    assert first.sh("cat /stamp") == second.sh("cat /stamp"), "setup runs once"
    assert second.sh("cat /proc/$(cat /server)/comm") == "sleep"
    assert [s.sh("echo $SHADOWED") for s in (first, second)] == ["template", "sandbox"]
    assert second.sh("echo $GREETING") == "hello there"

    first.sh("mount -o remount,rw /srv/data; ! touch /srv/data/file")
    first.sh("! dd if=/dev/zero of=/dev/vdc count=8 conv=fsync")
    assert second.sh("cat /srv/data/file") == "shared"

    assert first.sh("nproc") == "2"
    assert 220 * MIB < int(first.sh("grep MemTotal /proc/meminfo").split()[1]) << 10 < 300 * MIB
    assert 900 * MIB < int(first.sh("df -B1 --output=size /").split()[1]) <= 1024 * MIB


def test_failed_templates_say_why_and_spare_the_others(new_daemon):
    small = {"memory": "256M", "pool": 0}
    templates = {
        "default": small,
        "broken": small | {"setup": ["echo $((6*7))-went-wrong >&2; exit 3", "touch /never"]},
        "stuck": small | {"setup": ["sleep 1000"], "setup_timeout": "1s"},
        "missing": small | {"image": "absent"},
    }
    daemon = new_daemon(wait=False, templates=templates)
    assert daemon.create().works(), "a create waits for its template"
    for name, cause in (
        ("broken", "42-went-wrong"),
        ("stuck", "setup_timeout"),
        ("missing", "absent"),
    ):
        assert cause in daemon.ctl("create", "--template", name, status=1).stderr
        row = template(daemon, name)
        assert row["state"] == "failed" and cause in row["reason"]
    daemon.ctl("status", status=1)
    daemon.ctl("status", "--wait", "1h", status=1)
    wait_for(lambda: len(daemon.processes("vmm")) == 1, "the failed guests to end")

    daemon.reload(templates={"default": small, "broken": small | {"setup": ["touch /mended"]}})
    daemon.ctl("run", "--template", "broken", "--", "test", "-e", "/mended")
    daemon.settle()


def test_snapshot_is_reused_until_something_changes(new_daemon, image_dir, tmp_path):
    pack(image_dir, tmp_path / "corpus", "old")
    settings = {"memory": "256M", "pool": 1, "setup": [STAMP], "volumes": {"/data": "corpus"}}
    daemon = new_daemon(image_dir=image_dir, templates={"default": settings})
    stamps = [stamp(daemon)]

    def assert_rebuilt():
        daemon.settle()
        stamps.append(stamp(daemon))
        assert stamps[-1] not in stamps[:-1]

    daemon.stop()
    daemon.start()
    daemon.reload(templates={"default": settings | {"pool": 2}})
    assert stamp(daemon) == stamps[0]

    veteran = daemon.create()
    daemon.reload(templates={"default": settings | {"setup": [STAMP, "true"]}})
    assert_rebuilt()

    pack(image_dir, tmp_path / "corpus", "new")
    daemon.reload()
    assert_rebuilt()
    assert daemon.ctl("run", "--", "cat", "/data/file").stdout == "new"
    assert veteran.sh("cat /stamp /data/file") == f"{stamps[0]}old"
    veteran.destroy()

    daemon.stop()
    shutil.copy(IMAGES / "vmlinux", image_dir / "next")
    (image_dir / "next").rename(image_dir / "vmlinux")
    daemon.start()
    assert_rebuilt()
    wait_for(lambda: snapshots(daemon) == {template(daemon)["snapshot"]}, "old snapshots to go")


@pytest.fixture(scope="module")
def pool_daemon(module_daemon):
    return module_daemon()


@pytest.fixture
def pooled(pool_daemon, borrow):
    def resize(pool):
        sizes = {"memory": "256M", "pool": pool, "pool_max": pool}
        pool_daemon.reload(templates={"default": sizes})
        borrow(pool_daemon).settle()
        wait_for(lambda: len(pool_daemon.processes("vmm")) == pool, f"{pool} standbys")
        return pool_daemon

    return resize


def test_create_claims_a_standby_and_the_pool_refills(pooled):
    daemon = pooled(3)
    standbys = daemon.processes("vmm")
    assert template(daemon)["standbys"] == 3 and daemon.json("list") == []
    sandbox = daemon.create()
    assert (vmm := sandbox.process("vmm")) in standbys
    daemon.settle()
    assert template(daemon)["standbys"] == 3 and len(daemon.processes("vmm")) == 4
    sandbox.destroy()
    assert not vmm.alive(), "a cell is never reused"


@pytest.mark.parametrize("pool", [0, 2])
def test_burst_larger_than_the_pool(pooled, pool):
    daemon = pooled(pool)
    clients = [daemon.spawn("run", "--", "hostname") for _ in range(6)]
    assert len({client.communicate()[0] for client in clients}) == 6
    assert [client.returncode for client in clients] == [0] * 6


def burst(daemon, count):
    """Create so many at once and destroy them.  Returns the standbys that there are then."""
    clients = [daemon.spawn("create") for _ in range(count)]
    assert [client.communicate() and client.returncode for client in clients] == [0] * count
    daemon.destroy_sandboxes()
    daemon.settle()
    return template(daemon)["standbys"]


def test_pool_grows_with_demand_and_gives_way_first(new_daemon):
    daemon = new_daemon(templates={"default": {"memory": "256M", "pool": 1, "pool_max": 3}})
    assert burst(daemon, 1) == burst(daemon, 1) == 1
    assert burst(daemon, 5) == template(daemon)["wanted"] == 3

    daemon.reload(limits={"memory": "1G"})
    sandbox = daemon.create()
    taken = sandbox.daemon.ctl("snapshot", sandbox).stdout.strip()
    daemon.settle()
    assert template(daemon)["standbys"] == 2
    assert [row["id"] for row in daemon.json("snapshots") if row["standby"]] == [taken]


@pytest.mark.slow
def test_pool_shrinks_when_demand_has_passed(new_daemon):
    daemon = new_daemon(templates={"default": {"memory": "256M", "pool": 2, "pool_max": 2}})
    assert burst(daemon, 4) == 2
    daemon.reload(templates={"default": {"memory": "256M", "pool": 0, "pool_max": 2}})
    wait_for(lambda: len(daemon.processes("vmm")) == 1, "half of it to go", timeout=3 * 60)
    wait_for(lambda: not daemon.processes("vmm"), "the rest to go", timeout=2 * 60)


def test_dead_standby_is_replaced(pooled):
    daemon = pooled(1)
    (standby,) = daemon.processes("vmm")
    daemon.kill(standby)
    wait_for(lambda: set(daemon.processes("vmm")) - {standby}, "another standby")
    assert daemon.create().works()


def test_losing_a_whole_pool_does_not_fail_the_template(pooled):
    daemon = pooled(3)
    before = template(daemon)
    lost = daemon.log().count("lost a standby")
    for standby in daemon.processes("vmm"):
        daemon.kill(standby)
    wait_for(lambda: daemon.log().count("lost a standby") == lost + 3, "their loss")
    daemon.settle()
    assert template(daemon) == before and daemon.create().works()


def test_snapshot_is_read_only_and_cells_cannot_change_it(pooled):
    daemon = pooled(0)
    folder = daemon.state_dir / "engine/snapshots" / template(daemon)["snapshot"]
    files = [folder / name for name in ("memory", "state", "disk")]
    before = [(file.stat().st_mtime_ns, file.stat().st_blocks) for file in files]
    daemon.ctl("run", "--", "sh", "-c", "head -c 8M /dev/zero | tee /file >/dev/shm/file; sync")
    assert [(file.stat().st_mtime_ns, file.stat().st_blocks) for file in files] == before
    assert not any(file.stat().st_mode & 0o222 for file in files)
