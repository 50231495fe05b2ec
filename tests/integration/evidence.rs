use harness::{
    assert_has,
    client::{Client, TestResponse},
    json::{as_string, merge_json, pluck_field},
    test_app::TestApp,
};
use model::time::DAY;
use serde_json::{Value, json};

async fn submit_evidence(agent: &Client, fields: Value) -> String {
    let defaults = json!({ "control_id": "soc2:CC6.1", "title": "Access review", "proposed_status": "implemented" });
    as_string(
        &agent
            .call_tool("submit_evidence", merge_json(defaults, fields))
            .await
            .expect_success()["id"],
    )
}

async fn accept_evidence(agent: &Client, id: &str) -> TestResponse {
    agent
        .call_tool(
            "review_evidence",
            json!({ "evidence_id": id, "decision": "accept" }),
        )
        .await
}

#[tokio::test]
async fn evidence_counts_from_its_acceptance_until_its_expiry() {
    let app = TestApp::without_workers().await;
    let [author, reviewer] = app.admin.register_agents().await;
    let get_control = async || app.admin.get_json("/controls/soc2:CC6.1").await;
    app.admin
        .send(
            "POST",
            "/imports",
            "control,status\nsoc2:CC6.1,not implemented",
        )
        .await
        .expect_success();
    let content = "\"".repeat(262_144);
    let id = submit_evidence(
        &author,
        json!({ "content": content, "expires_at": app.clock.now() + DAY, "idempotency_key": "k" }),
    )
    .await;
    accept_evidence(&author, &id)
        .await
        .assert_error("permission_denied", "its own evidence");
    assert_has!(get_control().await, { "worth": 0.0 });
    assert_eq!(
        pluck_field(
            &reviewer
                .call_tool("list_evidence", json!({ "status": "pending" }))
                .await
                .expect_success()["evidence"],
            "content"
        ),
        [content]
    );
    assert_has!(accept_evidence(&reviewer, &id).await.expect_success(), { "status": "accepted" });
    accept_evidence(&reviewer, &id)
        .await
        .assert_error("validation_error", "only pending");
    assert_has!(get_control().await, { "worth": 1.0, "evidence_id": id });

    app.clock.advance(DAY);
    assert_has!(
        get_control().await,
        { "worth": 0.5, "reason": "Held at 0.5: the evidence that it rests on has expired." }
    );
    app.run_due_jobs().await;
    assert_has!(app.admin.get_json("/evidence?status=expired").await, { "total": 1 });
    accept_evidence(&reviewer, &submit_evidence(&author, json!({})).await)
        .await
        .expect_success();
    assert_has!(get_control().await, { "worth": 1.0 });
}

#[tokio::test]
async fn only_an_admin_can_set_or_override_not_applicable() {
    let app = TestApp::without_workers().await;
    let [author, reviewer] = app.admin.register_agents().await;
    let not_applicable =
        submit_evidence(&author, json!({ "proposed_status": "not_applicable" })).await;
    accept_evidence(&reviewer, &not_applicable)
        .await
        .assert_error("permission_denied", "`not_applicable`");
    assert_has!(
        app.admin
            .put(&format!("/evidence/{not_applicable}"), json!({ "decision": "accept" }))
            .await
            .expect_success(),
        { "status": "accepted" }
    );
    let id = submit_evidence(&author, json!({})).await;
    accept_evidence(&reviewer, &id)
        .await
        .assert_error("permission_denied", "that an admin gave");
    let rejected = reviewer
        .call_tool(
            "review_evidence",
            json!({ "evidence_id": id, "decision": "reject", "reason": "Stale." }),
        )
        .await
        .expect_success();
    assert_eq!(
        (&rejected["status"], &rejected["reason"]["text"]),
        (&json!("rejected"), &json!("Stale."))
    );
    assert_has!(
        app.admin.get_json("/controls/soc2:CC6.1").await,
        { "status": "not_applicable", "worth": null }
    );
}

#[tokio::test]
async fn an_empty_list_of_controls_is_rejected() {
    let app = TestApp::without_workers().await;
    let author = app.admin.register_agent(json!({})).await;
    let params = json!({ "control_id": [], "title": "t", "proposed_status": "partial" });
    author
        .call_tool("submit_evidence", params)
        .await
        .assert_error(
            "invalid_params",
            "`control_id` must name at least one control",
        );
}

#[tokio::test]
async fn a_javascript_url_is_rejected() {
    let app = TestApp::without_workers().await;
    let author = app.admin.register_agent(json!({})).await;
    let params = json!({
        "control_id": "soc2:CC6.1",
        "title": "t",
        "proposed_status": "partial",
        "url": "javascript:alert(1)",
    });
    author
        .call_tool("submit_evidence", params)
        .await
        .assert_error("invalid_params", "`url`");
}

#[tokio::test]
async fn a_control_applies_again_when_its_not_applicable_evidence_expires() {
    let app = TestApp::without_workers().await;
    let fields =
        json!({ "proposed_status": "not_applicable", "expires_at": app.clock.now() + DAY });
    let id = submit_evidence(&app.admin.register_agent(json!({})).await, fields).await;
    app.admin
        .put(&format!("/evidence/{id}"), json!({ "decision": "accept" }))
        .await
        .expect_success();
    let count_applicable_controls = async || {
        app.admin.get_json("/score").await["total_controls"]
            .as_u64()
            .unwrap()
    };
    let before = count_applicable_controls().await;
    assert_has!(app.admin.get_json("/controls/soc2:CC6.1").await, { "worth": null });
    app.clock.advance(DAY);
    assert_has!(app.admin.get_json("/controls/soc2:CC6.1").await, { "worth": 0.0 });
    assert_eq!(count_applicable_controls().await, before + 1);
}

/// Submits evidence for soc2:CC6.1 that is valid for `days`, has `reviewer` accept it, and returns its id.
async fn create_accepted_evidence(
    app: &TestApp,
    reviewer: &Client,
    status: &str,
    days: i64,
) -> serde_json::Value {
    let expires_at = app.clock.now() + days as i32 * model::time::DAY;
    let evidence = json!({ "control_id": "soc2:CC6.1", "title": "t", "proposed_status": status, "expires_at": expires_at });
    let id = app.admin.post("/evidence", evidence).await.expect_success()["id"].take();
    reviewer
        .call_tool(
            "review_evidence",
            json!({ "evidence_id": id, "decision": "accept" }),
        )
        .await
        .expect_success();
    id
}

#[tokio::test]
async fn a_control_keeps_its_score_while_any_evidence_for_its_status_is_valid() {
    let app = TestApp::without_workers().await;
    let reviewer = app.admin.register_agent(json!({})).await;
    let year_id = create_accepted_evidence(&app, &reviewer, "implemented", 365).await;
    for status in ["implemented", "partial", "implemented"] {
        create_accepted_evidence(&app, &reviewer, status, 1).await;
    }
    app.advance_time_and_run_jobs(2 * model::time::DAY).await;
    assert_has!(
        app.admin.get_json("/controls/soc2:CC6.1").await,
        { "worth": 1.0, "evidence_id": year_id }
    );
    assert_has!(app.admin.get_json("/score?framework_id=soc2").await, { "compliant_controls": 1 });
    app.clock.advance(364 * model::time::DAY);
    assert_has!(app.admin.get_json("/controls/soc2:CC6.1").await, { "worth": 0.5 });
}

#[tokio::test(flavor = "multi_thread")]
async fn evidence_whose_acceptance_is_recalled_no_longer_extends_a_control() {
    let app = TestApp::new().await;
    let [rogue, honest] = app.admin.register_agents().await;
    create_accepted_evidence(&app, &rogue, "implemented", 365).await;
    let day_id = create_accepted_evidence(&app, &honest, "implemented", 1).await;
    crate::recall::recall_agent(&app, &rogue, model::time::Time::EPOCH, false).await;
    assert_has!(
        app.admin.get_json("/controls/soc2:CC6.1").await,
        { "worth": 1.0, "evidence_id": day_id }
    );
}

#[tokio::test]
async fn setting_a_control_to_its_status_keeps_its_expired_evidence() {
    let app = TestApp::without_workers().await;
    let id = create_accepted_evidence(
        &app,
        &app.admin.register_agent(json!({})).await,
        "implemented",
        1,
    )
    .await;
    app.advance_time_and_run_jobs(2 * model::time::DAY).await;
    let control = app
        .admin
        .put("/controls/soc2:CC6.1", json!({ "status": "implemented" }))
        .await
        .expect_success();
    assert_has!(control, { "worth": 0.5, "evidence_id": id });
}
