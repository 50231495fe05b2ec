//! Alerts, and the state of their deliveries. An alert carries ids, never a record's text.

mod delivery;
mod message;
mod record;

pub use delivery::{AlertMessage, TopicPublisher, WebhookSender};
pub use message::PublicUrl;
pub use record::{
    Alert, Delivery, DeliveryStatus, create_deferred_alert, raise_alert, raise_event,
    send_checkpoint, send_deferred_alert,
};

use crate::prelude::*;
pub use crate::settings::AlertKind;

define_operations! {
    LIST_ALERTS: AlertQuery => AlertList =
        Operation::read("list_alerts", list_alerts,
            "List alerts, newest first, with the state of each delivery.")
            .get("/alerts");
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations()).with_kind::<Alert>()
}

define_list!(AlertList { alerts: Alert });

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct AlertQuery {
    pub kind: Option<AlertKind>,
    #[serde(flatten)]
    pub paging: Paging,
}

async fn list_alerts(context: OperationContext, input: AlertQuery) -> Result<AlertList> {
    Ok(context
        .list_by_status(input.kind, &input.paging)
        .await?
        .into())
}
