"""Runs programs and servers for the comparisons, in a network namespace that has only loopback."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
SCAN_BINARY = ROOT / "target/release/examples/scan"
ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "CKV_SKIP_PACKAGE_UPDATE_CHECK": "true",
}

Command = Sequence[str | Path]


@dataclass
class CommandRun:
    output: str
    seconds: float
    megabytes: float

    def parse_reports(self) -> list[Any]:
        return [json.loads(line) for line in self.output.splitlines()]


def enter_network_namespace() -> None:
    """Re-executes this script in a new network namespace."""
    if os.environ.get("PEERS_ISOLATED") is None:
        os.environ["PEERS_ISOLATED"] = "1"
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", "--net", *user, sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def measure_run(command: Command) -> CommandRun:
    """Uses GNU time for the peak memory, because a child of Python inherits Python's peak."""
    with tempfile.TemporaryDirectory() as home:
        peak_memory_file = Path(home, "peak")
        started_at = time.perf_counter()
        output = subprocess.check_output(
            ["time", "-f", "%M", "-o", peak_memory_file, *command],
            env={**ENVIRONMENT, "HOME": home},
            cwd=home,
            text=True,
        )
        seconds = time.perf_counter() - started_at
        return CommandRun(output, seconds, int(peak_memory_file.read_text()) / 1024)


def measure_median_run(command: Command, run_count: int = 3) -> CommandRun:
    runs = sorted((measure_run(command) for _ in range(run_count)), key=lambda result: result.seconds)
    return runs[run_count // 2]


@contextmanager
def run_server(command: Command, port: int) -> Iterator[None]:
    null_device = subprocess.DEVNULL
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=null_device, stderr=null_device) as server:
        try:
            while not is_listening(port):
                if server.poll() is not None:
                    sys.exit(f"{command[0]} did not start")
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names)) or "none"
