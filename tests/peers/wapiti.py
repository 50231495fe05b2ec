"""Compares the web and API scanners with Wapiti's equivalent modules, on nginx, Django and FastAPI.

Usage: wapiti.py WAPITI NGINX PYTHON, where PYTHON has django, fastapi and uvicorn.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from harness import (
    HERE,
    SCAN_BINARY,
    enter_network_namespace,
    format_names,
    measure_median_run,
    measure_run,
    print_header,
    print_row,
    run_server,
)

MODULES = "backup,cookieflags,csp,csrf,http_headers,https_redirect,redirect,sql,xss"

# A phrase in Wapiti's category or message, and our check for the same vulnerability.
EQUIVALENT_CHECKS = {
    "Backup file": "exposed-backup",
    "Content Security Policy": "csp-missing",
    "X-Frame-Options": "framing-allowed",
    "X-Content-Type-Options": "nosniff-missing",
    "Strict-Transport-Security": "hsts-missing",
    "HttpOnly Flag": "cookie-not-httponly",
    "Secure Flag": "cookie-not-secure",
    "Cross Site Request Forgery": "form-without-csrf-token",
    "Cross Site Scripting": "reflected-markup",
    "Open Redirect": "open-redirect",
    "SQL Injection": "sql-error",
    "Unencrypted Channels": "plain-http-loopback",
}
# For these, the path has to match too.
PATH_SPECIFIC_CHECKS = {"exposed-backup", "reflected-markup", "open-redirect", "sql-error"}


def build_finding_key(check: str, url: str) -> str:
    return f"{check} {urlsplit(url).path}" if check in PATH_SPECIFIC_CHECKS else check


def compare_scanners(name: str, scan_type: str, url: str, wapiti: str, directory: Path) -> None:
    scanner_run = measure_median_run([SCAN_BINARY, scan_type, url])
    [report] = scanner_run.parse_reports()
    assert not report["not_reached"], report["not_reached"]
    scanner_findings = {
        build_finding_key(observation["rule_id"], observation["location"]) for observation in report["observations"]
    }

    output = directory / "wapiti.json"
    document = ["--swagger", f"{url}openapi.json"] if scan_type == "api" else []
    options = ["--no-bugreport", "--endpoint", "http://127.0.0.1:1/", *document]
    wapiti_run = measure_median_run([wapiti, "-u", url, "-m", MODULES, "-f", "json", "-o", output, *options])
    wapiti_findings = set()
    for category, entries in json.loads(output.read_text())["vulnerabilities"].items():
        for entry in entries:
            description = f"{category}: {entry['info']}"
            check = next(
                (EQUIVALENT_CHECKS[phrase] for phrase in EQUIVALENT_CHECKS if phrase in description), description
            )
            wapiti_findings.add(build_finding_key(check, entry["path"]))
    print_row(
        name,
        format_names(scanner_findings & wapiti_findings),
        format_names(wapiti_findings - scanner_findings),
        format_names(scanner_findings - wapiti_findings),
        f"{scanner_run.seconds:.2f} s",
        f"{wapiti_run.seconds:.1f} s",
        f"{wapiti_run.seconds / scanner_run.seconds:.0f}",
    )


def populate_nginx_directory(directory: Path) -> None:
    render_page = "<html><body><h1>Page {0}</h1></body></html>\n".format
    links = "".join(f'<a href="/page{index}.html">{index}</a>' for index in range(20))
    files = {
        "index.html": f'<html><body>{links}<a href="/files/">Files</a></body></html>',
        **{f"page{index}.html": render_page(index) for index in range(20)},
        "page1.html.bak": render_page(1),
        "files/notes.txt": "Notes\n",
        ".git/HEAD": "ref: refs/heads/main\n",
        ".env": "DB_PASSWORD=dummy\n",
    }
    for name, text in files.items():
        path = directory / "site" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    shutil.copy(HERE / "sites/nginx.conf", directory)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=shop.invalid"
    keys: list[str | Path] = ["-keyout", directory / "key.pem"]
    measure_run([*request.split(), *keys, "-out", directory / "certificate.pem"])


def main(wapiti: str, nginx: str, python: str) -> None:
    sites = HERE / "sites"
    print_header("Target", "Both", "Only Wapiti", "Only ours", "Ours", "Wapiti", "Ratio")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        populate_nginx_directory(directory)
        with run_server([nginx, "-p", directory, "-c", "nginx.conf", "-e", "stderr"], 8001):
            compare_scanners("nginx", "dast", "http://127.0.0.1:8001/", wapiti, directory)
            compare_scanners("nginx, TLS", "dast", "https://127.0.0.1:8443/", wapiti, directory)
        django = ["runserver", "--noreload", "127.0.0.1:8002"]
        with run_server([python, sites / "django_shop.py", *django], 8002):
            compare_scanners("Django", "dast", "http://127.0.0.1:8002/", wapiti, directory)
        uvicorn = ["-m", "uvicorn", "--port", "8003", "fastapi_shop:app"]
        with run_server([python, *uvicorn, "--app-dir", sites], 8003):
            compare_scanners("FastAPI", "api", "http://127.0.0.1:8003/", wapiti, directory)


if __name__ == "__main__":
    enter_network_namespace()
    main(*sys.argv[1:])
