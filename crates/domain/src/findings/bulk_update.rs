//! Updates several findings, each in a transaction of its own.

use shared::{engine::validation::deserialize_input, telemetry::log_error};

use super::{
    claims::FindingUpdate, record::FindingStatus, update::stage_update, view::FindingView,
};
use crate::{
    agents::reauthorize_actor,
    alerts::{AlertKind, raise_event},
    prelude::*,
};

/// The free text of an update. Each finding's audit record has it, where a redaction finds it.
pub const TEXT_ARGUMENTS: &[&str] = &["note", "assignee", "external_url", "title", "description"];

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct FindingIds {
    /// The findings to change.
    #[schemars(length(max = 100), extend("x-or-one" = true))]
    pub finding_ids: Vec<Uuid>,
}

string_enum!(UpdateOutcome {
    Updated,
    AwaitingCountersign,
    Failed
});

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FindingResults {
    /// One for each distinct id, in order.
    pub results: Vec<FindingResult>,
    pub failed_count: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FindingResult {
    pub finding_id: Uuid,
    pub outcome: UpdateOutcome,
    /// The finding's status after the update.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<FindingStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<UpdateError>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UpdateError {
    pub code: String,
    pub message: String,
}

pub async fn check_bulk_update(
    _: OperationContext,
    input: FindingUpdate<FindingIds>,
) -> Result<FindingUpdate<FindingIds>> {
    if input.target.finding_ids.is_empty() {
        bail_invalid!("finding_ids", "must not be empty");
    }
    Ok(input)
}

pub async fn update_findings(
    context: OperationContext,
    input: FindingUpdate<FindingIds>,
) -> Result<FindingResults> {
    let mut arguments: Map<String, Value> = serde_json::from_value(json!(input))?;
    arguments.retain(|name, value| name != "finding_ids" && !value.is_null() && *value != false);
    let mut results = Vec::new();
    let mut claimed_ids = Vec::new();
    for finding_id in input.target.finding_ids.into_iter().unique() {
        arguments.insert("finding_id".to_owned(), json!(finding_id));
        results.push(
            match commit_update(&context, finding_id, &arguments.clone().into()).await {
                Ok((finding, is_newly_claimed)) => {
                    claimed_ids.extend(is_newly_claimed.then_some(finding_id));
                    let outcome = if finding.awaiting_countersign {
                        UpdateOutcome::AwaitingCountersign
                    } else {
                        UpdateOutcome::Updated
                    };
                    FindingResult {
                        finding_id,
                        outcome,
                        status: Some(finding.status),
                        error: None,
                    }
                }
                Err(error) => {
                    log_error(&error);
                    FindingResult {
                        finding_id,
                        outcome: UpdateOutcome::Failed,
                        status: None,
                        error: serde_json::from_value(error.to_json())?,
                    }
                }
            },
        );
    }
    if !claimed_ids.is_empty() {
        let claimed_ids = &claimed_ids;
        let stage_event = |context| async move {
            raise_event(
                &context,
                AlertKind::ClaimWaiting,
                claimed_ids.clone(),
                claimed_ids.len() as u64,
            )
            .await
        };
        // The updates are committed, so their results are returned even if this fails.
        let _ = context
            .run_separate_transaction("claim_waiting", stage_event)
            .await
            .inspect_err(log_error);
    }
    let failed_count = results
        .iter()
        .filter(|result| result.outcome == UpdateOutcome::Failed)
        .count();
    Ok(FindingResults {
        results,
        failed_count,
    })
}

/// `arguments` are those of `grc.update_finding`. The caller is authorized again, so that a stop holds from the next finding.
async fn commit_update(
    context: &OperationContext,
    finding_id: Uuid,
    arguments: &Value,
) -> Result<(FindingView, bool)> {
    if context.get_remaining_time().is_zero() {
        return Err(Error::unavailable(
            "the response was due before the last finding of a bulk update",
        ));
    }
    let app = &context.app;
    let operation = app.registry().find_operation("grc.update_findings")?;
    let caller =
        reauthorize_actor(app, &context.caller, &context.caller.actor(), operation).await?;
    let audit = AuditContext {
        always_record: true,
        subject: Some(finding_id),
        ..context
            .derive_audit(operation.name)
            .with_arguments(&caller, arguments)
    };
    let stage = |context| async move {
        stage_update(&context, deserialize_input(arguments.clone())?).await
    };
    match app.run_transaction(&caller, &audit, stage).await {
        Err(error) => Err(app.audit_rejection(&caller, audit, error).await),
        result => result,
    }
}
