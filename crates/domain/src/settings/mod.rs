//! An organisation's settings.

mod webhook;

use model::scan_target::ScopeEntry;
pub use webhook::{AlertKind, NewWebhook, Webhook, WebhookFormat, WebhookUrl};
use webhook::{MAX_WEBHOOK_COUNT, build_webhook};

use crate::prelude::*;

const MAX_SCAN_TARGET_COUNT: usize = 500;
const CACHE_TTL: SignedDuration = SignedDuration::from_secs(10);

define_operations! {
    GET_SETTINGS: NoInput => Settings =
        Operation::read("get_settings", get_settings,
            "Get the organisation's settings.")
            .get("/settings")
        .allow_all_roles();
    UPDATE_SETTINGS: SettingsUpdate => Settings =
        Operation::update("update_settings", update_settings,
            "Update settings. Omitted fields are unchanged, and lists are replaced.")
            .put("/settings")
            .post_commit(invalidate_cache);
    PUT_WEBHOOK: NewWebhook => Settings =
        Operation::update("put_webhook", put_webhook,
            "Add a webhook, or change the one with this `url`.")
            .put("/settings/webhooks")
            .post_commit(invalidate_cache);
    DELETE_WEBHOOK: WebhookUrl => Settings =
        Operation::update("delete_webhook", delete_webhook, "Remove a webhook.")
            .post("/settings/webhooks/remove")
            .post_commit(invalidate_cache);
}

pub fn build_feature() -> Feature {
    Feature {
        load_payload_retention: Some(|context| {
            Box::pin(async move { Ok(get_cached_settings(&context).await?.payload_retention) })
        }),
        ..Feature::new(list_operations()).with_kind::<Settings>()
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    pub scan_targets: Vec<ScopeEntry>,
    pub finding_due_days: DueDays,
    pub webhooks: Vec<Webhook>,
    /// The webhooks' hosts, which the audit record shows in place of their URLs and secrets.
    pub webhook_hosts: Vec<String>,
    pub payload_retention_days: i32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            scan_targets: Vec::new(),
            finding_due_days: DueDays::default(),
            webhooks: Vec::new(),
            webhook_hosts: Vec::new(),
            payload_retention_days: 90,
        }
    }
}

impl Record for Settings {
    const KIND: &str = "settings";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| name == "finding_due_days",
        hashed: &["webhooks"],
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        Self::KIND.to_owned()
    }
}

impl_passive_kind!(Settings);

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct DueDays {
    pub critical: i32,
    pub high: i32,
    pub medium: i32,
    pub low: i32,
}

impl Default for DueDays {
    fn default() -> Self {
        Self {
            critical: 7,
            high: 30,
            medium: 90,
            low: 120,
        }
    }
}

impl DueDays {
    /// How long a finding may stay open.
    pub fn get_time_limit(&self, severity: Severity) -> Option<SignedDuration> {
        match severity {
            Severity::Critical => Some(self.critical * DAY),
            Severity::High => Some(self.high * DAY),
            Severity::Medium => Some(self.medium * DAY),
            Severity::Low => Some(self.low * DAY),
            Severity::Info => None,
        }
    }
}

pub async fn load_settings(context: &OperationContext) -> Result<Settings> {
    Ok(context
        .find_unchecked(Settings::KIND)
        .await?
        .unwrap_or_default())
}

/// The settings that most calls need. No authorization depends on them, so they may be `CACHE_TTL` stale.
#[derive(Clone)]
struct CachedSettings {
    subscribed_events: Arc<[AlertKind]>,
    due_days: DueDays,
    payload_retention: SignedDuration,
    read_at: Time,
}

define_cache! {
    /// By organisation.
    SettingsCache: String => CachedSettings, 1024
}

async fn get_cached_settings(context: &OperationContext) -> Result<CachedSettings> {
    let cache = &context.app.get_state::<SettingsCache>().0;
    let org = context.caller.org();
    cache.remove_if(org, |cached| context.now - cached.read_at >= CACHE_TTL);
    let load = async {
        let settings = load_settings(context).await?;
        let is_subscribed = |kind: &AlertKind| {
            settings
                .webhooks
                .iter()
                .any(|webhook| webhook.is_subscribed(*kind))
        };
        Ok(CachedSettings {
            subscribed_events: AlertKind::ALL
                .iter()
                .copied()
                .filter(is_subscribed)
                .collect(),
            due_days: settings.finding_due_days,
            payload_retention: settings.payload_retention_days * DAY,
            read_at: context.now,
        })
    };
    cache.get_or_insert_async(org, load).await
}

pub async fn get_cached_due_days(context: &OperationContext) -> Result<DueDays> {
    Ok(get_cached_settings(context).await?.due_days)
}

/// Whether any webhook wants alerts of `kind`.
pub async fn is_subscribed(context: &OperationContext, kind: AlertKind) -> Result<bool> {
    Ok(get_cached_settings(context)
        .await?
        .subscribed_events
        .contains(&kind))
}

async fn get_settings(context: OperationContext, _: NoInput) -> Result<Settings> {
    let settings = load_settings(&context).await?;
    // A webhook's URL is often a secret too.
    Ok(if context.caller.is_admin() {
        settings
    } else {
        Settings {
            webhooks: Vec::new(),
            ..settings
        }
    })
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct SettingsUpdate {
    /// What may be scanned: origins, `*.example.com`, and prefixes of ARNs or of `aws:` ids.
    #[schemars(length(max = MAX_SCAN_TARGET_COUNT))]
    pub scan_targets: Option<Vec<ScopeEntry>>,
    /// Appended to `scan_targets`.
    #[serde(default)]
    #[schemars(length(max = MAX_SCAN_TARGET_COUNT))]
    pub add_scan_targets: Vec<ScopeEntry>,
    /// Days from a finding's creation until it is due.
    pub finding_due_days: Option<DueDaysUpdate>,
    /// Where alerts are sent.
    #[schemars(length(max = MAX_WEBHOOK_COUNT))]
    pub webhooks: Option<Vec<NewWebhook>>,
    /// How long the arguments of an agent's call are stored. With 0 they are not stored.
    #[schemars(range(min = 0, max = 3650))]
    pub payload_retention_days: Option<i32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DueDaysUpdate {
    #[schemars(range(min = 1, max = 3650))]
    pub critical: Option<i32>,
    #[schemars(range(min = 1, max = 3650))]
    pub high: Option<i32>,
    #[schemars(range(min = 1, max = 3650))]
    pub medium: Option<i32>,
    #[schemars(range(min = 1, max = 3650))]
    pub low: Option<i32>,
}

async fn update_settings(context: OperationContext, input: SettingsUpdate) -> Result<Settings> {
    let mut settings = load_settings(&context).await?;
    let targets = input.scan_targets.unwrap_or(settings.scan_targets);
    settings.scan_targets = targets
        .into_iter()
        .chain(input.add_scan_targets)
        .unique()
        .collect_vec();
    if settings.scan_targets.len() > MAX_SCAN_TARGET_COUNT {
        bail_invalid!(
            "add_scan_targets",
            "would exceed the limit of {MAX_SCAN_TARGET_COUNT} scan targets"
        );
    }
    if let Some(update) = input.finding_due_days {
        let current = settings.finding_due_days;
        settings.finding_due_days = DueDays {
            critical: update.critical.unwrap_or(current.critical),
            high: update.high.unwrap_or(current.high),
            medium: update.medium.unwrap_or(current.medium),
            low: update.low.unwrap_or(current.low),
        };
    }
    if let Some(webhooks) = input.webhooks {
        settings.webhooks = webhooks
            .into_iter()
            .map(|webhook| build_webhook(&context, webhook, &settings.webhooks))
            .try_collect()?;
    }
    settings.payload_retention_days = input
        .payload_retention_days
        .unwrap_or(settings.payload_retention_days);
    store_settings(&context, settings)
}

async fn put_webhook(context: OperationContext, input: NewWebhook) -> Result<Settings> {
    let mut settings = load_settings(&context).await?;
    let webhook = build_webhook(&context, input, &settings.webhooks)?;
    let webhooks = &mut settings.webhooks;
    match webhooks
        .iter()
        .position(|existing| existing.url == webhook.url)
    {
        Some(index) => webhooks[index] = webhook,
        None if webhooks.len() < MAX_WEBHOOK_COUNT => webhooks.push(webhook),
        None => {
            bail!(
                Validation,
                "an organisation may have at most {MAX_WEBHOOK_COUNT} webhooks"
            );
        }
    }
    store_settings(&context, settings)
}

async fn delete_webhook(context: OperationContext, input: WebhookUrl) -> Result<Settings> {
    let mut settings = load_settings(&context).await?;
    let url = parse_web_url(&input.url).map_or(input.url, String::from);
    let index = settings
        .webhooks
        .iter()
        .position(|webhook| webhook.url == url);
    settings
        .webhooks
        .remove(index.ok_or(Error::record_not_found("url", "webhook"))?);
    store_settings(&context, settings)
}

fn store_settings(context: &OperationContext, mut settings: Settings) -> Result<Settings> {
    settings.webhook_hosts = settings.webhooks.iter().map(Webhook::host).collect();
    context.put(&settings).map(|()| settings)
}

async fn invalidate_cache(context: OperationContext, settings: Settings) -> Result<Settings> {
    context
        .app
        .get_state::<SettingsCache>()
        .0
        .remove(context.caller.org());
    Ok(settings)
}
