//! The registry of features, and the transports: REST, the message envelope, MCP and file uploads.

mod credentials;
pub mod export;
pub mod fallback;
pub mod http;
#[cfg(feature = "lambda")]
pub mod lambda;
pub mod mcp;
pub mod message;
pub mod openapi;
mod prelude;
pub mod registry;
mod rest;
pub mod routes;
pub mod upload;

pub use rest::parse_query;
