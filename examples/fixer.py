"""Polls for calls, and opens a ticket for the finding in each."""

import asyncio
from typing import Any

from countersign_client import call_tool, connect
from mcp import Client


async def plan_fix(client: Client, request: dict[str, Any]) -> dict[str, str]:
    if request["method"] != "plan_fix":
        raise RuntimeError(f"unsupported method {request['method']!r}; expected 'plan_fix'")
    finding = await call_tool(client, "get_finding", finding_id=request["params"].get("finding_id"))
    ticket = await call_tool(
        client,
        "create_ticket",
        title=f"Fix: {finding['title']}"[:500],
        priority="low" if finding["severity"] == "info" else finding["severity"],
        finding_id=finding["id"],
        # A call is redelivered if its lease expires, and must not open a second ticket.
        idempotency_key=request["request_id"],
    )
    return {"ticket_id": ticket["id"]}


async def main() -> None:
    async with connect() as client:
        while True:
            for request in (await call_tool(client, "receive_calls"))["calls"]:
                try:
                    completion: dict[str, Any] = {"result": await plan_fix(client, request)}
                except RuntimeError as error:
                    completion = {"error": str(error)}
                await call_tool(client, "complete_call", request_id=request["request_id"], **completion)
            await asyncio.sleep(1)


if __name__ == "__main__":
    asyncio.run(main())
