"""Guests that use all they can of one thing, and a neighbour whose work must go on."""

import contextlib
import subprocess
from collections.abc import Iterator
from typing import Any

from gateway_origin import Peer
from gateway_services import nginx_command
from gateway_whole import Machine, Whole
from gateway_world import NGINX, World
from harness import DEADLINE, Daemon

WWW = "www.example.test"
TEMPLATES = {"default": {"memory": "256M", "disk": "128M", "pool": 1, "pool_max": 1}}
GROUPS = {"web": [{"host": WWW, "ports": [80], "paths": ["/hello*"]}]}

PYTHON = f"""
import collections, contextlib, itertools, resource, socket, threading
server = socket.gethostbyname("{WWW}"), 80
"""

CONNECTIONS = """
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
held = collections.deque(maxlen=1500)
while True:
    with contextlib.suppress(OSError):
        held.append(socket.create_connection(server))
"""

DNS = r"""
sock = socket.socket(type=socket.SOCK_DGRAM)
for n in itertools.count():
    sock.sendto(b"\0\0\1\0\0\1\0\0\0\0\0\0\x0c%012d\4test\0\0\1\0\1" % n, (server[0], 53))
"""

# Allowed requests, of which each gets a line whatever their number.
AUDIT_LINES = rf"""
sock = socket.create_connection(server)
threading.Thread(target=lambda: all(iter(lambda: sock.recv(1 << 16), b""))).start()
while True:
    sock.sendall(b"HEAD /hello HTTP/1.1\r\nHost: {WWW}\r\n\r\n" * 100)
"""

# To a client that reads its output and not its errors, and to the console.
OUTPUT = "yes >&2 & yes >/dev/console & exec cat /dev/zero"
DISK = "while :; do dd if=/dev/zero of=/flood bs=1M oflag=direct conv=notrunc 2>/dev/null; done"

FLOODS = {
    "connections": ("python3", "-c", PYTHON + CONNECTIONS),
    "DNS": ("python3", "-c", PYTHON + DNS),
    "audit lines": ("python3", "-c", PYTHON + AUDIT_LINES),
    "output": ("sh", "-c", OUTPUT),
    "disk writes": ("sh", "-c", DISK),
}


class Street:
    """A daemon in the closed world, with a web server and a well-behaved sandbox."""

    def __init__(self, world: World, daemon: Daemon, **config: Any) -> None:
        world.file("www/hello", "hello\n")
        http = f"""access_log off; root www; keepalive_requests 100000000;
            server {{ listen {NGINX}:80; }}"""
        world.start(nginx_command(world, "street", http), (NGINX, 80))
        daemon.configure(templates=TEMPLATES, groups=GROUPS, **config)
        self.world, self.daemon, self.gateway = world, daemon, Whole(world, daemon)
        self.neighbour = self.gateway.create("web")
        self.client = Peer(self.neighbour.connect(WWW, 80))
        self.client.sock.settimeout(DEADLINE)

    def command(self) -> None:
        self.neighbour.run("true")

    def request(self) -> None:
        assert self.client.get(WWW, "/hello").body == b"hello\n"

    @contextlib.contextmanager
    def flood(self, name: str) -> Iterator[Machine]:
        with contextlib.closing(self.gateway.create("web")) as guest:
            client = guest.spawn(*FLOODS[name], stdout=subprocess.DEVNULL)
            yield guest
            assert client.poll() is None, client.communicate()[1][-2000:]
