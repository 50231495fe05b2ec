"""Sign-in through an OpenID provider, and OAuth for MCP clients, in headless Chromium."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from uuid import UUID

import pytest
from accessibility import assert_accessible
from conftest import BINARY, run_server
from playwright.sync_api import expect

HERE = Path(__file__).parent
SECRET = "a client secret of more than 32 characters"
GROUPS = [str(UUID(int=index)) for index in range(199)]
# By provider: the claims of its ID token, and the options of `serve`.
PROVIDERS = {
    "default": ({"org_id": "acme", "role": "admin"}, ""),
    "entra": (
        {"tid": "acme", "roles": ["Reader", "Countersign.Admin"]},
        "--oidc-role-claim roles --oidc-role-map admin=Countersign.Admin --oidc-org-claim tid",
    ),
    "okta-200-groups": (
        {"groups": [*GROUPS, "security"]},
        "--oidc-role-claim groups --oidc-role-map admin=security --oidc-org acme",
    ),
    "auth0": (
        {"https://example.com/roles": ["admin"]},
        "--oidc-role-claim https://example.com/roles --oidc-org acme",
    ),
    "cognito": (
        {"cognito:groups": ["admins"], "custom:org": "acme"},
        "--oidc-role-claim cognito:groups --oidc-role-map admin=admins --oidc-org-claim custom:org",
    ),
    "keycloak": (
        {"realm_access": {"roles": ["offline_access", "admin"]}},
        "--oidc-role-claim realm_access.roles --oidc-org acme",
    ),
    "google": (
        {"email": "ada@example.com", "email_verified": True, "hd": "example.com"},
        "--oidc-role-claim email --oidc-role-map admin=ada@example.com --oidc-org acme",
    ),
}


@contextmanager
def start_process(*command, **options):
    with subprocess.Popen(command, cwd=HERE, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_url(stream):
    return next(match[0] for line in stream if (match := re.search(r"http://\S+", line)))


@contextmanager
def start_server_with_provider(directory, claims, options, client="public"):
    (directory / "secret").write_text(SECRET)
    with start_process("node", "oidc_provider.js", SECRET, json.dumps(claims)) as provider:
        issuer = next(line.strip() for line in provider.stdout if line.startswith("http"))
        options = f"{options} --oidc-issuer {issuer} --oidc-client-id {client} --scan-network 127.0.0.0/8".split()
        options += ["--oidc-client-secret-file", str(directory / "secret")] if client == "confidential" else []
        with contextmanager(run_server)(directory / "data", *options) as server:
            yield server


def sign_in(page, url):
    page.goto(url)
    page.get_by_role("link", name="Sign in with your organisation").click()
    page.locator("[name=login]").fill("ada")
    page.locator("[name=password]").fill("anything")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()


def get_status(server, credential):
    return server.http.get("/auth/me", headers={"Authorization": f"Bearer {credential}"}).status_code


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_providers_token_shape_signs_in(page, tmp_path, provider):
    with start_server_with_provider(tmp_path, *PROVIDERS[provider]) as server:
        sign_in(page, f"{server.url}/console")
        expect(page.locator("header")).to_contain_text("Admin of acme")


def test_a_rejected_sign_in_names_the_missing_and_present_claims(page, tmp_path):
    with start_server_with_provider(tmp_path, PROVIDERS["keycloak"][0], "--oidc-org acme") as server:
        sign_in(page, f"{server.url}/console")
        expect(page.get_by_role("alert")).to_contain_text(re.compile(r"\brole\b.*realm_access"))
        assert_accessible(page, "rejected-sign-in")


@pytest.mark.parametrize("client", ["public", "confidential"])
def test_a_session_needs_a_sign_in_from_this_browser_and_ends_at_sign_out(page, tmp_path, client):
    with start_server_with_provider(tmp_path, *PROVIDERS["default"], client) as server:
        with page.expect_request("**/console/callback?*") as callback:
            sign_in(page, f"{server.url}/console")
        expect(page.locator("header")).to_contain_text("adaAdmin of acme")
        [session] = [cookie["value"] for cookie in page.context.cookies() if cookie["name"] == "countersign_session"]
        break_glass = server.run_command("token", "--data", str(server.data), "--break-glass")
        assert [get_status(server, token) for token in (session, server.token, break_glass)] == [200, 401, 200]
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
        assert get_status(server, session) == 401

        page.context.clear_cookies()
        page.goto(f"{server.url}/console/oidc")
        assert page.goto(callback.value.url).status == 401
        expect(page.get_by_role("alert")).to_contain_text("not begun in this browser")
        redirect = page.request.get(f"{server.url}/console/oidc", max_redirects=0).headers["location"]
        [state] = parse_qs(urlsplit(redirect).query)["state"]
        assert page.goto(f"{server.url}/console/callback?state={state}&code=wrong").status == 401


def test_the_login_command_prints_a_working_token(page, tmp_path):
    with start_server_with_provider(tmp_path, *PROVIDERS["okta-200-groups"]) as server:
        environment = {**os.environ, "COUNTERSIGN_URL": server.url}
        with start_process(BINARY, "login", "--no-browser", env=environment, stderr=subprocess.PIPE) as login:
            sign_in(page, read_url(login.stderr))
            expect(page.get_by_role("heading", level=1)).to_have_text("Sign in the command line")
            assert_accessible(page, "cli-login")
            page.get_by_role("button", name="Continue").click()
            expect(page.locator("body")).to_contain_text("The command line is signed in")
            server.token = login.stdout.readline().strip()
        assert "ada" in server.run_command("user", "list")


def allow_client(page, url, agent):
    page.goto(url)
    page.get_by_label("Agent").select_option(agent["agent_id"])
    assert_accessible(page, "consent")
    page.get_by_role("button", name="Allow").click()


@pytest.mark.parametrize(
    ("command", "client_name"),
    [([sys.executable, "authorize_python.py"], "Python SDK"), (["node", "authorize_typescript.js"], "TypeScript SDK")],
)
def test_an_official_sdk_connects_with_only_the_url(server, page, command, client_name):
    agent = server.register_agent()
    page.goto(server.read_sign_in_link())
    with start_process(*command, f"{server.url}/api/v1/mcp") as client:
        allow_client(page, read_url(client.stdout), agent)
        assert int(client.stdout.readline()) == server.send_as_admin("GET", "/frameworks")["total"]
    page.goto(f"{server.url}/console/agents/{agent['agent_id']}")
    expect(page.locator("main")).to_contain_text(client_name)
    assert_accessible(page, "agent-with-grant")
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("button", name="Revoke")).to_have_count(0)


def test_the_conformance_suites_authorization_scenarios_pass(server, page, tmp_path):
    agent = server.register_agent()
    page.goto(server.read_sign_in_link())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    metadata = {"redirect_uris": [f"http://127.0.0.1:{port}/callback"]}
    client_id = server.http.post(f"{server.url}/oauth/register", json=metadata).json()["client_id"]
    options = f"--url {server.url} --resource {server.url}/api/v1/mcp --client-id {client_id} --port {port}".split()
    with start_process("node_modules/.bin/conformance", "authorization", *options, "--output-dir", tmp_path) as suite:
        output = []
        for line in suite.stdout:
            output.append(line)
            if match := re.search(r"http://\S+/console/authorize\?\S+", line):
                allow_client(page, match[0], agent)
        assert suite.wait() == 0, "".join(output)
    assert server.send_as_admin("GET", f"/grants?agent_id={agent['agent_id']}")["grants"]
