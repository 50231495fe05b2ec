//! Converts an OpenAPI 2.0, 3.0 or 3.1 document into requests.

use std::collections::BTreeMap;

use url::form_urlencoded::byte_serialize;

use crate::{
    document::{get_array_items, get_members},
    prelude::*,
    secrets::is_credential_name,
    web::{probes::SQL_QUOTES, urls::build_url},
};

const MAX_OPERATION_COUNT: usize = 1000;
const MAX_TOTAL_URL_BYTES: usize = 2 << 20;
/// With `$ref`, a small document can repeat a large object in every operation, so lists and strings are bounded.
const MAX_ITEM_COUNT: usize = 20;
const MAX_TEXT_BYTES: usize = 256;
const MAX_REFERENCE_DEPTH: usize = 8;
const METHODS: [&str; 7] = ["get", "head", "options", "post", "put", "patch", "delete"];

#[derive(Debug)]
pub struct Operation {
    /// Such as `GET /users/{id}`.
    pub name: String,
    pub is_read: bool,
    /// With a sample value for each required parameter.
    pub url: Url,
    pub headers: Vec<(String, String)>,
    /// `url` with `SQL_QUOTES` appended to each path parameter. `None` if the path has no parameter.
    pub sql_probe_url: Option<Url>,
    /// Each query parameter, with a sample value.
    pub query: Vec<(String, String)>,
    /// Empty if the operation requires no credential.
    pub schemes: BTreeSet<Scheme>,
    pub credentials_in_url: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scheme {
    Bearer,
    Header(String),
    Query(String),
    Cookie(String),
    Other,
}

/// Every returned URL is on the origin of `document_url`.
pub fn parse_operations(
    document: &Value,
    document_url: &Url,
    collector: &Collector,
) -> Result<Vec<Operation>, String> {
    if document
        .get("openapi")
        .or(document.get("swagger"))
        .is_none()
    {
        return Err("it has no `openapi` or `swagger` field".to_owned());
    }
    let parser = Parser {
        document,
        document_url,
    };
    let paths = get_members(&document["paths"]).filter(|(path, _)| path.starts_with('/'));
    let parsed_operations = paths.flat_map(|(path, path_item)| {
        METHODS.iter().filter_map(move |method| {
            parser.parse_operation(
                truncate_text(path),
                parser.resolve_reference(path_item),
                method,
            )
        })
    });
    let mut operations = Vec::new();
    let mut total_url_bytes = 0;
    for operation in parsed_operations {
        total_url_bytes += operation.url.as_str().len();
        if operations.len() == MAX_OPERATION_COUNT || total_url_bytes > MAX_TOTAL_URL_BYTES {
            collector.record_skipped(
                "Further operations",
                format_args!("only the first {} were checked", operations.len()),
            );
            break;
        }
        operations.push(operation);
    }
    Ok(operations)
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    document: &'a Value,
    document_url: &'a Url,
}

impl<'a> Parser<'a> {
    fn parse_operation(self, path: &str, path_item: &'a Value, method: &str) -> Option<Operation> {
        let operation = path_item.get(method)?;
        // An operation's parameter overrides the path item's parameter with the same `in` and `name`.
        let parameters: BTreeMap<_, _> = [path_item, operation]
            .into_iter()
            .flat_map(|node| {
                get_array_items(&node["parameters"])
                    .iter()
                    .take(MAX_ITEM_COUNT)
            })
            .map(|node| self.resolve_reference(node))
            .map(|node| ((get_string(&node["in"]), get_string(&node["name"])), node))
            .collect();
        let list_samples = |location: &str, is_required_only: bool| -> Vec<(String, String)> {
            parameters
                .iter()
                .filter(|((parameter_location, _), node)| {
                    *parameter_location == location
                        && (!is_required_only || node["required"] == true)
                })
                .map(|((_, name), node)| (name.to_string(), self.build_sample(node)))
                .collect()
        };
        let path_samples = list_samples("path", false);
        let query = list_samples("query", false);
        let base_path = self.find_base_path([operation, path_item, self.document]);
        let build_sample_url = |suffix: &str| {
            let filled_path = fill_template(path, |name| {
                let sample = path_samples
                    .iter()
                    .find(|(key, _)| key == name)
                    .map_or("1", |(_, sample)| sample);
                byte_serialize(format!("{sample}{suffix}").as_bytes())
                    .collect::<String>()
                    .replace('+', "%20")
            });
            let mut url = build_url(self.document_url, &base_path, &filled_path);
            for (name, value) in list_samples("query", true)
                .iter()
                .filter(|(name, _)| !is_credential_name(name))
            {
                url.query_pairs_mut().append_pair(name, value);
            }
            url
        };

        let requirements = get_array_items(
            operation
                .get("security")
                .unwrap_or(&self.document["security"]),
        );
        let requirements = &requirements[..requirements.len().min(MAX_ITEM_COUNT)];
        let mut schemes: BTreeSet<_> = requirements
            .iter()
            .flat_map(get_members)
            .take(MAX_ITEM_COUNT)
            .map(|(name, _)| self.parse_scheme(truncate_text(name)))
            .collect();
        let api_key_names = schemes.iter().filter_map(|scheme| match scheme {
            Scheme::Query(name) => Some(name),
            _ => None,
        });
        let credential_names = path_samples
            .iter()
            .chain(&query)
            .map(|(name, _)| name)
            .filter(|name| is_credential_name(name));
        let credentials_in_url = api_key_names.chain(credential_names).cloned().collect();
        // One empty requirement makes the others optional.
        if requirements
            .iter()
            .any(|requirement| get_members(requirement).next().is_none())
        {
            schemes.clear();
        }
        // Credential headers are omitted: an example value may be valid, and the request must be anonymous.
        let is_sendable =
            |(name, _): &(String, String)| !is_credential_name(name) && is_allowed_header(name);
        Some(Operation {
            name: format!("{} {path}", method.to_uppercase()),
            is_read: method == "get",
            url: build_sample_url(""),
            headers: list_samples("header", true)
                .into_iter()
                .filter(is_sendable)
                .collect(),
            sql_probe_url: path.contains('{').then(|| build_sample_url(SQL_QUOTES)),
            query: query
                .into_iter()
                .filter(|(name, _)| !is_credential_name(name))
                .collect(),
            schemes,
            credentials_in_url,
        })
    }

    /// The path of a server in the first non-empty `servers` of `scopes`. Prefers a server on the document's origin,
    /// and falls back to the first, because documents often list only the production host.
    fn find_base_path(self, scopes: [&'a Value; 3]) -> String {
        let servers = scopes
            .iter()
            .map(|scope| get_array_items(&scope["servers"]))
            .find(|servers| !servers.is_empty());
        let urls = servers
            .unwrap_or_default()
            .iter()
            .take(MAX_ITEM_COUNT)
            .flat_map(|server| {
                self.document_url
                    .join(&fill_template(get_string(&server["url"]), |name| {
                        get_string(&server["variables"][name]["default"]).to_owned()
                    }))
            });
        match urls.min_by_key(|url| url.origin() != self.document_url.origin()) {
            Some(url) => url.path().to_owned(),
            None => get_string(&self.document["basePath"]).to_owned(),
        }
    }

    fn parse_scheme(self, name: &str) -> Scheme {
        let schemes = self.document.pointer("/components/securitySchemes");
        let scheme =
            self.resolve_reference(&schemes.unwrap_or(&self.document["securityDefinitions"])[name]);
        let key = get_string(&scheme["name"]).to_owned();
        match (get_string(&scheme["type"]), get_string(&scheme["in"])) {
            ("oauth2" | "openIdConnect", _) => Scheme::Bearer,
            ("http", _) if get_string(&scheme["scheme"]).eq_ignore_ascii_case("bearer") => {
                Scheme::Bearer
            }
            // OpenAPI 2.0 has no other way to declare a bearer token.
            ("apiKey", "header") if key.eq_ignore_ascii_case("authorization") => Scheme::Bearer,
            ("apiKey", "header") if is_allowed_header(&key) => Scheme::Header(key),
            ("apiKey", "query") => Scheme::Query(key),
            ("apiKey", "cookie") => Scheme::Cookie(key),
            _ => Scheme::Other,
        }
    }

    fn build_sample(self, parameter: &'a Value) -> String {
        let schema = self.resolve_reference(parameter.get("schema").unwrap_or(parameter));
        let named_example = get_members(&parameter["examples"])
            .next()
            .map_or(&Value::Null, |(_, example)| {
                &self.resolve_reference(example)["value"]
            });
        let candidates = [
            &parameter["example"],
            named_example,
            &schema["example"],
            &schema["examples"][0],
            &schema["default"],
            &schema["const"],
            &schema["enum"][0],
            &schema["minimum"],
        ];
        let to_text = |value: &Value| match value {
            Value::String(string) => Some(truncate_text(string).to_owned()),
            Value::Number(number) => Some(truncate_text(number.as_str()).to_owned()),
            _ => value.as_bool().map(|boolean| boolean.to_string()),
        };
        let fallback = match (get_string(&schema["type"]), get_string(&schema["format"])) {
            ("boolean", _) => "false",
            (_, "uuid") => "00000000-0000-4000-8000-000000000001",
            (_, "date") => "2020-01-01",
            (_, "date-time") => "2020-01-01T00:00:00Z",
            (_, "email") => "scan@countersign.invalid",
            _ => "1",
        };
        candidates
            .into_iter()
            .find_map(to_text)
            .unwrap_or_else(|| fallback.to_owned())
    }

    /// Resolves `$ref` within the document. An external or cyclic reference resolves to `null`.
    fn resolve_reference(self, mut value: &'a Value) -> &'a Value {
        for _ in 0..MAX_REFERENCE_DEPTH {
            let Some(reference) = value.get("$ref") else {
                return value;
            };
            let Some(target) = get_string(reference)
                .strip_prefix('#')
                .and_then(|pointer| self.document.pointer(pointer))
            else {
                break;
            };
            value = target;
        }
        &Value::Null
    }
}

/// Replaces each `{name}` in `template` with `get_value(name)`.
fn fill_template(template: &str, get_value: impl Fn(&str) -> String) -> String {
    let fill_part = |part: &str| {
        part.split_once('}')
            .map_or(part.to_owned(), |(name, rest)| get_value(name) + rest)
    };
    template
        .splitn(MAX_ITEM_COUNT / 2, '{')
        .map(fill_part)
        .collect()
}

/// Whether a document may set header `name`. Excludes headers that affect routing, framing, authorization or the
/// method.
fn is_allowed_header(name: &str) -> bool {
    !contains_any(
        name,
        &[
            "host",
            "authorization",
            "content-length",
            "transfer-encoding",
            "method",
        ],
    )
}

fn get_string(value: &Value) -> &str {
    truncate_text(value.as_str().unwrap_or_default())
}

fn truncate_text(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn parse_document(document: Value) -> Vec<Operation> {
        parse_operations(
            &document,
            &"https://api.test/docs/openapi.json".parse().unwrap(),
            &Collector::default(),
        )
        .unwrap()
    }

    #[test]
    fn an_operation_inherits_from_the_innermost_scope() {
        let operations = parse_document(json!({
            "openapi": "3.1.0",
            "servers": [{"url": "https://elsewhere.test/old"}, {"url": "/{v}/", "variables": {"v": {"default": "v2"}}}],
            "security": [{"key": []}],
            "components": {
                "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
                "parameters": {
                    "id": {"in": "path", "name": "id", "schema": {"enum": ["a b/c"]}},
                    "loop": {"$ref": "#/components/parameters/loop"},
                },
            },
            "paths": {
                "/a/{id}": {
                    "parameters": [{"$ref": "#/components/parameters/id"}, {"$ref": "#/components/parameters/loop"}],
                    "get": {"parameters": [
                        {"in": "query", "name": "n", "required": true, "example": 7},
                        {"in": "query", "name": "optional"},
                        {"in": "header", "name": "Host", "required": true},
                    ]},
                },
                "/open": {"get": {"security": [], "servers": [{"url": "."}]}},
                "/optional": {"get": {"security": [{"key": []}, {}]}},
            },
        }));
        let actual: Vec<_> = operations
            .iter()
            .map(|operation| {
                (
                    operation.url.as_str(),
                    operation.schemes.len(),
                    operation.headers.len(),
                )
            })
            .collect();
        let expected = [
            ("https://api.test/v2/a/a%20b%2Fc?n=7", 1, 0),
            ("https://api.test/docs/open", 0, 0),
            ("https://api.test/v2/optional", 0, 0),
        ];
        assert_eq!(actual, expected);
    }

    proptest! {
        #![proptest_config(crate::test_support::build_proptest_config())]

        #[test]
        fn every_operation_url_is_on_the_document_origin(
            inputs in [r"(https://|//|\.\.|evil\.test|\{a\}|[/\\@:?#{}é]){0,6}"; 3],
        ) {
            let [server, path, example] = inputs;
            let get = json!({"get": {"parameters": [{"in": "path", "name": "a", "example": example}]}});
            let paths = json!({format!("/{path}"): get});
            let operations = parse_document(json!({"openapi": "3.0.0", "servers": [{"url": server}], "paths": paths}));
            prop_assert_eq!(operations[0].url.origin().ascii_serialization(), "https://api.test");
        }
    }
}
