//! Deflate and base64, for long data in a text field.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{
    Compression,
    bufread::{DeflateDecoder, DeflateEncoder},
};

use crate::prelude::*;

pub fn compress_bytes(bytes: impl AsRef<[u8]>) -> Result<String> {
    let mut compressed = Vec::new();
    DeflateEncoder::new(bytes.as_ref(), Compression::new(2))
        .read_to_end(&mut compressed)
        .map_err(Error::internal)?;
    Ok(BASE64_STANDARD.encode(compressed))
}

/// Returns at most the first `max_bytes`.
pub fn decompress_bytes(encoded: &str, max_bytes: usize) -> Result<Vec<u8>> {
    let compressed = BASE64_STANDARD.decode(encoded).map_err(Error::internal)?;
    let mut bytes = Vec::new();
    DeflateDecoder::new(compressed.as_slice())
        .take(max_bytes as u64)
        .read_to_end(&mut bytes)
        .map_err(Error::internal)?;
    Ok(bytes)
}

pub fn decompress_text(encoded: &str) -> Result<String> {
    String::from_utf8(decompress_bytes(encoded, usize::MAX)?).map_err(Error::internal)
}
