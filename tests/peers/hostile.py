"""Measures the time and peak memory of scans of hostile targets. Takes no arguments."""

import gzip
import itertools
import json
import string
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import SCAN_BINARY, enter_network_namespace, measure_run, print_header, print_row

SCAN_TYPES = ["dast", "api", "cloud_config"]
MEGABYTE = 1 << 20
LINKS = "".join(f"<a href=p{index}/></a>" for index in range(20)).encode()


@dataclass
class Response:
    chunks: Iterable[bytes] = ()
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


Site = Callable[[str], Response]


def start_site(site: Site) -> str:
    class Handler(BaseHTTPRequestHandler):
        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            response = site(self.path)
            self.send_response_only(response.status)
            for name, value in {"Content-Type": "text/html", **response.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.writelines(response.chunks)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/"


def generate_slow_body() -> Iterator[bytes]:
    while True:
        time.sleep(0.5)
        yield b" "


@cache
def build_gzip_bomb() -> bytes:
    return gzip.compress(LINKS + b" " * (1024 * MEGABYTE))


def respond_on_all_paths(body: str) -> Site:
    chunks = [body.encode()]
    return lambda _: Response(chunks)


def respond_with_document(body: str) -> Site:
    response = Response([body.encode()], headers={"Content-Type": "text/plain"})
    return lambda path: response if path == "/" else Response(status=404)


def build_repeated_references() -> str:
    names = [f"{index}{'é' * 120}" for index in range(20)]
    query = [{"in": "query", "name": name, "required": True, "example": name} for name in names]
    paths = {f"/{index}/{{a}}": {"$ref": "#/item"} for index in range(2000)}
    item = {"get": {"parameters": query}}
    return json.dumps({"openapi": "3.1.0", "item": item, "paths": paths})


def build_sites(out_of_scope_url: str) -> dict[str, Site]:
    links = LINKS.decode()
    doubling_aliases = "".join(f"a{index + 1}: &a{index + 1} [*a{index}, *a{index}]\n" for index in range(60))
    control = f"<input name=n {' '.join(string.ascii_lowercase)}>"
    forms = "".join(f"<form method=post action=f{index}>{control * 28}" for index in range(2000))
    return {
        "Slow bodies": lambda _: Response(generate_slow_body()),
        "Slow bodies after the first": lambda path: Response([LINKS] if path == "/" else generate_slow_body()),
        "Endless bodies": lambda _: Response(itertools.repeat(LINKS * 100)),
        "Endless links": respond_on_all_paths(links),
        "1 GB pages in 1 MB of gzip": lambda _: Response([build_gzip_bomb()], headers={"Content-Encoding": "gzip"}),
        "Redirect loop": lambda path: Response(status=302, headers={"Location": path}),
        "Redirect out of scope": lambda _: Response(status=302, headers={"Location": out_of_scope_url}),
        "A million nested tags": respond_on_all_paths(links + "<b>" * MEGABYTE),
        "One tag of 4 MB": respond_on_all_paths(links + "<a " + "a " * (2 * MEGABYTE) + ">"),
        "2,000 forms a page": respond_on_all_paths(links + forms),
        "Long links": respond_on_all_paths(f"<base href=/{'a' * 2000}/>" + links * 200),
        "YAML aliases that double": respond_with_document(f"openapi: 3.0.0\na0: &a0 a\n{doubling_aliases}"),
        "Dense JSON": respond_with_document(
            '{"openapi": "3.0.0", "a": [' + ",".join(["[" * 60 + "]" * 60] * 3200) + "]}"
        ),
        "Dense YAML": respond_with_document("openapi: 3.0.0\na: [[" + "[a]," * 99_000 + "]]"),
        "References that repeat": respond_with_document(build_repeated_references()),
    }


def measure_scan(scan_type: str, url: str) -> str:
    scan = measure_run([SCAN_BINARY, scan_type, url])
    [report] = scan.parse_reports()
    assert scan.seconds < 60 and scan.megabytes < 128, (
        scan_type,
        scan.seconds,
        scan.megabytes,
    )
    outcome = "failed" if "failed" in report else "partial" if report["not_reached"] else "complete"
    return f"{scan.seconds:.1f} s, {scan.megabytes:.0f} MB, {outcome}"


def main() -> None:
    out_of_scope_requests: list[str] = []

    def record_out_of_scope_request(path: str) -> Response:
        out_of_scope_requests.append(path)
        return Response()

    build_gzip_bomb()
    print_header("Target", *(f"`{scan_type}`" for scan_type in SCAN_TYPES))
    with ThreadPoolExecutor() as pool:
        for name, site in build_sites(start_site(record_out_of_scope_request)).items():
            print_row(name, *pool.map(measure_scan, SCAN_TYPES, [start_site(site) for _ in SCAN_TYPES]))
    print(f"Requests outside the origin: {len(out_of_scope_requests)}")


if __name__ == "__main__":
    enter_network_namespace()
    main()
