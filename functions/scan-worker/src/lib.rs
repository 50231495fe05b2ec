//! Connects scan jobs to the scanners.

use std::time::Duration;

use async_trait::async_trait;
use aws_types::SdkConfig;
use domain::scans::{ScanRequest, Scanner};
use scanners::ScanReport;

/// Leaves time to store the findings within a scan's 60 s.
const SCAN_TIMEOUT: Duration = Duration::from_secs(45);

pub struct BuiltInScanner {
    /// The worker's own credentials, with which it assumes a role that the operator has allowed.
    pub aws: Option<SdkConfig>,
}

#[async_trait]
impl Scanner for BuiltInScanner {
    async fn scan(&self, request: ScanRequest) -> Result<ScanReport, String> {
        let ScanRequest {
            allowlist,
            target,
            scan_type,
            openapi_url,
        } = request;
        let request = scanners::Request {
            target,
            scan_type,
            allowlist,
            aws: self.aws.clone(),
            openapi_url,
            timeout: SCAN_TIMEOUT,
        };
        scanners::scan(request).await
    }
}
