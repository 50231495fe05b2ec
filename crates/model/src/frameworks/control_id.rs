//! Normalization of control ids.

use crate::text::normalize_unicode;

/// The runs of letters and the numbers of `control_id`, which all its common formats share.
pub fn normalize_control_id(slug: &str, control_id: &str) -> String {
    let characters: Vec<char> = normalize_unicode(control_id)
        .to_lowercase()
        .chars()
        .collect();
    let classify = |character: &char| (character.is_ascii_digit(), character.is_alphabetic());
    let mut parts: Vec<String> = characters
        .chunk_by(|left, right| classify(left) == classify(right))
        .filter(|run| run.iter().all(|character| character.is_alphanumeric()))
        .map(|run| {
            run.iter()
                .skip_while(|&&character| character == '0')
                .collect()
        })
        .collect();
    let optional_parts: &[&str] = match slug {
        "iso-27001" | "iso-42001" => &["annex", "a"],
        "eu-ai-act" => &["article", "art"],
        "owasp-llm" => &["2025"],
        "hipaa" => &["45", "cfr"],
        _ => &[],
    };
    parts.retain(|part| !optional_parts.contains(&part.as_str()));
    // The domain and level are only a prefix to the SP 800-171 number, and editions differ on the level.
    if slug == "cmmc" && parts.len() == 6 {
        parts.drain(..3);
    }
    parts.join(".")
}
