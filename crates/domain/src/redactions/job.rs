//! Erases redacted text from the audit records and stored responses that hold it. Each step is idempotent.

use shared::{
    audit::{
        ARGUMENTS_POINTER, RESULT_POINTER,
        erasure::{erase_payload, erase_texts},
        load_audit_items,
    },
    engine::{
        Effect, KindEntry,
        jobs::{LEASE_DURATION, run_steps},
        redaction::{RedactionTarget, format_copy_partition},
    },
    store::HASH_FIELD_SUFFIX,
};

use crate::{
    approvals::Approval,
    audit_log::{AuditFilter, AuditSearch},
    evidence::Evidence,
    files::erase_file,
    packages::erase_packages,
    prelude::*,
};

pub const AUDIT_RECORD_KIND: &str = "audit_record";
const STEP_RECORD_COUNT: usize = 20;

string_enum!(RedactionStatus { Running, Completed });

#[derive(Clone, Serialize, Deserialize)]
pub struct Redaction {
    pub(super) id: Uuid,
    /// A second pass follows a minute after `Completed`, for index lag and calls in flight.
    pub(super) status: RedactionStatus,
    pub(super) target: RedactionTarget,
    pub(super) record_kind: String,
    pub(super) reason: String,
    pub(super) requested_by: Actor,
    /// In this pass, the audit records with lower ids remain.
    pub(super) cursor: Option<Uuid>,
    pub(super) resume_at: Option<Time>,
    /// When the first pass had erased the record's history. A package that is built later lacks the text.
    pub(super) erased_at: Option<Time>,
}

impl Record for Redaction {
    const KIND: &str = "redaction";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| matches!(name, "status" | "target" | "record_kind"),
        omitted: &["requested_by", "cursor", "resume_at", "erased_at"],
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec::default().with_due_time(self.resume_at))
    }
}

impl RecordKind for Redaction {
    const ON_DUE: OnDue = OnDue::Run(|app, system, id| {
        let step = move |context, holds_lease| run_step(context, id, holds_lease);
        Box::pin(run_steps(app, system, AuditContext::new("redact"), step))
    });
    const ON_UNDO: OnUndo = OnUndo::Keep;
    const TEXT_FIELDS: &[TextField<Self>] = &[text_field!(reason)];
}

async fn run_step(context: OperationContext, id: &str, holds_lease: bool) -> Result<bool> {
    let mut redaction: Redaction = context.fetch_referenced(id).await?;
    if !redaction
        .resume_at
        .is_some_and(|at| at <= context.now || (holds_lease && redaction.cursor.is_some()))
    {
        return Ok(false);
    }
    let target = &redaction.target;
    redaction.cursor = if redaction.record_kind == AUDIT_RECORD_KIND {
        for item in
            load_audit_items(&context.app.store, &context.caller, &[target.record_id]).await?
        {
            erase_call(&context, &AuditRecord::decode(&item)?, target).await?;
        }
        // The result record of a gateway call has its intent record as its subject.
        erase_history(&context, target, Uuid::max()).await?;
        None
    } else {
        if redaction.cursor.is_none() {
            redact_stored_responses(&context, target).await?;

            if redaction.record_kind == Evidence::KIND && target.has_field("files") {
                for file in context
                    .fetch_referenced::<Evidence>(target.record_id)
                    .await?
                    .files
                {
                    erase_file(&context.app, &context.caller, file.id).await?;
                }
            }
        }
        let end = redaction.cursor.unwrap_or(redaction.id);
        erase_history(&context, target, end).await?
    };
    let is_last_step = redaction.cursor.is_none() && redaction.status == RedactionStatus::Completed;
    redaction.resume_at = (!is_last_step).then(|| context.now + LEASE_DURATION);
    if redaction.cursor.is_none() {
        let erased_at = *redaction.erased_at.get_or_insert(context.app.clock.now());
        if redaction.record_kind != AUDIT_RECORD_KIND {
            erase_packages(&context, redaction.target.record_id, erased_at).await?;
        }
        redaction.status = RedactionStatus::Completed;
    }
    context.put(&redaction)?;
    Ok(redaction.cursor.is_some())
}

async fn redact_stored_responses(
    context: &OperationContext,
    target: &RedactionTarget,
) -> Result<()> {
    let registry = context.app.registry();
    for kind in registry
        .record_kinds()
        .iter()
        .filter(|kind| kind.holds_response)
    {
        let query = context.build_query(&format_copy_partition(kind.name, target.record_id));
        for pointer in context.query_items(query).await? {
            commit_redaction(context, kind, pointer.get_sort_key()?, target).await?;
        }
    }
    Ok(())
}

async fn commit_redaction(
    context: &OperationContext,
    kind: &KindEntry,
    id: &str,
    target: &RedactionTarget,
) -> Result<()> {
    let stage = |context: OperationContext| async move {
        (kind.stage_redaction)(&context, id, target).await.map(drop)
    };
    context.run_separate_transaction("redact", stage).await
}

/// Erases a batch of the target's audit records below `end`. Returns the cursor, or `None` after the last.
async fn erase_history(
    context: &OperationContext,
    target: &RedactionTarget,
    end: Uuid,
) -> Result<Option<Uuid>> {
    let filter = AuditFilter::by_record(target.record_id);
    let mut search = AuditSearch::new(context, &filter, Uuid::nil()..end);
    for (record, _) in search
        .read_batch(STEP_RECORD_COUNT)
        .await?
        .unwrap_or_default()
    {
        let operation = context.app.registry().find_operation(&record.operation);
        let is_read = operation.is_ok_and(|operation| operation.effect == Effect::Read);
        if !is_read || record.outcome != "ok" {
            Box::pin(erase_call(context, &record, target)).await?;
        }
    }
    Ok(search.cursor)
}

/// Erases the target's fields from the changes of `record`, and the arguments of its call and approval.
async fn erase_call(
    context: &OperationContext,
    record: &AuditRecord,
    target: &RedactionTarget,
) -> Result<()> {
    let record_id = target.record_id.to_string();
    // An approved call and its approval have the same arguments.
    let requested_approval = record
        .changes
        .iter()
        .find(|change| change.kind == Approval::KIND && change.is_creation());
    let approval_id = record
        .approval_id
        .or(requested_approval.and_then(|change| change.id.parse().ok()));
    let keeps_arguments = target.fields == ["session_id"];
    if let Some(approval_id) = approval_id.filter(|&id| id != target.record_id && !keeps_arguments)
    {
        let approval = RedactionTarget {
            record_id: approval_id,
            fields: vec!["arguments".to_owned()],
        };
        commit_redaction(
            context,
            &KindEntry::new::<Approval>(),
            &approval_id.to_string(),
            &approval,
        )
        .await?;
        erase_history(context, &approval, Uuid::max()).await?;
    }
    let is_erased = |pointer: &str| match pointer.split('/').collect_vec()[..] {
        ["", "changes", index, _, name] => {
            let change = index
                .parse()
                .ok()
                .and_then(|index: usize| record.changes.get(index));
            change.is_some_and(|change| change.id == record_id)
                && target.has_field(name.trim_suffix(HASH_FIELD_SUFFIX))
        }
        ["", "session_id"] => target.has_field("session_id"),
        _ => !keeps_arguments && [ARGUMENTS_POINTER, RESULT_POINTER].contains(&pointer),
    };
    let (store, caller) = (&context.app.store, &context.caller);
    if !keeps_arguments {
        erase_payload(store, caller, record.id).await?;
    }
    erase_texts(store, caller, record.id, is_erased).await
}
