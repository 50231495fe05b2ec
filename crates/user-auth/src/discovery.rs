//! An issuer's OpenID discovery document and signing keys.

use std::sync::Arc;

use egress::Request;
use jsonwebtoken::{
    Algorithm, DecodingKey,
    errors::ErrorKind,
    jwk::{Jwk, JwkSet},
};
use model::{egress_policy::EgressAllowlist, user::TokenError};
use secrets::Cached;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::jwt::{KEY_CACHE_TTL, build_validation, verify_with_cached_keys};

const CLOCK_SKEW_SECONDS: u64 = 60;

/// A workload's issuer has no endpoints.
#[derive(Deserialize)]
pub struct Metadata {
    issuer: String,
    #[serde(default)]
    pub authorization_endpoint: String,
    #[serde(default)]
    pub token_endpoint: String,
    jwks_uri: String,
}

pub struct PublishedKeys {
    issuer: String,
    discovery: Cached<Arc<(Metadata, JwkSet)>>,
}

pub fn build_issuer_error(cause: impl ToString) -> TokenError {
    std::io::Error::other(cause.to_string()).into()
}

/// Sends `request` through the egress guard. The error names the host and the cause.
pub async fn fetch_json<T: DeserializeOwned>(
    request: Request,
    allowlist: &EgressAllowlist,
) -> Result<T, String> {
    let host = request.url.authority().to_owned();
    let send = async { egress::Client::new(allowlist.clone())?.send(request).await };
    let response = send.await.map_err(|error| format!("{host}: {error}"))?;
    serde_json::from_slice(&response.body).map_err(|_| {
        format!(
            "{host} returned {} with an unexpected body",
            response.status
        )
    })
}

pub async fn fetch_document<T: DeserializeOwned>(
    url: &str,
    allowlist: &EgressAllowlist,
) -> Result<T, String> {
    fetch_json(
        Request::get(url.parse().map_err(|_| "a document's URL is invalid")?),
        allowlist,
    )
    .await
}

impl PublishedKeys {
    pub fn new(issuer: &str) -> Self {
        Self {
            issuer: issuer.to_owned(),
            discovery: Cached::default(),
        }
    }

    pub async fn get_discovery(
        &self,
        allowlist: &EgressAllowlist,
    ) -> Result<Arc<(Metadata, JwkSet)>, TokenError> {
        self.discovery
            .get_or_load(KEY_CACHE_TTL, || self.fetch_discovery(allowlist))
            .await
    }

    async fn fetch_discovery(
        &self,
        allowlist: &EgressAllowlist,
    ) -> Result<Arc<(Metadata, JwkSet)>, TokenError> {
        let url = format!(
            "{}/.well-known/openid-configuration",
            self.issuer.trim_end_matches('/')
        );
        let metadata: Metadata = fetch_document(&url, allowlist)
            .await
            .map_err(build_issuer_error)?;
        if metadata.issuer != self.issuer {
            return Err(build_issuer_error(format!(
                "the OIDC discovery document has `issuer` {:?}; configure exactly that URL",
                metadata.issuer
            )));
        }
        let jwks = fetch_document(&metadata.jwks_uri, allowlist)
            .await
            .map_err(build_issuer_error)?;
        Ok(Arc::new((metadata, jwks)))
    }

    pub async fn verify_token(
        &self,
        token: &str,
        audience: &str,
        allowlist: &EgressAllowlist,
    ) -> Result<Map<String, Value>, TokenError> {
        let decode = |discovery: Arc<(Metadata, JwkSet)>| {
            let header = jsonwebtoken::decode_header(token)?;
            // A JWKS key is public, so it must never be used as an HMAC secret.
            if matches!(
                header.alg,
                Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512
            ) {
                return Err(ErrorKind::InvalidAlgorithm.into());
            }
            let matches_key_id =
                |key: &&Jwk| header.kid.is_none() || key.common.key_id == header.kid;
            let key = DecodingKey::from_jwk(
                discovery
                    .1
                    .keys
                    .iter()
                    .find(matches_key_id)
                    .ok_or(ErrorKind::InvalidSignature)?,
            )?;
            let mut validation = build_validation(header.alg, &self.issuer, audience);
            validation.leeway = CLOCK_SKEW_SECONDS;
            Ok(jsonwebtoken::decode(token, &key, &validation)?.claims)
        };
        let hint = format!(
            "expected one from {} with the audience {audience}",
            self.issuer
        );
        verify_with_cached_keys(
            &self.discovery,
            || self.fetch_discovery(allowlist),
            decode,
            &hint,
        )
        .await
    }
}
