//! Delivers an alert to each destination, with retries.

use shared::telemetry::log_error;

use super::{
    message::{format_slack_body, format_standard_body},
    record::{Alert, Delivery, DeliveryStatus},
};
use crate::{
    prelude::*,
    settings::{Webhook, WebhookFormat, load_settings},
};

const LEASE_DURATION: SignedDuration = SignedDuration::from_mins(2);
/// The delay after each failed attempt.
const RETRY_DELAY_SECONDS: [i32; 7] = [5, 60, 300, 1800, 7200, 18_000, 36_000];
const TOPIC_DESTINATION_NAME: &str = "sns";

#[derive(Clone)]
enum Destination {
    Topic(Arc<dyn TopicPublisher>),
    Webhook(Webhook),
}

impl Destination {
    fn format_name(&self) -> String {
        match self {
            Self::Topic(_) => TOPIC_DESTINATION_NAME.to_owned(),
            Self::Webhook(webhook) => {
                format!("{} {}", webhook.host(), &sha256_hex(&webhook.url)[..8])
            }
        }
    }
}

/// Posts an alert to a webhook. The error message is shown to users.
#[async_trait]
pub trait WebhookSender: Send + Sync {
    async fn send(
        &self,
        app: &App,
        webhook: &Webhook,
        message: &AlertMessage,
    ) -> Result<(), String>;
}

/// Only a deployment with an SNS topic has this service.
#[async_trait]
pub trait TopicPublisher: Send + Sync {
    async fn publish(&self, message: &AlertMessage) -> Result<()>;
}

pub struct AlertMessage {
    pub org: String,
    pub alert_id: Uuid,
    pub body: String,
}

/// Makes one attempt at each pending delivery, under a lease.
async fn deliver_alert(app: &App, caller: &Caller, id: &str) -> Result<()> {
    let sender = &*app.get_service::<dyn WebhookSender>()?;
    let audit = &AuditContext::new("deliver_alert");
    let lease = app
        .run_transaction(caller, audit, |context| acquire_lease(context, id))
        .await?;
    let Some((mut alert, destinations)) = lease else {
        return Ok(());
    };
    let context = &OperationContext::new(app, caller);
    let stored = &alert.clone();
    let attempts: Vec<_> = alert
        .list_pending_deliveries()
        .map(|delivery| attempt_delivery(context, sender, delivery, &destinations, stored))
        .collect();
    try_join_all(attempts).await?;
    let delay_seconds = alert
        .list_pending_deliveries()
        .filter_map(|delivery| RETRY_DELAY_SECONDS.get(delivery.attempts - 1))
        .min();
    let next_attempt_at = delay_seconds.map(|&seconds| app.clock.now() + seconds * SECOND);
    app.run_transaction(caller, audit, |context| {
        save_deliveries(context, &alert, next_attempt_at)
    })
    .await
}

/// Writes only the delivery state of `leased`, and only while its lease holds: other fields may
/// have changed since.
async fn save_deliveries(
    context: OperationContext,
    leased: &Alert,
    next_attempt_at: Option<Time>,
) -> Result<()> {
    let stored: Alert = context.fetch_referenced(leased.id).await?;
    if stored.next_attempt_at != leased.next_attempt_at {
        return Ok(());
    }
    context.put(&Alert {
        deliveries: leased.deliveries.clone(),
        next_attempt_at,
        ..stored
    })
}

async fn acquire_lease(
    context: OperationContext,
    id: &str,
) -> Result<Option<(Alert, Vec<Destination>)>> {
    let Some(mut alert) = context.find_if_due::<Alert>(id).await? else {
        return Ok(None);
    };
    let webhooks = load_settings(&context)
        .await?
        .webhooks
        .into_iter()
        .filter(|webhook| webhook.is_subscribed(alert.kind));
    let topic = context
        .app
        .get_service()
        .ok()
        .filter(|_| !alert.kind.is_routine());
    let destinations: Vec<_> = webhooks
        .map(Destination::Webhook)
        .chain(topic.map(Destination::Topic))
        .collect();
    if alert.deliveries.is_empty() {
        let build_pending_delivery = |destination: &Destination| Delivery {
            to: destination.format_name(),
            status: DeliveryStatus::Pending,
            attempts: 0,
            last_error: None,
        };
        alert.deliveries = destinations.iter().map(build_pending_delivery).collect();
    }
    alert.next_attempt_at = (!alert.deliveries.is_empty()).then_some(context.now + LEASE_DURATION);
    context.put(&alert)?;
    Ok(alert.next_attempt_at.map(|_| (alert, destinations)))
}

async fn attempt_delivery(
    context: &OperationContext,
    sender: &dyn WebhookSender,
    delivery: &mut Delivery,
    destinations: &[Destination],
    alert: &Alert,
) -> Result<()> {
    delivery.attempts += 1;
    let destination = destinations
        .iter()
        .find(|destination| destination.format_name() == delivery.to);
    let body = match destination {
        Some(Destination::Webhook(webhook)) if webhook.format == Some(WebhookFormat::Slack) => {
            format_slack_body(context, alert).await?
        }
        _ => format_standard_body(context, alert),
    };
    let message = &AlertMessage {
        org: context.caller.org().to_owned(),
        alert_id: alert.id,
        body,
    };
    delivery.last_error = match destination {
        Some(Destination::Webhook(webhook)) => {
            sender.send(&context.app, webhook, message).await.err()
        }
        Some(Destination::Topic(topic)) => topic
            .publish(message)
            .await
            .inspect_err(log_error)
            .err()
            .map(|error| error.to_string()),
        None => Some("this destination is no longer in the settings".to_owned()),
    };
    delivery.status = match delivery.last_error {
        None => DeliveryStatus::Delivered,
        Some(_) if destination.is_none() || delivery.attempts > RETRY_DELAY_SECONDS.len() => {
            DeliveryStatus::Failed
        }
        Some(_) => DeliveryStatus::Pending,
    };
    Ok(())
}

impl RecordKind for Alert {
    const ON_DUE: OnDue = OnDue::Run(|app, system, id| Box::pin(deliver_alert(app, system, id)));
    const ON_UNDO: OnUndo = OnUndo::Keep;
}
