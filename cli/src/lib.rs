//! The `countersign` command: every function in one process, and a client for any deployment.

pub mod backup;
mod backup_files;
mod client;
pub mod commands;
pub mod local;
mod prelude;
mod table;
mod terminal;
pub mod verify;
mod workload;

pub use terminal::escape_multiline;

/// Faster than the system allocator for the SDK's small allocations. The Lambda functions start
/// faster without it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
