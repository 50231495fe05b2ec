//! Removes secret values from the text that imports and scans store.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::bytes::{Regex, RegexBuilder};

pub const MASK: &str = "[masked]";

/// Secrets that are recognizable by format, as `(name, pattern)`.
pub const TOKEN_FORMATS: &[(&str, &str)] = &[
    ("AWS access key", r"\b(AKIA|ASIA)[A-Z2-7]{16}\b"),
    (
        "AWS secret key",
        r#"(?i)aws_?secret_?(access_?)?key["']?\s*[:=]\s*["']?[a-z0-9/+]{40}"#,
    ),
    (
        "private key",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(\s|\\[nr])+[A-Za-z0-9+/]{20}[A-Za-z0-9+/=\s\\]*",
    ),
    (
        "GitHub token",
        r"\b(gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,})",
    ),
    ("GitLab token", r"\bglpat-[\w-]{20,}"),
    ("Slack token", r"\bxox[abprs]-[0-9]{8,}-[A-Za-z0-9-]{10,}"),
    ("Stripe key", r"\b[sr]k_live_[A-Za-z0-9]{20,}"),
    ("Countersign key", r"\bcgrc_[A-Za-z0-9]{40}\b"),
    (
        "password hash",
        r"\$2[aby]\$[0-9]{2}\$[./A-Za-z0-9]{53}|\$argon2(id|i|d)\$v=[\w$=,+/]{30,}",
    ),
    (
        "database URL",
        r#"\b(postgres(ql)?|mysql|mongodb(\+srv)?|rediss?|amqps?)://[^\s:/@"]*:[^\s/@"]+@"#,
    ),
];

/// Formats that are masked, but that a scan does not report, because sites also publish them on purpose.
const MASKED_ONLY_FORMATS: &[&str] = &[
    r"\b(AKIA|ASIA)[A-Z0-9]{16}\b",
    r"\beyJ[\w-]{8,}\.[\w-]+\.[\w-]*",
    r"\bAIza[\w-]{35}",
    r"\bGOCSPX-[\w-]{28}",
    r"\bsk-((ant|proj|svcacct|admin)-[\w-]{20,}|[A-Za-z0-9]{32,})",
    r"\b[sr]k_test_[A-Za-z0-9]{20,}",
    r"\b(npm_|hf_|whsec_|shpat_|dop_v1_)[A-Za-z0-9+/]{30,}=*",
    r"\b(pypi-AgE|dckr_pat_|hvs\.|xapp-|xox[abeprs]-)[\w-]{20,}",
    r"\bSG\.[\w-]{20,}\.[\w-]{20,}",
    r"\bAccountKey=[A-Za-z0-9+/]{40,}=*",
    r"\bhooks\.slack\.com/services/[\w/]{20,}",
    r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----.*?-----END [A-Z ]*-----",
];

/// Compiles a constant pattern. It matches bytes, because a scanned site may respond in any encoding.
#[expect(
    clippy::expect_used,
    reason = "every pattern is a constant that the tests compile"
)]
pub fn compile_pattern(source: &str) -> Regex {
    RegexBuilder::new(source)
        .unicode(false)
        .build()
        .expect("a valid pattern")
}

/// `compile_pattern`, on the first call only. Returns a static reference.
#[macro_export]
macro_rules! compile_once {
    ($source:expr) => {{
        static PATTERN: std::sync::OnceLock<regex::bytes::Regex> = std::sync::OnceLock::new();
        PATTERN.get_or_init(|| $crate::masking::compile_pattern($source))
    }};
}

pub fn replace_all(pattern: &Regex, text: &str, replacement: &str) -> String {
    String::from_utf8_lossy_owned(
        pattern
            .replace_all(text.as_bytes(), replacement.as_bytes())
            .into_owned(),
    )
}

/// Masks every token of a well-known format, and the password of every URL.
pub fn mask_tokens(text: &str) -> String {
    let formats = MASKED_ONLY_FORMATS
        .iter()
        .chain(TOKEN_FORMATS.iter().map(|(_, pattern)| pattern));
    let token_pattern = compile_once!(&formats.map(|pattern| format!("(?:{pattern})")).join("|"));
    let url_password_pattern = compile_once!(r#"(://[^\s:/@"]*:)[^\s/"]+@"#);
    replace_all(
        token_pattern,
        &replace_all(url_password_pattern, text, "${1}[masked]@"),
        MASK,
    )
}

/// Masks tokens in `code`, and the rest of any line after a name that suggests a secret. Another rule's
/// snippet may include the line that has one.
///
/// If `is_secret`, only that name remains.
pub fn mask_code(code: &str, is_secret: bool) -> String {
    let name_pattern =
        compile_once!(r"(?i)^\s*[a-z_. ]{0,30}(passw|pwd|secret|token|key)[a-z_]{0,20} ?[:=] ?");
    if is_secret {
        return format!(
            "{}{MASK}",
            name_pattern
                .find(code.as_bytes())
                .map_or("", |name| &code[name.range()])
        );
    }
    let assignment_pattern = compile_once!(
        r#"(?i)((?:passw|pwd|secret|token|credential|(?:api|access|private)_?key)\w*["'\]]* *(?:[:=]+|,) *|\s-p|--password[= ])[^\s].*"#
    );
    replace_all(assignment_pattern, &mask_tokens(code), "${1}[masked]")
}

/// Whether a rule detects hardcoded secrets, judged by its `cwe` or by `names`: its id, its tags and its tool's name.
pub fn is_secret_rule<'a>(cwe: Option<u32>, names: impl IntoIterator<Item = &'a str>) -> bool {
    let name_pattern = compile_once!(
        r"(?i)^[BS]10[5-7]$|(^|[._/ -])secrets?([._/ -]|$)|hard.?coded.?(\w+.)?(secret|passw|credential|token|key)|gitleaks|trufflehog|\bcwe-0*(259|321|798)\b"
    );
    matches!(cwe, Some(259 | 321 | 798))
        || names
            .into_iter()
            .any(|name| name_pattern.is_match(name.as_bytes()))
}

/// Masks the values in the `message` of a secret-detection rule: quoted text, assigned values and matched lines.
pub fn mask_reported_values(message: &str) -> String {
    // Tools do not escape quotes inside a value, so the mask extends to the last quote.
    static QUOTED: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r"(?s)((?:^|\W)[bru]?').*(')",
            r#"(?s)((?:^|\W)[bru]?").*(")"#,
        ]
        .map(compile_pattern)
    });
    let labelled_pattern = compile_once!(
        r#"(?im)(^match: ).+|((?:passw(?:or)?d|pwd|secret|token|key|credential|value)s?(?: found| detected)? ?[:=] ?)[^\s"'=]\S*|((?:passw(?:or)?d|secret|token) )(?:\S{3,}\d|\d\S{4,})\S*"#
    );
    let unquoted = QUOTED.iter().fold(message.to_owned(), |text, quoted| {
        replace_all(quoted, &text, "${1}[masked]${2}")
    });
    replace_all(labelled_pattern, &unquoted, "${1}${2}${3}[masked]")
}

/// Masks each value of a code `snippet` that `message` repeats as a whole word.
pub fn mask_snippet_values(message: &str, snippet: &str) -> String {
    const MIN_VALUE_BYTES: usize = 4;
    const MAX_VALUE_COUNT: usize = 100;
    // A quoted string that is not a key; an assigned value; a line with one word.
    static VALUES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r#"["'`][^"'`]*["'`]\s*[:\]]|"([^"]+)"|'([^']+)'|`([^`]+)`"#,
            r#"[:=] *([^\s"'`]+)"#,
            r#"(?m)^\s*([^\s"'`]+)\s*$"#,
        ]
        .map(compile_pattern)
    });
    let values = VALUES
        .iter()
        .flat_map(|pattern| {
            pattern
                .captures_iter(snippet.as_bytes())
                .take(MAX_VALUE_COUNT)
        })
        .filter_map(|groups| {
            str::from_utf8(groups.iter().skip(1).flatten().next()?.as_bytes()).ok()
        })
        .filter(|value| value.len() >= MIN_VALUE_BYTES && !MASK.contains(value));
    values.fold(message.to_owned(), |text, value| mask_word(&text, value))
}

fn mask_word(text: &str, word: &str) -> String {
    let mut masked = String::new();
    let mut start = 0;
    for (index, _) in text.match_indices(word) {
        let end = index + word.len();
        if !text[..index].ends_with(char::is_alphanumeric)
            && !text[end..].starts_with(char::is_alphanumeric)
        {
            masked.extend([&text[start..index], MASK]);
            start = end;
        }
    }
    masked + &text[start..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reported_values_are_masked() {
        for (message, expected) in [
            (
                "Possible hardcoded password: 'hunter2'",
                "Possible hardcoded password: '[masked]'",
            ),
            (
                "Possible hardcoded password: 'it's\n\"é\"'",
                "Possible hardcoded password: '[masked]'",
            ),
            (
                "The value \"keyboard cat\" is used as a key.",
                "The value \"[masked]\" is used as a key.",
            ),
            (
                "Severity: HIGH\nMatch: db hunter2",
                "Severity: HIGH\nMatch: [masked]",
            ),
            (
                "Found DB_PASSWORD=hunter2 in .env",
                "Found DB_PASSWORD=[masked] in .env",
            ),
            (
                "Don't commit a user's secret",
                "Don't commit a user's secret",
            ),
        ] {
            assert_eq!(mask_reported_values(message), expected);
            assert_eq!(mask_reported_values(expected), expected);
        }
    }

    #[test]
    fn snippet_values_are_masked_in_the_message() {
        for snippet in [
            "hunter2",
            "connect(user, \"hunter2\")",
            "db_pass: hunter2",
            "PASSWORD=hunter2",
        ] {
            assert_eq!(
                mask_snippet_values("Remove hunter2 from the code", snippet),
                "Remove [masked] from the code"
            );
        }
    }

    #[test]
    fn keys_and_keywords_of_a_snippet_are_not_masked() {
        for snippet in [
            "def connect(): pass",
            r#"{"password": "x"}"#,
            r#"a["password"] = 1"#,
        ] {
            assert_eq!(
                mask_snippet_values("hardcoded password", snippet),
                "hardcoded password"
            );
        }
    }

    #[test]
    fn an_unquoted_value_after_a_keyword_is_masked() {
        assert_eq!(
            mask_reported_values("password Plain2026x is set"),
            "password [masked] is set"
        );
    }

    #[test]
    fn code_is_masked_after_a_name_that_suggests_a_secret() {
        assert_eq!(
            mask_code("connect(host, password=\"a b\")\nrun()", false),
            "connect(host, password=[masked]\nrun()"
        );
        assert_eq!(
            mask_code("db_password = \"a\nb\"", true),
            "db_password = [masked]"
        );
        assert_eq!(mask_code("if \"hunter2\" == password:", true), "[masked]");
    }

    #[test]
    fn tokens_are_masked_in_any_text() {
        let tokens = [
            ("ghp_", 36),
            ("AIza", 35),
            ("sk-ant-", 40),
            ("npm_", 36),
            ("AKIA", 16),
        ];
        for token in tokens.map(|(prefix, length)| format!("{prefix}{}", "A".repeat(length))) {
            assert_eq!(mask_tokens(&format!("é {token}, ok")), "é [masked], ok");
        }
        assert_eq!(
            mask_tokens("https://me:p@ss@example.com/a"),
            "https://me:[masked]@example.com/a"
        );
        assert_eq!(
            mask_tokens("https://example.com:8443/@me"),
            "https://example.com:8443/@me"
        );
    }

    #[test]
    fn secret_rules_are_recognized_by_cwe_or_name() {
        for name in [
            "B105",
            "CKV_SECRET_6",
            "generic.secrets.detected-jwt",
            "secret",
            "Gitleaks",
            "CWE-798: Use",
        ] {
            assert!(is_secret_rule(None, [name]), "{name}");
        }
        assert!(is_secret_rule(Some(259), []));
        assert!(!is_secret_rule(
            Some(79),
            ["B108", "secretsmanager_rotation", "hardcoded_tmp_directory"]
        ));
    }
}
