//! The cost of each function's release binary: cold start, warm CPU time, memory, store round trips
//! and capacity units.

use std::process::Command;

use harness::{
    client::Client,
    runtime::Lambda,
    samples::{build_large_sarif, build_stream_record},
    upstream::{Dialect, MockUpstream},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    binaries::build_function_command,
    lambda::{self, build_http_event, build_mcp_event, build_message_event, build_page_event},
    measure::{compute_median, read_cpu_seconds, read_peak_megabytes},
    meter::{Meter, Usage},
    report::report,
};

const START_COUNT: usize = 31;
const ROUND_COUNT: usize = 9;
const CALLS_PER_ROUND: usize = 40;

pub struct Case {
    pub function: &'static str,
    pub call: String,
    pub event: Value,
    pub command_factory: Box<dyn Fn() -> Command>,
}

pub struct Measurements {
    pub start_seconds: f64,
    /// A cold start directly after another of the same binary, with warm CPU caches.
    pub repeated_start_seconds: f64,
    /// The part of `start_seconds` before the first poll for an event.
    pub init_seconds: f64,
    /// The part of `start_seconds` that the store spent on requests.
    pub store_seconds: f64,
    pub cpu_seconds: f64,
    pub megabytes: f64,
    usage: Usage,
}

impl Case {
    fn new(function: &'static str, call: &str, event: Value) -> Self {
        Self {
            function,
            call: call.to_owned(),
            event,
            command_factory: Box::new(move || build_function_command(function)),
        }
    }
}

/// The median of five calls, because some also write a permit batch or `usage#<agent>`, or reload
/// the settings.
pub async fn measure_median_usage(meter: &Meter, function: &mut Lambda, event: &Value) -> Usage {
    let mut usages = Vec::new();
    for _ in 0..5 {
        usages.push(meter.measure_usage(lambda::invoke(function, event)).await);
    }
    usages.sort_by(|left, right| {
        left.dollars_per_million()
            .total_cmp(&right.dollars_per_million())
    });
    usages[2]
}

/// Starts an instance. Returns it with the seconds to its first response, in init, and in the store.
async fn measure_cold_start(meter: &Meter, case: &Case) -> (Lambda, [f64; 3]) {
    let mut function = lambda::start_command((case.command_factory)(), meter).await;
    let before = meter.busy_seconds();
    let response = function.invoke(&case.event).await;
    let times = [
        function.started_at.elapsed().as_secs_f64(),
        function.init_duration().as_secs_f64(),
        meter.busy_seconds() - before,
    ];
    lambda::expect_success(response);
    (function, times)
}

/// Interleaves `cases`, so that variations in machine speed affect them equally.
pub async fn measure_cases(meter: &Meter, cases: &[Case]) -> Vec<Measurements> {
    let mut start_samples = vec![vec![]; cases.len()];
    let mut cpu_samples = vec![vec![]; cases.len()];
    let mut functions = Vec::new();
    for _ in 0..START_COUNT {
        functions.clear();
        for (case, start_samples) in cases.iter().zip(&mut start_samples) {
            let (function, [start, init, store_time]) = measure_cold_start(meter, case).await;
            drop(function);
            let (function, [repeated, ..]) = measure_cold_start(meter, case).await;
            start_samples.push([start, repeated, init, store_time]);
            functions.push(function);
        }
    }
    for _ in 0..ROUND_COUNT {
        for ((function, Case { event, .. }), cpu_samples) in
            functions.iter_mut().zip(cases).zip(&mut cpu_samples)
        {
            let before = read_cpu_seconds(function.process_id());
            for _ in 0..CALLS_PER_ROUND {
                lambda::invoke(function, event).await;
            }
            cpu_samples
                .push((read_cpu_seconds(function.process_id()) - before) / CALLS_PER_ROUND as f64);
        }
    }
    let mut measurements = Vec::new();
    for (((function, Case { event, .. }), start_samples), cpu_samples) in functions
        .iter_mut()
        .zip(cases)
        .zip(start_samples)
        .zip(cpu_samples)
    {
        let usage = measure_median_usage(meter, function, event).await;
        let [start, repeated_start, init, store_time] = [0, 1, 2, 3]
            .map(|index| compute_median(start_samples.iter().map(|start| start[index]).collect()));
        measurements.push(Measurements {
            start_seconds: start,
            repeated_start_seconds: repeated_start,
            init_seconds: init,
            store_seconds: store_time,
            cpu_seconds: compute_median(cpu_samples),
            megabytes: read_peak_megabytes(function.process_id()).unwrap(),
            usage,
        });
    }
    measurements
}

/// The most frequent tools, with typical arguments.
fn list_common_calls() -> Vec<(&'static str, Value)> {
    let finding = json!({
        "title": "Stored XSS in the comment form", "severity": "high", "cwe_id": "CWE-79", "cvss_score": 8.1,
        "description": "The comment form at /posts/{id}/comments stores markup, and the post's page shows it to every reader without escaping it.",
    });
    vec![
        ("list_frameworks", json!({})),
        ("get_compliance_score", json!({})),
        ("list_findings", json!({ "limit": 10 })),
        ("create_finding", finding),
        (
            "create_ticket",
            json!({ "title": "Escape comments", "priority": "high", "description": "Escape on output, and add a test." }),
        ),
    ]
}

/// Registers a server with a credential, a policy and an agent, and returns the event of the agent's call.
pub async fn prepare_gateway_event(admin: &Client) -> Value {
    let upstream = MockUpstream::start(Dialect::Stateless).await;
    let fields = json!({ "headers": { "Authorization": "Bearer benchmark" } });
    upstream
        .register(admin, "shop", fields)
        .await
        .expect_success();
    admin.put_amount_limit_policy().await;
    let agent = admin
        .register_agent(json!({ "capabilities": ["shop.*"] }))
        .await;
    let params = json!({ "name": "search", "arguments": { "amount": 5 } });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    build_http_event("POST", "/gateway/shop", &agent.credential, &call)
}

async fn build_case_groups(meter: &Meter) -> Vec<Vec<Case>> {
    let admin = &meter.admin;
    let token = &meter.admin.credential;
    admin
        .post(
            "/imports?source=ci&control_id=soc2:CC7.1",
            build_large_sarif(1000),
        )
        .await
        .expect_success();
    admin
        .put("/controls/soc2:CC7.1", json!({ "status": "implemented" }))
        .await
        .expect_success();
    for index in 0..100 {
        admin
            .register_agent(
                json!({ "capabilities": ["grc.list_findings", format!("team-{}", index % 10)] }),
            )
            .await;
    }
    let [agent, other] = admin.register_agents().await;
    let mut tools = list_common_calls();
    tools.extend([
        ("update_finding", json!({ "finding_id": agent.create_finding(json!({})).await, "note": "Looking." })),
        ("call_agent", json!({ "target_agent_id": other.id, "method": "analyze", "params": { "resource": "a" } })),
    ]);
    let mut cases = Vec::new();
    for (tool, params) in tools {
        let key = admin.register_agent(json!({})).await.credential;
        let build_case = |function, event| Case::new(function, tool, event);
        cases.push(vec![
            build_case("mcp-message", build_message_event(&key, tool, &params)),
            build_case("mcp", build_mcp_event(&key, tool, &params)),
        ]);
    }
    let schedule = json!({ "source": "aws.events" });
    let gateway_event = prepare_gateway_event(admin).await;
    let other_cases = [
        ("gateway", "a call, with one policy", gateway_event),
        (
            "discover",
            "10 of 100 agents",
            build_http_event(
                "POST",
                "/agents/discover",
                &agent.credential,
                &json!({ "capabilities": ["team-3"] }),
            ),
        ),
        (
            "admin",
            "50 agents",
            build_http_event("GET", "/agents", token, &json!({})),
        ),
        (
            "register",
            "",
            build_http_event(
                "POST",
                "/agents",
                token,
                &json!({ "name": "n", "agent_type": "audit", "capabilities": ["grc.list_findings"] }),
            ),
        ),
        (
            "rotate-key",
            "",
            build_http_event(
                "POST",
                &format!("{}/rotate-key", other.agent_path()),
                token,
                &json!({}),
            ),
        ),
        (
            "update",
            "",
            build_http_event(
                "PUT",
                &other.agent_path(),
                token,
                &json!({ "description": "d" }),
            ),
        ),
        (
            "import",
            "20 results, unchanged",
            build_http_event(
                "POST",
                "/imports?source=small",
                token,
                &build_large_sarif(20),
            ),
        ),
        ("console", "the overview", build_page_event("", token)),
        (
            "audit-worker",
            "a record, sealed before",
            build_stream_event(&admin.get_json("/audit?limit=1").await["records"][0]),
        ),
        ("job-worker", "an idle sweep", schedule.clone()),
        ("scan-worker", "an idle sweep", schedule),
    ];
    cases.extend(other_cases.map(|(function, call, event)| vec![Case::new(function, call, event)]));
    cases
}

fn build_stream_event(record: &Value) -> Value {
    let images = json!({ "NewImage": { "body": { "S": record.to_string() } } });
    json!({ "Records": [build_stream_record("INSERT", images)] })
}

pub async fn run() {
    let directory = TempDir::new().unwrap();
    let meter = Meter::open(directory.path()).await;
    report!(
        "| Function | Call | Start, ms | Warm CPU, µs | Memory, MB | Round trips | Read units | Write units | $ a million |"
    );
    report!("| --- | --- |{}", " ---: |".repeat(7));
    let mut ratios = Vec::new();
    for cases in build_case_groups(&meter).await {
        let measurements = measure_cases(&meter, &cases).await;
        for (
            Case { function, call, .. },
            Measurements {
                start_seconds,
                cpu_seconds,
                megabytes,
                usage,
                ..
            },
        ) in cases.iter().zip(&measurements)
        {
            let start = start_seconds * 1e3;
            let cpu = cpu_seconds * 1e6;
            let dollars = usage.dollars_per_million();
            let Usage {
                round_trips,
                read_units,
                write_units,
            } = usage;
            report!(
                "| `{function}` | {call} | {start:.1} | {cpu:.0} | {megabytes:.1} | {round_trips} | {read_units} | {write_units} | {dollars:.2} |"
            );
        }
        if let [message, mcp] = &measurements[..] {
            ratios.push(format!(
                "{} {:.2}",
                cases[0].call,
                mcp.cpu_seconds / message.cpu_seconds
            ));
        }
    }
    report!(
        "\nCPU of `mcp` over that of `mcp-message`: {}.\n",
        ratios.join(", ")
    );
    report_permit_write_costs(&meter).await;
}

/// The cost of a call that writes `rate#<agent>`: a limit of 30 is too low for permit batches. An
/// instance's first call also reads that item and writes `usage#<agent>`.
async fn report_permit_write_costs(meter: &Meter) {
    report!(
        "| Call | With a permit write: round trips | $ a million | First on an instance: round trips | $ a million |"
    );
    report!("| --- |{}", " ---: |".repeat(4));
    for (tool, params) in list_common_calls() {
        let key = meter
            .admin
            .register_agent(json!({ "rate_limit_per_minute": 30 }))
            .await
            .credential;
        let mut function = lambda::start("mcp-message", meter).await;
        let event = build_message_event(&key, tool, &params);
        let first = meter
            .measure_usage(lambda::invoke(&mut function, &event))
            .await;
        let usages = [
            measure_median_usage(meter, &mut function, &event).await,
            first,
        ];
        let cells = usages
            .map(|usage| format!("{} | {:.2}", usage.round_trips, usage.dollars_per_million()));
        report!("| {tool} | {} |", cells.join(" | "));
    }
    report!();
}
