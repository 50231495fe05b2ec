//! Rebuilds records from the changes in the sealed log.
//!
//! Neither `seq` nor `at` is exactly the order of the commits, so the replay does not depend on order. A change adds
//! one to its new value and subtracts one from its old value, and the value that remains is the final one.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use domain::{
    evidence::EvidenceStatus,
    findings::{FindingStatus, Resolution},
    frameworks::{ControlState, ScoreTotals, round_to_tenths, score_control, sum_scores},
};
use itertools::Itertools;
use model::{
    classification::Classification,
    frameworks::{ControlStatus, built_in::BuiltIn},
    observation::Severity,
    time::Time,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use shared::{auth::Attribution, store::Change};
use uuid::Uuid;

use crate::{
    log::LogRecord,
    manifest::{ControlResult, FrameworkState},
};

#[rustfmt::skip]
const FINDING_FIELDS: &[&str] = &["status", "severity", "control_ids", "classification", "resolution", "accepted_until", "status_decided", "resolved"];
#[rustfmt::skip]
const EVIDENCE_FIELDS: &[&str] = &["status", "control_id", "control_ids", "classification", "proposed_status", "expires_at", "reviewed"];

#[derive(Deserialize)]
pub struct FindingState {
    pub status: FindingStatus,
    pub severity: Severity,
    pub classification: Classification,
    #[serde(default)]
    pub control_ids: Vec<String>,
    pub resolution: Option<Resolution>,
    pub accepted_until: Option<Time>,
    pub status_decided: Option<Attribution>,
    pub resolved: Option<Attribution>,
}

#[derive(Deserialize)]
pub struct EvidenceState {
    status: EvidenceStatus,
    control_id: String,
    control_ids: Option<Vec<String>>,
    pub classification: Classification,
    proposed_status: ControlStatus,
    pub expires_at: Option<Time>,
    pub reviewed: Option<Attribution>,
}

/// Evidence, with the ids of its controls within the framework.
pub struct AcceptedEvidence {
    pub id: Uuid,
    pub control_ids: Vec<String>,
    pub state: EvidenceState,
}

/// One value of a field: the number of changes to it, less the number of changes from it.
struct ValueCount {
    field: Arc<str>,
    json: Arc<str>,
    count: i32,
    set_at: Time,
}

pub struct Replay {
    slug: String,
    end: Time,
    /// By kind, then by id.
    records: HashMap<String, BTreeMap<Box<str>, Vec<ValueCount>>>,
    /// Most values occur in many records.
    interned: HashSet<Arc<str>>,
}

impl Replay {
    /// Replays the framework `slug` up to `end`, exclusive.
    pub fn new(slug: &str, end: Time) -> Self {
        Self {
            slug: slug.to_owned(),
            end,
            records: HashMap::new(),
            interned: HashSet::new(),
        }
    }

    /// `line` is a record of an export.
    pub fn apply_line(&mut self, line: &[u8]) -> serde_json::Result<()> {
        serde_json::from_slice(line).map(|record| self.apply_record(&record))
    }

    pub(crate) fn apply_record(&mut self, record: &LogRecord) {
        for change in &record.changes {
            for (field, new) in &change.new {
                if self.is_replayed(change, field, record.at) {
                    let old = change.old.as_ref().and_then(|old| old.get(field));
                    self.add_value_count(change, field, old.unwrap_or_default(), -1, Time::EPOCH);
                    self.add_value_count(change, field, new, 1, record.at);
                }
            }
        }
    }

    fn is_replayed(&self, change: &Change, field: &str, at: Time) -> bool {
        match change.kind.as_str() {
            // A package is sealed, and a file may be erased, after the period.
            "package" | "file" => true,
            _ if at >= self.end => false,
            "finding" => FINDING_FIELDS.contains(&field),
            "evidence" => EVIDENCE_FIELDS.contains(&field),
            "approval" => ["requested_by", "tool", "status", "decided"].contains(&field),
            "controls" => change.id == self.slug && !field.starts_with('$'),
            "framework" => change.id == self.slug && field == "control_count",
            _ => false,
        }
    }

    fn intern(&mut self, text: &str) -> Arc<str> {
        self.interned.get(text).cloned().unwrap_or_else(|| {
            let interned = Arc::<str>::from(text);
            self.interned.insert(interned.clone());
            interned
        })
    }

    fn add_value_count(
        &mut self,
        change: &Change,
        field: &str,
        value: &Value,
        count: i32,
        set_at: Time,
    ) {
        let json = value.to_string();
        // The record of a creation omits these.
        if ["null", "false", "[]"].contains(&json.as_str()) {
            return;
        }
        let (field, json) = (self.intern(field), self.intern(&json));
        let values = self
            .records
            .entry(change.kind.clone())
            .or_default()
            .entry(change.id.as_str().into())
            .or_default();
        match values
            .iter()
            .position(|entry| entry.field == field && entry.json == json)
        {
            Some(index) if values[index].count + count == 0 => drop(values.swap_remove(index)),
            Some(index) => {
                values[index].count += count;
                values[index].set_at = set_at.max(values[index].set_at);
            }
            None => values.push(ValueCount {
                field,
                json,
                count,
                set_at,
            }),
        }
    }

    /// The records of `kind`, oldest first.
    pub(crate) fn list_records<T: DeserializeOwned>(
        &self,
        kind: &str,
    ) -> impl Iterator<Item = serde_json::Result<(Uuid, T)>> + use<'_, T> {
        self.records
            .get(kind)
            .into_iter()
            .flatten()
            .map(|(id, values)| Ok((id.parse().unwrap_or_default(), build_record(values)?)))
    }

    pub(crate) fn find_record<T: DeserializeOwned>(
        &self,
        kind: &str,
        id: &str,
    ) -> serde_json::Result<Option<T>> {
        self.records
            .get(kind)
            .and_then(|records| records.get(id))
            .map(|values| build_record(values))
            .transpose()
    }

    /// The framework's accepted evidence that was valid at or after `start`.
    pub(crate) fn list_accepted_evidence(
        &self,
        start: Time,
    ) -> serde_json::Result<Vec<AcceptedEvidence>> {
        let mut accepted = Vec::new();
        for entry in self.list_records::<EvidenceState>("evidence") {
            let (id, state) = entry?;
            let was_accepted = state.reviewed.is_some()
                && matches!(
                    state.status,
                    EvidenceStatus::Accepted | EvidenceStatus::Expired
                );
            let control_ids = self.select_controls(
                state
                    .control_ids
                    .as_deref()
                    .unwrap_or(std::slice::from_ref(&state.control_id)),
            );
            if was_accepted
                && !control_ids.is_empty()
                && state.expires_at.is_none_or(|expires_at| expires_at > start)
            {
                accepted.push(AcceptedEvidence {
                    id,
                    control_ids,
                    state,
                });
            }
        }
        Ok(accepted)
    }

    /// The ids within the framework of those of `control_ids` that it has.
    pub(crate) fn select_controls(&self, control_ids: &[String]) -> Vec<String> {
        control_ids
            .iter()
            .filter_map(|id| id.strip_prefix(&self.slug)?.strip_prefix(':'))
            .map(str::to_owned)
            .collect()
    }

    /// Returns `None` if the framework did not exist at the end.
    pub(crate) fn count_controls(&self) -> serde_json::Result<Option<usize>> {
        let imported = self
            .find_record::<HashMap<String, usize>>("framework", &self.slug)?
            .and_then(|fields| fields.into_values().next());
        Ok(BuiltIn::find_by_slug(&self.slug)
            .map(|built_in| built_in.control_count)
            .or(imported))
    }

    /// Scores the framework by today's rules. `control_ids` are all of its controls.
    pub fn compute_state(&self, control_ids: Vec<String>) -> serde_json::Result<FrameworkState> {
        let states: HashMap<String, ControlState> = self
            .find_record("controls", &self.slug)?
            .unwrap_or_default();
        let mut serious_ids = HashSet::new();
        for entry in self.list_records::<FindingState>("finding") {
            let (_, finding) = entry?;
            if finding.severity.is_serious() && finding.status != FindingStatus::Resolved {
                serious_ids.extend(self.select_controls(&finding.control_ids));
            }
        }
        let mut latest_expiries = HashMap::<_, Time>::new();
        for AcceptedEvidence {
            control_ids, state, ..
        } in self.list_accepted_evidence(self.end)?
        {
            for id in control_ids {
                let latest = latest_expiries
                    .entry((id, state.proposed_status))
                    .or_default();
                *latest = state.expires_at.unwrap_or(Time::MAX).max(*latest);
            }
        }
        let score_by_id = |id: String| {
            let state = states.get(&id);
            let status = state.map_or(ControlStatus::NotImplemented, |state| state.status);
            let latest_expiry = latest_expiries
                .get(&(id.clone(), status))
                .copied()
                .unwrap_or_default();
            let expires_at = state
                .and_then(|state| state.evidence.as_ref())
                .map(|evidence| evidence.expires_at.unwrap_or(Time::MAX).max(latest_expiry));
            let score = score_control(status, expires_at, serious_ids.contains(&id), self.end);
            let reason = score.explain(state.is_some()).to_owned();
            (
                ControlResult {
                    id,
                    status,
                    worth: score.value,
                    evidenced: score.is_evidenced,
                    reason,
                },
                score,
            )
        };
        let (controls, scores): (Vec<_>, Vec<_>) = control_ids.into_iter().map(score_by_id).unzip();
        let ScoreTotals {
            exact,
            total_controls,
            compliant_controls,
            evidenced_controls,
        } = sum_scores(controls.len(), &scores);
        Ok(FrameworkState {
            score: exact.map(round_to_tenths),
            total_controls,
            compliant_controls,
            evidenced_controls,
            controls,
        })
    }
}

/// If the period ends between two concurrent changes, several values can remain, and the newest is used.
fn build_record<T: DeserializeOwned>(values: &[ValueCount]) -> serde_json::Result<T> {
    let remaining = values
        .iter()
        .filter(|entry| entry.count > 0)
        .sorted_by_key(|entry| entry.set_at);
    let fields =
        remaining.map(|entry| Ok((entry.field.to_string(), serde_json::from_str(&entry.json)?)));
    serde_json::from_value(fields.collect::<serde_json::Result<Map<_, _>>>()?.into())
}
