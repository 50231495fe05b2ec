//! MCP requests as real clients send them. `tests/clients` runs the official SDKs and the
//! conformance suite.

use harness::{
    assert_has,
    client::{Client, TestResponse},
    json::{as_string, merge_json, pluck_field},
    test_app::TestApp,
};
use serde_json::{Value, json};

async fn send_message(agent: &Client, headers: &[(&str, &str)], message: Value) -> TestResponse {
    let request = headers.iter().fold(
        agent.build_request("POST", "/mcp"),
        |request, (name, value)| request.header(*name, *value),
    );
    agent
        .send_request(
            request,
            merge_json(json!({ "jsonrpc": "2.0" }), message).to_string(),
        )
        .await
}

async fn send_rpc(agent: &Client, method: &str, params: Value) -> Value {
    send_message(
        agent,
        &[],
        json!({ "id": 1, "method": method, "params": params }),
    )
    .await
    .expect_success()
}

async fn call_mcp_tool(agent: &Client, name: &str, arguments: Value) -> Value {
    send_rpc(
        agent,
        "tools/call",
        json!({ "name": name, "arguments": arguments }),
    )
    .await["result"]
        .take()
}

fn build_initialize_request(version: &str) -> Value {
    json!({
        "id": 1,
        "method": "initialize",
        "params": { "protocolVersion": version, "capabilities": {}, "clientInfo": { "name": "c", "version": "1" } },
    })
}

#[tokio::test]
async fn the_handshake_works_with_any_accept_and_host_header() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let gateway_host = ("host", "abc123.execute-api.us-east-1.amazonaws.com");
    for headers in [
        &[("accept", "application/json")][..],
        &[("accept", "*/*")],
        &[("accept", "text/event-stream")],
        &[],
        &[gateway_host],
    ] {
        let response = send_message(&agent, headers, build_initialize_request("2025-06-18")).await;
        assert_eq!(
            (
                response.status,
                response.headers["content-type"].to_str().unwrap()
            ),
            (200, "application/json")
        );
        assert!(!response.headers.contains_key("mcp-session-id"));
    }
}

#[tokio::test]
async fn the_handshake_negotiates_a_supported_revision() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for (requested, negotiated) in [
        ("2025-03-26", "2025-03-26"),
        ("2025-06-18", "2025-06-18"),
        ("2025-11-25", "2025-11-25"),
        ("2031-01-01", "2025-11-25"),
        ("1.0", "2025-11-25"),
    ] {
        for headers in [&[][..], &[("mcp-protocol-version", requested)]] {
            assert_has!(
                send_message(&agent, headers, build_initialize_request(requested))
                    .await
                    .expect_success()["result"],
                { "protocolVersion": negotiated }
            );
        }
    }
}

#[tokio::test]
async fn a_notification_gets_an_empty_202() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for method in ["notifications/initialized", "notifications/cancelled"] {
        let response = send_message(
            &agent,
            &[],
            json!({ "method": method, "params": { "requestId": 1 } }),
        )
        .await;
        assert_eq!((response.status, response.body), (202, json!("")));
    }
}

#[tokio::test]
async fn a_response_echoes_the_request_id() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for id in [json!(0), json!("a-1"), json!(-5), json!("")] {
        assert_has!(
            send_message(&agent, &[], json!({ "id": id, "method": "ping" })).await.expect_success(),
            { "id": id, "result": {} }
        );
    }
}

#[tokio::test]
async fn the_newest_revision_needs_no_handshake() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/clientInfo": { "name": "c", "version": "1" },
    });
    let send_stateless_rpc = async |method: &str, params: Value| {
        let headers = [
            ("mcp-protocol-version", "2026-07-28"),
            ("mcp-method", method),
            ("mcp-name", "grc_list_frameworks"),
        ];
        send_message(
            &agent,
            &headers,
            json!({ "id": 1, "method": method, "params": merge_json(params, json!({ "_meta": meta })) }),
        )
        .await
        .expect_success()["result"]
            .take()
    };
    assert_has!(
        send_stateless_rpc("server/discover", json!({})).await,
        { "supportedVersions": ["2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] }
    );
    assert_has!(send_stateless_rpc("tools/list", json!({})).await, { "cacheScope": "private" });
    assert_eq!(
        send_stateless_rpc("tools/call", json!({ "name": "grc_list_frameworks" })).await["structuredContent"]
            ["total"],
        11
    );
}

#[tokio::test]
async fn get_and_delete_are_not_allowed() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for method in ["GET", "DELETE"] {
        assert_eq!(agent.send(method, "/mcp", "").await.status, 405);
    }
}

#[tokio::test]
async fn a_cross_origin_request_is_rejected() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for (host, origin, status) in [
        ("localhost:9000", "https://evil.example", 403),
        ("evil.example:9000", "http://evil.example:9000", 403),
        ("localhost:9000", "null", 403),
        ("localhost:9000", "http://localhost:9000", 200),
        ("grc.example", "https://grc.example", 200),
    ] {
        assert_eq!(
            send_message(
                &agent,
                &[("host", host), ("origin", origin)],
                build_initialize_request("2025-06-18")
            )
            .await
            .status,
            status,
            "{origin}"
        );
    }
}

#[tokio::test]
async fn an_unsupported_feature_is_absent_or_empty() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;

    for method in [
        "resources/list",
        "prompts/list",
        "resources/templates/list",
        "no/such",
    ] {
        let response = send_rpc(&agent, method, json!({})).await;
        assert!(
            response["error"]["code"] == -32601
                || response["result"]
                    .as_object()
                    .unwrap()
                    .values()
                    .any(|list| *list == json!([])),
            "{response}"
        );
    }
}

#[tokio::test]
async fn a_malformed_request_gets_a_json_rpc_error() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for method in ["initialize", "tools/call"] {
        assert_eq!(
            send_rpc(&agent, method, json!({})).await["error"]["code"],
            -32602
        );
    }
    assert_has!(
        app.load_verified_log().await.pop().unwrap(),
        { "operation": "mcp", "outcome": "invalid_params" }
    );
    for body in [
        "{",
        "[]",
        "7",
        "{}",
        r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": 7}"#,
    ] {
        let response = agent.send("POST", "/mcp", body).await;
        assert!(
            response.status < 500 && response.body["error"]["code"].is_number(),
            "{body}: {response:?}"
        );
    }
    assert_eq!(
        send_rpc(&agent, "tools/call", json!({ "name": "grc_nothing" })).await["error"]["code"],
        -32602
    );
}

#[tokio::test]
async fn a_tool_result_has_equal_text_and_structured_content() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let result = send_rpc(
        &agent,
        "tools/call",
        json!({ "name": "grc_list_frameworks" }),
    )
    .await["result"]
        .take();
    assert_eq!(
        result["structuredContent"]["frameworks"]
            .as_array()
            .unwrap()
            .len(),
        11
    );
    assert_eq!(
        serde_json::from_str::<Value>(&as_string(&result["content"][0]["text"])).unwrap(),
        result["structuredContent"]
    );
}

#[tokio::test]
async fn arguments_are_coerced_to_their_schema() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for (name, uncoerced, canonical) in [
        ("grc.list_frameworks", Value::Null, json!({})),
        (
            "grc_list_frameworks",
            json!("{\"limit\": 2}"),
            json!({ "limit": 2 }),
        ),
        (
            "grc_list_findings",
            json!({ "severity": null, "limit": "10", "cursor": "" }),
            json!({ "limit": 10 }),
        ),
        (
            "grc_discover_agents",
            json!({ "capabilities": "[\"grc.trigger_scan\"]", "min_trust_score": "0.5" }),
            json!({ "capabilities": ["grc.trigger_scan"] }),
        ),
    ] {
        let response = call_mcp_tool(&agent, name, uncoerced).await;
        assert!(
            response["isError"] == false
                && response == call_mcp_tool(&agent, name, canonical).await,
            "{response}"
        );
    }
}

#[tokio::test]
async fn tool_listing_and_tool_errors_follow_the_agents_permissions() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(
            json!({ "capabilities": ["grc.list_findings"], "rate_limit_per_minute": 2 }),
        )
        .await;
    let list_tool_names = async || {
        pluck_field(
            &send_rpc(&agent, "tools/list", json!({})).await["result"]["tools"],
            "name",
        )
    };
    assert_eq!(
        list_tool_names().await,
        [
            "grc_list_findings",
            "grc_summarize_findings",
            "grc_get_finding",
            "grc_receive_calls",
            "grc_complete_call",
            "grc_get_approval"
        ]
    );
    for (name, arguments, expected_text) in [
        (
            "grc_create_ticket",
            json!({}),
            "permission_denied: grc.create_ticket needs the capability `grc.create_ticket`",
        ),
        (
            "grc_list_findings",
            json!({ "sevrity": "low" }),
            "Did you mean `severity`?",
        ),
        ("grc_list_findings", json!({}), "rate_limited"),
    ] {
        let response = send_message(
            &agent,
            &[],
            json!({ "id": 1, "method": "tools/call", "params": { "name": name, "arguments": arguments } }),
        )
        .await;
        assert_eq!(
            response.headers.contains_key("retry-after"),
            expected_text == "rate_limited"
        );
        let result = response.expect_success()["result"].take();
        assert!(
            result["isError"] == true
                && result.get("structuredContent").is_none()
                && as_string(&result["content"][0]["text"]).contains(expected_text),
            "{result}"
        );
    }
    app.admin
        .put(&agent.agent_path(), json!({ "status": "flagged" }))
        .await
        .expect_success();
    assert!(list_tool_names().await.is_empty());
}

#[tokio::test]
async fn an_error_has_the_requests_id_or_none() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for body in [
        "not json",
        "[]",
        "{}",
        r#"{"jsonrpc": "2.0", "id": null, "method": 7}"#,
    ] {
        let response = agent.send("POST", "/mcp", body).await;
        assert!(
            response.status >= 400 && response.body.get("id").is_none(),
            "{body}: {response:?}"
        );
    }
    let unauthorized = agent
        .with_credential("cgrc_unknown")
        .post(
            "/mcp",
            json!({ "jsonrpc": "2.0", "id": 7, "method": "ping" }),
        )
        .await;
    assert_eq!(
        (unauthorized.status, &unauthorized.body["id"]),
        (401, &json!(7))
    );
}
