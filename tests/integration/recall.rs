use std::time::Duration;

use countersign::local::Workers;
use harness::{
    assert_has,
    client::Client,
    fault_injector::Fault,
    json::{as_string, pluck_field},
    samples::{build_large_sarif, build_sarif, build_sarif_result},
    test_app::TestApp,
};
use model::time::{MINUTE, SECOND, Time};
use serde_json::{Value, json};
use shared::store::Queue;

pub async fn recall_agent(app: &TestApp, agent: &Client, since: Time, dry_run: bool) -> Value {
    app.admin
        .post(
            &format!("{}/recall", agent.agent_path()),
            json!({ "since": since, "dry_run": dry_run }),
        )
        .await
        .expect_success()
}

fn list_sorted_ids(report: &Value, field: &str) -> Vec<String> {
    let mut ids: Vec<_> = pluck_field(&report[field], "id")
        .iter()
        .map(as_string)
        .collect();
    ids.sort();
    ids
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recall_undoes_an_agents_changes_except_those_modified_by_others() {
    let app = TestApp::new().await;
    let admin = &app.admin;
    let rogue = admin
        .register_agent(json!({ "approval_required": ["grc.list_tickets"] }))
        .await;
    let honest = admin.register_agent(json!({})).await;
    let earlier_id = rogue.create_finding(json!({})).await;
    let resolved = json!({ "status": "resolved" });
    app.clock.advance(SECOND);
    let since = app.clock.now();

    let own_id = rogue.create_finding(json!({})).await;
    let modified_id = rogue.create_finding(json!({})).await;
    let closed_id = honest.create_finding(json!({})).await;
    let confirmed_id = honest.create_finding(json!({})).await;
    admin
        .put(
            &format!("/findings/{modified_id}"),
            json!({ "severity": "critical" }),
        )
        .await
        .expect_success();
    for (claimant, signer, id) in [
        (&honest, &rogue, &closed_id),
        (&rogue, &honest, &confirmed_id),
    ] {
        claimant
            .update_finding(id, resolved.clone())
            .await
            .expect_success();
        signer
            .update_finding(id, resolved.clone())
            .await
            .expect_success();
    }
    let evidence =
        json!({ "control_id": "soc2:CC6.1", "title": "t", "proposed_status": "implemented" });
    let submitted_id = as_string(
        &rogue
            .call_tool("submit_evidence", evidence.clone())
            .await
            .expect_success()["id"],
    );
    let accepted_id = as_string(
        &honest
            .call_tool("submit_evidence", evidence)
            .await
            .expect_success()["id"],
    );
    rogue
        .call_tool(
            "review_evidence",
            json!({ "evidence_id": accepted_id, "decision": "accept" }),
        )
        .await
        .expect_success();
    let ticket = as_string(
        &rogue
            .call_tool("create_ticket", json!({ "title": "t", "priority": "low" }))
            .await
            .expect_success()["id"],
    );
    let call = as_string(
        &rogue
            .call_tool(
                "call_agent",
                json!({ "target_agent_id": honest.id, "method": "m" }),
            )
            .await
            .expect_success()["request_id"],
    );
    let approval = as_string(
        &rogue
            .call_tool("list_tickets", json!({}))
            .await
            .expect_success()["approval_id"],
    );
    assert_has!(admin.get_json(&honest.agent_path()).await, { "trust_score": 0.708 });

    let dry_run_report = recall_agent(&app, &rogue, since, true).await;
    assert_has!(admin.get_json(&format!("/findings/{own_id}")).await, { "status": "open" });
    rogue
        .call_tool("list_findings", json!({}))
        .await
        .expect_success();
    let report = recall_agent(&app, &rogue, since, false).await;
    assert_has!(
        report,
        {
            "status": "completed",
            "undone": dry_run_report["undone"],
            "left": dry_run_report["left"],
            "undone_count": 9,
            "left_count": 2,
        }
    );
    assert_eq!(
        list_sorted_ids(&report, "left"),
        [modified_id.clone(), confirmed_id.clone()]
    );
    assert_eq!(
        rogue.call_tool("receive_calls", json!({})).await.status,
        401
    );

    // The second pass changes nothing.
    app.advance_time_and_run_jobs(2 * MINUTE).await;
    assert_eq!(
        admin
            .get_json(&format!("/recalls/{}", as_string(&report["recall_id"])))
            .await,
        report
    );
    for (path, field, value) in [
        (rogue.agent_path(), "status", json!("flagged")),
        (honest.agent_path(), "trust_score", json!(0.7)),
        (format!("/findings/{earlier_id}"), "status", json!("open")),
        (
            format!("/findings/{own_id}"),
            "resolution",
            json!("recalled"),
        ),
        (format!("/findings/{modified_id}"), "status", json!("open")),
        (format!("/findings/{closed_id}"), "status", json!("open")),
        (
            format!("/findings/{closed_id}"),
            "awaiting_countersign",
            json!(true),
        ),
        (
            format!("/findings/{confirmed_id}"),
            "resolution",
            json!("fixed"),
        ),
        (
            format!("/evidence/{submitted_id}"),
            "status",
            json!("withdrawn"),
        ),
        (
            format!("/evidence/{accepted_id}"),
            "status",
            json!("pending"),
        ),
        ("/controls/soc2:CC6.1".to_owned(), "worth", json!(0.0)),
        (format!("/tickets/{ticket}"), "status", json!("cancelled")),
        (format!("/calls/{call}"), "status", json!("cancelled")),
        (
            format!("/approvals/{approval}"),
            "status",
            json!("cancelled"),
        ),
    ] {
        assert_eq!(admin.get_json(&path).await[field], value, "{path}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_recall_does_not_report_a_cancelled_call() {
    let app = TestApp::new().await;
    let [rogue, honest] = app.admin.register_agents().await;
    rogue
        .call_tool(
            "call_agent",
            json!({ "target_agent_id": honest.id, "method": "m" }),
        )
        .await
        .expect_success();
    for undone_count in [1, 0] {
        assert_has!(
            recall_agent(&app, &rogue, Time::EPOCH, false).await,
            { "undone_count": undone_count, "left_count": 0 }
        );
        app.advance_time_and_run_jobs(2 * MINUTE).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recall_yields_to_another_agents_reports_of_the_same_findings() {
    let app = TestApp::new().await;
    let [rogue, honest] = app.admin.register_agents().await;
    rogue
        .post("/imports?source=ci", build_large_sarif(3))
        .await
        .expect_success();
    honest
        .post("/imports?source=ci", build_large_sarif(1))
        .await
        .expect_success();
    assert_has!(
        recall_agent(&app, &rogue, Time::EPOCH, false).await,
        { "undone_count": 2, "left_count": 1 }
    );
    assert_has!(
        honest.post("/imports?source=ci", build_large_sarif(2)).await.expect_success(),
        { "reopened": 1, "unchanged": 1 }
    );
    app.advance_time_and_run_jobs(2 * MINUTE).await;
    assert_has!(app.admin.get_json("/findings?status=open").await, { "total": 2 });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recall_splits_findings_with_many_controls_across_transactions() {
    let app = TestApp::new().await;
    let rogue = app.admin.register_agent(json!({})).await;
    let controls = pluck_field(
        &json!(
            app.admin
                .list_all_pages("/frameworks/nist-800-53/controls", "controls")
                .await
        ),
        "control_id",
    );
    let mut remaining_controls = controls.into_iter();
    for count in [20, 1, 19, 19, 20, 20, 20, 12, 12, 12, 12, 4, 4, 4, 4] {
        let control_id: Vec<_> = remaining_controls.by_ref().take(count).collect();
        rogue
            .update_finding(
                &rogue.create_finding(json!({})).await,
                json!({ "control_id": control_id }),
            )
            .await
            .expect_success();
    }
    assert_has!(
        recall_agent(&app, &rogue, Time::EPOCH, false).await,
        { "status": "completed", "undone_count": 15, "left_count": 0 }
    );
    assert_has!(app.admin.get_json("/findings?status=open").await, { "total": 0 });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recall_resumes_after_its_worker_crashes() {
    let app = TestApp::without_workers().await;
    let rogue = app.admin.register_agent(json!({})).await;
    rogue
        .post(
            "/imports?source=ci&control_id=soc2:CC6.1",
            build_large_sarif(200),
        )
        .await
        .expect_success();
    let count_open_findings = async || {
        app.admin
            .get_json("/findings?status=open&control_id=soc2:CC6.1")
            .await["total"]
            .as_u64()
            .unwrap()
    };
    let run_workers = async {
        while app.admin.get_json("/agents?status=flagged").await["total"] == 0 {}
        for build_fault in [|| Fault::HangBeforeWrite, || Fault::HangAfterWrite] {
            let before = count_open_findings().await;
            let mut transaction_count = 0;
            let (crash_sender, mut crash_receiver) = tokio::sync::mpsc::unbounded_channel();
            let rule = move |operation: &str, request: &Value| {
                transaction_count += usize::from(
                    operation == "TransactWriteItems" && request.to_string().contains("recall_id"),
                );
                if transaction_count == 3 && crash_sender.send(()).is_ok() {
                    build_fault()
                } else {
                    Fault::None
                }
            };
            let crashing_workers = Workers {
                app: app.spawn_instance(rule).await,
                ..app.workers.clone()
            };
            let crash = async {
                crash_receiver.recv().await;
                tokio::time::sleep(Duration::from_millis(300)).await;
            };
            tokio::select! { _ = crashing_workers.sweep_queue(Queue::DEFAULT) => panic!("the worker did not crash"), () = crash => {} }
            assert!((1..before).contains(&count_open_findings().await));
            app.clock.advance(MINUTE + SECOND);
        }
        app.run_due_jobs().await;
    };
    let id = as_string(
        &tokio::join!(recall_agent(&app, &rogue, Time::EPOCH, false), run_workers).0["recall_id"],
    );
    assert_has!(
        app.admin.get_json(&format!("/recalls/{id}")).await,
        { "status": "completed", "undone_count": 200, "left_count": 0 }
    );
    assert_eq!(count_open_findings().await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_skipped_change_is_undone_after_the_other_agent_is_recalled() {
    let app = TestApp::new().await;
    let [author, accomplice, honest] = app.admin.register_agents().await;
    let honest_finding = honest.create_finding(json!({})).await;
    let author_finding = author.create_finding(json!({})).await;
    for agent in [&author, &accomplice] {
        agent
            .update_finding(&honest_finding, json!({ "status": "resolved" }))
            .await
            .expect_success();
    }
    accomplice
        .update_finding(&author_finding, json!({ "severity": "critical" }))
        .await
        .expect_success();
    honest
        .call_tool(
            "call_agent",
            json!({ "target_agent_id": accomplice.id, "method": "m" }),
        )
        .await
        .expect_success();
    accomplice
        .call_tool("receive_calls", json!({}))
        .await
        .expect_success();
    for (agent, undone_count, skipped_count) in [
        (&author, 0, 2),
        (&author, 0, 2),
        (&accomplice, 4, 0),
        (&author, 2, 0),
        (&author, 0, 0),
    ] {
        assert_has!(
            recall_agent(&app, agent, Time::EPOCH, false).await,
            { "undone_count": undone_count, "left_count": skipped_count }
        );
    }
    assert_has!(
        app.admin.get_json(&format!("/findings/{honest_finding}")).await,
        { "status": "open", "awaiting_countersign": false }
    );
    assert_has!(
        app.admin.get_json(&format!("/findings/{author_finding}")).await,
        { "resolution": "recalled" }
    );
    assert_has!(app.admin.get_json("/calls?status=queued").await, { "total": 1 });
}

#[tokio::test]
async fn a_dry_run_that_times_out_is_reported_as_incomplete() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let since = app.clock.now();
    let clock = app.clock.clone();
    for _ in 0..210 {
        agent.create_finding(json!({})).await;
    }
    let slow_instance = app.spawn_instance(move |operation, _| {
        clock.advance(if operation == "Query" {
            26 * SECOND
        } else {
            Default::default()
        });
        Fault::None
    });
    let request = json!({ "since": since, "dry_run": true });
    let report = app
        .admin
        .on_instance(&slow_instance.await)
        .post(&format!("{}/recall", agent.agent_path()), request)
        .await
        .expect_success();
    assert_has!(report, { "status": "running", "undone_count": 200 });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recall_covers_evidence_that_has_expired() {
    let app = TestApp::new().await;
    let [author, reviewer] = app.admin.register_agents().await;
    let evidence = json!({
        "control_id": "soc2:CC6.1",
        "title": "t",
        "proposed_status": "implemented",
        "expires_at": app.clock.now() + MINUTE,
    });
    let id = as_string(
        &author
            .call_tool("submit_evidence", evidence)
            .await
            .expect_success()["id"],
    );
    reviewer
        .call_tool(
            "review_evidence",
            json!({ "evidence_id": id, "decision": "accept" }),
        )
        .await
        .expect_success();
    app.advance_time_and_run_jobs(MINUTE).await;
    for (agent, status) in [(reviewer, "expired"), (author, "withdrawn")] {
        assert_has!(recall_agent(&app, &agent, Time::EPOCH, false).await, { "left_count": 0 });
        assert_has!(
            app.admin.get_json(&format!("/evidence/{id}")).await,
            { "status": status, "reviewed": null }
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recall_does_not_undo_work_after_the_reinstatement() {
    let app = TestApp::new().await;
    let [agent, author] = app.admin.register_agents().await;
    agent
        .post("/imports?source=ci", build_large_sarif(1))
        .await
        .expect_success();
    assert_has!(recall_agent(&app, &agent, Time::EPOCH, false).await, { "undone_count": 1 });
    app.admin
        .put(
            &agent.agent_path(),
            json!({ "status": "active", "reinstate": true }),
        )
        .await
        .expect_success();
    let issued = app
        .admin
        .post(&format!("{}/rotate-key", agent.agent_path()), json!({}))
        .await
        .expect_success();
    let agent = agent.with_credential(&as_string(&issued["api_key"]));
    agent
        .create_finding(json!({ "severity": "critical" }))
        .await;
    assert_has!(
        agent.post("/imports?source=ci", build_large_sarif(1)).await.expect_success(),
        { "reopened": 1 }
    );
    let fixed = author.create_finding(json!({})).await;
    for signer in [&author, &agent] {
        signer
            .update_finding(&fixed, json!({ "status": "resolved" }))
            .await
            .expect_success();
    }

    app.advance_time_and_run_jobs(2 * MINUTE).await;
    assert_has!(app.admin.get_json("/findings?status=open").await, { "total": 2 });
    assert_has!(app.admin.get_json(&author.agent_path()).await, { "trust_score": 0.704 });
}

#[tokio::test(flavor = "multi_thread")]
async fn no_import_batch_commits_after_a_recall() {
    for result_count in [5, 200] {
        let app = TestApp::new().await;
        let agent = app.admin.register_agent(json!({})).await;
        let (sender, mut delayed) = tokio::sync::mpsc::unbounded_channel();
        let instance = app.spawn_instance(move |operation, request| {
            let is_batch =
                operation == "TransactWriteItems" && request.to_string().contains("Problem");
            if is_batch && sender.send(()).is_ok() {
                Fault::Delay(Duration::from_secs(2))
            } else {
                Fault::None
            }
        });
        let importer = agent.on_instance(&instance.await);
        let recall_during_import = async {
            delayed.recv().await;
            recall_agent(&app, &agent, Time::EPOCH, false).await
        };
        let (import, report) = tokio::join!(
            importer.post("/imports", build_large_sarif(result_count)),
            recall_during_import
        );
        assert_has!(report, { "status": "completed" });
        assert_has!(app.admin.get_json("/findings?status=open").await, { "total": 0 });
        import.assert_error("permission_denied", "recalled");
        assert!(
            app.admin
                .list_all_pages("/assessments", "assessments")
                .await
                .iter()
                .all(|import| import["status"] == "failed")
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recall_counts_each_record_once() {
    let app = TestApp::new().await;
    let agent = app.admin.register_agent(json!({})).await;
    for line in [1, 2, 3] {
        let results = (0..450).map(|index| build_sarif_result(&index.to_string(), "low", line));
        agent
            .post("/imports?source=ci", build_sarif("linter", results))
            .await
            .expect_success();
    }
    assert_has!(
        recall_agent(&app, &agent, Time::EPOCH, true).await,
        { "status": "completed", "undone_count": 450, "left_count": 0 }
    );
    let path = format!(
        "/recalls/{}",
        as_string(&recall_agent(&app, &agent, Time::EPOCH, false).await["recall_id"])
    );
    while app.admin.get_json(&path).await["status"] == "running" {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_has!(app.admin.get_json(&path).await, { "undone_count": 450, "left_count": 0 });
}
