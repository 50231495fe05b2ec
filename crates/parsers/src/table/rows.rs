//! A non-empty row of trimmed cells.

use model::frameworks::RowPosition;

use crate::RowError;

/// Title and note rows may precede the header.
pub const MAX_HEADER_SEARCH_ROWS: usize = 30;

pub struct Row {
    pub position: RowPosition,
    /// Trailing empty cells are removed.
    pub cells: Vec<String>,
}

impl Row {
    /// Returns `None` for a blank row or a comment.
    pub fn new(
        position: RowPosition,
        cells: impl Iterator<Item = impl AsRef<str>>,
    ) -> Option<Self> {
        let mut cells: Vec<_> = cells.map(|cell| normalize_cell(cell.as_ref())).collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        match &cells[..] {
            [] => None,
            // In a longer row, `#` may be the heading of a row-number column.
            [cell] if cell.starts_with('#') => None,
            _ => Some(Self { position, cells }),
        }
    }

    pub fn get_cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn list_non_empty_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.cells.len()).filter(|&column| !self.get_cell(column).is_empty())
    }

    pub fn build_error(&self, cause: impl Into<String>) -> RowError {
        RowError {
            position: self.position.clone(),
            cause: cause.into(),
        }
    }
}

fn normalize_cell(cell: &str) -> String {
    let is_blank = |character: char| {
        character.is_whitespace()
            || character.is_control()
            || "\u{200b}\u{feff}".contains(character)
    };
    let cell = cell.trim_matches(is_blank);
    // Quotes remain after a padded separator, and in `="5.10"`, which stops a spreadsheet from parsing a number.
    let unquoted = cell.trim_prefix('=').strip_circumfix('"', '"');
    let cell = unquoted.map_or(cell, str::trim);
    // Exports escape a formula with a leading apostrophe.
    cell.strip_prefix('\'')
        .filter(|rest| rest.starts_with(['=', '+', '-', '@']))
        .unwrap_or(cell)
        .to_owned()
}
