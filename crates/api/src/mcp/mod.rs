//! Standard MCP: Streamable HTTP with JSON responses, for Countersign's own tools and for the gateway.

pub mod gateway;
mod server;
pub mod tools;
mod transport;
mod unique_keys;

pub use tools::{PATH, build_routes};
