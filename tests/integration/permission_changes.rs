//! A change to an agent's key or permissions applies from its next call.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use api::registry::REGISTRY;
use harness::{
    assert_has,
    cases::call_by_mcp,
    client::{Client, TestResponse},
    fault_injector::Fault,
    test_app::TestApp,
};
use model::time::MINUTE;
use serde_json::{Value, json};
use tokio::time::Instant;

const KEY_READ_LATENCY: Duration = Duration::from_secs(1);

fn is_key_read(request: &Value) -> bool {
    request["Key"]["pk"]["S"]
        .as_str()
        .is_some_and(|key| key.starts_with("#key#"))
}

async fn call_tool_over(
    agent: &Client,
    is_mcp: bool,
    tool: &str,
    arguments: Value,
) -> TestResponse {
    if !is_mcp {
        return agent.call_tool(tool, arguments).await;
    }
    call_by_mcp(
        agent,
        REGISTRY.find_operation(&format!("grc.{tool}")).unwrap(),
        &arguments,
    )
    .await
    .unwrap()
}

#[tokio::test]
async fn a_restriction_applies_from_the_next_call() {
    let app = TestApp::without_workers().await;
    let confidential_finding = json!({ "title": "Merger", "classification": "confidential" });
    let clearance = json!({ "data_classifications": ["confidential"] });
    let finding = json!({ "finding_id": app.admin.register_agent(clearance.clone()).await.create_finding(confidential_finding).await });
    let write_times = Arc::<Mutex<Vec<Instant>>>::default();
    let recorder = write_times.clone();
    let instance = app.spawn_instance(move |operation, request| {
        if !operation.contains("Get") && operation != "Query" {
            recorder.lock().unwrap().push(Instant::now());
        }
        if is_key_read(request) {
            Fault::Delay(KEY_READ_LATENCY)
        } else {
            Fault::None
        }
    });
    let instance = instance.await;
    tokio::time::pause();

    for (method, path, change, status, expected_text) in [
        ("POST", "/rotate-key", json!({}), 401, "has been replaced"),
        ("DELETE", "", json!({}), 401, "is inactive"),
        (
            "PUT",
            "",
            json!({ "certificate_fingerprint": "ab".repeat(32) }),
            401,
            "is pinned",
        ),
        ("PUT", "", json!({ "status": "flagged" }), 200, "is flagged"),
        (
            "PUT",
            "",
            json!({ "capabilities": [] }),
            200,
            "needs the capability",
        ),
        (
            "PUT",
            "",
            json!({ "data_classifications": ["internal"] }),
            200,
            "names no finding",
        ),
        (
            "PUT",
            "",
            json!({ "approval_required": ["grc.get_finding", "grc.update_finding"] }),
            200,
            "approval_id",
        ),
    ] {
        for (is_mcp, tool) in [false, true]
            .into_iter()
            .flat_map(|is_mcp| [(is_mcp, "get_finding"), (is_mcp, "update_finding")])
        {
            let agent = app
                .admin
                .register_agent(clearance.clone())
                .await
                .on_instance(&instance);
            // The first call raises `highest_shown`, which also changes the agent's permissions.
            for _ in 0..2 {
                assert!(
                    call_tool_over(&agent, is_mcp, tool, finding.clone())
                        .await
                        .body
                        .to_string()
                        .contains("Merger")
                );
            }
            app.admin
                .send(method, &(agent.agent_path() + path), change.to_string())
                .await
                .expect_success();

            write_times.lock().unwrap().clear();
            let sent_at = Instant::now();
            let response = call_tool_over(&agent, is_mcp, tool, finding.clone()).await;
            let body = response.body.to_string();
            assert!(
                response.status == status
                    && body.contains(expected_text)
                    && !body.contains("Merger"),
                "{change}: {body}"
            );
            assert!(
                write_times
                    .lock()
                    .unwrap()
                    .iter()
                    .all(|&written_at| written_at >= sent_at + KEY_READ_LATENCY),
                "{change}: a write preceded authentication"
            );
        }
    }
}

#[tokio::test]
async fn a_new_capability_applies_from_the_next_call() {
    let app = TestApp::without_workers().await;
    for is_mcp in [false, true] {
        let agent = app
            .admin
            .register_agent(json!({ "capabilities": ["grc.list_frameworks"] }))
            .await;
        call_tool_over(&agent, is_mcp, "list_frameworks", json!({}))
            .await
            .expect_success();
        app.admin
            .put(&agent.agent_path(), json!({ "capabilities": ["*"] }))
            .await
            .expect_success();
        call_tool_over(
            &agent,
            is_mcp,
            "create_ticket",
            json!({ "title": "t", "priority": "low" }),
        )
        .await
        .expect_success();

        let log = app
            .admin
            .list_all_pages(&format!("/audit?agent_id={}", agent.id), "records")
            .await;
        let log: Vec<_> = log
            .iter()
            .map(|record| json!([record["operation"], record["outcome"]]))
            .collect();
        assert_eq!(
            log,
            [
                json!(["grc.create_ticket", "ok"]),
                json!(["grc.list_frameworks", "ok"])
            ]
        );
    }
}

#[tokio::test]
async fn a_replaced_key_is_rejected_on_every_endpoint() {
    let app = TestApp::without_workers().await;
    let build_rpc = |method: &str, params: Value| json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    for (path, body) in [
        ("/mcp", build_rpc("tools/list", json!({}))),
        ("/mcp", build_rpc("ping", json!({}))),
        ("/mcp", build_rpc("tools/call", json!({}))),
        (
            "/mcp",
            build_rpc("tools/call", json!({ "name": "no_such_tool" })),
        ),
        ("/mcp", json!([])),
        ("/mcp/message", json!({ "method": "grc.no_such_tool" })),
        ("/mcp/message", json!({ "method": "grc.create_ticket" })),
        ("/agents/discover", json!({ "capabilities": [] })),
        ("/agents/discover", json!([])),
        ("/imports/parts", json!({ "more": true })),
    ] {
        let agent = app.admin.register_agent(json!({})).await;
        agent
            .call_tool("list_frameworks", json!({}))
            .await
            .expect_success();
        app.admin
            .post(&format!("{}/rotate-key", agent.agent_path()), json!({}))
            .await
            .expect_success();
        assert_eq!(agent.post(path, body.clone()).await.status, 401, "{body}");
        assert_eq!(
            app.admin
                .get_json(&format!("/audit?agent_id={}", agent.id))
                .await["total"],
            1,
            "{body}"
        );
    }
}

#[tokio::test]
async fn a_replaced_key_does_not_update_the_current_keys_usage() {
    let app = TestApp::without_workers().await;
    for grace_seconds in [0, 600] {
        let agent = app
            .admin
            .register_agent(json!({ "capabilities": ["grc.list_frameworks", "grc.list_findings"] }))
            .await;
        let get_agent = async || app.admin.get_json(&agent.agent_path()).await;
        let second_client = agent.on_instance(&app.spawn_instance(|_, _| Fault::None).await);
        for agent in [&agent, &second_client] {
            agent
                .call_tool("list_frameworks", json!({}))
                .await
                .expect_success();
        }
        let rotation = json!({ "grace_seconds": grace_seconds });
        let issued = app
            .admin
            .post(&format!("{}/rotate-key", agent.agent_path()), rotation)
            .await
            .expect_success();
        assert_eq!(
            agent
                .call_tool("list_frameworks", json!({}))
                .await
                .is_success(),
            grace_seconds > 0
        );
        assert_has!(get_agent().await, { "last_used_at": null });

        agent
            .with_credential(issued["api_key"].as_str().unwrap())
            .call_tool("list_frameworks", json!({}))
            .await
            .expect_success();
        let last_used_at = get_agent().await["last_used_at"].clone();
        app.clock.advance(11 * MINUTE);
        assert_eq!(
            second_client
                .call_tool("list_findings", json!({}))
                .await
                .status,
            401
        );
        assert!(last_used_at.is_string());
        assert_has!(
            get_agent().await,
            { "last_used_at": last_used_at, "unused_capabilities": ["grc.list_findings"] }
        );
    }
}

#[tokio::test]
async fn a_changed_rate_limit_applies_from_the_next_call() {
    let app = TestApp::without_workers().await;
    for (old_limit, new_limit) in [(3, 3), (1200, 1), (1200, 3), (1, 3)] {
        let agent = app
            .admin
            .register_agent(json!({ "rate_limit_per_minute": old_limit }))
            .await;
        agent
            .call_tool("list_frameworks", json!({}))
            .await
            .expect_success();
        app.clock.advance(2 * MINUTE);
        let change =
            json!({ "rate_limit_per_minute": new_limit, "capabilities": ["grc.list_frameworks"] });
        app.admin
            .put(&agent.agent_path(), change)
            .await
            .expect_success();
        for _ in 0..new_limit {
            agent
                .call_tool("list_frameworks", json!({}))
                .await
                .expect_success();
        }
        agent
            .call_tool("list_frameworks", json!({}))
            .await
            .assert_error("rate_limited", "a minute");
    }
    let agent = app.admin.register_agent(json!({})).await;
    agent
        .call_tool("list_frameworks", json!({}))
        .await
        .expect_success();
    app.admin
        .put(&agent.agent_path(), json!({ "rate_limit_per_minute": 1 }))
        .await
        .expect_success();
    agent
        .call_tool("list_frameworks", json!({}))
        .await
        .assert_error("rate_limited", "a minute");
}
