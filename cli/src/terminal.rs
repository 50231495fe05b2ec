//! Writes to stdout, escaping the characters that could control a terminal.

use std::{
    fmt::Display,
    io::{IsTerminal, Write},
};

pub use model::escaping::{escape_control_chars, escape_multiline};
use model::text::to_plain_text;

use crate::prelude::*;

/// Prints escaped `text` and a line break. Unlike `println!`, it does not panic on a closed pipe.
pub fn print_line(text: impl Display) -> Result<()> {
    let escaped = escape_multiline(&text.to_string());
    Ok(writeln!(io::stdout(), "{escaped}")?)
}

/// Prints hashed or signed `text`: escaped to a terminal, and byte for byte to a pipe or a file.
pub fn print_verbatim(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    if stdout.is_terminal() {
        return Ok(write!(stdout, "{}", escape_multiline(text))?);
    }
    Ok(write!(stdout, "{text}")?)
}

/// Prints each non-null field of `object` on its own line.
pub fn print_fields(object: Value) -> Result<()> {
    let fields = object
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null() && **value != json!([]));
    let width = fields
        .clone()
        .map(|(name, _)| name.len())
        .fold(16, usize::max);
    for (name, value) in fields {
        let text = to_plain_text(value)
            .lines()
            .map(escape_control_chars)
            .join(&format!("\n{:width$} ", ""));
        print_line(format!("{name:width$} {text}"))?;
    }
    Ok(())
}
