//! Sessions of the console and the command line. The user holds a random id, and the store its hash.

use model::user::{TokenKind, TokenVerifier, UserClaims};
use shared::{auth::generate_secret, store::TEMPORARY_PARTITION_PREFIX};

use crate::prelude::*;

const SESSION_PREFIX: &str = "cgrs_";

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    id_sha256: String,
    /// The claims, signed so that a rotation of the JWT secret ends the session. `None` after signing out.
    token: Option<String>,
    expires_at: Time,
}

impl Record for Session {
    const KIND: &str = "session";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.id_sha256.clone()
    }

    fn storage_key(id: &str) -> RelativeKey {
        RelativeKey::Global(Key::global(
            &format!("{TEMPORARY_PARTITION_PREFIX}session#{id}"),
            "-",
        ))
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec::expiring_at(self.expires_at))
    }
}

impl_passive_kind!(Session);

/// Returns the id of a session that lasts until `claims` expire. They must be verified.
pub async fn start_session(app: &App, claims: &UserClaims) -> Result<String> {
    let caller = app.build_user_caller(claims).await?;
    let id = generate_secret(SESSION_PREFIX);
    let token = app
        .get_service::<dyn TokenVerifier>()?
        .sign_token(&UserClaims {
            kind: Some(TokenKind::Session),
            ..claims.clone()
        })
        .await?;
    let session = &Session {
        id_sha256: sha256_hex(&id),
        token: Some(token),
        expires_at: Time::from_millis((claims.exp as i64).saturating_mul(1000)),
    };
    app.run_transaction(
        &caller,
        &AuditContext::new("sign_in"),
        |context| async move { context.put(session) },
    )
    .await?;
    Ok(id)
}

pub async fn end_session(app: &App, caller: &Caller, id: &str) -> Result<()> {
    let stage_end = |context: OperationContext| async move {
        let session = context.find_unchecked::<Session>(sha256_hex(id)).await?;
        session.map_or(Ok(()), |session| {
            context.put(&Session {
                token: None,
                ..session
            })
        })
    };
    app.run_transaction(caller, &AuditContext::new("sign_out"), stage_end)
        .await
}

/// `credential` is a session's id or a JWT.
pub async fn verify_user_credential(app: &App, credential: &str) -> Result<UserClaims> {
    if !credential.starts_with(SESSION_PREFIX) {
        return app.verify_user_token(credential).await;
    }
    let session = OperationContext::new(app, &Caller::system(""))
        .find_unchecked::<Session>(sha256_hex(credential))
        .await?;
    let token = session
        .and_then(|session| session.token)
        .ok_or_else(|| Error::Unauthorized("this session has ended; sign in again".to_owned()))?;
    app.get_service::<dyn TokenVerifier>()?
        .verify_token(&token)
        .await
        .map_err(|error| match error {
            model::user::TokenError::Rejected(_) => {
                Error::Unauthorized("this session has expired; sign in again".to_owned())
            }
            other => other.into(),
        })
}
