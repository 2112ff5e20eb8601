"""Real clients, with no settings and no secret, reach real servers that want one."""

import json
import struct
import threading
import unicodedata

import pytest

import gateway_services as services
from gateway_fixtures import API, TOKEN, URL, WWW, credential, rule
from gateway_guest import PATIENCE, ConfigError
from gateway_origin import Peer
from gateway_services import SECRETS, USER
from gateway_whole import Whole
from gateway_world import SQUID
from harness import MIB, run, wait_for

HELLO = f"https://{WWW}/hello"
MASKED = "Bearer " + "*" * len(TOKEN)
DATABASE = rule("db.example.test", ports=[5432], protocol="postgres", credential="database")
no_vm = pytest.mark.parametrize("place", ["rig"])


@pytest.fixture(scope="module")
def whole(world, module_daemon):
    template = {"image": "clients", "memory": "1G", "pool": 0}
    return Whole(world, module_daemon(start=False, templates={"default": template}))


@pytest.fixture(params=["rig", pytest.param("vm", marks=pytest.mark.slow)])
def place(request):
    """Each test runs quickly in a namespace, and slowly in a real guest."""
    return request.param


@pytest.fixture
def gateway(request, place, gateway):
    return gateway if place == "rig" else request.getfixturevalue("whole")


@pytest.fixture
def guest(allow, nginx):
    return allow(rule(WWW, ports=[443, 8443], credential="token"))


@pytest.fixture(scope="module")
def postgres(world):
    services.start_postgres(world)


@pytest.fixture(scope="module")
def squid(world):
    return services.start_squid(world)


def test_the_server_refuses_a_guest_without_the_credential(allow, nginx):
    assert allow(rule(WWW)).status(HELLO) == 401


@pytest.mark.parametrize("version", ["1.1", "2"])
@pytest.mark.parametrize(("port", "upstream"), [(443, "HTTP/2.0"), (8443, "HTTP/1.1")])
def test_curl(guest, version, port, upstream):
    url, report = f"https://{WWW}:{port}/hello", "%{http_version} %header{served-by}"
    done = guest.curl(f"--http{version}", "--compressed", "-w", report, url)
    assert done.stdout.startswith(f"hello\n{version} ")
    # A guest that speaks HTTP/1.1 need not be carried in HTTP/2.
    assert done.stdout.endswith(upstream) or version == "1.1"
    assert "content-length: 6" in guest.curl(f"--http{version}", "-I", url).stdout.lower()


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
@no_vm
def test_nginx_refuses_an_upload_before_it_is_sent(allow, nginx, version):
    expect = "-H", "Expect: 100-continue", "--expect100-timeout", PATIENCE
    report = "-o", "/dev/null", "-w", "%{http_code} %{size_upload}"
    guest = allow(rule(WWW, ports=[8443]))
    done = guest.curl(version, *expect, *report, "-d", "body", f"https://{WWW}:8443/")
    assert done.stdout == "401 0"


def test_python(guest):
    script = f"""
import requests, urllib.request
print(urllib.request.urlopen({HELLO!r}).read(), requests.get({HELLO!r}).content)
"""
    assert guest.python(script) == r"b'hello\n' b'hello\n'"


def test_node(guest):
    script = f"fetch({HELLO!r}).then(reply => reply.text()).then(console.log)"
    assert guest.run("node", "-e", script).stdout.strip() == "hello"


# With libcurl 7.88, git can deadlock if it streams a body in HTTP/2, even with no proxy.
@pytest.mark.parametrize(("version", "streams_above"), [("1.1", "1M"), ("2", "8M")])
def test_git_pushes_megabytes_and_clones_them(guest, world, version, streams_above):
    pushed = guest.sh(f"""
        git config --global http.version HTTP/{version}
        git config --global http.postBuffer {streams_above}
        git init -q a && cd a && head -c {3 * MIB} /dev/urandom >blob && git add blob
        git -c user.name=a -c user.email=a@example.test commit -qm blob
        git push -q https://git:$TOKEN@{WWW}/git/repo.git HEAD:refs/heads/v{version}
        git clone -qb v{version} https://{WWW}/git/repo.git ../b && cmp blob ../b/blob
        git rev-parse HEAD""")
    repository = world.dir / "git/repo.git"
    assert run(["git", "-C", repository, "rev-parse", f"v{version}"]).stdout.strip() == pushed


def test_pip(allow, world, nginx):
    services.publish_wheel(world)
    script = f"python3 -m pip -q install -i https://{WWW}/pypi -t lib demo; python3 lib/demo.py"
    assert allow(rule(WWW, credential="login")).sh(script) == "from pip"


@pytest.mark.slow
def test_npm_installs_a_scoped_module(guest, world):
    services.publish_npm(world)
    install = f"npm install --no-audit --no-update-notifier --registry https://{WWW}/npm/"
    assert guest.sh(f"{install} @acme/demo >&2; node node_modules/@acme/demo") == "npm"
    guest.logged(path="/npm/@acme%2fdemo", verdict="allow")


def test_apt(allow, world, nginx):
    services.publish_deb(world)
    script = f"""
        mkdir -p etc/apt.conf.d etc/preferences.d lists/partial
        echo 'deb [trusted=yes] https://{WWW}/apt ./' >etc/sources.list
        printf 'Dir::%s "%s";' Etc $PWD/etc State::Lists $PWD/lists Cache $PWD >conf
        export APT_CONFIG=$PWD/conf
        unset SSL_CERT_FILE
        apt-get -q update >&2 && apt-get -q download demo >&2
        dpkg-deb -f demo_1_all.deb Package"""
    assert allow(rule(WWW, credential="login")).sh(script) == "demo"


def test_a_client_certificate_is_shown_for_the_guest(allow, world, nginx):
    cert = world.authority.issue("partner", "partner.example.test")
    guest = allow(
        rule(WWW, ports=[9443]),
        rule(WWW, ports=[9443], paths=["/partner"], credential="partner"),
        credentials={"partner": {"file": cert.with_suffix(".key"), "client_cert": cert}},
    )
    assert guest.curl(f"https://{WWW}:9443/partner").stdout == "CN=partner"
    # The connection that showed it must not serve a request that has no right to it.
    assert guest.status(f"https://{WWW}:9443/other") == 400


def test_websocket(allow, world):
    services.start_python(world, services.WEBSOCKET_SERVER, 7001)
    script = f"""
import asyncio, os, websockets
async def main():
    async with websockets.connect("wss://{API}:7001/", max_size=None) as socket:
        print(await socket.recv())
        for message in "text", "t", b"", os.urandom({2 * MIB}):
            await socket.send(message)
            assert await socket.recv() == message
        await (await socket.ping())
    print(socket.close_code)
asyncio.run(main())
"""
    guest = allow(rule(ports=[7001], credential="token"))
    assert guest.python(script, timeout=PATIENCE) == f"{MASKED}\n1000"


def test_grpc(allow, world):
    services.start_python(world, services.GRPC_SERVER, 7002)
    script = f"""
import grpc, os, queue
channel = grpc.secure_channel("{API}:7002", grpc.ssl_channel_credentials())
reply, call = channel.unary_unary("/T/Whoami").with_call(b"")
print(reply.decode(), dict(call.trailing_metadata())["seen"], sep="\\n")
try:
    channel.unary_unary("/T/Fail")(b"")
except grpc.RpcError as error:
    print(error.code().name, error.details())
requests = queue.Queue()
replies = channel.stream_stream("/T/Echo")(iter(requests.get, None))
for message in b"tok", b"", b"a" * 9999, os.urandom({MIB}):
    requests.put(message)
    assert next(replies) == message
requests.put(None)
print(list(replies), replies.code().name)
"""
    guest = allow(rule(ports=[7002], credential="token"))
    lines = guest.python(script, timeout=PATIENCE).splitlines()
    assert lines == [MASKED, MASKED, "NOT_FOUND no such thing", "[] OK"]


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_each_server_sent_event_arrives_before_the_next_is_made(allow, origin, version):
    seen = threading.Semaphore(0)

    def stream(peer, request):
        peer.begin_chunks({"Content-Type": "text/event-stream"})
        for n in range(3):
            event = {"n": n, "ssn": "078-05-1120", "by": request["authorization"], "next": "tok"}
            peer.chunk(f"data: {json.dumps(event)}\n\n".encode())
            seen.acquire(timeout=2 * PATIENCE)
        peer.chunk(b"")

    origin.handler = stream
    redact = {"json_fields": ["ssn"], "patterns": [r"\b\d{16}\b"]}
    guest = allow(rule(credential="token", redact=redact))
    curl = guest.spawn("curl", "-sN", f"--http{version}", "--max-time", PATIENCE, URL)
    for n in range(3):
        event = json.loads(curl.stdout.readline().removeprefix(b"data: "))
        assert curl.stdout.readline() == b"\n"
        assert event == {"n": n, "ssn": "*" * 11, "by": MASKED + "*", "next": "tok"}
        seen.release()
    assert curl.wait() == 0


def psql(guest, query, settings="", **options):
    target = f"host=db.example.test user=anyone dbname=postgres {settings}"
    return guest.run("psql", "-wAtc", query, target, timeout=PATIENCE, **options)


@pytest.mark.parametrize("mode", ["disable", "require", "verify-full"])
def test_psql_is_logged_in_over_tls(allow, postgres, mode):
    query = "select current_user, ssl from pg_stat_ssl where pid = pg_backend_pid()"
    settings = f"sslmode={mode} sslrootcert=/etc/ssl/certs/ca-certificates.crt"
    guest = allow(DATABASE)
    assert psql(guest, query, settings).stdout == f"{USER}|t\n"
    guest.logged(protocol="postgres", verdict="allow", credential="database")


def test_psql_is_logged_in_by_a_certificate(allow, world, postgres):
    def guest_with(stem, role="certified"):
        cert = world.authority.issue(stem, "client.example.test")
        keys = {"file": cert.with_suffix(".key"), "client_cert": cert, "postgres_user": role}
        return allow(DATABASE, credentials={"database": keys})

    psql(allow(DATABASE), "drop role if exists certified; create role certified login")
    guest = guest_with("certified")
    psql(guest, "alter role certified password 'the guest chose this'")
    query = "select current_user, client_dn from pg_stat_ssl where pid = pg_backend_pid()"
    assert psql(guest, query).stdout == "certified|/CN=certified\n"
    assert "does not admit" in psql(guest_with("another"), "select", status=2).stderr
    assert "use the method cert" in psql(guest_with(USER, USER), "select", status=2).stderr


def test_psql_gets_long_results_without_the_password(allow, postgres):
    query = "select pg_read_file('../password') from generate_series(1, 20000)"
    rows = psql(allow(DATABASE), query).stdout.splitlines()
    assert rows == ["*" * len(SECRETS["database"])] * 20000


def test_psql_can_cancel_a_query(allow, postgres):
    script = """
        export PGHOST=db.example.test PGDATABASE=postgres
        psql -c 'select pg_sleep(600)' 2>&1 &
        until psql -Atc 'select wait_event from pg_stat_activity' | grep -q PgSleep; do :; done
        kill -INT $! && wait"""
    assert "canceling statement" in allow(DATABASE).sh(script, timeout=PATIENCE)


def test_psql_is_told_why_a_login_failed(allow, world, postgres):
    guest = allow(
        DATABASE, credentials={"database": credential(world, "database", "a-mistaken-one")}
    )
    assert "refused the credential's password" in psql(guest, "select", status=2).stderr
    guest = allow(DATABASE, upstream={"ca_file": None})
    assert "certificate" in psql(guest, "select", status=2).stderr


@no_vm
def test_a_password_is_prepared_as_its_server_prepares_it(allow, world, postgres):
    texts = [
        "cafe\u0301\u00a0\ufb01\u00ad\u2168\u200b-Xo8Pi3",  # mapped and normalized
        "\u2135 is Hebrew once normalized",
        "\u0340 is prohibited until normalized \ufb01",
        "\U0001f980 is too new for SASLprep \ufb01",
        "\u05d0 mixes directions \ufb01",
        "\u00ad" * 8,
    ]
    passwords = [*map(str.encode, texts), b"not UTF-8: \xe9 \xef\xac\x81"]
    roles = {f"role{n}": password for n, password in enumerate(passwords)}
    escaped = {role: "".join(f"\\x{byte:02x}" for byte in roles[role]) for role in roles}
    psql(allow(DATABASE), ";".join(f"create user {r} password E'{escaped[r]}'" for r in roles))
    guest = allow(
        *(DATABASE | {"host": f"{role}.example.test", "credential": role} for role in roles),
        credentials={
            role: {"file": world.file(f"secrets/{role}", password, 0o600), "postgres_user": role}
            for role, password in roles.items()
        },
    )
    for role in roles:
        world.resolver.zone[f"{role}.example.test"] = world.resolver.zone["db.example.test"]
        assert psql(guest, "select user", f"host={role}.example.test").stdout == f"{role}\n"


@no_vm
def test_both_forms_of_a_password_are_masked(allow, world, origin):
    def use(password):
        given = {"database": credential(world, "database", password)}
        return allow(DATABASE, rule(), credentials=given)

    passwords = [f"cafe\u0301-\ufb01-Xo8Pi3-{n}" for n in range(4)]
    guest = [use(password) for password in passwords][-1]
    forms = [f.encode() for p in passwords for f in (p, unicodedata.normalize("NFKC", p))]
    origin.handler = lambda peer, _: peer.reply(b"\n".join(forms))
    assert guest.curl(URL).stdout.split() == ["*" * len(form) for form in forms]

    with pytest.raises(ConfigError, match="under 12 bytes after SASLprep"):
        use("short" + "\u00ad" * 8)
    with pytest.raises(ConfigError, match="too long once SASLprep"):
        use("\ufdfa" * 600)


@pytest.mark.parametrize(("minor", "options"), [(0, [b"_pq_.a", b"_pq_.b"]), (9999, [])])
@no_vm
def test_postgres_options_and_newer_versions_are_declined(allow, postgres, minor, options):
    def receive():
        kind, size = struct.unpack("!cI", client.exactly(5))
        return kind, client.exactly(size - 4)

    client = Peer(allow(DATABASE).connect("db.example.test", 5432))
    settings = b"".join(name + b"\0on\0" for name in options) + b"database\0postgres\0\0"
    client.send(struct.pack("!IHH", 8 + len(settings), 3, minor) + settings)
    kind, body = receive()
    major, agreed, count = struct.unpack_from("!HHI", body)
    assert (kind, major, count) == (b"v", 3, len(options)) and agreed <= min(minor, 2)
    assert body[8:].split(b"\0") == [*options, b""]
    assert receive() == (b"R", bytes(4))
    while (kind := receive()[0]) != b"Z":
        assert kind in b"SK"


def through_squid(**keys):
    return {"proxy": {"url": "http://proxy.example.test:3128", "credential": "proxy", **keys}}


def test_a_parent_proxy_carries_tls_and_http(allow, serve, origin, squid):
    plain, ssh = serve(80), serve(22)
    ssh.talk = lambda peer: peer.send("SSH-2.0\r\n")
    guest = allow(
        rule("*.example.test", ports=[80, 443], credential="token"),
        rule("ssh.example.test", ports=[22], protocol="tcp"),
        upstream=through_squid(**{"except": ["direct.example.test"]}),
    )
    for url in URL, f"http://{API}/plain", "https://direct.example.test":
        assert guest.curl(url).stdout == "hello"
    assert guest.connect("ssh.example.test", 22).recv(7) == b"SSH-2.0"
    assert [request["authorization"] for request in origin.requests] == [f"Bearer {TOKEN}"] * 2
    assert not any(request["proxy-authorization"] for request in origin.requests + plain.requests)

    guest.set_groups()
    for line in (
        f"{USER} CONNECT {API}:443",
        f"{USER} CONNECT ssh.example.test:22",
        f"//{API}/plain",
    ):
        wait_for(lambda line=line: line in squid.read_text(), line, PATIENCE / 3)
    assert "direct" not in squid.read_text()


def test_a_parent_proxy_is_no_way_to_internal_addresses(allow, serve, world, squid):
    internal = serve(address=world.resolver.zone["internal.example.test"])
    url = "https://internal.example.test"
    assert allow(rule("*.example.test"), upstream=through_squid()).status(url) == 403
    assert not internal.connections
    trusting = allow(rule("*.example.test", resolve="proxy"), upstream=through_squid())
    assert trusting.status(url) == 200


def test_a_parent_proxys_refusal_is_not_blamed_on_the_guest(allow, origin, world, squid):
    guest = allow(
        rule(ports=[80, 443]),
        credentials={"proxy": credential(world, "proxy", "a-mistaken-one")},
        upstream=through_squid(url=f"http://{SQUID}:3128"),
    )
    assert guest.status(URL) == guest.status(f"http://{API}") == 502
    assert not origin.connections
