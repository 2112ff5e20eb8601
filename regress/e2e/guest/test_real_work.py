"""Building a project, and moving more data than anyone may buffer."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DEADLINE, GIB, MIB, run
from procfs import Process

pytestmark = pytest.mark.once

PROJECT = {
    "Makefile": "out/answer: main.c lib/times.c\n\tmkdir -p out\n\t$(CC) -o $@ $^\n",
    "main.c": "#include <stdio.h>\nint times(int, int);\n"
    'int main(void) { printf("%d\\n", times(6, 7)); }\n',
    "lib/times.c": "int times(int a, int b) { return a * b; }\n",
}


def test_c_project_is_copied_in_built_and_copied_out(daemon, work_sandbox, tmp_path):
    for name, text in PROJECT.items():
        path = tmp_path / "project" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    daemon.ctl("cp", tmp_path / "project", f"{work_sandbox}:/project")
    work_sandbox.exec("make", flags=["-w", "/project"])
    daemon.ctl("cp", f"{work_sandbox}:/project/out/answer", tmp_path)

    result = tmp_path / "answer"
    digest = hashlib.sha256(result.read_bytes()).hexdigest()
    assert work_sandbox.sh("sha256sum /project/out/answer").split()[0] == digest
    assert run([result]).stdout == "42\n"


@pytest.mark.parametrize(
    "size", [pytest.param(64 * MIB, id="64M"), pytest.param(GIB, id="1G", marks=pytest.mark.slow)]
)
def test_stream_arrives_exact_in_flat_memory(daemon, sandbox, size):
    client = sandbox.spawn("exec cat", flags=["-i"])
    itself = Process(client.pid, "spacectl")
    watched = [
        Process(daemon.parent.pid, "parent"),
        *map(daemon.process, ["control", "engine", "audit", "netd", "vmmd"]),
        sandbox.process("monitor"),
        itself,
        *(Process(pid, "spacectl's child") for pid in itself.children()),
    ]
    before = {process: process.peak_memory() for process in watched}
    sent, received = hashlib.sha256(), hashlib.sha256()

    def feed():
        generator = random.Random(size)
        for _ in range(size // MIB):
            sent.update(block := generator.randbytes(MIB))
            client.stdin.write(block)
        client.stdin.flush()

    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(feed)
        try:
            for _ in range(size // MIB):
                received.update(client.stdout.read(MIB))
        except BaseException:
            client.kill()
            raise
        feeding.result()
    growth = {process.role: process.peak_memory() - before[process] for process in watched}
    assert client.communicate(timeout=DEADLINE) == (b"", b"") and client.returncode == 0
    assert received.digest() == sent.digest()
    assert max(growth.values()) < 16 * MIB, growth


def test_output_waits_for_a_slow_reader(sandbox):
    client = sandbox.spawn(f"head -c {48 * MIB} /dev/zero; touch /finished")
    sandbox.sh("sleep 3; test ! -e /finished")
    assert client.stdout.read() == bytes(48 * MIB)


@pytest.mark.parametrize(
    "template, size",
    [
        pytest.param("default", 320 * MIB, id="320M-in-256M"),
        pytest.param("work", 2 * GIB, id="2G-in-512M", marks=pytest.mark.slow),
    ],
)
def test_file_larger_than_the_guests_memory(daemon, template, size):
    sandbox = daemon.create("--template", template)
    assert sandbox.show()["memory"] < size
    script = f"""set -e
        head -c {MIB} /dev/urandom >/head
        cp /head /root/big
        dd if=/dev/zero of=/root/big bs=1M seek=1 count={size // MIB - 2} status=none
        cat /head >>/root/big
        sync; echo 3 >/proc/sys/vm/drop_caches
        cmp -n {MIB} /head /root/big
        tail -c {MIB} /root/big | cmp /head
        stat -c '%s %b' /root/big"""
    length, blocks = map(int, sandbox.sh(script, timeout=10 * DEADLINE).split())
    assert length == size and blocks * 512 >= size
