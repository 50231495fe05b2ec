//! Streams the entries of a JSON file, so that only one is in memory at a time.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, de::IoRead};

use crate::{
    ParseError,
    error::Result,
    source::{Source, TextReader},
};

/// One segment of the path from a document's root to its entries.
#[derive(Clone, Copy)]
pub enum PathSegment {
    Field(&'static str),
    OptionalField(&'static str),
    Items,
}

/// Receives the array index at each [`PathSegment::Items`], and the entry.
type EntryHandler<'a> = dyn FnMut(&[usize], Entry) -> Result<(), String> + 'a;

/// Calls `handle_entry` on each object at `path`, in each of the concatenated documents in `source`.
pub fn for_each_entry(
    source: &mut Source,
    path: &[PathSegment],
    handle_entry: &mut EntryHandler,
) -> Result<()> {
    let mut deserializer = serde_json::Deserializer::from_reader(source.open_text()?);
    loop {
        PathVisitor {
            path,
            indexes: &mut Vec::new(),
            handle_entry,
        }
        .deserialize(&mut deserializer)?;
        match deserializer.end() {
            Err(error) if error.is_syntax() => {}
            result => return Ok(result?),
        }
    }
}

/// Deserializes the next document. The error for an invalid value includes its path.
pub fn deserialize_document<T: DeserializeOwned>(
    deserializer: &mut serde_json::Deserializer<IoRead<TextReader<'_>>>,
) -> Result<T> {
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        let path = error.inner().is_data().then(|| error.path().to_string());
        match (path, error.into_inner().into()) {
            (
                Some(path),
                ParseError::Json {
                    line,
                    column,
                    cause,
                },
            ) if path != "." => ParseError::Json {
                line,
                column,
                cause: format!("{path}: {cause}"),
            },
            (_, error) => error,
        }
    })
}

/// A JSON object of a report, with every `null` removed.
pub struct Entry(Value);

impl Entry {
    pub fn has_any_field(&self, fields: &[&str]) -> bool {
        fields.iter().any(|field| self.0.get(field).is_some())
    }

    /// A hash of all fields. It may differ between builds, so it must not be stored.
    pub fn compute_hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.0.hash(&mut hasher);
        hasher.finish()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        // Path tracking is slow, so it is used only to build the error.
        T::deserialize(&self.0).or_else(|_| {
            serde_path_to_error::deserialize(&self.0).map_err(|error| error.to_string())
        })
    }
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            if fields.values().any(Value::is_null) {
                fields.retain(|_, field| !field.is_null());
            }
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(remove_nulls);
        }
        _ => {}
    }
}

/// For fields that are deserialized outside an `Entry`, where tools write `null` for an absent value.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    field: D,
) -> Result<T, D::Error> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}

/// Accepts a JSON number or a numeric string.
pub fn parse_number(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
        .filter(|number| number.is_finite())
}

/// Deserializes an array index. SARIF writes -1 for none.
pub fn deserialize_index<'de, D: Deserializer<'de>>(field: D) -> Result<Option<usize>, D::Error> {
    let value = Value::deserialize(field)?;
    match parse_number(&value) {
        Some(index) if index.fract() == 0.0 => Ok((index >= 0.0).then_some(index as usize)),
        _ if value.is_null() => Ok(None),
        _ => Err(de::Error::custom("an index must be an integer")),
    }
}

/// Empty if `value` is not a string.
pub fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of an array, or else `value` as the only item.
pub fn get_items(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// A string, or the strings of an array.
pub fn get_strings(value: &Value) -> impl Iterator<Item = &str> {
    get_items(value).iter().filter_map(Value::as_str)
}

struct PathVisitor<'a, 'take> {
    path: &'a [PathSegment],
    indexes: &'a mut Vec<usize>,
    handle_entry: &'a mut EntryHandler<'take>,
}

impl<'take> PathVisitor<'_, 'take> {
    fn descend(&mut self) -> PathVisitor<'_, 'take> {
        PathVisitor {
            path: self.path.get(1..).unwrap_or_default(),
            indexes: self.indexes,
            handle_entry: self.handle_entry,
        }
    }
}

impl<'de> DeserializeSeed<'de> for PathVisitor<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for PathVisitor<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if matches!(self.path, [PathSegment::Items, ..]) {
            "an array"
        } else {
            "an object"
        })
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        match self.path {
            [PathSegment::Items, ..] => Ok(()),
            _ => Err(E::invalid_type(de::Unexpected::Unit, &self)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let [PathSegment::Items, ..] = self.path else {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        };
        for index in 0.. {
            self.indexes.push(index);
            let item = items.next_element_seed(self.descend())?;
            self.indexes.pop();
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<(), A::Error> {
        let (name, mut is_missing) = match self.path.first() {
            Some(PathSegment::Field(name)) => (name, true),
            Some(PathSegment::OptionalField(name)) => (name, false),
            Some(PathSegment::Items) => {
                return Err(de::Error::invalid_type(de::Unexpected::Map, &self));
            }
            None => {
                let mut entry = Value::deserialize(de::value::MapAccessDeserializer::new(fields))?;
                remove_nulls(&mut entry);
                return (self.handle_entry)(self.indexes, Entry(entry)).map_err(de::Error::custom);
            }
        };
        while let Some(key) = fields.next_key::<String>()? {
            if key.eq_ignore_ascii_case(name) {
                is_missing = false;
                fields.next_value_seed(self.descend())?;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        if is_missing {
            Err(de::Error::missing_field(name))
        } else {
            Ok(())
        }
    }
}
