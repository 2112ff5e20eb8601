"""Debian's servers, started in the closed world.  Each insists on its credential."""

import base64
import hashlib
import io
import json
import pwd
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path
from typing import Any

from gateway_world import NGINX, ORIGIN, POSTGRES, RESOLVER, SQUID, World
from harness import run

SECRETS = {
    "token": 'tok-Zq81/xW+3v9Kc"LmN0p~r?s>Tu',
    "key": "key_5f2b8e1d7c4a90368bd2",
    "login": "pw-H7c2Lk9Qe4Vb6Ns1",
    "proxy": "px-R3d8Wy5Gt0Jm7Ua2",
    "database": "db-K6n1Fz4Xo8Pi3Ce9",
}
USER = "ci"

GRPC_SERVER = """
import concurrent.futures, grpc, sys
def login(context):
    return dict(context.invocation_metadata()).get("authorization", "")
def whoami(request, context):
    context.set_trailing_metadata([("seen", login(context))])
    return login(context).encode()
def fail(request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")
methods = {
    "Whoami": grpc.unary_unary_rpc_method_handler(whoami),
    "Fail": grpc.unary_unary_rpc_method_handler(fail),
    "Echo": grpc.stream_stream_rpc_method_handler(lambda requests, context: requests),
}
server = grpc.server(
    concurrent.futures.ThreadPoolExecutor(4), compression=grpc.Compression.Gzip)
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("T", methods)])
pair = [open(path, "rb").read() for path in sys.argv[2:]]
server.add_secure_port(sys.argv[1], grpc.ssl_server_credentials([pair]))
server.start()
server.wait_for_termination()
"""

WEBSOCKET_SERVER = """
import asyncio, ssl, sys, websockets
async def talk(socket):
    # websockets 14 moved them.
    headers = getattr(socket, "request_headers", None) or socket.request.headers
    await socket.send(headers["Authorization"])
    async for message in socket:
        await socket.send(message)
async def main(host, port, key, cert):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    async with websockets.serve(talk, host, port, ssl=context, max_size=None):
        await asyncio.Future()
asyncio.run(main(*sys.argv[1].split(":"), *sys.argv[2:]))
"""


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def start_python(world: World, script: str, port: int) -> None:
    pair = world.cert.with_suffix(".key"), world.cert
    world.start([sys.executable, "-c", script, f"{ORIGIN}:{port}", *pair], (ORIGIN, port))


def nginx_command(world: World, name: str, http: str) -> list[object]:
    """One worker, as root, with every file of its own in the world's folder."""
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    text = f"""
        daemon off; user root; worker_processes 1; pid {name}.pid;
        events {{ worker_connections 4096; }}
        http {{
            {" ".join(f"{kind}_temp_path {name}-{kind};" for kind in kinds)}
            ssl_protocols TLSv1.2 TLSv1.3;
            ssl_certificate {world.cert};
            ssl_certificate_key {world.cert.with_suffix(".key")};
            {http}
        }}"""
    return ["nginx", "-p", world.dir, "-e", "stderr", "-c", world.file(f"{name}.conf", text)]


def start_nginx(world: World) -> None:
    """www.example.test, in HTTP/2 on 443 and HTTP/1.1 on 8443; 9443 wants a certificate."""
    world.file("www/hello", "hello\n")
    run(["git", "init", "--bare", "--initial-branch=main", world.dir / "git/repo.git"])
    run(["git", "-C", world.dir / "git/repo.git", "config", "http.receivepack", "true"])
    world.start(["fcgiwrap", "-s", f"tcp:{NGINX}:9000"], (NGINX, 9000))
    http = f"""
        access_log off; client_max_body_size 0; root www; map_hash_bucket_size 128;
        map $http_authorization $stranger {{
            default 1;
            'Bearer {SECRETS["token"]}' 0;
            '{basic(USER, SECRETS["login"])}' 0;
            '{basic("git", SECRETS["token"])}' 0;
        }}
        server {{
            listen {NGINX}:443 ssl http2;
            listen {NGINX}:8443 ssl;
            add_header Served-By $server_protocol always;
            add_header WWW-Authenticate 'Basic realm="www"' always;
            gzip on; gzip_types *; gzip_min_length 1;
            if ($stranger) {{ return 401; }}
            location /origin/ {{
                proxy_pass http://{ORIGIN}/;
                proxy_buffering off;
                gzip off;
            }}
            location ~ ^/git(/.*) {{
                gzip off;
                include /etc/nginx/fastcgi_params;
                fastcgi_param SCRIPT_FILENAME /usr/lib/git-core/git-http-backend;
                fastcgi_param GIT_PROJECT_ROOT {world.dir}/git;
                fastcgi_param GIT_HTTP_EXPORT_ALL 1;
                fastcgi_param PATH_INFO $1;
                fastcgi_pass {NGINX}:9000;
            }}
            location /pypi/ {{ autoindex on; }}
        }}
        server {{
            listen {NGINX}:9443 ssl;
            ssl_client_certificate {world.authority.cert};
            ssl_verify_client on;
            return 200 $ssl_client_s_dn;
        }}"""
    world.start(nginx_command(world, "www", http), (NGINX, 443))


def publish_wheel(world: World) -> None:
    with zipfile.ZipFile(world.file("www/pypi/demo/demo-1-py3-none-any.whl", ""), "w") as wheel:
        wheel.writestr("demo.py", "print('from pip')")
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1")
        wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("demo-1.dist-info/RECORD", "")


def publish_npm(world: World) -> None:
    package = {"name": "@acme/demo", "version": "1.0.0"}
    path = world.file("www/npm/demo.tgz", "")
    with tarfile.open(path, "w:gz") as tar:
        for name, text in ("package.json", json.dumps(package)), ("index.js", "console.log('npm')"):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    dist = {
        "tarball": "https://www.example.test/npm/demo.tgz",
        "shasum": hashlib.sha1(path.read_bytes()).hexdigest(),
    }
    index = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package | {"dist": dist}}}
    world.file("www/npm/@acme/demo", json.dumps(package | index))


def publish_deb(world: World) -> None:
    control = "Package: demo\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: demo\n"
    deb = world.file("www/apt/demo.deb", "")
    run(["dpkg-deb", "--build", world.file("deb/DEBIAN/control", control).parents[1], deb])
    digest = hashlib.sha256(deb.read_bytes()).hexdigest()
    world.file(
        "www/apt/Packages",
        f"{control}Filename: demo.deb\nSize: {deb.stat().st_size}\nSHA256: {digest}\n",
    )


def home_for(world: World, account: str) -> tuple[Path, dict[str, Any]]:
    """A folder for a server that will not run as root, and how to start it."""
    user, home = pwd.getpwnam(account), world.dir / account
    home.mkdir()
    shutil.chown(home, user.pw_uid, user.pw_gid)
    return home, {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def start_postgres(world: World) -> None:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    home, become = home_for(world, "postgres")
    password = world.file("postgres/password", SECRETS["database"])
    initdb = programs / "initdb", "--no-sync", "--locale=C", "-U", USER, "--pwfile", password
    run([*initdb, home / "data"], cwd=home, **become)
    methods = "hostssl all certified all cert\nhostssl all all all scram-sha-256\n"
    (home / "data/pg_hba.conf").write_text(methods)
    (home / "data/postgresql.auto.conf").write_text("ssl_ca_file = 'world.crt'\n")
    for name in "server.crt", "server.key", "world.crt":
        shutil.chown(shutil.copy(world.dir / name, home / "data"), become["user"])
    server = programs / "postgres", "-D", home / "data", "-l", "-h", POSTGRES, "-k", home
    world.start(server, (POSTGRES, 5432), **become)
    world.far.run(
        ["sh", "-c", f"until {programs}/pg_isready -qh {POSTGRES}; do sleep 0.1; done"],
    )


def start_squid(world: World) -> Path:
    """Returns its log, which has the user, method and target of each request."""
    home, become = home_for(world, "proxy")
    digest = run(["openssl", "passwd", "-apr1", "-stdin"], input=SECRETS["proxy"]).stdout
    passwords = world.file("proxy/passwords", f"{USER}:{digest}")
    text = f"""
        http_port {SQUID}:3128
        auth_param basic program /usr/lib/squid/basic_ncsa_auth {passwords}
        acl known proxy_auth REQUIRED
        http_access allow known
        dns_nameservers {RESOLVER}
        logformat brief %un %rm %ru
        access_log stdio:{home}/access.log brief
        cache_log /dev/null
        cache deny all
        pid_filename none
        pinger_enable off
        shutdown_lifetime 0 seconds
        visible_hostname proxy.example.test
    """
    config = world.file("proxy/squid.conf", text)
    # The name keeps its shared memory apart from any other Squid's.
    name = world.dir.name[-8:].replace("_", "0")
    world.start(["squid", "-N", "-n", name, "-f", config], (SQUID, 3128), **become)
    return home / "access.log"
