//! Turns a credential into a `Caller`.

use model::{
    text::is_printable,
    user::{Role, TokenKind, TokenVerifier, UserClaims},
};

use super::{app::App, rejections::Rejection};
use crate::{
    auth::{Caller, Credential, Fingerprint, HashedKey, Principal},
    prelude::*,
    telemetry,
};

impl App {
    /// One consistent read, with no cache, so a revocation holds from the next call.
    pub async fn authenticate_agent(
        &self,
        key: &HashedKey,
        certificate: Option<&Fingerprint>,
    ) -> Result<Caller> {
        let now = self.clock.now();
        let Some(credential) = Credential::find(&self.store, key).await? else {
            bail!(
                Unauthorized,
                "this API key is unknown or revoked, or has been replaced"
            );
        };
        self.validate_credential(credential, certificate, now).await
    }

    /// `credential` is what the store held, at or after `now`, for a secret that the caller has presented.
    pub async fn validate_credential(
        &self,
        credential: Credential,
        certificate: Option<&Fingerprint>,
        now: Time,
    ) -> Result<Caller> {
        let rejection_reason = credential.find_rejection_reason(now, certificate);
        let caller = Caller::new(
            &credential.org,
            Principal::Agent(credential.permissions),
            Some(now),
        );
        let Some(reason) = rejection_reason else {
            return Ok(caller);
        };
        // It takes no permit, so a stolen key without its certificate cannot exhaust the rate limit.
        telemetry::record_call(caller.agent_id(), "authenticate");
        self.count_rejection(&caller, Rejection::Authentication)
            .await?;
        Err(Error::Unauthorized(reason.to_owned()))
    }

    pub async fn authenticate_user(&self, token: &str) -> Result<Caller> {
        self.build_user_caller(&self.verify_user_token(token).await?)
            .await
    }

    /// Verifies a JWT that a caller has sent.
    pub async fn verify_user_token(&self, token: &str) -> Result<UserClaims> {
        let claims = self
            .get_service::<dyn TokenVerifier>()?
            .verify_token(token)
            .await?;
        if claims.kind == Some(TokenKind::Session) {
            bail!(Unauthorized, "this token is valid only within its session");
        }
        Ok(claims)
    }

    /// `claims` must be verified.
    pub async fn build_user_caller(&self, claims: &UserClaims) -> Result<Caller> {
        let now = self.clock.now();
        let UserClaims {
            sub, org_id, role, ..
        } = claims.clone();
        if !is_printable(&org_id, 128) || !is_printable(&sub, 255) {
            bail!(
                Unauthorized,
                "the token's `org_id` (up to 128 characters) and `sub` (255) must be printable text"
            );
        }
        let role = Role::ALL
            .iter()
            .copied()
            .find(|known| known.as_str() == role);
        let caller = Caller::new(&org_id, Principal::User { sub, role }, Some(now));
        for hooks in self.registry().hooks() {
            hooks
                .after_user_authentication(self, &caller, claims)
                .await?;
        }
        Ok(caller)
    }
}
