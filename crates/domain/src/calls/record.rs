//! The call record, its expiry and its undo.

use shared::engine::redaction::build_redacted_object;

use crate::{
    call_results::CallResult,
    prelude::*,
    revert::{ALL_FIELDS, revert_fields},
};

const MAX_REQUEUE_COUNT: u32 = 3;

string_enum!(CallStatus {
    Queued,
    Claimed,
    Completed,
    Failed,
    Expired,
    Cancelled,
});

#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    /// Also the id of the audit record of its creation.
    pub(super) id: Uuid,
    pub(super) caller: Actor,
    pub(super) target_agent_id: Uuid,
    pub(super) method: String,
    /// Serialized JSON.
    #[serde(skip)]
    pub(super) params: String,
    pub(super) classification: Classification,
    pub(super) parent_request_id: Option<Uuid>,
    pub(super) depth: u32,
    pub(super) status: CallStatus,
    pub(super) attempts: u32,
    pub(super) lease_expires_at: Option<Time>,
    pub(super) finished_at: Option<Time>,
    pub(super) useful: Option<bool>,
}

impl Call {
    pub(super) fn expires_at(&self) -> Time {
        Time::from_uuid(self.id) + DAY
    }

    pub(super) fn is_unfinished(&self) -> bool {
        matches!(self.status, CallStatus::Queued | CallStatus::Claimed)
    }

    pub fn finish(&mut self, status: CallStatus, at: Time) {
        self.status = status;
        self.lease_expires_at = None;
        self.finished_at = Some(at);
    }

    pub(super) fn target(&self) -> Actor {
        Actor::agent(self.target_agent_id)
    }
}

impl Record for Call {
    const KIND: &str = "call";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| {
            matches!(
                name,
                "target_agent_id"
                    | "classification"
                    | "parent_request_id"
                    | "status"
                    | "lease_expires_at"
                    | "finished_at"
            )
        },
        omitted: &["caller"],
        long_text: Some("params"),
        ..AuditSpec::DEFAULT
    });
    const IS_CLASSIFIED: bool = true;

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn classification(&self) -> Classification {
        self.classification
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        let due = self
            .lease_expires_at
            .map_or(self.expires_at(), |lease_end| {
                lease_end.min(self.expires_at())
            });
        Ok(IndexSpec {
            group: self
                .is_unfinished()
                .then(|| format_inbox_group(self.target_agent_id)),
            due: self.is_unfinished().then_some((Queue::DEFAULT, due)),
            ..IndexSpec::listed(self.classification, self.status)
        })
    }

    fn long_text_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.params)
    }

    fn apply_expiry(&mut self, now: Time) {
        match self.lease_expires_at.filter(|&lease_end| lease_end <= now) {
            Some(lease_end) if self.attempts > MAX_REQUEUE_COUNT => {
                self.finish(CallStatus::Failed, lease_end)
            }
            Some(_) => {
                self.status = CallStatus::Queued;
                self.lease_expires_at = None;
            }
            None => {}
        }
        if self.is_unfinished() && self.expires_at() <= now {
            self.finish(CallStatus::Expired, self.expires_at());
        }
    }
}

impl RecordKind for Call {
    const ON_DUE: OnDue = OnDue::persist_expiry::<Self>();
    const ON_UNDO: OnUndo = OnUndo::UnlessApproved(Self::UNDO);

    const TEXT_FIELDS: &[TextField<Self>] = &[
        text_field!(method),
        ("params", |call| {
            call.params = Value::from(build_redacted_object()).to_string()
        }),
    ];

    fn title(&self) -> String {
        self.method.clone()
    }
}

impl Undo for Call {
    async fn undo_change(
        mut self,
        context: &OperationContext,
        request: UndoRequest<'_>,
    ) -> Result<UndoOutcome> {
        let change = request.change;
        if change.is_creation() && self.is_unfinished() {
            self.finish(CallStatus::Cancelled, context.now);
            context
                .put(&self)
                .map(|()| UndoOutcome::Reverted("cancelled"))
        } else if self.status == CallStatus::Cancelled {
            Ok(UndoOutcome::NoChange)
        } else if change.is_creation() {
            Ok(UndoOutcome::Skipped("it had already finished"))
        } else if change.new.contains_key("finished_at") {
            Ok(UndoOutcome::Skipped(
                "its result has been returned to the caller",
            ))
        } else if change.new.contains_key("lease_expires_at")
            && let UndoOutcome::Reverted(_) =
                revert_fields(context, self, request, |_| ALL_FIELDS).await?
        {
            Ok(UndoOutcome::Reverted("queued again"))
        } else {
            Ok(UndoOutcome::NoChange)
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CallView {
    pub request_id: Uuid,
    pub status: CallStatus,
    /// The id of the audit record of the call.
    pub interaction_id: Uuid,
    pub caller: Actor,
    pub target_agent_id: Uuid,
    pub method: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Map<String, Value>>,
    /// The target's result, once `completed`.
    pub result: Value,
    /// Why it failed, or why its result is withheld.
    pub error: Option<String>,
    pub classification: Classification,
    pub parent_request_id: Option<Uuid>,
    pub depth: u32,
    pub attempts: u32,
    pub lease_expires_at: Option<Time>,
    pub useful: Option<bool>,
    pub created_at: Time,
    pub finished_at: Option<Time>,
}

impl From<Call> for CallView {
    /// Omits `params`, `result` and `error`.
    fn from(call: Call) -> Self {
        Self {
            request_id: call.id,
            status: call.status,
            interaction_id: call.id,
            caller: call.caller,
            target_agent_id: call.target_agent_id,
            method: call.method,
            params: None,
            result: Value::Null,
            error: None,
            classification: call.classification,
            parent_request_id: call.parent_request_id,
            depth: call.depth,
            attempts: call.attempts,
            lease_expires_at: call.lease_expires_at,
            useful: call.useful,
            created_at: Time::from_uuid(call.id),
            finished_at: call.finished_at,
        }
    }
}

impl CallView {
    pub(super) fn with_result(self, call_result: &CallResult) -> Result<Self> {
        let (result, error) = call_result.parse_result_and_error()?;
        Ok(Self {
            result,
            error: error.as_str().map(str::to_owned),
            ..self
        })
    }

    pub(super) fn with_params(call: Call) -> Result<Self> {
        Ok(Self {
            params: Some(serde_json::from_str(&call.params)?),
            ..call.into()
        })
    }
}

pub fn format_inbox_group(agent_id: Uuid) -> String {
    format!("inbox#{agent_id}")
}
