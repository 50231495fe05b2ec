//! Snapshots of the tool schemas and the OpenAPI document, and the generated reference pages.
//! After an intended change, run the tests with `INSTA_UPDATE=always`.

use std::{env, fmt::Write, fs};

use api::registry::REGISTRY;
use harness::paths::get_repository_root;
use serde_json::{Value, json};
use shared::{
    auth::RequiredCapability,
    engine::{Operation, schema::to_published_schema},
};

fn describe_tools() -> Value {
    json!(
        REGISTRY
            .tools()
            .map(|tool| api::mcp::tools::describe_tool(tool, false))
            .collect::<Vec<_>>()
    )
}

#[test]
fn the_tool_schemas_match_their_snapshot() {
    insta::assert_snapshot!(serde_json::to_string_pretty(&describe_tools()).unwrap());
}

#[test]
fn the_openapi_document_matches_its_snapshot() {
    insta::assert_snapshot!(serde_json::to_string_pretty(&api::openapi::build_document()).unwrap());
}

fn assert_strict_schema(schema: &Value, location: &str) {
    let allowed = "type properties required items additionalProperties anyOf enum format description default minimum maximum minLength maxLength maxItems";
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        assert!(
            allowed.split(' ').any(|allowed| allowed == keyword),
            "{location} has {keyword}"
        );
        match keyword.as_str() {
            "type" => assert!(value.is_string(), "{location}"),
            "format" => assert!(value == "uuid" || value == "date-time", "{location}"),
            "properties" => value.as_object().unwrap().iter().for_each(|(name, field)| {
                assert!(field.is_object(), "{location}.{name} is a boolean schema");
                assert_strict_schema(field, &format!("{location}.{name}"));
            }),
            "anyOf" => value
                .as_array()
                .unwrap()
                .iter()
                .for_each(|variant| assert_strict_schema(variant, location)),
            "items" => assert_strict_schema(value, location),
            _ => {}
        }
    }
}

#[test]
fn tool_schemas_meet_the_requirements_of_strict_clients() {
    for tool in describe_tools().as_array().unwrap() {
        let name = tool["name"].as_str().unwrap();
        assert!(
            name.len() <= 64
                && name
                    .chars()
                    .all(|character| character.is_ascii_lowercase() || character == '_')
        );
        for schema in [&tool["inputSchema"], &tool["outputSchema"]] {
            assert_eq!(schema["type"], "object", "{name}");
            assert_strict_schema(schema, name);
        }
        for (field, schema) in tool["inputSchema"]["properties"].as_object().unwrap() {
            assert!(
                schema["type"].is_string() && schema["description"].is_string(),
                "{name}.{field}"
            );
        }
    }
}

fn write_input_fields(page: &mut String, schema: &Value) {
    let fields = schema["properties"].as_object().unwrap();
    let is_paging =
        |name: &str| fields.contains_key("offset") && ["limit", "offset", "cursor"].contains(&name);
    let rows: Vec<_> = fields
        .iter()
        .filter(|(name, _)| !is_paging(name) && *name != "idempotency_key")
        .collect();
    if !rows.is_empty() {
        *page += "\n| Field | Takes | |\n| --- | --- | --- |\n";
    }
    for (name, field) in rows {
        let required = if schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&json!(name)))
        {
            " (required)"
        } else {
            ""
        };
        let default = field
            .get("default")
            .filter(|default| default.is_number())
            .map(|default| format!(", default {default}"))
            .unwrap_or_default();
        writeln!(
            page,
            "| `{name}`{required} | {}{default} | {} |",
            shared::engine::validation::describe_schema(field),
            field["description"].as_str().unwrap_or_default()
        )
        .unwrap();
    }
    for (field, note) in [
        ("offset", "Paged by `limit`, `offset` and `cursor`."),
        ("idempotency_key", "Takes `idempotency_key`."),
    ] {
        if fields.contains_key(field) {
            writeln!(page, "\n{note}").unwrap();
        }
    }
}

fn write_output_fields(page: &mut String, operation: &Operation) {
    let join_field_names = |schema: &Value| {
        let fields = schema["properties"].as_object()?;
        Some(
            fields
                .keys()
                .map(|name| format!("`{name}`"))
                .collect::<Vec<_>>()
                .join(", "),
        )
    };
    let schema = operation.output_schema();
    let item_fields = match Vec::from_iter(schema["properties"].as_object().unwrap().values())[..] {
        [field] => join_field_names(&field["items"]).map(|names| format!(", each with {names}")),
        _ => None,
    };
    writeln!(
        page,
        "\nAnswers {}{}.",
        join_field_names(schema).unwrap(),
        item_fields.unwrap_or_default()
    )
    .unwrap();
}

fn assert_page_is_current(path: &str, page: &str) {
    let path = get_repository_root().join(path);
    if env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        fs::write(&path, page).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == page,
        "{} is stale; run the tests with INSTA_UPDATE=always",
        path.display()
    );
}

#[test]
fn the_tool_reference_matches_the_registry() {
    let mut page = "# Tools\n\nGenerated from the operation table. MCP clients see each name with `_` for the dot. \
        [The API](api.md) covers errors, limits, paging and `idempotency_key`.\n"
        .to_owned();
    for tool in REGISTRY.tools() {
        let requirement = match tool.access.capability.unwrap() {
            RequiredCapability::SameName | RequiredCapability::Bulk(_) => {
                format!("Needs the capability `{}`.", tool.name)
            }
            RequiredCapability::AnyOf(others) => {
                format!("Comes with the capability `{}`.", others.join("` or `"))
            }
            RequiredCapability::None => "Needs no capability.".to_owned(),
        };
        writeln!(
            page,
            "\n## {}\n\n{}\n\n{requirement}",
            tool.name, tool.description
        )
        .unwrap();
        write_input_fields(&mut page, &to_published_schema(tool.input_schema(), false));
        write_output_fields(&mut page, tool);
    }
    assert_page_is_current("docs/tools.md", &page);
}

#[test]
fn the_route_reference_matches_the_registry() {
    let mut page = "# Routes\n\nGenerated from the operation table; `GET /api/v1/openapi.json` has the full schemas. Paths are under \
        `/api/v1`. A `GET` takes its fields in the query. [Findings](findings.md#importing-reports) covers `POST /imports`.\n".to_owned();
    for (operation, route) in REGISTRY
        .operations()
        .filter_map(|operation| Some((operation, operation.route.as_ref()?)))
    {
        let users = operation.access.list_roles().map(|role| format!("{role}s"));
        let callers: Vec<_> = users
            .chain(route.accepts_api_keys.then(|| "agents".to_owned()))
            .collect();
        writeln!(
            page,
            "\n## {} {}\n\n{} For {}.",
            route.method,
            route.path,
            operation.description,
            callers.join(", ")
        )
        .unwrap();
        let mut input = to_published_schema(operation.input_schema(), true);
        input["properties"]
            .as_object_mut()
            .unwrap()
            .retain(|name, _| !route.has_parameter(name));
        write_input_fields(&mut page, &input);
    }
    assert_page_is_current("docs/routes.md", &page);
}
