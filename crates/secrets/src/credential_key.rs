//! The secret that encrypts the credentials of upstream MCP servers.

use std::{io, sync::Arc, time::Duration};

use async_trait::async_trait;
use model::upstream::CredentialKeySource;
use secrecy::SecretString;

use crate::{cached::Cached, source::Source};

const CACHE_TTL: Duration = Duration::from_mins(5);

struct CredentialKey {
    source: Source,
    cached: Cached<SecretString>,
}

/// Reads `source` only when a credential is needed.
pub fn build_credential_key(source: Source) -> Arc<dyn CredentialKeySource> {
    Arc::new(CredentialKey {
        source,
        cached: Cached::default(),
    })
}

#[async_trait]
impl CredentialKeySource for CredentialKey {
    async fn load_secret(&self) -> io::Result<SecretString> {
        self.cached
            .get_or_load(CACHE_TTL, || self.source.read_key())
            .await
    }
}
