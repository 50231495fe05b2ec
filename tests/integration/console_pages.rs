//! The console's access checks, tested with plain requests. `tests/clients` has the browser tests.

use api::registry::REGISTRY;
use harness::{
    assert_has,
    client::{Client, TestResponse},
    json::{as_string, pluck_field},
    test_app::TestApp,
};
use model::time::DAY;
use serde_json::json;
use shared::engine::Effect;

/// Sends a `POST` if `form` is given, and otherwise a `GET`. An empty `origin` sends no header.
async fn send_console_request(
    user: &Client,
    path: &str,
    form: Option<&str>,
    origin: &str,
) -> TestResponse {
    let request = axum::http::Request::builder()
        .method(if form.is_some() { "POST" } else { "GET" })
        .uri(format!("/console{path}"));
    let mut request = request.header(
        "cookie",
        format!("other=1; countersign_session={}", user.credential),
    );
    request.headers_mut().unwrap().extend(
        Some(origin)
            .filter(|origin| !origin.is_empty())
            .map(|origin| (axum::http::header::ORIGIN, origin.parse().unwrap())),
    );
    user.send_request(request, form.unwrap_or_default().to_owned())
        .await
}

pub async fn load_console_page(user: &Client, path: &str) -> String {
    let response = send_console_request(user, path, None, "http://localhost").await;
    assert_eq!(response.status, 200, "{path}: {}", response.body);
    as_string(&response.body)
}

pub async fn submit_console_form(user: &Client, path: &str, form: &str) -> TestResponse {
    let overview = load_console_page(user, "").await;
    let csrf = &overview.split("name=\"csrf\" value=\"").nth(1).unwrap()[..64];
    send_console_request(user, path, Some(&format!("csrf={csrf}&{form}")), "").await
}

async fn sign_in(app: &TestApp, token: &str, origin: &str) -> TestResponse {
    let request = axum::http::Request::post("/console/sign-in")
        .header("x-forwarded-proto", "https")
        .header("origin", origin);
    app.admin
        .send_request(request, format!("token={token}"))
        .await
}

/// Space-separated. The first path is empty, and is the overview.
pub const SECTION_PATHS: &str = " /inbox /agents /findings /tickets /frameworks /frameworks/soc2 /controls/soc2:CC6.1 /evidence /packages /users /scans /calls /recalls /audit /alerts /settings /mcp-servers /policies /gateway-calls";

#[tokio::test]
async fn every_page_is_served_only_to_a_user_with_a_role() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let guest = app.sign_in_user("acme", "guest").await;
    for path in SECTION_PATHS.split(' ') {
        for non_user in [&agent, &agent.with_credential("")] {
            assert_eq!(
                send_console_request(non_user, path, None, "").await.headers["location"],
                "/console/sign-in"
            );
        }
        assert_eq!(
            send_console_request(&guest, path, None, "").await.status,
            403
        );
        let response = send_console_request(&app.admin, path, None, "").await;
        assert!(
            response.status == 200
                && response.headers["content-security-policy"]
                    .to_str()
                    .unwrap()
                    .starts_with("default-src 'none'; style-src 'self';")
        );
    }
}

#[tokio::test]
async fn another_organisations_record_is_not_found() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    assert_eq!(
        send_console_request(
            &app.sign_in_user("globex", "admin").await,
            &agent.agent_path(),
            None,
            ""
        )
        .await
        .status,
        404
    );
}

#[tokio::test]
async fn the_session_cookie_is_hidden_from_scripts_and_other_sites() {
    let app = TestApp::without_workers().await;

    let cookie = sign_in(&app, &app.admin.credential, "https://localhost")
        .await
        .headers["set-cookie"]
        .to_str()
        .unwrap()
        .to_owned();
    assert!(
        cookie.ends_with("; HttpOnly; SameSite=Lax; Secure; Path=/console"),
        "{cookie}"
    );
}

#[tokio::test]
async fn a_failed_sign_in_sets_no_cookie() {
    let app = TestApp::without_workers().await;
    for (token, origin, status) in [
        ("forged", "https://localhost", 401),
        (&app.admin.credential, "https://evil.example", 403),
    ] {
        let response = sign_in(&app, token, origin).await;
        assert!(response.status == status && !response.headers.contains_key("set-cookie"));
    }
}

#[tokio::test]
async fn a_form_requires_its_sessions_csrf_token_and_origin() {
    let app = TestApp::without_workers().await;
    let viewer = app.sign_in_user("acme", "viewer").await;
    let form = "name=n&agent_type=audit";
    let viewer_csrf_token = load_console_page(&viewer, "")
        .await
        .split("name=\"csrf\" value=\"")
        .nth(1)
        .unwrap()[..64]
        .to_owned();
    for path in ["/do/register_agent", "/inbox/decide", "/sign-out"] {
        for forged in [form.to_owned(), format!("csrf={viewer_csrf_token}&{form}")] {
            assert_eq!(
                send_console_request(&app.admin, path, Some(&forged), "http://localhost")
                    .await
                    .status,
                403
            );
        }
    }
    assert_eq!(
        send_console_request(
            &viewer,
            "/sign-out",
            Some(&format!("csrf={viewer_csrf_token}")),
            "https://evil.example"
        )
        .await
        .status,
        403
    );
    let records = app.admin.list_all_pages("/audit", "records").await;
    assert!(records.iter().all(|record| record.get("changes").is_none()));
}

#[tokio::test]
async fn a_viewer_cannot_change_anything() {
    let app = TestApp::without_workers().await;
    let viewer = app.sign_in_user("acme", "viewer").await;
    let form = "name=n&agent_type=audit";
    for operation in REGISTRY
        .operations()
        .filter(|operation| operation.effect != Effect::Read)
    {
        assert_eq!(
            submit_console_form(&viewer, &format!("/do/{}", operation.name), form)
                .await
                .status,
            403,
            "{}",
            operation.name
        );
    }
    assert_eq!(
        submit_console_form(&viewer, "/inbox/decide", "decision=sign")
            .await
            .status,
        403
    );
    assert!(
        app.load_verified_log()
            .await
            .iter()
            .all(|record| record.get("changes").is_none())
    );
    for path in SECTION_PATHS.split(' ') {
        assert_eq!(
            load_console_page(&viewer, path)
                .await
                .matches("method=\"post\"")
                .count(),
            1,
            "{path} has a form other than sign-out"
        );
    }
    assert_eq!(
        submit_console_form(&app.admin, "/do/register_agent", form)
            .await
            .status,
        200
    );
}

#[tokio::test]
async fn a_form_never_redirects_to_another_site() {
    let app = TestApp::without_workers().await;
    let response = submit_console_form(
        &app.admin,
        "/do/update_settings",
        "back=https://evil.example",
    )
    .await;
    assert_eq!(response.headers["location"], "/console?done=saved");
}

#[tokio::test]
async fn a_rejected_form_keeps_its_input() {
    let app = TestApp::without_workers().await;
    let response = submit_console_form(
        &app.admin,
        "/do/update_settings",
        "scan_targets[lines]=https://a.example%0D%0Anot+an+origin",
    )
    .await;
    assert!(
        response.status == 422
            && as_string(&response.body).contains("https://a.example\nnot an origin</textarea>"),
        "{}",
        response.body
    );
}

#[tokio::test]
async fn a_claim_that_changed_after_it_was_shown_is_not_signed() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let id = agent.create_finding(json!({})).await;
    let claimed_finding = agent
        .update_finding(&id, json!({ "status": "resolved" }))
        .await
        .expect_success();
    app.clock
        .advance(model::time::SignedDuration::from_millis(10));
    agent
        .update_finding(&id, json!({ "resolution": "false_positive" }))
        .await
        .expect_success();
    let response = submit_console_form(
        &app.admin,
        "/inbox/decide",
        &format!(
            "decision=sign&item=claim+{id}+{}",
            as_string(&claimed_finding["updated_at"])
        ),
    )
    .await;
    assert!(as_string(&response.body).contains("0 of 1 succeeded"));
    assert_has!(
        app.admin.get_json(&format!("/findings/{id}")).await,
        { "status": "open", "awaiting_countersign": true }
    );
}

#[tokio::test]
async fn an_audit_record_names_a_changed_agent_and_omits_its_placeholder_trust_time() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({ "name": "triager" })).await;
    let id = agent.create_finding(json!({})).await;
    agent
        .update_finding(&id, json!({ "status": "resolved" }))
        .await
        .expect_success();
    app.admin
        .put(&format!("/findings/{id}"), json!({ "confirm_claim": true }))
        .await
        .expect_success();
    let audit_id = as_string(&app.admin.get_json("/audit").await["records"][0]["id"]);
    let page = app
        .admin
        .load_page(&format!("/console/audit/{audit_id}"))
        .await;
    let (_, agent_card) = page.split_once("Changed agent ").unwrap();
    assert!(agent_card.contains("triager") && agent_card.contains("No points"));
    assert!(!page.contains("1970-01-01"));
}

#[tokio::test]
async fn open_findings_are_counted_by_age() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let mut finding_ids = Vec::new();
    for days in [61, 23, 1, 6] {
        finding_ids.push(agent.create_finding(json!({})).await);
        app.advance_time_and_run_jobs(days * DAY).await;
    }
    let get_high_severity_row =
        async || app.admin.get_json("/findings/summary").await["open"][1].take();
    assert_eq!(
        get_high_severity_row().await,
        json!({
            "severity": "high",
            "total": 4,
            "in_progress": 0,
            "under_7_days": 1,
            "under_30_days": 1,
            "under_90_days": 1,
            "older": 1,
        })
    );
    app.admin
        .put(
            &format!("/findings/{}", finding_ids[0]),
            json!({ "status": "resolved" }),
        )
        .await
        .expect_success();
    assert_has!(get_high_severity_row().await, { "total": 3, "older": 0 });
}

#[tokio::test]
async fn the_score_of_each_day_is_kept() {
    let app = TestApp::without_workers().await;
    for (control, days) in [("LLM01", 61), ("LLM02", 23), ("LLM03", 1), ("LLM04", 6)] {
        app.admin
            .put(
                &format!("/controls/owasp-llm:{control}"),
                json!({ "status": "implemented" }),
            )
            .await
            .expect_success();
        app.advance_time_and_run_jobs(days * DAY).await;
    }
    let history = app.admin.get_json("/score/history").await["history"].take();
    assert_eq!(pluck_field(&history, "score"), [10.0, 20.0, 30.0, 40.0]);
    assert_has!(
        history[0],
        { "date": (app.clock.now() - 30 * DAY).format_date(), "frameworks": { "owasp-llm": 10.0 } }
    );
}
