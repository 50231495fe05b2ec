//! The scan record, and the list of running scans.

use model::scan_target::ScanType;

use crate::{
    assessments::{AssessmentStatus, ImportCounts},
    prelude::*,
};

/// Long enough for two attempts. After it, a running scan is reported as failed.
const SCAN_TIMEOUT: SignedDuration = SignedDuration::from_mins(6);
pub const SCAN_QUEUE: Queue = Queue("scans");

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Scan {
    /// Also the `assessment_id` of its findings.
    pub scan_id: Uuid,
    pub status: AssessmentStatus,
    pub target: String,
    pub scan_type: ScanType,
    pub openapi_url: Option<String>,
    /// Its findings' `source`.
    pub source: String,
    /// The number of findings by severity, once the scan has completed.
    pub counts: Option<SeverityCounts>,
    /// How the results changed the findings of earlier scans.
    pub findings: Option<ImportCounts>,
    /// What the scan could not check, or had no time to check. If this is not empty, earlier
    /// findings stay open.
    pub not_reached: Vec<String>,
    pub notes: Vec<String>,
    /// Why it failed.
    pub error: Option<String>,
    pub classification: Classification,
    pub attempts: u32,
    /// While the scan is running: when its lease expires and another worker may acquire it.
    pub leased_until: Option<Time>,
    pub triggered_by: Actor,
    pub created_at: Time,
    pub finished_at: Option<Time>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SeverityCounts {
    pub critical: usize,
    pub high: usize,
    pub medium: usize,
    pub low: usize,
    pub info: usize,
}

impl Scan {
    pub(super) fn finish(&mut self, at: Time, error: Option<String>) {
        self.status = if error.is_some() {
            AssessmentStatus::Failed
        } else {
            AssessmentStatus::Completed
        };
        self.error = error;
        self.finished_at = Some(at);
        self.leased_until = None;
    }
}

impl Record for Scan {
    const KIND: &str = "scan";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| {
            matches!(
                name,
                "status" | "scan_type" | "counts" | "findings" | "classification" | "finished_at"
            )
        },
        omitted: &[
            "scan_id",
            "triggered_by",
            "created_at",
            "leased_until",
            "attempts",
        ],
        ..AuditSpec::DEFAULT
    });
    const IS_CLASSIFIED: bool = true;

    fn id(&self) -> String {
        self.scan_id.to_string()
    }

    fn classification(&self) -> Classification {
        self.classification
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        let due = self.leased_until.map(|at| (SCAN_QUEUE, at));
        Ok(IndexSpec {
            due,
            ..IndexSpec::listed(self.classification, self.status)
        })
    }

    fn apply_expiry(&mut self, now: Time) {
        if self.status == AssessmentStatus::Running && self.created_at + SCAN_TIMEOUT <= now {
            self.finish(
                self.created_at + SCAN_TIMEOUT,
                Some("no worker finished the scan; trigger it again".to_owned()),
            );
        }
    }
}

/// The organisation's running scans.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunningScans {
    pub(super) scans: Vec<Uuid>,
}

impl Record for RunningScans {
    const KIND: &str = "running_scans";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        Self::KIND.to_owned()
    }
}

impl_passive_kind!(RunningScans);

impl RunningScans {
    pub(super) async fn load(context: &OperationContext) -> Result<Self> {
        let mut running: Self = context
            .find_unchecked(Self::KIND)
            .await?
            .unwrap_or_default();
        running
            .scans
            .retain(|&id| Time::from_uuid(id) + SCAN_TIMEOUT > context.now);
        Ok(running)
    }
}
