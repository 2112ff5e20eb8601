"""OAuth's client credentials and GitHub Apps, with the whole daemon and a real OAuth server."""

import json
import sys
import threading
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import gateway_services as services
import search
from gateway_fixtures import API, rule
from gateway_guest import ConfigError
from gateway_whole import Whole
from gateway_world import ORIGIN, SQUID
from harness import SPACED, TOP, run, wait_for

PORT = 4443
URL = f"https://{API}:{PORT}"
SECRET, AWKWARD = "client-0123456789", "a+b/c d&e=f:g%41"
CRM = rule(ports=PORT, credential="crm")
PEM = serialization.Encoding.PEM


class Issuer:
    def __init__(self, world):
        self.world, self.dir = world, world.dir / "oauth"
        self.reset()
        program = sys.executable, TOP / "regress/clients/oauth_server.py"
        world.start([*program, f"{ORIGIN}:{PORT}", world.cert, self.dir], (ORIGIN, PORT))

    def reset(self):
        self.settings = {}
        self.set(secret=SECRET, method="client_secret_basic", life=3600, is_down=False)
        self.world.file("oauth/issued", "")

    def set(self, **settings):
        self.settings |= settings
        self.world.file("oauth/draft", json.dumps(self.settings)).rename(self.dir / "settings")

    def issued(self):
        return [json.loads(line) for line in (self.dir / "issued").read_text().splitlines()]

    def credentials(self, secret=SECRET, **keys):
        oauth = {"token_url": f"{URL}/token", "client_id": "agents"} | keys
        file = self.world.file("secrets/crm", f"{secret}\n", 0o600)
        return {"crm": {"file": file, "oauth": oauth}}

    def app(self, is_its_key=True, **keys):
        key = rsa.generate_private_key(65537, 2048)
        form = serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        if is_its_key:
            public = key.public_key().public_bytes(PEM, serialization.PublicFormat.PKCS1)
            self.set(public_key=public.decode())
        app = {"api": f"{URL}/v3/", "app_id": 7, "installation": 42} | keys
        file = self.world.file("secrets/app", key.private_bytes(PEM, *form), 0o600)
        return {"crm": {"file": file, "github_app": app, "basic_user": "x-access-token"}}


@pytest.fixture(scope="module")
def started(world):
    return Issuer(world)


@pytest.fixture
def issuer(started):
    started.reset()
    return started


@pytest.fixture
def load(world, new_daemon):
    """Reloads a daemon of its own, which has no sandbox."""
    daemon = new_daemon(start=False, templates={"default": {"memory": "256M", "pool": 0}})
    whole = Whole(world, daemon)

    def reload(credentials, **upstream):
        whole.reload(credentials=credentials, upstream={"ca_file": world.authority.cert} | upstream)

    reload.daemon = whole.daemon
    return reload


@pytest.fixture(scope="module")
def gateway(world, module_daemon):
    return Whole(world, module_daemon(start=False))


@pytest.mark.sanitized
def test_a_reload_gets_a_token_or_says_why_not(load, issuer):
    load(issuer.credentials(scope=["read", "write"], params={"audience": "a&b"}))
    form = {"grant_type": "client_credentials", "scope": "read write", "audience": "a&b"}
    assert [line["form"] for line in issuer.issued()] == [form]
    issuer.set(secret=AWKWARD, method="client_secret_post")
    load(issuer.credentials(AWKWARD))
    assert len(issuer.issued()) == 2

    for cause, secret, keys in [
        ("invalid_client; check the client_id", AWKWARD, {"client_auth": "basic"}),
        ("invalid_client", SECRET, {}),
        ("invalid_scope", AWKWARD, {"scope": "admin"}),
        ("404; check the URL", AWKWARD, {"token_url": f"{URL}/absent"}),
        ("only over TLS", AWKWARD, {"token_url": f"http://{API}/token"}),
        ("give its client_id", AWKWARD, {"client_id": None}),
        ("its secret is empty", "", {}),
    ]:
        with pytest.raises(ConfigError, match=cause):
            load(issuer.credentials(secret, **keys))

    # The secret is not sent to a server that is not trusted, nor under spaced -n.
    load(issuer.credentials(AWKWARD), ca_file=None)
    assert "see upstream.ca_file; trying again" in load.daemon.log()
    run([SPACED, "-n", "-f", load.daemon.config_file])
    assert len(issuer.issued()) == 2 and AWKWARD not in load.daemon.log()


@pytest.mark.sanitized
def test_an_app_asks_for_a_narrow_token(load, issuer):
    narrow = {"repositories": ["site", "docs"], "permissions": {"contents": "write"}}
    load(issuer.app(**narrow))
    assert [line["asked"] for line in issuer.issued()] == [narrow]
    with pytest.raises(ConfigError, match="401; check the id") as refusal:
        load(issuer.app(is_its_key=False))
    assert "eyJ" not in str(refusal.value)
    (credentials := issuer.app())["crm"]["file"].write_text(SECRET)
    with pytest.raises(ConfigError, match="the app's private key"):
        load(credentials)
    with pytest.raises(ConfigError, match="an empty list for all"):
        load(issuer.app(repositories=[]))


@pytest.mark.slow
def test_a_secret_from_a_command_goes_through_the_parent_proxy(load, issuer, world):
    log = services.start_squid(world)
    credentials = issuer.credentials()
    credentials["crm"] |= {"file": None, "command": ["echo", SECRET]}
    credentials["proxy"] = {"command": ["echo", services.SECRETS["proxy"]], "basic_user": "ci"}
    proxy = {"url": "http://fixed.example.test:3128", "credential": "proxy"}
    load(credentials, proxy=proxy, hosts={"fixed.example.test": SQUID})
    assert len(issuer.issued()) == 1
    wait_for(lambda: f"ci CONNECT {API}:{PORT}" in log.read_text(), "the proxy's log")


@pytest.mark.slow
def test_only_a_confined_process_has_the_secret(load, issuer, origin):
    release = threading.Event()
    origin.handler = lambda *_: release.wait()
    credentials = issuer.credentials(token_url=f"https://{API}/token")
    (reload := threading.Thread(target=load, args=[credentials])).start()
    try:
        wait_for(lambda: origin.requests, "the request for a token")
        status = (helper := load.daemon.process("token")).status()
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0)
        assert [path.name for path in (helper.dir / "root").iterdir()] == ["etc"]
        everyone = load.daemon.parent_process(), *load.daemon.processes()
        assert [p for p in everyone if search.in_memory(p, {SECRET.encode()})] == [helper]
    finally:
        release.set()
        reload.join()


LOAD = """
import collections, http.client, sys, threading, time
statuses, end = collections.Counter(), time.time() + 20
def ask():
    while time.time() < end:
        connection = http.client.HTTPSConnection(sys.argv[1])
        for _ in range(20):
            connection.request("GET", "/api")
            with connection.getresponse() as reply:
                reply.read()
                statuses[reply.status] += 1
threads = [threading.Thread(target=ask) for _ in range(4)]
for step in "start", "join":
    [getattr(thread, step)() for thread in threads]
print(*statuses, statuses.total())
"""


@pytest.mark.slow
def test_tokens_expire_under_load_and_no_request_fails(allow, issuer, gateway):
    issuer.set(life=4)
    guests = allow(CRM, credentials=issuer.credentials()), gateway.create("main")
    before, began = len(issuer.issued()), time.monotonic()
    runs = [guest.spawn("python3", "-c", LOAD, f"{API}:{PORT}") for guest in guests]
    for child in runs:
        out, errors = child.communicate()
        *statuses, count = out.split()
        assert (statuses, errors) == ([b"200"], b"") and int(count) >= 80
    # One fetch serves both sandboxes, every three seconds.
    assert 5 <= len(issuer.issued()) - before <= (time.monotonic() - began) / 3 + 2
    guests[1].close()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["credentials", "app"])
def test_a_guest_has_neither_a_token_nor_its_endpoint(allow, issuer, gateway, kind):
    guest = allow(CRM, credentials=getattr(issuer, kind)())
    gateway.reload()
    *_, earlier, present = (line["token"] for line in issuer.issued())
    echoed = guest.curl("-f", f"{URL}/api").stdout
    assert json.loads(echoed)[-2:] == ["*" * len(earlier), "*" * len(present)]
    paths = ["token", "x/../%74oken/"]
    if kind == "app":
        paths = ["v3/app/installations/1/access_tokens", "v3/installation/token"]
    for path in paths:
        assert guest.status("--path-as-is", "-XPOST", f"{URL}/{path}") == 403
    guest.logged(verdict="deny", rule="token endpoint of crm")


@pytest.mark.slow
def test_an_outage_keeps_a_good_token_and_then_requests_wait(allow, issuer, gateway):
    issuer.set(life=3600)
    credentials = issuer.credentials()
    guest = allow(CRM, credentials=credentials)
    issuer.set(is_down=True)
    gateway.reload()
    assert guest.status(f"{URL}/api") == 200

    # A token for another scope is not as good.
    gateway.reload(credentials=issuer.credentials(scope="read"))
    assert guest.status(f"{URL}/api") == 503
    gateway.reload()
    waiting = guest.spawn("curl", "-fsSv", f"{URL}/api")
    next(line for line in waiting.stderr if line.startswith(b"> GET"))
    issuer.set(is_down=False, life=3)
    assert waiting.wait() == 0

    # One that is kept through a reload still runs out.
    issuer.set(is_down=True)
    mark = len(gateway.log())
    gateway.reload()
    wait_for(lambda: "crm has run out" in gateway.log()[mark:], "the token to run out")
