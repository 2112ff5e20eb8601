"""The certificates that guests are shown, those that servers must show, and tunnels."""

import datetime
import ipaddress
import os
import select
import socket
import ssl
import time

import pytest
from cryptography import x509

from gateway_fixtures import API, TOKEN, URL, rule
from gateway_guest import ConfigError
from gateway_origin import Peer
from gateway_services import SECRETS, USER, basic
from gateway_world import DECOY, ORIGIN, SQUID, Authority, server_context
from harness import KIB, MIB, run, wait_for

OTHER = "other.example.test"


def leaf(sock):
    return x509.load_der_x509_certificate(sock.getpeercert(True))


def extension(cert, kind):
    return cert.extensions.get_extension_for_class(kind)


def test_certificates_pass_strict_checks(allow, gateway):
    guest = allow(rule("*.example.test"))
    one, other = leaf(guest.tls(API)), leaf(guest.tls(OTHER))
    ca = x509.load_pem_x509_certificate(gateway.ca.read_bytes())
    assert (limits := extension(ca, x509.BasicConstraints)).critical and limits.value.ca
    assert extension(ca, x509.KeyUsage).value.key_cert_sign
    key_id = extension(ca, x509.SubjectKeyIdentifier).value.digest
    assert extension(one, x509.AuthorityKeyIdentifier).value.key_identifier == key_id
    assert list(extension(one, x509.ExtendedKeyUsage).value) == [x509.OID_SERVER_AUTH]
    assert list(extension(one, x509.SubjectAlternativeName).value) == [x509.DNSName(API)]
    assert list(extension(other, x509.SubjectAlternativeName).value) == [x509.DNSName(OTHER)]
    assert one.serial_number != other.serial_number

    now, day = datetime.datetime.utcnow(), datetime.timedelta(1)
    assert max(ca.not_valid_before, one.not_valid_before) < now - day
    assert one.not_valid_after > now + 7 * day


def test_long_names_and_addresses_stay_out_of_the_common_name(allow, origin):
    long = f"{'a' * 63}.example.test"
    guest = allow(rule(long), rule(ORIGIN))
    names = {long: x509.DNSName(long), ORIGIN: x509.IPAddress(ipaddress.ip_address(ORIGIN))}
    for host, name in names.items():
        cert = leaf(sock := guest.tls(host))
        assert cert.subject.rfc4514_string() == "O=spaced"
        assert list(extension(cert, x509.SubjectAlternativeName).value) == [name]
        assert Peer(sock).get(host).status == 200


def test_more_names_than_are_cached_each_get_their_certificate(allow):
    script = """
import socket, ssl
context = ssl.create_default_context()
for name in [f"n{n}.example.test" for n in range(40)] * 2:
    context.wrap_socket(socket.create_connection((name, 443)), server_hostname=name).close()
print("verified")
"""
    assert allow(rule("*.example.test")).python(script) == "verified"


def vector(size, data):
    return len(data).to_bytes(size) + data


def record(data):
    return b"\x16\3\1" + vector(2, data)


def hello(*names, first=b""):
    """A ClientHello for TLS 1.2 with these extensions first, and the names last."""
    extensions = first + b"\0\x0a\0\4\0\2\0\x17" + b"\0\x0d\0\4\0\2\4\3"
    for name in names:
        extensions += b"\0\0" + vector(2, vector(2, b"\0" + vector(2, name.encode())))
    body = b"\3\3" + os.urandom(32) + b"\0" + vector(2, b"\xc0\x2b") + b"\1\0"
    return b"\1" + vector(3, body + vector(2, extensions))


ALERT, HANDSHAKE = b"\x15", b"\x16"
# As large as a post-quantum key share, of a type that means nothing (RFC 8701).
GREASE = b"\x1a\x1a" + vector(2, bytes(3 * KIB))
ECH = b"\xfe\x0d" + vector(2, os.urandom(200))


@pytest.mark.parametrize("protocol", ["http", "tls"])
def test_a_hello_may_come_in_pieces_with_its_name_last(allow, serve, protocol):
    message = hello(API, first=GREASE + ECH)
    sent = b"".join(record(message[at : at + 1100]) for at in range(0, len(message), 1100))
    server = serve(4430)
    server.talk = lambda peer: peer.send(HANDSHAKE if peer.exactly(len(sent)) == sent else ALERT)
    sock = allow(rule(ports=[4430], protocol=protocol)).connect(API, 4430)
    for start, end in (0, 3), (3, 1200), (1200, len(sent) - 4), (len(sent) - 4, None):
        sock.sendall(sent[start:end])
        time.sleep(0.02)
    assert sock.recv(1) == HANDSHAKE
    assert len(server.connections) == (protocol == "tls")


def test_a_guest_that_leaves_after_its_hello_is_not_waited_for(allow):
    guest, sent = allow(rule()), ssl.MemoryBIO()
    client = guest.tls_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname=API)
    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()
    sock = guest.connect(API, 443)
    sock.sendall(sent.read())
    sock.shutdown(socket.SHUT_WR)
    # The connection must end, with or without the server's hello.
    assert sock.makefile("rb").read()[:1] in (HANDSHAKE, b"")


@pytest.mark.parametrize("protocol", ["http", "tls"])
def test_a_hello_must_name_the_host_that_was_dialled(allow, origin, protocol):
    guest = allow(rule(protocol=protocol), rule(OTHER, protocol=protocol))
    for names in [], [OTHER], ["denied.example.test"], [API, OTHER], [f"{API}\0.evil.test"]:
        sock = guest.connect(API, 443)
        sock.sendall(record(hello(*names)))
        assert sock.recv(1) == ALERT, names
    assert not origin.connections
    guest.logged(protocol="tls", host="denied.example.test", verdict="deny")


@pytest.mark.parametrize("protocol", ["http", "tls"])
def test_other_protocols_get_no_tunnel(allow, origin, protocol):
    guest = allow(rule(protocol=protocol))
    for greeting in b"SSH-2.0-client\r\n", b"\0\1binary":
        for sock in guest.connect(API, 443), *([guest.tls(API)] if protocol == "http" else []):
            sock.sendall(greeting)
            assert Peer(sock).read().status == 400
    assert not origin.connections


def test_every_request_must_agree_with_its_connection(allow, serve, origin):
    plain = serve(80)
    guest = allow(rule("*.example.test", ports=[80, 443]))
    client = Peer(guest.tls(API))
    assert client.get("API.example.test.:443").status == 200
    for host in OTHER, f"{API}:80", ORIGIN, f"{API}@{OTHER}":
        assert client.get(host).status == 403, host
    assert client.get(OTHER, f"https://{OTHER}/").status == 403
    assert client.get(API, f"http://{API}/").status == 403
    assert client.get(API, f"https://{OTHER}/").status == 400
    assert Peer(guest.connect(API, 80)).get(OTHER).status == 403
    assert [request["host"] for request in origin.requests] == [f"{API}:443"]
    assert not plain.connections


def test_a_server_must_prove_its_name_before_it_is_sent_anything(allow, serve, world):
    stranger = Authority(world.dir, "stranger")
    certs = {
        "unable to get local issuer": stranger.issue("forged", API),
        "hostname mismatch": world.authority.issue("misnamed", OTHER),
        "expired": world.authority.issue("expired", API, days=-1),
    }
    guest = allow(rule(ports=["4430-4432"], credential="token"))
    for port, (why, cert) in enumerate(certs.items(), 4430):
        server = serve(port, tls=server_context(cert))
        reply = guest.curl("-i", f"{URL}:{port}").stdout
        assert " 502" in reply and "tls_certificate_error" in reply and why in reply
        assert server.connections and not server.requests


def test_a_server_may_show_a_chain_of_rsa_certificates(allow, serve, world):
    def make(name, *more):
        cert = world.dir / f"{name}.crt"
        new = "-x509", "-newkey", "rsa:2048", "-noenc", "-sha384", "-subj", f"/CN={name}"
        run(["openssl", "req", *new, "-out", cert, "-keyout", cert.with_suffix(".key"), *more])
        return cert, ("-CA", cert, "-CAkey", cert.with_suffix(".key"))

    root, by_root = make("root")
    middle, by_middle = make("middle", *by_root)
    cert, _ = make("chained", *by_middle, "-addext", f"subjectAltName=DNS:{API}")
    cert.write_text(cert.read_text() + middle.read_text())
    serve(tls=server_context(cert))
    assert allow(rule(), upstream={"ca_file": root}).status(URL) == 200


def test_a_private_ca_is_trusted_only_while_it_is_configured(allow, gateway, origin):
    guest = allow(rule())
    assert guest.status(URL) == 200
    gateway.reload(upstream={})
    assert guest.status(URL) == 502


def test_the_hosts_own_roots_are_trusted_beside_configured_ones(
    allow, rig, serve, origin, world, monkeypatch
):
    system = Authority(world.dir, "system")
    serve(4430, tls=server_context(system.issue("public", API)))
    bundle = rig.system_roots.read_bytes() + system.cert.read_bytes()
    monkeypatch.setattr(rig, "system_roots", world.file("roots.pem", bundle))
    guest = allow(rule(ports=[443, 4430]))
    assert guest.status(f"{URL}:4430") == guest.status(URL) == 200


def test_a_credential_goes_only_to_its_host_and_port_and_only_over_tls(allow, serve, origin, world):
    plain, other_port = serve(80), serve(4430, tls=server_context(world.cert))
    guest = allow(rule(ports=[80, 443], credential="token"), rule(ports=[4430]), rule(OTHER))
    urls = f"{URL} https://{OTHER} http://{API} {URL}:4430"
    guest.sh(f'curl -sSf -H "Authorization: Bearer $TOKEN" {urls}')
    ours, *others = (
        r["authorization"] for r in origin.requests + plain.requests + other_port.requests
    )
    assert ours == f"Bearer {TOKEN}"
    assert others == [guest.sh("echo Bearer $TOKEN")] * 3


def test_tls_1_2_works_on_either_side(allow, serve, world):
    context = server_context(world.cert)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    serve(tls=context)
    assert allow(rule()).curl("--tls-max", "1.2", URL).stdout == "hello"


def test_a_tls_rule_leaves_pinning_and_client_certificates_to_the_guest(allow, serve, world):
    context = server_context(world.cert)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(world.authority.cert)
    server = serve(tls=context)
    cert = world.authority.issue("guest", "guest.example.test")
    own = "--cacert", world.authority.cert, "--cert", cert, "--key", cert.with_suffix(".key")
    guest = allow(rule(protocol="tls"))
    assert guest.curl(*own, URL).stdout == "hello"
    guest.logged(protocol="tls", host=API, verdict="allow")

    # Nothing within the tunnel is seen, so a shared server may serve other sites through it.
    guest.curl(*own, "-H", f"Host: {OTHER}", URL)
    assert server.requests[-1]["host"] == OTHER


@pytest.mark.parametrize(
    "keys", [{"credential": "token"}, {"paths": ["/a"]}, {"redact": {"headers": ["A"]}}]
)
def test_a_tunnel_cannot_also_be_inspected(allow, keys):
    with pytest.raises(ConfigError, match="needs inspection"):
        allow(rule(protocol="tls", **keys))
    with pytest.raises(ConfigError, match="both tunnelled unread and inspected"):
        allow(rule(protocol="tls"), rule(**keys))


def test_a_server_may_speak_first_and_start_tls_later(allow, serve, world):
    def mail(peer):
        peer.send("220 ready\r\n")
        if peer.line() == "STARTTLS":
            peer.send("220 go on\r\n")
            with server_context(world.cert).wrap_socket(peer.sock.dup(), True) as secured:
                secured.sendall(b"250 secured")

    serve(25).talk = mail
    sock = allow(rule(ports=[25], protocol="tcp")).connect(API, 25)
    assert sock.recv(99) == b"220 ready\r\n"
    sock.sendall(b"STARTTLS\r\n")
    assert sock.recv(99) == b"220 go on\r\n"
    context = ssl.create_default_context(cafile=world.authority.cert)
    with context.wrap_socket(sock, server_hostname=API) as secured:
        assert secured.recv(99) == b"250 secured"


def test_either_side_of_a_tunnel_may_end_first(allow, serve):
    heard = []

    def talk(peer):
        if peer.line() == "guest first":
            peer.send(peer.rest())
        else:
            peer.sock.shutdown(socket.SHUT_WR)
            heard.append(peer.rest())

    serve(7).talk = talk
    guest = allow(rule(ports=[7], protocol="tcp"))
    guest.sh(f"getent hosts {API}")
    before = {role: len(guest.process(role).descriptors()) for role in ("edge", "uplink")}
    script = f"""
import os, socket
data = os.urandom({MIB})
with socket.create_connection(("{API}", 7)) as sock:
    sock.sendall(b"guest first\\r\\n" + data)
    sock.shutdown(socket.SHUT_WR)
    assert sock.makefile("rb").read() == data
with socket.create_connection(("{API}", 7)) as sock:
    sock.sendall(b"server first\\r\\n")
    assert sock.recv(1) == b""
    sock.sendall(bytes({MIB}))
"""
    guest.python(script)
    wait_for(lambda: heard == [bytes(MIB)], "what was sent after the server's end")
    wait_for(lambda: len(guest.process("edge").descriptors()) == before["edge"], "edge's slots")
    wait_for(lambda: len(guest.process("uplink").descriptors()) == before["uplink"], "uplink's")


def test_a_tunnels_failures_reach_the_guest_as_resets(allow, serve):
    server = serve(7, DECOY)
    server.talk = lambda peer: (peer.send("last words"), time.sleep(0.05), peer.reset())
    script = """
import socket
for port in 7, 8, 9:
    heard = b""
    try:
        sock = socket.create_connection(("decoy.example.test", port), 30)
        while more := sock.recv(99):
            heard += more
    except ConnectionResetError:
        print("reset", heard)
"""
    guest = allow(rule("decoy.example.test", ports=[7, 8], protocol="tcp"))
    assert guest.python(script).splitlines() == ["reset b'last words'", "reset b''", "reset b''"]


def test_a_parent_proxy_may_itself_speak_tls(allow, serve, origin, world):
    def connect(peer):
        proxy.requests.append(peer.head())
        with world.far.socket() as server:
            server.connect((ORIGIN, 443))
            peer.send_head("HTTP/1.1 200 Connected")
            other = {peer.sock: server, server: peer.sock}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(64 * KIB):
                other[ready].sendall(data)

    proxy = serve(address=SQUID)
    proxy.talk = connect
    origin.handler = lambda peer, request: peer.reply(request.body)
    upstream = {"proxy": {"url": "https://proxy.example.test", "credential": "proxy"}}
    guest, body = allow(rule(credential="token"), upstream=upstream), os.urandom(4 * MIB)
    assert guest.curl("--data-binary", "@-", URL, input=body).stdout == body
    assert proxy.requests[0].line == f"CONNECT {API}:443 HTTP/1.1"
    assert proxy.requests[0]["proxy-authorization"] == basic(USER, SECRETS["proxy"])
    assert origin.requests[0]["authorization"] == f"Bearer {TOKEN}"
