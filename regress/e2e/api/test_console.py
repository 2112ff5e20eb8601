"""The web console in Chromium, against a real daemon and guests.

With SPACED_SCREENSHOTS set to a folder, each page is saved there: wide and narrow, light and dark.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import sqlite3
import sys
from pathlib import Path

import pytest

from api_fixtures import Api
from build_fixtures import PATIENCE, building_api, context, image_dir, small_layer
from gateway_fixtures import API, rule
from gateway_whole import Whole
from harness import DEADLINE, VENVS, as_user, run, wait_for
from snapshot_tools import stopped

pytestmark = pytest.mark.slow

AGENTS, REVIEWERS = 54341, 54342
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 375, "height": 720}
DOMAIN = "sandboxes.test"
HOSTILE = "<img src=x onerror=alert(1)>"
TEMPLATES = {"default": {"memory": "192M", "pool": 0, "pool_max": 0}}
HTTP = rf"""#!/bin/bash
exec 3<>/dev/tcp/${{3:-{API}}}/80
printf '%s %s HTTP/1.0\r\nHost: {API}\r\nContent-Length: 0\r\n\r\n' "$1" "$2" >&3
head -1 <&3
"""
CART = '''"""The shopping cart."""

from decimal import Decimal


def total(items, discount=0):
    amount = sum(item.price for item in items)
    return amount - discount


def is_empty(items):
    return len(items) == 0
'''


@pytest.fixture(scope="module")
def playwright(world):
    sys.path += map(str, VENVS.glob("playwright/lib/*/site-packages"))
    from playwright import sync_api

    sync_api.expect.set_options(timeout=1000 * DEADLINE)
    with contextlib.ExitStack() as stack:
        with world.host.enter():
            driver = stack.enter_context(sync_api.sync_playwright())
        path = shutil.which("chromium-headless-shell")
        names = [f"--host-resolver-rules=MAP *.{DOMAIN} 127.0.0.1"]
        yield sync_api.expect, driver.chromium.launch(executable_path=path, args=names)


@pytest.fixture
def expect(playwright):
    return playwright[0]


class Browser:
    """One person's. A script's error, an alert, or a breach of the policy fails the test."""

    def __init__(self, browser):
        permissions = ["clipboard-read", "clipboard-write"]
        self.context = browser.new_context(
            viewport=WIDE, permissions=permissions, ignore_https_errors=True
        )
        self.context.set_default_timeout(1000 * DEADLINE)
        self.page, self.faults, self.top = self.context.new_page(), [], ""
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("dialog", lambda alert: (self.faults.append(alert.message), alert.dismiss()))
        self.page.on("console", lambda m: "Security" in m.text and self.faults.append(m.text))

    def sign_in(self, daemon, **user):
        link = daemon.ctl("ui", **user).stdout.strip()
        self.top = link.partition("/#")[0]
        self.page.goto("about:blank")
        self.page.goto(link)
        self.button("Sign out").wait_for()
        return link

    def open(self, path):
        self.page.goto(self.top + path)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def follow(self, name):
        self.page.get_by_role("link", name=name).first.click()

    def confirm(self, verb):
        dialog = self.page.get_by_role("dialog")
        dialog.get_by_role("button", name=verb, exact=True).click()
        dialog.wait_for(state="detached")

    def sees(self, text):
        self.page.get_by_text(text).locator("visible=true").first.wait_for()

    def download(self, button):
        with self.page.expect_download() as saved:
            button.click()
        return Path(saved.value.path()).read_bytes()

    def look(self, name):
        """The page has made no element of a guest's text, and fits a phone."""
        assert self.page.locator("#root img:not([src='/ui/icon.svg'])").count() == 0
        folder = os.environ.get("SPACED_SCREENSHOTS")
        for width, size in ("narrow", NARROW), ("wide", WIDE):
            self.page.set_viewport_size(size)
            for scheme in ("dark", "light") if folder else ():
                self.page.emulate_media(color_scheme=scheme)
                self.page.wait_for_selector(f"html[data-theme={scheme}]")
                self.page.screenshot(path=f"{folder}/{name}-{width}-{scheme}.png")
            self.page.wait_for_function("() => document.body.scrollWidth <= innerWidth")


@pytest.fixture
def browse(playwright):
    made = []
    yield lambda: made.append(Browser(playwright[1])) or made[-1]
    for browser in made:
        print(browser.page.url, browser.page.inner_text("body")[:3000])
        browser.context.close()
    assert [fault for browser in made for fault in browser.faults] == []


@pytest.fixture(scope="module")
def api(world, module_daemon):
    made = Api(daemon := module_daemon(start=False, templates=TEMPLATES), start=False)
    grants = {"groups": ["shop"], "default_groups": ["shop"]}
    clients = {name: keys | grants for name, keys in daemon.config["clients"].items()}
    clients["agents"]["unix_group"] = AGENTS
    clients["reviewers"] = {"unix_group": REVIEWERS, "approves": ["agents"]}
    rules = [
        rule(ports=[80], methods=["GET", "POST"], name="orders"),
        rule(ports=[80], methods=["DELETE"], action="ask", name="careful"),
    ]
    daemon.configure(clients=clients, groups={"shop": rules})
    Whole(world, daemon)
    return made


@pytest.fixture
def daemon(api, borrow):
    return borrow(api.daemon, may_restart=True)


@pytest.fixture
def me(daemon, browse):
    (browser := browse()).sign_in(daemon, **as_user(AGENTS))
    return browser


def create(daemon, *args):
    sandbox = daemon.create("--name", "fix-checkout", *args, **as_user(AGENTS))
    script = "cat >/usr/bin/http; chmod +x /usr/bin/http; mkdir -p /src/shop"
    sandbox.sh(script, flags=["-i"], input=HTTP)
    return sandbox


def test_signing_in_and_out(api, daemon, browse, expect):
    root, stranger = browse(), browse()
    link = root.sign_in(daemon)
    assert "#" not in root.page.url and root.context.cookies() == []
    root.sees("No sandboxes yet")
    root.look("empty")

    stranger.page.goto(link)
    stranger.sees("the link was used")
    stranger.look("sign-in")
    for key, text in ("e2b_wrong", "no client's key"), (api.keys["others"], "No sandboxes yet"):
        stranger.page.get_by_label("API key").fill(key)
        stranger.page.keyboard.press("Enter")
        stranger.sees(text)
    assert api.keys["others"] not in stranger.page.evaluate("() => JSON.stringify(localStorage)")
    expect(stranger.page.get_by_role("link", name="Host")).to_have_count(0)
    stranger.button("Switch theme").click()
    stranger.page.reload()
    expect(stranger.page.locator("html")).to_have_attribute("data-theme", "dark")
    stranger.button("Sign out").click()
    stranger.sees("You have signed out")

    for used, text in (link[:-2], "link is not whole"), (link, "the link was used"):
        root.page.goto(used)
        root.sees(re.compile(f"{text}.*earlier session goes on"))
    root.button("Dismiss").click()

    root.follow("Host")
    for text in "landlock", "in no cluster", "File system", "Standbys":
        root.sees(text)
    root.look("host")
    root.sign_in(daemon)
    assert "sign-out" in [line["event"] for line in daemon.audit() if line["client"] == "root"]
    daemon.ctl("ui", "--revoke")
    root.sees("Your session has ended")


def test_a_sandboxs_life(daemon, me, browse, expect):
    page, state = me.page, me.page.locator(".head .state")
    me.button("New sandbox").click()
    page.get_by_label("Name", exact=True).fill("1 bad")
    page.get_by_label("Labels").fill(f"team = shop\nnote={HOSTILE}")
    page.get_by_label("Template").wait_for()
    me.button("Create").click()
    me.sees("name begins with a letter")
    me.look("create")
    page.get_by_label("Name", exact=True).fill("box")
    me.confirm("Create")
    me.sees(HOSTILE)
    (made,) = daemon.json("list")
    assert (made["client"], made["groups"], made["history"]) == ("agents", ["shop"], True)

    me.button("Pause").click()
    expect(state).to_have_text("paused")
    me.button("Resume").click()
    expect(state).to_have_text("running")
    me.button("Branch").click()
    page.get_by_label("Let only reads out").check()
    me.confirm("Branch")
    me.sees("only reads leave")

    me.follow("Sandboxes")
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("canvas")).to_have_count(6)
    me.look("sandboxes")
    page.keyboard.press("/")
    page.keyboard.type("box team=shop")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("box team=shop")
    page.get_by_label("State").select_option("paused")
    me.sees("No sandbox matches")
    daemon.ctl("pause", made["id"])
    me.follow(re.compile("^box$"))

    (other := browse()).sign_in(daemon, **as_user(REVIEWERS))
    other.open(f"/sandboxes/{made['id']}/history")
    other.sees("There is no such sandbox")

    me.button("Restart").click()
    me.confirm("Restart")
    expect(state).to_have_text("running")
    assert "restart" in [line["event"] for line in daemon.audit(made["id"])]
    me.button("Destroy").click()
    page.keyboard.press("Escape")
    assert len(daemon.json("list")) == 2
    me.button("Destroy").click()
    me.confirm("Destroy")
    assert made["id"] not in [sandbox["id"] for sandbox in daemon.json("list")]


def test_reviewing_undoing_and_promoting(daemon, me, serve, expect, tmp_path):
    serve(80)
    page, sandbox = me.page, create(daemon, "--history")
    sandbox.exec("tee", "/src/shop/cart.py", flags=["-i"], input=CART)
    sandbox.sh("python3 -m unittest shop.test_cart", status=1)
    branch = daemon.ctl("branch", sandbox).stdout.strip()
    fix = """cd /src/shop
sed -i 's/item.price/& * item.count/; s/amount - discount/max(&, Decimal(0))/' cart.py
echo 'Totals count each item, and are never negative.' >NEWS; http POST /v1/deploys"""
    sandbox.exec("sh", "-c", "cat >/usr/bin/fix; chmod +x /usr/bin/fix", flags=["-i"], input=fix)
    sandbox.sh("fix --deploy")
    sandbox.exec("grep", "-n", "discount", "/src/shop/cart.py")

    me.open(f"/sandboxes/{sandbox}/history")
    for text in "exit 1", f"Branch {branch}", "1 outside write":
        me.sees(text)
    me.follow("fix --deploy")
    page.reload()
    me.sees(f"{API}/v1/deploys")
    expect(page.locator(".plus mark").first).to_contain_text("item.count")
    me.sees("never negative")
    me.look("history")

    (cart := tmp_path / "src/shop/cart.py").parent.mkdir(parents=True)
    cart.write_text(CART)
    run(["git", "apply"], cwd=tmp_path, input=me.download(me.button("Download patch")))
    assert cart.read_text().strip() == sandbox.sh("cat /src/shop/cart.py") != CART.strip()
    me.button("Undo to before this").click()
    expect(page.get_by_role("dialog")).to_contain_text("/v1/deploys")
    me.look("undo")
    me.confirm("Undo")
    assert sandbox.sh("cat /src/shop/cart.py") == CART.strip()
    expect(page.locator(".undone")).to_contain_text(["cat /src/shop", "grep -n", "fix --deploy"])
    expect(page.locator(".undone")).to_have_count(3)

    text = f"{HOSTILE}\u202e\r+++ b/other\x0c@@ -1 +1 @@\U000e0101\u3164 \u26a0\ufe0f"
    write = 'printf "%s\\n" "$1" >"/src/$0"', f'{HOSTILE}"é\n', text
    daemon.ctl("exec", branch, "--", "sh", "-c", *write)
    me.follow(f"Branch {branch}")
    page.get_by_label("Folder").fill("/src")
    me.button("Compare").click()
    me.sees("1 file changed")
    me.sees(f'/src/{HOSTILE}"é\\n')
    me.sees(
        HOSTILE + r"\u{202e}\u{d}+++ b/other\u{c}@@ -1 +1 @@\u{e0101}\u{3164}" + " \u26a0\ufe0f"
    )
    me.look("changes")
    me.follow("History")
    expect(page.locator(".command")).to_contain_text(HOSTILE)
    me.button("Promote").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("fix-checkout.*has moved on"))
    me.look("promote")
    me.confirm("Promote")
    me.sees(f"promote {branch}")
    assert HOSTILE in sandbox.sh("ls /src")


def test_the_terminal_and_files_and_a_restart_of_spaced(daemon, me, expect):
    page, sandbox = me.page, create(daemon)
    sandbox.sh(f"cd /src; echo '{HOSTILE}' >'{HOSTILE}.html'; head -c 3000000 /dev/urandom >data")
    me.open(f"/sandboxes/{sandbox}/files")
    me.follow("src/")
    row = page.get_by_role("row").filter(has_text="data")
    data = sandbox.exec("cat", "/src/data", text=False).stdout
    assert me.download(row.get_by_role("button")) == data
    me.look("files")
    me.follow(HOSTILE)
    expect(page.locator("pre")).to_have_text(HOSTILE)
    me.open(f"/sandboxes/{sandbox}/files?path=/etc/profile")
    me.sees("export PATH")
    me.look("file")
    me.open(f"/sandboxes/{sandbox}/files?path=/src/data")
    me.sees("not text")

    def enter(line, answer):
        page.locator(".screen").click()
        page.keyboard.type(line + "\n")
        expect(page.locator(".screen")).to_contain_text(answer)

    me.follow("Terminal")
    me.button("Open a shell").click()
    me.sees("Shift+Tab")
    enter("n=6; ls /src; echo is-$((n*7))", "is-42")
    me.look("terminal")
    page.keyboard.type("echo kept-$n")
    expect(page.locator(".screen")).to_contain_text("echo kept-$n")
    page.keyboard.press("Shift+Tab")
    expect(me.button("End shell")).to_be_focused()
    me.follow("Files")
    me.follow("Terminal")
    me.sees("joined again")
    expect(page.locator(".screen")).to_contain_text("is-42")
    page.reload()
    me.sees("joined again")
    expect(page.locator(".screen")).to_contain_text("echo kept-$n")
    enter("", "kept-6")

    daemon.stop(signal.SIGKILL)
    me.sees("cannot be reached")
    me.look("offline")
    page.keyboard.type("x")
    me.sees("keys did not reach")
    daemon.start()
    expect(page.locator(".offline")).to_have_count(0)
    me.sees("Shift+Tab")
    enter("echo still-$n", "still-6")
    me.button("End shell").click()
    me.sees("The shell has ended")


@pytest.fixture
def tls_daemon(world, new_daemon, tmp_path):
    files = {"cert": tmp_path / "api.crt", "key": tmp_path / "api.key"}
    options = f"-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=*.{DOMAIN}"
    run(["openssl", "req", *options.split(), "-out", files["cert"], "-keyout", files["key"]])
    made = Api(daemon := new_daemon(start=False, templates=TEMPLATES), start=False, **files)
    clients = daemon.config["clients"]
    clients["agents"]["unix_group"] = AGENTS
    section = daemon.config["api"] | {"domain": f"{DOMAIN}:{made.address[1]}"}
    daemon.configure(clients=clients, api=section)
    Whole(world, daemon)
    return daemon


@pytest.mark.parametrize(
    ("fixture", "top"),
    [("daemon", "http://127.0.0.1:"), ("tls_daemon", f"https://console.{DOMAIN}:")],
    ids=["loopback", "tls"],
)
def test_a_ports_page_cannot_use_the_session(request, browse, expect, fixture, top):
    daemon, me = request.getfixturevalue(fixture), browse()
    assert me.sign_in(daemon, **as_user(AGENTS)).startswith(top)
    page, sandbox = me.page, create(daemon)
    sandbox.detach("cd /src; exec python3 -m http.server 8000")
    wait_for(lambda: ":1F40" in sandbox.sh("cat /proc/net/tcp*"), "the guest's server")
    me.open(f"/sandboxes/{sandbox}")
    me.button("Get link").click()
    with me.context.expect_page() as opened:
        me.follow("Open")
    guest = opened.value
    expect(guest.locator("body")).to_contain_text("Directory listing")
    expect(page.locator("canvas")).to_have_count(3)
    me.look("overview")

    tried = guest.evaluate(
        """async ([top, id]) => {
          const route = new URL(`/spaced/sandboxes/${id}`, top);
          await fetch(`${route}/pause`, { method: "POST", mode: "no-cors", credentials: "include" })
            .catch(() => {});
          const read = await fetch(route, { credentials: "include" }).catch(() => null);
          const frame = Object.assign(document.createElement("iframe"), { src: `${top}/` });
          await new Promise((done) => { frame.onload = done; document.body.append(frame); });
          return [read, opener, localStorage.length, document.cookie, document.referrer];
        }""",
        [me.top, sandbox.id],
    )
    assert tried == [None, None, 0, "", ""] and sandbox.show()["state"] == "running"
    assert guest.frames[1].locator("#root").count() == 0

    me.button("Revoke").click()
    me.confirm("Revoke")
    assert guest.reload().status == 403


def test_egress_approvals_and_the_audit_log(daemon, me, browse, serve, expect):
    web, page, sandbox = serve(80), me.page, create(daemon)
    me.open(f"/sandboxes/{sandbox}/egress")
    me.sees("No requests")
    page.wait_for_event("request", lambda request: "&after=" in request.url)
    sandbox.sh("http GET /v1/orders; http PUT /v1/prices; http GET / cdn.other.test", status=None)
    expect(page.get_by_role("row").filter(has_text="/v1/orders")).to_contain_text("allowed")
    expect(page.get_by_role("row").filter(has_text="/v1/prices")).to_contain_text("denied")
    me.button("Refresh").click()
    me.button("Copy").click()
    me.sees("Copied")
    suggested = daemon.ctl("suggest", "fix-checkout").stdout
    assert page.evaluate("() => navigator.clipboard.readText()") == suggested
    me.look("egress")
    for words, rows in (f"{API}/v1/orders", 1), ("verdict", 0), ("denied prices", 1):
        page.get_by_role("searchbox").fill(words)
        page.wait_for_url(f"**search={words[:4]}**")
        page.locator("tbody, .card:first-child .empty").wait_for()
        expect(page.locator("tbody tr")).to_have_count(rows)
    page.get_by_role("searchbox").fill("")
    page.get_by_role("row").filter(has_text="/v1/orders").wait_for()
    page.get_by_label("Verdict").select_option("true")
    expect(page.get_by_role("row").filter(has_text="/v1/orders")).to_have_count(0)

    (reviewer := browse()).sign_in(daemon, **as_user(REVIEWERS))
    reviewer.follow("Approvals")
    reviewer.sees("Nothing is waiting")
    for verb, status, target in ("Approve", "200", "/v1/orders/1042"), ("Deny", "403", "/?<b>"):
        client = daemon.spawn("exec", sandbox, "http", "DELETE", target, text=True)
        reviewer.sees(API + target)
        me.open(f"/sandboxes/{sandbox}/egress")
        me.follow("1 request waits")
        me.sees("Someone else must answer")
        expect(reviewer.button(verb)).to_be_enabled()
        reviewer.look(f"approvals-{verb.lower()}")
        reviewer.page.set_viewport_size(NARROW)
        reviewer.button(verb).click()
        assert status in client.communicate(timeout=DEADLINE)[0]
    assert [request.target for request in web.requests] == ["/v1/orders", "/v1/orders/1042"]

    sandbox.exec("echo", HOSTILE)
    (root := browse()).sign_in(daemon)
    root.follow("Audit log")
    root.sees("approved by client reviewers, in the console")
    root.look("audit")
    root.page.get_by_label("Sandbox's name").fill("fix-checkout")
    root.page.get_by_label("Command, host").fill("onerror")
    expect(root.page.locator("tbody tr")).to_have_count(1)
    root.button(f"echo {HOSTILE}").click()
    root.sees('"hash"')


def test_ten_thousand_files(daemon, me, expect):
    sandbox = create(daemon)
    sandbox.sh("cd /src/shop; seq 10000 | split -l 1 -a 4 -d - f", timeout=PATIENCE)
    me.open(f"/sandboxes/{sandbox}/changes?path=/src/shop")
    me.sees("10,001 files changed")
    expect(me.page.locator(".file-head")).to_have_count(100)
    me.button("Next").click()
    me.sees(re.compile("101.200 of 10,001"))
    me.page.get_by_role("searchbox").fill("f9999")
    me.page.get_by_role("button", name="f9999").click()
    expect(me.page.locator(".plus code")).to_have_text("10000")


def test_a_guest_cannot_keep_a_change_from_review(daemon, me, expect):
    page, sandbox = me.page, create(daemon)
    sandbox.sh(r"""cd /src/shop; printf 'caf\351\n' >menu; touch key tool; chmod 755 key tool""")
    old = daemon.ctl("snapshot", sandbox).stdout.strip()
    # The list spells the first two names alike. The last file is too large for one patch of all.
    sandbox.sh(r"""cd /src/shop; echo hidden >"$(printf 'a\377')"; echo decoy >'a\xff'
        mkdir "$(printf 'b\376')" empty; echo deep >"$(printf 'b\376')/run"; chmod +x b*/run
        printf 'caf\350\n' >menu; chmod 600 key; chown 7:8 tool; chmod 4755 tool
        seq 600000 >z""")
    me.open(f"/sandboxes/{sandbox}/changes?path=/src&from={old}")
    lines = page.locator(".plus code, .minus code")
    expect(lines).to_have_text(["decoy", "hidden", "deep", r"caf\xe9", r"caf\xe8"])
    for text in "mode 755 → 600", "mode 755 → 4755, owner 0:0 → 7:8, setuid 7":
        me.sees(text)
    me.download(me.button("Download patch"))
    me.sees("The patch lacks 3 of the changes")
    me.look("modes")
    page.get_by_role("button", name="/src/shop/z").click()
    me.sees("Only its start is shown")

    # With so many files each is read by itself; and the agent now hangs, so nothing is flushed.
    sandbox.sh("cd /src; rm shop/z; seq 100 | split -l 1; sync")
    hang = (
        "import ctypes, time; time.sleep(1); ctypes.CDLL(None).ptrace(16, 1, 0, 0); time.sleep(999)"
    )
    daemon.ctl("exec", "--user", "root", "--detach", sandbox, "python3", "-Sc", hang)
    wait_for(
        lambda: "did not flush" in daemon.ctl("diff", "--path", "/srv", sandbox).stderr,
        "a warning",
        timeout=PATIENCE,
    )
    to = daemon.ctl("snapshot", sandbox).stdout.strip()
    me.open(f"/sandboxes/{sandbox}/changes?path=/src&to={to}&file=run")
    me.button("Compare anyway").click()
    page.get_by_role("button", name="run").click()
    expect(page.locator(".plus code")).to_have_text("deep")
    me.sees("may be missing")
    me.look("unflushed")


def test_a_bad_answer_spoils_only_its_own_page(daemon, me):
    """The answers are made up, as by a bridge that its guest has taken."""
    page, sandbox = me.page, create(daemon)
    page.route("**/ListDir", lambda route: route.fulfill(json={"entries": [{"name": "odd"}]}))
    me.open(f"/sandboxes/{sandbox}/files")
    me.sees("This cannot be shown")
    page.add_init_script(
        """const real = fetch, pull = (stream) => stream.enqueue(new Uint8Array(1 << 20));
        window.fetch = async (url, how) =>
          url.endsWith("/ListDir") ? new Response(new ReadableStream({ pull })) : real(url, how);"""
    )
    page.reload()
    me.sees("too large to show")
    me.follow("Terminal")
    page.route("**/Start", lambda route: route.fulfill(status=429, json={"message": "not now"}))
    me.button("Open a shell").click()
    me.sees("Not now")

    # A failure is told even if its dialog has been closed.
    held = []
    page.route("**/restart", lambda route: held.append(route))
    me.button("Restart").click()
    with page.expect_request("**/restart"):
        page.get_by_role("dialog").get_by_role("button", name="Restart").click()
    me.button("Close").click()
    held[0].fulfill(status=500, json={"message": "it broke"})
    me.sees("It broke")


def test_two_thousand_sandboxes_and_a_thousand_steps(world, new_daemon, browse, expect):
    """No test's host runs so many guests, so the daemon is given copies of a saved one's record."""
    Api(daemon := new_daemon(start=False, templates=TEMPLATES), start=False)
    Whole(world, daemon)
    sandbox = daemon.create("--history", "--label", "note=" + 200 * "n")
    sandbox.exec("true")
    daemon.ctl("pause", "--disk", sandbox)
    file = daemon.state_dir / "engine/state.db"
    with stopped(daemon), contextlib.closing(sqlite3.connect(file)) as db, db:
        ((text, data),) = db.execute("SELECT record, data FROM sandboxes")
        record = json.loads(text)
        (step,) = record.pop("steps")
        steps = [step | {"step": n, "command": f"make {n} " + 500 * "x"} for n in range(1, 1003)]
        del steps[1:3]
        db.execute("UPDATE sandboxes SET record = ?", [json.dumps(record | {"steps": steps})])
        for n in range(1, 2000):
            copy = record | {"name": f"box{n}", "created": record["created"] + n}
            db.execute(
                "INSERT INTO sandboxes VALUES (?, ?, ?)", (f"{n:012}", json.dumps(copy), data)
            )

    (me := browse()).sign_in(daemon)
    page = me.page
    me.open("/sandboxes?page=999")
    me.button("Previous").click()
    me.button("Next").click()
    me.sees(re.compile("1,976.2,000 of 2,000"))
    expect(page.locator("tbody tr")).to_have_count(25)
    me.look("many")
    page.get_by_role("searchbox").fill("box1999")
    expect(page.locator("tbody tr")).to_have_count(1)
    me.open(f"/sandboxes/{sandbox}/history?step=7")
    expect(page.locator(".command")).to_contain_text("make 7 ")
    expect(page.locator(".timeline a")).to_have_count(50)
    expect(page.locator(".timeline [aria-current]")).to_be_in_viewport()
    me.sees("Steps 2 to 3 are no longer kept")
    me.look("steps")
    me.open(f"/sandboxes/{sandbox}/history?step=1")
    me.button("Undo to before this").click()
    expect(page.get_by_role("dialog")).to_contain_text("more may have been sent outside")


def test_a_builds_log_is_live(world, new_daemon, browse, expect, tmp_path):
    images = image_dir(tmp_path, small=small_layer())
    daemon = new_daemon(start=False, templates=TEMPLATES, image_dir=images)
    building_api(world, daemon, images=["small"], build={"disk": "1G"})
    (root := browse()).sign_in(daemon)
    root.follow("Templates")
    root.sees("No builds yet")
    steps = f"FROM localhost/small\nRUN echo '{HOSTILE}' $((6*7)); sleep 15\n"
    folder = context(tmp_path / "context", steps)
    client = daemon.spawn("--client", "agents", "build", "-t", "shop", folder)
    root.page.get_by_role("link", name="shop").wait_for(timeout=1000 * PATIENCE)
    root.look("templates")
    root.follow("shop")
    expect(root.page.get_by_role("log")).to_contain_text(f"{HOSTILE} 42", timeout=1000 * PATIENCE)
    expect(root.page.locator(".head .state")).to_have_text("building")
    root.look("build")
    assert client.wait(PATIENCE) == 0
    expect(root.page.locator(".head .state")).to_have_text("ready")
