//! Approvals that the agent's next identical call consumes.

use shared::audit::hash_arguments;

use super::{
    gate::request_approval,
    record::{Approval, ApprovalStatus},
};
use crate::prelude::*;

const MAX_ARGUMENT_BYTES: usize = 256 << 10;

/// Names the newest approval for one exact call.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApprovalBinding {
    /// The hash of everything that the approval covers.
    id: String,
    approval_id: Uuid,
}

impl Record for ApprovalBinding {
    const KIND: &str = "approval_binding";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.id.clone()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec::expiring_at(
            Time::from_uuid(self.approval_id) + 2 * DAY,
        ))
    }
}

impl_passive_kind!(ApprovalBinding);

pub enum ApprovalState {
    /// The approval is used up if `context` commits.
    Consumed(Uuid),
    Pending(Uuid),
}

/// `scope` has what the approval binds besides the agent, `tool` and `arguments`. `reasons` must not be empty.
pub async fn consume_or_request_approval(
    context: &OperationContext,
    tool: &str,
    arguments: &Value,
    scope: &Value,
    reasons: Vec<String>,
) -> Result<ApprovalState> {
    let id = hash_arguments(&json!([context.caller.actor(), tool, scope, arguments]));
    if let Some(binding) = context.find_unchecked::<ApprovalBinding>(&id).await? {
        let approval: Approval = context.fetch_referenced(binding.approval_id).await?;
        match approval.status {
            ApprovalStatus::Pending => return Ok(ApprovalState::Pending(approval.id)),
            ApprovalStatus::Approved => {
                context.put(&Approval {
                    status: ApprovalStatus::Completed,
                    ..approval
                })?;
                return Ok(ApprovalState::Consumed(binding.approval_id));
            }
            ApprovalStatus::Rejected if context.now < approval.expires_at() => {
                let reason = approval
                    .reason
                    .map_or_default(|reason| format!(": {reason}"));
                bail!(
                    PermissionDenied,
                    "an admin rejected this call (approval {}){reason}",
                    approval.id
                );
            }
            _ => {}
        }
    }
    if arguments.to_string().len() > MAX_ARGUMENT_BYTES {
        bail!(
            TooLarge,
            "this call needs approval, so its arguments may have at most 256 KB"
        );
    }
    let approval_id = request_approval(context, tool, arguments, reasons)?;
    context.put(&ApprovalBinding { id, approval_id })?;
    Ok(ApprovalState::Pending(approval_id))
}
