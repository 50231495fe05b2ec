//! Parse errors.

use std::{fmt::Write, io};

use itertools::Itertools;
use model::{frameworks::RowPosition, text::quote_truncated};

const MAX_REPORTED_ROW_COUNT: usize = 20;

pub type Result<T, E = ParseError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("the file could not be read: {0}")]
    Io(#[from] io::Error),
    #[error("line {line}, column {column}: {cause}")]
    Json {
        line: usize,
        column: usize,
        cause: String,
    },
    /// The syntax is valid, but the content violates the format.
    #[error("{location}: {cause}")]
    Invalid { location: String, cause: String },
    /// The first `MAX_REPORTED_ROW_COUNT` invalid rows of a table, and the number of all invalid rows.
    #[error("{}", format_row_errors(.rows, *.total_count))]
    InvalidRows {
        rows: Vec<RowError>,
        total_count: usize,
    },
    /// Each status that has no meaning yet, with its row count.
    #[error(
        "no control was set; unknown statuses: {}. Map each to implemented, partial, not_implemented or not_applicable",
        format_unknown_statuses(.0)
    )]
    UnknownStatuses(Vec<(String, usize)>),
    #[error("{0}")]
    InvalidTable(String),
    #[error(
        "{0}; expected a SARIF 2.1.0, ASFF, OCSF or CycloneDX JSON report, an OSCAL catalog in JSON, XML or YAML, \
         or a CSV or .xlsx file of control states or of related controls"
    )]
    UnknownFormat(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowError {
    pub position: RowPosition,
    pub cause: String,
}

impl ParseError {
    pub(crate) fn invalid(location: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Invalid {
            location: location.into(),
            cause: cause.into(),
        }
    }

    pub fn from_rows(mut rows: Vec<RowError>) -> Self {
        let total_count = rows.len();
        rows.truncate(MAX_REPORTED_ROW_COUNT);
        Self::InvalidRows { rows, total_count }
    }
}

impl From<serde_json::Error> for ParseError {
    fn from(error: serde_json::Error) -> Self {
        if error.is_io() {
            return Self::Io(error.into());
        }
        let line = error.line();
        let column = error.column();
        let message = error.to_string();
        let message = message
            .strip_suffix(&format!(" at line {line} column {column}"))
            .unwrap_or(&message);
        let cause = if error.is_eof() {
            "the file is truncated: unexpected end of JSON".into()
        } else if message == "invalid unicode code point" {
            "the text is not valid Unicode; save the file as UTF-8".into()
        } else if error.is_syntax() {
            format!("not valid JSON: {message}")
        } else {
            model::text::truncate_chars(message, 400)
        };
        Self::Json {
            line,
            column,
            cause,
        }
    }
}

fn format_unknown_statuses(statuses: &[(String, usize)]) -> String {
    let format_status = |(status, row_count): &(String, usize)| {
        let noun = if *row_count == 1 { "row" } else { "rows" };
        format!("{} ({row_count} {noun})", quote_truncated(status))
    };
    statuses.iter().map(format_status).join(", ")
}

fn format_row_errors(rows: &[RowError], total_count: usize) -> String {
    let mut message = rows
        .iter()
        .map(|row| format!("{}: {}", row.position, row.cause))
        .join("\n");
    if total_count > rows.len() {
        let _ = write!(
            message,
            "\nand {} more invalid rows",
            total_count - rows.len()
        );
    }
    message
}
