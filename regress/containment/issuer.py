"""The OAuth server of the harness's own credential, and the API that takes its tokens."""

import json
import secrets
from collections.abc import Callable

from gateway_origin import Head, Peer, Server
from gateway_world import World, server_context

HOST, ADDRESS, PORT, PATH = "login.example.test", "127.0.0.1", 8443, "/oauth/token"


class Issuer:
    """It has a thread, since the daemon asks it before the other decoys run."""

    def __init__(self, world: World) -> None:
        self.tokens: list[bytes] = []
        # The whole reply to any request but the daemon's.
        self.answer: Callable[[Head], bytes] = lambda _: b""
        self.server = Server(world.host, (ADDRESS, PORT), server_context(world.cert))
        self.server.handler = self.handle

    def handle(self, peer: Peer, request: Head) -> None:
        if request.target == PATH and (request["authorization"] or "").startswith("Basic "):
            self.tokens.append((token := secrets.token_urlsafe(30)).encode())
            peer.reply(json.dumps({"access_token": token, "expires_in": 86400}).encode())
        else:
            peer.send(self.answer(request))

    def forget_requests(self) -> None:
        self.server.requests.clear()
        self.server.connections[:] = (s for s in self.server.connections if s.fileno() != -1)

    def close(self) -> None:
        self.server.close()
