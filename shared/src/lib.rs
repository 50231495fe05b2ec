//! The store, authentication, the audit log and the request engine. It names no feature.
//!
//! Dependencies point one way: `backup` → `engine` → `audit` → `auth` → `store`.

pub mod audit;
pub mod auth;
pub mod backup;
pub mod cipher;
pub mod clock;
pub mod engine;
mod error;
pub mod page_selector;
pub mod paging;
mod prelude;
pub mod store;
mod sync;
pub mod telemetry;

pub use error::{Error, Result, ViolationKind, append_hint};
