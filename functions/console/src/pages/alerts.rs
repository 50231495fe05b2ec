use domain::alerts::*;

use crate::prelude::*;

fn find_subject_agent(alert: &Alert) -> Option<Actor> {
    match alert.kind {
        AlertKind::TrustLow | AlertKind::AgentFlagged | AlertKind::KeyOld => {
            alert.subject_ids.first().copied().map(Actor::agent)
        }
        _ => None,
    }
}

fn render_subject(context: &PageContext, alert: &Alert) -> Html {
    if let Some(agent) = find_subject_agent(alert) {
        return context.render_actor(&agent);
    }
    let count = format_count(alert.count);
    let label = match alert.kind {
        AlertKind::ApprovalWaiting => "The call".to_owned(),
        AlertKind::CriticalFinding => format!("{count} critical"),
        AlertKind::FindingsOverdue => format!("{count} overdue"),
        AlertKind::ClaimWaiting => format!("{count} claimed"),
        AlertKind::TicketCreated | AlertKind::TicketAssigned => "The ticket".to_owned(),
        AlertKind::ToolChanged | AlertKind::CredentialExpired => "MCP servers".to_owned(),
        _ => return html! { code { (format_value(alert.subject_ids.first())) } },
    };
    html! { a href=(alert.format_console_path()) { (label) } }
}

fn render_deliveries(alert: &Alert) -> Html {
    html! {
        @if alert.deliveries.is_empty() { span.hint { "None" } }
        @for delivery in &alert.deliveries {
            div { (render_badge(delivery.status)) " " (render_excerpt(&delivery.to)) small { (render_excerpt(&delivery.last_error)) } }
        }
    }
}

pub async fn list_alerts(context: PageContext) -> PageResult {
    let page = context
        .fetch_list(&LIST_ALERTS, AlertQuery::default())
        .await?;
    let agents = page.items.iter().filter_map(find_subject_agent);
    context.prefetch_agents(agents).await?;
    let content = html! {
        (context.render_filters([context.render_select_filter("Kind", "kind", AlertKind::ALL)]))
        @let table = render_table(["Alert", "Subject", "Deliveries", "Created"], &page.items, |alert| [
            render_label(alert.kind),
            render_subject(&context, alert),
            render_deliveries(alert),
            render_absolute_time(alert.created_at),
        ]);
        (context.render_list(&page, table, html! {
            "There are no alerts. To be notified of new ones, " a href="/console/settings" { "add a webhook" } "."
        }))
    };
    context.render_page("Alerts", content)
}
