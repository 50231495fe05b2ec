//! The benchmark's output: standard output and `target/benchmark.md`.

use std::{
    fs::{self, File},
    io::Write,
    sync::LazyLock,
};

use harness::paths::get_repository_root;

/// The first line of a run truncates the file.
static REPORT_FILE: LazyLock<File> = LazyLock::new(|| {
    let directory = get_repository_root().join("target");
    fs::create_dir_all(&directory).unwrap();
    File::create(directory.join("benchmark.md")).unwrap()
});

pub fn write_line(line: &str) {
    println!("{line}");
    writeln!(&*REPORT_FILE, "{line}").unwrap();
}

/// Like `println!`, but also writes the line to `target/benchmark.md`.
macro_rules! report {
    () => {
        $crate::report::write_line("")
    };
    ($($argument:tt)+) => {
        $crate::report::write_line(&format!($($argument)+))
    };
}

pub(crate) use report;
