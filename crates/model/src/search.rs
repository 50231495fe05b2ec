//! The words that a search compares.

use unicode_normalization::char::is_combining_mark;

use crate::text::normalize_unicode;

/// Makes text equal in any letter case and Unicode form. Upper case comes first, so that `ß` equals `SS`.
pub fn fold_text(text: &str) -> String {
    let text = normalize_unicode(text);
    normalize_unicode(
        &text
            .to_lowercase()
            .to_uppercase()
            .to_lowercase()
            .replace('ς', "σ"),
    )
    .into_owned()
}

/// Splits the result of `fold_text` at spaces and punctuation.
pub fn split_words(folded_text: &str) -> impl Iterator<Item = &str> {
    let is_separator =
        |character: char| !character.is_alphanumeric() && !is_combining_mark(character);
    folded_text
        .split(is_separator)
        .filter(|word| !word.is_empty())
}

/// The words of a search. A text matches if it has all of them.
#[derive(Default)]
pub struct SearchWords(pub Vec<String>);

impl SearchWords {
    /// An absent query matches everything.
    pub fn parse(query: Option<&str>) -> Result<Self, &'static str> {
        let words: Vec<_> = split_words(&fold_text(query.unwrap_or_default()))
            .map(String::from)
            .collect();
        (query.is_none() || !words.is_empty()).ok_or("must have a letter or a digit")?;
        Ok(Self(words))
    }

    pub fn matches(&self, text: &str) -> bool {
        let text = fold_text(text);
        self.0
            .iter()
            .all(|expected| split_words(&text).any(|word| word == expected))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(query: &str, text: &str) -> bool {
        SearchWords::parse(Some(query)).unwrap().matches(text)
    }

    #[test]
    fn a_search_ignores_case_unicode_form_and_punctuation() {
        assert!(matches("cve-2024-1", "Fix CVE_2024.1"));
        assert!(matches("cafe\u{301} STRASSE", "Straße, CAFÉ"));
        assert!(matches("ｓｑｌ οδος", "SQL.ΟΔΟΣ.x"));
    }

    #[test]
    fn a_search_needs_every_word_complete() {
        assert!(!matches("inject", "SQL injection"));
        assert!(!matches("sql xss", "SQL injection"));
        assert!(!matches("cafe", "café"));
    }
}
