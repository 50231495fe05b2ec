//! The audit log. `docs/audit.md` describes the record format and the hash chain.

pub mod erasure;
pub mod export;
mod payload;
pub mod reconciliation;
mod record;
pub mod sealed_log;
pub mod sealing;

mod texts;

pub use payload::{MAX_PAYLOAD_BYTES, Payload, hash_arguments, load_payloads};
pub use record::{
    ARGUMENTS_POINTER, AuditContext, AuditRecord, CREATED_ID_ATTRIBUTE, ChangeScope,
    DisclosedGroup, Disclosure, ExternalCallFields, ExternalEffect, RESULT_POINTER,
    TransactionSummary, build_shard_queries, build_shard_query, format_actor_key,
    format_history_partition, format_policy_history_id, load_audit_items, write_standalone_record,
};
pub use texts::Texts;
