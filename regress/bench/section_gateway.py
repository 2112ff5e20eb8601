"""The gateway's speed beside nginx's and mitmproxy's, and its memory.

A plain network namespace stands in for the VM, whose emulation would hide the cost.
"""

import contextlib
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from figures import judge, progress, running_daemon
from gateway_guest import Guest
from gateway_rig import Rig
from gateway_services import nginx_command
from gateway_world import NGINX, Network, World
from harness import GIB, KIB, MIB, VENVS, Result, wait_for
from procfs import Process

OVER_NGINX_MIN, OVER_MITMPROXY_MIN = 0.8, 20
IDLE_MIB_MAX, DOWNLOAD_MIB_MAX = 6, 4

NAME, NEAR = "www.example.test", "192.0.2.129"
SECRET = "tok_Zq81xW3v9KcLmN0prsTu5f2b8e1d7c4a9036"
SUITE = "TLS_AES_128_GCM_SHA256"
CONNECTIONS, SECONDS, ROUNDS_MAX = 16, 2, 5
BULK = 128 * MIB
SLOW_RATE = "200M"
# edge and uplink give memory back a second after their last work.
SETTLE_SECONDS = 2.5

TLS = f"ssl_conf_command Ciphersuites {SUITE}; keepalive_requests 100000000;"

REPORT = """
done = function(s, latency)
    local e = s.errors
    io.stderr:write(s.requests, " ", s.duration, " ", latency:percentile(50), " ",
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


@dataclass
class Load:
    requests: int
    seconds: float
    latency: float
    cpu: float


@dataclass
class Way:
    """A way to the server: where its clients run, what they dial and who does the work."""

    run: Callable[[Sequence[object]], Result]
    url: str
    processes: list[Process]
    headers: Sequence[str] = ()

    def cpu(self) -> float:
        return sum(process.cpu_seconds() for process in self.processes)

    def load(self, world: World, connections: int, *more: str) -> Load:
        wrk = "wrk", "-t1", f"-c{connections}", f"-d{SECONDS}", "--timeout=30"
        before = self.cpu()
        done = self.run(
            [*wrk, "-s", world.dir / "report.lua", *self.headers, *more, f"{self.url}/small"]
        )
        requests, duration, latency, errors = map(float, done.stderr.split())
        assert requests > 0 and errors == 0, done.stdout
        return Load(int(requests), duration / 1e6, latency / 1e6, self.cpu() - before)

    def bulk(self) -> float:
        curl = "curl", "-sSfk", "--http1.1", "-o", "/dev/null", *self.headers
        done = self.run([*curl, "-w", "%{size_download} %{time_total}", f"{self.url}/bulk"])
        size, seconds = map(float, done.stdout.split())
        assert size == BULK
        return size / seconds


def start_origin(world: World) -> None:
    """It refuses a request that lacks the secret."""
    world.cert = world.authority.issue("bench", NAME, NGINX)
    # Scrubbing costs more on text than on noise, so each body has both.
    text = b"".join(b'{"id": %d, "name": "token store"}\n' % n for n in range(MIB // 32))
    world.file("www/small", text[: KIB // 2] + os.urandom(KIB // 2))
    world.file("www/bulk", (text[: MIB // 2] + os.urandom(MIB // 2)) * (BULK // MIB))
    os.truncate(world.file("www/huge", ""), 2 * GIB)
    http = f"""
        {TLS} access_log off; root www; open_file_cache max=8;
        server {{
            listen {NGINX}:443 ssl;
            if ($http_authorization != "Bearer {SECRET}") {{ return 401; }}
        }}"""
    world.start(nginx_command(world, "origin", http), (NGINX, 443))


def start_gateway(world: World, rig: Rig) -> Guest:
    secret = world.file("secret", SECRET, 0o600)
    rig.reload(
        credentials={"a": {"file": secret, "header": "Authorization", "value": "Bearer {secret}"}},
        groups={"main": [{"host": NAME, "credential": "a"}]},
        upstream={"ca_file": world.authority.cert, "request_rate": 1_000_000},
    )
    return rig.create("main")


def start_nginx(world: World, clients: Network) -> Way:
    http = f"""
        {TLS} access_log {world.dir}/access.log;
        upstream origin {{
            server {NGINX}:443;
            keepalive {2 * CONNECTIONS};
            keepalive_requests 100000000;
        }}
        server {{
            listen {NEAR}:443 ssl;
            location / {{
                proxy_pass https://origin;
                proxy_http_version 1.1;
                proxy_set_header Connection "";
                proxy_set_header Authorization "Bearer {SECRET}";
                proxy_ssl_protocols TLSv1.3;
                proxy_ssl_name {NAME};
                proxy_ssl_verify on;
                proxy_ssl_trusted_certificate {world.authority.cert};
                proxy_buffers 16 16k;
                proxy_buffer_size 16k;
                proxy_max_temp_file_size 0;
            }}
        }}"""
    master = world.start(nginx_command(world, "proxy", http), (NEAR, 443), world.host)
    (worker,) = wait_for(Process(master.pid, "nginx").children, "nginx's worker")
    return Way(clients.run, f"https://{NEAR}", [Process(worker, "nginx")])


def start_mitmproxy(world: World, clients: Network) -> Way:
    pair = world.cert.with_suffix(".key").read_text() + world.cert.read_text()
    settings = {
        "mode": f"reverse:https://{NGINX}",
        "listen_host": NEAR,
        "listen_port": 8443,
        "confdir": world.dir / "mitmproxy",
        "certs": world.file("pair.pem", pair, 0o600),
        "ssl_verify_upstream_trusted_ca": world.authority.cert,
        "modify_headers": f"/~q/Authorization/Bearer {SECRET}",
        "stream_large_bodies": "1m",
    }
    program = shutil.which("mitmdump") or VENVS / "mitmproxy/bin/mitmdump"
    argv = [program, "-q", *(f"--set={key}={value}" for key, value in settings.items())]
    proxy = world.start(argv, (NEAR, 8443), world.host)
    return Way(clients.run, f"https://{NEAR}:8443", [Process(proxy.pid, "mitmproxy")])


def sample(world: World, way: Way) -> dict[str, float]:
    kept = way.load(world, CONNECTIONS)
    fresh = way.load(world, CONNECTIONS, "-H", "Connection: close")
    return {
        "requests": kept.requests / kept.seconds,
        "cpu": kept.cpu / kept.requests,
        "connections": fresh.requests / fresh.seconds,
        "latency": way.load(world, 1).latency,
        "bulk": way.bulk(),
    }


def compare(world: World, guest: Guest, rounds: int) -> bool:
    clients = Network()
    world.host.ip(
        f"link add near type veth peer name eth0 netns {clients.path}",
        f"addr add {NEAR}/30 dev near",
        "link set near up",
    )
    clients.ip("addr add 192.0.2.130/30 dev eth0", "link set eth0 up")
    ours = [guest.process(role) for role in ("edge", "uplink", "keyd", "audit")]
    login = "-H", f"Authorization: Bearer {SECRET}"
    ways = {
        "no proxy": Way(world.host.run, f"https://{NGINX}", [], login),
        "spaced": Way(lambda argv: guest.run(*argv), f"https://{NAME}", ours),
        "nginx": start_nginx(world, clients),
        "mitmproxy": start_mitmproxy(world, clients),
    }
    world.file("report.lua", REPORT)
    samples = defaultdict(list)
    for n in range(rounds):
        progress(f"Loading each proxy in turn, round {n + 1} of {rounds}")
        for name, way in ways.items():
            for figure, value in sample(world, way).items():
                samples[name, figure].append(value)
    got = {key: median(values) for key, values in samples.items()}
    while len(world.services) > 1:
        world.stop(world.services[-1])
    clients.close()

    def line(what: str, value: Callable[[str], float]) -> None:
        print(f"{what:48}", *(f"{value(name):10.0f}" for name in ways))

    print(f"\nTLS 1.3 on both sides, a header injected and each request logged; {os.cpu_count()}")
    print(f"cores for client, proxy and server together; medians of {rounds}; no VM.")
    print(f"{'':48}", *(f"{name:>10}" for name in ways))
    line(f"requests a second, 1 KiB, {CONNECTIONS} connections", lambda n: got[n, "requests"])
    line("the proxy's CPU time for each, in microseconds", lambda n: got[n, "cpu"] * 1e6)
    line("new connections a second", lambda n: got[n, "connections"])
    direct = got["no proxy", "latency"]
    line("added latency, in microseconds", lambda n: (got[n, "latency"] - direct) * 1e6)
    line("one download, in MiB a second", lambda n: got[n, "bulk"] / MIB)
    print()
    rate = {name: got[name, "requests"] for name in ways}
    return all(
        [
            judge(f"requests, spaced / {name}", rate["spaced"] / rate[name], limit, at_least=True)
            for name, limit in (("nginx", OVER_NGINX_MIN), ("mitmproxy", OVER_MITMPROXY_MIN))
        ]
    )


def weigh(guest: Guest) -> bool:
    """After the load, so that idle includes all that using TLS has set up."""
    with running_daemon(templates={"default": {"pool": 0}}) as daemon:
        sandbox = daemon.create()
        sandbox.exec("true")
        time.sleep(SETTLE_SECONDS)
        monitor = sandbox.process("monitor").memory("Pss") / MIB
    pair = [guest.process(role) for role in ("edge", "uplink")]
    time.sleep(SETTLE_SECONDS)
    edge, uplink = (process.memory("Pss") / MIB for process in pair)
    private = sum(process.memory("Private_Dirty") for process in pair) / MIB

    progress(f"Downloading 2 GiB at {SLOW_RATE} a second")
    options = "-sSf", "--limit-rate", SLOW_RATE, "-o", "/dev/null", "-w", "%{size_download}"
    curl, peak = guest.spawn("curl", *options, f"https://{NAME}/huge"), 0.0
    while curl.poll() is None:
        peak = max(peak, sum(process.memory("Pss") for process in pair) / MIB)
        time.sleep(0.05)
    assert curl.communicate() == (b"%d" % (2 * GIB), b"")

    print(f"\nIdle after use, in MiB of Pss: edge {edge:.1f}, uplink {uplink:.1f}", end="")
    print(f" ({private:.1f} of the two is dirty), a real sandbox's monitor {monitor:.1f}.")
    print("Pss divides the libraries' pages among all on this host that use them.\n")
    return all(
        [
            judge("MiB idle: edge, uplink and monitor", edge + uplink + monitor, IDLE_MIB_MAX),
            judge("MiB more during a slow download", peak - edge - uplink, DOWNLOAD_MIB_MAX),
        ]
    )


def measure(rounds: int) -> bool:
    with contextlib.ExitStack() as stack:
        world = stack.enter_context(contextlib.closing(World()))
        start_origin(world)
        rig = stack.enter_context(contextlib.closing(Rig(world)))
        guest = stack.enter_context(contextlib.closing(start_gateway(world, rig)))
        verdicts = compare(world, guest, min(rounds, ROUNDS_MAX)), weigh(guest)
    return all(verdicts)
