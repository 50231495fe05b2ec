//! The expiry of a risk acceptance, and how changes to a finding are undone.

use super::{
    dedup_entry::{DedupEntry, Origin},
    record::{Finding, ReportedText},
};
use crate::{
    prelude::*,
    revert::{MODIFIED_BY_OTHERS, revert_fields},
};

impl RecordKind for Finding {
    const ON_DUE: OnDue = OnDue::persist_expiry::<Self>();
    const ON_UNDO: OnUndo = OnUndo::UnlessApproved(Self::UNDO);

    const TEXT_FIELDS: &[TextField<Self>] = &[
        ("title", |finding| {
            finding.edit_and_lock(ReportedText::Title, String::redact)
        }),
        ("description", |finding| {
            finding.edit_and_lock(ReportedText::Description, String::redact)
        }),
        ("rule_id", |finding| {
            finding.edit_and_lock(ReportedText::RuleId, String::redact)
        }),
        ("location", |finding| {
            finding.edit_and_lock(ReportedText::Location, String::redact)
        }),
        ("resource", |finding| {
            finding.edit_and_lock(ReportedText::Resource, String::redact)
        }),
        ("snippet", |finding| {
            finding.edit_and_lock(ReportedText::Snippet, String::redact)
        }),
        text_field!(ownership.assignee),
        text_field!(ownership.external_url),
        text_field!(note),
    ];

    fn title(&self) -> String {
        self.title.clone()
    }
}

impl Undo for Finding {
    async fn undo_change(
        mut self,
        context: &OperationContext,
        request: UndoRequest<'_>,
    ) -> Result<UndoOutcome> {
        if !request.change.is_creation() {
            let mut change = request.change.clone();
            if is_old_identity_taken(context, &change, self.id).await? {
                change.new.shift_remove("origin");
            }
            revert_fields(
                context,
                self,
                UndoRequest {
                    change: &change,
                    ..request
                },
                Self::get_field_group,
            )
            .await
        } else if self.is_recalled() {
            Ok(UndoOutcome::NoChange)
        } else if self.is_modified_by_others() {
            Ok(MODIFIED_BY_OTHERS)
        } else if self.updated_at.is_some_and(|at| at >= request.period.end) {
            Ok(UndoOutcome::Skipped(
                "it was changed after the agent was reinstated",
            ))
        } else {
            self.recall(&context.author());
            context
                .put(&self)
                .map(|()| UndoOutcome::Reverted("resolved as recalled"))
        }
    }
}

/// Whether `change` gave the finding a new identity, and another finding now has the old one.
async fn is_old_identity_taken(
    context: &OperationContext,
    change: &Change,
    finding_id: Uuid,
) -> Result<bool> {
    let Ok(old) = Origin::deserialize(change.get_old_value("origin")) else {
        return Ok(false);
    };
    let new = Origin::deserialize(&change.new["origin"])?;
    if old.build_entry_key() == new.build_entry_key() {
        return Ok(false);
    }
    Ok(DedupEntry::load(context, old.build_entry_key())
        .await?
        .is_some_and(|entry| entry.finding_id != finding_id))
}
