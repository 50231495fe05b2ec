//! Import time through the CLI and `serve`, compared with the store alone, and read cost by data size.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
    time::Instant,
};

use harness::{
    fault_injector::Fault, process::Server, samples::build_large_sarif, test_app::TestApp,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    binaries::{CLI_BINARY, get_binary_path},
    functions::measure_median_usage,
    lambda::{self, build_message_event},
    measure::{self, CommandRun, compute_median},
    meter::Meter,
    report::report,
};

const REPEAT_COUNT: usize = 3;

/// Records the write requests of an import of `count` results.
async fn record_import_writes(count: usize) -> Vec<(String, String)> {
    let app = TestApp::without_workers().await;
    let writes = Arc::<Mutex<Vec<_>>>::default();
    let recorder = writes.clone();
    let record_write = move |operation: &str, request: &Value| {
        recorder.lock().unwrap().extend(
            (operation.contains("Item") && !operation.contains("Get"))
                .then(|| (operation.to_owned(), request.to_string())),
        );
        Fault::None
    };
    app.admin
        .on_instance(&app.spawn_instance(record_write).await)
        .post("/imports?source=ci", build_large_sarif(count))
        .await
        .expect_success();
    writes.lock().unwrap().clone()
}

/// Replays `writes` on an empty store, with no reads, SDK or sealer. Returns the seconds taken.
async fn replay_writes(writes: Vec<(String, String)>) -> f64 {
    let app = TestApp::without_workers().await;
    let started_at = Instant::now();
    // `writes` may include a transaction that was cancelled and then retried.
    let mut is_retry = false;
    for (operation, request) in writes {
        let (status, body) = app.store.handle_request(&operation, request).await;
        assert!(status.is_success() || !is_retry, "{body}");
        is_retry = !status.is_success();
    }
    started_at.elapsed().as_secs_f64()
}

/// An agent imports `count` results into a new data directory, again unchanged, and from another checkout directory.
fn import_three_times(count: usize, data: &Path) -> [CommandRun; 3] {
    let server = Server::start(get_binary_path(CLI_BINARY), "serve", data);
    let key = server.run_command(&[
        "agent",
        "register",
        "ci",
        "--capabilities",
        "grc.import_findings",
    ]);
    let file = data.join("report.sarif");
    let report = build_large_sarif(count).to_string();
    [
        ("first", format!("created {count},")),
        ("first", format!("created 0, unchanged {count},")),
        ("second", "created 0,".to_owned()),
    ]
    .map(|(checkout, expected_output)| {
        fs::write(
            &file,
            report.replace(r#""uri":""#, &format!(r#""uri":"/{checkout}/"#)),
        )
        .unwrap();
        let mut command =
            server.build_command(&["import", file.to_str().unwrap(), "--source", "ci"]);
        command.env("COUNTERSIGN_TOKEN", &key);
        let run = measure::run_command(command);
        assert!(run.output.starts_with(&expected_output), "{}", run.output);
        run
    })
}

/// Reports on the agent of `import_three_times`, whose imports wrote an audit record for each change.
fn measure_agent_report(data: &Path) {
    let server = Server::start(get_binary_path(CLI_BINARY), "serve", data);
    let started_at = Instant::now();
    let report: Value =
        serde_json::from_str(&server.run_command(&["agent", "report", "ci", "--json"])).unwrap();
    report!(
        "\nThe agent's report counts {} changed records in {:.1} s; `serve` peaks at {:.0} MB.\n",
        report["changed_count"],
        started_at.elapsed().as_secs_f64(),
        measure::read_peak_megabytes(server.process.0.id()).unwrap()
    );
}

/// Creates a store with `count` findings, all linked to one implemented control.
pub async fn populate_store(count: usize, data: &Path) -> Meter {
    let server = Server::start(get_binary_path(CLI_BINARY), "serve", data);
    let file = data.join("report.sarif");
    fs::write(&file, build_large_sarif(count.min(100_000)).to_string()).unwrap();
    for report_index in 0..count.div_ceil(100_000) {
        let source = if report_index == 0 {
            "ci".to_owned()
        } else {
            format!("ci-{report_index}")
        };
        server.run_command(&[
            "import",
            file.to_str().unwrap(),
            "--source",
            &source,
            "--control",
            "soc2:CC7.1",
        ]);
    }
    drop(server);
    let meter = Meter::open(data).await;
    meter
        .admin
        .put("/controls/soc2:CC7.1", json!({ "status": "implemented" }))
        .await
        .expect_success();
    meter
}

/// The read units of a filtered page and of the score.
async fn measure_read_units(count: usize) -> [f64; 2] {
    let data = TempDir::new().unwrap();
    let meter = populate_store(count, data.path()).await;
    let key = meter.admin.register_agent(json!({})).await.credential;
    let mut function = lambda::start("mcp-message", &meter).await;
    let page = build_message_event(
        &key,
        "list_findings",
        &json!({ "severity": "high", "status": "open", "limit": 10 }),
    );
    let score = build_message_event(&key, "get_compliance_score", &json!({}));
    [
        measure_median_usage(&meter, &mut function, &page)
            .await
            .read_units,
        measure_median_usage(&meter, &mut function, &score)
            .await
            .read_units,
    ]
}

pub async fn run() {
    let writes = record_import_writes(10_000).await;
    let mut times = [vec![], vec![], vec![], vec![]];
    for _ in 0..REPEAT_COUNT {
        times[0].push(replay_writes(writes.clone()).await);
        for (run, times) in import_three_times(10_000, TempDir::new().unwrap().path())
            .iter()
            .zip(&mut times[1..])
        {
            times.push(run.seconds);
        }
    }
    let [store_seconds, first_import, second_import, moved_import] = times.map(compute_median);
    let large_data = TempDir::new().unwrap();
    let [large, _, large_moved] = import_three_times(100_000, large_data.path());
    report!("| Import | Seconds | Ratio |\n| --- | ---: | --- |");
    report!("| The store alone, on the writes of 10,000 results | {store_seconds:.2} | |");
    report!(
        "| 10,000 results | {first_import:.2} | {:.2} times the store alone |",
        first_import / store_seconds
    );
    report!(
        "| The same again, unchanged | {second_import:.2} | {:.2} of the first time |",
        second_import / first_import
    );
    report!(
        "| 100,000 results | {:.1} | {:.1} times 10,000; the command peaks at {:.0} MB |",
        large.seconds,
        large.seconds / first_import,
        large.megabytes
    );
    report!(
        "| 10,000 results, all moved | {moved_import:.2} | {:.2} of the first time |",
        moved_import / first_import
    );
    report!(
        "| 100,000 results, all moved | {:.1} | {:.1} times 10,000 |",
        large_moved.seconds,
        large_moved.seconds / moved_import
    );
    measure_agent_report(large_data.path());
}

pub async fn compare_read_units() {
    report!(
        "| Findings stored | Read units: 10 findings by severity and status | Read units: the score |\n| ---: | ---: | ---: |"
    );
    for count in [1_000, 100_000] {
        let [page, score] = measure_read_units(count).await;
        report!("| {count} | {page} | {score} |");
    }
    report!();
}
