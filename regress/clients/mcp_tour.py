"""usage: mcp_tour.py MODE SERVER...

Has the official MCP client call every tool of that server, and cancel one that shows progress.
"""

import asyncio
import sys
from typing import Any

from mcp import Client, StdioServerParameters


async def tour(client: Any) -> None:
    called = set()

    async def call(tool: str, fails: bool = False, **arguments: object) -> str:
        called.add(tool)
        result = await client.call_tool(tool, arguments)
        assert result.is_error == fails, result
        return str(result.content[0].text)

    await call("write_file", path="src/add.py", content="print(20 - 22)\n")
    await call("edit_file", path="src/add.py", old_text="-", new_text="+")
    assert await call("read_file", path="src/add.py") == "print(20 + 22)\n"
    snapshot = await call("snapshot")
    await call("run", command="rm /usr/bin/python3*")
    assert "[exit status 127]" in await call("run", fails=True, command="python3 src/add.py")
    await call("rollback", snapshot=snapshot)
    assert await call("run", command="python3 add.py", workdir="src") == "42\n"

    await call("run", command="rm -r src")
    assert (last := await call("history", count=1)).endswith(": rm -r src")
    assert "/src/add.py\n" in await call("diff", since=int(last.split(":")[0]))
    await call("undo")

    one, two = (await call("branch", count=2)).split()
    await call("run", command="rm -r src", sandbox=one)
    await call("read_file", fails=True, path="src/add.py", sandbox=one)
    for other in two, None:
        await call("read_file", path="src/add.py", sandbox=other)
    await call("restart", sandbox=two)
    await call("read_file", path="src/add.py", sandbox=two)
    await call("destroy", sandbox=one)
    await call("run", fails=True, command="true", sandbox=one)
    await call("keep", name="best", sandbox=two)
    assert await call("branches") == f"{two}: running, from the main sandbox, kept as best"
    await call("promote", sandbox=two)

    stubborn = "trap '' TERM INT HUP; sleep 9999 & echo $! >pid; wait"
    alive = asyncio.Event()

    async def note_progress(progress: float, total: float | None, message: str | None) -> None:
        alive.set()

    endless = asyncio.create_task(
        client.call_tool("run", {"command": stubborn}, progress_callback=note_progress)
    )
    await call("run", command="until [ -s pid ]; do sleep 0.1; done")
    await asyncio.wait_for(alive.wait(), 60)
    endless.cancel()
    await call("run", command="while kill -0 $(cat pid); do sleep 0.1; done", timeout=60)

    assert called == {tool.name for tool in (await client.list_tools()).tools}
    print(client.protocol_version)


async def main(mode: str, program: str, *words: str) -> None:
    server = StdioServerParameters(command=program, args=list(words))
    async with Client(server, mode=mode) as client:
        await tour(client)


asyncio.run(main(*sys.argv[1:]))
