//! The alert record, and the functions that raise one.

use crate::{
    prelude::*,
    settings::{AlertKind, is_subscribed},
};

const MAX_SUBJECT_COUNT: usize = 20;
const ALERT_DEFERRAL: SignedDuration = SignedDuration::from_mins(10);

string_enum!(DeliveryStatus {
    Pending,
    Delivered,
    Failed
});

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Alert {
    pub id: Uuid,
    pub kind: AlertKind,
    /// Up to 20 ids of the affected agents, findings, tickets, evidence, approvals, MCP servers or audit records; for an import,
    /// its assessment's id.
    pub subject_ids: Vec<Uuid>,
    pub count: u64,
    /// The signed checkpoint, exactly as `countersign audit checkpoint` prints it.
    pub checkpoint: Option<String>,
    pub created_at: Time,
    pub deliveries: Vec<Delivery>,
    pub next_attempt_at: Option<Time>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    /// `sns`, or a webhook's host and the start of its URL's SHA-256.
    pub to: String,
    pub status: DeliveryStatus,
    pub attempts: usize,
    pub last_error: Option<String>,
}

impl Record for Alert {
    const KIND: &str = "alert";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(
            IndexSpec::listed(Classification::Public, self.kind)
                .with_due_time(self.next_attempt_at),
        )
    }
}

impl Alert {
    pub(super) fn new(context: &OperationContext, kind: AlertKind) -> Self {
        Self {
            id: context.generate_id(),
            kind,
            subject_ids: Vec::new(),
            count: 1,
            checkpoint: None,
            created_at: context.now,
            deliveries: Vec::new(),
            next_attempt_at: Some(context.now),
        }
    }

    /// An import's alert has the id of its assessment.
    pub(super) fn is_of_import(&self) -> bool {
        self.subject_ids == [self.id]
    }

    /// The console's page for the alert's subjects.
    pub fn format_console_path(&self) -> String {
        use crate::settings::AlertKind::*;
        let id = self.subject_ids.first().copied().unwrap_or_default();
        match self.kind {
            TrustLow | AgentFlagged | KeyOld => format!("/console/agents/{id}"),
            ApprovalWaiting => format!("/console/approvals/{id}"),
            CriticalFinding if self.is_of_import() => {
                format!("/console/findings?severity=critical&alerted_in={id}")
            }
            CriticalFinding => format!("/console/findings/{id}"),
            ClaimWaiting if self.subject_ids.len() == 1 => format!("/console/findings/{id}"),
            ClaimWaiting => "/console/inbox#claims".to_owned(),
            FindingsOverdue => "/console/findings?overdue=true&sort=due_at".to_owned(),
            AuditRecordChanged | BreakGlassUsed | Checkpoint => "/console/audit".to_owned(),
            ToolChanged | CredentialExpired => "/console/mcp-servers".to_owned(),
            EvidenceExpiring => format!("/console/evidence/{id}"),
            TicketCreated | TicketAssigned => format!("/console/tickets/{id}"),
        }
    }

    pub(super) fn list_pending_deliveries(&mut self) -> impl Iterator<Item = &mut Delivery> {
        self.deliveries
            .iter_mut()
            .filter(|delivery| delivery.status == DeliveryStatus::Pending)
    }
}

/// Raises an alert about routine work, but only if a webhook wants it, because most organisations would pay for nothing.
pub async fn raise_event(
    context: &OperationContext,
    kind: AlertKind,
    subjects: impl IntoIterator<Item = Uuid>,
    count: u64,
) -> Result<()> {
    if is_subscribed(context, kind).await? {
        raise_alert(context, kind, subjects, count)?;
    }
    Ok(())
}

pub fn raise_alert(
    context: &OperationContext,
    kind: AlertKind,
    subjects: impl IntoIterator<Item = Uuid>,
    count: u64,
) -> Result<()> {
    context.put(&Alert {
        subject_ids: subjects.into_iter().take(MAX_SUBJECT_COUNT).collect(),
        count,
        ..Alert::new(context, kind)
    })
}

/// Stages an import's single alert with its first critical findings. The alert is due after
/// `ALERT_DEFERRAL`, so it is sent even if the import never completes.
pub async fn create_deferred_alert(
    context: &OperationContext,
    assessment_id: Uuid,
    count: u64,
) -> Result<()> {
    if context
        .find_unchecked::<Alert>(assessment_id)
        .await?
        .is_some_and(|alert| alert.created_at != context.now)
    {
        return Ok(());
    }
    context.put(&Alert {
        id: assessment_id,
        subject_ids: vec![assessment_id],
        count,
        next_attempt_at: Some(context.now + ALERT_DEFERRAL),
        ..Alert::new(context, AlertKind::CriticalFinding)
    })
}

/// Sets the final `count` of an import's alert, and makes it due now if it is still deferred.
pub async fn send_deferred_alert(
    context: &OperationContext,
    assessment_id: Uuid,
    count: u64,
) -> Result<()> {
    let mut alert: Alert = context.fetch_referenced(assessment_id).await?;
    if alert.next_attempt_at == Some(alert.created_at + ALERT_DEFERRAL) {
        alert.next_attempt_at = Some(context.now);
    }
    context.put(&Alert {
        count: count.max(alert.count),
        ..alert
    })
}

pub fn send_checkpoint(context: &OperationContext, checkpoint: String) -> Result<()> {
    context.put(&Alert {
        checkpoint: Some(checkpoint),
        ..Alert::new(context, AlertKind::Checkpoint)
    })
}
