"""Builds through the API: by E2B's own SDKs, by Harbor, and by clients that mean harm."""

import io
import json
import os
import tarfile
from urllib.parse import urlsplit

import pytest

import oci
from build_fixtures import (
    BUNDLE,
    PATH,
    PATIENCE,
    REGISTRY,
    building_api,
    image_dir,
    push,
    registry,
    small_layer,
)
from harness import TOP, VENVS, run, wait_for
from test_api_sdks import Sdks, cases, node_for

pytestmark = pytest.mark.slow

PYTHON_CASES = TOP / "regress/sdk/test_python_builds.py"
HARBOR = VENVS / "harbor/bin/harbor"
FILES = {"app/one.txt": "1", "app/.hidden": "", "app/sub/two": "2"}
FILES["odd $name"] = "#!/bin/sh\necho odd\n"


@pytest.fixture(scope="module")
def module_api(world, module_daemon, tmp_path_factory):
    images = image_dir(tmp_path_factory.mktemp("sdks"), small=small_layer("/bin/bash"))
    templates = {"default": {"memory": "256M", "pool": 0}}
    daemon = module_daemon(start=False, image_dir=images, templates=templates)
    return building_api(world, daemon, images=["small"])


@pytest.fixture
def api(world, module_api):
    with world.host.enter():
        yield module_api
    daemon = module_api.daemon
    daemon.destroy_sandboxes()
    for template in daemon.json("templates"):
        if template["source"] == "build":
            daemon.ctl("templates", "rm", f"{template['name']}:{template['id']}")
    assert " died" not in daemon.log()


@pytest.fixture
def files(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("case", cases(PYTHON_CASES, "test"))
def test_python(api, files, case):
    sdks = Sdks(api)
    try:
        sdks.check(case, files, VENVS / "e2b/bin/python", "-B", PYTHON_CASES)
    finally:
        sdks.close()


@pytest.mark.parametrize("release", ["e2b", "e2b-old"])
def test_javascript(api, files, release):
    script, folder = TOP / "regress/sdk/test_javascript_builds.mjs", VENVS / f"{release}.node"
    environment = {"PATH": os.environ["PATH"], **api.environment}
    run([node_for(folder), script, files, release], cwd=folder, env=environment, timeout=PATIENCE)


def archive(*entries):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        for info, content in entries:
            tar.addfile(info, io.BytesIO(content))
    return data.getvalue()


class Build:
    """One COPY, call by call."""

    HASH = "ab" * 32

    def __init__(self, api, client="agents", name="shared"):
        self.api, self.client = api, client
        begun = api.call("POST", "/v3/templates", {"name": name, "memoryMB": 128}, client)
        assert begun.status == 202, begun.body
        self.id = begun.json["buildID"]
        self.path = f"/templates/{name}/builds/{self.id}"
        offer = api.call("GET", f"/templates/{name}/files/{self.HASH}", None, client).json
        assert offer["present"] is False
        self.upload = urlsplit(offer["url"])._replace(scheme="", netloc="").geturl()

    def put(self, data, url=None):
        return self.api.send("PUT", url or self.upload, data, {}).status

    def start(self, source="file", client=None):
        step = {"type": "COPY", "args": [source, "/file", "", ""], "filesHash": self.HASH}
        request = {"fromImage": "localhost/small", "steps": [step]}
        return self.api.call("POST", f"/v2{self.path}", request, client or self.client).status

    def status(self, client=None):
        return self.api.call("GET", f"{self.path}/status", None, client or self.client)

    def wait(self):
        wait_for(lambda: self.status().json["status"] != "building", "a build", PATIENCE)
        return self.status().json


def test_no_client_reaches_anothers_build_or_upload(api):
    mine = Build(api)
    assert mine.put(archive(oci.entry("file", b"mine"))) == 200
    for method, path, body in [
        ("GET", f"/templates/shared/files/{Build.HASH}", None),
        ("GET", "/templates/aliases/shared", None),
        ("GET", "/templates/shared/tags", None),
        ("GET", "/v2/templates/shared", None),
        ("DELETE", "/templates/shared", None),
        ("POST", "/templates/tags", {"target": f"shared:{mine.id}", "tags": ["a"]}),
        ("DELETE", f"/sandboxes/{mine.id[-12:]}", None),
    ]:
        assert api.call(method, path, body, "others").status == 404, path
    assert (mine.start(client="others"), mine.status("others").status) == (404, 404)
    assert api.call("GET", "/v2/templates", None, "others").json == []
    assert mine.put(b"", mine.upload.replace("upload-ab", "upload-cd")) == 401

    theirs = Build(api, "others")
    assert theirs.put(archive(oci.entry("file", b"poison"))) == 200
    assert (theirs.start(), mine.start(), mine.start()) == (202, 202, 409)
    assert mine.put(archive(oci.entry("file", b"late"))) >= 400
    assert (theirs.wait()["status"], mine.wait()["status"]) == ("ready", "ready")
    assert api.create(templateID="shared").sh("cat /file") == "mine"
    stolen = api.call("POST", "/v2/sandboxes", {"templateID": f"shared:{mine.id}"}, "others")
    assert stolen.status == 404


@pytest.mark.parametrize(
    ("source", "entries"),
    [
        ("../../etc/shadow", []),
        ("out/shadow", [oci.symlink("out", "/etc")]),
        ("file", [oci.symlink("out", "/var/lib/spaced"), oci.entry("out/file")]),
        ("file", [oci.hardlink("file", "/etc/shadow")]),
    ],
)
def test_an_upload_reaches_nothing_of_the_builder(api, source, entries):
    build = Build(api)
    assert (build.put(archive(*entries)), build.start(source)) == (200, 202)
    outcome = build.wait()
    assert (outcome["status"], outcome["reason"]["step"]) == ("error", "1")


def test_a_build_counts_as_a_sandbox(api):
    clients = api.daemon.config["clients"]
    api.daemon.reload(clients=clients | {"agents": clients["agents"] | {"sandboxes": 1}})
    build = Build(api)
    refused = [api.call("POST", "/v3/templates", {"name": "second"})]
    never_ready = {"fromImage": "localhost/small", "readyCmd": "false"}
    assert api.call("POST", f"/v2{build.path}", never_ready).status == 202
    wait_for(lambda: "Starting the template" in build.status().json["logs"], "its boot", PATIENCE)
    refused.append(api.call("POST", "/v3/templates", {"name": "second"}))
    api.daemon.reload(clients=clients)
    assert all(a.status == 429 and b"maximum number of concurrent" in a.body for a in refused)
    assert api.call("DELETE", "/templates/shared").status == 204
    wait_for(lambda: not api.daemon.processes("monitor"), "its VM to go")


FETCH = "curl -sSf -m 60 https://{}.example.test/"
TASKS = {
    "files": {
        "Dockerfile": "WORKDIR /app\nCOPY data/ /app/data/\nRUN sort data/words >sorted\n",
        "solution": "head -n 1 sorted >answer",
        "test": '[ "$(cat /app/answer)" = apple ]',
    },
    "settings": {
        "Dockerfile": "ENV PATH=/opt/bin:$PATH MODE=quick\n"
        "RUN mkdir -p /opt/bin && ln -s /bin/busybox /opt/bin/env\n"
        "USER worker\nWORKDIR /job\n",
        "solution": "echo $(id -un) $MODE $(command -v env) >/job/answer",
        "test": '[ "$(cat /job/answer)" = "worker quick /opt/bin/env" ]',
    },
    "allowlist": {
        "Dockerfile": f"RUN {FETCH.format('mirror')} -o /from-build\n",
        "settings": 'network_mode = "allowlist"\nallowed_hosts = ["api.example.test"]\n',
        "solution": f"{FETCH.format('api')} && touch /tmp/allowed\n"
        f"{FETCH.format('mirror')} || touch /tmp/denied",
        "test": "ls /from-build /tmp/allowed /tmp/denied",
    },
    "unsolved": {
        "Dockerfile": "RUN echo 41 >/answer\n",
        "solution": "true",
        "test": '[ "$(cat /answer)" = 42 ]',
    },
}


def write_task(folder, task):
    reward = "/logs/verifier/reward.txt"
    files = {
        "task.toml": "[environment]\nbuild_timeout_sec = 1200.0\ncpus = 1\nmemory_mb = 256\n"
        + task.get("settings", ""),
        "instruction.md": "Do as the solution does.\n",
        "environment/Dockerfile": f"FROM {REGISTRY}/harbor\n{task['Dockerfile']}",
        "environment/data/words": "pear\napple\n",
        "solution/solve.sh": f"#!/bin/bash\n{task['solution']}\n",
        "tests/test.sh": f"#!/bin/bash\n{task['test']}\necho $((!$?)) >{reward}\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.skipif(not HARBOR.exists(), reason="Harbor needs Python 3.12, or micromamba")
def test_harbor(api, world, origin, tmp_path):
    def job(name):
        """Returns each task's reward."""
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **api.environment}
        environment |= {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        argv = HARBOR, "run", "-p", "tasks", "-a", "oracle", "-e", "e2b", "-n", "2", "-y"
        run([*argv, "--job-name", name], cwd=tmp_path, env=environment, timeout=2 * PATIENCE)
        trials = [json.loads(p.read_text()) for p in tmp_path.glob(f"jobs/{name}/*/result.json")]
        assert [trial["exception_info"] for trial in trials] == [None] * len(TASKS)
        return {t["task_name"]: t["verifier_result"]["rewards"]["reward"] for t in trials}

    def count(event):
        return [line["event"] for line in api.daemon.audit()].count(event)

    for name, task in TASKS.items():
        write_task(tmp_path / "tasks" / name, task)
    layer = [
        *small_layer("/bin/bash", "/bin/tar", "/bin/install", "/usr/bin/curl"),
        oci.entry(BUNDLE[1:]),
    ]
    rewards = {name: int(name != "unsolved") for name in TASKS}
    before = count("build")
    with registry(world, tmp_path):
        push(world, oci.oci_image(tmp_path / "base", layer, Env=[PATH]), "harbor")
        assert job("first") == rewards
    assert count("build") == before + len(TASKS)
    booted = count("template")
    assert job("second") == rewards
    assert (count("build"), count("template")) == (before + len(TASKS), booted)
    assert api.daemon.json("list") == []
