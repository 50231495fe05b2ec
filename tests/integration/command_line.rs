//! The `countersign` binary, run as a child process.

use std::{fs, path::Path, time::Duration};

use countersign::local::EmbeddedStore;
use harness::{
    assert_has,
    fault_injector::{Fault, FaultInjector},
    json::{as_string, merge_json, pluck_field},
    network::build_http_client,
    process::{Server, build_command, expect_stdout, read_lambda_env},
    samples::{build_large_sarif, build_sarif, build_sarif_result},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::BINARY;

/// Writes `contents` to the file `name` in `directory`, and returns its path.
pub fn write_file(directory: &TempDir, name: &str, contents: impl ToString) -> String {
    let path = directory.path().join(name);
    fs::write(&path, contents.to_string()).unwrap();
    path.to_str().unwrap().to_owned()
}

fn run_json_command(server: &Server, arguments: &[&str]) -> Value {
    serde_json::from_str(&server.run_command(&[arguments, &["--json"]].concat())).unwrap()
}

/// Asserts that `command` exits with status 1, and returns its standard error.
pub fn expect_failure(mut command: std::process::Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

fn start_server(data: &Path) -> Server {
    Server::start(BINARY, "serve", data)
}

/// Registers an agent with every capability, and returns its API key.
fn register_agent(server: &Server, name: &str) -> String {
    server.run_command(&[
        "agent",
        "register",
        name,
        "--type",
        "audit",
        "--capabilities",
        "*",
    ])
}

/// Returns `None` if the connection fails.
async fn call_tool_over_http(url: &str, key: &str, method: &str, params: Value) -> Option<Value> {
    let request = build_http_client()
        .post(format!("{url}/api/v1/mcp/message"))
        .bearer_auth(key);
    Some(
        request
            .json(&json!({ "method": method, "params": params }))
            .send()
            .await
            .ok()?
            .json::<Value>()
            .await
            .ok()?["result"]
            .take(),
    )
}

#[test]
fn the_example_commands_that_serve_prints_work() {
    let directory = TempDir::new().unwrap();
    let server = start_server(&directory.path().join("a directory's name"));
    let lines: Vec<_> = server
        .startup_output
        .lines()
        .filter(|line| line.starts_with("  export") || line.starts_with("  curl"))
        .collect();
    let response: Value = serde_json::from_str(&expect_stdout(
        build_command("sh")
            .args(["-ec", &lines.join("\n")])
            .output()
            .unwrap(),
    ))
    .unwrap();
    assert_eq!(response["result"]["total"], 11);
}

#[test]
fn a_second_server_cannot_use_the_same_data_directory() {
    let directory = TempDir::new().unwrap();
    let _server = start_server(&directory.path().join("a directory's name"));
    let mut second_server = build_command(BINARY);
    second_server
        .args(["serve", "--listen", "127.0.0.1:0", "--data"])
        .arg(directory.path().join("a directory's name"));
    assert!(expect_failure(second_server).contains("another countersign is using"));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledged_write_is_lost_to_sigkill_under_load() {
    let data = TempDir::new().unwrap();
    let first_server = start_server(data.path());
    let mut acknowledged_ids = Vec::new();
    let agent = json!({ "name": "a", "agent_type": "audit", "capabilities": ["*"], "rate_limit_per_minute": 60_000 });
    let request = build_http_client()
        .post(format!("{}/api/v1/agents", first_server.url))
        .bearer_auth(&first_server.token);
    let key = as_string(
        &request
            .json(&agent)
            .send()
            .await
            .unwrap()
            .json::<Value>()
            .await
            .unwrap()["api_key"],
    );
    drop(first_server);
    for round in 0..50 {
        let server = start_server(data.path());
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        for _ in 0..4 {
            let url = server.url.clone();
            let key = key.clone();
            let sender = sender.clone();
            tokio::spawn(async move {
                while let Some(finding) = call_tool_over_http(
                    &url,
                    &key,
                    "grc.create_finding",
                    json!({ "title": "t", "severity": "low" }),
                )
                .await
                {
                    sender.send(as_string(&finding["id"])).unwrap();
                }
            });
        }
        drop(sender);
        while acknowledged_ids.len() < 23 * (round + 1) {
            acknowledged_ids.push(receiver.recv().await.unwrap());
        }
        drop(server);
        while let Some(id) = receiver.recv().await {
            acknowledged_ids.push(id);
        }
    }
    let server = start_server(data.path());
    let findings = server.run_command(&["export", "findings"]);
    assert!(
        acknowledged_ids
            .iter()
            .all(|id| findings.matches(id).count() == 1)
    );
    for _ in 0..100 {
        let log = server.run_command(&["audit", "export"]);
        if acknowledged_ids.iter().all(|id| log.contains(id)) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("the audit log is missing an acknowledged write");
}

#[tokio::test]
async fn the_store_accepts_only_the_access_key_in_its_env_file() {
    let data = TempDir::new().unwrap();
    let store = Server::start(BINARY, "store", data.path());
    let key_id = read_lambda_env(data.path())
        .into_iter()
        .find(|(name, _)| name == "AWS_ACCESS_KEY_ID")
        .unwrap()
        .1;
    for (authorization, status) in [
        (String::new(), 403),
        ("AWS4-HMAC-SHA256 Credential=guess/x".to_owned(), 403),
        (format!("AWS4-HMAC-SHA256 Credential={key_id}/x"), 200),
    ] {
        let request = build_http_client()
            .post(&store.url)
            .header("authorization", authorization);
        let request = request
            .header("x-amz-target", "DynamoDB_20120810.DescribeTable")
            .body(r#"{"TableName": "countersign-records"}"#);
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}

#[cfg(unix)]
#[test]
fn secret_and_database_files_are_accessible_only_to_their_owner() {
    let data = TempDir::new().unwrap();
    let _store = Server::start(BINARY, "store", data.path());
    for file in [
        "lambda.env",
        "jwt-secret",
        "audit-key",
        "store.sqlite",
        "store.sqlite-wal",
    ] {
        assert_eq!(
            std::os::unix::fs::PermissionsExt::mode(
                &fs::metadata(data.path().join(file)).unwrap().permissions()
            ) & 0o077,
            0,
            "{file}"
        );
    }
}

#[test]
fn the_files_of_one_import_form_one_report() {
    let directory = TempDir::new().unwrap();
    let server = start_server(&directory.path().join("data"));
    let large_report = write_file(&directory, "large.sarif", build_large_sarif(2100));
    let small_report = write_file(
        &directory,
        "small.sarif",
        build_sarif(
            "linter",
            [
                build_sarif_result("other", "low", 1),
                merge_json(
                    build_sarif_result("passed", "low", 1),
                    json!({ "kind": "pass" }),
                ),
            ],
        ),
    );
    let truncated = write_file(
        &directory,
        "cut.sarif",
        &build_large_sarif(3).to_string()[..200],
    );
    let error = expect_failure(server.build_command(&["import", &small_report, &truncated]));
    assert!(error.contains("cut.sarif: line 1, column"), "{error}");
    let output = server.run_command(&["import", &large_report, &small_report, "--source", "ci"]);
    let counts = "created 2101, unchanged 0, reopened 0, resolved 0, skipped 1\nFindings that are newly critical: 420.";
    assert!(output.starts_with(counts), "{output}");
    assert_eq!(output.matches("/console/findings/").count(), 10);
    assert_has!(
        run_json_command(&server, &["import", &large_report, "--source", "ci"]),
        { "created": 0, "unchanged": 2100, "resolved": 1 }
    );
    assert!(
        server
            .run_command(&["import", &small_report, "--source", "ci", "--partial"])
            .ends_with("Nothing was resolved: the import is partial.")
    );
}

#[test]
fn a_csv_export_escapes_formulas() {
    let directory = TempDir::new().unwrap();
    let server = start_server(&directory.path().join("data"));
    let titles = ["=1+1", "+1", "-1", "@SUM(A1)", "＝1", "a\";=1+1"];
    let results = titles.iter().map(|title| {
        merge_json(
            build_sarif_result("a", "low", 1),
            json!({ "message": { "text": title }, "ruleId": title }),
        )
    });
    server.run_command(&[
        "import",
        &write_file(&directory, "report.sarif", build_sarif("=tool", results)),
    ]);
    let export = server.run_command(&["export", "findings"]);
    let rows: Vec<_> = csv::Reader::from_reader(export.as_bytes())
        .into_records()
        .map(Result::unwrap)
        .collect();
    assert!(
        titles.iter().all(|title| rows
            .iter()
            .any(|row| row[1].trim_start_matches('\'') == *title)),
        "{export}"
    );
    assert!(
        rows.iter()
            .flatten()
            .all(|cell| !cell.starts_with(['=', '+', '-', '@', '＝']))
    );
}

#[test]
fn an_edited_export_of_controls_can_be_imported() {
    let directory = TempDir::new().unwrap();
    let server = start_server(&directory.path().join("data"));
    let edited = server
        .run_command(&["export", "controls", "--framework", "soc2"])
        .replacen("not_implemented", "implemented", 2);
    assert_eq!(
        server.run_command(&["import", &write_file(&directory, "soc2.csv", edited)]),
        "changed 2, unchanged 59\nFrameworks: soc2\n  soc2:CC1.1: not_implemented -> implemented\n  soc2:CC1.2: not_implemented -> implemented"
    );
    assert_eq!(
        server
            .run_command(&["export", "controls", "--framework", "soc2"])
            .matches("\"implemented\"")
            .count(),
        2
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_incident_procedure_works_from_the_command_line() {
    let directory = TempDir::new().unwrap();
    let server = start_server(&directory.path().join("data"));
    let name = "rogue\u{1b}[2J";
    server.run_command(&[
        "agent",
        "register",
        name,
        "--type",
        "security",
        "--capabilities",
        "*",
        "--approval-required",
        "grc.create_ticket",
    ]);
    let key = server.run_command(&["agent", "rotate", name]);
    let finding = call_tool_over_http(
        &server.url,
        &key,
        "grc.create_finding",
        json!({ "title": "t", "severity": "low" }),
    )
    .await
    .unwrap();
    let approval = as_string(
        &call_tool_over_http(
            &server.url,
            &key,
            "grc.create_ticket",
            json!({ "title": "Do it", "priority": "low" }),
        )
        .await
        .unwrap()["approval_id"],
    );
    for output in [
        server.run_command(&["approvals"]),
        server.run_command(&["approvals", "show", &approval]),
    ] {
        assert!(
            ["Do it", "rogue", "active"]
                .iter()
                .all(|word| output.contains(word))
                && !output.contains('\u{1b}'),
            "{output}"
        );
    }
    assert_eq!(
        server.run_command(&["agent", "list", "--status", "flagged"]),
        "No agent is flagged."
    );
    assert_has!(
        run_json_command(&server, &["approvals", "approve", &approval]),
        { "status": "completed" }
    );
    assert_eq!(
        server.run_command(&["approvals"]),
        "No approval is pending."
    );

    assert!(
        server
            .run_command(&["agent", "recall", name, "--since", "1h", "--dry-run"])
            .contains(&as_string(&finding["id"]))
    );
    assert_has!(
        run_json_command(&server, &["agent", "recall", name, "--since", "1h"]),
        { "undone_count": 1, "left_count": 1 }
    );
    assert_eq!(
        pluck_field(
            &run_json_command(&server, &["agent", "list"])["agents"],
            "status"
        ),
        ["flagged"]
    );
    let table = server.run_command(&["agent", "list", "--status", "flagged"]);
    assert!(table.contains("rogue") && !table.contains('\u{1b}'));
    assert_has!(
        run_json_command(&server, &["agent", "allow", name, "grc.list_findings"]),
        { "capabilities": ["grc.list_findings"] }
    );
    assert_has!(run_json_command(&server, &["agent", "reinstate", name]), { "status": "active" });

    let key = write_file(&directory, "key", server.run_command(&["audit", "key"]));
    let checkpoint = write_file(
        &directory,
        "kept",
        server.run_command(&["audit", "checkpoint"]),
    );
    let export = server.run_command(&["audit", "export"]);
    assert!(
        export
            .lines()
            .nth_back(1)
            .unwrap()
            .contains(r#""needs_reinstating":false"#),
        "the export does not end with the reinstatement"
    );
    let intact = write_file(&directory, "whole.jsonl", format!("\u{feff}{export}"));
    assert!(
        server
            .run_command(&[
                "audit",
                "verify",
                &intact,
                "--key",
                &key,
                "--checkpoint",
                &checkpoint
            ])
            .starts_with("Whole: records 1 to")
    );
    let edited = write_file(
        &directory,
        "edited.jsonl",
        export.replacen("rotate_key", "list_agents", 1),
    );
    assert!(
        expect_failure(server.build_command(&["audit", "verify", &edited, "--key", &key]))
            .contains("at record 2")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn serve_stores_records_at_the_given_dynamodb_url() {
    let store_directory = TempDir::new().unwrap();
    let first_data = TempDir::new().unwrap();
    let second_data = TempDir::new().unwrap();
    let (store, _) = EmbeddedStore::open(&store_directory.path().join("store")).unwrap();
    let proxy = FaultInjector::new(&store, |_, _| Fault::None).serve().await;
    let subcommand = format!("serve --dynamodb-url {}", proxy.endpoint_url().unwrap());
    let start_server = |data: &TempDir| Server::start(BINARY, &subcommand, data.path());
    start_server(&first_data).run_command(&[
        "import",
        &write_file(&first_data, "report.sarif", build_large_sarif(3)),
    ]);
    assert_eq!(
        start_server(&second_data)
            .run_command(&["export", "findings"])
            .lines()
            .count(),
        4
    );
}

#[tokio::test]
async fn the_inbox_describes_the_effect_of_each_claim() {
    let data = TempDir::new().unwrap();
    let server = start_server(data.path());
    let key = register_agent(&server, "triager");
    for (update, expected) in [
        (json!({ "status": "resolved" }), "resolve as fixed"),
        (
            json!({ "severity": "low" }),
            "change severity from high to low",
        ),
        (json!({ "control_id": [] }), "unlink soc2:CC6.1"),
    ] {
        let fields =
            json!({ "title": "Open port", "severity": "high", "control_id": "soc2:CC6.1" });
        let finding = call_tool_over_http(&server.url, &key, "grc.create_finding", fields)
            .await
            .unwrap();
        let update = merge_json(update, json!({ "finding_id": finding["id"] }));
        call_tool_over_http(&server.url, &key, "grc.update_finding", update)
            .await
            .unwrap();
        let inbox = server.run_command(&["inbox"]);
        assert!(
            inbox.contains(expected) && inbox.contains("triager"),
            "{inbox}"
        );
    }
}

#[tokio::test]
async fn a_claim_that_is_newer_than_the_inbox_is_not_countersigned() {
    let data = TempDir::new().unwrap();
    let server = start_server(data.path());
    let key = register_agent(&server, "triager");
    let call_tool = async |tool, params| {
        call_tool_over_http(&server.url, &key, tool, params)
            .await
            .unwrap()
    };
    let finding = call_tool(
        "grc.create_finding",
        json!({ "title": "t", "severity": "high" }),
    )
    .await;
    let id = as_string(&finding["id"]);
    let build_confirm_command = || {
        let inbox = server.run_command(&["inbox"]);
        let command_line = inbox
            .rsplit_once(": countersign ")
            .unwrap()
            .1
            .replace("ID", &id);
        server.build_command(&Vec::from_iter(command_line.split_whitespace()))
    };
    call_tool(
        "grc.update_finding",
        json!({ "finding_id": id, "severity": "low" }),
    )
    .await;
    let stale_command = build_confirm_command();
    call_tool(
        "grc.update_finding",
        json!({ "finding_id": id, "resolution": "false_positive" }),
    )
    .await;

    expect_failure(stale_command);
    let output = server
        .build_command(&["finding", "update", &id, "--confirm-claim"])
        .output()
        .unwrap();
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("--as-of")
    );
    let fetch_finding = || run_json_command(&server, &["finding", "show", &id]);
    assert_has!(fetch_finding(), { "status": "open", "severity": "high" });

    expect_stdout(build_confirm_command().output().unwrap());
    assert_has!(fetch_finding(), { "status": "resolved", "severity": "low" });
}

#[tokio::test]
async fn command_output_escapes_control_characters_and_hidden_formulas() {
    let data = TempDir::new().unwrap();
    let server = start_server(data.path());
    let title = "\u{200b}\u{3164}=1+1 \u{1b}[2J \u{9b}2J \u{202e} \r";
    let key = register_agent(&server, title);
    call_tool_over_http(
        &server.url,
        &key,
        "grc.create_finding",
        json!({ "title": title, "severity": "low" }),
    )
    .await
    .unwrap();
    let csv = server.run_command(&["export", "findings"]);
    let agents = server.run_command(&["agent", "list", "--json"]);
    assert!(
        ![&csv, &agents]
            .iter()
            .any(|output| output.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']))
    );
    assert!(csv.contains("\"'\u{200b}\u{3164}=1+1"), "{csv}");
    assert_eq!(
        serde_json::from_str::<Value>(&agents).unwrap()["agents"][0]["name"],
        title
    );
}
