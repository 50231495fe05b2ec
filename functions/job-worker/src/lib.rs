//! Delivers alerts to webhooks.

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use domain::{
    alerts::{AlertMessage, WebhookSender},
    settings::Webhook,
};
use egress::Request;
use hmac::{Hmac, KeyInit, Mac};
use model::egress_policy::EgressPolicy;
use sha2::Sha256;
use shared::engine::App;

pub struct HttpWebhookSender;

#[async_trait]
impl WebhookSender for HttpWebhookSender {
    /// Signs `message` as Standard Webhooks describes. Its id is the alert's, so it is the same on a retry.
    async fn send(
        &self,
        app: &App,
        webhook: &Webhook,
        message: &AlertMessage,
    ) -> Result<(), String> {
        let AlertMessage {
            org,
            alert_id,
            body,
        } = message;
        let timestamp = app.clock.now().as_secs().to_string();
        let key = webhook.key().ok_or("the webhook's secret is invalid")?;
        let mac = Hmac::<Sha256>::new_from_slice(&key).map_err(|error| error.to_string())?;
        let signature = mac
            .chain_update(format!("{alert_id}.{timestamp}.{body}"))
            .finalize()
            .into_bytes();
        let request = Request::post(
            webhook
                .url
                .parse()
                .map_err(|_| "the webhook's URL is invalid")?,
            body.as_str(),
        )
        .header("content-type", "application/json")
        .header("webhook-id", alert_id.to_string())
        .header("webhook-timestamp", timestamp)
        .header(
            "webhook-signature",
            format!("v1,{}", BASE64_STANDARD.encode(signature)),
        );
        let allowlist = app.get_state::<EgressPolicy>().get_allowlist(org);
        let send = async {
            egress::Client::new(allowlist)?
                .send(Request {
                    max_body_bytes: 0,
                    ..request
                })
                .await
        };
        let status = send.await.map_err(|error| error.to_string())?.status;
        status
            .is_success()
            .ok_or_else(|| format!("the webhook responded with {status}"))
    }
}
