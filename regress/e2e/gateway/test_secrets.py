"""Credentials and the CA at start and under spaced -n.  No guest is booted."""

import contextlib
import os
import re
import shutil
import signal

import pytest

from harness import DEADLINE, SPACED, as_user, run, wait_for
from procfs import Process

pytestmark = pytest.mark.sanitized

SECRET = "s3cret-0123456789"


@pytest.fixture
def daemon(new_daemon):
    """Not started.  Its template lacks an image, which is only a warning."""
    made = new_daemon(start=False, templates={"default": {"image": "absent"}})
    (made.dir / "secret").write_text(f"{SECRET}\n")
    (made.dir / "lines").write_text(f"{SECRET}\nmore\n")
    (made.dir / "empty").touch()
    (made.dir / "short").write_text(f"{SECRET[:11]}\r\n")
    os.mkfifo(made.dir / "fifo")
    return made


def check(daemon, status):
    before = sorted(daemon.dir.iterdir())
    said = run([SPACED, "-n", "-f", daemon.config_file], status=status).stderr
    assert sorted(daemon.dir.iterdir()) == before and SECRET not in said
    return said


def fail_to_start(daemon):
    said = run([SPACED, "-d", "-f", daemon.config_file], status=1).stderr
    assert SECRET not in said and not daemon.socket.exists() and daemon.processes() == []
    return said


def one(**keys):
    return {"credentials": {"one": keys}}


# Paths that begin with @ are in the daemon's folder.
MISTAKES = {
    "credential one: .*/none: No such file": one(file="@none"),
    "credential one: .*/fifo: not a regular file": one(file="@fifo"),
    "credential one: its secret is empty": one(file="@empty"),
    "credential one: its secret holds a control byte": one(file="@lines"),
    "credential one: its secret is under 12 bytes.*set a longer one": one(file="@short"),
    "credential one: its secret is over 16": one(file=str(SPACED)),
    "credential one: client_cert: .*/none": one(file="@secret", client_cert="@none"),
    "credential one: its key must be in PEM": one(file="@secret", client_cert="@secret"),
    'credential one: this host has no user "no-such"': one(command=["true"], user="no-such"),
    "credential one: /no/such": one(command=["/no/such"]),
    "upstream.ca_file: .*/none": {"upstream": {"ca_file": "@none"}},
    "upstream.ca_file.* not a list of certificates": {"upstream": {"ca_file": "@secret"}},
    "ca: its key must be in PEM": {"ca": {"cert": "@lines", "key": "@secret"}},
    "ca: it has a certificate but no key": {"ca": {"cert": "@secret", "key": "@empty"}},
}


def place(daemon, value):
    if isinstance(value, dict):
        return {key: place(daemon, item) for key, item in value.items()}
    return daemon.dir / value[1:] if isinstance(value, str) and value[0] == "@" else value


@pytest.mark.parametrize("said", MISTAKES)
def test_mistake_fails_the_check_and_the_start(daemon, said):
    daemon.configure(**place(daemon, MISTAKES[said]))
    assert re.search(said, check(daemon, 1))
    assert re.search(said, fail_to_start(daemon))


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("cat $0 | tee /dev/stderr; exit 3", "sh exited with 3; try it as nobody"),
        ("cat $0; kill -9 $$", "sh died: Killed"),
        ("true", "sh printed nothing"),
        ("cat $0 $0", "its secret holds a control byte"),
        ("echo postgres", "its secret is under 12 bytes"),
        ("yes", "sh printed over 16"),
        pytest.param("exec sleep 1000", "sh took over 30 seconds", marks=pytest.mark.slow),
    ],
)
def test_failing_command_fails_the_start(daemon, script, said):
    daemon.configure(**one(command=["sh", "-c", script, daemon.dir / "secret"]))
    assert f"credential one: {said}" in fail_to_start(daemon)


def test_check_runs_no_command_and_makes_no_ca(daemon):
    daemon.configure(
        **one(command=["touch", daemon.dir / "ran"], user="root"),
        ca={"cert": daemon.dir / "ca.crt", "key": daemon.dir / "ca.key"},
    )
    assert check(daemon, 0).endswith("configuration OK\n")


def test_unset_variable_is_a_warning_to_the_check_and_fails_the_start(daemon):
    daemon.configure(**one(env="SPACED_TEST_UNSET"))
    assert "warning: credential one: SPACED_TEST_UNSET is not set" in check(daemon, 0)
    assert "SPACED_TEST_UNSET is not set" in fail_to_start(daemon)


def test_a_short_variable_fails_the_check_and_the_start(daemon, monkeypatch):
    daemon.configure(**one(env="SPACED_TEST_SHORT"))
    monkeypatch.setenv("SPACED_TEST_SHORT", "postgres")
    assert "its secret is under 12 bytes" in check(daemon, 1)
    assert "its secret is under 12 bytes" in fail_to_start(daemon)
    monkeypatch.setenv("SPACED_TEST_SHORT", SECRET[:12])
    check(daemon, 0)


def test_anyone_can_check_a_config_whose_secrets_are_roots(daemon):
    program = shutil.copy(SPACED, daemon.dir)
    (daemon.dir / "secret").chmod(0o600)
    daemon.configure(**one(file=daemon.dir / "secret"))
    said = run([program, "-n", "-f", daemon.config_file], **as_user(54321)).stderr
    assert "warning: credential one" in said and "Permission denied" in said


def test_command_gets_nothing_of_the_parents_and_does_not_hold_it_up(daemon):
    daemon.configure(**one(command=["sleep", "1000"]))
    daemon.environment["OTHER_SECRET"] = SECRET
    with daemon.launch() as parent:

        def find():
            for pid in daemon.parent_process().children():
                # Its other children come and go.
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    if (child := Process(pid, "")).argv()[:1] == ["sleep"]:
                        return child
            return None

        command = wait_for(find, "the command")
        names = {
            line.partition("=")[0] for line in (command.dir / "environ").read_text().split("\0")
        }
        assert names == {"PATH", "HOME", "USER", "LOGNAME", ""}
        assert set(command.status()["Uid"].split()) == {"65534"}
        assert int(command.status()["CapPrm"], 16) == 0
        wait_for(lambda: sorted(command.descriptors()) == [0, 1, 2], "three descriptors", 5)
        parent.send_signal(signal.SIGTERM)
        assert parent.wait(DEADLINE) == 0
    wait_for(lambda: not command.alive(), "the command to end", 10)


def test_as_many_credentials_as_a_config_may_have(daemon):
    files = {f"f{n}": {"file": daemon.dir / "secret"} for n in range(4056)}
    commands = {f"c{n}": {"command": ["echo", SECRET]} for n in range(40)}
    daemon.configure(credentials=files | commands)
    daemon.start(wait=False)
    assert len(daemon.parent_process().descriptors()) < 32


@pytest.mark.parametrize("names", [None, ("ca/a.crt", "ca/a.key")])
def test_ca_is_made_at_the_first_start_and_kept(daemon, names):
    cert, key = (daemon.dir / name for name in names or ("state/ca.crt", "state/ca.key"))
    daemon.configure(ca=names and {"cert": cert, "key": key})
    daemon.start(wait=False)
    assert (key.stat().st_uid, key.stat().st_mode & 0o777) == (0, 0o600)
    assert "CA:TRUE" in run(["openssl", "x509", "-in", cert, "-noout", "-text"]).stdout
    made = cert.read_bytes(), key.read_bytes()
    assert daemon.stop() == 0
    daemon.start(wait=False)
    assert (cert.read_bytes(), key.read_bytes()) == made
