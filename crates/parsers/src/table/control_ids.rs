//! Recognizes control ids in cells.

use model::frameworks::{
    built_in::{BUILT_IN, BuiltIn},
    normalize_control_id,
};

use super::cells::parse_control_cell;
use crate::{ControlCell, prelude::*};

const MAX_ID_BYTES: usize = 64;
const MAX_ID_WORDS: usize = 3;

/// Returns the control that `cell` names, alone or before its title. `framework` applies to an id without a prefix.
pub fn find_control(cell: &str, framework: Option<&str>) -> Option<ControlCell> {
    let words = cell.split_whitespace().take(MAX_ID_WORDS + 1).collect_vec();
    // A word with a digit would be another id or a part of this one, and not the start of a title.
    let title_indexes = (1..words.len())
        .rev()
        .filter(|&index| !has_digit(words[index]) && !words[index].starts_with('('));
    let leading_ids = title_indexes
        .map(|index| words[..index].join(" "))
        .filter(|id| !id.ends_with([',', ';', '&']) && is_built_in(framework));
    std::iter::once(cell.to_owned())
        .chain(leading_ids)
        .filter(|id| id.len() <= MAX_ID_BYTES && has_digit(id))
        .map(|id| parse_control_cell(id.trim_end_matches([':', ' ', '-', '–'])))
        .find(|cell| is_control(cell.framework.as_deref().or(framework), &cell.control))
}

fn has_digit(text: &str) -> bool {
    text.contains(|character: char| character.is_ascii_digit())
}

fn is_built_in(framework: Option<&str>) -> bool {
    framework.is_none_or(|slug| BuiltIn::find_by_slug(slug).is_some())
}

fn list_built_in(framework: Option<&str>) -> impl Iterator<Item = &'static BuiltIn> {
    BUILT_IN
        .iter()
        .filter(move |built_in| framework.is_none_or(|slug| slug == built_in.slug))
}

fn is_control(framework: Option<&str>, id: &str) -> bool {
    if is_built_in(framework) {
        return list_built_in(framework).any(|built_in| built_in.find_control(id).is_some());
    }
    // Only the server has the ids of an imported catalog.
    let is_short = id.split_whitespace().count() < MAX_ID_WORDS && has_digit(id);
    is_short && framework.is_some_and(|slug| slug.starts_with(char::is_alphabetic))
}

/// Whether `cell` starts with the id of a group of controls, such as `A.5` or `CC6`.
pub fn is_section(cell: &str, framework: Option<&str>) -> bool {
    let id = cell.split_whitespace().next().unwrap_or_default();
    list_built_in(framework.or(Some(""))).any(|built_in| {
        let prefix = normalize_control_id(built_in.slug, id) + ".";
        let is_in_section =
            |(control_id, _)| normalize_control_id(built_in.slug, control_id).starts_with(&prefix);
        built_in.find_control(id).is_none() && built_in.controls().any(is_in_section)
    })
}

/// A spreadsheet stores `5.10` as the number 5.1. Returns `5.10` if `id` is `5.1` and follows `5.9`.
pub fn restore_trailing_zero(id: &str, previous_id: &str) -> Option<String> {
    let (section, number) = split_decimal(id)?;
    (split_decimal(previous_id)? == (section, (number * 10).checked_sub(1)?))
        .then(|| format!("{id}0"))
}

pub fn split_decimal(id: &str) -> Option<(u32, u32)> {
    let (section, number) = id.split_once(['.', ','])?;
    Some((section.parse().ok()?, number.parse::<u16>().ok()?.into()))
}
