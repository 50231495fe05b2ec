//! The stored status and evidence of each control.

use super::score_projection::{ControlGroup, build_projection_spec, hash_control_id};
use crate::{prelude::*, revert::revert_fields};

/// One record holds all states of a framework, so that a bulk update fits one transaction.
#[derive(Clone, Serialize, Deserialize)]
pub struct ControlStates {
    #[serde(rename = "$framework")]
    pub slug: String,
    /// By control: accepted evidence that outlasts the evidence in the control's state. It is
    /// derived from the evidence records, so it is recomputed and never reverted.
    #[serde(
        rename = "$longest_evidence",
        default,
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub longest_evidence: BTreeMap<String, (ControlStatus, EvidenceRef)>,
    /// Whether the stored projection tells evidence that never expires from no evidence. It does not in format 1.
    #[serde(rename = "$projects_permanent_evidence", default)]
    projects_permanent_evidence: bool,
    #[serde(flatten)]
    pub states: BTreeMap<String, ControlState>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ControlState {
    pub status: ControlStatus,
    pub by_admin: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<EvidenceRef>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct EvidenceRef {
    pub id: Uuid,
    pub classification: Classification,
    pub expires_at: Option<Time>,
}

impl Record for ControlStates {
    const KIND: &str = "controls";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |_| true,
        omitted: &[
            "$framework",
            "$longest_evidence",
            "$projects_permanent_evidence",
        ],
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        self.slug.clone()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        let mut hashes = BTreeMap::<_, String>::new();
        let slug = &self.slug;
        for (id, state) in &self.states {
            let permanent_expiry = self.projects_permanent_evidence.then_some(Time::MAX);
            let expires_at = self
                .get_evidence(id)
                .and_then(|evidence_ref| evidence_ref.expires_at.or(permanent_expiry));
            *hashes.entry((state.status, expires_at)).or_default() +=
                &hash_control_id(&format!("{slug}:{id}"));
        }
        let groups: Vec<ControlGroup> = hashes
            .into_iter()
            .map(|((status, expires_at), hashes)| (status, expires_at, hashes))
            .collect();
        build_projection_spec(&format!("states#{slug}"), &groups)
    }
}

impl RecordKind for ControlStates {
    const ON_DUE: OnDue = OnDue::Never;
    const ON_UNDO: OnUndo = OnUndo::UnlessApproved(Self::UNDO);
}

impl ControlStates {
    pub async fn load(context: &OperationContext, slug: &str) -> Result<Self> {
        let stored = context.find_unchecked::<Self>(slug).await?;
        let (states, longest_evidence) =
            stored.map_or_default(|stored| (stored.states, stored.longest_evidence));
        Ok(Self {
            slug: slug.to_owned(),
            longest_evidence,
            projects_permanent_evidence: true,
            states,
        })
    }

    pub fn get_status(&self, id: &str) -> ControlStatus {
        self.states
            .get(id)
            .map_or(ControlStatus::NotImplemented, |state| state.status)
    }

    pub(super) fn set_by_admin(&mut self, id: &str, status: ControlStatus) {
        let state = ControlState {
            status,
            by_admin: true,
            evidence: None,
        };
        self.states.insert(id.to_owned(), state);
    }

    /// The accepted evidence for the control's status that is valid longest. `None` if an admin set
    /// the status.
    pub fn get_evidence(&self, id: &str) -> Option<&EvidenceRef> {
        let state = self.states.get(id)?;
        let newest = state.evidence.as_ref()?;
        let longest = self
            .longest_evidence
            .get(id)
            .filter(|(status, _)| *status == state.status);
        Some(longest.map_or(newest, |(_, evidence_ref)| evidence_ref))
    }
}

impl Undo for ControlStates {
    async fn undo_change(
        self,
        context: &OperationContext,
        request: UndoRequest<'_>,
    ) -> Result<UndoOutcome> {
        revert_fields(context, self, request, |control_id| control_id).await
    }
}
