//! Scan scope, egress policy and scan jobs. The `scanners` crate tests the checks.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use async_trait::async_trait;
use axum::{Router, response::Html, routing::get};
use domain::scans::{ScanRequest, Scanner};
use harness::{
    assert_has,
    client::Client,
    fault_injector::Fault,
    json::{as_string, pluck_field},
    network::serve_on_loopback,
    test_app::TestApp,
};
use model::{
    observation::ScanReport,
    time::{MINUTE, SECOND},
};
use serde_json::{Value, json};
use shared::store::Job;
use tokio::sync::Notify;

struct Site {
    url: String,
    leaks_version: Arc<AtomicBool>,
    request_count: Arc<AtomicUsize>,
}

async fn start_site(app: &TestApp) -> Site {
    let leaks_version = Arc::new(AtomicBool::new(true));
    let request_count = Arc::<AtomicUsize>::default();
    let leak_flag = leaks_version.clone();
    let counter = request_count.clone();
    let handler = move || {
        counter.fetch_add(1, Relaxed);
        std::future::ready((
            [(
                "server",
                if leak_flag.load(Relaxed) {
                    "nginx/1.18.0"
                } else {
                    "nginx"
                },
            )],
            Html("<p>hello"),
        ))
    };
    let url = serve_on_loopback(
        Router::new()
            .route("/", get(handler.clone()))
            .route("/about", get(handler)),
    )
    .await;
    app.admin
        .put("/settings", json!({ "scan_targets": [url] }))
        .await
        .expect_success();
    Site {
        url,
        leaks_version,
        request_count,
    }
}

/// Triggers a scan, and returns its job once it is stored. No worker may be running.
async fn enqueue_scan(app: &TestApp, agent: &Client, target: &str) -> Job {
    let list_scan_ids = async || {
        let scans = app.admin.list_all_pages("/scans", "scans").await;
        scans
            .iter()
            .map(|scan| as_string(&scan["scan_id"]))
            .collect::<Vec<_>>()
    };
    let existing_ids = list_scan_ids().await;
    let wait_for_new_id = async {
        loop {
            if let Some(id) = list_scan_ids()
                .await
                .into_iter()
                .find(|id| !existing_ids.contains(id))
            {
                return id;
            }
        }
    };
    tokio::select! {
        response = agent.call_tool("trigger_scan", json!({ "target": target })) => panic!("{response:?}"),
        id = wait_for_new_id => Job { org: "acme".into(), kind: "scan".into(), id },
    }
}

async fn get_scan(app: &TestApp, job: &Job) -> Value {
    app.admin.get_json(&format!("/scans/{}", job.id)).await
}

/// Returns `outcome`, or never completes if it is `None`.
struct StubScanner {
    report: Option<fn() -> ScanReport>,
    started: Arc<Notify>,
}

#[async_trait]
impl Scanner for StubScanner {
    async fn scan(&self, _: ScanRequest) -> Result<ScanReport, String> {
        self.started.notify_one();
        match self.report {
            Some(build_report) => Ok(build_report()),
            None => std::future::pending().await,
        }
    }
}

async fn run_with_scanner(app: &TestApp, job: &Job, scanner: StubScanner) {
    let instance = app
        .spawn_instance(|_, _| Fault::None)
        .await
        .with_service::<dyn Scanner>(Arc::new(scanner));
    shared::engine::jobs::run_job(&instance, job).await.unwrap();
}

/// Simulates a worker that leases `job` and crashes during the scan.
async fn crash_during_scan(app: &TestApp, job: &Job) {
    let started = Arc::new(Notify::new());
    tokio::select! {
        () = run_with_scanner(app, job, StubScanner { report: None, started: started.clone() }) => panic!("the scan was not leased"),
        () = started.notified() => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rescan_resolves_and_reopens_findings() {
    let app = TestApp::new().await;
    let agent = app.admin.register_agent(json!({})).await;
    let site = start_site(&app).await;
    let run_scan = async || {
        agent
            .call_tool("trigger_scan", json!({ "target": site.url }))
            .await
            .expect_success()
    };
    let first_scan = run_scan().await;
    assert_has!(first_scan, { "status": "completed", "scan_type": "dast", "not_reached": [] });
    let page = agent
        .call_tool("list_findings", json!({ "source": first_scan["source"] }))
        .await
        .expect_success();
    let finding_count: u64 = first_scan["counts"]
        .as_object()
        .unwrap()
        .values()
        .map(|count| count.as_u64().unwrap())
        .sum();
    assert!(
        finding_count > 2
            && page["total"] == finding_count
            && first_scan["findings"]["created"] == finding_count
    );
    assert!(
        pluck_field(&page["findings"], "assessment_id")
            .iter()
            .all(|id| *id == first_scan["scan_id"])
    );
    assert!(
        pluck_field(&page["findings"], "control_count")
            .iter()
            .all(|count| *count != 0)
    );

    site.leaks_version.store(false, Relaxed);
    assert_has!(
        run_scan().await["findings"],
        { "created": 0, "resolved": 1, "unchanged": finding_count - 1 }
    );
    site.leaks_version.store(true, Relaxed);
    assert_has!(run_scan().await["findings"], { "created": 0, "reopened": 1 });
    assert_has!(
        agent
            .call_tool("trigger_scan", json!({ "target": site.url, "scan_type": "api" }))
            .await
            .expect_success(),
        { "status": "completed" }
    );
    assert_has!(
        agent
            .call_tool("list_findings", json!({ "source": first_scan["source"], "status": "open" }))
            .await
            .expect_success(),
        { "total": finding_count }
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_that_cannot_reach_its_target_fails_with_the_cause() {
    let app = TestApp::new().await;
    let agent = app.admin.register_agent(json!({})).await;
    // The socket is bound but not listening, so no other server can use its port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed_url = format!("http://{}", socket.local_addr().unwrap());
    app.admin
        .put(
            "/settings",
            json!({ "scan_targets": [closed_url, "aws:ec2:"] }),
        )
        .await
        .expect_success();
    for (params, cause) in [
        (json!({ "target": closed_url }), "refused"),
        (
            json!({ "target": "aws:ec2:instance:i-1234567890abcdef0", "scan_type": "cloud_config" }),
            "role",
        ),
    ] {
        let scan = agent
            .call_tool("trigger_scan", params)
            .await
            .expect_success();
        assert_has!(scan, { "status": "failed", "counts": null });
        assert!(as_string(&scan["error"]).contains(cause), "{scan}");
    }
}

#[tokio::test]
async fn a_target_must_be_in_scope_and_allowed_by_the_egress_policy() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let trigger_scan = async |agent: &Client, target: &str| {
        agent
            .call_tool("trigger_scan", json!({ "target": target }))
            .await
    };
    trigger_scan(&agent, "https://app.example/a")
        .await
        .assert_error(
            "permission_denied",
            r#"PUT /api/v1/settings {"add_scan_targets":["https://app.example"]}"#,
        );
    for target in [
        "app.example",
        "file:///etc/passwd",
        "https://user:secret@app.example",
        "arn:aws:s3:::bucket",
    ] {
        trigger_scan(&agent, target)
            .await
            .assert_error("invalid_params", "`target`");
    }
    let site = start_site(&app).await;
    let restricted_instance = countersign::local::build_app(
        &app.store.sdk_config(),
        &app.data,
        app.clock.clone(),
        Default::default(),
        None,
    )
    .await
    .unwrap();
    trigger_scan(&agent.on_instance(&restricted_instance), &site.url)
        .await
        .assert_error("permission_denied", "--scan-network");
    assert_eq!(site.request_count.load(Relaxed), 0);

    let rejection = trigger_scan(&agent, "https://app.example/a")
        .await
        .assert_error("permission_denied", "PUT /api/v1/settings ");
    let request = as_string(&rejection.body["error"]["message"])
        .split_once("/settings ")
        .unwrap()
        .1
        .to_owned();
    let settings = app
        .admin
        .send("PUT", "/settings", request)
        .await
        .expect_success();
    assert_has!(settings, { "scan_targets": [site.url, "https://app.example"] });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_whose_worker_crashes_is_retried_once() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let site = start_site(&app).await;
    let crashed_once = enqueue_scan(&app, &agent, &site.url).await;
    crash_during_scan(&app, &crashed_once).await;
    app.advance_time_and_run_jobs(SECOND).await;
    assert_has!(get_scan(&app, &crashed_once).await, { "status": "running", "attempts": 1 });
    app.advance_time_and_run_jobs(100 * SECOND).await;
    assert_has!(get_scan(&app, &crashed_once).await, { "status": "completed", "attempts": 2 });

    let crashed_twice = enqueue_scan(&app, &agent, &site.url).await;
    for _ in 0..2 {
        crash_during_scan(&app, &crashed_twice).await;
        app.clock.advance(100 * SECOND);
    }
    app.run_due_jobs().await;
    assert_has!(get_scan(&app, &crashed_twice).await, { "status": "failed" });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_that_no_worker_leases_fails() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let site = start_site(&app).await;
    let job = enqueue_scan(&app, &agent, &site.url).await;
    app.clock.advance(6 * MINUTE);
    assert_has!(get_scan(&app, &job).await, { "status": "failed" });
    app.run_due_jobs().await;
    assert_has!(app.admin.get_json("/scans?status=running").await, { "total": 0 });
}

#[tokio::test(flavor = "multi_thread")]
async fn at_most_ten_scans_run_concurrently() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let site = start_site(&app).await;
    for _ in 0..10 {
        enqueue_scan(&app, &agent, &site.url).await;
    }
    agent
        .call_tool("trigger_scan", json!({ "target": site.url }))
        .await
        .assert_error("validation_error", "10 scans are running");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_queued_scans_of_an_agent_without_permission_send_no_request() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let site = start_site(&app).await;
    for _ in 0..10 {
        enqueue_scan(&app, &agent, &site.url).await;
    }
    app.admin
        .put(&agent.agent_path(), json!({ "capabilities": [] }))
        .await
        .expect_success();
    app.workers
        .sweep_queue(domain::scans::SCAN_QUEUE)
        .await
        .unwrap();
    assert_has!(app.admin.get_json("/scans?status=failed").await, { "total": 10 });
    assert_eq!(site.request_count.load(Relaxed), 0);
    // The failed scans no longer count against the concurrency limit.
    enqueue_scan(&app, &app.admin.register_agent(json!({})).await, &site.url).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn findings_that_a_scan_did_not_reach_stay_open() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let site = start_site(&app).await;
    enqueue_scan(&app, &agent, &site.url).await;
    app.run_due_jobs().await;
    let job = enqueue_scan(&app, &agent, &site.url).await;
    let build_report = || ScanReport {
        request_count: 1,
        observations: vec![],
        not_reached: vec!["/slow".into()],
        obstacles: vec![],
        notes: vec![],
    };
    run_with_scanner(
        &app,
        &job,
        StubScanner {
            report: Some(build_report),
            started: Arc::default(),
        },
    )
    .await;
    assert_has!(get_scan(&app, &job).await, { "status": "completed", "not_reached": ["/slow"] });
    assert_has!(app.admin.get_json("/findings?status=resolved").await, { "total": 0 });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_site_resolves_no_finding_until_it_recovers() {
    let app = TestApp::new().await;
    let site_status = Arc::new(AtomicUsize::new(200));
    let status = site_status.clone();
    let handler = move |uri: axum::http::Uri| {
        let document = r#"{"openapi": "3.0.0", "paths": {"/items": {"get": {"security": [{"key": []}]}}},
            "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}}"#;
        let (status, content_type, body) = match (status.load(Relaxed) as u16, uri.path()) {
            (200, "/") => (
                200,
                "text/html",
                "<a href='/account?password=hunter2SECRET'>account</a>",
            ),
            (200 | 500, "/openapi.json") => (200, "application/json", document),
            (200, "/items") => (200, "application/json", "[1]"),
            (302, "/login") | (204, "/") => (200, "text/html", "<p>hello"),
            (200 | 204, _) => (404, "text/plain", ""),
            (other, _) => (other, "text/plain", ""),
        };
        std::future::ready((
            axum::http::StatusCode::from_u16(status).unwrap(),
            [("content-type", content_type), ("location", "/login")],
            body,
        ))
    };
    let url = serve_on_loopback(Router::new().fallback(handler)).await;
    app.admin
        .put("/settings", json!({ "scan_targets": [url] }))
        .await
        .expect_success();
    let run_scan = async |scan_type: &str, status: usize| {
        site_status.store(status, Relaxed);
        app.admin
            .post("/scans", json!({ "target": url, "scan_type": scan_type }))
            .await
            .expect_success()
    };
    for (scan_type, rule, failure_statuses) in [
        ("dast", "credential-in-url", [500, 403, 302]),
        ("api", "api-no-credential", [500, 404, 204]),
    ] {
        run_scan(scan_type, 200).await;
        assert!(
            pluck_field(
                &json!(app.admin.list_all_pages("/findings", "findings").await),
                "rule_id"
            )
            .contains(&json!(rule))
        );
        for status in failure_statuses {
            let scan = run_scan(scan_type, status).await;
            assert!(
                scan["findings"]["resolved"] == 0
                    && scan["not_reached"]
                        .to_string()
                        .contains("unlike in earlier scans"),
                "{status}: {scan}"
            );
        }
        assert_has!(run_scan(scan_type, 200).await, { "not_reached": [] });
    }
    assert_ne!(run_scan("dast", 204).await["findings"]["resolved"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rescan_by_another_caller_of_another_page_continues_the_series() {
    let app = TestApp::new().await;
    let site = start_site(&app).await;
    let agent = app.admin.register_agent(json!({})).await;
    agent
        .call_tool("trigger_scan", json!({ "target": site.url }))
        .await
        .expect_success();
    let open_count = app.admin.get_json("/findings?status=open").await["total"]
        .as_u64()
        .unwrap();
    site.leaks_version.store(false, Relaxed);
    app.admin
        .post("/scans", json!({ "target": site.url }))
        .await
        .expect_success();
    assert_has!(app.admin.get_json("/findings?status=open").await, { "total": open_count - 1 });
    app.admin
        .post("/scans", json!({ "target": format!("{}/about", site.url) }))
        .await
        .expect_success();
    assert_has!(app.admin.get_json("/findings").await, { "total": open_count });
}

/// Has an admin redact the scan `scan_id` while it runs.
struct RedactingScanner {
    admin: Client,
    scan_id: String,
}

#[async_trait]
impl Scanner for RedactingScanner {
    async fn scan(&self, request: ScanRequest) -> Result<ScanReport, String> {
        let redaction = json!({ "record_id": self.scan_id, "reason": "a secret" });
        self.admin
            .post("/redactions", redaction)
            .await
            .expect_success();
        Err(format!("{} did not respond", request.target))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_result_of_a_scan_does_not_undo_its_redaction() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    let target = "http://127.0.0.1:1/hunter2";
    app.admin
        .put(
            "/settings",
            json!({ "scan_targets": ["http://127.0.0.1:1"] }),
        )
        .await
        .expect_success();
    let job = enqueue_scan(&app, &agent, target).await;
    let scanner = RedactingScanner {
        admin: app.admin.clone(),
        scan_id: job.id.clone(),
    };
    let instance = app
        .spawn_instance(|_, _| Fault::None)
        .await
        .with_service::<dyn Scanner>(Arc::new(scanner));
    shared::engine::jobs::run_job(&instance, &job)
        .await
        .unwrap();
    let scan = get_scan(&app, &job).await;
    assert_eq!(scan["status"], "failed");
    assert!(!scan.to_string().contains("hunter2"), "{scan}");
}
