//! Stopping an agent, reporting on it, and recalling part of its work.

use harness::{
    assert_has,
    browser::HtmlForm,
    json::{as_string, list_values, pluck_field},
    process::Server,
    samples::build_large_sarif,
    test_app::TestApp,
};
use model::time::MINUTE;
use serde_json::json;
use tempfile::TempDir;

use crate::BINARY;

#[tokio::test]
async fn stopping_an_agent_revokes_its_keys_and_undoes_nothing() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let id = agent.create_finding(json!({})).await;
    let form = app
        .admin
        .load_form(&format!("/console{}", agent.agent_path()), "Stop")
        .await;
    app.admin.submit_and_follow(&form).await;
    app.advance_time_and_run_jobs(2 * MINUTE).await;
    assert_eq!(
        agent.call_tool("list_findings", json!({})).await.status,
        401
    );
    assert_has!(app.admin.get_json(&agent.agent_path()).await, { "status": "flagged", "has_key": false });
    assert_has!(app.admin.get_json(&format!("/findings/{id}")).await, { "status": "open" });
}

#[tokio::test]
async fn a_report_names_what_an_agent_and_its_callees_did() {
    let app = TestApp::without_workers().await;
    let capabilities = ["grc.list_findings", "grc.update_finding", "grc.call_agent"];
    let fields = json!({ "name": "reader", "capabilities": capabilities, "data_classifications": ["confidential"] });
    let reader = app.admin.register_agent(fields).await;
    let callee = app.admin.register_agent(json!({ "name": "callee" })).await;
    let id = callee.create_finding(json!({ "title": "Earlier" })).await;
    let finding =
        json!({ "title": "Payroll", "severity": "low", "classification": "confidential" });
    app.admin.post("/findings", finding).await.expect_success();
    reader
        .call_tool(
            "call_agent",
            json!({ "target_agent_id": callee.id, "method": "post" }),
        )
        .await
        .expect_success();
    for _ in 0..2 {
        reader
            .call_tool("list_findings", json!({}))
            .await
            .expect_success();
    }
    reader
        .update_finding(&id, json!({ "status": "in_progress" }))
        .await
        .expect_success();
    reader
        .call_tool("list_evidence", json!({}))
        .await
        .assert_error("permission_denied", "");
    callee.create_finding(json!({ "title": "Later" })).await;

    let report = app
        .admin
        .get_json(&format!("{}/report", reader.agent_path()))
        .await;
    assert_has!(report, { "agent_name": "reader", "call_count": 5, "changed_count": 2, "incomplete_before": null });
    assert_eq!(
        pluck_field(&report["read"], "classification"),
        ["confidential", "internal"]
    );
    assert_eq!(
        pluck_field(&report["read"][0]["records"], "title"),
        ["Payroll"]
    );
    assert_eq!(
        pluck_field(&report["changed"], "title"),
        ["Earlier", "post"]
    );
    assert_eq!(
        pluck_field(&report["denied"], "operation"),
        ["grc.list_evidence"]
    );
    assert_has!(report["called"][0], { "name": "callee", "call_count": 1 });
    assert_eq!(
        pluck_field(&report["called"][0]["next"]["changed"], "title"),
        ["Later"]
    );
    let page = app
        .admin
        .load_page(&format!("/console{}/report", reader.agent_path()))
        .await;
    assert!(page.contains("Payroll") && page.contains("Later"));
}

#[test]
fn the_command_line_reports_stops_and_redacts() {
    let directory = TempDir::new().unwrap();
    let server = Server::start(BINARY, "serve", &directory.path().join("data"));
    let key = server.run_command(&[
        "agent",
        "register",
        "[ci](x)",
        "--type",
        "audit",
        "--capabilities",
        "grc.import_findings",
    ]);
    let report = crate::command_line::write_file(&directory, "report", build_large_sarif(1));
    let output = harness::process::expect_stdout(
        server
            .build_command(&["import", &report])
            .env("COUNTERSIGN_TOKEN", key)
            .output()
            .unwrap(),
    );
    let report = server.run_command(&["agent", "report", "[ci](x)", "--since", "1d"]);
    assert!(
        report.starts_with("# Report on \\[ci\\](x)")
            && report.contains("- finding Problem module_0: created"),
        "{report}"
    );
    assert!(
        server
            .run_command(&["agent", "stop", "[ci](x)"])
            .contains("Nothing was undone")
    );
    let id = &output.split("/findings/").nth(1).unwrap()[..36];
    assert!(
        server
            .run_command(&["redact", id, "--reason", "r"])
            .contains("does not reach")
    );
    assert!(
        !server
            .run_command(&["audit", "export", "--with-text"])
            .contains("module_0")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recall_keeps_later_and_excepted_changes() {
    let app = TestApp::new().await;
    let agent = app.admin.register_agent(json!({})).await;
    let title = "long ".repeat(99) + "title";
    let recalled = agent.create_finding(json!({ "title": title })).await;
    let excepted = agent.create_finding(json!({})).await;
    app.clock.advance(MINUTE);
    let until = app.clock.now().to_string();
    let later = agent.create_finding(json!({})).await;
    let form = app
        .admin
        .load_form(&format!("/console{}", agent.agent_path()), "Recall")
        .await;
    let dry_run = as_string(&app.admin.submit_form(&form.set("until", &until)).await.body);
    assert!(
        dry_run.contains(&format!("name=\"except_ids[]\" value=\"{excepted}\""))
            && !dry_run.contains(&later)
    );
    let page = app
        .admin
        .submit_and_follow(&HtmlForm::parse(&dry_run, "Go ahead?").add("except_ids[]", &excepted))
        .await;
    assert!(page.contains(&title) && page.contains("An admin excepted it"));
    for (id, status) in [(recalled, "resolved"), (excepted, "open"), (later, "open")] {
        assert_has!(app.admin.get_json(&format!("/findings/{id}")).await, { "status": status });
    }
    let recalls = app
        .admin
        .get_json(&format!("/recalls?agent_id={}", agent.id))
        .await;
    assert_has!(recalls["recalls"][0], { "undone_count": 1, "left_count": 1, "until": until });
    let agent_page = app
        .admin
        .load_page(&format!("/console{}", agent.agent_path()))
        .await;
    assert!(agent_page.contains(&as_string(&recalls["recalls"][0]["recall_id"])));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pages_of_a_recall_and_of_its_dry_run_list_every_record_once() {
    let app = TestApp::new().await;
    let agent = app.admin.register_agent(json!({})).await;
    agent
        .post("/imports", build_large_sarif(410))
        .await
        .expect_success();
    let path = format!("{}/recall", agent.agent_path());
    for dry_run in [true, false] {
        let first = app
            .admin
            .post(&path, json!({ "since": "2020-01-01", "dry_run": dry_run }))
            .await
            .expect_success();
        let cursor = as_string(&first["next_cursor"]);
        let second = match dry_run {
            true => app
                .admin
                .post(
                    &path,
                    json!({ "since": "2020-01-01", "dry_run": true, "cursor": cursor }),
                )
                .await
                .expect_success(),
            false => {
                app.admin
                    .get_json(&format!(
                        "/recalls/{}?cursor={cursor}",
                        as_string(&first["recall_id"])
                    ))
                    .await
            }
        };
        assert_has!(second, { "next_cursor": null, "undone_count": 410 });
        let entries = [
            list_values(&first["undone"]),
            list_values(&second["undone"]),
        ]
        .concat();
        let titles = std::collections::BTreeSet::from_iter(
            entries.iter().map(|entry| as_string(&entry["title"])),
        );
        assert_eq!((entries.len(), titles.len()), (410, 410));
    }
}
