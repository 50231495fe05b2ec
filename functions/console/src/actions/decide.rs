//! `POST /console/inbox/decide`: signs or rejects the selected inbox items.

use domain::{
    approvals::{APPROVE, ApprovalDecision, REJECT},
    evidence::{EvidenceReview, REVIEW_EVIDENCE, ReviewDecision},
    findings::{FindingId, FindingUpdate, UPDATE_FINDING},
    scans::Scan,
};
use futures::{StreamExt, stream};

use super::{idempotency::run_idempotent, retry::render_confirmation};
use crate::{
    pages::{
        approvals::{fetch_started_scan, find_call_error, render_scan_outcome},
        inbox::InboxItem,
    },
    prelude::*,
};

const MAX_ITEM_COUNT: usize = 100;
const CONCURRENCY: usize = 8;

pub async fn handle_decision(context: PageContext, body: Bytes) -> PageResult {
    let form_data = FormData::parse(&body);
    context.require_writer()?;
    if context.check_csrf_token(&form_data).is_err() {
        return render_confirmation(&context, None, &form_data).await;
    }
    run_idempotent(&context, &body, decide_items(&context, &form_data)).await
}

async fn decide_items(context: &PageContext, form_data: &FormData) -> PageResult {
    let (is_signed, notice) = match form_data.get("decision") {
        Some("sign") => (true, "signed"),
        Some("reject") => (false, "rejected"),
        _ => return Err(Error::invalid("decision", "must be sign or reject").into()),
    };
    let reason = form_data.get("reason");
    let reason = reason.filter(|reason| !reason.trim().is_empty());
    let items: Vec<InboxItem> = form_data
        .get_all("item")
        .take(MAX_ITEM_COUNT)
        .map(str::parse)
        .try_collect()?;
    let results: Vec<_> = stream::iter(items.clone())
        .map(|item| decide_item(context, item, is_signed, reason.map(str::to_owned)))
        .buffered(CONCURRENCY)
        .collect()
        .await;
    if results.iter().all(|result| matches!(result, Ok(None))) {
        let notice = if items.is_empty() { "nothing" } else { notice };
        return redirect_to(&format!("/console/inbox?done={notice}"));
    }
    let success_count = results.iter().flatten().count();
    let content = html! {
        @if success_count < items.len() { p { (success_count) " of " (items.len()) " succeeded." } }
        @for (item, result) in items.iter().zip(&results) {
            @let outcome = result.as_ref().map_or_else(render_error, |scan| scan.as_ref().map_or_default(render_scan_outcome));
            @if !is_empty(&outcome) { section.card { h2 { (item.render_name(context).await) } (outcome) } }
        }
        p { a href="/console/inbox" { "Back to the inbox" } }
    };
    context.render_page("Results", content)
}

/// Returns the scan that the decision started, if any, because it can still fail.
async fn decide_item(
    context: &PageContext,
    item: InboxItem,
    is_signed: bool,
    reason: Option<String>,
) -> Result<Option<Scan>> {
    match item {
        InboxItem::Claim { finding_id, as_of } => {
            let update = FindingUpdate {
                target: FindingId { finding_id },
                confirm_claim: is_signed,
                reject_claim: !is_signed,
                as_of: Some(as_of),
                note: reason,
                ..FindingUpdate::default()
            };
            context.invoke(&UPDATE_FINDING, update).await.and(Ok(None))
        }
        InboxItem::Evidence(evidence_id) => {
            let review = EvidenceReview {
                evidence_id,
                decision: match is_signed {
                    true => ReviewDecision::Accept,
                    false => ReviewDecision::Reject,
                },
                reason,
            };
            context.invoke(&REVIEW_EVIDENCE, review).await.and(Ok(None))
        }
        InboxItem::Approval(approval_id) => {
            let operation = if is_signed { &APPROVE } else { &REJECT };
            let decision = ApprovalDecision {
                approval_id,
                reason,
            };
            let approval = context.invoke(operation, decision).await?;
            match find_call_error(&approval) {
                Some(error) => Err(error),
                None => fetch_started_scan(context, &approval).await,
            }
        }
    }
}
