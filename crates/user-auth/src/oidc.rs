//! An OpenID Connect issuer: token verification, and the authorization code flow with PKCE.

use std::{env, sync::Arc};

use aws_types::SdkConfig;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use egress::Request;
use model::{
    egress_policy::{EgressAllowlist, EgressPolicy},
    text::quote_truncated,
    user::{TokenError, UserClaims},
};
use secrecy::ExposeSecret;
use secrets::Source;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use crate::{
    claim_mapping::ClaimMapping,
    discovery::{PublishedKeys, build_issuer_error, fetch_json},
};

#[derive(Clone)]
pub struct Issuer(Arc<IssuerInner>);

struct IssuerInner {
    options: IssuerOptions,
    keys: PublishedKeys,
}

pub struct IssuerOptions {
    pub url: String,
    pub client_id: String,
    pub client_secret: Option<Source>,
    /// Requested besides `openid profile email`, separated by spaces.
    pub scopes: String,
    pub mapping: ClaimMapping,
    /// The non-public networks on which the issuer may be.
    pub allowlist: EgressAllowlist,
}

/// A session that starts with the issuer's token lasts this long, however soon that token expires.
const SESSION_SECONDS: u64 = 8 * 3600;

/// One login attempt. The browser stores `secret`, which is the PKCE verifier and from which `state` and `nonce` are
/// derived.
pub struct LoginAttempt {
    pub secret: String,
    pub redirect_uri: String,
}

impl LoginAttempt {
    pub fn new(redirect_uri: String) -> Self {
        Self {
            secret: secrets::generate_secret(),
            redirect_uri,
        }
    }

    fn derive_value(&self, purpose: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(format!("{purpose}{}", self.secret)))
    }
}

impl Issuer {
    pub fn new(options: IssuerOptions) -> Result<Self, String> {
        Url::parse(&options.url)
            .map_err(|_| format!("the OIDC issuer `{}` is not a URL", options.url))?;
        Ok(Self(Arc::new(IssuerInner {
            keys: PublishedKeys::new(&options.url),
            options,
        })))
    }

    pub fn from_env(config: &SdkConfig) -> Result<Option<Self>, String> {
        let get_variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let Some(url) = get_variable("OIDC_ISSUER") else {
            return Ok(None);
        };
        let secret = get_variable("OIDC_CLIENT_SECRET_ID")
            .map(|_| Source::from_env("OIDC_CLIENT_SECRET", config))
            .transpose()?;
        let role_map = get_variable("OIDC_ROLE_MAP").map_or_default(|entries| {
            Vec::from_iter(entries.split(',').map(|entry| entry.trim().to_owned()))
        });
        Self::new(IssuerOptions {
            url,
            client_id: get_variable("OIDC_CLIENT_ID")
                .ok_or("the environment variable OIDC_CLIENT_ID is not set")?,
            client_secret: secret,
            scopes: get_variable("OIDC_SCOPES").unwrap_or_default(),
            mapping: ClaimMapping::new(
                get_variable("OIDC_ROLE_CLAIM"),
                &role_map,
                get_variable("OIDC_ORG_CLAIM"),
                get_variable("OIDC_ORG"),
            )?,
            allowlist: EgressPolicy::from_env()?.get_allowlist("*"),
        })
        .map(Some)
    }

    pub async fn build_authorization_url(
        &self,
        attempt: &LoginAttempt,
    ) -> Result<String, TokenError> {
        let discovery = self.0.keys.get_discovery(&self.0.options.allowlist).await?;
        let scope = format!("openid profile email {}", self.0.options.scopes);
        let query = [
            ("response_type", "code"),
            ("scope", scope.trim_end()),
            ("client_id", &self.0.options.client_id),
            ("redirect_uri", &attempt.redirect_uri),
            ("state", &attempt.derive_value("state")),
            ("nonce", &attempt.derive_value("nonce")),
            ("code_challenge", &attempt.derive_value("")),
            ("code_challenge_method", "S256"),
        ];
        Ok(
            Url::parse_with_params(&discovery.0.authorization_endpoint, query)
                .map_err(build_issuer_error)?
                .into(),
        )
    }

    /// Exchanges the authorization `code` for the claims of a session. `state` and the ID token's `nonce` must match `attempt`.
    pub async fn exchange_code(
        &self,
        attempt: &LoginAttempt,
        state: &str,
        code: &str,
    ) -> Result<UserClaims, TokenError> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum TokenResponse {
            Granted { id_token: String },
            Rejected { error: String },
        }
        let build_mismatch_error = || {
            TokenError::Rejected(
                "this sign-in was not begun in this browser; begin again".to_owned(),
            )
        };
        // An empty `code` would cause `invalid_request`, which is reported as a server error.
        if state != attempt.derive_value("state") || code.trim().is_empty() {
            return Err(build_mismatch_error());
        }
        let secret = match &self.0.options.client_secret {
            Some(source) => Some(source.read().await?),
            None => None,
        };
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("grant_type", "authorization_code"),
                ("code", code),
                ("client_id", &self.0.options.client_id),
            ])
            .extend_pairs([
                ("redirect_uri", &attempt.redirect_uri),
                ("code_verifier", &attempt.secret),
            ])
            .extend_pairs(
                secret
                    .iter()
                    .map(|secret| ("client_secret", secret.expose_secret())),
            )
            .finish();
        let allowlist = &self.0.options.allowlist;
        let endpoint = Url::parse(&self.0.keys.get_discovery(allowlist).await?.0.token_endpoint)
            .map_err(build_issuer_error)?;
        let request = Request::post(endpoint, form)
            .header("content-type", "application/x-www-form-urlencoded");
        let id_token = match fetch_json(request, allowlist)
            .await
            .map_err(build_issuer_error)?
        {
            TokenResponse::Granted { id_token } => id_token,
            // Any client can send an invalid `code`, so this is not a server error.
            TokenResponse::Rejected { error } if error == "invalid_grant" => {
                return Err(TokenError::Rejected(
                    "the issuer rejected the sign-in code; begin again".to_owned(),
                ));
            }
            TokenResponse::Rejected { error } => {
                return Err(build_issuer_error(format!(
                    "the OIDC token endpoint returned {}",
                    quote_truncated(&error)
                )));
            }
        };
        let claims = self
            .0
            .keys
            .verify_token(&id_token, &self.0.options.client_id, allowlist)
            .await?;
        if claims
            .get("nonce")
            .is_none_or(|nonce| *nonce != attempt.derive_value("nonce"))
        {
            return Err(build_mismatch_error());
        }
        Ok(UserClaims {
            exp: jsonwebtoken::get_current_timestamp() + SESSION_SECONDS,
            ..self.0.options.mapping.map_claims(&claims)?
        })
    }

    pub(crate) async fn verify_token(&self, token: &str) -> Result<UserClaims, TokenError> {
        let IssuerOptions {
            client_id,
            mapping,
            allowlist,
            ..
        } = &self.0.options;
        let claims = self
            .0
            .keys
            .verify_token(token, client_id, allowlist)
            .await?;
        Ok(UserClaims {
            exp: claims
                .get("exp")
                .and_then(serde_json::Value::as_u64)
                .unwrap_or_default(),
            ..mapping.map_claims(&claims)?
        })
    }
}
