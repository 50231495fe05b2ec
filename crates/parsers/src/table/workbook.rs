//! Reads the rows of an `.xlsx` workbook.

use std::{collections::BTreeMap, error::Error, io, io::Read};

use calamine::{Data, DataRef, Reader, SheetType, SheetVisible, Style, Xlsx};
use zip::ZipArchive;

use super::rows::Row;
use crate::{prelude::*, source::ReadSeek};

/// Limits both the unpacked archive and the cells in memory, which can repeat a shared string.
const MAX_WORKBOOK_BYTES: usize = 64 << 20;
const TOO_LARGE: &str = "it exceeds 64 MB when unpacked; save the sheet of controls by itself";

pub fn is_zip_archive(file: &mut dyn ReadSeek) -> io::Result<bool> {
    let mut signature = Vec::new();
    file.rewind()?;
    file.take(4).read_to_end(&mut signature)?;
    Ok(signature == b"PK\x03\x04")
}

/// Returns the rows of each visible sheet.
pub fn read_sheets(file: &mut dyn ReadSeek) -> Result<Vec<Vec<Row>>> {
    check_archive(file)
        .and_then(|()| read_visible_sheets(file))
        .map_err(|cause| {
            ParseError::InvalidTable(format!(
                "the file cannot be read as an .xlsx workbook: {cause}"
            ))
        })
}

/// Unpacks every entry, because an archive can understate their sizes.
fn check_archive(file: &mut dyn ReadSeek) -> Result<(), Box<dyn Error>> {
    let mut archive = ZipArchive::new(file)?;
    if archive.index_for_name("[Content_Types].xml").is_none() {
        return Err("it is another kind of archive; unpack it, or save it as .xlsx".into());
    }
    let mut remaining_bytes = MAX_WORKBOOK_BYTES as u64;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?.take(remaining_bytes + 1);
        let byte_count = io::copy(&mut entry, &mut io::sink())?;
        remaining_bytes = remaining_bytes.checked_sub(byte_count).ok_or(TOO_LARGE)?;
    }
    Ok(())
}

fn read_visible_sheets(file: &mut dyn ReadSeek) -> Result<Vec<Vec<Row>>, Box<dyn Error>> {
    file.rewind()?;
    let mut workbook = Xlsx::new(file)?;
    let mut remaining_bytes = MAX_WORKBOOK_BYTES;
    let mut sheets = Vec::new();
    for sheet in workbook.sheets_metadata().to_vec() {
        if sheet.typ != SheetType::WorkSheet || sheet.visible != SheetVisible::Visible {
            continue;
        }
        let merged_ranges = workbook.merge_cells_by_sheet_name(&sheet.name)?;
        let mut reader = workbook.worksheet_cells_reader(&sheet.name)?;
        let mut rows = BTreeMap::<u32, Vec<String>>::new();
        while let Some((cell, style_index)) = reader.next_cell_with_style_id()? {
            let text = format_cell(cell.get_value(), reader.styles().get(style_index));
            if text.is_empty() {
                continue;
            }
            let (row_index, column_index) = cell.get_position();
            set_cell(
                rows.entry(row_index).or_default(),
                column_index as usize,
                text,
                &mut remaining_bytes,
            )?;
        }
        // A cell that is merged over several rows applies to each.
        for range in merged_ranges
            .iter()
            .filter(|range| range.start.0 < range.end.0)
        {
            let (row_index, column_index) = (range.start.0, range.start.1 as usize);
            if let Some(text) = rows
                .get(&row_index)
                .and_then(|cells| cells.get(column_index))
                .cloned()
            {
                for (_, cells) in rows.range_mut(row_index + 1..=range.end.0) {
                    set_cell(cells, column_index, text.clone(), &mut remaining_bytes)?;
                }
            }
        }
        let build_row = |(row_index, cells): (u32, Vec<String>)| {
            let position = RowPosition {
                sheet: Some(sheet.name.clone()),
                number: u64::from(row_index) + 1,
            };
            Row::new(position, cells.iter())
        };
        sheets.push(rows.into_iter().filter_map(build_row).collect());
    }
    Ok(sheets)
}

fn set_cell(
    cells: &mut Vec<String>,
    column_index: usize,
    text: String,
    remaining_bytes: &mut usize,
) -> Result<(), &'static str> {
    let added_count = (column_index + 1).saturating_sub(cells.len());
    *remaining_bytes = remaining_bytes
        .checked_sub(1 + text.len() + added_count * size_of::<String>())
        .ok_or(TOO_LARGE)?;
    cells.resize(cells.len() + added_count, String::new());
    cells[column_index] = text;
    Ok(())
}

/// The number 5.1 in the format `0.00` is displayed as the id `5.10`.
fn format_cell(value: &DataRef, style: Option<&Style>) -> String {
    let number_format = style.and_then(|style| style.number_format.as_ref());
    match value {
        DataRef::Float(number)
            if number_format.is_some_and(|format| format.format_code == "0.00") =>
        {
            format!("{number:.2}")
        }
        _ => Data::from(value.clone()).to_string(),
    }
}
