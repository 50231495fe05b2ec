use domain::{
    audit_log::{TICKET_HISTORY, TicketHistoryQuery},
    tickets::*,
};

use super::changes::{build_history_paging, render_history};
use crate::{forms, prelude::*};

const BULK_CHANGES: [(&str, &str); 8] = [
    ("status=done", "Set done"),
    ("status=in_progress", "Set in progress"),
    ("status=open", "Set open"),
    ("status=cancelled", "Cancel"),
    ("priority=critical", "Priority: critical"),
    ("priority=high", "Priority: high"),
    ("priority=medium", "Priority: medium"),
    ("priority=low", "Priority: low"),
];

fn render_ticket_due_date(context: &PageContext, ticket: &Ticket) -> Html {
    match ticket.status <= TicketStatus::InProgress {
        true => context.render_due_date(ticket.due_at),
        false => ticket.due_at.map_or_default(render_date),
    }
}

pub fn render_ticket_table(context: &PageContext, tickets: &[Ticket], is_selectable: bool) -> Html {
    render_table(
        ["Ticket", "Priority", "Status", "Assignee", "Created", "Due"],
        tickets,
        |ticket| {
            let title = context.render_row_link("tickets", ticket.id, &ticket.title);
            [
                if is_selectable {
                    context.render_selectable(ticket.id, &ticket.title, title)
                } else {
                    title
                },
                render_badge(ticket.priority),
                render_badge(ticket.status),
                ticket
                    .ownership
                    .assignee
                    .as_deref()
                    .map_or_default(render_name),
                render_date(ticket.created_at),
                render_ticket_due_date(context, ticket),
            ]
        },
    )
}

pub async fn list_tickets(context: PageContext) -> PageResult {
    let page = context
        .fetch_list(&LIST_TICKETS, TicketQuery::default())
        .await?;
    let sorts = [
        (TicketSort::CreatedAt, "Newest first"),
        (TicketSort::Priority, "Highest priority first"),
        (TicketSort::DueAt, "Due first"),
    ];
    let content = html! {
        (context.render_collapsed_form(&forms::CREATE_TICKET_FORM, &None))
        (context.render_filters([
            context.render_text_filter("Search the titles", "query"),
            context.render_multiple_filter("Status", "status", TicketStatus::ALL),
            context.render_multiple_filter("Priority", "priority", Priority::ALL.iter().rev()),
            context.render_text_filter("Assignee (or none)", "assignee"),
            context.render_checkbox_filter("Overdue", "overdue"),
            context.render_sort_select(&sorts),
        ]))
        @let list = context.render_list(&page, render_ticket_table(&context, &page.items, true), html! {
            "There are no tickets yet. Agents open them, and so can an admin, from " a href="/console/findings" { "a finding" } "."
        });
        (context.render_bulk_form("tickets", &BULK_CHANGES, page.items.is_empty(), list))
    };
    context.render_page("Tickets", content)
}

pub async fn show_ticket(context: PageContext, RecordId(ticket_id): RecordId) -> PageResult {
    let paging = build_history_paging(&context);
    let (ticket, history) = try_join!(
        context.invoke(&GET_TICKET, TicketId { ticket_id }),
        context.invoke_if_allowed(&TICKET_HISTORY, TicketHistoryQuery { ticket_id, paging }),
    )?;
    let actors = std::iter::once(&ticket.created_by)
        .chain(ticket.note.iter().map(|note| &note.by))
        .chain(history.history.iter().map(|record| &record.actor));
    context.prefetch_agents(actors).await?;
    let content = html! {
        (context.render_back_link("tickets"))
        section.card { (render_properties! {
            "Priority" => render_badge(ticket.priority),
            "Status" => render_badge(ticket.status),
            "Due" => render_ticket_due_date(&context, &ticket),
            "Assignee" => render_text(&ticket.ownership.assignee),
            "Tracked at" => render_external_link(ticket.ownership.external_url.as_deref()),
            "Opened by" => context.render_actor(&ticket.created_by),
            "Created" => context.render_time(ticket.created_at),
            "Classification" => render_text(ticket.classification),
            "Finding" => render_link("findings", ticket.finding_id, "See the finding"),
            "Control" => render_title_link("controls", &ticket.control_id, &ticket.control_id),
        }) }
        (render_text_card("Description", &ticket.description))
        (render_card("Latest note", context.render_note(ticket.note.as_ref())))
        (context.render_collapsed_form(&forms::EDIT_TICKET_FORM, &ticket))
        (forms::render_redaction_form(&context, ticket_id, &["ticket"]))
        (render_history(&context, &ticket_id.to_string(), &history))
    };
    context.render_page(&ticket.title, content)
}
