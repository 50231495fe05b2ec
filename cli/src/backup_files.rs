//! The evidence files in a backup. Each follows the items, as lines of base64.

use std::collections::{BTreeSet, HashMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use domain::files::StoredFile;
use futures::TryStreamExt;
use model::{
    files::FileHasher,
    objects::{ObjectStore, ObjectWriter},
};
use shared::{
    backup::{Row, find_owner},
    store::Record,
};

use crate::prelude::*;

/// `None` for a stack whose bucket was not named.
pub type Objects<'a> = Option<&'a dyn ObjectStore>;

/// A part of the file with the object key `key`.
#[derive(Serialize, Deserialize)]
pub struct FileChunk {
    key: String,
    base64: String,
}

/// The row of a file that has content.
pub struct FileRow {
    row: Row,
    file: StoredFile,
}

/// By object key.
#[derive(Default)]
pub struct FileRows(HashMap<String, FileRow>);

fn require_objects(objects: Objects<'_>) -> Result<&dyn ObjectStore> {
    objects.context("there are evidence files; pass --bucket with the stack's FilesBucket output")
}

impl FileRows {
    /// Returns whether `row` is that of a file with content.
    pub fn add_row(&mut self, row: &Row) -> Result<bool> {
        let get_string = |name| {
            row.get(name)
                .and_then(|value| value.as_str())
                .unwrap_or_default()
        };
        if get_string("pk").split('#').nth(1) != Some(StoredFile::KIND) {
            return Ok(false);
        }
        let file: StoredFile = serde_json::from_str(get_string("body"))?;
        let Some(key) = file.object.as_ref().map(|object| object.key.clone()) else {
            return Ok(false);
        };
        let row = row.clone();
        self.0.insert(key, FileRow { row, file });
        Ok(true)
    }

    pub fn count_files(&self) -> usize {
        self.0.len()
    }

    /// Each file has at least one chunk.
    pub async fn write_chunks(
        &self,
        objects: Objects<'_>,
        mut write: impl FnMut(FileChunk) -> Result<()>,
    ) -> Result<()> {
        for (key, FileRow { file, .. }) in &self.0 {
            let version = file.object.as_ref().map(|object| object.version.as_str());
            let mut reader = require_objects(objects)?
                .open_object(key, version, 0)
                .await
                .with_context(|| {
                    format!(
                        "cannot read the file {}; if it was just erased, retry",
                        file.id
                    )
                })?;
            let mut write_bytes = |bytes: &[u8]| {
                write(FileChunk {
                    key: key.clone(),
                    base64: BASE64_STANDARD.encode(bytes),
                })
            };
            let mut hasher = FileHasher::default();
            write_bytes(&[])?;
            while let Some(bytes) = reader.chunks.try_next().await? {
                hasher.update(&bytes);
                bytes.chunks(1 << 20).try_for_each(&mut write_bytes)?;
            }
            ensure!(
                Some(hasher.finish()) == file.checksums,
                "the stored file {} does not match its SHA-256",
                file.id
            );
        }
        Ok(())
    }

    pub fn verify_hashes(&self, mut hashers: FileHashers) -> Result<()> {
        for (key, FileRow { file, .. }) in &self.0 {
            ensure!(
                hashers.0.remove(key).map(FileHasher::finish) == file.checksums,
                "the file {} is missing or damaged",
                file.id
            );
        }
        Ok(())
    }

    pub fn check_target(
        &self,
        objects: Objects<'_>,
        organisations: &BTreeSet<String>,
    ) -> Result<()> {
        let has_files = self
            .0
            .values()
            .any(|file| find_owner(&file.row).is_some_and(|org| organisations.contains(&org)));
        if has_files {
            require_objects(objects).map(drop)
        } else {
            Ok(())
        }
    }
}

#[derive(Default)]
pub struct FileHashers(HashMap<String, FileHasher>);

impl FileHashers {
    pub fn add_chunk(&mut self, chunk: FileChunk) -> Result<()> {
        self.0.entry(chunk.key).or_default().update(
            &BASE64_STANDARD
                .decode(chunk.base64)
                .context("a file's data is damaged")?,
        );
        Ok(())
    }
}

/// Stores files, and pins each one's new version in its row.
pub struct FileRestorer<'a> {
    objects: Objects<'a>,
    pub pending: FileRows,
    current: Option<(FileRow, ObjectWriter<'a>)>,
    restored_rows: Vec<Row>,
}

impl<'a> FileRestorer<'a> {
    pub fn new(objects: Objects<'a>) -> Self {
        Self {
            objects,
            pending: FileRows::default(),
            current: None,
            restored_rows: Vec::new(),
        }
    }

    /// Ignores a file whose row is not pending.
    pub async fn add_chunk(&mut self, chunk: FileChunk) -> Result<()> {
        if let Some(file) = self.pending.0.remove(&chunk.key) {
            self.finish_file().await?;
            self.current = Some((
                file,
                ObjectWriter::create(require_objects(self.objects)?, &chunk.key).await?,
            ));
        }
        match &mut self.current {
            Some((_, writer)) if writer.upload.key == chunk.key => Ok(writer
                .write_bytes(&BASE64_STANDARD.decode(chunk.base64)?)
                .await?),
            _ => Ok(()),
        }
    }

    async fn finish_file(&mut self) -> Result<()> {
        if let Some((FileRow { mut row, mut file }, writer)) = self.current.take() {
            file.object = Some(writer.finish().await?);
            row["body"] = serde_json::to_string(&file)?.into();
            self.restored_rows.push(row);
        }
        Ok(())
    }

    pub async fn into_rows(mut self) -> Result<Vec<Row>> {
        self.finish_file().await.map(|()| self.restored_rows)
    }
}
