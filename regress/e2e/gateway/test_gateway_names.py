"""Names and addresses: what a guest is told, and where its connections really go."""

import ipaddress
import json
import os
import signal
import struct

import pytest

from gateway_fixtures import API, URL, rule
from gateway_guest import PATIENCE, ConfigError
from gateway_origin import Peer
from gateway_world import DECOY, HOST, INTERNAL, ORIGIN, RESOLVER, server_context
from harness import wait_for

A, TXT, AAAA, SRV, HTTPS, ANY = 1, 16, 28, 33, 65, 255
NOERROR, FORMERR, NXDOMAIN, NOTIMP = 0, 1, 3, 4

ASK = """
import json, socket, sys
server, transport = sys.argv[1:]
sock = socket.socket(type=socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM)
sock.settimeout(30)
sock.connect((server, 53))
for query in map(bytes.fromhex, json.load(sys.stdin)):
    if transport == "tcp":
        sock.sendall(len(query).to_bytes(2) + query)
        sock.recv(2)
    else:
        sock.send(query)
    print(sock.recv(4096).hex())
"""


def query(name, kind=A, flags=0x100):
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return struct.pack("!6H", 7, flags, 1, 0, 0, 0) + labels + struct.pack("!xHH", kind, 1)


def ask(guest, *queries, server="192.0.0.1", transport="udp"):
    """Each reply's code and number of answers."""
    text = guest.python(ASK, server, transport, input=json.dumps([q.hex() for q in queries]))
    return [(reply[3] & 15, reply[7]) for reply in map(bytes.fromhex, text.split())]


def address_of(guest, name):
    return ipaddress.ip_address(guest.sh(f"getent ahostsv4 {name}").split()[0])


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_every_query_is_answered_and_none_is_forwarded(allow, world, transport):
    guest, kinds = allow(rule()), (AAAA, TXT, SRV, HTTPS, 999)
    cases = {query(API): (NOERROR, 1), query(API.upper()): (NOERROR, 1)}
    cases |= {query(API, kind): (NOERROR, 0) for kind in kinds}
    cases |= {query("data.evil.test", kind): (NXDOMAIN, 0) for kind in (A, ANY, *kinds)}
    cases |= {query(f"{API}\0"): (NXDOMAIN, 0), query(f"data.{API}"): (NXDOMAIN, 0)}
    cases |= {query(API)[:-3]: (FORMERR, 0), query(API, flags=0x2800): (NOTIMP, 0)}
    for server in "192.0.0.1", RESOLVER:
        assert ask(guest, *cases, server=server, transport=transport) == list(cases.values())
    assert not world.resolver.asked
    guest.logged(protocol="dns", host="data.evil.test", method="TXT", verdict="deny")
    guest.logged(protocol="dns", host=API, method="A", verdict="allow")


def test_a_denied_request_causes_no_lookup(allow, world):
    guest = allow(rule("*.example.test", paths=["/open"]))
    assert guest.status(f"{URL}/shut") == 403
    guest.curl("--connect-to", f"::{ORIGIN}:", "https://data.evil.test", status=35)
    assert not world.resolver.asked


def test_lookups_under_a_wildcard_are_capped(allow, world):
    guest = allow(rule("*.example.test", ports=[80]), rule("known.test", ports=[80]))
    report = "-o", "/dev/null", "-w", "%{http_code} "
    statuses = guest.curl(*report, "http://n[1-600].example.test").stdout.split()
    assert set(statuses[:200]) == {"502"} and "429" in statuses
    assert len(set(world.resolver.asked)) == statuses.count("502")
    assert guest.status("http://known.test") == 502


def test_a_names_address_is_from_the_pool_and_the_same_everywhere(allow, origin):
    address = address_of(allow(rule()), API)
    assert address in ipaddress.ip_network("198.18.0.0/15")
    assert address_of(allow(rule("*")), API) == address

    guest = allow(rule(), upstream={"dns_pool": "192.175.48.128/25"})
    assert (address := address_of(guest, API)).is_global
    assert address in ipaddress.ip_network("192.175.48.128/25")
    assert guest.status(URL) == 200


def test_the_hosts_resolver_may_answer_from_the_same_pool(allow, serve, world):
    address = "198.18.0.9"
    world.far.ip(f"addr replace {address}/32 dev eth0")
    world.host.ip(f"route replace {address} dev eth0")
    serve(address=address)
    world.resolver.zone[API] = address
    assert allow(rule(networks=["198.18.0.0/15"])).status(URL) == 200


def test_the_name_is_dialled_and_not_the_guests_address(allow, serve, origin):
    decoy = serve(address=DECOY)
    guest = allow(rule(credential="token"))
    assert guest.curl("--connect-to", f"::{DECOY}:", URL).stdout == "hello"
    assert guest.status("-k", f"https://{DECOY}") == guest.status("-k", f"https://{ORIGIN}") == 0
    assert len(origin.connections) == 1 and not decoy.connections
    guest.logged(host=API, address=ORIGIN, protocol="https")


def test_a_bare_address_needs_a_rule_for_addresses(allow, serve):
    serve(80), serve(80, DECOY)
    guest = allow(rule("*", ports=[80]), {"networks": [f"{DECOY}/32"], "ports": [80]})
    assert guest.status(f"http://{ORIGIN}") == 403
    assert guest.status(f"http://{DECOY}") == 200
    number = int(ipaddress.ip_address(ORIGIN))
    client = Peer(guest.connect(ORIGIN, 80))
    for host in number, hex(number), "0300.175.48.10", "192.175.12298", f"[::ffff:{ORIGIN}]":
        assert client.get(str(host)).status == 403, host


def test_a_name_that_leads_inward_is_refused(allow, serve, world):
    servers = {
        "127.0.0.1": serve(80, "127.0.0.1", on=world.host),
        HOST: serve(80, HOST, on=world.host),
        INTERNAL: serve(80, INTERNAL),
        DECOY: serve(80, DECOY),
    }
    forms = [*servers, f"64:ff9b::{HOST}", "::ffff:127.0.0.1", "::1"]
    world.resolver.zone |= {f"n{n}.test": address for n, address in enumerate(forms)}
    upstream = {"internal_networks": [DECOY]}
    guest = allow(rule("*", ports=[80]), upstream=upstream)
    for n, address in enumerate(forms):
        assert "destination_ip_prohibited" in guest.curl("-i", f"http://n{n}.test").stdout, address
    assert not any(server.connections for server in servers.values())

    guest = allow(rule("*", ports=[80], networks=list(servers)), upstream=upstream)
    assert [guest.status(f"http://n{n}.test") for n in range(len(servers))] == [200] * len(servers)


def test_a_name_that_turns_inward_is_judged_again(allow, serve, world):
    inner, outer = serve(80, INTERNAL), serve(80)
    outer.handler = lambda peer, _: peer.reply(b"", {"Connection": "close"})
    guest = allow(rule(ports=[80]))
    assert guest.status(f"http://{API}") == 200
    world.resolver.zone[API] = INTERNAL
    guest.sh(f"while curl -sf http://{API}; do sleep 0.2; done")
    guest.logged(verdict="deny", address=INTERNAL)
    assert not inner.connections


def test_only_the_allowed_ones_of_several_addresses_are_tried(allow, serve, origin):
    inner = serve(address=INTERNAL)
    guest = allow(rule(), upstream={"hosts": {API: [INTERNAL, DECOY, ORIGIN]}})
    assert guest.status(URL) == 200
    assert not inner.connections
    guest.logged(verdict="allow", address=ORIGIN)
    assert [e["address"] for e in guest.events() if "address" in e] == [DECOY, ORIGIN]


def test_a_server_may_have_only_ipv6(allow, serve, world):
    for network, address in (world.host, "2001:db8::1"), (world.far, "2001:db8::2"):
        network.ip(f"addr replace {address}/64 dev eth0 nodad")
    serve(address="2001:db8::2", tls=server_context(world.cert))
    world.resolver.zone[API] = "2001:db8::2"
    assert allow(rule(networks=["2001:db8::/32"])).status(URL) == 200


def test_a_truncated_answer_is_fetched_again_by_tcp(allow, serve, origin, world, monkeypatch):
    answer = world.resolver.answer

    def talk(peer):
        while True:
            reply = answer(peer.exactly(int.from_bytes(peer.exactly(2))))
            peer.send(len(reply).to_bytes(2) + reply)

    serve(53, RESOLVER).talk = talk
    monkeypatch.setattr(world.resolver, "answer", lambda asked: asked[:2] + b"\x83\x80" + asked[4:])
    assert allow(rule()).status(URL) == 200


def test_the_hosts_file_comes_before_the_name_servers(allow, rig, serve, world, monkeypatch):
    serve(address=DECOY)
    monkeypatch.setattr(rig, "hosts", world.file("more-hosts", f"{DECOY} a {API.upper()} # b\n"))
    assert allow(rule()).status(URL) == 200 and not world.resolver.asked


def test_a_name_server_that_is_down_is_named_as_the_cause(allow, rig, world, monkeypatch):
    monkeypatch.setattr(world, "resolv_conf", world.file("down", f"nameserver {DECOY}\n"))
    assert "the host's nameservers do not answer" in allow(rule()).curl(URL).stdout


def test_wildcards_match_whole_labels_and_a_deny_wins(allow):
    guest = allow(rule("*.Example.Test."), rule("*.shut.example.test", action="deny"))
    allowed = "a.example.test", "a.b.c.example.test", "shut.example.test", "xn--a.example.test"
    denied = "example.test", "anexample.test", "example.test.evil.test", "a.SHUT.example.test"
    codes = [code for code, _ in ask(guest, *map(query, allowed + denied))]
    assert codes == [NOERROR] * len(allowed) + [NXDOMAIN] * len(denied)


@pytest.mark.parametrize("host", ["*", "*.com", "*.co.uk"])
def test_a_credential_cannot_be_for_anyone_at_all(allow, host):
    with pytest.raises(ConfigError, match="could go to anyone"):
        allow(rule(host, credential="token"))


def test_udp_and_icmp_are_rejected_at_once_and_logged(allow, origin):
    origin.handler = lambda peer, _: peer.reply(b"", {"Alt-Svc": 'h3=":443"'})
    script = f"""
import socket
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.settimeout(30)
udp.connect(("{API}", 443))
udp.send(b"quic")
try:
    udp.recv(1)
except ConnectionRefusedError:
    print("refused")
icmp = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP)
icmp.settimeout(30)
icmp.sendto(bytes.fromhex("0800f7ff00000000"), ("{ORIGIN}", 0))
print("unreachable" if icmp.recv(99)[20] == 3 else "answered")
"""
    guest = allow(rule())
    assert guest.python(script).split() == ["refused", "unreachable"]
    guest.logged(protocol="udp", port=443, verdict="deny")
    guest.logged(protocol="icmp", host=ORIGIN, verdict="deny")
    assert "alt-svc" not in guest.curl("-i", URL).stdout.lower()


def test_every_refused_packet_is_a_line_or_in_a_count(allow):
    """edge is stopped meanwhile, so that its socket overruns too."""
    guest, packets = allow(rule()), 3000
    script = f"""
import socket
udp = socket.socket(type=socket.SOCK_DGRAM)
for _ in range({packets}):
    udp.sendto(b"?", ("{ORIGIN}", 443))
"""
    guest.sh(f"getent hosts {API}")
    edge = guest.process("edge")
    os.kill(edge.pid, signal.SIGSTOP)
    try:
        guest.python(script)
    finally:
        os.kill(edge.pid, signal.SIGCONT)

    def denials():
        return [event.get("count", 1) for event in guest.events() if event["verdict"] == "deny"]

    wait_for(lambda: sum(denials()) >= packets, "every packet to be accounted for", PATIENCE)
    assert sum(denials()) == packets and len(denials()) < 100
