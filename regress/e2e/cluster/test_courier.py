"""A real courier against a scripted S3, which does what SeaweedFS cannot be made to."""

import contextlib
import hashlib
import hmac
import html
import http.server
import re
import threading
import time
import urllib.parse
from dataclasses import dataclass

import pytest

import harness
import roles
import wire
from cluster_fixtures import HUB, Cluster
from harness import wait_for
from wire import attr

SETUP, KEY, SWEEP, SURVEY, DONE, FAILED, OUTAGE = 1, 2, 36, 37, 64, 65, 66
A_URL, A_USER, A_TOKEN = (wire.STRING + n for n in (17, 3, 5))
A_VIRTUAL = wire.NUMBER + 18
JOB = bytes(80)

HOST, SECRET = "spaced.s3.example.test", "se:cr/et+"
ORPHANS = [f"pre/v1/chunks/{n:032x}" for n in range(5)]


@dataclass
class Request:
    method: str
    key: str
    query: dict[str, str]
    token: str | None
    time: float


def error(status, code, **headers):
    return status, f"<Error><Code>{code}</Code></Error>".encode(), headers


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def is_signed(self, path, query, body):
        """Signature Version 4, which must cover every x-amz header."""
        form = r"AWS4-HMAC-SHA256 Credential=id/(.*), ?SignedHeaders=(.*), ?Signature=(.*)"
        scope, signed, signature = re.fullmatch(form, self.headers["authorization"]).groups()
        needed = {"host"} | {name for name in map(str.lower, self.headers) if "x-amz-" in name}
        lines = [
            self.command,
            path,
            urllib.parse.urlencode(sorted(query.items()), quote_via=urllib.parse.quote),
            *(f"{name}:{self.headers[name]}" for name in signed.split(";")),
            *("", signed, hashlib.sha256(body).hexdigest()),
        ]
        summary = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        text = f"AWS4-HMAC-SHA256\n{self.headers['x-amz-date']}\n{scope}\n{summary}"
        digest = f"AWS4{SECRET}".encode()
        for part in (*scope.split("/"), text):
            digest = hmac.digest(digest, part.encode(), "sha256")
        return digest.hex() == signature and needed <= set(signed.split(";"))

    def serve(self):
        path, _, encoded = self.path.partition("?")
        query = dict(urllib.parse.parse_qsl(encoded))
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        whole = f"/spaced{path}" if self.headers["host"].startswith(HOST) else path
        bucket, _, key = whole[1:].partition("/")
        token = self.headers["x-amz-security-token"]
        request = Request(self.command, key, query, token, time.monotonic())
        with self.server.lock:
            if not self.is_signed(path, query, body):
                status, answer, headers = error(403, "SignatureDoesNotMatch")
            elif bucket != "spaced":
                status, answer, headers = error(404, "NoSuchBucket")
            else:
                self.server.requests.append(request)
                status, answer, headers = self.server.script(request) or self.server.answer(
                    request, body
                )
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(answer)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_PUT = do_DELETE = serve

    def log_message(self, *args):
        pass


class Store(http.server.ThreadingHTTPServer):
    """script() may answer a request first.  A page scans two keys, deleted ones included."""

    def __init__(self, address):
        super().__init__((address, 0), Handler)
        self.lock = threading.Lock()
        self.objects = dict.fromkeys(ORPHANS, b"x")
        self.requests, self.script = [], lambda request: None
        self.token = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()

    def answer(self, request, body):
        if request.token != self.token:
            return error(400, "ExpiredToken")
        if not request.key:
            return self.list(request.query)
        if request.method == "GET":
            found = self.objects.get(request.key)
            return error(404, "NoSuchKey") if found is None else (200, found, {})
        self.objects[request.key] = body if request.method == "PUT" else None
        return 200, b"", {}

    def list(self, query):
        lead = "+/= &'"
        token = query.get("continuation-token")
        assert token is None or token.startswith(lead)
        after = token.removeprefix(lead) if token else query.get("start-after", "")
        keys = sorted(k for k in self.objects if k.startswith(query["prefix"]) and k > after)
        present = [key for key in keys[:2] if self.objects[key] is not None]
        return page(present, lead + keys[1] if keys[2:] else None)

    def kept(self):
        return sorted(key for key, body in self.objects.items() if body is not None)


def page(keys, token):
    """With a token it is truncated, and with an empty one it does not say where."""
    now = time.strftime("%FT%TZ", time.gmtime())
    text = f"<ListBucketResult><IsTruncated>{str(token is not None).lower()}</IsTruncated>"
    if token:
        text += f"<NextContinuationToken>{html.escape(token)}</NextContinuationToken>"
    for key in keys:
        text += f"<Contents><Key>{key}</Key><LastModified>{now}</LastModified></Contents>"
    return 200, f"{text}</ListBucketResult>".encode(), {}


def key_of(token):
    return attr(A_USER, f"id:{SECRET}") + (attr(A_TOKEN, token) if token else b"")


@pytest.fixture
def store():
    harness.isolate()
    with Store("127.0.0.1") as made:
        yield made


@pytest.fixture
def courier(store, tmp_path):
    (tmp_path / "root/etc").mkdir(parents=True)
    (tmp_path / "root/etc/hosts").write_text(f"127.0.0.1 {HOST}\n")
    with open("/proc/thread-self/ns/net") as here:
        role = roles.Role("courier", tmp_path / "root", SETUP, roles.FIRST_UID + 32, here.fileno())
    yield role
    assert role.stop() == 0, role.log()


def set_up(courier, store, virtual=False):
    """Returns a function that runs a job, and gives its outcome and text."""
    port = store.server_port
    url = f"http://{HOST}:{port}/pre" if virtual else f"http://127.0.0.1:{port}/spaced/pre"
    body = attr(A_URL, url) + attr(wire.A_NAME, "us-east-1") + attr(wire.A_SEED, bytes(32))
    body += attr(A_VIRTUAL, 1) * virtual + key_of(store.token)
    engine = courier.parent.introduce(SETUP, body)

    def run(job):
        engine.send(job, JOB)
        answer = engine.receive()
        assert answer is not None, courier.log()
        return answer.type, "" if answer.type == DONE else answer.body.decode()

    return run


@pytest.mark.parametrize("virtual", [False, True], ids=["path", "virtual"])
def test_requests_are_signed_with_a_session_token_in_either_style(courier, store, virtual):
    store.token = "to/ken+=" * 500
    assert set_up(courier, store, virtual)(SWEEP) == (DONE, "")
    assert store.kept() == []


def test_a_job_goes_on_with_a_token_that_is_renewed_meanwhile(courier, store):
    def renew(request):
        if request.method == "PUT" and store.token == "old":
            store.token = "new"
            courier.parent.send(KEY, key_of("new"))

    store.token, store.script = "old", renew
    assert set_up(courier, store)(SWEEP) == (DONE, "")
    assert [each.token for each in store.requests if each.method == "PUT"] == ["old", "new"]
    assert store.kept() == []


def test_a_listing_goes_on_past_empty_pages(courier, store):
    for folder in "chunks", "claims":
        store.objects |= {f"pre/v1/{folder}/!deleted{n}": None for n in range(5)}
    assert set_up(courier, store)(SWEEP) == (DONE, "")
    assert store.kept() == []
    assert not any("start-after" in each.query for each in store.requests)


def test_a_listing_without_tokens_goes_on_after_its_last_key(courier, store):
    def first_page(request):
        if request.query == {"list-type": "2", "prefix": "pre/v1/chunks/"}:
            return page(ORPHANS[:2], "")
        return None

    store.script = first_page
    assert set_up(courier, store)(SWEEP) == (DONE, "")
    assert store.kept() == []


@pytest.mark.parametrize(
    ("pages", "complaint"),
    [
        ([page([], "")], "incomplete"),
        ([page([], "same")] * 2, "incomplete"),
        ([page(["pre/v1/claims/b"], "1"), page([], "2"), page(["pre/v1/claims/a"], None)], "order"),
        ([page([], "1"), page([], None)], "which exists"),
    ],
    ids=["no_token", "same_token", "backwards", "short"],
)
def test_a_sweep_deletes_nothing_by_faulty_pages(courier, store, pages, complaint):
    left = list(pages)
    store.script = lambda request: "claims" in request.query.get("prefix", "") and left.pop(0)
    outcome, text = set_up(courier, store)(SWEEP)
    assert outcome == FAILED and complaint in text
    assert not left and store.kept() == ORPHANS


def test_a_claim_that_goes_makes_the_sweep_list_afresh(courier, store):
    """A token may stand for an old view of the bucket, which lacks that claim's heir."""
    gone = f"pre/v1/claims/{1:012x}-{0:016x}-{1:012x}-{0:016x}"
    pages = [page([gone], "stale")]
    store.script = lambda r: pages and "claims" in r.query.get("prefix", "") and pages.pop()
    assert set_up(courier, store)(SWEEP) == (DONE, "")
    again = {"list-type": "2", "prefix": "pre/v1/claims/", "start-after": gone}
    assert again in [each.query for each in store.requests]


@pytest.mark.parametrize(
    ("refusal", "complaint"),
    [
        (error(400, "ExpiredToken"), "spacectl reload"),
        (error(403, "InvalidAccessKeyId"), "spacectl reload"),
        (error(503, "SlowDown", Retry_After=300), "asked for a pause"),
    ],
    ids=["expired", "unknown_key", "throttled"],
)
def test_a_sweep_takes_no_other_refusal_for_a_full_store(courier, store, refusal, complaint):
    store.script = lambda request: request.method == "PUT" and refusal
    outcome, text = set_up(courier, store)(SWEEP)
    assert outcome == OUTAGE and complaint in text
    assert store.kept() == ORPHANS


def test_throttling_is_outlasted(courier, store):
    refusals = [error(503, "SlowDown"), error(429, "TooManyRequests"), error(500, "InternalError")]
    store.script = lambda request: refusals and refusals.pop(0)
    assert set_up(courier, store)(SURVEY) == (DONE, "")


def test_a_retry_waits_as_long_as_the_store_asks(courier, store):
    refusal = error(503, "SlowDown", Retry_After=1)
    store.script = lambda request: request.time < store.requests[0].time + 1 and refusal
    assert set_up(courier, store)(SURVEY) == (DONE, "")
    assert len(store.requests) == 2


def test_a_long_pause_holds_for_later_jobs(courier, store):
    until = time.strftime("%a, %d %b %Y %T GMT", time.gmtime(time.time() + 3600))
    store.script = lambda request: error(429, "TooManyRequests", Retry_After=until)
    run = set_up(courier, store)
    for outcome, text in run(SURVEY), run(SURVEY):
        assert outcome == OUTAGE and "asked for a pause" in text
    assert len(store.requests) == 1


@pytest.mark.slow
def test_endless_throttling_is_an_outage(courier, store):
    store.script = lambda request: request.method == "PUT" and error(503, "SlowDown")
    outcome, text = set_up(courier, store)(SWEEP)
    assert outcome == OUTAGE and "HTTP 503 SlowDown" in text
    assert sum(each.method == "PUT" for each in store.requests) < 20
    assert store.kept() == ORPHANS


@pytest.mark.slow
def test_a_reload_renews_the_session_token(new_daemon):
    with contextlib.closing(Cluster(new_daemon, "a")) as cluster, Store(HUB) as store:
        daemon, first, second = cluster["a"], "first+/=" * 500, "second+/=" * 500
        key_file = cluster.secret("s3.key", f"id:{SECRET}\n{first}")
        url = f"http://{HUB}:{store.server_port}/spaced/pre"
        section = {
            "store": {"url": url, "key_file": key_file},
            "snapshot_key_file": cluster.secret("snapshots.key", "k" * 32),
        }
        store.token = first
        cluster.configure(cluster=section)
        cluster.start()
        wait_for(lambda: store.requests, "a request")
        store.token = second
        wait_for(lambda: "ExpiredToken" in daemon.log(), "the token to be refused")

        key_file.write_text(f"id:{SECRET}\n{second}\nmore\n")
        assert "session token" in daemon.ctl("reload", status=1).stderr
        key_file.write_text(f"id:{SECRET}\n{second}\n")
        daemon.ctl("reload")
        wait_for(lambda: store.requests[-1].token == second, "the new token")
        assert {each.token for each in store.requests} == {first, second}
        assert "first+" not in daemon.log() and "second+" not in daemon.log()
