"""The real, confined keyd, uplink and edge, with this module as the rest of the daemon.

A plain network namespace stands in for the VM, whose emulation would hide the
gateway's own cost and slow every test.  The numbers are those of common/gateway.h.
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
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gateway_guest import ConfigError, Gateway, Guest
from gateway_world import HOST, Network, World
from procfs import Process
from roles import FIRST_UID, Channel, Message, Role

KEYD_ENGINE, KEYD_ADDRESSES, KEYD_CONFIG, KEYD_FILE, KEYD_CHECK, KEYD_COMMIT = range(1, 7)
KEYD_READY, KEYD_UPLINK, KEYD_GRANT, KEYD_CA, KEYD_GRANTED = 16, 32, 33, 48, 49
SECRET, CLIENT_CERT, CA_KEY, CA_CERT, ROOTS, RESOLV_CONF = range(1, 7)
EDGE_UPLINK, EDGE_TCP, EDGE_DNS, EDGE_NFLOG = range(1, 5)
UPLINK_KEYD, UPLINK_AUDIT, UPLINK_EDGE = range(1, 4)
EGRESS_HEALTH = 2
EGRESS_TEXTS = "protocol", "host", "address", "method", "path", "rule", "credential", "reason"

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
        meta nfproto ipv4 limit rate 10/second log group {LOG_GROUP}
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
        self.start_keyd()

    def start(self, name: str, network: Network | None) -> Role:
        root = self.dir / f"{name}-{(number := next(self.numbers))}"
        root.mkdir()
        return Role(name, root, KEYD_ENGINE, FIRST_UID + 100 + number, network and network.fd)

    def start_keyd(self) -> None:
        self.keyd = self.start("keyd", None)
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
        self.send_file(ROOTS, SYSTEM_ROOTS)
        if ca_file := config.get("upstream", {}).get("ca_file"):
            self.send_file(ROOTS, ca_file)
        self.send_file(RESOLV_CONF, self.world.resolv_conf)
        parent.send(KEYD_CHECK)
        assert (answer := parent.receive()) is not None, self.keyd.log()
        if answer.type != KEYD_READY:
            raise ConfigError(answer.body.decode())
        parent.send(KEYD_COMMIT)
        assert expect(self.keyd.engine, KEYD_CA).body.strip() == self.ca.read_bytes().strip()
        self.config = config
        for cell in self.cells:
            cell.set_groups(*cell.groups)

    def restart_keyd(self) -> None:
        self.keyd.kill()
        cells, self.cells = self.cells, []
        for cell in cells:
            cell.wait()
        self.start_keyd()
        self.cells = cells
        for cell in cells:
            cell.start()

    def environment(self, groups: Sequence[str]) -> dict[str, str]:
        """What a guest's commands start with."""
        roots = "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/mnt"}
        env |= dict.fromkeys((*roots, "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"), str(SYSTEM_ROOTS))
        used = {rule.get("credential") for name in groups for rule in self.config["groups"][name]}
        for name, credential in self.config.get("credentials", {}).items():
            if name in used and "env_name" in credential:
                env[credential["env_name"]] = placeholder(name)
        return env

    def create(self, *groups: str) -> "Cell":
        return Cell(self, groups)

    def log(self) -> str:
        return "".join(path.read_text(errors="replace") for path in self.files())

    def files(self) -> list[Path]:
        return sorted(self.dir.glob("*.log"))

    def close(self) -> None:
        self.keyd.stop()


class Cell(Guest):
    def __init__(self, rig: Rig, groups: Sequence[str]) -> None:
        super().__init__(rig)
        self.rig, self.groups, self.number = rig, groups, len(rig.cells)
        self.decisions: list[dict[str, Any]] = []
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

    def start(self) -> None:
        self.edge = self.rig.start("edge", self.network)
        self.uplink = self.rig.start("uplink", self.rig.world.host)
        for near, kind, ident, uplinks_kind in (
            (self.rig.keyd.engine, KEYD_UPLINK, self.number, UPLINK_KEYD),
            (self.edge.parent, EDGE_UPLINK, 0, UPLINK_EDGE),
        ):
            one, other = socket.socketpair()
            with one, other:
                near.send(kind, ident=ident, fd=one.fileno())
                self.uplink.parent.send(uplinks_kind, fd=other.fileno())
        for kind, sock in self.sockets.items():
            self.edge.parent.send(kind, fd=sock.fileno())
        self.audit = self.uplink.parent.introduce(UPLINK_AUDIT)
        self.keep_log(self.audit)
        self.set_groups(*self.groups)

    def keep_log(self, channel: Channel) -> None:
        def read() -> None:
            channel.sock.settimeout(None)
            with channel.sock, contextlib.suppress(ConnectionResetError):
                while (message := channel.receive()) is not None:
                    count, port, allowed = struct.unpack_from("<IHH", message.body)
                    texts = message.body[8:-1].decode(errors="backslashreplace").split("\0")
                    self.decisions.append(
                        {"verdict": "allow" if allowed else "deny", "port": port, "count": count}
                        | {key: text or None for key, text in zip(EGRESS_TEXTS, texts, strict=True)}
                    )

        threading.Thread(target=read, daemon=True).start()

    def set_log_health(self, trouble: str) -> None:
        self.audit.send(EGRESS_HEALTH, trouble.encode())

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
        return list(self.decisions)

    def role(self, name: str) -> Role:
        return {"edge": self.edge, "uplink": self.uplink, "keyd": self.rig.keyd}[name]

    def process(self, role: str) -> Process:
        return self.role(role).process

    def wait(self) -> None:
        """Each of the two exits by itself when it loses a channel."""
        for role in self.edge, self.uplink:
            role.wait()
            role.parent.close()

    def crash(self, role: str) -> None:
        if role == "keyd":
            self.rig.restart_keyd()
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
        for resource in *self.sockets.values(), self.network, self.inside:
            resource.close()
        assert statuses == (None, None), f"{statuses}\n{self.edge.log()}{self.uplink.log()}"
