use harness::{assert_has, json::pluck_field, test_app::TestApp};
use serde_json::json;

#[tokio::test]
async fn an_agent_cannot_access_records_above_its_clearance() {
    let app = TestApp::without_workers().await;
    let cleared_agent = app
        .admin
        .register_agent(json!({ "data_classifications": ["public", "restricted"] }))
        .await;
    let uncleared_agent = app.admin.register_agent(json!({})).await;
    let finding_id = cleared_agent
        .create_finding(json!({ "classification": "confidential", "control_id": "soc2:CC6.1" }))
        .await;
    let evidence = json!({
        "control_id": "soc2:CC6.1",
        "title": "t",
        "proposed_status": "implemented",
        "classification": "restricted",
    });
    let evidence = cleared_agent
        .call_tool("submit_evidence", evidence)
        .await
        .expect_success()["id"]
        .clone();
    app.admin
        .put(
            &format!("/evidence/{}", evidence.as_str().unwrap()),
            json!({ "decision": "accept" }),
        )
        .await
        .expect_success();
    let ticket = cleared_agent
        .call_tool(
            "create_ticket",
            json!({ "title": "t", "priority": "low", "finding_id": finding_id, "classification": "public" }),
        )
        .await
        .expect_success();
    assert_has!(ticket, { "classification": "confidential" });

    for (tool, params) in [
        ("list_findings", json!({})),
        ("list_findings", json!({ "control_id": "soc2:CC6.1" })),
        ("list_tickets", json!({})),
        ("list_tickets", json!({ "finding_id": finding_id })),
        ("list_evidence", json!({})),
        ("list_evidence", json!({ "control_id": "soc2:CC6.1" })),
    ] {
        assert_has!(
            uncleared_agent.call_tool(tool, params.clone()).await.expect_success(),
            { "total": 0, tool.trim_start_matches("list_"): [] }
        );
        assert_has!(cleared_agent.call_tool(tool, params).await.expect_success(), { "total": 1 });
    }
    for (tool, params) in [
        ("get_finding", json!({ "finding_id": finding_id })),
        (
            "update_finding",
            json!({ "finding_id": finding_id, "status": "resolved" }),
        ),
        (
            "create_ticket",
            json!({ "finding_id": finding_id, "title": "t", "priority": "low" }),
        ),
        ("update_ticket", json!({ "ticket_id": ticket["id"] })),
        (
            "review_evidence",
            json!({ "evidence_id": evidence, "decision": "reject" }),
        ),
    ] {
        uncleared_agent
            .call_tool(tool, params)
            .await
            .assert_error("validation_error", "names no");
    }
    let controls = json!({ "framework_id": "soc2", "status": "implemented" });
    assert_has!(
        uncleared_agent
            .call_tool("list_controls", controls.clone())
            .await
            .expect_success()["controls"][0],
        { "worth": 0.5, "evidence_id": null }
    );
    assert_has!(
        cleared_agent.call_tool("list_controls", controls).await.expect_success()["controls"][0],
        { "evidence_id": evidence }
    );
}

#[tokio::test]
async fn an_agents_writes_are_classified_at_least_at_its_highest_shown() {
    let app = TestApp::without_workers().await;
    let cleared_agent = app
        .admin
        .register_agent(json!({ "data_classifications": ["confidential"] }))
        .await;
    let uncleared_agent = app.admin.register_agent(json!({})).await;
    let public_agent = app
        .admin
        .register_agent(json!({ "data_classifications": ["public"] }))
        .await;
    let finding = json!({ "title": "t", "severity": "low" });
    assert_has!(
        public_agent.call_tool("create_finding", finding.clone()).await.expect_success(),
        { "classification": "public" }
    );
    let internal_finding = cleared_agent
        .call_tool("create_finding", finding.clone())
        .await
        .expect_success();
    assert_has!(internal_finding, { "classification": "internal" });
    let call = uncleared_agent
        .call_tool(
            "call_agent",
            json!({ "target_agent_id": cleared_agent.id, "method": "m" }),
        )
        .await
        .expect_success();

    app.admin
        .post(
            "/findings",
            json!({ "title": "t", "severity": "low", "classification": "confidential" }),
        )
        .await
        .expect_success();
    cleared_agent
        .call_tool("list_findings", json!({}))
        .await
        .expect_success();
    assert_has!(
        app.admin.get_json(&cleared_agent.agent_path()).await,
        { "highest_shown": "confidential" }
    );
    assert_has!(
        cleared_agent
            .call_tool("create_ticket", json!({ "title": "t", "priority": "low", "classification": "public" }))
            .await
            .expect_success(),
        { "classification": "confidential" }
    );
    cleared_agent
        .call_tool(
            "call_agent",
            json!({ "target_agent_id": uncleared_agent.id, "method": "m" }),
        )
        .await
        .assert_error("validation_error", "cleared only up to internal");
    cleared_agent
        .call_tool(
            "update_finding",
            json!({ "finding_id": internal_finding["id"], "note": "a secret" }),
        )
        .await
        .expect_success();
    assert_eq!(
        pluck_field(
            &uncleared_agent
                .call_tool("list_findings", json!({}))
                .await
                .expect_success()["findings"],
            "note"
        ),
        [json!(null), json!(null)]
    );
    cleared_agent
        .call_tool("receive_calls", json!({}))
        .await
        .expect_success();
    cleared_agent
        .call_tool(
            "complete_call",
            json!({ "request_id": call["request_id"], "result": { "a": "secret" } }),
        )
        .await
        .expect_success();
    assert_has!(
        uncleared_agent
            .call_tool("get_call", json!({ "request_id": call["request_id"] }))
            .await
            .expect_success(),
        { "status": "completed", "result": null }
    );

    app.admin
        .put(&cleared_agent.agent_path(), json!({ "highest_shown": "" }))
        .await
        .expect_success();
    assert_has!(
        cleared_agent.call_tool("create_finding", finding).await.expect_success(),
        { "classification": "internal" }
    );
}

#[tokio::test]
async fn an_agent_that_has_read_an_internal_finding_cannot_write_a_public_one() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let create_public_finding = async || {
        let finding = json!({ "title": "t", "severity": "low", "classification": "public" });
        agent
            .call_tool("create_finding", finding)
            .await
            .expect_success()["classification"]
            .take()
    };
    assert_eq!(create_public_finding().await, "public");
    app.admin
        .post("/findings", json!({ "title": "t", "severity": "low" }))
        .await
        .expect_success();
    agent
        .call_tool("list_findings", json!({}))
        .await
        .expect_success();
    assert_eq!(create_public_finding().await, "internal");
}
