//! A revocation holds for requests that are in flight, and a revoked key cannot fill the audit log.

use axum::body::Body;
use harness::{json::pluck_field, samples::build_large_sarif, test_app::TestApp};
use model::time::SECOND;
use serde_json::json;
use tokio::sync::oneshot;

#[tokio::test]
async fn a_request_whose_body_stalls_does_not_outlive_its_key() {
    let app = TestApp::without_workers().await;
    let tool_call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "grc_list_findings" } });
    for (path, body) in [
        ("/mcp", tool_call),
        ("/mcp/message", json!({ "method": "grc.list_findings" })),
        ("/imports", build_large_sarif(1)),
        ("/imports/parts", json!({})),
        ("/agents/discover", json!({ "capabilities": [] })),
    ] {
        let agent = app.admin.register_agent(json!({})).await;
        let (stalled_sender, stalled) = oneshot::channel();
        let (revoked_sender, revoked) = oneshot::channel();
        let body = Body::from_stream(futures::stream::once(async move {
            stalled_sender.send(()).unwrap();
            revoked.await.map(|()| body.to_string())
        }));
        let revoke = async {
            stalled.await.unwrap();
            app.admin
                .post(&format!("{}/rotate-key", agent.agent_path()), json!({}))
                .await
                .expect_success();
            revoked_sender.send(()).unwrap();
        };
        assert_eq!(
            tokio::join!(agent.send("POST", path, body), revoke)
                .0
                .status,
            401,
            "{path}"
        );
    }
}

#[tokio::test]
async fn authentication_rejections_are_aggregated_in_the_audit_log() {
    let app = TestApp::without_workers().await;
    for change in [
        json!({ "status": "inactive" }),
        json!({ "certificate_fingerprint": "ab".repeat(32) }),
    ] {
        let agent = app.admin.register_agent(json!({})).await;
        app.admin
            .put(&agent.agent_path(), change)
            .await
            .expect_success();
        for index in 0..=100 {
            app.clock.advance(if index == 100 {
                5 * SECOND
            } else {
                Default::default()
            });
            assert_eq!(
                agent.call_tool("list_findings", json!({})).await.status,
                401
            );
        }
        let records = json!(
            app.admin
                .list_all_pages(&format!("/audit?agent_id={}", agent.id), "records")
                .await
        );
        let counts: Vec<_> = pluck_field(&records, "count")
            .iter()
            .map(|count| count.as_u64().unwrap())
            .collect();
        assert!(
            counts.len() <= 4 && counts.iter().sum::<u64>() == 101,
            "{counts:?}"
        );
    }
}
