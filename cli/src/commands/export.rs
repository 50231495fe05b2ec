//! `countersign export`.

use std::io::Write;

use api::export::{CONTROL_COLUMNS, Column, FINDING_COLUMNS, format_csv};
use domain::{
    findings::{FindingQuery, LIST_FINDINGS},
    frameworks::{ControlQuery, LIST_CONTROLS},
};

use super::{finding_filter::FindingFilterArguments, prelude::*};

#[derive(Subcommand)]
pub enum ExportCommand {
    /// Findings, newest first
    Findings(Box<FindingFilterArguments>),
    /// A framework's controls, in a format that `import` accepts
    Controls {
        #[arg(long, value_name = "SLUG")]
        framework: String,
    },
}

impl ExportCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        let paging = Paging::first(MAX_PAGE_ITEMS);
        match self {
            Self::Findings(filter) => {
                let query = FindingQuery {
                    filter: (*filter).into(),
                    include_description: true,
                    paging,
                    ..FindingQuery::default()
                };
                let mut print_rows = build_csv_printer(FINDING_COLUMNS);
                client
                    .for_each_page(&LIST_FINDINGS, &query, |page| print_rows(&page.findings))
                    .await
            }
            Self::Controls { framework } => {
                let query = ControlQuery {
                    framework_id: framework,
                    paging,
                    ..ControlQuery::default()
                };
                let mut print_rows = build_csv_printer(CONTROL_COLUMNS);
                client
                    .for_each_page(&LIST_CONTROLS, &query, |page| print_rows(&page.controls))
                    .await
            }
        }
    }
}

/// Returns a function that prints rows as CSV. Its first call also prints the header.
fn build_csv_printer<Row>(columns: &[Column<Row>]) -> impl FnMut(&[Row]) -> Result<()> {
    let mut is_first_page = true;
    move |rows| {
        Ok(io::stdout().write_all(&format_csv(
            columns,
            rows,
            std::mem::take(&mut is_first_page),
        )?)?)
    }
}
