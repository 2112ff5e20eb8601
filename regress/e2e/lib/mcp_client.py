"""spacectl mcp, spoken to line by line."""

import itertools
import json
from typing import Any

from harness import Daemon


def request(method: str, id: object = 1, **params: object) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


class Server:
    def __init__(self, daemon: Daemon, *options: object) -> None:
        self.process = daemon.spawn("mcp", *options, text=True, stderr=None)
        self.ids = itertools.count()

    def send(self, message: object) -> None:
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def start(self, tool: str, **arguments: object) -> int:
        self.send(request("tools/call", id := next(self.ids), name=tool, arguments=arguments))
        return id

    def receive(self) -> Any:
        assert self.process.stdout is not None
        return json.loads(self.process.stdout.readline())

    def call(self, tool: str, fails: bool = False, **arguments: object) -> Any:
        id, answer = self.start(tool, **arguments), self.receive()
        assert (answer["id"], answer["result"]["isError"]) == (id, fails), answer
        return answer["result"]["content"][0]["text"]

    def run(self, command: str, **arguments: Any) -> Any:
        return self.call("run", command=command, **arguments)
