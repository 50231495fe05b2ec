//! Parses the frameworks and controls that cells and headings name.

use crate::{ControlCell, frameworks, prelude::*};

/// The slug of the built-in framework that `name` matches, or else `name` in lower case.
pub fn normalize_framework_name(name: &str) -> String {
    frameworks::find_by_user_name(name).map_or_else(
        || name.to_lowercase(),
        |framework| framework.slug.to_owned(),
    )
}

/// The slug of the built-in framework in a heading such as `nist-csf` or `SOC 2 control ID`.
pub fn parse_framework_heading(heading: &str) -> Option<&'static str> {
    let heading = normalize_name(heading);
    let suffixes = [
        "ids",
        "id",
        "controls",
        "control",
        "subcategory",
        "criteria",
        "requirement",
    ];
    let name = suffixes
        .iter()
        .fold(heading.as_str(), |name, suffix| name.trim_suffix(suffix));
    frameworks::find_by_user_name(name).map(|framework| framework.slug)
}

pub fn parse_control_cell(cell: &str) -> ControlCell {
    // The year in OWASP's `LLM01:2025` is part of the id.
    let is_year =
        |text: &str| text.len() == 4 && text.starts_with("20") && text.parse::<u16>().is_ok();
    match cell
        .split_once(':')
        .map(|(prefix, control)| (prefix.trim(), control.trim()))
    {
        Some((prefix, control)) if !prefix.is_empty() && !is_year(control) => ControlCell {
            framework: Some(normalize_framework_name(prefix)),
            control: control.to_owned(),
        },
        _ => ControlCell {
            framework: None,
            control: cell.to_owned(),
        },
    }
}
