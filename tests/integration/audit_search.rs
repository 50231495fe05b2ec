//! What the audit log records of reads and arguments, and how it is searched.

use std::collections::{BTreeMap, BTreeSet};

use harness::{
    assert_has,
    client::Client,
    fault_injector::Fault,
    json::{as_string, list_values, pluck_field},
    test_app::TestApp,
};
use model::time::{DAY, SECOND};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

async fn search_log(admin: &Client, query: &str) -> Vec<Value> {
    admin
        .list_all_pages(&format!("/audit?{query}"), "records")
        .await
}

/// Collects the id of each record in `response`, which is the first field of an object with a classification.
fn collect_record_ids(response: &Value, ids: &mut BTreeSet<String>) {
    match response {
        Value::Object(fields)
            if fields.contains_key("created_at") && fields.contains_key("classification") =>
        {
            ids.extend(fields.values().next().map(as_string));
        }
        Value::Object(fields) => fields
            .values()
            .for_each(|value| collect_record_ids(value, ids)),
        Value::Array(items) => items
            .iter()
            .for_each(|value| collect_record_ids(value, ids)),
        _ => {}
    }
}

#[tokio::test]
async fn searches_equal_what_a_client_that_kept_every_response_computes() {
    let app = TestApp::without_workers().await;
    let agents: [Client; 2] = app.admin.register_agents().await;
    let mut rng = StdRng::seed_from_u64(20);
    // By record: the sessions of the calls that returned it, and of those that changed it.
    let mut readers = BTreeMap::<String, BTreeSet<String>>::new();
    let mut writers = BTreeMap::<String, BTreeSet<String>>::new();
    let mut ids_by_tool = BTreeMap::<&str, Vec<String>>::new();
    for step in 0..160 {
        let agent_index = rng.random_range(0..2);
        let mut choose_id = |tool| {
            ids_by_tool
                .get(tool)
                .and_then(|ids: &Vec<_>| ids.choose(&mut rng).cloned())
        };
        let [finding, ticket, evidence, call] = [
            "create_finding",
            "create_ticket",
            "submit_evidence",
            "call_agent",
        ]
        .map(&mut choose_id);
        let limit = rng.random_range(1..4);
        let control_id = *["soc2:CC6.1", "soc2:CC6.2"].choose(&mut rng).unwrap();
        let status = ["implemented", "partial"].choose(&mut rng);
        let calls = [
            ("create_finding", json!({ "title": "t", "severity": "low" })),
            (
                "create_ticket",
                json!({ "title": "t", "priority": "low", "finding_id": finding }),
            ),
            (
                "submit_evidence",
                json!({ "title": "t", "control_id": control_id, "proposed_status": status }),
            ),
            (
                "call_agent",
                json!({ "target_agent_id": agents[1 - agent_index].id, "method": "m" }),
            ),
            (
                "update_finding",
                json!({ "finding_id": finding, "note": format!("{step}") }),
            ),
            (
                "update_ticket",
                json!({ "ticket_id": ticket, "note": format!("{step}") }),
            ),
            (
                "review_evidence",
                json!({ "evidence_id": evidence, "decision": "accept" }),
            ),
            ("receive_calls", json!({ "limit": limit })),
            ("complete_call", json!({ "request_id": call, "result": {} })),
            (
                "list_findings",
                json!({ "limit": limit, "include_description": step % 2 == 0 }),
            ),
            ("list_tickets", json!({ "limit": limit })),
            ("list_evidence", json!({ "limit": limit })),
            ("get_finding", json!({ "finding_id": finding })),
            ("get_call", json!({ "request_id": call })),
        ];
        let (tool, params) = calls.choose(&mut rng).unwrap();
        let session_id = format!("mcp_{step}");
        let message =
            json!({ "method": format!("grc.{tool}"), "params": params, "session_id": session_id });
        let result = agents[agent_index].post("/mcp/message", message).await.body["result"].take();
        let mut ids = BTreeSet::new();
        collect_record_ids(&result, &mut ids);
        for id in &ids {
            readers
                .entry(id.clone())
                .or_default()
                .insert(session_id.clone());
        }
        if !tool.starts_with("list") && !tool.starts_with("get") {
            ids_by_tool.entry(tool).or_default().extend(ids.clone());
            ids.extend(
                (*tool == "review_evidence" && !result.is_null())
                    .then(|| as_string(&result["control_id"])),
            );
            for id in ids {
                writers.entry(id).or_default().insert(session_id.clone());
            }
        }
    }
    assert!(writers.contains_key("soc2:CC6.1") && readers.len() > 30);
    let list_sessions = |records: Vec<Value>| {
        BTreeSet::from_iter(
            records
                .iter()
                .map(|record| as_string(&record["session_id"])),
        )
    };
    for (id, expected) in readers {
        assert_eq!(
            list_sessions(search_log(&app.admin, &format!("disclosed_id={id}")).await),
            expected
        );
    }
    for (id, expected) in writers {
        let mut records = search_log(&app.admin, &format!("record_id={id}&outcome=ok")).await;
        records.retain(|record| !as_string(&record["operation"]).starts_with("grc.get"));
        let actual = list_sessions(records);
        // Evidence that is older than the control's current evidence does not change it.
        assert!(
            actual == expected || (id.contains(':') && actual.is_subset(&expected)),
            "{id}: {actual:?} {expected:?}"
        );
    }
}

#[tokio::test]
async fn a_stored_response_is_disclosed_when_it_is_returned() {
    let app = TestApp::new().await;
    let agent = app
        .admin
        .register_agent(json!({ "approval_required": ["grc.list_findings"] }))
        .await;
    let id = agent
        .create_finding(json!({ "idempotency_key": "k" }))
        .await;
    agent
        .create_finding(json!({ "idempotency_key": "k" }))
        .await;
    let approval = agent
        .call_tool("list_findings", json!({}))
        .await
        .expect_success()["approval_id"]
        .take();
    app.admin
        .post(
            &format!("/approvals/{}/approve", as_string(&approval)),
            json!({}),
        )
        .await
        .expect_success();
    agent
        .call_tool("get_approval", json!({ "approval_id": approval }))
        .await
        .expect_success();
    let records = json!(search_log(&app.admin, &format!("disclosed_id={id}")).await);
    assert_eq!(
        pluck_field(&records, "operation"),
        [
            "grc.get_approval",
            "grc.create_finding",
            "grc.create_finding"
        ]
    );
}

#[tokio::test]
async fn a_controls_history_has_direct_bulk_and_evidence_changes_in_any_spelling() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    admin
        .put("/controls/iso-27001:A.5.1", json!({ "status": "partial" }))
        .await
        .expect_success();
    for table in [
        "id,status\nhipaa:164.312(b),met\niso-27001:5.1,met",
        "id,status\niso-27001:5.2,met",
    ] {
        admin.send("POST", "/imports", table).await.expect_success();
    }
    let evidence =
        json!({ "title": "t", "control_id": "iso-27001:A.5.1", "proposed_status": "partial" });
    let id = as_string(&admin.post("/evidence", evidence).await.expect_success()["id"]);
    admin
        .put(&format!("/evidence/{id}"), json!({ "decision": "accept" }))
        .await
        .expect_success();
    for spelling in [
        "iso-27001:A.5.1",
        "ISO-27001:5.01",
        "iso-27001:annex%20a%205.1",
    ] {
        let records = json!(search_log(admin, &format!("record_id={spelling}")).await);
        assert_eq!(
            pluck_field(&records, "operation"),
            ["grc.review_evidence", "set_controls", "set_control"]
        );
    }
    assert_has!(admin.get_json("/audit?record_id=164.312(b)").await, { "total": 1 });
    admin
        .get("/audit?record_id=AC-2")
        .await
        .assert_error("invalid_params", "name the framework");
    let page = admin.load_page("/console/controls/iso-27001:A.5.1").await;
    assert!(
        page.contains("set_controls")
            && page.contains(&format!("/console/evidence/{id}\">this evidence"))
    );
}

#[tokio::test]
async fn arguments_are_shown_to_admins_until_their_retention_ends() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let get_newest = async || {
        let admin = app.sign_in_user("acme", "admin").await;
        let newest = admin
            .get_json(&format!("/audit?actor={}&limit=1", agent.id))
            .await["records"][0]
            .take();
        admin
            .get_json(&format!("/audit/{}", as_string(&newest["id"])))
            .await
    };
    let arguments = json!({ "title": "t", "severity": "worst" });
    agent
        .call_tool("create_finding", arguments.clone())
        .await
        .assert_error("invalid_params", "severity");
    let record = get_newest().await;
    assert_has!(record, { "outcome": "invalid_params", "arguments": arguments });
    let viewer = app.sign_in_user("acme", "viewer").await;
    let path = format!("/audit/{}", as_string(&record["id"]));
    assert_eq!(viewer.get(&path).await.status, 403);
    assert!(
        !viewer
            .load_page(&format!("/console{path}"))
            .await
            .contains("worst")
    );
    assert!(
        app.admin
            .load_page(&format!("/console{path}"))
            .await
            .contains("worst")
    );
    app.seal_audit_log().await;
    assert!(
        !viewer
            .export_audit_log("with_text=true")
            .await
            .contains("worst")
    );
    assert!(
        app.admin
            .export_audit_log("with_text=true")
            .await
            .contains("worst")
    );

    agent
        .call_tool("delete_everything", json!({ "really": true }))
        .await;
    assert_eq!(
        get_newest().await["arguments"]["params"],
        json!({ "really": true })
    );
    agent
        .call_tool("create_finding", json!({ "title": "é".repeat(200_000) }))
        .await;
    assert!(get_newest().await["arguments"].is_string());
    app.clock.advance(89 * DAY);
    assert_has!(get_newest().await, { "arguments_size": 400_012 });
    app.clock.advance(2 * DAY);
    assert_has!(get_newest().await, { "arguments": null });

    let admin = app.sign_in_user("acme", "admin").await;
    admin
        .put("/settings", json!({ "payload_retention_days": 0 }))
        .await
        .expect_success();
    agent
        .call_tool("list_findings", json!({}))
        .await
        .expect_success();
    admin
        .put("/settings", json!({ "payload_retention_days": 1 }))
        .await
        .expect_success();
    assert_has!(get_newest().await, { "operation": "grc.list_findings", "arguments": null });
}

#[tokio::test]
async fn filters_select_by_actor_operation_and_outcome() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({ "capabilities": ["grc.list_findings"] }))
        .await;
    agent
        .call_tool("list_findings", json!({}))
        .await
        .expect_success();
    agent.call_tool("list_frameworks", json!({})).await;
    for (query, operation) in [
        ("actor=ada".to_owned(), "register_agent"),
        (
            format!("actor={}&outcome=ok", agent.id),
            "grc.list_findings",
        ),
        (
            "outcome=permission_denied".to_owned(),
            "grc.list_frameworks",
        ),
        (
            "operation=grc_list_findings".to_owned(),
            "grc.list_findings",
        ),
    ] {
        let list = app.admin.get_json(&format!("/audit?{query}")).await;
        assert_eq!(
            (pluck_field(&list["records"], "operation"), &list["total"]),
            (vec![json!(operation)], &json!(1))
        );
    }
    let page = app
        .admin
        .load_page("/console/audit?actor=Agent&outcome=ok")
        .await;
    assert!(
        page.contains("grc.list_findings")
            && !page.contains("register_agent")
            && page.contains(" UTC</time>")
    );
}

#[tokio::test]
async fn a_search_that_stops_early_returns_a_cursor() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let id = agent.create_finding(json!({})).await;
    for _ in 0..12 {
        agent
            .call_tool("list_frameworks", json!({}))
            .await
            .expect_success();
    }
    let clock = app.clock.clone();
    let slow_instance = app.spawn_instance(move |_, _| {
        clock.advance(2 * SECOND);
        Fault::None
    });
    let admin = app.admin.on_instance(&slow_instance.await);
    let path = format!("/audit?disclosed_id={id}&limit=1");
    let mut page = admin.get_json(&path).await;
    assert_has!(page, { "records": [], "total": null });
    while list_values(&page["records"]).is_empty() {
        page = admin
            .get_json(&format!(
                "{path}&cursor={}",
                page["next_cursor"].as_str().unwrap()
            ))
            .await;
    }
    assert_eq!(page["records"][0]["id"], id);
}

#[tokio::test]
async fn long_text_and_webhooks_are_logged_as_hashes() {
    let app = TestApp::without_workers().await;
    let get_newest_change =
        async || app.admin.get_json("/audit?limit=1").await["records"][0]["changes"][0].take();
    let evidence = json!({ "title": "t", "control_id": "soc2:CC6.1", "proposed_status": "partial", "content": "proof" });
    app.admin.post("/evidence", evidence).await.expect_success();
    assert_eq!(
        get_newest_change().await["new"]["content_sha256"],
        model::text::sha256_hex("proof")
    );
    for path in ["first-token", "second-token"] {
        let webhooks = json!({ "webhooks": [{ "url": format!("http://127.0.0.1:1/{path}") }] });
        app.admin.put("/settings", webhooks).await.expect_success();
        let change = get_newest_change().await;
        assert!(change["new"]["webhooks_sha256"].is_string() && !change.to_string().contains(path));
    }
}
