//! The evidence record.

use crate::{files::FileInfo, findings::Note, frameworks::EvidenceRef, prelude::*};

string_enum!(EvidenceStatus {
    Pending,
    Accepted,
    Rejected,
    Expired,
    Withdrawn,
});

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub id: Uuid,
    /// The first of `control_ids`.
    pub control_id: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub control_ids: Vec<String>,
    pub title: String,
    pub proposed_status: ControlStatus,
    pub content: String,
    pub url: Option<String>,
    #[serde(default)]
    pub files: Vec<FileInfo>,
    pub collected_at: Option<Time>,
    pub expires_at: Option<Time>,
    /// When the alert about its expiry was raised.
    pub expiry_alerted_at: Option<Time>,
    pub status: EvidenceStatus,
    pub classification: Classification,
    pub submitted_by: Actor,
    /// The submitting agent's owner, and the user who acted through it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on_behalf_of: Vec<String>,
    pub created_at: Time,
    pub reviewed: Option<Attribution>,
    /// The reviewer's reason.
    pub reason: Option<Note>,
}

/// An alert is raised this long before accepted evidence expires.
const EXPIRY_NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);

impl Evidence {
    /// Format 1 has only `control_id`.
    pub fn list_control_ids(&self) -> &[String] {
        if self.control_ids.is_empty() {
            std::slice::from_ref(&self.control_id)
        } else {
            &self.control_ids
        }
    }

    pub(super) fn get_alert_time(&self) -> Option<Time> {
        let is_awaited =
            self.status == EvidenceStatus::Accepted && self.expiry_alerted_at.is_none();
        self.expires_at
            .filter(|_| is_awaited)
            .map(|expires_at| expires_at - EXPIRY_NOTICE)
    }

    /// `expires_at`, if the evidence is in a status that can expire.
    pub(super) fn get_pending_expiry(&self) -> Option<Time> {
        self.expires_at.filter(|_| {
            matches!(
                self.status,
                EvidenceStatus::Pending | EvidenceStatus::Accepted
            )
        })
    }

    pub(super) fn to_reference(&self) -> EvidenceRef {
        EvidenceRef {
            id: self.id,
            classification: self.classification,
            expires_at: self.expires_at,
        }
    }

    pub(super) fn is_reviewed(&self) -> bool {
        self.reviewed.is_some()
    }

    /// Restores `Accepted` if the evidence expired after its review, so that an undo does not treat
    /// the expiry as another caller's change.
    pub(super) fn without_expiry(self) -> Self {
        let was_accepted = self.status == EvidenceStatus::Expired && self.is_reviewed();
        Self {
            status: if was_accepted {
                EvidenceStatus::Accepted
            } else {
                self.status
            },
            ..self
        }
    }
}

impl Record for Evidence {
    const KIND: &str = "evidence";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| {
            matches!(
                name,
                "control_id"
                    | "control_ids"
                    | "collected_at"
                    | "proposed_status"
                    | "expires_at"
                    | "status"
                    | "classification"
                    | "reviewed"
            )
        },
        omitted: &["submitted_by", "created_at", "expiry_alerted_at"],
        long_text: Some("content"),
        ..AuditSpec::DEFAULT
    });
    const IS_CLASSIFIED: bool = true;

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn classification(&self) -> Classification {
        self.classification
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec {
            group: Some(format_evidence_group(&self.control_id)),
            pointers: self
                .control_ids
                .iter()
                .skip(1)
                .map(|id| format_evidence_group(id))
                .collect(),
            ..IndexSpec::listed(self.classification, self.status)
                .with_due_time(self.get_alert_time().or(self.get_pending_expiry()))
        })
    }

    fn long_text_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.content)
    }

    fn apply_expiry(&mut self, now: Time) {
        if self.get_pending_expiry().is_some_and(|at| at <= now) {
            self.status = EvidenceStatus::Expired;
        }
    }
}

/// All evidence for a control, without its content. The index of each one's first control may lag.
pub async fn load_control_evidence(
    context: &OperationContext,
    control_id: &str,
) -> Result<Vec<Evidence>> {
    let group = format_evidence_group(control_id);
    let (mut evidence, other_ids) = try_join!(
        context.query_records::<Evidence>(context.build_group_query(&group)),
        context.query_sort_keys(context.build_query(&group))
    )?;
    for ids in other_ids.chunks(50) {
        let batch = context.batch_get_untracked::<Evidence>(ids).await?;
        evidence.extend(batch.into_iter().map(|evidence| Evidence {
            content: String::new(),
            ..evidence
        }));
    }
    Ok(evidence)
}

/// Names the group of the evidence whose first control is `control_id`, and the pointers to its other evidence.
fn format_evidence_group(control_id: &str) -> String {
    format!("evidence#{control_id}")
}
