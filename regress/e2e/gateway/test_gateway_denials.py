"""A denial says that it was policy, and what would have been allowed."""

import json

import pytest

from gateway_fixtures import API, KEY, URL, rule
from gateway_whole import Whole
from mcp_client import Server

WHY, OTHER = "why.spaced.internal", f"other.{API}"
RULES = [
    rule(methods=["GET"], paths=["/users/*"], credential="key"),
    rule(methods=["GET", "POST"], paths=["/a", "/repos/acme/*"], name="acme"),
    rule(paths=["/repos/acme/keys*"], action="deny"),
    rule("plain.example.test", ports=[80]),
]

# A query with EDNS for the name in argv.  Prints the reply's code, and the reply.
DIG = r"""
import socket, sys
name = b"".join(bytes([len(label)]) + label.encode() for label in sys.argv[1].split("."))
sock = socket.socket(type=socket.SOCK_DGRAM)
query = b"id\1\0\0\1\0\0\0\0\0\1" + name + b"\0\0\1\0\1" + b"\0\0\x29\x10" + bytes(7)
sock.sendto(query, ("192.0.0.1", 53))
print((reply := sock.recv(512))[3] & 15, reply)
"""


@pytest.mark.parametrize(
    ("options", "url", "text"),
    [
        (
            ["-X", "DELETE"],
            f"{URL}/repos/acme/site?key=value",
            f"DELETE {URL}/repos/acme/site is denied: no rule allows this method and path; "
            f"the nearest rule, acme, allows GET, POST to {API} for /repos/acme/*, /a\n",
        ),
        ([], f"{URL}/user", f"the nearest rule, main:1, allows GET to {API} for /users/*\n"),
        (
            ["-X", "get"],
            f"{URL}/a",
            "methods are case-sensitive; the nearest rule, acme, allows GET",
        ),
        ([], f"{URL}/repos/acme/keys", f"rule main:3 denies any request to {API} for /repos/"),
        ([], f"http://{API}/a", f"the nearest rule, acme, allows GET, POST to {API} on port 443"),
    ],
)
def test_a_403_names_the_request_and_the_nearest_rule(allow, options, url, text):
    assert text in allow(*RULES).curl(*options, url).stdout


def test_a_guest_can_learn_that_it_was_policy(allow, world):
    guest = allow(*RULES)
    assert "Nothing has been denied" in guest.curl(WHY).stdout
    for host in OTHER, "unrelated.example.test", OTHER:
        guest.curl(f"https://{host}/", status=6)
    guest.curl(f"https://{API}:8443/", status=None)
    *_, heading, first, second, third = guest.curl(WHY).stdout.splitlines()
    assert heading.startswith("Denied lately")
    assert first == "the name unrelated.example.test is denied: no rule allows this host"
    assert second.startswith(f"the name {OTHER} is denied: no rule allows this host; the nearest")
    assert "port 8443 is denied" in third
    refusal = guest.python(DIG, OTHER)
    assert refusal.startswith("3 ") and r"\x00\x0fdenied by the sandbox" in refusal
    assert "denied" not in guest.python(DIG, API)
    assert world.resolver.asked == []


def test_a_forgotten_port_is_denied_by_name(allow):
    guest = allow(rule(), rule("*.wild.test"), rule("shut.wild.test", ports=[80], action="deny"))
    for host in API, "a.wild.test", "shut.wild.test":
        guest.curl(f"http://{host}:{81 if host == 'a.wild.test' else 80}/", status=None)
        guest.logged(protocol="tcp", host=host, verdict="deny")
    *_, exact, wild, shut = guest.curl(WHY).stdout.splitlines()
    why = "is denied: no rule allows this host and port; the nearest rule,"
    assert exact == f"tcp to {API} port 80 {why} main:1, allows any request to {API} on port 443"
    assert wild.startswith(f"tcp to a.wild.test port 81 {why} main:2,")
    assert shut.startswith("tcp to shut.wild.test port 80 is denied: a rule denies it; rule main:3")


def test_a_rule_names_an_address_that_was_not_looked_up(allow):
    guest = allow(rule("api.example.com"))
    guest.curl("http://198.18.197.188/", status=None)
    guest.logged(protocol="tcp", host="api.example.com", port=80)
    guest.curl("http://198.18.196.188/", status=None)
    guest.logged(host="198.18.196.188", reason="no rule allows this address and port")


def test_the_page_needs_no_group_and_leads_nowhere(allow, serve):
    web, guest = serve(80), allow(*RULES)
    guest.set_groups()
    assert guest.status(WHY) == 200
    assert guest.status(WHY, "-H", f"Host: {API}") == guest.status(WHY, "-d", "x") == 403
    assert guest.status(f"https://{WHY}/") == 0
    assert web.connections == []
    assert "has no egress rules" in guest.curl(WHY).stdout


def test_an_explanation_does_not_confirm_a_guess(allow):
    guest = allow(*RULES)
    assert KEY in guest.curl(f"{URL}/{KEY}").stdout and KEY in guest.curl(WHY).stdout
    assert guest.logged(verdict="deny")["path"] == "/*"


@pytest.mark.sanitized
def test_exec_mcp_and_audit_say_so(world, new_daemon, serve):
    serve(80)
    daemon = new_daemon(start=False, groups={"main": [rule(ports=[80], methods=["GET"])]})
    Whole(world, daemon)
    sandbox = daemon.create("--group=main")
    ask = f"getent hosts {OTHER}"
    assert sandbox.exec("sh", "-c", f"{ask}; getent hosts {API}").stderr == ""
    assert sandbox.exec("false", status=1).stderr == ""
    failed = sandbox.exec("sh", "-c", f"curl -sfX PUT {API}/a; {ask}; exit 128", status=128)
    hint = f"the nearest rule, main:1, allows GET to {API}"
    assert failed.stderr.splitlines() == [
        f"spacectl: the egress policy denied PUT {API}/a: no rule allows this method and path; "
        + hint,
        f"spacectl: the egress policy denied the name {OTHER}: no rule allows this host; "
        f"{hint} on port 80",
    ]
    assert WHY in sandbox.sh("cat /etc/resolv.conf")
    assert hint in daemon.ctl("policy", "-g", "main", "PUT", f"http://{API}/", status=1).stdout

    daemon.ctl("set", sandbox, "--label", "verdict=deny")
    denied = [json.loads(line) for line in daemon.ctl("audit", "--denied").stdout.splitlines()]
    assert denied and denied == [line for line in daemon.audit() if line.get("verdict") == "deny"]

    assert f"policy denied the name {OTHER}" in Server(daemon, sandbox).run(ask, fails=True)
