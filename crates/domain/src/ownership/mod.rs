//! Who works on a finding or a ticket, and where the work is tracked.

use model::search::fold_text;

use crate::prelude::*;

/// The value of the filter `assignee` that matches records without one.
pub const UNASSIGNED: &str = "none";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ownership {
    /// Who works on it, such as a user's `sub`, an email address or a team. In an update, an empty string clears it.
    #[schemars(length(max = 255))]
    pub assignee: Option<String>,
    /// Where the work is tracked, such as a Jira issue. In an update, an empty string clears it.
    #[schemars(length(max = 2048))]
    pub external_url: Option<String>,
}

impl Ownership {
    /// `classification` is the record's. These fields have none of their own, unlike a note.
    pub fn apply_update(
        &mut self,
        update: &Self,
        caller: &Caller,
        classification: Classification,
    ) -> Result<()> {
        let shown = caller.classify_write(Some(classification));
        if shown > classification && *update != Self::default() {
            bail!(
                PermissionDenied,
                "this agent has read {shown} data, so it cannot write `assignee` or `external_url` on a record that is {classification}"
            );
        }
        if let Some(assignee) = update.assignee.as_deref().map(str::trim) {
            if assignee.contains(char::is_control) {
                bail_invalid!("assignee", "must be one line of text");
            }
            self.assignee = Some(assignee.to_owned()).filter(|assignee| !assignee.is_empty());
        }
        if let Some(url) = update.external_url.as_deref().map(str::trim) {
            let parsed = (!url.is_empty()).then(|| parse_web_url(url)).transpose();
            self.external_url = parsed
                .map_err(|problem| Error::invalid("external_url", problem))?
                .map(|_| url.to_owned());
        }
        Ok(())
    }

    /// The assignee as the filter `assignee` compares it.
    pub fn fold_assignee(&self) -> String {
        fold_text(self.assignee.as_deref().unwrap_or(UNASSIGNED))
    }
}
