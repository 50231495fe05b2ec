//! The imports that most features need to define their records and operations.

pub use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

pub use async_trait::async_trait;
pub use futures::{future::try_join_all, try_join};
pub use itertools::Itertools;
pub use model::{
    classification::Classification,
    frameworks::{ControlStatus, built_in::BuiltIn},
    observation::{Observation, Severity},
    scan_target::parse_web_url,
    string_enum,
    text::{REDACTED, is_printable, quote_truncated, sha256_hex},
    time::{DAY, MINUTE, SECOND, SignedDuration, Time},
    user::Role,
};
pub use schemars::JsonSchema;
pub use serde::{Deserialize, Serialize};
pub use serde_json::{Map, Value, json};
pub use sha2::{Digest, Sha256};
pub use shared::{
    Error, Result, append_hint,
    audit::{AuditContext, AuditRecord},
    auth::{Actor, ActorKind, AgentStatus, Attribution, Caller, RequiredCapability},
    bail, bail_invalid, define_cache, define_list, define_operations,
    engine::{
        App, Feature, Hooks, ListFilter, NoInput, OnDue, OnUndo, Operation, OperationContext,
        RecordKind, TextField, Undo, UndoOutcome, UndoRequest, redaction::Redact,
    },
    impl_internal_record, impl_passive_kind,
    paging::{Page, Paging},
    store::{
        AuditSpec, Change, IndexSpec, Item, ItemExt, Key, KeyRange, Query, Queue, Record,
        RelativeKey,
    },
    text_field,
};
pub use uuid::Uuid;
