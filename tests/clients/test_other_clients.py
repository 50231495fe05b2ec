"""The example audit verifier, the Standard Webhooks library and Schemathesis."""

import queue
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import ROOT, run_server
from standardwebhooks import Webhook, WebhookVerificationError


def test_a_webhook_verifies_with_the_official_library(server, start_http_server):
    received = queue.Queue()
    url = start_http_server(lambda request, body: (received.put((dict(request.headers), body)), (204, {}, b""))[1])
    [webhook] = server.send_as_admin("PUT", "/settings", webhooks=[{"url": url}])["webhooks"]
    finding = server.call_tool(server.register_agent(), "create_finding", title="t", severity="critical")
    headers, body = received.get(timeout=10)
    assert Webhook(webhook["secret"]).verify(body, headers)["data"]["subject_ids"] == [finding["id"]]
    with pytest.raises(WebhookVerificationError):
        Webhook(webhook["secret"]).verify(body.replace(b"critical", b"cosmetic"), headers)


def test_the_example_verifier_accepts_only_an_intact_export(server, tmp_path):
    agent = server.register_agent()

    def create_checkpoint(call_count, seq):
        for _ in range(call_count):
            server.call_tool(agent, "create_finding", title='é\u2028"', severity="low")
        while server.send_as_admin("GET", "/audit/checkpoint")["seq"] < seq:
            time.sleep(0.05)
        return server.run_command("audit", "checkpoint")

    def run_verifier(lines, *checkpoints):
        files = [tmp_path / name for name in ("export", "key", "checkpoint")]
        for file, text in zip(files, ["\n".join(lines), server.run_command("audit", "key"), *checkpoints]):
            file.write_text(text, encoding="utf-8")
        command = [sys.executable, ROOT / "examples/verify_audit.py", *files[: 2 + len(checkpoints)]]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        assert (process.returncode == 0) == process.stdout.startswith("Whole")
        return (process.stdout + process.stderr).strip()

    early_checkpoint = create_checkpoint(2, 3)
    # An export's time range has a resolution of one second.
    time.sleep(1)
    split_time = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time()))
    late_checkpoint = create_checkpoint(2, 5)
    lines = server.run_command("audit", "export").split("\n")
    assert run_verifier(lines, early_checkpoint) == run_verifier(lines, late_checkpoint) == "Whole: records 1 to 5"
    assert (
        run_verifier(server.run_command("audit", "export", "--from", split_time).split("\n"), early_checkpoint)
        == "Whole: records 4 to 5"
    )
    assert run_verifier([lines[0], lines[1].replace("low", "info"), *lines[2:]]).startswith("Bad at record 2")
    assert run_verifier([*lines[:2], *lines[3:]]).startswith("Bad at record 3")
    with_text = server.run_command("audit", "export", "--with-text")
    assert run_verifier(with_text.split("\n")) == "Whole: records 1 to 5"
    assert "the text at" in run_verifier(with_text.replace("é", "e").split("\n"))
    assert "the payload" in run_verifier(with_text.replace('\\"low', '\\"bad').split("\n"))
    assert run_verifier(lines[:-1]).startswith("Bad at record 6")
    assert "given checkpoint" in run_verifier([*lines[:3], early_checkpoint], late_checkpoint)


@pytest.fixture
def restricted_server(tmp_path):
    """A server with no `--scan-network`."""
    yield from run_server(tmp_path / "data")


def test_schemathesis_finds_no_response_that_violates_the_openapi_document(restricted_server, tmp_path):
    server = restricted_server
    agent = server.register_agent()
    other = server.register_agent()
    finding = server.call_tool(agent, "create_finding", title="t", severity="high", control_id="soc2:CC6.1")
    evidence = server.call_tool(agent, "submit_evidence", control_id="soc2:CC6.1", title="t", proposed_status="partial")
    server.send_as_admin("PUT", f"/agents/{other['agent_id']}", approval_required=["grc.list_findings"])
    path_parameters = {
        "agent_id": other["agent_id"],
        "finding_id": finding["id"],
        "ticket_id": server.call_tool(agent, "create_ticket", title="t", priority="low")["id"],
        "evidence_id": evidence["id"],
        "request_id": server.call_tool(agent, "call_agent", target_agent_id=other["agent_id"], method="m")[
            "request_id"
        ],
        "approval_id": server.call_tool(other, "list_findings")["approval_id"],
        "assessment_id": server.send_as_admin("POST", "/assessments", name="Review")["id"],
        "framework_id": "soc2",
        "control_id": "soc2:CC6.1",
    }
    (tmp_path / "schemathesis.toml").write_text(
        "[parameters]\n" + "".join(f'"path.{name}" = "{value}"\n' for name, value in path_parameters.items())
    )

    def run_schemathesis(organisation_token, *selection):
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}/api/v1/openapi.json",
            "--seed",
            "1",
        ]
        command += [
            "--checks",
            "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
        ]
        command += [
            "--max-examples",
            "25",
            "--generation-database",
            "none",
            "-H",
            f"Authorization: Bearer {organisation_token}",
        ]
        subprocess.run([*command, *selection], cwd=tmp_path, check=True)

    # Generated settings name scan targets and webhooks. They go to a separate organisation, which raises no alert
    # and runs no scan, so no request is sent to them.
    run_schemathesis(
        server.run_command("token", "--data", str(server.data), "--org", "settings"),
        "--include-operation-id",
        "update_settings",
    )
    run_schemathesis(
        agent["api_key"], "--include-operation-id", "discover_agents", "--include-operation-id", "call_tool"
    )
    run_schemathesis(server.token, "--exclude-operation-id-regex", "^(update_settings|discover_agents|call_tool)$")
