//! `fields`: the caller picks the columns of a list. A list's items are the first field of its response.

use crate::prelude::*;

pub const FIELDS_ARGUMENT: &str = "fields";

fn get_first_field_mut(object: &mut Value) -> Option<&mut Value> {
    object.as_object_mut()?.values_mut().next()
}

/// Makes every field of an item optional, apart from the first, which is its id.
pub fn relax_output_schema(schema: &mut Value) {
    let list = get_first_field_mut(&mut schema["properties"]);
    if let Some(required) = list.and_then(|list| list["items"]["required"].as_array_mut()) {
        required.truncate(1);
    }
}

pub fn build_fields_schema(output_schema: &Value) -> Value {
    let list = output_schema["properties"]
        .as_object()
        .and_then(|fields| fields.values().next());
    let columns = list.and_then(|list| list["items"]["properties"].as_object());
    let names: Vec<_> = columns
        .into_iter()
        .flat_map(|columns| columns.keys())
        .collect();
    json!({
        "description": "Return only these fields of each item, and its id.",
        "type": "array",
        "items": { "type": "string", "enum": names },
        "maxItems": 100,
        "x-or-one": true,
    })
}

pub fn select_fields(mut response: Value, names: &[Value]) -> Value {
    let items = get_first_field_mut(&mut response)
        .and_then(Value::as_array_mut)
        .filter(|_| !names.is_empty());
    for item in items.into_iter().flatten().filter_map(Value::as_object_mut) {
        let mut is_id = true;
        item.retain(|name, _| {
            std::mem::take(&mut is_id) || names.iter().any(|selected| selected == name)
        });
    }
    response
}
