//! Objects in a directory. A key is a subdirectory, and each version is a file in it, named by a UUIDv7.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind, SeekFrom},
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures::StreamExt;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use model::objects::{
    MultipartUpload, ObjectReader, ObjectStore, ObjectVersion, PART_BYTES, UploadForm,
};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::{
    fs::File,
    io::{AsyncSeekExt, AsyncWriteExt},
};
use tokio_util::io::ReaderStream;
use uuid::Uuid;

/// What the holder of a signed URL may do.
#[derive(Serialize, Deserialize)]
pub enum Transfer {
    Upload {
        key: String,
        max_bytes: u64,
        redirect_url: Option<String>,
    },
    Download {
        object: ObjectVersion,
        file_name: String,
    },
}

pub struct DirectoryStore {
    root: PathBuf,
    origin: Option<String>,
}

impl DirectoryStore {
    /// The path of every signed URL.
    pub const ROUTE: &str = "/files";
    /// The file within the root that holds the key which signs URLs.
    pub const KEY_FILE_NAME: &str = "signing-key";

    /// Without an `origin`, signed URLs are relative.
    pub fn new(root: PathBuf, origin: Option<String>) -> Self {
        Self { root, origin }
    }

    fn compute_mac(&self, claims: &str) -> io::Result<Hmac<Sha256>> {
        let key = fs::read(self.root.join(Self::KEY_FILE_NAME))?;
        Ok(Hmac::<Sha256>::new_from_slice(&key)
            .map_err(io::Error::other)?
            .chain_update(claims))
    }

    fn sign_url(&self, transfer: &Transfer, ttl: Duration) -> io::Result<String> {
        let expires_at = Timestamp::now().as_second() + ttl.as_secs() as i64;
        let claims = BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&(expires_at, transfer))?);
        let signature =
            BASE64_URL_SAFE_NO_PAD.encode(self.compute_mac(&claims)?.finalize().into_bytes());
        Ok(format!(
            "{}{}?{claims}.{signature}",
            self.origin.as_deref().unwrap_or_default(),
            Self::ROUTE
        ))
    }

    /// Returns `None` unless `query` is that of a signed URL which has not expired.
    pub fn verify_query(&self, query: &str) -> Option<Transfer> {
        let (claims, signature) = query.split_once('.')?;
        self.compute_mac(claims)
            .ok()?
            .verify_slice(&BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?)
            .ok()?;
        let (expires_at, transfer): (i64, Transfer) =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
        (Timestamp::now().as_second() < expires_at).then_some(transfer)
    }

    /// Gives the version that `upload` will become its `ObjectReader::file_name`.
    pub async fn set_file_name(&self, upload: &MultipartUpload, file_name: &str) -> io::Result<()> {
        tokio::fs::write(
            self.resolve_path(&upload.key, &upload.id)?
                .with_extension("name"),
            file_name,
        )
        .await
    }

    /// Keys and versions can come from a backup, so they are checked.
    fn resolve_path(&self, key: &str, name: &str) -> io::Result<PathBuf> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"/-".contains(&byte);
        let relative_path = format!("{key}/{name}");
        if relative_path.starts_with('/') || !relative_path.bytes().all(is_allowed) {
            return Err(io::Error::other(
                "an object's key or version has an invalid character",
            ));
        }
        Ok(self.root.join(relative_path))
    }
}

fn find_newest_version(directory: &Path) -> io::Result<String> {
    let names =
        fs::read_dir(directory)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    names
        .filter(|name| name.parse::<Uuid>().is_ok())
        .max()
        .ok_or_else(|| ErrorKind::NotFound.into())
}

/// Succeeds if `path` is missing, or if another task deletes it at the same time.
fn delete_except(path: &Path, kept: Option<&Path>) -> io::Result<()> {
    let is_kept = kept.is_some_and(|kept| kept.starts_with(path));
    let result = match (path.is_dir(), is_kept) {
        (false, true) => Ok(()),
        (false, false) => fs::remove_file(path),
        (true, true) => fs::read_dir(path).and_then(|mut entries| {
            entries.try_for_each(|entry| delete_except(&entry?.path(), kept))
        }),
        (true, false) => fs::remove_dir_all(path),
    };
    result.or_else(|error| {
        if error.kind() == ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}

#[async_trait]
impl ObjectStore for DirectoryStore {
    async fn sign_upload(
        &self,
        key: &str,
        max_bytes: u64,
        redirect_url: Option<&str>,
        ttl: Duration,
    ) -> io::Result<UploadForm> {
        let transfer = Transfer::Upload {
            key: key.to_owned(),
            max_bytes,
            redirect_url: redirect_url.map(str::to_owned),
        };
        Ok(UploadForm {
            url: self.sign_url(&transfer, ttl)?,
            fields: BTreeMap::new(),
        })
    }

    async fn sign_download(
        &self,
        object: &ObjectVersion,
        file_name: &str,
        ttl: Duration,
    ) -> io::Result<String> {
        self.sign_url(
            &Transfer::Download {
                object: object.clone(),
                file_name: file_name.to_owned(),
            },
            ttl,
        )
    }

    async fn open_object(
        &self,
        key: &str,
        version: Option<&str>,
        offset: u64,
    ) -> io::Result<ObjectReader> {
        let version = match version {
            Some(version) => version.to_owned(),
            None => find_newest_version(&self.resolve_path(key, "")?)?,
        };
        let path = self.resolve_path(key, &version)?;
        let mut file = File::open(&path).await?;
        file.seek(SeekFrom::Start(offset)).await?;
        let file_name = tokio::fs::read_to_string(path.with_extension("name"))
            .await
            .ok();
        Ok(ObjectReader {
            version,
            file_name,
            chunks: ReaderStream::with_capacity(file, 256 << 10).boxed(),
        })
    }

    async fn start_multipart(&self, key: &str) -> io::Result<MultipartUpload> {
        let id = Uuid::now_v7().to_string();
        tokio::fs::create_dir_all(self.resolve_path(key, "")?).await?;
        File::create_new(self.resolve_path(key, &id)?.with_extension("partial")).await?;
        Ok(MultipartUpload {
            key: key.to_owned(),
            id,
            etags: Vec::new(),
        })
    }

    async fn put_part(&self, upload: &mut MultipartUpload, part: Vec<u8>) -> io::Result<()> {
        let path = self
            .resolve_path(&upload.key, &upload.id)?
            .with_extension("partial");
        let mut file = File::options().write(true).open(path).await?;
        file.seek(SeekFrom::Start((upload.etags.len() * PART_BYTES) as u64))
            .await?;
        file.write_all(&part).await?;
        file.flush().await?;
        file.sync_data().await?;
        upload.etags.push(String::new());
        Ok(())
    }

    async fn finish_multipart(&self, upload: &MultipartUpload) -> io::Result<ObjectVersion> {
        let path = self.resolve_path(&upload.key, &upload.id)?;
        tokio::fs::rename(path.with_extension("partial"), &path).await?;
        #[cfg(unix)]
        for directory in path
            .ancestors()
            .skip(1)
            .take_while(|directory| directory.starts_with(&self.root))
        {
            File::open(directory).await?.sync_all().await?;
        }
        Ok(ObjectVersion {
            key: upload.key.clone(),
            version: upload.id.clone(),
        })
    }

    async fn delete_versions(&self, prefix: &str, kept: Option<&ObjectVersion>) -> io::Result<()> {
        let directory = self.resolve_path(prefix, "")?;
        let kept = kept
            .map(|object| self.resolve_path(&object.key, &object.version))
            .transpose()?;
        tokio::task::spawn_blocking(move || delete_except(&directory, kept.as_deref())).await?
    }
}
