"""An MCP server whose one tool returns a picture, and counts its calls in the file `looks`."""

from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Image

server = MCPServer("camera")


@server.tool()
def look() -> Image:
    """Take a picture."""
    with Path("looks").open("a") as file:
        file.write("x")
    return Image(data=b"picture", format="png")


server.run()
