//! The response type of a finding.

use model::observation::Cwe;

use super::{
    earlier_notes::{EarlierNotes, load_notes},
    note::Note,
    record::{Claim, Finding, FindingStatus, Resolution},
};
use crate::{
    ownership::Ownership,
    prelude::*,
    settings::{DueDays, get_cached_due_days},
};

string_enum!(ClaimedField {
    Status,
    Severity,
    ControlId
});

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FindingView {
    pub id: Uuid,
    pub title: String,
    /// Omitted from lists unless `include_description` is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub severity: Severity,
    pub status: FindingStatus,
    pub resolution: Option<Resolution>,
    pub cwe_id: Option<Cwe>,
    pub cvss_score: Option<f64>,

    pub control_ids: Vec<String>,
    pub control_count: usize,
    pub classification: Classification,
    pub assessment_id: Option<Uuid>,
    pub source: Option<String>,
    pub tool: Option<String>,
    pub rule_id: Option<String>,
    /// A file and line, or a URL.
    pub location: Option<String>,
    pub resource: Option<String>,
    /// The code at `location`, with secrets masked. It is returned with `description`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snippet: Option<String>,
    /// When a complete report of its source first lacked it.
    pub absent_since: Option<Time>,
    /// True while an agent's claim waits for an admin or another agent.
    pub awaiting_countersign: bool,
    pub claims: Vec<ClaimView>,
    /// The latest note.
    pub note: Option<Note>,
    /// Every note, oldest first. Only `grc.get_finding` returns them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notes: Option<Vec<Note>>,
    #[serde(flatten)]
    pub ownership: Ownership,
    pub duplicate_of: Option<Uuid>,
    /// Who resolved it, or made the claim that was countersigned.
    pub resolved_by: Option<Actor>,
    pub resolved_at: Option<Time>,
    pub countersigned_by: Option<Actor>,
    pub countersigned_at: Option<Time>,
    pub accepted_until: Option<Time>,
    pub due_at: Option<Time>,
    pub created_by: Actor,
    pub created_at: Time,
    pub updated_at: Time,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClaimView {
    pub field: ClaimedField,
    /// The claimed resolution or severity, or the controls to unlink.
    pub value: String,
    /// True if only an admin can countersign the claim.
    pub needs_admin: bool,
    #[serde(flatten)]
    pub made: Attribution,
}

impl FindingView {
    pub fn new(
        context: &OperationContext,
        finding: Finding,
        due_days: DueDays,
        include_description: bool,
    ) -> Self {
        let created_at = Time::from_uuid(finding.id);
        let (source, tool) = finding
            .origin
            .clone()
            .map_or_default(|origin| (origin.source, origin.tool));
        let decided = finding
            .status_decided
            .clone()
            .filter(|_| finding.status == FindingStatus::Resolved);
        let resolved = decided
            .as_ref()
            .map(|decided| finding.resolved.as_ref().unwrap_or(decided).clone());
        let countersigned = decided.filter(|decided| {
            resolved
                .as_ref()
                .is_some_and(|resolved| resolved.by != decided.by)
        });
        let split_attribution =
            |made: Option<Attribution>| made.map(|made| (made.by, made.at)).unzip();
        let (resolved_by, resolved_at) = split_attribution(resolved);
        let (countersigned_by, countersigned_at) = split_attribution(countersigned);
        Self {
            duplicate_of: finding.get_duplicate_of(),
            resolved_by,
            resolved_at,
            countersigned_by,
            countersigned_at,
            notes: None,
            awaiting_countersign: finding.is_awaiting_countersign(),
            claims: build_claim_views(&finding),
            id: finding.id,
            title: finding.title,
            ownership: finding.ownership,
            description: include_description.then_some(finding.description),
            severity: finding.severity,
            status: finding.status,
            resolution: finding.resolution,
            cwe_id: finding.cwe_id,
            cvss_score: finding.cvss_score,
            control_count: finding.control_ids.len(),
            control_ids: finding.control_ids,
            classification: finding.classification,
            assessment_id: finding.assessment_id,
            source,
            tool: Some(tool).filter(|tool| !tool.is_empty()),
            rule_id: finding.rule_id,
            location: finding.location,
            resource: finding.resource,
            snippet: finding.snippet.filter(|_| include_description),
            absent_since: finding.absent_since,
            note: Note::filter_visible(context, finding.note),
            accepted_until: finding.accepted_until,
            due_at: due_days
                .get_time_limit(finding.severity)
                .map(|time_limit| created_at + time_limit),
            created_by: finding.created_by,
            created_at,
            updated_at: finding.updated_at.unwrap_or(created_at),
        }
    }
}

pub fn build_claim_views(finding: &Finding) -> Vec<ClaimView> {
    let status = finding
        .status_claim
        .clone()
        .map(|Claim { value, made }| ClaimView {
            field: ClaimedField::Status,
            value: value.to_string(),
            needs_admin: finding.resolving_needs_admin(value),
            made,
        });
    let severity = finding
        .severity_claim
        .clone()
        .map(|Claim { value, made }| ClaimView {
            field: ClaimedField::Severity,
            value: value.to_string(),
            needs_admin: finding.severity_needs_admin(),
            made,
        });
    let controls = finding
        .controls_claim
        .clone()
        .map(|Claim { value, made }| ClaimView {
            field: ClaimedField::ControlId,
            value: value.join(", "),
            needs_admin: finding.unlinking_needs_admin(),
            made,
        });
    [status, severity, controls].into_iter().flatten().collect()
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct FindingId {
    /// The finding's `id`.
    pub finding_id: Uuid,
}

pub async fn get_finding(context: OperationContext, input: FindingId) -> Result<FindingView> {
    let (finding, _, due_days) = try_join!(
        context.fetch_for_response("finding_id", input.finding_id),
        context.find_unchecked::<EarlierNotes>(input.finding_id),
        get_cached_due_days(&context)
    )?;
    let notes = load_notes(&context, &finding)
        .await?
        .into_iter()
        .filter_map(|note| Note::filter_visible(&context, Some(note)));
    Ok(FindingView {
        notes: Some(notes.collect()),
        ..FindingView::new(&context, finding, due_days, true)
    })
}
