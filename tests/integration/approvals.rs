use futures::future::join_all;
use harness::{
    assert_has,
    client::{Client, TestResponse},
    json::{as_string, pluck_field},
    test_app::TestApp,
};
use model::time::DAY;
use serde_json::{Value, json};

async fn request_approval(app: &TestApp) -> (Client, String) {
    let agent = app
        .admin
        .register_agent(json!({ "approval_required": ["grc.create_ticket"] }))
        .await;
    let response = agent
        .call_tool(
            "create_ticket",
            json!({ "title": "Exactly this", "priority": "HIGH" }),
        )
        .await
        .expect_success();
    assert_has!(response, { "status": "pending_approval" });
    (agent, as_string(&response["approval_id"]))
}

async fn approve_call(app: &TestApp, id: &str) -> TestResponse {
    app.admin
        .post(&format!("/approvals/{id}/approve"), json!({}))
        .await
}

async fn list_tickets(app: &TestApp) -> Value {
    app.admin.get_json("/tickets").await["tickets"].take()
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_approvals_run_the_stored_arguments_once() {
    let app = TestApp::new().await;
    let (agent, id) = request_approval(&app).await;
    agent
        .call_tool("create_ticket", json!({ "title": "no priority" }))
        .await
        .assert_error("invalid_params", "`priority`");
    assert_has!(
        app.admin.get_json("/approvals?status=pending").await["approvals"][0],
        { "agent_id": agent.id, "arguments": { "title": "Exactly this", "priority": "high" } }
    );
    assert_eq!(
        pluck_field(
            &app.admin.get_json("/alerts").await["alerts"],
            "subject_ids"
        ),
        [json!([id])]
    );
    assert_eq!(list_tickets(&app).await, json!([]));

    let path = format!("/approvals/{id}/approve");
    let responses = join_all((0..20).map(|_| app.admin.post(&path, json!({})))).await;
    assert_eq!(
        responses
            .iter()
            .filter(|response| response.is_success())
            .count(),
        1
    );
    let tickets = list_tickets(&app).await;
    assert_eq!(pluck_field(&tickets, "title"), ["Exactly this"]);
    assert_eq!(tickets[0]["created_by"]["id"], agent.id);
    assert_has!(
        agent.call_tool("get_approval", json!({ "approval_id": id })).await.expect_success(),
        { "status": "completed", "result": tickets[0] }
    );
    app.admin
        .register_agent(json!({}))
        .await
        .call_tool("get_approval", json!({ "approval_id": id }))
        .await
        .assert_error("validation_error", "`approval_id`");
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_workers_run_an_approved_call_once() {
    let app = TestApp::without_workers().await;
    let (_, id) = request_approval(&app).await;
    let path = format!("/approvals/{id}/approve");
    let run_workers = async {
        while app.admin.get_json("/approvals?status=approved").await["total"] == 0 {}
        join_all((0..20).map(|_| app.run_due_jobs())).await;
    };
    assert_has!(
        tokio::join!(app.admin.post(&path, json!({})), run_workers).0.expect_success(),
        { "status": "completed" }
    );
    assert_eq!(
        pluck_field(&list_tickets(&app).await, "title"),
        ["Exactly this"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejected_call_does_not_run() {
    let app = TestApp::new().await;

    let (agent, id) = request_approval(&app).await;
    app.admin
        .post(
            &format!("/approvals/{id}/reject"),
            json!({ "reason": "No." }),
        )
        .await
        .expect_success();
    approve_call(&app, &id)
        .await
        .assert_error("validation_error", "rejected");
    assert_has!(
        agent.call_tool("get_approval", json!({ "approval_id": id })).await.expect_success(),
        { "status": "rejected", "reason": "No." }
    );
    assert_eq!(list_tickets(&app).await, json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approved_call_fails_if_its_agent_has_lost_permission() {
    let app = TestApp::new().await;
    for change in [
        json!({ "capabilities": [] }),
        json!({ "status": "inactive" }),
        json!({ "status": "flagged" }),
    ] {
        let (agent, id) = request_approval(&app).await;
        app.admin
            .put(&agent.agent_path(), change)
            .await
            .expect_success();
        let approval = approve_call(&app, &id).await.expect_success();
        assert_eq!(
            (&approval["status"], &approval["error"]["code"]),
            (&json!("failed"), &json!("permission_denied"))
        );
    }
    assert_eq!(list_tickets(&app).await, json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expired_call_cannot_be_approved() {
    let app = TestApp::new().await;
    let (_, id) = request_approval(&app).await;
    app.clock.advance(DAY);
    approve_call(&app, &id)
        .await
        .assert_error("validation_error", "expired");
    assert_eq!(list_tickets(&app).await, json!([]));
}
