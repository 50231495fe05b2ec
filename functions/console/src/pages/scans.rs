use domain::{assessments::AssessmentStatus, scans::*};

use crate::{forms, prelude::*};

fn render_severity_counts(scan: &Scan) -> Html {
    let counts = scan.counts.iter().flat_map(|counts| {
        [
            (counts.critical, Severity::Critical),
            (counts.high, Severity::High),
            (counts.medium, Severity::Medium),
            (counts.low, Severity::Low),
            (counts.info, Severity::Info),
        ]
    });
    let summary = counts
        .filter(|&(count, _)| count > 0)
        .map(|(count, severity)| format!("{count} {severity}"))
        .join(", ");
    html! { @if summary.is_empty() && scan.status == AssessmentStatus::Completed { "None" } @else { (summary) } }
}

pub async fn list_scans(context: PageContext) -> PageResult {
    let page = context
        .fetch_list(&LIST_SCANS, ScanQuery::default())
        .await?;
    context
        .prefetch_agents(page.items.iter().map(|scan| &scan.triggered_by))
        .await?;
    let content = html! {
        (context.render_collapsed_form(&forms::TRIGGER_SCAN_FORM, &()))
        (context.render_filters([context.render_select_filter("Status", "status", AssessmentStatus::ALL)]))
        @let table = render_table(["Target", "Status", "Findings", "By", "Started"], &page.items, |scan| [
            html! { (render_title_link("scans", scan.scan_id, &scan.target)) small { (scan.scan_type) } },
            render_badge(scan.status),
            render_severity_counts(scan),
            context.render_actor(&scan.triggered_by),
            render_absolute_time(scan.created_at),
        ]);
        (context.render_list(&page, table, html! {
            "There are no scans yet. An admin first adds a target to " a href="/console/settings" { "the scan scope" } "."
        }))
    };
    context.render_page("Scans", content)
}

pub async fn show_scan(context: PageContext, RecordId(scan_id): RecordId) -> PageResult {
    let scan = context.invoke(&GET_SCAN, ScanId { scan_id }).await?;
    context.prefetch_agents([&scan.triggered_by]).await?;
    let content = html! {
        @if scan.status == AssessmentStatus::Running {
            p.notice.info role="status" { "The scan is running, and finishes within a minute. " a href=(context.path) { "Reload" } }
        }
        @if let Some(error) = &scan.error { p.error { (render_text(error)) } }
        section.card {
            dl.properties {
                (render_property("Status", render_badge(scan.status)))
                (render_property("Target", render_text(&scan.target)))
                (render_property("Type", render_text(scan.scan_type)))
                (render_property("By", context.render_actor(&scan.triggered_by)))
                (render_property("Started", context.render_time(scan.created_at)))
                (render_property("Findings", render_severity_counts(&scan)))
                @if let Some(counts) = scan.findings {
                    (render_property("New", counts.created))
                    (render_property("Reopened", counts.reopened))
                    (render_property("Resolved", counts.resolved))
                }
            }
            p.pager { a href={ "/console/findings?source=" (percent_encode(&scan.source)) } { "The findings on this target" } }
        }
        (render_card("Not reached", render_block(scan.not_reached.join("\n"), 20_000)))
        (render_card("Notes", render_block(scan.notes.join("\n"), 20_000)))
    };
    context.render_page("Scan", content)
}
