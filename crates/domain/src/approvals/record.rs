//! The approval record.

use model::time::HOUR;
use shared::engine::redaction::build_redacted_object;

use crate::prelude::*;

string_enum!(ApprovalStatus {
    Pending,
    Approved,
    Completed,
    Failed,
    Rejected,
    Expired,
    Cancelled,
});

/// The timeout of the worker's function.
pub const RUN_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Serialize, Deserialize)]
pub struct Approval {
    pub(super) id: Uuid,
    pub(super) requested_by: Actor,
    pub(super) tool: String,
    pub status: ApprovalStatus,
    pub decided: Option<Attribution>,
    pub(super) reason: Option<String>,
    /// When a worker started a call that has several transactions. It never starts again.
    pub(super) started_at: Option<Time>,
    /// Set for a gateway call, which the agent repeats and no worker runs: why it needs approval.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) required_because: Vec<String>,
    /// Serialized JSON.
    #[serde(skip)]
    pub(super) arguments: String,
}

impl Approval {
    /// Also cancels a call that has not run.
    pub(super) fn redact_arguments(&mut self) {
        self.arguments = Value::from(build_redacted_object()).to_string();
        if self.is_cancellable() {
            self.status = ApprovalStatus::Cancelled;
        }
    }

    pub(super) fn is_cancellable(&self) -> bool {
        matches!(
            self.status,
            ApprovalStatus::Pending | ApprovalStatus::Approved
        )
    }

    pub(super) fn is_repeated_by_agent(&self) -> bool {
        !self.required_because.is_empty()
    }

    pub(super) fn expires_at(&self) -> Time {
        match &self.decided {
            Some(decided) if self.is_repeated_by_agent() => decided.at + HOUR,
            _ => Time::from_uuid(self.id) + DAY,
        }
    }

    fn can_expire(&self) -> bool {
        self.status == ApprovalStatus::Pending
            || (self.status == ApprovalStatus::Approved && self.is_repeated_by_agent())
    }
}

impl Record for Approval {
    const KIND: &str = "approval";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| matches!(name, "requested_by" | "tool" | "status" | "decided"),
        omitted: &["started_at"],
        long_text: Some("arguments"),
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        let due = match self.status {
            _ if self.can_expire() => Some(self.expires_at()),
            ApprovalStatus::Approved => self
                .started_at
                .map(|at| at + RUN_TIMEOUT)
                .or(self.decided.as_ref().map(|decided| decided.at)),
            _ => None,
        };
        Ok(IndexSpec::listed(Classification::Public, self.status).with_due_time(due))
    }

    fn long_text_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.arguments)
    }

    fn apply_expiry(&mut self, now: Time) {
        if self.can_expire() && self.expires_at() <= now {
            self.status = ApprovalStatus::Expired;
        }
    }
}
