"""A closed network for the gateway: a host, and the world that it can reach.

They are two namespaces on one cable, with no route to anywhere else.
"""

import contextlib
import datetime
import ipaddress
import os
import shutil
import signal
import socket
import ssl
import struct
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import DEADLINE, Result, run, wait_for
from roles import namespace

# The policy must take these for public.  They are of AS112, which is a sink for
# stray traffic; but no packet leaves the two namespaces.
HOST, RESOLVER = "192.175.48.2", "192.175.48.3"
ORIGIN, DECOY, NGINX, SQUID, POSTGRES = (f"192.175.48.{n}" for n in range(10, 15))
INTERNAL = "192.0.2.10"

ZONE = {
    "decoy.example.test": DECOY,
    "www.example.test": NGINX,
    "proxy.example.test": SQUID,
    "db.example.test": POSTGRES,
    "internal.example.test": INTERNAL,
    "absent.example.test": None,
}

SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, False, False, False)


class Network:
    """A network namespace, which lasts until it is closed and unused."""

    def __init__(self) -> None:
        with namespace(None):
            self.fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"

    def enter(self) -> contextlib.AbstractContextManager[None]:
        return namespace(self.fd)

    def run(self, argv: Sequence[object], **options: Any) -> Result:
        with self.enter():
            return run(argv, **options)

    def ip(self, *commands: str) -> None:
        self.run(["ip", "-batch", "-"], input="\n".join(("link set lo up", *commands)))

    def socket(self, *args: int) -> socket.socket:
        with self.enter():
            return socket.socket(*args)

    def close(self) -> None:
        os.close(self.fd)


class Authority:
    """A certificate authority, which keeps what it issues in a folder."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self.cert = folder / f"{name}.crt"
        self.cert.write_bytes(self.sign(self.name, self.key, x509.BasicConstraints(True, None), 30))

    def sign(
        self, name: x509.Name, key: ec.EllipticCurvePrivateKey, what: x509.ExtensionType, days: int
    ) -> bytes:
        end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days)
        builder = x509.CertificateBuilder(
            self.name,
            name,
            key.public_key(),
            x509.random_serial_number(),
            end - datetime.timedelta(60),
            end,
        )
        # Python 3.13 verifies strictly, and wants all that RFC 5280 does.
        is_ca = isinstance(what, x509.BasicConstraints)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        for extension in issuer, x509.SubjectKeyIdentifier.from_public_key(key.public_key()):
            builder = builder.add_extension(extension, critical=False)
        builder = builder.add_extension(what, critical=is_ca)
        if is_ca:
            builder = builder.add_extension(SIGNS_CERTIFICATES, critical=True)
        return builder.sign(self.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    def issue(self, stem: str, *hosts: str, days: int = 30) -> Path:
        """Returns STEM.crt, which has its key beside it in STEM.key."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName(
            x509.IPAddress(ipaddress.ip_address(h)) if h[0].isdigit() else x509.DNSName(h)
            for h in hosts
        )
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, stem)])
        cert = self.folder / f"{stem}.crt"
        cert.write_bytes(self.sign(subject, key, names, days))
        cert.with_suffix(".key").touch(0o600)
        cert.with_suffix(".key").write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
        )
        return cert


def server_context(cert: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, cert.with_suffix(".key"))
    return context


class Resolver:
    """The world's name server.  A name that is not in its zone is at ORIGIN."""

    def __init__(self, network: Network) -> None:
        self.zone = dict(ZONE)
        self.asked: list[str] = []
        self.sock = network.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.sock.bind((RESOLVER, 53))
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        with self.sock, contextlib.suppress(OSError):
            while (received := self.sock.recvfrom(2048))[0]:
                if answer := self.answer(received[0]):
                    self.sock.sendto(answer, received[1])

    def answer(self, query: bytes) -> bytes:
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode().lower())
            at += 1 + size
        self.asked.append(name := ".".join(labels))
        address, record = self.zone.get(name, ORIGIN), b""
        if address is not None:
            data = ipaddress.ip_address(address).packed
            kind = 1 if len(data) == 4 else 28
            if query[at + 1 : at + 3] == kind.to_bytes(2):
                record = struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(data)) + data
        flags = 0x8183 if address is None else 0x8180
        head = struct.pack("!5H", flags, 1, bool(record), 0, 0)
        return query[:2] + head + query[12 : at + 5] + record

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.sock.shutdown(socket.SHUT_RD)


class World:
    def __init__(self) -> None:
        self.dir = Path(tempfile.mkdtemp(prefix="spaced-test."))
        self.dir.chmod(0o755)
        self.host, self.far = Network(), Network()
        self.host.ip(
            f"link add eth0 type veth peer name eth0 netns {self.far.path}",
            f"addr add {HOST}/24 dev eth0",
            "link set eth0 up",
            f"route add {INTERNAL} dev eth0",
        )
        addresses = RESOLVER, ORIGIN, DECOY, NGINX, SQUID, POSTGRES, INTERNAL
        self.far.ip(*(f"addr add {a}/24 dev eth0" for a in addresses), "link set eth0 up")
        self.resolver = Resolver(self.far)
        self.resolv_conf = self.file("resolv.conf", f"nameserver {RESOLVER}\n")
        self.authority = Authority(self.dir, "world")
        self.cert = self.authority.issue("server", "*.example.test", ORIGIN)
        self.services: list[subprocess.Popen[bytes]] = []

    def file(self, name: str, content: str | bytes, mode: int = 0o644) -> Path:
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def start(
        self, argv: Sequence[object], at: tuple[str, int], on: Network | None = None, **popen: Any
    ) -> "subprocess.Popen[bytes]":
        """Start a server, and wait until it listens at that address."""
        network = on or self.far
        log = self.dir / f"{at[0]}:{at[1]}.log"
        with log.open("wb") as out, network.enter():
            service = subprocess.Popen(
                [str(word) for word in argv],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                cwd=self.dir,
                start_new_session=True,
                **popen,
            )
        self.services.append(service)

        def listening() -> bool:
            assert service.poll() is None, f"{argv[0]} exited:\n{log.read_text()}"
            with network.socket() as probe:
                return probe.connect_ex(at) == 0

        wait_for(listening, f"{argv[0]} to listen")
        return service

    def stop(self, service: "subprocess.Popen[bytes]") -> None:
        self.services.remove(service)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(service.pid, signal.SIGINT)
        service.wait(DEADLINE)

    def close(self) -> None:
        while self.services:
            self.stop(self.services[-1])
        self.resolver.close()
        self.host.close()
        self.far.close()
        shutil.rmtree(self.dir)
