//! The two implementations of `model::objects::ObjectStore`.

mod directory;
mod disposition;
mod s3;
mod s3_signing;

use std::{env, sync::Arc};

use aws_types::SdkConfig;
pub use directory::{DirectoryStore, Transfer};
pub use disposition::format_attachment_header;
use model::objects::ObjectStore;
pub use s3::S3Store;

/// The bucket `FILES_BUCKET` or, for `cargo lambda watch`, the directory `FILES_DIRECTORY` that `countersign store` serves.
pub fn load_from_env(config: &SdkConfig) -> Result<Arc<dyn ObjectStore>, String> {
    match (env::var("FILES_DIRECTORY"), env::var("FILES_BUCKET")) {
        (Ok(directory), _) => Ok(Arc::new(DirectoryStore::new(
            directory.into(),
            env::var("FILES_ORIGIN").ok(),
        ))),
        (_, Ok(bucket)) => Ok(Arc::new(
            S3Store::new(config, &bucket).map_err(|error| error.to_string())?,
        )),
        _ => Err("the environment variable FILES_BUCKET is not set".to_owned()),
    }
}
