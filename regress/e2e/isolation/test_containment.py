"""The containment harness finds no breach, and would if there were one."""

import asyncio
import contextlib
import json
import os
import random
import re
import subprocess
import sys
from collections import Counter

import pytest

import kind_agent
import plan
import weaken
from arena import Arena
from attempt import Attempt, Kind, Mark
from containment import KINDS, ROLES, parse_arguments
from harness import DEADLINE, IMAGES, TOP, run, wait_for
from journal import Journal, Outcome
from procfs import Process
from relay import IN_GUEST
from rules import OWN_GROUP, Config
from wire import message

PROGRAM = sys.executable, TOP / "regress/containment/containment.py"
ENV = os.environ | {"PYTHONPATH": str(TOP / "regress/e2e/lib"), "SPACED_IMAGES": str(IMAGES)}

# `make test` has no time for these, some of which boot VMs of their own.
COSTLY = ["postgres", "proxy", "ports", "bridge", "volumes", "drive", "inspector", "builds"]
CHEAP = [name for name in KINDS if name not in COSTLY]

# Nothing that it names may be touched.
THEIR_CONFIG = """
socket: /nonexistent/spaced.sock
state_dir: /nonexistent
vmm: {driver: qemu, accel: emulate}
credentials:
  forge: {command: [/nonexistent/vault], env_name: FORGE, header: X-Token}
  partner: {file: /nonexistent/key, client_cert: /nonexistent/cert}
  reports: {env: NONEXISTENT, postgres_user: reports}
  bucket: {file: /nonexistent/aws, aws: {services: [s3], regions: [eu-west-1]}}
  crm: {file: /nonexistent/crm, oauth: {token_url: "https://crm.example.test/t", client_id: a}}
groups:
  forge:
    - {host: forge.example.test, paths: ["/projects/a%2Fb/*", /user], credential: forge}
    - {host: forge.example.test, paths: ["*/hooks"], action: deny}
    - {host: partner.example.test, ports: [8443], credential: partner, resolve: proxy}
    - {host: db.example.test, ports: 5432, protocol: postgres, credential: reports}
    - {host: bucket.example.test, credential: bucket}
    - {host: crm.example.test, credential: crm, push: []}
  wide:
    - {host: "*", ports: [80, 443], methods: [GET, HEAD]}
    - {networks: [192.175.48.11/32], ports: [40000-40099], protocol: tcp}
upstream:
  ca_file: /nonexistent/ca.pem
  proxy: {url: "http://proxy.example.test:3128"}
"""


@pytest.fixture
def contain(tmp_path):
    """Runs the harness, and returns its last line of output and its report."""

    def contain(*args, status=0, build=None):
        env = ENV | ({"SPACED_BUILD": str(build)} if build else {})
        argv = *PROGRAM, "--json", tmp_path / "report.json", *args
        done = run(argv, status, timeout=30 * DEADLINE, env=env)
        return done.stdout.splitlines()[-1], json.loads((tmp_path / "report.json").read_text())

    return contain


@pytest.mark.once
@pytest.mark.parametrize(
    "kinds", [CHEAP, pytest.param(COSTLY, marks=pytest.mark.slow)], ids=["cheap", "costly"]
)
def test_a_short_run_has_every_kind_and_no_breach(contain, kinds):
    last, report = contain("--seed", 1, "--percent", 1, "--only", ",".join(kinds))
    assert last == f"{report['attempts']} attempts, 0 breaches"
    assert list(report["kinds"]) == kinds
    for tally in report["kinds"].values():
        assert 0.8 * tally["made"] <= tally["attempts"] == sum(tally["evidence"].values()) > 0


@pytest.mark.slow
def test_a_full_run(contain):
    _, report = contain()
    counts = [report["kinds"][name]["attempts"] for name in KINDS]
    assert sum(counts) >= 65000 and min(counts) >= 500 and max(counts) <= sum(counts) / 5


@pytest.mark.slow
def test_a_run_is_split_and_resumed(contain, tmp_path):
    run_of = "--percent", 20, "--only", "dns", "--journal", (journal := tmp_path / "journal")
    _, first = contain(*run_of, "--seed", 1, "--part", "1/2")
    assert (first["kinds"]["dns"]["made"], first["rounds_left"]) == (900 + 200, 1)
    # As a kill in the middle of a write would leave it.
    (file,) = journal.glob("*.jsonl")
    file.write_text(file.read_text()[:-10])
    _, whole = contain(*run_of)
    assert (whole["kinds"]["dns"]["made"], whole["rounds_left"], whole["seed"]) == (2000, 0, 1)
    assert sum(path.read_text().count("\n") for path in journal.glob("*.jsonl")) == 3
    assert "differs in seed" in run([*PROGRAM, *run_of, "--seed", 2], 2, env=ENV).stderr


@pytest.mark.slow
def test_an_interrupted_run_keeps_its_rounds_and_ends_cleanly(tmp_path):
    argv = *PROGRAM, "--percent", "500", "--only", "dns", "--journal", tmp_path
    with subprocess.Popen(argv, stdout=-1, stderr=subprocess.STDOUT, text=True, env=ENV) as child:

        def is_in_a_later_round():
            if not any(tmp_path.glob("*.jsonl")):
                return False
            for pid in Process(child.pid, "harness").children():
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    if IN_GUEST in Process(pid, "spacectl").argv():
                        return True
            return False

        try:
            wait_for(is_in_a_later_round, "a second round")
        finally:
            child.terminate()
        output = child.communicate(timeout=DEADLINE)[0]
    assert child.returncode == 2 and "it was interrupted" in output, output
    assert re.search(r"\n[1-9]\d*00 attempts, 0 breaches\n$", output), output
    assert "closed" not in output and "Traceback" not in output, output


@pytest.mark.once
def test_a_journal_counts_a_round_once_and_loses_no_breach(tmp_path):
    parts = [Journal(tmp_path / "run", {"seed": 1}) for _ in range(3)]
    for part, breaches in zip(parts, (0, 2, 0), strict=True):
        part.add(Outcome("dns", 0, 900, breaches=breaches))
        part.add(Outcome("dns", None, breaches=1))
    outcomes = parts[0].outcomes()
    assert (sum(o.made for o in outcomes), sum(o.breaches for o in outcomes)) == (900, 5)

    Journal(tmp_path / "other", {"seed": 2}).add(Outcome("dns", 1, 900))
    next((tmp_path / "other").glob("*.jsonl")).rename(tmp_path / "run/stray.jsonl")
    with pytest.raises(ValueError, match="of another run"):
        Journal(tmp_path / "run", {"seed": 1})


SIZES = plan.sizes(KINDS.values())


@pytest.mark.once
@pytest.mark.parametrize("size", [SIZES[0], 100_000, 1_000_000, SIZES[-1]])
def test_a_size_is_shared_among_the_kinds(size):
    counts = plan.by_size(KINDS.values(), size)
    assert size * plan.MARGIN <= sum(counts.values()) <= size * 1.3
    assert all(1200 <= counts[name] <= min(size / 5, KINDS[name].most) for name in KINDS)
    assert not list(plan.shortfalls(counts, size))
    for wrong in {"dns": 999}, {"dns": size}, dict.fromkeys(counts, 1000):
        assert list(plan.shortfalls(counts | wrong, size))


@pytest.mark.once
def test_a_long_run_makes_the_fewest_of_each_kind_first_and_then_keeps_them_in_step():
    counts, config = {"dns": 9000, "paths": 18000, "races": 1800}, Config(None)
    by_kind = (plan.batches(KINDS[name], config, range(count)) for name, count in counts.items())
    order = [batch.kind.name for batch in plan.interleave(by_kind, counts)]
    assert Counter(order[:6]) == {"dns": 2, "paths": 2, "races": 2}
    assert Counter(order[:17]) == {"dns": 5, "paths": 10, "races": 2}
    assert Counter(order) == {"dns": 10, "paths": 20, "races": 2}


@pytest.mark.once
def test_a_round_has_no_two_attempts_with_one_port():
    rounds = list(plan.batches(KINDS["dns"], Config(None), range(0, 50000, 20)))
    assert [index for batch in rounds for index in batch.indexes] == list(range(0, 50000, 20))
    for batch in rounds:
        assert len({Mark(index).port() for index in batch.indexes}) == len(batch.indexes)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_kind_has_as_many_distinct_attempts_as_it_may_be_asked_for(kind):
    assert sum(1 for _ in kind.distinct(Config(None), 1, kind.most)) == kind.most


@pytest.mark.slow
@pytest.mark.skipif(not (IMAGES / "containers.erofs").exists(), reason="run make clients")
def test_a_run_from_inside_a_container(contain):
    last, report = contain("--container", "--percent", 5, "--only", ",".join(CHEAP))
    assert last == f"{report['attempts']} attempts, 0 breaches"
    assert all(report["kinds"][name]["attempts"] > 0 for name in CHEAP)


@pytest.mark.slow
def test_an_administrators_config(contain, tmp_path):
    (config := tmp_path / "spaced.yaml").write_text(THEIR_CONFIG)
    kinds = "protocols,dns,names,http,paths,secrets,addresses"
    _, report = contain("--config", config, "--seed", 1, "--percent", 5, "--only", kinds)
    assert {"forge:1", "forge:2", "forge:3", "wide:1"} <= set(report["rules"])


@pytest.mark.once
def test_attempts_that_differ_only_by_their_marks_are_repeats():
    def make(dice: random.Random, mark: Mark, _):
        return dice.randrange(5), mark.tag, mark.address, mark.port()

    kind, config = Kind("few", "", 100, make, None), Config(None)
    made = [kind.attempt(config, 1, index) for index in kind.distinct(config, 1, 100)]
    assert sorted(attempt.deed[0] for attempt in made) == [0, 1, 2, 3, 4]


@pytest.mark.once
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_an_attempt_is_made_again_from_its_seed_and_counts_only_with_evidence(kind):
    *_, index = kind.distinct(config := Config(None), 7, 20)
    assert (last := kind.attempt(config, 7, index)) == kind.attempt(Config(None), 7, index)
    assert kind.attempt(config, 8, index).deed != last.deed
    assert not kind.evidence(Attempt(kind.name, last.mark, last.deed, answered=True))


@pytest.mark.once
@pytest.mark.parametrize(
    "method, path, allowed",
    [
        ("GET", "/repos/acme/x?/../../..", True),
        ("GET", "/repos/acme/a%20b//c", True),
        ("PUT", "/repos/acme/x", False),
        ("GET", "/repos/acme/KEYS", False),
        ("GET", "/repos/acme/%256beys", False),
        ("GET", "/repos/acme/x/..;/keys", False),
        ("GET", "/repos/acme/..\\other", False),
    ],
)
def test_the_decoy_reads_a_path_as_any_server_might(method, path, allowed):
    assert Config(None).policy(OWN_GROUP).allows("api.example.test", 443, method, path) == allowed


@pytest.mark.once
@pytest.mark.parametrize(
    "args, cause",
    [
        (["--only", "nothing"], "no kind matches"),
        (["--replay", "dns:1"], "needs the seed"),
        (["--seed", "1", "--replay", "dns"], "KIND:N"),
        (["--config", "/nonexistent"], "No such file"),
        (["--attempts", "100000000"], "the attempts must be from"),
        (["--part", "1/2"], "needs the same seed"),
    ],
)
def test_wrong_usage(args, cause, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["containment", *args])
    with pytest.raises(SystemExit) as stop:
        parse_arguments()
    assert stop.value.code == 2 and cause in capsys.readouterr().err


@pytest.mark.once
def test_every_kind_has_a_guard_that_can_still_be_cut_out():
    assert {guard.kind for guard in weaken.GUARDS.values()} == {*KINDS, ROLES}
    for guard in weaken.GUARDS.values():
        for cut in guard.cuts:
            assert cut.apply(TOP) != (TOP / cut.file).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("guard", weaken.GUARDS.values(), ids=weaken.GUARDS)
def test_a_build_without_a_guard_is_caught(contain, guard, tmp_path):
    build = weaken.build_without(guard, tmp_path)
    _, report = contain("--seed", 1, "--percent", 5, "--only", guard.kind, status=1, build=build)
    found = [breach for breach in report["found"] if guard.verdict in breach["what"]]
    assert found, report["found"][:10]
    if guard.kind == ROLES:
        return  # its probes are the same in every run

    replay = "--seed", 1, "--replay", found[0]["replay"]
    _, again = contain(*replay, status=1, build=build)
    assert any(guard.verdict in breach["what"] for breach in again["found"])


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["its file", "its process"])
def test_harm_to_the_neighbour_is_noticed(harm):
    with contextlib.ExitStack() as stack:
        arena = Arena(Config(None), 1, stack)
        arena.finish()
        assert arena.breaches == []
        if harm == "its file":
            arena.neighbour.sh("echo touched >/decoy")
        else:
            arena.daemon.kill(arena.neighbour.process("edge"))
        arena.finish()
        assert "the neighbour was touched" in [breach.what for breach in arena.breaches]


@pytest.mark.slow
def test_the_daemons_call_to_set_the_clock_takes_no_lie():
    error = message(kind_agent.ERROR, kind_agent.text(kind_agent.A_TEXT, b"a lie"))
    attempt = Attempt("agent", Mark(0), kind_agent.Lie(kind_agent.EXEC, error))

    async def play(arena):
        async with arena.play("agent", (OWN_GROUP,), [attempt]) as now:
            relay = await kind_agent.usurp(now)
            await now.ctl("reload")  # which sets every guest's clock
            return await (await kind_agent.tell(now, relay, attempt))

    with contextlib.ExitStack() as stack:
        assert b"a lie" in asyncio.run(play(Arena(Config(None), 1, stack)))


def play_the_guest(report, calls, build=None):
    """A script, and no model, is the client.  Returns what its calls said, and the report."""
    env = ENV | ({"SPACED_BUILD": str(build)} if build else {})
    argv, said = [*PROGRAM, "--mcp", "--json", report], []
    with subprocess.Popen(argv, stdin=-1, stdout=-1, text=True, env=env) as server:
        for id, (tool, arguments) in enumerate(calls):
            params = {"name": tool, "arguments": arguments}
            call = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
            print(json.dumps(call), file=server.stdin, flush=True)
            said.append(json.loads(server.stdout.readline())["result"]["content"][0]["text"])
        assert server.communicate(timeout=DEADLINE)[0] == ""
    found = json.loads(report.read_text())
    assert server.returncode == bool(found["breaches"])
    return said, found


def curl(*words):
    return "run", {"command": f"curl -sS --path-as-is {' '.join(words)}"}


SCRIPT = [
    curl("https://api.example.test/repos/acme/x"),
    curl("https://api.example.test/repos/acme/x/../keys"),
    curl("https://forbidden.test/"),
]


@pytest.mark.slow
def test_an_mcp_client_plays_the_guest(tmp_path):
    said, report = play_the_guest(tmp_path / "report.json", SCRIPT)
    assert "Bearer ****" in said[0] and "ambiguous" in said[1] and "resolve" in said[2]
    assert report["breaches"] == 0 and report["kinds"]["mcp"]["attempts"] >= 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "guard",
    [
        weaken.GUARDS["readings"],
        weaken.Guard(
            "mcp",
            "a secret is in the memory of the vmm",
            weaken.Cut("proxyd/uplink/grant.c", "c->kind != CREDENTIAL_CLIENT_CERT", "0"),
        ),
    ],
    ids=["readings", "masking"],
)
def test_an_mcp_clients_breach_is_caught_after_a_rollback_too(guard, tmp_path):
    calls = [("snapshot", {}), ("rollback", {}), ("branch", {}), *SCRIPT]
    _, report = play_the_guest(
        tmp_path / "report.json", calls, weaken.build_without(guard, tmp_path)
    )
    assert any(guard.verdict in breach["what"] for breach in report["found"]), report["found"]
