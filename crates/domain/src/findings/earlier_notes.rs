//! The notes of a finding before its latest one. They are stored apart, so that no index copies them.

use shared::paging::count_within_bytes;

use super::{note::Note, record::Finding};
use crate::prelude::*;

/// Older notes remain in the finding's history.
const MAX_NOTE_BYTES: usize = 200_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct EarlierNotes {
    finding_id: Uuid,
    /// Oldest first.
    notes: Vec<Note>,
}

impl Record for EarlierNotes {
    const KIND: &str = "finding_notes";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.finding_id.to_string()
    }
}

impl RecordKind for EarlierNotes {
    const ON_DUE: OnDue = OnDue::Never;
    const ON_UNDO: OnUndo = OnUndo::Keep;
    const TEXT_FIELDS: &[TextField<Self>] = &[("note", |earlier| earlier.notes.redact())];
}

/// Every note of `finding`, oldest first. A recall restores an earlier note, which withdraws those after it.
pub async fn load_notes(context: &OperationContext, finding: &Finding) -> Result<Vec<Note>> {
    let Some(latest) = &finding.note else {
        return Ok(Vec::new());
    };
    let earlier = context
        .find_unchecked::<EarlierNotes>(finding.id)
        .await?
        .map_or_default(|earlier| earlier.notes);
    let is_earlier =
        |note: &Note| (note.at, &note.by) != (latest.at, &latest.by) && note.at <= latest.at;
    Ok(earlier
        .into_iter()
        .take_while(is_earlier)
        .chain([latest.clone()])
        .collect())
}

pub async fn add_note(
    context: &OperationContext,
    finding: &mut Finding,
    text: String,
) -> Result<()> {
    let is_stored = context
        .find_unchecked::<EarlierNotes>(finding.id)
        .await?
        .is_some();
    let mut notes = load_notes(context, finding).await?;
    let sizes = notes.iter().rev().map(|note| json!(note).to_string().len());
    notes.drain(..notes.len() - count_within_bytes(MAX_NOTE_BYTES, sizes));
    if is_stored || !notes.is_empty() {
        context.put(&EarlierNotes {
            finding_id: finding.id,
            notes,
        })?;
    }
    finding.note = Some(Note::new(context, text, finding.classification));
    Ok(())
}
