use std::sync::Arc;

use api::lambda::{self, Error};
use domain::scans::{SCAN_QUEUE, Scanner};
use scan_worker::BuiltInScanner;
use shared::store::connection::load_config;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let scanner = BuiltInScanner {
        aws: Some(load_config("CLOUDCONTROL")?),
    };
    lambda::run_worker(
        lambda::init_app()?.with_service::<dyn Scanner>(Arc::new(scanner)),
        SCAN_QUEUE,
    )
    .await
}
