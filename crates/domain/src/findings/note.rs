//! A note on a finding, ticket or piece of evidence.

use crate::prelude::*;

/// A note has its own classification, because its author may have been shown data above the
/// record's.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    pub text: String,
    pub by: Actor,
    pub at: Time,
    pub classification: Classification,
}

impl Redact for Note {
    fn redact(&mut self) {
        self.text.redact();
    }
}

impl Note {
    pub fn new(
        context: &OperationContext,
        text: String,
        min_classification: Classification,
    ) -> Self {
        Self {
            text,
            by: context.caller.actor(),
            at: context.now,
            classification: context.caller.classify_write(Some(min_classification)),
        }
    }

    /// Returns `note` if the caller is cleared for it, and records the disclosure.
    pub fn filter_visible(context: &OperationContext, note: Option<Self>) -> Option<Self> {
        note.filter(|note| note.classification <= context.caller.clearance())
            .inspect(|note| context.raise_max_disclosed(note.classification))
    }
}
