"""A `countersign serve` on loopback, for real clients to call."""

import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[2]
BINARY = os.environ.get("COUNTERSIGN_BINARY", str(ROOT / "target/debug/countersign"))


class Server:
    def __init__(self, url, data, output):
        self.url = url
        self.data = data
        self.output = output
        self.token = self.run_command("token", "--data", str(data))
        self.http = httpx.Client(base_url=f"{url}/api/v1", timeout=30, trust_env=False)

    def read_sign_in_link(self):
        """Reads the next sign-in link from the output of `serve`."""
        return next(line.strip() for line in self.output if "/console/enter" in line)

    def run_command(self, *arguments):
        environment = {**os.environ, "COUNTERSIGN_URL": self.url, "COUNTERSIGN_TOKEN": getattr(self, "token", "")}
        return subprocess.check_output([BINARY, *arguments], env=environment, text=True).strip()

    def send_as_admin(self, method, path, **body):
        response = self.http.request(method, path, json=body, headers={"Authorization": f"Bearer {self.token}"})
        assert response.is_success, response.text
        return response.json()

    def register_agent(self, capabilities=("*",), name="agent"):
        fields = {"name": name, "agent_type": "security", "rate_limit_per_minute": 60000}
        return self.send_as_admin("POST", "/agents", capabilities=list(capabilities), **fields)

    def call_tool(self, agent, tool, **params):
        message = {"method": f"grc.{tool}", "params": params}
        response = self.http.post("/mcp/message", json=message, headers={"X-API-Key": agent["api_key"]}).json()
        assert response["error"] is None, response
        return response["result"]


def run_server(data, *options):
    command = [BINARY, "serve", "--listen", "127.0.0.1:0", "--data", str(data), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        url = next(word for word in process.stdout.readline().split() if word.startswith("http://"))
        try:
            yield Server(url.rstrip(","), data, process.stdout)
        finally:
            process.kill()


@pytest.fixture
def server(tmp_path):
    yield from run_server(tmp_path / "data", "--scan-network", "127.0.0.0/8")


@pytest.fixture
def start_http_server():
    """Starts loopback servers that respond with `handle(request, body) -> (status, headers, body)`."""
    servers = []

    def start_server(handle):
        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                status, headers, body = handle(self, self.rfile.read(int(self.headers.get("content-length", 0))))
                self.send_response(status)
                for name, value in {**headers, "content-length": str(len(body))}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_POST = do_DELETE = respond

            def log_message(self, *_):
                pass

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start_server
    for http_server in servers:
        http_server.shutdown()


@pytest.fixture
def site_url(server, start_http_server):
    """The URL of a page that has no security headers and is in the scan scope."""
    url = start_http_server(lambda *_: (200, {"content-type": "text/html"}, b"<p>hello"))
    server.send_as_admin("PUT", "/settings", scan_targets=[url])
    return url


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        offline_options = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]
        loopback_only_option = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*offline_options, loopback_only_option]
        )


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(10_000)
        yield context.new_page()
