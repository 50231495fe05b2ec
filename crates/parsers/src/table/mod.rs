//! Spreadsheets of control states or control mappings, as CSV or as a workbook.

mod cells;
mod control_ids;
mod delimited;
mod layout;
mod mapping;
mod options;
mod rows;
mod states;
mod statuses;
mod workbook;

use layout::Layout;
pub use options::TableOptions;
use rows::Row;
pub use statuses::StatusMapping;
pub use workbook::is_zip_archive;

use crate::{Contents, prelude::*, source::ReadSeek};

const EXPECTED_TABLE: &str = "a header row above a column of control ids and a column of statuses \
    (such as `control_id` and `status`), or two columns of related controls";

pub fn parse_csv(source: &mut Source, options: &TableOptions) -> Result<Contents> {
    let text = delimited::read_text(source)?;
    for separator in delimited::rank_separators(&text) {
        let (rows, syntax_error) = delimited::split_rows(&text, separator);
        if let Some(contents) = parse_sheets(&[rows], options).transpose() {
            return syntax_error.map_or(contents, |error| Err(ParseError::from_rows(vec![error])));
        }
    }
    Err(ParseError::UnknownFormat(format!(
        "the file starts with {}, and lacks {EXPECTED_TABLE}",
        delimited::quote_first_line(&text)
    )))
}

pub fn parse_workbook(file: &mut dyn ReadSeek, options: &TableOptions) -> Result<Contents> {
    parse_sheets(&workbook::read_sheets(file)?, options)?
        .ok_or_else(|| ParseError::InvalidTable(format!("no visible sheet has {EXPECTED_TABLE}")))
}

/// Statuses take precedence, because a table of states often lists related controls too.
fn parse_sheets(sheets: &[Vec<Row>], options: &TableOptions) -> Result<Option<Contents>> {
    let layouts = sheets
        .iter()
        .filter_map(|rows| Layout::detect(rows, options).transpose())
        .collect::<Result<Vec<_>, _>>()?;
    if !layouts.is_empty() {
        return states::parse_states(layouts, options)
            .map(|table| Some(Contents::ControlStates(table)));
    }
    let pairs = sheets.iter().find_map(|rows| mapping::parse_pairs(rows));
    Ok(pairs.transpose()?.map(Contents::Mapping))
}
