//! `idempotency_key`: for a day, the same caller, tool and arguments get the first response again.

use futures::future::join;
use model::time::DAY;

use super::{
    context::OperationContext,
    operation::{IDEMPOTENCY_KEY_FIELD, Operation, Outcome},
    record_kind::{OnDue, OnUndo, RecordKind},
    redaction::list_copy_pointers,
};
use crate::{
    audit::{Disclosure, hash_arguments},
    prelude::*,
    store::{AuditSpec, IndexSpec, Record},
};

#[derive(Clone, Serialize, Deserialize)]
pub struct IdempotencyRecord {
    id: String,
    arguments_sha256: String,
    expires_at: Time,
    /// The agent's clearance at the first call.
    clearance: Option<Classification>,
    /// Absent in format 1.
    is_pending_approval: Option<bool>,
    #[serde(default)]
    disclosures: Vec<Disclosure>,
    #[serde(skip)]
    response: String,
}

impl Record for IdempotencyRecord {
    const KIND: &str = "first_answer";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.id.clone()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec {
            pointers: list_copy_pointers(Self::KIND, &self.disclosures),
            ..IndexSpec::expiring_at(self.expires_at)
        })
    }

    fn long_text_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.response)
    }
}

impl RecordKind for IdempotencyRecord {
    const ON_DUE: OnDue = OnDue::Never;
    const ON_UNDO: OnUndo = OnUndo::Keep;
    const HOLDS_RESPONSE: bool = true;
}

/// Runs `stage_call` on `arguments` without their key. If the key has a stored response, discards
/// what the call staged and returns that response.
pub async fn run_idempotent<F: Future<Output = Result<Outcome>>>(
    context: OperationContext,
    operation: &Operation,
    mut arguments: Value,
    stage_call: impl FnOnce(OperationContext, Value) -> F,
) -> Result<Outcome> {
    let Some(key) = arguments
        .as_object_mut()
        .and_then(|fields| fields.shift_remove(IDEMPOTENCY_KEY_FIELD))
    else {
        return stage_call(context, arguments).await;
    };
    let id = sha256_hex(json!([context.caller.actor(), operation.name, key]).to_string());
    let arguments_sha256 = hash_arguments(&arguments);
    let clearance = context.caller.agent().map(|agent| agent.clearance);
    let (stored, outcome) = join(
        context.find_unchecked::<IdempotencyRecord>(&id),
        stage_call(context.clone(), arguments),
    )
    .await;
    let Some(stored) = stored?.filter(|stored| stored.expires_at > context.now) else {
        let outcome = outcome?;
        let is_pending_approval = Some(matches!(outcome, Outcome::PendingApproval(_)));
        let response = outcome.response().to_string();
        let expires_at = context.now + DAY;
        context.put(&IdempotencyRecord {
            id,
            arguments_sha256,
            expires_at,
            clearance,
            is_pending_approval,
            disclosures: context.list_disclosures(),
            response,
        })?;
        return Ok(outcome);
    };
    context.discard_changes();
    if stored.clearance > clearance {
        bail!(
            Validation,
            "the call with this `{IDEMPOTENCY_KEY_FIELD}` was made, but its response is withheld: this agent's clearance is lower now"
        );
    }
    if stored.arguments_sha256 != arguments_sha256 {
        bail!(
            Validation,
            "this `{IDEMPOTENCY_KEY_FIELD}` was used with other arguments; send a new key"
        );
    }
    // A redaction of the created record must find the arguments of this repeat too.
    if let Some(created) = stored.disclosures.first() {
        context.set_audit_subject(created.id);
    }
    context.replace_disclosures(stored.disclosures);
    let response = serde_json::from_str(&stored.response)?;
    let is_pending_approval = stored
        .is_pending_approval
        .unwrap_or(matches!(outcome, Ok(Outcome::PendingApproval(_))));
    Ok(if is_pending_approval {
        Outcome::PendingApproval(response)
    } else {
        Outcome::Completed(response)
    })
}
