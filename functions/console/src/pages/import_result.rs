//! The responses to the upload form.

use std::fmt::Display;

use api::upload::UploadOutput;
use domain::{assessments::AssessmentStatus, frameworks::BulkUpdateResult, imports::ImportResult};

use crate::prelude::*;

const MAX_LISTED_CONTROLS: usize = 300;

pub fn render_import_result(output: &UploadOutput) -> Html {
    match output {
        UploadOutput::Report(result) => render_report_result(result),
        UploadOutput::ControlStates(result) => render_states_result(result),
        UploadOutput::Catalog(result) => {
            let framework = &result.framework;
            let name = match result.dry_run && result.created {
                true => render_excerpt(&framework.name),
                false => render_title_link("frameworks", &framework.slug, &framework.name),
            };
            render_summary(name, &[("Controls", result.controls)], &[])
        }
        UploadOutput::Mapping(result) => {
            let counts = [
                ("Created", result.created),
                ("Unchanged", result.unchanged),
                ("Skipped", result.skipped),
            ];
            render_summary(
                render_frameworks(&result.frameworks),
                &counts,
                &result.skipped_because,
            )
        }
    }
}

fn render_summary(frameworks: Html, counts: &[(&str, impl Display)], notes: &[String]) -> Html {
    html! {
        section.card {
            dl.properties {
                (render_property("Framework", frameworks))
                @for (label, count) in counts { (render_property(label, format_count(count))) }
            }
            @for note in notes { p.hint { (render_text(note)) } }
        }
    }
}

fn render_frameworks(slugs: &[String]) -> Html {
    html! { @for slug in slugs { (render_title_link("frameworks", slug, slug)) " " } }
}

fn render_report_result(result: &ImportResult) -> Html {
    let counts = result.counts;
    let counts = [
        ("Created", counts.created),
        ("Unchanged", counts.unchanged),
        ("Reopened", counts.reopened),
        ("Resolved", counts.resolved),
        ("Skipped", counts.skipped),
    ];
    let table = render_table(["Finding", "Change"], &result.findings, |change| {
        let title = match change.finding_id {
            Some(id) => render_title_link("findings", id, &change.title),
            None => render_excerpt(&change.title),
        };
        [title, render_badge(change.outcome)]
    });
    html! {
        @if result.status == AssessmentStatus::Running {
            p.notice.info role="status" { "The import continues in the background. These are the counts so far." }
        }
        (render_summary(html! {}, &counts, &result.notes))
        (render_card("Findings (up to 50 of each change)", table))
        @if !result.dry_run { p { a href="/console/findings" { "See the findings" } } }
    }
}

fn render_states_result(result: &BulkUpdateResult) -> Html {
    let counts = [
        ("Changed", result.changed),
        ("Unchanged", result.unchanged),
        ("Skipped rows", result.skipped),
    ];

    let changes = result
        .changes
        .iter()
        .sorted_by_key(|change| !change.drops_evidence)
        .take(MAX_LISTED_CONTROLS)
        .collect_vec();
    let table = render_table(["Control", "From", "To"], &changes, |change| {
        [
            render_control_links([&change.control_id]),
            html! { (render_badge(change.from)) @if change.drops_evidence { small { "Its evidence stops counting" } } },
            render_badge(change.to),
        ]
    });
    html! {
        (render_summary(render_frameworks(&result.frameworks), &counts, &result.notes))
        (render_card("Changed controls", html! {
            (table)
            @if result.changed > changes.len() { p.pager { (format_fraction(changes.len(), result.changed)) } }
        }))
    }
}

/// A select for each unknown status and its row count.
pub fn render_status_selects(unknown_statuses: &[(String, usize)]) -> Html {
    html! {
        @for (word, row_count) in unknown_statuses {
            label {
                span { (render_excerpt(word)) " (" (format_count(row_count)) @if *row_count == 1 { " row)" } @else { " rows)" } }
                select name="status_map" required {
                    option value="" { "Choose a status" }
                    @for status in ControlStatus::ALL { option value={ (word) "=" (status) } { (format_label(status)) } }
                }
            }
        }
    }
}
