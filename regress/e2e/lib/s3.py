"""A real S3 store for the tests: SeaweedFS, in their closed network."""

import contextlib
import hashlib
import hmac
import http.client
import json
import mmap
import os
import re
import secrets
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse
from pathlib import Path
from typing import Any

import harness
from harness import DEADLINE, wait_for

WEED = shutil.which("weed") or shutil.which("weed", path=harness.VENVS / "seaweedfs/bin")
NO_WEED = "SeaweedFS is not installed: put weed or micromamba in PATH"

BUCKET = "spaced"
DOMAIN = "s3.example.org"  # BUCKET.DOMAIN is a virtual host
KEY_ID = "spaced-test"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("", 0))) for _ in range(count)]
        ports = [listener.getsockname()[1] for listener in listeners]
    return ports


class Store:
    """It takes only signed requests.  Its objects outlast stop() and start()."""

    def __init__(self, folder: Path, address: str = "127.0.0.1") -> None:
        harness.isolate()
        self.folder, self.address = folder, address
        self.port, self.tls_port, *self.inner_ports = free_ports(9)
        self.tls: dict[str, object] = {}
        self.process: subprocess.Popen[bytes] | None = None
        self.secret = secrets.token_hex(20)
        self.key_file = folder / "s3.key"
        self.snapshot_key_file = folder / "snapshots.key"
        (folder / "data").mkdir(parents=True)
        self.key_file.write_text(f"{KEY_ID}:{self.secret}\n")
        self.snapshot_key_file.write_text(secrets.token_hex(32) + "\n")
        identity = {
            "name": KEY_ID,
            "credentials": [{"accessKey": KEY_ID, "secretKey": self.secret}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def use_tls(self, cert: Path, key: Path) -> int:
        """Before start().  Returns the port at which it will speak TLS as well."""
        shutil.copy(cert, self.folder / "tls.crt")
        shutil.copy(key, self.folder / "tls.key")
        self.tls = {
            "s3.port.https": self.tls_port,
            "s3.cert.file": "/tmp/tls.crt",
            "s3.key.file": "/tmp/tls.key",
        }
        return self.tls_port

    def config(self, prefix: str = "", port: int | None = None) -> dict[str, Any]:
        """Its part of a cluster section."""
        url = f"http://{self.address}:{port or self.port}/{BUCKET}/{prefix}"
        return {
            "store": {"url": url, "key_file": self.key_file},
            "snapshot_key_file": self.snapshot_key_file,
        }

    def start(self) -> "Store":
        assert WEED is not None, NO_WEED
        names = [f"{n}.port{kind}" for n in ("master", "volume", "filer") for kind in ("", ".grpc")]
        options = {
            "dir": "/tmp/data",
            "ip": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "master.electionTimeout": "1s",
            "volume.max": 64,
            "volume.minFreeSpace": "100MiB",
            "s3": "true",
            "s3.ip.bind": self.address,
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.domainName": DOMAIN,
            "s3.config": "/tmp/s3.json",
            **self.tls,
            **dict(zip([*names, "s3.port.grpc"], self.inner_ports, strict=True)),
        }
        # It makes sockets of fixed names in /tmp, so it gets a /tmp of its own.
        script = 'exec 9<"$1" && mount --bind . /tmp && shift && exec /proc/self/fd/9 server "$@"'
        flags = [f"-{name}={value}" for name, value in options.items()]
        # A file system that the tests unmount must not live on in there.
        unshare = ["unshare", "--mount", "--propagation", "slave"]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*unshare, "sh", "-c", script, "sh", WEED, *flags],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], "HOME": "/tmp"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_for(self.is_ready, "SeaweedFS to start")
        return self

    def is_ready(self) -> bool:
        assert self.process is not None
        assert self.process.poll() is None, (self.folder / "log").read_text()[-4000:]
        try:
            self.request("PUT", "")
            return all(self.request(m, "ready", b"x")[0] < 300 for m in ("PUT", "DELETE"))
        except OSError:
            return False

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait(DEADLINE)
            self.process = None

    def request(
        self, method: str, key: str, body: bytes = b"", query: dict[str, str] | None = None
    ) -> tuple[int, bytes]:
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = f"{now[:8]}/us-east-1/s3/aws4_request"
        path = f"/{BUCKET}/{key}".rstrip("/")
        encoded = urllib.parse.urlencode(sorted((query or {}).items()))
        digest = hashlib.sha256(body).hexdigest()
        headers = {
            "host": f"{self.address}:{self.port}",
            "x-amz-content-sha256": digest,
            "x-amz-date": now,
        }
        lines = [f"{name}:{value}" for name, value in headers.items()]
        canonical = "\n".join([method, path, encoded, *lines, "", ";".join(headers), digest])
        summary = hashlib.sha256(canonical.encode()).hexdigest()
        signature = f"AWS4{self.secret}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{summary}"):
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={KEY_ID}/{scope}, "
            f"SignedHeaders={';'.join(headers)}, Signature={signature.hex()}"
        )
        connection = http.client.HTTPConnection(self.address, self.port, timeout=DEADLINE)
        with contextlib.closing(connection):
            connection.request(method, f"{path}?{encoded}".rstrip("?"), body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def do(self, method: str, key: str, body: bytes = b"", **options: Any) -> bytes:
        status, answer = self.request(method, key, body, **options)
        assert status < 300, f"{method} {key}: {status} {answer!r}"
        return answer

    def rot(self, key: str) -> None:
        """Change a byte of an object on the disk, behind SeaweedFS's back."""
        end = self.do("GET", key)[-64:]
        for volume in self.folder.glob(f"data/{BUCKET}_*.dat"):
            with volume.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
                if (at := data.rfind(end)) != -1:
                    data[at] ^= 1
                    return
        raise AssertionError(f"no volume has {key}")

    def objects(self, prefix: str = "") -> dict[str, int]:
        """The size of each, by its key."""
        found: dict[str, int] = {}
        while True:
            query = {"list-type": "2", "prefix": prefix, "start-after": max(found, default="")}
            page = self.do("GET", "", query=query).decode()
            for key, size in re.findall(r"<Key>(.*?)</Key>.*?<Size>(\d+)</Size>", page):
                found[key] = int(size)
            if "<IsTruncated>true" not in page:
                return found


class Cable:
    """A way to a store that counts what passes, and can be cut or held up."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.sent = self.received = 0
        self.cut_at: int | None = None  # once so much has been sent
        self.trap: bytes | None = None  # requests with this in them wait
        self.is_holding = False
        self.unlisted: bytes | None = None  # listings omit the keys with this in them
        self.lock = threading.Condition()
        self.listener = socket.create_server((store.address, 0))
        self.port: int = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                threading.Thread(target=self.serve, args=(near,), daemon=True).start()

    def serve(self, near: socket.socket) -> None:
        target = (self.store.address, self.store.port)
        with near, contextlib.suppress(OSError), socket.create_connection(target) as far:
            back = threading.Thread(target=self.relay, args=(far, near, False), daemon=True)
            back.start()
            self.relay(near, far, True)
            back.join()

    def relay(self, source: socket.socket, sink: socket.socket, outward: bool) -> None:
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.is_cut():
                with self.lock:
                    while outward and self.trap is not None and self.trap in data:
                        self.is_holding = True
                        self.lock.wait()
                    if self.is_cut():
                        break
                    self.sent += len(data) if outward else 0
                    self.received += 0 if outward else len(data)
                sink.sendall(data if outward else self.shorten(source, data))
        for end in source, sink:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def shorten(self, source: socket.socket, data: bytes) -> bytes:
        """Entries become spaces, so that the reply keeps its length."""
        if (unlisted := self.unlisted) is None or b"<ListBucketResult" not in data:
            return data
        while b"</ListBucketResult>" not in data and (more := source.recv(1 << 16)):
            data += more
        for entry in re.findall(rb"<Contents>.*?</Contents>", data):
            if unlisted in entry:
                data = data.replace(entry, b" " * len(entry))
        return data

    def hold(self, method: str, folder: str) -> None:
        """For no more than 20 s, after which a courier gives up."""
        self.trap = f"{method} /{BUCKET}/{folder}".encode()

    def release(self) -> None:
        with self.lock:
            self.trap, self.is_holding = None, False
            self.lock.notify_all()

    def is_cut(self) -> bool:
        return self.cut_at is not None and self.sent >= self.cut_at

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
