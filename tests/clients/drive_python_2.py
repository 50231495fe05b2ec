"""Lists the tools with the Python SDK 2.x, and calls each with the arguments on standard input."""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(url, key, arguments_by_tool, expected_revision):
    http_client = httpx2.AsyncClient(headers={"X-API-Key": key, "Authorization": f"Bearer {key}"}, timeout=35)
    async with Client(streamable_http_client(url, http_client=http_client)) as client:
        assert expected_revision in (None, client.protocol_version)
        tools = (await client.list_tools()).tools
        results = [await client.call_tool(tool.name, arguments_by_tool[tool.name]) for tool in tools]
    print(json.dumps([[part.model_dump(mode="json", by_alias=True) for part in pair] for pair in zip(tools, results)]))


asyncio.run(
    main(sys.argv[1], sys.argv[2], json.load(sys.stdin), "2026-07-28" if sys.argv[1].endswith("/api/v1/mcp") else None)
)
