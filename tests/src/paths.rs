//! Paths in and beside the repository.

use std::path::{Path, PathBuf};

pub fn get_repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap()
        .to_owned()
}

/// Resolves `path` in `../shared`. A test that calls this is ignored and named `reference_data_*`.
pub fn get_reference_path(path: &str) -> PathBuf {
    let path = get_repository_root().join("../shared").join(path);
    assert!(path.exists(), "{} does not exist", path.display());
    path
}
