//! Detects secrets, both to report them and to mask them in reports.

use model::{
    compile_once,
    masking::{TOKEN_FORMATS, mask_tokens, replace_all},
};
use regex::bytes::Regex;

use crate::signatures::SignatureSet;

/// Secrets with a recognisable format.
static TOKEN_SIGNATURES: SignatureSet = SignatureSet::new(TOKEN_FORMATS);

const CREDENTIAL_NAMES: &str = "passw(or)?d|pwd|secret|api[_-]?key|\
    (access|auth|api|id|refresh|session|private)[_-]?token|\
    (access|private|secret)[_-]?key|session[_-]?id|sessid|jwt";

/// Whether `name` is a credential's parameter or variable name. `page_token` and `password_length` are not.
pub fn is_credential_name(name: &str) -> bool {
    let name_pattern = compile_once!(&format!("(?i)({CREDENTIAL_NAMES})$|^(token|pass)$"));
    name_pattern.is_match(name.as_bytes())
}

/// Whether `text` is a placeholder that documentation uses instead of a secret.
fn is_placeholder(text: &[u8]) -> bool {
    compile_once!(r"(?i)example|x{8}|\*{3}|:(pass(word)?|secret|pwd)@|:[<{$%\[]").is_match(text)
}

pub fn find_secret_kinds(text: &[u8]) -> impl Iterator<Item = &'static str> {
    let has_secret = |regex: &Regex| {
        regex
            .find_iter(text)
            .any(|secret| !is_placeholder(secret.as_bytes()))
    };
    TOKEN_SIGNATURES
        .iter()
        .filter(move |(_, regex)| has_secret(regex))
        .map(|(kind, _)| kind)
}

/// Whether `value` resembles a credential rather than a label, a reference or a placeholder.
pub fn is_plausible_secret(value: &str) -> bool {
    let is_reference = ["arn:", "/", "http", "$", "<", "{"]
        .iter()
        .any(|prefix| value.starts_with(prefix));
    let has_digit_and_letter = value.contains(|character: char| character.is_ascii_digit())
        && value.contains(char::is_alphabetic);
    value.len() >= 6
        && has_digit_and_letter
        && !is_reference
        && !value.contains(' ')
        && !is_placeholder(value.as_bytes())
}

pub fn mask_secrets(text: &str) -> String {
    const OTHER_LABEL_NAMES: &str = "token|signature|credential|[?&](?:key|sig|pass|code|auth|sid)";
    const VALUE_PATTERN: &str = r#"(?:"[^"]*"|'[^']*'|[^\s&"'<]+)"#;
    let labelled_pattern = compile_once!(&format!(
        r#"(?i)(?<label>(?:{CREDENTIAL_NAMES}|{OTHER_LABEL_NAMES})(?:=|["']\s*[:=]\s*)){VALUE_PATTERN}"#
    ));
    let text = replace_all(labelled_pattern, text, "${label}[masked]");
    mask_tokens(&replace_all(
        compile_once!(r"://[^\s/@]+@"),
        &text,
        "://[masked]@",
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::test_support::build_proptest_config())]

        #[test]
        fn a_secret_is_detected_and_masked_at_any_position(
            before in "\\PC{0,30}",
            secret in "AKIA[A-D2-7]{16}|ghp_[a-d0-9]{36}|cgrc_[A-D0-9]{40}|sk_live_[a-d0-9]{24}",
            after in "\\PC{0,30}",
        ) {
            let text = format!("{before} {secret} {after}");
            prop_assert_eq!(find_secret_kinds(text.as_bytes()).count(), 1);
            prop_assert!(!mask_secrets(&text).contains(&secret[8..]));
        }

        #[test]
        fn a_credential_in_a_url_is_masked(name in "api_key|Token|password|X-Amz-Signature|key", value in "[0-9]{12}") {
            let masked = mask_secrets(&format!("https://me:{value}@example.com/?page=2&{name}={value}&sort=up"));
            prop_assert_eq!(masked, format!("https://[masked]@example.com/?page=2&{name}=[masked]&sort=up"));
        }
    }

    #[test]
    fn placeholders_are_not_secrets() {
        assert_eq!(
            find_secret_kinds(
                b"AKIAIOSFODNN7EXAMPLE postgres://user:password@host redis://:${PASS}@host"
            )
            .count(),
            0
        );
    }

    #[test]
    fn a_name_that_only_contains_a_keyword_is_not_a_credential() {
        assert!(!is_credential_name("page_token") && !is_credential_name("password_length"));
    }
}
