//! `countersign import`.

use std::{fs::File, mem};

use api::upload::{UploadOutput, UploadRequest, build_report_part, build_table_options};
use domain::{
    assessments::{AssessmentId, AssessmentStatus, GET_ASSESSMENT},
    frameworks::{BulkUpdateResult, IMPORT_CATALOG},
    imports::*,
};
use indicatif::{ProgressBar, ProgressStyle};
use parsers::{ParseError, ReportBuilder, StatusMapping};
use shared::{
    engine::MEGABYTE,
    paging::{count_json_bytes, count_within_bytes},
};

use super::prelude::*;
use crate::client::deserialize_output;

const MAX_FILE_BYTES: u64 = 500 * MEGABYTE as u64;
/// A part must fit in 4 MB with Lambda's envelope.
const MAX_PART_BYTES: usize = 2 * MEGABYTE;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

const MAX_PRINTED_CHANGES: usize = 10;

#[derive(Args)]
pub struct ImportCommand {
    /// SARIF, ASFF, OCSF or CycloneDX reports, which are merged into one; OSCAL catalogs; CSV or .xlsx files of control states or related controls
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The name of the series of reports, such as ci/api; findings missing from a later report are resolved
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Separates series within the source, such as the jobs of a matrix
    #[arg(long, value_name = "NAME")]
    category: Option<String>,
    /// A tool that the report covers although it has no entry of that tool; may be repeated
    #[arg(long, value_name = "NAME")]
    tool: Vec<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The report covers only part of the source, so nothing is resolved
    #[arg(long)]
    partial: bool,
    /// A control, such as soc2:CC7.1, for findings whose report names none; may be repeated
    #[arg(long, value_name = "ID")]
    control: Vec<String>,
    /// The framework that a catalog or a spreadsheet applies to
    #[arg(long, value_name = "SLUG")]
    framework: Option<String>,
    /// The meaning of a status in a spreadsheet, such as Addressed=implemented; may be repeated
    #[arg(long, value_name = "WORD=STATUS")]
    status_map: Vec<StatusMapping>,
    /// The classification of the new findings [default: internal]
    #[arg(long)]
    classification: Option<Classification>,
    /// Print each response as a line of JSON
    #[arg(long)]
    json: bool,
}

impl ImportCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        // Every file is parsed before any is sent, so that an invalid file changes nothing.
        let mut report = ReportBuilder::default();
        let mut uploads = Vec::new();
        for path in &self.files {
            let upload = self
                .parse_file(path, &mut report)
                .with_context(|| path.display().to_string())?;
            uploads.extend(upload.map(|upload| (path, upload)));
        }
        ensure!(
            self.framework.is_none() || !uploads.is_empty(),
            "--framework applies to a catalog or a spreadsheet; link a report's findings with --control"
        );
        let has_report = uploads.len() < self.files.len();
        // Catalogs are sent first, because a spreadsheet may name their controls.
        uploads.sort_by_key(|(_, upload)| upload.operation.name != IMPORT_CATALOG.name);
        for (path, upload) in uploads {
            let output = client
                .call_untyped(upload.operation, upload.arguments)
                .await
                .with_context(|| path.display().to_string())?;
            self.print_output(&client, deserialize_output(output)?)?;
        }
        if has_report {
            let options = ImportOptions {
                source: self.source.clone(),
                category: self.category.clone(),
                tool: self.tool.clone(),
                dry_run: self.dry_run,
                partial: self.partial,
                control_id: self.control.clone(),
                classification: self.classification,
            };
            let result =
                send_in_parts(&client, build_report_part(options, report.finish())).await?;
            self.print_output(&client, UploadOutput::Report(result))?;
        }
        Ok(())
    }

    /// Adds a scanner report to `report`. For any other file, returns the request that stores it.
    fn parse_file(&self, path: &Path, report: &mut ReportBuilder) -> Result<Option<UploadRequest>> {
        let file = File::open(path)?;
        ensure!(
            file.metadata()?.len() <= MAX_FILE_BYTES,
            "the file exceeds 500 MB"
        );
        let options = build_table_options(self.framework.as_deref(), self.status_map.clone());
        let contents = parsers::parse_file(file, report, &options).map_err(add_status_map_hint)?;
        Ok(UploadRequest::from_controls(
            contents,
            self.framework.clone(),
            self.dry_run,
        )?)
    }

    fn print_output(&self, client: &Client, output: UploadOutput) -> Result<()> {
        let dry_run_notice = output
            .is_dry_run()
            .then(|| "This was a dry run: nothing was changed.".to_owned());
        let lines = match output {
            _ if self.json => return print_line(serde_json::to_string(&output)?),
            UploadOutput::Catalog(catalog) => vec![format!(
                "Framework {} {}. Controls with imported text: {}.",
                catalog.framework.slug,
                if catalog.created {
                    "created"
                } else {
                    "updated"
                },
                catalog.controls
            )],
            UploadOutput::ControlStates(result) => format_states_result(result),
            UploadOutput::Mapping(mapping) => {
                let counts = format!(
                    "created {}, unchanged {}, skipped {}",
                    mapping.created, mapping.unchanged, mapping.skipped
                );
                let frameworks = format!("Frameworks: {}", mapping.frameworks.join(", "));
                [vec![counts, frameworks], mapping.skipped_because].concat()
            }
            UploadOutput::Report(result) => format_report_result(&client.origin(), result),
        };
        lines
            .iter()
            .chain(&dry_run_notice)
            .try_for_each(|line| print_line(escape_control_chars(line)))
    }
}

fn add_status_map_hint(error: ParseError) -> anyhow::Error {
    let ParseError::UnknownStatuses(statuses) = &error else {
        return error.into();
    };
    let format_option = |(word, _): &(String, usize)| {
        format!(
            " --status-map {}=STATUS",
            shlex::try_quote(word).unwrap_or_default()
        )
    };
    anyhow!(
        "{error}:\n {}",
        statuses.iter().map(format_option).collect::<String>()
    )
}

fn format_states_result(result: BulkUpdateResult) -> Vec<String> {
    let mut lines = vec![format!(
        "changed {}, unchanged {}",
        result.changed, result.unchanged
    )];
    lines.push(format!("Frameworks: {}", result.frameworks.join(", ")));
    for change in result.changes {
        let suffix = if change.drops_evidence {
            "; its evidence no longer counts"
        } else {
            ""
        };
        lines.push(format!(
            "  {}: {} -> {}{suffix}",
            change.control_id, change.from, change.to
        ));
    }
    if let count @ 1.. = result.skipped {
        lines.push(format!(
            "Skipped section rows and rows without a status: {count}."
        ));
    }
    [lines, result.notes].concat()
}

fn format_report_result(origin: &str, mut result: ImportResult) -> Vec<String> {
    result.findings.sort_by_key(|change| change.outcome);
    let counts = result.counts;
    let mut lines = vec![format!(
        "created {}, unchanged {}, reopened {}, resolved {}, skipped {}",
        counts.created, counts.unchanged, counts.reopened, counts.resolved, counts.skipped
    )];
    if let count @ 1.. = counts.critical {
        lines.push(format!("Findings that are newly critical: {count}."));
    }
    if let count @ 1.. = counts.claimed {
        lines.push(format!(
            "Findings with a change that now awaits a second signature: {count}."
        ));
    }
    let changes = result
        .findings
        .chunk_by(|left, right| left.outcome == right.outcome);
    for change in changes.flat_map(|changes| changes.iter().take(MAX_PRINTED_CHANGES)) {
        let link = change
            .finding_id
            .map(|id| format!("{origin}/console/findings/{id}"));
        lines.push(format!(
            "  {}: {}",
            change.outcome,
            change.title.iter().chain(&link).join(" ")
        ));
    }
    [lines, result.notes].concat()
}

/// Splits the complete report in `request` into parts. Returns the response to the last one.
async fn send_in_parts(client: &Client, mut request: ReportPart) -> Result<ImportResult> {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} results, {eta} left")?;
    let progress = ProgressBar::new(request.observations.len() as u64).with_style(style);
    let mut observations = mem::take(&mut request.observations).into_iter();
    loop {
        let count = count_within_bytes(
            MAX_PART_BYTES,
            observations.as_slice().iter().map(count_json_bytes),
        );
        request.observations = observations.by_ref().take(count).collect();
        request.more = observations.len() > 0;
        let mut result = client.call(&IMPORT_FINDINGS, &request).await;
        if request.part > 0 {
            result = result.context("the import was interrupted; a retry creates no duplicates");
        }
        let response = result.inspect_err(|_| progress.abandon())?;
        progress.inc(count as u64);
        if !request.more {
            progress.finish_and_clear();
            return wait_for_import(client, response).await;
        }
        request.assessment_id = Some(response.assessment_id);
        request.part += 1;
        request.skipped = 0;
    }
}

/// A worker finishes a large import.
async fn wait_for_import(client: &Client, mut result: ImportResult) -> Result<ImportResult> {
    let spinner = ProgressBar::new_spinner();
    while result.status == AssessmentStatus::Running {
        spinner.set_message(format!("Created {} findings so far", result.counts.created));
        tokio::time::sleep(POLL_INTERVAL).await;
        let assessment = client
            .call(
                &GET_ASSESSMENT,
                &AssessmentId {
                    assessment_id: result.assessment_id,
                },
            )
            .await?;
        result.status = assessment.status;
        result.counts = assessment.counts;
    }
    spinner.finish_and_clear();
    ensure!(
        result.status == AssessmentStatus::Completed,
        "the import {} failed; a retry creates no duplicates",
        result.assessment_id
    );
    Ok(result)
}
