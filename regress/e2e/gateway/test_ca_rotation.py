"""A new CA breaks no guest, not even a program that read its roots long ago."""

import signal

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from gateway_fixtures import URL, rule
from gateway_guest import ConfigError
from gateway_whole import Whole
from gateway_world import Authority
from harness import wait_for

# It reads its roots once, and then fetches each URL that is written to a pipe.
OLD_PROGRAM = """
import os, ssl, urllib.request
context = ssl.create_default_context(cafile="/etc/spaced/ca.crt")
os.mkfifo("/tmp/out"), os.mkfifo("/tmp/in")
while True:
    try:
        said = urllib.request.urlopen(open("/tmp/in").read(), context=context).read()
    except OSError as error:
        said = str(error).encode()
    with open("/tmp/out", "wb") as out:
        out.write(said)
"""


@pytest.fixture
def gateway(world, new_daemon):
    templates = {"default": {"memory": "256M", "pool": 0}}
    return Whole(world, new_daemon(start=False, templates=templates))


def pair(cert):
    return {"cert": cert, "key": cert.with_suffix(".key")}


def old_program_gets(guest, name):
    script = f"printf https://{name}.example.test >/tmp/in && cat /tmp/out"
    return guest.sh(f"until [ -p /tmp/in ]; do sleep 0.1; done; {script}")


def trusts(guest, cert):
    return guest.sh("cat /etc/spaced/ca.crt") == cert.read_text().strip()


@pytest.mark.slow
def test_guests_keep_their_ca_until_they_boot_or_it_is_retired(allow, origin, gateway, tmp_path):
    daemon, first, second = gateway.daemon, gateway.ca, tmp_path / "second.crt"
    running, saved = allow(rule("*.example.test")), gateway.create("main")
    daemon.ctl("restart", running.sandbox)
    for guest in running, saved:
        daemon.ctl("exec", "--detach", guest.sandbox, "--", "python3", "-c", OLD_PROGRAM)
        assert old_program_gets(guest, "before") == "hello"
    daemon.ctl("pause", "--disk", saved.sandbox)

    # Each name is new, so that no certificate is one that edge has kept.
    gateway.reload(ca=pair(second) | {"previous": [pair(first)]})
    assert [found.get("ca") for found in daemon.json("list")] == ["previous"] * 2
    assert old_program_gets(running, "rotated") == "hello"
    running.crash("keyd")
    assert old_program_gets(running, "adopted") == "hello"
    daemon.ctl("resume", saved.sandbox)
    assert old_program_gets(saved, "resumed") == "hello"
    assert trusts(saved, first) and saved.status(URL) == 200

    daemon.ctl("restart", running.sandbox)
    daemon.ctl("status", "--wait", "5m")
    for guest in running, gateway.create("main"):
        assert trusts(guest, second) and guest.status(URL) == 200
        assert "ca" not in guest.sandbox.show()

    # edge has a certificate for this name from the first CA.
    gateway.reload(ca=pair(second))
    wait_for(lambda: saved.status(URL) == 200 and trusts(saved, second), "the new CA")
    assert "CERTIFICATE_VERIFY_FAILED" in old_program_gets(saved, "retired")


@pytest.mark.slow
def test_a_guest_that_slept_through_a_new_ca_and_a_restart_gets_it(allow, gateway, tmp_path):
    daemon, second = gateway.daemon, tmp_path / "second.crt"
    guest = allow(rule())
    daemon.ctl("pause", guest.sandbox)
    gateway.reload(ca=pair(second))
    # This writes its record, which then names the new CA.
    daemon.ctl("set", guest.sandbox, "--ttl", "1h")
    daemon.stop(signal.SIGKILL)
    daemon.start(wait=False)
    assert guest.sandbox.show()["state"] == "paused"
    daemon.ctl("pause", "--disk", guest.sandbox)
    daemon.stop(signal.SIGKILL)
    daemon.start(wait=False)
    daemon.ctl("resume", guest.sandbox)
    assert trusts(guest, second)


@pytest.mark.sanitized
def test_a_previous_ca_must_be_whole(gateway, world, tmp_path):
    for previous, cause in [
        (pair(tmp_path / "absent.crt"), "absent.key: No such file"),
        (
            pair(gateway.ca) | {"cert": world.authority.cert},
            "world.crt: its certificate is not for",
        ),
        ({"cert": gateway.ca}, "give both"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            gateway.reload(ca={"previous": [previous]})


@pytest.mark.sanitized
def test_an_expired_ca_is_skipped_only_if_it_is_a_previous_one(gateway, world, tmp_path):
    old = Authority(tmp_path, "old")
    old.cert.write_bytes(old.sign(old.name, old.key, x509.BasicConstraints(True, None), -1))
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (key := old.cert.with_suffix(".key")).touch(0o600)
    key.write_bytes(old.key.private_bytes(serialization.Encoding.PEM, *form))

    gateway.reload(ca={"previous": [pair(old.cert), pair(gateway.ca)]})
    wait_for(lambda: "old.crt has expired" in gateway.log(), "the warning")
    mismatched = pair(gateway.ca) | {"cert": world.authority.cert}
    with pytest.raises(ConfigError, match=r"world\.crt: its certificate is not for"):
        gateway.reload(ca={"previous": [pair(old.cert), mismatched]})
    with pytest.raises(ConfigError, match="ca: its certificate has expired"):
        gateway.reload(ca=pair(old.cert))
