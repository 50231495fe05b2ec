//! Updates a finding.

use futures::{FutureExt, future::OptionFuture};

use super::{
    claims::{FindingUpdate, UpdateResult, apply_update},
    earlier_notes::{EarlierNotes, add_note},
    record::{Finding, ReportedText},
    view::FindingView,
};
use crate::{
    agents::record_review,
    alerts::{AlertKind, raise_alert, raise_event},
    frameworks::resolve_control_ids,
    prelude::*,
    settings::get_cached_due_days,
};

pub async fn update_finding(
    context: OperationContext,
    input: FindingUpdate,
) -> Result<FindingView> {
    let (finding, is_newly_claimed) = stage_update(&context, input).await?;
    if is_newly_claimed {
        raise_event(&context, AlertKind::ClaimWaiting, [finding.id], 1).await?;
    }
    Ok(finding)
}

/// Also returns whether the update has made a claim.
pub async fn stage_update(
    context: &OperationContext,
    mut input: FindingUpdate,
) -> Result<(FindingView, bool)> {
    let finding_id = input.target.finding_id;
    let controls = async {
        let Some(requested_ids) = input.control_id.take() else {
            return Ok(None);
        };
        resolve_control_ids(context, requested_ids).await.map(Some)
    };
    let (finding, _, (), control_ids, due_days) = try_join!(
        context.fetch_for_response::<Finding>("finding_id", finding_id),
        OptionFuture::from(
            input
                .note
                .as_ref()
                .map(|_| context.find_unchecked::<EarlierNotes>(finding_id))
        )
        .map(Option::transpose),
        check_original(context, finding_id, input.duplicate_of),
        controls,
        get_cached_due_days(context)
    )?;
    let was_critical = finding.is_critical();
    let UpdateResult {
        mut finding,
        reviewed_authors,
        is_confirmation,
    } = apply_update(finding, &context.author(), &input, control_ids)?;
    if input.title.is_some() || input.description.is_some() || input.classification.is_some() {
        context
            .caller
            .require_admin("change a finding's `title`, `description` or `classification`")?;
    }
    for (field, new_text) in [
        (ReportedText::Title, input.title),
        (ReportedText::Description, input.description),
    ] {
        if let Some(new_text) = new_text {
            finding.edit_and_lock(field, |text| *text = new_text);
        }
    }
    if let Some(raised) = input
        .classification
        .filter(|&new| new > finding.classification)
    {
        for hooks in context.app.registry().hooks() {
            hooks
                .on_classification_raise(context, finding.id, raised)
                .await?;
        }
    }
    finding.classification = input.classification.unwrap_or(finding.classification);
    finding
        .ownership
        .apply_update(&input.ownership, &context.caller, finding.classification)?;
    if let Some(text) = input.note {
        add_note(context, &mut finding, text).await?;
    }
    finding.updated_at = Some(context.now);
    context.put(&finding)?;
    if finding.is_critical() && !was_critical {
        raise_alert(context, AlertKind::CriticalFinding, [finding.id], 1)?;
    }
    try_join_all(
        reviewed_authors
            .iter()
            .map(|author| record_review(context, author, is_confirmation)),
    )
    .await?;
    let is_newly_claimed = finding
        .list_claim_attributions()
        .any(|made| *made == context.attribution());
    Ok((
        FindingView::new(context, finding, due_days, true),
        is_newly_claimed,
    ))
}

/// Two findings that duplicate each other would both be closed.
async fn check_original(
    context: &OperationContext,
    finding_id: Uuid,
    original_id: Option<Uuid>,
) -> Result<()> {
    let Some(original_id) = original_id else {
        return Ok(());
    };
    let original: Finding = context.fetch_visible("duplicate_of", original_id).await?;
    if original_id == finding_id || original.get_duplicate_of().is_some() {
        bail_invalid!(
            "duplicate_of",
            "must be another finding, which is not itself a duplicate"
        );
    }
    // The commit then fails if the original has changed since this read.
    context.put(&original)
}
