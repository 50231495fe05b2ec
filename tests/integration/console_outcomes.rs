//! The console reports the actual outcome of an approval, an expired session and a recall.

use std::time::Duration;

use harness::{
    assert_has,
    browser::HtmlForm,
    client::Client,
    json::as_string,
    network::{find_free_port, serve_on_loopback},
    test_app::TestApp,
};
use model::time::Time;
use serde_json::json;

const SUCCESS_NOTICE: &str = r#"class="notice""#;

fn get_closed_port_url() -> String {
    format!("http://127.0.0.1:{}", find_free_port())
}

/// Returns the id of a pending approval for an agent's scan of `target`.
async fn request_scan(admin: &Client, target: &str) -> String {
    let settings = json!({ "scan_targets": [target] });
    admin.put("/settings", settings).await.expect_success();
    let options = json!({ "approval_required": ["grc.trigger_scan"] });
    let agent = admin.register_agent(options).await;
    let response = agent.call_tool("trigger_scan", json!({ "target": target }));
    as_string(&response.await.expect_success()["approval_id"])
}

/// Waits until the only scan has `status`, and returns the path of its page.
async fn wait_for_scan(admin: &Client, status: &str) -> String {
    for _ in 0..600 {
        let scan = &admin.get_json("/scans").await["scans"][0];
        if scan["status"] == status {
            return format!("/console/scans/{}", as_string(&scan["scan_id"]));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("no scan has the status {status} after 60 s");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approved_scan_that_fails_is_never_shown_as_a_success() {
    let app = TestApp::new().await;
    let admin = &app.admin;
    let approval_id = request_scan(admin, &get_closed_port_url()).await;
    let path = format!("/console/approvals/{approval_id}");
    let form = admin.load_form(&path, "Decide").await;
    let first_page = admin.submit_and_follow(&form).await;
    let scan_path = wait_for_scan(admin, "failed").await;
    let final_page = admin.load_page(&path).await;
    for page in [&first_page, &final_page] {
        assert!(page.contains(&scan_path), "{page}");
        assert!(!page.contains(SUCCESS_NOTICE), "{page}");
        assert!(!page.contains("Completed"), "{page}");
    }
    assert!(final_page.contains("but the scan failed"), "{final_page}");
    assert!(!final_page.contains("running"), "{final_page}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approved_scan_that_completes_is_shown_as_completed() {
    let app = TestApp::new().await;
    let admin = &app.admin;
    let site = axum::Router::new().route("/", axum::routing::get("hello"));
    let approval_id = request_scan(admin, &serve_on_loopback(site).await).await;
    let path = format!("/console/approvals/{approval_id}");
    let form = admin.load_form(&path, "Decide").await;
    admin.submit_and_follow(&form).await;
    let scan_path = wait_for_scan(admin, "completed").await;
    let page = admin.load_page(&path).await;
    assert!(page.contains("the scan has completed"), "{page}");
    assert!(page.contains(SUCCESS_NOTICE), "{page}");
    assert!(page.contains(&scan_path), "{page}");
}

#[tokio::test(flavor = "multi_thread")]
async fn signing_a_scan_in_the_inbox_links_to_the_scan() {
    let app = TestApp::new().await;
    let admin = &app.admin;
    let approval_id = request_scan(admin, &get_closed_port_url()).await;
    let form = admin
        .load_form("/console/inbox", "/console/inbox/decide")
        .await
        .add("item", &format!("approval {approval_id}"))
        .add("decision", "sign");
    let page = as_string(&admin.submit_form(&form).await.body);
    let scan_path = wait_for_scan(admin, "failed").await;
    assert!(page.contains(&scan_path), "{page}");
    assert!(!page.contains(SUCCESS_NOTICE), "{page}");
}

/// Submits `form` with an expired session, and returns the form of the session-expired page.
async fn submit_with_expired_session(admin: &Client, form: &HtmlForm) -> HtmlForm {
    let response = admin.with_credential("expired").submit_form(form).await;
    assert_eq!(response.status, 401);
    HtmlForm::parse(&as_string(&response.body), &form.action)
}

#[tokio::test]
async fn a_form_from_an_expired_session_needs_one_confirmation() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let agent = admin.register_agent(json!({})).await;
    let agent_page = admin
        .load_page(&format!("/console{}", agent.agent_path()))
        .await;
    let edit_form = HtmlForm::parse(&agent_page, "Edit").set("name", "renamed");
    // This form has only hidden fields.
    let deregister_form = HtmlForm::parse(&agent_page, "Deregister");
    for (form, field, expected) in [
        (edit_form, "name", "renamed"),
        (deregister_form, "status", "inactive"),
    ] {
        let resubmission = submit_with_expired_session(admin, &form).await;
        let response = admin.submit_form(&resubmission).await;
        let page = as_string(&response.body);
        assert_eq!(response.status, 200, "{page}");
        assert!(page.contains("Confirm your change"), "{page}");
        assert!(!page.contains(r#"role="alert""#), "{page}");
        assert_ne!(admin.get_json(&agent.agent_path()).await[field], expected);

        let confirmation = HtmlForm::parse(&page, &form.action);
        admin.submit_and_follow(&confirmation).await;
        assert_eq!(admin.get_json(&agent.agent_path()).await[field], expected);
    }
}

#[tokio::test]
async fn a_form_from_an_expired_session_is_rejected_for_a_viewer_or_another_origin() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let form = admin.load_form("/console/tickets", "Open a ticket").await;
    let form = submit_with_expired_session(admin, &form.set("title", "t")).await;
    let viewer = app.sign_in_user("acme", "viewer").await;
    assert_eq!(viewer.submit_form(&form).await.status, 403);

    let request = admin
        .build_console_request("POST", &form.action)
        .header("origin", "https://other.example");
    let body = format!("csrf={}&title=t&priority=low", form.get_values("csrf")[0]);
    assert_eq!(admin.send_request(request, body).await.status, 403);
    assert_has!(admin.get_json("/tickets").await, { "total": 0 });
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_without_a_key_shows_no_key_creation_time() {
    let app = TestApp::new().await;
    let admin = &app.admin;
    let agent = admin.register_agent(json!({})).await;
    let path = agent.agent_path();
    let recall = json!({ "since": Time::EPOCH });
    admin
        .post(&format!("{path}/recall"), recall)
        .await
        .expect_success();
    let reinstatement = json!({ "status": "active", "reinstate": true });
    admin.put(&path, reinstatement).await.expect_success();
    let assert_pages = async |has_key: bool| {
        for (page_path, creation_time) in [
            ("/agents", r#"data-label="Key created"><time"#),
            (&path, "<dt>Key created</dt>"),
        ] {
            let page = admin.load_page(&format!("/console{page_path}")).await;
            assert_eq!(page.contains("No key"), !has_key, "{page}");
            assert_eq!(page.contains(creation_time), has_key, "{page}");
        }
    };
    assert_pages(false).await;
    let rotate_path = format!("{path}/rotate-key");
    admin.post(&rotate_path, json!({})).await.expect_success();
    assert_pages(true).await;
}
