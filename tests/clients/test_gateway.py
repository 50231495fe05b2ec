"""The official SDKs get the same tools and results through the gateway as without it."""

import json
import subprocess
from contextlib import contextmanager
from urllib.parse import quote_plus

import httpx
import pytest
from test_mcp_clients import DRIVERS, HERE

ARGUMENTS = {"count_first": {}, "count_second": {}, "draw": {"color": "red"}, "fail": {}, "who_am_i": {}}
OAUTH_CLIENT = {"client_id": "gateway", "client_secret": "a secret: with/symbols+", "scope": "tools"}


@contextmanager
def start_upstream(*command):
    """Yields the first line that `command` prints."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=HERE) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def call_every_tool(driver, url, key):
    output = subprocess.check_output([*DRIVERS[driver], url, key], input=json.dumps(ARGUMENTS), text=True, cwd=HERE)
    return {tool["name"]: (tool, result) for tool, result in json.loads(output)}


def call_through_gateway(server, driver):
    key = server.register_agent(["shop.*"])["api_key"]
    return call_every_tool(driver, f"{server.url}/api/v1/gateway/shop", key)


def assert_same_results(server, url, token):
    for driver in DRIVERS:
        actual = call_through_gateway(server, driver)
        expected = call_every_tool(driver, url, token)
        # The newest revision adds these to every result.
        for _, result in [*actual.values(), *expected.values()]:
            result.pop("_meta", None)
            result.pop("resultType", None)
        assert actual == expected and actual, driver
    return actual


@pytest.mark.parametrize("mode", ["stateful", "stateless"])
def test_a_python_server_behaves_the_same_through_the_gateway(server, mode):
    with start_upstream(DRIVERS["python-1"][0], "sdk_upstream.py", mode) as port:
        url = f"http://127.0.0.1:{port}/mcp"
        server.run_command("mcp-server", "add", "shop", url)
        results = assert_same_results(server, url, "unused")
    assert results["count_second"][1]["structuredContent"] == {"result": 2 if mode == "stateful" else 0}


def test_client_credentials_work_with_a_real_provider(server):
    with start_upstream("node", "oauth_upstream.js") as url:
        oauth = {**OAUTH_CLIENT, "token_url": f"{url}/token"}
        server.send_as_admin("POST", "/mcp-servers", name="shop", url=f"{url}/mcp", oauth=oauth)
        grant = {"grant_type": "client_credentials", "resource": f"{url}/mcp", "scope": "tools"}
        credentials = (OAUTH_CLIENT["client_id"], quote_plus(OAUTH_CLIENT["client_secret"]))
        token = httpx.post(oauth["token_url"], data=grant, auth=credentials, trust_env=False).json()["access_token"]
        assert assert_same_results(server, f"{url}/mcp", token)["who_am_i"][1]["content"][0]["text"] == "gateway"


def test_an_authorization_code_grant_is_refreshed_at_a_real_provider(server):
    with start_upstream("node", "oauth_upstream.js") as url:
        oauth = {**OAUTH_CLIENT, "token_url": f"{url}/token", "authorization_url": f"{url}/auth"}
        server.send_as_admin("POST", "/mcp-servers", name="shop", url=f"{url}/mcp", oauth=oauth)
        redirect_uri = f"{server.url}/console/mcp-authorization"
        link = server.send_as_admin("POST", "/mcp-servers/shop/authorization", redirect_uri=redirect_uri)["url"]
        browser = httpx.Client(follow_redirects=True, trust_env=False, cookies={"countersign_session": server.token})
        page = browser.get(link)
        for fields in [{"prompt": "login", "login": "ada", "password": "any"}, {"prompt": "consent"}]:
            page = browser.post(page.url, data=fields)
        assert page.url.path == "/console/mcp-servers/shop", page.text
        # A token lasts two seconds, so these calls need new ones.
        for driver in DRIVERS:
            assert call_through_gateway(server, driver)["who_am_i"][1]["content"][0]["text"] == "ada"
