//! Reads text files in UTF-8 or UTF-16, which PowerShell uses for redirected output.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

use super::prelude::*;

pub fn open_text_file(path: &Path) -> Result<impl BufRead + use<>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let decoder = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(file);
    Ok(BufReader::with_capacity(1 << 16, decoder))
}

pub fn read_optional_file(path: Option<PathBuf>) -> Result<Option<String>> {
    path.as_deref().map(read_text_file).transpose()
}

pub fn read_text_file(path: &Path) -> Result<String> {
    io::read_to_string(open_text_file(path)?)
        .with_context(|| format!("{} is not text", path.display()))
}
