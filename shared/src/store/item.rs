//! Keys and attributes.

use aws_sdk_dynamodb::types::AttributeValue;

use crate::prelude::*;

/// The version of the stored format, in the `v` of every item that is written. Earlier ones are read too.
pub const FORMAT_VERSION: i64 = 2;

/// Starts the name of a tenant's partition whose items expire soon, and are left out of backups.
pub const TEMPORARY_PARTITION_PREFIX: &str = "temporary#";

pub type Item = HashMap<String, AttributeValue>;

/// An organisation, as the prefix of every partition key that it owns. Only a `Caller` provides one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tenant(pub(crate) Arc<str>);

impl Tenant {
    /// The organisation's name is any text, so it is escaped to keep it from forming another's key.
    pub fn format_partition(&self, name: &str) -> String {
        format!("{}#{name}", self.0.replace('%', "%25").replace('#', "%23"))
    }

    pub fn build_key(&self, partition: &str, sort: impl Into<String>) -> Key {
        Key {
            partition: self.format_partition(partition),
            sort: sort.into(),
        }
    }
}

/// A key without its tenant prefix.
#[derive(Clone, Debug, PartialEq)]
pub enum RelativeKey {
    Tenant {
        partition: String,
        sort: String,
    },
    /// For an item that must be found before its organisation is known.
    Global(Key),
}

impl RelativeKey {
    pub fn new(partition: impl Into<String>, sort: impl Into<String>) -> Self {
        Self::Tenant {
            partition: partition.into(),
            sort: sort.into(),
        }
    }

    pub fn resolve(&self, tenant: &Tenant) -> Key {
        match self {
            Self::Tenant { partition, sort } => tenant.build_key(partition, sort),
            Self::Global(key) => key.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub partition: String,
    pub sort: String,
}

impl Key {
    pub fn global(partition: &str, sort: &str) -> Self {
        Self {
            partition: format!("#{partition}"),
            sort: sort.to_owned(),
        }
    }

    pub fn from_item(item: &Item) -> Result<Self> {
        Ok(Self {
            partition: item.get_string("pk")?.to_owned(),
            sort: item.get_sort_key()?.to_owned(),
        })
    }

    pub fn to_attributes(&self) -> Item {
        Item::from([
            ("pk".to_owned(), string_value(&self.partition)),
            ("sk".to_owned(), string_value(&self.sort)),
        ])
    }

    pub fn build_item<'a>(
        &self,
        attributes: impl IntoIterator<Item = (&'a str, AttributeValue)>,
    ) -> Item {
        let mut item = self.to_attributes();
        item.insert("v".to_owned(), number_value(FORMAT_VERSION));
        item.extend(
            attributes
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value)),
        );
        item
    }
}

pub fn string_value(text: impl Into<String>) -> AttributeValue {
    AttributeValue::S(text.into())
}

pub fn number_value(number: i64) -> AttributeValue {
    AttributeValue::N(number.to_string())
}

pub trait ItemExt {
    fn get_string(&self, name: &str) -> Result<&str>;
    fn get_integer(&self, name: &str) -> Option<i64>;

    fn get_sort_key(&self) -> Result<&str> {
        self.get_string("sk")
    }

    /// Parses the `body` attribute, which is JSON in one string.
    fn parse_body<T: DeserializeOwned>(&self) -> Result<T>;
}

impl ItemExt for Item {
    fn get_string(&self, name: &str) -> Result<&str> {
        self.get(name)
            .and_then(|value| value.as_s().ok())
            .map(String::as_str)
            .ok_or_else(|| Error::internal(format!("a stored item has no `{name}`")))
    }

    fn get_integer(&self, name: &str) -> Option<i64> {
        self.get(name)?.as_n().ok()?.parse().ok()
    }

    fn parse_body<T: DeserializeOwned>(&self) -> Result<T> {
        match self.get_integer("v") {
            Some(1..=FORMAT_VERSION) => Ok(serde_json::from_str(self.get_string("body")?)?),
            // During a deployment, a newer instance may be able to read it.
            other => Err(Error::unavailable(format!(
                "a stored item has format {other:?}; this version reads up to {FORMAT_VERSION}"
            ))),
        }
    }
}
