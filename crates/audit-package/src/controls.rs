//! Each control with its details, changes and evidence.

use std::collections::HashMap;

use domain::{
    evidence::Evidence,
    files::StoredFile,
    frameworks::{ControlDetails, load_control_texts},
    packages::PackageView,
};
use itertools::Itertools;
use model::{
    files::assign_file_names,
    frameworks::ControlStatus,
    text::{REDACTED, to_plain_text, truncate_chars},
    time::Time,
};
use serde::Deserialize;
use serde_json::json;
use shared::{Result, engine::OperationContext};

use crate::{
    activity::{Activity, Event},
    archive::{Entry, Workspace},
    manifest::{ControlResult, FrameworkState},
    replay::{AcceptedEvidence, Replay},
    workbook::{Table, format_label, format_minute},
};

const EXCERPT_CHARS: usize = 600;

pub struct ControlSection<'a> {
    pub result: &'a ControlResult,
    pub title: String,
    pub details: ControlDetails,
    /// The time, the actor and what changed.
    pub changes: Vec<[String; 3]>,
    pub evidence: Vec<EvidenceSection>,
    pub omitted_evidence_count: usize,
}

#[derive(Clone)]
pub struct EvidenceSection {
    /// `content` is only its start.
    pub record: Evidence,
    pub submitted_by: String,
    pub accepted_by: String,
    pub accepted_at: Time,
    /// Its files within the archive.
    pub entries: Vec<Entry>,
    pub erased_file_count: usize,
}

fn describe_event(event: &Event) -> String {
    let old = event.old.clone().unwrap_or_default();
    if event.field == "controls" {
        let [old, new] = [&old, &event.new].map(|state| {
            state["status"]
                .as_str()
                .map_or("No status".to_owned(), format_label)
        });
        let cause = if event.operation == "recall" {
            ", by a recall"
        } else if event.new["evidence"].is_object() {
            ", on accepting evidence"
        } else {
            ""
        };
        return if old == new {
            format!("{new} was confirmed{cause}")
        } else {
            format!("{old} → {new}{cause}")
        };
    }
    let describe_field = |name| match (name, to_plain_text(&event.new[name])) {
        _ if old[name] == event.new[name] => None,
        ("reviewed_at", text) => {
            (!text.is_empty() && old[name].is_string()).then(|| "Reviewed".to_owned())
        }
        (_, text) if text.is_empty() => Some(format!("{} removed", format_label(name))),
        (_, text) => Some(format!(
            "{}: {}",
            format_label(name),
            truncate_chars(&text, 80)
        )),
    };
    ["owner", "note", "review_interval_days", "reviewed_at"]
        .into_iter()
        .filter_map(describe_field)
        .join("; ")
}

/// The entries' paths are file names.
async fn load_evidence(
    context: &OperationContext,
    workspace: &Workspace,
    activity: &Activity,
    accepted: &AcceptedEvidence,
) -> Result<EvidenceSection> {
    let mut record: Evidence = context.fork().fetch_referenced(accepted.id).await?;
    let file_ids = record
        .files
        .iter()
        .filter(|file| file.name != REDACTED)
        .map(|file| file.id)
        .collect_vec();
    let files = context.batch_get_untracked::<StoredFile>(&file_ids).await?;
    let build_entry = |file: StoredFile| {
        Some(Entry {
            path: file.name,
            object: file.object?,
            checksums: file.checksums?,
            file_id: Some(file.id),
        })
    };
    let mut entries = files.into_iter().filter_map(build_entry).collect_vec();
    let erased_file_count = record.files.len() - entries.len();
    if record.content.chars().count() > EXCERPT_CHARS {
        entries.push(
            workspace
                .put_document("content.txt", record.content.as_bytes())
                .await?,
        );
        record.content = truncate_chars(&record.content, EXCERPT_CHARS);
    }
    let names = assign_file_names(entries.iter().map(|entry| entry.path.as_str()));
    entries
        .iter_mut()
        .zip(names)
        .for_each(|(entry, name)| entry.path = name);
    let (accepted_by, accepted_at) = accepted
        .state
        .reviewed
        .as_ref()
        .map_or_default(|review| (activity.format_actor(&review.by), review.at));
    Ok(EvidenceSection {
        submitted_by: activity.format_actor(&record.submitted_by),
        accepted_by,
        accepted_at,
        record,
        entries,
        erased_file_count,
    })
}

/// Also returns the number of pieces of evidence above the package's classification.
pub async fn load_sections<'a>(
    context: &OperationContext,
    workspace: &Workspace,
    package: &PackageView,
    replay: &Replay,
    activity: &Activity,
    state: &'a FrameworkState,
) -> Result<(Vec<ControlSection<'a>>, u64)> {
    let ids = state
        .controls
        .iter()
        .map(|control| control.id.clone())
        .collect_vec();
    let mut texts = load_control_texts(context, &package.framework, &ids).await?;
    let events = activity
        .control_events
        .iter()
        .sorted_by_key(|event| event.at)
        .into_group_map_by(|event| event.subject.clone());
    let build_change = |event: &&Event| {
        [
            format_minute(event.at),
            activity.format_actor(&event.actor),
            describe_event(event),
        ]
    };
    let build_section = |result: &'a ControlResult| ControlSection {
        result,
        title: texts.remove(&result.id).map_or_default(|text| text.title),
        details: activity
            .control_details
            .get(&result.id)
            .and_then(|(_, details)| ControlDetails::deserialize(details).ok())
            .unwrap_or_default(),
        changes: events
            .get(&result.id)
            .into_iter()
            .flatten()
            .map(build_change)
            .filter(|[.., text]| !text.is_empty())
            .collect(),
        evidence: Vec::new(),
        omitted_evidence_count: 0,
    };
    let mut sections = state.controls.iter().map(build_section).collect_vec();

    let directories = assign_file_names(ids.iter().map(String::as_str));
    let indexes: HashMap<_, _> = ids.iter().zip(0..).collect();
    let mut omitted_count = 0;
    for accepted in replay.list_accepted_evidence(package.from)? {
        let is_included = accepted.state.classification <= package.classification;
        let evidence = if is_included {
            Some(load_evidence(context, workspace, activity, &accepted).await?)
        } else {
            None
        };
        omitted_count += u64::from(!is_included);
        for &index in accepted.control_ids.iter().filter_map(|id| indexes.get(id)) {
            let section: &mut ControlSection = &mut sections[index];
            section.omitted_evidence_count += usize::from(!is_included);
            if let Some(mut evidence) = evidence.clone() {
                let directory = format!(
                    "evidence/{}/{}/",
                    directories[index],
                    section.evidence.len() + 1
                );
                evidence
                    .entries
                    .iter_mut()
                    .for_each(|entry| entry.path.insert_str(0, &directory));
                section.evidence.push(evidence);
            }
        }
    }
    Ok((sections, omitted_count))
}

pub fn build_applicability_table(sections: &[ControlSection]) -> Table {
    let build_row = |ControlSection {
                         result,
                         title,
                         details,
                         evidence,
                         ..
                     }: &ControlSection| {
        let format_flag = |flag| if flag { "Yes" } else { "No" };
        let titles = evidence
            .iter()
            .map(|evidence| &evidence.record.title)
            .join("; ");
        json!([
            result.id,
            title,
            format_flag(result.status != ControlStatus::NotApplicable),
            format_label(result.status),
            result.worth,
            format_flag(result.evidenced),
            result.reason,
            details.owner,
            details.note,
            details.review_interval_days,
            titles
        ])
    };
    #[rustfmt::skip]
    let columns = &[
        ("Control", 12), ("Title", 50), ("Applicable", 11), ("Status", 16), ("Score", 7), ("Evidenced", 11), ("Reason", 44), ("Owner", 20), ("Note", 60),
        ("Review interval days", 20), ("Evidence", 60),
    ];
    Table {
        name: "Statement of Applicability",
        caption: "Each control at the end of the period.".to_owned(),
        columns,
        rows: sections.iter().map(build_row).collect(),
    }
}
