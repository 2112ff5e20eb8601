"""The real, confined keyd, uplink, edge and audit, with this module as parent and engine.

A plain network namespace stands in for the VM, whose emulation would hide the
gateway's own cost and slow every test.  The numbers are those of common/proto/gateway.h.
"""

import contextlib
import ipaddress
import itertools
import json
import os
import socket
import struct
import subprocess
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gateway_guest import ConfigError, Gateway, Guest
from gateway_world import HOST, Network, World
from procfs import Process
from roles import FIRST_UID, Channel, Message, Role

KEYD_ENGINE, KEYD_ADDRESSES, KEYD_CONFIG, KEYD_FILE, KEYD_CHECK, KEYD_COMMIT = range(1, 7)
KEYD_RENEW, KEYD_EXPIRE, KEYD_PROCEED = 8, 9, 35
KEYD_READY, KEYD_UPLINK, KEYD_GRANT, KEYD_CA, KEYD_GRANTED = 16, 32, 33, 48, 49
SECRET, CLIENT_CERT, CA_KEY, CA_CERT, ROOTS, RESOLV_CONF, HOSTS = range(1, 8)
EDGE_UPLINK, EDGE_TCP, EDGE_DNS, EDGE_NFLOG = range(1, 5)
UPLINK_KEYD, UPLINK_AUDIT, UPLINK_EDGE = range(1, 4)
UPLINK_APPROVE, UPLINK_ASK, UPLINK_WRITE = 5, 17, 19
AUDIT_HEAD, AUDIT_LOG, AUDIT_ENGINE, AUDIT_UPLINK = 1, 2, 3, 18

GATEWAY, GUEST = "192.0.0.1", "192.0.0.2"
TCP_PORT, DNS_PORT, LOG_GROUP, LOG_BYTES = 1, 53, 1, 64
SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")

RULES = f"""
table inet spaced {{
    chain guest {{
        type filter hook prerouting priority filter; policy drop
        iifname "lo" accept
        ip saddr {GUEST} meta l4proto tcp tproxy ip to :{TCP_PORT} accept
        ip saddr {GUEST} udp dport 53 tproxy ip to :{DNS_PORT} accept
        meta nfproto ipv4 log group {LOG_GROUP}
        reject with tcp reset
        reject with icmpx port-unreachable
    }}
}}
"""

# Holds the guest's mounts until its standard input ends.
HOLDER = f"""
mount -t tmpfs guest /mnt
echo nameserver {GATEWAY} >/mnt/.resolv.conf
cat "$1" >/mnt/.roots
mount --bind /mnt/.resolv.conf /etc/resolv.conf
mount --bind /mnt/.roots {SYSTEM_ROOTS}
echo ready
exec cat
"""


def placeholder(credential: str) -> str:
    """As placeholder_make() has it."""
    value = 0xCBF29CE484222325
    for byte in credential.encode():
        value = (value ^ byte) * 0x100000001B3 % (1 << 64)
    return f"spaced-placeholder-{value ^ value >> 32:016x}"


def expect(channel: Channel, kind: int) -> Message:
    message = channel.receive()
    assert message is not None and message.type == kind, message
    return message


def collect(channel: Channel, reports: list[Message]) -> None:
    """An uplink sends no write until the engine has room for its report."""
    with contextlib.suppress(OSError):
        while True:
            with contextlib.suppress(TimeoutError):
                if (message := channel.receive()) is None:
                    return
                reports.append(message)


def listener(network: Network, kind: int, port: int) -> socket.socket:
    sock = network.socket(socket.AF_INET, kind)
    sock.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, 1)
    sock.bind(("", port))
    if kind == socket.SOCK_STREAM:
        sock.listen(socket.SOMAXCONN)
    return sock


def packet_log(network: Network) -> socket.socket:
    """An NFLOG socket that is sent each packet at once."""
    netfilter, configure, request, bind, copy_packet = 12, 0x401, 1, 1, 2
    command, mode, threshold = 1, 2, 5
    body = struct.pack("!BBH", socket.AF_UNSPEC, 0, LOG_GROUP)
    for key, value in (
        (command, bytes([bind])),
        (mode, struct.pack("!IBx", LOG_BYTES, copy_packet)),
        (threshold, struct.pack("!I", 1)),
    ):
        body += struct.pack("HH", 4 + len(value), key) + value + bytes(-len(value) % 4)
    sock = network.socket(socket.AF_NETLINK, socket.SOCK_RAW, netfilter)
    sock.send(struct.pack("IHHII", 16 + len(body), configure, request, 0, 0) + body)
    return sock


class Rig(Gateway):
    whole = False

    def __init__(self, world: World) -> None:
        self.world = world
        self.dir = world.dir / "rig"
        self.dir.mkdir()
        self.ca = self.dir / "ca.crt"
        self.numbers = itertools.count(1)
        self.config: dict[str, Any] = {}
        self.cells: list[Cell] = []
        self.system_roots, self.hosts = SYSTEM_ROOTS, world.file("hosts", "")
        self.audit_log = self.dir / "audit.jsonl"
        self.start_daemons()

    def start(self, name: str, network: Network | None, engine_message: int = 0) -> Role:
        root = self.dir / f"{name}-{(number := next(self.numbers))}"
        root.mkdir()
        fd = network.fd if network else None
        return Role(name, root, engine_message, FIRST_UID + 100 + number, fd)

    def give_audit(self, kind: int, path: Path, flags: int = 0) -> None:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o600)
        self.audit.parent.send(kind, fd=fd)
        os.close(fd)

    def reopen_log(self) -> None:
        self.give_audit(AUDIT_LOG, self.audit_log, os.O_APPEND)

    def start_daemons(self) -> None:
        self.audit = self.start("audit", None, AUDIT_ENGINE)
        self.give_audit(AUDIT_HEAD, self.dir / "audit.head")
        self.reopen_log()
        self.audit.connect()
        self.keyd = self.start("keyd", None, KEYD_ENGINE)
        self.keyd.connect()
        self.keyd.parent.send(KEYD_ADDRESSES, ipaddress.ip_address(f"::ffff:{HOST}").packed)
        self.reload()

    def send_file(self, kind: int, path: Path, name: str = "", flags: int = os.O_RDONLY) -> None:
        try:
            fd = os.open(path, flags, 0o600)
        except OSError as error:
            raise ConfigError(str(error)) from error
        self.keyd.parent.send(KEYD_FILE, name.encode(), kind, fd)
        os.close(fd)

    def reload(self, **sections: Any) -> None:
        config, parent = self.config | sections, self.keyd.parent
        parent.send(KEYD_CONFIG, json.dumps(config, default=str, ensure_ascii=False).encode())
        for name, credential in config.get("credentials", {}).items():
            self.send_file(SECRET, credential["file"], name)
            if "client_cert" in credential:
                self.send_file(CLIENT_CERT, credential["client_cert"], name)
        self.send_file(CA_KEY, self.ca.with_suffix(".key"), flags=os.O_RDWR | os.O_CREAT)
        self.send_file(CA_CERT, self.ca, flags=os.O_RDWR | os.O_CREAT)
        self.send_file(ROOTS, self.system_roots)
        if ca_file := config.get("upstream", {}).get("ca_file"):
            self.send_file(ROOTS, ca_file)
        self.send_file(RESOLV_CONF, self.world.resolv_conf)
        self.send_file(HOSTS, self.hosts)
        parent.send(KEYD_CHECK)
        answer = parent.receive()
        assert answer is not None, self.keyd.log()
        if answer.type != KEYD_READY:
            raise ConfigError(answer.body.decode())
        parent.send(KEYD_COMMIT)
        assert expect(self.keyd.engine, KEYD_CA).body.strip() == self.ca.read_bytes().strip()
        self.keyd.engine.send(KEYD_PROCEED)
        self.config = config
        for cell in self.cells:
            cell.set_groups(*cell.groups)

    def renew(self, name: str, secret: Path | None) -> None:
        """As when a credential's command has run again, or has failed."""
        if secret is None:
            self.keyd.parent.send(KEYD_EXPIRE, name.encode())
        else:
            with secret.open() as file:
                self.keyd.parent.send(KEYD_RENEW, name.encode(), fd=file.fileno())
        # It answers in order, so after this it has heard.
        self.keyd.parent.send(KEYD_CONFIG, b"unknown: key")
        self.keyd.parent.send(KEYD_CHECK)
        assert self.keyd.parent.receive() is not None
        for cell in self.cells:
            cell.set_groups(*cell.groups)

    def restart(self, dead: Role) -> None:
        dead.kill()
        cells, self.cells = self.cells, []
        for cell in cells:
            cell.wait()
        self.close()
        self.start_daemons()
        self.cells = cells
        for cell in cells:
            cell.start()

    def environment(self, groups: Sequence[str]) -> dict[str, str]:
        """What a guest's commands start with."""
        roots = "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"
        others = "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/mnt"}
        env |= dict.fromkeys((*roots, *others), str(SYSTEM_ROOTS))
        used = {rule.get("credential") for name in groups for rule in self.config["groups"][name]}
        for name, credential in self.config.get("credentials", {}).items():
            if name in used and "env_name" in credential:
                env[credential["env_name"]] = placeholder(name)
            if name in used and "aws" in credential:
                env |= dict.fromkeys(
                    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), placeholder(name)
                )
                env["AWS_DEFAULT_REGION"] = credential["aws"]["regions"][0]
        return env

    def create(self, *groups: str) -> "Cell":
        return Cell(self, groups)

    def log(self) -> str:
        return "".join(path.read_text(errors="replace") for path in self.files())

    def files(self) -> list[Path]:
        return sorted(self.dir.glob("*.log"))

    def close(self) -> None:
        for role in self.keyd, self.audit:
            role.stop()
            role.engine.close()


class Cell(Guest):
    def __init__(self, rig: Rig, groups: Sequence[str]) -> None:
        super().__init__(rig)
        self.rig, self.groups = rig, groups
        self.number: int = max((cell.number + 1 for cell in rig.cells), default=0)
        self.id, self.log_start = f"cell-{next(rig.numbers)}", rig.audit_log.stat().st_size
        self.network, self.inside = Network(), Network()
        self.network.ip(
            f"link add tap0 type veth peer name eth0 netns {self.inside.path}",
            f"addr add {GATEWAY}/30 dev tap0",
            "link set tap0 up",
            "route add local default dev lo table main",
        )
        self.network.run(["nft", "-f", "-"], input=RULES)
        self.inside.ip(
            f"addr add {GUEST}/30 dev eth0", "link set eth0 up", f"route add default via {GATEWAY}"
        )
        self.sockets = {
            EDGE_TCP: listener(self.network, socket.SOCK_STREAM, TCP_PORT),
            EDGE_DNS: listener(self.network, socket.SOCK_DGRAM, DNS_PORT),
            EDGE_NFLOG: packet_log(self.network),
        }
        with self.inside.enter():
            self.holder = subprocess.Popen(
                ["unshare", "--mount", "sh", "-ec", HOLDER, "sh", rig.ca],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        assert self.holder.stdout is not None and self.holder.stdout.readline() == b"ready\n"
        self.env = rig.environment(groups)
        rig.cells.append(self)
        self.start()

    def start_uplink(self) -> Channel:
        """Returns the channel that is for edge."""
        self.uplink = self.rig.start("uplink", self.rig.world.host)
        self.reports: list[Message] = []
        threading.Thread(
            target=collect, args=[self.uplink.parent, self.reports], daemon=True
        ).start()
        subject = json.dumps({"sandbox": self.id, "client": "root", "uid": 0}).encode()
        with self.uplink.parent.introduce(UPLINK_KEYD).sock as end:
            self.rig.keyd.engine.send(KEYD_UPLINK, ident=self.number, fd=end.fileno())
        with self.uplink.parent.introduce(UPLINK_AUDIT).sock as end:
            self.rig.audit.engine.send(AUDIT_UPLINK, subject, fd=end.fileno())
        self.set_groups(*self.groups)
        return self.uplink.parent.introduce(UPLINK_EDGE)

    def start(self) -> None:
        self.edge = self.rig.start("edge", self.network)
        with self.start_uplink().sock as end:
            self.edge.parent.send(EDGE_UPLINK, fd=end.fileno())
        for kind, sock in self.sockets.items():
            self.edge.parent.send(kind, fd=sock.fileno())

    @contextlib.contextmanager
    def as_edge(self) -> Iterator[Channel]:
        """For a while, the caller has edge's channel to a new uplink."""
        self.edge.stop()
        self.wait()
        with contextlib.closing(self.start_uplink()) as channel:
            yield channel
        self.wait()
        self.start()

    def command(self, argv: Sequence[object]) -> list[str]:
        enter = "nsenter", f"--target={self.holder.pid}", "--net", "--mount"
        env = (f"{name}={value}" for name, value in self.env.items())
        return [*enter, "env", "-i", "--chdir=/mnt", *env, *map(str, argv)]

    def set_groups(self, *groups: str) -> None:
        self.groups = groups
        serial = struct.pack("<I", next(self.rig.numbers))
        names = b"".join(name.encode() + b"\0" for name in groups)
        self.rig.keyd.engine.send(KEYD_GRANT, serial + names, self.number)
        assert expect(self.rig.keyd.engine, KEYD_GRANTED).body == serial

    def events(self) -> list[dict[str, Any]]:
        with self.rig.audit_log.open("rb") as log:
            log.seek(self.log_start)
            events = [json.loads(line) for line in log if line.endswith(b"\n")]
        return [event for event in events if event["sandbox"] == self.id]

    def reported(self, kind: int) -> list[Message]:
        """What uplink has told the engine so far."""
        return [message for message in self.reports if message.type == kind]

    def approve(self, ask: Message) -> None:
        self.uplink.parent.send(UPLINK_APPROVE, b"approved by root", ask.id)

    def role(self, name: str) -> Role:
        own = {"edge": self.edge, "uplink": self.uplink}
        return (own | {"keyd": self.rig.keyd, "audit": self.rig.audit})[name]

    def process(self, role: str) -> Process:
        return self.role(role).process

    def wait(self) -> None:
        """Each of the two exits by itself when it loses a channel."""
        for role in self.edge, self.uplink:
            role.wait()
            role.parent.close()

    def crash(self, role: str) -> None:
        if role in ("keyd", "audit"):
            self.rig.restart(self.role(role))
        else:
            self.role(role).kill()
            self.wait()
            self.start()

    def close(self) -> None:
        super().close()
        statuses = self.edge.child.poll(), self.uplink.child.poll()
        self.rig.cells.remove(self)
        self.edge.stop()
        self.wait()
        self.holder.communicate()
        for sock in self.sockets.values():
            sock.close()
        self.network.close()
        self.inside.close()
        assert statuses == (None, None), f"{statuses}\n{self.edge.log()}{self.uplink.log()}"
