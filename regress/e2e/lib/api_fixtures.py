"""A daemon with the API, and plain HTTP to it.  All of it is inside the tests' closed network."""

import base64
import http.client
import json
import secrets
import socket
import struct
from dataclasses import dataclass
from typing import Any

from harness import DEADLINE, Daemon

CLIENTS = ("agents", "others")
# Names that nothing resolves: no test of the API sends traffic through a group.
GROUPS = {name: [{"host": f"{name}.example"}] for name in ("mirrors", "forge", "vault")}


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def frames(self) -> list[Any]:
        rest, found = self.body, []
        while rest:
            (size,) = struct.unpack(">xI", rest[:5])
            found.append(json.loads(rest[5 : 5 + size]))
            rest = rest[5 + size :]
        return found


def frame(message: object) -> bytes:
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


class Api:
    """Gives a daemon that has not started an API and two clients, and starts it."""

    def __init__(self, daemon: Daemon, start: bool = True, **section: Any) -> None:
        self.daemon = daemon
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address: tuple[str, int] = probe.getsockname()
        self.url = f"http{'s' if section else ''}://127.0.0.1:{self.address[1]}"
        self.keys: dict[str, str] = {}
        clients = {
            name: {
                "api_key_file": self.new_key(name),
                "templates": list(daemon.config["templates"]),
                "groups": ["mirrors", "forge"],
                "default_groups": ["mirrors"],
                "volumes": "40G",
            }
            for name in CLIENTS
        }
        section["listen"] = f"127.0.0.1:{self.address[1]}"
        daemon.configure(api=section, clients=clients, groups=GROUPS)
        if start:
            daemon.start()

    def new_key(self, client: str) -> str:
        """Returns the file's path.  Does not reload."""
        self.keys[client] = f"e2b_{secrets.token_hex(20)}"
        file = self.daemon.dir / f"{client}.key"
        file.touch(0o600)
        file.write_text(self.keys[client] + "\n")
        return str(file)

    @property
    def environment(self) -> dict[str, str]:
        """All that points an SDK at this daemon."""
        return {
            "E2B_API_URL": self.url,
            "E2B_SANDBOX_URL": self.url,
            "E2B_VOLUME_API_URL": self.url,
            "E2B_DOMAIN": "invalid",
            "E2B_API_KEY": self.keys["agents"],
        }

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(*self.address, timeout=DEADLINE)

    def send(self, method: str, path: str, body: Any, headers: dict[str, str]) -> Answer:
        connection = self.connect()
        try:
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, data, {"Content-Type": "application/json", **headers})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def call(self, method: str, path: str, body: Any = None, client: str = "agents") -> Answer:
        return self.send(method, path, body, {"X-API-Key": self.keys[client]})

    def create(self, client: str = "agents", **body: Any) -> "Guest":
        answer = self.call("POST", "/v2/sandboxes", {"templateID": "base", **body}, client)
        assert answer.status == 201, answer.body
        return Guest(self, answer.json)


class Guest:
    """A sandbox, as the holder of its token sees it."""

    def __init__(self, api: Api, created: Any) -> None:
        self.api = api
        self.id: str = created["sandboxID"]
        self.path = f"/sandboxes/{self.id}"
        self.headers = {"E2b-Sandbox-Id": self.id, "X-Access-Token": created["envdAccessToken"]}

    def call(self, method: str, path: str, body: Any = None, **headers: str) -> Answer:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.api.send(method, path, body, self.headers | named)

    def stream(self, path: str, message: object, **headers: str) -> list[Any]:
        kind = "application/connect+json"
        return self.call("POST", path, frame(message), Content_Type=kind, **headers).frames

    def sh(self, script: str) -> str:
        """The output of a script that succeeds."""
        command = {"cmd": "/bin/sh", "args": ["-c", script]}
        *events, last = self.stream("/process.Process/Start", {"process": command})
        assert last == {} and events[-1]["event"]["end"]["exitCode"] == 0, (events, last)
        pieces = (event["event"].get("data", {}).get("stdout", "") for event in events)
        return b"".join(map(base64.b64decode, pieces)).decode().strip()
