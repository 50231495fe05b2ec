//! Remediation tickets.

mod classification;
mod list;
mod record;

use list::list_tickets;
pub use list::{TicketList, TicketQuery, TicketSort};
use record::filter_ticket_note;
pub use record::{Priority, Ticket, TicketStatus};

use crate::{
    alerts::{AlertKind, raise_event},
    findings::Note,
    frameworks::resolve_control_ids,
    ownership::Ownership,
    prelude::*,
};

define_operations! {
    CREATE_TICKET: NewTicket => Ticket =
        Operation::create("grc.create_ticket", create_ticket,
            "Open a ticket for remediation work, linked to the finding or control that it is for. \
             A ticket is work to do; to report a problem, create a finding.")
            .tool(RequiredCapability::SameName)
            .post("/tickets")
        .allow_roles(&[Role::Member]);
    LIST_TICKETS: TicketQuery => TicketList =
        Operation::read("grc.list_tickets", list_tickets,
            "Search and filter tickets.")
            .allow_field_selection()
            .tool(RequiredCapability::AnyOf(&["grc.create_ticket"]))
            .get("/tickets")
        .allow_all_roles();
    GET_TICKET: TicketId => Ticket =
        Operation::read("get_ticket", get_ticket,
            "Get a ticket.")
            .get("/tickets/{ticket_id}")
        .allow_all_roles();
    UPDATE_TICKET: TicketUpdate => Ticket =
        Operation::update("grc.update_ticket", update_ticket,
            "Change a ticket's status, priority, due date or assignee, or add a note. Closing a ticket does \
             not resolve its finding: update the finding for that.")
            .tool(RequiredCapability::SameName)
            .put("/tickets/{ticket_id}")
        .allow_roles(&[Role::Member]);
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
        .with_kind::<Ticket>()
        .with_kind::<classification::RecentTickets>()
        .with_hooks(&classification::TicketHooks)
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewTicket {
    /// A one-line summary of the work.
    #[schemars(length(min = 1, max = 500))]
    pub title: String,
    /// Context and steps.
    #[serde(default)]
    #[schemars(extend("x-max-bytes" = 65_536))]
    pub description: String,
    /// How soon the work is needed.
    pub priority: Priority,
    /// The finding that this work is for.
    pub finding_id: Option<Uuid>,
    /// The control that this work is for, such as `soc2:CC6.1`.
    #[schemars(extend("x-token" = true))]
    pub control_id: Option<String>,
    /// When the work is due.
    pub due_at: Option<Time>,
    /// The clearance needed to see the ticket. Defaults to `internal`, and is never below its
    /// finding's classification.
    pub classification: Option<Classification>,
    #[serde(flatten)]
    pub ownership: Ownership,
}

async fn create_ticket(context: OperationContext, input: NewTicket) -> Result<Ticket> {
    let (min_classification, mut control_ids) = try_join!(
        classification::link_new_ticket(&context, input.finding_id),
        resolve_control_ids(&context, input.control_id)
    )?;
    context.raise_max_disclosed(min_classification);
    let mut ticket = Ticket {
        id: context.audit_record_id,
        ownership: Ownership::default(),
        title: input.title,
        description: input.description,
        priority: input.priority,
        status: TicketStatus::Open,
        finding_id: input.finding_id,
        control_id: control_ids.pop(),
        classification: context
            .caller
            .classify_write(input.classification)
            .max(min_classification),
        due_at: input.due_at,
        note: None,
        created_by: context.caller.actor(),
        created_at: context.now,
        updated: None,
    };
    ticket
        .ownership
        .apply_update(&input.ownership, &context.caller, ticket.classification)?;
    context.put(&ticket)?;
    raise_event(&context, AlertKind::TicketCreated, [ticket.id], 1).await?;
    if ticket.ownership.assignee.is_some() {
        raise_event(&context, AlertKind::TicketAssigned, [ticket.id], 1).await?;
    }
    context.add_disclosure(&ticket);
    Ok(ticket)
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TicketId {
    pub ticket_id: Uuid,
}

async fn get_ticket(context: OperationContext, input: TicketId) -> Result<Ticket> {
    Ok(filter_ticket_note(
        &context,
        context
            .fetch_for_response("ticket_id", input.ticket_id)
            .await?,
    ))
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct TicketUpdate {
    /// The ticket to change.
    pub ticket_id: Uuid,
    /// Its new status.
    pub status: Option<TicketStatus>,
    /// Its new priority.
    pub priority: Option<Priority>,
    /// When the work is due, as a time (RFC 3339) or a date. An empty string clears it.
    pub due_at: Option<String>,
    #[serde(flatten)]
    pub ownership: Ownership,
    /// What was done, or why.
    #[schemars(length(max = 2000))]
    pub note: Option<String>,
    #[schemars(length(min = 1, max = 500), extend("x-users-only" = true))]
    pub title: Option<String>,
    #[schemars(extend("x-max-bytes" = 65_536, "x-users-only" = true))]
    pub description: Option<String>,
}

async fn update_ticket(context: OperationContext, input: TicketUpdate) -> Result<Ticket> {
    let old: Ticket = context
        .fetch_for_response("ticket_id", input.ticket_id)
        .await?;
    if input.title.is_some() || input.description.is_some() {
        context
            .caller
            .require_admin("change a ticket's `title` or `description`")?;
    }
    let due_at = input
        .due_at
        .map_or(Ok(old.due_at), |text| Time::parse_optional(&text));
    let mut ownership = old.ownership.clone();
    ownership.apply_update(&input.ownership, &context.caller, old.classification)?;
    if ownership.assignee.is_some() && ownership.assignee != old.ownership.assignee {
        raise_event(&context, AlertKind::TicketAssigned, [old.id], 1).await?;
    }
    let ticket = Ticket {
        ownership,
        status: input.status.unwrap_or(old.status),
        priority: input.priority.unwrap_or(old.priority),
        due_at: due_at.map_err(|problem| Error::invalid("due_at", problem))?,
        note: input
            .note
            .map(|text| Note::new(&context, text, old.classification))
            .or(old.note),
        title: input.title.unwrap_or(old.title),
        description: input.description.unwrap_or(old.description),
        updated: Some(context.attribution()),
        ..old
    };
    context.put(&ticket)?;
    Ok(filter_ticket_note(&context, ticket))
}
