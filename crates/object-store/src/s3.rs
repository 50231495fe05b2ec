//! Objects in a versioned S3 bucket. Every request is a presigned URL, like those that users are given.

use std::{
    io::{self, ErrorKind},
    time::Duration,
};

use async_trait::async_trait;
use aws_types::SdkConfig;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use model::objects::{MultipartUpload, ObjectReader, ObjectStore, ObjectVersion, UploadForm};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, header::RANGE};
use roxmltree::{Document, Node};
use tokio::sync::OnceCell;

use crate::{
    disposition::format_attachment_header,
    s3_signing::{FILE_NAME_HEADER, Signer},
};

const VERSION_HEADER: &str = "x-amz-version-id";

pub struct S3Store {
    signer: Signer,
    /// Built on first use, because it loads the system's root certificates.
    http: OnceCell<Client>,
}

impl S3Store {
    pub fn new(config: &SdkConfig, bucket: &str) -> io::Result<Self> {
        Ok(Self {
            signer: Signer::new(config, bucket)?,
            http: OnceCell::new(),
        })
    }

    async fn build_request(
        &self,
        method: Method,
        key: &str,
        query: &[(&str, &str)],
    ) -> io::Result<RequestBuilder> {
        let build_client = || async {
            Client::builder()
                .no_gzip()
                .connect_timeout(Duration::from_secs(5))
                .read_timeout(Duration::from_mins(1))
                .build()
        };
        let http = self
            .http
            .get_or_try_init(build_client)
            .await
            .map_err(convert_error)?;
        let url = self
            .signer
            .sign_url(method.as_str(), key, query, Duration::from_mins(5))
            .await?;
        Ok(http.request(method, url))
    }
}

/// Omits the URL, which has a signature.
fn convert_error(error: reqwest::Error) -> io::Error {
    io::Error::other(error.without_url())
}

async fn send_request(request: RequestBuilder) -> io::Result<Response> {
    let response = request.send().await.map_err(convert_error)?;
    match response.status() {
        StatusCode::NOT_FOUND => Err(ErrorKind::NotFound.into()),
        status if status.is_success() => Ok(response),
        status => Err(io::Error::other(format!(
            "S3 responded with {status}: {}",
            read_element(response, "Code").await.unwrap_or_default()
        ))),
    }
}

fn find_text(node: Node, name: &str) -> io::Result<String> {
    let text = node
        .descendants()
        .find(|element| element.has_tag_name(name))
        .and_then(|element| element.text());
    text.map(str::to_owned)
        .ok_or_else(|| io::Error::other(format!("S3's response has no {name}")))
}

async fn read_element(response: Response, name: &str) -> io::Result<String> {
    let xml = response.text().await.map_err(convert_error)?;
    find_text(
        Document::parse(xml.trim())
            .map_err(io::Error::other)?
            .root(),
        name,
    )
}

fn get_header(response: &Response, name: &str) -> io::Result<String> {
    let value = response
        .headers()
        .get(name)
        .ok_or_else(|| io::Error::other(format!("S3's response has no {name} header")))?;
    Ok(String::from_utf8_lossy(value.as_bytes()).into())
}

/// S3 returns metadata that is not ASCII as the encoded words of RFC 2047.
fn decode_metadata(value: &str) -> String {
    let decode_word = |word: &str| match word.strip_circumfix("=?UTF-8?", "?=")?.split_once('?')? {
        ("B", text) => BASE64_STANDARD.decode(text).ok(),
        (_, text) => Some(
            percent_encoding::percent_decode_str(
                &text.replace('_', " ").replace('%', "=25").replace('=', "%"),
            )
            .collect(),
        ),
    };
    let words: Option<Vec<_>> = value.split(' ').map(decode_word).collect();
    words.map_or(value.to_owned(), |words| {
        String::from_utf8_lossy_owned(words.concat())
    })
}

/// Returns one page of versions, and whether more follow.
fn parse_versions(xml: &str) -> io::Result<(Vec<ObjectVersion>, bool)> {
    let document = Document::parse(xml).map_err(io::Error::other)?;
    let entries = document
        .descendants()
        .filter(|element| element.has_tag_name("Version"));
    let versions = entries.map(|entry| {
        Ok(ObjectVersion {
            key: find_text(entry, "Key")?,
            version: find_text(entry, "VersionId")?,
        })
    });
    Ok((
        versions.collect::<io::Result<_>>()?,
        find_text(document.root(), "IsTruncated")? == "true",
    ))
}

#[async_trait]
impl ObjectStore for S3Store {
    async fn sign_upload(
        &self,
        key: &str,
        max_bytes: u64,
        redirect_url: Option<&str>,
        ttl: Duration,
    ) -> io::Result<UploadForm> {
        self.signer
            .sign_form(key, max_bytes, redirect_url, ttl)
            .await
    }

    async fn sign_download(
        &self,
        object: &ObjectVersion,
        file_name: &str,
        ttl: Duration,
    ) -> io::Result<String> {
        let disposition = format_attachment_header(file_name);
        let query = [
            ("versionId", object.version.as_str()),
            ("response-content-type", "application/octet-stream"),
            ("response-content-disposition", &disposition),
        ];
        self.signer.sign_url("GET", &object.key, &query, ttl).await
    }

    async fn open_object(
        &self,
        key: &str,
        version: Option<&str>,
        offset: u64,
    ) -> io::Result<ObjectReader> {
        let request = self
            .build_request(
                Method::GET,
                key,
                version.map(|version| ("versionId", version)).as_slice(),
            )
            .await?;
        let response = send_request(if offset > 0 {
            request.header(RANGE, format!("bytes={offset}-"))
        } else {
            request
        })
        .await?;
        let read_chunk = |mut response: Response| async move {
            Ok(response
                .chunk()
                .await
                .map_err(convert_error)?
                .map(|chunk| (chunk, response)))
        };
        Ok(ObjectReader {
            version: get_header(&response, VERSION_HEADER)?,
            file_name: get_header(&response, FILE_NAME_HEADER)
                .ok()
                .as_deref()
                .map(decode_metadata),
            chunks: stream::try_unfold(response, read_chunk).boxed(),
        })
    }

    async fn start_multipart(&self, key: &str) -> io::Result<MultipartUpload> {
        let request = self
            .build_request(Method::POST, key, &[("uploads", "")])
            .await?;
        let id = read_element(
            send_request(request.header("content-length", 0)).await?,
            "UploadId",
        )
        .await?;
        Ok(MultipartUpload {
            key: key.to_owned(),
            id,
            etags: Vec::new(),
        })
    }

    async fn put_part(&self, upload: &mut MultipartUpload, part: Vec<u8>) -> io::Result<()> {
        let number = (upload.etags.len() + 1).to_string();
        let request = self
            .build_request(
                Method::PUT,
                &upload.key,
                &[("partNumber", &number), ("uploadId", &upload.id)],
            )
            .await?;
        let response =
            send_request(request.header("content-length", part.len()).body(part)).await?;
        upload.etags.push(get_header(&response, "etag")?);
        Ok(())
    }

    async fn finish_multipart(&self, upload: &MultipartUpload) -> io::Result<ObjectVersion> {
        let parts = (1..).zip(&upload.etags).map(|(number, etag)| {
            format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>")
        });
        let body = format!(
            "<CompleteMultipartUpload>{}</CompleteMultipartUpload>",
            String::from_iter(parts)
        );
        let response = send_request(
            self.build_request(Method::POST, &upload.key, &[("uploadId", &upload.id)])
                .await?
                .body(body),
        )
        .await?;
        let version = get_header(&response, VERSION_HEADER)?;
        // The body of a 200 response can be an error.
        read_element(response, "ETag").await?;
        Ok(ObjectVersion {
            key: upload.key.clone(),
            version,
        })
    }

    async fn delete_versions(&self, prefix: &str, kept: Option<&ObjectVersion>) -> io::Result<()> {
        loop {
            let response = send_request(
                self.build_request(Method::GET, "", &[("versions", ""), ("prefix", prefix)])
                    .await?,
            )
            .await?;
            let (versions, has_more) =
                parse_versions(&response.text().await.map_err(convert_error)?)?;
            for object in &versions {
                if Some(object) != kept {
                    send_request(
                        self.build_request(
                            Method::DELETE,
                            &object.key,
                            &[("versionId", &object.version)],
                        )
                        .await?,
                    )
                    .await?;
                }
            }
            if !has_more {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::decode_metadata;

    #[test]
    fn metadata_is_decoded() {
        for value in [
            "=?UTF-8?B?w6kgMQ==?= =?UTF-8?B?JS5wZGY=?=",
            "=?UTF-8?Q?=C3=A9_1%.pdf?=",
            "é 1%.pdf",
        ] {
            assert_eq!(decode_metadata(value), "é 1%.pdf");
        }
    }
}
