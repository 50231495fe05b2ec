use api::lambda::{self, Error};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    lambda::serve_routes(
        api::routes::RestFunction::Discover.build_routes(),
        lambda::init_app()?,
    )
    .await
}
