use api::{
    lambda::{self, Error},
    routes::RestFunction,
};
use secrets::Source;
use shared::store::connection::load_config;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let config = load_config("SECRETS_MANAGER")?;
    let app = lambda::init_app()?
        .with_service(user_auth::load_verifier(&config)?)
        .with_service(secrets::build_credential_key(Source::from_env(
            "GATEWAY_KEY",
            &config,
        )?))
        .with_service(mcp_client::build_client())
        .with_service(policy::build_compiler());
    lambda::serve_routes(RestFunction::GatewayAdmin.build_routes(), app).await
}
