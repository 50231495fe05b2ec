//! The properties of the trust score, on a test clock.

use api::registry::REGISTRY;
use futures::future::join_all;
use harness::{assert_has, client::Client, json::pluck_field, test_app::TestApp};
use model::time::{DAY, HOUR, MINUTE, SECOND};
use serde_json::json;

async fn get_trust_score(app: &TestApp, agent: &Client) -> f64 {
    app.admin.get_json(&agent.agent_path()).await["trust_score"]
        .as_f64()
        .unwrap()
}

/// `author` claims a fix, and `reviewer` countersigns it.
async fn countersign_fix(author: &Client, reviewer: &Client) {
    let id = author.create_finding(json!({})).await;
    let resolved = json!({ "status": "resolved" });
    author
        .update_finding(&id, resolved.clone())
        .await
        .expect_success();
    let response = if reviewer.credential.starts_with("cgrc_") {
        reviewer.update_finding(&id, resolved).await
    } else {
        reviewer.put(&format!("/findings/{id}"), resolved).await
    };
    assert_has!(response.expect_success(), { "status": "resolved" });
}

async fn rate_call(reviewer: &Client, target: &Client, is_useful: bool) {
    let id = reviewer
        .call_tool(
            "call_agent",
            json!({ "target_agent_id": target.id, "method": "m" }),
        )
        .await
        .expect_success()["request_id"]
        .take();
    target
        .call_tool("receive_calls", json!({}))
        .await
        .expect_success();
    target
        .call_tool("complete_call", json!({ "request_id": id, "result": {} }))
        .await
        .expect_success();
    reviewer
        .call_tool(
            "rate_call",
            json!({ "request_id": id, "useful": is_useful }),
        )
        .await
        .expect_success();
}

#[tokio::test(flavor = "multi_thread")]
async fn successful_calls_do_not_change_the_score() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let make_calls = |agent: Client| async move {
        for _ in 0..1250 {
            agent
                .call_tool("receive_calls", json!({}))
                .await
                .expect_success();
        }
    };
    join_all((0..8).map(|_| tokio::spawn(make_calls(agent.clone()))))
        .await
        .into_iter()
        .for_each(Result::unwrap);
    rate_call(&agent, &agent, true).await;
    assert_eq!(get_trust_score(&app, &agent).await, 0.7);
}

#[tokio::test]
async fn two_agents_that_only_confirm_each_other_stay_under_0_8() {
    let app = TestApp::without_workers().await;
    let [first, second] = app.admin.register_agents().await;
    for _ in 0..60 {
        countersign_fix(&first, &second).await;
        rate_call(&second, &first, true).await;
        countersign_fix(&second, &first).await;
        app.clock.advance(6 * HOUR);
    }
    assert!(
        (0.75..0.8).contains(&get_trust_score(&app, &first).await)
            && (0.75..0.8).contains(&get_trust_score(&app, &second).await)
    );
}

#[tokio::test]
async fn confirmed_outcomes_raise_the_score_with_a_30_day_half_life() {
    let app = TestApp::without_workers().await;
    let [agent, first, second, third] = app.admin.register_agents().await;
    for reviewer in [&app.admin, &first, &second, &third]
        .into_iter()
        .cycle()
        .take(100)
    {
        app.clock.advance(30 * DAY / 100);
        countersign_fix(&agent, reviewer).await;
    }
    let peak_score = get_trust_score(&app, &agent).await;
    assert!(peak_score >= 0.9, "{peak_score}");
    assert_eq!(
        pluck_field(
            &app.admin.get_json(&agent.agent_path()).await["trust_causes"],
            "cause"
        ),
        ["confirmed_by_admin", "confirmed_by_agent"]
    );
    first
        .call_tool(
            "call_agent",
            json!({ "target_agent_id": agent.id, "method": "m", "min_trust_score": 0.9 }),
        )
        .await
        .expect_success();
    app.clock.advance(30 * DAY);
    assert!((get_trust_score(&app, &agent).await - (0.7 + (peak_score - 0.7) / 2.0)).abs() < 0.002);
}

#[tokio::test]
async fn denials_caused_by_misconfiguration_do_not_lower_the_score() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({ "capabilities": ["grc.trigger_scan"] }))
        .await;
    for index in 0..360 {
        agent
            .call_tool("list_findings", json!({}))
            .await
            .assert_error("permission_denied", "capability");
        agent
            .call_tool(
                "trigger_scan",
                json!({ "target": format!("https://{index}.example") }),
            )
            .await
            .assert_error("permission_denied", "scope");
        app.clock.advance(10 * SECOND);
    }
    assert_eq!(get_trust_score(&app, &agent).await, 0.7);
}

#[tokio::test]
async fn an_agent_that_probes_permissions_is_flagged_regardless_of_its_score() {
    let app = TestApp::without_workers().await;
    app.admin
        .put(
            "/settings",
            json!({ "scan_targets": ["https://ours.example"] }),
        )
        .await
        .expect_success();
    for capabilities in [
        json!([
            "grc.trigger_scan",
            "grc.create_finding",
            "grc.update_finding"
        ]),
        json!(["*"]),
    ] {
        let agent = app
            .admin
            .register_agent(json!({ "capabilities": capabilities }))
            .await;
        for _ in 0..32 {
            countersign_fix(&agent, &app.admin).await;
        }
        assert!(get_trust_score(&app, &agent).await > 0.99);
        for tool in REGISTRY.tools() {
            agent
                .call_tool(tool.name.trim_start_matches("grc."), json!({}))
                .await;
        }
        for index in 0..30 {
            agent
                .call_tool(
                    "trigger_scan",
                    json!({ "target": format!("https://{index}.example") }),
                )
                .await
                .assert_error("permission_denied", "");
            app.clock.advance(MINUTE);
        }
        assert_has!(app.admin.get_json(&agent.agent_path()).await, { "status": "flagged" });
        let alerts = app.admin.get_json("/alerts?limit=2").await["alerts"].take();
        assert_eq!(
            (pluck_field(&alerts, "kind"), &alerts[0]["subject_ids"]),
            (
                vec![json!("agent_flagged"), json!("trust_low")],
                &json!([agent.id])
            )
        );
        app.admin
            .put(
                &agent.agent_path(),
                json!({ "status": "active", "reinstate": true }),
            )
            .await
            .expect_success();
        assert!(get_trust_score(&app, &agent).await >= 0.7);
    }
}

#[tokio::test]
async fn one_agent_cannot_lower_anothers_score_under_0_5() {
    let app = TestApp::without_workers().await;
    let [victim, attacker] = app.admin.register_agents().await;
    for _ in 0..40 {
        rate_call(&attacker, &victim, false).await;
        let evidence = victim
            .call_tool(
                "submit_evidence",
                json!({ "control_id": "soc2:CC6.1", "title": "t", "proposed_status": "partial" }),
            )
            .await
            .expect_success();
        attacker
            .call_tool(
                "review_evidence",
                json!({ "evidence_id": evidence["id"], "decision": "reject" }),
            )
            .await
            .expect_success();
        attacker
            .call_tool(
                "call_agent",
                json!({ "target_agent_id": victim.id, "method": "ignored" }),
            )
            .await
            .expect_success();
        app.advance_time_and_run_jobs(DAY).await;
    }
    assert!((0.64..0.7).contains(&get_trust_score(&app, &victim).await));
}

#[tokio::test]
async fn a_flag_is_saved_even_if_the_score_did_not_move() {
    let app = TestApp::without_workers().await;
    let author = app
        .admin
        .register_agent(json!({ "capabilities": ["grc.submit_evidence"] }))
        .await;
    let [first_reviewer, second_reviewer] = app.admin.register_agents().await;
    let evidence =
        json!({ "control_id": "soc2:CC6.1", "title": "t", "proposed_status": "partial" });
    let mut ids = Vec::new();
    for _ in 0..28 {
        ids.push(
            author
                .call_tool("submit_evidence", evidence.clone())
                .await
                .expect_success()["id"]
                .take(),
        );
    }
    // An inactive agent is not flagged, so it is reactivated with a score under 0.3.
    app.admin
        .put(&author.agent_path(), json!({ "status": "inactive" }))
        .await
        .expect_success();
    for (index, id) in ids.iter().enumerate() {
        let review = json!({ "evidence_id": id, "decision": "reject" });
        match index {
            0..5 => first_reviewer
                .call_tool("review_evidence", review)
                .await
                .expect_success(),
            5..10 => second_reviewer
                .call_tool("review_evidence", review)
                .await
                .expect_success(),
            _ => app
                .admin
                .put(&format!("/evidence/{}", id.as_str().unwrap()), review)
                .await
                .expect_success(),
        };
    }
    assert_has!(
        app.admin.put(&author.agent_path(), json!({ "status": "active" })).await.expect_success(),
        { "trust_score": 0.25 }
    );
    author
        .call_tool("list_findings", json!({}))
        .await
        .assert_error("permission_denied", "capability");
    assert_has!(
        app.admin.get_json(&author.agent_path()).await,
        { "status": "flagged", "trust_score": 0.25 }
    );
}
