//! What every kind of record must declare: what happens when it is due, and how a change is undone.

use std::ops::Range;

use futures::future::BoxFuture;

use super::{app::App, context::OperationContext, redaction::RedactionTarget};
use crate::{
    audit::AuditRecord,
    auth::Caller,
    prelude::*,
    store::{Change, Record, RelativeKey},
};

pub trait RecordKind: Record {
    const ON_DUE: OnDue;
    const ON_UNDO: OnUndo;
    /// The fields of free text, each with the function that redacts it.
    const TEXT_FIELDS: &[TextField<Self>] = &[];
    /// Whether its long text is a stored response, with pointers from `list_copy_pointers`.
    const HOLDS_RESPONSE: bool = false;

    /// Names the record to users.
    fn title(&self) -> String {
        self.id()
    }
}

/// Declares a `RecordKind` that is never due, is never undone and has no free text.
#[macro_export]
macro_rules! impl_passive_kind {
    ($name:ty) => {
        impl $crate::engine::RecordKind for $name {
            const ON_DUE: $crate::engine::OnDue = $crate::engine::OnDue::Never;
            const ON_UNDO: $crate::engine::OnUndo = $crate::engine::OnUndo::Keep;
        }
    };
}

/// Declares a passive kind of internal state, whose changes are not audited. `$id` is the field with its id.
#[macro_export]
macro_rules! impl_internal_record {
    ($name:ty, kind: $kind:literal, id: $id:ident) => {
        impl $crate::store::Record for $name {
            const KIND: &str = $kind;
            const AUDIT: Option<$crate::store::AuditSpec> = None;

            fn id(&self) -> String {
                self.$id.to_string()
            }
        }

        $crate::impl_passive_kind!($name);
    };
}

pub type TextField<R> = (&'static str, fn(&mut R));

/// What a worker does at the time in `IndexSpec::due`.
#[derive(Clone, Copy)]
pub enum OnDue {
    /// The kind sets no due time.
    Never,
    /// Holds the operation name for the audit record, and a function that is given the record's id and stages one transaction.
    Transaction(
        &'static str,
        fn(OperationContext, &str) -> BoxFuture<'_, Result<()>>,
    ),
    /// Is given a system caller and the record's id. It must be idempotent.
    Run(for<'a> fn(&'a App, &'a Caller, &'a str) -> BoxFuture<'a, Result<()>>),
}

impl OnDue {
    /// Stores the result of `Record::apply_expiry`, which moves the record in lists and counters.
    pub const fn persist_expiry<R: RecordKind>() -> Self {
        Self::Transaction("expire", |context, id| {
            Box::pin(stage_expiry::<R>(context, id))
        })
    }
}

pub async fn stage_expiry<R: RecordKind>(context: OperationContext, id: &str) -> Result<()> {
    context
        .find_unchecked::<R>(id)
        .await?
        .map_or(Ok(()), |record| context.put(&record))
}

/// How an agent's change is undone.
#[derive(Clone, Copy)]
pub enum OnUndo {
    /// Agents do not write the kind, or its changes are never undone.
    Keep,
    /// Runs unless the audit record has an `approval_id`.
    UnlessApproved(UndoFn),
    Always(UndoFn),
}

/// A kind whose undo starts from the changed record.
pub trait Undo: Record {
    /// For `OnUndo`: loads the record, and calls `undo_change`.
    const UNDO: UndoFn = |context, request| {
        Box::pin(async move {
            context
                .fetch_referenced::<Self>(&request.change.id)
                .await?
                .undo_change(context, request)
                .await
        })
    };

    fn undo_change(
        self,
        context: &OperationContext,
        request: UndoRequest<'_>,
    ) -> impl Future<Output = Result<UndoOutcome>> + Send;
}

type UndoFn =
    for<'a> fn(&'a OperationContext, UndoRequest<'a>) -> BoxFuture<'a, Result<UndoOutcome>>;

#[derive(Clone, Copy)]
pub struct UndoRequest<'a> {
    pub audit_record: &'a AuditRecord,
    /// One of the changes of `audit_record`.
    pub change: &'a Change,
    /// The period whose changes are being undone.
    pub period: &'a Range<Time>,
}

pub enum UndoOutcome {
    /// Holds what was done.
    Reverted(&'static str),
    /// Holds why nothing was done.
    Skipped(&'static str),
    NoChange,
}

pub struct Title {
    pub text: String,
    pub classification: Classification,
}

/// A `RecordKind` with its type erased.
#[derive(Clone, Copy)]
pub struct KindEntry {
    pub name: &'static str,
    pub on_due: OnDue,
    pub on_undo: OnUndo,
    pub storage_key: fn(&str) -> RelativeKey,
    pub load_title:
        for<'a> fn(&'a OperationContext, &'a str) -> BoxFuture<'a, Result<Option<Title>>>,
    pub list_text_fields: fn() -> Vec<&'static str>,
    pub holds_response: bool,
    /// Redacts the target, or the copy of it, in the record with the given id. Returns whether that record exists.
    pub stage_redaction: for<'a> fn(
        &'a OperationContext,
        &'a str,
        &'a RedactionTarget,
    ) -> BoxFuture<'a, Result<bool>>,
}

impl KindEntry {
    pub const fn new<R: RecordKind>() -> Self {
        Self {
            name: R::KIND,
            on_due: R::ON_DUE,
            on_undo: R::ON_UNDO,
            storage_key: R::storage_key,
            load_title: |context, id| {
                Box::pin(async move {
                    Ok(context.find_unchecked::<R>(id).await?.map(|record| Title {
                        text: record.title(),
                        classification: record.classification(),
                    }))
                })
            },
            list_text_fields: || R::TEXT_FIELDS.iter().map(|(name, _)| *name).collect(),
            holds_response: R::HOLDS_RESPONSE,
            stage_redaction: |context, id, target| {
                Box::pin(stage_redaction::<R>(context, id, target))
            },
        }
    }
}

async fn stage_redaction<R: RecordKind>(
    context: &OperationContext,
    id: &str,
    target: &RedactionTarget,
) -> Result<bool> {
    // Checked at compile time, so that the other kinds add no code.
    if const { R::TEXT_FIELDS.is_empty() && !R::HOLDS_RESPONSE } {
        return Ok(false);
    }
    let Some(mut record) = context.find_unchecked::<R>(id).await? else {
        return Ok(false);
    };
    if id == target.record_id.to_string() {
        R::TEXT_FIELDS
            .iter()
            .filter(|(name, _)| target.has_field(name))
            .for_each(|(_, redact)| redact(&mut record));
    } else if let Some(response) = record.long_text_mut() {
        target.redact_response(response)?;
    }
    lock(&context.summary).erases_old_values = true;
    context.put(&record).map(|()| true)
}

impl OperationContext {
    /// Returns the current title of the record at each kind and id, with no clearance check.
    pub async fn load_titles(&self, records: &[(String, String)]) -> Result<Vec<String>> {
        let registry = self.app.registry();
        let mut titles = Vec::new();
        for batch in records.chunks(100) {
            // A new context releases the records of the previous batch.
            let context = self.fork();
            let kinds: Vec<_> = batch
                .iter()
                .map(|(kind, id)| registry.find_kind(kind).map(|kind| (kind, id)))
                .try_collect()?;
            context
                .prefetch_keys(
                    kinds
                        .iter()
                        .map(|(kind, id)| (kind.storage_key)(id))
                        .collect(),
                )
                .await?;
            for (kind, id) in kinds {
                titles.push(
                    (kind.load_title)(&context, id)
                        .await?
                        .map_or(id.clone(), |title| title.text),
                );
            }
        }
        Ok(titles)
    }

    /// The record `id`, if the time in its `IndexSpec::due` has passed.
    pub async fn find_if_due<R: Record>(&self, id: &str) -> Result<Option<R>> {
        let Some(record) = self.find_unchecked::<R>(id).await? else {
            return Ok(None);
        };
        let due = record.build_index_spec()?.due;
        Ok(due
            .filter(|&(_, due_at)| due_at <= self.now)
            .map(|_| record))
    }

    /// Stages `record` for the commit.
    pub fn put<R: RecordKind>(&self, record: &R) -> Result<()> {
        debug_assert!(
            self.app.registry().find_kind(R::KIND).is_ok(),
            "{} is not registered",
            R::KIND
        );
        lock(&self.unit_of_work).stage_put(self.caller.tenant(), self.now, record)
    }
}
