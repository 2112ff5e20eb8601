"""A caller's own egress rules, with real guests in the closed world."""

import base64
import json
import signal

import pytest

from api_fixtures import Api
from gateway_fixtures import API, KEY, TOKEN, credential, rule
from gateway_whole import Whole
from gateway_world import DECOY, ORIGIN
from harness import Sandbox, wait_for
from snapshot_tools import clear, events
from test_api_sdks import JAVASCRIPT_CASES, PYTHON_CASES, Sdks, cases

OTHER, ELSEWHERE, OUTSIDE = "other.example.test", "decoy.example.test", "outside.test"
ALL = "0.0.0.0/0"
GROUPS = {
    "mirrors": [rule("*.example.test", ports=[80, 443]), {"networks": [DECOY], "ports": [80]}],
    "forge": [
        rule(credential="token"),
        rule(OTHER, credential="key"),
        rule("pinned.example.test", protocol="tls"),
    ],
}
VALUE = "caller-5f0c2a9e71d4b8"
HOSTS = API, OTHER, ELSEWHERE, DECOY, OUTSIDE

# Prints each host that answers 200.  An emulated curl would take seconds.
ASK = r"""
for host; do
    code=none
    if exec 3<>"/dev/tcp/$host/80"; then
        printf 'GET / HTTP/1.1\r\nHost: %s\r\n\r\n' "$host" >&3
        read -r _ code _ <&3
    fi
    [ "$code" != 200 ] || echo "$host"
done
"""


@pytest.fixture(scope="module")
def module_api(world, module_daemon):
    daemon = module_daemon(start=False, templates={"default": {"memory": "256M", "pool": 0}})
    made = Api(daemon, start=False)
    daemon.configure(
        credentials={name: credential(world, name) for name in ("token", "key")},
        groups=GROUPS,
        upstream={"ca_file": world.authority.cert},
    )
    Whole(world, daemon)
    return made


@pytest.fixture
def web(serve):
    serve(80, DECOY)
    return serve(80)


@pytest.fixture
def echo(origin):
    """It answers with the request's headers, and with VALUE whoever asks."""
    origin.handler = lambda peer, head: peer.reply(
        json.dumps(dict(head.fields) | {"known": VALUE}).encode()
    )
    return origin


@pytest.fixture
def api(world, module_api, borrow, web):
    borrow(module_api.daemon, may_restart=True)
    with world.host.enter():
        yield module_api
    clear(module_api.daemon)


def create(api, **network):
    return Sandbox(api.daemon, api.create(network=network).id)


def update(api, sandbox, **network):
    answer = api.call("PUT", f"/sandboxes/{sandbox.id}/network", network)
    assert answer.status == 204, answer.body


def reach(sandbox):
    return sandbox.exec("bash", "-c", ASK, "bash", *HOSTS).stdout.split()


@pytest.mark.once
def test_rules_only_narrow_the_groups(api):
    sandbox = create(api, allowOut=[API, OUTSIDE], denyOut=[ALL])
    assert reach(sandbox) == [API]
    shown = api.call("GET", f"/sandboxes/{sandbox.id}").json["network"]
    assert (shown["allowOut"], shown["denyOut"]) == ([API, OUTSIDE], [ALL])
    asked = api.daemon.ctl("policy", "--sandbox", sandbox, "GET", f"http://{OTHER}/", status=1)
    assert "deny_out" in asked.stdout
    for network, reached in (
        ({"allowOut": ["*"], "denyOut": [ALL]}, [API, OTHER, ELSEWHERE]),
        ({"allowOut": [f"{DECOY}/32"], "denyOut": [ALL]}, [ELSEWHERE, DECOY]),
        ({"denyOut": [ORIGIN]}, [ELSEWHERE, DECOY]),
        ({}, [API, OTHER, ELSEWHERE, DECOY]),
    ):
        update(api, sandbox, **network)
        assert reach(sandbox) == reached, network
    assert api.call("PUT", f"/sandboxes/{sandbox.id}/network", {}, "others").status == 404


@pytest.mark.slow
def test_long_rules_last_and_crowd_nothing_out(api):
    names = [f"{'x' * 60}.{n}.example.test" for n in range(999)]
    sandbox = create(api, allowOut=[*names, API], denyOut=[ALL])
    (event,) = (line for line in api.daemon.audit(sandbox) if line["event"] == "create")
    (listed,) = api.daemon.json("list")
    assert event["groups"] == ["mirrors"]
    assert event["network"] == listed["network"] == {"allow_out": 1000, "deny_out": 1}
    api.daemon.ctl("reload")
    assert reach(sandbox) == [API]
    api.daemon.kill(uplink := sandbox.process("uplink"))
    wait_for(lambda: not uplink.alive() and reach(sandbox), "a new uplink")
    assert reach(sandbox) == [API]


@pytest.mark.slow
def test_an_update_cuts_open_connections(api, serve):
    serve(443).handler = lambda peer, _: peer.begin_chunks() or peer.chunk(b"begun\n")
    sandbox = create(api)
    client = api.daemon.spawn("exec", sandbox, "--", "curl", "-sSN", f"https://{API}/")
    assert client.stdout.readline() == b"begun\n"
    update(api, sandbox, allowOut=[OTHER], denyOut=[ALL])
    assert client.wait(60) != 0


@pytest.mark.slow
def test_rules_stay_with_the_sandbox_and_its_branches(api):
    daemon, sandbox = api.daemon, create(api)
    daemon.ctl("snapshot", sandbox)
    update(api, sandbox, allowOut=["*.test"], denyOut=[ALL])
    update(api, sandbox, allowOut=[OTHER], denyOut=[ALL])
    assert events(sandbox, "groups")[-1]["network"]["allow_out"] == [OTHER]
    for steps in (
        [["rollback"]],
        [["pause", "--disk"], ["resume"]],
        [["restart"]],
    ):
        for step in steps:
            daemon.ctl(*step, sandbox)
        assert reach(sandbox) == [OTHER], steps
    daemon.ctl("groups", sandbox, "mirrors")
    branch = Sandbox(daemon, daemon.ctl("branch", sandbox).stdout.strip())
    assert reach(branch) == [OTHER]
    update(api, branch)
    for how in signal.SIGKILL, signal.SIGTERM:
        daemon.stop(how)
        daemon.start()
        assert reach(sandbox) == [OTHER]
    assert len(reach(branch)) == 4 and OTHER in daemon.ctl("show", sandbox).stdout


def setting(*hosts, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return {host: [{"transform": {"headers": named}}] for host in hosts}


def fetch(sandbox, host, options=""):
    return json.loads(sandbox.sh(f"curl -sS {options} https://{host}/"))


def stored(daemon):
    files = (daemon.log_file, daemon.audit_log, *(daemon.state_dir / "engine").glob("state.db*"))
    return b"".join(file.read_bytes() for file in files)


@pytest.mark.sanitized
def test_headers_are_set_and_masked_for_their_host_alone(api, echo, web):
    rules = setting(API, OUTSIDE, Authorization=f"Bearer {VALUE}", X_Team="blue")
    sandbox = create(api, rules=rules)
    seen = fetch(sandbox, API, "-H 'X-Team: red' -H 'X-Own: kept'")
    sent = echo.requests[-1]
    assert (sent["authorization"], sent["x-team"]) == (f"Bearer {VALUE}", "blue")
    assert set(seen["authorization"] + seen["known"]) == {"*"}
    assert (seen["x-team"], seen["x-own"]) == ("blue", "kept")
    seen = fetch(sandbox, OTHER)
    assert "authorization" not in seen and seen["known"] == VALUE

    # Not in the clear, and not to a host that the groups lack.
    assert OUTSIDE not in reach(sandbox)
    assert web.requests and not any(request["authorization"] for request in web.requests)
    shown = api.call("GET", f"/sandboxes/{sandbox.id}").json["network"]["rules"]
    assert shown == setting(API, OUTSIDE, Authorization="***", X_Team="***")
    assert "sealed" not in sandbox.show()["network"]
    assert b"sealed" in (everything := stored(api.daemon)) and VALUE.encode() not in everything
    assert base64.b64encode(VALUE.encode())[:24] not in everything


@pytest.mark.slow
def test_headers_give_way_to_credentials(api, echo):
    hosts = API, OTHER, "pinned.example.test"
    rules = setting(*hosts, Authorization=VALUE, X_Api_Key=VALUE)
    sandbox = create(api, allowOut=["group:forge"], rules=rules)

    def sent(host, options=""):
        fetch(sandbox, host, options)
        return echo.requests[-1]["authorization"], echo.requests[-1]["x-api-key"]

    assert sent(API) == sent(API, "-H 'Authorization: own'") == (f"Bearer {TOKEN}", VALUE)
    assert sent(OTHER, '-H "X-Api-Key: $KEY"') == (VALUE, KEY)
    assert sent(OTHER) == sent("pinned.example.test") == (VALUE, VALUE)
    assert set(fetch(sandbox, API)["authorization"]) == set("Bearer *")
    assert "echo the credential" in sandbox.sh("curl -sS -X TRACE https://pinned.example.test/")


@pytest.mark.slow
def test_headers_last_and_are_nobody_elses(api, echo):
    daemon, sandbox = api.daemon, create(api)

    def sent(by):
        fetch(by, API)
        return echo.requests[-1]["x-key"]

    daemon.ctl("snapshot", "--name", "before", sandbox)
    update(api, sandbox, rules=setting(API, X_Key=VALUE))
    daemon.ctl("rollback", sandbox)
    assert sent(sandbox) == VALUE
    branch = Sandbox(daemon, daemon.ctl("branch", sandbox).stdout.strip())
    assert sent(branch) == VALUE
    update(api, branch)
    assert sent(branch) is None and "*" in fetch(branch, API)["known"]
    assert sent(Sandbox(daemon, api.create(templateID="before").id)) is None
    stranger = Sandbox(daemon, api.create("others").id)
    assert sent(stranger) is None and fetch(stranger, API)["known"] == VALUE

    # A client cannot hide what it does from the log.
    sandbox.exec("true", VALUE)
    assert VALUE in events(sandbox, "exec")[-1]["argv"]

    daemon.stop()
    daemon.start()
    assert sent(sandbox) == VALUE
    (daemon.state_dir / "seal.key").unlink()
    daemon.reload()
    assert "give them again" in sandbox.sh(f"curl -sS https://{API}/")
    update(api, sandbox, rules=setting(API, X_Key=VALUE))
    assert sent(sandbox) == VALUE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "case"),
    [
        *(("python", case) for case in cases(PYTHON_CASES, "egress")),
        *(("javascript", case) for case in cases(JAVASCRIPT_CASES, "egress")),
    ],
)
def test_sdks(api, echo, language, case):
    sdks = Sdks(api)
    try:
        getattr(sdks, language)("e2b", case)
    finally:
        sdks.close()
    assert [request["x-key"] for request in echo.requests] == [VALUE, None]
