//! Scans each target, with loopback allowed, and prints each report as a line of JSON.

use std::time::Duration;

use model::egress_policy::EgressPolicy;
use scanners::{Request, ScanType};
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), String> {
    let mut arguments = std::env::args().skip(1);
    let scan_type = match arguments.next().as_deref() {
        Some("dast") => ScanType::Dast,
        Some("api") => ScanType::Api,
        Some("cloud_config") => ScanType::CloudConfig,
        _ => return Err("usage: scan dast|api|cloud_config TARGET...".to_owned()),
    };
    let allowlist = EgressPolicy::parse("*=127.0.0.0/8", "")?.get_allowlist("");
    for target in arguments {
        let request = Request {
            target,
            scan_type,
            allowlist: allowlist.clone(),
            aws: None,
            openapi_url: None,
            timeout: Duration::from_secs(45),
        };
        let line = match tokio::spawn(scanners::scan(request))
            .await
            .map_err(|error| error.to_string())?
        {
            Ok(report) => json!({
                "observations": report.observations,
                "not_reached": report.not_reached,
                "notes": report.notes,
                "requests": report.request_count,
            }),
            Err(cause) => json!({ "failed": cause }),
        };
        println!("{line}");
    }
    Ok(())
}
