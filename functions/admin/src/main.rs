use api::{
    lambda::{self, Error},
    routes::{RestFunction, build_metadata_routes},
};
use shared::store::connection::load_config;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let verifier = user_auth::load_verifier(&load_config("SECRETS_MANAGER")?)?;
    let routes = RestFunction::Admin
        .build_routes()
        .merge(build_metadata_routes());
    let objects = object_store::load_from_env(&load_config("S3")?)?;
    lambda::serve_routes(
        routes,
        lambda::init_app()?
            .with_service(verifier)
            .with_service(objects),
    )
    .await
}
