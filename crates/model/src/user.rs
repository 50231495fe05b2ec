//! Users, as their tokens describe them.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{classification::Classification, egress_policy::EgressAllowlist};

// Of several roles that a user has at the issuer, the last applies.
crate::string_enum!(Role {
    Auditor,
    Viewer,
    Member,
    Admin
});
crate::string_enum!(TokenKind {
    /// Accepted even when an OIDC issuer is configured.
    BreakGlass,
    /// Stored in a session, and never accepted from a caller.
    Session,
});

/// Starts the `sub` of a break-glass token.
pub const BREAK_GLASS_PREFIX: &str = "break-glass:";

impl Role {
    pub fn clearance(self) -> Classification {
        match self {
            Self::Auditor | Self::Member => Classification::Internal,
            Self::Viewer | Self::Admin => Classification::Restricted,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UserClaims {
    pub sub: String,
    pub org_id: String,
    #[serde(default)]
    pub role: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    #[serde(rename = "countersign_kind", skip_serializing_if = "Option::is_none")]
    pub kind: Option<TokenKind>,
    /// When it was issued, in Unix seconds.
    #[serde(default)]
    pub iat: u64,
    pub exp: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    /// The token or the sign-in is invalid. The message is for the user.
    #[error("{0}")]
    Rejected(String),
    /// The signing key or the issuer could not be read.
    #[error(transparent)]
    Unavailable(#[from] std::io::Error),
}

/// Verifies JWTs. The functions that only agents call have no implementation.
#[async_trait]
pub trait TokenVerifier: Send + Sync {
    async fn verify_token(&self, token: &str) -> Result<UserClaims, TokenError>;

    /// Signs `claims` with the deployment's secret.
    async fn sign_token(&self, claims: &UserClaims) -> Result<String, TokenError>;

    /// Verifies a workload's JWT with the keys that `issuer` publishes, and returns its claims.
    async fn verify_assertion(
        &self,
        token: &str,
        issuer: &str,
        audience: &str,
        allowlist: EgressAllowlist,
    ) -> Result<Map<String, Value>, TokenError>;
}
