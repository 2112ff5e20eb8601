"""spacectl metrics, and a real Prometheus that scrapes them."""

import contextlib
import json
import re
import socket
import subprocess
import urllib.request

import pytest

from api_fixtures import Api
from harness import MIB, TOP, run, wait_for
from snapshot_tools import snapshot

pytestmark = pytest.mark.sanitized


@pytest.fixture(scope="module")
def api(module_daemon):
    api = Api(module_daemon(start=False), start=False)
    scraper = {"api_key_file": api.new_key("scraper"), "metrics": True}
    api.daemon.configure(clients=api.daemon.config["clients"] | {"scraper": scraper})
    api.daemon.start()
    return api


def parse(text):
    samples = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {name.removeprefix("spaced_").replace('"', ""): int(value) for name, value in samples}


def test_metrics_follow_what_is_done(api, borrow):
    daemon = borrow(api.daemon)

    def now():
        return parse(daemon.ctl("metrics").stdout)

    before = now()
    assert before["standbys{template=default}"] == before["template_ready{template=default}"] == 1
    sandbox = daemon.create("--group", "forge")
    for name in "forge", "other", "another":
        sandbox.exec("getent", "ahostsv4", f"{name}.example", status=None)
    older, _ = snapshot(sandbox), snapshot(sandbox)
    daemon.ctl("rollback", sandbox, older)
    daemon.ctl("pause", sandbox)

    after = now()
    verdicts = [line for line in daemon.audit() if line["event"] == "egress"]
    for verdict, least in ("allow", 1), ("deny", 2):
        logged = sum(line.get("count", 1) for line in verdicts if line["verdict"] == verdict)
        assert after[f"egress_total{{verdict={verdict}}}"] == logged >= least
    expected = {
        "starts_total{pool=hit}": 1,
        "starts_total{pool=miss}": 1,
        "events_total{event=create}": 1,
        "events_total{event=snapshot}": 2,
        "events_total{event=rollback}": 1,
        "sandboxes{state=paused}": 1,
        "sandboxes{state=running}": 0,
        "memory_bytes": 256 * MIB,
    }
    assert {name: after[name] - before[name] for name in expected} == expected
    assert after["disk_bytes"] > before["disk_bytes"]
    assert daemon.json("metrics")["spaced_sandboxes"]["value"]["paused"] == 1


def test_only_a_client_that_is_granted_them_reads_them(api):
    def scrape(key):
        return api.send("GET", "/prometheus", None, {"Authorization": f"Bearer {key}"})

    assert parse(scrape(api.keys["scraper"]).body.decode())["sandboxes_limit"] == 200
    assert scrape(api.keys["agents"]).status == 403
    assert scrape("wrong").status == 401
    assert "metrics: true" in api.daemon.ctl("--client", "agents", "metrics", status=1).stderr
    bearer = {"Authorization": f"Bearer {api.keys['agents']}"}
    assert api.send("GET", "/v2/sandboxes", None, bearer).status == 401


@pytest.mark.slow
def test_prometheus_scrapes_them_as_the_guide_says(api, tmp_path):
    run(["promtool", "check", "metrics"], input=api.daemon.ctl("metrics").stdout)
    guide = re.search(r"scrape_configs:[^`]*", (TOP / "docs/operating.md").read_text())[0]
    guide = guide.replace("/etc/prometheus/spaced.key", f"{api.daemon.dir}/scraper.key")
    (tmp_path / "prometheus.yml").write_text(
        "global: {scrape_interval: 2s}\n" + guide.replace(":3000", f":{api.address[1]}")
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def stored():
        with contextlib.suppress(OSError):
            query = f"http://{address}/api/v1/query?query=spaced_sandboxes_limit"
            with opener.open(query) as answer:
                return json.load(answer)["data"]["result"]
        return None

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    argv = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen([*argv, f"--web.listen-address={address}"], cwd=tmp_path) as server:
        try:
            assert wait_for(stored, "a scrape")[0]["value"][1] == "200"
        finally:
            server.kill()
