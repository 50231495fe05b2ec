//! Keywords and sets of named regular expressions that classify a response.

use std::sync::OnceLock;

pub use model::masking::compile_pattern;
use regex::bytes::Regex;

/// Whether `text`, in any letter case, contains one of the lower-case `keywords`.
pub fn contains_any(text: &str, keywords: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    keywords.iter().any(|keyword| text.contains(keyword))
}

pub struct SignatureSet {
    patterns: &'static [(&'static str, &'static str)],
    compiled: OnceLock<Vec<Regex>>,
}

impl SignatureSet {
    pub const fn new(patterns: &'static [(&'static str, &'static str)]) -> Self {
        Self {
            patterns,
            compiled: OnceLock::new(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &Regex)> {
        let compiled = self.compiled.get_or_init(|| {
            self.patterns
                .iter()
                .map(|(_, source)| compile_pattern(source))
                .collect()
        });
        self.patterns.iter().map(|(name, _)| *name).zip(compiled)
    }

    /// The name of the first signature that matches `body`, and the matched text.
    pub fn find(&self, body: &[u8]) -> Option<(&'static str, String)> {
        self.iter().find_map(|(name, regex)| {
            Some((
                name,
                String::from_utf8_lossy(regex.find(body)?.as_bytes()).into(),
            ))
        })
    }
}
