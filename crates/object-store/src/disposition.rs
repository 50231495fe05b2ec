//! The `Content-Disposition` header of a download.

use model::files::sanitize_file_name;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub fn format_attachment_header(file_name: &str) -> String {
    let name = sanitize_file_name(file_name);
    let ascii_name = name.replace(|character: char| !character.is_ascii(), "_");
    format!(
        "attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{}",
        utf8_percent_encode(&name, NON_ALPHANUMERIC)
    )
}
