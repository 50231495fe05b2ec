//! Matching reports to findings. The `parsers` crate tests each format.

use std::{collections::BTreeSet, fs};

use futures::future::join_all;
use harness::{
    assert_has,
    client::Client,
    fault_injector::Fault,
    json::{as_string, merge_json, pluck_field},
    paths::get_reference_path,
    samples::{build_critical_sarif, build_large_sarif, build_sarif, build_sarif_result},
    test_app::TestApp,
};
use model::time::MINUTE;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

async fn import_report(client: &Client, results: &[(&str, &str)]) -> Value {
    client
        .post(
            "/imports?source=ci",
            build_sarif(
                "linter",
                results
                    .iter()
                    .map(|(name, severity)| build_sarif_result(name, severity, 10)),
            ),
        )
        .await
        .expect_success()
}

async fn find_finding(app: &TestApp, name: &str) -> Value {
    app.admin
        .list_all_pages("/findings", "findings")
        .await
        .into_iter()
        .find(|finding| finding["title"] == format!("Problem {name}"))
        .unwrap()
}

async fn update_finding_as_admin(app: &TestApp, name: &str, fields: Value) {
    app.admin
        .put(
            &format!(
                "/findings/{}",
                as_string(&find_finding(app, name).await["id"])
            ),
            fields,
        )
        .await
        .expect_success();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "reads ../shared"]
async fn reference_data_each_public_report_imports_once_with_its_expected_counts() {
    let directory = get_reference_path("scans");
    let app = TestApp::without_workers().await;
    let expected: Value =
        serde_json::from_slice(&fs::read(directory.join("expected.json")).unwrap()).unwrap();
    assert!(expected.as_object().unwrap().len() > 30);
    for (file, counts) in expected.as_object().unwrap() {
        let import_report = async || {
            app.admin
                .send(
                    "POST",
                    &format!("/imports?source={file}"),
                    fs::read(directory.join(file)).unwrap(),
                )
                .await
                .expect_success()
        };
        assert_has!(
            import_report().await,
            { "created": counts["findings"], "skipped": counts["skipped"], "unchanged": 0 }
        );
        assert_has!(
            import_report().await,
            { "created": 0, "unchanged": counts["findings"], "resolved": 0, "reopened": 0 }
        );
        for severity in ["critical", "high", "medium", "low", "info"] {
            let total = app
                .admin
                .get_json(&format!("/findings?source={file}&severity={severity}"))
                .await["total"]
                .take();
            assert_eq!(
                total,
                counts["by_severity"][severity].as_u64().unwrap_or(0),
                "{file} {severity}"
            );
        }
    }
}

#[tokio::test]
async fn a_finding_tracks_its_result_across_reports() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({ "capabilities": ["grc.import_findings"] }))
        .await;
    assert_has!(import_report(&agent, &[("a", "medium"), ("b", "medium")]).await, { "created": 2 });
    let id = find_finding(&app, "a").await["id"].take();
    update_finding_as_admin(&app, "b", json!({ "status": "in_progress" })).await;
    let moved = build_sarif(
        "linter",
        [
            build_sarif_result("a", "medium", 22),
            build_sarif_result("b", "medium", 10),
        ],
    );
    assert_has!(
        agent.post("/imports?source=ci", moved).await.expect_success(),
        { "created": 0, "unchanged": 2 }
    );
    assert_has!(
        find_finding(&app, "a").await,
        {
            "id": id,
            "location": "src/a.py:22",
            "tool": "linter",
            "rule_id": "rule-1",
            "source": "ci",
        }
    );
    assert_has!(import_report(&agent, &[("b", "medium")]).await, { "resolved": 1, "unchanged": 1 });
    assert_has!(
        find_finding(&app, "a").await,
        { "status": "resolved", "resolution": "no_longer_reported" }
    );
    assert_has!(
        import_report(&agent, &[("a", "medium"), ("b", "medium")]).await,
        { "reopened": 1, "created": 0 }
    );
    assert_has!(find_finding(&app, "a").await, { "id": id, "status": "open" });
    assert_has!(find_finding(&app, "b").await, { "status": "in_progress" });

    update_finding_as_admin(&app, "a", json!({ "resolution": "false_positive" })).await;
    update_finding_as_admin(
        &app,
        "b",
        json!({ "status": "accepted", "note": "n", "accepted_until": "2099-01-01" }),
    )
    .await;
    assert_has!(import_report(&agent, &[]).await, { "resolved": 0 });
    assert_has!(
        import_report(&agent, &[("a", "medium"), ("b", "medium")]).await,
        { "reopened": 0, "unchanged": 2 }
    );
    assert_has!(find_finding(&app, "a").await, { "resolution": "false_positive" });
    assert_has!(find_finding(&app, "b").await, { "status": "accepted" });
}

#[tokio::test]
async fn only_a_complete_report_with_the_same_caller_source_and_tool_resolves_a_finding() {
    let app = TestApp::without_workers().await;
    let [agent, other] = app.admin.register_agents().await;
    import_report(&agent, &[("a", "medium")]).await;
    let empty = build_sarif("linter", []);
    let mut failed = build_sarif("linter", []);
    failed["runs"][0]["invocations"] = json!([{ "executionSuccessful": false }]);
    let suppressed = build_sarif(
        "linter",
        [merge_json(
            build_sarif_result("a", "medium", 10),
            json!({ "suppressions": [{ "kind": "inSource" }] }),
        )],
    );
    for (client, query, report, note) in [
        (
            &other,
            "source=ci",
            &empty,
            Some("only another importer has reported"),
        ),
        (&agent, "source=other", &empty, None),
        (
            &agent,
            "source=ci",
            &build_sarif("another", []),
            Some("1 finding of linter left open"),
        ),
        (&agent, "source=ci", &suppressed, None),
        (&agent, "", &empty, Some("the import has no source")),
        (
            &agent,
            "source=ci&partial=true",
            &empty,
            Some("the import is partial"),
        ),
        (
            &agent,
            "source=ci",
            &failed,
            Some("the report says that its run failed"),
        ),
        (
            &agent,
            "source=ci",
            &json!({ "Findings": [] }),
            Some("the report names no tool"),
        ),
    ] {
        let result = client
            .post(&format!("/imports?{query}"), report.clone())
            .await
            .expect_success();
        assert_eq!(result["resolved"], 0);
        assert!(
            result["notes"].to_string().contains(note.unwrap_or("[]")),
            "{query}: {result}"
        );
    }
    let first_part = agent
        .post(
            "/imports/parts",
            json!({ "source": "ci", "tools": ["linter"], "more": true }),
        )
        .await
        .expect_success();
    assert_has!(find_finding(&app, "a").await, { "status": "open" });
    let last_part =
        json!({ "assessment_id": first_part["assessment_id"], "tools": ["linter"], "part": 1 });
    other
        .post("/imports/parts", last_part.clone())
        .await
        .assert_error("validation_error", "an import of yours");
    agent
        .post(
            "/imports/parts",
            merge_json(last_part.clone(), json!({ "part": 2 })),
        )
        .await
        .assert_error("validation_error", "`part` must be 1");
    assert_has!(
        agent.post("/imports/parts", last_part).await.expect_success(),
        { "resolved": 1, "status": "completed" }
    );
}

#[tokio::test]
async fn an_agents_report_only_claims_changes_that_raise_the_score() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    import_report(
        &agent,
        &[
            ("gone", "critical"),
            ("lowered", "critical"),
            ("raised", "info"),
        ],
    )
    .await;
    assert_has!(
        import_report(&agent, &[("lowered", "low"), ("raised", "critical")]).await,
        { "resolved": 0, "claimed": 2, "unchanged": 2 }
    );
    assert_has!(
        find_finding(&app, "gone").await,
        { "status": "open", "awaiting_countersign": true }
    );
    assert_has!(
        find_finding(&app, "lowered").await,
        { "severity": "critical", "awaiting_countersign": true }
    );
    assert_has!(
        find_finding(&app, "raised").await,
        { "severity": "critical", "awaiting_countersign": false }
    );
    import_report(
        &agent,
        &[
            ("gone", "critical"),
            ("lowered", "critical"),
            ("raised", "critical"),
        ],
    )
    .await;
    assert_has!(app.admin.get_json("/findings?awaiting_countersign=true").await, { "total": 0 });
    assert_eq!(
        pluck_field(
            &app.admin.get_json("/alerts?kind=critical_finding").await["alerts"],
            "count"
        ),
        [1, 2]
    );

    let report = build_sarif("linter", [build_sarif_result("linked", "high", 1)]);
    agent
        .post("/imports?source=b&control_id=soc2:CC6.1", report.clone())
        .await
        .expect_success();
    agent
        .post(
            "/imports?source=b&control_id=soc2:CC7.1&control_id=soc2:CC7.2",
            report,
        )
        .await
        .expect_success();
    assert_has!(
        find_finding(&app, "linked").await,
        { "control_ids": ["soc2:CC6.1", "soc2:CC7.1", "soc2:CC7.2"], "awaiting_countersign": true }
    );

    import_report(&app.admin, &[("admins", "critical")]).await;
    assert_has!(import_report(&app.admin, &[]).await, { "resolved": 1, "claimed": 0 });
}

#[tokio::test]
async fn an_invalid_file_is_rejected_with_its_cause() {
    let app = TestApp::without_workers().await;
    let report = build_large_sarif(50).to_string();
    for (file, status, expected_text) in [
        (&report[..report.len() - 40], 400, "line 1, column"),
        ("{\"hello\": 1}", 422, "expected a SARIF 2.1.0"),
        ("<html>", 400, "XML or HTML"),
        ("plain words", 400, "expected a SARIF 2.1.0"),
        ("", 400, "empty"),
        (
            &report.replacen(
                '{',
                &format!("{{\"x\": {}{},", "[".repeat(64), "]".repeat(64)),
                1,
            ),
            400,
            "64 levels",
        ),
    ] {
        assert_eq!(
            app.admin
                .send("POST", "/imports?source=ci", file.to_owned())
                .await
                .assert_error("invalid_params", expected_text)
                .status,
            status
        );
    }
    app.admin
        .send("POST", "/imports?control_id=soc2:ZZ", report)
        .await
        .assert_error("validation_error", "`control_id`");
    app.admin
        .send("POST", "/imports", " ".repeat((4 << 20) + 1))
        .await
        .assert_error("too_large", "4 MB");
    assert!(
        app.load_verified_log()
            .await
            .iter()
            .all(|record| record.get("changes").is_none())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_imports_create_each_finding_once() {
    let app = TestApp::without_workers().await;
    let responses = join_all((0..3).map(|_| {
        app.admin.post(
            "/imports?source=ci&control_id=soc2:CC6.1",
            build_large_sarif(200),
        )
    }))
    .await;
    assert_eq!(
        responses
            .into_iter()
            .map(|response| response.expect_success()["created"].as_u64().unwrap())
            .sum::<u64>(),
        200
    );
    assert_has!(
        app.admin.get_json("/findings?control_id=soc2:CC6.1&status=open").await,
        { "total": 200 }
    );
}

#[tokio::test]
async fn a_finding_with_many_controls_is_listed_under_each() {
    let app = TestApp::without_workers().await;
    let controls = pluck_field(
        &app.admin
            .get_json("/frameworks/nist-800-53/controls?limit=64")
            .await["controls"],
        "control_id",
    );
    let observations = Vec::from_iter((0..5).map(|index| {
        json!({
            "tool": "t",
            "identity": index.to_string(),
            "title": "Problem x",
            "severity": "high",
            "control_ids": controls,
        })
    }));
    app.admin
        .post(
            "/imports/parts",
            json!({ "source": "ci", "observations": observations, "tools": ["t"] }),
        )
        .await
        .expect_success();
    assert_has!(
        find_finding(&app, "x").await,
        { "control_ids": controls[..64], "control_count": 64 }
    );
    assert_has!(
        app.admin
            .post("/imports/parts", json!({ "source": "ci", "tools": ["t"] }))
            .await
            .expect_success(),
        { "resolved": 5 }
    );
    assert_has!(
        app.admin
            .get_json(&format!("/findings?status=resolved&control_id={}", as_string(&controls[63])))
            .await,
        { "total": 5 }
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_import_is_completed_by_a_retry() {
    let app = TestApp::without_workers().await;
    let crash_after_writes = async |max_write_count: usize, report: Value| {
        let (crash_sender, mut crash_receiver) = tokio::sync::mpsc::unbounded_channel();
        let mut write_count = 0;
        let instance = app.spawn_instance(move |operation, _| {
            write_count += usize::from(operation == "TransactWriteItems");
            if write_count > max_write_count {
                let _ = crash_sender.send(());
                Fault::HangBeforeWrite
            } else {
                Fault::None
            }
        });
        let admin = app.admin.on_instance(&instance.await);
        tokio::select! {
            response = admin.post("/imports?source=ci", report) => panic!("{response:?}"),
            _ = crash_receiver.recv() => tokio::time::sleep(std::time::Duration::from_millis(300)).await,
        }
    };
    app.admin.get_json("/auth/me").await;
    crash_after_writes(4, build_large_sarif(300)).await;
    app.advance_time_and_run_jobs(11 * MINUTE).await;
    let alerts = app.admin.get_json("/alerts?kind=critical_finding").await;
    assert_has!(alerts["alerts"][0], { "kind": "critical_finding", "next_attempt_at": null });
    let retried = app
        .admin
        .post("/imports?source=ci", build_large_sarif(300))
        .await
        .expect_success();
    assert!(retried["unchanged"] != 0 && retried["created"] != 0);
    assert_has!(app.admin.get_json("/findings").await, { "total": 300 });

    crash_after_writes(5, build_large_sarif(10)).await;
    assert_ne!(
        app.admin.get_json("/findings?status=open").await["total"],
        10
    );
    app.admin
        .post("/imports?source=ci", build_large_sarif(10))
        .await
        .expect_success();
    assert_has!(app.admin.get_json("/findings?status=open").await, { "total": 10 });
}

#[tokio::test]
async fn a_report_ignores_findings_above_the_importers_clearance() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    app.admin
        .post(
            "/imports?source=ci&classification=restricted",
            build_sarif("linter", [build_sarif_result("a", "low", 10)]),
        )
        .await
        .expect_success();
    let hidden = find_finding(&app, "a").await;
    assert_has!(
        import_report(&agent, &[("a", "medium")]).await,
        { "created": 1, "unchanged": 0, "resolved": 0 }
    );
    assert_has!(
        import_report(&agent, &[("a", "medium")]).await,
        { "created": 0, "unchanged": 1, "resolved": 0 }
    );
    assert_has!(import_report(&agent, &[]).await, { "resolved": 1 });
    assert_eq!(
        app.admin
            .list_all_pages("/findings?status=open", "findings")
            .await,
        [hidden]
    );

    let import_as_restricted = async |results: Vec<Value>| {
        agent
            .post(
                "/imports?source=own&classification=restricted",
                build_sarif("linter", results),
            )
            .await
            .expect_success()
    };
    import_as_restricted(vec![build_sarif_result("b", "low", 1)]).await;
    assert_has!(
        import_as_restricted(vec![build_sarif_result("b", "low", 2)]).await,
        { "unchanged": 1 }
    );
    assert_has!(import_as_restricted(vec![]).await, { "resolved": 1 });
}

#[tokio::test]
async fn agents_cannot_use_imports_to_exclude_a_serious_finding_from_the_score() {
    let app = TestApp::without_workers().await;
    let [agent, other] = app.admin.register_agents().await;
    import_report(&agent, &[("dismissed", "low"), ("reopened", "low")]).await;
    for signer in [&agent, &other] {
        signer
            .update_finding(
                &as_string(&find_finding(&app, "dismissed").await["id"]),
                json!({ "resolution": "false_positive" }),
            )
            .await
            .expect_success();
    }
    assert_has!(
        import_report(&agent, &[("dismissed", "critical")]).await,
        { "reopened": 1, "resolved": 1 }
    );
    update_finding_as_admin(&app, "reopened", json!({ "status": "open" })).await;
    assert_has!(
        import_report(&agent, &[("dismissed", "critical")]).await,
        { "resolved": 0, "claimed": 1 }
    );

    let filler_controls = pluck_field(
        &app.admin
            .get_json("/frameworks/cmmc/controls?limit=64")
            .await["controls"],
        "control_id",
    );
    agent
        .update_finding(
            &as_string(&find_finding(&app, "dismissed").await["id"]),
            json!({ "control_id": filler_controls }),
        )
        .await
        .assert_error("validation_error", "20 controls");
    let build_report = |controls: Value| {
        json!({
            "source": "b",
            "observations": [{ "identity": "x", "title": "Problem x", "severity": "high", "control_ids": controls }],
        })
    };
    agent
        .post("/imports/parts", build_report(json!(filler_controls)))
        .await
        .expect_success();
    other
        .post("/imports/parts", build_report(json!(["soc2:CC6.1"])))
        .await
        .assert_error("validation_error", "more than 64 controls");
    app.admin
        .post("/imports/parts", build_report(json!(["soc2:CC6.1"])))
        .await
        .expect_success();
    assert_has!(find_finding(&app, "x").await, { "control_ids": ["soc2:CC6.1"] });
}

#[tokio::test]
async fn a_worker_finishes_an_import_that_times_out_and_sends_one_alert() {
    let app = TestApp::without_workers().await;
    let result = app.start_slow_import(build_critical_sarif(600)).await;
    assert!(result["created"].as_u64() < Some(600), "{result}");
    app.run_due_jobs().await;
    app.run_due_jobs().await;
    let assessment_path = format!("/assessments/{}", as_string(&result["assessment_id"]));
    assert_has!(app.admin.get_json(&assessment_path).await, { "status": "completed" });
    assert_eq!(
        app.admin.get_json(&assessment_path).await["counts"]["created"],
        600
    );
    assert_has!(app.admin.get_json("/findings").await, { "total": 600 });
    let alerts = app
        .admin
        .list_all_pages("/alerts?kind=critical_finding", "alerts")
        .await;
    assert_eq!(alerts.len(), 1);
    assert_has!(alerts[0], { "subject_ids": [result["assessment_id"]], "count": 600, "next_attempt_at": null });
}

#[tokio::test]
async fn the_depth_limit_applies_to_utf_16_reports() {
    let app = TestApp::without_workers().await;
    let import_with_extra_field = async |extra: String| {
        let report =
            build_large_sarif(2)
                .to_string()
                .replacen('{', &format!("{{\"x\": {extra},"), 1);
        let bytes: Vec<_> = format!("\u{feff}{report}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        app.admin.send("POST", "/imports", bytes).await
    };
    assert_has!(
        import_with_extra_field(json!(format!("\"{}\"", "[".repeat(70))).to_string())
            .await
            .expect_success(),
        { "created": 2 }
    );
    import_with_extra_field(format!("{}{}", "[".repeat(64), "]".repeat(64)))
        .await
        .assert_error("invalid_params", "64 levels");
}

#[tokio::test]
async fn one_partial_part_makes_the_import_partial() {
    let app = TestApp::without_workers().await;
    import_report(&app.admin, &[("a", "low")]).await;
    let first_part = app
        .admin
        .post(
            "/imports/parts",
            json!({ "source": "ci", "partial": true, "more": true }),
        )
        .await
        .expect_success();
    let last_part =
        json!({ "assessment_id": first_part["assessment_id"], "part": 1, "tools": ["linter"] });
    assert_has!(
        app.admin.post("/imports/parts", last_part).await.expect_success(),
        { "resolved": 0, "notes": ["Nothing was resolved: the import is partial."] }
    );
}

#[tokio::test]
async fn a_report_that_raises_an_admins_severity_does_not_let_agents_lower_it() {
    let app = TestApp::without_workers().await;
    let [reporter, other] = app.admin.register_agents().await;
    import_report(&reporter, &[("a", "high")]).await;
    update_finding_as_admin(&app, "a", json!({ "severity": "low" })).await;
    import_report(&reporter, &[("a", "medium")]).await;
    let id = as_string(&find_finding(&app, "a").await["id"]);
    for agent in [reporter, other] {
        assert_has!(
            agent.update_finding(&id, json!({ "severity": "info" })).await.expect_success(),
            { "severity": "medium" }
        );
    }
}

#[tokio::test]
async fn a_rate_limited_call_stores_nothing() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({ "rate_limit_per_minute": 1 }))
        .await;
    agent
        .call_tool("list_frameworks", json!({}))
        .await
        .expect_success();
    let delay_permit_write = |operation: &str, _: &Value| match operation {
        "UpdateItem" => Fault::Delay(std::time::Duration::from_millis(200)),
        _ => Fault::None,
    };
    for result_count in [3, 50] {
        let slow_agent = agent.on_instance(&app.spawn_instance(delay_permit_write).await);
        assert_eq!(
            slow_agent
                .post("/imports", build_large_sarif(result_count))
                .await
                .error_code(),
            Some("rate_limited")
        );
    }
    let slow_agent = agent.on_instance(&app.spawn_instance(delay_permit_write).await);
    assert_eq!(
        slow_agent
            .call_tool("create_ticket", json!({ "title": "t", "priority": "low" }))
            .await
            .error_code(),
        Some("rate_limited")
    );
    for list in ["/assessments", "/findings", "/tickets"] {
        assert_has!(app.admin.get_json(list).await, { "total": 0 });
    }
}

/// About half of these reports fit in one transaction.
#[tokio::test]
async fn a_report_has_the_same_effect_in_one_part_as_in_two() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let mut rng = StdRng::seed_from_u64(7);
    let snapshot_findings = async |source: &str| {
        let findings = app
            .admin
            .list_all_pages(&format!("/findings?source={source}"), "findings")
            .await;
        let fields = [
            "title",
            "severity",
            "status",
            "resolution",
            "control_ids",
            "awaiting_countersign",
        ];
        BTreeSet::from_iter(
            findings
                .iter()
                .map(|finding| json!(fields.map(|field| &finding[field])).to_string()),
        )
    };
    for round in 0..30 {
        let client = if rng.random_bool(0.7) {
            &agent
        } else {
            &app.admin
        };
        let observations = Vec::from_iter((0..rng.random_range(0..36)).map(|index| {
            let severity = ["low", "high", "critical"].choose(&mut rng);
            let controls = &["soc2:CC6.1", "soc2:CC7.1"][..rng.random_range(0..=2)];
            let name = index.to_string();
            json!({ "tool": "t", "identity": name, "title": name, "severity": severity, "control_ids": controls })
        }));
        let send_report = async |fields| {
            let report = json!({ "observations": observations, "tools": ["t"], "skipped": round });
            merge_json(
                client
                    .post("/imports/parts", merge_json(report, fields))
                    .await
                    .expect_success(),
                json!({ "assessment_id": "", "findings": [] }),
            )
        };
        let first_part = client
            .post("/imports/parts", json!({ "source": "parts", "more": true }))
            .await
            .expect_success();
        let two_part_result =
            send_report(json!({ "assessment_id": first_part["assessment_id"], "part": 1 })).await;
        assert_eq!(
            send_report(json!({ "source": "whole" })).await,
            two_part_result,
            "round {round}"
        );
        assert_eq!(
            snapshot_findings("whole").await,
            snapshot_findings("parts").await,
            "round {round}"
        );
    }
    let alerts = pluck_field(
        &json!(
            app.admin
                .list_all_pages("/alerts?kind=critical_finding", "alerts")
                .await
        ),
        "count",
    );
    assert!(
        alerts.len() > 20 && alerts.chunks(2).all(|pair| pair[0] == pair[1]),
        "{alerts:?}"
    );
}

#[tokio::test]
async fn an_agent_that_needs_approval_for_findings_needs_the_explicit_import_capability() {
    let app = TestApp::without_workers().await;
    for tool in ["grc.create_finding", "grc.update_finding"] {
        let agent = app
            .admin
            .register_agent(json!({ "approval_required": [tool] }))
            .await;
        agent
            .post("/imports", build_large_sarif(1))
            .await
            .assert_error("permission_denied", "by name");
        agent
            .post("/imports/parts", json!({}))
            .await
            .assert_error("permission_denied", "by name");
        app.admin
            .put(
                &agent.agent_path(),
                json!({ "capabilities": ["*", "grc.import_findings"] }),
            )
            .await
            .expect_success();
        agent
            .post("/imports", build_large_sarif(1))
            .await
            .expect_success();
    }
}

#[tokio::test]
async fn an_abandoned_import_fails_after_fifteen_minutes() {
    let app = TestApp::without_workers().await;
    let id = as_string(
        &app.admin
            .post("/imports/parts", json!({ "more": true }))
            .await
            .expect_success()["assessment_id"],
    );
    app.advance_time_and_run_jobs(14 * model::time::MINUTE)
        .await;
    app.admin
        .post(
            "/imports/parts",
            json!({ "assessment_id": id, "part": 1, "more": true }),
        )
        .await
        .expect_success();
    for (minutes, status) in [(14, "running"), (2, "failed")] {
        app.advance_time_and_run_jobs(minutes * model::time::MINUTE)
            .await;
        assert_has!(app.admin.get_json(&format!("/assessments/{id}")).await, { "status": status });
    }
    assert_eq!(
        app.load_verified_log().await.last().unwrap()["operation"],
        "expire"
    );
}

#[tokio::test]
async fn a_multipart_upload_is_rejected_with_its_cause() {
    let app = TestApp::without_workers().await;
    let request = app
        .admin
        .build_request("POST", "/imports")
        .header("content-type", "multipart/form-data; boundary=a");
    app.admin
        .send_request(request, format!("--a\r\n\r\n{}", build_large_sarif(50)))
        .await
        .assert_error("invalid_params", "multipart");
}

#[tokio::test]
async fn an_ocsf_close_activity_resolves_its_finding() {
    let app = TestApp::without_workers().await;
    let build_finding = |activity_id: u32| {
        json!({
            "class_uid": 2004,
            "activity_id": activity_id,
            "finding_info": { "uid": "a", "title": "t" },
            "metadata": { "product": { "name": "p" } },
        })
    };
    assert_has!(
        app.admin.post("/imports?source=hub", build_finding(1)).await.expect_success(),
        { "created": 1 }
    );
    assert_has!(
        app.admin.post("/imports?source=hub", build_finding(3)).await.expect_success(),
        { "resolved": 1, "skipped": 1 }
    );
}

#[tokio::test]
async fn a_repeated_import_finishes_the_move_of_an_interrupted_one() {
    let app = TestApp::without_workers().await;
    let build_report = |root: &str| -> Value {
        serde_json::from_str(&build_large_sarif(600).to_string().replace("src/", root)).unwrap()
    };
    app.admin
        .post("/imports?source=ci", build_report("/first/"))
        .await
        .expect_success();
    app.start_slow_import(build_report("/second/")).await;
    let result = app
        .admin
        .post("/imports?source=ci", build_report("/second/"))
        .await
        .expect_success();
    assert_has!(result, { "created": 0, "unchanged": 600, "resolved": 0 });
}

#[tokio::test]
async fn the_audit_log_lists_the_findings_in_an_imports_response() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let result = agent
        .post("/imports", build_large_sarif(1))
        .await
        .expect_success();
    let records = app
        .admin
        .get_json(&format!(
            "/audit?disclosed_id={}",
            as_string(&result["findings"][0]["finding_id"])
        ))
        .await;
    assert_eq!(records["records"][0]["actor"]["id"], agent.id);
}

#[tokio::test]
async fn a_resumed_import_keeps_the_findings_of_a_moved_checkout() {
    let app = TestApp::without_workers().await;
    let build_report = |root: &str| -> Value {
        serde_json::from_str(&build_large_sarif(600).to_string().replace("src/", root)).unwrap()
    };
    app.admin
        .post("/imports?source=ci", build_report("/first/"))
        .await
        .expect_success();
    let result = app.start_slow_import(build_report("/second/")).await;
    app.run_due_jobs().await;
    app.run_due_jobs().await;
    let assessment = app
        .admin
        .get_json(&format!(
            "/assessments/{}",
            as_string(&result["assessment_id"])
        ))
        .await;
    assert_has!(assessment, { "status": "completed" });
    assert_has!(assessment["counts"], { "created": 0, "unchanged": 600, "resolved": 0 });
}
