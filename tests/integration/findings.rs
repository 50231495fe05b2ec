use harness::{
    assert_has,
    fault_injector::Fault,
    json::{as_string, merge_json, pluck_field},
    samples::build_large_sarif,
    test_app::TestApp,
};
use model::time::{DAY, Time};
use serde_json::{Value, json};

fn parse_time(value: &Value) -> Time {
    as_string(value).parse().unwrap()
}

#[tokio::test]
async fn a_list_returns_the_matching_findings_newest_first() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let mut ids = Vec::new();
    for index in 0..30 {
        let severity = ["low", "high", "critical"][index % 3];
        let classification = ["public", "internal"][index % 2];
        let controls = if index % 5 == 0 {
            json!(["soc2:CC6.1", "soc2:CC7.1"])
        } else {
            json!([])
        };
        let id = agent
            .create_finding(json!({
                "title": index.to_string(),
                "severity": severity,
                "classification": classification,
                "control_id": controls,
            }))
            .await;
        if index >= 20 {
            agent
                .update_finding(&id, json!({ "status": "in_progress" }))
                .await
                .expect_success();
        }
        ids.push(id);
    }
    app.admin
        .put(
            &format!("/findings/{}", ids[10]),
            json!({ "control_id": "soc2:CC7.1" }),
        )
        .await
        .expect_success();
    for (params, total, titles) in [
        (json!({ "limit": 3 }), 30, "29 28 27"),
        (json!({ "limit": 3, "offset": 28 }), 30, "1 0"),
        (json!({ "offset": 30 }), 30, ""),
        (
            json!({ "severity": "low", "limit": 3, "offset": 1 }),
            10,
            "24 21 18",
        ),
        (json!({ "status": "open", "limit": 2 }), 20, "19 18"),
        (
            json!({ "status": "in_progress", "severity": "high" }),
            3,
            "28 25 22",
        ),
        (json!({ "control_id": "soc2:CC6.1" }), 5, "25 20 15 5 0"),
        (
            json!({ "control_id": "soc2:CC6.1", "severity": "low", "offset": 1 }),
            2,
            "0",
        ),
    ] {
        let page = agent
            .call_tool("list_findings", params.clone())
            .await
            .expect_success();
        assert_eq!(
            (&page["total"], pluck_field(&page["findings"], "title")),
            (
                &json!(total),
                titles.split_whitespace().map(Value::from).collect()
            ),
            "{params}"
        );
    }
    for (filter, total) in [(json!({}), 30), (json!({ "control_id": "soc2:CC7.1" }), 6)] {
        let mut listed_ids = Vec::new();
        let mut params = merge_json(filter, json!({ "limit": 3 }));
        while listed_ids.is_empty() || params["cursor"].is_string() {
            let page = agent
                .call_tool("list_findings", params.clone())
                .await
                .expect_success();
            assert_eq!(pluck_field(&page["findings"], "id").len(), 3);
            listed_ids.extend(pluck_field(&page["findings"], "id").iter().map(as_string));
            params["cursor"] = page["next_cursor"].clone();
        }
        assert!(listed_ids.len() == total && listed_ids.is_sorted_by(|newer, older| newer > older));
    }
}

#[tokio::test]
async fn a_claim_requires_the_right_countersignature() {
    let app = TestApp::without_workers().await;
    let [first, second] = app.admin.register_agents().await;
    let fixed = (
        json!({ "status": "resolved" }),
        "resolution",
        json!("fixed"),
    );
    let false_positive = (
        json!({ "resolution": "false_positive" }),
        "resolution",
        json!("false_positive"),
    );
    let lowered = (json!({ "severity": "low" }), "severity", json!("low"));
    let unlinked = (json!({ "control_id": [] }), "control_ids", json!([]));
    for (severity, (change, field, value), can_agent_countersign) in [
        ("medium", &fixed, true),
        ("medium", &false_positive, true),
        ("medium", &lowered, true),
        ("medium", &unlinked, true),
        ("critical", &fixed, true),
        ("high", &false_positive, false),
        ("high", &lowered, false),
        ("high", &unlinked, false),
    ] {
        let id = first
            .create_finding(json!({ "severity": severity, "control_id": "soc2:CC6.1" }))
            .await;
        for _ in 0..2 {
            let claimed = first
                .update_finding(&id, change.clone())
                .await
                .expect_success();
            assert_has!(
                claimed,
                {
                    "awaiting_countersign": true,
                    "status": "open",
                    "severity": severity,
                    "control_ids": ["soc2:CC6.1"],
                }
            );
            assert_eq!(claimed["claims"][0]["needs_admin"], !can_agent_countersign);
        }
        assert_eq!(
            pluck_field(
                &second
                    .call_tool("list_findings", json!({ "awaiting_countersign": true }))
                    .await
                    .expect_success()["findings"],
                "id"
            ),
            [id.as_str()]
        );
        assert_eq!(
            second
                .update_finding(&id, change.clone())
                .await
                .expect_success()[field]
                == *value,
            can_agent_countersign,
            "{severity} {change}"
        );
        assert_has!(
            app.admin.put(&format!("/findings/{id}"), change.clone()).await.expect_success(),
            { "awaiting_countersign": false, *field: value }
        );
    }
}

#[tokio::test]
async fn a_pending_claim_is_replaced_by_an_agent_and_rejected_only_by_an_admin() {
    let app = TestApp::without_workers().await;
    let [first, second] = app.admin.register_agents().await;
    let id = first.create_finding(json!({ "severity": "medium" })).await;
    first
        .update_finding(&id, json!({ "status": "resolved" }))
        .await
        .expect_success();
    let replaced = second
        .update_finding(&id, json!({ "resolution": "duplicate" }))
        .await
        .expect_success();
    assert_eq!(
        (
            &replaced["status"],
            pluck_field(&replaced["claims"], "value")
        ),
        (&json!("open"), vec![json!("duplicate")])
    );
    second
        .update_finding(&id, json!({ "reject_claim": true }))
        .await
        .assert_error("permission_denied", "only an admin");
    let rejected = app
        .admin
        .put(&format!("/findings/{id}"), json!({ "reject_claim": true }))
        .await
        .expect_success();
    assert_has!(rejected, { "status": "open", "awaiting_countersign": false });
    assert_has!(
        first.update_finding(&id, json!({ "severity": "critical" })).await.expect_success(),
        { "severity": "critical", "awaiting_countersign": false }
    );
}

#[tokio::test]
async fn two_agents_cannot_override_an_admin() {
    let app = TestApp::without_workers().await;
    let [first, second] = app.admin.register_agents().await;
    let id = first.create_finding(json!({ "severity": "low" })).await;
    app.admin
        .put(
            &format!("/findings/{id}"),
            json!({ "severity": "medium", "resolution": "false_positive" }),
        )
        .await
        .expect_success();
    first
        .update_finding(&id, json!({ "severity": "low" }))
        .await
        .expect_success();
    assert_has!(
        second.update_finding(&id, json!({ "severity": "low" })).await.expect_success(),
        { "severity": "medium", "awaiting_countersign": true }
    );
    first
        .update_finding(&id, json!({ "status": "open" }))
        .await
        .assert_error("permission_denied", "only an admin");
}

#[tokio::test]
async fn an_accepted_risk_reopens_when_its_acceptance_expires() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let id = agent
        .create_finding(json!({ "control_id": "soc2:CC6.1" }))
        .await;
    let path = format!("/findings/{id}");
    let until = app.clock.now() + DAY;
    let acceptance =
        json!({ "status": "accepted", "note": "Behind the VPN.", "accepted_until": until });
    agent
        .update_finding(&id, acceptance.clone())
        .await
        .assert_error("permission_denied", "only an admin");
    app.admin
        .put(&path, json!({ "status": "accepted", "note": "n" }))
        .await
        .assert_error("invalid_params", "`accepted_until`");
    app.admin
        .put(
            &path,
            json!({ "status": "accepted", "accepted_until": until }),
        )
        .await
        .assert_error("invalid_params", "`note`");
    assert_has!(
        app.admin.put(&path, acceptance).await.expect_success(),
        { "status": "accepted", "accepted_until": until }
    );
    assert_has!(
        app.admin
            .put("/controls/soc2:CC6.1", json!({ "status": "implemented" }))
            .await
            .expect_success(),
        { "worth": 0.5 }
    );

    app.clock.advance(DAY);
    assert_has!(app.admin.get_json(&path).await, { "status": "open", "accepted_until": null });
    app.run_due_jobs().await;
    assert_has!(app.admin.get_json("/findings?status=open").await, { "total": 1 });
    let history = app.admin.get_json(&format!("{path}/history")).await;
    assert_eq!(
        pluck_field(&history["history"], "operation"),
        ["expire", "grc.update_finding", "grc.create_finding"]
    );
    let change = &history["history"][1]["changes"][0];
    assert_eq!(
        (
            &change["old"]["status"],
            &change["new"]["status"],
            &change["new"]["note"]["text"]
        ),
        (
            &json!("open"),
            &json!("accepted"),
            &json!("Behind the VPN.")
        )
    );
}

#[tokio::test]
async fn findings_past_their_severitys_due_date_raise_one_alert() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let get_due_days = async |severity: &str| {
        let finding = agent
            .call_tool(
                "create_finding",
                json!({ "title": "t", "severity": severity }),
            )
            .await
            .expect_success();
        finding["due_at"].is_string().then(|| {
            (parse_time(&finding["due_at"]) - parse_time(&finding["created_at"])).as_hours() / 24
        })
    };
    for (severity, expected) in [
        ("critical", Some(7)),
        ("high", Some(30)),
        ("medium", Some(90)),
        ("low", Some(120)),
        ("info", None),
    ] {
        assert_eq!(get_due_days(severity).await, expected);
    }
    app.admin
        .put("/settings", json!({ "finding_due_days": { "high": 3 } }))
        .await
        .expect_success();
    assert_eq!(
        (get_due_days("high").await, get_due_days("low").await),
        (Some(3), Some(120))
    );
    app.advance_time_and_run_jobs(4 * DAY).await;
    app.advance_time_and_run_jobs(DAY).await;
    assert_eq!(
        pluck_field(
            &app.admin.get_json("/alerts?kind=findings_overdue").await["alerts"],
            "count"
        ),
        [2]
    );
}

#[tokio::test]
async fn a_ticket_is_tracked_separately_from_its_linked_finding() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let finding = agent.create_finding(json!({})).await;
    let invalid_ticket = json!({ "title": "t", "priority": "low", "finding_id": agent.id });
    agent
        .call_tool("create_ticket", invalid_ticket)
        .await
        .assert_error("validation_error", "`finding_id`");
    agent
        .call_tool(
            "create_ticket",
            json!({ "title": "other", "priority": "low" }),
        )
        .await
        .expect_success();
    let linked_ticket = json!({
        "title": "t",
        "priority": "high",
        "finding_id": finding,
        "control_id": "soc2:cc6.1",
        "due_at": "2031-02-03",
    });
    let id = as_string(
        &agent
            .call_tool("create_ticket", linked_ticket)
            .await
            .expect_success()["id"],
    );
    let done_ticket = agent
        .call_tool(
            "update_ticket",
            json!({ "ticket_id": id, "status": "done", "note": "Shipped." }),
        )
        .await
        .expect_success();
    assert_has!(
        done_ticket,
        { "status": "done", "control_id": "soc2:CC6.1", "due_at": "2031-02-03T00:00:00.000Z" }
    );
    for filter in [
        json!({ "status": "done" }),
        json!({ "priority": "high" }),
        json!({ "finding_id": finding }),
    ] {
        assert_has!(
            agent.call_tool("list_tickets", filter).await.expect_success(),
            { "total": 1, "tickets": [done_ticket] }
        );
    }
    assert_has!(app.admin.get_json(&format!("/tickets/{id}/history")).await, { "total": 2 });
    assert_has!(app.admin.get_json(&format!("/findings/{finding}")).await, { "status": "open" });
}

#[tokio::test]
async fn a_filter_without_matches_does_not_read_every_candidate() {
    let app = TestApp::without_workers().await;
    let requests = std::sync::Arc::<std::sync::Mutex<Vec<String>>>::default();
    app.admin
        .post(
            "/imports?source=ci&control_id=soc2:CC6.1",
            build_large_sarif(300),
        )
        .await
        .expect_success();
    let recorder = requests.clone();
    let record_request = move |operation: &str, _: &_| {
        recorder.lock().unwrap().push(operation.to_owned());
        Fault::None
    };
    let admin = app
        .admin
        .on_instance(&app.spawn_instance(record_request).await);
    // Finding a source's letter case takes two more queries.
    for (filter, query_count) in [("source=ci", 4), ("control_id=soc2:CC6.1", 2)] {
        assert_has!(
            admin.get_json(&format!("/findings?{filter}&status=in_progress")).await,
            { "total": 0, "findings": [] }
        );
        // One query reads the counter, and one reads the first page of candidates.
        assert_eq!(
            requests
                .lock()
                .unwrap()
                .drain(..)
                .filter(|operation| operation == "Query")
                .count(),
            query_count,
            "{filter}"
        );
    }
}

#[tokio::test]
async fn only_an_admin_can_resolve_a_finding_that_an_admin_reopened() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let [fixer, checker] = app.admin.register_agents().await;
    let id = fixer
        .create_finding(json!({ "severity": "critical" }))
        .await;
    let path = format!("/findings/{id}");
    let resolved = json!({ "status": "resolved" });
    fixer
        .update_finding(&id, json!({ "resolution": "false_positive", "note": "n" }))
        .await
        .expect_success();
    assert_has!(
        admin.put(&path, resolved.clone()).await.expect_success(),
        { "resolution": "fixed" }
    );
    admin
        .put(&path, json!({ "status": "open" }))
        .await
        .expect_success();
    assert_has!(admin.get_json("/alerts?kind=critical_finding").await, { "total": 2 });

    fixer
        .update_finding(&id, json!({ "status": "in_progress" }))
        .await
        .expect_success();
    fixer
        .update_finding(&id, resolved.clone())
        .await
        .expect_success();
    assert_has!(
        checker.update_finding(&id, resolved.clone()).await.expect_success(),
        { "status": "in_progress", "awaiting_countersign": true }
    );
    assert_has!(
        admin.put(&path, resolved.clone()).await.expect_success(),
        { "status": "resolved" }
    );
    fixer
        .update_finding(&id, json!({ "status": "open" }))
        .await
        .expect_success();
    fixer
        .update_finding(&id, resolved.clone())
        .await
        .expect_success();
    assert_has!(
        checker.update_finding(&id, resolved).await.expect_success(),
        { "status": "resolved" }
    );
}

#[tokio::test]
async fn a_denied_update_is_audited_under_the_findings_id() {
    let app = TestApp::without_workers().await;
    let admin = &app.admin;
    let fixer = admin.register_agent(json!({})).await;
    let id = fixer
        .create_finding(json!({ "severity": "critical" }))
        .await;
    fixer
        .update_finding(&id, json!({ "status": "accepted" }))
        .await
        .assert_error("permission_denied", "only an admin");
    assert_has!(
        admin.get_json(&format!("/audit?record_id={id}")).await["records"][0],
        { "outcome": "permission_denied" }
    );
}

#[tokio::test]
async fn a_finding_returns_all_of_its_controls() {
    let app = TestApp::without_workers().await;
    let controls = app
        .admin
        .list_all_pages("/frameworks/soc2/controls", "controls")
        .await;
    let control_ids: Vec<_> = controls
        .iter()
        .take(30)
        .map(|control| &control["control_id"])
        .collect();
    let path = format!(
        "/findings/{}",
        app.admin
            .register_agent(json!({}))
            .await
            .create_finding(json!({}))
            .await
    );
    app.admin
        .put(&path, json!({ "control_id": control_ids }))
        .await
        .expect_success();
    assert_has!(app.admin.get_json(&path).await, { "control_ids": control_ids });
    // An empty string counts as an absent field.
    assert_has!(
        app.admin.put(&path, json!({ "control_id": "" })).await.expect_success(),
        { "control_count": 30 }
    );
    assert_has!(
        app.admin
            .post("/findings", json!({ "title": "t", "severity": "low", "control_id": "" }))
            .await
            .expect_success(),
        { "control_count": 0 }
    );
}

#[tokio::test]
async fn resolving_a_finding_clears_its_other_claims() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let id = agent
        .create_finding(json!({ "control_id": "soc2:CC6.1" }))
        .await;
    agent
        .update_finding(&id, json!({ "severity": "low", "control_id": [] }))
        .await
        .expect_success();
    let resolved = app
        .admin
        .put(&format!("/findings/{id}"), json!({ "status": "resolved" }))
        .await
        .expect_success();
    assert_has!(resolved, { "awaiting_countersign": false, "claims": [], "severity": "high" });
}
