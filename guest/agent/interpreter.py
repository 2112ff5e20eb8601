#!/usr/bin/env python3
"""The API's code interpreter: Jupyter kernels behind a socket, as the guest's root.

The agent starts it at the first request, with --serve.  A template's setup may run it to
have a kernel ready in every sandbox, with arguments to be run there as a first cell.
It speaks the messages of common/proto/agent.h.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import importlib
import importlib.util
import json
import os
import queue
import re
import select
import shutil
import socket
import socketserver
import struct
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

FOLDER = "/run/spaced-agent"
HEADER, ATTRIBUTE = struct.Struct("<IHHI"), struct.Struct("<II")
AGENT_OK, AGENT_ERROR, AGENT_STDOUT, AGENT_DATA_MAX = 64, 65, 67, 128 << 10
A_ENV, A_PATH, A_TEXT, A_METHOD, A_ERRNO = 0x10002, 0x10006, 0x10009, 0x10010, 0x2000F

BODY_MAX, CONTEXTS_MAX, PATH_MAX = 16 << 20, 1000, 4096
POLL_SECONDS, KEEPALIVE_SECONDS, INTERRUPT_SECONDS, START_SECONDS = 1, 5, 10, 600
OWN_KERNEL = "spaced-"
JAVASCRIPTS = "javascript", "typescript"
ALIASES = {"js": "javascript", "ts": "typescript"}
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}
QUOTED = re.compile(r"""(['"]).*\1""", re.DOTALL)  # E2B gives a string's text without them
COLOURS = re.compile(r"\x1b\[[0-9;]*m")

# A kernel from a template's snapshot would draw the same numbers in every sandbox.
RESEED = """\
import sys
for name in "random", "numpy.random":
    if name in sys.modules:
        sys.modules[name].seed()
"""
# Scripts in Node's manner expect require(), which Deno gives only to their files.
REQUIRE = """\
void (globalThis.require ??=
    process.getBuiltinModule("node:module").createRequire(process.cwd() + "/"))
"""
# Each of these puts back what the last cell's own variables replaced, which it keeps out of the
# user's way, and then sets the sandbox's new ones and this cell's.
JAVASCRIPT_VARIABLES = """\
((sandbox, cell, env = globalThis.process.env, replaced = Symbol.for("spaced.replaced")) => {
    for (const [key, old] of globalThis[replaced] ?? [])
        old === undefined ? delete env[key] : (env[key] = old)
    Object.assign(env, sandbox)
    globalThis[replaced] = Object.keys(cell).map((key) => [key, env[key]])
    Object.assign(env, cell)
})"""
PYTHON_VARIABLES = """\
import os
for key, old in vars(os).pop("_spaced_replaced", {}).items():
    os.environ.pop(key, None) if old is None else os.environ.update({key: old})
os.environ.update(sandbox)
os._spaced_replaced = {key: os.environ.get(key) for key in cell}
os.environ.update(cell)
"""

Json = dict[str, Any]


class RefusalError(Exception):
    def __init__(self, number: int, text: str) -> None:
        super().__init__(text)
        self.number = number


def jupyter(module: str) -> Any:
    try:
        return importlib.import_module(f"jupyter_client.{module}")
    except ImportError:
        sys.exit("this image has no Jupyter kernel; build one with python3-ipykernel")


def oom_kills() -> int:
    """How many processes of our cgroup, which the kernels share, were killed for memory."""
    with contextlib.suppress(OSError), open("/proc/self/cgroup") as own:
        path = own.read().rpartition("::")[2].strip()
        with open(f"/sys/fs/cgroup{path}/memory.events") as events:
            return int(dict(line.split() for line in events)["oom_kill"])
    return 0


def in_python(code: str, **names: Json) -> str:
    return f"exec({code!r}, {names!r})"


def python_variables(sandbox: Json, cell: Json) -> str:
    return in_python(PYTHON_VARIABLES, sandbox=sandbox, cell=cell)


def javascript_variables(sandbox: Json, cell: Json) -> str:
    return f"{JAVASCRIPT_VARIABLES}({json.dumps(sandbox)}, {json.dumps(cell)})"


def bash_variables(sandbox: Json, cell: Json) -> str:
    """One line of plain ASCII, since it is typed at a terminal."""

    def exports(variables: Json) -> str:
        pairs = (os.fsencode(f"{key}={value}") for key, value in variables.items())
        escaped = ("".join(f"\\x{byte:02x}" for byte in pair) for pair in pairs)
        return "".join(f"export $'{pair}'; " for pair in escaped)

    names = " ".join(cell)
    undo = f'"unset {names}; $(declare -p {names} 2>/dev/null)"' if cell else ""
    return f'eval "${{__spaced_undo-}}"; {exports(sandbox)}__spaced_undo={undo}; {exports(cell)}:'


VARIABLE_SETTERS: dict[str, Callable[[Json, Json], str]] = {
    "python": python_variables,
    "bash": bash_variables,
    "javascript": javascript_variables,
    "typescript": javascript_variables,
}


def check_variables(cell: Json, language: str) -> None:
    if cell and language not in VARIABLE_SETTERS:
        known = ", ".join(VARIABLE_SETTERS)
        raise RefusalError(errno.ENOSYS, f"env_vars is supported only for: {known}")
    name = r"[A-Za-z_][A-Za-z0-9_]*" if language == "bash" else r"[^=\0]+"
    for key, value in cell.items():
        if not isinstance(value, str) or "\0" in value:
            raise RefusalError(errno.EINVAL, "env_vars must be strings, without NUL")
        if not re.fullmatch(name, key):
            raise RefusalError(errno.EINVAL, f"{key!r} cannot name a variable in {language}")


def kernel_specs() -> Any:
    """Jupyter's list of kernels, with ours for those whose packages register none."""
    ours: dict[str, Json] = {}
    if importlib.util.find_spec("bash_kernel"):
        ours["bash"] = {"argv": [sys.executable, "-Im", "bash_kernel", "-f", "{connection_file}"]}
    if deno := shutil.which("deno"):
        argv = [deno, "jupyter", "--kernel", "--conn", "{connection_file}"]
        env = {"NO_COLOR": "1", "DENO_NO_UPDATE_CHECK": "1", "DENO_TLS_CA_STORE": "system"}
        ours["javascript"] = ours["typescript"] = {
            "argv": argv,
            "env": env,
            "interrupt_mode": "message",
        }
    for language, spec in ours.items():
        if not os.path.exists(folder := f"{FOLDER}/kernels/{OWN_KERNEL}{language}"):
            os.makedirs(folder)
            with open(f"{folder}/kernel.json", "w") as file:
                json.dump({"language": language, "display_name": language, **spec}, file)
    specs = jupyter("kernelspec").KernelSpecManager()
    specs.kernel_dirs.append(f"{FOLDER}/kernels")
    return specs


def kernel_for(language: str) -> str:
    """One that the image has registered comes before ours."""
    specs = kernel_specs().get_all_specs()
    names = sorted(specs, key=lambda name: not name.startswith(OWN_KERNEL))
    languages = {specs[name]["spec"]["language"].lower(): name for name in names}
    if language not in languages:
        known = ", ".join(sorted(languages)) or "none"
        raise RefusalError(
            errno.EINVAL, f"this image has no kernel for {language}; it has: {known}"
        )
    return str(languages[language])


def translate(kind: str, content: Json) -> Json | None:
    """A kernel's message as the SDKs' event."""
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind == "error":
        trace = COLOURS.sub("", "\n".join(content["traceback"]))
        name, value = content["ename"], content["evalue"]
        return {"type": "error", "name": name, "value": value, "traceback": trace}
    if kind not in ("execute_result", "display_data"):
        return None
    event: Json = {"type": "result", "is_main_result": kind == "execute_result"}
    for mime, value in content["data"].items():
        if mime in ("image/png", "image/jpeg", "application/pdf"):
            event[FORMATS[mime]] = value.strip()
        elif mime == "text/plain" and QUOTED.fullmatch(value):
            event["text"] = value[1:-1]
        elif mime in FORMATS:
            event[FORMATS[mime]] = value
        else:
            event.setdefault("extra", {})[mime] = value
    return event


class Context:
    """A kernel.  Whoever uses it holds the lock.

    Only a cell starts it.  The token for ports can make and restart a context, and must not run
    the modules that a kernel would import from its folder.
    """

    def __init__(self, language: str, cwd: str) -> None:
        self.id, self.language, self.cwd = str(uuid.uuid4()), language, cwd
        self.lock = threading.Lock()
        self.kernel = kernel_for(language)
        self.removed = False
        self.manager: Any = None

    def start(self, variables: Json) -> None:
        os.makedirs(self.cwd, exist_ok=True)
        # Kernels from elsewhere may only know TCP.
        place = {"transport": "ipc", "ip": f"{FOLDER}/kernel.{uuid.uuid4().hex}"}
        manager = jupyter("manager").KernelManager(
            kernel_name=self.kernel,
            kernel_spec_manager=kernel_specs(),
            **(place if self.language in ("python", "bash") else {}),
        )
        manager.start_kernel(cwd=self.cwd, env={**os.environ, **variables})
        self.manager, self.client = manager, manager.client()
        self.client.start_channels(stdin=False, hb=False, control=False)
        self.await_kernel()
        self.variables: tuple[Json, Json] = (variables, {})
        self.from_template = False
        if self.language == "python":
            with open(f"{FOLDER}/formatters.py") as file:
                self.quietly(in_python(file.read()))
        elif self.language in JAVASCRIPTS:
            self.quietly(REQUIRE)

    def await_kernel(self) -> None:
        """wait_for_ready() alone asks each second, and a slow kernel then answers them all."""
        self.client.kernel_info()
        deadline = time.monotonic() + START_SECONDS
        while self.manager.is_alive() and time.monotonic() < deadline:
            with contextlib.suppress(queue.Empty):
                self.client.get_shell_msg(timeout=POLL_SECONDS)
                break
        self.client.wait_for_ready(max(deadline - time.monotonic(), POLL_SECONDS))

    def stop(self) -> None:
        if self.manager is not None:
            self.client.stop_channels()
            self.manager.shutdown_kernel(now=True)
        self.manager = None

    def kill(self) -> None:
        with contextlib.suppress(RuntimeError, AttributeError):
            self.manager.signal_kernel(9)

    def describe(self) -> Json:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def quietly(self, code: str) -> None:
        self.client.execute(code, silent=True, store_history=False, stop_on_error=False)

    def prepare(self, sandbox: Json, cell: Json) -> None:
        if self.manager is None or not self.manager.is_alive():
            self.stop()
            self.start(sandbox)
        if self.language not in VARIABLE_SETTERS:
            return
        if self.from_template:
            self.quietly(in_python(RESEED))
        if cell or (sandbox, cell) != self.variables:
            changed = {k: v for k, v in sandbox.items() if self.variables[0].get(k) != v}
            self.quietly(VARIABLE_SETTERS[self.language](changed, cell))
        self.from_template, self.variables = False, (sandbox, cell)

    def run(self, code: str, counted: bool = True) -> Iterator[Json | None]:
        """A cell's events, and None whenever it has been silent for a moment."""
        earlier_kills = oom_kills()
        cell = self.client.execute(
            code, store_history=counted, allow_stdin=False, stop_on_error=False
        )
        while True:
            try:
                message = self.client.get_iopub_msg(timeout=POLL_SECONDS)
            except queue.Empty:
                if self.manager.is_alive():
                    yield None
                    continue
                text = "the kernel ended, and its state with it"
                if oom_kills() > earlier_kills:
                    text = f"out of memory: {text}"
                yield {"type": "error", "name": "DeadKernelError", "value": text, "traceback": ""}
                return
            if message["parent_header"].get("msg_id") != cell:
                continue
            if message["content"].get("execution_state") == "idle":
                break
            yield translate(message["msg_type"], message["content"])
        with contextlib.suppress(queue.Empty):
            while True:
                self.client.get_shell_msg(timeout=0)


contexts: dict[str, Context] = {}
defaults: dict[str, Context] = {}
table_lock = threading.Lock()


def new_context(language: str, cwd: str | None) -> Context:
    home = "/home/user" if os.path.isdir("/home/user") else os.getcwd()
    context = Context(language, os.path.join(home, cwd) if cwd else home)
    contexts[context.id] = context
    return context


def default_context(language: str) -> Context:
    with table_lock:
        if language not in defaults or defaults[language].removed:
            defaults[language] = new_context(language, None)
        return defaults[language]


def find_context(name: str) -> Context:
    if name not in contexts:
        raise RefusalError(errno.ENOENT, f"context {name} not found")
    return contexts[name]


def check_fields(body: Any, **kinds: type) -> Json:
    if not isinstance(body, dict):
        raise RefusalError(errno.EINVAL, "the body must be a JSON object")
    given = {key: value for key, value in body.items() if value is not None}
    for key, value in given.items():
        if key not in kinds:
            raise RefusalError(errno.ENOSYS, f"{key} is not supported by spaced")
        if not isinstance(value, kinds[key]):
            raise RefusalError(errno.EINVAL, f"{key} is of the wrong type")
    return given


def language_of(body: Json) -> str:
    language = body.get("language", "python").lower()
    return str(ALIASES.get(language, language))


class Request(socketserver.StreamRequestHandler):
    def receive(self) -> bytes:
        return self.rfile.read(HEADER.unpack(self.rfile.read(HEADER.size))[0])

    def send(self, kind: int, body: bytes = b"") -> None:
        """A client that has left is noticed by has_left()."""
        with contextlib.suppress(OSError):
            self.request.sendall(HEADER.pack(len(body), kind, 0, 0) + body)

    def emit(self, value: object) -> None:
        line = json.dumps(value).encode() + b"\n"
        for start in range(0, len(line), AGENT_DATA_MAX):
            self.send(AGENT_STDOUT, line[start : start + AGENT_DATA_MAX])
        self.spoke = time.monotonic()

    def has_left(self) -> bool:
        return bool(select.select([self.request], [], [], 0)[0])

    def read_request(self) -> tuple[str, list[str], Any]:
        opening, values, body = self.receive(), {}, bytearray()
        self.variables: Json = {}
        while opening:
            key, size = ATTRIBUTE.unpack_from(opening)
            values[key] = os.fsdecode(opening[ATTRIBUTE.size : ATTRIBUTE.size + size - 1])
            opening = opening[ATTRIBUTE.size + size :]
            if key == A_ENV:
                name, _, self.variables[name] = values[key].partition("=")
        while piece := self.receive():
            body += piece
            if len(body) > BODY_MAX:
                raise RefusalError(errno.EFBIG, "the request is over 16 MiB")
        try:
            return values[A_METHOD], values[A_PATH].split("/")[1:], json.loads(body or b"{}")
        except ValueError as error:
            raise RefusalError(errno.EINVAL, f"the body is not JSON: {error}") from None

    def execute(self, body: Json) -> None:
        cell = body.get("env_vars", {})
        if "code" not in body or ("context_id" in body and "language" in body):
            raise RefusalError(errno.EINVAL, "give code, with a context_id or a language at most")
        if "context_id" in body:
            context = find_context(body["context_id"])
        else:
            context = default_context(language_of(body))
        check_variables(cell, context.language)
        with context.lock:
            find_context(context.id)
            if not self.has_left():
                context.prepare(self.variables, cell)
                self.follow(context, body["code"])

    def follow(self, context: Context, code: str) -> None:
        """To hang up is to interrupt the cell, once it has begun.

        Deno cannot interrupt a cell that awaits, which would hold its context for good.
        """
        begun, interrupted = False, 0.0
        self.spoke = time.monotonic()
        for event in context.run(code):
            if event is not None:
                self.emit(event)
            elif time.monotonic() - self.spoke > KEEPALIVE_SECONDS:
                self.emit({"type": "keepalive"})
            if begun and not interrupted and self.has_left():
                context.manager.interrupt_kernel()
                interrupted = time.monotonic()
            is_overdue = interrupted and time.monotonic() - interrupted > INTERRUPT_SECONDS
            if is_overdue and context.language in JAVASCRIPTS:
                context.kill()
            begun |= event is not None
        self.emit({"type": "end_of_execution"})

    def end_kernel(self, context: Context, restart: bool) -> None:
        # A cell that is running holds the lock until its kernel dies.
        context.kill()
        with context.lock:
            find_context(context.id).stop()
            if not restart:
                context.removed = True
                del contexts[context.id]

    def route(self, method: str, path: list[str], body: Any) -> None:
        if path == ["execute"]:
            self.execute(check_fields(body, code=str, context_id=str, language=str, env_vars=dict))
        elif len(path) > 1:
            self.end_kernel(find_context(path[1]), restart=method == "POST")
        elif method == "POST":
            body = check_fields(body, language=str, cwd=str)
            if len(contexts) >= CONTEXTS_MAX:
                raise RefusalError(errno.EINVAL, f"there are {CONTEXTS_MAX} contexts; remove one")
            if len(cwd := body.get("cwd", "")) > PATH_MAX or "\0" in cwd:
                raise RefusalError(errno.EINVAL, "cwd is not a path")
            with table_lock:
                context = new_context(language_of(body), cwd)
            self.emit(context.describe())
        else:
            self.emit([context.describe() for context in list(contexts.values())])

    def handle(self) -> None:
        try:
            self.route(*self.read_request())
            self.send(AGENT_OK)
        except Exception as error:
            number = error.number if isinstance(error, RefusalError) else errno.EIO
            text = str(error).encode(errors="replace").replace(b"\0", b"")[:2048] + b"\0"
            body = ATTRIBUTE.pack(A_ERRNO, 8) + struct.pack("<Q", number)
            self.send(AGENT_ERROR, body + ATTRIBUTE.pack(A_TEXT, len(text)) + text)
        # To close with input unread would reset the connection under our answer.
        with contextlib.suppress(OSError):
            self.request.shutdown(socket.SHUT_WR)
            while self.request.recv(AGENT_DATA_MAX):
                pass


def warm_up(code: str) -> None:
    context = default_context("python")
    context.start({})
    context.from_template = True
    for event in context.run(code, counted=False):
        if event is not None and event["type"] == "error":
            sys.exit(f"{event['name']}: {event['value']}")


def main() -> None:
    """Exits once there is a server that listens."""
    jupyter("manager")
    address = f"{FOLDER}/interpreter.sock"
    starting = os.open(FOLDER, os.O_RDONLY)
    fcntl.flock(starting, fcntl.LOCK_EX)
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(address) == 0:
            return
    ready, announce = os.pipe()
    if os.fork() != 0:
        os.close(announce)
        sys.exit(0 if os.read(ready, 1) else 1)

    os.setsid()
    errors, null = os.dup(2), os.open(os.devnull, os.O_RDWR)
    for fd in range(3):
        os.dup2(null, fd)
    try:
        if sys.argv[1:] == ["--serve"]:
            default_context("python")
        else:
            warm_up("\n".join(sys.argv[1:]))
    except BaseException as error:
        os.write(errors, f"{error}\n".encode())
        raise
    with contextlib.suppress(FileNotFoundError):
        os.unlink(address)
    socketserver.ThreadingUnixStreamServer.request_queue_size = 128
    server = socketserver.ThreadingUnixStreamServer(address, Request)
    os.write(announce, b"!")
    for fd in errors, starting, ready, announce:
        os.close(fd)
    while True:
        server.handle_request()


if __name__ == "__main__":
    main()
