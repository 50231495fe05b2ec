//! The engines of the three scan types. They do not depend on the store.

mod api;
mod check;
mod cloud;
mod collector;
mod deadline;
mod document;
mod page;
mod prelude;
mod request;
mod secrets;
mod signatures;
mod site;
#[cfg(test)]
mod test_support;
mod web;

pub use check::Check;
pub use model::{observation::ScanReport, scan_target::ScanType};
pub use request::Request;

/// Runs one scan. The error is the cause of a failed scan, for display to the user.
pub async fn scan(request: Request) -> Result<ScanReport, String> {
    match request.scan_type {
        ScanType::Dast => web::scan(&request).await,
        ScanType::Api => api::scan(&request).await,
        ScanType::CloudConfig => cloud::scan(&request).await,
    }
}

/// The checks of the `dast` and `api` scans.
pub fn list_web_checks() -> impl Iterator<Item = &'static Check> {
    web::checks::ALL.iter().copied()
}

/// The rules of the `cloud_config` scan.
pub fn list_cloud_checks() -> impl Iterator<Item = &'static Check> {
    cloud::rules::list_rules().map(|rule| &rule.check)
}
