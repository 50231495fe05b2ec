//! Reads the status of each control from the sheets that have a table of states.

use std::{cmp::Reverse, collections::HashSet};

use model::frameworks::{ControlStatus, normalize_control_id};

use super::{
    cells::{normalize_framework_name, parse_control_cell, parse_framework_heading},
    control_ids::{find_control, is_section, restore_trailing_zero, split_decimal},
    layout::Layout,
    options::TableOptions,
    rows::Row,
    statuses::{is_blank, normalize_status, parse_status},
};
use crate::{ControlCell, StateRow, StateTable, prelude::*};

const MAX_REPORTED_STATUS_COUNT: usize = 50;
const MAX_NOTE_COUNT: usize = 50;
const MAX_INVALID_ROW_COUNT: usize = 1000;

/// A framework's slug, and a normalized id.
type ControlKey = (Option<String>, String);

/// The result of reading one sheet.
#[derive(Default)]
struct Sheet {
    name: String,
    table: StateTable,
    /// The controls that it lists, with or without a status.
    controls: HashSet<ControlKey>,
    unknown_statuses: Vec<String>,
}

/// Combines the sheet that lists the most controls with those that list only other controls.
pub fn parse_states(layouts: Vec<Layout>, options: &TableOptions) -> Result<StateTable> {
    let sheets = layouts
        .iter()
        .map(|layout| read_sheet(layout, options))
        .sorted_by_key(|sheet| Reverse(sheet.controls.len()));
    let Some(mut combined) = sheets
        .map(Ok)
        .reduce(|combined, sheet| merge_sheets(combined?, sheet?))
        .transpose()?
    else {
        return Ok(StateTable::default());
    };
    if !combined.unknown_statuses.is_empty() {
        let row_counts = combined
            .unknown_statuses
            .iter()
            .counts_by(|status| normalize_status(status));
        let statuses = combined
            .unknown_statuses
            .iter()
            .unique_by(|status| normalize_status(status))
            .map(|status| (status.clone(), row_counts[&normalize_status(status)]));
        return Err(ParseError::UnknownStatuses(
            statuses.take(MAX_REPORTED_STATUS_COUNT).collect(),
        ));
    }
    let table = &mut combined.table;
    if table.rows.is_empty() && table.errors.is_empty() {
        let errors = layouts.iter().map(|layout| {
            layout
                .header
                .build_error("no row with a status follows the header")
        });
        table.errors.extend(errors);
    }
    Ok(combined.table)
}

fn merge_sheets(mut combined: Sheet, sheet: Sheet) -> Result<Sheet> {
    let names = [&combined.name, &sheet.name].map(|name| quote_truncated(name));
    let is_overlapping = !combined.controls.is_disjoint(&sheet.controls);
    if is_overlapping && sheet.controls.len() * 2 >= combined.controls.len() {
        return Err(ParseError::InvalidTable(format!(
            "the sheets {} list the same controls; hide or remove the one to ignore",
            names.join(" and ")
        )));
    }
    if is_overlapping || sheet.controls.is_empty() {
        let [main_name, name] = names;
        combined.table.notes.push(format!(
            "The sheet {name} was ignored in favour of {main_name}."
        ));
        return Ok(combined);
    }
    combined.table.rows.extend(sheet.table.rows);
    combined.table.errors.extend(sheet.table.errors);
    combined.table.notes.extend(sheet.table.notes);
    combined.table.skipped_count += sheet.table.skipped_count;
    combined.controls.extend(sheet.controls);
    combined.unknown_statuses.extend(sheet.unknown_statuses);
    Ok(combined)
}

fn read_sheet(layout: &Layout, options: &TableOptions) -> Sheet {
    let mut reader = SheetReader {
        layout,
        options,
        sheet: Sheet {
            name: layout.header.position.sheet.clone().unwrap_or_default(),
            ..Sheet::default()
        },
        row_indexes: HashMap::new(),
        previous_id: String::new(),
    };
    // A legend or totals may follow the last id.
    let has_id = |row: &Row| !row.get_cell(layout.control).is_empty();
    let row_count = layout
        .rows
        .iter()
        .rposition(has_id)
        .map_or(0, |index| index + 1);
    reader.sheet.table.skipped_count = layout.rows.len() - row_count;
    for row in &layout.rows[..row_count] {
        if let Err(cause) = reader.read_row(row) {
            reader.sheet.table.errors.push(row.build_error(cause));
        }
        if reader.sheet.table.errors.len() == MAX_INVALID_ROW_COUNT {
            break;
        }
    }
    reader.sheet
}

fn parse_interval(text: &str) -> Option<u16> {
    match text.to_lowercase().as_str() {
        "weekly" => Some(7),
        "monthly" => Some(30),
        "quarterly" => Some(91),
        "semi-annual" | "semi-annually" => Some(182),
        "annual" | "annually" | "yearly" => Some(365),
        days => days
            .trim_suffix("days")
            .trim()
            .parse::<f64>()
            .ok()
            .filter(|days| days.fract() == 0.0 && (0.0..=3650.0).contains(days))
            .map(|days| days as u16),
    }
}

struct SheetReader<'a> {
    layout: &'a Layout<'a>,
    options: &'a TableOptions,
    sheet: Sheet,
    /// The index of each control in `sheet.table.rows`.
    row_indexes: HashMap<ControlKey, usize>,
    previous_id: String,
}

impl SheetReader<'_> {
    fn read_row(&mut self, row: &Row) -> Result<(), String> {
        let (mut cell, is_known) = self.read_control(row)?;
        let framework = cell
            .framework
            .clone()
            .or_else(|| self.options.framework.clone());
        let build_key = |id: &str| {
            (
                framework.clone(),
                normalize_control_id(framework.as_deref().unwrap_or_default(), id),
            )
        };
        if self.sheet.controls.contains(&build_key(&cell.control)) {
            cell.control =
                restore_trailing_zero(&cell.control, &self.previous_id).unwrap_or(cell.control);
        }
        let key = build_key(&cell.control);
        let is_repeated = is_known && !self.sheet.controls.insert(key.clone());
        self.previous_id.clone_from(&cell.control);
        let id = quote_truncated(&cell.control);

        let is_applicable = match self.get_value(row, self.layout.applicable) {
            Some(value) => self.layout.parse_applicable_cell(value),
            None => Some(true),
        };
        let status_cell = self.get_value(row, self.layout.status);
        let has_status = status_cell.is_some() || is_applicable == Some(false);
        let [owner, note, interval] = [
            self.layout.owner,
            self.layout.note,
            self.layout.review_interval,
        ]
        .map(|column| self.get_value(row, column));
        let has_details = (is_known || self.layout.status.is_none())
            && !cell.control.is_empty()
            && owner.or(note).or(interval).is_some();
        if !(has_status || has_details)
            || (!is_known && is_section(&cell.control, framework.as_deref()))
        {
            self.sheet.table.skipped_count += 1;
            return Ok(());
        }
        if cell.control.is_empty() {
            return Err("the control is missing".into());
        }
        let status = match is_applicable
            .ok_or_else(|| format!("the applicability of {id} must be yes or no"))?
        {
            true => parse_status(status_cell.unwrap_or_default(), &self.options.status_map),
            false => Some(ControlStatus::NotApplicable),
        };
        if status.is_none() && has_status {
            self.sheet
                .unknown_statuses
                .extend(status_cell.map(str::to_owned));
            return Ok(());
        }
        let mut note_ignored_cell = |problem: &str| {
            let notes = &mut self.sheet.table.notes;
            notes.extend(
                (notes.len() < MAX_NOTE_COUNT)
                    .then(|| format!("In {}, {problem}, so that cell was ignored.", row.position)),
            );
        };
        let review_interval_days = interval.and_then(parse_interval);
        if interval.is_some() && review_interval_days.is_none() {
            note_ignored_cell("the review interval is not a number of days up to 3650");
        }
        let [owner, note] =
            [("owner", owner, 200), ("note", note, 8000)].map(|(name, text, max_bytes)| {
                match text? {
                    text if text.contains(char::REPLACEMENT_CHARACTER) => note_ignored_cell(
                        &format!("the {name} is not UTF-8 (save the file as CSV UTF-8)"),
                    ),
                    text if text.len() > max_bytes => {
                        note_ignored_cell(&format!("the {name} has more than {max_bytes} bytes"))
                    }
                    text => return Some(text.to_owned()),
                }
                None
            });
        let padded_id = format!("{}0", cell.control);
        if is_repeated
            && split_decimal(&padded_id).is_some()
            && find_control(&padded_id, framework.as_deref()).is_some()
        {
            return Err(format!(
                "{id} is repeated, so it may stand for {padded_id}; format the ids as text"
            ));
        }
        let rows = &mut self.sheet.table.rows;
        let index = *self.row_indexes.entry(key).or_insert(rows.len());
        match rows.get_mut(index) {
            Some(earlier)
                if status.is_some() && earlier.status.is_some() && earlier.status != status =>
            {
                Err(format!("{} gives {id} another status", earlier.position))
            }
            Some(earlier) => {
                let join_texts = |texts: [Option<String>; 2], separator| {
                    texts.into_iter().flatten().reduce(|left, right| {
                        if left.contains(&right) {
                            left
                        } else {
                            format!("{left}{separator}{right}")
                        }
                    })
                };
                earlier.status = earlier.status.or(status);
                earlier.owner = join_texts([earlier.owner.take(), owner], ", ");
                earlier.note = join_texts([earlier.note.take(), note], "\n\n");
                earlier.review_interval_days =
                    earlier.review_interval_days.or(review_interval_days);
                Ok(())
            }
            None => {
                rows.push(StateRow {
                    position: row.position.clone(),
                    framework: cell.framework,
                    control: cell.control,
                    status,
                    owner,
                    note,
                    review_interval_days,
                });
                Ok(())
            }
        }
    }

    /// Returns `None` for a blank cell, and for a heading that a section repeats.
    fn get_value<'a>(&self, row: &'a Row, column: Option<usize>) -> Option<&'a str> {
        let (value, heading) = (row.get_cell(column?), self.layout.header.get_cell(column?));
        let is_header =
            value == heading && find_control(row.get_cell(self.layout.control), None).is_none();
        Some(value).filter(|value| !is_blank(value) && !is_header)
    }

    /// Also returns whether the framework has that control.
    fn read_control(&self, row: &Row) -> Result<(ControlCell, bool), String> {
        let text = row.get_cell(self.layout.control);
        let column_framework =
            find_non_blank(self.layout.framework.map(|column| row.get_cell(column)))
                .map(normalize_framework_name);
        let heading_framework =
            parse_framework_heading(self.layout.header.get_cell(self.layout.control));
        let framework = column_framework.as_deref().or(heading_framework);
        let known = find_control(text, framework.or(self.options.framework.as_deref()));
        let is_known = known.is_some();
        let mut cell = known.unwrap_or_else(|| parse_control_cell(text));
        if let Some((column_framework, prefix)) =
            column_framework.as_ref().zip(cell.framework.as_ref())
            && column_framework != prefix
        {
            return Err(format!(
                "the framework is {}, but the control's prefix is {}",
                quote_truncated(column_framework),
                quote_truncated(prefix)
            ));
        }
        cell.framework = cell.framework.or(framework.map(str::to_owned));
        Ok((cell, is_known))
    }
}

#[cfg(test)]
mod tests {
    use super::parse_interval;

    #[test]
    fn an_interval_is_a_whole_number_of_days_in_any_notation() {
        assert_eq!(
            ["90", "90.0", "9E+1", "90 Days"].map(parse_interval),
            [Some(90); 4]
        );
        assert_eq!(
            ["1.5", "-1", "NaN", "inf", "3651"].map(parse_interval),
            [None; 5]
        );
    }
}
