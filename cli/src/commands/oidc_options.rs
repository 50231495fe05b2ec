//! The options of `serve` for an OpenID Connect issuer.

use model::egress_policy::EgressAllowlist;
use user_auth::{ClaimMapping, Issuer, IssuerOptions};

use super::prelude::*;

#[derive(Args)]
pub struct OidcOptions {
    /// Sign users in through this OpenID Connect issuer
    #[arg(long, value_name = "URL", requires = "oidc_client_id")]
    oidc_issuer: Option<String>,
    /// Countersign's client id at that issuer
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// A file with the client secret, if there is one
    #[arg(long, value_name = "FILE", requires = "oidc_issuer")]
    oidc_client_secret_file: Option<PathBuf>,
    /// A scope to request besides openid, profile and email; may be repeated
    #[arg(long, value_name = "NAME", requires = "oidc_issuer")]
    oidc_scope: Vec<String>,
    /// The claim with a user's roles or groups, such as roles or realm_access.roles [default: role]
    #[arg(long, value_name = "NAME", requires = "oidc_issuer")]
    oidc_role_claim: Option<String>,
    /// Gives ROLE to users whose role claim has VALUE; may be repeated
    #[arg(long, value_name = "ROLE=VALUE", requires = "oidc_issuer")]
    oidc_role_map: Vec<String>,
    /// The claim with a user's organisation [default: org_id]
    #[arg(long, value_name = "NAME", requires = "oidc_issuer")]
    oidc_org_claim: Option<String>,
    /// The organisation of every user
    #[arg(
        long,
        value_name = "NAME",
        requires = "oidc_issuer",
        conflicts_with = "oidc_org_claim"
    )]
    oidc_org: Option<String>,
}

impl OidcOptions {
    pub fn build_issuer(self, allowlist: EgressAllowlist) -> Result<Option<Issuer>> {
        let Some((url, client_id)) = self.oidc_issuer.zip(self.oidc_client_id) else {
            return Ok(None);
        };
        let mapping = ClaimMapping::new(
            self.oidc_role_claim,
            &self.oidc_role_map,
            self.oidc_org_claim,
            self.oidc_org,
        )
        .map_err(anyhow::Error::msg)?;
        let client_secret = self.oidc_client_secret_file.map(Source::File);
        Issuer::new(IssuerOptions {
            url,
            client_id,
            client_secret,
            scopes: self.oidc_scope.join(" "),
            mapping,
            allowlist,
        })
        .map(Some)
        .map_err(anyhow::Error::msg)
    }
}
