//! Issues and verifies the deployment's own HS256 tokens, and rotates their secret.

use std::{io, time::Duration};

use jsonwebtoken::{
    Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind,
    get_current_timestamp,
};
use model::user::{TokenError, UserClaims};
use secrecy::{ExposeSecret, SecretString};
use secrets::{Cached, Source, generate_secret};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::jwt::{MIN_KEY_CACHE_TTL, build_validation, verify_with_cached_keys};

const ISSUER_AND_AUDIENCE: &str = "countersign";

/// The stored secret: a plain string before the first rotation, and this struct as JSON after it.
#[derive(Clone, Serialize, Deserialize)]
struct Keyring {
    #[serde(rename = "signs")]
    signing_key: String,
    /// A key that only verifies, and its expiry in Unix seconds.
    #[serde(rename = "also")]
    secondary_key: Option<(String, u64)>,
}

impl Keyring {
    fn from_secret(secret: &SecretString) -> Self {
        let text = secret.expose_secret();
        serde_json::from_str(text).unwrap_or_else(|_| Self {
            signing_key: text.to_owned(),
            secondary_key: None,
        })
    }

    async fn store(
        signing_key: &str,
        secondary_key: &str,
        secondary_ttl: Duration,
        source: &Source,
    ) -> io::Result<()> {
        let secondary_key = (!secondary_ttl.is_zero()).then(|| {
            (
                secondary_key.to_owned(),
                get_current_timestamp() + secondary_ttl.as_secs(),
            )
        });
        source
            .replace(
                &serde_json::to_string(&Self {
                    signing_key: signing_key.to_owned(),
                    secondary_key,
                })?
                .into(),
            )
            .await
    }
}

/// Issues a token that expires after `ttl`.
pub fn issue_token(
    secret: &SecretString,
    claims: UserClaims,
    ttl: Duration,
) -> jsonwebtoken::errors::Result<String> {
    let now = get_current_timestamp();
    encode_token(
        &Keyring::from_secret(secret),
        &UserClaims {
            iat: now,
            exp: now + ttl.as_secs(),
            ..claims
        },
    )
}

fn encode_token(keyring: &Keyring, claims: &UserClaims) -> jsonwebtoken::errors::Result<String> {
    let mut claims = json!(claims);
    claims["iss"] = ISSUER_AND_AUDIENCE.into();
    claims["aud"] = ISSUER_AND_AUDIENCE.into();
    jsonwebtoken::encode(
        &Header::default(),
        &claims,
        &EncodingKey::from_secret(keyring.signing_key.as_bytes())?,
    )
}

/// Generates a new signing key. The old key's tokens remain valid for `grace_period`.
pub async fn rotate_secret(source: &Source, grace_period: Duration) -> io::Result<()> {
    let old_key = Keyring::from_secret(&source.read_key().await?).signing_key;
    let new_key = generate_secret();
    // Instances cache the keyring for at least `MIN_KEY_CACHE_TTL`, so `new_key` is published before it signs.
    Keyring::store(&old_key, &new_key, Duration::from_hours(1), source).await?;
    tokio::time::sleep(MIN_KEY_CACHE_TTL + Duration::from_secs(2)).await;
    Keyring::store(&new_key, &old_key, grace_period, source).await
}

pub struct OwnKeys {
    source: Source,
    keyring: Cached<Keyring>,
    validation: Validation,
}

impl OwnKeys {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            keyring: Cached::default(),
            validation: build_validation(
                Algorithm::HS256,
                ISSUER_AND_AUDIENCE,
                ISSUER_AND_AUDIENCE,
            ),
        }
    }

    async fn load_keyring(&self) -> Result<Keyring, TokenError> {
        Ok(Keyring::from_secret(&self.source.read_key().await?))
    }

    pub async fn sign_token(&self, claims: &UserClaims) -> Result<String, TokenError> {
        let keyring = self
            .keyring
            .get_or_load(MIN_KEY_CACHE_TTL, || self.load_keyring())
            .await?;
        Ok(encode_token(&keyring, claims).map_err(io::Error::other)?)
    }

    pub async fn verify_token(&self, token: &str) -> Result<UserClaims, TokenError> {
        let decode_with_key = |secret: &str| {
            jsonwebtoken::decode(
                token,
                &DecodingKey::from_secret(secret.as_bytes())?,
                &self.validation,
            )
        };
        let decode = |Keyring {
                          signing_key,
                          secondary_key,
                      }| match (decode_with_key(&signing_key), secondary_key) {
            (Err(error), Some((key, expires_at)))
                if *error.kind() == ErrorKind::InvalidSignature
                    && get_current_timestamp() < expires_at =>
            {
                Ok(decode_with_key(&key)?.claims)
            }
            (decoded, _) => Ok(decoded?.claims),
        };
        verify_with_cached_keys(
            &self.keyring,
            || self.load_keyring(),
            decode,
            "`countersign token` issues one",
        )
        .await
    }
}
