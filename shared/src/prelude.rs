//! The imports that most modules need. It names no layer, so every layer can use it.

pub use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

pub use itertools::Itertools;
pub use model::{
    classification::Classification,
    text::sha256_hex,
    time::{SignedDuration, Time},
};
pub use schemars::JsonSchema;
pub use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use serde_json::{Map, Value, json};
pub use uuid::Uuid;

pub use crate::{
    bail, bail_invalid,
    error::{Error, Result},
    sync::lock,
};
