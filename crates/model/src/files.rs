//! The checksums of a file, and the safe form of its name.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const MAX_NAME_BYTES: usize = 120;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checksums {
    pub size: u64,
    pub sha256: String,
    /// For the file's entry in a zip archive.
    pub crc32: u32,
}

#[derive(Default)]
pub struct FileHasher {
    size: u64,
    sha256: Sha256,
    crc32: crc32fast::Hasher,
}

impl FileHasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.sha256.update(bytes);
        self.crc32.update(bytes);
    }

    pub fn finish(self) -> Checksums {
        Checksums {
            size: self.size,
            sha256: hex::encode(self.sha256.finalize()),
            crc32: self.crc32.finalize(),
        }
    }
}

/// Reads `reader` to its end.
pub fn compute_checksums(mut reader: impl std::io::Read) -> std::io::Result<Checksums> {
    let mut hasher = FileHasher::default();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(hasher.finish()),
            count => hasher.update(&buffer[..count]),
        }
    }
}

/// Converts `name` to one visible path segment that is valid on Windows, macOS and Linux.
pub fn sanitize_file_name(name: &str) -> String {
    let is_allowed =
        |character: char| character.is_alphanumeric() || " ._-()[]+,&@".contains(character);
    let name: String = crate::text::normalize_unicode(name)
        .chars()
        .map(|character| {
            if is_allowed(character) {
                character
            } else {
                '_'
            }
        })
        .collect();
    let name = name
        .trim_start_matches(['.', ' ', '-'])
        .trim_end_matches(['.', ' ']);
    let (stem, extension) = name.split_at(
        name.rfind('.')
            .filter(|index| name.len() - index <= 10)
            .unwrap_or(name.len()),
    );
    let stem = &stem[..stem.floor_char_boundary(MAX_NAME_BYTES - extension.len())];
    let device = stem
        .split('.')
        .next()
        .unwrap_or_default()
        .trim_end()
        .to_lowercase();
    let is_reserved = matches!(
        device.trim_end_matches(char::is_numeric),
        "con" | "prn" | "aux" | "nul" | "com" | "lpt"
    );
    format!(
        "{}{stem}{extension}",
        if is_reserved || stem.is_empty() {
            "_"
        } else {
            ""
        }
    )
}

/// Sanitizes each of `names`, and numbers those that would be one file on a case-insensitive disk.
pub fn assign_file_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut used = std::collections::HashSet::new();
    let assign_name = |name| {
        let name = sanitize_file_name(name);
        std::iter::once(name.clone())
            .chain((2..).map(|number| format!("{number}-{name}")))
            .find(|candidate| used.insert(candidate.to_lowercase()))
            .unwrap_or_default()
    };
    names.into_iter().map(assign_name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_path_segment() {
        for (name, expected) in [
            ("Zugriffsprüfung Q1.pdf", "Zugriffsprüfung Q1.pdf"),
            ("../../etc/passwd", "_.._etc_passwd"),
            ("C:\\a\r\n\"b\".txt", "C__a___b_.txt"),
            ("..", "_"),
            ("-rf", "rf"),
            ("COM1.txt", "_COM1.txt"),
            ("a\u{202e}fdp.exe", "a_fdp.exe"),
        ] {
            assert_eq!(sanitize_file_name(name), expected);
        }
        assert_eq!(
            sanitize_file_name(&format!("{}.pdf", "é".repeat(200))),
            format!("{}.pdf", "é".repeat(58))
        );
        assert_eq!(
            assign_file_names(["a.pdf", "A.pdf", "2-a.pdf"]),
            ["a.pdf", "2-A.pdf", "2-2-a.pdf"]
        );
    }
}
