//! Converts a parsed file into a call of the operation that stores it. The command line uses this too.

use domain::{
    frameworks::{
        BulkControlUpdate, BulkUpdateResult, ControlMapping, ControlPair, ControlRef, ControlRow,
        DetailsUpdate, IMPORT_CATALOG, ImportedCatalog, InvalidRow, MappingResult, NewCatalog,
        NewControl, RELATE_CONTROLS, SET_CONTROLS,
    },
    imports::{ImportOptions, ImportResult, ReportPart},
};
use model::frameworks::built_in::BUILT_IN;
use parsers::{Contents, ControlCell, ParsedReport, StatusMapping, TableOptions};
use serde::Serialize;
use shared::engine::TypedOperation;

use crate::prelude::*;

const MAX_INVALID_ROW_COUNT: usize = 1000;

/// The output of each operation that a file can select. No two have the same required fields.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum UploadOutput {
    Catalog(ImportedCatalog),
    ControlStates(BulkUpdateResult),
    Mapping(MappingResult),
    Report(ImportResult),
}

impl UploadOutput {
    pub fn is_dry_run(&self) -> bool {
        match self {
            Self::Catalog(result) => result.dry_run,
            Self::ControlStates(result) => result.dry_run,
            Self::Mapping(result) => result.dry_run,
            Self::Report(result) => result.dry_run,
        }
    }
}

/// `framework` is an id or a slug.
pub fn build_table_options(
    framework: Option<&str>,
    status_map: Vec<StatusMapping>,
) -> TableOptions {
    let to_slug = |name: &str| {
        let name = name.trim().to_lowercase();
        let built_in = BUILT_IN
            .iter()
            .find(|built_in| built_in.id.to_string() == name);
        built_in.map_or(name, |built_in| built_in.slug.to_owned())
    };
    TableOptions {
        framework: framework.map(to_slug),
        status_map,
    }
}

#[derive(Clone)]
pub struct UploadRequest {
    pub operation: &'static Operation,
    pub arguments: Value,
}

impl UploadRequest {
    pub fn new<I: Serialize, O>(
        operation: &'static TypedOperation<I, O>,
        input: I,
    ) -> Result<Self> {
        Ok(Self {
            operation,
            arguments: serde_json::to_value(input)?,
        })
    }

    /// Every operation that a file can select has the field `dry_run`.
    pub fn into_dry_run(mut self) -> Self {
        self.arguments["dry_run"] = true.into();
        self
    }

    /// Returns `None` for a scanner's report.
    pub fn from_controls(
        contents: Contents,
        framework_id: Option<String>,
        dry_run: bool,
    ) -> Result<Option<Self>> {
        match contents {
            Contents::Report => return Ok(None),
            Contents::Catalog(catalog) => {
                let controls = catalog.controls.into_iter().map(|control| NewControl {
                    id: control.id,
                    title: control.title,
                    text: control.text,
                });
                let input = NewCatalog {
                    framework_id,
                    title: catalog.title,
                    version: catalog.version,
                    standard_body: catalog.standard_body,
                    controls: controls.collect(),
                    dry_run,
                };
                Self::new(&IMPORT_CATALOG, input)
            }
            Contents::ControlStates(table) => {
                let controls = table.rows.into_iter().map(|row| ControlRow {
                    sheet: row.position.sheet,
                    line: Some(row.position.number),
                    framework: row.framework,
                    control: row.control,
                    status: row.status,
                    details: DetailsUpdate {
                        owner: row.owner,
                        note: row.note,
                        review_interval_days: row.review_interval_days,
                    },
                });
                let unreadable = table
                    .errors
                    .into_iter()
                    .take(MAX_INVALID_ROW_COUNT)
                    .map(|row| InvalidRow {
                        sheet: row.position.sheet,
                        line: row.position.number,
                        cause: row.cause,
                    });
                Self::new(
                    &SET_CONTROLS,
                    BulkControlUpdate {
                        framework_id,
                        controls: controls.collect(),
                        unreadable: unreadable.collect(),
                        skipped: table.skipped_count,
                        notes: table.notes,
                        dry_run,
                    },
                )
            }
            Contents::Mapping(pairs) => {
                let convert_cell = |cell: ControlCell| ControlRef {
                    framework: cell.framework.or(framework_id.clone()),
                    control: cell.control,
                };
                let pairs = pairs.into_iter().map(|pair| ControlPair {
                    left: convert_cell(pair.left),
                    right: convert_cell(pair.right),
                });
                Self::new(
                    &RELATE_CONTROLS,
                    ControlMapping {
                        pairs: pairs.collect(),
                        dry_run,
                    },
                )
            }
        }
        .map(Some)
    }
}

/// The complete `report` as one part, which can be split into several.
pub fn build_report_part(options: ImportOptions, report: ParsedReport) -> ReportPart {
    ReportPart {
        options,
        observations: report
            .observations
            .into_iter()
            .chain(report.suppressed)
            .collect(),
        skipped: report.skipped_count,
        series: report.series.into_iter().collect(),
        run_failed: report.run_failed,
        shortened: report.truncated_count,
        ..ReportPart::default()
    }
}
