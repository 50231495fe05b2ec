//! Converts OSCAL's XML form to its JSON form.

use roxmltree::{Document, Node, ParsingOptions};
use serde_json::Map;

use super::markup::render_markdown;
use crate::prelude::*;

pub const NAMESPACE: &str = "http://csrc.nist.gov/ns/oscal/1.0";
const MAX_NODE_COUNT: u32 = 1_000_000;
const MAX_ATTRIBUTE_COUNT: u32 = 64;
/// Bounds the recursion of `convert_element` and `render_markdown`.
const MAX_DEPTH: usize = 64;

/// Rejects a DTD, so no entity is expanded.
pub fn parse_document(text: &str) -> Result<Document<'_>> {
    let options = ParsingOptions {
        allow_dtd: false,
        nodes_limit: MAX_NODE_COUNT,
        attributes_limit: MAX_ATTRIBUTE_COUNT,
        namespaces_limit: MAX_NODE_COUNT,
        ..ParsingOptions::default()
    };
    let document = Document::parse_with_options(text, options).map_err(|error| {
        let cause = truncate_chars(&error.to_string(), 400);
        ParseError::UnknownFormat(format!(
            "the file is XML or HTML that cannot be parsed ({cause})"
        ))
    })?;
    let is_too_deep = document
        .descendants()
        .any(|node| node.is_element() && node.ancestors().nth(MAX_DEPTH + 1).is_some());
    if is_too_deep {
        let cause = format!("elements are nested more than {MAX_DEPTH} levels deep");
        return Err(ParseError::invalid("XML", cause));
    }
    Ok(document)
}

/// Converts the attributes of `element`, and those child elements that a `Catalog` is built from.
pub fn convert_element(element: Node) -> Value {
    let mut fields: Map<String, Value> = element
        .attributes()
        .filter(|attribute| attribute.namespace().is_none())
        .map(|attribute| (attribute.name().to_owned(), Value::from(attribute.value())))
        .collect();
    for child in element.children() {
        let name = child.tag_name().name();
        let value = match name {
            "title" | "version" | "name" | "label" | "value" | "choice" | "party-uuid" => {
                Value::from(render_markdown(child))
            }
            "metadata" | "party" | "responsible-party" | "group" | "control" | "prop" | "param"
            | "select" | "part" => convert_element(child),
            _ => continue,
        };
        let Some(array_name) = get_array_name(name) else {
            fields.insert(name.to_owned(), value);
            continue;
        };
        if let Value::Array(items) = fields.entry(array_name).or_insert(Value::Array(Vec::new())) {
            items.push(value);
        }
    }
    if element.has_tag_name("part") {
        let prose = render_markdown(element);
        if !prose.is_empty() {
            fields.insert("prose".to_owned(), prose.into());
        }
    }
    Value::Object(fields)
}

/// The JSON field of a repeatable element.
fn get_array_name(element_name: &str) -> Option<&'static str> {
    Some(match element_name {
        "choice" => "choice",
        "control" => "controls",
        "group" => "groups",
        "param" => "params",
        "part" => "parts",
        "party" => "parties",
        "party-uuid" => "party-uuids",
        "prop" => "props",
        "responsible-party" => "responsible-parties",
        "value" => "values",
        _ => return None,
    })
}
