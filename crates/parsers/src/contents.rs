//! The result of parsing a file.

use model::frameworks::{ControlStatus, RowPosition};

use crate::RowError;

#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    /// A scanner report, whose entries were added to the [`ReportBuilder`](crate::ReportBuilder).
    Report,
    Catalog(Catalog),
    ControlStates(StateTable),
    Mapping(Vec<PairRow>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Catalog {
    pub title: String,
    pub version: String,
    /// Empty if the catalog names no organisation.
    pub standard_body: String,
    pub controls: Vec<CatalogControl>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CatalogControl {
    /// The display form, such as `AC-2(1)`. Unique within the catalog, ignoring case.
    pub id: String,
    /// At most 200 characters.
    pub title: String,
    /// The statement with its parameters expanded. At most 64 KB.
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateTable {
    pub rows: Vec<StateRow>,
    /// Returned with the valid rows, so that one error can also list the rows that the server rejects.
    pub errors: Vec<RowError>,
    /// The number of section rows and rows without a status.
    pub skipped_count: usize,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateRow {
    pub position: RowPosition,
    /// As in [`ControlCell`].
    pub framework: Option<String>,
    pub control: String,
    /// This and the following fields are `None` for a blank cell. At least one is set.
    pub status: Option<ControlStatus>,
    pub owner: Option<String>,
    pub note: Option<String>,
    pub review_interval_days: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PairRow {
    pub position: RowPosition,
    pub left: ControlCell,
    pub right: ControlCell,
}

/// A reference to a control in a table cell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlCell {
    /// The slug of a built-in framework, or any other name in lower case.
    pub framework: Option<String>,
    /// The id as written, without a `slug:` prefix.
    pub control: String,
}
