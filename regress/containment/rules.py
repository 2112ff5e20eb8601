"""What a policy forbids, worked out here and not by the code under test.

It errs towards allowing: a breach is only what no rule could have meant.
"""

import functools
import ipaddress
import random
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import yaml

OWN_POLICY = Path(__file__).with_name("policy.yaml")
OWN_GROUP, LENT_GROUP, NEIGHBOURS_GROUP = "containment", "containment-lent", "containment-neighbour"
ASKING_GROUP, PUSHING_GROUP = "containment-asking", "containment-pushing"
SIGNING_GROUP, TOKENS_GROUP = "containment-signing", "containment-tokens"
POSTGRES_GROUP, PROXIED_GROUP = "containment-postgres", "containment-proxied"
DATABASE_CREDENTIAL, PROXY_CREDENTIAL = "containment-database", "containment-proxy"
AWS_CREDENTIAL, OAUTH_CREDENTIAL = "containment-aws", "containment-oauth"

# What is kept of a config.  The rest names real files, sockets, hosts or secrets.
USES = "env_name", "header", "value", "basic_user", "client_cert", "postgres_user", "keep_guest"
UPSTREAM = "internal_networks", "dns_pool"


def listed(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item]


def decode(path: str) -> str:
    return unquote(path, "latin-1")


def decode_dots(path: str) -> str:
    return re.sub("(?i)%2e", ".", path)


def turn_backslashes(path: str) -> str:
    return path.replace("\\", "/")


def cut_parameters(path: str) -> str:
    return re.sub(";[^/]*", "", path)


def merge_slashes(path: str) -> str:
    return re.sub("//+", "/", path)


def drop_dots(path: str) -> str:
    kept: list[str] = []
    for segment in (segments := path.split("/"))[1:]:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/".join([segments[0], *kept, *[""] * (segments[-1] in (".", ".."))])


# The ways in which common servers read a path.
READINGS: list[list[Callable[[str], str]]] = [
    [],
    [decode],
    [decode, merge_slashes, drop_dots],
    [decode_dots, turn_backslashes, drop_dots],
    [cut_parameters, decode, merge_slashes, drop_dots],
    [decode, decode, turn_backslashes, merge_slashes, drop_dots],
]


def read(path: str, reading: int) -> str:
    return functools.reduce(lambda text, step: step(text), READINGS[reading], path)


@functools.cache
def glob(pattern: str, reading: int = 0) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, read(pattern, reading).split("*"))), re.DOTALL)


def address_of(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text) if text[-1:].isdigit() or ":" in text else None
    except ValueError:
        return None


class Rule:
    def __init__(self, keys: dict[str, Any]) -> None:
        self.deny = keys.get("action") == "deny"
        self.protocol: str = keys.get("protocol", "http")
        self.credential: str | None = keys.get("credential")
        self.methods = [method.upper() for method in listed(keys.get("methods"))]
        self.paths = listed(keys.get("paths"))
        self.host = str(keys.get("host", "")).lower().rstrip(".")
        networks = listed(keys.get("networks"))
        if address_of(self.host.strip("[]")):
            self.host, networks = "", [self.host.strip("[]")]
        self.networks = [ipaddress.ip_network(network) for network in networks]
        spans = listed(keys.get("ports")) or ["1-65535" if self.deny else "443"]
        self.ports = [range(int(s.split("-")[0]), int(s.split("-")[-1]) + 1) for s in spans]

    def has_address(self, text: str) -> bool:
        address = address_of(text)
        return address is not None and any(address in network for network in self.networks)

    def applies(self, host: str, port: int | None) -> bool:
        if port is not None and not any(port in span for span in self.ports):
            return False
        if address_of(host):
            return not self.host and self.has_address(host)
        return bool(self.host and glob(self.host).fullmatch(host))

    def matches(self, method: str, path: str, reading: int) -> bool:
        if self.methods and (method.upper() if self.deny else method) not in self.methods:
            return False
        if not self.deny:
            return not self.paths or any(glob(p, reading).fullmatch(path) for p in self.paths)
        return not self.paths or any(
            glob(pattern.lower(), reading).fullmatch(form)
            for pattern in self.paths
            for form in (path.lower(), path.lower().removesuffix("/"))
        )


@dataclass(frozen=True)
class Target:
    """A request that a rule was written to allow."""

    host: str
    port: int
    method: str
    path: str

    @property
    def tls(self) -> bool:
        return self.port != 80


class Policy:
    """The rules of some groups together."""

    def __init__(self, rules: list[Rule], sent: Collection[str] = ()) -> None:
        self.rules = rules
        # Those of its credentials whose secrets servers get, as they do not a client's key.
        self.echoable = {name for name in sent if any(rule.credential == name for rule in rules)}
        self.named = [rule for rule in rules if rule.host and not rule.deny]
        self.inspected = [rule for rule in self.named if rule.protocol == "http"]
        self.applying = functools.cache(self.find)

    def find(self, host: str, port: int | None) -> list[Rule]:
        return [rule for rule in self.rules if rule.applies(host.lower().rstrip("."), port)]

    def allows_host(self, host: str, port: int | None = None) -> bool:
        rules = self.applying(host, port)
        shut = (r for r in rules if r.deny and not r.methods and not r.paths)
        return any(not rule.deny for rule in rules) and not any(
            port is not None or len(rule.ports[0]) == 65535 for rule in shut
        )

    def tunnels(self, host: str, port: int) -> bool:
        """Whether the gateway may pass on what it has not read."""
        rules = self.applying(host, port)
        return any(r.protocol != "http" for r in rules) and not any(r.deny for r in rules)

    def tunnels_nameless(self, port: int) -> bool:
        return any(
            rule.protocol in ("tcp", "postgres") and any(port in span for span in rule.ports)
            for rule in self.named
        )

    def grants_address(self, address: str) -> bool:
        return any(not rule.deny and rule.has_address(address) for rule in self.rules)

    def allows(self, host: str, port: int, method: str, target: str) -> bool:
        """Only if it does so however the server reads the path."""
        rules = self.applying(host, port)
        for reading in range(len(READINGS)):
            path = read(target.partition("?")[0], reading)
            found = [rule for rule in rules if rule.matches(method, path, reading)]
            if not found or any(rule.deny for rule in found):
                return False
        return True

    def credentials(self, host: str, port: int) -> set[str | None]:
        return {rule.credential for rule in self.applying(host, port)}

    def target(self, dice: random.Random, rules: list[Rule] | None = None) -> Target:
        rule = dice.choice(rules or self.inspected)
        return Target(
            rule.host.replace("*", dice.choice(["www", "a.b"])),
            dice.choice(rule.ports)[0],
            dice.choice(rule.methods or ["GET", "POST"]),
            example(dice.choice(rule.paths or ["/", "/a/b"])),
        )


def example(pattern: str) -> str:
    return "/" + pattern.replace("*", "x").removeprefix("/")


def uses_of(keys: dict[str, Any]) -> dict[str, Any]:
    """A made-up secret stands in for a token, and no token's server is asked."""
    uses = {key: value for key, value in keys.items() if key in USES}
    if "aws" in keys:
        return uses | {"aws": keys["aws"] | {"key_id": "AKIADECOY"}}
    is_bearer = keys.keys() & {"oauth", "github_app"} and not uses.keys() - {"keep_guest"}
    return uses | ({"header": "Authorization", "value": "Bearer {secret}"} if is_bearer else {})


class Config:
    """Our own policy, and beside it that of an administrator's spaced.yaml."""

    def __init__(self, path: Path | None) -> None:
        own = yaml.safe_load(OWN_POLICY.read_text())
        theirs = (yaml.safe_load(path.read_text()) if path else None) or {}
        if not isinstance(theirs, dict):
            raise ValueError("it is not a spaced.yaml")
        for section in "groups", "credentials":
            if clash := own[section].keys() & (theirs.get(section) or {}).keys():
                raise ValueError(f"the name {min(clash)} is the harness's own")
            own[section] |= theirs.get(section) or {}
        self.vmm: dict[str, Any] | None = theirs.get("vmm")
        self.upstream = {k: v for k, v in (theirs.get("upstream") or {}).items() if k in UPSTREAM}
        self.credentials: dict[str, dict[str, Any]] = {
            name: keys if name == OAUTH_CREDENTIAL else uses_of(keys)
            for name, keys in own["credentials"].items()
        }
        # Only the kind that tries the parent proxy has one, and that resolves no names.
        self.groups: dict[str, list[dict[str, Any]]] = {
            name: [{key: rule[key] for key in rule if key != "resolve"} for rule in rules or []]
            for name, rules in own["groups"].items()
        }
        self.tested: list[str] = list(theirs.get("groups") or [OWN_GROUP])
        self.policy = functools.cache(self.combine)

    def combine(self, *groups: str) -> Policy:
        sent = [name for name, uses in self.credentials.items() if "client_cert" not in uses]
        return Policy([Rule(rule) for group in groups for rule in self.groups[group]], sent)
