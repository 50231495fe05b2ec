//! Helpers for untyped JSON.

use serde_json::Value;

#[track_caller]
pub fn as_string(value: &Value) -> String {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not a string"))
        .to_owned()
}

/// Returns `field` of each object in the array `items`.
#[track_caller]
pub fn pluck_field(items: &Value, field: &str) -> Vec<Value> {
    items
        .as_array()
        .unwrap_or_else(|| panic!("{items} is not an array"))
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

/// Shallow merge: each field of `overrides` replaces that of `base`.
pub fn merge_json(mut base: Value, overrides: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(overrides.as_object().unwrap().clone());
    base
}

/// Returns the items of an array, or `value` itself if it is not an array. Omits nulls.
pub fn list_values(value: &Value) -> Vec<&Value> {
    value
        .as_array()
        .map_or_else(|| vec![value], |items| items.iter().collect())
        .into_iter()
        .filter(|item| !item.is_null())
        .collect()
}

/// Asserts that `$actual` has each field of the JSON object `$expected`, with an equal value.
#[macro_export]
macro_rules! assert_has {
    ($actual:expr, $expected:tt) => {{
        let actual: &serde_json::Value = &$actual;
        let expected = serde_json::json!($expected);
        for (name, value) in expected.as_object().unwrap() {
            assert_eq!(actual.get(name), Some(value), "`{name}` of {actual}");
        }
    }};
}
