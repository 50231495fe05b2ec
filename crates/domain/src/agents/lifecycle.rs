//! Raises the key age alert, and withdraws a recalled agent's reviews.

use shared::engine::redaction::build_redacted_object;

use super::{record::Agent, trust::withdraw_reviews};
use crate::{
    alerts::{AlertKind, raise_alert},
    prelude::*,
};

async fn alert_on_old_key(context: OperationContext, id: &str) -> Result<()> {
    let Some(agent) = context.find_if_due::<Agent>(id).await? else {
        return Ok(());
    };
    raise_alert(&context, AlertKind::KeyOld, [agent.id], 1)?;
    context.put(&Agent {
        key_age_was_alerted: true,
        ..agent
    })
}

impl RecordKind for Agent {
    const ON_DUE: OnDue = OnDue::Transaction("key_age", |context, id| {
        Box::pin(alert_on_old_key(context, id))
    });
    const ON_UNDO: OnUndo =
        OnUndo::Always(|context, request| Box::pin(undo_change(context, request)));

    const TEXT_FIELDS: &[TextField<Self>] = &[
        text_field!(name),
        text_field!(description),
        ("metadata", |agent| agent.metadata = build_redacted_object()),
    ];

    fn title(&self) -> String {
        self.name.clone()
    }
}

/// An agent changes another agent only by reviewing its work.
async fn undo_change(context: &OperationContext, request: UndoRequest<'_>) -> Result<UndoOutcome> {
    let UndoRequest {
        audit_record,
        change,
        period,
    } = request;
    if change.id == audit_record.actor.id
        || !withdraw_reviews(context, &change.id, &audit_record.actor.id, period).await?
    {
        return Ok(UndoOutcome::NoChange);
    }
    Ok(UndoOutcome::Reverted(
        "its reviews of this agent were withdrawn",
    ))
}
