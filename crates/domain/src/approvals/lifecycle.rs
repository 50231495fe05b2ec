//! Runs an approved call, expires an undecided one, and cancels one in a recall.

use shared::{audit::hash_arguments, engine::stage_expiry};

use super::record::{Approval, ApprovalStatus, RUN_TIMEOUT};
use crate::{agents::reauthorize_actor, call_results::CallResult, prelude::*};

impl RecordKind for Approval {
    const ON_DUE: OnDue =
        OnDue::Run(|app, system, id| Box::pin(execute_approved_call(app, system, id)));
    const ON_UNDO: OnUndo = OnUndo::Always(Self::UNDO);

    const TEXT_FIELDS: &[TextField<Self>] =
        &[("arguments", Self::redact_arguments), text_field!(reason)];

    fn title(&self) -> String {
        self.tool.clone()
    }
}

/// Runs an approved call. Its changes and the approval's final status are one transaction, so it
/// takes effect at most once.
async fn execute_approved_call(app: &App, system: &Caller, id: &str) -> Result<()> {
    let approval: Approval = OperationContext::new(app, system)
        .fetch_visible("approval_id", id)
        .await?;
    if approval.status != ApprovalStatus::Approved || approval.is_repeated_by_agent() {
        let stage = |context| stage_expiry::<Approval>(context, id);
        return app
            .run_transaction(system, &AuditContext::new("expire"), stage)
            .await;
    }
    let tool = app.registry().find_tool(&approval.tool, None)?;
    let arguments: &Value = &serde_json::from_str(&approval.arguments)?;
    let audit = AuditContext {
        arguments_sha256: Some(hash_arguments(arguments)),
        approval_id: Some(approval.id),
        ..AuditContext::new(tool.name)
    };
    let stage_call = |context: OperationContext| async move {
        if find_if_approved(&context, id).await?.is_none() {
            return Ok(());
        }
        let result = tool.run_handler(context.clone(), arguments.clone()).await?;
        finish_if_approved(context, id, Ok(result)).await
    };
    let execution = async {
        let caller = reauthorize_actor(app, system, &approval.requested_by, tool).await?;
        match tool.is_external() {
            true => run_external_call(app, &caller, id, tool, arguments, &audit).await,
            false => app.run_transaction(&caller, &audit, stage_call).await,
        }
    };
    let error = &match execution.await {
        Err(error) if !error.is_transient() => error,
        other => return other,
    };
    let audit = AuditContext {
        outcome: error.code(),
        ..audit.clone()
    };
    app.run_transaction(system, &audit, |context| {
        finish_if_approved(context, id, Err(error.to_json()))
    })
    .await
}

/// Runs a call that has transactions of its own, at most once.
async fn run_external_call(
    app: &App,
    caller: &Caller,
    id: &str,
    tool: &Operation,
    arguments: &Value,
    audit: &AuditContext,
) -> Result<()> {
    let stage_start = |context: OperationContext| async move {
        let Some(approval) = find_if_approved(&context, id).await? else {
            return Ok(false);
        };
        match approval.started_at {
            None => context
                .put(&Approval {
                    started_at: Some(context.now),
                    ..approval
                })
                .map(|()| true),
            Some(started_at) if context.now < started_at + RUN_TIMEOUT => Ok(false),
            Some(_) => bail!(
                Validation,
                "the call was interrupted, and may have made some of its changes"
            ),
        }
    };
    if !app.run_transaction(caller, audit, stage_start).await? {
        return Ok(());
    }
    let result = &app
        .run_external(caller, tool, arguments, audit, async || Ok(()))
        .await?;
    app.run_transaction(caller, audit, |context| {
        finish_if_approved(context, id, Ok(result.clone()))
    })
    .await
}

async fn find_if_approved(context: &OperationContext, id: &str) -> Result<Option<Approval>> {
    Ok(context
        .find_unchecked::<Approval>(id)
        .await?
        .filter(|approval| approval.status == ApprovalStatus::Approved))
}

async fn finish_if_approved(
    context: OperationContext,
    id: &str,
    outcome: Result<Value, Value>,
) -> Result<()> {
    let Some(approval) = find_if_approved(&context, id).await? else {
        return Ok(());
    };
    let status = if outcome.is_ok() {
        ApprovalStatus::Completed
    } else {
        ApprovalStatus::Failed
    };
    // The agent is shown the result only when it gets the approval.
    let mut call_result = CallResult::new(approval.id, context.get_max_disclosed(), outcome);
    call_result.disclosures = context.replace_disclosures(Vec::new());
    context.put(&call_result)?;
    context.put(&Approval { status, ..approval })
}

impl Undo for Approval {
    async fn undo_change(
        self,
        context: &OperationContext,
        request: UndoRequest<'_>,
    ) -> Result<UndoOutcome> {
        if !request.change.is_creation() || !self.is_cancellable() {
            return Ok(UndoOutcome::NoChange);
        }
        context.put(&Self {
            status: ApprovalStatus::Cancelled,
            ..self
        })?;
        Ok(UndoOutcome::Reverted("cancelled"))
    }
}
