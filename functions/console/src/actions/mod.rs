//! The handlers of form submissions and downloads.

mod bulk;
mod consent;
mod decide;
mod dispatch;
mod download;
mod export;
mod idempotency;
mod retry;
mod upload;

use axum::{
    Router,
    routing::{get, post},
};
use shared::engine::App;

pub fn build_routes() -> Router<App> {
    Router::new()
        .route("/do/{operation}", post(dispatch::handle_submission))
        .route("/frameworks/{id}/{file}", get(export::handle_export))
        .route(
            "/evidence/{id}/files/{file_id}",
            get(download::download_evidence_file),
        )
        .route("/packages/{id}/download", get(download::download_package))
        .route(
            "/authorize",
            get(consent::show_consent).post(consent::handle_consent),
        )
        .route("/cli-login", get(consent::show_cli_login))
        .route("/bulk/{collection}", post(bulk::handle_bulk_update))
        .route("/inbox/decide", post(decide::handle_decision))
        .route("/upload", post(upload::handle_upload))
}
