//! `manifest.json`, whose hash the audit log seals.

use model::{classification::Classification, frameworks::ControlStatus, time::Time};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const MANIFEST_PATH: &str = "manifest.json";
pub const MANIFEST_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub v: u32,
    pub package_id: Uuid,
    pub org: String,
    pub framework: String,
    pub from: Time,
    pub to: Time,
    pub classification: Classification,
    /// The number of records above `classification`.
    pub omitted_findings: u64,
    pub omitted_evidence: u64,
    pub state: FrameworkState,
    pub files: Vec<ManifestFile>,
}

/// A framework at the end of the period.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct FrameworkState {
    pub score: Option<f64>,
    pub total_controls: usize,
    pub compliant_controls: usize,
    pub evidenced_controls: usize,
    pub controls: Vec<ControlResult>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlResult {
    pub id: String,
    pub status: ControlStatus,
    pub worth: Option<f64>,
    pub evidenced: bool,
    pub reason: String,
}

#[derive(Serialize, Deserialize)]
pub struct ManifestFile {
    pub path: String,
    pub size: u64,
    pub sha256: String,
    /// Set for an uploaded file, whose hash the log has under this id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_id: Option<Uuid>,
}
