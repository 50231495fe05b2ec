//! Rejects JSON in which an object repeats a key, because parsers disagree on which value counts.

use std::{collections::HashSet, fmt};

use model::text::quote_truncated;
use serde::{
    de,
    de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor},
};

use crate::prelude::*;

pub fn reject_duplicate_keys(json: &[u8]) -> Result<()> {
    match serde_json::from_slice::<UniqueKeys>(
        json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json),
    ) {
        Ok(UniqueKeys) => Ok(()),
        Err(error) => Err(Error::Validation(error.to_string())),
    }
}

struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept_scalars {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(Self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    accept_scalars!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(Self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some((key, Self)) = fields.next_entry::<String, Self>()? {
            if let Some(key) = keys.replace(key) {
                return Err(de::Error::custom(format!(
                    "an object has the duplicate key {}",
                    quote_truncated(&key)
                )));
            }
        }
        Ok(Self)
    }
}
