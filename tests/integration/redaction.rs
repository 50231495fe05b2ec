//! Free text stays out of the sealed log, and a redaction erases it everywhere else.

use countersign::{backup::write_backup, verify::verify_export};
use harness::{
    assert_has,
    cases::{build_cases, call_by_message, call_by_rest},
    client::Client,
    json::{as_string, merge_json},
    samples::{build_sarif, build_sarif_result},
    test_app::TestApp,
};
use model::time::{MINUTE, Time};
use serde_json::{Value, json};

const SECRET: &str = "hunter2-marker";

async fn create_backup(app: &TestApp) -> String {
    let mut backup = Vec::new();
    write_backup(&app.instance.store, None, &mut backup)
        .await
        .unwrap();
    String::from_utf8(backup).unwrap()
}

/// Redacts, and waits for both passes of the job.
async fn redact(app: &TestApp, request: Value) {
    let response = app
        .admin
        .post(
            "/redactions",
            merge_json(json!({ "reason": "a password" }), request),
        )
        .await;
    assert_eq!(response.status, 202, "{response:?}");
    app.run_due_jobs().await;
    let path = format!("/redactions/{}", as_string(&response.body["id"]));
    assert_has!(app.admin.get_json(&path).await, { "status": "completed" });
    app.admin.load_page(&format!("/console{path}")).await;
}

/// A backup has every stored item, from which all responses and pages derive. The sealed log in it is
/// compressed, so it is exported.
async fn assert_erased(app: &TestApp) {
    app.seal_audit_log().await;
    let export = app.admin.export_audit_log("with_text=true").await;
    for text in [create_backup(app).await, export] {
        assert_eq!(text.lines().find(|line| line.contains(SECRET)), None);
    }
}

#[tokio::test]
async fn a_reason_that_repeats_the_secret_can_be_redacted() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let request = json!({ "record_id": agent.create_finding(json!({ "title": SECRET })).await, "reason": SECRET });
    let redaction = app
        .admin
        .post("/redactions", request)
        .await
        .expect_success();
    redact(&app, json!({ "record_id": redaction["id"] })).await;
    assert_erased(&app).await;
}

#[tokio::test]
async fn redacted_text_is_removed_from_the_database_files() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let fields = json!({ "title": SECRET, "description": SECRET.repeat(1000) });
    let finding_id = agent.create_finding(fields).await;
    let is_on_disk = || {
        ["sqlite", "sqlite-wal"].iter().any(|extension| {
            let bytes = std::fs::read(app.data.database_path().with_extension(extension)).unwrap();
            String::from_utf8_lossy(&bytes).contains(SECRET)
        })
    };
    app.store.truncate_log().await.unwrap();
    assert!(is_on_disk());
    redact(&app, json!({ "record_id": finding_id })).await;
    app.store.truncate_log().await.unwrap();
    assert!(!is_on_disk());
}

async fn call_for_id(agent: &Client, tool: &str, params: Value) -> String {
    let result = agent.call_tool(tool, params).await.expect_success();
    as_string(
        result
            .get("approval_id")
            .or(result.as_object().unwrap().values().next())
            .unwrap(),
    )
}

async fn approve(app: &TestApp, approval_id: &str) {
    let path = format!("/approvals/{approval_id}/approve");
    let run_jobs = async {
        loop {
            app.run_due_jobs().await;
        }
    };
    tokio::select! {
        response = app.admin.post(&path, json!({})) => assert_has!(response.expect_success(), { "status": "completed" }),
        () = run_jobs => {}
    }
}

#[tokio::test]
async fn a_redacted_finding_leaves_its_history_arguments_approvals_and_stored_responses() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let supervised = app
        .admin
        .register_agent(json!({ "approval_required": ["grc.list_findings", "grc.update_finding"] }))
        .await;
    let fields = json!({ "title": SECRET, "description": SECRET, "idempotency_key": "k" });
    let id = agent.create_finding(fields.clone()).await;
    agent.create_finding(fields.clone()).await;
    agent
        .update_finding(&id, json!({ "note": SECRET }))
        .await
        .expect_success();
    agent
        .update_finding(&id, json!({ "note": SECRET, "status": "bogus" }))
        .await
        .assert_error("invalid_params", "status");
    approve(
        &app,
        &call_for_id(
            &supervised,
            "update_finding",
            json!({ "finding_id": id, "note": format!("{SECRET} again") }),
        )
        .await,
    )
    .await;
    approve(
        &app,
        &call_for_id(&supervised, "list_findings", json!({})).await,
    )
    .await;
    app.admin
        .put(
            &format!("/findings/{id}"),
            json!({ "title": format!("{SECRET}!") }),
        )
        .await
        .expect_success();
    let earlier_export = app.export_audit_log().await;
    assert!(!earlier_export.contains(SECRET) && create_backup(&app).await.contains(SECRET));

    redact(&app, json!({ "record_id": id })).await;
    assert_erased(&app).await;
    let finding = app.admin.get_json(&format!("/findings/{id}")).await;
    assert_has!(finding, { "title": "[redacted]", "description": "[redacted]", "severity": "high" });
    assert_eq!(finding["note"]["text"], "[redacted]");
    for page in [
        format!("/findings/{id}"),
        format!("/audit/{id}"),
        format!("{}/report", agent.agent_path()),
    ] {
        assert!(
            !app.admin
                .load_page(&format!("/console{page}"))
                .await
                .contains(SECRET)
        );
    }
    let replay = agent
        .call_tool(
            "create_finding",
            merge_json(fields, json!({ "title": SECRET, "severity": "high" })),
        )
        .await;
    assert_has!(replay.expect_success(), { "id": id, "title": "[redacted]" });
    let keys = app.get_public_keys().await;
    for query in ["", "with_text=true"] {
        let export = app.admin.export_audit_log(query).await;
        verify_export(export.as_bytes(), &keys, earlier_export.lines().last()).unwrap();
        assert!(export.contains("\"operation\":\"redact\""));
    }
}

#[tokio::test]
async fn each_kind_of_record_can_be_redacted() {
    let app = TestApp::without_workers().await;
    let [agent, target] = app.admin.register_agents().await;
    let named = app.admin.register_agent(json!({ "name": SECRET, "metadata": { "a": SECRET }, "approval_required": ["grc.create_finding"] })).await;
    let ticket = call_for_id(
        &agent,
        "create_ticket",
        json!({ "title": SECRET, "description": SECRET, "priority": "low" }),
    )
    .await;
    let evidence = json!({
        "title": SECRET, "content": SECRET, "url": format!("https://example.com/{SECRET}"),
        "control_id": "soc2:CC6.1", "proposed_status": "partial", "idempotency_key": "k",
    });
    let evidence = call_for_id(&agent, "submit_evidence", evidence).await;
    let review = json!({ "evidence_id": evidence, "decision": "accept", "reason": SECRET });
    target
        .call_tool("review_evidence", review)
        .await
        .expect_success();
    let call = call_for_id(
        &agent,
        "call_agent",
        json!({ "target_agent_id": target.id, "method": SECRET, "params": { "a": SECRET } }),
    )
    .await;
    target
        .call_tool("receive_calls", json!({}))
        .await
        .expect_success();
    target
        .call_tool(
            "complete_call",
            json!({ "request_id": call, "result": { "a": SECRET } }),
        )
        .await
        .expect_success();
    let approval = call_for_id(
        &named,
        "create_finding",
        json!({ "title": SECRET, "severity": "low" }),
    )
    .await;
    let message = json!({ "method": "grc.create_finding", "params": { "title": SECRET }, "session_id": format!("mcp_{SECRET}") });
    agent
        .post("/mcp/message", message)
        .await
        .assert_error("invalid_params", "severity");
    let rejection = as_string(&app.admin.get_json("/audit?limit=1").await["records"][0]["id"]);
    for id in [&ticket, &evidence, &call, &approval, &named.id, &rejection] {
        redact(&app, json!({ "record_id": id })).await;
    }
    assert_erased(&app).await;
    assert_has!(app.admin.get_json(&format!("/approvals/{approval}")).await, { "status": "cancelled" });
    assert_has!(app.admin.get_json(&format!("/calls/{call}")).await, { "method": "[redacted]", "result": "[redacted]" });
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_an_import_nor_a_recall_restores_redacted_text() {
    let app = TestApp::new().await;
    let agent = app.admin.register_agent(json!({})).await;
    let import = async |client: &Client, line| {
        let report = build_sarif("linter", [build_sarif_result(SECRET, "low", line)]);
        client
            .post("/imports?source=ci", report)
            .await
            .expect_success()
    };
    let id = import(&agent, 1).await["findings"][0]["finding_id"].take();
    import(&agent, 2).await;
    let ticket = as_string(
        &app.admin
            .post("/tickets", json!({ "title": "t", "priority": "low" }))
            .await
            .expect_success()["id"],
    );
    let update = json!({ "ticket_id": ticket, "note": SECRET });
    agent
        .call_tool("update_ticket", update.clone())
        .await
        .expect_success();
    agent
        .call_tool(
            "update_ticket",
            merge_json(update, json!({ "note": "later", "status": "done" })),
        )
        .await
        .expect_success();
    for record_id in [&id, &json!(ticket)] {
        app.admin
            .post(
                "/redactions",
                json!({ "record_id": record_id, "reason": "r" }),
            )
            .await
            .expect_success();
    }
    assert_has!(import(&agent, 3).await, { "unchanged": 1 });
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    app.advance_time_and_run_jobs(2 * MINUTE).await;
    app.admin
        .post(
            &format!("{}/recall", agent.agent_path()),
            json!({ "since": "2020-01-01" }),
        )
        .await
        .expect_success();
    assert_has!(app.admin.get_json(&format!("/tickets/{ticket}")).await, { "status": "open" });
    assert_has!(import(&app.admin, 4).await, { "reopened": 1 });
    assert_has!(import(&app.admin, 5).await, { "unchanged": 1 });
    assert_erased(&app).await;
}

#[tokio::test]
async fn a_redaction_of_some_fields_keeps_the_others_and_later_text() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let id = agent.create_finding(json!({ "title": "Kept" })).await;
    agent
        .update_finding(&id, json!({ "note": SECRET }))
        .await
        .expect_success();
    let request = json!({ "record_id": id, "reason": "r", "fields": ["severity"] });
    app.admin
        .post("/redactions", request)
        .await
        .assert_error("invalid_params", "title, description");
    redact(&app, json!({ "record_id": id, "fields": ["note"] })).await;
    agent
        .update_finding(&id, json!({ "note": "Rotated" }))
        .await
        .expect_success();
    app.advance_time_and_run_jobs(2 * MINUTE).await;
    assert_erased(&app).await;
    let history = app
        .admin
        .get_json(&format!("/findings/{id}/history"))
        .await
        .to_string();
    assert!(
        history.contains("Kept") && history.contains("Rotated"),
        "{history}"
    );
}

#[tokio::test]
async fn only_an_admin_edits_a_findings_text_and_imports_keep_the_edit() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let import = async |line| {
        app.admin
            .post(
                "/imports?source=ci",
                build_sarif("linter", [build_sarif_result("a", "low", line)]),
            )
            .await
    };
    let id = as_string(&import(1).await.expect_success()["findings"][0]["finding_id"]);
    agent
        .update_finding(&id, json!({ "title": "t" }))
        .await
        .assert_error("permission_denied", "only an admin");
    let edit = json!({ "title": "Edited", "classification": "restricted" });
    app.admin
        .put(&format!("/findings/{id}"), edit)
        .await
        .expect_success();
    import(2).await.expect_success();
    assert_has!(app.admin.get_json(&format!("/findings/{id}")).await, { "title": "Edited", "location": "src/a.py:2" });
    assert_has!(agent.call_tool("list_findings", json!({})).await.expect_success(), { "total": 0 });
}

#[tokio::test]
async fn verify_rejects_an_edited_text_or_payload() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for _ in 0..12 {
        agent
            .create_finding(json!({ "title": "Original", "description": "d".repeat(65_000) }))
            .await;
    }
    app.seal_audit_log().await;
    assert!(app.admin.get_json("/audit/export?with_text=true").await["next_cursor"].is_string());
    let export = app.admin.export_audit_log("with_text=true").await;
    let keys = app.get_public_keys().await;
    assert_eq!(
        verify_export(export.as_bytes(), &keys, None)
            .unwrap()
            .last_seq,
        13
    );
    for (edited, expected) in [
        (export.replacen("Original", "Forgery!", 1), "salted hash"),
        // A hash can contain a short run of `d`.
        (
            export.replacen(&"d".repeat(99), &"e".repeat(99), 1),
            "payload",
        ),
    ] {
        let error = verify_export(edited.as_bytes(), &keys, None).err().unwrap();
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
}

/// Collects the strings of `value` that are not a UUID, a time, a hash or a control id.
fn collect_words(value: &Value, words: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields
            .values()
            .for_each(|value| collect_words(value, words)),
        Value::Array(items) => items.iter().for_each(|value| collect_words(value, words)),
        Value::String(text)
            if text.parse::<uuid::Uuid>().is_err()
                && text.parse::<Time>().is_err()
                && text.len() != 64 =>
        {
            words.push(text.clone());
        }
        _ => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_operation_seals_free_text() {
    let app = TestApp::new().await;
    let agent = app.admin.register_agent(json!({})).await;
    for (name, mut arguments) in build_cases(&app.admin, &agent, app.seal_audit_log()).await {
        let operation = api::registry::REGISTRY.find_operation(name).unwrap();
        for field in [
            "title",
            "name",
            "description",
            "note",
            "reason",
            "method",
            "content",
        ] {
            if operation.input_schema()["properties"][field].is_object()
                && name != "grc.update_finding"
                && !operation
                    .route
                    .as_ref()
                    .is_some_and(|route| route.has_parameter(field))
            {
                arguments[field] = "Free Text".into();
            }
        }
        if call_by_message(&agent, operation, &arguments)
            .await
            .is_none_or(|response| !response.is_success())
        {
            call_by_rest(&app.admin, operation, &arguments).await;
        }
    }
    let mut words = Vec::new();
    app.load_verified_log()
        .await
        .iter()
        .for_each(|record| collect_words(record, &mut words));
    let is_identifier = |word: &String| {
        word.bytes().all(|byte| {
            byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._-#".contains(&byte)
        })
    };
    let is_control_id = |word: &String| word.contains(':') && !word.contains(' ');
    words.retain(|word| !is_identifier(word) && !is_control_id(word));
    assert_eq!(words, [""; 0]);
}
