//! `countersign ticket`.

use domain::tickets::*;

use super::{finding::OwnershipArguments, list_options::ListOptions, prelude::*};

#[derive(Args)]
pub struct TicketCommand {
    #[command(subcommand)]
    action: Action,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Search and filter tickets
    List {
        /// Words of the title
        #[arg(long, short, value_name = "WORDS")]
        query: Option<String>,
        /// Any of open, in_progress, done and cancelled
        #[arg(long, value_delimiter = ',')]
        status: Vec<TicketStatus>,
        #[arg(long, value_delimiter = ',')]
        priority: Vec<Priority>,
        /// An assignee, or none
        #[arg(long)]
        assignee: Option<String>,
        /// Only tickets that are open after their due date
        #[arg(long)]
        overdue: bool,
        /// created_at, priority or due_at
        #[arg(long)]
        sort: Option<TicketSort>,
        #[command(flatten)]
        options: ListOptions,
    },
    /// Open a ticket
    Create {
        /// A one-line summary of the work
        title: String,
        #[arg(long, default_value = "medium")]
        priority: Priority,
        #[arg(long, default_value = "")]
        description: String,
        /// The finding that the work is for
        #[arg(long, value_name = "ID")]
        finding: Option<Uuid>,
        /// Such as soc2:CC6.1
        #[arg(long, value_name = "ID")]
        control: Option<String>,
        #[arg(long, value_name = "TIME")]
        due_at: Option<Time>,
        #[command(flatten)]
        ownership: OwnershipArguments,
    },
    /// Show a ticket
    Show { id: Uuid },
    /// Change a ticket
    Update {
        id: Uuid,
        #[arg(long)]
        status: Option<TicketStatus>,
        #[arg(long)]
        priority: Option<Priority>,
        #[arg(long)]
        title: Option<String>,
        #[arg(long)]
        description: Option<String>,
        /// A time or a date (UTC); an empty string clears it
        #[arg(long, value_name = "TIME")]
        due_at: Option<String>,
        #[command(flatten)]
        ownership: OwnershipArguments,
        #[arg(long)]
        note: Option<String>,
    },
}

impl TicketCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        let ticket = match self.action {
            Action::List {
                query,
                status,
                priority,
                assignee,
                overdue,
                sort,
                options,
            } => {
                let query = TicketQuery {
                    query,
                    status,
                    priority,
                    assignee,
                    overdue: overdue.then_some(true),
                    sort,
                    ..TicketQuery::default()
                };
                let default_fields = ["priority", "status", "assignee", "due_at", "title"];
                return options
                    .print_list(
                        &client,
                        &LIST_TICKETS,
                        json!(query),
                        &default_fields,
                        self.json,
                    )
                    .await;
            }
            Action::Create {
                title,
                priority,
                description,
                finding,
                control,
                due_at,
                ownership,
            } => {
                let ticket = NewTicket {
                    title,
                    description,
                    priority,
                    finding_id: finding,
                    control_id: control,
                    due_at,
                    classification: None,
                    ownership: ownership.into(),
                };
                client.call(&CREATE_TICKET, &ticket).await?
            }
            Action::Show { id } => {
                client
                    .call(&GET_TICKET, &TicketId { ticket_id: id })
                    .await?
            }
            Action::Update {
                id,
                status,
                priority,
                title,
                description,
                due_at,
                ownership,
                note,
            } => {
                let update = TicketUpdate {
                    ticket_id: id,
                    status,
                    priority,
                    due_at,
                    ownership: ownership.into(),
                    note,
                    title,
                    description,
                };
                client.call(&UPDATE_TICKET, &update).await?
            }
        };
        if self.json {
            print_line(json!(ticket))
        } else {
            print_fields(json!(ticket))
        }
    }
}
