//! The built-in frameworks, control ids and control statuses.

pub mod built_in;
mod control_id;
pub mod related;

use std::fmt::{self, Display};

pub use control_id::normalize_control_id;

use crate::text::quote_truncated;

crate::string_enum!(ControlStatus {
    Implemented,
    Partial,
    NotImplemented,
    NotApplicable
});

/// A row of a table of controls, numbered as a spreadsheet application shows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowPosition {
    /// `None` for a CSV file.
    pub sheet: Option<String>,
    pub number: u64,
}

impl Display for RowPosition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "row {}", self.number)?;
        match &self.sheet {
            Some(sheet) => write!(formatter, " of {}", quote_truncated(sheet)),
            None => Ok(()),
        }
    }
}
