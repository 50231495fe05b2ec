//! Searches and filters tickets.

use model::search::{SearchWords, fold_text};
use shared::page_selector::SortKey;

use super::record::{Priority, Ticket, TicketStatus, filter_ticket_note, format_ticket_group};
use crate::prelude::*;

string_enum!(TicketSort {
    CreatedAt,
    Priority,
    DueAt
});
define_list!(TicketList { tickets: Ticket });

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct TicketQuery {
    /// Only tickets whose title has every one of these words.
    #[schemars(length(max = 500), extend("x-token" = true))]
    pub query: Option<String>,
    /// Only tickets with one of these statuses.
    #[serde(default)]
    #[schemars(length(max = 10), extend("x-or-one" = true))]
    pub status: Vec<TicketStatus>,
    /// Only tickets with one of these priorities.
    #[serde(default)]
    #[schemars(length(max = 10), extend("x-or-one" = true))]
    pub priority: Vec<Priority>,
    /// Only this finding's tickets.
    pub finding_id: Option<Uuid>,
    /// Only tickets with this assignee. `none` matches those without one.
    #[schemars(length(max = 255), extend("x-token" = true))]
    pub assignee: Option<String>,
    /// If true, only tickets that are open or in progress after their `due_at`. If false, only the others.
    pub overdue: Option<bool>,
    /// Only tickets that were created or updated at or after this time.
    pub updated_since: Option<Time>,
    /// `created_at` (the default) lists the newest first, `priority` the highest, and `due_at` the earliest.
    pub sort: Option<TicketSort>,
    #[serde(flatten)]
    pub paging: Paging,
}

impl TicketQuery {
    /// Whether a list index and its counter serve it.
    fn has_list_index(&self) -> bool {
        self.status.len() <= 1
            && self.priority.len() <= 1
            && self.sort.is_none_or(|sort| sort == TicketSort::CreatedAt)
            && self.query.is_none()
            && self.assignee.is_none()
            && (self.finding_id, self.overdue, self.updated_since) == (None, None, None)
    }

    fn matches(&self, ticket: &Ticket, now: Time) -> bool {
        let is_overdue = ticket.status <= TicketStatus::InProgress
            && ticket
                .due_at
                .is_some_and(|due_at| due_at.is_overdue_at(now));
        let updated_at = ticket
            .updated
            .as_ref()
            .map_or(ticket.created_at, |updated| updated.at);
        (self.status.is_empty() || self.status.contains(&ticket.status))
            && (self.priority.is_empty() || self.priority.contains(&ticket.priority))
            && self.assignee.as_ref().is_none_or(|assignee| {
                fold_text(assignee.trim()) == ticket.ownership.fold_assignee()
            })
            && self.overdue.is_none_or(|overdue| overdue == is_overdue)
            && self.updated_since.is_none_or(|since| updated_at >= since)
    }
}

pub async fn list_tickets(context: OperationContext, input: TicketQuery) -> Result<TicketList> {
    let filter = ListFilter::new(
        input.status.iter().exactly_one().ok(),
        input.priority.iter().exactly_one().ok(),
    );
    let words = SearchWords::parse(input.query.as_deref())
        .map_err(|problem| Error::invalid("query", problem))?;
    let get_sort_key = |ticket: &Ticket| {
        let key = match input.sort.unwrap_or(TicketSort::CreatedAt) {
            TicketSort::CreatedAt => SortKey::newest_first(0, ticket.id),
            TicketSort::Priority => SortKey::newest_first(-(ticket.priority as i64), ticket.id),
            TicketSort::DueAt => {
                SortKey::oldest_first(ticket.due_at.map_or(i64::MAX, Time::as_millis), ticket.id)
            }
        };
        (input.matches(ticket, context.now) && words.matches(&ticket.title)).then_some(key)
    };
    let page = match input.finding_id {
        _ if input.has_list_index() => context.list(filter, &input.paging).await?,
        finding_id => {
            let queries = match finding_id {
                Some(id) => vec![context.build_group_query(&format_ticket_group(id))],
                None => context.build_list_queries::<Ticket>(filter, &KeyRange::All),
            };
            context.search(queries, get_sort_key, &input.paging).await?
        }
    };
    Ok(page
        .map(|ticket| filter_ticket_note(&context, ticket))
        .into())
}
