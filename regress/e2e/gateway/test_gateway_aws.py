"""Guests sign with placeholders, and servers that check signatures accept what arrives."""

import base64
import gzip
import json
import re

import pytest

import s3
from gateway_fixtures import API, URL, rule
from gateway_guest import ConfigError
from gateway_origin import Peer
from gateway_rig import placeholder
from gateway_whole import Whole
from gateway_world import ORIGIN
from harness import MIB, VENVS, run, wait_for

KEY_ID, SECRET, SESSION = (
    "AKIAEXAMPLE",
    "wJalr/XUtnFEMI+K7MDENGbPxRfiCY",
    "IQoJb3Jp/Z2luX2Vj+EXAMPLE==",
)
REGION, PYTHON, CLI = "us-east-1", VENVS / "aws/bin/python", VENVS / "aws/bin/aws"
FORM = "application/x-www-form-urlencoded"
needs_boto = pytest.mark.skipif(not PYTHON.exists(), reason="run make clients")

# No instance is asked for credentials or a region, and nothing is tried twice.
ALONE = "env", "AWS_EC2_METADATA_DISABLED=true", "AWS_MAX_ATTEMPTS=1"

# botocore's own verdict on what a server was sent.
VERIFY = """
import base64, json, re, sys
from botocore import auth, awsrequest, credentials
for method, url, fields, body in json.load(sys.stdin):
    given = dict(fields)["authorization"]
    _, _, region, service, _ = re.search("Credential=([^,]*)", given)[1].split("/")
    names = re.search("SignedHeaders=([^,]*)", given)[1].split(";")
    assert {name for name, _ in fields if name.startswith("x-amz-")} < set(names), names
    request = awsrequest.AWSRequest(method, url, data=base64.b64decode(body))
    for name, value in fields:
        if name in names:
            request.headers[name] = value
    request.context["timestamp"] = dict(fields)["x-amz-date"]
    kind = auth.S3SigV4Auth if service == "s3" else auth.SigV4Auth
    signer = kind(credentials.Credentials(*sys.argv[1:]), service, region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert given.endswith("Signature=" + signer.signature(text, request)), url
"""


@pytest.fixture
def aws(world, allow):
    def make(secret=f"{SECRET}\n{SESSION}\n", ports=443, **keys):
        keys = {"key_id": KEY_ID, "services": ["s3"], "regions": [REGION]} | keys
        credential = {"file": world.file("secrets/aws", secret, 0o600), "aws": keys}
        return allow(rule(ports=ports, credential="aws"), credentials={"aws": credential})

    return make


@pytest.fixture(scope="module")
def store(world):
    if s3.WEED is None:
        pytest.skip(s3.NO_WEED)
    with world.far.enter():
        made = s3.Store(world.dir / "store", ORIGIN)
        made.use_tls(world.cert, world.cert.with_suffix(".key"))
        made.start()
    yield made
    made.stop()


@pytest.fixture
def bucket(aws, store):
    """A guest, and the address of its S3."""
    guest = aws(store.secret, store.tls_port, key_id=s3.KEY_ID, endpoints=[API])
    return guest, f"https://{API}:{store.tls_port}"


def boto(guest, url, script):
    start = f"import boto3, botocore, hashlib\nurl = {url!r}\n"
    return guest.run(*ALONE, PYTHON, "-c", start + script, timeout=900).stdout.strip()


def curl_round_trip(guest, url):
    assert guest.sh(f"""
        signed() {{
            curl -fsS --aws-sigv4 aws:amz:$AWS_DEFAULT_REGION:s3 \
                -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY "$@"
        }}
        seq 100000 >numbers && signed -T numbers {url}/spaced/from%20curl
        signed {url}/spaced/from%20curl | cmp - numbers && signed -r 2-4 {url}/spaced/from%20curl
        """) == "2\n3"  # fmt: skip
    assert guest.status(f"{url}/spaced/from%20curl") == 403


@pytest.mark.slow
def test_curl(bucket):
    curl_round_trip(*bucket)


@pytest.mark.slow
@needs_boto
def test_boto3(bucket, store):
    guest, url = bucket
    script = """
config = botocore.config.Config(signature_version="s3v4")
client = boto3.client("s3", endpoint_url=url, config=config)
for key in "plain", "a b+c=d&e%f/\\u00e9~!*'()":
    where = {"Bucket": "spaced", "Key": "boto/" + key}
    client.put_object(**where, Body=b"0123456789", Metadata={"note": "two  spaces"})
    assert client.get_object(**where, Range="bytes=2-4")["Body"].read() == b"234"
    client.copy_object(Bucket="spaced", Key="copy", CopySource=where)
    assert client.list_objects_v2(Bucket="spaced", Prefix=where["Key"])["KeyCount"] == 1
client.delete_objects(Bucket="spaced", Delete={"Objects": [{"Key": "copy"}]})
try:
    client.get_object(Bucket="spaced", Key="copy")
except client.exceptions.NoSuchKey:
    print(client.generate_presigned_url("get_object", where))
print(boto3.client("s3", endpoint_url=url).generate_presigned_url("get_object", where))
"""
    presigned, in_version_2 = boto(guest, url, script).split()
    assert guest.curl(presigned).stdout == "0123456789"
    assert "set signature_version to s3v4" in guest.curl(in_version_2).stdout


@pytest.mark.slow
@needs_boto
def test_the_cli_and_its_errors(aws, bucket, store):
    guest, url = bucket
    cli = *ALONE, CLI, "--endpoint-url", url, "s3"
    guest.sh(f"mkdir tree && head -c {20 * MIB} /dev/urandom >tree/parts && echo a >tree/small")
    guest.run(*cli, "sync", "tree", "s3://spaced/tree")
    guest.run(*cli, "cp", "--recursive", "s3://spaced/tree", "s3://spaced/too")
    guest.run(*cli, "sync", "s3://spaced/too", "back")
    guest.run("diff", "-r", "tree", "back")
    said = guest.run(*cli, "--region", "eu-west-1", "ls", status=255).stderr
    assert "spaced gateway: credential aws does not list eu-west-1 in aws.regions" in said
    mistaken = aws("not-the-store's-secret", store.tls_port, key_id=s3.KEY_ID)
    assert "check the credential's key" in mistaken.run(*cli, "ls", status=255).stderr


@pytest.mark.slow
@needs_boto
def test_a_gigabyte_in_one_request_takes_little_memory(bucket):
    guest, url = bucket
    script = """
client = boto3.client("s3", endpoint_url=url)
where = {"Bucket": "spaced", "Key": "large"}
with open("large", "w+b") as file:
    file.truncate(1 << 30)
    client.put_object(**where, Body=file)
print(client.head_object(**where)["ContentLength"])
client.delete_object(**where)
"""
    assert guest.status(url) == 403
    before = {role: guest.process(role).peak_memory() for role in ("edge", "uplink")}
    assert boto(guest, url, script) == str(1 << 30)
    for role, peak in before.items():
        assert guest.process(role).peak_memory() - peak < 32 * MIB


@pytest.mark.slow
@needs_boto
def test_other_services_are_signed_as_botocore_would_and_do_not_mint(aws, origin):
    origin.handler = lambda peer, _: peer.reply(b"", status="404 Not Found")
    services = ["sts", "iam", "ecr", "lambda", "dynamodb", "codeartifact", "s3", "ec2"]
    guest = aws(
        f"{KEY_ID}:{SECRET}\n{SESSION}\n",
        key_id=None,
        services=services[:-1],
        may_mint=["sts:GetSessionToken"],
    )
    script = """
named = "iam:CreateAccessKey"
role = {"RoleArn": "arn:aws:iam::123456789012:role/a", "RoleSessionName": "name"}
for service, call, arguments in [
    ("sts", "get_caller_identity", {}),
    ("sts", "get_session_token", {}),
    ("iam", "put_user_policy", dict(UserName="u", PolicyName="p", PolicyDocument=named)),
    ("ecr", "describe_repositories", {}),
    ("dynamodb", "list_tables", {}),
    ("lambda", "invoke", dict(FunctionName="a:b", Qualifier="$LATEST", Payload=bytes(5 << 20))),
    ("s3", "get_object", dict(Bucket="b", Key="a/../CreateSession//x y", VersionId="+ /")),
    ("sts", "assume_role", role),
    ("iam", "create_access_key", {}),
    ("ecr", "get_authorization_token", {}),
    ("codeartifact", "get_authorization_token", {"domain": "dd"}),
    ("s3", "create_session", {"Bucket": "b"}),
    ("ec2", "describe_instances", {}),
]:
    try:
        getattr(boto3.client(service, endpoint_url=url), call)(**arguments)
        print("sent")
    except Exception as error:
        message = getattr(error, "response", {}).get("Error", {}).get("Message", "")
        print(message if message.startswith("spaced") else "sent")
"""
    said = boto(guest, URL, script).splitlines()
    assert said[:7] == ["sent"] * 7 and len(origin.requests) == 7
    assert [line.split()[2] for line in said[7:12]] == [
        *("sts:AssumeRole", "iam:CreateAccessKey", "ecr:GetAuthorizationToken"),
        *("codeartifact:GetAuthorizationToken", "s3express:CreateSession"),
    ]
    assert "does not list ec2 in aws.services" in said[12]
    assert {request["x-amz-security-token"] for request in origin.requests} == {SESSION}
    sent = [
        (r.line.split()[0], URL + r.target, r.fields, base64.b64encode(r.body).decode())
        for r in origin.requests
    ]
    run([PYTHON, "-c", VERIFY, KEY_ID, SECRET], input=json.dumps(sent))


def ask(guest, service="s3", line="POST /", body=b"", host=API, **headers):
    scope = f"any/20260101/{REGION}/{service}/aws4_request"
    fields = {"Host": host, "Content-Length": len(body)}
    fields["Authorization"] = f"AWS4-HMAC-SHA256 Credential={scope}, Signature=0"
    fields |= {name.replace("_", "-"): value for name, value in headers.items()}
    peer = Peer(guest.tls(host))
    peer.send_head(f"{line} HTTP/1.1", {k: v for k, v in fields.items() if v is not None}, body)
    return peer.read()


def test_what_cannot_be_signed_or_might_mint_is_not_sent(aws, origin):
    guest = aws(services=["s3", "sts", "iam", "lambda"])
    mints, harmless = b"Action=AssumeRole", b"Action=GetCallerIdentity"
    for cause, reply in [
        ("aws.services", ask(guest, "ec2")),
        ("Version 4", ask(guest, Authorization="AWS key:signature")),
        ("SigV4a", ask(guest, Authorization="AWS4-ECDSA-P256-SHA256 Credential=a")),
        ("names no region", ask(guest, "S3")),
        ("chunk by chunk", ask(guest, x_amz_content_sha256="STREAMING-AWS4-HMAC-SHA256-PAYLOAD")),
        ("use PUT", ask(guest, Authorization=None, Content_Type="multipart/form-data; a")),
        ("32 MiB", ask(guest, "lambda", Content_Length=33 * MIB)),
        ("sts:AssumeRole", ask(guest, "sts", body=harmless + b"&%41ction=Assume%52ole")),
        ("sts:AssumeRole", ask(guest, "sts", "POST /?Action=AssumeRole", harmless)),
        ("sts:AssumeRole", ask(guest, "sts", body=mints, x_amz_content_sha256="0" * 64)),
        ("sts:AssumeRole", ask(guest, "s3", body=mints, Content_Type=FORM)),
        ("iam:CreateAccessKey", ask(guest, "iam", body=b"a=b;action=+createaccesskey%00")),
        ("which call", ask(guest, "sts", body=b"{}")),
        (
            "which call",
            ask(
                guest,
                "sts",
                "POST /?" + harmless.decode(),
                gzip.compress(mints),
                Content_Encoding="gzip",
            ),
        ),
    ]:
        assert reply.status in (403, 413) and cause.encode() in reply.body, (cause, reply)
    assert origin.connections == []
    assert "sts:AssumeRole" in " ".join(line["reason"] for line in guest.events())


@pytest.fixture
def copier(world, allow):
    """A guest with these rules, and a function that has it ask a host for a copy."""

    def make(*rules, **keys):
        keys = {"key_id": KEY_ID, "services": ["s3"], "regions": [REGION]} | keys
        credential = {"file": world.file("secrets/aws", SECRET, 0o600), "aws": keys}
        guest = allow(*rules, credentials={"aws": credential})

        def copy(source, host=API, target="/open/new", **more):
            return ask(guest, line=f"PUT {target}", host=host, x_amz_copy_source=source, **more)

        return guest, copy

    return make


def test_a_copy_needs_a_get_of_its_source(copier, origin):
    guest, copy = copier(
        rule(paths="/open/*", credential="aws"),
        rule(paths="/open/shut/*", action="deny"),
        rule(paths="/open/asked/*", action="ask"),
        rule(paths="/open/masked/*", redact={"patterns": "a"}),
        rule(paths="/drop/*", methods="PUT", credential="aws"),
        rule(paths="/public/*"),
        endpoints=[API],
    )
    for cause, reply in [
        (f"{API}/other/key is denied", copy("other/key")),
        ("/drop/key is denied", copy("/drop/key")),
        ("a rule denies it", copy("open%2Fshut/key")),
        ("needs approval", copy("open/asked/key")),
        ("redacts", copy("open/masked/key")),
        ("same credential", copy("public/key")),
        ("/other/key is", copy(None, target="/open/new?X-Amz-Copy-%53ource=other%2Fkey")),
        ("cannot tell", copy("open/key", target="/open/new?x-amz-copy-source=other/key")),
        ("cannot tell", copy(None, target="/open/new?x-amz-copy-source=open/a;/../../other/b")),
        ("cannot tell", copy("open/../other/key")),
        ("cannot tell", copy("open/%252e%252e%5cother/key")),
        ("cannot tell", copy("open/a+b")),
        ("cannot tell", copy("open/")),
        ("cannot tell", copy("arn:aws:s3:us-east-1:1:accesspoint/open/object/key")),
        ("rename", copy(None, x_amz_rename_source="open/key")),
    ]:
        assert reply.status == 403 and cause.encode() in reply.body, (cause, reply)
    assert origin.connections == []
    guest.logged(verdict="deny", method="GET", path="/other/key")

    assert copy("/open/a%20b?versionId=1.x").body == b"hello"
    assert copy(None, target="/open/new?x-amz-copy-source=open%2Fkey").body == b"hello"
    source = guest.logged(verdict="allow", method="GET", path="/open/key", credential="aws")
    assert "the source of a copy to /open/new" in source["reason"]


def test_a_copys_source_is_found_in_the_stores_own_style(copier, origin):
    # To this store, api is a bucket.
    _, copy = copier(rule(credential="aws"))
    assert b"aws.endpoints" in copy("api/key").body
    _, copy = copier(rule(credential="aws"), endpoints=["example.test"])
    assert b"www.example.test/key is denied" in copy("www/key").body
    assert origin.connections == [] and copy("api/key").body == b"hello"

    # The world's server has no certificate for these, so a copy that is allowed gets 502.
    here, there = f"s3.{REGION}.amazonaws.com", "s3.eu-west-1.amazonaws.com"
    point = f"s3-accesspoint.{REGION}.amazonaws.com"
    _, copy = copier(
        *(rule(host, credential="aws") for host in (f"my.s3.{here}", f"far.{there}", f"*.{point}")),
        rule(here, paths="/by-path/*", credential="aws"),
    )
    for host, target in (f"my.s3.{here}", "/new"), (here, "/by-path/new"):
        statuses = [
            copy(f"{bucket}/key", host, target).status
            for bucket in ("my.s3", "by-path", "far", "my", "other")
        ]
        assert statuses == [502, 502, 502, 403, 403]
    assert copy("other/key", f"mine.{point}").status == 403


def test_only_the_gateways_signature_arrives(aws, origin):
    guest = aws(services=["s3", "lambda"])
    assert ask(guest, "lambda", body=bytes(MIB), X_Amz_Security_Token="own").body == b"hello"
    query = f"X-Amz-Credential={placeholder('aws')}%2F1%2F{REGION}%2Fs3%2Faws4_request"
    ask(guest, line=f"GET /k?a=1&{query}&X-Amz-Signature=0&b", Authorization=None)
    for request in origin.requests:
        assert request["authorization"].startswith(f"AWS4-HMAC-SHA256 Credential={KEY_ID}/")
        assert request["x-amz-security-token"] == SESSION and SECRET not in str(request.fields)
    assert origin.requests[0].body == bytes(MIB) and origin.requests[1].target == "/k?a=1&b"

    theirs = "/k?X-Amz-Credential=AKIAOTHER%2F1%2Fr%2Fs3%2Faws4_request&X-Amz-Signature=0"
    ask(guest, line=f"GET {theirs}", Authorization=None)
    assert (origin.requests[2].target, origin.requests[2]["authorization"]) == (theirs, None)


@pytest.mark.slow
def test_bodies_that_wait_to_be_hashed_share_a_budget(aws, origin):
    guest, size = aws(services=["lambda"]), 24 * MIB
    scope = f"any/20260101/{REGION}/lambda/aws4_request"
    head = {"Host": API, "Authorization": f"AWS4-HMAC-SHA256 Credential={scope}"}
    for _ in range(2):
        peers = [Peer(guest.tls(API)) for _ in range(4)]
        for peer in peers:
            peer.send_head("POST / HTTP/1.1", head | {"Content-Length": size + 1}, bytes(size))
        # A refusal needs no more of the body, and gives its room back.
        wait_for(lambda: sum("64 MiB" in e["reason"] for e in guest.events()) > 0, "a refusal")
        for peer in peers:
            peer.send(b".")
        assert {peer.read().status for peer in peers} == {200, 503}
    assert {len(request.body) for request in origin.requests} == {size + 1}


def test_an_error_that_quotes_the_signature_is_withheld(aws, origin):
    guest, spaced_hex = aws(), SESSION.encode().hex(" ").encode()
    errors = {
        "/bytes": lambda _: (b"<CanonicalRequestBytes>" + spaced_hex, {}),
        "/signature": lambda request: (request["authorization"][-64:].encode(), {}),
        "/field": lambda request: (b"no", {"X-Was": request["authorization"]}),
        "/packed": lambda _: (gzip.compress(spaced_hex), {"Content-Encoding": "gzip"}),
        "/late": lambda _: (bytes(MIB) + b"StringToSign" + spaced_hex, {}),
        "/other": lambda _: (f"<Code>ExpiredToken</Code>{SESSION}".encode(), {}),
    }
    origin.handler = lambda peer, request: peer.reply(*errors[request.target](request), "400 No")
    *withheld, passed = (ask(guest, line=f"GET {target}") for target in errors)
    for reply in withheld:
        assert reply.status == 400 and reply["x-was"] is None
        assert re.fullmatch(rb"<Error>.*spaced gateway: .* is withheld.*</Error>\n", reply.body)
    assert passed.body == b"<Code>ExpiredToken</Code>" + b"*" * len(SESSION)


@pytest.mark.parametrize(
    "keys, cause",
    [
        ({"regions": None}, "list the regions"),
        ({"services": ["S3"]}, "lower case"),
        ({"may_mint": ["AssumeRole"]}, "sts:AssumeRole"),
        ({"endpoints": [URL]}, "no scheme"),
        ({"key_id": None}, "KEY_ID:SECRET"),
        ({"secret": f"{SECRET}\n{SESSION}\nmore"}, "not a session token"),
    ],
)
def test_mistakes_in_the_config(aws, keys, cause):
    with pytest.raises(ConfigError, match=cause):
        aws(**keys)


@pytest.mark.slow
class TestInAGuest:
    @pytest.fixture
    def gateway(self, world, new_daemon):
        return Whole(world, new_daemon(start=False))

    def test_curl(self, bucket, store):
        curl_round_trip(*bucket)
        assert store.secret not in bucket[0].sh("env")
