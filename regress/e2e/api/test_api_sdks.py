"""E2B's own SDKs, unmodified, against a real daemon.  The cases are in regress/sdk."""

import json
import os
import re
import subprocess

import pytest
import yaml

from api_fixtures import GROUPS, Api
from harness import TOP, VENVS, run

PYTHON_CASES, JAVASCRIPT_CASES = (
    TOP / "regress/sdk" / name for name in ("test_python.py", "test_javascript.mjs")
)
NODE = os.environ.get("SPACED_NODE", "node")
EXAMPLE = yaml.safe_load((TOP / "etc/interpreter.yaml").read_text())["templates"]
INTERPRETER_TEMPLATES = {
    "default": {"memory": "256M", "pool": 0},
    "code-interpreter-v1": EXAMPLE["code-interpreter-v1"] | {"pool": 0},
    "unprepared": {"image": "interpreter", "pool": 0},
}
PATIENCE = 1200
slow = pytest.mark.slow


def cases(file, prefix):
    return re.findall(rf"^(?:def|  async| ) ({prefix}_\w+)[(:]", file.read_text(), re.M)


def node_for(folder):
    """Node.js, unless it is too old for the SDK in that folder."""
    package = json.loads((folder / "node_modules/e2b/package.json").read_text())
    least = re.search(r"[\d.]+", package["engines"]["node"])[0]
    found = run([NODE, "--version"]).stdout.strip("v\n")
    if [*map(int, found.split("."))] < [*map(int, least.split("."))]:
        pytest.skip(f"this SDK needs Node.js {least}, not {found}; name one in SPACED_NODE")
    return NODE


class Sdks:
    """One SDK at a time, which has the daemon to itself."""

    def __init__(self, api):
        self.api, self.argv, self.child = api, None, None
        self.logged = len(api.daemon.log())

    def close(self):
        if self.child is not None:
            with self.child:
                self.child.kill()
            self.api.daemon.destroy_sandboxes()

    def check(self, case, folder, *argv):
        if self.argv != (folder, argv):
            self.close()
            self.argv = folder, argv
            self.child = subprocess.Popen(
                argv,
                cwd=folder,
                env={"PATH": os.environ["PATH"], **self.api.environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        print(case, file=self.child.stdin, flush=True)
        outcome, text = json.loads(self.child.stdout.readline())
        if outcome == "skipped":
            pytest.skip(text)
        assert outcome == "passed", text
        assert " died" not in self.api.daemon.log()[self.logged :]

    def python(self, release, case):
        self.check(case, "/", VENVS / release / "bin/python", PYTHON_CASES)

    def javascript(self, release, case):
        folder = VENVS / f"{release}.node"
        self.check(case, folder, node_for(folder), JAVASCRIPT_CASES)


@pytest.fixture(scope="module")
def sdks(module_daemon):
    yield (made := Sdks(Api(module_daemon(start=False))))
    made.close()


@pytest.fixture(scope="module")
def interpreters(module_daemon):
    daemon = module_daemon(start=False, templates=INTERPRETER_TEMPLATES)
    api = Api(daemon, start=False)
    (secret := daemon.dir / "secret").touch(0o600)
    secret.write_text("a secret of the host's")
    daemon.configure(
        credentials={"forge": {"file": secret, "env_name": "FORGE_TOKEN"}},
        groups=GROUPS | {"forge": [{"host": "forge.example", "credential": "forge"}]},
    )
    daemon.start(wait=False).ctl("status", "--wait", PATIENCE, timeout=2 * PATIENCE)
    yield (made := Sdks(api))
    made.close()


@pytest.mark.parametrize("case", cases(PYTHON_CASES, "test"))
@pytest.mark.once
def test_python(sdks, case):
    sdks.python("e2b", case)


@slow
@pytest.mark.parametrize("case", cases(PYTHON_CASES, "test"))
def test_older_python(sdks, case):
    sdks.python("e2b-old", case)


@slow
@pytest.mark.parametrize("case", cases(PYTHON_CASES, "ports"))
@pytest.mark.parametrize("release", ["e2b", "e2b-old"])
def test_python_ports(sdks, release, case):
    sdks.python(release, case)


@slow
@pytest.mark.parametrize("case", cases(PYTHON_CASES, "storage"))
def test_python_storage(sdks, case):
    sdks.python("e2b", case)


@slow
@pytest.mark.parametrize("case", cases(JAVASCRIPT_CASES, "storage"))
def test_javascript_storage(sdks, case):
    sdks.javascript("e2b", case)


@slow
@pytest.mark.parametrize("case", cases(JAVASCRIPT_CASES, "test"))
@pytest.mark.parametrize("release", ["e2b", "e2b-old"])
def test_javascript(sdks, release, case):
    sdks.javascript(release, case)


@slow
@pytest.mark.parametrize("case", cases(PYTHON_CASES, "interpreter"))
def test_python_interpreter(interpreters, case):
    interpreters.python("e2b", case)


@slow
@pytest.mark.parametrize("case", cases(JAVASCRIPT_CASES, "interpreter"))
@pytest.mark.parametrize("release", ["e2b", "e2b-old"])
def test_javascript_interpreter(interpreters, release, case):
    interpreters.javascript(release, case)
