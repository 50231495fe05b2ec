//! What IAM checks in a presigned S3 request.

use std::collections::HashMap;

use axum::http::request::Parts;

use crate::template::{BUCKET, Permission};

fn find_form_field(body: &[u8], name: &str) -> String {
    let head = String::from_utf8_lossy(&body[..body.len().min(16_384)]);
    let (_, rest) = head
        .split_once(&format!("name=\"{name}\"\r\n\r\n"))
        .unwrap();
    rest.lines().next().unwrap().to_owned()
}

/// Returns the access key id that signed `request`, and the permission that it needs.
pub fn find_signer_and_permission(request: &Parts, body: &[u8]) -> (String, Permission) {
    let query: HashMap<_, _> =
        url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).collect();
    let mut resource = format!("arn:aws:s3:::{}", request.uri.path().trim_matches('/'));
    let credential = query.get("X-Amz-Credential").map_or_else(
        || find_form_field(body, "x-amz-credential"),
        ToString::to_string,
    );
    let action = match (request.method.as_str(), query.contains_key("versionId")) {
        ("GET", _) if query.contains_key("versions") => "ListBucketVersions",
        ("GET", true) => "GetObjectVersion",
        ("GET", false) => "GetObject",
        ("DELETE", true) => "DeleteObjectVersion",
        ("POST", _) if query.is_empty() => {
            resource = format!("arn:aws:s3:::{BUCKET}/{}", find_form_field(body, "key"));
            "PutObject"
        }
        ("POST" | "PUT", _) => "PutObject",
        other => panic!("unexpected S3 request {other:?}"),
    };
    (
        credential.split('/').next().unwrap().to_owned(),
        (format!("s3:{action}"), resource),
    )
}
