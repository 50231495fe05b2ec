//! Lists the gateway calls that an agent sent, which nothing can undo.

use shared::audit::{ChangeScope, ExternalEffect};

use crate::{
    audit_log::{AuditFilter, AuditSearch},
    prelude::*,
};

const MAX_LISTED_CALL_COUNT: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct ExternalCalls {
    pub write_count: u64,
    pub read_count: u64,
    /// Up to 200 calls: writes before reads, and newest first.
    pub calls: Vec<ExternalCall>,
    /// True if there were too many calls to count them all.
    pub incomplete: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ExternalCall {
    /// The id of its intent record, which has the arguments.
    pub audit_id: Uuid,
    /// `<server>.<tool>`.
    pub operation: String,
    pub effect: ExternalEffect,
    /// `ok`, `tool_error`, `upstream_error` (it did not run) or `unknown`.
    pub outcome: String,
    pub at: Time,
}

pub async fn load_external_calls(
    context: &OperationContext,
    agent_id: Uuid,
    period: Range<Time>,
) -> Result<ExternalCalls> {
    let filter = AuditFilter {
        scope: Some(ChangeScope::External),
        ..AuditFilter::by_actor(Actor::agent(agent_id))
    };
    // A result record may follow the period's end.
    let end = period.end.min(context.now) + MINUTE;
    let mut outcomes = HashMap::new();
    let (mut writes, mut reads) = ((0, Vec::new()), (0, Vec::new()));
    let add_record = |record: AuditRecord| match (record.external.intent_id, record.external.effect)
    {
        (Some(intent_id), _) => drop(outcomes.insert(intent_id, record.outcome)),
        (None, Some(effect)) if period.contains(&record.at) => {
            let outcome = outcomes
                .remove(&record.id)
                .unwrap_or_else(|| "unknown".to_owned());
            let (count, calls) = if effect == ExternalEffect::Write {
                &mut writes
            } else {
                &mut reads
            };
            *count += 1;
            let call = ExternalCall {
                audit_id: record.id,
                operation: record.operation,
                effect,
                outcome,
                at: record.at,
            };
            calls.extend((calls.len() < MAX_LISTED_CALL_COUNT).then_some(call));
        }
        _ => {}
    };
    let is_complete = AuditSearch::new(
        context,
        &filter,
        period.start.to_min_uuid()..end.to_min_uuid(),
    )
    .for_each(add_record)
    .await?;
    Ok(ExternalCalls {
        write_count: writes.0,
        read_count: reads.0,
        calls: writes
            .1
            .into_iter()
            .chain(reads.1)
            .take(MAX_LISTED_CALL_COUNT)
            .collect(),
        incomplete: !is_complete,
    })
}
