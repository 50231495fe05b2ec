//! `countersign webhook`.

use domain::{alerts::AlertKind, settings::*};

use super::prelude::*;

#[derive(Subcommand)]
pub enum WebhookCommand {
    /// List the webhooks, with their secrets
    List,
    /// Add a webhook, or change the one with this URL
    Set {
        url: String,
        /// The alerts to send, such as ticket_created,ticket_assigned,claim_waiting; with no value, all
        #[arg(long, value_delimiter = ',', num_args = 0..=1)]
        events: Option<Vec<AlertKind>>,
        /// standard or slack
        #[arg(long)]
        format: Option<WebhookFormat>,
    },
    /// Remove a webhook
    Remove { url: String },
}

impl WebhookCommand {
    pub async fn run(self) -> Result<()> {
        let client = Client::from_env()?;
        let settings = match self {
            Self::List => client.call(&GET_SETTINGS, &NoInput {}).await?,
            Self::Set {
                url,
                events,
                format,
            } => {
                client
                    .call(
                        &PUT_WEBHOOK,
                        &NewWebhook {
                            url,
                            secret: None,
                            events,
                            format,
                        },
                    )
                    .await?
            }
            Self::Remove { url } => client.call(&DELETE_WEBHOOK, &WebhookUrl { url }).await?,
        };
        print_line(match &settings.webhooks[..] {
            [] if settings.webhook_hosts.is_empty() => "There is no webhook.".to_owned(),
            [] => settings.webhook_hosts.join("\n"),
            webhooks => format_table(webhooks, &columns!(Webhook: url, format, events, secret)),
        })
    }
}
