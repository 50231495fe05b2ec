//! A submitted form, and its conversion to an operation's arguments.
//!
//! A field's name gives its type: `a` is a string, `a[]` an item of a list, `a[lines]` a list with one
//! item per line, `a[lines].b` the same with each item `{b: line}`, `a[pairs]` an object with one
//! `name: value` per line, `a[identities]` a list of workload rules, and `a.b` a field of the object `a`.

use std::collections::HashMap;

use model::text::sha256_hex;
use serde_json::{Value, json};
use url::form_urlencoded;

use crate::origin::sanitize_return_path;

/// The prefix of the hidden field that holds the hash of a stored value as the page rendered it.
pub const VERSION_PREFIX: &str = "version.";

/// The fields that hold a credential. No page repeats their values.
pub const SECRET_FIELDS: [&str; 2] = ["headers[pairs]", "oauth.client_secret"];

#[derive(Clone, Default)]
pub struct FormData(pub Vec<(String, String)>);

impl FormData {
    /// Parses a URL-encoded `body`, and converts the browser's CRLF to LF.
    pub fn parse(body: &[u8]) -> Self {
        let fields = form_urlencoded::parse(body)
            .map(|(name, value)| (name.into(), value.replace("\r\n", "\n")));
        Self(fields.collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.get_all(name).next()
    }

    pub fn get_all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.iter()
            .filter_map(move |(field_name, value)| (field_name == name).then_some(value))
    }

    pub fn get_return_path(&self) -> &str {
        sanitize_return_path(self.get("back"))
    }

    /// The fields that are arguments of the operation, without the console's own.
    pub fn iter_arguments(&self) -> impl Iterator<Item = (&str, &str)> {
        self.iter().filter(|(name, _)| {
            !["csrf", "back", "form", "nonce"].contains(name) && !name.starts_with(VERSION_PREFIX)
        })
    }

    pub fn get_version(&self, argument: &str) -> Option<&str> {
        self.get(&format!("{VERSION_PREFIX}{argument}"))
    }

    pub fn hash_argument(&self, argument: &str) -> String {
        hash_argument(argument, self.iter_arguments())
    }

    /// Whether `argument` was submitted and, if it has a version, differs from that version.
    pub fn is_edited(&self, argument: &str) -> bool {
        self.iter_arguments()
            .any(|(name, _)| get_argument_name(name) == argument)
            && self
                .get_version(argument)
                .is_none_or(|version| version != self.hash_argument(argument))
    }

    /// The operation's arguments, without the stored values that the user did not edit.
    pub fn build_arguments(&self) -> Value {
        let mut arguments = json!({});
        let mut is_edited = HashMap::new();
        for (name, value) in self.iter_arguments() {
            let argument = get_argument_name(name);
            let entry = is_edited.entry(argument);
            if !*entry.or_insert_with(|| self.is_edited(argument)) {
                continue;
            }
            match (name.split_once('['), name.split_once('.')) {
                (Some((list, "identities]")), _) => {
                    let lines = value.lines().filter(|line| !line.trim().is_empty());
                    arguments[list] = json!(Vec::from_iter(
                        lines.map(domain::agents::TrustedIdentity::from)
                    ));
                }
                (Some((_, "pairs]")), _) if value.trim().is_empty() => {}
                (Some((object, "pairs]")), _) => {
                    let pairs = value
                        .lines()
                        .filter(|line| !line.trim().is_empty())
                        .map(|line| line.split_once(':').unwrap_or(("", line)));
                    arguments[object] = pairs
                        .map(|(name, value)| (name.trim(), value.trim()))
                        .collect();
                }
                (None, Some(("oauth", _))) if value.is_empty() => {}
                (Some((list, _)), item_field) => {
                    let lines = value.lines().map(str::trim).filter(|line| !line.is_empty());
                    let mut items = arguments[list].as_array().cloned().unwrap_or_default();
                    items.extend(lines.map(|line| {
                        item_field.map_or_else(|| json!(line), |(_, field)| json!({ field: line }))
                    }));
                    arguments[list] = items.into();
                }
                (None, Some((object, field)))
                    if arguments[object].is_null() || arguments[object].is_object() =>
                {
                    arguments[object][field] = json!(value)
                }
                // An empty new note or reason is omitted. Any other empty string clears its field.
                _ if value.is_empty()
                    && ["note", "reason"].contains(&name)
                    && self.get_version(name).is_none() => {}
                _ => arguments[name] = json!(value),
            }
        }
        arguments
    }
}

/// The argument that the field `name` belongs to. Several fields can make up one list.
pub fn get_argument_name(name: &str) -> &str {
    name.split('[').next().unwrap_or_default()
}

/// Hashes the `fields` of `argument` as a browser would submit them, ignoring the order of a list.
pub fn hash_argument<'a>(
    argument: &str,
    fields: impl Iterator<Item = (&'a str, &'a str)>,
) -> String {
    let mut items = Vec::new();
    for (name, value) in fields.filter(|(name, _)| get_argument_name(name) == argument) {
        let value = value
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace('\0', "\u{fffd}");
        if name == argument {
            items.push(value);
        } else {
            items.extend(value.lines().map(|line| line.trim().to_owned()));
        }
    }
    items.retain(|item| !item.is_empty());
    items.sort();
    sha256_hex(Value::from(items).to_string())[..32].to_owned()
}
