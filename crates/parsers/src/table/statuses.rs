//! The words that spreadsheets use for a control's status and applicability.

use std::str::FromStr;

use model::frameworks::{
    ControlStatus,
    ControlStatus::{Implemented, NotApplicable, NotImplemented, Partial},
};

use crate::prelude::*;

/// In the form of `normalize_name`.
#[rustfmt::skip]
const STATUS_WORDS: [(ControlStatus, &[&str]); 4] = [
    (Implemented, &[
        "implemented", "fullyimplemented", "compliant", "fullycompliant", "met", "fullymet", "inplace", "complete",
        "completed", "done", "satisfied", "effective", "pass", "passed",
    ]),
    (Partial, &[
        "partial", "partially", "partly", "partiallyimplemented", "partlyimplemented", "partiallycompliant",
        "partiallymet", "partiallyinplace", "partiallycomplete", "inprogress", "workinprogress", "underway",
    ]),
    (NotImplemented, &[
        "notimplemented", "notyetimplemented", "noncompliant", "notcompliant", "notmet", "notinplace", "notstarted",
        "planned", "todo", "notdone", "notsatisfied", "otherthansatisfied", "nonexistent", "fail", "failed",
    ]),
    (NotApplicable, &["notapplicable", "na", "excluded", "outofscope", "notinscope"]),
];

/// A meaning that the user gives to a status, written as `Addressed=implemented`.
#[derive(Clone, Debug)]
pub struct StatusMapping {
    key: String,
    status: ControlStatus,
}

impl FromStr for StatusMapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (word, status) = text
            .rsplit_once('=')
            .ok_or("must be WORD=STATUS, as in Addressed=implemented")?;
        let status = status
            .parse()
            .map_err(|problem| format!("the status {} {problem}", quote_truncated(status)))?;
        Ok(Self {
            key: normalize_status(word),
            status,
        })
    }
}

/// Keeps symbols such as `✓`, and the `#` of the formula error `#N/A`.
pub fn normalize_status(cell: &str) -> String {
    cell.split(|character: char| character.is_whitespace() || "_-/.".contains(character))
        .collect::<String>()
        .to_lowercase()
}

/// `status_map` overrides the built-in words.
pub fn parse_status(cell: &str, status_map: &[StatusMapping]) -> Option<ControlStatus> {
    let key = normalize_status(cell);
    let mapped = status_map.iter().rfind(|mapping| mapping.key == key);
    mapped
        .map(|mapping| mapping.status)
        .or_else(|| parse_status_word(cell))
        .or_else(|| {
            parse_boolean(cell).map(|is_true| if is_true { Implemented } else { NotImplemented })
        })
}

/// Excludes yes and no, which any column may hold.
pub fn parse_status_word(cell: &str) -> Option<ControlStatus> {
    let name = normalize_name(cell);
    STATUS_WORDS
        .iter()
        .find(|(_, words)| words.contains(&name.as_str()))
        .filter(|_| !cell.starts_with('#'))
        .map(|(status, _)| *status)
}

pub fn parse_applicability(cell: &str) -> Option<bool> {
    let is_included =
        ["applicable", "included", "inscope", "x"].contains(&normalize_name(cell).as_str());
    parse_boolean(cell)
        .or(is_included.then_some(true))
        .or_else(|| (parse_status_word(cell)? == NotApplicable).then_some(false))
}

pub fn parse_boolean(cell: &str) -> Option<bool> {
    match normalize_name(cell).as_str() {
        "yes" | "y" | "true" => Some(true),
        "no" | "n" | "false" => Some(false),
        _ => None,
    }
}

pub fn is_blank(cell: &str) -> bool {
    ["", "-", "–", "—"].contains(&cell)
}
