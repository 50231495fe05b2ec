//! The imports that most of the command line needs.

pub use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use anyhow::{Context, Result, anyhow, bail, ensure};
pub use aws_types::SdkConfig;
pub use itertools::Itertools;
pub use model::{classification::Classification, time::Time};
pub use secrets::{Source, generate_secret};
pub use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use serde_json::{Value, json};
pub use shared::{
    clock::Clock,
    engine::{App, NoInput, Operation},
    paging::Paging,
};
pub use uuid::Uuid;
