//! Builds and locates the release binaries.

use std::{collections::BTreeSet, env, path::PathBuf, process::Command, sync::Mutex};

use harness::{paths::get_repository_root, process::build_command};

/// The `countersign` binary, built with the same libraries as the benchmark.
pub const CLI_BINARY: &str = "countersign-under-test";

/// Resolves `name` in the directory of the workspace's release binaries.
pub fn get_binary_path(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(name)
}

/// Returns a command that runs the function `name`. Compiles it on first use, as `sam build` does.
pub fn build_function_command(name: &str) -> Command {
    static COMPILED_FUNCTIONS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if COMPILED_FUNCTIONS.lock().unwrap().insert(name.to_owned()) {
        let (directory, target_options): (_, &[_]) = match name {
            "floor" => (
                "mcp-message",
                &["--package", "countersign-mcp-message", "--example"],
            ),
            _ => (name, &["--bin"]),
        };
        run_cargo(
            &format!("functions/{directory}"),
            &[
                &["lambda", "build", "--release", "--quiet"],
                target_options,
                &[name],
            ]
            .concat(),
        );
    }
    build_command(get_binary_path("../lambda").join(name).join("bootstrap"))
}

/// `directory` is relative to the repository root.
pub fn run_cargo(directory: &str, arguments: &[&str]) {
    let status = Command::new("cargo")
        .args(arguments)
        .current_dir(get_repository_root().join(directory))
        .status()
        .unwrap();
    assert!(status.success(), "cargo {arguments:?} failed: {status}");
}
