//! MCP servers: registration, credentials and pins.

use futures::future::join_all;
use harness::{
    assert_has,
    json::{as_string, pluck_field},
    test_app::TestApp,
    upstream::{Dialect, MockUpstream, build_result, build_tool, expect_tool_error},
};
use model::time::MINUTE;
use serde_json::json;

use crate::gateway_calls::start_shop;

async fn assert_never_stored(app: &TestApp, secrets: &[&str]) {
    app.seal_audit_log().await;
    let mut backup = Vec::new();
    countersign::backup::write_backup(&app.instance.store, None, &mut backup)
        .await
        .unwrap();
    let server = app.admin.get_json("/mcp-servers/shop").await.to_string();
    for text in [
        String::from_utf8(backup).unwrap(),
        app.admin.export_audit_log("with_text=true").await,
        server,
    ] {
        assert_eq!(secrets.iter().find(|secret| text.contains(*secret)), None);
    }
}

#[tokio::test]
async fn adding_a_server_grants_nothing_and_a_failure_leaves_nothing() {
    let (app, upstream, _) = start_shop(Dialect::Stateless).await;
    let admin = &app.admin;
    admin
        .register_agent(json!({ "capabilities": ["github.triage"] }))
        .await;
    for (name, code, cause) in [
        ("shop", "validation_error", "already"),
        ("github", "validation_error", "holds a label"),
        ("grc", "invalid_params", "name"),
        ("A.b", "invalid_params", "name"),
    ] {
        upstream
            .register(admin, name, json!({}))
            .await
            .assert_error(code, cause);
    }
    upstream
        .register(admin, "other", json!({ "headers": { "Host": "a" } }))
        .await
        .assert_error("invalid_params", "headers");
    upstream.lock().authorization = Some("Bearer right".to_owned());
    upstream
        .register(admin, "other", json!({}))
        .await
        .assert_error("validation_error", "401");
    assert_eq!(
        pluck_field(&admin.get_json("/mcp-servers").await["servers"], "name"),
        ["shop"]
    );
    let headers = json!({ "headers": { "Authorization": "Bearer right" } });
    let tools = std::mem::replace(
        &mut upstream.lock().tools,
        (0..501)
            .map(|index| build_tool(&format!("t{index}")))
            .collect(),
    );
    upstream
        .register(admin, "other", headers.clone())
        .await
        .assert_error("validation_error", "500 tools");
    upstream.lock().tools.pop();
    let server = upstream
        .register(admin, "other", headers.clone())
        .await
        .expect_success();
    assert_eq!(pluck_field(&server["tools"], "status"), ["approved"; 500]);

    admin
        .send("DELETE", "/mcp-servers/other", "")
        .await
        .expect_success();
    upstream.lock().tools = tools;
    let server = upstream
        .register(admin, "other", headers)
        .await
        .expect_success();
    assert_eq!(pluck_field(&server["tools"], "name"), ["refund", "search"]);
}

#[tokio::test]
async fn a_changed_url_needs_its_credentials_again_and_voids_approvals() {
    let (app, _upstream, agent) = start_shop(Dialect::Stateless).await;
    let admin = &app.admin;
    admin
        .put(
            &agent.agent_path(),
            json!({ "approval_required": ["shop.refund"] }),
        )
        .await
        .expect_success();
    expect_tool_error(
        &agent.call_gateway_tool("shop.refund", json!({})).await,
        "approval",
    );
    let approval_id = as_string(&admin.get_json("/approvals").await["approvals"][0]["approval_id"]);
    admin
        .post(&format!("/approvals/{approval_id}/approve"), json!({}))
        .await
        .expect_success();
    let moved = MockUpstream::start(Dialect::Stateless).await;
    admin
        .put("/mcp-servers/shop", json!({ "url": moved.url }))
        .await
        .assert_error("validation_error", "credentials again");
    admin
        .put(
            "/mcp-servers/shop",
            json!({ "url": moved.url, "headers": { "X-Key": "second-secret" } }),
        )
        .await
        .expect_success();
    expect_tool_error(
        &agent.call_gateway_tool("shop.refund", json!({})).await,
        "approval",
    );
    agent.call_gateway_tool("shop.search", json!({})).await;
    let (headers, _) = moved.lock().calls.remove(0);
    assert!(headers["x-key"] == "second-secret" && !headers.contains_key("authorization"));
    assert_never_stored(&app, &["upstream-secret", "second-secret"]).await;
}

#[tokio::test]
async fn a_changed_tool_waits_for_an_admin() {
    let (app, upstream, agent) = start_shop(Dialect::Stateless).await;
    let admin = &app.admin;
    {
        let tools = &mut upstream.lock().tools;
        tools[0]["inputSchema"]["properties"]["account"] = json!({});
        tools[1]["description"] = "<poisoned>".into();
        tools.extend([build_tool("wipe"), json!({ "name": "invalid" })]);
    }
    app.advance_time_and_run_jobs(11 * MINUTE).await;
    let server = admin
        .post("/mcp-servers/shop/refresh", json!({}))
        .await
        .expect_success();
    assert_eq!(
        pluck_field(&server["tools"], "status"),
        ["suspended", "approved", "pending"]
    );
    assert_eq!(
        admin.get_json("/alerts?kind=tool_changed").await["total"],
        1
    );
    let list_tools = async || {
        agent
            .send_to_gateway("shop", "tools/list", json!({}))
            .await
            .body["result"]["tools"]
            .take()
    };
    assert_eq!(list_tools().await, json!([build_tool("search")]));
    assert_eq!(
        agent.call_gateway_tool("shop.search", json!({})).await,
        build_result(&json!({}))
    );
    expect_tool_error(
        &agent.call_gateway_tool("shop.refund", json!({})).await,
        "suspended",
    );
    assert!(
        agent
            .send_to_gateway("shop", "tools/call", json!({ "name": "wipe" }))
            .await
            .body["error"]
            .is_object()
    );
    assert!(
        admin
            .load_page("/console/mcp-servers/shop")
            .await
            .contains("<ins>+   &quot;description&quot;: &quot;&lt;poisoned&gt;")
    );

    assert_has!(admin.get_json("/mcp-servers/shop").await["health"], { "status": "failed" });

    let stale_form = admin
        .load_form("/console/mcp-servers/shop", "Decide")
        .await
        .add("decision", "approve");
    upstream.lock().tools[0]["annotations"]["readOnlyHint"] = true.into();
    admin
        .post("/mcp-servers/shop/refresh", json!({}))
        .await
        .expect_success();
    assert_eq!(admin.submit_form(&stale_form).await.status, 422);
    admin
        .submit_and_follow(
            &admin
                .load_form("/console/mcp-servers/shop", "Decide")
                .await
                .add("decision", "approve"),
        )
        .await;
    admin
        .put(
            "/mcp-servers/shop/tools/search",
            json!({ "decision": "block" }),
        )
        .await
        .expect_success();
    assert_eq!(
        list_tools().await,
        json!([upstream.lock().tools[0].clone()])
    );
    expect_tool_error(
        &agent.call_gateway_tool("shop.search", json!({})).await,
        "blocked",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_is_refreshed_once_and_its_expiry_raises_an_alert() {
    for has_user_grant in [false, true] {
        let app = TestApp::without_workers().await;
        let admin = &app.admin;
        let upstream = MockUpstream::start(Dialect::Stateless).await;
        upstream
            .register(
                admin,
                "shop",
                json!({ "oauth": upstream.build_oauth_client(has_user_grant) }),
            )
            .await
            .expect_success();
        if has_user_grant {
            let parameters = admin.start_authorization("shop").await;
            let path = format!(
                "/console/mcp-authorization?code=the-code&state={}",
                parameters["state"]
            );
            for (user, status) in [
                (&app.sign_in_user("acme", "admin").await, 422),
                (admin, 303),
                (admin, 422),
            ] {
                assert_eq!(
                    user.send_request(user.build_console_request("GET", &path), "")
                        .await
                        .status,
                    status
                );
            }
            assert!(upstream.lock().token_requests[0].contains_key("code_verifier"));
        }
        let agent = admin
            .register_agent(json!({ "capabilities": ["shop.*"] }))
            .await;
        app.clock.advance(5 * MINUTE);
        let results =
            join_all((0..8).map(|_| agent.call_gateway_tool("shop.search", json!({})))).await;
        assert_eq!(results, vec![build_result(&json!({})); 8]);
        let requests = upstream.lock().token_requests.clone();
        assert_eq!(requests.len(), 2);
        assert_eq!(
            requests[1].get("refresh_token").map(String::as_str),
            has_user_grant.then_some("refresh-token-1")
        );
        assert_never_stored(
            &app,
            &[
                "client-secret",
                "access-token-",
                "refresh-token-",
                "the-code",
            ],
        )
        .await;

        upstream.lock().rejects_grants = true;
        app.clock.advance(5 * MINUTE);
        for _ in 0..2 {
            expect_tool_error(
                &agent.call_gateway_tool("shop.search", json!({})).await,
                "credential was rejected",
            );
        }
        assert_has!(admin.get_json("/mcp-servers/shop").await["health"], { "status": "credential_expired" });
        assert_eq!(
            admin.get_json("/alerts?kind=credential_expired").await["total"],
            1
        );
    }
}

#[tokio::test]
async fn the_console_adds_a_server_and_never_repeats_its_credential() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let upstream = MockUpstream::start(Dialect::Stateless).await;
    upstream.lock().authorization = Some("Bearer typed:secret".to_owned());
    let form = admin
        .load_form("/console/mcp-servers", "Add a server")
        .await
        .set("url", &upstream.url);
    let form = form.set("headers[pairs]", "Authorization: Bearer typed:secret\r\n");
    let form = form.set("name", "Bad name");
    let rejection = admin.submit_form(&form).await;
    assert!(
        rejection.status == 422 && !as_string(&rejection.body).contains("typed:secret"),
        "{rejection:?}"
    );
    let page = admin.submit_and_follow(&form.set("name", "shop")).await;
    assert!(page.contains("refund") && !page.contains("typed:secret"));
    assert_never_stored(&app, &["typed:secret"]).await;

    admin
        .submit_and_follow(
            &admin
                .load_form(
                    "/console/mcp-servers/shop",
                    "Replace the URL and credentials",
                )
                .await,
        )
        .await;
    assert_has!(admin.get_json("/mcp-servers/shop").await, { "credential_types": ["headers"] });
    let form = admin
        .load_form("/console/mcp-servers/shop", "Classification")
        .await;
    admin
        .submit_and_follow(&form.set("classification", "confidential"))
        .await;
    assert_has!(admin.get_json("/mcp-servers/shop").await, { "classification": "confidential", "input_classification": "internal" });
    let form = admin
        .load_form("/console/policies", "Add or replace a policy")
        .await;
    admin
        .submit_and_follow(
            &form
                .set("name", "all")
                .set("cedar", "forbid (principal, action, resource);"),
        )
        .await;
    admin
        .submit_and_follow(
            &admin
                .load_form("/console/policies/all", "Edit")
                .await
                .set("mode", "log_only"),
        )
        .await;
    assert_has!(admin.get_json("/policies/all").await, { "mode": "log_only" });
    for path in ["/policies/all", "/mcp-servers/shop"] {
        app.sign_in_user("acme", "viewer")
            .await
            .load_page(&format!("/console{path}"))
            .await;
        admin
            .submit_and_follow(&admin.load_form(&format!("/console{path}"), "Delete").await)
            .await;
        assert_eq!(admin.get(path).await.status, 404);
    }
}
