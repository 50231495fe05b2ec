use api::lambda::{self, Error};
use audit_worker::AuditWorker;
use shared::store::connection::load_config;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let app = lambda::init_app()?;
    let worker = AuditWorker::new(secrets::Source::from_env(
        "AUDIT_KEY",
        &load_config("SECRETS_MANAGER")?,
    )?);
    lambda::handle_events(|records| worker.handle_event(&app, records)).await
}
