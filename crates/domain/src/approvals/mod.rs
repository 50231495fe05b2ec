//! Tool calls that require an admin's approval.

mod binding;
mod gate;
mod lifecycle;
mod record;

use binding::ApprovalBinding;
pub use binding::{ApprovalState, consume_or_request_approval};
use gate::AdminApprovalGate;
pub use gate::{PendingApproval, PendingStatus};
pub use record::{Approval, ApprovalStatus};
use shared::engine::poll_until;

use crate::{call_results::CallResult, prelude::*};

define_operations! {
    GET_APPROVAL: ApprovalId => ApprovalView =
        Operation::read("grc.get_approval", get_approval,
            "Get the outcome of your call that returned `pending_approval`. Once an admin has \
             approved it and it has run, `result` holds the tool's result. Do not send the call \
             again, unless it was to a gateway server: repeat that one within an hour of its approval.")
            .tool(RequiredCapability::None)
            .get("/approvals/{approval_id}");
    LIST_APPROVALS: ApprovalQuery => ApprovalList =
        Operation::read("list_approvals", list_approvals,
            "List approvals, newest first.")
            .get("/approvals");
    APPROVE: ApprovalDecision => ApprovalView =
        Operation::update("approve", approve_call,
            "Approve a call. It runs once, with exactly its stored arguments, if the agent is \
             still authorized. A gateway call runs when the agent repeats it within an hour.")
            .post("/approvals/{approval_id}/approve")
            .post_commit(wait_for_outcome);
    REJECT: ApprovalDecision => ApprovalView =
        Operation::update("reject", reject_call,
            "Reject a call.")
            .post("/approvals/{approval_id}/reject");
}

pub fn build_feature() -> Feature {
    Feature {
        approval_gate: Some(&AdminApprovalGate),
        ..Feature::new(list_operations())
            .with_kind::<Approval>()
            .with_kind::<ApprovalBinding>()
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApprovalView {
    pub approval_id: Uuid,
    pub agent_id: String,
    pub tool: String,
    pub arguments: Map<String, Value>,
    pub status: ApprovalStatus,
    /// For a gateway call: why it needs approval.
    pub required_because: Vec<String>,
    /// For an approved gateway call: what the agent must do.
    pub next_step: Option<String>,
    pub decided: Option<Attribution>,
    /// The admin's reason.
    pub reason: Option<String>,
    /// The tool's result, once `completed`. Omitted from lists.
    pub result: Value,
    /// The error's `code` and `message`, once `failed`. Omitted from lists.
    pub error: Value,
    pub created_at: Time,
    pub expires_at: Time,
}

define_list!(ApprovalList {
    approvals: ApprovalView
});

fn build_approval_view(
    approval: Approval,
    call_result: Option<CallResult>,
) -> Result<ApprovalView> {
    let (result, error) = call_result
        .as_ref()
        .map(CallResult::parse_result_and_error)
        .transpose()?
        .unwrap_or_default();
    let awaits_repeat =
        approval.status == ApprovalStatus::Approved && approval.is_repeated_by_agent();
    let next_step = "Repeat the call with the same arguments before `expires_at`. It then runs once, and returns its result.";
    Ok(ApprovalView {
        next_step: awaits_repeat.then(|| next_step.to_owned()),
        approval_id: approval.id,
        arguments: serde_json::from_str(&approval.arguments)?,
        result,
        error,
        created_at: Time::from_uuid(approval.id),
        expires_at: approval.expires_at(),
        agent_id: approval.requested_by.id,
        tool: approval.tool,
        required_because: approval.required_because,
        status: approval.status,
        decided: approval.decided,
        reason: approval.reason,
    })
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalId {
    /// From the response with the status `pending_approval`.
    pub approval_id: Uuid,
}

async fn get_approval(
    context: OperationContext,
    ApprovalId { approval_id }: ApprovalId,
) -> Result<ApprovalView> {
    let (approval, call_result): (Approval, Option<CallResult>) = try_join!(
        context.fetch_for_response("approval_id", approval_id),
        context.find_unchecked(approval_id)
    )?;
    if context.caller.is_agent() && approval.requested_by != context.caller.actor() {
        return Err(Error::record_not_found("approval_id", Approval::KIND));
    }
    // The worker can commit between the two reads, in either order.
    let call_result = match approval.status {
        ApprovalStatus::Completed | ApprovalStatus::Failed if call_result.is_some() => call_result,
        ApprovalStatus::Completed | ApprovalStatus::Failed => {
            context.batch_get_untracked(&[approval_id]).await?.pop()
        }
        _ => None,
    };
    build_approval_view(
        approval,
        call_result
            .filter(|call_result| context.is_visible(call_result))
            .inspect(|call_result| {
                context.raise_max_disclosed(call_result.classification());
                if context.caller.is_agent() {
                    context.replace_disclosures(call_result.disclosures.clone());
                }
            }),
    )
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApprovalQuery {
    pub status: Option<ApprovalStatus>,
    #[serde(flatten)]
    pub paging: Paging,
}

async fn list_approvals(context: OperationContext, input: ApprovalQuery) -> Result<ApprovalList> {
    let page = context.list_by_status(input.status, &input.paging).await?;
    Ok(context
        .load_long_text(page)
        .await?
        .try_map(|approval| build_approval_view(approval, None))?
        .into())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApprovalDecision {
    pub approval_id: Uuid,
    /// Shown to the agent.
    #[schemars(length(max = 1000))]
    pub reason: Option<String>,
}

async fn approve_call(context: OperationContext, input: ApprovalDecision) -> Result<ApprovalView> {
    decide_approval(&context, input, ApprovalStatus::Approved).await
}

async fn reject_call(context: OperationContext, input: ApprovalDecision) -> Result<ApprovalView> {
    decide_approval(&context, input, ApprovalStatus::Rejected).await
}

async fn decide_approval(
    context: &OperationContext,
    input: ApprovalDecision,
    status: ApprovalStatus,
) -> Result<ApprovalView> {
    let approval: Approval = context
        .fetch_for_response("approval_id", input.approval_id)
        .await?;
    if approval.status != ApprovalStatus::Pending {
        bail!(
            Validation,
            "this approval is {}, and only a pending one can be decided",
            approval.status
        );
    }
    let approval = Approval {
        status,
        decided: Some(context.attribution()),
        reason: input.reason,
        ..approval
    };
    context.put(&approval)?;
    build_approval_view(approval, None)
}

async fn wait_for_outcome(context: OperationContext, input: ApprovalId) -> Result<ApprovalView> {
    poll_until(
        &context,
        |context| get_approval(context, input),
        |approval| approval.status != ApprovalStatus::Approved || approval.next_step.is_some(),
    )
    .await
}
