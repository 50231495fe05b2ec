//! Escapes untrusted text for terminals and spreadsheets.

/// Escapes `text` for one line of a terminal.
pub fn escape_control_chars(text: &str) -> String {
    escape_except(text, &[])
}

/// Like `escape_control_chars`, but keeps tabs and line breaks.
pub fn escape_multiline(text: &str) -> String {
    let escape_line = |line| escape_except(line, &['\n', '\t']);
    Vec::from_iter(text.split("\r\n").map(escape_line)).join("\r\n")
}

/// Escapes control characters and bidirectional overrides as `\uXXXX`, which is equivalent inside
/// a JSON string.
fn escape_except(text: &str, exceptions: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let is_unsafe = character.is_control()
            || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if is_unsafe && !exceptions.contains(&character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Prefixes a formula with an apostrophe, so that a spreadsheet displays it as text.
pub fn escape_csv_formula(text: String) -> String {
    const FORMULA_PREFIXES: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    /// Alphabetic, but invisible.
    const HANGUL_FILLERS: [char; 4] = ['\u{115f}', '\u{1160}', '\u{3164}', '\u{ffa0}'];
    let is_visible = |character: &char| {
        character.is_ascii_graphic()
            || FORMULA_PREFIXES.contains(character)
            || (character.is_alphanumeric() && !HANGUL_FILLERS.contains(character))
    };
    let first_visible = text.chars().find(is_visible);
    let is_formula = text.starts_with(['\t', '\r', '\n'])
        || first_visible.is_some_and(|character| FORMULA_PREFIXES.contains(&character));
    let text = escape_multiline(&text);
    if is_formula { format!("'{text}") } else { text }
}
