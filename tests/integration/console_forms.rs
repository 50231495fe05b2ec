//! Console forms that are stale, resubmitted or rejected.

use std::time::Duration;

use harness::{
    assert_has,
    browser::HtmlForm,
    client::{Client, TestResponse},
    fault_injector::Fault,
    json::{as_string, merge_json, pluck_field},
    network::serve_on_loopback,
    samples::build_large_sarif,
    test_app::TestApp,
};
use model::time::Time;
use serde_json::{Value, json};

async fn create_ticket(admin: &Client, due_at: Option<String>) -> String {
    let ticket = admin
        .post(
            "/tickets",
            json!({ "title": "t", "priority": "low", "due_at": due_at }),
        )
        .await
        .expect_success();
    format!("/tickets/{}", as_string(&ticket["id"]))
}

#[tokio::test]
async fn a_stale_form_changes_only_the_edited_fields() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let agent = admin
        .register_agent(
            json!({ "capabilities": ["grc.list_findings", "label"], "description": "\na\r\nb " }),
        )
        .await;
    let finding = format!("/findings/{}", create_agent_finding(admin).await);
    let ticket = create_ticket(admin, None).await;
    let due_days = json!({ "finding_due_days": { "low": 5 } });
    for (path, title, edit, concurrent_change, expected) in [
        (
            &*agent.agent_path(),
            "Edit",
            ("name", "renamed"),
            json!({ "capabilities": [], "approval_required": ["grc.create_finding"] }),
            json!({
                "name": "renamed",
                "capabilities": [],
                "approval_required": ["grc.create_finding"],
                "description": "\na\r\nb ",
            }),
        ),
        (
            &ticket,
            "Change",
            ("priority", "high"),
            json!({ "status": "done" }),
            json!({ "priority": "high", "status": "done" }),
        ),
        (
            &finding,
            "Change",
            ("severity", "low"),
            json!({ "status": "resolved" }),
            json!({ "severity": "low", "status": "resolved" }),
        ),
        (
            "/settings",
            "Due dates",
            ("finding_due_days.high", "9"),
            due_days,
            json!({ "finding_due_days": { "critical": 7, "high": 9, "medium": 90, "low": 5 } }),
        ),
    ] {
        let form = admin.load_form(&format!("/console{path}"), title).await;
        admin.put(path, concurrent_change).await.expect_success();
        assert!(
            admin
                .submit_and_follow(&form)
                .await
                .contains("Nothing was edited"),
            "{path}"
        );
        assert!(
            admin
                .submit_and_follow(&form.set(edit.0, edit.1))
                .await
                .contains("Saved."),
            "{path}"
        );
        let record = admin.get_json(path).await;
        assert_eq!(merge_json(record.clone(), expected), record);
    }
}

async fn create_agent_finding(admin: &Client) -> String {
    admin
        .register_agent(json!({}))
        .await
        .create_finding(json!({ "control_id": "soc2:CC6.1" }))
        .await
}

#[tokio::test]
async fn a_conflict_on_an_edited_field_is_shown_with_the_input_kept() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let agent = admin
        .register_agent(json!({ "capabilities": ["grc.list_findings"] }))
        .await;
    let finding = format!("/findings/{}", create_agent_finding(admin).await);
    let ticket = create_ticket(admin, None).await;
    for (path, title, (name, value), concurrent_change, expected_text) in [
        (
            &*agent.agent_path(),
            "Edit",
            ("capabilities[]", "grc.create_ticket"),
            json!({ "capabilities": ["theirs"] }),
            "theirs",
        ),
        (
            &ticket,
            "Change",
            ("status", "in_progress"),
            json!({ "status": "done" }),
            "done",
        ),
        (
            &finding,
            "Link to controls",
            ("control_id[]", "soc2:CC6.2"),
            json!({ "control_id": ["soc2:CC7.1"] }),
            "soc2:CC7.1",
        ),
        (
            "/settings",
            "Webhooks",
            ("webhooks[lines].url", "https://mine.example/"),
            json!({ "webhooks": [{ "url": "https://theirs.example/" }] }),
            "theirs.example",
        ),
        (
            "/controls/soc2:CC6.1",
            "Set its status",
            ("status", "partial"),
            json!({ "status": "implemented" }),
            "implemented",
        ),
    ] {
        let subpage = if title == "Link to controls" {
            "/controls"
        } else {
            ""
        };
        let form = admin
            .load_form(&format!("/console{path}{subpage}"), title)
            .await
            .set(name, value);
        admin.put(path, concurrent_change).await.expect_success();
        let before = admin.get_json(path).await;
        let response = admin.submit_form(&form).await;
        let page = as_string(&response.body);
        assert!(
            response.status == 409
                && page.contains("someone changed this")
                && page.contains(expected_text),
            "{page}"
        );
        assert_eq!(admin.get_json(path).await, before);

        let retry = HtmlForm::parse(&page, title);
        assert!(retry.get_values(name).contains(&value), "{retry:?}");
        assert!(admin.submit_and_follow(&retry).await.contains("Saved."));
        assert!(admin.get_json(path).await.to_string().contains(value));
    }
}

#[tokio::test]
async fn a_stale_form_does_not_override_a_newer_flag_or_key() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    app.admin
        .put(&agent.agent_path(), json!({ "status": "inactive" }))
        .await
        .expect_success();
    let page = app
        .admin
        .load_page(&format!("/console{}", agent.agent_path()))
        .await;
    app.clock
        .advance(model::time::SignedDuration::from_millis(10));
    app.admin
        .put(&agent.agent_path(), json!({ "status": "flagged" }))
        .await
        .expect_success();
    app.admin
        .post(&format!("{}/rotate-key", agent.agent_path()), json!({}))
        .await
        .expect_success();
    for title in ["Reinstate", "Rotate the key"] {
        assert_eq!(
            app.admin
                .submit_form(&HtmlForm::parse(&page, title))
                .await
                .status,
            409,
            "{title}"
        );
    }
}

/// Calls `send` twice concurrently and once more afterwards. Asserts that all three responses are
/// equal and successful, and returns one.
async fn send_three_times(send: impl AsyncFn() -> TestResponse) -> String {
    let (first, second) = tokio::join!(send(), send());
    let [first, second, third] = [first, second, send().await].map(|response| {
        format!(
            "{} {:?} {}",
            response.status,
            response.headers.get("location"),
            response.body
        )
    });
    assert!(
        first == second && second == third && !first.starts_with(['4', '5']),
        "{first}\n{second}\n{third}"
    );
    first
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resubmitted_form_is_applied_once() {
    let app = TestApp::new().await;
    let admin = &app.admin;
    let slow_admin = &admin.on_instance(
        &app.spawn_instance(|_, _| Fault::Delay(Duration::from_millis(200)))
            .await,
    );
    let get_total = async |path: &str| admin.get_json(path).await["total"].clone();
    let site_url = serve_on_loopback(axum::Router::new()).await;
    admin
        .put("/settings", json!({ "scan_targets": [site_url] }))
        .await
        .expect_success();
    let creations = [
        ("/agents", "Register an agent", vec![("name", "n")]),
        ("/tickets", "Open a ticket", vec![("title", "t")]),
        (
            "/evidence",
            "Submit evidence",
            vec![("title", "t"), ("control_id[]", "soc2:CC6.1")],
        ),
        ("/scans", "Run a scan", vec![("target", &site_url)]),
    ];
    let pages = futures::future::join_all(creations.map(async |(path, title, values)| {
        let form = admin
            .load_form(
                &format!(
                    "/console{path}{}",
                    if path == "/evidence" { "/new" } else { "" }
                ),
                title,
            )
            .await;
        let form = values
            .iter()
            .fold(form, |form, (name, value)| form.set(name, value));
        let page = send_three_times(async || slow_admin.submit_form(&form).await).await;
        assert_eq!(get_total(path).await, 1, "{path}");
        page
    }))
    .await;
    let key = &pages[0][pages[0].find("cgrc_").unwrap()..][..45];
    admin.with_credential(key).get_json("/auth/me").await;
    let scan = json!({ "TableName": "countersign-records" }).to_string();
    assert!(!app.store.handle_request("Scan", scan).await.1.contains(key));

    let agent = admin.register_agent(json!({})).await;
    agent
        .update_finding(
            &agent.create_finding(json!({})).await,
            json!({ "status": "resolved" }),
        )
        .await
        .expect_success();
    let inbox = admin.load_page("/console/inbox").await;
    let item = format!(
        "claim {}",
        inbox
            .split("value=\"claim ")
            .nth(1)
            .unwrap()
            .split('"')
            .next()
            .unwrap()
    );
    let form = HtmlForm::parse(&inbox, "/console/inbox/decide")
        .add("item", &item)
        .add("decision", "sign");
    assert!(
        send_three_times(async || slow_admin.submit_form(&form).await)
            .await
            .contains("done=signed")
    );

    agent.create_finding(json!({})).await;
    let preview = admin
        .submit_form(
            &admin
                .load_form(&format!("/console{}", agent.agent_path()), "Recall")
                .await,
        )
        .await;
    let form = HtmlForm::parse(&as_string(&preview.body), "Go ahead?");
    let location = send_three_times(async || slow_admin.submit_form(&form).await).await;
    let recall = admin
        .get_json(
            location
                .split("/console")
                .nth(1)
                .unwrap()
                .split('"')
                .next()
                .unwrap(),
        )
        .await;
    assert_has!(recall, { "undone_count": 1 });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resubmitted_upload_is_applied_once() {
    let app = TestApp::without_workers().await;
    let slow_admin = app.admin.on_instance(
        &app.spawn_instance(|_, _| Fault::Delay(Duration::from_millis(200)))
            .await,
    );
    let form = app
        .admin
        .load_form("/console/findings", "/console/upload")
        .await;
    let upload = async |file: &str| {
        slow_admin
            .submit_multipart(&form.clone().set("file", file))
            .await
    };
    send_three_times(async || upload(&build_large_sarif(60).to_string()).await).await;
    assert_has!(app.admin.get_json("/assessments").await, { "total": 1 });

    let spreadsheet = "control_id,status\nsoc2:CC6.1,partial\n";
    let first_page = upload(spreadsheet).await.body;
    app.admin
        .put("/controls/soc2:CC6.1", json!({ "status": "implemented" }))
        .await
        .expect_success();
    assert_eq!(upload(spreadsheet).await.body, first_page);
    assert_has!(app.admin.get_json("/controls/soc2:CC6.1").await, { "status": "implemented" });

    let ambiguous = as_string(&upload("control,status\nAC-2,partial\n").await.body);
    assert!(ambiguous.contains("name the framework") && !ambiguous.contains("--framework"));
}

#[tokio::test]
async fn a_rejected_form_keeps_its_selections_and_omits_api_hints() {
    let app = TestApp::without_workers().await;
    let form = app.admin.load_form("/console/scans", "Run a scan").await;
    let page = as_string(
        &app.admin
            .submit_form(
                &form
                    .set("target", "https://a.example")
                    .set("scan_type", "api"),
            )
            .await
            .body,
    );
    assert!(
        page.contains("outside the scan scope") && !page.contains("PUT"),
        "{page}"
    );
    assert!(page.contains(r#"<option value="api" selected>"#), "{page}");
}

#[tokio::test]
async fn a_form_from_an_expired_session_can_be_resubmitted() {
    let app = TestApp::without_workers().await;
    let form = app
        .admin
        .load_form("/console/tickets", "Open a ticket")
        .await
        .set("title", "Typed with care");
    let response = app
        .admin
        .with_credential("expired")
        .submit_form(&form)
        .await;
    assert!(response.status == 401 && as_string(&response.body).contains("session has expired"));

    let signed_in = app.sign_in_user("acme", "admin").await;
    let confirmation = signed_in
        .submit_form(&HtmlForm::parse(
            &as_string(&response.body),
            "Open a ticket",
        ))
        .await;
    assert_has!(signed_in.get_json("/tickets").await, { "total": 0 });
    signed_in
        .submit_and_follow(&HtmlForm::parse(
            &as_string(&confirmation.body),
            "Open a ticket",
        ))
        .await;
    assert_eq!(
        pluck_field(&signed_in.get_json("/tickets").await["tickets"], "title"),
        ["Typed with care"]
    );
}

/// Returns the agent, the finding's id, and the console path of the approval.
async fn request_finding_resolution(app: &TestApp) -> (Client, String, String) {
    let agent = app
        .admin
        .register_agent(json!({ "approval_required": ["grc.update_finding"] }))
        .await;
    let finding_id = agent
        .create_finding(json!({ "title": "Open bucket", "severity": "critical" }))
        .await;
    let approval_id = as_string(
        &agent
            .update_finding(&finding_id, json!({ "status": "resolved" }))
            .await
            .expect_success()["approval_id"],
    );
    (
        agent,
        finding_id,
        format!("/console/approvals/{approval_id}"),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approval_links_to_the_records_in_its_arguments() {
    let app = TestApp::new().await;
    let (_, finding_id, path) = request_finding_resolution(&app).await;
    for page in [
        app.admin.load_page("/console/inbox").await,
        app.admin.load_page(&path).await,
    ] {
        assert!(
            page.contains(&format!(
                "/console/findings/{finding_id}\"><bdi>Open bucket"
            )) && page.contains("Critical")
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approved_call_that_fails_is_shown_as_failed() {
    let app = TestApp::new().await;
    let (agent, _, path) = request_finding_resolution(&app).await;
    app.admin
        .put(&agent.agent_path(), json!({ "capabilities": [] }))
        .await
        .expect_success();
    let page = app
        .admin
        .submit_and_follow(&app.admin.load_form(&path, "Decide").await)
        .await;
    assert!(
        page.contains("but it failed") && !page.contains("Saved.") && !page.contains("PUT"),
        "{page}"
    );
}

/// Creates eleven findings, each with a pending claim. Returns their ids, newest first. The newest
/// has a note by the agent `commenter`.
async fn create_claims(admin: &Client) -> Vec<String> {
    let claimant = admin.register_agent(json!({ "name": "claimant" })).await;
    let commenter = admin.register_agent(json!({ "name": "commenter" })).await;
    let observations = (0..21).map(|index| {
        json!({ "identity": index.to_string(),
            "title": format!("Finding {index}."),
            "severity": "low",
            "resource": "arn:aws:s3:::logs",
        })
    });
    admin
        .post(
            "/imports/parts",
            json!({ "observations": Value::from_iter(observations) }),
        )
        .await
        .expect_success();
    let ids: Vec<_> = admin
        .list_all_pages("/findings", "findings")
        .await
        .iter()
        .map(|finding| as_string(&finding["id"]))
        .collect();
    for id in &ids {
        claimant
            .update_finding(id, json!({ "status": "resolved" }))
            .await
            .expect_success();
    }
    commenter
        .update_finding(&ids[0], json!({ "note": "Not fixed" }))
        .await
        .expect_success();

    ids
}

#[tokio::test]
async fn the_inbox_attributes_a_note_to_its_author() {
    let app = TestApp::without_workers().await;
    create_claims(&app.admin).await;
    let first_page = app.admin.load_page("/console/inbox").await;
    assert!(
        first_page
            .split("Latest note, by ")
            .nth(1)
            .unwrap()
            .split("Not fixed")
            .next()
            .unwrap()
            .contains("commenter")
    );
}

#[tokio::test]
async fn the_inbox_counts_the_controls_that_it_omits() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let control_ids: Vec<_> = (1..=7).map(|index| format!("soc2:CC6.{index}")).collect();
    let id = agent
        .create_finding(json!({ "control_id": control_ids }))
        .await;
    agent
        .update_finding(&id, json!({ "status": "resolved" }))
        .await
        .expect_success();
    assert!(
        app.admin
            .load_page("/console/inbox")
            .await
            .contains("and 2 more")
    );
}

#[tokio::test]
async fn the_inbox_pages_its_claims() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let ids = create_claims(admin).await;
    let first_page = admin.load_page("/console/inbox").await;
    assert!(first_page.contains("arn:aws:s3:::logs") && !first_page.contains("Finding 0."));
    assert!(
        admin
            .load_page(&format!("/console/inbox?claims={}", ids[19]))
            .await
            .contains("Finding 0.")
    );
    assert!(first_page.contains(&format!("/console/inbox?claims={}", ids[19])));
}

#[tokio::test]
async fn the_inbox_names_the_items_that_could_not_be_signed() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let ids = create_claims(admin).await;
    let first_page = admin.load_page("/console/inbox").await;
    let form = HtmlForm::parse(&first_page, "/console/inbox/decide").add("decision", "sign");
    let form = form
        .add("item", &format!("claim {} {}", ids[1], Time::EPOCH))
        .add("item", &format!("claim {} {}", ids[2], app.clock.now()));
    let page = as_string(&admin.submit_form(&form).await.body);
    assert!(
        page.contains("1 of 2 succeeded")
            && page.contains("Finding 19.")
            && !page.contains("Finding 18."),
        "{page}"
    );
}

#[tokio::test]
async fn unchecking_an_implied_capability_shows_a_warning() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({ "capabilities": ["grc.list_findings", "grc.get_finding"] }))
        .await;
    let form = app
        .admin
        .load_form(&format!("/console{}", agent.agent_path()), "Edit")
        .await;
    let page = app
        .admin
        .submit_and_follow(&form.set("capabilities[]", "grc.list_findings"))
        .await;
    assert!(
        page.contains("can still call a tool that you unticked") && !page.contains("Saved."),
        "{page}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reinstated_agent_without_a_key_is_marked() {
    let app = TestApp::new().await;
    let agent = app.admin.register_agent(json!({})).await;
    crate::recall::recall_agent(&app, &agent, Time::EPOCH, false).await;
    let reinstated = app
        .admin
        .put(
            &agent.agent_path(),
            json!({ "status": "active", "reinstate": true }),
        )
        .await
        .expect_success();
    assert_has!(reinstated, { "status": "active", "has_key": false });
    for path in [
        "/console/agents".to_owned(),
        format!("/console{}", agent.agent_path()),
    ] {
        assert!(app.admin.load_page(&path).await.contains("No key"));
    }
}

#[tokio::test]
async fn a_ticket_that_is_due_today_is_not_overdue() {
    let app = TestApp::without_workers().await;
    let ticket = create_ticket(&app.admin, Some(app.clock.now().format_date())).await;
    for path in ["/console/tickets".to_owned(), format!("/console{ticket}")] {
        let page = app.admin.load_page(&path).await;
        assert!(
            page.contains(&app.clock.now().format_date()) && !page.contains("class=\"overdue\""),
            "{page}"
        );
    }
}
