//! Reads the rows of a CSV file.

use std::{cmp::Reverse, io::Read};

use super::rows::{MAX_HEADER_SEARCH_ROWS, Row};
use crate::{RowError, prelude::*};

const MAX_TABLE_BYTES: usize = 16 << 20;
const MAX_ROW_COUNT: usize = 100_000;
/// Further columns are ignored.
const MAX_COLUMN_COUNT: usize = 256;
/// Appended to the text as a separate row. If it ends up in another row, a quote was not closed.
const END_SENTINEL: &str = "\0";

/// Converts line endings to `\n`.
pub fn read_text(source: &mut Source) -> Result<String> {
    let bytes = source.read_prefix(MAX_TABLE_BYTES + 1)?;
    if bytes.contains(&0) {
        let cause = "the file is not UTF-8 text (unpack an archive; save a workbook as .xlsx without a password, \
            or as CSV UTF-8)";
        return Err(ParseError::UnknownFormat(cause.into()));
    }
    if bytes.len() > MAX_TABLE_BYTES {
        return Err(ParseError::UnknownFormat(
            "the file exceeds the 16 MB limit for a table".into(),
        ));
    }
    // Ids and statuses are ASCII, so lossy decoding affects only the other columns.
    Ok(String::from_utf8_lossy(&bytes)
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

pub fn quote_first_line(text: &str) -> String {
    quote_truncated(find_non_blank(text.lines()).unwrap_or_default())
}

/// The possible separators, the one that splits the most leading rows first.
pub fn rank_separators(text: &str) -> [u8; 4] {
    let mut separators = *b",;\t|";
    separators.sort_by_cached_key(|&separator| {
        let records = read_records(text, separator).take(MAX_HEADER_SEARCH_ROWS);
        Reverse(records.filter(|record| record.len() > 1).count())
    });
    separators
}

/// Returns the rows before the first error, and that error.
pub fn split_rows(text: &str, separator: u8) -> (Vec<Row>, Option<RowError>) {
    let mut rows = Vec::new();
    // A spreadsheet shows a cell with line breaks as one row, and does not show a `sep=` line.
    let mut hidden_line_count = u64::from(text.starts_with("sep="));
    for record in read_records(text, separator) {
        let position = RowPosition {
            sheet: None,
            number: get_line_number(text, &record) - hidden_line_count,
        };
        let content = record.as_slice();
        let cause = if content != END_SENTINEL && content.ends_with(END_SENTINEL) {
            "a quote opens here and is never closed".to_owned()
        } else if rows.len() > MAX_ROW_COUNT {
            format!("a table may have at most {MAX_ROW_COUNT} rows")
        } else {
            hidden_line_count += content.matches('\n').count() as u64;
            rows.extend(Row::new(position, record.iter().take(MAX_COLUMN_COUNT)));
            continue;
        };
        return (rows, Some(RowError { position, cause }));
    }
    (rows, None)
}

fn read_records(text: &str, separator: u8) -> impl Iterator<Item = csv::StringRecord> {
    let input = text
        .as_bytes()
        .chain(&b"\n"[..])
        .chain(END_SENTINEL.as_bytes());
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(input);
    // A flexible reader of UTF-8 in memory has no errors.
    reader.into_records().flatten()
}

/// The position of `record` precedes any empty lines before it, so those are added.
fn get_line_number(text: &str, record: &csv::StringRecord) -> u64 {
    record.position().map_or(1, |position| {
        let rest = text.get(position.byte() as usize..).unwrap_or_default();
        position.line() + rest.bytes().take_while(|&byte| byte == b'\n').count() as u64
    })
}
