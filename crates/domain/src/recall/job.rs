//! Reads an agent's audit records, newest first, and undoes their changes.

use shared::{
    audit::ChangeScope,
    engine::jobs::{LEASE_DURATION, run_steps},
};

use crate::{
    agents::find_reinstatement,
    audit_log::{AuditFilter, AuditSearch},
    external_calls::ExternalCalls,
    prelude::*,
    revert::{RevertMarker, format_revert_marker_id},
};

/// The limit on each of `undone` and `left`, which together must fit one item.
pub const MAX_ENTRY_COUNT: usize = 400;
const SESSION_PREFIX: &str = "recall_";
/// How many audit records one step reads. About this many findings fit a transaction.
const STEP_RECORD_COUNT: usize = 30;
const DRY_RUN_STEP_RECORD_COUNT: usize = 200;

string_enum!(RecallStatus { Running, Completed });

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct RecallReport {
    pub recall_id: Uuid,
    pub agent_id: Uuid,
    pub since: Time,
    pub until: Option<Time>,
    #[serde(default)]
    pub except_ids: Vec<String>,
    pub dry_run: bool,
    /// A dry run is `running` if it timed out, and then lists only the newest changes.
    pub status: RecallStatus,
    /// This page of the records that were reverted.
    pub undone: Vec<RecallEntry>,
    pub undone_count: u64,
    /// This page of the records that were skipped.
    pub left: Vec<RecallEntry>,
    pub left_count: u64,
    /// On the first page: the gateway calls of the period, which are not undone.
    #[serde(default)]
    pub not_undone: ExternalCalls,
    /// Send this as `cursor` for the next page. Null on the last page.
    pub next_cursor: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RecallEntry {
    pub kind: String,
    pub id: String,
    /// The record's current title or name.
    pub title: String,
    /// How the record was reverted, or why it was skipped.
    pub detail: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Recall {
    pub report: RecallReport,
    /// The cursor: the id of the last processed audit record, in descending order.
    pub(super) reached: Option<Uuid>,
    pub(super) resume_at: Option<Time>,
    /// For a dry run: how many entries of each list precede the page.
    #[serde(skip)]
    pub(super) skip_count: u64,
}

impl Record for Recall {
    const KIND: &str = "recall";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.report.recall_id.to_string()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec {
            group: Some(format_recall_group(self.report.agent_id)),
            ..IndexSpec::listed(Classification::Public, self.report.status)
                .with_due_time(self.resume_at)
        })
    }
}

impl RecordKind for Recall {
    const ON_DUE: OnDue = OnDue::Run(|app, system, id| Box::pin(resume_recall(app, system, id)));
    const ON_UNDO: OnUndo = OnUndo::Keep;
}

pub fn format_recall_group(agent_id: Uuid) -> String {
    format!("recalls#{agent_id}")
}

/// An entry of a report after the first `MAX_ENTRY_COUNT`, which are stored in the `Recall`.
#[derive(Clone, Serialize, Deserialize)]
pub struct CountMarker {
    /// `<recall id>#<list name>#<kind>#<record id>`.
    pub(super) id: String,
    pub(super) detail: String,
}

impl Record for CountMarker {
    const KIND: &str = "recall_count";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.id.clone()
    }

    fn storage_key(id: &str) -> RelativeKey {
        let (recall_id, record) = id.split_once('#').unwrap_or_default();
        RelativeKey::new(format!("recall_count#{recall_id}"), record)
    }
}

impl_passive_kind!(CountMarker);

/// The recall that wrote `record`, if one did.
pub async fn find_recall_of(
    context: &OperationContext,
    record: &AuditRecord,
) -> Result<Option<Recall>> {
    match record
        .session_id
        .as_deref()
        .and_then(|id| id.strip_prefix(SESSION_PREFIX))
    {
        Some(id) if record.operation == "recall" => context.find_unchecked(id).await,
        _ => Ok(None),
    }
}

impl Recall {
    /// Stages the recall without its entries' titles, which a redaction could not find.
    pub fn store(mut self, context: &OperationContext) -> Result<()> {
        self.report
            .undone
            .iter_mut()
            .chain(&mut self.report.left)
            .for_each(|entry| entry.title.clear());
        context.put(&self)
    }

    /// A change that only follows from an excepted record, such as evidence's change to its control, is excepted too.
    fn is_excepted(&self, record: &AuditRecord, change: &Change) -> bool {
        let is_listed = |change: &Change| self.report.except_ids.contains(&change.id);
        let subject = record
            .changes
            .iter()
            .find(|change| Some(&change.id) == record.subject.as_ref());
        is_listed(change)
            || subject.is_some_and(|subject| is_listed(subject) && subject.kind != change.kind)
    }

    /// Requests in flight when the agent was flagged, and index lag, can add audit records after
    /// the first pass. A second pass therefore covers the minute before and after the recall's
    /// start.
    pub(super) fn is_second_pass(&self) -> bool {
        self.report.status == RecallStatus::Completed
    }

    /// The period whose changes are undone. It ends at `until`, or when the agent is reinstated.
    async fn find_period(&self, context: &OperationContext) -> Result<Range<Time>> {
        let started_at = Time::from_uuid(self.report.recall_id);
        let reinstated_at =
            find_reinstatement(context, &self.report.agent_id.to_string(), started_at).await?;
        let end = reinstated_at.into_iter().chain(self.report.until).min();
        Ok(self.report.since..end.unwrap_or(Time::MAX))
    }

    async fn load_next_records(
        &self,
        context: &OperationContext,
        period: &Range<Time>,
        limit: usize,
    ) -> Result<Vec<AuditRecord>> {
        let started_at = Time::from_uuid(self.report.recall_id);
        let start = if self.is_second_pass() {
            period.start.max(started_at - MINUTE)
        } else {
            period.start
        };
        let end = period
            .end
            .min(started_at + MINUTE)
            .to_min_uuid()
            .min(self.reached.unwrap_or(Uuid::max()));
        let filter = AuditFilter {
            scope: Some(ChangeScope::Records),
            ..AuditFilter::by_actor(Actor::agent(self.report.agent_id))
        };
        let batch = AuditSearch::new(context, &filter, start.to_min_uuid()..end)
            .read_batch(limit)
            .await?;
        let records = batch
            .into_iter()
            .flatten()
            .map(|(record, _)| record)
            .collect_vec();
        let registry = context.app.registry();
        let mut keys = Vec::new();
        for record in &records {
            for change in &record.changes {
                keys.push((registry.find_kind(&change.kind)?.storage_key)(&change.id));
                keys.extend(
                    (!change.is_creation()).then(|| {
                        RevertMarker::storage_key(&format_revert_marker_id(record, change))
                    }),
                );
            }
        }
        context.prefetch_keys(keys).await?;
        Ok(records)
    }

    fn format_marker_id(&self, list_name: &str, change: &Change) -> String {
        format!(
            "{}#{list_name}#{}#{}",
            self.report.recall_id, change.kind, change.id
        )
    }

    /// Undoes the changes of `record`, and adds them to the report.
    async fn undo_record(
        &mut self,
        context: &OperationContext,
        record: &AuditRecord,
        period: &Range<Time>,
        counted: &mut CountedRecords,
    ) -> Result<()> {
        self.reached = Some(record.id);
        let mut outcomes = Vec::new();
        for change in record.changes.iter().rev() {
            let kind = context.app.registry().find_kind(&change.kind)?;
            let outcome = match kind.on_undo {
                OnUndo::Keep => UndoOutcome::NoChange,
                _ if self.is_excepted(record, change) => {
                    UndoOutcome::Skipped("an admin excepted it")
                }
                OnUndo::UnlessApproved(_) if record.approval_id.is_some() => {
                    UndoOutcome::Skipped("an admin approved it")
                }
                OnUndo::UnlessApproved(undo) | OnUndo::Always(undo) => {
                    undo(
                        context,
                        UndoRequest {
                            audit_record: record,
                            change,
                            period,
                        },
                    )
                    .await?
                }
            };
            outcomes.push((change, outcome));
        }
        for (change, outcome) in outcomes.into_iter().rev() {
            let (list_name, detail) = match outcome {
                UndoOutcome::Reverted(detail) => ("undone", detail),
                UndoOutcome::Skipped(detail) if !self.is_second_pass() => ("left", detail),
                _ => continue,
            };
            let marker = CountMarker {
                id: self.format_marker_id(list_name, change),
                detail: detail.to_owned(),
            };
            let report = &mut self.report;
            let (entries, count) = match list_name {
                "undone" => (&mut report.undone, &mut report.undone_count),
                _ => (&mut report.left, &mut report.left_count),
            };
            let entry = RecallEntry {
                kind: change.kind.clone(),
                id: change.id.clone(),
                title: String::new(),
                detail: detail.to_owned(),
            };
            match entries
                .iter()
                .position(|listed| (&listed.kind, &listed.id) == (&entry.kind, &entry.id))
            {
                Some(index) => entries[index] = entry,
                None => {
                    let is_listed = *count >= self.skip_count && entries.len() < MAX_ENTRY_COUNT;
                    if (is_listed && self.skip_count == 0)
                        || counted.insert(context, marker).await?
                    {
                        *count += 1;
                        entries.extend(is_listed.then_some(entry));
                    }
                }
            }
        }
        Ok(())
    }
}

/// The records that have been counted and not listed.
enum CountedRecords {
    Stored,
    /// For a dry run: the hashes of the markers' ids.
    InMemory(HashSet<[u8; 32]>),
}

impl CountedRecords {
    /// Returns whether `marker` is new.
    async fn insert(&mut self, context: &OperationContext, marker: CountMarker) -> Result<bool> {
        match self {
            Self::InMemory(hashes) => Ok(hashes.insert(Sha256::digest(marker.id).into())),
            Self::Stored
                if context
                    .find_unchecked::<CountMarker>(&marker.id)
                    .await?
                    .is_some() =>
            {
                Ok(false)
            }
            Self::Stored => context.put(&marker).map(|()| true),
        }
    }
}

/// Runs the recall in `context`, which must never be committed.
pub async fn run_dry_run(context: &OperationContext, mut recall: Recall) -> Result<RecallReport> {
    let period = recall.find_period(context).await?;
    let mut counted = CountedRecords::InMemory(HashSet::new());
    while !context.get_remaining_time().is_zero() {
        let records = recall
            .load_next_records(context, &period, DRY_RUN_STEP_RECORD_COUNT)
            .await?;
        if records.is_empty() {
            return Ok(RecallReport {
                status: RecallStatus::Completed,
                ..recall.report
            });
        }
        for record in &records {
            recall
                .undo_record(context, record, &period, &mut counted)
                .await?;
        }
        context.compact()?;
    }
    Ok(recall.report)
}

/// Continues the recall from its cursor. Each step commits its changes and the new cursor in one
/// transaction.
async fn resume_recall(app: &App, system: &Caller, id: &str) -> Result<()> {
    let audit = AuditContext::new("recall")
        .with_session(Some(&format!("{SESSION_PREFIX}{id}")))
        .with_record_for_each_change();
    run_steps(app, system, audit, |context, holds_lease| {
        run_step(context, id, holds_lease)
    })
    .await
}

/// Returns whether another step should run immediately.
async fn run_step(context: OperationContext, id: &str, holds_lease: bool) -> Result<bool> {
    let mut recall: Recall = context.fetch_visible("recall_id", id).await?;
    if !recall
        .resume_at
        .is_some_and(|at| at <= context.now || (holds_lease && recall.reached.is_some()))
    {
        return Ok(false);
    }
    let period = recall.find_period(&context).await?;
    let records = recall
        .load_next_records(&context, &period, STEP_RECORD_COUNT)
        .await?;
    let changes = records.iter().flat_map(|record| &record.changes);
    context
        .prefetch::<CountMarker>(
            &changes
                .map(|change| recall.format_marker_id("undone", change))
                .collect_vec(),
        )
        .await?;
    recall.resume_at = Some(context.now + LEASE_DURATION);
    // Staged first, so that the capacity check counts it.
    context.put(&recall)?;
    let context = &context;
    let period = &period;
    let undo_record = |mut recall: Recall, record| async move {
        recall
            .undo_record(context, record, period, &mut CountedRecords::Stored)
            .await
            .map(|()| recall)
    };
    let (_, mut recall) = context
        .stage_while_fits(&records, recall, undo_record)
        .await?;
    if records.is_empty() {
        recall.resume_at = recall.resume_at.filter(|_| !recall.is_second_pass());
        recall.report.status = RecallStatus::Completed;
        recall.reached = None;
    }
    context.put(&recall)?;
    Ok(!records.is_empty())
}
