//! Every operation through each of its transports, at two data sizes that differ tenfold.

use std::{collections::BTreeMap, env, path::Path, time::Instant};

use api::registry::REGISTRY;
use harness::{
    cases::{build_cases, call_by_mcp, call_by_message, call_by_rest},
    client::Client,
};
use model::time::{MINUTE, SECOND};
use serde_json::{Value, json};
use shared::engine::Operation;
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::{imports::populate_store, measure::compute_median, meter::Meter, report::report};

/// Even, so that each store goes first as often as the other.
const TIMED_ROUND_COUNT: usize = 32;
const METERED_ROUND_COUNT: usize = 4;
pub const TRANSPORTS: [&str; 3] = ["REST", "message", "MCP"];

/// By operation and transport: pairs of samples from the small store and the large store.
type SamplePairs = BTreeMap<(&'static str, &'static str), Vec<[f64; 2]>>;

struct Dataset {
    meter: Meter,
    /// Arguments that give an operation the same number of candidates and results in both stores.
    fixed_arguments: [(&'static str, Value); 2],
    _workers: JoinSet<()>,
    _directory: TempDir,
}

/// Creates a store with `agent_count` agents, ten per team, and 100 findings per agent.
pub async fn populate_organisation(agent_count: usize, data: &Path) -> Meter {
    let meter = populate_store(agent_count * 100, data).await;
    for index in 0..agent_count {
        meter
            .admin
            .register_agent(
                json!({ "capabilities": ["grc.list_findings", format!("team-{}", index / 10)] }),
            )
            .await;
    }
    // As in production, all but the last minutes of the audit log are sealed.
    meter.app.clock.advance(2 * MINUTE);
    meter.build_workers().reconcile_log().await.unwrap();
    meter
}

/// Calls `operation` through `transport`. Returns `false` if that transport does not offer it.
pub async fn call_operation(
    transport: &str,
    admin: &Client,
    agent: &Client,
    operation: &Operation,
    arguments: &Value,
) -> bool {
    let is_for_admins = operation.access.min_role.is_some() && operation.name != "grc.rate_call";
    let response = match transport {
        "REST" if is_for_admins => call_by_rest(admin, operation, arguments).await,
        "REST"
            if operation
                .route
                .as_ref()
                .is_some_and(|route| route.accepts_api_keys) =>
        {
            call_by_rest(agent, operation, arguments).await
        }
        "REST" => None,
        "message" => call_by_message(agent, operation, arguments).await,
        _ => call_by_mcp(agent, operation, arguments).await,
    };
    response
        .inspect(|response| {
            assert!(
                response.is_success() && response.body["result"]["isError"] != true,
                "{}: {response:?}",
                operation.name
            )
        })
        .is_some()
}

impl Dataset {
    async fn new(agent_count: usize) -> Self {
        let directory = TempDir::new().unwrap();
        let mut meter = populate_organisation(agent_count, directory.path()).await;
        let fixed_arguments = [
            ("grc.discover_agents", json!({ "capabilities": ["team-3"] })),
            ("export_audit", create_sealed_range(&meter).await),
        ];
        Self {
            _workers: meter.start_workers(),
            meter,
            fixed_arguments,
            _directory: directory,
        }
    }

    /// Returns a new agent and new arguments for each operation, because some calls succeed only once.
    async fn prepare_cases(&self, admin: &Client) -> (Client, Vec<(&'static str, Value)>) {
        let agent = admin.register_agent(json!({})).await;
        let mut cases = build_cases(admin, &agent, async {}).await;
        for (name, arguments) in &mut cases {
            if let Some((_, fixed_arguments)) = self
                .fixed_arguments
                .iter()
                .find(|(operation, _)| operation == name)
            {
                *arguments = fixed_arguments.clone();
            }
        }
        (agent, cases)
    }
}

/// Writes 500 audit records and seals them separately. Returns their time range.
async fn create_sealed_range(meter: &Meter) -> Value {
    let clock = &meter.app.clock;
    let agent = meter.admin.register_agent(json!({})).await;
    let seal_and_pause = async || {
        meter.build_workers().reconcile_log().await.unwrap();
        clock.advance(2 * SECOND);
        let now = clock.now();
        clock.advance(2 * SECOND);
        now
    };
    let from = seal_and_pause().await;
    for _ in 0..500 {
        agent
            .call_tool("list_frameworks", json!({}))
            .await
            .expect_success();
    }
    json!({ "from": from, "to": seal_and_pause().await })
}

/// Makes each call on both stores back to back, because the machine's speed drifts.
async fn run_round(
    datasets: &[Dataset; 2],
    first_index: usize,
    is_metered: bool,
    pairs: &mut SamplePairs,
) {
    let admins = datasets.each_ref().map(|Dataset { meter, .. }| {
        if is_metered {
            &meter.metered_admin
        } else {
            &meter.admin
        }
    });
    for transport in TRANSPORTS {
        let prepared = <[_; 2]>::from(tokio::join!(
            datasets[0].prepare_cases(admins[0]),
            datasets[1].prepare_cases(admins[1])
        ));
        for (case_index, &(name, _)) in prepared[0].1.iter().enumerate() {
            let take_sample = async |store_index: usize| {
                let (agent, cases) = &prepared[store_index];
                let operation = REGISTRY.find_operation(name).unwrap();
                let started_at = Instant::now();
                let mut is_offered = false;
                let call_future = async {
                    is_offered = call_operation(
                        transport,
                        admins[store_index],
                        agent,
                        operation,
                        &cases[case_index].1,
                    )
                    .await
                };
                let sample = if is_metered {
                    datasets[store_index]
                        .meter
                        .measure_usage(call_future)
                        .await
                        .dollars_per_million()
                } else {
                    call_future.await;
                    started_at.elapsed().as_secs_f64() * 1e3
                };
                is_offered.then_some(sample)
            };
            let mut pair = if is_metered {
                tokio::join!(take_sample(first_index), take_sample(1 - first_index)).into()
            } else {
                [
                    take_sample(first_index).await,
                    take_sample(1 - first_index).await,
                ]
            };
            pair.rotate_left(first_index);
            if let [Some(small), Some(large)] = pair {
                pairs
                    .entry((name, transport))
                    .or_default()
                    .push([small, large]);
            }
        }
    }
}

/// The median large-to-small ratio. The second call of a pair has warm CPU caches, so this is the
/// geometric mean over both orders.
fn compute_growth_ratio(pairs: &[[f64; 2]]) -> f64 {
    let compute_ratio =
        |&[small, large]: &[f64; 2]| if small == large { 1.0 } else { large / small };
    let compute_median_ratio = |first_index| {
        compute_median(
            pairs
                .iter()
                .skip(first_index)
                .step_by(2)
                .map(compute_ratio)
                .collect(),
        )
    };
    (compute_median_ratio(0) * compute_median_ratio(1)).sqrt()
}

pub async fn run() {
    let agent_count =
        env::var("BENCHMARK_AGENTS").map_or(1000, |agent_count| agent_count.parse().unwrap());
    report!(
        "With {agent_count} agents and {} findings, and with ten times that.\n",
        agent_count * 100
    );
    let datasets = [
        Dataset::new(agent_count).await,
        Dataset::new(10 * agent_count).await,
    ];
    let mut times = SamplePairs::new();
    let mut prices = SamplePairs::new();
    for round_index in 0..TIMED_ROUND_COUNT {
        run_round(&datasets, round_index % 2, false, &mut times).await;
    }
    for round_index in 0..METERED_ROUND_COUNT {
        run_round(&datasets, round_index % 2, true, &mut prices).await;
    }
    report!(
        "| Operation | REST, ms | Message, ms | MCP, ms | $ a million | Time, at ten times | Price, at ten times |"
    );
    report!("| --- |{}", " ---: |".repeat(6));
    for name in REGISTRY.operations().map(|operation| operation.name) {
        let compute_baseline =
            |pairs: &Vec<[f64; 2]>| compute_median(pairs.iter().map(|[small, _]| *small).collect());
        let find_max = |samples: &SamplePairs, statistic: &dyn Fn(&Vec<_>) -> f64| {
            TRANSPORTS
                .iter()
                .filter_map(|&transport| samples.get(&(name, transport)))
                .map(statistic)
                .fold(0.0, f64::max)
        };
        let time_cells = TRANSPORTS.map(|transport| {
            times
                .get(&(name, transport))
                .map_or_default(|pairs| format!("{:.2}", compute_baseline(pairs)))
        });
        let [time, price] = [&times, &prices]
            .map(|samples| find_max(samples, &|pairs| compute_growth_ratio(pairs)));
        report!(
            "| `{name}` | {} | {:.2} | {time:.2} | {price:.2} |",
            time_cells.join(" | "),
            find_max(&prices, &compute_baseline)
        );
    }
    report!();
}
