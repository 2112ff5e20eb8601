"""Fixtures for the gateway's tests, which conftest.py takes in."""

import contextlib
import ssl
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from gateway_guest import Gateway, Guest
from gateway_origin import Server
from gateway_rig import Rig
from gateway_services import SECRETS, USER, start_nginx
from gateway_world import ORIGIN, ZONE, Network, World, server_context

__all__ = ["allow", "gateway", "nginx", "origin", "rig", "serve", "world"]

API, WWW = "api.example.test", "www.example.test"
URL = f"https://{API}"
TOKEN, KEY = SECRETS["token"], SECRETS["key"]

USES: dict[str, dict[str, str]] = {
    "token": {"env_name": "TOKEN", "header": "Authorization", "value": "Bearer {secret}"},
    "key": {"env_name": "KEY"},
    "login": {"basic_user": USER},
    "proxy": {"basic_user": USER},
    "database": {"postgres_user": USER},
}


def rule(host: str = API, **keys: object) -> dict[str, object]:
    return {"host": host, **keys}


def credential(world: World, name: str, secret: str = "", **keys: object) -> dict[str, object]:
    """One of USES, perhaps with another secret or more keys."""
    path = world.file(f"secrets/{name}", (secret or SECRETS[name]) + "\n", 0o600)
    return {"file": path, **USES[name], **keys}


@pytest.fixture(scope="session")
def world() -> Iterator[World]:
    with contextlib.closing(World()) as made:
        yield made


@pytest.fixture(scope="session")
def gateway(world: World) -> Iterator[Gateway]:
    with contextlib.closing(Rig(world)) as made:
        yield made


@pytest.fixture
def rig(gateway: Gateway) -> Rig:
    if not isinstance(gateway, Rig):
        pytest.skip("only the rig lets a test stand in for the daemon's other processes")
    return gateway


@pytest.fixture(scope="session")
def nginx(world: World) -> None:
    start_nginx(world)


@pytest.fixture
def allow(world: World, gateway: Gateway) -> Iterator[Callable[..., Guest]]:
    """Loads a config in which the group "main" has these rules, and gives a guest in it.

    groups, credentials and upstream add to those sections.
    """
    with contextlib.ExitStack() as guests:

        def make(*rules: object, **more: dict[str, Any]) -> Guest:
            given = more.get("credentials", {})
            gateway.reload(
                credentials={n: credential(world, n) for n in USES if n not in given} | given,
                groups={"main": rules} | more.get("groups", {}),
                upstream={"ca_file": world.authority.cert} | more.get("upstream", {}),
            )
            return guests.enter_context(contextlib.closing(gateway.create("main")))

        world.resolver.zone = dict(ZONE)
        world.resolver.asked.clear()
        yield make


@pytest.fixture
def serve(world: World) -> Iterator[Callable[..., Server]]:
    """Starts servers that last for the test.  Port 443 has TLS, unless told otherwise."""
    with contextlib.ExitStack() as servers:

        def start(
            port: int = 443,
            address: str = ORIGIN,
            tls: ssl.SSLContext | None = None,
            on: Network | None = None,
        ) -> Server:
            tls = tls or (server_context(world.cert) if port == 443 else None)
            server = Server(on or world.far, (address, port), tls)
            return servers.enter_context(contextlib.closing(server))

        yield start


@pytest.fixture
def origin(serve: Callable[..., Server]) -> Server:
    """https://api.example.test/, and any other name that the zone lacks."""
    return serve()
