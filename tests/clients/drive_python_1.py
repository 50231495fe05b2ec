"""Lists the tools with the Python SDK 1.x, and calls each with the arguments on standard input."""

import asyncio
import json
import sys

import httpx
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client


async def main(url, key, arguments_by_tool):
    http_client = httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=35)
    async with (
        streamable_http_client(url, http_client=http_client) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        tools = (await session.list_tools()).tools
        results = [await session.call_tool(tool.name, arguments_by_tool[tool.name]) for tool in tools]
    print(json.dumps([[part.model_dump(mode="json", by_alias=True) for part in pair] for pair in zip(tools, results)]))


asyncio.run(main(sys.argv[1], sys.argv[2], json.load(sys.stdin)))
