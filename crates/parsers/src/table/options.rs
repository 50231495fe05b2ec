//! What the user states about a table.

use super::statuses::StatusMapping;

#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    /// The slug of the framework of ids that name none.
    pub framework: Option<String>,
    pub status_map: Vec<StatusMapping>,
}
