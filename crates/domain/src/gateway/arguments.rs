//! Rejects arguments that a tool's pinned schema does not declare, and that a policy therefore could not anticipate.

use model::text::{get_array_items, normalize_unicode};

use crate::prelude::*;

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// Returns the path of the first undeclared key.
pub fn find_undeclared_key(schema: &Value, arguments: &Value) -> Option<String> {
    find_in_value(schema, vec![schema], arguments, true)
}

/// Adds the schemas that `schemas` refer to or combine.
fn expand_schemas<'a>(root: &'a Value, mut schemas: Vec<&'a Value>) -> Vec<&'a Value> {
    let mut visited = HashSet::new();
    let mut expanded = Vec::new();
    while let Some(schema) = schemas.pop() {
        if visited.insert(std::ptr::from_ref(schema)) {
            schemas.extend(
                schema["$ref"]
                    .as_str()
                    .and_then(|reference| root.pointer(reference.strip_prefix('#')?)),
            );
            schemas.extend(
                COMBINATORS
                    .iter()
                    .flat_map(|keyword| get_array_items(&schema[keyword])),
            );
            expanded.push(schema);
        }
    }
    expanded
}

/// Below the root, an object whose schema lists no `properties` is free-form.
fn find_in_value(
    root: &Value,
    schemas: Vec<&Value>,
    value: &Value,
    is_root: bool,
) -> Option<String> {
    if !value.is_object() && !value.is_array() {
        return None;
    }
    let schemas = expand_schemas(root, schemas);
    let select =
        |keyword: &'static str| schemas.iter().filter_map(move |schema| schema.get(keyword));
    if let Value::Array(items) = value {
        return items.iter().enumerate().find_map(|(index, item)| {
            let item_schemas =
                select("items").chain(select("prefixItems").filter_map(|prefix| prefix.get(index)));
            find_in_value(root, item_schemas.collect(), item, false)
        });
    }
    let declared = select("properties")
        .filter_map(Value::as_object)
        .collect_vec();
    let additional = select("additionalProperties")
        .chain(select("patternProperties"))
        .filter(|schema| **schema != false)
        .collect_vec();
    let allows_more = !additional.is_empty()
        || (!is_root && declared.is_empty() && select("additionalProperties").next().is_none());
    let lowercase_names: HashSet<_> = declared
        .iter()
        .flat_map(|properties| properties.keys())
        .map(|name| name.to_lowercase())
        .collect();
    value.as_object()?.iter().find_map(|(name, value)| {
        let mut value_schemas = declared
            .iter()
            .filter_map(|properties| properties.get(name))
            .collect_vec();
        if value_schemas.is_empty() {
            // Some decoders ignore letter case, so `Amount` could replace the `amount` that a policy has read.
            if !allows_more || lowercase_names.contains(&normalize_unicode(name).to_lowercase()) {
                return Some(name.clone());
            }
            value_schemas.clone_from(&additional);
        }
        find_in_value(root, value_schemas, value, false).map(|path| format!("{name}.{path}"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_declared_or_explicitly_allowed_keys_pass() {
        let schema = json!({
            "properties": {
                "order": { "anyOf": [{ "$ref": "#/$defs/Order" }, { "type": "null" }] },
                "free": { "type": "object" },
                "open": { "properties": { "amount": {} }, "additionalProperties": true },
            },
            "$defs": { "Order": { "properties": { "lines": { "items": { "$ref": "#/$defs/Order" } } }, "allOf": [{ "$ref": "#/$defs/Order" }] } },
        });
        for (arguments, expected) in [
            (
                json!({ "order": { "lines": [{ "lines": [] }] }, "free": { "a": { "b": 1 } }, "open": { "b": 1 } }),
                None,
            ),
            (json!({ "extra": 1 }), Some("extra")),
            (
                json!({ "order": { "lines": [{ "extra": 1 }] } }),
                Some("order.lines.extra"),
            ),
            (json!({ "open": { "Amount": 1 } }), Some("open.Amount")),
        ] {
            assert_eq!(
                find_undeclared_key(&schema, &arguments).as_deref(),
                expected
            );
        }
        assert!(find_undeclared_key(&json!({ "type": "object" }), &json!({ "a": 1 })).is_some());
    }
}
