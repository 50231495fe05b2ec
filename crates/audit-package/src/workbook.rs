//! Writes tables as the sheets of a workbook. Text is always a string cell, and never a formula.

use model::{
    text::{get_array_items, to_plain_text, truncate_chars},
    time::Time,
};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};
use serde_json::Value;
use shared::{Error, Result};

const MAX_CELL_CHARS: usize = 16_000;

/// A heading, and the column's width in characters.
pub type Column = (&'static str, u16);

pub struct Table {
    pub name: &'static str,
    /// Shown above the headings.
    pub caption: String,
    pub columns: &'static [Column],
    /// Each is an array of cells.
    pub rows: Vec<Value>,
}

/// `2027-01-31 09:00`, in UTC.
pub fn format_minute(time: Time) -> String {
    time.to_string()
        .chars()
        .take(16)
        .collect::<String>()
        .replace('T', " ")
}

/// Formats `in_progress` as `In progress`.
pub fn format_label(value: impl ToString) -> String {
    let text = value.to_string().replace('_', " ");
    text.chars()
        .take(1)
        .flat_map(char::to_uppercase)
        .chain(text.chars().skip(1))
        .collect()
}

fn convert_error(error: XlsxError) -> Error {
    match error {
        XlsxError::RowColumnLimitError => Error::Validation(
            "a sheet would have more than 1,048,576 rows; choose a shorter period".to_owned(),
        ),
        other => Error::internal(other),
    }
}

/// Rows go to temporary files, so memory does not grow with them.
#[derive(Default)]
pub struct WorkbookWriter {
    workbook: Workbook,
    /// By sheet.
    next_rows: Vec<u32>,
}

fn write_header(sheet: &mut Worksheet, table: &Table) -> Result<(), XlsxError> {
    sheet
        .set_name(table.name)?
        .set_freeze_panes(2, 0)?
        .write_string(0, 0, &table.caption)?;
    for (index, (heading, width)) in (0..).zip(table.columns) {
        sheet
            .set_column_width(index, *width)?
            .write_string_with_format(1, index, *heading, &Format::new().set_bold())?;
    }
    Ok(())
}

impl WorkbookWriter {
    /// Returns the sheet's index.
    pub fn add_sheet(&mut self, table: &Table) -> Result<usize> {
        self.workbook
            .add_worksheet_with_constant_memory()
            .and_then(|sheet| write_header(sheet, table))
            .map_err(convert_error)?;
        let sheet_index = self.next_rows.len();
        self.next_rows.push(2);
        table
            .rows
            .iter()
            .try_for_each(|row| self.append_row(sheet_index, row))
            .map(|()| sheet_index)
    }

    pub fn append_row(&mut self, sheet_index: usize, cells: &Value) -> Result<()> {
        let sheet = self
            .workbook
            .worksheet_from_index(sheet_index)
            .map_err(convert_error)?;
        let row = self.next_rows[sheet_index];
        for (column, cell) in (0..).zip(get_array_items(cells)) {
            match cell.as_f64() {
                Some(number) => sheet.write_number(row, column, number),
                None => sheet.write_string(
                    row,
                    column,
                    truncate_chars(&to_plain_text(cell), MAX_CELL_CHARS),
                ),
            }
            .map_err(convert_error)?;
        }
        self.next_rows[sheet_index] += 1;
        Ok(())
    }

    pub async fn into_bytes(mut self) -> Result<Vec<u8>> {
        tokio::task::spawn_blocking(move || self.workbook.save_to_buffer().map_err(convert_error))
            .await
            .map_err(Error::internal)?
    }
}
