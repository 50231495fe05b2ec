use std::collections::HashSet;

use futures::future::join_all;
use harness::{
    assert_has,
    client::{Client, TestResponse},
    json::{as_string, merge_json, pluck_field},
    test_app::TestApp,
};
use model::time::{DAY, MINUTE};
use serde_json::{Value, json};

async fn send_call(caller: &Client, target: &Client, fields: Value) -> TestResponse {
    caller
        .call_tool(
            "call_agent",
            merge_json(
                json!({ "target_agent_id": target.id, "method": "analyze" }),
                fields,
            ),
        )
        .await
}

async fn receive_calls(agent: &Client) -> Value {
    agent
        .call_tool("receive_calls", json!({}))
        .await
        .expect_success()["calls"]
        .take()
}

#[tokio::test]
async fn a_call_moves_through_its_states_in_order() {
    let app = TestApp::without_workers().await;
    let [caller, outsider] = app.admin.register_agents().await;
    let target = app
        .admin
        .register_agent(json!({ "capabilities": [] }))
        .await;
    let params = json!({ "text": "p".repeat(262_000) });
    let result = json!({ "text": "r".repeat(262_000) });
    let sent_call = send_call(&caller, &target, json!({ "params": params }))
        .await
        .expect_success();
    let id = json!({ "request_id": sent_call["request_id"] });
    let completion = merge_json(id.clone(), json!({ "result": result }));
    target
        .call_tool("complete_call", completion.clone())
        .await
        .assert_error("validation_error", "receive it first");
    caller
        .call_tool(
            "rate_call",
            merge_json(id.clone(), json!({ "useful": false })),
        )
        .await
        .assert_error("validation_error", "only a call with a result or an error");
    assert_eq!(receive_calls(&outsider).await, json!([]));
    assert_has!(
        receive_calls(&target).await[0],
        {
            "status": "claimed",
            "method": "analyze",
            "params": params,
            "caller_agent_id": caller.id,
            "caller_trust_score": 0.7,
        }
    );
    assert_eq!(receive_calls(&target).await, json!([]));
    caller
        .call_tool("complete_call", completion.clone())
        .await
        .assert_error("validation_error", "`request_id`");
    target
        .call_tool("complete_call", id.clone())
        .await
        .assert_error("invalid_params", "`result` or `error`");
    target
        .call_tool("complete_call", completion.clone())
        .await
        .expect_success();
    target
        .call_tool("complete_call", completion)
        .await
        .assert_error("validation_error", "completed");
    assert_has!(
        caller.call_tool("get_call", id.clone()).await.expect_success(),
        { "status": "completed", "result": result }
    );
    outsider
        .call_tool("get_call", id.clone())
        .await
        .assert_error("validation_error", "`request_id`");
    caller
        .call_tool(
            "rate_call",
            merge_json(id.clone(), json!({ "useful": true })),
        )
        .await
        .expect_success();
    caller
        .call_tool("rate_call", merge_json(id, json!({ "useful": true })))
        .await
        .assert_error("validation_error", "rated already");
    assert_has!(app.admin.get_json(&target.agent_path()).await, { "trust_score": 0.704 });

    let record = app
        .load_verified_log()
        .await
        .into_iter()
        .find(|record| record["id"] == sent_call["interaction_id"])
        .unwrap();
    assert_has!(record, { "operation": "grc.call_agent", "subject": sent_call["request_id"] });
}

#[tokio::test]
async fn a_call_to_an_ineligible_target_is_rejected() {
    let app = TestApp::without_workers().await;
    let [caller, target, inactive] = app.admin.register_agents().await;
    app.admin
        .send("DELETE", &inactive.agent_path(), "")
        .await
        .expect_success();
    send_call(&caller, &inactive, json!({}))
        .await
        .assert_error("validation_error", "inactive");
    send_call(
        &caller,
        &app.sign_in_user("globex", "admin")
            .await
            .register_agent(json!({}))
            .await,
        json!({}),
    )
    .await
    .assert_error("validation_error", "`target_agent_id`");
    send_call(&caller, &target, json!({ "min_trust_score": 0.71 }))
        .await
        .assert_error("validation_error", "`min_trust_score`");
    assert_has!(
        send_call(&caller, &target, json!({ "min_trust_score": 0.7 })).await.expect_success(),
        { "status": "queued" }
    );
}

#[tokio::test]
async fn a_call_chain_is_limited_to_depth_five() {
    let app = TestApp::without_workers().await;
    let agents = app.admin.register_agents::<2>().await;
    let mut parent = Value::Null;
    for depth in 1..=5 {
        let sent_call = send_call(
            &agents[depth % 2],
            &agents[1 - depth % 2],
            json!({ "parent_request_id": parent }),
        )
        .await
        .expect_success();
        assert_has!(sent_call, { "depth": depth });
        parent = sent_call["request_id"].clone();
    }
    send_call(
        &agents[0],
        &agents[1],
        json!({ "parent_request_id": parent }),
    )
    .await
    .assert_error("validation_error", "depth 5");
}

#[tokio::test]
async fn an_unanswered_call_fails_after_four_leases_or_expires_after_a_day() {
    let app = TestApp::without_workers().await;
    let [caller, target] = app.admin.register_agents().await;
    let get_status = async |sent_call: &Value| {
        caller
            .call_tool("get_call", json!({ "request_id": sent_call["request_id"] }))
            .await
            .expect_success()["status"]
            .take()
    };
    let sent_call = send_call(&caller, &target, json!({}))
        .await
        .expect_success();
    for attempt in 1..=4 {
        assert_eq!(get_status(&sent_call).await, "queued");
        assert_eq!(
            pluck_field(&receive_calls(&target).await, "attempts"),
            [attempt]
        );
        app.clock.advance(5 * MINUTE);
    }
    assert_eq!(
        (get_status(&sent_call).await, receive_calls(&target).await),
        (json!("failed"), json!([]))
    );

    let unreceived_call = send_call(&caller, &target, json!({}))
        .await
        .expect_success();
    app.clock.advance(DAY);
    assert_eq!(
        (
            get_status(&unreceived_call).await,
            receive_calls(&target).await
        ),
        (json!("expired"), json!([]))
    );
    app.run_due_jobs().await;
    for (status, total) in [("queued", 0), ("claimed", 0), ("failed", 1), ("expired", 1)] {
        assert_has!(
            app.admin.get_json(&format!("/calls?status={status}")).await,
            { "total": total }
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_receivers_never_lease_the_same_call() {
    let app = TestApp::without_workers().await;
    let [caller, target] = app.admin.register_agents().await;
    for _ in 0..60 {
        send_call(&caller, &target, json!({}))
            .await
            .expect_success();
    }
    let drain_inbox = async |_| {
        let mut leased_ids = Vec::new();
        loop {
            match pluck_field(
                &target
                    .call_tool("receive_calls", json!({ "limit": 2 }))
                    .await
                    .expect_success()["calls"],
                "request_id",
            ) {
                ids if ids.is_empty() => return leased_ids,
                ids => leased_ids.extend(ids.iter().map(as_string)),
            }
        }
    };
    let leased_ids = join_all((0..10).map(drain_inbox)).await.concat();
    assert_eq!(
        (leased_ids.len(), HashSet::<_>::from_iter(&leased_ids).len()),
        (60, 60)
    );
}
