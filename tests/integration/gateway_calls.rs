//! Agents' calls through the gateway: capabilities, policies, flow control, approvals and the audit log.

use std::collections::HashSet;

use futures::{StreamExt, future::join_all, stream};
use harness::{
    assert_has,
    client::Client,
    fault_injector::Fault,
    json::{as_string, pluck_field},
    test_app::TestApp,
    upstream::{Dialect, MockUpstream, build_result, expect_tool_error},
};
use model::time::{DAY, HOUR, MINUTE};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

const REFUND_POLICY: &str = r#"@require_approval
@reason("Refunds over 100 need approval")
forbid (principal, action == Action::"shop.refund", resource) when { context.arguments.amount > 100 };"#;

/// Adds the server `shop`, and an agent that may call all of its tools.
pub async fn start_shop(dialect: Dialect) -> (TestApp, MockUpstream, Client) {
    let app = TestApp::without_workers().await;
    let upstream = MockUpstream::start(dialect).await;
    let headers = json!({ "headers": { "Authorization": "Bearer upstream-secret" } });
    assert_eq!(
        upstream.register(&app.admin, "shop", headers).await.status,
        201
    );
    let agent = app
        .admin
        .register_agent(json!({ "agent_type": "general", "capabilities": ["shop.*"] }))
        .await;
    (app, upstream, agent)
}

async fn put_policy(app: &TestApp, name: &str, cedar: &str, mode: &str) {
    app.admin
        .put(
            &format!("/policies/{name}"),
            json!({ "cedar": cedar, "mode": mode }),
        )
        .await
        .expect_success();
}

async fn request_approval(agent: &Client, tool: &str, arguments: &Value) -> String {
    let text = expect_tool_error(
        &agent.call_gateway_tool(tool, arguments.clone()).await,
        "repeat the call",
    );
    text.split_once("id is ").unwrap().1[..36].to_owned()
}

async fn approve(app: &TestApp, approval_id: &str) {
    let approval = app
        .admin
        .post(&format!("/approvals/{approval_id}/approve"), json!({}))
        .await
        .expect_success();
    assert_has!(approval, { "status": "approved" });
}

#[tokio::test]
async fn tools_and_results_pass_through_unchanged_in_every_dialect() {
    for dialect in [
        Dialect::Stateless,
        Dialect::Stateful,
        Dialect::WithoutHandshake,
    ] {
        let (_app, upstream, agent) = start_shop(dialect).await;
        let list = agent
            .send_to_gateway("shop", "tools/list", json!({}))
            .await
            .body;
        assert_eq!(list["result"]["tools"], json!(upstream.lock().tools));
        let arguments: Value = serde_json::from_str(
            r#"{"amount":12345678901234567890123.50,"text":[" a\u0000\r\n",null,{"":""}]}"#,
        )
        .unwrap();
        let params =
            json!({ "name": "refund", "arguments": arguments, "_meta": { "caller": "value" } });
        assert_eq!(
            agent
                .send_to_gateway("shop", "tools/call", params)
                .await
                .body["result"],
            build_result(&arguments)
        );
        let without_arguments = agent
            .send_to_gateway("shop", "tools/call", json!({ "name": "search" }))
            .await
            .body;
        assert_eq!(without_arguments["result"], build_result(&json!({})));
        let state = upstream.lock();
        let (headers, params) = &state.calls[0];
        assert_eq!(headers["authorization"], "Bearer upstream-secret");
        assert!(
            !format!("{headers:?}").contains(&agent.credential)
                && params["_meta"]["caller"].is_null()
        );
        assert_eq!(state.open_sessions, [""; 0]);
    }
}

#[tokio::test]
async fn each_session_of_each_agent_has_its_own_upstream_session() {
    let (app, upstream, agent) = start_shop(Dialect::Stateful).await;
    let other_agent = app
        .admin
        .register_agent(json!({ "capabilities": ["shop.*"] }))
        .await;
    let open_session = async || {
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "n", "version": "1" } });
        agent
            .send_to_gateway("shop", "initialize", params)
            .await
            .headers["mcp-session-id"]
            .clone()
    };
    let sessions = [open_session().await, open_session().await];
    let send = async |client: &Client, method, session_index: usize| {
        let request = client
            .build_request(method, "/gateway/shop")
            .header("mcp-session-id", &sessions[session_index]);
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "search" } });
        client.send_request(request, call.to_string()).await
    };
    for (client, session_index) in [(&agent, 0), (&agent, 0), (&agent, 1), (&other_agent, 0)] {
        assert_eq!(
            send(client, "POST", session_index).await.body["result"],
            build_result(&json!({}))
        );
    }
    let used: Vec<_> = upstream
        .lock()
        .calls
        .iter()
        .map(|(headers, _)| headers["mcp-session-id"].clone())
        .collect();
    assert!(
        used[0] == used[1] && HashSet::<_>::from_iter(&used).len() == 3,
        "{used:?}"
    );

    assert_eq!(send(&agent, "DELETE", 0).await.status, 204);
    assert_eq!(upstream.lock().open_sessions.len(), 2);
    upstream.lock().open_sessions.remove(0);
    expect_tool_error(
        &send(&agent, "POST", 1).await.body["result"],
        "ended the session",
    );
    assert_eq!(
        send(&agent, "POST", 1).await.body["result"],
        build_result(&json!({}))
    );
    app.advance_time_and_run_jobs(3 * HOUR).await;
    assert_eq!(upstream.lock().open_sessions, [""; 0]);
}

#[tokio::test]
async fn a_call_needs_its_capability_and_a_valid_key() {
    let (app, upstream, agent) = start_shop(Dialect::Stateless).await;
    let admin = &app.admin;
    for (capabilities, expected_tools) in [
        (json!(["*"]), vec![]),
        (json!(["shop.search"]), vec!["search"]),
    ] {
        let limited = admin
            .register_agent(json!({ "capabilities": capabilities }))
            .await;
        let list = limited
            .send_to_gateway("shop", "tools/list", json!({}))
            .await
            .body;
        assert_eq!(
            pluck_field(&list["result"]["tools"], "name"),
            expected_tools
        );
        expect_tool_error(
            &limited.call_gateway_tool("shop.refund", json!({})).await,
            "lacks the capability",
        );
        for index in 0..5 {
            limited
                .call_gateway_tool(&format!("shop.other{index}"), json!({}))
                .await;
        }
        assert!(admin.get_json(&limited.agent_path()).await["trust_score"].as_f64() < Some(0.7));
    }
    assert_eq!(
        agent
            .send_to_gateway("shop", "tools/call", json!({ "name": "unknown" }))
            .await
            .body["error"]["code"],
        -32602
    );
    let foreign = app
        .sign_in_user("globex", "admin")
        .await
        .register_agent(json!({ "capabilities": ["shop.*"] }))
        .await;
    assert_eq!(
        foreign
            .send_to_gateway("shop", "tools/list", json!({}))
            .await
            .status,
        404
    );
    expect_tool_error(
        &foreign.call_gateway_tool("shop.refund", json!({})).await,
        "no MCP server",
    );
    assert_has!(admin.get_json(&agent.agent_path()).await, { "created_by": { "type": "person", "id": "ada" } });

    let expiring = admin
        .register_agent(
            json!({ "capabilities": ["shop.*"], "expires_at": app.clock.now() + MINUTE }),
        )
        .await;
    let limited = admin
        .register_agent(json!({ "capabilities": ["shop.*"], "rate_limit_per_minute": 1 }))
        .await;
    for client in [&expiring, &limited] {
        assert_eq!(
            client.call_gateway_tool("shop.search", json!({})).await,
            build_result(&json!({}))
        );
    }
    expect_tool_error(
        &limited.call_gateway_tool("shop.search", json!({})).await,
        "rate_limited",
    );
    admin
        .post(&format!("{}/stop", agent.agent_path()), json!({}))
        .await
        .expect_success();
    app.clock.advance(2 * MINUTE);
    for client in [&agent, &expiring, admin, &admin.with_credential("")] {
        assert_eq!(
            client
                .send_to_gateway("shop", "tools/call", json!({ "name": "search" }))
                .await
                .status,
            401
        );
    }
    assert_eq!(upstream.lock().calls.len(), 2);
}

#[tokio::test]
async fn arguments_that_a_policy_could_misread_are_not_sent() {
    let (app, upstream, agent) = start_shop(Dialect::Stateless).await;
    put_policy(&app, "refunds", REFUND_POLICY, "enforce").await;
    let body = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"refund","arguments":{"amount":500,"\u0061mount":1}}}"#;
    let response = agent.send("POST", "/gateway/shop", body).await;
    assert!(
        as_string(&response.body["error"]["message"]).contains("duplicate key"),
        "{response:?}"
    );
    expect_tool_error(
        &agent
            .call_gateway_tool("shop.refund", json!({ "amount": 1, "Amount": 500 }))
            .await,
        "does not declare",
    );
    for arguments in [
        json!({ "amount": 100.5 }),
        json!({ "amount": "500" }),
        json!({ "amount": 1e30 }),
        json!({ "amount": null }),
        json!({}),
    ] {
        request_approval(&agent, "shop.refund", &arguments).await;
    }
    let oversized = json!({ "name": "search", "arguments": { "text": "x".repeat(1 << 21) } });
    assert_eq!(
        agent
            .send_to_gateway("shop", "tools/call", oversized)
            .await
            .status,
        413
    );
    assert!(upstream.lock().calls.is_empty());
    let arguments = json!({ "amount": 100, "text": 0.5 });
    assert_eq!(
        agent
            .call_gateway_tool("shop.refund", arguments.clone())
            .await,
        build_result(&arguments)
    );
}

#[tokio::test]
async fn a_plain_forbid_wins_and_log_only_just_records() {
    let (app, upstream, agent) = start_shop(Dialect::Stateless).await;
    let forbid = "forbid (principal, action, resource) when { context.arguments.amount > 1000 };";
    put_policy(&app, "ceiling", forbid, "log_only").await;
    let arguments = json!({ "amount": 5000 });
    assert_eq!(
        agent
            .call_gateway_tool("shop.refund", arguments.clone())
            .await,
        build_result(&arguments)
    );
    put_policy(&app, "refunds", REFUND_POLICY, "enforce").await;
    approve(
        &app,
        &request_approval(&agent, "shop.refund", &arguments).await,
    )
    .await;
    put_policy(&app, "ceiling", forbid, "enforce").await;
    expect_tool_error(
        &agent.call_gateway_tool("shop.refund", arguments).await,
        "forbidden by the policy `ceiling`",
    );
    assert_eq!(upstream.lock().calls.len(), 1);
    let page = app.admin.load_page("/console/policies/ceiling").await;
    assert!(
        page.contains("only logged") && page.contains("Permission denied"),
        "{page}"
    );

    for (cedar, cause) in [
        (
            "forbid (principal, action, resource)\nwhen { 1 + };",
            "line 2",
        ),
        ("permit (principal, action, resource);", "forbid"),
    ] {
        app.admin
            .put("/policies/bad", json!({ "cedar": cedar }))
            .await
            .assert_error("invalid_params", cause);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approval_covers_one_identical_call_for_an_hour() {
    let (app, upstream, agent) = start_shop(Dialect::Stateless).await;
    put_policy(&app, "refunds", REFUND_POLICY, "enforce").await;
    let arguments = json!({ "amount": 500, "text": "<b>order</b>" });
    let ids = join_all((0..5).map(|_| request_approval(&agent, "shop.refund", &arguments))).await;
    assert_eq!(HashSet::<_>::from_iter(&ids).len(), 1);
    let inbox = app.admin.load_page("/console/inbox").await;
    assert!(
        [
            "shop.refund",
            "Refunds over 100 need approval",
            "&lt;b&gt;order"
        ]
        .iter()
        .all(|text| inbox.contains(text))
    );
    approve(&app, &ids[0]).await;
    app.run_due_jobs().await;
    let approval = agent
        .call_tool("get_approval", json!({ "approval_id": ids[0] }))
        .await
        .expect_success();
    assert!(as_string(&approval["next_step"]).contains("Repeat"));

    let other_agent = app
        .admin
        .register_agent(json!({ "capabilities": ["shop.*"] }))
        .await;
    assert_ne!(
        request_approval(&other_agent, "shop.refund", &arguments).await,
        ids[0]
    );
    assert_ne!(
        request_approval(
            &agent,
            "shop.refund",
            &json!({ "amount": 501, "text": "<b>order</b>" })
        )
        .await,
        ids[0]
    );
    assert!(upstream.lock().calls.is_empty());
    let reordered = json!({ "text": "<b>order</b>", "amount": 500 });
    let results = join_all((0..20).map(|_| {
        let (agent, arguments) = (agent.clone(), reordered.clone());
        tokio::spawn(async move { agent.call_gateway_tool("shop.refund", arguments).await })
    }))
    .await;
    assert_eq!(
        results
            .into_iter()
            .flatten()
            .filter(|result| result["isError"] != true)
            .count(),
        1
    );

    approve(
        &app,
        &request_approval(&agent, "shop.refund", &arguments).await,
    )
    .await;
    app.clock.advance(HOUR + MINUTE);
    request_approval(&agent, "shop.refund", &arguments).await;
    assert_eq!(upstream.lock().calls.len(), 1);
}

#[tokio::test]
async fn confidential_data_cannot_reach_a_lower_server_without_approval() {
    let (app, shop, uncleared) = start_shop(Dialect::Stateless).await;
    let crm = MockUpstream::start(Dialect::Stateless).await;
    crm.register(
        &app.admin,
        "crm",
        json!({ "classification": "confidential" }),
    )
    .await
    .assert_error("invalid_params", "input_classification");
    crm.register(
        &app.admin,
        "crm",
        json!({ "classification": "confidential", "input_classification": "confidential" }),
    )
    .await
    .expect_success();
    let capabilities = json!({ "capabilities": ["shop.*", "crm.*"] });
    app.admin
        .put(&uncleared.agent_path(), capabilities)
        .await
        .expect_success();
    expect_tool_error(
        &uncleared.call_gateway_tool("crm.search", json!({})).await,
        "clearance",
    );

    let agent = app.admin.register_agent(json!({ "capabilities": ["shop.*", "crm.*"], "data_classifications": ["confidential"] })).await;
    for tool in ["shop.search", "crm.search", "crm.refund"] {
        assert_eq!(
            agent.call_gateway_tool(tool, json!({})).await,
            build_result(&json!({}))
        );
    }
    app.admin
        .put(
            "/mcp-servers/crm/tools/refund",
            json!({ "input_classification": "internal" }),
        )
        .await
        .expect_success();
    app.clock.advance(30 * DAY);
    let agent = agent.on_instance(&app.spawn_instance(|_, _| Fault::None).await);
    for tool in ["shop.search", "crm.refund"] {
        expect_tool_error(
            &agent.call_gateway_tool(tool, json!({})).await,
            "has read confidential data",
        );
    }
    assert_eq!((shop.lock().calls.len(), crm.lock().calls.len()), (1, 2));
}

#[tokio::test]
async fn a_misbehaving_upstream_gets_a_clear_error_and_no_retry() {
    let (app, upstream, agent) = start_shop(Dialect::Stateless).await;
    let faults = [
        ("malformed", "unknown", "not the JSON-RPC response"),
        ("crash", "unknown", "500"),
        ("redirect", "upstream_error", "redirects are not followed"),
        ("endless", "unknown", "4 MB"),
        ("oversized", "unknown", "4 MB"),
    ];
    for (fault, outcome, cause) in faults {
        let result = agent
            .call_gateway_tool("shop.refund", json!({ "text": format!("fault:{fault}") }))
            .await;
        assert!(expect_tool_error(&result, cause).starts_with(outcome));
        assert_has!(app.admin.get_json("/audit?limit=1").await["records"][0], { "operation": "shop.refund", "outcome": outcome });
    }
    assert_eq!(upstream.lock().calls.len(), faults.len());
    let response = agent
        .send_to_gateway(
            "shop",
            "tools/call",
            json!({ "name": "refund", "arguments": { "text": "fault:error" } }),
        )
        .await;
    assert_eq!(
        response.body,
        json!({ "jsonrpc": "2.0", "id": 1, "error": { "code": 7, "message": "No." } })
    );
    let echo = agent
        .call_gateway_tool("shop.refund", json!({ "text": "fault:echo" }))
        .await
        .to_string();
    assert!(
        echo.contains(model::masking::MASK) && !echo.contains("upstream-secret"),
        "{echo}"
    );
}

#[tokio::test]
async fn a_call_that_times_out_is_unknown() {
    let (app, upstream, agent) = start_shop(Dialect::Stateless).await;
    let clock = app.clock.clone();
    let mut delay = Some(model::time::SignedDuration::from_secs(24));
    let slow_instance = app.spawn_instance(move |operation, _| {
        delay
            .take_if(|_| operation == "TransactWriteItems")
            .inspect(|&delay| clock.advance(delay));
        Fault::None
    });
    let result = agent
        .on_instance(&slow_instance.await)
        .call_gateway_tool("shop.refund", json!({ "text": "fault:slow" }))
        .await;
    assert!(expect_tool_error(&result, "did not respond").starts_with("unknown"));
    assert_eq!(upstream.lock().calls.len(), 1);
}

#[tokio::test]
async fn calls_are_audited_with_erasable_payloads_and_reported_as_not_undone() {
    let (app, _upstream, agent) = start_shop(Dialect::Stateless).await;
    let admin = &app.admin;
    agent
        .call_gateway_tool("shop.refund", json!({ "text": "private-marker" }))
        .await;
    agent
        .call_gateway_tool("shop.search", json!({ "text": "x".repeat(100_000) }))
        .await;
    let ids = pluck_field(
        &admin.get_json("/audit?operation=shop.*").await["records"],
        "id",
    );
    let get_record = async |index: usize| {
        admin
            .get_json(&format!("/audit/{}", as_string(&ids[index])))
            .await
    };
    assert_has!(get_record(3).await, { "operation": "shop.refund", "effect": "write", "arguments": { "text": "private-marker" } });
    assert_has!(get_record(2).await, { "intent_id": ids[3], "outcome": "ok", "result": build_result(&json!({ "text": "private-marker" })) });
    assert_has!(get_record(1).await, { "effect": "read", "arguments_size": 100_011 });
    assert_eq!(as_string(&get_record(1).await["arguments"]).len(), 64 << 10);
    for id in &ids {
        admin
            .load_page(&format!("/console/audit/{}", as_string(id)))
            .await;
    }

    let report = admin
        .get_json(&format!("{}/report", agent.agent_path()))
        .await;
    let recall = admin
        .post(
            &format!("{}/recall", agent.agent_path()),
            json!({ "since": "2020-01-01", "dry_run": true }),
        )
        .await
        .expect_success();
    for calls in [
        &report["external_calls"]["calls"],
        &recall["not_undone"]["calls"],
    ] {
        assert_eq!(
            pluck_field(calls, "operation"),
            ["shop.refund", "shop.search"]
        );
    }
    assert!(
        admin
            .load_page(&format!("/console{}/report", agent.agent_path()))
            .await
            .contains("shop.refund")
    );

    assert!(
        !json!(app.load_verified_log().await)
            .to_string()
            .contains("private-marker")
    );
    assert!(
        admin
            .export_audit_log("with_text=true")
            .await
            .contains("private-marker")
    );
    admin
        .post("/redactions", json!({ "record_id": ids[3], "reason": "r" }))
        .await
        .expect_success();
    app.run_due_jobs().await;
    app.seal_audit_log().await;
    let export = admin.export_audit_log("with_text=true").await;
    assert!(!export.contains("private-marker"));
    countersign::verify::verify_export(export.as_bytes(), &app.get_public_keys().await, None)
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn under_store_faults_and_crashes_each_call_is_sent_at_most_once_and_has_an_intent() {
    const CALL_COUNT: usize = 60;
    let (app, upstream, agent) = start_shop(Dialect::Stateless).await;
    let faults = [
        Fault::Throttle,
        Fault::ServerError,
        Fault::Conflict,
        Fault::DropResponse,
        Fault::HangBeforeWrite,
        Fault::HangAfterWrite,
    ];
    // A request that hangs is abandoned, as if its process had been killed.
    let call_on_new_instance = async |amount: usize| {
        let mut random = StdRng::seed_from_u64(amount as u64);
        let rule = move |operation: &str, _: &Value| {
            if operation.contains("Item") && random.random_bool(0.2) {
                faults[random.random_range(0..faults.len())]
            } else {
                Fault::None
            }
        };
        let agent = agent.on_instance(&app.spawn_instance(rule).await);
        let call = agent.send_to_gateway(
            "shop",
            "tools/call",
            json!({ "name": "refund", "arguments": { "amount": amount } }),
        );
        let _ = tokio::time::timeout(std::time::Duration::from_secs(3), call).await;
    };
    stream::iter(0..CALL_COUNT)
        .for_each_concurrent(8, call_on_new_instance)
        .await;
    // Read first, because an abandoned request may still be running.
    let received: Vec<_> = upstream
        .lock()
        .calls
        .iter()
        .map(|(_, params)| params["arguments"].clone())
        .collect();
    let mut intents = Vec::new();
    for record in app
        .admin
        .list_all_pages("/audit?operation=shop.refund", "records")
        .await
    {
        if record["effect"] == "write" {
            intents.push(
                app.admin
                    .get_json(&format!("/audit/{}", as_string(&record["id"])))
                    .await["arguments"]
                    .take(),
            );
        }
    }
    assert!(
        received.len() > CALL_COUNT / 4,
        "{} calls were sent",
        received.len()
    );
    assert!(
        received.iter().all(|arguments| intents.contains(arguments)),
        "{} {}",
        json!(received),
        json!(intents)
    );
    assert_eq!(HashSet::<_>::from_iter(&received).len(), received.len());
}
