use std::sync::Arc;

use api::lambda::{self, Error};
use console::LoginState;
use domain::alerts::PublicUrl;
use secrets::Source;
use shared::store::connection::{load_config, require_variable};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let config = load_config("SECRETS_MANAGER")?;
    let login_state = LoginState::new(user_auth::Issuer::from_env(&config)?);
    let app = lambda::init_app()?
        .with_service(user_auth::load_verifier(&config)?)
        .with_service(secrets::build_credential_key(Source::from_env(
            "GATEWAY_KEY",
            &config,
        )?))
        .with_service(mcp_client::build_client())
        .with_service(Arc::new(PublicUrl(require_variable("PUBLIC_URL")?)))
        .with_service(object_store::load_from_env(&load_config("S3")?)?)
        .with_service(policy::build_compiler());
    lambda::serve_routes(console::build_routes(login_state), app).await
}
