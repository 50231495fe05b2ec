//! Formats lists of records as columns, and as CSV.

use csv::{QuoteStyle, WriterBuilder};
use domain::{findings::FindingView, frameworks::Control};
use model::escaping::escape_csv_formula;

use crate::prelude::*;

pub struct Column<Row> {
    pub name: &'static str,
    pub format_cell: fn(&Row) -> String,
}

/// Builds a `Column` for each listed field of `$row`. A nested field is named by its last segment.
#[macro_export]
macro_rules! columns {
    ($row:ty: $($($field:ident).+),+) => {
        [$($crate::export::Column::<$row> {
            name: { let [.., name] = [$(stringify!($field)),+]; name },
            format_cell: |row| model::text::to_plain_text(&serde_json::json!(row.$($field).+)),
        }),+]
    };
}

pub const FINDING_COLUMNS: &[Column<FindingView>] = &columns!(FindingView:
    id, title, severity, status, resolution, awaiting_countersign, due_at, control_ids, cwe_id,
    cvss_score, source, tool, rule_id, location, resource, classification, created_at, updated_at, description,
    ownership.assignee, ownership.external_url, duplicate_of, resolved_at, resolved_by, countersigned_at, countersigned_by);
pub const CONTROL_COLUMNS: &[Column<Control>] = &columns!(Control: control_id, title, status, worth, reason, details.owner, details.note, details.review_interval_days);
/// The statuses are blank, so that only the rows that a user fills in are imported.
pub const CONTROL_TEMPLATE_COLUMNS: &[Column<Control>] = &{
    let [control_id, title] = columns!(Control: control_id, title);
    [
        control_id,
        title,
        Column {
            name: "status",
            format_cell: |_| String::new(),
        },
    ]
};

/// The first page of a file starts with the header.
pub fn format_csv<Row>(
    columns: &[Column<Row>],
    rows: &[Row],
    is_first_page: bool,
) -> Result<Vec<u8>> {
    // Without the byte-order mark, Excel decodes the file with the local code page.
    let prefix = if is_first_page { "\u{feff}" } else { "" };
    // Quoting every cell keeps another separator, such as `;`, from starting a new cell.
    let mut writer = WriterBuilder::new()
        .quote_style(QuoteStyle::Always)
        .from_writer(Vec::from(prefix));
    if is_first_page {
        writer
            .write_record(columns.iter().map(|column| column.name))
            .map_err(Error::internal)?;
    }
    for row in rows {
        let cells = columns.iter().map(|column| (column.format_cell)(row));
        writer
            .write_record(cells.map(escape_csv_formula))
            .map_err(Error::internal)?;
    }
    writer
        .into_inner()
        .map_err(|error| Error::internal(error.into_error()))
}
