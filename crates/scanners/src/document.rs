//! Parses untrusted JSON or YAML in bounded memory.
//!
//! YAML is built from parser events, in order to count alias expansions and to convert CloudFormation tags (`!Ref`) to
//! their JSON form. YAML numbers remain strings.

use std::collections::HashMap;

pub use model::text::get_array_items;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use serde_json::{Map, Value};

const MAX_VALUE_COUNT: usize = 200_000;
const MAX_DEPTH: usize = 64;
/// Each multiple of this length in a string counts as one more value.
const BYTES_PER_VALUE: usize = 128;
const TOO_LARGE_MESSAGE: &str = "it has too many values, or nests them too deeply";

pub fn parse(body: &[u8]) -> Result<Value, String> {
    let text = str::from_utf8(body)
        .map_err(|_| "it is not UTF-8 text")?
        .trim_start_matches('\u{feff}');
    // Both parsers allocate for each of these delimiters before `count_values` can enforce the limit.
    let count_delimiters = |delimiters: &[u8]| {
        text.bytes()
            .filter(|byte| delimiters.contains(byte))
            .count()
    };
    if count_delimiters(b",:[{") > MAX_VALUE_COUNT {
        return Err(TOO_LARGE_MESSAGE.to_owned());
    }
    serde_json::from_str(text).or_else(|_| {
        if count_delimiters(b",:[{?&*!#\"'") > MAX_VALUE_COUNT {
            return Err(TOO_LARGE_MESSAGE.to_owned());
        }
        let mut parser = YamlParser {
            events: Parser::new_from_str(text),
            anchors: HashMap::new(),
            value_count: 0,
        };
        Ok(parser.parse_value(0)?.unwrap_or_default())
    })
}

pub fn format_scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The members of `value`, or none if it is not an object.
pub fn get_members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

struct YamlParser<'a> {
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Value>,
    value_count: usize,
}

impl YamlParser<'_> {
    /// Returns `None` at the end of the enclosing collection.
    fn parse_value(&mut self, depth: usize) -> Result<Option<Value>, String> {
        let Some(event) = self.events.next() else {
            return Ok(None);
        };
        count_values(&mut self.value_count, &Value::Null, depth)?;
        let (value, anchor, tag) = match event
            .map_err(|error| format!("it is neither JSON nor YAML: {error}"))?
            .0
        {
            Event::StreamStart | Event::DocumentStart(_) => return self.parse_value(depth),
            Event::Alias(anchor) => {
                let value = self
                    .anchors
                    .get(&anchor)
                    .ok_or("it has a recursive alias")?;
                count_values(&mut self.value_count, value, depth)?;
                return Ok(Some(value.clone()));
            }
            Event::Scalar(text, style, anchor, tag) => (parse_scalar(&text, style), anchor, tag),
            Event::SequenceStart(anchor, tag) => {
                let items = std::iter::from_fn(|| self.parse_value(depth + 1).transpose());
                (items.collect::<Result<_, _>>()?, anchor, tag)
            }
            Event::MappingStart(anchor, tag) => {
                (self.parse_mapping(depth + 1)?.into(), anchor, tag)
            }
            _ => return Ok(None),
        };
        let value = apply_tag(value, tag.as_deref());
        if tag.is_some() {
            self.value_count += 2;
        }
        if anchor != 0 {
            count_values(&mut self.value_count, &value, depth)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(value))
    }

    fn parse_mapping(&mut self, depth: usize) -> Result<Map<String, Value>, String> {
        let mut mapping = Map::new();
        while let Some(key) = self.parse_value(depth)? {
            let value = self.parse_value(depth)?.unwrap_or_default();
            if key == "<<" {
                for (key, merged) in get_array_items(&value)
                    .iter()
                    .chain([&value])
                    .flat_map(get_members)
                {
                    mapping.entry(key).or_insert_with(|| merged.clone());
                }
            } else {
                mapping.insert(format_scalar(&key).unwrap_or_default(), value);
            }
        }
        Ok(mapping)
    }
}

/// Adds the size of `value` to `value_count`. Fails above `MAX_VALUE_COUNT` or `MAX_DEPTH`.
fn count_values(value_count: &mut usize, value: &Value, depth: usize) -> Result<(), String> {
    *value_count += 1 + value.as_str().map_or(0, str::len) / BYTES_PER_VALUE;
    *value_count += get_members(value)
        .map(|(key, _)| 1 + key.len() / BYTES_PER_VALUE)
        .sum::<usize>();
    if *value_count > MAX_VALUE_COUNT || depth > MAX_DEPTH {
        return Err(TOO_LARGE_MESSAGE.to_owned());
    }
    get_array_items(value)
        .iter()
        .chain(get_members(value).map(|(_, child)| child))
        .try_for_each(|child| count_values(value_count, child, depth + 1))
}

fn parse_scalar(text: &str, style: ScalarStyle) -> Value {
    match (style, text) {
        (ScalarStyle::Plain, "" | "~" | "null" | "Null" | "NULL") => Value::Null,
        (ScalarStyle::Plain, "true" | "True" | "TRUE") => true.into(),
        (ScalarStyle::Plain, "false" | "False" | "FALSE") => false.into(),
        _ => text.into(),
    }
}

fn apply_tag(value: Value, tag: Option<&Tag>) -> Value {
    let Some(Tag { suffix, .. }) = tag.filter(|tag| tag.handle == "!") else {
        return value;
    };
    let function = if suffix == "Ref" {
        suffix.clone()
    } else {
        format!("Fn::{suffix}")
    };
    Map::from_iter([(function, value)]).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn tags_aliases_and_merges_become_plain_json() {
        let yaml =
            "a: &base {x: !Ref P, y: true}\nb:\n  y: 'true'\n  <<: *base\n  z: !If [C, 1, ~]\n";
        let expected = json!({"y": "true", "x": {"Ref": "P"}, "z": {"Fn::If": ["C", "1", null]}});
        assert_eq!(parse(yaml.as_bytes()).unwrap()["b"], expected);
    }

    #[test]
    fn a_document_that_expands_beyond_the_limits_is_rejected() {
        let doubling: String = (1..40)
            .map(|index| format!("a{index}: &a{index} [*a{0}, *a{0}]\n", index - 1))
            .collect();
        let long_text = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(1000));
        for yaml in [
            format!("a0: &a0 x\n{doubling}"),
            long_text,
            "- ".repeat(10_000),
            "[0,".repeat(MAX_VALUE_COUNT),
        ] {
            assert_eq!(parse(yaml.as_bytes()), Err(TOO_LARGE_MESSAGE.to_owned()));
        }
    }

    fn generate_values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            "[ -~é]{0,8}".prop_map(Value::from)
        ];
        leaf.prop_recursive(4, 32, 4, |inner| {
            let objects = prop::collection::btree_map("[a-z]{1,4}", inner.clone(), 0..4)
                .prop_map(Value::from_iter);
            prop_oneof![
                objects,
                prop::collection::vec(inner, 0..4).prop_map(Value::from)
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::test_support::build_proptest_config())]

        #[test]
        fn json_parsed_as_yaml_yields_the_same_value(value in generate_values()) {
            prop_assert_eq!(parse(format!("# YAML\n{value}").as_bytes()), Ok(value));
        }

        #[test]
        fn no_input_causes_a_panic(text in r#"([-?:,\[\]{}#|>'"\n é]|&a |\*a |!Ref |<<: |a){0,40}"#) {
            let _ = parse(text.as_bytes());
        }
    }
}
