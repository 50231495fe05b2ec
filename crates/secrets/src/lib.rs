//! Secrets in Secrets Manager or in a file, and their caches.

mod cached;
mod credential_key;
mod source;

pub use cached::Cached;
pub use credential_key::build_credential_key;
pub use source::{Source, generate_secret};
