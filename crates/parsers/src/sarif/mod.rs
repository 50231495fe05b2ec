//! SARIF 2.1.0. A run's rules may follow its results, so the results are parsed in a second pass.

mod message;
mod properties;
mod result;
mod rules;
mod run;
mod vulnerability;

use result::SarifResult;
pub use run::Run;
use run::RunContext;

use crate::{json::PathSegment, prelude::*};

const RESULTS_PATH: [PathSegment; 4] = [
    PathSegment::Field("runs"),
    PathSegment::Items,
    PathSegment::OptionalField("results"),
    PathSegment::Items,
];

pub fn parse_log(
    source: &mut Source,
    version: &Value,
    runs: Option<Vec<Run>>,
    report: &mut ReportBuilder,
) -> Result<()> {
    match version.as_str().map(str::trim) {
        Some(version) if version.starts_with("2.1.0") => {}
        Some(other) => {
            return Err(ParseError::invalid(
                "version",
                format!(
                    "only SARIF 2.1.0 is supported, not {}",
                    quote_truncated(other)
                ),
            ));
        }
        None => {
            return Err(ParseError::invalid(
                "version",
                "a SARIF log must have \"version\": \"2.1.0\"",
            ));
        }
    }
    // Per the specification, `runs: null` means that the tool failed.
    let Some(runs) = runs else {
        report.mark_failed();
        return Ok(());
    };
    for (index, run) in runs.iter().enumerate() {
        if run.has_external_results() {
            return Err(ParseError::invalid(
                format!("runs[{index}].externalPropertyFileReferences"),
                "the results are in other files; have the tool write them inline",
            ));
        }
        report.register_series(run.tool.name(), &run.format_category(None));
        if run.has_failed() {
            report.mark_failed();
        }
    }
    let contexts: Vec<_> = runs.iter().map(RunContext::new).collect();
    json::for_each_entry(source, &RESULTS_PATH, &mut |indexes, entry| {
        let &[run_index, index] = indexes else {
            return Ok(());
        };
        let context = contexts
            .get(run_index)
            .ok_or("the log has more than one list of runs")?;
        entry
            .parse::<SarifResult>()
            .and_then(|result| result.add_to_report(context, entry.compute_hash(), report))
            .map_err(|cause| format!("runs[{run_index}].results[{index}]: {cause}"))
    })
}
