//! The OpenAPI document, generated from the registry.

use axum::http::Method;
use domain::{
    frameworks::{IMPORT_CATALOG, RELATE_CONTROLS, SET_CONTROLS},
    imports::IMPORT_FINDINGS,
};
use model::text::get_array_items;
use shared::engine::{Route, schema::to_published_schema};

use crate::{http::BASE_PATH, message, prelude::*, registry::REGISTRY, upload};

pub fn build_document() -> Value {
    let mut paths = json!({});
    for (operation, route) in REGISTRY.routes() {
        paths[format!("{BASE_PATH}{}", route.path)][route.method.as_str().to_lowercase()] =
            describe_operation(operation, route);
    }
    paths[upload::PATH]["post"] = describe_file_import();
    paths[message::PATH]["post"] = describe_message_endpoint();
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Countersign", "version": env!("CARGO_PKG_VERSION"), "license": { "name": "Apache-2.0" } },
        "paths": paths,
        "components": {
            "securitySchemes": {
                "person": { "type": "http", "scheme": "bearer", "bearerFormat": "JWT" },
                "agent": { "type": "apiKey", "in": "header", "name": "X-API-Key" },
            },
            "responses": {
                "Error": describe_body("An error.", json!({ "type": "object", "required": ["error"], "properties": { "error": build_error_schema() } })),
            },
        },
    })
}

fn build_error_schema() -> Value {
    let text = json!({ "type": "string" });
    json!({ "type": "object", "required": ["code", "message"], "properties": { "code": text, "message": text } })
}

fn describe_body(description: &str, schema: Value) -> Value {
    json!({ "description": description, "content": { "application/json": { "schema": schema } } })
}

fn describe_responses(status: &str, schema: Value) -> Value {
    json!({ status: describe_body("The response.", schema), "default": { "$ref": "#/components/responses/Error" } })
}

/// Moves the fields that `find_location` assigns to the path or the query out of `input`, and returns them as parameters.
fn extract_parameters(
    input: &mut Value,
    find_location: impl Fn(&str) -> Option<&'static str>,
) -> Vec<Value> {
    let required = get_array_items(&input["required"]).to_vec();
    let mut parameters = Vec::new();
    if let Some(fields) = input["properties"].as_object_mut() {
        fields.retain(|name, schema| {
            let parameter = |location| json!({ "name": name, "in": location, "required": required.contains(&json!(name)), "schema": schema });
            parameters.extend(find_location(name).map(parameter));
            find_location(name).is_none()
        });
    }
    input["required"] = required
        .into_iter()
        .filter(|name| name.as_str().and_then(&find_location).is_none())
        .collect();
    parameters
}

fn describe_operation(operation: &Operation, route: &Route) -> Value {
    let has_body = matches!(route.method, Method::POST | Method::PUT);
    let mut input = to_published_schema(operation.input_schema(), true);
    let find_location = |name: &str| {
        if route.has_parameter(name) {
            Some("path")
        } else {
            (!has_body).then_some("query")
        }
    };
    let users = operation.access.min_role.map(|_| json!({ "person": [] }));
    let status = operation.success_status.as_str();
    let mut description = json!({
        "operationId": operation.name.trim_start_matches("grc."),
        "description": operation.description,
        "tags": [route.path.split('/').nth(1)],
        "security": Vec::from_iter(users.into_iter().chain(route.accepts_api_keys.then(|| json!({ "agent": [] })))),
        "parameters": extract_parameters(&mut input, find_location),
        "responses": describe_responses(status, to_published_schema(operation.output_schema(), true)),
    });
    if has_body {
        let is_required = input["required"] != json!([]);
        description["requestBody"] = describe_body("The fields.", input);
        description["requestBody"]["required"] = is_required.into();
    }
    description
}

fn describe_file_import() -> Value {
    let operations: [&Operation; 4] = [
        &IMPORT_CATALOG,
        &SET_CONTROLS,
        &RELATE_CONTROLS,
        &IMPORT_FINDINGS,
    ];
    let schemas = operations.map(|operation| to_published_schema(operation.output_schema(), true));
    json!({
        "operationId": "import_file",
        "description": "Import a SARIF 2.1.0, ASFF, OCSF or CycloneDX report of up to 4 MB. An admin may also send an OSCAL catalog, or a CSV or .xlsx \
            file of control states or of related controls.",
        "tags": ["imports"],
        "security": [{ "person": [] }, { "agent": [] }],
        "parameters": extract_parameters(&mut to_published_schema(&upload::QUERY_SCHEMA, true), |_| Some("query")),
        "requestBody": { "required": true, "content": { "application/octet-stream": {}, "application/json": { "schema": {} }, "text/csv": { "schema": { "type": "string" } } } },
        "responses": describe_responses("200", json!({ "anyOf": schemas })),
    })
}

fn describe_message_endpoint() -> Value {
    let or_null = |schema: Value| json!({ "anyOf": [schema, { "type": "null" }] });
    let schema = json!({
        "type": "object",
        "required": ["session_id", "result", "error"],
        "properties": { "session_id": { "type": "string" }, "result": or_null(json!({ "type": "object" })), "error": or_null(build_error_schema()) },
    });
    json!({
        "operationId": "call_tool",
        "description": "Call a tool. Most errors are returned with status 200, in `error`.",
        "tags": ["tools"],
        "security": [{ "agent": [] }],
        "requestBody": describe_body("The call.", to_published_schema(&message::ENVELOPE_SCHEMA, true)),
        "responses": describe_responses("200", schema),
    })
}
