//! Formats a list of records as a table for the terminal.

pub(crate) use api::{columns, export::Column};
use comfy_table::{Table, presets::NOTHING};
use model::text::truncate_chars;

use crate::terminal::escape_control_chars;

/// The length limit of a title.
const MAX_CELL_CHARS: usize = 500;

pub fn format_table<Row>(rows: &[Row], columns: &[Column<Row>]) -> String {
    let names: Vec<_> = columns.iter().map(|column| column.name).collect();
    format_rows(
        &names,
        rows.iter().map(|row| {
            columns
                .iter()
                .map(|column| (column.format_cell)(row))
                .collect()
        }),
    )
}

pub fn format_rows(names: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING);
    table.set_header(
        names
            .iter()
            .map(|name| name.replace('_', " ").to_uppercase()),
    );
    for cells in rows.map(Vec::into_iter) {
        table.add_row(
            cells.map(|cell| truncate_chars(&escape_control_chars(&cell), MAX_CELL_CHARS)),
        );
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
