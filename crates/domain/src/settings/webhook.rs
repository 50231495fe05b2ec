//! Where alerts are sent, and which.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::prelude::*;

pub const MAX_WEBHOOK_COUNT: usize = 5;

string_enum!(AlertKind {
    TrustLow,
    AgentFlagged,
    KeyOld,
    ApprovalWaiting,
    CriticalFinding,
    FindingsOverdue,
    AuditRecordChanged,
    Checkpoint,
    ToolChanged,
    CredentialExpired,
    TicketCreated,
    TicketAssigned,
    ClaimWaiting,
    EvidenceExpiring,
    BreakGlassUsed
});
string_enum!(WebhookFormat { Standard, Slack });

impl AlertKind {
    /// Routine events go only to webhooks.
    pub fn is_routine(self) -> bool {
        matches!(
            self,
            Self::TicketCreated | Self::TicketAssigned | Self::ClaimWaiting
        )
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Webhook {
    pub url: String,
    /// Signs each delivery, as Standard Webhooks describes.
    pub secret: String,
    /// Empty for all.
    #[serde(default)]
    pub events: Vec<AlertKind>,
    pub format: Option<WebhookFormat>,
}

impl Webhook {
    pub fn key(&self) -> Option<Vec<u8>> {
        let key = BASE64_STANDARD
            .decode(self.secret.strip_prefix("whsec_")?)
            .ok()?;
        (24..=64).contains(&key.len()).then_some(key)
    }

    pub fn host(&self) -> String {
        url::Url::parse(&self.url).map_or_default(|url| url.authority().to_owned())
    }

    pub fn is_subscribed(&self, kind: AlertKind) -> bool {
        self.events.is_empty() || self.events.contains(&kind)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WebhookUrl {
    #[schemars(length(max = 2048))]
    pub url: String,
}

/// For an existing `url`, omitted fields are unchanged.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewWebhook {
    #[schemars(length(max = 2048))]
    pub url: String,
    /// `whsec_` and 24 to 64 bytes in base64. One is generated for a new URL.
    pub secret: Option<String>,
    /// The kinds of alert to send. An empty list, the default, means all.
    #[schemars(length(max = 100), extend("x-or-one" = true))]
    pub events: Option<Vec<AlertKind>>,
    /// `slack` sends a message for a Slack incoming webhook. Defaults to `standard`.
    pub format: Option<WebhookFormat>,
}

pub fn build_webhook(
    context: &OperationContext,
    input: NewWebhook,
    webhooks: &[Webhook],
) -> Result<Webhook> {
    let url = parse_web_url(&input.url)
        .map_err(|problem| Error::invalid("webhooks", format!("has a `url` that {problem}")))?;
    let allowlist = context.get_egress_allowlist();
    allowlist.check_literal(&url).map_err(Error::Validation)?;
    let existing = webhooks
        .iter()
        .find(|webhook| webhook.url == url.as_str())
        .cloned()
        .unwrap_or_else(|| Webhook {
            url: url.into(),
            secret: format!(
                "whsec_{}",
                BASE64_STANDARD.encode(rand::random::<[u8; 32]>())
            ),
            events: Vec::new(),
            format: None,
        });
    let webhook = Webhook {
        url: existing.url,
        secret: input.secret.unwrap_or(existing.secret),
        events: input.events.unwrap_or(existing.events),
        format: input.format.or(existing.format),
    };
    let problem = "has a `secret` that is not `whsec_` and 24 to 64 bytes in base64";
    webhook
        .key()
        .map(|_| webhook)
        .ok_or_else(|| Error::invalid("webhooks", problem))
}
