//! Builds the application of local mode, which serves the routes of every function.

use axum::Router;
use console::LoginState;
use model::{
    egress_policy::EgressPolicy,
    objects::ObjectStore,
    user::{Role, UserClaims},
};
use user_auth::Issuer;

use super::{data_directory::DataDirectory, demo_upstream::add_demo_upstream, tables::open_tables};
use crate::prelude::*;

const ADMIN_TOKEN_TTL: Duration = Duration::from_hours(12);

/// Without an OIDC `issuer`, user tokens are verified with the JWT secret in `data_directory`.
pub async fn build_app(
    store_config: &SdkConfig,
    data_directory: &DataDirectory,
    clock: Arc<Clock>,
    egress_policy: EgressPolicy,
    issuer: Option<Issuer>,
) -> Result<App> {
    let token_verifier =
        user_auth::build_verifier(Source::File(data_directory.jwt_secret_path()), issuer);
    let store = open_tables(store_config).await?;
    Ok(api::registry::build_app(store, clock, egress_policy)
        .with_service(token_verifier)
        .with_service(data_directory.open_object_store())
        .with_service::<dyn ObjectStore>(data_directory.open_object_store())
        .with_service(add_demo_upstream(mcp_client::build_client()))
        .with_service(policy::build_compiler())
        .with_service(secrets::build_credential_key(Source::File(
            data_directory.gateway_key_path(),
        ))))
}

pub fn build_routes(login_state: LoginState) -> Router<App> {
    api::routes::build_all_routes()
        .merge(console::build_routes(login_state))
        .merge(super::transfers::build_transfer_routes())
}

pub async fn issue_admin_token(data_directory: &DataDirectory, org: &str) -> Result<String> {
    let claims = UserClaims {
        sub: "admin".to_owned(),
        org_id: org.to_owned(),
        role: Role::Admin.to_string(),
        ..UserClaims::default()
    };
    let secret = Source::File(data_directory.jwt_secret_path())
        .read_key()
        .await?;
    Ok(user_auth::issue_token(&secret, claims, ADMIN_TOKEN_TTL)?)
}
