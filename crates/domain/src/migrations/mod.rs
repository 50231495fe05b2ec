//! Indexes what format 1 stored without an index: the changes of an audit record other than its subject's,
//! recalls, and accepted evidence.

use shared::{
    audit::{ChangeScope, build_shard_queries},
    engine::jobs::{LEASE_DURATION, run_steps},
    store::MergedQuery,
};

use crate::{prelude::*, recall::find_recall_of};

const STEP_RECORD_COUNT: usize = 50;

#[derive(Clone, Serialize, Deserialize)]
struct Migration {
    /// The audit records with lower ids remain.
    cursor: Uuid,
    resume_at: Option<Time>,
}

impl Record for Migration {
    const KIND: &str = "migration";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        Self::KIND.to_owned()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec::default().with_due_time(self.resume_at))
    }
}

impl RecordKind for Migration {
    const ON_DUE: OnDue = OnDue::Run(|app, system, _| {
        Box::pin(run_steps(
            app,
            system,
            AuditContext::new("migrate"),
            run_step,
        ))
    });
    const ON_UNDO: OnUndo = OnUndo::Keep;
}

pub fn start_migration(context: &OperationContext) -> Result<()> {
    context.put(&Migration {
        cursor: Uuid::max(),
        resume_at: Some(context.now),
    })
}

async fn run_step(context: OperationContext, holds_lease: bool) -> Result<bool> {
    let migration: Migration = context.fetch_referenced(Migration::KIND).await?;
    if !migration
        .resume_at
        .is_some_and(|at| at <= context.now || holds_lease)
    {
        return Ok(false);
    }
    if migration.cursor == Uuid::max() {
        crate::evidence::migrate_evidence(&context).await?;
    }
    let store = &context.app.store;
    let range = KeyRange::before_id(Some(migration.cursor));
    let queries = build_shard_queries(store, &context.caller).map(|query| {
        query
            .filter_eq(
                ChangeScope::ATTRIBUTE,
                ChangeScope::Records.as_str().to_owned(),
            )
            .range(range.clone())
            .descending()
    });
    let items = MergedQuery::new(store, queries)
        .take_items(STEP_RECORD_COUNT)
        .await?;
    let mut cursor = None;
    for item in &items {
        let record = AuditRecord::decode(item)?;
        context.add_history_pointers(&record);
        if let Some(recall) = find_recall_of(&context, &record).await? {
            recall.store(&context)?;
        }
        cursor = Some(record.id);
    }
    context.put(&Migration {
        cursor: cursor.unwrap_or_default(),
        resume_at: cursor.map(|_| context.now + LEASE_DURATION),
    })?;
    Ok(cursor.is_some())
}

pub fn build_feature() -> Feature {
    Feature::default().with_kind::<Migration>()
}
