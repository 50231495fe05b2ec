//! Keeps a ticket classified at least as high as its finding.

use super::record::{Ticket, format_ticket_group};
use crate::{findings::Finding, prelude::*};

/// Every write reaches the indexes within this time.
const MAX_INDEX_DELAY: SignedDuration = SignedDuration::from_mins(2);

/// A finding's tickets that the group index may lack. Both a new ticket and a raise write it, so they cannot overlap.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RecentTickets {
    finding_id: Uuid,
    ticket_ids: Vec<Uuid>,
    /// The last classification that the finding was raised to.
    raised_to: Option<Classification>,
}

impl_internal_record!(RecentTickets, kind: "recent_tickets", id: finding_id);

impl RecentTickets {
    async fn load(context: &OperationContext, finding_id: Uuid) -> Result<Self> {
        let stored = context.find_unchecked::<Self>(finding_id).await?;
        let mut recent = Self {
            finding_id,
            ..stored.unwrap_or_default()
        };
        recent
            .ticket_ids
            .retain(|&id| context.now - Time::from_uuid(id) < MAX_INDEX_DELAY);
        Ok(recent)
    }
}

/// Records the ticket that `context` creates for `finding_id`, and returns its lowest allowed classification.
pub async fn link_new_ticket(
    context: &OperationContext,
    finding_id: Option<Uuid>,
) -> Result<Classification> {
    let Some(finding_id) = finding_id else {
        return Ok(Classification::Public);
    };
    let (finding, mut recent) = try_join!(
        context.fetch_visible::<Finding>("finding_id", finding_id),
        RecentTickets::load(context, finding_id)
    )?;
    // The two reads are not atomic, so the finding may be from before a raise.
    let mut classification = finding.classification;
    if recent.raised_to > Some(classification) {
        let current = context
            .batch_get_untracked::<Finding>(&[finding_id])
            .await?;
        classification = current
            .first()
            .map_or(classification, |finding| finding.classification);
    }
    recent.ticket_ids.push(context.audit_record_id);
    context.put(&recent).map(|()| classification)
}

pub struct TicketHooks;

#[async_trait]
impl Hooks for TicketHooks {
    async fn on_classification_raise(
        &self,
        context: &OperationContext,
        finding_id: Uuid,
        classification: Classification,
    ) -> Result<()> {
        let recent = RecentTickets::load(context, finding_id).await?;
        let mut ids = recent.ticket_ids.clone();
        let query = context.build_group_query(&format_ticket_group(finding_id));
        context
            .for_each_record(vec![query], |ticket: Ticket| ids.push(ticket.id))
            .await?;
        for id in ids.into_iter().unique() {
            let ticket: Ticket = context.fetch_referenced(id).await?;
            if ticket.classification < classification {
                context.put(&Ticket {
                    classification,
                    ..ticket
                })?;
            }
        }
        context.put(&RecentTickets {
            raised_to: Some(classification),
            ..recent
        })
    }
}
