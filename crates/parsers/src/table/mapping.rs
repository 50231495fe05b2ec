//! A table of pairs of related controls.

use super::{
    cells::{parse_control_cell, parse_framework_heading},
    rows::{MAX_HEADER_SEARCH_ROWS, Row},
    statuses::parse_status,
};
use crate::{ControlCell, PairRow, prelude::*};

const MAX_CONTROLS_PER_CELL: usize = 200;

struct Columns {
    left: Column,
    right: Column,
    column_count: usize,
}

#[derive(Clone, Copy)]
struct Column {
    index: usize,
    framework: Option<&'static str>,
}

/// Returns `None` if `rows` are not a mapping.
pub fn parse_pairs(rows: &[Row]) -> Option<Result<Vec<PairRow>>> {
    let leading_rows = || rows.iter().take(MAX_HEADER_SEARCH_ROWS);
    let header = leading_rows()
        .enumerate()
        .find_map(|(index, row)| Some((index, Columns::from_header(row)?)));
    if let Some((index, columns)) = header {
        return Some(columns.parse(rows.get(index), &rows[index..]));
    }
    let columns = leading_rows().find_map(Columns::from_pair)?;
    let start_index = rows
        .iter()
        .position(|row| row.cells.iter().any(|cell| is_prefixed(cell)))?;
    Some(columns.parse(None, &rows[start_index..]))
}

/// Whether `cell` has the form `slug:id`.
fn is_prefixed(cell: &str) -> bool {
    cell.split_once(':').is_some_and(|(slug, id)| {
        slug.starts_with(char::is_alphabetic)
            && !slug.contains(' ')
            && id.starts_with(char::is_alphanumeric)
    })
}

impl Columns {
    fn from_header(header: &Row) -> Option<Self> {
        Self::select(
            header,
            |cell| parse_framework_heading(cell).is_some(),
            parse_framework_heading,
        )
    }

    /// For a table whose header, if any, names no framework.
    fn from_pair(row: &Row) -> Option<Self> {
        Self::select(row, is_prefixed, |_| None)
    }

    /// Selects the two cells that name a framework, or the row's only two cells if one of them does.
    fn select(
        row: &Row,
        names_framework: fn(&str) -> bool,
        get_framework: fn(&str) -> Option<&'static str>,
    ) -> Option<Self> {
        let non_empty_columns: Vec<_> = row.list_non_empty_columns().collect();
        let framework_columns: Vec<_> = non_empty_columns
            .iter()
            .copied()
            .filter(|&index| names_framework(row.get_cell(index)))
            .collect();
        let ((&[left, right], _) | (&[_], &[left, right])) =
            (&framework_columns[..], &non_empty_columns[..])
        else {
            return None;
        };
        let build_column = |index| Column {
            index,
            framework: get_framework(row.get_cell(index)),
        };
        Some(Self {
            left: build_column(left),
            right: build_column(right),
            column_count: row.cells.len(),
        })
    }

    fn parse(&self, header: Option<&Row>, rows: &[Row]) -> Result<Vec<PairRow>> {
        // Without a header, a row may have more cells than the first row, unless one of them is a control.
        let column_count = self.column_count;
        let has_extra_cells = |row: &Row| {
            row.cells
                .iter()
                .skip(column_count)
                .any(|cell| header.is_some() || is_prefixed(cell))
        };
        let parse_row = |row: &Row| {
            if has_extra_cells(row) {
                return Err(format!(
                    "{} cells where the table has {column_count}; quote a list of controls",
                    row.cells.len()
                ));
            }
            let left_controls = self.left.parse_controls(row)?;
            let right_controls = self.right.parse_controls(row)?;
            if left_controls.len() > 1 && right_controls.len() > 1 {
                return Err("both cells list several controls, so the pairs are ambiguous".into());
            }
            let position = row.position.clone();
            let pairs = left_controls.into_iter().cartesian_product(right_controls);
            Ok(pairs.map(move |(left, right)| PairRow {
                position: position.clone(),
                left,
                right,
            }))
        };
        let (pairs, mut errors): (Vec<_>, Vec<_>) = rows
            .iter()
            .filter(|row| header.is_none_or(|header| header.cells != row.cells))
            .map(|row| parse_row(row).map_err(|cause| row.build_error(cause)))
            .flatten_ok()
            .partition_result();
        if pairs.is_empty() && errors.is_empty() {
            errors.extend(header.map(|header| header.build_error("no row follows the header")));
        }
        if errors.is_empty() {
            Ok(pairs)
        } else {
            Err(ParseError::from_rows(errors))
        }
    }
}

impl Column {
    fn parse_controls(&self, row: &Row) -> Result<Vec<ControlCell>, String> {
        let cell = row.get_cell(self.index);
        if parse_status(cell, &[]).is_some() {
            return Err(format!(
                "{} is not a control; a table of states needs the header `control_id,status`",
                quote_truncated(cell)
            ));
        }
        let mut controls: Vec<_> = cell
            .split([',', ';', '\n'])
            .map(str::trim)
            .filter(|id| !id.is_empty())
            .map(parse_control_cell)
            .collect();
        if controls.is_empty() || controls.iter().any(|control| control.control.is_empty()) {
            return Err(format!(
                "the control in column {} is missing",
                self.index + 1
            ));
        }
        if controls.len() > MAX_CONTROLS_PER_CELL {
            return Err(format!(
                "column {} lists more than {MAX_CONTROLS_PER_CELL} controls",
                self.index + 1
            ));
        }
        for control in controls
            .iter_mut()
            .filter(|control| control.framework.is_none())
        {
            control.framework = self.framework.map(str::to_owned);
        }
        Ok(controls)
    }
}
