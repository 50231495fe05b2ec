//! Masks the credentials that an upstream echoes.

use model::{masking::MASK, upstream::Upstream};
use secrecy::ExposeSecret;

pub fn mask_secrets(upstream: &Upstream, text: String) -> String {
    upstream.secrets.iter().fold(text, |text, secret| {
        mask_secret(text, secret.expose_secret())
    })
}

/// Any character may have a JSON escape, at any depth of JSON within a string, so backslashes are ignored.
fn mask_secret(text: String, secret: &str) -> String {
    let characters: Vec<_> = secret
        .chars()
        .filter(|&character| character != '\\')
        .collect();
    let Some(&first) = characters.first() else {
        return text;
    };
    let mut masked = String::new();
    let mut copied_end = 0;
    let mut rest = text.as_str();
    while let Some(index) = rest.find([first, '\\']) {
        let candidate = &rest[index..];
        match characters.iter().try_fold(candidate, |text, &character| {
            strip_character(text, character)
        }) {
            Some(remainder) => {
                masked.extend([&text[copied_end..text.len() - candidate.len()], MASK]);
                copied_end = text.len() - remainder.len();
                rest = remainder;
            }
            None => {
                rest = candidate
                    .strip_prefix(first)
                    .unwrap_or_else(|| candidate.trim_start_matches('\\'))
            }
        }
    }
    if copied_end == 0 {
        text
    } else {
        masked + &text[copied_end..]
    }
}

fn strip_character(text: &str, character: char) -> Option<&str> {
    let unescaped = text.trim_start_matches('\\');
    let escape = unescaped
        .strip_prefix('u')
        .filter(|_| unescaped.len() < text.len())
        .and_then(|rest| rest.split_at_checked(4));
    match escape {
        Some((digits, rest)) if u32::from_str_radix(digits, 16) == Ok(character.into()) => {
            Some(rest)
        }
        _ => unescaped.strip_prefix(character),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_under_any_json_escape() {
        for spelling in ["su/k+1", r"su\/k\u002b1", r"\u0073\u0075\\\/k\\u002B1"] {
            let text = format!(r#""é s \"{spelling}\" {spelling}""#);
            let expected = format!(r#""é s \"{MASK}\" {MASK}""#);
            assert_eq!(mask_secret(text, "su/k+1"), expected);
        }
        assert_eq!(mask_secret(r"\\su/k+2".to_owned(), "su/k+1"), r"\\su/k+2");
    }
}
