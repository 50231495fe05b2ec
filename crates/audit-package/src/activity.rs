//! What a package takes from the log besides the replay: the period's events, and free text as of its end.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use itertools::Itertools;
use model::{text::to_plain_text, time::Time};
use serde_json::Value;
use shared::{
    Result,
    audit::{AuditRecord, load_audit_items},
    auth::{Actor, ActorKind},
    bail,
    engine::OperationContext,
    store::Change,
};

use crate::log::LogRecord;

/// The fields of an agent that determine what it may do.
#[rustfmt::skip]
pub const ACCESS_FIELDS: &[&str] = &["status", "owner", "capabilities", "approval_required", "data_classifications", "expires_at", "certificate_fingerprint"];

/// One change of one field.
pub struct Event {
    pub at: Time,
    pub actor: Actor,
    pub operation: String,
    /// An agent's id, or a control's id within the framework.
    pub subject: String,
    pub field: String,
    /// `None` for a new agent.
    pub old: Option<Value>,
    pub new: Value,
}

/// By field: its last value, and when it was set.
pub type Fields = HashMap<String, (Time, Value)>;

#[derive(Default)]
pub struct Activity {
    slug: String,
    period: Range<Time>,
    pub agents: BTreeMap<String, Fields>,
    pub agent_events: Vec<Event>,
    /// By control: its `ControlDetails`.
    pub control_details: Fields,
    pub control_events: Vec<Event>,
    /// By finding: the note with which its risk was accepted.
    pub acceptance_notes: Fields,
    /// By agent, tool and outcome.
    pub gateway_call_counts: BTreeMap<(String, String, String), u64>,
}

fn set_if_newer(fields: &mut Fields, name: &str, at: Time, value: &Value) {
    if fields.get(name).is_none_or(|(set_at, _)| *set_at <= at) {
        fields.insert(name.to_owned(), (at, value.clone()));
    }
}

fn is_agent_field(name: &str) -> bool {
    ACCESS_FIELDS.contains(&name) || ["name", "agent_type", "key_created_at"].contains(&name)
}

fn is_acceptance(change: &Change) -> bool {
    change.kind == "finding"
        && change
            .new
            .get("accepted_until")
            .is_some_and(Value::is_string)
}

impl Activity {
    pub fn new(slug: &str, period: Range<Time>) -> Self {
        Self {
            slug: slug.to_owned(),
            period,
            ..Self::default()
        }
    }

    fn is_control_change(&self, change: &Change) -> bool {
        ["controls", "control_details"].contains(&change.kind.as_str())
            && change.id.split('#').next() == Some(&self.slug)
    }

    fn is_relevant(&self, change: &Change) -> bool {
        self.is_control_change(change)
            || is_acceptance(change)
            || (change.kind == "agent" && change.new.keys().any(|name| is_agent_field(name)))
    }

    /// Reads the free text of those of `records` that it needs.
    pub async fn add_records(
        &mut self,
        context: &OperationContext,
        mut records: Vec<LogRecord>,
    ) -> Result<()> {
        records.retain(|record| record.at < self.period.end);
        for record in records
            .iter()
            .filter(|record| record.at >= self.period.start && record.intent_id.is_none())
        {
            if record
                .operation
                .split_once('.')
                .is_some_and(|(server, _)| server != "grc")
            {
                let key = (
                    record.actor.id.clone(),
                    record.operation.clone(),
                    record.outcome.clone(),
                );
                *self.gateway_call_counts.entry(key).or_default() += record.count.unwrap_or(1);
            }
        }
        records.retain(|record| record.changes.iter().any(|change| self.is_relevant(change)));
        for batch in records.chunks(100) {
            let ids = batch.iter().map(|record| record.id).collect_vec();
            let items = load_audit_items(&context.app.store, &context.caller, &ids).await?;
            if items.len() < ids.len() {
                bail!(
                    Validation,
                    "an audit record was deleted from the table, so its text cannot be read"
                );
            }
            for item in items {
                let record = AuditRecord::decode(&item)?;
                record
                    .changes
                    .iter()
                    .for_each(|change| self.add_change(&record, change));
            }
        }
        Ok(())
    }

    fn add_change(&mut self, record: &AuditRecord, change: &Change) {
        let is_in_period = self.period.contains(&record.at);
        for (name, new) in &change.new {
            let build_event = |subject: &str, field: &str| {
                is_in_period.then(|| Event {
                    at: record.at,
                    actor: record.actor.clone(),
                    operation: record.operation.clone(),
                    subject: subject.to_owned(),
                    field: field.to_owned(),
                    old: change.old.as_ref().and_then(|old| old.get(name)).cloned(),
                    new: new.clone(),
                })
            };
            if change.kind == "agent" && is_agent_field(name) {
                set_if_newer(
                    self.agents.entry(change.id.clone()).or_default(),
                    name,
                    record.at,
                    new,
                );
                self.agent_events.extend(build_event(&change.id, name));
            } else if self.is_control_change(change) {
                if change.kind == "control_details" {
                    set_if_newer(&mut self.control_details, name, record.at, new);
                }
                self.control_events.extend(build_event(name, &change.kind));
            } else if is_acceptance(change) && name == "note" {
                set_if_newer(&mut self.acceptance_notes, &change.id, record.at, new);
            }
        }
    }

    /// An agent's name at the end of the period.
    pub fn format_agent(&self, id: &str) -> String {
        let name = self.agents.get(id).and_then(|fields| fields.get("name"));
        name.map_or(id.to_owned(), |(_, name)| to_plain_text(name))
    }

    pub fn format_actor(&self, actor: &Actor) -> String {
        match actor.kind {
            ActorKind::Agent => format!("{} (agent)", self.format_agent(&actor.id)),
            _ => actor.id.clone(),
        }
    }
}
