//! The imports that most transports need.

pub use std::sync::Arc;

pub use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::post,
};
pub use serde::Deserialize;
pub use serde_json::{Value, json};
pub use shared::{
    Error, Result,
    audit::AuditContext,
    auth::Caller,
    bail, bail_invalid,
    engine::{App, Invocation, MEGABYTE, Operation, validation::parse_json},
    telemetry::Trace,
};
