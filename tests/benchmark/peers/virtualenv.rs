//! Installs a peer from PyPI into its own virtual environment.

use std::{path::PathBuf, process::Command};

use harness::process::expect_stdout;

use crate::{binaries::get_binary_path, report::report};

/// Installs `packages` on first use, beside the release binaries. Reports their versions, and returns
/// the environment's `bin` directory.
pub fn install_packages(name: &str, packages: &[&str]) -> PathBuf {
    let directory = get_binary_path("peers").join(name);
    if !directory.join("installed").exists() {
        assert!(
            Command::new("python3")
                .args(["-m", "venv"])
                .arg(&directory)
                .status()
                .unwrap()
                .success()
        );
        assert!(
            Command::new(directory.join("bin/pip"))
                .args(["install", "--quiet"])
                .args(packages)
                .status()
                .unwrap()
                .success()
        );
        std::fs::write(directory.join("installed"), "").unwrap();
    }
    let versions = expect_stdout(
        Command::new(directory.join("bin/pip"))
            .arg("freeze")
            .output()
            .unwrap(),
    );
    let requested_versions = versions.lines().filter(|line| {
        packages
            .iter()
            .any(|package| line.starts_with(&format!("{package}==")))
    });
    report!(
        "Compared with {}.\n",
        requested_versions.collect::<Vec<_>>().join(", ")
    );
    directory.join("bin")
}
