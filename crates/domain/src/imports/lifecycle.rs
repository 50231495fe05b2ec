//! What happens when an assessment is due: it expires, or a worker continues its import.

use super::batches::Import;
use crate::{
    agents::reauthorize_actor,
    assessments::{Assessment, AssessmentStatus},
    prelude::*,
};

const WORKER_TIME_LIMIT: SignedDuration = SignedDuration::from_secs(45);
const LEASE_DURATION: SignedDuration = SignedDuration::from_mins(2);
/// An import that has not finished by then has failed.
const MAX_IMPORT_DURATION: SignedDuration = SignedDuration::from_hours(12);

impl RecordKind for Assessment {
    const ON_DUE: OnDue = OnDue::Run(|app, system, id| Box::pin(resume_import(app, system, id)));
    const ON_UNDO: OnUndo = OnUndo::Keep;
    const TEXT_FIELDS: &[TextField<Self>] = &[
        text_field!(name),
        text_field!(description),
        text_field!(source),
    ];
}

async fn resume_import(app: &App, system: &Caller, id: &str) -> Result<()> {
    let lease = app
        .run_transaction(system, &AuditContext::new("expire"), |context| {
            acquire_lease(context, id)
        })
        .await?;
    let Some(assessment) = &lease else {
        return Ok(());
    };
    let resume = async {
        let operation = app.registry().find_operation(assessment.operation_name())?;
        let caller = reauthorize_actor(app, system, &assessment.created_by, operation).await?;
        Import::new(app, &caller, assessment)?
            .resume(app.clock.now() + WORKER_TIME_LIMIT)
            .await
    };
    match resume.await {
        Err(error) if !error.status().is_server_error() => {
            Import::new(app, system, assessment)?.mark_failed().await
        }
        result => result,
    }
}

/// Also stores the expiry of an assessment that has failed.
async fn acquire_lease(context: OperationContext, id: &str) -> Result<Option<Assessment>> {
    let mut assessment: Assessment = context.fetch_referenced(id).await?;
    let is_due = assessment
        .resume_at
        .is_some_and(|resume_at| resume_at <= context.now);
    if is_due && context.now - assessment.created_at < MAX_IMPORT_DURATION {
        assessment.resume_at = Some(context.now + LEASE_DURATION);
        return context.put(&assessment).map(|()| Some(assessment));
    }
    if is_due || assessment.status == AssessmentStatus::Failed {
        assessment.finish(AssessmentStatus::Failed);
        context.put(&assessment)?;
    }
    Ok(None)
}
