//! Selects the keys that verify a token.

use std::sync::Arc;

use async_trait::async_trait;
use aws_types::SdkConfig;
use jsonwebtoken::Algorithm;
use model::{
    egress_policy::EgressAllowlist,
    user::{TokenError, TokenVerifier, UserClaims},
};
use quick_cache::sync::Cache;
use secrets::Source;
use serde_json::{Map, Value};

use crate::{discovery::PublishedKeys, hs256::OwnKeys, oidc::Issuer};

struct Verifier {
    own_keys: OwnKeys,
    issuer: Option<Issuer>,
    /// By issuer. The keys are public, so organisations may share them.
    workload_keys: Cache<String, Arc<PublishedKeys>>,
}

/// With an `issuer`, the JWT secret in `source` verifies only sessions and break-glass tokens.
pub fn build_verifier(source: Source, issuer: Option<Issuer>) -> Arc<dyn TokenVerifier> {
    Arc::new(Verifier {
        own_keys: OwnKeys::new(source),
        issuer,
        workload_keys: Cache::new(256),
    })
}

pub fn load_verifier(config: &SdkConfig) -> Result<Arc<dyn TokenVerifier>, String> {
    Ok(build_verifier(
        Source::from_env("JWT_SECRET", config)?,
        Issuer::from_env(config)?,
    ))
}

#[async_trait]
impl TokenVerifier for Verifier {
    async fn verify_token(&self, token: &str) -> Result<UserClaims, TokenError> {
        let is_own =
            jsonwebtoken::decode_header(token).is_ok_and(|header| header.alg == Algorithm::HS256);
        match &self.issuer {
            None => self.own_keys.verify_token(token).await,
            Some(issuer) if !is_own => issuer.verify_token(token).await,
            Some(_) => {
                let message = "this deployment accepts only its OIDC issuer's tokens; use `countersign login`, or `countersign token --break-glass` if the issuer has failed";
                Some(self.own_keys.verify_token(token).await?)
                    .filter(|claims| claims.kind.is_some())
                    .ok_or_else(|| TokenError::Rejected(message.to_owned()))
            }
        }
    }

    async fn sign_token(&self, claims: &UserClaims) -> Result<String, TokenError> {
        self.own_keys.sign_token(claims).await
    }

    async fn verify_assertion(
        &self,
        token: &str,
        issuer: &str,
        audience: &str,
        allowlist: EgressAllowlist,
    ) -> Result<Map<String, Value>, TokenError> {
        self.workload_keys
            .get_or_insert_with(issuer, || {
                Ok::<_, TokenError>(Arc::new(PublishedKeys::new(issuer)))
            })?
            .verify_token(token, audience, &allowlist)
            .await
    }
}
