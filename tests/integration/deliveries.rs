//! Alerts and their deliveries. `tests/clients` verifies the signatures with the official library.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
};
use harness::{
    assert_has,
    json::{as_string, pluck_field},
    network::serve_on_loopback,
    samples::build_critical_sarif,
    test_app::TestApp,
};
use model::time::{DAY, MINUTE, SECOND};
use serde_json::{Value, json};
use shared::{engine::jobs::run_job, store::Job};

type ReceivedRequests = Arc<Mutex<Vec<(String, Value)>>>;

/// Starts a webhook receiver that responds with 502 to its first `failure_count` requests.
async fn start_webhook(failure_count: usize) -> (String, ReceivedRequests) {
    let received = ReceivedRequests::default();
    let log = received.clone();
    let handler = move |headers: HeaderMap, body: String| {
        let mut log = log.lock().unwrap();
        log.push((
            headers["webhook-id"].to_str().unwrap().to_owned(),
            serde_json::from_str(&body).unwrap(),
        ));
        std::future::ready(if log.len() > failure_count {
            StatusCode::NO_CONTENT
        } else {
            StatusCode::BAD_GATEWAY
        })
    };
    (
        serve_on_loopback(Router::new().fallback(handler)).await + "/hook/a-secret-path",
        received,
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn each_delivery_is_retried_independently() {
    let app = TestApp::without_workers().await;
    let healthy = start_webhook(0).await;
    let flaky = start_webhook(2).await;
    let failing = start_webhook(usize::MAX).await;
    app.admin
        .put(
            "/settings",
            json!({ "webhooks": [{ "url": healthy.0 }, { "url": flaky.0 }, { "url": failing.0 }] }),
        )
        .await
        .expect_success();
    let finding = app
        .admin
        .register_agent(json!({}))
        .await
        .create_finding(json!({ "severity": "critical", "title": "Private words" }))
        .await;
    let get_alert =
        async || app.admin.get_json("/alerts?kind=critical_finding").await["alerts"][0].take();
    app.run_due_jobs().await;
    assert_eq!(
        pluck_field(&get_alert().await["deliveries"], "status"),
        ["delivered", "pending", "pending"]
    );
    assert_has!(
        get_alert().await["deliveries"][1],
        { "attempts": 1, "last_error": "the webhook responded with 502 Bad Gateway" }
    );
    for retry_delay in [
        5 * SECOND,
        MINUTE,
        5 * MINUTE,
        30 * MINUTE,
        120 * MINUTE,
        300 * MINUTE,
        600 * MINUTE,
        60 * MINUTE,
    ] {
        app.advance_time_and_run_jobs(retry_delay).await;
    }
    let alert = get_alert().await;
    assert_eq!(
        pluck_field(&alert["deliveries"], "status"),
        ["delivered", "delivered", "failed"]
    );
    assert_eq!(pluck_field(&alert["deliveries"], "attempts"), [1, 3, 8]);
    assert_eq!(
        [&healthy, &flaky, &failing].map(|(_, received)| received.lock().unwrap().len()),
        [1, 3, 8]
    );
    for (id, body) in flaky.1.lock().unwrap().iter() {
        assert_eq!(
            (id, &body["type"], &body["data"]["subject_ids"]),
            (
                &as_string(&alert["id"]),
                &json!("critical_finding"),
                &json!([finding])
            )
        );
        assert!(!body.to_string().contains("Private words"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhooks_url_and_secret_are_visible_only_to_admins() {
    let app = TestApp::without_workers().await;
    let (url, _) = start_webhook(0).await;
    let settings = json!({ "webhooks": [{ "url": url }] });
    let secret = as_string(
        &app.admin
            .put("/settings", settings.clone())
            .await
            .expect_success()["webhooks"][0]["secret"],
    );
    assert_eq!(
        app.admin
            .put("/settings", settings.clone())
            .await
            .expect_success()["webhooks"][0]["secret"],
        secret
    );
    for output in [
        app.sign_in_user("acme", "viewer")
            .await
            .get_json("/settings")
            .await
            .to_string(),
        app.export_audit_log().await,
    ] {
        assert!(!output.contains(&secret) && !output.contains("a-secret-path"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_must_pass_the_egress_policy() {
    let app = TestApp::without_workers().await;
    let (url, received) = start_webhook(0).await;
    let settings = json!({ "webhooks": [{ "url": url }] });
    app.admin
        .put("/settings", settings.clone())
        .await
        .expect_success();
    let restricted_instance = countersign::local::build_app(
        &app.store.sdk_config(),
        &app.data,
        app.clock.clone(),
        Default::default(),
        None,
    )
    .await
    .unwrap();
    app.admin
        .on_instance(&restricted_instance)
        .put("/settings", settings)
        .await
        .assert_error("validation_error", "not a public address");
    app.admin
        .register_agent(json!({}))
        .await
        .create_finding(json!({ "severity": "critical" }))
        .await;
    countersign::local::Workers::new(restricted_instance, &app.data, None)
        .sweep_queue(shared::store::Queue::DEFAULT)
        .await
        .unwrap();
    let delivery = app.admin.get_json("/alerts").await["alerts"][0]["deliveries"][0].take();
    assert!(
        as_string(&delivery["last_error"]).contains("not a public address")
            && received.lock().unwrap().is_empty()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn daily_maintenance_sends_a_checkpoint_and_one_alert_per_old_key() {
    let app = TestApp::without_workers().await;
    let (url, received) = start_webhook(0).await;
    app.admin
        .put("/settings", json!({ "webhooks": [{ "url": url }] }))
        .await
        .expect_success();
    let agent = app.admin.register_agent(json!({})).await;
    let export = app.export_audit_log().await;
    app.advance_time_and_run_jobs(DAY).await;
    app.run_due_jobs().await;
    let checkpoint = as_string(&received.lock().unwrap()[0].1["data"]["checkpoint"]);
    countersign::verify::verify_export(
        export.as_bytes(),
        &app.get_public_keys().await,
        Some(&checkpoint),
    )
    .unwrap();
    for (days, expected_subject_ids) in [
        (88, json!([])),
        (1, json!([[agent.id]])),
        (30, json!([[agent.id]])),
    ] {
        app.advance_time_and_run_jobs(days * DAY).await;
        assert_eq!(
            json!(pluck_field(
                &app.admin.get_json("/alerts?kind=key_old").await["alerts"],
                "subject_ids"
            )),
            expected_subject_ids
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delivery_does_not_overwrite_a_concurrent_change_of_the_count() {
    let app = TestApp::without_workers().await;
    // The deferred alert is sent after ten minutes. A worker finishes the import during the delivery.
    let assessment_id =
        as_string(&app.start_slow_import(build_critical_sarif(300)).await["assessment_id"]);
    let [import_job, alert_job] = ["assessment", "alert"].map(|kind| Job {
        org: "acme".into(),
        kind: kind.into(),
        id: assessment_id.clone(),
    });
    let instance = app.instance.clone();
    let handle_webhook = move || async move { run_job(&instance, &import_job).await.unwrap() };
    let url = serve_on_loopback(axum::Router::new().fallback(handle_webhook)).await;
    app.admin
        .put("/settings", json!({ "webhooks": [{ "url": url }] }))
        .await
        .expect_success();
    app.clock.advance(11 * MINUTE);
    run_job(&app.workers.app, &alert_job).await.unwrap();
    let alert = app.admin.get_json("/alerts?kind=critical_finding").await["alerts"][0].take();
    assert_eq!(
        (&alert["count"], &alert["deliveries"][0]["status"]),
        (&json!(300), &json!("delivered"))
    );
}
