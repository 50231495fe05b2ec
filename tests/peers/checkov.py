"""Compares the cloud scanner with Checkov on a directory of CloudFormation templates, for the rules that both have.

Usage: checkov.py CHECKOV DIRECTORY. Each difference is listed after the table.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from harness import SCAN_BINARY, enter_network_namespace, measure_median_run, print_header, print_row, run_server

# Our rules, and the numbers of Checkov's CKV_AWS checks for the same misconfiguration.
EQUIVALENT_RULES = {
    "s3-public-access-block s3-public-access-block-unstated": [53, 54, 55, 56],
    "s3-public-read-acl": [20],
    "s3-public-write-acl": [57],
    "s3-versioning": [21],
    "s3-logging": [18],
    "cloudtrail-multi-region": [67],
    "cloudtrail-validation": [36],
    "cloudtrail-kms": [35],
    "ec2-imdsv2": [79],
    "ec2-public-ip": [88],
    "ec2-user-data-secret": [46],
    "ebs-encryption": [3],
    "lambda-runtime": [363],
    "lambda-environment-secret": [45],
    "lambda-any-source": [364],
    "lambda-url-auth": [258],
    "sg-open-ssh": [24],
    "sg-open-rdp": [25],
    "iam-admin-policy": [62],
    "iam-public-role": [60],
    "iam-user-policy": [40],
    "kms-rotation": [7],
    "kms-public": [33],
    "rds-public": [17],
    "rds-encryption": [16, 96],
    "rds-multi-az": [157],
    "rds-iam-authentication": [161, 162],
    "rds-monitoring": [118],
    "dynamodb-recovery": [28],
    "dynamodb-kms": [119],
    "sqs-encryption": [27],
    "sns-encryption": [26],
}
GROUP_BY_RULE_ID = {rule: rules for rules in EQUIVALENT_RULES for rule in rules.split()}
GROUP_BY_CHECKOV_ID = {f"CKV_AWS_{number}": rules for rules, numbers in EQUIVALENT_RULES.items() for number in numbers}

# A rule, a template and a resource.
Verdict = tuple[str, str, str]


def copy_templates(source: Path, directory: Path) -> list[str]:
    """Skips sources for the Rain preprocessor, on which Checkov exits with an error."""
    paths = []
    for path in sorted(source.rglob("*")):
        text = path.read_text() if path.suffix in {".json", ".yaml", ".yml"} else ""
        if "Resources" in text and "Rain::" not in text:
            name = "-".join(path.relative_to(source).parts).lstrip(".")
            (directory / name).write_text(text)
            paths.append(f"/{name}")
    return paths


def compare_scanners(checkov: str, directory: Path, paths: list[str]) -> None:
    server_command = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", str(directory)]
    with run_server([*server_command, "8001"], 8001):
        urls = [f"http://127.0.0.1:8001{quote(path)}" for path in paths]
        scanner_run = measure_median_run([SCAN_BINARY, "cloud_config", *urls])
    reports = dict(zip(paths, scanner_run.parse_reports(), strict=True))
    scanner_failures = {
        (GROUP_BY_RULE_ID[observation["rule_id"]], path, observation["resource"].replace(" ", "."))
        for path, report in reports.items()
        for observation in report.get("observations", [])
        if observation["rule_id"] in GROUP_BY_RULE_ID
    }

    options = "--framework cloudformation --skip-download --soft-fail -o json --check"
    checkov_run = measure_median_run([checkov, "-d", directory, *options.split(), ",".join(GROUP_BY_CHECKOV_ID)])
    results = json.loads(checkov_run.output)["results"]

    def collect_verdicts(outcome: str) -> set[Verdict]:
        return {
            (GROUP_BY_CHECKOV_ID[check["check_id"]], check["file_path"], check["resource"])
            for check in results[outcome]
        }

    checkov_failures = collect_verdicts("failed_checks")
    checkov_verdicts = checkov_failures | collect_verdicts("passed_checks")
    differences = checkov_verdicts & (scanner_failures ^ checkov_failures)
    parsed_count = sum("failed" not in report for report in reports.values())
    print(f"{parsed_count} templates; {len(checkov_verdicts)} verdicts, {len(differences)} differ")
    print(f"{len(scanner_failures & checkov_failures)} fail in both")
    unevaluated = Counter((rule, resource.split(".")[0]) for rule, _, resource in scanner_failures - checkov_verdicts)
    print(f"Our findings on resources that Checkov did not evaluate: {dict(unevaluated)}")
    print(f"Ours {scanner_run.seconds:.2f} s, Checkov {checkov_run.seconds:.1f} s")
    print_header("Rule", "Verdicts", "Only ours fails", "Only Checkov fails")
    scanner_only = Counter(rule for rule, *_ in differences & scanner_failures)
    checkov_only = Counter(rule for rule, *_ in differences & checkov_failures)
    totals = Counter(rule for rule, *_ in checkov_verdicts)
    for rule in EQUIVALENT_RULES:
        print_row(f"`{rule}`", totals[rule], scanner_only[rule], checkov_only[rule])
    for verdict in sorted(differences):
        print("ours" if verdict in scanner_failures else "Checkov", *verdict)
    for path, report in reports.items():
        if "failed" in report:
            print(path, report["failed"])


if __name__ == "__main__":
    enter_network_namespace()
    with tempfile.TemporaryDirectory() as temporary_directory:
        compare_scanners(
            sys.argv[1], Path(temporary_directory), copy_templates(Path(sys.argv[2]), Path(temporary_directory))
        )
