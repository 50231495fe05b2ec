//! Stages an approval request in place of a call that requires one.

use shared::engine::ApprovalGate;

use super::record::{Approval, ApprovalStatus};
use crate::{
    alerts::{AlertKind, raise_alert},
    prelude::*,
};

string_enum!(PendingStatus { PendingApproval });

/// A tool's response, in place of its result, when the call requires approval.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PendingApproval {
    pub status: PendingStatus,
    /// Pass this to `grc.get_approval` to get the outcome.
    pub approval_id: Uuid,
}

pub fn request_approval(
    context: &OperationContext,
    tool: &str,
    arguments: &Value,
    required_because: Vec<String>,
) -> Result<Uuid> {
    let id = context.generate_id();
    context.put(&Approval {
        id,
        requested_by: context.caller.actor(),
        tool: tool.to_owned(),
        status: ApprovalStatus::Pending,
        decided: None,
        reason: None,
        started_at: None,
        required_because,
        arguments: arguments.to_string(),
    })?;
    raise_alert(context, AlertKind::ApprovalWaiting, [id], 1).map(|()| id)
}

pub struct AdminApprovalGate;

impl ApprovalGate for AdminApprovalGate {
    fn is_required(&self, caller: &Caller, operation: &Operation) -> bool {
        let is_listed = caller.agent().is_some_and(|agent| {
            agent.approval_required.iter().any(|name| {
                name == operation.name || Some(name.as_str()) == operation.single_record_tool
            })
        });
        is_listed && operation.name != "grc.get_approval"
    }

    fn stage_request(
        &self,
        context: &OperationContext,
        operation: &Operation,
        arguments: Value,
    ) -> Result<Value> {
        let id = request_approval(context, operation.name, &arguments, Vec::new())?;
        Ok(json!(PendingApproval {
            status: PendingStatus::PendingApproval,
            approval_id: id
        }))
    }
}
