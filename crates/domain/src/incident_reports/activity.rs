//! Sums one agent's audit records. Memory follows the number of distinct records, not of calls.

use indexmap::{IndexMap, IndexSet};

use crate::{
    agents::Agent,
    audit_log::{AuditFilter, AuditSearch},
    external_calls::{ExternalCalls, load_external_calls},
    prelude::*,
};

/// How many records are named in each list. All are counted.
pub const MAX_LISTED_COUNT: usize = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AgentActivityReport {
    pub agent_id: Uuid,
    pub agent_name: String,
    pub call_count: u64,
    /// Set if the period had too many calls. Report on the rest with this as `until`.
    pub incomplete_before: Option<Time>,
    /// Calls from before the upgrade to format 2, which do not say what they returned.
    pub calls_without_reads: u64,
    /// The calls that succeeded.
    pub allowed: Vec<OperationCount>,
    pub denied: Vec<OperationCount>,
    /// The records in responses, apart from those that it had just created. The highest classification is first.
    pub read: Vec<ReadGroup>,
    pub changed_count: usize,
    /// The records that it changed most recently.
    pub changed: Vec<ChangedRecord>,
    /// The gateway calls that it sent, which a recall does not undo.
    pub external_calls: ExternalCalls,
}

impl AgentActivityReport {
    /// What the report omits.
    pub fn list_caveats(&self) -> impl Iterator<Item = String> {
        let count = self.calls_without_reads;
        let caveats = [
            self.incomplete_before.map(|time| format!("There were too many calls, so this omits those before {time}. Report on them separately.")),
            (count > 0).then(|| format!("Calls that an earlier version recorded without the records that they read: {count}.")),
        ];
        caveats.into_iter().flatten()
    }
}

impl ChangedRecord {
    pub fn summarize(&self) -> String {
        let fields = self
            .fields
            .iter()
            .filter(|name| !name.ends_with("_decided") && *name != "updated");
        self.created
            .then_some("created")
            .into_iter()
            .chain(fields.map(String::as_str))
            .map(|part| part.replace('_', " "))
            .join(", ")
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OperationCount {
    pub operation: String,
    pub outcome: String,
    pub count: u64,
    pub last_at: Time,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReadGroup {
    /// At the time of the call.
    pub classification: Classification,
    pub kind: String,
    /// The number of distinct records.
    pub count: usize,
    /// Those that it read most recently.
    pub records: Vec<NamedRecord>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NamedRecord {
    pub id: String,
    pub title: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ChangedRecord {
    pub kind: String,
    #[serde(flatten)]
    pub record: NamedRecord,
    pub created: bool,
    /// The fields that it changed after the creation.
    pub fields: BTreeSet<String>,
    pub last_at: Time,
}

#[derive(Default)]
pub struct Activity {
    external_calls: ExternalCalls,
    incomplete_before: Option<Time>,
    calls_without_reads: u64,
    /// By operation and outcome: the count, and the time of the last.
    operations: BTreeMap<(String, String), (u64, Time)>,
    read: BTreeMap<(Classification, String), IndexSet<Uuid>>,
    /// By kind and id: whether it was created, the changed fields, and the time of the last change.
    changed: IndexMap<(String, String), (bool, BTreeSet<String>, Time)>,
    /// By agent: the number of calls, and the time of the first.
    callees: HashMap<Uuid, (u64, Time)>,
}

impl Activity {
    pub(super) async fn load(
        context: &OperationContext,
        agent_id: Uuid,
        period: Range<Time>,
    ) -> Result<Self> {
        let filter = AuditFilter::by_actor(Actor::agent(agent_id));
        let mut search = AuditSearch::new(
            context,
            &filter,
            period.start.to_min_uuid()..period.end.to_min_uuid(),
        );
        let external_calls = load_external_calls(context, agent_id, period).await?;
        let mut activity = Self {
            external_calls,
            ..Self::default()
        };
        if !search
            .for_each(|record| activity.add_record(record))
            .await?
        {
            activity.incomplete_before = search
                .cursor
                .map(|id| Time::from_uuid(id) + SignedDuration::from_millis(1));
        }
        Ok(activity)
    }

    /// Records must be added newest first.
    fn add_record(&mut self, record: AuditRecord) {
        // An import, a scan and an approved call write further audit records, which are not calls.
        let is_follow_up = record.external.intent_id.is_some()
            || (record.approval_id.is_some() && record.external.effect.is_none());
        if !is_follow_up && (record.arguments_sha256.is_some() || record.outcome != "ok") {
            let key = (record.operation.clone(), record.outcome.clone());
            self.operations.entry(key).or_insert((0, record.at)).0 += record.count.unwrap_or(1);
            self.calls_without_reads += u64::from(record.v == 1 && record.outcome == "ok");
        }
        let is_created = |id: Uuid| {
            record
                .changes
                .iter()
                .any(|change| change.is_creation() && change.id == id.to_string())
        };
        for (group, id) in record.list_disclosures().filter(|&(_, id)| !is_created(id)) {
            self.read
                .entry((group.classification, group.kind.clone()))
                .or_default()
                .insert(id);
        }
        // Its own `highest_shown` and trust are side effects.
        for change in record
            .changes
            .into_iter()
            .filter(|change| change.id != record.actor.id)
        {
            if let Some(callee_id) = change
                .new
                .get("target_agent_id")
                .and_then(|id| Uuid::deserialize(id).ok())
            {
                let callee = self.callees.entry(callee_id).or_default();
                *callee = (callee.0 + 1, record.at);
            }
            let is_creation = change.is_creation();
            let entry = self.changed.entry((change.kind, change.id));
            let is_listed = entry.index() < MAX_LISTED_COUNT;
            let entry = entry.or_insert((false, BTreeSet::new(), record.at));
            entry.0 |= is_creation;
            if !is_creation && is_listed {
                entry.1.extend(change.new.into_iter().map(|(name, _)| name));
            }
        }
    }

    pub(super) fn take_callees(&mut self) -> Vec<(Uuid, (u64, Time))> {
        self.callees
            .drain()
            .sorted_by_key(|&(_, (_, first_at))| first_at)
            .collect()
    }

    pub(super) async fn into_report(
        self,
        context: &OperationContext,
        agent: &Agent,
        max_listed_count: usize,
    ) -> Result<AgentActivityReport> {
        let mut read = Vec::new();
        for ((classification, kind), ids) in self.read.into_iter().rev() {
            let keys = ids
                .iter()
                .take(max_listed_count)
                .map(|id| (kind.clone(), id.to_string()))
                .collect_vec();
            let records = load_named_records(context, keys).await?;
            read.push(ReadGroup {
                classification,
                kind,
                count: ids.len(),
                records,
            });
        }
        let changed_count = self.changed.len();
        let (keys, changes): (Vec<_>, Vec<_>) =
            self.changed.into_iter().take(max_listed_count).unzip();
        let records = load_named_records(context, keys.clone()).await?;
        let changed = itertools::izip!(keys, records, changes).map(
            |((kind, _), record, (created, fields, last_at))| ChangedRecord {
                kind,
                record,
                created,
                fields,
                last_at,
            },
        );
        let operations =
            self.operations
                .into_iter()
                .map(|((operation, outcome), (count, last_at))| OperationCount {
                    operation,
                    outcome,
                    count,
                    last_at,
                });
        let (allowed, denied): (Vec<_>, Vec<_>) =
            operations.partition(|operation| operation.outcome == "ok");
        Ok(AgentActivityReport {
            agent_id: agent.id,
            agent_name: agent.name.clone(),
            call_count: allowed
                .iter()
                .chain(&denied)
                .map(|operation| operation.count)
                .sum(),
            incomplete_before: self.incomplete_before,
            calls_without_reads: self.calls_without_reads,
            allowed,
            denied,
            read,
            changed_count,
            external_calls: self.external_calls,
            changed: changed.collect(),
        })
    }
}

async fn load_named_records(
    context: &OperationContext,
    keys: Vec<(String, String)>,
) -> Result<Vec<NamedRecord>> {
    let titles = context.load_titles(&keys).await?;
    Ok(keys
        .into_iter()
        .zip(titles)
        .map(|((_, id), title)| NamedRecord { id, title })
        .collect())
}
