//! The ticket record, and how changes to it are undone.

use shared::store::ListAttributes;

use crate::{
    findings::Note,
    ownership::Ownership,
    prelude::*,
    revert::{ALL_FIELDS, MODIFIED_BY_OTHERS, revert_fields},
};

string_enum!(Priority {
    Low,
    Medium,
    High,
    Critical
});
string_enum!(TicketStatus {
    Open,
    InProgress,
    Done,
    Cancelled
});

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Ticket {
    pub id: Uuid,
    pub title: String,
    pub description: String,
    pub priority: Priority,
    pub status: TicketStatus,
    pub finding_id: Option<Uuid>,
    pub control_id: Option<String>,
    pub classification: Classification,
    pub due_at: Option<Time>,
    /// The latest note.
    pub note: Option<Note>,
    #[serde(flatten)]
    pub ownership: Ownership,
    pub created_by: Actor,
    pub created_at: Time,
    pub updated: Option<Attribution>,
}

impl Record for Ticket {
    const KIND: &str = "ticket";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| {
            matches!(
                name,
                "priority"
                    | "status"
                    | "finding_id"
                    | "control_id"
                    | "classification"
                    | "due_at"
                    | "updated"
            )
        },
        omitted: &["created_by", "created_at"],
        hashed: &["description"],
        ..AuditSpec::DEFAULT
    });
    const IS_CLASSIFIED: bool = true;

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn classification(&self) -> Classification {
        self.classification
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec {
            list_attributes: Some(ListAttributes {
                classification: self.classification,
                status: self.status.as_str(),
                rank: Some(self.priority.as_str()),
            }),
            group: self.finding_id.map(format_ticket_group),
            ..IndexSpec::default()
        })
    }
}

impl RecordKind for Ticket {
    const ON_DUE: OnDue = OnDue::Never;
    const ON_UNDO: OnUndo = OnUndo::UnlessApproved(Self::UNDO);

    const TEXT_FIELDS: &[TextField<Self>] = &[
        text_field!(title),
        text_field!(description),
        text_field!(ownership.assignee),
        text_field!(ownership.external_url),
        text_field!(note),
    ];

    fn title(&self) -> String {
        self.title.clone()
    }
}

impl Undo for Ticket {
    async fn undo_change(
        self,
        context: &OperationContext,
        request: UndoRequest<'_>,
    ) -> Result<UndoOutcome> {
        if !request.change.is_creation() {
            revert_fields(context, self, request, |_| ALL_FIELDS).await
        } else if self.status == TicketStatus::Cancelled {
            Ok(UndoOutcome::NoChange)
        } else if self.updated.is_some() {
            Ok(MODIFIED_BY_OTHERS)
        } else {
            context.put(&Self {
                status: TicketStatus::Cancelled,
                updated: Some(context.attribution()),
                ..self
            })?;
            Ok(UndoOutcome::Reverted("cancelled"))
        }
    }
}

pub fn format_ticket_group(finding_id: Uuid) -> String {
    format!("tickets#{finding_id}")
}

pub fn filter_ticket_note(context: &OperationContext, ticket: Ticket) -> Ticket {
    Ticket {
        note: Note::filter_visible(context, ticket.note),
        ..ticket
    }
}
