"""Scans a URL, and delegates the most severe finding to the most trusted agent that has the label `remediation`."""

import asyncio
import sys

from countersign_client import call_tool, connect

SEVERITIES = ["critical", "high", "medium", "low", "info"]


async def main(target: str) -> str:
    async with connect() as client:
        try:
            scan = await call_tool(client, "trigger_scan", target=target)
        except RuntimeError as error:
            return f"The scan was rejected: {error}"
        while scan["status"] == "running":
            await asyncio.sleep(2)
            scan = await call_tool(client, "get_scan", scan_id=scan["scan_id"])
        if scan["status"] == "failed":
            return f"The scan failed: {scan['error']}"
        findings = (await call_tool(client, "list_findings", source=scan["source"], status="open"))["findings"]
        fixers = (await call_tool(client, "discover_agents", capabilities=["remediation"], min_trust_score=0.6))[
            "agents"
        ]
        if not findings or not fixers:
            return f"Nothing to delegate: {len(findings)} findings, {len(fixers)} fixers."

        worst_finding = min(findings, key=lambda finding: SEVERITIES.index(finding["severity"]))
        request = await call_tool(
            client,
            "call_agent",
            target_agent_id=fixers[0]["id"],
            method="plan_fix",
            params={"finding_id": worst_finding["id"]},
        )
        while request["status"] in ("queued", "claimed"):
            await asyncio.sleep(1)
            request = await call_tool(client, "get_call", request_id=request["request_id"])
        if request["status"] != "completed":
            return f"The call ended with status {request['status']}: {request['error']}"
        await call_tool(client, "rate_call", request_id=request["request_id"], useful=True)
        return f"{fixers[0]['name']} opened ticket {request['result']['ticket_id']} for: {worst_finding['title']}"


if __name__ == "__main__":
    print(asyncio.run(main(sys.argv[1])))
