use domain::incident_reports::*;

use super::gateway_calls::render_external_calls;
use crate::prelude::*;

pub async fn show_agent_report(context: PageContext, RecordId(agent_id): RecordId) -> PageResult {
    let [since, until] = ["since", "until"].map(|name| context.get_query_parameter(name));
    let arguments = json!({ "agent_id": agent_id, "since": since, "until": until });
    let report: AgentReport =
        serde_json::from_value(context.invoke_json(&AGENT_REPORT, arguments).await?)?;
    let content = html! {
        (context.render_filters([context.render_date_filter("From (UTC)", "since"), context.render_date_filter("Before", "until")]))
        section.card { (render_properties! {
            "Agent" => render_title_link("agents", agent_id, &report.activity.agent_name),
            "From" => render_absolute_time(report.since),
            "Until" => render_absolute_time(report.until),
            "Calls" => format_count(report.activity.call_count),
            "Agents that it called" => format_count(report.called.len()),
        }) }
        (render_activity(&report.activity))
        @for callee in &report.called {
            h2.callee { "It called " (render_title_link("agents", callee.agent_id, &callee.name)) }
            p {
                "Calls: " (format_count(callee.call_count)) ", the first at " (render_absolute_time(callee.first_called_at)) "."
                @if callee.next.is_some() { " This is what that agent did from then on." }
            }
            @if let Some(next) = &callee.next { (render_activity(next)) }
        }
    };
    context.render_page(
        &format!("Report on {}", report.activity.agent_name),
        content,
    )
}

fn render_activity(activity: &AgentActivityReport) -> Html {
    let read_table = render_table(
        ["Classification", "Records", "Titles"],
        &activity.read,
        |group| {
            let titles = html! {
                @for record in &group.records { div { (render_record_link(&group.kind, &record.id, render_text(&record.title))) } }
                (render_remainder(group.count, group.records.len()))
            };
            [
                render_label(group.classification),
                html! { (format_label(&group.kind)) ": " (format_count(group.count)) },
                titles,
            ]
        },
    );
    let changed_table = render_table(
        ["Kind", "Record", "Change", "Last"],
        &activity.changed,
        |change| {
            [
                render_label(&change.kind),
                render_record_link(
                    &change.kind,
                    &change.record.id,
                    render_text(&change.record.title),
                ),
                render_text(change.summarize()),
                render_absolute_time(change.last_at),
            ]
        },
    );
    let changed_table = html! { (changed_table) (render_remainder(activity.changed_count, activity.changed.len())) };
    html! {
        @for caveat in activity.list_caveats() { p.error { (caveat) } }
        (render_external_calls(&activity.external_calls))
        @for (title, table) in [
            ("What it read", read_table),
            ("What it changed", changed_table),
            ("What it was denied", render_operations(&activity.denied)),
            ("What it was allowed", render_operations(&activity.allowed)),
        ] {
            (render_card(title, if is_empty(&table) { html! { p.hint { "Nothing." } } } else { table }))
        }
    }
}

fn render_remainder(total_count: usize, listed_count: usize) -> Html {
    html! { @if total_count > listed_count { p.hint { "And " (format_count(total_count - listed_count)) " more." } } }
}

fn render_operations(operations: &[OperationCount]) -> Html {
    render_table(
        ["Operation", "Outcome", "Calls", "Last"],
        operations,
        |operation| {
            [
                html! { code { (render_text(&operation.operation)) } },
                render_badge(&operation.outcome),
                render_count(operation.count),
                render_absolute_time(operation.last_at),
            ]
        },
    )
}
