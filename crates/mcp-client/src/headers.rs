//! The HTTP headers that the protocol derives from a session and from a call.

use base64::{Engine, prelude::BASE64_STANDARD};
use model::{
    text::to_plain_text,
    upstream::{Session, ToolCall},
};
use serde_json::{Map, Value};

pub const SESSION_HEADER: &str = "mcp-session-id";

pub fn list_session_headers(session: &Session) -> Vec<(String, String)> {
    let headers = [
        ("mcp-protocol-version", Some(&session.revision)),
        (SESSION_HEADER, session.id.as_ref()),
    ];
    headers
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?.clone())))
        .collect()
}

/// The tool's name, and each argument whose schema has `x-mcp-header`.
pub fn list_call_headers(call: &ToolCall) -> Vec<(String, String)> {
    let mut headers = vec![("mcp-name".to_owned(), encode_value(call.name))];
    collect_parameter_headers(call.input_schema, call.arguments, &mut headers);
    headers
}

fn collect_parameter_headers(
    schema: &Value,
    fields: &Map<String, Value>,
    headers: &mut Vec<(String, String)>,
) {
    for (name, value) in fields {
        let property = &schema["properties"][name];
        match (value, property["x-mcp-header"].as_str()) {
            (Value::Object(fields), _) => collect_parameter_headers(property, fields, headers),
            (Value::Null | Value::Array(_), _) | (_, None) => {}
            (_, Some(header)) => headers.push((
                format!("mcp-param-{header}"),
                encode_value(&to_plain_text(value)),
            )),
        }
    }
}

fn encode_value(value: &str) -> String {
    let is_safe = value.trim() == value
        && !value.starts_with("=?")
        && value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_safe {
        value.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(value))
    }
}
