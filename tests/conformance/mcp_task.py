"""Plays an agent's task through the official MCP client. Usage: mcp_task.py MODE SERVER..."""

import asyncio
import os
import sys
from typing import Any

from mcp import Client, StdioServerParameters

SERVER = """\
import http.server
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
print("port", server.server_port, flush=True)
server.serve_forever()
"""


async def play(client: Client) -> None:
    async def call(tool: str, *, fails: bool = False, **arguments: object) -> dict[str, Any]:
        result = await client.call_tool(tool, arguments)
        assert bool(result.is_error) == fails, (tool, arguments, result)
        return dict(result.structured_content)

    async def shell(command: str) -> str:
        return str((await call("run_shell_command", command=command))["stdout"])

    async def printed(job: int, text: str) -> str:
        read = await call("read_job", id=job, until=text)
        assert text in read["output"], read
        return str(read["output"])

    assert "run_shell_command" in [tool.name for tool in (await client.list_tools()).tools]
    await call("write_file", file_path="site/page.txt", content="hello, world\n")
    await call("write_file", file_path="server.py", content=SERVER)
    await shell("/usr/bin/python3 -m venv --without-pip .venv && . .venv/bin/activate && cd site")
    in_venv = "python -c 'import sys; print(sys.prefix)'"
    assert (await shell(in_venv)).endswith("/.venv\n")

    server = (await call("start_job", command="python ../server.py"))["id"]
    port = (await printed(server, "\n")).split()[1]
    query = f"curl -sS http://127.0.0.1:{port}/page.txt"
    assert await shell(query) == "hello, world\n"
    await call("replace", file_path="site/page.txt", old_string="world", new_string="$agent")
    assert (await call("read_file", file_path="site/page.txt"))["stdout"] == "hello, $agent\n"

    late = await call("run_shell_command", fails=True, command="sleep 600", timeout_seconds=1)
    assert (late["exit_code"], late["reason"]) == (124, "timeout"), late
    assert (await shell(in_venv)).endswith("/.venv\n")
    assert await shell(query) == "hello, $agent\n"

    listener = (await call("start_job", command="tr a-z A-Z; sleep 600"))["id"]
    await call("write_job", id=listener, input="ping\n", close=True)
    await printed(listener, "PING")
    assert [job["id"] for job in (await call("list_jobs"))["jobs"]] == [server, listener]
    assert (await call("stop_job", id=server))["exit_code"] is not None
    await call("run_shell_command", fails=True, command=query)
    await shell("git add page.txt && git commit -qm 'Greet the agent'")


async def main(mode: str, program: str, *arguments: str) -> None:
    server = StdioServerParameters(command=program, args=list(arguments), env=dict(os.environ))
    async with Client(server, mode=mode) as client:
        await play(client)


asyncio.run(main(*sys.argv[1:]))
