//! Agents' API keys and certificate pins.

use model::impl_json_schema;
use rand::distr::{Alphanumeric, SampleString};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use super::caller::{AgentPermissions, AgentStatus};
use crate::{
    prelude::*,
    store::{ItemExt, Key, Store},
};

pub const API_KEY_PREFIX: &str = "cgrc_";

/// A key in plain text. It cannot be printed or serialized; only `IssuedKey` exposes it.
pub struct PlainKey(SecretString);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HashedKey(String);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IssuedKey {
    pub agent_id: Uuid,
    /// Shown only this once. Null for a keyless agent.
    pub api_key: Option<String>,
}

/// `prefix`, followed by 40 random letters and digits.
pub fn generate_secret(prefix: &str) -> String {
    format!(
        "{prefix}{}",
        Alphanumeric.sample_string(&mut rand::rng(), 40)
    )
}

impl PlainKey {
    pub fn generate() -> Self {
        Self(generate_secret(API_KEY_PREFIX).into())
    }

    pub fn to_hashed(&self) -> HashedKey {
        HashedKey(sha256_hex(self.0.expose_secret()))
    }

    pub fn issue_to(self, agent_id: Uuid) -> IssuedKey {
        IssuedKey {
            agent_id,
            api_key: Some(self.0.expose_secret().to_owned()),
        }
    }
}

impl From<&str> for PlainKey {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl HashedKey {
    /// The key of its `Credential`.
    pub fn storage_key(&self) -> Key {
        Key::global(&format!("key#{}", self.0), "-")
    }
}

/// The item that is stored under a key's hash.
#[derive(Serialize, Deserialize)]
pub struct Credential {
    pub org: String,
    #[serde(rename = "authority")]
    pub permissions: AgentPermissions,
    pub pin: Option<Fingerprint>,
    /// For a replaced key: the end of its grace period.
    pub expires_at: Option<Time>,
}

impl Credential {
    pub(crate) const PARTITION_PREFIX: &str = "#key#";

    pub(crate) async fn find(store: &Store, key: &HashedKey) -> Result<Option<Self>> {
        store
            .get_record_item(&key.storage_key())
            .await?
            .map(|item| item.parse_body())
            .transpose()
    }

    /// Why a request with this key and `certificate` is rejected at `now`, if it is.
    pub(crate) fn find_rejection_reason(
        &self,
        now: Time,
        certificate: Option<&Fingerprint>,
    ) -> Option<&'static str> {
        if self.expires_at.is_some_and(|expires_at| expires_at <= now) {
            Some("this API key has been replaced, and its grace period has ended")
        } else if self
            .permissions
            .expires_at
            .is_some_and(|expires_at| expires_at <= now)
        {
            Some("this agent has expired; an admin can change its `expires_at`")
        } else if self.permissions.status == AgentStatus::Inactive {
            Some("this agent is inactive; an admin can set it `active` again")
        } else if self.pin.is_some() && self.pin.as_ref() != certificate {
            Some(
                "this agent is pinned to a client certificate: call the mutual TLS domain with that certificate, or \
                 have an admin clear its `certificate_fingerprint`",
            )
        } else {
            None
        }
    }
}

/// The SHA-256 of a certificate's DER bytes, as `sha256:AB:CD:…`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(String);

impl_json_schema!(Fingerprint, { "type": "string" });

impl Fingerprint {
    pub fn from_der(der: &[u8]) -> Self {
        Self::from_digest(&Sha256::digest(der))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let digits = ["sha256 fingerprint=", "sha256:"]
            .iter()
            .find_map(|prefix| text.strip_prefix(prefix))
            .unwrap_or(&text);
        let digest = hex::decode(digits.trim().replace(':', "")).ok()?;
        (digest.len() == 32).then(|| Self::from_digest(&digest))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn from_digest(digest: &[u8]) -> Self {
        Self(format!(
            "sha256:{}",
            digest.iter().map(|byte| format!("{byte:02X}")).join(":")
        ))
    }
}
