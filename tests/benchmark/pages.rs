//! Each page of the console, with 100,000 findings and 1,000 agents.

use std::time::Instant;

use axum::{Router, response::Html};
use harness::{json::as_string, network::serve_on_loopback, samples::build_large_sarif};
use model::time::MINUTE;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    imports::populate_store,
    lambda::{self, build_page_event},
    measure::compute_median,
    meter::Meter,
    report::report,
};

/// Fills every list beyond one page, each row by a different agent. Returns the names and paths of
/// the largest pages.
async fn populate_lists(meter: &Meter) -> Vec<(&'static str, String)> {
    let admin = &meter.admin;
    let long_text = "Some words about it. ".repeat(50);
    let importer = admin.register_agent(json!({})).await;
    for count in [5000, 0] {
        importer
            .post("/imports?source=nightly", build_large_sarif(count))
            .await
            .expect_success();
    }
    for index in 1..1000 {
        let agent = admin
            .register_agent(
                json!({ "description": long_text, "approval_required": ["grc.list_tickets"] }),
            )
            .await;
        if index >= 960 {
            let finding = agent
                .create_finding(json!({ "severity": "critical", "description": long_text, "control_id": "soc2:CC7.1" }))
                .await;
            agent
                .update_finding(&finding, json!({ "status": "resolved", "note": long_text }))
                .await
                .expect_success();
            for (tool, params) in [
                (
                    "create_ticket",
                    json!({ "title": "Fix it", "priority": "high", "finding_id": finding, "description": long_text }),
                ),
                (
                    "submit_evidence",
                    json!({
                        "control_id": "soc2:CC7.1",
                        "title": "Proof",
                        "proposed_status": "implemented",
                        "content": long_text,
                    }),
                ),
                (
                    "call_agent",
                    json!({ "target_agent_id": importer.id, "method": "analyze", "params": { "words": long_text } }),
                ),
                ("list_tickets", json!({})),
            ] {
                agent.call_tool(tool, params).await.expect_success();
            }
        }
    }
    let site_url =
        serve_on_loopback(Router::new().fallback(|| async { Html("<form></form>") })).await;
    admin
        .put("/settings", json!({ "scan_targets": [site_url] }))
        .await
        .expect_success();
    let rogue = admin.register_agent(json!({})).await;
    for _ in 0..500 {
        rogue
            .create_finding(json!({ "title": long_text[..200] }))
            .await;
    }
    let workers = meter.build_workers().start(None);
    importer
        .call_tool("trigger_scan", json!({ "target": site_url }))
        .await
        .expect_success();
    let recall = admin
        .post(
            &format!("{}/recall", rogue.agent_path()),
            json!({ "since": "2020-01-01" }),
        )
        .await
        .expect_success();
    drop(workers);
    // As in production, all but the last minutes of the audit log are sealed.
    meter.app.clock.advance(2 * MINUTE);
    meter.build_workers().reconcile_log().await.unwrap();
    vec![
        (
            "/recalls/{id}",
            format!("/recalls/{}", as_string(&recall["recall_id"])),
        ),
        (
            "/audit?agent_id={10,000 records}",
            format!("/audit?agent_id={}", importer.id),
        ),
        (
            "/audit?from={all of them}",
            "/audit?from=2020-01-01".to_owned(),
        ),
        ("/agents/{10,000 records}", importer.agent_path()),
    ]
}

pub async fn run() {
    let data = TempDir::new().unwrap();
    let meter = populate_store(95_000, data.path()).await;
    let largest_pages = populate_lists(&meter).await;
    let list_paths = " /inbox /agents /findings /findings?severity=high&status=open /findings?source=ci /findings?control_id=soc2:CC7.1 /tickets \
        /frameworks /frameworks/fedramp-moderate /controls/soc2:CC7.1 /evidence /scans /calls /audit /alerts /settings";
    let mut pages: Vec<_> = list_paths
        .split(' ')
        .map(|path| (format!("`/console{path}`"), path.to_owned()))
        .collect();
    for (collection, id_field) in [
        ("agents", "id"),
        ("findings", "id"),
        ("tickets", "id"),
        ("evidence", "id"),
        ("calls", "request_id"),
        ("approvals", "approval_id"),
        ("scans", "scan_id"),
    ] {
        let newest_id = as_string(
            &meter
                .admin
                .get_json(&format!("/{collection}?limit=1"))
                .await[collection][0][id_field],
        );
        pages.push((
            format!("`/console/{collection}/{{id}}`"),
            format!("/{collection}/{newest_id}"),
        ));
    }
    pages.extend(
        largest_pages
            .into_iter()
            .map(|(name, path)| (format!("`/console{name}`"), path)),
    );
    let mut function = lambda::start("console", &meter).await;
    report!("| Page | Round trips | KB | ms |\n| --- | ---: | ---: | ---: |");
    for (name, path) in pages {
        let event = build_page_event(&path, &meter.admin.credential);
        let mut times = Vec::new();
        let mut body_length = 0;
        for _ in 0..9 {
            let started_at = Instant::now();
            body_length = lambda::invoke(&mut function, &event).await;
            times.push(started_at.elapsed().as_secs_f64() * 1e3);
        }
        let round_trips = meter
            .measure_usage(lambda::invoke(&mut function, &event))
            .await
            .round_trips;
        report!(
            "| {name} | {round_trips} | {:.0} | {:.1} |",
            body_length as f64 / 1024.0,
            compute_median(times)
        );
    }
    report!();
}
