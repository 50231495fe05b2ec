//! The finding record, its state changes and its indexes.

use model::observation::Cwe;
use shared::{
    auth::Author,
    store::{CounterCell, ListAttributes},
};

use super::{
    dedup_entry::{DedupEntry, Origin},
    note::Note,
};
use crate::{frameworks::build_serious_cells, ownership::Ownership, prelude::*};

/// The counter of findings that await a second signature.
pub const WAITING_COUNTER: &str = "findings_waiting";

string_enum!(FindingStatus {
    Open,
    InProgress,
    Resolved,
    Accepted
});
string_enum!(Resolution {
    Fixed,
    FalsePositive,
    Duplicate,
    NoLongerReported,
    Recalled,
});

// The text fields that reports write.
string_enum!(ReportedText {
    Title,
    Description,
    RuleId,
    Location,
    Resource,
    Snippet
});

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub id: Uuid,
    pub(super) title: String,
    #[serde(skip)]
    pub(super) description: String,
    pub classification: Classification,
    pub(super) cwe_id: Option<Cwe>,
    pub(super) cvss_score: Option<f64>,
    pub(super) assessment_id: Option<Uuid>,
    pub(super) origin: Option<Origin>,
    pub(super) rule_id: Option<String>,
    pub(super) location: Option<String>,
    pub(super) resource: Option<String>,
    pub(super) snippet: Option<String>,
    /// When a complete report first lacked it. The next report that has it clears this.
    pub(super) absent_since: Option<Time>,
    pub(super) note: Option<Note>,
    #[serde(flatten)]
    pub(super) ownership: Ownership,
    /// The last import that reopened it, or raised it, as critical.
    pub alerted_in: Option<Uuid>,
    pub(super) created_by: Actor,
    pub(super) updated_at: Option<Time>,
    /// The text that an admin has edited or redacted, and that reports no longer replace.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) locked_fields: BTreeSet<ReportedText>,

    pub(super) status: FindingStatus,
    pub(super) resolution: Option<Resolution>,
    pub(super) accepted_until: Option<Time>,
    pub(super) status_decided: Option<Attribution>,
    pub(super) status_claim: Option<Claim<Resolution>>,
    /// Who resolved it, or claimed to. `status_decided` then has the countersignature. Absent in format 1.
    pub(super) resolved: Option<Attribution>,
    /// It applies only with the resolution `duplicate`, or a claim of it.
    pub(super) duplicate_of: Option<Uuid>,
    /// Whether an admin reopened the finding. If so, only an admin can close it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) reopened_by_admin: bool,

    pub(super) severity: Severity,
    pub(super) severity_decided: Option<Attribution>,
    pub(super) severity_claim: Option<Claim<Severity>>,

    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub control_ids: Vec<String>,
    /// Controls that a caller added to an imported finding. A report that omits them does not
    /// unlink them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) linked_by_hand: Vec<String>,
    pub(super) controls_decided: Option<Attribution>,
    /// The controls to unlink.
    pub(super) controls_claim: Option<Claim<Vec<String>>>,
}

/// A change that one agent has requested, and that awaits a second signature.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim<T> {
    pub(super) value: T,
    pub(super) made: Attribution,
}

impl<T> Claim<T> {
    pub(super) fn new(value: T, author: &Author) -> Self {
        Self {
            value,
            made: author.attribution(),
        }
    }
}

impl Finding {
    pub(super) fn new(
        id: Uuid,
        author: &Author,
        title: String,
        severity: Severity,
        classification: Classification,
    ) -> Self {
        Self {
            id,
            title,
            description: String::new(),
            classification,
            cwe_id: None,
            cvss_score: None,
            assessment_id: None,
            origin: None,
            rule_id: None,
            location: None,
            resource: None,
            snippet: None,
            absent_since: None,
            note: None,
            ownership: Ownership::default(),
            alerted_in: None,
            resolved: None,
            duplicate_of: None,
            created_by: author.caller.actor(),
            updated_at: None,
            locked_fields: BTreeSet::new(),
            status: FindingStatus::Open,
            resolution: None,
            accepted_until: None,
            status_decided: None,
            status_claim: None,
            reopened_by_admin: false,
            severity,
            severity_decided: None,
            severity_claim: None,
            control_ids: Vec::new(),
            linked_by_hand: Vec::new(),
            controls_decided: None,
            controls_claim: None,
        }
    }

    /// Returns `None` if the finding has no such text.
    fn get_text_mut(&mut self, field: ReportedText) -> Option<&mut String> {
        match field {
            ReportedText::Title => Some(&mut self.title),
            ReportedText::Description => Some(&mut self.description),
            ReportedText::RuleId => self.rule_id.as_mut(),
            ReportedText::Location => self.location.as_mut(),
            ReportedText::Resource => self.resource.as_mut(),
            ReportedText::Snippet => self.snippet.as_mut(),
        }
    }

    pub(super) fn edit_and_lock(&mut self, field: ReportedText, edit: impl FnOnce(&mut String)) {
        self.get_text_mut(field).map(edit);
        self.locked_fields.insert(field);
    }

    pub(super) fn restore_locked_text(&mut self, mut previous: Self) {
        for field in previous.locked_fields.clone() {
            let text = previous
                .get_text_mut(field)
                .map_or(REDACTED.to_owned(), std::mem::take);
            self.edit_and_lock(field, |reported| *reported = text);
        }
    }

    pub(super) fn build_dedup_projection(&self) -> Result<Option<(RelativeKey, String)>> {
        let Some(origin) = &self.origin else {
            return Ok(None);
        };
        let entry = DedupEntry {
            finding_id: self.id,
            digest: origin.digest.clone(),
            reporters: origin.reporters.clone(),
            is_absent: self.is_reopenable()
                || self.is_claimed_missing()
                || self.absent_since.is_some(),
            is_unresolved: self.status != FindingStatus::Resolved,
            classification: self.classification,
            has_decision: self.has_decision(),
            has_signature: origin.signature.is_some(),
        };
        Ok(Some((
            origin.build_entry_key(),
            serde_json::to_string(&entry)?,
        )))
    }

    /// Whether a new observation reopens the finding.
    pub(super) fn is_reopenable(&self) -> bool {
        matches!(
            self.resolution,
            Some(Resolution::Fixed | Resolution::NoLongerReported | Resolution::Recalled)
        )
    }

    pub(super) fn is_claimed_missing(&self) -> bool {
        self.status_claim
            .as_ref()
            .is_some_and(|claim| claim.value == Resolution::NoLongerReported)
    }

    pub(super) fn set_status(
        &mut self,
        author: &Author,
        status: FindingStatus,
        resolution: Option<Resolution>,
    ) {
        self.status = status;
        self.resolution = resolution;
        self.accepted_until = None;
        self.status_decided = Some(author.attribution());
        self.resolved = resolution.map(|_| author.attribution());
        self.status_claim = None;
        self.reopened_by_admin &= !(self.is_closed() && author.caller.is_admin());
        if status == FindingStatus::Resolved {
            self.severity_claim = None;
            self.controls_claim = None;
        }
    }

    pub(super) fn confirm_resolution(&mut self, author: &Author, claim: Claim<Resolution>) {
        self.set_status(author, FindingStatus::Resolved, Some(claim.value));
        self.resolved = Some(claim.made);
    }

    pub(super) fn get_duplicate_of(&self) -> Option<Uuid> {
        let resolutions = [
            self.resolution,
            self.status_claim.as_ref().map(|claim| claim.value),
        ];
        self.duplicate_of
            .filter(|_| resolutions.contains(&Some(Resolution::Duplicate)))
    }

    pub(super) fn set_severity(&mut self, author: &Author, severity: Severity) {
        self.severity = severity;
        self.severity_decided = Some(author.attribution());
        self.severity_claim = None;
        // Two agents may dismiss a finding that is not serious, but a serious one requires an
        // admin.
        if severity.is_serious()
            && self.is_dismissed()
            && !is_decided_by_admin(&self.status_decided)
        {
            self.set_status(author, FindingStatus::Open, None);
        }
    }

    /// If an agent adds controls, an admin's `controls_decided` is kept.
    pub(super) fn link_controls(&mut self, author: &Author, added_ids: Vec<String>) {
        if !added_ids.is_empty()
            && (author.caller.is_admin() || !is_decided_by_admin(&self.controls_decided))
        {
            self.controls_decided = Some(author.attribution());
        }
        self.control_ids.extend(added_ids);
    }

    pub(super) fn unlink_controls(&mut self, author: &Author, removed_ids: &[String]) {
        self.control_ids.retain(|id| !removed_ids.contains(id));
        self.linked_by_hand.retain(|id| !removed_ids.contains(id));
        self.controls_decided = Some(author.attribution());
        self.controls_claim = None;
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(
            self.status,
            FindingStatus::Resolved | FindingStatus::Accepted
        )
    }

    /// Whether someone has judged that it need not be fixed.
    pub(super) fn has_decision(&self) -> bool {
        self.status == FindingStatus::Accepted || self.is_dismissed()
    }

    pub(super) fn is_dismissed(&self) -> bool {
        matches!(
            self.resolution,
            Some(Resolution::FalsePositive | Resolution::Duplicate)
        )
    }

    pub(super) fn list_claim_attributions(&self) -> impl Iterator<Item = &Attribution> {
        [
            self.status_claim.as_ref().map(|claim| &claim.made),
            self.severity_claim.as_ref().map(|claim| &claim.made),
            self.controls_claim.as_ref().map(|claim| &claim.made),
        ]
        .into_iter()
        .flatten()
    }

    pub fn is_awaiting_countersign(&self) -> bool {
        self.list_claim_attributions().next().is_some()
    }

    /// Whether an actor other than `created_by` has made a decision or a claim on it, or reported
    /// it.
    pub(super) fn is_modified_by_others(&self) -> bool {
        let decisions = [
            &self.status_decided,
            &self.severity_decided,
            &self.controls_decided,
        ]
        .into_iter()
        .flatten();
        let reporters = self.origin.iter().flat_map(|origin| &origin.reporters);
        decisions
            .chain(self.list_claim_attributions())
            .map(|attribution| &attribution.by)
            .chain(reporters.filter(|reporter| reporter.kind != ActorKind::System))
            .any(|actor| *actor != self.created_by)
    }

    pub(super) fn is_recalled(&self) -> bool {
        self.resolution == Some(Resolution::Recalled)
    }

    pub(super) fn recall(&mut self, author: &Author) {
        self.set_status(author, FindingStatus::Resolved, Some(Resolution::Recalled));
        self.updated_at = Some(author.now);
    }

    /// Maps `field` to the group of fields that are reverted together.
    pub(super) fn get_field_group(field: &str) -> &str {
        match field {
            "status" | "resolution" | "accepted_until" | "status_decided" | "status_claim"
            | "resolved" | "duplicate_of" | "reopened_by_admin" => "status",
            "severity" | "severity_decided" | "severity_claim" => "severity",
            "control_ids" | "linked_by_hand" | "controls_decided" | "controls_claim" => "controls",
            other => other,
        }
    }
}

impl Record for Finding {
    const KIND: &str = "finding";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| {
            matches!(
                Self::get_field_group(name),
                "status"
                    | "severity"
                    | "controls"
                    | "classification"
                    | "assessment_id"
                    | "absent_since"
            )
        },
        omitted: &["created_by", "locked_fields", "alerted_in"],
        long_text: Some("description"),
        ..AuditSpec::DEFAULT
    });
    const IS_CLASSIFIED: bool = true;
    const HAS_CHANGE_FEED: bool = true;

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn classification(&self) -> Classification {
        self.classification
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        let list_attributes = ListAttributes {
            classification: self.classification,
            status: self.status.as_str(),
            rank: Some(self.severity.as_str()),
        };
        let pointers: Vec<_> = self
            .control_ids
            .iter()
            .map(|id| format_control_partition(id))
            .collect();
        let group = self
            .origin
            .as_ref()
            .and_then(|origin| origin.source.as_deref())
            .map(format_source_group);
        let counter_names = pointers
            .iter()
            .chain(&group)
            .map(String::as_str)
            .chain(self.is_awaiting_countersign().then_some(WAITING_COUNTER));
        let mut counter_cells: Vec<_> = counter_names
            .map(|name| list_attributes.build_counter_cell(name))
            .collect();
        if !self.is_closed() {
            counter_cells.push(build_open_cell(self.id, self.severity));
        }
        if self.severity.is_serious() && self.status != FindingStatus::Resolved {
            counter_cells.extend(
                self.control_ids
                    .iter()
                    .flat_map(|id| build_serious_cells(id)),
            );
        }
        Ok(IndexSpec {
            list_attributes: Some(list_attributes),
            group,
            is_waiting: self.is_awaiting_countersign(),
            due: self.accepted_until.map(|expiry| (Queue::DEFAULT, expiry)),
            expires_at: None,
            counter_cells,
            projections: self.build_dedup_projection()?.into_iter().collect(),
            pointers,
        })
    }

    fn long_text_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.description)
    }

    fn apply_expiry(&mut self, now: Time) {
        if self.accepted_until.is_some_and(|expiry| expiry <= now) {
            self.status = FindingStatus::Open;
            self.accepted_until = None;
            self.status_decided = None;
        }
    }
}

pub fn is_decided_by_admin(decision: &Option<Attribution>) -> bool {
    decision.as_ref().is_some_and(Attribution::is_by_admin)
}

pub fn format_control_partition(control_id: &str) -> String {
    format!("findings_on#{control_id}")
}

pub fn format_source_group(source: &str) -> String {
    format!("findings_from#{}", &sha256_hex(source)[..32])
}

/// Writes go mostly to the current day's counter, and DynamoDB does not split a partition whose hot
/// key keeps moving.
pub const DAY_PARTITION_COUNT: u128 = 4;

pub fn format_day_partition(shard: u128) -> String {
    format!("open_by_day#{}", shard % DAY_PARTITION_COUNT)
}

/// Counts open findings by the day of their creation.
fn build_open_cell(id: Uuid, severity: Severity) -> CounterCell {
    CounterCell {
        partition: format_day_partition(id.as_u128()),
        sort_prefix: Time::from_uuid(id).format_date(),
        shard_count: 4,
        attribute: severity.to_string(),
    }
}
