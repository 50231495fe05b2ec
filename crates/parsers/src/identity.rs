//! Identities match a finding across reports. They are stored, so a change to their computation orphans findings.

use std::sync::Arc;

use model::text::normalize_unicode;
use sha2::{Digest, Sha256};

use crate::rating;

/// A hash of the attributes of a finding that do not change with its line number or severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IdentityKey([u8; 16]);

impl IdentityKey {
    pub fn from_components<'a>(components: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hasher = Sha256::new();
        for text in components.into_iter().map(normalize_unicode) {
            hasher.update((text.len() as u64).to_le_bytes());
            hasher.update(&*text);
        }
        let mut key = [0; 16];
        key.copy_from_slice(&hasher.finalize()[..16]);
        Self(key)
    }

    /// `rank` is the entry's index among the entries with this key.
    pub fn format_identity(self, rank: usize) -> String {
        let key = hex::encode(self.0);
        if rank == 0 {
            key
        } else {
            format!("{key}-{rank}")
        }
    }
}

/// Orders the entries that share a key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The run's scan root, for a tool that runs once per subproject.
    pub scope: Option<Arc<str>>,
    pub line: i64,
    pub column: i64,
}

/// Removes the volatile parts of `message`: positions in `file`, severity labels, the fixed version and whitespace.
pub fn normalize_message(message: &str, file: &str) -> String {
    let extension = file.rsplit(['.', '/', '\\']).next().unwrap_or_default();
    let mut normalized = String::with_capacity(message.len());
    for line in message
        .lines()
        .filter(|line| !line.starts_with("Fixed Version:"))
    {
        let mut is_in_position = false;
        for token in line.split_inclusive(|character: char| !character.is_alphanumeric()) {
            let word = token.trim_end_matches(|character: char| !character.is_alphanumeric());
            if is_in_position && word.bytes().all(|byte| byte.is_ascii_digit()) {
                continue;
            }
            let position_keywords = ["line", "lines", "column", "col", "offset", extension];
            is_in_position = !word.is_empty()
                && position_keywords
                    .iter()
                    .any(|keyword| word.eq_ignore_ascii_case(keyword));
            if rating::parse_severity(word).is_none() {
                normalized.extend(token.chars().filter(|character| !character.is_whitespace()));
            }
        }
    }
    normalized
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalization_removes_only_volatile_text() {
        let normalize = |message| normalize_message(message, "src/app.js");
        assert_eq!(
            normalize("High risk at line 7, from app.js:3:1"),
            normalize("Low risk at line 19, from app.js:15:1")
        );
        assert_eq!(
            normalize("Package: zlib\nFixed Version: "),
            normalize("Package: zlib\r\nFixed Version: 1.3")
        );
        assert_ne!(normalize("Port 22 is open"), normalize("Port 23 is open"));
        assert_ne!(normalize("Use '==='"), normalize("Use '!=='"));
    }

    #[test]
    fn a_key_ignores_unicode_normalization_form() {
        assert_eq!(
            IdentityKey::from_components(["src/caf\u{e9} bar.js"]),
            IdentityKey::from_components(["src/cafe\u{301}\u{a0}bar.js"])
        );
    }

    #[test]
    fn component_boundaries_affect_the_key() {
        assert_ne!(
            IdentityKey::from_components(["ab", "c"]),
            IdentityKey::from_components(["a", "bc"])
        );
    }
}
