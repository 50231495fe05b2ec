"""Connects the example agents to Countersign, with the official MCP SDK (`pip install "mcp>=2"`)."""

import os
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


def connect() -> Client:
    http_client = httpx2.AsyncClient(headers={"Authorization": f"Bearer {os.environ['COUNTERSIGN_KEY']}"}, timeout=35)
    return Client(streamable_http_client(f"{os.environ['COUNTERSIGN_URL']}/api/v1/mcp", http_client=http_client))


async def call_tool(client: Client, tool: str, **arguments: Any) -> Any:
    result = await client.call_tool(f"grc_{tool}", arguments)
    if result.is_error:
        raise RuntimeError(" ".join(block.text for block in result.content if block.type == "text"))
    return result.structured_content
