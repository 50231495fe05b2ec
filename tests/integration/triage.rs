//! Notes, ownership, bulk updates and notifications.

use harness::{
    assert_has,
    browser::HtmlForm,
    json::{as_string, pluck_field},
    samples::{build_critical_sarif, build_large_sarif},
    test_app::TestApp,
};
use model::time::{MINUTE, SECOND};
use serde_json::{Value, json};

async fn import_findings(app: &TestApp, count: usize) -> Vec<Value> {
    app.admin
        .post("/imports?source=ci", build_large_sarif(count))
        .await
        .expect_success();
    pluck_field(
        &app.admin
            .list_all_pages("/findings", "findings")
            .await
            .into(),
        "id",
    )
}

#[tokio::test]
async fn a_finding_returns_its_notes_within_the_readers_clearance() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let cleared = app
        .admin
        .register_agent(json!({ "data_classifications": ["restricted"] }))
        .await;
    let secret_id = cleared
        .create_finding(json!({ "classification": "restricted" }))
        .await;
    cleared
        .call_tool("get_finding", json!({ "finding_id": secret_id }))
        .await
        .expect_success();
    let id = agent.create_finding(json!({})).await;
    for (author, note) in [(&agent, "first"), (&cleared, "secret"), (&agent, "third")] {
        author
            .update_finding(&id, json!({ "note": note }))
            .await
            .expect_success();
    }
    let notes = agent
        .call_tool("get_finding", json!({ "finding_id": id }))
        .await
        .expect_success()["notes"]
        .take();
    assert_eq!(pluck_field(&notes, "text"), ["first", "third"]);
    assert_eq!(notes[0]["by"]["id"], agent.id);
    cleared
        .update_finding(&id, json!({ "assignee": "leak" }))
        .await
        .assert_error("permission_denied", "has read restricted data");
    app.admin
        .post(
            "/redactions",
            json!({ "record_id": id, "fields": "note", "reason": "a secret" }),
        )
        .await
        .expect_success();
    assert_eq!(
        pluck_field(
            &app.admin.get_json(&format!("/findings/{id}")).await["notes"],
            "text"
        ),
        ["[redacted]"; 3]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recall_withdraws_the_agents_notes_and_assignments() {
    let app = TestApp::new().await;
    let agent = app.admin.register_agent(json!({})).await;
    let id = as_string(&import_findings(&app, 1).await[0]);
    let path = format!("/findings/{id}");
    app.admin
        .put(&path, json!({ "note": "kept", "assignee": "ada" }))
        .await
        .expect_success();
    for note in ["first", "second"] {
        agent
            .update_finding(&id, json!({ "note": note, "assignee": note }))
            .await
            .expect_success();
    }
    app.admin
        .post(
            &format!("{}/recall", agent.agent_path()),
            json!({ "since": "2020-01-01" }),
        )
        .await
        .expect_success();
    app.admin
        .put(&path, json!({ "note": "later" }))
        .await
        .expect_success();
    let finding = app.admin.get_json(&path).await;
    assert_eq!(pluck_field(&finding["notes"], "text"), ["kept", "later"]);
    assert_has!(finding, { "assignee": "ada" });
}

#[tokio::test]
async fn a_duplicate_names_its_original_and_both_signers() {
    let app = TestApp::without_workers().await;
    let [first, second] = app.admin.register_agents().await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(first.create_finding(json!({ "severity": "low" })).await);
    }
    first
        .update_finding(&ids[0], json!({ "duplicate_of": ids[0] }))
        .await
        .assert_error("invalid_params", "another finding");
    assert_has!(first.update_finding(&ids[0], json!({ "duplicate_of": ids[1] })).await.expect_success(), { "status": "open", "duplicate_of": ids[1], "resolved_by": null });
    second
        .update_finding(&ids[0], json!({ "duplicate_of": ids[2] }))
        .await
        .assert_error("permission_denied", "duplicate_of");
    second
        .update_finding(&ids[1], json!({ "duplicate_of": ids[0] }))
        .await
        .assert_error("invalid_params", "not itself a duplicate");
    assert_has!(second.update_finding(&ids[0], json!({ "resolution": "duplicate" })).await.expect_success(), {
        "resolution": "duplicate", "duplicate_of": ids[1],
        "resolved_by": { "type": "agent", "id": first.id }, "countersigned_by": { "type": "agent", "id": second.id },
    });
    assert_has!(second.update_finding(&ids[0], json!({ "status": "open" })).await.expect_success(), { "duplicate_of": null, "resolved_at": null, "countersigned_at": null });
}

#[tokio::test]
async fn a_bulk_update_has_a_result_and_an_audit_record_for_each_finding() {
    let app = TestApp::without_workers().await;
    let mut ids = import_findings(&app, 99).await;
    ids.push(json!(uuid::Uuid::nil()));
    let agent = app
        .admin
        .register_agent(json!({ "capabilities": ["grc.update_finding"] }))
        .await;
    let update = json!({ "finding_ids": ids, "resolution": "fixed", "note": "hunter2" });
    let output = agent
        .call_tool("update_findings", update.clone())
        .await
        .expect_success();
    assert_eq!(
        pluck_field(&output["results"], "outcome"),
        [vec!["awaiting_countersign"; 99], vec!["failed"]].concat()
    );
    assert_has!(output["results"][99]["error"], { "code": "validation_error" });
    let records = app
        .admin
        .list_all_pages(&format!("/audit?actor={}", agent.id), "records")
        .await;
    assert!(
        ids.iter()
            .all(|id| records.iter().any(|record| record["subject"] == *id))
    );
    app.admin
        .put(
            "/findings",
            json!({ "finding_ids": ids, "confirm_claim": true }),
        )
        .await
        .expect_success();
    assert_has!(app.admin.get_json("/findings?status=resolved").await, { "total": 99 });

    let reader = app
        .admin
        .register_agent(json!({ "capabilities": ["grc.list_findings"] }))
        .await;
    reader
        .call_tool("update_findings", update)
        .await
        .assert_error("permission_denied", "grc.update_finding");
    agent
        .call_tool(
            "update_findings",
            json!({ "finding_ids": vec![&ids[0]; 101] }),
        )
        .await
        .assert_error("invalid_params", "at most 100");
}

#[tokio::test]
async fn redacting_each_finding_erases_the_note_of_a_bulk_update() {
    let app = TestApp::without_workers().await;
    let ids = import_findings(&app, 2).await;
    let agent = app.admin.register_agent(json!({})).await;
    agent
        .call_tool(
            "update_findings",
            json!({ "finding_ids": ids, "note": "hunter2" }),
        )
        .await
        .expect_success();
    for id in ids {
        app.admin
            .post(
                "/redactions",
                json!({ "record_id": id, "reason": "a secret" }),
            )
            .await
            .expect_success();
    }
    app.advance_time_and_run_jobs(SECOND).await;
    app.seal_audit_log().await;
    assert!(
        !app.admin
            .export_audit_log("with_text=true")
            .await
            .contains("hunter2")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bulk_update_needs_the_approval_of_a_single_one() {
    let app = TestApp::new().await;
    let ids = import_findings(&app, 3).await;
    let agent = app
        .admin
        .register_agent(json!({ "approval_required": ["grc.update_finding"] }))
        .await;
    let pending = agent
        .call_tool(
            "update_findings",
            json!({ "finding_ids": ids, "status": "in_progress" }),
        )
        .await
        .expect_success();
    assert_has!(pending, { "status": "pending_approval" });
    assert_has!(app.admin.get_json("/findings?status=in_progress").await, { "total": 0 });
    let approval = app
        .admin
        .post(
            &format!("/approvals/{}/approve", as_string(&pending["approval_id"])),
            json!({}),
        )
        .await
        .expect_success();
    assert_eq!(
        pluck_field(&approval["result"]["results"], "status"),
        ["in_progress"; 3]
    );
    let history = app
        .admin
        .get_json(&format!("/findings/{}/history", as_string(&ids[0])))
        .await;
    assert_eq!(history["history"][0]["approval_id"], pending["approval_id"]);
}

#[tokio::test]
async fn webhooks_get_their_events_in_their_format() {
    let app = TestApp::without_workers().await;
    app.instance
        .clone()
        .with_service(std::sync::Arc::new(domain::alerts::PublicUrl(
            "https://grc.example".to_owned(),
        )));
    let (sender, deliveries) = std::sync::mpsc::channel();
    let receive = async move |uri: axum::http::Uri, body: String| {
        sender
            .send((
                uri.path().to_owned(),
                serde_json::from_str::<Value>(&body).unwrap(),
            ))
            .unwrap()
    };
    let url = harness::network::serve_on_loopback(axum::Router::new().fallback(receive)).await;
    let webhooks = json!([
        { "url": format!("{url}/slack"), "format": "slack", "events": ["ticket_created"] },
        { "url": format!("{url}/standard"), "events": ["ticket_assigned", "claim_waiting"] },
    ]);
    app.admin
        .put("/settings", json!({ "webhooks": webhooks }))
        .await
        .expect_success();
    let receive_one = async |expected_path: &str| {
        app.advance_time_and_run_jobs(SECOND).await;
        let [(path, body)] = &deliveries.try_iter().collect::<Vec<_>>()[..] else {
            panic!("expected one delivery to {expected_path}")
        };
        assert_eq!(path, expected_path);
        body.clone()
    };
    let ticket = app
        .admin
        .post(
            "/tickets",
            json!({ "title": "<!channel> & <https://evil.example|x>", "priority": "low" }),
        )
        .await
        .expect_success();
    let link = format!(
        "https://grc.example/console/tickets/{}",
        as_string(&ticket["id"])
    );
    assert_has!(receive_one("/slack").await, { "text": format!("<{link}|New ticket>: &lt;!channel&gt; &amp; &lt;https://evil.example|x&gt;") });
    app.admin
        .post(
            "/tickets",
            json!({ "title": "Merger", "priority": "low", "classification": "confidential" }),
        )
        .await
        .expect_success();
    assert!(!receive_one("/slack").await.to_string().contains("Merger"));

    for _ in 0..2 {
        app.admin
            .put(
                &format!("/tickets/{}", as_string(&ticket["id"])),
                json!({ "assignee": "ada" }),
            )
            .await
            .expect_success();
    }
    assert_has!(receive_one("/standard").await["data"], { "console_url": link });
    let ids = import_findings(&app, 3).await;
    let agent = app.admin.register_agent(json!({})).await;
    agent
        .call_tool(
            "update_findings",
            json!({ "finding_ids": ids, "status": "resolved" }),
        )
        .await
        .expect_success();
    let claim = receive_one("/standard").await;
    assert_eq!(
        (&claim["type"], &claim["data"]["count"]),
        (&json!("claim_waiting"), &json!(3))
    );
}

/// The target of the link with `label`.
fn find_link(html: &str, label: &str) -> String {
    let (before, _) = html
        .split_once(&format!(">{label}</a>"))
        .unwrap_or_else(|| panic!("no link {label} in {html}"));
    before
        .rsplit_once("href=\"")
        .unwrap()
        .1
        .split('"')
        .next()
        .unwrap()
        .replace("&amp;", "&")
}

#[tokio::test]
async fn an_imports_alert_links_to_the_findings_that_it_created_or_reopened() {
    let app = TestApp::without_workers().await;
    for (source, count) in [("other", 5), ("ci", 2), ("ci", 1), ("ci", 3)] {
        app.admin
            .post(
                &format!("/imports?source={source}"),
                build_critical_sarif(count),
            )
            .await
            .expect_success();
    }
    app.advance_time_and_run_jobs(5 * MINUTE).await;
    let list = app
        .admin
        .load_page(&find_link(
            &app.admin.load_page("/console/alerts").await,
            "2 critical",
        ))
        .await;
    assert!(
        list.contains("2 in total") && list.contains("module_1") && list.contains("module_2"),
        "{list}"
    );
}

#[tokio::test]
async fn the_console_closes_a_filtered_page_and_keeps_the_filter() {
    let app = TestApp::without_workers().await;
    import_findings(&app, 100).await;
    let list = app
        .admin
        .load_page("/console/findings?severity=low&status=open&status=in_progress")
        .await;
    let form = HtmlForm::parse(
        &app.admin.load_page(&find_link(&list, "Select all")).await,
        "/console/bulk/findings",
    );
    assert_eq!(form.get_values("id").len(), 20);
    let page = app
        .admin
        .submit_and_follow(&form.set("change", "resolution=false_positive"))
        .await;
    assert!(
        page.contains("Saved.") && page.contains("Nothing matches these filters"),
        "{page}"
    );
    assert_has!(app.admin.get_json("/findings?resolution=false_positive").await, { "total": 20 });
}

#[tokio::test]
async fn the_console_pages_in_both_directions() {
    let app = TestApp::without_workers().await;
    import_findings(&app, 60).await;
    let mut page = app.admin.load_page("/console/findings?sort=severity").await;
    let list_ids = |page: &str| {
        HtmlForm::parse(
            &page.replace("name=\"id\"", "name=\"id\" checked"),
            "/console/bulk/findings",
        )
        .get_values("id")
        .join(" ")
    };
    let mut pages = vec![list_ids(&page)];
    for label in ["Next page", "Next page", "Previous page", "Previous page"] {
        page = app.admin.load_page(&find_link(&page, label)).await;
        pages.push(list_ids(&page));
    }
    assert!(pages[0] != pages[1] && pages[1] != pages[2]);
    assert_eq!((&pages[3], &pages[4]), (&pages[1], &pages[0]));
}
