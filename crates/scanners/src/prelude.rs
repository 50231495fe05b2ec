//! The imports that the three scans share.

pub(crate) use std::collections::BTreeSet;

pub(crate) use itertools::Itertools;
pub(crate) use model::{compile_once, observation::ScanReport};
pub(crate) use serde_json::Value;
pub(crate) use url::Url;

pub(crate) use crate::{
    check::Check,
    collector::{Collector, sanitize_text},
    document,
    page::Page,
    secrets,
    signatures::{SignatureSet, contains_any},
    site::{Site, run_concurrently},
};
