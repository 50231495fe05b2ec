//! The imports that the parsers of all formats need.

pub use std::collections::HashMap;

pub use itertools::Itertools;
pub use model::{
    frameworks::RowPosition,
    observation::{Observation, Severity},
    text::{quote_truncated, truncate_chars},
};
pub use serde::Deserialize;
pub use serde_json::Value;

pub use crate::{
    error::{ParseError, Result},
    identity::{IdentityKey, Position},
    json::{get_string, null_as_default},
    report::{EntryStatus, ParsedEntry, ReportBuilder},
    source::Source,
    text::{find_non_blank, join_paragraphs, matches_any_keyword, normalize_name},
};
pub(crate) use crate::{json, rating};
