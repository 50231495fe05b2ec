//! The number of sequential store round trips in a call.

use std::time::Duration;

use api::registry::REGISTRY;
use harness::{
    cases::{build_cases, call_by_rest},
    client::Client,
    fault_injector::Fault,
    json::merge_json,
    test_app::TestApp,
};
use model::time::{HOUR, SECOND};
use serde_json::{Value, json};
use shared::engine::Effect;
use tokio::time::Instant;

const ROUND_TRIP: Duration = Duration::from_millis(100);

/// Moves `client` to a new instance whose store requests each take `ROUND_TRIP`.
async fn with_store_latency(app: &TestApp, client: &Client) -> Client {
    client.on_instance(&app.spawn_instance(|_, _| Fault::Delay(ROUND_TRIP)).await)
}

/// Requires Tokio's clock to be paused, so that only store latency advances it.
async fn count_round_trips(agent: &Client, tool: &str, params: Value) -> u128 {
    let started_at = Instant::now();
    agent.call_tool(tool, params).await.expect_success();
    started_at.elapsed().as_millis() / ROUND_TRIP.as_millis()
}

/// Lists the write tools that take over four round trips on an instance that holds no permits.
async fn list_operations_over_budget() -> Vec<(&'static str, u128)> {
    let app = TestApp::new().await;
    let [agent, other] = app.admin.register_agents().await;
    let mut cases = build_cases(&app.admin, &agent, async {}).await;
    other
        .call_tool(
            "call_agent",
            json!({ "target_agent_id": agent.id, "method": "m" }),
        )
        .await
        .expect_success();
    let claim =
        json!({ "finding_id": other.create_finding(json!({})).await, "status": "resolved" });
    other
        .call_tool("update_finding", claim.clone())
        .await
        .expect_success();
    cases.push(("grc.update_finding", claim));
    tokio::time::pause();

    let mut over_budget = Vec::new();
    for (name, params) in cases {
        let operation = REGISTRY.find_operation(name).unwrap();
        // An open-world tool waits for a worker, and an external one has several transactions.
        if operation.is_tool
            && operation.effect != Effect::Read
            && !operation.is_open_world
            && !operation.is_external()
        {
            let agent = with_store_latency(&app, &agent).await;
            let key = if operation.effect == Effect::Create {
                json!({ "idempotency_key": "k" })
            } else {
                json!({})
            };
            let count = count_round_trips(&agent, &name[4..], merge_json(params, key)).await;
            over_budget.extend((count > 4).then_some((&name[4..], count)));
        }
    }
    over_budget.sort_unstable();
    over_budget
}

#[tokio::test]
async fn an_agents_write_takes_at_most_four_round_trips() {
    assert_eq!(list_operations_over_budget().await, []);
}

#[tokio::test]
async fn a_users_write_takes_at_most_four_round_trips() {
    let app = TestApp::new().await;
    let [agent, flagged] = app.admin.register_agents().await;
    let mut cases = build_cases(&app.admin, &agent, async {}).await;
    app.admin
        .put(&flagged.agent_path(), json!({ "status": "flagged" }))
        .await
        .expect_success();
    let capabilities: Vec<_> = REGISTRY.capabilities().collect();
    let text = "word ".repeat(13_000);
    let controls = json!(["CC6.1", "CC6.2", "CC6.3"].map(|id| json!({ "id": id, "text": text })));
    let [soc2, csf, custom] = [
        ("soc2", "CC6.1"),
        ("nist-csf", "PR.AA-01"),
        ("house-rules", "H-1"),
    ]
    .map(|(framework, control)| json!({ "framework": framework, "control": control }));
    let rows = [
        soc2.clone(),
        custom.clone(),
        json!({ "control": "PR.AA-01" }),
    ];
    cases.extend([
        (
            "update_agent",
            json!({ "agent_id": flagged.id, "status": "active", "reinstate": true, "capabilities": capabilities }),
        ),
        ("import_catalog", json!({ "title": "New", "controls": controls })),
        ("import_catalog", json!({ "title": "Text", "controls": controls, "framework_id": "soc2" })),
        ("set_control", json!({ "control_id": "soc2:CC6.3", "status": "implemented" })),
        ("set_controls", json!({ "controls": rows.map(|row| merge_json(row, json!({ "status": "implemented" }))) })),
        ("relate_controls", json!({ "pairs": [{ "left": soc2, "right": csf }, { "left": csf, "right": custom }] })),
    ]);
    let admin = with_store_latency(&app, &app.admin).await;
    admin.get_json("/auth/me").await;
    tokio::time::pause();

    // An open-world operation waits for another system, an import has several transactions, a removal
    // checks every control, and only the calling agent can rate a call.
    let excluded_operations = ["grc.import_findings", "remove_framework", "grc.rate_call"];
    let mut slow_operations = Vec::new();
    for (name, arguments) in cases
        .into_iter()
        .filter(|(name, _)| !excluded_operations.contains(name))
    {
        let operation = REGISTRY.find_operation(name).unwrap();
        let started_at = Instant::now();
        if operation.effect != Effect::Read
            && !operation.is_open_world
            && let Some(response) = call_by_rest(&admin, operation, &arguments).await
        {
            response.expect_success();
            slow_operations.extend((started_at.elapsed() >= 5 * ROUND_TRIP).then_some(name));
        }
    }
    // A recall then waits for its job, a bulk update commits in batches, and a user's agents are read from an index.
    assert_eq!(
        slow_operations,
        ["recall_agent", "grc.update_findings", "update_user"]
    );
}

#[tokio::test]
async fn a_write_that_references_many_records_takes_at_most_four_round_trips() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let clearance = json!({ "data_classifications": ["confidential"] });
    let make_confidential =
        |fields| merge_json(fields, json!({ "classification": "confidential" }));
    for title in ["a", "b", "c"] {
        admin
            .post(
                "/frameworks",
                json!({ "title": title, "controls": [{ "id": "1" }] }),
            )
            .await
            .expect_success();
    }
    let author = admin.register_agent(clearance.clone()).await;
    let receiver = admin.register_agent(clearance.clone()).await;
    author
        .call_tool(
            "call_agent",
            make_confidential(json!({ "target_agent_id": receiver.id, "method": "m" })),
        )
        .await
        .expect_success();
    let evidence = make_confidential(
        json!({ "title": "t", "proposed_status": "partial", "control_id": "a:1" }),
    );
    let evidence_id = author
        .call_tool("submit_evidence", evidence)
        .await
        .expect_success()["id"]
        .clone();
    let finding_id = author
        .create_finding(make_confidential(
            json!({ "severity": "medium", "control_id": "soc2:CC6.1" }),
        ))
        .await;
    let mut all_claims = json!({ "finding_id": finding_id });
    for claim in [
        json!({ "status": "resolved" }),
        json!({ "severity": "low" }),
        json!({ "control_id": ["b:1"] }),
    ] {
        admin
            .register_agent(clearance.clone())
            .await
            .update_finding(&finding_id, claim.clone())
            .await
            .expect_success();
        all_claims = merge_json(all_claims, claim);
    }
    tokio::time::pause();

    for (tool, params) in [
        ("receive_calls", json!({})),
        (
            "review_evidence",
            json!({ "evidence_id": evidence_id, "decision": "accept" }),
        ),
        ("update_finding", all_claims),
        (
            "create_finding",
            json!({ "title": "t", "severity": "low", "control_id": ["a:1", "b:1", "c:1"] }),
        ),
        (
            "create_ticket",
            json!({ "title": "t", "priority": "low", "finding_id": finding_id, "control_id": "c:1" }),
        ),
    ] {
        let agent = if tool == "receive_calls" {
            receiver.clone()
        } else {
            admin.register_agent(clearance.clone()).await
        };
        let agent = with_store_latency(&app, &agent).await;
        agent
            .call_tool("list_frameworks", json!({}))
            .await
            .expect_success();
        assert_eq!(
            count_round_trips(&agent, tool, params).await,
            if tool == "create_finding" { 3 } else { 4 },
            "{tool}"
        );
    }
    assert_eq!(
        admin.get_json(&format!("/findings/{finding_id}")).await["awaiting_countersign"],
        false
    );
}

#[tokio::test]
async fn reads_and_simple_writes_take_three_round_trips_with_or_without_a_permit_write() {
    let app = TestApp::without_workers().await;
    tokio::time::pause();
    // Only the first agent is busy enough for permit batches. The others write for every permit.
    for (limit, interval) in [
        (1200, Default::default()),
        (30, 3 * SECOND),
        (1200, 2 * HOUR),
    ] {
        let agent = app
            .admin
            .register_agent(json!({ "rate_limit_per_minute": limit }))
            .await;
        let agent = with_store_latency(&app, &agent).await;
        let finding_id = agent.create_finding(json!({})).await;
        // The first read raises `highest_shown`, which changes the agent's permissions.
        for _ in 0..2 {
            agent
                .call_tool("get_finding", json!({ "finding_id": finding_id }))
                .await
                .expect_success();
        }
        for (tool, params) in [
            (
                "create_finding",
                json!({ "title": "t", "severity": "critical" }),
            ),
            ("create_ticket", json!({ "title": "t", "priority": "low" })),
            (
                "update_finding",
                json!({ "finding_id": finding_id, "note": "n" }),
            ),
            ("list_frameworks", json!({})),
            ("get_compliance_score", json!({})),
            ("list_findings", json!({ "limit": 10 })),
        ] {
            for index in 0..10 {
                app.clock.advance(interval);
                let key = tool
                    .starts_with("create")
                    .then(|| json!({ "idempotency_key": format!("k{index}") }));
                let count = count_round_trips(
                    &agent,
                    tool,
                    merge_json(params.clone(), key.unwrap_or(json!({}))),
                )
                .await;
                assert_eq!(
                    count, 3,
                    "{tool} {index}, with a limit of {limit} and an interval of {interval:#}"
                );
            }
        }
    }
}
