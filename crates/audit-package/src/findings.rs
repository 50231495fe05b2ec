//! The workbook's sheets of findings and accepted risks.

use domain::{
    findings::{Finding, FindingStatus, FindingView, Note, Resolution},
    packages::PackageView,
    settings::get_cached_due_days,
};
use model::time::Time;
use serde::Deserialize;
use serde_json::{Value, json};
use shared::{Error, Result, engine::OperationContext};
use uuid::Uuid;

use crate::{
    activity::Activity,
    replay::{FindingState, Replay},
    workbook::{Column, Table, WorkbookWriter, format_label, format_minute},
};

#[rustfmt::skip]
const FINDING_COLUMNS: &[Column] = &[
    ("Title", 60), ("Severity", 10), ("Status", 12), ("Resolution", 18), ("Controls", 16), ("Source", 16), ("Rule", 18), ("Location", 30), ("Created", 17), ("Due", 17),
    ("Resolved", 17), ("Days to fix", 11), ("Timeliness", 12), ("Resolved by", 24), ("Countersigned by", 24), ("Id", 38),
];
#[rustfmt::skip]
const RISK_COLUMNS: &[Column] = &[("Title", 60), ("Severity", 10), ("Controls", 16), ("Accepted by", 24), ("Accepted", 17), ("Until", 17), ("Reason", 60), ("Id", 38)];

#[derive(Default)]
pub struct FindingSummary {
    pub included_ids: Vec<Uuid>,
    pub omitted_count: u64,
    pub open_count: u64,
    pub overdue_count: u64,
    pub resolved_count: u64,
    pub late_count: u64,
    pub accepted_count: u64,
}

struct SheetWriter<'a> {
    package: &'a PackageView,
    replay: &'a Replay,
    activity: &'a Activity,
    summary: FindingSummary,
}

impl SheetWriter<'_> {
    /// Returns the finding's row and, if its risk was accepted at the end, that row too.
    fn build_rows(
        &mut self,
        finding: FindingView,
        mut state: FindingState,
        due_at: Option<Time>,
    ) -> (Value, Option<Value>) {
        let Self {
            package,
            activity,
            summary,
            ..
        } = self;
        if state
            .accepted_until
            .is_some_and(|until| until <= package.to)
        {
            state.status = FindingStatus::Open;
        }
        let controls = self.replay.select_controls(&state.control_ids);
        let decided = state.status_decided.as_ref();
        let closed = decided.filter(|_| state.status == FindingStatus::Resolved);
        let resolved = closed.map(|closed| state.resolved.as_ref().unwrap_or(closed));
        let is_dismissed = matches!(
            state.resolution,
            Some(Resolution::FalsePositive | Resolution::Duplicate | Resolution::Recalled)
        );
        let due_at = due_at.filter(|_| closed.is_none() || !is_dismissed);
        let is_late =
            due_at.is_some_and(|due_at| due_at < closed.map_or(package.to, |closed| closed.at));
        let timeliness = match state.status {
            FindingStatus::Accepted => {
                summary.accepted_count += 1;
                ""
            }
            FindingStatus::Resolved => {
                summary.resolved_count += 1;
                summary.late_count += u64::from(is_late);
                if is_late { "Late" } else { "On time" }
            }
            _ => {
                summary.open_count += 1;
                summary.overdue_count += u64::from(is_late);
                if is_late { "Overdue" } else { "Not yet due" }
            }
        };
        let risk_row = decided
            .filter(|_| state.status == FindingStatus::Accepted)
            .map(|accepted| {
                let note = activity
                    .acceptance_notes
                    .get(&finding.id.to_string())
                    .and_then(|(_, note)| Note::deserialize(note).ok());
                let reason = note
                    .filter(|note| note.classification <= package.classification)
                    .map_or("(not included)".to_owned(), |note| note.text);
                json!([
                    finding.title,
                    state.severity,
                    controls,
                    activity.format_actor(&accepted.by),
                    format_minute(accepted.at),
                    state.accepted_until.map(format_minute),
                    reason,
                    finding.id
                ])
            });
        let row = json!([
            finding.title,
            state.severity,
            format_label(state.status),
            state.resolution.map(format_label),
            controls,
            finding.source,
            finding.rule_id,
            finding.location.or(finding.resource),
            format_minute(finding.created_at),
            due_at.map(format_minute),
            closed.map(|closed| format_minute(closed.at)),
            closed
                .filter(|_| !is_dismissed)
                .map(
                    |closed| ((closed.at - finding.created_at).as_secs_f64() / 8640.0).round()
                        / 10.0
                ),
            due_at.map(|_| timeliness),
            resolved.map(|resolved| activity.format_actor(&resolved.by)),
            closed
                .filter(|closed| resolved.is_some_and(|resolved| resolved.by != closed.by))
                .map(|closed| activity.format_actor(&closed.by)),
            finding.id
        ]);
        summary.included_ids.push(finding.id);
        (row, risk_row)
    }
}

/// Adds each finding that was unresolved at some time in the period.
pub async fn write_finding_sheets(
    context: &OperationContext,
    package: &PackageView,
    replay: &Replay,
    activity: &Activity,
    workbook: &mut WorkbookWriter,
) -> Result<FindingSummary> {
    let mut add_sheet = |name, caption: &str, columns| {
        workbook.add_sheet(&Table {
            name,
            caption: caption.to_owned(),
            columns,
            rows: Vec::new(),
        })
    };
    let finding_sheet = add_sheet(
        "Findings",
        "Findings that were unresolved at some time in the period, as of its end. Times are in UTC.",
        FINDING_COLUMNS,
    )?;
    let risk_sheet = add_sheet(
        "Accepted risks",
        "Risks that stood accepted at the end of the period. Times are in UTC.",
        RISK_COLUMNS,
    )?;
    let due_days = get_cached_due_days(context).await?;
    let mut writer = SheetWriter {
        package,
        replay,
        activity,
        summary: FindingSummary::default(),
    };
    let mut ids = Vec::new();
    for entry in replay.list_records::<FindingState>("finding") {
        let (id, state) = entry?;
        ids.extend(
            (state.status != FindingStatus::Resolved
                || state
                    .status_decided
                    .is_none_or(|decided| decided.at >= package.from))
            .then_some(id),
        );
    }
    for ids in ids.chunks(400) {
        for finding in context.batch_get_untracked::<Finding>(ids).await? {
            let state: FindingState = replay
                .find_record("finding", &finding.id.to_string())?
                .ok_or_else(|| Error::internal("a finding is not in the replay"))?;
            if state.classification.max(finding.classification) > package.classification {
                writer.summary.omitted_count += 1;
                continue;
            }
            let due_at = due_days
                .get_time_limit(state.severity)
                .map(|limit| Time::from_uuid(finding.id) + limit);
            let (row, risk_row) = writer.build_rows(
                FindingView::new(context, finding, due_days, false),
                state,
                due_at,
            );
            workbook.append_row(finding_sheet, &row)?;
            risk_row
                .map(|row| workbook.append_row(risk_sheet, &row))
                .transpose()?;
        }
    }
    Ok(writer.summary)
}
