use domain::{approvals::*, assessments::AssessmentStatus, scans::*};
use shared::auth::ActorKind;

use super::{agents::render_actor_with_trust, referenced_records::render_references};
use crate::{forms, prelude::*};

/// The format of `ApprovalView::error`.
#[derive(Deserialize)]
struct CallError {
    message: String,
}

pub fn get_requester(approval: &ApprovalView) -> Actor {
    Actor {
        kind: ActorKind::Agent,
        id: approval.agent_id.clone(),
    }
}

/// For a gateway call, why it needs approval. For any other, the records that its arguments name.
pub async fn render_call_context(context: &PageContext, approval: &ApprovalView) -> Html {
    if approval.required_because.is_empty() {
        return render_references(context, &approval.arguments).await;
    }
    let server_name = approval.tool.split('.').next().unwrap_or_default();
    html! {
        p { "Server: " (render_title_link("mcp-servers", server_name, server_name)) ". It needs approval because:" }
        ul { @for reason in &approval.required_because { li { (render_text(reason)) } } }
    }
}

pub fn find_call_error(approval: &ApprovalView) -> Option<Error> {
    let cause = CallError::deserialize(&approval.error).map_or_default(|error| error.message);
    let message = format!("The call was approved, but it failed: {cause}");
    (approval.status == ApprovalStatus::Failed).then_some(Error::Validation(message))
}

/// The current state of the scan that `approval` started. The approval is `completed` as soon as the
/// scan is queued, and its `result` is the scan as it was then.
pub async fn fetch_started_scan(
    context: &PageContext,
    approval: &ApprovalView,
) -> Result<Option<Scan>> {
    if approval.tool != TRIGGER_SCAN.name || approval.result.is_null() {
        return Ok(None);
    }
    let input = ScanId::deserialize(&approval.result)?;
    context.invoke(&GET_SCAN, input).await.map(Some)
}

pub fn render_scan_outcome(scan: &Scan) -> Html {
    let link = render_link("scans", scan.scan_id, "Go to the scan");
    html! {
        @match scan.status {
            AssessmentStatus::Running => p.notice.info role="status" { "The call was approved, and the scan is running. " (link) },
            AssessmentStatus::Completed => p.notice role="status" { "The call was approved, and the scan has completed. " (link) },
            AssessmentStatus::Failed => p.error role="alert" {
                "The call was approved, but the scan failed: " (render_text(&scan.error)) "\n" (link)
            },
        }
    }
}

pub async fn show_approval(context: PageContext, RecordId(approval_id): RecordId) -> PageResult {
    let approval = context
        .invoke(&GET_APPROVAL, ApprovalId { approval_id })
        .await?;
    let requester = get_requester(&approval);
    context.prefetch_agents([&requester]).await?;
    let scan = fetch_started_scan(&context, &approval).await?;
    let call_context = render_call_context(&context, &approval).await;
    let is_gateway_call = !approval.required_because.is_empty();
    let content = html! {
        @if let Some(scan) = &scan {
            (render_scan_outcome(scan))
        } @else if let Some(error) = find_call_error(&approval) {
            (render_error(&error))
        } @else if approval.next_step.is_some() {
            p.notice.info role="status" { "The call was approved. It runs once if the agent repeats it; this expires " (context.render_time(approval.expires_at)) "." }
        } @else if approval.status == ApprovalStatus::Completed && is_gateway_call {
            p.notice role="status" { "The call was approved, and the agent has repeated it. " a href="/console/gateway-calls" { "See its outcome" } "." }
        } @else if approval.status == ApprovalStatus::Completed {
            p.notice role="status" { "The call was approved, and it has run." }
        } @else if approval.status == ApprovalStatus::Approved {
            p.notice.info role="status" { "The call was approved, and has not run yet. " a href=(context.path) { "Reload" } }
        }
        section.card { dl.properties {
            @match &scan {
                Some(scan) => (render_property("Scan status", render_badge(scan.status))),
                None => (render_property("Status", render_badge(approval.status))),
            }
            (render_property("Agent", render_actor_with_trust(&context, &requester)))
            (render_property("Requested", context.render_time(approval.created_at)))
            @if let Some(decided) = &approval.decided { (render_property("Decided by", context.render_actor(&decided.by))) }
            (render_property("Reason", render_text(&approval.reason)))
        } }
        (render_card(if is_gateway_call { "Gateway call" } else { "Referenced records" }, call_context))
        (render_text_card("Arguments", &approval.arguments))
        @if scan.is_none() { (render_text_card("Result", &approval.result)) }
        @if approval.status == ApprovalStatus::Pending { (render_card("Decide", context.render_form(&forms::DECIDE_APPROVAL_FORM, &approval))) }
    };
    context.render_page(&format!("Approval of {}", approval.tool), content)
}
