//! The expiry of evidence, and how changes to it are undone.

use super::{
    control_status::refresh_controls,
    record::{Evidence, EvidenceStatus},
};
use crate::{
    alerts::raise_alert,
    frameworks::ControlStates,
    prelude::*,
    revert::{ALL_FIELDS, MODIFIED_BY_OTHERS, revert_fields},
    settings::AlertKind,
};

impl RecordKind for Evidence {
    const ON_DUE: OnDue = OnDue::Transaction("expire", |context, id| {
        Box::pin(process_expiry(context, id))
    });
    const ON_UNDO: OnUndo = OnUndo::UnlessApproved(Self::UNDO);

    const TEXT_FIELDS: &[TextField<Self>] = &[
        text_field!(title),
        text_field!(content),
        text_field!(url),
        // The redaction's job erases the files themselves.
        ("files", |evidence| {
            evidence
                .files
                .iter_mut()
                .for_each(|file| file.name.redact())
        }),
        text_field!(reason),
    ];

    fn title(&self) -> String {
        self.title.clone()
    }
}

/// Raises the alert that precedes the expiry, or stores the expiry.
async fn process_expiry(context: OperationContext, id: &str) -> Result<()> {
    let Some(mut evidence) = context.find_unchecked::<Evidence>(id).await? else {
        return Ok(());
    };
    if evidence
        .get_alert_time()
        .is_some_and(|at| at <= context.now)
    {
        evidence.expiry_alerted_at = Some(context.now);
        raise_alert(&context, AlertKind::EvidenceExpiring, [evidence.id], 1)?;
    }
    context.put(&evidence)?;
    refresh_controls(&context, &evidence).await
}

/// Rewrites the accepted evidence of format 1 and its controls, which lack the expiry alert and the current score projection.
pub async fn migrate_evidence(context: &OperationContext) -> Result<()> {
    let queries = context.build_list_queries::<Evidence>(
        ListFilter::by_status(Some(EvidenceStatus::Accepted)),
        &KeyRange::All,
    );
    let mut ids = Vec::new();
    context
        .for_each_record(queries, |evidence: Evidence| ids.push(evidence.id))
        .await?;
    for id in ids {
        let stage_rewrite = |context: OperationContext| async move {
            let evidence: Evidence = context.fetch_referenced(id).await?;
            context.put(&evidence)?;
            refresh_controls(&context, &evidence).await?;
            let slug = evidence.control_id.split(':').next().unwrap_or_default();
            context.put(&ControlStates::load(&context, slug).await?)
        };
        context
            .run_separate_transaction("migrate", stage_rewrite)
            .await?;
    }
    Ok(())
}

impl Undo for Evidence {
    /// A review changes the control's state after the evidence, and changes are undone in reverse
    /// order, so the state is already reverted.
    async fn undo_change(
        self,
        context: &OperationContext,
        request: UndoRequest<'_>,
    ) -> Result<UndoOutcome> {
        if !request.change.is_creation() {
            let outcome = revert_fields(context, self.clone().without_expiry(), request, |_| {
                ALL_FIELDS
            })
            .await?;
            refresh_controls(context, &self).await.map(|()| outcome)
        } else if self.is_reviewed() {
            Ok(MODIFIED_BY_OTHERS)
        } else if self.status == EvidenceStatus::Withdrawn {
            Ok(UndoOutcome::NoChange)
        } else {
            context.put(&Self {
                status: EvidenceStatus::Withdrawn,
                ..self
            })?;
            Ok(UndoOutcome::Reverted("withdrawn"))
        }
    }
}
