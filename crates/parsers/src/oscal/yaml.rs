//! Detects and deserializes OSCAL's YAML form, which has the structure of its JSON form.

use std::io;

use serde::de::DeserializeOwned;

use crate::prelude::*;

const MAX_PREFIX_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 64;
// These two limits include the content that aliases expand to.
const MAX_NODE_COUNT: usize = 1_000_000;
const MAX_SCALAR_BYTES: usize = 32 << 20;

/// Whether the first key of `source` other than `$schema` is `catalog` or `profile`, with a mapping as its value.
pub fn is_oscal_yaml(source: &mut Source) -> io::Result<bool> {
    let prefix = source.read_prefix(MAX_PREFIX_BYTES)?;
    let prefix = String::from_utf8_lossy(&prefix);
    let first_entry = prefix
        .lines()
        .map(|line| line.trim_start_matches(['-', '{', '"', '\'', ' ', '\t']))
        .find(|line| !line.is_empty() && !line.starts_with(['#', '%', '$']))
        .and_then(|line| line.split_once(':'));
    Ok(first_entry.is_some_and(|(key, value)| {
        // A scalar value, as in `profile: moderate`, is the title row of a CSV file.
        matches!(
            key.trim_end_matches(['"', '\'', ' ']),
            "catalog" | "profile"
        ) && matches!(
            value.trim_start().chars().next(),
            None | Some('#' | '{' | '&' | '!')
        )
    }))
}

pub fn parse_document<T: DeserializeOwned>(text: &str) -> Result<T> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODE_COUNT,
            max_events: 2 * MAX_NODE_COUNT,
            max_total_scalar_bytes: MAX_SCALAR_BYTES,
        },
    };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| ParseError::invalid("YAML", truncate_chars(&error.to_string(), 400)))
}
