//! Serves the signed URLs of the data directory's files, as S3 does on AWS.

use api::http::ApiError;
use axum::{
    Router,
    body::Body,
    extract::{
        DefaultBodyLimit, FromRequest, Multipart, Request, State, multipart::MultipartError,
    },
    http::{StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use model::objects::{ObjectStore, ObjectWriter};
use object_store::{DirectoryStore, Transfer, format_attachment_header};
use shared::{Error, Result, engine::MEGABYTE};
use tokio::{sync::Semaphore, time::timeout};

use crate::prelude::*;

const UPLOAD_TIMEOUT: Duration = Duration::from_mins(15);
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);
/// Each upload holds one part in memory.
static UPLOAD_PERMITS: Semaphore = Semaphore::const_new(16);

pub fn build_transfer_routes() -> Router<App> {
    let limit = DefaultBodyLimit::max(domain::files::MAX_FILE_BYTES as usize + MEGABYTE);
    Router::new().route(
        DirectoryStore::ROUTE,
        get(handle_transfer).post(handle_transfer).layer(limit),
    )
}

async fn handle_transfer(State(app): State<App>, request: Request) -> Result<Response, ApiError> {
    let store = app.get_service::<DirectoryStore>()?;
    match store.verify_query(request.uri().query().unwrap_or_default()) {
        Some(Transfer::Download { object, file_name }) => {
            let reader = store
                .open_object(&object.key, Some(&object.version), 0)
                .await
                .map_err(Error::from)?;
            let headers = [
                (header::CONTENT_TYPE, "application/octet-stream"),
                (
                    header::CONTENT_DISPOSITION,
                    &format_attachment_header(&file_name),
                ),
                (header::CONTENT_SECURITY_POLICY, "sandbox"),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::CACHE_CONTROL, "no-store"),
            ];
            Ok((headers, Body::from_stream(reader.chunks)).into_response())
        }
        Some(Transfer::Upload {
            key,
            max_bytes,
            redirect_url,
        }) => {
            run_with_timeout(
                UPLOAD_TIMEOUT,
                receive_file(&store, &key, max_bytes, request),
            )
            .await??;
            Ok(
                redirect_url.map_or(StatusCode::NO_CONTENT.into_response(), |url| {
                    Redirect::to(&url).into_response()
                }),
            )
        }
        None => Err(Error::PermissionDenied(
            "this URL is invalid or has expired; request a new one".to_owned(),
        )
        .into()),
    }
}

async fn run_with_timeout<T>(duration: Duration, future: impl Future<Output = T>) -> Result<T> {
    timeout(duration, future)
        .await
        .map_err(|_| Error::Malformed("the upload timed out; send it again".to_owned()))
}

async fn receive_file(
    store: &DirectoryStore,
    key: &str,
    max_bytes: u64,
    request: Request,
) -> Result<()> {
    let too_large = Error::TooLarge(format!("a file may have at most {} MB", max_bytes >> 20));
    let malformed = Error::Malformed(
        "the body must be complete multipart/form-data, with the field `file`".to_owned(),
    );
    let convert_error = |error: MultipartError| {
        if error.status() == StatusCode::PAYLOAD_TOO_LARGE {
            too_large.clone()
        } else {
            malformed.clone()
        }
    };
    let _permit = UPLOAD_PERMITS.acquire().await.map_err(Error::internal)?;
    let mut form = Multipart::from_request(request, &())
        .await
        .map_err(|_| malformed.clone())?;
    let field = run_with_timeout(CHUNK_TIMEOUT, form.next_field())
        .await?
        .map_err(convert_error)?;
    let mut field = field
        .filter(|field| field.name() == Some("file"))
        .ok_or(malformed.clone())?;
    let mut writer = ObjectWriter::create(store, key).await?;
    store
        .set_file_name(&writer.upload, field.file_name().unwrap_or_default())
        .await?;
    let mut byte_count = 0;
    while let Some(chunk) = run_with_timeout(CHUNK_TIMEOUT, field.chunk())
        .await?
        .map_err(convert_error)?
    {
        byte_count += chunk.len() as u64;
        if byte_count > max_bytes {
            return Err(too_large.clone());
        }
        writer.write_bytes(&chunk).await?;
    }
    Ok(writer.finish().await.map(drop)?)
}
