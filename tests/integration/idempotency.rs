//! Calls that are repeated with an `idempotency_key`.

use api::registry::REGISTRY;
use futures::future::join_all;
use harness::{json::merge_json, network::serve_on_loopback, test_app::TestApp};
use model::time::DAY;
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn every_creating_tool_accepts_an_idempotency_key() {
    let app = TestApp::new().await;
    let [agent, other] = app.admin.register_agents().await;
    let site_url = serve_on_loopback(axum::Router::new()).await;
    app.admin
        .put("/settings", json!({ "scan_targets": [site_url] }))
        .await
        .expect_success();
    let cases = [
        (
            "submit_evidence",
            "evidence",
            "title",
            json!({ "control_id": "soc2:CC6.1", "title": "t", "proposed_status": "partial" }),
        ),
        (
            "create_finding",
            "findings",
            "title",
            json!({ "title": "t", "severity": "low" }),
        ),
        (
            "create_ticket",
            "tickets",
            "title",
            json!({ "title": "t", "priority": "low" }),
        ),
        (
            "trigger_scan",
            "scans",
            "target",
            json!({ "target": site_url }),
        ),
        (
            "call_agent",
            "calls",
            "method",
            json!({ "target_agent_id": other.id, "method": "m" }),
        ),
    ];
    let creating_tools = REGISTRY
        .tools()
        .filter(|tool| tool.effect == shared::engine::Effect::Create);
    assert_eq!(creating_tools.count(), cases.len());
    for (tool, collection, field, params) in cases {
        let params = merge_json(params, json!({ "idempotency_key": "k" }));
        let get_total =
            async || app.admin.get_json(&format!("/{collection}")).await["total"].clone();
        let responses: Vec<_> = join_all((0..8).map(|_| agent.call_tool(tool, params.clone())))
            .await
            .into_iter()
            .map(|response| response.expect_success())
            .collect();
        assert!(
            responses.iter().all(|response| *response == responses[0]),
            "{tool}"
        );
        agent
            .call_tool(tool, merge_json(params.clone(), json!({ field: "other" })))
            .await
            .assert_error("validation_error", "`idempotency_key`");
        assert_eq!(get_total().await, 1, "{tool}");
        other.call_tool(tool, params.clone()).await.expect_success();
        app.clock.advance(DAY);
        agent.call_tool(tool, params).await.expect_success();
        assert_eq!(get_total().await, 3, "{tool}");
    }
}

#[tokio::test]
async fn a_repeated_idempotency_key_returns_the_stored_response_even_if_the_call_would_now_fail() {
    let app = TestApp::without_workers().await;
    let [agent, other] = app.admin.register_agents().await;
    let send_call = async |key: &str| {
        agent
            .call_tool(
                "call_agent",
                json!({ "target_agent_id": other.id, "method": "m", "idempotency_key": key }),
            )
            .await
    };
    let first = send_call("k").await.expect_success();
    app.admin
        .send("DELETE", &other.agent_path(), "")
        .await
        .expect_success();
    assert_eq!(send_call("k").await.expect_success(), first);
    send_call("new")
        .await
        .assert_error("validation_error", "inactive");
}

#[tokio::test]
async fn a_repeated_idempotency_key_withholds_a_response_above_the_agents_clearance() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({ "data_classifications": ["restricted"] }))
        .await;
    let finding = json!({ "title": "Merger", "severity": "low", "classification": "restricted", "idempotency_key": "k" });
    agent
        .call_tool("create_finding", finding.clone())
        .await
        .expect_success();
    app.admin
        .put(
            &agent.agent_path(),
            json!({ "data_classifications": ["public"] }),
        )
        .await
        .expect_success();
    agent
        .call_tool("create_finding", finding)
        .await
        .assert_error("validation_error", "withheld");
    assert_eq!(app.admin.get_json("/findings").await["total"], 1);
}
