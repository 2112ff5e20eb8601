"""E2B's Python SDKs as their users call them.  test_api_sdks.py runs these in each release.

A line of input names a case, and a line of output gives its outcome.
"""

import asyncio
import base64
import contextlib
import functools
import hashlib
import inspect
import io
import json
import os
import sys
import time
import traceback
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta

import e2b
from e2b import AsyncSandbox, FilesystemEventType, FileType, PtySize, Sandbox, SandboxQuery


class TooOldError(Exception):
    pass


def needs(owner, name, parameter=None):
    if not hasattr(owner, name):
        raise TooOldError(f"this release has no {name}")
    if parameter and parameter not in inspect.signature(getattr(owner, name)).parameters:
        raise TooOldError(f"this release's {name} has no {parameter}")


@contextlib.contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def until(probe):
    deadline = time.monotonic() + 120
    while not (found := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.now(UTC)).total_seconds()


def listed(**query):
    return [info.sandbox_id for info in Sandbox.list(SandboxQuery(**query)).next_items()]


@functools.cache
def shared():
    return Sandbox.create(timeout=3600, envs={"OF_SANDBOX": "one"})


def test_create_show_and_kill():
    sandbox = Sandbox.create(timeout=600, metadata={"task": "a b&c=d%é"})
    info = sandbox.get_info()
    assert (info.sandbox_id, info.template_id) == (sandbox.sandbox_id, "default")
    assert (info.state, info.cpu_count, info.memory_mb) == ("running", 1, 256)
    assert info.metadata == {"task": "a b&c=d%é"}
    assert info.end_at - info.started_at == timedelta(seconds=600)
    assert sandbox.is_running()
    assert listed(metadata=info.metadata) == [sandbox.sandbox_id]
    assert listed(metadata={"task": "a"}) == []

    sandbox.set_timeout(100)
    assert 50 < seconds_left(sandbox) <= 100
    Sandbox.connect(sandbox.sandbox_id, timeout=10)
    assert seconds_left(sandbox) > 10
    assert Sandbox.connect(sandbox.sandbox_id, timeout=900).commands.run("echo hi").stdout == "hi\n"
    assert seconds_left(sandbox) > 800

    endless = sandbox.commands.run("sleep 1000", background=True, timeout=0)
    assert sandbox.kill()
    with raises(getattr(e2b.exceptions, "SandboxNotRunningException", e2b.TimeoutException)):
        endless.wait()
    assert not sandbox.kill()
    assert not sandbox.is_running()
    with raises(e2b.NotFoundException):
        sandbox.get_info()
    with raises(e2b.SandboxException, "was not found"):
        sandbox.commands.run("true")


def test_list_in_pages_and_timeout():
    shared()
    sandbox = Sandbox.create()
    pages = Sandbox.list(limit=1)
    assert [info.sandbox_id for info in pages.next_items()] == [sandbox.sandbox_id]
    assert [info.sandbox_id for info in pages.next_items()] == [shared().sandbox_id]
    assert not pages.has_next

    running = sandbox.commands.run("sleep 1000", background=True)
    sandbox.set_timeout(1)
    with raises(e2b.SandboxException, "its ttl ran out"):
        running.wait()
    assert listed() == [shared().sandbox_id]


def test_refusals():
    with raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
    with raises(e2b.SandboxException, "not granted a template named absent"):
        Sandbox.create("absent")
    with raises(e2b.SandboxException, "would restrict nothing"):
        Sandbox.create(network={"allow_out": ["example.com"]})


def test_metrics():
    sample = shared().get_metrics()[-1]
    assert sample.cpu_count == 1 and 0 <= sample.cpu_used_pct <= 100
    assert 0 < sample.mem_used < sample.mem_total <= 256 << 20
    assert 0 < sample.disk_used < sample.disk_total
    assert shared().get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []


def test_pause_and_resume():
    with Sandbox.create() as sandbox:
        cat = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
        cat.disconnect()
        sandbox.pause()
        assert sandbox.get_info().state == "paused"
        assert listed(state=[e2b.SandboxState.PAUSED]) == [sandbox.sandbox_id]
        assert not sandbox.is_running()

        sandbox.connect(timeout=200)
        assert 100 < seconds_left(sandbox) <= 200
        again = sandbox.commands.connect(cat.pid)
        sandbox.commands.send_stdin(cat.pid, "still here\n")
        assert next(iter(again))[0] == "still here\n"


def test_pause_at_timeout_and_resume_on_use():
    with Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as sandbox:
        sandbox.files.write("kept", "through a pause")
        sandbox.set_timeout(1)
        until(lambda: sandbox.get_info().state == "paused")
        assert sandbox.files.read("kept") == "through a pause"
        assert sandbox.get_info().state == "running"


def test_snapshots():
    with Sandbox.create() as sandbox:
        sandbox.files.write("state", "saved")
        snapshot = sandbox.create_snapshot().snapshot_id
        sandbox.files.write("state", "later")
        assert [found.snapshot_id for found in sandbox.list_snapshots().next_items()] == [snapshot]
    with Sandbox.create(snapshot) as copy:
        assert copy.files.read("state") == "saved"
    assert Sandbox.delete_snapshot(snapshot)
    assert not Sandbox.delete_snapshot(snapshot)


def test_fork():
    needs(Sandbox, "fork")
    with Sandbox.create() as sandbox:
        sandbox.files.write("state", "common")
        first, second = sandbox.fork(count=2)
        with first, second:
            first.files.write("state", "first's")
            assert sandbox.files.read("state") == second.files.read("state") == "common"
            assert first.commands.run("echo -n $E2B_SANDBOX_ID").stdout == first.sandbox_id


def test_network():
    needs(Sandbox, "update_network")
    with Sandbox.create(allow_internet_access=False) as sandbox:
        assert sandbox.get_info().allow_internet_access is False
        sandbox.update_network({"allow_out": ["group:forge"]})
        assert sandbox.get_info().allow_internet_access is True
        with raises(e2b.SandboxException, "vault"):
            sandbox.update_network({"allow_out": ["group:vault"]})


API, OTHER = "api.example.test", "other.example.test"
NARROW = {
    "allow_out": [API],
    "deny_out": ["0.0.0.0/0"],
    "rules": {API: [{"transform": {"headers": {"X-Key": "caller-5f0c2a9e71d4b8"}}}]},
}


def egress_is_narrowed_and_opened():
    with Sandbox.create(network=NARROW) as sandbox:
        assert '"x-key": "****' in sandbox.commands.run(f"curl -sS https://{API}").stdout
        with raises(e2b.CommandExitException, "Could not resolve"):
            sandbox.commands.run(f"curl -sS https://{OTHER}")
        shown = sandbox.get_info().network
        assert (shown["allow_out"], [*shown["rules"]]) == ([API], [API])
        with raises(e2b.SandboxException, "egressProxy is not supported"):
            sandbox.update_network({"egress_proxy": {"address": "proxy.example.test:1080"}})
        sandbox.update_network({})
        sandbox.commands.run(f"curl -sS https://{OTHER}")
    with raises(Exception, "/secrets is not supported"):
        e2b.Secret.create("key", "a value")


def egress_is_narrowed_and_opened_asynchronously():
    async def work():
        async with await AsyncSandbox.create() as sandbox:
            await sandbox.update_network(NARROW)
            assert "****" in (await sandbox.commands.run(f"curl -sS https://{API}")).stdout
            with raises(e2b.CommandExitException, "Could not resolve"):
                await sandbox.commands.run(f"curl -sS https://{OTHER}")
            assert (await sandbox.get_info()).network["deny_out"] == ["0.0.0.0/0"]
            await sandbox.update_network({})
            await sandbox.commands.run(f"curl -sS https://{OTHER}")

    asyncio.run(work())


def test_commands():
    run, seen = shared().commands.run, []
    done = run("echo $OF_SANDBOX $OWN $E2B_SANDBOX; echo é >&2", envs={"OWN": "two"})
    assert (done.stdout, done.stderr, done.exit_code) == ("one two true\n", "é\n", 0)
    assert run("whoami; pwd; sudo whoami").stdout == "user\n/home/user\nroot\n"
    assert run("whoami; pwd", user="root", cwd="/tmp").stdout == "root\n/tmp\n"
    assert run("seq 200000", on_stdout=seen.append).stdout == "".join(seen)
    assert "".join(seen).split() == [str(n + 1) for n in range(200000)]
    with raises(e2b.CommandExitException, "code 3"):
        run("exit 3")
    with raises(e2b.InvalidArgumentException, "/absent"):
        run("true", cwd="/absent")
    with raises(e2b.AuthenticationException, "no user nemo"):
        run("true", user="nemo")


def test_timeout_kills_a_command():
    with raises(Exception):
        shared().commands.run("sleep 1001", timeout=1)
    until(lambda: not shared().commands.list())


def test_background_commands():
    commands = shared().commands
    cat = commands.run("cat", background=True, stdin=True, envs={"A": "b"}, cwd="/tmp")
    (info,) = commands.list()
    assert (info.pid, info.cmd, info.args) == (cat.pid, "/bin/bash", ["-l", "-c", "cat"])
    assert (info.envs, info.cwd) == ({"A": "b"}, "/tmp")
    second = commands.connect(cat.pid)
    commands.send_stdin(cat.pid, "hello\n")
    assert next(iter(second))[0] == "hello\n"
    assert commands.kill(cat.pid)
    with raises(e2b.CommandExitException, "code -1"):
        cat.wait()
    assert not commands.kill(cat.pid)


def test_kill_ends_all_that_a_command_started():
    commands = shared().commands
    script = "(setsid sleep 4001 >/dev/null 2>&1 &); sleep 4001 & echo started; wait"
    command = commands.run(script, background=True)
    assert next(iter(command))[0] == "started\n"
    assert command.kill()
    with raises(e2b.CommandExitException, "code -1"):
        command.wait()
    left = commands.run("cat /proc/[0-9]*/cmdline; true").stdout
    assert "4001" not in left, left


def test_path_reaches_the_login_shell():
    usual = shared().commands.run("echo $PATH").stdout
    with Sandbox.create(envs={"PATH": "/sandbox's bin:/usr/bin"}) as sandbox:
        run, screen = sandbox.commands.run, []
        assert run("echo $PATH").stdout == "/sandbox's bin:/usr/bin\n"
        assert run("echo $PATH", envs={"PATH": "/own:/bin"}, user="root").stdout == "/own:/bin\n"
        shell = sandbox.pty.create(PtySize(rows=24, cols=80), envs={"PATH": "/terminal:/bin"})
        sandbox.pty.send_stdin(shell.pid, b"echo $PATH; exit\n")
        shell.wait(on_pty=screen.append)
        assert b"/terminal:/bin\r\n" in b"".join(screen)
    assert "/usr/games" in usual, "without one, the profile's stands"


def test_lack_of_memory_is_named():
    try:
        shared().commands.run("tail /dev/zero")
    except e2b.CommandExitException as error:
        assert "out of memory" in str(error) and "out of memory" in error.error, error
    else:
        raise AssertionError("it was not killed")


def test_input_in_bulk():
    commands, data = shared().commands, os.urandom(3 << 20)
    needs(commands, "stream_input")
    digest = commands.run("md5sum", background=True, stdin=True)
    commands.send_stdin(digest.pid, data)
    commands.stream_input(digest.pid, [data[:100], b"", data[100:]])
    commands.close_stdin(digest.pid)
    assert digest.wait().stdout.split()[0] == hashlib.md5(data * 2).hexdigest()


def test_terminal():
    pty, screen = shared().pty, []
    shell = pty.create(PtySize(rows=24, cols=80))
    pty.resize(shell.pid, PtySize(rows=31, cols=99))
    pty.send_stdin(shell.pid, b"stty size; echo $TERM; exit\n")
    shell.wait(on_pty=screen.append)
    assert b"31 99\r\nxterm-256color\r\n" in b"".join(screen)
    assert pty.kill(pty.create(PtySize(rows=24, cols=80)).pid)


def test_read_and_write():
    files, data = shared().files, os.urandom(5 << 20)
    written = files.write("new/folder/é &.txt", "text")
    assert (written.name, written.path) == ("é &.txt", "/home/user/new/folder/é &.txt")
    assert files.read("~/new/folder/é &.txt") == "text"
    assert files.get_info("new").owner == files.get_info(written.path).owner == "user"
    files.write("/tmp/large", io.BytesIO(data), user="root")
    assert files.read("/tmp/large", format="bytes") == data
    assert b"".join(files.read("/tmp/large", format="stream")) == data
    assert files.get_info("/tmp/large").owner == "root"

    several = {"/tmp/several/empty": "", '/tmp/several/"quoted"': "\r\n--\r\n"}
    files.write_files([{"path": path, "data": text} for path, text in several.items()])
    assert {path: files.read(path) for path in several} == several
    with raises(e2b.NotFoundException):
        files.read("absent")
    with raises(e2b.InvalidArgumentException, "directory"):
        files.read("/tmp")


def test_compressed_upload_with_metadata():
    files = shared().files
    needs(files, "write", "metadata")
    data = bytes(20 << 20) + b"end"
    assert files.write("zeros", data, gzip=True, metadata={"Key": "v"}).metadata == {"key": "v"}
    assert files.read("zeros", format="bytes", gzip=True) == data
    assert files.get_info("zeros").metadata == {"key": "v"}
    assert not files.write("zeros", "").metadata


def test_folders():
    files = shared().files
    assert files.make_dir("/tmp/tree/a/b") and not files.make_dir("/tmp/tree/a/b")
    files.write("/tmp/tree/file", "12345")
    shared().commands.run("ln -s file /tmp/tree/link")
    assert [entry.name for entry in files.list("/tmp/tree")] == ["a", "file", "link"]
    assert [entry.name for entry in files.list("/tmp/tree", depth=2)] == ["a", "b", "file", "link"]
    info = files.get_info("/tmp/tree/file")
    assert (info.type, info.size, info.mode) == (FileType.FILE, 5, 0o644)
    assert (info.permissions, info.group) == ("-rw-r--r--", "user")
    assert abs(info.modified_time.replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(minutes=5)
    assert files.get_info("/tmp/tree/link").symlink_target == "/tmp/tree/file"
    assert files.rename("/tmp/tree/a", "/dev/shm/across").type == FileType.DIR
    assert files.rename("/dev/shm/across", "/tmp/tree/x/y").type == FileType.DIR
    assert files.exists("/tmp/tree/x/y/b") and not files.exists("/tmp/tree/a")
    files.remove("/tmp/tree")
    files.remove("/tmp/tree")
    with raises(e2b.NotFoundException):
        files.list("/tmp/tree")


def test_watch():
    files, events = shared().files, set()
    files.make_dir("watched/old")
    watcher = files.watch_dir("watched", recursive=True)
    shared().commands.run("cd watched; mkdir -p a/b; echo >a/b/c; echo >old/x; mv old/x y; rm y")
    kinds = FilesystemEventType
    wanted = {("a/b/c", kinds.CREATE), ("old/x", kinds.WRITE), ("old/x", kinds.RENAME)}
    wanted.add(("y", kinds.REMOVE))

    def all_seen():
        events.update((event.name, event.type) for event in watcher.get_new_events())
        return wanted <= events

    until(all_seen)
    assert watcher.get_new_events() == []
    watcher.stop()
    with raises(e2b.NotFoundException):
        files.watch_dir("absent")


def test_signed_urls():
    sandbox, kind = shared(), {"Content-Type": "application/octet-stream"}
    urllib.request.urlopen(urllib.request.Request(sandbox.upload_url("signed"), b"by URL", kind))
    url = sandbox.download_url("signed", use_signature_expiration=600)
    assert urllib.request.urlopen(url).read() == b"by URL"
    expired = sandbox.download_url("signed", use_signature_expiration=-10)
    try:
        urllib.request.urlopen(expired)
    except urllib.error.HTTPError as error:
        assert json.load(error) == {"code": 401, "message": "signature is already expired"}
    for bad in url.replace("=signed", "=other"), expired, urllib.request.Request(url, b"", kind):
        with raises(urllib.error.HTTPError, "401"):
            urllib.request.urlopen(bad)


def test_asyncio():
    async def use():
        sandbox, events = await AsyncSandbox.connect(shared().sandbox_id), asyncio.Queue()
        await sandbox.files.make_dir("streamed")
        watcher = await sandbox.files.watch_dir("streamed", events.put_nowait)
        done = await asyncio.gather(*(sandbox.commands.run(f"echo {n}") for n in range(5)))
        assert [int(result.stdout) for result in done] == list(range(5))
        await sandbox.files.write("streamed/file", "text")
        event = await events.get()
        assert (event.name, event.type) == ("file", FilesystemEventType.CREATE)
        await watcher.stop()

    asyncio.run(use())


def ports_by_get_host():
    def fetch(host, token):
        """Not every resolver knows the names beneath localhost."""
        headers = {"Host": host, "E2B-Traffic-Access-Token": token}
        request = urllib.request.Request(os.environ["E2B_API_URL"] + "/page", None, headers)
        try:
            return urllib.request.urlopen(request).read()
        except urllib.error.HTTPError as error:
            return error.code

    with Sandbox.create(network={"allow_public_traffic": False}) as sandbox:
        sandbox.files.write("page", "text")
        sandbox.commands.run("python3 -m http.server 8000", background=True, timeout=0)
        host = sandbox.get_host(8000)
        assert host.startswith(f"8000-{sandbox.sandbox_id}.localhost:")
        until(lambda: fetch(host, sandbox.traffic_access_token) == b"text")
        assert fetch(host, "") == 403
        again = asyncio.run(AsyncSandbox.connect(sandbox.sandbox_id))
        assert fetch(again.get_host(8000), again.traffic_access_token) == b"text"
    with raises(e2b.SandboxException, "not granted public ports"):
        Sandbox.create(network={"allow_public_traffic": True})


def interpreter(template=None, **options):
    import e2b_code_interpreter

    return e2b_code_interpreter.Sandbox.create(
        template, timeout=3600, request_timeout=300, **options
    )


def interpreter_keeps_state_and_interrupts():
    with interpreter(envs={"WHOSE": "sandbox's"}) as sandbox:
        run = sandbox.run_code
        first = run("import os, sys; x = 41; print('out'); print('err', file=sys.stderr)")
        assert ("".join(first.logs.stdout), "".join(first.logs.stderr)) == ("out\n", "err\n")
        second = run("x + 1")
        assert (second.text, first.execution_count, second.execution_count) == ("42", 1, 2)
        error = run("1 / 0").error
        assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
        assert "1 / 0" in error.traceback
        assert "".join(run("!pwd").logs.stdout).strip() == "/home/user"
        assert run("os.environ['WHOSE']", envs={"WHOSE": "cell's"}).text == "cell's"
        assert run("os.environ['WHOSE']").text == "sandbox's"

        with raises(e2b.TimeoutException):
            run("import time; x = 7; time.sleep(10000); x = 0", timeout=3)
        assert run("x").text == "7"
        sandbox.pause()
        with sandbox.connect(timeout=3600).fork()[0] as fork:
            assert fork.run_code("x + 1").text == "8"
            assert fork.run_code("os.environ['E2B_SANDBOX_ID']").text == fork.sandbox_id
        error = run("os._exit(1)").error
        assert error.name == "DeadKernelError" and "memory" not in error.value
        assert run("x").error.name == "NameError"
        assert "out of memory" in run("x = []\nwhile True: x.append(b'x' * (8 << 20))").error.value


def interpreter_gets_the_placeholder_of_a_later_group():
    with interpreter() as sandbox:
        code = "import os; os.environ.get('FORGE_TOKEN')"
        assert sandbox.run_code(code).text is None
        sandbox.update_network({"allow_out": ["group:forge"]})
        placeholder = sandbox.commands.run("printenv FORGE_TOKEN").stdout.strip()
        assert sandbox.run_code(code).text == placeholder


def interpreter_draws_a_chart():
    with interpreter() as sandbox:
        code = "import matplotlib.pyplot as plt; plt.plot([1, 4, 9]); plt.show()"
        execution = sandbox.run_code(code)
        assert execution.results, execution
        (line,) = execution.results
        assert base64.b64decode(line.png).startswith(b"\x89PNG\r\n\x1a\n")
        assert line.chart.type == "line"
        assert line.chart.elements[0].points == [(0, 1), (1, 4), (2, 9)]
        code = "plt.bar(['a', 'b'], [2, 3]); plt.title('T'); plt.ylabel('Mass (kg)'); plt.show()"
        bars = sandbox.run_code(code).results[0].chart
        assert (bars.type, bars.title, bars.y_unit) == ("bar", "T", "kg")
        assert [(bar.label, bar.value) for bar in bars.elements] == [("a", 2), ("b", 3)]
        (image,) = sandbox.run_code("plt.imshow([[1]]); plt.show()").results
        assert image.png and image.chart.type == "unknown"


def interpreter_gives_json_and_data():
    with interpreter() as sandbox:

        def result(code):
            execution = sandbox.run_code(code)
            assert execution.results and not execution.logs.stderr, execution
            return execution.results[0]

        sandbox.run_code("import numpy as np, pandas as pd")
        code = "{'a': np.arange(2), 1: (np.float32(.5), float('nan'), np.bool_(True))}"
        assert result(code).json == {"a": [0, 1], "1": [0.5, None, True]}
        long = result("list(range(3000))")
        assert long.json == json.loads(long.text) == list(range(3000))
        for code in "[object()]", "x = []; x.append(x); x", "'a string'":
            assert result(code).formats() == ["text"]
        assert result("from IPython.display import JSON; JSON({'b': 1})").json == {"b": 1}
        frame = result(
            "pd.DataFrame({'n': [1.5, None], 'at': pd.to_datetime(['2024-01-02', None])}, [7, 8])"
        )
        assert frame.data == {"n": [1.5, None], "at": ["2024-01-02T00:00:00", None]}
        assert "<table" in frame.html and not frame.extra


ODD = 'it\'s "é" \\ $(x)\t!\nend'
SHOW = {
    "bash": 'printf %s "${WHOSE-unset}|${OWN-unset}|$PWD"',
    "js": "console.log([process.env.WHOSE, process.env.OWN ?? 'unset', process.cwd()].join('|'))",
}


def interpreter_runs_bash_and_javascript():
    with interpreter(envs={"WHOSE": "sandbox's"}) as sandbox:

        def output(code, **options):
            execution = sandbox.run_code(code, timeout=300, **options)
            assert execution.error is None, execution
            return "".join(execution.logs.stdout).strip()

        contexts = {name: sandbox.create_code_context("/srv/a b", name) for name in SHOW}
        for name, context in contexts.items():
            shown = output(SHOW[name], context=context, envs={"WHOSE": "cell's", "OWN": ODD})
            assert shown == f"cell's|{ODD}|/srv/a b"
            assert output(SHOW[name], context=context) == "sandbox's|unset|/srv/a b"
        bash = functools.partial(sandbox.run_code, context=contexts["bash"])
        js = functools.partial(sandbox.run_code, context=contexts["js"])

        assert bash("x=41; (exit 3)").error.value == "3"
        assert js("let x = 41; throw new TypeError('no')").error.name == "TypeError"
        for run, endless in (bash, "sleep 10000"), (js, "for (;;);"):
            with raises(e2b.TimeoutException):
                run(endless, timeout=5)
        assert bash("echo $((x + 1))").logs.stdout == ["42\n"]
        assert js("await Promise.resolve(x + require('path').sep.length)").text == "42"
        with raises(e2b.TimeoutException):
            js("await new Promise((done) => setTimeout(done, 1e7))", timeout=5)
        assert js("6 * 7", timeout=300).text == "42"
        with raises(e2b.SandboxException, "cannot name a variable"):
            bash(":", envs={"A; id": "1"})
        assert output("const n: number = 42; console.log(n)", language="ts") == "42"


def interpreter_serves_the_async_sdk():
    import e2b_code_interpreter

    async def use():
        creating = e2b_code_interpreter.AsyncSandbox.create(timeout=3600, request_timeout=300)
        async with await creating as sandbox:
            context = await sandbox.create_code_context(language="bash", cwd="/tmp")
            frame, shell = await asyncio.gather(
                sandbox.run_code("import pandas; pandas.DataFrame({'a': [1]})"),
                sandbox.run_code("echo $A $PWD", context=context, envs={"A": "b"}),
            )
            assert (frame.results[0].data, shell.logs.stdout) == ({"a": [1]}, ["b /tmp\n"])
            await sandbox.remove_code_context(context)
            assert len(await sandbox.list_code_contexts()) == 1

    asyncio.run(use())


def interpreter_has_contexts():
    with interpreter() as sandbox:
        sandbox.run_code("x = 'default'")
        context = sandbox.create_code_context(cwd="/tmp")
        assert context.id in [found.id for found in sandbox.list_code_contexts()]
        assert sandbox.run_code("x", context=context).error.name == "NameError"
        assert sandbox.run_code("import os; os.getcwd()", context=context).text == "/tmp"
        sandbox.restart_code_context(context)
        assert sandbox.run_code("os", context=context).error.name == "NameError"
        sandbox.remove_code_context(context)
        with raises(e2b.NotFoundException):
            sandbox.run_code("1", context=context)
        with raises(e2b.SandboxException, "no kernel for r"):
            sandbox.run_code("1", language="r")
        assert sandbox.run_code("x").text == "default"


def interpreter_of_a_template_is_seeded_afresh():
    code = "import random, numpy; print(random.random(), numpy.random.rand())"
    with interpreter() as one, interpreter() as other:
        drawn = ["".join(s.run_code(code).logs.stdout).split() for s in (one, other)]
        assert len({*drawn[0], *drawn[1]}) == 4


def interpreter_starts_on_demand_or_says_why_not():
    with interpreter("unprepared") as sandbox:
        # These calls carry only the token for ports, which must start no kernel.
        sandbox.restart_code_context(sandbox.create_code_context(request_timeout=300))
        assert sandbox.commands.run("pgrep -fc '[i]pykernel' || :").stdout == "0\n"
        assert sandbox.run_code("6 * 7").text == "42"
    with interpreter("base") as sandbox, raises(e2b.SandboxException, "python3-ipykernel"):
        sandbox.run_code("1")


def storage_of_volumes():
    needs(e2b, "Volume")
    volume = e2b.Volume.create("7-days_data")
    try:
        assert [(v.volume_id, v.name) for v in e2b.Volume.list()] == [
            (volume.volume_id, "7-days_data")
        ]
        with raises(e2b.VolumeException, "400: volume 7-days_data exists"):
            e2b.Volume.create("7-days_data")
        assert volume.list("/") == [] and not volume.exists("/a")

        large = os.urandom(3 << 20)
        made = volume.make_dir("/a/b", uid=7, gid=8, mode=0o750, force=True)
        assert (made.name, made.path, made.type.value) == ("b", "/a/b", "directory")
        assert (made.uid, made.gid, made.mode) == (7, 8, 0o750)
        written = volume.write_file("a/b/é f", io.BytesIO(large), mode=0o600)
        assert (written.path, written.size, written.mode) == ("/a/b/é f", len(large), 0o600)
        assert abs(written.mtime - datetime.now(UTC)) < timedelta(minutes=1)
        assert volume.read_file("/a/b/é f", format="bytes") == large
        assert b"".join(volume.read_file("/a/b/é f", format="stream")) == large
        volume.write_file("/note", "one")
        with raises(e2b.VolumeException, "409"):
            volume.write_file("/note", "two")
        volume.write_file("/note", "", force=True)
        assert volume.read_file("/note") == ""
        volume.write_file("/note", "from outside", force=True)
        changed = volume.update_metadata("/a", uid=3, mode=0o711)
        assert (changed.uid, changed.gid, changed.mode) == (3, 8, 0o711)
        assert [e.path for e in volume.list("/")] == ["/a", "/note"]
        assert [e.path for e in volume.list("/a", depth=2)] == ["/a/b", "/a/b/é f"]
        volume.remove("/a")
        for call in volume.read_file, volume.get_info, volume.list, volume.remove:
            with raises(e2b.NotFoundException):
                call("/a")

        # While a sandbox has it, both see the same files.
        with Sandbox.create(volume_mounts={"/data": volume}) as sandbox:
            assert sandbox.get_info().volume_mounts == [{"name": volume.name, "path": "/data"}]
            script = "cat /data/note; echo -n inside >/data/note; ln -s note /data/link"
            assert sandbox.commands.run(script).stdout == "from outside"
            assert volume.read_file("/note") == "inside"
            volume.write_file("/live", "meanwhile")
            assert sandbox.files.read("/data/live") == "meanwhile"
            with raises(e2b.VolumeException, "409"):
                e2b.Volume.destroy(volume.volume_id)
        again = e2b.Volume.connect(volume.volume_id)
        assert again.read_file("/link") == "inside" and again.read_file("/live") == "meanwhile"
        link = again.get_info("/link")
        assert (link.type.value, link.target) == ("symlink", "note")
    finally:
        assert e2b.Volume.destroy(volume.volume_id)
    assert not e2b.Volume.destroy(volume.volume_id)
    with raises(e2b.NotFoundException):
        e2b.Volume.get_info(volume.volume_id)
    with raises(e2b.SandboxException, "400: no such volume"):
        Sandbox.create(volume_mounts={"/data": "7-days_data"})


def storage_of_volumes_with_asyncio():
    needs(e2b, "AsyncVolume")

    async def use():
        volume = await e2b.AsyncVolume.create("parallel")
        try:
            assert [v.name for v in await e2b.AsyncVolume.list()] == ["parallel"]
            await volume.make_dir("/many")
            names = [f"/many/{n:02}" for n in range(12)]
            await asyncio.gather(*(volume.write_file(name, name * 1000) for name in names))
            assert [entry.path for entry in await volume.list("/many")] == names
            assert (await volume.update_metadata(names[0], gid=5)).gid == 5
            await volume.remove(names.pop())
            assert not await volume.exists("/many/11")
            async with await AsyncSandbox.create(volume_mounts={"/v": "parallel"}) as sandbox:
                ran = await sandbox.commands.run("cat /v/many/*")
                assert ran.stdout == "".join(name * 1000 for name in names)
            again = await e2b.AsyncVolume.connect(volume.volume_id)
            assert await again.read_file(names[3]) == names[3] * 1000
        finally:
            assert await e2b.AsyncVolume.destroy(volume.volume_id)

    asyncio.run(use())


MARK = "echo kept >~/file; touch /dev/shm/memory"
MARKS = "cat ~/file; ls /dev/shm"


def storage_without_memory():
    needs(Sandbox, "pause", "mode")
    with Sandbox.create() as sandbox:
        sandbox.commands.run(MARK)
        taken = sandbox.create_snapshot(mode="filesystem").snapshot_id
        assert sandbox.commands.run(MARKS).stdout == "kept\nmemory\n"
        with Sandbox.create(taken) as copy:
            assert copy.commands.run(MARKS).stdout == "kept\n"
        Sandbox.delete_snapshot(taken)
        sandbox.commands.run("echo later >~/file")
        assert sandbox.pause(mode="filesystem") and sandbox.get_info().state == "paused"
        assert sandbox.connect().commands.run(MARKS).stdout == "later\n"


def storage_sizes_and_a_timeout_without_memory_with_asyncio():
    needs(AsyncSandbox, "create", "memory_mb")

    async def use():
        lifecycle = {"on_timeout": {"action": "pause", "mode": "filesystem"}}
        async with await AsyncSandbox.create(
            cpu_count=1, memory_mb=192, lifecycle=lifecycle
        ) as sandbox:
            assert (await sandbox.get_info()).memory_mb == 192
            assert 128 << 20 < (await sandbox.get_metrics())[-1].mem_total < 192 << 20
            await sandbox.commands.run(MARK)
            await sandbox.set_timeout(0)
            until(lambda: Sandbox.get_info(sandbox.sandbox_id).state == "paused")
            await sandbox.connect()
            assert (await sandbox.commands.run(MARKS)).stdout == "kept\n"
            assert await sandbox.pause(mode="filesystem")

    asyncio.run(use())
    with raises(e2b.SandboxException, "max.memory"):
        Sandbox.create(memory_mb=4096)


def storage_of_metrics():
    with Sandbox.create() as sandbox:
        began = datetime.now(UTC)
        sandbox.commands.run("timeout 12 sh -c 'while :; do :; done'; true")
        sandbox.beta_pause()
        samples = sandbox.get_metrics()
        times = [sample.timestamp for sample in samples]
        assert len(samples) >= 2 and times == sorted(times) and began < times[0]
        assert samples[1].cpu_used_pct > 50
        assert sandbox.get_metrics(start=times[1]) == samples[1:]
        assert sandbox.get_metrics(end=times[0]) == samples[:1]


def storage_of_logs():
    """The SDK has no method for them, only a generated call."""
    needs(e2b, "Volume")
    from e2b.api.client.api.sandboxes import get_sandboxes_sandbox_id_logs as old_logs
    from e2b.api.client.api.sandboxes import get_v_2_sandboxes_sandbox_id_logs as logs
    from e2b.api.client_sync import get_api_client

    with Sandbox.create() as sandbox:
        sandbox.commands.run("echo needle")
    client = get_api_client(e2b.ConnectionConfig())
    (entry,) = logs.sync(sandbox.sandbox_id, client=client, search="needle").logs
    assert entry.level.value == "info" and entry.fields["event"] == "exec"
    old = old_logs.sync(sandbox.sandbox_id, client=client)
    assert old.logs[0].line == old.log_entries[0].message == "create"


def serve_cases(cases):
    for line in sys.stdin:
        try:
            cases[line.strip()]()
            outcome = ["passed", ""]
        except TooOldError as reason:
            outcome = ["skipped", str(reason)]
        except Exception:
            outcome = ["failed", traceback.format_exc()]
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    serve_cases(globals())
