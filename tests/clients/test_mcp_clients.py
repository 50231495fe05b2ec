"""The official SDKs, the conformance suite and the example agents."""

import json
import os
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import jsonschema
import pytest
from conftest import ROOT

HERE = Path(__file__).parent
DRIVERS = {
    "python-1": [os.environ.get("PYTHON_WITH_MCP_1", str(ROOT / ".venv-mcp1/bin/python")), "drive_python_1.py"],
    "python-2": [sys.executable, "drive_python_2.py"],
    "typescript-1": ["node", "drive_typescript.js", "1"],
    "typescript-2": ["node", "drive_typescript.js", "2"],
}


def build_tool_arguments(server, agent, site_url):
    """Returns, by tool name, arguments with which the tool succeeds and returns a non-empty result."""
    other = server.register_agent()
    path = f"/agents/{agent['agent_id']}"
    finding = {"title": "XSS", "severity": "high", "cwe_id": "CWE-79", "cvss_score": 6.1, "control_id": ["soc2:CC6.1"]}
    finding_id = server.call_tool(agent, "create_finding", **finding)["id"]
    server.call_tool(other, "update_finding", finding_id=finding_id, severity="low", note="Only in a test page.")
    ticket = {"title": "Fix", "priority": "low", "finding_id": finding_id, "due_at": "2031-01-01T00:00:00Z"}
    evidence = {"control_id": ["soc2:CC6.1"], "title": "Review", "proposed_status": "implemented"}

    def send_call(caller, target):
        sent_call = server.call_tool(
            caller, "call_agent", target_agent_id=target["agent_id"], method="m", params={"a": 1.5}
        )
        return {"request_id": sent_call["request_id"]}

    sent_call = send_call(agent, other)
    received_call = send_call(other, agent)
    server.call_tool(other, "receive_calls")
    server.call_tool(other, "complete_call", **sent_call, result={"found": [1, None]})
    server.send_as_admin("PUT", path, approval_required=["grc.list_tickets"])
    approval_id = server.call_tool(agent, "list_tickets")["approval_id"]
    server.send_as_admin("POST", f"/approvals/{approval_id}/approve")
    server.send_as_admin("PUT", path, approval_required=["grc.create_ticket"])
    arguments = {
        "discover_agents": {"capabilities": ["grc.trigger_scan"]},
        "list_frameworks": {},
        "get_compliance_score": {},
        "list_controls": {"framework_id": "fedramp-moderate"},
        "submit_evidence": evidence,
        "list_evidence": {},
        "review_evidence": {
            "evidence_id": server.call_tool(other, "submit_evidence", **evidence)["id"],
            "decision": "accept",
        },
        "create_finding": finding,
        "list_findings": {"limit": 1},
        "summarize_findings": {"group_by": "severity"},
        "get_finding": {"finding_id": finding_id},
        "update_finding": {"finding_id": finding_id, "status": "resolved"},
        "update_findings": {"finding_ids": [finding_id], "assignee": "platform"},
        "create_ticket": ticket,
        "list_tickets": {},
        "update_ticket": {"ticket_id": server.call_tool(other, "create_ticket", **ticket)["id"], "note": "Begun."},
        "trigger_scan": {"target": site_url},
        "get_scan": {"scan_id": server.call_tool(agent, "trigger_scan", target=site_url)["scan_id"]},
        "call_agent": {"target_agent_id": other["agent_id"], "method": "m"},
        "get_call": sent_call,
        "rate_call": {**sent_call, "useful": True},
        "receive_calls": {},
        "complete_call": {**received_call, "result": {"done": True}},
        "get_approval": {"approval_id": approval_id},
    }
    return {f"grc_{name}": fields for name, fields in arguments.items()}


@pytest.mark.parametrize("needs_approval", [False, True])
@pytest.mark.parametrize("driver", DRIVERS)
def test_an_official_sdk_lists_and_calls_every_tool(server, site_url, driver, needs_approval):
    agent = server.register_agent()
    arguments = build_tool_arguments(server, agent, site_url)
    if not needs_approval:
        server.send_as_admin("PUT", f"/agents/{agent['agent_id']}", approval_required=[])
    command = [*DRIVERS[driver], f"{server.url}/api/v1/mcp", agent["api_key"]]
    pairs = json.loads(subprocess.check_output(command, input=json.dumps(arguments), text=True, cwd=HERE))
    assert sorted(tool["name"] for tool, _ in pairs) == sorted(arguments)
    for tool, result in pairs:
        assert not result["isError"], (tool["name"], result)
        jsonschema.validate(arguments[tool["name"]], tool["inputSchema"])
        jsonschema.validate(
            result["structuredContent"], tool["outputSchema"], format_checker=jsonschema.FormatChecker()
        )
        is_pending = result["structuredContent"].get("status") == "pending_approval"
        assert is_pending == (needs_approval and tool["name"] == "grc_create_ticket")


def test_the_conformance_suite_passes(server, start_http_server, tmp_path):
    key = server.register_agent()["api_key"]

    def proxy_with_api_key(request, body):
        with closing(HTTPConnection(server.url.removeprefix("http://"))) as connection:
            connection.request(request.command, request.path, body, {**request.headers, "X-API-Key": key})
            response = connection.getresponse()
            return response.status, {"content-type": response.getheader("content-type", "text/plain")}, response.read()

    suite = [
        HERE / "node_modules/.bin/conformance",
        "server",
        "--url",
        f"{start_http_server(proxy_with_api_key)}/api/v1/mcp",
    ]
    subprocess.run(
        [*suite, "--suite", "all", "--expected-failures", HERE / "conformance.yaml"], cwd=tmp_path, check=True
    )


def test_the_example_finder_delegates_a_finding_to_the_fixer(server, site_url):
    finder = server.register_agent(
        ["grc.trigger_scan", "grc.list_findings", "grc.discover_agents", "grc.call_agent"], "finder"
    )
    fixer = server.register_agent(["grc.list_findings", "grc.create_ticket", "remediation"], "fixer")

    def start_example(script, agent, *arguments):
        environment = {**os.environ, "COUNTERSIGN_URL": server.url, "COUNTERSIGN_KEY": agent["api_key"]}
        return subprocess.Popen(
            [sys.executable, ROOT / "examples" / script, *arguments], env=environment, stdout=subprocess.PIPE, text=True
        )

    fixer_process = start_example("fixer.py", fixer)
    finder_process = start_example("finder.py", finder, site_url)
    try:
        output = finder_process.communicate(timeout=60)[0]
    finally:
        finder_process.kill()
        fixer_process.kill()
    [ticket] = server.send_as_admin("GET", "/tickets")["tickets"]
    [call] = server.send_as_admin("GET", "/calls")["calls"]
    assert ticket["id"] in output and ticket["finding_id"] and ticket["created_by"]["id"] == fixer["agent_id"]
    assert (call["status"], call["useful"]) == ("completed", True)
