//! The zip file. Its entries are uncompressed and have known checksums, so its layout is fixed before it is written,
//! and writing can resume at any offset. The `zip` crate cannot do that.

use std::sync::Arc;

use itertools::Itertools;
use model::{
    files::{Checksums, compute_checksums},
    objects::{ObjectStore, ObjectVersion, ObjectWriter},
    time::Time,
};
use serde::{Deserialize, Serialize};
use shared::Result;
use uuid::Uuid;

const ZIP64_VERSION: u16 = 45;
const UTF8_NAME_FLAG: u16 = 1 << 11;

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub path: String,
    pub object: ObjectVersion,
    pub checksums: Checksums,
    pub file_id: Option<Uuid>,
}

/// The objects of one attempt at a package.
pub struct Workspace {
    pub objects: Arc<dyn ObjectStore>,
    pub prefix: String,
}

impl Workspace {
    pub async fn put_object(&self, name: &str, bytes: &[u8]) -> Result<ObjectVersion> {
        let mut writer =
            ObjectWriter::create(&*self.objects, &format!("{}/{name}", self.prefix)).await?;
        writer.write_bytes(bytes).await?;
        Ok(writer.finish().await?)
    }

    /// Stores `bytes` until the archive is complete.
    pub async fn put_document(&self, path: &str, bytes: &[u8]) -> Result<Entry> {
        let object = self
            .put_object(&format!("work/{}", Uuid::new_v4()), bytes)
            .await?;
        Ok(Entry {
            path: path.to_owned(),
            object,
            checksums: compute_checksums(bytes)?,
            file_id: None,
        })
    }
}

pub enum Segment<'a> {
    Bytes(Vec<u8>),
    File(&'a Entry),
}

impl Segment<'_> {
    pub fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(entry) => entry.checksums.size,
        }
    }
}

/// Concatenates little-endian integers.
macro_rules! pack {
    ($($value:expr),+) => { [$(&$value.to_le_bytes()[..]),+].concat() };
}

/// The MS-DOS form of the day of `time`.
fn encode_date(time: Time) -> u16 {
    let date = time.format_date();
    let (year, month, day) = date
        .split('-')
        .filter_map(|part| part.parse::<u16>().ok())
        .collect_tuple()
        .unwrap_or((1980, 1, 1));
    year.clamp(1980, 2107).saturating_sub(1980) << 9 | month << 5 | day
}

/// The records follow sections 4.3.7 to 4.3.16 of PKWARE's APPNOTE. Each entry must be under 4 GB.
pub fn list_segments(entries: &[Entry], modified_at: Time) -> Vec<Segment<'_>> {
    let mut segments = Vec::new();
    let mut directory = Vec::new();
    let mut offset = 0_u64;
    for entry in entries {
        let name = entry.path.as_bytes();
        let size = entry.checksums.size as u32;
        let common = pack!(
            ZIP64_VERSION,
            UTF8_NAME_FLAG,
            0_u16,
            0_u16,
            encode_date(modified_at),
            entry.checksums.crc32,
            size,
            size,
            name.len() as u16
        );
        let header = [b"PK\x03\x04", &common[..], &pack!(0_u16), name].concat();
        // Made on Unix, as a regular file. The offset is in the ZIP64 extra field.
        let attributes = pack!(12_u16, 0_u16, 0_u16, 0_u16, 0o100_644_u32 << 16, u32::MAX);
        directory.extend(
            [
                b"PK\x01\x02",
                &pack!(3 << 8 | ZIP64_VERSION)[..],
                &common,
                &attributes,
                name,
                &pack!(1_u16, 8_u16, offset),
            ]
            .concat(),
        );
        offset += header.len() as u64 + entry.checksums.size;
        segments.extend([Segment::Bytes(header), Segment::File(entry)]);
    }
    let (count, size) = (entries.len() as u64, directory.len() as u64);
    directory.extend(
        [
            b"PK\x06\x06",
            &pack!(
                44_u64,
                ZIP64_VERSION,
                ZIP64_VERSION,
                0_u32,
                0_u32,
                count,
                count,
                size,
                offset
            )[..],
        ]
        .concat(),
    );
    directory.extend([b"PK\x06\x07", &pack!(0_u32, offset + size, 1_u32)[..]].concat());
    directory.extend(
        [
            b"PK\x05\x06",
            &pack!(0_u16, 0_u16, u16::MAX, u16::MAX, u32::MAX, u32::MAX, 0_u16)[..],
        ]
        .concat(),
    );
    segments.push(Segment::Bytes(directory));
    segments
}
