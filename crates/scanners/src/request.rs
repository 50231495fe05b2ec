//! The parameters of a scan.

use std::time::Duration;

use model::{egress_policy::EgressAllowlist, scan_target::ScanType};

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    pub scan_type: ScanType,
    pub allowlist: EgressAllowlist,
    /// The worker's own credentials and region, with which it assumes a role in `allowlist`.
    pub aws: Option<aws_types::SdkConfig>,
    /// Must be on the origin of `target`.
    pub openapi_url: Option<String>,
    /// For the entire scan. On expiry, a scan that has reached `target` returns a partial report.
    pub timeout: Duration,
}
