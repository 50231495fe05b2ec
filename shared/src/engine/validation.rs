//! Validates input against a schema, and coerces the loose types that language models and query
//! strings send. Each error names its field.

use model::text::{get_array_items, matches_keyword, quote_truncated, suggest_name};
use serde_json::Number;

use crate::prelude::*;

const MAX_JSON_DEPTH: usize = 64;

pub fn parse_json(bytes: &[u8]) -> Result<Value> {
    let bytes = bytes.trim_prefix("\u{feff}".as_bytes());
    check_depth(bytes)?;
    serde_json::from_slice(bytes)
        .map_err(|error| Error::Malformed(format!("the body is not JSON: {error}")))
}

/// Does not parse `json`, so it also suits reports, which are parsed as a stream.
pub fn check_depth(json: &[u8]) -> Result<()> {
    let mut bytes = json.iter();
    let mut depth = 0_usize;
    let mut is_in_string = false;
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'\\', true) => drop(bytes.next()),
            (b'"', _) => is_in_string = !is_in_string,
            (b'[' | b'{', false) if depth == MAX_JSON_DEPTH => {
                bail!(
                    Malformed,
                    "the body is nested too deeply; JSON may be {MAX_JSON_DEPTH} levels deep"
                );
            }
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// Returns `arguments` in the canonical form that `deserialize_input` expects.
pub fn validate_input(schema: &Value, arguments: Value) -> Result<Value> {
    let arguments = if arguments.is_null() {
        json!({})
    } else {
        arguments
    };
    coerce_and_validate(schema, arguments).map_err(|error| error.into_error("params"))
}

/// Rejects an unknown top-level field with a message that omits the fields that only users may send.
pub(super) fn reject_unknown_agent_field(schema: &Value, arguments: &Value) -> Result<()> {
    let Some((properties, fields)) = schema["properties"].as_object().zip(arguments.as_object())
    else {
        return Ok(());
    };
    let Some((name, _)) = fields
        .iter()
        .find(|(name, value)| !value.is_null() && !properties.contains_key(*name))
    else {
        return Ok(());
    };
    let mut allowed = properties.clone();
    allowed.retain(|_, field| field.get("x-users-only").is_none());
    Err(build_unknown_field_error(name, &allowed).into_error("params"))
}

/// Deserializes validated `arguments`. The parsers of `T` may still reject a field.
pub fn deserialize_input<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_path_to_error::deserialize(arguments)
        .map_err(|error| Error::invalid(error.path().to_string(), error.inner().to_string()))
}

/// `path` is built while the error propagates, so valid input allocates none.
struct ValidationError {
    path: String,
    problem: String,
}

impl ValidationError {
    fn prepend_path(self, segment: &str) -> Self {
        Self {
            path: format!("{segment}{}", self.path),
            ..self
        }
    }

    fn into_error(self, root: &str) -> Error {
        Error::invalid(self.path.strip_prefix('.').unwrap_or(root), self.problem)
    }
}

fn reject<T>(problem: impl Into<String>) -> Result<T, ValidationError> {
    Err(ValidationError {
        path: String::new(),
        problem: problem.into(),
    })
}

fn coerce_and_validate(schema: &Value, value: Value) -> Result<Value, ValidationError> {
    match (schema["type"].as_str(), value) {
        (None, value) => check_byte_count(schema, value),
        (Some("string"), Value::String(text)) => validate_string(schema, text).map(Value::String),
        (Some("string"), Value::Number(number)) if schema["x-or-number"] == true => {
            Ok(number.to_string().into())
        }
        (Some("integer" | "number"), Value::Number(parsed)) => {
            validate_number(schema, Some(parsed))
        }
        (Some("integer" | "number"), Value::String(text)) => {
            validate_number(schema, text.trim().parse().ok())
        }
        (Some("boolean"), Value::Bool(flag)) => Ok(flag.into()),
        (Some("boolean"), Value::String(text))
            if let Ok(flag) = text.trim().to_ascii_lowercase().parse() =>
        {
            Ok(Value::Bool(flag))
        }
        (Some("array"), Value::Array(items)) => validate_array(schema, items),
        (Some("object"), Value::Object(fields)) => validate_object(schema, fields),
        (Some("array" | "object"), Value::String(text))
            if text.trim_start().starts_with(['[', '{']) =>
        {
            match parse_json(text.as_bytes()) {
                Ok(inner) => coerce_and_validate(schema, inner),
                Err(_) => reject(format!(
                    "must be {}, and this text is not one in JSON",
                    describe_schema(schema)
                )),
            }
        }
        (Some("array"), Value::String(text)) if schema["x-or-one"] == true => {
            // No variant of an enum, and no UUID, has a comma.
            let is_split =
                schema["items"]["enum"].is_array() || schema["items"]["format"] == "uuid";
            validate_array(
                schema,
                text.split(|character| is_split && character == ',')
                    .map(Value::from)
                    .collect(),
            )
        }
        (_, value) => reject(format!(
            "must be {}, not {}",
            describe_schema(schema),
            describe_type(&value)
        )),
    }
}

fn validate_object(schema: &Value, fields: Map<String, Value>) -> Result<Value, ValidationError> {
    // An object with no declared fields is user data, and is stored unchanged.
    let Some(properties) = schema["properties"].as_object() else {
        return check_byte_count(schema, fields.into());
    };
    let mut validated = Map::with_capacity(fields.len());
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
        let Some(field) = properties.get(&name) else {
            return Err(build_unknown_field_error(&name, properties));
        };
        if !is_blank(field, &value) {
            let value = coerce_and_validate(field, value)
                .map_err(|error| error.prepend_path(&format!(".{name}")))?;
            validated.insert(name, value);
        }
    }
    let mut required = get_array_items(&schema["required"])
        .iter()
        .filter_map(Value::as_str);
    match required.find(|name| !validated.contains_key(*name)) {
        Some(name) => Err(ValidationError {
            path: format!(".{name}"),
            problem: format!(
                "is required, and must be {}",
                describe_schema(&schema["properties"][name])
            ),
        }),
        None => Ok(validated.into()),
    }
}

fn build_unknown_field_error(name: &str, properties: &Map<String, Value>) -> ValidationError {
    let names: Vec<_> = properties.keys().map(String::as_str).collect();
    let allowed = if names.is_empty() {
        "none".to_owned()
    } else {
        names.join(", ")
    };
    ValidationError {
        path: format!(".{}", name.chars().take(80).collect::<String>()),
        problem: format!(
            "is not a known field.{} The fields are: {allowed}",
            suggest_name(name, names)
        ),
    }
}

/// An empty string for a field that is not free text, as in `?status=`, means that the field is absent.
fn is_blank(schema: &Value, value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.trim().is_empty())
        && (matches!(
            schema["type"].as_str(),
            Some("integer" | "number" | "boolean")
        ) || ["enum", "format", "x-or-number", "x-or-one", "x-token"]
            .iter()
            .any(|keyword| schema.get(keyword).is_some()))
}

fn validate_array(schema: &Value, items: Vec<Value>) -> Result<Value, ValidationError> {
    if let Some(max) = find_exceeded_limit(schema, "maxItems", items.len()) {
        return reject(format!("may have at most {max} items, not {}", items.len()));
    }
    let validate_item = |(index, item)| {
        coerce_and_validate(&schema["items"], item)
            .map_err(|error| error.prepend_path(&format!("[{index}]")))
    };
    items.into_iter().enumerate().map(validate_item).collect()
}

fn validate_string(schema: &Value, text: String) -> Result<String, ValidationError> {
    let mismatch = || {
        reject(format!(
            "must be {}, not {}",
            describe_schema(schema),
            quote_truncated(&text)
        ))
    };
    if let Some(variants) = schema["enum"].as_array() {
        let variant = variants
            .iter()
            .filter_map(Value::as_str)
            .find(|variant| matches_keyword(variant, &text));
        return variant.map_or_else(mismatch, |variant| Ok(variant.to_owned()));
    }
    if schema["format"] == "uuid" {
        return Uuid::try_parse(text.trim()).map_or_else(|_| mismatch(), |id| Ok(id.to_string()));
    }
    // Deserialization also rejects an invalid time, but cannot name a flattened field.
    if schema["format"] == "date-time"
        && let Err(problem) = text.parse::<Time>()
    {
        return reject(problem);
    }

    if schema.get("minLength").is_some() && text.trim().is_empty() {
        reject("must not be empty")
    } else if let Some(max) = find_exceeded_limit(schema, "maxLength", text.chars().count()) {
        reject(format!(
            "may have at most {max} characters, not {}",
            text.chars().count()
        ))
    } else if let Some(max) = find_exceeded_limit(schema, "x-max-bytes", text.len()) {
        reject_byte_count(max, text.len())
    } else {
        Ok(text)
    }
}

fn validate_number(schema: &Value, parsed: Option<Number>) -> Result<Value, ValidationError> {
    let is_integer = schema["type"] == "integer";
    let is_allowed = |value: &f64| {
        schema["minimum"].as_f64().is_none_or(|min| *value >= min)
            && schema["maximum"].as_f64().is_none_or(|max| *value <= max)
            && (!is_integer || value.fract() == 0.0)
    };
    match parsed.and_then(|parsed| parsed.as_f64()).filter(is_allowed) {
        Some(value) if is_integer => Ok((value as i64).into()),
        Some(value) => Ok(value.into()),
        None => reject(format!("must be {}", describe_schema(schema))),
    }
}

fn check_byte_count(schema: &Value, value: Value) -> Result<Value, ValidationError> {
    match schema["x-max-bytes"]
        .as_u64()
        .map(|max| (max, value.to_string().len()))
    {
        Some((max, size)) if size as u64 > max => reject_byte_count(max, size),
        _ => Ok(value),
    }
}

/// The value of `keyword` in `schema`, if `size` is above it.
fn find_exceeded_limit(schema: &Value, keyword: &str, size: usize) -> Option<u64> {
    schema[keyword].as_u64().filter(|&max| size as u64 > max)
}

fn reject_byte_count<T>(max: u64, size: usize) -> Result<T, ValidationError> {
    reject(format!(
        "may have at most {} KB ({max} bytes), not {size} bytes",
        max / 1024
    ))
}

/// Describes the values that `schema` allows, for an error message.
pub fn describe_schema(schema: &Value) -> String {
    let range = match (schema.get("minimum"), schema.get("maximum")) {
        (Some(min), Some(max)) => format!(" from {min} to {max}"),
        _ => String::new(),
    };
    match (
        schema["type"].as_str(),
        schema["format"].as_str(),
        schema["enum"].as_array(),
    ) {
        (_, _, Some(variants)) => {
            format!(
                "one of {}",
                variants.iter().filter_map(Value::as_str).join(", ")
            )
        }
        (_, Some("uuid"), _) => "a UUID".to_owned(),
        (_, Some("date-time"), _) => "a time (RFC 3339)".to_owned(),
        (Some("string"), ..) => "text".to_owned(),
        (Some("integer"), ..) => format!("an integer{range}"),
        (Some("number"), ..) => format!("a number{range}"),
        (Some("boolean"), ..) => "true or false".to_owned(),
        (Some("array"), ..) => format!("a list (each item {})", describe_schema(&schema["items"])),
        (Some("object"), ..) => match schema["properties"]
            .as_object()
            .filter(|fields| !fields.is_empty())
        {
            Some(fields) => format!(
                "an object with {}",
                fields.keys().map(|name| format!("`{name}`")).join(", ")
            ),
            None => "an object".to_owned(),
        },
        _ => "any JSON".to_owned(),
    }
}

fn describe_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn validate_field(field_schema: Value, value: Value) -> Result<Value, String> {
        let schema = json!({ "type": "object", "properties": { "field": field_schema } });
        let validated = validate_input(&schema, json!({ "field": value }));
        validated
            .map(|mut fields| fields["field"].take())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn loose_types_are_coerced() {
        for (schema, value, expected) in [
            (json!({ "type": "integer" }), json!(" 5 "), json!(5)),
            (json!({ "type": "integer" }), json!(5.0), json!(5)),
            (json!({ "type": "boolean" }), json!("TRUE"), json!(true)),
            (
                json!({ "type": "string", "enum": ["in_progress"] }),
                json!("In Progress"),
                json!("in_progress"),
            ),
            (
                json!({ "type": "array", "items": {} }),
                json!("[1]"),
                json!([1]),
            ),
            (
                json!({ "type": "array", "items": {}, "x-or-one": true }),
                json!("a"),
                json!(["a"]),
            ),
        ] {
            assert_eq!(validate_field(schema, value), Ok(expected));
        }
    }

    #[test]
    fn a_blank_value_is_absent_unless_the_field_is_free_text() {
        assert_eq!(
            validate_field(json!({ "type": "integer" }), json!("")),
            Ok(Value::Null)
        );
        assert_eq!(
            validate_field(json!({ "type": "string" }), json!("")),
            Ok(json!(""))
        );
    }

    #[test]
    fn an_error_names_the_path_and_the_limit() {
        let schema =
            json!({ "type": "array", "items": { "type": "integer", "minimum": 1, "maximum": 9 } });
        let expected = "`field[1]` must be an integer from 1 to 9";
        assert_eq!(
            validate_field(schema, json!([1, 10])),
            Err(expected.to_owned())
        );
    }

    #[test]
    fn max_length_counts_characters_and_max_bytes_counts_bytes() {
        assert!(validate_field(json!({ "type": "string", "maxLength": 2 }), json!("éé")).is_ok());
        assert!(
            validate_field(json!({ "type": "string", "x-max-bytes": 2 }), json!("éé")).is_err()
        );
    }

    #[test]
    fn an_unknown_field_gets_a_suggestion() {
        let schema = json!({ "type": "object", "properties": { "title": {} } });
        let error = validate_input(&schema, json!({ "titel": 1 })).unwrap_err();
        assert!(
            error.to_string().contains("Did you mean `title`?"),
            "{error}"
        );
    }

    #[test]
    fn depth_counts_only_brackets_outside_strings() {
        assert!(check_depth("[".repeat(MAX_JSON_DEPTH + 1).as_bytes()).is_err());
        assert!(check_depth(json!(["\"", "[".repeat(100)]).to_string().as_bytes()).is_ok());
    }
}
