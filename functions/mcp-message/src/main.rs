use api::lambda::{self, Error};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    lambda::serve_routes(api::message::build_routes(), lambda::init_app()?).await
}
