//! JWTs: those of the deployment's own secret, of the users' OIDC issuer, and of workloads' issuers.

mod claim_mapping;
mod discovery;
mod hs256;
mod jwt;
mod oidc;
mod verifier;

pub use claim_mapping::ClaimMapping;
pub use discovery::fetch_document;
pub use hs256::{issue_token, rotate_secret};
pub use jwt::KEY_CACHE_TTL;
pub use oidc::{Issuer, IssuerOptions, LoginAttempt};
pub use verifier::{build_verifier, load_verifier};
