//! Operations, and the pipeline that runs them. Start with `pipeline.rs`.

mod app;
mod authentication;
mod context;
mod field_selection;
mod hooks;
mod idempotency;
pub mod jobs;
mod listing;
mod operation;
mod pipeline;
mod queries;
mod rate_limit;
mod record_kind;
pub mod redaction;
mod registry;
mod rejections;
pub mod schema;
mod transaction;
pub mod usage;
pub mod validation;

pub use app::App;
pub use context::{OperationContext, poll_until};
pub use hooks::{ApprovalGate, Hooks};
pub use listing::{Counter, ListFilter};
pub use operation::{
    Effect, MEGABYTE, NoInput, Operation, OperationBuilder, Outcome, Route, TypedOperation,
};
pub use pipeline::{Invocation, Precondition};
pub use record_kind::{
    KindEntry, OnDue, OnUndo, RecordKind, TextField, Undo, UndoOutcome, UndoRequest, stage_expiry,
};
pub use registry::{Feature, Registry, strip_tool_prefix};
