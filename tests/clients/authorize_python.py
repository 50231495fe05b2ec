"""Connects the Python SDK with only a URL. Prints the authorization URL, and then the number of frameworks."""

import asyncio
import sys

import httpx2
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client


async def print_url(url):
    print(url, flush=True)


async def main(url):
    http_client = httpx2.AsyncClient(auth=BrowserAuth("Python SDK", open_url=print_url))
    async with Client(streamable_http_client(url, http_client=http_client)) as client:
        print((await client.call_tool("grc_list_frameworks", {})).structured_content["total"])


asyncio.run(main(sys.argv[1]))
