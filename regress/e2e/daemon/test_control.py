"""Bad requests on the control socket cost their sender alone."""

import contextlib
import json
import os
import random
import socket

import pytest

import wire
from harness import DEADLINE, MIB, wait_for
from ptrace import traced
from wire import attr, message

LIST = message(wire.CTL_LIST)

MALFORMED = {
    "unknown-type": message(999),
    "answer-as-request": message(wire.CTL_OK),
    "absurd-length": wire.HEADER.pack(0xFFFFFFFF, wire.CTL_LIST, 0, 0),
    "over-the-limit": wire.HEADER.pack(2 * MIB, wire.CTL_CREATE, 0, 0),
    "unknown-flags": message(wire.CTL_LIST, flags=0x80),
    "missing-descriptor": message(wire.CTL_LIST, flags=wire.HAS_FD),
    "cut-attribute": message(wire.CTL_CREATE, attr(wire.A_NAME, "name")[:-2]),
    "unterminated-string": message(wire.CTL_CREATE, attr(wire.A_NAME, b"name")),
    "nul-in-string": message(wire.CTL_CREATE, attr(wire.A_NAME, "na\0me")),
    "short-number": message(wire.CTL_CREATE, attr(wire.A_TTL, b"\1")),
    "no-sandbox": message(wire.CTL_SHOW),
    "bad-name": message(wire.CTL_CREATE, attr(wire.A_NAME, "../\x1b[2J")),
    "label-without-key": message(wire.CTL_CREATE, attr(wire.A_LABEL, "=v")),
    "label-not-utf8": message(wire.CTL_CREATE, attr(wire.A_LABEL, b"k=\xff\0")),
    "env-without-value": message(wire.CTL_CREATE, attr(wire.A_ENV, "KEY")),
    "endless-ttl": message(wire.CTL_CREATE, attr(wire.A_TTL, 2**64 - 1)),
    "http": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
}


def connect(daemon):
    client = socket.socket(socket.AF_UNIX)
    client.connect(str(daemon.socket))
    client.settimeout(DEADLINE)
    return client


def assert_refused(client):
    with contextlib.suppress(ConnectionError):
        assert wire.receive(client)[0] == wire.CTL_ERROR


def test_request_may_arrive_a_byte_at_a_time(daemon, sandbox):
    with connect(daemon) as client:
        for byte in message(wire.CTL_SHOW, attr(wire.A_SANDBOX, sandbox.id)):
            client.sendall(bytes([byte]))
        kind, body = wire.receive(client)
    assert kind == wire.CTL_OK and json.loads(body)["id"] == sandbox.id


@pytest.mark.parametrize("case", MALFORMED)
def test_malformed_request_is_refused(daemon, case):
    with connect(daemon) as client:
        client.sendall(MALFORMED[case])
        assert_refused(client)
    assert daemon.json("list") == []


def test_operation_without_its_arguments_is_refused(daemon, sandbox):
    named = attr(wire.A_SANDBOX, sandbox.id)
    for request in (
        message(wire.CTL_EXEC, named),
        message(wire.CTL_KILL, named),
        message(wire.CTL_CONNECT, named, attr(wire.A_PORT, 65536)),
    ):
        with connect(daemon) as client:
            client.sendall(request)
            assert_refused(client)
    assert sandbox.works()


@pytest.mark.parametrize("flags, count", [(0, 1), (wire.HAS_FD, 1), (wire.HAS_FD, 5)])
def test_descriptors_are_not_kept(daemon, flags, count):
    reader, writer = os.pipe()
    with connect(daemon) as client, open(reader, "rb") as pipe:
        socket.send_fds(client, [message(wire.CTL_LIST, flags=flags)], [writer] * count)
        os.close(writer)
        assert_refused(client)
        assert pipe.read() == b""


def test_random_requests(daemon, sandbox):
    generator = random.Random(2)
    values = {
        wire.STRING: lambda: generator.choice(["", "a", "a=b", "%s%n", "/", "x" * 5000]),
        wire.NUMBER: lambda: generator.choice([0, 1, 2**31, 2**32, 2**63, 2**64 - 1]),
    }
    # Not those that would create or end a sandbox, signal in it, or reload.
    kinds = [2, 3, 8, 9, 11, 32, 33, 34, 36, 37, 38, 39]
    for _ in range(300):
        attrs = [attr(wire.A_SANDBOX, sandbox.id)]
        for family in generator.choices(list(values), k=generator.randrange(3)):
            attrs.append(attr(family + generator.randrange(1, 28), values[family]()))
        with connect(daemon) as client, contextlib.suppress(ConnectionError):
            client.sendall(message(generator.choice(kinds), *attrs))
            assert wire.receive(client)[0] in (wire.CTL_OK, wire.CTL_ERROR, wire.CTL_STREAM)
    assert sandbox.works()


def test_silent_and_deaf_clients_hold_up_nobody(daemon, sandbox):
    control = daemon.process("control")
    descriptors, memory = len(control.descriptors()), control.peak_memory()
    with contextlib.ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(connect(daemon)).sendall(LIST[:5])
        deaf = stack.enter_context(connect(daemon))
        deaf.settimeout(1)
        with contextlib.suppress(TimeoutError, ConnectionError):
            deaf.sendall(LIST * 500_000)
        assert sandbox.works()
    assert control.peak_memory() - memory < 32 * MIB
    wait_for(lambda: len(control.descriptors()) <= descriptors, "the connections to close")


def test_client_that_leaves_before_its_answer(daemon):
    with connect(daemon) as client:
        client.sendall(message(wire.CTL_CREATE, attr(wire.A_TIED, 1)))
    assert daemon.ctl("run", "--", "echo", "fine").stdout == "fine\n"
    wait_for(lambda: daemon.json("list") == [], "the tied sandbox to go")


def answers_to_a_crowd(daemon, request, count):
    """Each sends it while the engine is behind, which then finds them all at once."""
    crowd = []
    with contextlib.ExitStack() as stack:
        with traced(daemon.process("engine")):
            for _ in range(count):
                crowd.append(stack.enter_context(connect(daemon)))
                crowd[-1].sendall(request)
            with connect(daemon) as last:
                last.sendall(MALFORMED["no-sandbox"])
                assert_refused(last)
        return {wire.receive(client) for client in crowd}


def test_crowd_of_large_requests_is_turned_away(daemon):
    words = [attr(wire.A_ARG, "x" * 100_000)] * 10
    request = message(wire.CTL_EXEC, attr(wire.A_SANDBOX, "absent"), *words)
    errors = dict(wire.parse_error(body) for _, body in answers_to_a_crowd(daemon, request, 80))
    assert errors.keys() == {wire.ERROR_NO_SANDBOX, wire.ERROR_UNAVAILABLE}
    assert errors[wire.ERROR_NO_SANDBOX].startswith("no such sandbox")
    assert "too busy" in errors[wire.ERROR_UNAVAILABLE]


def test_crowd_that_asks_for_large_answers_gets_them(daemon):
    quotes = '"' * 1024
    sandbox = daemon.create(*(word for n in range(64) for word in ("--label", f"{n}={quotes}")))
    for kind, text in answers_to_a_crowd(daemon, LIST, 600):
        assert kind == wire.CTL_OK and json.loads(text)[0]["id"] == sandbox.id
