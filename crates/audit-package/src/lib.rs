//! Builds and verifies audit packages. Both compute the state at the period's end by replaying the sealed log.

mod activity;
mod agent_tables;
mod archive;
mod contents;
mod controls;
mod findings;
mod job;
mod lease;
mod log;
mod manifest;
mod replay;
mod report;
mod verify;
mod workbook;

pub use job::Builder;
pub use manifest::FrameworkState;
pub use replay::Replay;
pub use verify::PackageVerifier;
