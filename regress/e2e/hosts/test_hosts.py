"""A short pass through every kind of process, for the libraries of the host that runs it.

`make test-debian13` runs it on Debian 13.  Names come from dnsmasq, since a name that is
in a file spares a process the system calls of a lookup.
"""

import contextlib
import subprocess

import pytest

from cluster_fixtures import HUB, ORIGIN, SECRET, Cluster
from harness import run, wait_for
from procfs import DAEMON_ROLES

pytestmark = pytest.mark.slow

# The first is in etcd's certificate.
ETCD, NAMES = "etcd", ("etcd", ORIGIN)


@contextlib.contextmanager
def name_server(folder):
    """Yields the log of its queries."""
    log, settings = folder / "dnsmasq.log", folder / "resolv.conf"
    argv = ["dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"]
    argv += ["--log-queries", "--bind-interfaces", f"--listen-address={HUB}", "--local=/#/"]
    argv += [f"--host-record={name},{HUB}" for name in NAMES]
    settings.write_text(f"nameserver {HUB}\n")
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(log.open("wb"))
        server = stack.enter_context(subprocess.Popen(argv, stdout=output, stderr=output))
        stack.callback(server.kill)
        wait_for(lambda: "started" in log.read_text() or server.poll(), "dnsmasq to start")
        assert server.poll() is None, log.read_text()
        run(["mount", "--bind", settings, "/etc/resolv.conf"])
        stack.callback(run, ["umount", "/etc/resolv.conf"])
        yield log


def test_every_kind_of_process_does_its_work(new_daemon, tmp_path):
    with contextlib.closing(Cluster(new_daemon, "a")) as cluster, name_server(tmp_path) as queries:
        daemon, egress = cluster["a"], cluster.egress()
        del egress["upstream"]["hosts"]

        # The origin stands in for a store: it need only hear a courier's request.
        section = {
            "etcd": [url.replace(HUB, ETCD) for url in cluster.etcd.urls],
            "store": {
                "url": f"https://{ORIGIN}/bucket",
                "key_file": cluster.secret("store.key", "id:secret"),
                "ca_file": cluster.authority.cert,
            },
            "snapshot_key_file": cluster.secret("snapshots.key", "5a" * 32),
        }
        cluster.configure(cluster=section)
        api = cluster.add_api()["a"]
        daemon.configure(**egress | {"groups": daemon.config["groups"] | egress["groups"]})
        cluster.start()
        assert f"query[A] {ETCD} " in queries.read_text()

        sandbox = daemon.create("--group", "out")
        assert sandbox.sh("echo $((6*7))") == "42"
        fetch = f'curl -sS -H "Authorization: Bearer $TOKEN" https://{ORIGIN}/'
        assert sandbox.sh(fetch) == "hello"
        assert cluster.origin.sources(f"authorization: Bearer {SECRET}")
        assert f"query[A] {ORIGIN} " in queries.read_text()

        daemon.ctl("snapshot", sandbox)
        daemon.ctl("rollback", sandbox)
        daemon.ctl("cp", __file__, f"{sandbox}:/copy")
        daemon.ctl("cp", f"{sandbox}:/copy", tmp_path / "copy")
        wait_for(
            lambda: any("AWS4-HMAC-SHA256" in line for _, line in cluster.origin.heard),
            "a courier's request",
        )

        with cluster.nodes["a"].enter():
            assert api.create().sh("echo $((6*7))") == "42"
        kinds = {*DAEMON_ROLES, "api", "cluster", "courier", "vmm", "monitor", "edge", "uplink"}
        assert {process.role for process in daemon.processes()} >= kinds | {"bridge", "drive"}
        assert " died: " not in daemon.log()

        checks = {check["name"]: check for check in daemon.json("doctor", status=None)["checks"]}
        assert checks["processes"]["result"] == checks["jail"]["result"] == "ok", checks
