//! Verification of a long audit log, and sealing under load.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
    time::{Duration, Instant},
};

use harness::{
    json::as_string,
    network::build_http_client,
    paths::get_repository_root,
    process::{Server, build_command},
    samples::build_large_sarif,
    test_app::TestApp,
};
use model::text::sha256_hex;
use serde_json::{Value, json};
use shared::audit::sealing::Signer;
use tempfile::TempDir;

use crate::{
    binaries::{CLI_BINARY, get_binary_path},
    measure::{self, compute_median},
    report::report,
};

const RECORD_COUNT: usize = 1_000_000;
const LOAD_DURATION: Duration = Duration::from_secs(15);

/// Writes an export of `RECORD_COUNT` records to `path`, by repeating those of a real log. Returns
/// the public key.
async fn write_long_export(path: &Path) -> String {
    let app = TestApp::without_workers().await;
    let agent = app.admin.register_agent(json!({})).await;
    for _ in 0..100 {
        agent.create_finding(json!({})).await;
        agent
            .call_tool("list_findings", json!({}))
            .await
            .expect_success();
    }
    let export = app.export_audit_log().await;
    let fields: Vec<_> = export
        .lines()
        .filter_map(|line| {
            line.strip_prefix("{\"seq\":")?
                .split_once(',')?
                .1
                .rsplit_once(",\"hash\"")
        })
        .collect();
    let mut file = BufWriter::new(File::create(path).unwrap());
    let mut hash = "0".repeat(64);
    for (seq, (fields, _)) in (1..=RECORD_COUNT).zip(fields.iter().cycle()) {
        let hashed = format!("{{\"seq\":{seq},{fields}");
        hash = sha256_hex(format!("{hash}{hashed}"));
        writeln!(file, "{hashed},\"hash\":\"{hash}\"}}").unwrap();
    }
    let signed = format!(
        r#"{{"checkpoint":{RECORD_COUNT},"v":1,"org":"acme","at":"{}","hash":"{hash}""#,
        app.clock.now()
    );
    writeln!(
        file,
        "{signed},\"signature\":\"{}\"}}",
        hex::encode(app.load_log_key().await.sign(signed.as_bytes()))
    )
    .unwrap();
    app.get_public_keys().await
}

async fn measure_verification() {
    let directory = TempDir::new().unwrap();
    let export = directory.path().join("export.jsonl");
    let key = directory.path().join("key");
    fs::write(&key, write_long_export(&export).await).unwrap();
    let mut cli_seconds = Vec::new();
    let mut python_seconds = Vec::new();
    let mut megabytes = 0.0_f64;
    for _ in 0..3 {
        let mut verify = build_command(get_binary_path(CLI_BINARY));
        verify
            .args(["audit", "verify"])
            .arg(&export)
            .arg("--key")
            .arg(&key);
        let run = measure::run_command(verify);
        cli_seconds.push(run.seconds);
        megabytes = megabytes.max(run.megabytes);
        let mut example = build_command("python3");
        example
            .arg(get_repository_root().join("examples/verify_audit.py"))
            .arg(&export)
            .arg(&key);
        python_seconds.push(measure::run_command(example).seconds);
    }
    let cli_seconds = compute_median(cli_seconds);
    let python_seconds = compute_median(python_seconds);
    let export_megabytes = fs::metadata(export).unwrap().len() >> 20;
    report!(
        "`audit verify`, 1,000,000 records ({export_megabytes} MB): {cli_seconds:.2} s in {megabytes:.0} MB; the Python example takes {:.1} times as long.",
        python_seconds / cli_seconds
    );
}

struct ApiClient {
    http: reqwest::Client,
    server: Server,
}

impl ApiClient {
    async fn get(&self, path: &str) -> Value {
        self.http
            .get(format!("{}/api/v1{path}", self.server.url))
            .bearer_auth(&self.server.token)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap()
    }

    async fn post(&self, path: &str, credential: &str, body: &Value) -> Value {
        let response = self
            .http
            .post(format!("{}/api/v1{path}", self.server.url))
            .bearer_auth(credential)
            .json(body)
            .send()
            .await
            .unwrap();
        response.error_for_status().unwrap().json().await.unwrap()
    }

    /// Awaits `load`, which returns its record count, and reports how long the sealer lags behind it.
    async fn measure_sealing_lag(&self, name: &str, load: impl Future<Output = u64>) {
        let get_sealed_count =
            async || self.get("/audit/checkpoint").await["seq"].as_u64().unwrap();
        tokio::time::sleep(Duration::from_millis(500)).await;
        let initial_count = get_sealed_count().await;
        let started_at = Instant::now();
        let record_count = load.await;
        let rate = record_count as f64 / started_at.elapsed().as_secs_f64();
        let ended_at = Instant::now();
        while get_sealed_count().await < initial_count + record_count {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        report!(
            "Sealing, {name}: {record_count} records at {rate:.0} a second, all sealed {:.2} s after the last.",
            ended_at.elapsed().as_secs_f64()
        );
    }
}

async fn measure_sealing() {
    let data = TempDir::new().unwrap();
    let api = &ApiClient {
        http: build_http_client(),
        server: Server::start(get_binary_path(CLI_BINARY), "serve", data.path()),
    };
    let mut keys = Vec::new();
    for _ in 0..32 {
        let agent =
            json!({ "name": "load", "agent_type": "audit", "rate_limit_per_minute": 60_000 });
        keys.push(as_string(
            &api.post("/agents", &api.server.token, &agent).await["api_key"],
        ));
    }
    let make_calls = async |key: &String| {
        let started_at = Instant::now();
        let mut call_count = 0;
        while started_at.elapsed() < LOAD_DURATION {
            api.post(
                "/mcp/message",
                key,
                &json!({ "method": "grc.receive_calls" }),
            )
            .await;
            call_count += 1;
        }
        call_count
    };
    api.measure_sealing_lag("32 agents calling", async {
        futures::future::join_all(keys.iter().map(make_calls))
            .await
            .iter()
            .sum()
    })
    .await;
    let report = build_large_sarif(10_000);
    let import = async {
        let mut created = 0;
        for source in 0..4 {
            created += api
                .post(
                    &format!("/imports?source={source}"),
                    &api.server.token,
                    &report,
                )
                .await["created"]
                .as_u64()
                .unwrap();
        }
        created
    };
    api.measure_sealing_lag("imports", import).await;
}

pub async fn run() {
    measure_verification().await;
    measure_sealing().await;
}
