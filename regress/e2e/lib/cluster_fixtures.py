"""Clusters of real daemons, each in a network namespace of its own, and real etcd.

A bridge in the tests' closed network joins them.  etcd and other servers listen on the
bridge's own address, HUB.
"""

import contextlib
import json
import os
import shutil
import signal
import socketserver
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import harness
from api_fixtures import Api
from harness import Daemon, Result, Sandbox, run, wait_for

HUB, BRIDGE, PORT = "192.0.2.10", "hub0", 7400
NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", 30)
ORIGIN, SECRET = "origin.example.test", "cluster-secret-7c41e09b2d"
TEMPLATES = {"default": {"memory": "128M", "disk": "256M", "pool": 1}}


class Authority:
    """A CA, by the commands of docs/cluster.md."""

    def __init__(self, folder: Path, name: str = "nodes-ca") -> None:
        self.dir = folder
        self.cert, self.key = folder / f"{name}.pem", folder / f"{name}.key"
        files = ("-keyout", self.key, "-out", self.cert)
        run(["openssl", "req", "-x509", *NEW_KEY, "-subj", f"/CN={name}", *files])

    def issue(self, name: str, address: str = HUB) -> dict[str, Path]:
        """A node's tls section."""
        stem = f"{self.cert.stem}-{name}"
        cert, key = self.dir / f"{stem}.crt", self.dir / f"{stem}.key"
        run(
            [
                *("openssl", "req", "-x509", *NEW_KEY, "-subj", f"/CN={name}"),
                *("-CA", self.cert, "-CAkey", self.key, "-keyout", key, "-out", cert),
                *("-addext", "basicConstraints=CA:FALSE"),
                *("-addext", f"subjectAltName=DNS:{name},IP:{address}"),
            ]
        )
        return {"ca": self.cert, "cert": cert, "key": key}


class Etcd:
    """Members that demand a client's certificate."""

    def __init__(self, folder: Path, authority: Authority, members: int, host: str = HUB) -> None:
        self.dir = folder
        self.tls = authority.issue("etcd", host)
        self.urls = [f"https://{host}:{2379 + 10 * i}" for i in range(members)]
        self.peers = [f"http://127.0.0.1:{2380 + 10 * i}" for i in range(members)]
        self.running: dict[int, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        """Those that are not running."""
        everyone = ",".join(f"m{i}={peer}" for i, peer in enumerate(self.peers))
        for i in set(range(len(self.urls))) - set(self.running):
            options = {
                "name": f"m{i}",
                "data-dir": self.dir / f"etcd{i}",
                "listen-client-urls": self.urls[i],
                "advertise-client-urls": self.urls[i],
                "listen-peer-urls": self.peers[i],
                "initial-advertise-peer-urls": self.peers[i],
                "initial-cluster": everyone,
                "cert-file": self.tls["cert"],
                "key-file": self.tls["key"],
                "trusted-ca-file": self.tls["ca"],
                "client-cert-auth": "true",
                "auto-compaction-retention": "1h",
            }
            with (self.dir / f"etcd{i}.log").open("ab") as log:
                argv = ["etcd", *(f"--{key}={value}" for key, value in options.items())]
                self.running[i] = subprocess.Popen(argv, stdout=log, stderr=log)
        wait_for(lambda: self.ctl("endpoint", "health", status=None).returncode == 0, "etcd")

    def ctl(self, *args: object, **options: Any) -> Result:
        urls = ",".join(self.urls[i] for i in self.running)
        tls = ("--cacert", self.tls["ca"], "--cert", self.tls["cert"], "--key", self.tls["key"])
        return run(["etcdctl", "--endpoints", urls, *tls, *args], **options)

    def keys(self, prefix: str) -> list[str]:
        found = self.ctl("get", "--prefix", "--keys-only", f"/spaced/1/{prefix}").stdout
        return [key.removeprefix("/spaced/1/") for key in found.split()]

    def has_only_nodes(self) -> bool:
        return all(key.startswith(("nodes/", "alive/")) for key in self.keys(""))

    def get(self, key: str) -> Any:
        return json.loads(self.ctl("get", "--print-value-only", f"/spaced/1/{key}").stdout)

    def call(self, path: str, request: object) -> None:
        """For what etcdctl cannot do."""
        tls = ("--cacert", self.tls["ca"], "--cert", self.tls["cert"], "--key", self.tls["key"])
        url = f"{self.urls[min(self.running)]}/v3/{path}"
        run(["curl", "-sSf", "--noproxy", "*", *tls, "-d", json.dumps(request), url])

    def leader(self) -> int:
        members = json.loads(self.ctl("endpoint", "status", "-w", "json").stdout)
        return next(
            self.urls.index(member["Endpoint"])
            for member in members
            if member["Status"]["leader"] == member["Status"]["header"]["member_id"]
        )

    def kill(self, *members: int) -> None:
        """By default all of them."""
        for i in members or list(self.running):
            process = self.running.pop(i)
            process.kill()
            process.wait()


class Origin:
    """What guests reach.  It hears lines, by HTTPS or plain TCP, and notes from where."""

    def __init__(self, authority: Authority) -> None:
        self.heard: list[tuple[str, str]] = []
        tls = authority.issue(ORIGIN)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tls["cert"], tls["key"])

        def talk(sock: Any, source: Any, server: Any) -> None:
            with contextlib.suppress(OSError):
                if server.server_address[1] == 443:
                    sock = context.wrap_socket(sock, server_side=True)
                for line in sock.makefile():
                    self.heard.append((source[0], line.strip()))
                    if not line.strip():
                        sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")

        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = daemon_threads = True

        self.servers = [Server((HUB, port), talk) for port in (443, 7000)]  # type: ignore[arg-type]
        for server in self.servers:
            threading.Thread(target=server.serve_forever, daemon=True).start()

    def sources(self, line: str) -> list[str]:
        return [source for source, text in self.heard if text.lower() == line.lower()]

    def close(self) -> None:
        for server in self.servers:
            server.shutdown()
            server.server_close()


class Node:
    """A daemon, and a network for it that outlives it."""

    def __init__(self, daemon: Daemon, name: str, address: str) -> None:
        self.daemon, self.name, self.address = daemon, name, address
        self.port = f"to-{name}"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout is not None and self.holder.stdout.readline()
        self.inside = daemon.launcher = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]
        far = ("peer", "name", "eth0", "netns", self.holder.pid)
        run(["ip", "link", "add", self.port, "master", BRIDGE, "up", "type", "veth", *far])
        script = f"link set lo up\nlink set eth0 up\naddress add {address}/24 dev eth0\n"
        run([*self.inside, "ip", "-batch", "-"], input=script)

    @contextlib.contextmanager
    def enter(self) -> Iterator[None]:
        """Be in its network, where its API listens."""
        with open("/proc/thread-self/ns/net") as here:
            with open(f"/proc/{self.holder.pid}/ns/net") as there:
                harness.checked(harness.libc.setns(there.fileno(), harness.CLONE_NEWNET))
            try:
                yield
            finally:
                harness.checked(harness.libc.setns(here.fileno(), harness.CLONE_NEWNET))

    def partition(self, *but: int) -> None:
        """Drop all its packets, except those of connections to these ports."""
        spare = "".join(f"tcp dport {port} accept; tcp sport {port} accept;" for port in but)
        rules = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; {spare} {way} eth0 drop; }};"
            for hook, way in (("input", "iifname"), ("output", "oifname"))
        )
        run([*self.inside, "nft", f"table ip cut {{ {rules} }}"])

    def heal(self) -> None:
        run([*self.inside, "nft", "flush ruleset"])

    def kill(self, vms: bool = True) -> None:
        """As a loss of power does, or without vms a crash of the daemon."""
        self.daemon.stop(signal.SIGKILL)
        if vms:
            wait_for(self.daemon.end_cells, "its VMs to end")

    def is_running(self) -> bool:
        return self.daemon.parent is not None and self.daemon.parent.poll() is None

    def close(self) -> None:
        if self.is_running():
            self.kill()
        run(["ip", "link", "delete", self.port])
        self.holder.communicate()


class Cluster:
    """Nodes a, b, c...  Servers can listen on HUB once it is made; then call start()."""

    def __init__(
        self, new_daemon: Callable[..., Daemon], names: str = "abc", members: int = 1
    ) -> None:
        harness.isolate()
        self.dir = Path(tempfile.mkdtemp(prefix="spaced-cluster."))
        run(["ip", "link", "add", BRIDGE, "up", "type", "bridge"])
        run(["ip", "link", "set", BRIDGE, "address", "02:00:00:00:00:10"])
        run(["ip", "address", "add", f"{HUB}/24", "dev", BRIDGE])
        self.authority = Authority(self.dir)
        self.etcd = Etcd(self.dir, self.authority, members)
        self.nodes = {
            name: Node(new_daemon(start=False), name, f"192.0.2.{11 + i}")
            for i, name in enumerate(names)
        }
        gateway = Authority(self.dir, "gateway-ca")
        self.ca = {"cert": gateway.cert, "key": gateway.key}
        self.origin: Origin | None = None

    def __getitem__(self, name: str) -> Daemon:
        return self.nodes[name].daemon

    @property
    def daemons(self) -> list[Daemon]:
        return [node.daemon for node in self.nodes.values()]

    def secret(self, name: str, text: str) -> Path:
        with os.fdopen(os.open(self.dir / name, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(text + "\n")
        return self.dir / name

    def configure(self, cluster: dict[str, Any] | None = None, **sections: Any) -> None:
        """The same sections on each node, and more keys for their cluster sections."""
        for node in self.nodes.values():
            section = {
                "node": node.name,
                "listen": f"{node.address}:{PORT}",
                "etcd": self.etcd.urls,
                "tls": self.authority.issue(node.name, node.address),
            }
            common = {"templates": TEMPLATES, "ca": self.ca}
            node.daemon.configure(cluster=section | (cluster or {}), **common | sections)

    def add_api(self) -> dict[str, Api]:
        """After configure(): an API on each node's loopback, with the same keys."""
        apis = {name: Api(node.daemon, start=False) for name, node in self.nodes.items()}
        for api in apis.values():
            api.keys = apis["a"].keys
            api.daemon.configure(clients=self["a"].config["clients"])
        return apis

    def egress(self) -> dict[str, Any]:
        """Start the origin.  Returns the sections of the group "out", which reaches it."""
        self.origin = Origin(self.authority)
        rule = {"host": ORIGIN, "networks": [f"{HUB}/32"]}
        return {
            "credentials": {"token": {"file": self.secret("token", SECRET), "env_name": "TOKEN"}},
            "groups": {
                "out": [
                    rule | {"credential": "token"},
                    rule | {"ports": [7000], "protocol": "tcp"},
                ]
            },
            "upstream": {"ca_file": self.authority.cert, "hosts": {ORIGIN: HUB}},
        }

    def through(self, name: str, sandbox: Sandbox) -> Sandbox:
        return Sandbox(self[name], sandbox.id)

    def start(self) -> "Cluster":
        """Whatever is not running."""
        self.etcd.start()
        stopped = [node.daemon for node in self.nodes.values() if not node.is_running()]
        for node in self.nodes.values():
            node.heal()
        for daemon in stopped:
            daemon.start(wait=False)
        for daemon in stopped:
            daemon.settle()
        self.settle()
        return self

    def bury(self, name: str) -> None:
        """Kill a node and its VMs, and end its lease without the wait."""
        self.nodes[name].kill()
        self.revoke(name)

    def revoke(self, name: str) -> None:
        (alive,) = json.loads(self.etcd.ctl("get", "-w", "json", f"/spaced/1/alive/{name}").stdout)[
            "kvs"
        ]
        self.etcd.ctl("lease", "revoke", f"{alive['lease']:x}")

    def states(self, through: str = "a") -> dict[str, str]:
        return {node["name"]: node["state"] for node in self[through].json("nodes")}

    def settle(self) -> None:
        """Until each node sees all of them up or draining, with a template ready."""

        def is_settled(daemon: Daemon) -> bool:
            ready = [n for n in daemon.json("nodes") if n["templates"] and not n["reason"]]
            return len(ready) == len(self.nodes)

        wait_for(lambda: all(map(is_settled, self.daemons)), "every node to be up")

    def close(self) -> None:
        for node in self.nodes.values():
            node.close()
        self.etcd.kill()
        if self.origin is not None:
            self.origin.close()
        run(["ip", "link", "delete", BRIDGE])
        shutil.rmtree(self.dir)
