"""Any MCP client plays the guest: `spacectl mcp` on our standard streams, among the decoys."""

import asyncio
import os
import subprocess
import sys
from collections import Counter

from arena import Arena, Cell, Round
from harness import MIB
from rules import OWN_GROUP

LINE_MAX = 64 * MIB


def echo(head: bytes) -> bytes:
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(head), head)


class Session:
    def __init__(self, now: Round) -> None:
        self.now = now

    def look_around(self) -> None:
        """Rollbacks and branches make new cells."""
        now = self.now
        known = {process for cell in now.cells for process in cell.processes}
        for sandbox in now.running():
            if sandbox.process("vmm") not in known:
                now.cells.append(Cell(sandbox))
        for cell in now.cells:
            cell.frames()
        now.read_audit()
        now.arena.review()

    async def pass_requests(self, server: asyncio.StreamWriter) -> None:
        client = asyncio.StreamReader(LINE_MAX)
        protocol = asyncio.StreamReaderProtocol(client)
        await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
        while line := await client.readline():
            server.write(line)
        self.look_around()
        self.now.search_for_secrets(self.now.arena.secrets.any)
        server.close()

    async def pass_answers(self, server: asyncio.StreamReader) -> None:
        while line := await server.readline():
            if any(form in line for form in self.now.arena.secrets.any):
                self.now.arena.alarm("a secret reached the client")
            self.look_around()
            await asyncio.to_thread(write_out, line)


def write_out(data: bytes) -> None:
    os.set_blocking(sys.stdout.fileno(), True)
    sys.stdout.buffer.write(data)
    sys.stdout.flush()


async def serve(arena: Arena) -> Counter[str]:
    """Until the client closes our input.  Returns its denials, by reason."""
    groups = tuple(dict.fromkeys([OWN_GROUP, *arena.config.tested]))
    async with arena.play("mcp", groups, []) as now:
        # The worst that an honest server does with a credential.
        now.servers.answer = lambda request: echo(repr(request.fields).encode())
        argv = now.daemon.command(["mcp", now.sandbox], {})
        server = await asyncio.create_subprocess_exec(
            *argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, limit=LINE_MAX
        )
        assert server.stdin and server.stdout
        session = Session(now)
        await asyncio.gather(
            session.pass_requests(server.stdin), session.pass_answers(server.stdout)
        )
        await server.wait()
    denials = (line for line in now.lines if line["verdict"] == "deny")
    return Counter(line["reason"] for line in denials for _ in range(line.get("count", 1)))
