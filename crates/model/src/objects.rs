//! The interface to the store of files: S3, or a directory. Every write makes a new version of its key.

use std::{collections::BTreeMap, io, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{TryStreamExt, stream::BoxStream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The size of every part of a multipart upload but the last.
pub const PART_BYTES: usize = 5 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectVersion {
    pub key: String,
    pub version: String,
}

pub struct ObjectReader {
    pub version: String,
    /// The name that the upload form gave it.
    pub file_name: Option<String>,
    pub chunks: BoxStream<'static, io::Result<Bytes>>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct UploadForm {
    /// POST `multipart/form-data` here, without credentials. A relative URL is on the API's host.
    pub url: String,
    /// The form's fields. The file follows them, in the field `file`.
    pub fields: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct MultipartUpload {
    pub key: String,
    pub id: String,
    /// One for each stored part.
    pub etags: Vec<String>,
}

/// A missing object or multipart upload is `io::ErrorKind::NotFound`.
#[async_trait]
pub trait ObjectStore: Send + Sync {
    /// After the upload, a browser is sent to `redirect_url`.
    async fn sign_upload(
        &self,
        key: &str,
        max_bytes: u64,
        redirect_url: Option<&str>,
        ttl: Duration,
    ) -> io::Result<UploadForm>;

    /// The URL serves `object` as an attachment.
    async fn sign_download(
        &self,
        object: &ObjectVersion,
        file_name: &str,
        ttl: Duration,
    ) -> io::Result<String>;

    /// Reads `version`, or else the newest, from `offset` on.
    async fn open_object(
        &self,
        key: &str,
        version: Option<&str>,
        offset: u64,
    ) -> io::Result<ObjectReader>;

    /// For a small object.
    async fn read_object(&self, object: &ObjectVersion) -> io::Result<Vec<u8>> {
        self.open_object(&object.key, Some(&object.version), 0)
            .await?
            .chunks
            .map_ok(Vec::from)
            .try_concat()
            .await
    }

    async fn start_multipart(&self, key: &str) -> io::Result<MultipartUpload>;

    /// Stores the next part of `upload`.
    async fn put_part(&self, upload: &mut MultipartUpload, part: Vec<u8>) -> io::Result<()>;

    async fn finish_multipart(&self, upload: &MultipartUpload) -> io::Result<ObjectVersion>;

    /// Deletes every version of the keys at or below `prefix`, except `kept`.
    async fn delete_versions(&self, prefix: &str, kept: Option<&ObjectVersion>) -> io::Result<()>;
}

/// Writes an object, and holds at most one part in memory.
pub struct ObjectWriter<'a> {
    store: &'a dyn ObjectStore,
    pub upload: MultipartUpload,
    buffer: Vec<u8>,
}

impl<'a> ObjectWriter<'a> {
    pub async fn create(store: &'a dyn ObjectStore, key: &str) -> io::Result<Self> {
        Ok(Self::resume(store, store.start_multipart(key).await?))
    }

    /// The next write follows the last stored part of `upload`.
    pub fn resume(store: &'a dyn ObjectStore, upload: MultipartUpload) -> Self {
        Self {
            store,
            upload,
            buffer: Vec::new(),
        }
    }

    pub async fn write_bytes(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if self.buffer.len() == PART_BYTES {
                self.store
                    .put_part(&mut self.upload, std::mem::take(&mut self.buffer))
                    .await?;
            }
            let (head, rest) = bytes.split_at(bytes.len().min(PART_BYTES - self.buffer.len()));
            self.buffer.reserve_exact(PART_BYTES - self.buffer.len());
            self.buffer.extend_from_slice(head);
            bytes = rest;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> io::Result<ObjectVersion> {
        self.store.put_part(&mut self.upload, self.buffer).await?;
        self.store.finish_multipart(&self.upload).await
    }
}
