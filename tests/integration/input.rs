//! Input coercion, validation errors and size limits.

use api::registry::REGISTRY;
use harness::{
    assert_has,
    json::{as_string, merge_json, pluck_field},
    test_app::TestApp,
};
use model::observation::Cwe;
use proptest::prelude::*;
use serde_json::{Value, json};
use shared::engine::validation::validate_input;

fn build_nested_json(depth: usize) -> String {
    format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth))
}

#[tokio::test]
async fn invalid_input_is_rejected_by_field_name_and_stores_only_an_audit_record() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let build_finding_call = |fields| {
        (
            "create_finding",
            merge_json(json!({ "title": "t", "severity": "low" }), fields),
        )
    };
    let invalid_params = [
        (
            ("create_finding", json!({ "severity": "low" })),
            "`title` is required",
        ),
        (
            build_finding_call(json!({ "title": "  " })),
            "`title` must not be empty",
        ),
        (
            build_finding_call(json!({ "title": 7 })),
            "`title` must be text, not a number",
        ),
        (
            build_finding_call(json!({ "title": "é".repeat(501) })),
            "`title` may have at most 500 characters",
        ),
        (
            build_finding_call(json!({ "description": "é".repeat(32_769) })),
            "`description` may have at most 64 KB",
        ),
        (
            build_finding_call(json!({ "severity": "severe" })),
            "`severity` must be one of info, low, medium, high, critical",
        ),
        (
            build_finding_call(json!({ "cvss_score": 10.1 })),
            "`cvss_score` must be a number from 0 to 10",
        ),
        (
            build_finding_call(json!({ "cvss_score": "NaN" })),
            "`cvss_score`",
        ),
        (
            build_finding_call(json!({ "cwe_id": "XSS" })),
            "`cwe_id` must be a CWE id",
        ),
        (
            build_finding_call(json!({ "control_id": "CC6.1" })),
            "`control_id` must be `<slug>:<id>`",
        ),
        (
            build_finding_call(json!({ "control_id": [true] })),
            "`control_id[0]` must be text",
        ),
        (
            build_finding_call(json!({ "serverity": "low" })),
            "`serverity` is not a known field. Did you mean `severity`?",
        ),
        (
            ("list_findings", json!({ "limit": 0 })),
            "`limit` must be an integer from 1 to 200",
        ),
        (("list_findings", json!({ "limit": 1.5 })), "`limit`"),
        (
            ("list_findings", json!({ "offset": 10_001 })),
            "`offset` must be an integer from 0 to 10000",
        ),
        (("list_findings", json!({ "cursor": "../x" })), "`cursor`"),
        (("list_findings", json!([1])), "`params` must be an object"),
        (
            (
                "call_agent",
                json!({ "target_agent_id": "../../admin", "method": "m" }),
            ),
            "`target_agent_id` must be a UUID",
        ),
        (
            (
                "get_compliance_score",
                json!({ "framework_id": "../../admin" }),
            ),
            "`framework_id`",
        ),
    ];
    for ((tool, params), expected_text) in &invalid_params {
        assert_eq!(
            agent
                .call_tool(tool, params.clone())
                .await
                .assert_error("invalid_params", expected_text)
                .status,
            200
        );
    }
    let invalid_bodies = [
        (
            "{\"method\": ".to_owned(),
            400,
            "invalid_params",
            "not JSON",
        ),
        (build_nested_json(65), 400, "invalid_params", "64 levels"),
        (
            build_nested_json(100_000),
            400,
            "invalid_params",
            "64 levels",
        ),
        (
            json!({ "method": "x".repeat(1 << 20) }).to_string(),
            413,
            "too_large",
            "1 MB",
        ),
        (
            r#"{"method": "grc.list_findings", "session_id": "s\n"}"#.to_owned(),
            200,
            "invalid_params",
            "`session_id`",
        ),
        (
            r#"{"method": "grc.list_finding"}"#.to_owned(),
            200,
            "method_not_found",
            "Did you mean `grc.list_findings`?",
        ),
        (String::new(), 400, "invalid_params", "not JSON"),
        (
            "{}".to_owned(),
            200,
            "invalid_params",
            "`method` is required",
        ),
    ];
    for (body, status, code, expected_text) in &invalid_bodies {
        let response = agent
            .send("POST", "/mcp/message", body.clone())
            .await
            .assert_error(code, expected_text);
        assert_eq!(
            (response.status, &response.body["result"]),
            (*status, &Value::Null)
        );
        assert!(as_string(&response.body["session_id"]).starts_with("mcp_"));
    }
    let get_response = agent
        .get("/mcp/message")
        .await
        .assert_error("not_found", "POST");
    assert!(
        get_response.status == 405
            && get_response.headers["allow"] == "POST"
            && get_response.body["session_id"].is_string()
    );
    for (body, status, code, expected_text) in &invalid_bodies[..4] {
        assert_eq!(
            app.admin
                .send("POST", "/agents", body.clone())
                .await
                .assert_error(code, expected_text)
                .status,
            *status
        );
    }
    assert_eq!(
        app.admin
            .post("/agents", json!({ "name": "n" }))
            .await
            .assert_error("invalid_params", "`agent_type`")
            .status,
        422
    );
    assert_eq!(
        app.admin
            .get("/agents/..%2Fsettings")
            .await
            .assert_error("not_found", "`agent_id` must be a UUID")
            .status,
        404
    );

    let log = app.load_verified_log().await;
    assert_eq!(
        log.len(),
        1 + invalid_params.len() + invalid_bodies.len() + 6
    );
    assert!(
        log[1..]
            .iter()
            .all(|record| record["outcome"] != "ok" && record.get("changes").is_none())
    );
    assert_eq!(app.admin.get_json("/findings").await["total"], 0);
    assert_eq!(app.admin.get_json("/agents").await["total"], 1);
}

#[tokio::test]
async fn checks_run_in_the_order_tool_capability_parameters() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({ "capabilities": [] }))
        .await;
    agent
        .call_tool("nothing", json!(7))
        .await
        .assert_error("method_not_found", "grc.nothing");
    agent
        .call_tool("create_finding", json!(7))
        .await
        .assert_error("permission_denied", "`grc.create_finding`");
}

#[tokio::test]
async fn values_are_normalized_and_free_text_is_preserved() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let title = " <b>\"x\"</b> \u{202e}\u{0} 🎉\r\n";
    for cwe in [json!("cwe-079"), json!(79), json!(" 79 ")] {
        let params = json!({
            "title": title,
            "severity": " HIGH ",
            "cvss_score": "9.8",
            "cwe_id": cwe,
            "assessment_id": null,
            "control_id": "SOC2: cc6.1",
        });
        let id = agent.create_finding(params).await;
        let finding = agent
            .call_tool(
                "get_finding",
                json!({ "finding_id": format!(" {}", id.to_uppercase()) }),
            )
            .await
            .expect_success();
        assert_has!(
            finding,
            {
                "title": title,
                "severity": "high",
                "cvss_score": 9.8,
                "cwe_id": "CWE-79",
                "control_ids": ["soc2:CC6.1"],
            }
        );
    }
    assert_has!(
        agent
            .call_tool("list_findings", json!("{\"limit\": \"2\", \"status\": \"In Progress\"}"))
            .await
            .expect_success(),
        { "limit": 2, "total": 0 }
    );
    assert_has!(
        app.admin.get_json("/findings/?severity=High&status=&limit=1").await,
        { "limit": 1, "total": 3 }
    );
}

#[tokio::test]
async fn metadata_is_stored_verbatim() {
    let app = TestApp::without_workers().await;
    let metadata = format!(
        r#"{{"z":123456789012345678901234567890123456789012345,"y":12345678901234567890123,"a":1.10,"":null,"deep":{}}}"#,
        build_nested_json(60)
    );
    let body = format!(
        r#"{{"name": "\"{}", "agent_type": "audit", "metadata": {metadata}}}"#,
        "[".repeat(99)
    );
    let id = as_string(
        &app.admin
            .send("POST", "/agents", body)
            .await
            .expect_success()["agent_id"],
    );
    assert_eq!(
        app.admin.get_json(&format!("/agents/{id}")).await["metadata"].to_string(),
        metadata
    );
}

#[tokio::test]
async fn a_page_of_large_records_is_truncated_and_has_a_cursor() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let description = "\"".repeat(65_536);
    for index in 0..25 {
        agent
            .create_finding(json!({ "title": index.to_string(), "description": description }))
            .await;
        agent
            .call_tool(
                "create_ticket",
                json!({ "title": index.to_string(), "priority": "low", "description": description }),
            )
            .await
            .expect_success();
    }
    let newest_first: Vec<_> = (0..25)
        .rev()
        .map(|index| json!(index.to_string()))
        .collect();
    for (path, items_field) in [
        ("/findings?include_description=true", "findings"),
        ("/tickets?status=open", "tickets"),
    ] {
        let page = app.admin.get_json(&format!("{path}&limit=200")).await;
        assert!(
            json!(page.to_string()).to_string().len() < 3_000_000
                && page["total"] == 25
                && page["next_cursor"].is_string()
        );
        let items = json!(app.admin.list_all_pages(path, items_field).await);
        assert_eq!(pluck_field(&items, "title"), newest_first);
        assert_eq!(items[24]["description"], description);
    }
}

#[test]
fn every_list_accepts_a_cursor() {
    for operation in REGISTRY.operations().filter(|operation| {
        operation.output_schema()["properties"]
            .get("total")
            .is_some()
    }) {
        assert!(
            operation.input_schema()["properties"]
                .get("cursor")
                .is_some(),
            "{}",
            operation.name
        );
        assert!(
            operation.output_schema()["properties"]
                .get("next_cursor")
                .is_some(),
            "{}",
            operation.name
        );
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = prop_oneof![
        ".{0,12}",
        Just("[\"a\"]".to_owned()),
        Just("1e999".to_owned()),
        Just("high".to_owned())
    ];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(2, 8, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("[a-z]{1,6}", inner), 0..3).prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(crate::build_proptest_config(2000))]

    #[test]
    fn validation_is_idempotent_or_names_the_invalid_field(operation: prop::sample::Index, field: prop::sample::Index, value in any_json()) {
        let mut schema = operation.get(&REGISTRY.operations().collect::<Vec<_>>()).input_schema().clone();
        schema["required"] = json!([]);
        let names: Vec<_> = schema["properties"].as_object().unwrap().keys().cloned().collect();
        prop_assume!(!names.is_empty());
        let name = field.get(&names);
        match validate_input(&schema, json!({ name: value })) {
            Ok(coerced) => prop_assert_eq!(validate_input(&schema, coerced.clone()).unwrap(), coerced),
            Err(error) => prop_assert!(error.to_string().starts_with(&format!("`{name}")), "{error}"),
        }
    }

    #[test]
    fn a_cwe_id_parses_in_every_format(number in 1_u32..2000, prefix in "( ?(CWE|cwe|Cwe)[-_ ]?)?0{0,3}") {
        prop_assert_eq!(format!("{prefix}{number}").parse(), Ok(Cwe(number)));
    }
}

#[tokio::test]
async fn a_change_to_an_immutable_field_is_rejected() {
    let app = TestApp::without_workers().await;
    let path = format!(
        "/findings/{}",
        app.admin
            .register_agent(json!({}))
            .await
            .create_finding(json!({}))
            .await
    );
    for (field, value) in [
        ("cwe_id", json!("CWE-79")),
        ("control_ids", json!(["soc2:CC6.1"])),
    ] {
        app.admin
            .put(&path, json!({ field: value }))
            .await
            .assert_error("invalid_params", field);
    }
}

#[tokio::test]
async fn suggestions_are_close_and_usable_by_the_caller() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({ "capabilities": ["grc.update_finding"] }))
        .await;
    let update_field = |field: &str| {
        agent.update_finding(
            "01900000-0000-7000-8000-000000000000",
            json!({ field: "x" }),
        )
    };
    update_field("severty")
        .await
        .assert_error("invalid_params", "Did you mean `severity`?");
    agent
        .call_tool("update_findin", json!({}))
        .await
        .assert_error("method_not_found", "Did you mean `grc.update_finding`?");
    for response in [
        update_field("assignee").await,
        update_field("as_off").await,
        agent.call_tool("create_tickt", json!({})).await,
    ] {
        let message = response.body["error"]["message"].to_string();
        assert!(
            !message.contains("Did you mean") && !message.contains("as_of,"),
            "{message}"
        );
    }
}
