"""A caller's own egress rules, with real guests in the closed world."""

import signal

import pytest

from api_fixtures import Api
from gateway_fixtures import API, rule
from gateway_whole import Whole
from gateway_world import DECOY, ORIGIN
from harness import Sandbox
from snapshot_tools import clear, events

OTHER, ELSEWHERE, OUTSIDE = "other.example.test", "decoy.example.test", "outside.test"
ALL = "0.0.0.0/0"
GROUPS = {
    "mirrors": [rule("*.example.test", ports=[80, 443]), {"networks": [DECOY], "ports": [80]}],
    "forge": [],
}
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
    daemon.configure(groups=GROUPS, upstream={"ca_file": world.authority.cert})
    Whole(world, daemon)
    return made


@pytest.fixture
def api(world, module_api, borrow, serve):
    serve(80), serve(80, DECOY)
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
