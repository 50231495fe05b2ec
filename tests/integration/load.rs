//! Concurrent callers.

use std::collections::HashSet;

use futures::future::join_all;
use harness::{assert_has, client::Client, json::as_string, test_app::TestApp};
use serde_json::json;

use crate::invariants::SEVERITIES;

/// Creates `count_per_agent` findings as each of `agents`, concurrently. Asserts that the totals are
/// exact, and that the audit log has each finding once.
async fn create_findings_concurrently(app: &TestApp, agents: Vec<Client>, count_per_agent: usize) {
    let count = agents.len() * count_per_agent;
    let create_findings = |agent: Client| async move {
        let mut ids = Vec::new();
        for index in 0..count_per_agent {
            ids.push(
                agent
                    .create_finding(
                        json!({ "severity": SEVERITIES[index % 5], "control_id": "soc2:CC6.1" }),
                    )
                    .await,
            );
        }
        ids
    };
    let ids: HashSet<_> = join_all(
        agents
            .into_iter()
            .map(|agent| tokio::spawn(create_findings(agent))),
    )
    .await
    .into_iter()
    .flat_map(Result::unwrap)
    .collect();
    assert_eq!(ids.len(), count);
    for severity in SEVERITIES {
        assert_has!(
            app.admin.get_json(&format!("/findings?severity={severity}")).await,
            { "total": count / 5 }
        );
    }
    assert_has!(app.admin.get_json("/findings?control_id=soc2:CC6.1").await, { "total": count });
    assert_eq!(
        app.admin
            .list_all_pages("/findings", "findings")
            .await
            .len(),
        count
    );
    let log = app.load_verified_log().await;
    let logged_ids: Vec<_> = log
        .iter()
        .filter(|record| record["operation"] == "grc.create_finding")
        .map(|record| as_string(&record["subject"]))
        .collect();
    assert_eq!(
        (logged_ids.len(), HashSet::from_iter(logged_ids)),
        (count, ids)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_agents_create_two_thousand_findings_with_exact_totals() {
    let app = TestApp::new().await;
    create_findings_concurrently(&app, app.admin.register_agents::<32>().await.into(), 65).await;
}
