//! The largest inputs and responses through each transport, and the CLI commands, with 100,000
//! findings and 1,000 agents.

use std::{fs::File, time::Instant};

use api::registry::REGISTRY;
use harness::process::Server;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    binaries::{CLI_BINARY, get_binary_path},
    growth::{TRANSPORTS, call_operation, populate_organisation},
    measure::{self, compute_median},
    meter::Meter,
    report::report,
};

async fn measure_large_calls(meter: &Meter) {
    let admin = &meter.admin;
    let [agent, other] = meter.admin.register_agents().await;
    let build_text = |kilobytes: usize| "Zażółć \"it\",\n".repeat(kilobytes * 1024 / 20);
    let rows: Vec<_> = (0..5000)
        .map(|row| json!({ "row": row, "host": format!("host-{row}"), "load": 0.25 }))
        .collect();
    let cases = [
        (
            "A finding with 55 KB of text",
            "grc.create_finding",
            json!({ "title": "t", "severity": "low", "description": build_text(64) }),
        ),
        (
            "Evidence of 220 KB",
            "grc.submit_evidence",
            json!({ "control_id": "soc2:CC6.1", "title": "t", "proposed_status": "partial", "content": build_text(256) }),
        ),
        (
            "A call with 5,000 rows",
            "grc.call_agent",
            json!({ "target_agent_id": other.id, "method": "m", "params": { "rows": rows } }),
        ),
        ("200 findings", "grc.list_findings", json!({ "limit": 200 })),
        (
            "A full page of long findings",
            "grc.list_findings",
            json!({ "limit": 200, "include_description": true }),
        ),
        (
            "50 findings at offset 10,000",
            "grc.list_findings",
            json!({ "offset": 10_000 }),
        ),
        (
            "50 of a control's findings, by severity",
            "grc.list_findings",
            json!({ "control_id": "soc2:CC7.1", "severity": "high" }),
        ),
        (
            "A source's findings in progress: none",
            "grc.list_findings",
            json!({ "source": "ci", "status": "in_progress" }),
        ),
        (
            "A control's findings in progress: none",
            "grc.list_findings",
            json!({ "control_id": "soc2:CC7.1", "status": "in_progress" }),
        ),
        (
            "200 controls",
            "grc.list_controls",
            json!({ "framework_id": "fedramp-moderate", "limit": 200 }),
        ),
        (
            "The best 50 of 1,000 agents",
            "grc.discover_agents",
            json!({ "capabilities": ["grc.list_findings"] }),
        ),
    ];
    report!("| Call | REST, ms | Message, ms | MCP, ms |\n| --- | ---: | ---: | ---: |");
    for (description, name, arguments) in cases {
        let mut cells = Vec::new();
        for transport in TRANSPORTS {
            let mut times = Vec::new();
            for _ in 0..5 {
                let started_at = Instant::now();
                assert!(
                    call_operation(
                        transport,
                        admin,
                        &agent,
                        REGISTRY.find_operation(name).unwrap(),
                        &arguments
                    )
                    .await
                );
                times.push(started_at.elapsed().as_secs_f64() * 1e3);
            }
            cells.push(format!("{:.1}", compute_median(times)));
        }
        report!("| {description} | {} |", cells.join(" | "));
    }
}

pub async fn run() {
    let directory = TempDir::new().unwrap();
    let data = directory.path().join(".countersign");
    measure_large_calls(&populate_organisation(1000, &data).await).await;
    let server = Server::start(get_binary_path(CLI_BINARY), "serve", &data);
    report!("\n| Command | Seconds | Memory, MB |\n| --- | ---: | ---: |");
    for arguments in [
        "token",
        "agent list",
        "export controls --framework soc2",
        "export findings",
        "audit export",
        "doctor",
        "backup file",
        "restore file --data other",
    ] {
        let mut command = server.build_command(&arguments.split(' ').collect::<Vec<_>>());
        command.current_dir(&directory);
        let run = measure::run_command_with_stdout(
            command,
            File::create(directory.path().join("output"))
                .unwrap()
                .into(),
        );
        report!(
            "| `{arguments}` | {:.2} | {:.0} |",
            run.seconds,
            run.megabytes
        );
    }
    report!();
}
