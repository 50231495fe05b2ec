use domain::recall::*;

use super::gateway_calls::render_external_calls;
use crate::{forms, prelude::*};

/// With `is_selectable`, each entry has a checkbox that excepts it from the recall.
fn render_entries(title: &str, entries: &[RecallEntry], total: u64, is_selectable: bool) -> Html {
    let content = html! {
        @if total == 0 { (render_empty_state("Nothing.")) }
        (render_table(["Kind", "Record", if is_selectable { "Keep" } else { "Detail" }], entries, |entry| [
            render_label(&entry.kind),
            render_record_link(&entry.kind, &entry.id, render_text(&entry.title)),
            html! {
                @if is_selectable { label.checkbox { input type="checkbox" name="except_ids[]" value=(entry.id); "Keep it" } }
                @else { (format_label(&entry.detail)) }
            },
        ]))
        @if total != entries.len() as u64 { p.hint { "This page has " (entries.len()) " of them." } }
    };
    render_card(&format!("{title}: {}", format_count(total)), content)
}

async fn render_report(context: &PageContext, report: &RecallReport) -> Result<Html> {
    let agent = Actor::agent(report.agent_id);
    context.prefetch_agents([&agent]).await?;
    let is_dry_run = report.dry_run;
    Ok(html! {
        section.card { dl.properties {
            (render_property("Agent", context.render_actor(&agent)))
            (render_property("From", render_absolute_time(report.since)))
            (render_property("Until", report.until.map_or_default(render_absolute_time)))
            @if !is_dry_run {
                (render_property("Status", render_badge(report.status)))
            } @else if report.status == RecallStatus::Running {
                (render_property("Status", "The dry run timed out. A recall would undo more than this."))
            }
        } }
        (render_external_calls(&report.not_undone))
        (render_entries(if is_dry_run { "Would be undone" } else { "Undone" }, &report.undone, report.undone_count, is_dry_run))
        (render_entries(if is_dry_run { "Would be skipped" } else { "Skipped" }, &report.left, report.left_count, false))
    })
}

pub async fn render_dry_run(context: &PageContext, report: &RecallReport) -> PageResult {
    let definition = &forms::CONFIRM_RECALL_FORM.definition;
    let agent_path = format!("/console/agents/{}", report.agent_id);
    let fields = html! {
        div.wide { (render_report(context, report).await?) }
        (forms::CONFIRM_RECALL_FORM.build(report).render(None))
    };
    let content = html! {
        p.notice role="status" { "This is a dry run. Nothing has changed." }
        (context.render_operation_form(definition, &agent_path, fields))
    };
    context.render_page("What a recall would do", content)
}

pub async fn show_recall(context: PageContext, RecordId(recall_id): RecordId) -> PageResult {
    let cursor = context.get_query_parameter("cursor").map(str::to_owned);
    let report = context
        .invoke(&GET_RECALL, RecallId { recall_id, cursor })
        .await?;
    let content = html! {
        (render_report(&context, &report).await?)
        @if let Some(cursor) = &report.next_cursor {
            p.pager { a href={ (context.path) "?cursor=" (percent_encode(cursor)) } rel="next" { "Next page" } }
        }
    };
    context.render_page("Recall", content)
}

pub fn render_recall_table(context: &PageContext, recalls: &[RecallReport]) -> Html {
    render_table(
        ["Recall", "Agent", "Status", "Undone", "Skipped"],
        recalls,
        |recall| {
            [
                render_link(
                    "recalls",
                    recall.recall_id,
                    render_absolute_time(Time::from_uuid(recall.recall_id)),
                ),
                context.render_actor(&Actor::agent(recall.agent_id)),
                render_badge(recall.status),
                render_count(recall.undone_count),
                render_count(recall.left_count),
            ]
        },
    )
}

pub async fn list_recalls(context: PageContext) -> PageResult {
    let page = context
        .fetch_list(&LIST_RECALLS, RecallQuery::default())
        .await?;
    context
        .prefetch_agents(
            page.items
                .iter()
                .map(|recall| Actor::agent(recall.agent_id)),
        )
        .await?;
    let empty_hint = html! { "No agent has been recalled. A recall starts on " a href="/console/agents" { "an agent's page" } "." };
    context.render_page(
        "Recalls",
        context.render_list(
            &page,
            render_recall_table(&context, &page.items),
            empty_hint,
        ),
    )
}
