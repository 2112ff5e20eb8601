"""Snapshots in a real S3 store, and what its faults do to them."""

import contextlib
import os
import socket
import threading

import pytest

import s3
from cluster_fixtures import HUB, TEMPLATES, Cluster
from confinement import TABLE, Allowed, check_identity
from harness import DEADLINE, IMAGES, MIB, SPACEIMG, Sandbox, run, wait_for
from procfs import fields
from snapshot_tools import (
    branch,
    checksums,
    clear,
    folder,
    mark,
    marked,
    snapshot,
    snapshots,
    start_keeper,
)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(s3.WEED is None, reason=s3.NO_WEED)]

PREFIX = "some/where/"
STORE_NAME = f"{s3.BUCKET}.{s3.DOMAIN}"


def answer_queries(server):
    """Every name has the address HUB, and no other kind."""
    with contextlib.suppress(OSError):
        while True:
            query, asker = server.recvfrom(512)
            question = query[12 : query.index(0, 12) + 5]
            wants_v4 = question[-4:-2] == b"\0\1"
            head = query[:2] + bytes([0x81, 0x80, 0, 1, 0, wants_v4, 0, 0, 0, 0])
            record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + socket.inet_aton(HUB)
            server.sendto(head + question + record * wants_v4, asker)


class World:
    """Node a reaches the store through a cable; b as a virtual host, and with TLS."""

    def __init__(self, stack, new_daemon, tmp):
        self.cluster = stack.enter_context(contextlib.closing(Cluster(new_daemon, "ab")))
        self.a, self.b = self.cluster.daemons
        self.store = s3.Store(tmp / "store", HUB)
        stack.callback(self.store.stop)
        tls = self.cluster.authority.issue(STORE_NAME)
        tls_port = self.store.use_tls(tls["cert"], tls["key"])
        self.store.start()
        self.cable = stack.enter_context(contextlib.closing(s3.Cable(self.store)))

        nameserver = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        nameserver.bind((HUB, 53))
        threading.Thread(target=answer_queries, args=(nameserver,), daemon=True).start()
        (tmp / "resolv.conf").write_text(f"nameserver {HUB}\n")
        run(["mount", "--bind", tmp / "resolv.conf", "/etc/resolv.conf"])
        stack.callback(run, ["umount", "/etc/resolv.conf"])

        self.cluster.configure(cluster=self.store.config(PREFIX, self.cable.port))
        url = f"https://{STORE_NAME}:{tls_port}/{PREFIX}"
        by_name = {"url": url, "key_file": self.store.key_file, "ca_file": tls["ca"]}
        by_name["addressing_style"] = "virtual"
        self.b.configure(cluster=self.b.config["cluster"] | {"store": by_name})

        # As on another host: the same bytes in other files.
        (tmp / "images").mkdir()
        originals = [IMAGES / name for name in ("vmlinux", "initramfs", "default.erofs")]
        run(["cp", *originals, tmp / "images"])
        self.b.configure(image_dir=tmp / "images")
        self.cluster.start()

    def objects(self, kind):
        return self.store.objects(f"{PREFIX}v1/{kind}")

    def create(self, node, *args):
        return self.cluster[node].create("--node", node, *args)


@pytest.fixture(scope="module")
def whole_world(module_daemon, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield World(stack, module_daemon, tmp_path_factory.mktemp("world"))


@pytest.fixture
def world(whole_world):
    yield whole_world
    whole_world.cable.cut_at = whole_world.cable.unlisted = None
    whole_world.cable.release()
    for daemon in whole_world.cluster.daemons:
        clear(daemon)
        assert " died: " not in daemon.new_log()


def described(sandbox, snapshot_id):
    return snapshots(sandbox.daemon, sandbox)[snapshot_id]


def wait_stored(sandbox, snapshot_id):
    wait_for(lambda: described(sandbox, snapshot_id)["stored"], "the snapshot to be stored")
    return snapshot_id


def stored_snapshot(sandbox, *args):
    return wait_stored(sandbox, snapshot(sandbox, *args))


def store_error(sandbox, snapshot_id):
    return wait_for(lambda: described(sandbox, snapshot_id)["store_error"], "an error")


def scribble(sandbox, mib):
    """Returns the checksum of what it wrote."""
    return sandbox.sh(f"head -c {mib}M /dev/urandom >/noise; cksum /noise")


def pins(daemon):
    return set(os.listdir(daemon.state_dir / "engine/pins"))


def test_an_upload_reads_only_the_new_layer(world):
    def bytes_read():
        couriers = world.a.processes("courier")
        return sum(int(fields(courier.dir / "io")["rchar"]) for courier in couriers)

    noise = scribble(source := world.create("a"), 32)
    stored_snapshot(source)
    source.sh("echo more >/more", flags=["--rewind"])
    before = bytes_read()
    taken = stored_snapshot(source)
    assert 0 < bytes_read() - before < 16 * MIB
    copy = world.create("b", "--from", taken, "--cold")
    assert copy.sh("cksum /noise; cat /more") == f"{noise}\nmore"


def test_a_snapshot_becomes_a_sandbox_on_another_node(world):
    source = world.create("a", "-e", "COLOUR=green")
    sums = start_keeper(source)
    taken = stored_snapshot(source, "--name", "ready")
    assert source.show()["stored"] is True
    assert world.a.ctl("snapshots").stdout.split()[-1] == "yes"
    before = pins(world.b)
    assert not before & pins(world.a)

    copy = world.create("b", "--from", "ready")
    assert copy.show()["node"] == "b"
    assert (checksums(copy), copy.sh("echo $COLOUR")) == (sums, "green")
    assert pins(world.b) == before

    # Its next snapshot shares the other node's chunks.
    size = sum(world.objects("").values())
    again = stored_snapshot(copy)
    assert sum(world.objects("").values()) - size < 10 * MIB
    assert checksums(world.create("a", "--from", again)) == sums

    copy.destroy()
    wait_for(lambda: not folder(world.b, taken).exists(), "the copy's files to go")
    assert world.create("b", "--from", "ready", "--cold").works()


def test_a_node_fetches_the_images_that_it_lacks(world, image_dir, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/words").write_text("only on a\n")
    run([SPACEIMG, "-d", image_dir, "pack", "corpus", tmp_path / "corpus"])
    former = {key: world.a.config[key] for key in ("image_dir", "templates")}
    reader = TEMPLATES["default"] | {"pool": 0, "volumes": {"/data": "corpus"}}
    world.a.reload(image_dir=image_dir, templates=TEMPLATES | {"reader": reader})
    world.a.settle()
    before = pins(world.b)

    taken = snapshot(world.create("a", "--template", "reader"))
    copy = world.create("b", "--from", taken)
    assert copy.sh("cat /data/words") == "only on a"
    assert len(pins(world.b) - before) == 1
    copy.destroy()
    wait_for(lambda: pins(world.b) == before, "the fetched image to go")
    world.a.reload(**former)


def test_branches_on_another_node(world):
    source = world.create("a", "--label", "kind=tree", "-e", "COLOUR=red")
    mark(source, "trunk")
    for copy in branch(source, 2, "--node", "b", "--label", "twig=1"):
        shown = copy.show()
        assert (shown["node"], shown["labels"]) == ("b", {"kind": "tree", "twig": "1"})
        assert (marked(copy), copy.sh("echo $COLOUR")) == ("trunk", "red")
    assert not snapshots(world.a)


def test_branches_on_another_node_are_all_or_none(world):
    source = world.create("a")
    world.b.reload(limits={"sandboxes": 1})
    done = world.a.ctl("branch", "--count", 2, "--node", "b", source, status=1)
    world.b.reload(limits={})
    assert "cannot branch" in done.stderr
    assert [sandbox["id"] for sandbox in world.a.json("list")] == [source.id]


def test_the_fetching_node_decides_who_may_have_it(world):
    granted = {"unix_group": "1234", "templates": ["default"]}
    clients = {"owner": granted, "other": granted | {"unix_group": "1235"}}
    world.a.reload(clients=clients)
    world.b.reload(clients=clients | {"owner": granted | {"templates": []}})
    source = world.create("a", "--client", "owner")
    taken = stored_snapshot(source)

    def refusal(client):
        asked = ("create", "--client", client, "--node", "b", "--from", taken)
        return world.b.ctl(*asked, status=1).stderr

    assert "not granted the template default" in refusal("owner")
    assert "no such snapshot" in refusal("other")
    moved_by_root = world.a.ctl("resume", "--node", "b", source, status=1)
    assert "does not grant client owner a template named default" in moved_by_root.stderr
    world.b.reload(clients=clients)
    assert [copy.show()["client"] for copy in branch(source, 1, "--node", "b")] == ["owner"]

    # It stays in the store for as long as a VM runs from it.
    world.a.ctl("rollback", source, taken)
    world.a.ctl("forget", taken)
    assert world.objects(f"snapshots/{taken}")
    assert "no such snapshot" in refusal("owner")


def test_older_snapshots_follow_a_sandbox_only_when_needed(world):
    sandbox = world.create("b")
    unwanted = snapshot(sandbox)
    written = scribble(sandbox, 40)
    wanted = snapshot(sandbox)
    sandbox.sh("rm /noise")
    world.b.ctl("pause", "--disk", sandbox)
    world.b.ctl("resume", "--node", "a", sandbox)
    sandbox = Sandbox(world.a, sandbox.id)
    assert not folder(world.a, wanted).exists()

    # A crash in mid-fetch must not leave a half that is taken for the whole.
    world.a.spawn("rollback", sandbox, wanted)
    wait_for(folder(world.a, wanted).exists, "the fetch to begin")
    world.cluster.nodes["a"].kill(vms=False)
    world.a.start()
    world.cluster.settle()
    assert list(snapshots(world.a, sandbox))[:2] == [unwanted, wanted]
    world.a.ctl("rollback", sandbox, wanted)
    assert sandbox.sh("cksum /noise") == written

    assert not folder(world.a, unwanted).exists() and world.objects(f"snapshots/{unwanted}")
    world.a.ctl("forget", unwanted)
    wait_for(lambda: not world.objects(f"snapshots/{unwanted}"), "its removal")


def test_the_store_can_read_nothing(world):
    # No compression would hide these bytes.
    noise = os.urandom(MIB)
    sandbox = world.create("a", "-e", "HUSH=quiet-as-a-mouse")
    sandbox.exec("sh", "-c", "cat >/noise", flags=["-i"], input=noise)
    before = world.objects("")
    stored_snapshot(sandbox, "--name", "telling-name")
    hidden = [noise[at : at + 32] for at in range(0, MIB, 65536)]
    hidden += [b"quiet-as-a-mouse", b"telling-name", sandbox.id.encode(), b"\x28\xb5\x2f\xfd\xa0"]
    new = [key for key in world.objects("") if key not in before]
    everything = b"".join(key.encode() + world.store.do("GET", key) for key in new)
    assert len(everything) > MIB
    assert not [secret for secret in hidden if secret in everything]


def test_with_the_store_down_snapshots_wait_and_say_why(world):
    sandbox = world.create("a")
    mark(sandbox, "early")
    early = stored_snapshot(sandbox)
    world.store.stop()
    try:
        mark(sandbox, "late")
        late = snapshot(sandbox)
        assert "cannot reach the store" in store_error(sandbox, late)
        assert "cannot reach the store" in world.a.ctl("show", sandbox).stdout
        assert sandbox.show()["stored"] is False
        for wanted in early, late:
            done = world.a.ctl("create", "--node", "b", "--from", wanted, status=1)
            assert "cannot reach the store" in done.stderr
        world.a.ctl("rollback", sandbox, early)
        assert marked(sandbox) == "early"
    finally:
        world.store.start()
    wait_stored(sandbox, late)
    assert marked(world.create("b", "--from", early)) == "early"
    assert marked(world.create("b", "--from", late)) == "late"


def test_an_upload_that_is_cut_off_goes_on_where_it_was(world):
    sandbox = world.create("a")
    stored_snapshot(sandbox)
    written = scribble(sandbox, 64)
    start = world.cable.sent
    world.cable.cut_at = start + 52 * MIB
    taken = snapshot(sandbox)
    assert "cannot reach the store" in store_error(sandbox, taken)
    assert not world.objects(f"snapshots/{taken}")

    # Meanwhile the other node cleans up, and must leave the half that is there.
    known = set(world.objects("chunks/"))
    other = world.create("b")
    passing = stored_snapshot(other)
    its_own = set(world.objects("chunks/")) - known
    world.b.ctl("forget", passing)
    wait_for(lambda: its_own - set(world.objects("chunks/")), "a sweep")

    world.cable.cut_at = None
    assert world.create("b", "--from", taken).sh("cksum /noise") == written
    assert world.cable.sent - start < (52 + 64) * MIB


def test_uploads_and_removals_outlast_a_crash(world):
    sandbox = world.create("a")
    unwanted = stored_snapshot(sandbox)
    written = scribble(sandbox, 16)
    world.cable.cut_at = world.cable.sent + 8 * MIB
    taken = snapshot(sandbox)
    store_error(sandbox, taken)
    world.a.ctl("forget", unwanted)
    world.cluster.nodes["a"].kill(vms=False)
    world.cable.cut_at = None
    world.a.start()
    world.cluster.settle()
    wait_stored(sandbox, taken)
    wait_for(lambda: not world.objects(f"snapshots/{unwanted}"), "the removal")
    assert world.create("b", "--from", taken).sh("cksum /noise") == written


def test_the_last_stored_save_is_kept_until_the_next_is_stored(world):
    sandbox = world.create("a")
    world.a.ctl("pause", "--disk", sandbox)
    first = wait_stored(sandbox, sandbox.show()["snapshot"])
    world.a.ctl("resume", "--node", "a", sandbox)
    world.cable.cut_at = 0
    world.a.ctl("pause", "--disk", sandbox)
    second = sandbox.show()["snapshot"]
    store_error(sandbox, second)
    assert list(snapshots(world.a, sandbox)) == [first, second]
    world.cable.cut_at = None
    wait_for(lambda: not world.objects(f"snapshots/{first}"), "the first to go")
    assert list(snapshots(world.a, sandbox)) == [second]
    assert world.objects(f"snapshots/{second}")


def spoil(store, key):
    data = store.do("GET", key)
    store.do("PUT", key, data[:-99] + bytes([data[-99] ^ 1]) + data[-98:])


def rot(store, key):
    """Of a small one, since SeaweedFS may stall on a whole chunk until the courier gives up."""
    store.do("PUT", key, os.urandom(200000))
    store.rot(key)


def noisy_snapshot(world, sandbox):
    """Returns it, its file's checksum, and chunks that are full of that file."""
    stored_snapshot(sandbox)
    before = world.objects("chunks/")
    written = scribble(sandbox, 12)
    taken = stored_snapshot(sandbox)
    sizes = {key: size for key, size in world.objects("chunks/").items() if key not in before}
    return taken, written, sorted(sizes, key=sizes.get, reverse=True)


HARMS = [
    (spoil, "its contents have changed"),
    (lambda store, key: store.do("PUT", key, b""), "it is cut short"),
    (lambda store, key: store.do("PUT", key, bytes(5 * MIB)), "it is too long"),
    (lambda store, key: store.do("DELETE", key), "is missing from the store"),
    (rot, "breaks off in the middle of"),
]


def test_a_damaged_chunk_is_named_and_sent_again(world):
    sandbox = world.create("a")
    taken, written, (key, *_) = noisy_snapshot(world, sandbox)
    for harm, cause in HARMS:
        before = set(world.objects("chunks/"))
        harm(world.store, key)
        error = world.b.ctl("create", "--node", "b", "--from", taken, status=1).stderr
        assert taken in error and key.removeprefix(PREFIX) in error and cause in error
        assert len(world.b.json("list")) == 1
        wait_for(lambda: not folder(world.b, taken).exists(), "the partial copy to go")

        copy = world.create("b", "--from", taken)
        assert copy.sh("cksum /noise") == written
        copy.destroy()
        wait_for(lambda: not folder(world.b, taken).exists(), "the copy's files to go")
        sent = {key: size for key, size in world.objects("chunks/").items() if key not in before}
        assert sum(sent.values()) < 9 * MIB
        key = max(sent, key=sent.get)


def test_a_sender_does_not_share_a_chunk_that_it_cannot_read(world):
    sandbox = world.create("a")
    _, written, keys = noisy_snapshot(world, sandbox)
    world.store.do("PUT", keys[0], b"")
    world.store.do("DELETE", keys[1])
    assert world.create("b", "--from", stored_snapshot(sandbox)).sh("cksum /noise") == written


def test_what_shares_a_damaged_chunk_is_not_stored_until_it_is_mended(world):
    source = world.create("a")
    taken, written, (key, *_) = noisy_snapshot(world, source)
    heir = world.create("b", "--from", taken)
    shares = stored_snapshot(heir)
    spoil(world.store, key)

    # No fetch of a's own snapshot fails: only the mark tells of it.
    world.cable.hold("PUT", f"{PREFIX}v1/claims/")
    assert "is damaged" in world.b.ctl("create", "--node", "a", "--from", shares, status=1).stderr
    assert key.removeprefix(PREFIX) in store_error(source, taken)
    assert not described(source, taken)["stored"] and not source.show()["stored"]
    world.cable.release()
    wait_stored(source, taken)

    assert world.create("a", "--from", shares).sh("cksum /noise") == written
    heir.destroy()
    wait_for(lambda: not folder(world.b, taken).exists(), "the copy's files to go")
    wait_for(lambda: key not in world.objects("chunks/"), "the damaged chunk to be swept")
    assert world.create("b", "--from", taken).sh("cksum /noise") == written


def test_damage_that_no_node_can_mend_is_reported_until_the_store_is_put_right(world):
    sandbox = world.create("b")
    taken, written, (key, *_) = noisy_snapshot(world, sandbox)
    original = world.store.do("GET", key)
    sandbox.sh("rm /noise")
    world.b.ctl("resume", "--node", "a", sandbox)
    sandbox = Sandbox(world.a, sandbox.id)
    spoil(world.store, key)
    assert "is damaged" in world.a.ctl("rollback", sandbox, taken, status=1).stderr
    assert key.removeprefix(PREFIX) in store_error(sandbox, taken)

    # It hinders no move, and is not forgotten in one.
    world.a.ctl("resume", "--node", "b", sandbox)
    sandbox = Sandbox(world.b, sandbox.id)
    assert not described(sandbox, taken)["stored"]
    world.store.do("PUT", key, original)
    world.b.ctl("rollback", sandbox, taken)
    assert sandbox.sh("cksum /noise") == written
    wait_stored(sandbox, taken)


def test_a_move_mends_older_snapshots_before_it_gives_up_their_files(world):
    sandbox = world.create("a")
    mark(sandbox, "older")
    older = stored_snapshot(sandbox)
    mark(sandbox, "newer")
    spoil(world.store, f"{PREFIX}v1/snapshots/{older}")
    world.a.ctl("resume", "--node", "b", sandbox)
    world.a.ctl("rollback", sandbox, older)
    assert marked(sandbox) == "older"


@pytest.mark.parametrize("how", ["move", "drain"])
def test_chunks_are_read_back_before_their_files_are_given_up(world, how):
    sandbox = world.create("a")
    taken, written, keys = noisy_snapshot(world, sandbox)

    # The save is to share no chunk with it, or the other node's fetch would tell.
    world.a.ctl("rollback", sandbox, next(iter(snapshots(world.a, sandbox))))
    spoil(world.store, keys[0])
    if how == "move":
        world.a.ctl("resume", "--node", "b", sandbox)
    else:
        world.a.ctl("drain", "a")
        world.a.ctl("drain", "--cancel", "a")
    wait_for(lambda: not folder(world.a, taken).exists(), "its files to go")
    world.a.ctl("rollback", sandbox, taken)
    assert sandbox.sh("cksum /noise") == written


def test_a_move_fails_while_the_store_spoils_what_it_is_sent(world):
    sandbox = world.create("a")
    taken, written, (key, *_) = noisy_snapshot(world, sandbox)
    spoil(world.store, key)
    known = set(world.objects("chunks/"))
    world.cable.hold("PUT", f"{PREFIX}v1/snapshots/")
    client = world.a.spawn("resume", "--node", "b", sandbox, text=True)
    wait_for(lambda: world.cable.is_holding or client.poll() is not None, "it to be sent again")
    for again in set(world.objects("chunks/")) - known:
        spoil(world.store, again)
    world.cable.release()
    assert "is damaged" in client.communicate(timeout=DEADLINE)[1]
    assert sandbox.show()["node"] == "a" and folder(world.a, taken).exists()

    world.a.ctl("resume", "--node", "b", sandbox)
    world.a.ctl("rollback", sandbox, taken)
    assert sandbox.sh("cksum /noise") == written


def test_a_sweep_deletes_nothing_by_a_listing_that_is_short(world):
    sandbox = world.create("a")
    unwanted = stored_snapshot(sandbox)
    taken, written, keys = noisy_snapshot(world, sandbox)
    world.cable.unlisted = f"-{taken}-".encode()
    world.a.ctl("forget", unwanted)

    def has_swept():
        return "which exists" in world.a.log() or set(keys) - set(world.objects("chunks/"))

    wait_for(has_swept, "a sweep")
    assert set(keys) <= set(world.objects("chunks/"))
    assert world.create("b", "--from", taken).sh("cksum /noise") == written


def test_what_is_forgotten_goes_and_what_is_shared_stays(world):
    source = world.create("a")
    stored_snapshot(source)
    before = set(world.objects("chunks/"))
    written = scribble(source, 12)
    taken = stored_snapshot(source)
    added = set(world.objects("chunks/")) - before
    heir = world.create("b", "--from", taken)
    kept = stored_snapshot(heir, "--name", "kept")
    heir.destroy()

    known = set(world.objects("chunks/"))
    source.destroy()
    wait_for(lambda: not world.objects(f"snapshots/{taken}"), "the source's to be removed")
    wait_for(lambda: known - set(world.objects("chunks/")), "a sweep")
    copy = world.create("a", "--from", kept)
    assert copy.sh("cksum /noise") == written

    world.b.ctl("forget", "kept")
    wait_for(lambda: not added & set(world.objects("chunks/")), "its chunks to go")
    assert copy.works()


def test_a_sweep_reads_past_the_first_page_and_leaves_strangers_alone(world):
    sandbox = world.create("a")
    kept = stored_snapshot(sandbox)
    litter = {f"{PREFIX}v1/chunks/{os.urandom(16).hex()}" for _ in range(1100)}
    strangers = [f"{PREFIX}v1/chunks/0-notes", f"{PREFIX}v1/claims/0-notes", f"v1/chunks/{0:032}"]
    for key in *litter, *strangers:
        world.store.do("PUT", key, b"x")
    world.a.ctl("forget", stored_snapshot(sandbox))
    wait_for(lambda: not litter & set(world.objects("chunks/")), "the litter to go")
    assert [world.store.do("GET", key) for key in strangers] == [b"x"] * 3
    assert world.create("b", "--from", kept).works()


@pytest.mark.parametrize("mistake", ["snapshot key", "roots"])
def test_a_node_that_is_set_up_wrongly_says_how(world, tmp_path, mistake):
    taken = stored_snapshot(world.create("a"))
    right = world.b.config["cluster"]
    if mistake == "roots":
        wrong = {"store": right["store"] | {"ca_file": world.cluster.ca["cert"]}}
    else:
        (tmp_path / "key").write_text("0" * 64)
        wrong = {"snapshot_key_file": tmp_path / "key"}

    def restart(section):
        world.b.stop()
        world.b.configure(cluster=section)
        world.b.start()
        world.cluster.settle()

    restart(right | wrong)
    error = world.a.ctl("create", "--node", "b", "--from", taken, status=None).stderr
    restart(right)
    assert ("certificate" if mistake == "roots" else "snapshot_key_file must be the same") in error


def test_a_wrong_store_key_is_named_and_a_reload_mends_it(world):
    sandbox = world.create("a")
    right = world.store.key_file.read_text()
    world.store.key_file.write_text("no colon\n")
    assert "ACCESS_KEY_ID:SECRET_KEY" in world.a.ctl("reload", status=1).stderr
    world.store.key_file.write_text(f"{s3.KEY_ID}:mistaken\n")
    world.a.ctl("reload")
    taken = snapshot(sandbox)
    assert "HTTP 403 SignatureDoesNotMatch" in store_error(sandbox, taken)
    world.store.key_file.write_text(right)
    world.a.ctl("reload")
    wait_stored(sandbox, taken)
    assert "mistaken" not in world.a.log() and world.store.secret not in world.a.log()


def test_a_reload_will_not_change_the_snapshot_key(world):
    file = world.store.snapshot_key_file
    right = file.read_text()
    for text, error in ("short\n", "at least 32 bytes"), ("0" * 64, "snapshot key cannot change"):
        file.write_text(text)
        done = world.a.ctl("reload", status=None)
        file.write_text(right)
        assert error in done.stderr


def test_couriers_are_confined(world, monkeypatch):
    monkeypatch.setitem(TABLE, "courier", Allowed(None, ""))
    couriers = world.b.processes("courier")
    assert len(couriers) == 2
    for courier in couriers:
        check_identity(world.b, courier)
        root = courier.dir / "root"
        assert {path.name for path in root.rglob("*")} == {"etc", "hosts", "resolv.conf"}
