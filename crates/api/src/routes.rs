//! Which REST routes each function serves. A test compares them with `template.yaml`.

use axum::{response::Redirect, routing::get};

use crate::{mcp, message, openapi, prelude::*, rest, upload};

/// The functions that serve REST operations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RestFunction {
    Register,
    RotateKey,
    Update,
    Discover,
    Import,
    GatewayAdmin,
    Admin,
}

impl RestFunction {
    pub fn from_operation(name: &str) -> Self {
        match name {
            "register_agent" => Self::Register,
            "rotate_key" => Self::RotateKey,
            "update_agent" | "deregister_agent" => Self::Update,
            "grc.discover_agents" => Self::Discover,
            "grc.import_findings" => Self::Import,
            _ if name.contains("_mcp_") || name.ends_with("_policy") || name == "list_policies" => {
                Self::GatewayAdmin
            }
            _ => Self::Admin,
        }
    }

    /// The routes of this function's operations.
    pub fn build_routes(self) -> Router<App> {
        rest::build_routes(|operation| Self::from_operation(operation.name) == self)
    }
}

/// The routes of the `admin` function that are not operations.
pub fn build_metadata_routes() -> Router<App> {
    Router::new()
        .route(
            "/api/v1/openapi.json",
            get(|| async { Json(openapi::build_document()) }),
        )
        .route(
            "/healthz",
            get(|| async { Json(json!({ "status": "ok", "version": env!("CARGO_PKG_VERSION") })) }),
        )
}

/// The routes of every function of the API, for local mode.
pub fn build_all_routes() -> Router<App> {
    rest::build_routes(|_| true)
        .merge(build_metadata_routes())
        .merge(upload::build_routes())
        .merge(message::build_routes())
        .merge(mcp::build_routes())
        .merge(mcp::gateway::build_routes())
        .route("/", get(|| async { Redirect::to("/console") }))
}
