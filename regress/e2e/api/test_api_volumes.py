"""Volumes' files and sandboxes' logs over plain HTTP: who may reach them, and what lasts."""

import contextlib
import os
import signal
import socket
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from api_fixtures import Api
from harness import DEADLINE, MIB, Sandbox, wait_for
from snapshot_tools import folder, stored

slow = pytest.mark.slow


class Volume:
    def __init__(self, api, name="data", client="agents", **more):
        made = api.call("POST", "/volumes", {"name": name, "sizeMB": 64, **more}, client)
        assert made.status == 201, made.body
        self.api, self.id, self.token = api, made.json["volumeID"], made.json["token"]
        self.mount = {"name": name, "path": "/data"}

    def url(self, kind, path, **query):
        return f"/volumecontent/{self.id}/{kind}?" + urllib.parse.urlencode({"path": path, **query})

    def call(self, method, kind, path, body=None, token=None, **query):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return self.api.send(method, self.url(kind, path, **query), body, headers)

    def write(self, path, data):
        answer = self.call("PUT", "file", path, data, force="true")
        assert answer.status == 201, answer.body

    def read(self, path):
        answer = self.call("GET", "file", path)
        assert answer.status == 200, answer.body
        return answer.body

    def names(self):
        return [entry["name"] for entry in self.call("GET", "dir", "/").json]

    @contextlib.contextmanager
    def half_written(self, path):
        """Yields what sends the rest, and returns the status."""
        with socket.create_connection(self.api.address, DEADLINE) as sock:
            before = len(uses(self.api.daemon))
            head = f"PUT {self.url('file', path, force='true')} HTTP/1.1\r\nHost: x\r\n"
            head += f"Authorization: Bearer {self.token}\r\nContent-Length: 8\r\n\r\n"
            sock.sendall(head.encode() + b"half")
            wait_for(lambda: len(uses(self.api.daemon)) > before, "the upload to begin")
            yield lambda: sock.sendall(b"more") or int(sock.recv(4096).split()[1])


def uses(daemon):
    return [line for line in daemon.audit() if line["event"] == "volume-file"]


@pytest.fixture(scope="module")
def module_api(module_daemon):
    return Api(module_daemon(start=False, templates={"default": {"memory": "192M", "pool": 0}}))


@pytest.fixture
def api(module_api, borrow):
    """Once the volumes have gone, no layer and no VM may be left."""
    daemon = borrow(module_api.daemon, may_restart=True)
    yield module_api
    daemon.destroy_sandboxes()
    for volume in daemon.json("volume", "list"):
        daemon.ctl("volume", "rm", volume["id"])
    wait_for(lambda: not stored(daemon), "every layer to go")


@pytest.mark.sanitized
def test_a_volume_and_its_token_are_one_clients(api):
    ours, theirs = Volume(api), Volume(api, client="others")
    second = Volume(api, "second")
    ours.write("/file", b"ours")
    assert [v["volumeID"] for v in api.call("GET", "/volumes", client="others").json] == [theirs.id]
    for method in "GET", "DELETE":
        assert api.call(method, f"/volumes/{ours.id}", client="others").status == 404
        assert api.call(method, f"/volumes/{ours.id[:8]}").status == 404
    for name in "second", second.id:
        mounts = {"templateID": "base", "volumeMounts": [{"name": name, "path": "/data"}]}
        assert api.call("POST", "/v2/sandboxes", mounts, "others").status == 400

    guest = api.create()
    mac = theirs.token.rpartition(".")[2]
    forged = f"{ours.id}.others.{mac}", f"{ours.id}.agents.{mac}", ours.token[:-1]
    others = theirs.token, second.token, api.keys["agents"], guest.headers["X-Access-Token"]
    for token in *forged, *others:
        for method, kind in ("GET", "file"), ("PUT", "file"), ("DELETE", "path"):
            assert ours.call(method, kind, "/file", token=token).status == 401
    assert api.send("GET", "/volumes", None, {"X-API-Key": ours.token}).status == 401
    assert api.send("GET", "/files?path=x", None, {"X-Access-Token": ours.token}).status == 401
    assert ours.read("/file") == b"ours"
    assert {(line["client"], line["volume"]) for line in uses(api.daemon)} == {("agents", ours.id)}


def test_bad_requests_about_volumes_are_refused(api):
    volume = Volume(api)
    for name in "", "a/b", "-a", "x" * 64, volume.id, "data":
        assert api.call("POST", "/volumes", {"name": name}).status == 400
    assert api.call("POST", "/volumes", {"name": "vast", "sizeMB": 1 << 20}).status == 403
    for path in "data", "/", "/a/../b", "/a//b", "/a/", "/a:ro", "/proc/x", 7:
        body = {"templateID": "base", "volumeMounts": [{"name": "data", "path": path}]}
        assert api.call("POST", "/v2/sandboxes", body).status == 400, path
    for mounts in [volume.mount] * 2, ["data"], {"name": "data"}:
        body = {"templateID": "base", "volumeMounts": mounts}
        assert api.call("POST", "/v2/sandboxes", body).status == 400, mounts
    for query in {"mode": "rwx"}, {"mode": 1 << 12}, {"uid": -1}, {"force": "yes"}:
        assert volume.call("POST", "dir", "/a", **query).status == 400, query
    assert volume.call("GET", "file", "").status == 400
    assert volume.call("GET", "file", "/a", range="1").status == 501


@slow
def test_a_change_that_was_answered_outlasts_a_crash_and_no_half_does(api):
    volume, daemon = Volume(api), api.daemon
    for n in range(40):  # more than a stack of layers holds unmerged
        volume.write(f"/{n % 2}", b"%d" % n)
    with volume.half_written("/0"):
        volume.write("/2", b"last")
        daemon.stop(signal.SIGKILL)
    wait_for(daemon.end_cells, "the VMs to end")
    daemon.start()
    assert volume.names() == ["0", "1", "2"]
    assert [volume.read(name) for name in "012"] == [b"38", b"39", b"last"]
    full = volume.call("PUT", "file", "/0", os.urandom(70 * MIB), force="true")
    assert full.status == 507 and volume.read("/0") == b"38"
    assert api.create(volumeMounts=[volume.mount]).sh("cat /data/*") == "3839last"


@slow
def test_a_sandbox_waits_for_a_change_that_is_under_way(api):
    volume = Volume(api)
    with ThreadPoolExecutor() as pool, volume.half_written("/file") as finish:
        creating = pool.submit(api.create, volumeMounts=[volume.mount])
        reader = api.create(volumeMounts=[volume.mount | {"readOnly": True}])
        assert reader.sh("ls /data") == "" and not creating.done()
        assert finish() == 201
        assert creating.result().sh("cat /data/file") == "halfmore"


@slow
def test_a_writers_files_are_served_from_its_volume_alone(api):
    outer, inner = Volume(api), Volume(api, "inner")
    guest = api.create(volumeMounts=[outer.mount, {"name": "inner", "path": "/data/inner"}])
    sandbox = Sandbox(api.daemon, guest.id)
    sandbox.sh("cd /data; echo a >a; echo b >inner/b; ln -s /etc/passwd abs; ln -s ../etc up")
    assert outer.read("/a") == b"a\n" and inner.read("/b") == b"b\n"
    for path in "/inner/b", "/abs", "/up/passwd", "/../etc/passwd":
        assert outer.call("GET", "file", path).status == 404, path
    sandbox.sh("umount /data/inner")
    lost = inner.call("PUT", "file", "/c", b"c")
    assert lost.status == 500 and "no longer has it mounted" in lost.json["message"]

    for pause in [], ["--disk"]:
        api.daemon.ctl("pause", *pause, sandbox)
        assert outer.read("/a") == b"a\n"
        refused = outer.call("DELETE", "path", "/a")
        assert refused.status == 409 and guest.id in refused.json["message"]
    sandbox.destroy()
    assert outer.call("DELETE", "path", "/a").status == 204
    assert outer.call("GET", "file", "/abs").status == 404


@slow
def test_a_corrupt_or_damaged_volume_is_reported_and_never_formatted(api):
    volume = Volume(api)
    guest = api.create(volumeMounts=[volume.mount])
    sandbox = Sandbox(api.daemon, guest.id)
    sandbox.sh("umount /data; echo junk | dd of=/dev/vdc bs=1 seek=1080 conv=fsync status=none")
    sandbox.destroy()
    answer = volume.call("PUT", "file", "/a", b"a")
    assert answer.status == 500 and "corrupt" in answer.json["message"]
    for layer in stored(api.daemon):
        folder(api.daemon, layer).joinpath("disk").unlink(missing_ok=True)
    answer = volume.call("GET", "dir", "/")
    assert answer.status == 500 and "damaged" in answer.json["message"]


@slow
def test_a_new_key_revokes_a_volumes_token(api):
    volume = Volume(api)
    api.new_key("agents")
    api.daemon.ctl("reload")
    assert volume.call("GET", "dir", "/").status == 401
    volume.token = api.call("GET", f"/volumes/{volume.id}").json["token"]
    assert volume.names() == []


@pytest.mark.sanitized
def test_logs_are_the_sandboxs_own_lines_of_the_audit_log(api):
    guest, other = api.create(), api.create("others")
    other.sh("echo theirs")
    guest.sh("echo first TOKEN=hunter2hunter2")
    guest.sh("getent hosts refused.example; echo second")
    api.call("DELETE", guest.path)

    def logs(**query):
        answer = api.call("GET", f"/v2{guest.path}/logs?{urllib.parse.urlencode(query)}")
        return answer.json["logs"] if answer.status == 200 else answer.status

    every = logs()
    messages = [entry["message"] for entry in every]
    assert messages[0] == "create" and messages[-1].startswith("destroy")
    assert "first" in messages[1] and not any("hunter2" in m or "theirs" in m for m in messages)
    assert logs(limit=2) == every[:2] and logs(limit=2, direction="backward") == every[:-3:-1]
    assert logs(search="first") == [every[1]] and logs(limit=0) == []
    denials = logs(level="warn")
    assert denials and {entry["fields"]["host"] for entry in denials} == {"refused.example"}
    cursor = round(datetime.fromisoformat(every[1]["timestamp"]).timestamp() * 1000)
    assert logs(cursor=cursor) == every[1:]
    assert logs(cursor=cursor, direction="backward") == every[1::-1]
    for bad in {"limit": 1001}, {"level": "loud"}, {"direction": "up"}, {"cursor": "x"}:
        assert logs(**bad) == 400
    assert api.call("GET", f"/v2{other.path}/logs").status == 404


@pytest.mark.slow
def test_a_write_through_a_writer_with_history_is_a_step(api):
    volume = Volume(api, "recorded")
    writer = api.create(volumeMounts=[volume.mount], history=True)
    volume.write("/file", b"text")
    assert volume.call("GET", "file", "/file").body == b"text"
    (step,) = api.call("GET", f"{writer.path}/history").json
    assert step["command"] == f"write /file {volume.id}"
    api.call("POST", f"{writer.path}/undo", {})
    assert volume.call("GET", "file", "/file").status == 404
