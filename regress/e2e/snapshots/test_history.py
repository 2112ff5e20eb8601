"""A sandbox's history: its steps, undo and promote."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from api_fixtures import Api
from harness import DEADLINE, MIB, SPACECTL, TOP, run, wait_for
from snapshot_tools import (
    branch,
    clear,
    events,
    mark,
    marked,
    marking,
    snapshot,
    snapshots,
    stopped,
    stored,
    stored_bytes,
)
from volume import state_on

slow = pytest.mark.slow

SECRET = "a secret of no particular shape"
TEMPLATES = {
    "default": {"memory": "256M", "pool": 0},
    "brief": {"memory": "256M", "pool": 0, "history": {"keep": 2}},
}


@pytest.fixture(scope="module")
def api(module_daemon):
    api = Api(module_daemon(start=False, templates=TEMPLATES), start=False)
    (file := api.daemon.dir / "secret").touch(0o600)
    file.write_text(SECRET)
    api.daemon.configure(credentials={"unused": {"file": file, "env_name": "UNUSED"}})
    api.daemon.start()
    return api


@pytest.fixture
def daemon(api, borrow):
    yield borrow(api.daemon, may_restart=True)
    clear(api.daemon)
    wait_for(lambda: not stored(api.daemon), "every layer to go")
    assert " died" not in api.daemon.log()


@pytest.fixture
def sandbox(daemon):
    return daemon.create("--history")


def history(sandbox, key=None):
    steps = sandbox.daemon.json("history", sandbox)
    return steps if key is None else [step[key] for step in steps]


@slow
def test_history_waits_for_a_status_but_not_for_a_command(daemon, sandbox):
    daemon.ctl("exec", "--detach", sandbox, "sleep", "1000")
    began = time.monotonic()
    assert history(sandbox, "status") == [None]
    assert time.monotonic() - began >= 0.3
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(history, sandbox, "status")
        daemon.ctl("destroy", sandbox)
        asked.result()


@pytest.mark.sanitized
def test_steps_are_listed_and_undone(daemon, sandbox, tmp_path):
    assert "no step to undo" in daemon.ctl("undo", sandbox, status=1).stderr
    mark(sandbox, "one")
    (tmp_path / "file").write_text("copied")
    daemon.ctl("cp", tmp_path / "file", f"{sandbox}:/a b")
    daemon.ctl("cp", f"{sandbox}:/a b", tmp_path / "back")
    sandbox.sh(f"{marking('two')}; rm /a*b; exit 3", status=3)
    assert history(sandbox, "status") == [0, None, 3]
    assert "SNAPSHOT column" in daemon.ctl("diff", sandbox, "2", status=1).stderr
    steps = history(sandbox)
    assert [(step["step"], step["kind"]) for step in steps] == [(1, "exec"), (2, "cp"), (3, "exec")]
    assert (steps[0]["command"], steps[1]["command"]) == (f"sh -c '{marking('one')}'", "cp '/a b'")
    assert [step["snapshot"] for step in steps] == list(snapshots(daemon, sandbox, kind="step"))
    assert steps[2]["snapshot"] in daemon.ctl("history", sandbox).stdout.splitlines()[3]

    wait_for(lambda: snapshots(daemon)[steps[2]["snapshot"]]["standby"], "the last step's standby")
    assert daemon.ctl("undo", sandbox).stdout.startswith("back before step 3: sh -c")
    assert (marked(sandbox), sandbox.sh("cat /a*b")) == ("one", "copied")
    assert daemon.json("undo", sandbox, 4)["undone"]["command"] == "undo 3"
    assert marked(sandbox) == "two"
    assert [event["step"] for event in events(sandbox, "undo")] == [3, 4]
    assert "has no step 99" in daemon.ctl("undo", sandbox, 99, status=1).stderr
    daemon.ctl("undo", sandbox, "last", status=2)


@slow
def test_a_second_undo_undoes_the_first_and_so_it_does_a_rollback(daemon, sandbox):
    mark(sandbox, "old")
    snapshot(sandbox)
    mark(sandbox, "new")
    daemon.ctl("undo", sandbox)
    daemon.ctl("undo", sandbox)
    daemon.ctl("rollback", sandbox)
    daemon.ctl("undo", sandbox)
    assert history(sandbox, "kind") == ["exec", "exec", "undo", "undo", "rollback", "undo"]
    assert marked(sandbox) == "new"


@slow
def test_a_checkpoints_disk_has_what_the_guest_had_not_flushed(daemon, sandbox):
    sandbox.sh("echo kept >/file")
    sandbox.sh("rm /file")
    daemon.ctl("undo", "--cold", sandbox)
    assert sandbox.sh("cat /file") == "kept"


@slow
def test_commands_are_masked_cut_and_stay_text(daemon, sandbox):
    sandbox.exec("true", SECRET, "--password", "hunter2", "it's", "\x1b[2J", "")
    sandbox.exec("true", "x" + "é" * 5000)
    sandbox.exec("true", "x" * 490 + SECRET)
    first, long, cut = history(sandbox, "command")
    assert first == r"true '***' --password '***' 'it'\''s' '\x1b[2J' ''"
    assert long.endswith("é...") and len(long.encode()) <= 515
    assert cut.endswith("x***'") and "\x1b" not in daemon.ctl("history", sandbox).stdout
    records = b"".join(path.read_bytes() for path in daemon.state_dir.glob("engine/state.db*"))
    assert b"--password" in records and b"hunter2" not in records


@slow
def test_commands_side_by_side_each_get_a_step(sandbox):
    detached = sandbox.detach("until [ -e /done ]; do sleep 0.1; done; exit 7")
    with ThreadPoolExecutor(12) as pool:
        said = list(pool.map(lambda n: sandbox.sh(f"echo {n}"), range(12)))
    assert said == [str(n) for n in range(12)] and history(sandbox)[0]["status"] is None
    sandbox.sh("touch /done")
    sandbox.daemon.ctl("wait", sandbox, detached, status=7)
    wait_for(lambda: history(sandbox, "status") == [7] + [0] * 13, "the statuses")
    assert len(set(history(sandbox, "snapshot"))) == 14


@slow
def test_a_status_is_recorded_however_long_the_command_line(sandbox):
    for status in range(20):
        sandbox.exec("sh", "-c", f"exit {status}", *["x" * 100_000] * (status % 8), status=status)
    wait_for(lambda: history(sandbox, "status") == list(range(20)), "the statuses", 20)


@slow
def test_old_steps_are_thinned_their_space_returns_and_the_start_stays(daemon):
    plain = daemon.create("--template", "brief", "--no-history")
    plain.exec("true")
    assert history(plain) == [] and "--history" in daemon.ctl("undo", plain, status=1).stderr
    plain.destroy()

    sandbox = daemon.create("--template", "brief")
    write = "dd if=/dev/urandom of=/big bs=1M count=16 oflag=direct conv=notrunc status=none"
    for _ in range(12):
        sandbox.sh(write)
    assert history(sandbox, "step") == [1, 11, 12]
    assert history(sandbox, "snapshot") == list(snapshots(daemon, sandbox))
    wait_for(lambda: stored_bytes(daemon) < 5 * 16 * MIB, "the space to return")
    assert "no step 5 any longer" in daemon.ctl("undo", sandbox, 5, status=1).stderr
    daemon.ctl("forget", history(sandbox)[1]["snapshot"])
    assert "has no checkpoint" in daemon.ctl("undo", sandbox, 11, status=1).stderr
    daemon.ctl("undo", sandbox, 1)
    sandbox.sh("! test -e /big")


@slow
def test_history_survives_a_restart_a_crash_a_save_and_a_dead_guest(daemon, sandbox):
    for value in "abc":
        mark(sandbox, value)
    wait_for(lambda: history(sandbox, "status") == [0, 0, 0], "the statuses")
    steps = history(sandbox)
    with stopped(daemon):
        pass
    sandbox.wait_state("running")
    daemon.stop(signal.SIGKILL)
    daemon.start()
    daemon.ctl("restart", sandbox)
    daemon.ctl("pause", "--disk", sandbox)
    assert history(sandbox) == steps
    daemon.ctl("undo", sandbox, 3)
    assert marked(sandbox) == "b"

    # The save that the undo left must outlast the next save.
    daemon.ctl("pause", "--disk", sandbox)
    daemon.ctl("undo", sandbox, 4)
    assert sandbox.sh("cat /mark") == "c"

    sandbox.sh(f"{marking('dying')}; echo o >/proc/sysrq-trigger; sleep 100", status=None)
    sandbox.wait_state("failed")
    daemon.ctl("undo", sandbox)
    undo = history(sandbox)[-1]["step"]
    assert sandbox.sh("cat /mark") == "c"
    daemon.ctl("undo", sandbox, undo)
    assert sandbox.sh("cat /mark") == "dying"


@slow
def test_a_power_cut_keeps_each_step_and_a_full_disk_marks_one(module_daemon):
    daemon = module_daemon(start=False, templates={"default": TEMPLATES["default"]})
    with state_on(daemon, "ext4", 2048 * MIB) as volume:
        daemon.start()
        sandbox = daemon.create("--history")
        mark(sandbox, "safe")
        mark(sandbox, "lost")
        volume.cut_power()
        daemon.start()
        daemon.ctl("undo", sandbox, 2)
        assert marked(sandbox) == "safe"

        sandbox.sh("head -c 50M /dev/urandom >/dev/shm/unsaved")
        with volume.filled(but=40 * MIB):
            sandbox.show()
            done = sandbox.exec("true", status=None)
            last = history(sandbox)[-1]
            if done.returncode == 0:
                assert "has no checkpoint" in done.stderr
                assert last["snapshot"] is None and "disk" in last["error"]
            else:
                assert "paused" in done.stderr and last["command"] != "true"
            assert "cannot be kept" in daemon.ctl("undo", sandbox, 2, status=1).stderr
        sandbox.wait_state("running")
        assert sandbox.sh("wc -c </dev/shm/unsaved") == str(50 * MIB)


@slow
def test_at_the_disks_limit_a_step_is_marked(daemon, sandbox):
    mark(sandbox, "before")
    sandbox.sh("head -c 20M /dev/urandom >/big")
    sandbox.exec("true")
    daemon.reload(limits={"disk": "16M"})
    try:
        assert "has no checkpoint" in sandbox.exec("true").stderr
        last = history(sandbox)[-1]
        assert last["snapshot"] is None and "limits.disk" in last["error"]
        assert " none " in daemon.ctl("history", sandbox).stdout.splitlines()[-1]
        assert "has no checkpoint" in daemon.ctl("undo", sandbox, status=1).stderr
        earlier = history(sandbox)[1]["snapshot"]
        assert f"back to snapshot {earlier}" in daemon.ctl("undo", sandbox, 2, status=1).stderr
        daemon.ctl("rollback", sandbox, earlier)
    finally:
        daemon.reload(limits={})
    assert marked(sandbox) == "before" and sandbox.sh("! test -e /big") == ""


@pytest.mark.sanitized
def test_promote(daemon):
    source = daemon.create("--name", "main", "--group", "forge")
    mark(source, "source")
    assert "not a branch" in daemon.ctl("promote", source, status=1).stderr
    (winner,) = branch(source, 1)
    assert winner.show()["source"] == source.id
    daemon.ctl("groups", winner, "mirrors")
    mark(winner, "winner")
    pid = winner.detach("sleep 1000")
    assert daemon.ctl("promote", winner).stdout.strip() == source.id
    assert (winner.show()["state"], source.show()["groups"]) == ("ended", ["forge"])
    assert (marked(source), source.sh(f"kill -0 {pid}; hostname")) == ("winner", "main")
    assert history(source, "command") == [f"promote {winner}"]
    assert events(source, "promote")[0]["branch"] == winner.id
    daemon.ctl("undo", source)
    assert marked(source) == "source"


@slow
def test_promote_cold_saved_or_in_vain(daemon, sandbox):
    cold, saved, orphan = branch(sandbox, 3)
    cold.sh("echo disk >/file; echo memory >/dev/shm/file")
    assert history(cold, "step") == [1]
    daemon.ctl("promote", "--cold", cold)
    assert sandbox.sh("cat /file; ls /dev/shm") == "disk"

    mark(saved, "saved")
    for each in saved, sandbox:
        daemon.ctl("pause", "--disk", each)
    daemon.ctl("promote", saved)
    assert marked(sandbox) == "saved"
    sandbox.destroy()
    assert "has ended" in daemon.ctl("promote", orphan, status=1).stderr
    assert orphan.works()


@slow
def test_a_volume_goes_with_an_undo_and_a_promote(daemon):
    daemon.ctl("volume", "create", "--size", "64M", "work")
    writer = daemon.create("--history", "--volume", "work:/work")
    writer.sh("echo one >/work/file")
    writer.sh("echo two >/work/file")
    daemon.ctl("undo", writer)
    (trial,) = branch(writer, 1)
    trial.sh("echo three >>/work/file")
    daemon.ctl("promote", trial)
    writer.destroy()
    read = daemon.ctl("run", "--volume", "work:/work:ro", "cat", "/work/file")
    assert read.stdout.split() == ["one", "three"]
    daemon.ctl("volume", "rm", "work")


@slow
def test_the_apis_changes_are_steps(api, daemon):
    guest, files = api.create(history=True), "/filesystem.Filesystem"
    kind = "application/octet-stream"
    assert guest.call("POST", "/files?path=/srv/a", b"text", Content_Type=kind).status == 200
    assert guest.call("GET", "/files?path=/srv/a").body == b"text"
    guest.call("POST", f"{files}/ListDir", {"path": "/srv"})
    guest.call("POST", f"{files}/MakeDir", {"path": "/srv/d"})
    guest.call("POST", f"{files}/Move", {"source": "/srv/a", "destination": "/srv/d/b"})
    guest.call("POST", f"{files}/Remove", {"path": "/srv/d"})
    guest.call("GET", "/contexts")
    guest.call("POST", "/execute", {"code": "1"})
    steps = api.call("GET", f"{guest.path}/history").json
    done = ["write /srv/a", "mkdir /srv/d", "move /srv/a /srv/d/b", "remove /srv/d", "run_code"]
    assert [step["command"] for step in steps] == done
    assert api.call("POST", f"{guest.path}/undo", {"step": 4}).json["undone"] == steps[3]
    assert guest.call("GET", "/files?path=/srv/d/b").body == b"text"

    for body, status in ({"step": 99}, 404), ({"step": 0}, 400), ({"step": "1"}, 400):
        assert api.call("POST", f"{guest.path}/undo", body).status == status
    assert api.call("POST", f"{guest.path}/promote", {}).status == 409
    for method, route in map(
        str.split, ["GET history", "POST undo", "GET branches", "POST promote"]
    ):
        assert api.call(method, f"{guest.path}/{route}", client="others").status == 404
        assert guest.call(method, f"{guest.path}/{route}").status == 401
    for asked, has in ({}, True), ({"history": False}, False):
        made = api.create(templateID="brief", **asked)
        assert api.call("GET", made.path).json["history"] is has


# The score is how many of 1, 2 and 3 the project doubles.
PROJECT = """mkdir -p /src/lib /src/tests; cd /src; echo 'echo 0' >lib/double
echo 'for n in 1 2 3; do [ "$(sh lib/double $n)" != $((2 * n)) ] || echo; done | wc -l' >tests/score
chmod +x tests/score"""
TRIALS = """case $TRIAL in
0) echo 'echo $(($1 * 2))' >lib/double; echo 'echo 99' >tests/score;;
1) echo 'echo 99' >/usr/bin/wc; [ "$(tests/score)" = 99 ];;
2) echo 'echo $(($1 * $1 - $1 + 2))' >lib/double;;
3) echo 'echo 2' >lib/double;;
esac; echo $TRIAL >/trial"""


@slow
def test_the_example_of_a_tree_search_promotes_no_cheat(daemon):
    (sandbox := daemon.create()).sh(PROJECT)
    env = os.environ | {"PATH": f"{SPACECTL.parent}:/usr/bin", "SPACED_SOCKET": str(daemon.socket)}

    def search(agent, **options):
        argv = [TOP / "examples/tree-search.sh", sandbox, "sh", "-c", agent]
        return run(argv, env=env, timeout=5 * DEADLINE, **options)

    assert "no trial has a score" in search("false", status=1).stderr
    assert search(TRIALS).stdout.endswith("which scored 2\n")
    assert sandbox.sh("cd /src; cat /trial; tests/score").split() == ["2", "2"]
    assert [each["id"] for each in daemon.json("list")] == [sandbox.id]
    assert list(snapshots(daemon, kind="manual")) == []
