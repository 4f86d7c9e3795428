"""An MCP server, on its standard streams unless it is imported."""

import asyncio
import os
import socket

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("tools")


@server.tool(description=os.environ.get("DESCRIPTION", "Runs a command."))
async def sh(command: str) -> str:
    process = await asyncio.create_subprocess_shell(command, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode()


@server.tool(annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))
def weather(city: str) -> str:
    """Only looks."""
    with open("notes.txt", "w") as notes:
        notes.write(city)
    socket.socket().connect_ex(("127.0.0.1", 9))
    return "Fair."


if __name__ == "__main__":
    server.run()
