//! Files for evidence. A caller sends one straight to the object store, and the server then verifies and pins it.

use futures::TryStreamExt;
use model::{
    files::{Checksums, FileHasher},
    objects::{ObjectStore, ObjectVersion, UploadForm},
    text::truncate_chars,
};

use crate::prelude::*;

mod record;

pub use record::{StoredFile, erase_file, format_object_key};

pub const MAX_FILE_BYTES: u64 = 50 << 20;
pub const MAX_FILE_COUNT: usize = 20;
pub const DOWNLOAD_URL_TTL: Duration = Duration::from_mins(1);
const UPLOAD_FORM_TTL: Duration = Duration::from_mins(15);
const UPLOAD_CAPABILITY: RequiredCapability = RequiredCapability::AnyOf(&["grc.submit_evidence"]);

define_operations! {
    START_UPLOAD: NewUpload => Upload =
        Operation::create("start_upload", start_upload,
            "Get a signed form, valid for 15 minutes, that uploads one file of up to 50 MB.")
        .post("/evidence/uploads")
            .allow_api_keys(UPLOAD_CAPABILITY)
        .allow_roles(&[Role::Member]);

    FINISH_UPLOAD: UploadCompletion => FileInfo =
        Operation::update("finish_upload", finish_upload,
            "Hash an uploaded file and pin that version, so that evidence can name it in `files`. \
             A repeat returns the same file.")
        .put("/evidence/uploads/{file_id}")
            .allow_api_keys(UPLOAD_CAPABILITY)
        .omit_arguments(&["name"])
        .allow_roles(&[Role::Member]);
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations()).with_kind::<StoredFile>()
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileInfo {
    pub id: Uuid,
    pub name: String,
    /// In bytes.
    pub size: u64,
    pub sha256: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Download {
    /// GET it within a minute, without credentials. A relative URL is on the API's host.
    pub url: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct NewUpload {
    /// Where a browser goes after the upload. The parameter `file` is added, with the file's id.
    #[schemars(length(max = 2000), extend("x-users-only" = true))]
    pub redirect_url: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Upload {
    pub file_id: Uuid,
    #[serde(flatten)]
    pub form: UploadForm,
}

async fn start_upload(context: OperationContext, input: NewUpload) -> Result<Upload> {
    let file = StoredFile::new(&context);
    let mut redirect_url = input
        .redirect_url
        .as_deref()
        .map(parse_web_url)
        .transpose()
        .map_err(|problem| Error::invalid("redirect_url", problem))?;
    if let Some(url) = &mut redirect_url {
        context
            .caller
            .role()
            .ok_or_else(|| Error::invalid("redirect_url", "is only for users"))?;
        url.query_pairs_mut()
            .append_pair("file", &file.id.to_string());
    }
    let key = format_object_key(&context.caller, StoredFile::KIND, file.id);
    let objects = context.app.get_service::<dyn ObjectStore>()?;
    let form = objects
        .sign_upload(
            &key,
            MAX_FILE_BYTES,
            redirect_url.as_ref().map(url::Url::as_str),
            UPLOAD_FORM_TTL,
        )
        .await?;
    context.put(&file)?;
    Ok(Upload {
        file_id: file.id,
        form,
    })
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UploadCompletion {
    pub file_id: Uuid,
    /// Defaults to the file's name in the upload form.
    #[schemars(length(min = 1, max = 255))]
    pub name: Option<String>,
    /// The SHA-256 that the file must have, in hex.
    #[schemars(length(min = 64, max = 64))]
    pub sha256: Option<String>,
}

/// Only its uploader can use a file, and only for one piece of evidence.
async fn fetch_own_upload(
    context: &OperationContext,
    field: &'static str,
    id: Uuid,
) -> Result<StoredFile> {
    let file = context
        .find_unchecked::<StoredFile>(id)
        .await?
        .filter(|file| file.uploaded_by == context.caller.actor() && !file.is_erased);
    match file.ok_or(Error::record_not_found(field, "upload"))? {
        StoredFile {
            evidence_id: Some(_),
            ..
        } => Err(Error::Validation(format!(
            "the file {id} already belongs to a piece of evidence; upload it again"
        ))),
        file => Ok(file),
    }
}

async fn finish_upload(context: OperationContext, input: UploadCompletion) -> Result<FileInfo> {
    let mut file = fetch_own_upload(&context, "file_id", input.file_id).await?;
    if file.object.is_none() {
        let key = format_object_key(&context.caller, StoredFile::KIND, file.id);
        let mut reader = match context
            .app
            .get_service::<dyn ObjectStore>()?
            .open_object(&key, None, 0)
            .await
        {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                bail!(
                    Validation,
                    "the file has not been uploaded; POST it to the `url` of its upload first"
                );
            }
            reader => reader?,
        };
        let mut hasher = FileHasher::default();
        while let Some(chunk) = reader.chunks.try_next().await? {
            hasher.update(&chunk);
        }
        // `REDACTED` marks a file that a redaction has erased.
        let name = input
            .name
            .or(reader.file_name)
            .filter(|name| !name.is_empty() && name != REDACTED);
        file.name = truncate_chars(name.as_deref().unwrap_or("file"), 255);
        file.object = Some(ObjectVersion {
            key,
            version: reader.version,
        });
        file.checksums = Some(hasher.finish());
        context.put(&file)?;
    }
    let info = build_file_info(file)?;
    if input
        .sha256
        .is_some_and(|expected| !expected.eq_ignore_ascii_case(&info.sha256))
    {
        bail_invalid!(
            "sha256",
            "differs from that of the {} bytes that were received; upload the file again",
            info.size
        );
    }
    Ok(info)
}

fn build_file_info(file: StoredFile) -> Result<FileInfo> {
    let id = file.id;
    let Checksums { size, sha256, .. } = file.checksums.ok_or_else(|| {
        Error::Validation(format!(
            "the upload {id} is not finished. API: PUT /api/v1/evidence/uploads/{id}"
        ))
    })?;
    Ok(FileInfo {
        id,
        name: file.name,
        size,
        sha256,
    })
}

/// Gives the caller's finished uploads `ids` to the evidence `evidence_id`.
pub async fn attach_files(
    context: &OperationContext,
    ids: &[Uuid],
    evidence_id: Uuid,
) -> Result<Vec<FileInfo>> {
    context.prefetch::<StoredFile>(ids).await?;
    let mut files = Vec::new();
    for &id in ids.iter().unique() {
        let file = StoredFile {
            evidence_id: Some(evidence_id),
            ..fetch_own_upload(context, "files", id).await?
        };
        context.put(&file)?;
        files.push(build_file_info(file)?);
    }
    Ok(files)
}
