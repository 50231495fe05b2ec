"""A server on the official Python SDK 1.x, which prints its port. It counts each session's calls."""

import socket
import sys
from collections import Counter

import uvicorn
from mcp.server.fastmcp import Context, FastMCP, Image

server = FastMCP("upstream", stateless_http=sys.argv[1] == "stateless", log_level="ERROR")
call_counts = Counter()


def count_calls(context: Context) -> int:
    session_id = context.request_context.request.headers.get("mcp-session-id")
    call_counts[session_id] += bool(session_id)
    return call_counts[session_id]


for name in ["count_first", "count_second"]:
    server.add_tool(count_calls, name)


@server.tool()
def draw(color: str) -> Image:
    return Image(data=color.encode(), format="png")


@server.tool()
def fail() -> str:
    raise ValueError("Zażółć 🔑")


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
