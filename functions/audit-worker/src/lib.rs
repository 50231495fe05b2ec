//! Seals the audit log with the private key that only this function can read.

use std::{sync::Arc, time::Duration};

use ed25519_dalek::SigningKey;
use secrecy::{ExposeSecret, SecretString};
use secrets::{Cached, Source};
use sha2::{Digest, Sha256};
use shared::{
    Error, Result,
    audit::{
        reconciliation::ReconcileScope,
        sealing::{Sealer, Signer},
    },
    engine::App,
};

/// A replaced key stops signing within this time.
const KEY_CACHE_TTL: Duration = Duration::from_mins(1);

pub struct LogKey(SigningKey);

impl From<&SecretString> for LogKey {
    /// Secrets Manager generates text, so the Ed25519 seed is its SHA-256.
    fn from(secret: &SecretString) -> Self {
        Self(SigningKey::from_bytes(
            &Sha256::digest(secret.expose_secret()).into(),
        ))
    }
}

impl Signer for LogKey {
    fn sign(&self, message: &[u8]) -> [u8; 64] {
        ed25519_dalek::Signer::sign(&self.0, message).to_bytes()
    }

    fn public_key(&self) -> [u8; 32] {
        self.0.verifying_key().to_bytes()
    }
}

pub struct AuditWorker {
    source: Source,
    key: Cached<Arc<LogKey>>,
}

fn build_sealer<'a>(app: &'a App, key: &'a LogKey) -> Sealer<'a> {
    Sealer {
        store: &app.store,
        clock: &app.clock,
        signer: key,
    }
}

impl AuditWorker {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            key: Cached::default(),
        }
    }

    /// Publishes the key before it signs anything.
    pub async fn load_key(&self, app: &App) -> Result<Arc<LogKey>> {
        let load = || async {
            let key = LogKey::from(&self.source.read_key().await.map_err(Error::unavailable)?);
            build_sealer(app, &key)
                .publish_key()
                .await
                .map(|()| Arc::new(key))
        };
        Box::pin(self.key.get_or_load(KEY_CACHE_TTL, load)).await
    }

    pub async fn seal_records(&self, app: &App, bodies: Vec<String>) -> Result<()> {
        build_sealer(app, &*self.load_key(app).await?)
            .seal_records(bodies)
            .await
    }

    pub async fn reconcile_log(&self, app: &App, scope: ReconcileScope) -> Result<()> {
        build_sealer(app, &*self.load_key(app).await?)
            .reconcile_log(scope)
            .await
    }

    /// Handles the stream's `records` or, with `None`, the schedule's event. A failed batch is delivered
    /// again, which is safe because sealing is idempotent.
    #[cfg(feature = "lambda")]
    pub async fn handle_event(
        &self,
        app: &App,
        records: Option<Vec<aws_lambda_events::dynamodb::EventRecord>>,
    ) -> Result<()> {
        use api::lambda::get_string_attribute;

        let Some(records) = records else {
            return self.reconcile_log(app, ReconcileScope::Settled).await;
        };
        let bodies = records
            .iter()
            .filter(|record| record.event_name == "INSERT")
            .filter_map(|record| get_string_attribute(&record.change.new_image, "body"));
        self.seal_records(app, bodies.map(str::to_owned).collect())
            .await?;
        let is_erasure = |change: &aws_lambda_events::dynamodb::StreamRecord| {
            shared::audit::erasure::is_erasure(
                |name| get_string_attribute(&change.old_image, name),
                |name| get_string_attribute(&change.new_image, name),
            )
        };
        for old_body in records
            .iter()
            .filter(|record| !is_erasure(&record.change))
            .filter_map(|record| get_string_attribute(&record.change.old_image, "body"))
        {
            domain::audit_log::report_tampering(app, old_body).await?;
        }
        Ok(())
    }
}
