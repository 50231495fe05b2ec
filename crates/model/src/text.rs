//! Text helpers.

use std::borrow::Cow;

use itertools::Itertools;
use serde_json::Value;
use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;

/// Replaces text that a redaction has erased.
pub const REDACTED: &str = "[redacted]";

/// SHA-256, in lower-case hex.
pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Whether trimmed `text` equals `keyword` in any case, with a space or hyphen for an underscore.
pub fn matches_keyword(keyword: &str, text: &str) -> bool {
    let fold = |byte: u8| {
        if matches!(byte, b' ' | b'-') {
            b'_'
        } else {
            byte.to_ascii_lowercase()
        }
    };
    keyword.bytes().map(fold).eq(text.trim().bytes().map(fold))
}

/// Finds the variant that `text` names. The error lists all `variants`.
pub fn parse_variant<T: Copy + Into<&'static str>>(
    variants: &[T],
    text: &str,
) -> Result<T, String> {
    let names: Vec<&str> = variants.iter().map(|&variant| variant.into()).collect();
    let index = names.iter().position(|name| matches_keyword(name, text));
    index
        .map(|index| variants[index])
        .ok_or_else(|| format!("must be one of {}", names.join(", ")))
}

/// Whether `text` has up to `max_bytes` lower-case letters, digits, hyphens and underscores, and starts with a letter or digit.
pub fn is_slug(text: &str, max_bytes: usize) -> bool {
    let is_alphanumeric = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    text.len() <= max_bytes
        && text.bytes().next().is_some_and(is_alphanumeric)
        && text
            .bytes()
            .all(|byte| is_alphanumeric(byte) || b"-_".contains(&byte))
}

/// Unicode NFKC: composes accents, and replaces no-break spaces and ligatures.
pub fn normalize_unicode(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        text.into()
    } else {
        text.nfkc().collect::<String>().into()
    }
}

/// Formats `value` without JSON syntax: null is empty, an array is its comma-separated items, and an actor is `type:id`.
pub fn to_plain_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(to_plain_text).join(", "),
        Value::Object(actor) if actor.keys().eq(["type", "id"]) => {
            actor.values().map(to_plain_text).join(":")
        }
        other => other.to_string(),
    }
}

/// Quotes the first 80 characters of `text`, for an error message.
pub fn quote_truncated(text: &str) -> String {
    format!("{:?}", truncate_chars(text, 80))
}

/// Truncates `text` to `max_chars`, of which the last is then an ellipsis.
pub fn truncate_chars(text: &str, max_chars: usize) -> String {
    if text.chars().nth(max_chars).is_some() {
        text.chars().take(max_chars - 1).chain(['…']).collect()
    } else {
        text.to_owned()
    }
}

/// The items of `value`, or none if it is not an array.
pub fn get_array_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// " Did you mean …?" with the name in `known` closest to `text`. Empty if none is close.
pub fn suggest_name<'a>(text: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MIN_SUBSTRING_LENGTH: usize = 4;
    let normalize = |name: &str| {
        let name: String = name.chars().take(80).flat_map(char::to_lowercase).collect();
        name.trim_start_matches("grc")
            .replace(['.', '_', '-', ' '], "")
    };
    let text = normalize(text);
    let rank = |name: &'a str| {
        let candidate = normalize(name);
        let distance = strsim::damerau_levenshtein(&text, &candidate);
        let shorter_length = text.len().min(candidate.len());
        let is_substring = shorter_length >= MIN_SUBSTRING_LENGTH
            && (candidate.contains(&text) || text.contains(&candidate));
        (is_substring || distance <= (shorter_length / 3).clamp(1, 3)).then_some((distance, name))
    };
    known
        .into_iter()
        .filter_map(rank)
        .min()
        .map_or_default(|(_, name)| format!(" Did you mean `{name}`?"))
}

/// Whether `text` has 1 to `max_chars` characters, and no control character.
pub fn is_printable(text: &str, max_chars: usize) -> bool {
    (1..=max_chars).contains(&text.chars().count()) && !text.chars().any(char::is_control)
}
