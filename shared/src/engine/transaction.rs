//! Commits a context's staged writes together with their audit records.

use std::mem::take;

use super::{app::App, context::OperationContext};
use crate::{
    audit::{AuditContext, TransactionSummary},
    auth::Caller,
    prelude::*,
    store::Backoff,
};

impl App {
    /// Runs `work` and commits what it staged. After a conflict, `work` runs again in a new context.
    pub async fn run_transaction<T, F: Future<Output = Result<T>>>(
        &self,
        caller: &Caller,
        audit: &AuditContext,
        work: impl Fn(OperationContext) -> F,
    ) -> Result<T> {
        let mut backoff = Backoff::new("a transaction");
        let mut is_retry = false;
        loop {
            let context = OperationContext::for_attempt(self, caller, audit, is_retry);
            let attempt = async {
                let output = work(context.clone()).await?;
                Box::pin(commit(&context, audit)).await.map(|()| output)
            };
            match attempt.await {
                Err(Error::Conflict) => backoff.wait().await.map_err(|_| Error::Conflict)?,
                result => return result,
            }
            is_retry = true;
        }
    }
}

impl OperationContext {
    /// As `App::run_transaction`, for this caller. `work` gets a new context, and this one is not committed.
    pub async fn run_separate_transaction<T, F: Future<Output = Result<T>>>(
        &self,
        operation: &'static str,
        work: impl Fn(OperationContext) -> F,
    ) -> Result<T> {
        self.app
            .run_transaction(&self.caller, &AuditContext::new(operation), work)
            .await
    }
}

async fn commit(context: &OperationContext, audit: &AuditContext) -> Result<()> {
    let (app, caller) = (&context.app, &context.caller);
    for hooks in app.registry().hooks() {
        hooks.before_commit(context).await?;
    }
    let mut staged = take(&mut *lock(&context.unit_of_work)).staged;
    let mut summary = take(&mut *lock(&context.summary));
    let replacement = summary.audit.take();
    let audit = replacement.as_ref().unwrap_or(audit);
    let erases_old_values = summary.erases_old_values;
    summary.changes = staged.list_changes().cloned().collect();
    let audit_records = if summary.changes.is_empty() && !audit.always_record {
        Vec::new()
    } else if summary.changes.is_empty() || !audit.records_each_change {
        vec![audit.build_record(caller, context.audit_record_id, summary)]
    } else {
        let build_record = |change| {
            let summary = TransactionSummary {
                changes: vec![change],
                ..TransactionSummary::default()
            };
            audit.build_record(caller, context.generate_id(), summary)
        };
        summary.changes.into_iter().map(build_record).collect()
    };
    let tables = &app.store.tables;
    let mut items = Vec::new();
    for record in &audit_records {
        staged.pointers.extend(record.list_history_pointers(caller));
        items.push((
            tables.interactions.as_str(),
            record.build_item(caller, erases_old_values)?,
        ));
    }
    if let Some((payload, record)) = audit.payload.as_ref().zip(audit_records.first()) {
        let retention = app.load_payload_retention(caller).await?;
        let item = retention
            .is_positive()
            .then(|| payload.build_item(caller, record.id, record.at + retention));
        items.extend(item.map(|item| (tables.records.as_str(), item)));
    }
    app.store.commit(staged, items).await
}
