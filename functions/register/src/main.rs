use api::{
    lambda::{self, Error},
    routes::RestFunction,
};
use shared::store::connection::load_config;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let verifier = user_auth::load_verifier(&load_config("SECRETS_MANAGER")?)?;
    let routes = RestFunction::Register.build_routes();
    lambda::serve_routes(routes, lambda::init_app()?.with_service(verifier)).await
}
