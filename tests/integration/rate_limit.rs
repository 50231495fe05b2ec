//! An agent's rate limit across instances, and what it costs in store writes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use api::registry::REGISTRY;
use futures::future::join_all;
use harness::{
    capacity::{count_item_bytes, send_store_request},
    client::Client,
    fault_injector::Fault,
    json::{as_string, merge_json},
    test_app::TestApp,
};
use model::time::{MINUTE, SECOND};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

/// Spawns an instance that counts its writes of the rate-limit item in `write_count`.
async fn spawn_counting_instance(
    app: &TestApp,
    write_count: Arc<AtomicUsize>,
) -> shared::engine::App {
    let count_permit_writes = move |operation: &str, request: &Value| {
        let is_permit_write =
            operation == "UpdateItem" && request["Key"].to_string().contains("#rate#");
        write_count.fetch_add(usize::from(is_permit_write), Relaxed);
        Fault::None
    };
    app.spawn_instance(count_permit_writes).await
}

/// Makes `calls_per_client` calls with each of `clients`, concurrently. Returns how many succeeded.
async fn count_admitted_calls(clients: &[Client], calls_per_client: usize) -> usize {
    let make_calls = |agent: Client| async move {
        let mut admitted_count = 0;
        for _ in 0..calls_per_client {
            admitted_count += usize::from(
                agent
                    .call_tool("receive_calls", json!({}))
                    .await
                    .is_success(),
            );
        }
        admitted_count
    };
    join_all(
        clients
            .iter()
            .cloned()
            .map(|agent| tokio::spawn(make_calls(agent))),
    )
    .await
    .into_iter()
    .map(Result::unwrap)
    .sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn four_instances_admit_90_to_100_percent_of_an_agents_limit() {
    let app = TestApp::without_workers().await;
    app.clock.freeze();
    let permit_write_count = Arc::<AtomicUsize>::default();
    let instances =
        join_all((0..4).map(|_| spawn_counting_instance(&app, permit_write_count.clone()))).await;
    for limit in [1, 10, 100, 1200] {
        let agent = app
            .admin
            .register_agent(json!({ "rate_limit_per_minute": limit }))
            .await;
        let clients: Vec<_> = instances
            .iter()
            .map(|instance| agent.on_instance(instance))
            .collect();
        permit_write_count.store(0, Relaxed);
        // An instance that finished early may still hold unused permits.
        let admitted_count = count_admitted_calls(&clients, limit / 2 + 1).await
            + count_admitted_calls(&clients[..1], limit / 10).await;
        assert!(
            admitted_count <= limit && admitted_count * 10 >= limit * 9,
            "{admitted_count} of {limit}"
        );
        assert!(
            limit < 1200 || permit_write_count.load(Relaxed) < limit / 10,
            "{permit_write_count:?} permit writes"
        );

        let rejection = clients[0]
            .call_tool("receive_calls", json!({}))
            .await
            .assert_error("rate_limited", "a minute");
        let retry_after_seconds: i64 = rejection.headers["retry-after"]
            .to_str()
            .unwrap()
            .parse()
            .unwrap();
        assert!(rejection.status == 429 && (1..=63).contains(&retry_after_seconds));
        assert_eq!(
            count_admitted_calls(
                &[app
                    .admin
                    .register_agent(json!({}))
                    .await
                    .on_instance(&instances[0])],
                20
            )
            .await,
            20
        );
        app.clock.advance(retry_after_seconds as i32 * SECOND);
        assert_eq!(
            count_admitted_calls(&clients[..1], 1).await,
            1,
            "after {retry_after_seconds} s, with a limit of {limit}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn permit_batches_keep_permit_writes_rare_on_twenty_instances() {
    let app = TestApp::without_workers().await;
    app.clock.freeze();
    let permit_write_count = Arc::<AtomicUsize>::default();
    let agent = app
        .admin
        .register_agent(json!({ "rate_limit_per_minute": 1200 }))
        .await;
    let mut clients = Vec::new();
    for _ in 0..20 {
        clients.push(
            agent.on_instance(&spawn_counting_instance(&app, permit_write_count.clone()).await),
        );
    }
    for round in 0..55 {
        app.clock.advance(SECOND / 20);
        if round == 30 {
            permit_write_count.store(0, Relaxed);
        }
        assert_eq!(count_admitted_calls(&clients, 1).await, 20);
    }
    assert!(
        permit_write_count.load(Relaxed) < 25 * 20 / 4,
        "{permit_write_count:?} permit writes"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_limit_holds_across_many_idle_instances() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({ "rate_limit_per_minute": 200 }))
        .await;
    let instances = join_all((0..40).map(|_| app.spawn_instance(|_, _| Fault::None))).await;
    let clients: Vec<_> = instances
        .iter()
        .map(|instance| agent.on_instance(instance))
        .collect();
    assert_eq!(count_admitted_calls(&clients, 1).await, 40);
    app.clock.advance(45 * SECOND);
    let admitted_count = count_admitted_calls(&clients[..1], 200).await;
    assert!((140..=160).contains(&admitted_count), "{admitted_count}");
    app.clock.advance(20 * SECOND);
    assert!(count_admitted_calls(&clients, 3).await + admitted_count <= 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_minute_exceeds_the_limit_by_a_tenth_under_random_load() {
    const LIMIT: usize = 120;
    let app = TestApp::without_workers().await;
    let mut rng = StdRng::seed_from_u64(9);
    let instances = join_all((0..8).map(|_| app.spawn_instance(|_, _| Fault::None))).await;
    let agent = app
        .admin
        .register_agent(json!({ "rate_limit_per_minute": LIMIT }))
        .await;
    let clients: Vec<_> = instances
        .iter()
        .map(|instance| agent.on_instance(instance))
        .collect();
    let mut call_intervals = Vec::new();
    for _ in 0..150 {
        let index = rng.random_range(0..clients.len());
        for _ in 0..rng.random_range(1..30) {
            let before = app.clock.now();
            if count_admitted_calls(&clients[index..=index], 1).await == 1 {
                call_intervals.push((before, app.clock.now()));
            }
        }
        app.clock
            .advance(rng.random_range(0..3_i32).pow(3) * SECOND);
    }
    let count_calls_in_minute = |(start, _): &(_, _)| {
        call_intervals
            .iter()
            .filter(|&&(from, to)| from >= *start && to < *start + MINUTE)
            .count()
    };
    let max_count = call_intervals
        .iter()
        .map(count_calls_in_minute)
        .max()
        .unwrap();
    assert!(
        (LIMIT * 9 / 10..LIMIT * 11 / 10).contains(&max_count) && call_intervals.len() > 4 * LIMIT,
        "{max_count} of {}",
        call_intervals.len()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_makes_at_most_one_small_permit_write_on_a_hundred_instances() {
    let app = TestApp::without_workers().await;
    let permit_write_count = Arc::<AtomicUsize>::default();
    let agent = app
        .admin
        .register_agent(json!({ "rate_limit_per_minute": 1200 }))
        .await;
    let instances =
        join_all((0..100).map(|_| spawn_counting_instance(&app, permit_write_count.clone()))).await;
    let clients: Vec<_> = instances
        .iter()
        .map(|instance| agent.on_instance(instance))
        .collect();
    for round in 0..12 {
        permit_write_count.store(0, Relaxed);
        for instances in clients.chunks(25) {
            assert_eq!(
                count_admitted_calls(instances, 1).await,
                25,
                "in round {round}"
            );
            app.clock.advance(2 * SECOND);
        }
        assert!(
            permit_write_count.load(Relaxed) <= 100,
            "{permit_write_count:?} permit writes in round {round}"
        );
    }
    assert!(count_rate_item_attributes(&app, &agent).await < 50);
}

async fn query_store(app: &TestApp, operation: &str, request: Value) -> Value {
    let request = merge_json(
        request,
        json!({ "TableName": app.instance.store.tables.records }),
    );
    send_store_request(&app.store, operation, &request).await
}

async fn get_item(app: &TestApp, kind: &str, agent: &Client) -> Value {
    let key = json!({ "pk": { "S": format!("acme#{kind}#{}", agent.id) }, "sk": { "S": "-" } });
    query_store(app, "GetItem", json!({ "Key": key })).await["Item"].take()
}

async fn count_rate_item_attributes(app: &TestApp, agent: &Client) -> usize {
    get_item(app, "rate", agent)
        .await
        .as_object()
        .unwrap()
        .len()
}

#[tokio::test]
async fn the_rate_and_usage_items_each_fit_one_write_unit() {
    let app = TestApp::without_workers().await;
    let mut agent = app
        .admin
        .register_agent(json!({ "rate_limit_per_minute": 35 }))
        .await;
    for tool in (0..4).flat_map(|_| REGISTRY.tools()) {
        let issued = app
            .admin
            .post(&format!("{}/rotate-key", agent.agent_path()), json!({}))
            .await
            .expect_success();
        agent = agent.with_credential(&as_string(&issued["api_key"]));
        assert_ne!(
            agent.call_tool(&tool.name[4..], json!({})).await.status,
            429
        );
        app.clock.advance(2 * SECOND);
    }
    for kind in ["rate", "usage"] {
        let byte_count = count_item_bytes(&get_item(&app, kind, &agent).await);
        assert!((1..=1024).contains(&byte_count), "{kind}: {byte_count}");
    }
}

#[tokio::test]
async fn the_rate_item_stays_small_when_every_call_uses_a_new_instance() {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for _ in 0..60 {
        assert_eq!(
            count_admitted_calls(
                &[agent.on_instance(&app.spawn_instance(|_, _| Fault::None).await)],
                1
            )
            .await,
            1
        );
        app.clock.advance(5 * MINUTE);
        assert!(count_rate_item_attributes(&app, &agent).await < 10);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delayed_permit_write_does_not_expire_other_permits_early() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({ "rate_limit_per_minute": 10 }))
        .await;
    let delay_permit_write = |operation: &str, _: &_| {
        if operation == "UpdateItem" {
            Fault::Delay(Duration::from_millis(400))
        } else {
            Fault::None
        }
    };
    let slow_clients = [agent.on_instance(&app.spawn_instance(delay_permit_write).await)];
    let fast_clients = [agent.clone()];
    app.clock
        .advance(app.clock.now().truncate(3 * SECOND) + 3 * SECOND - app.clock.now());
    let burst = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        app.clock.advance(2 * SECOND);
        count_admitted_calls(&fast_clients, 9).await
    };
    assert_eq!(
        tokio::join!(count_admitted_calls(&slow_clients, 1), burst),
        (1, 9)
    );
    app.clock.advance(58 * SECOND);
    // Only the permit of the delayed call has expired.
    assert_eq!(count_admitted_calls(&fast_clients, 5).await, 1);
}

#[tokio::test]
async fn rate_limit_rejections_are_aggregated_in_the_audit_log() {
    let app = TestApp::without_workers().await;
    let agent = app
        .admin
        .register_agent(json!({ "rate_limit_per_minute": 2 }))
        .await;
    assert_eq!(
        count_admitted_calls(std::slice::from_ref(&agent), 30).await,
        2
    );
    app.admin
        .put(&agent.agent_path(), json!({ "rate_limit_per_minute": 5 }))
        .await
        .expect_success();
    assert_eq!(
        count_admitted_calls(std::slice::from_ref(&agent), 3).await,
        3
    );
    let counts: Vec<_> = app
        .load_verified_log()
        .await
        .iter()
        .filter(|record| record["outcome"] == "rate_limited")
        .map(|record| record["count"].as_u64().unwrap())
        .collect();
    assert!(
        counts.len() < 5 && counts.iter().sum::<u64>() == 28,
        "{counts:?}"
    );
}

#[tokio::test]
async fn unused_permits_do_not_count_against_a_changed_limit() {
    let app = TestApp::without_workers().await;
    for (instance_count, old_limit, calls_per_client, new_limit) in [
        (1, 1200, 3, 10),
        (1, 1200, 20, 30),
        (1, 60_000, 60, 100),
        (3, 60_000, 20, 100),
        (3, 1200, 20, 10),
        (2, 120, 30, 150),
    ] {
        let agent = app
            .admin
            .register_agent(json!({ "rate_limit_per_minute": old_limit }))
            .await;

        let clients = join_all(
            (0..instance_count)
                .map(async |_| agent.on_instance(&app.spawn_instance(|_, _| Fault::None).await)),
        )
        .await;
        let count_before = count_admitted_calls(&clients, calls_per_client).await;
        app.admin
            .put(
                &agent.agent_path(),
                json!({ "rate_limit_per_minute": new_limit }),
            )
            .await
            .expect_success();
        let mut count_after = 0;
        for _ in 0..new_limit {
            count_after += count_admitted_calls(&clients, 1).await;
        }
        assert_eq!(
            (count_before, count_after),
            (
                instance_count * calls_per_client,
                usize::saturating_sub(new_limit, count_before)
            ),
            "from {old_limit} to {new_limit}"
        );
    }
}
