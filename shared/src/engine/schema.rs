//! JSON Schemas, in the subset that strict clients accept: no references, type arrays or Rust's number formats.
//!
//! Keywords that start with `x-` are for `validation` and are not published:
//! `x-max-bytes` (of text, or of an object as JSON), `x-or-number` (text that may come as a number), `x-or-one` (a
//! list that may come as its one item), `x-token` (text for which empty means absent), `x-users-only`, and
//! `x-offered-as` (the type shown to models for a field that takes any JSON, since strict clients need one).

use schemars::{Schema, SchemaGenerator, generate::SchemaSettings};

use crate::prelude::*;

pub fn generate_input_schema<T: JsonSchema>() -> Value {
    generate_schema(T::json_schema, SchemaSettings::draft2020_12(), false)
}

pub fn generate_output_schema<T: JsonSchema>() -> Value {
    generate_schema(
        T::json_schema,
        SchemaSettings::draft2020_12().for_serialize(),
        true,
    )
}

/// Not generic, so that it is compiled once and not for each type.
fn generate_schema(
    describe_type: fn(&mut SchemaGenerator) -> Schema,
    mut settings: SchemaSettings,
    keeps_null: bool,
) -> Value {
    settings.inline_subschemas = true;
    let mut schema = describe_type(&mut settings.into_generator()).to_value();
    if let Some(root) = schema.as_object_mut() {
        root.shift_remove("title");
        root.shift_remove("description");
        root.entry("properties").or_insert_with(|| json!({}));
    }
    visit_schemas(&mut schema, &|schema| simplify_schema(schema, keeps_null));
    schema
}

/// Applies `transform` to each schema within this one, innermost first.
fn visit_schemas(schema: &mut Value, transform: &impl Fn(&mut Map<String, Value>)) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    for (keyword, value) in schema.iter_mut() {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields
                .values_mut()
                .for_each(|field| visit_schemas(field, transform)),
            ("anyOf", Value::Array(choices)) => choices
                .iter_mut()
                .for_each(|choice| visit_schemas(choice, transform)),
            ("items" | "additionalProperties", inner) => visit_schemas(inner, transform),
            _ => {}
        }
    }
    transform(schema);
}

fn simplify_schema(schema: &mut Map<String, Value>, keeps_null: bool) {
    schema.retain(|keyword, value| match keyword.as_str() {
        "format" => value == "uuid" || value == "date-time",
        "default" => !value.is_null() && !keeps_null,
        _ => true,
    });
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    let Some(Value::Array(types)) = schema.get("type") else {
        return;
    };
    let kind = types
        .iter()
        .find(|kind| *kind != "null")
        .cloned()
        .unwrap_or_default();
    schema.insert("type".to_owned(), kind);
    if let Some(Value::Array(variants)) = schema.get_mut("enum") {
        variants.retain(|variant| !variant.is_null());
    }
    if keeps_null {
        let description = schema.shift_remove("description");
        let present = std::mem::take(schema);
        schema.extend(description.map(|text| ("description".to_owned(), text)));
        schema.insert("anyOf".to_owned(), json!([present, { "type": "null" }]));
    }
}

/// The schema as clients see it.
pub fn to_published_schema(schema: &Value, is_for_users: bool) -> Value {
    let mut schema = schema.clone();
    if let (Some(Value::Object(fields)), false) = (schema.get_mut("properties"), is_for_users) {
        fields.retain(|_, field| field.get("x-users-only").is_none());
    }
    visit_schemas(&mut schema, &|schema| {
        let offered = schema
            .get("x-offered-as")
            .filter(|_| !is_for_users)
            .cloned();
        schema.extend(offered.map(|kind| ("type".to_owned(), kind)));
        schema.retain(|keyword, _| !keyword.starts_with("x-"));
    });
    schema
}
