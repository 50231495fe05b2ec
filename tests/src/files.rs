//! Transfers of evidence files and audit packages, through a client's own routers or an object store's URL.

use std::time::Duration;

use axum::{
    body::Bytes,
    http::{HeaderMap, Request, StatusCode},
};
use serde_json::{Value, json};

use crate::{client::Client, json::as_string, network::build_http_client};

impl Client {
    /// Sends no credential.
    pub async fn send_to_signed_url(
        &self,
        method: &str,
        url: &str,
        body: Vec<u8>,
    ) -> (StatusCode, HeaderMap, Bytes) {
        let content_type = "multipart/form-data; boundary=boundary";
        if url.starts_with('/') {
            let request = Request::builder()
                .method(method)
                .uri(url)
                .header("content-type", content_type);
            return self.send_for_bytes(request, body).await;
        }
        let request = build_http_client().request(method.parse().unwrap(), url);
        let response = if body.is_empty() {
            request
        } else {
            request.header("content-type", content_type).body(body)
        }
        .send()
        .await
        .unwrap();
        (
            response.status(),
            response.headers().clone(),
            response.bytes().await.unwrap(),
        )
    }

    /// `upload` is the response of `POST /evidence/uploads`.
    pub async fn post_file(&self, upload: &Value, name: &str, content: &[u8]) -> StatusCode {
        let format_header =
            |name: &str| format!("--boundary\r\ncontent-disposition: form-data; name=\"{name}\"");
        let fields = upload["fields"].as_object().unwrap().iter();
        let fields: String = fields
            .map(|(name, value)| format!("{}\r\n\r\n{}\r\n", format_header(name), as_string(value)))
            .collect();
        let head = format!(
            "{fields}{}; filename=\"{name}\"\r\n\r\n",
            format_header("file")
        );
        let body = [head.as_bytes(), content, b"\r\n--boundary--\r\n"].concat();
        self.send_to_signed_url("POST", &as_string(&upload["url"]), body)
            .await
            .0
    }

    /// Returns the id of the finished upload.
    pub async fn upload_file(&self, name: &str, content: &[u8]) -> String {
        let upload = self
            .post("/evidence/uploads", json!({}))
            .await
            .expect_success();
        assert!(self.post_file(&upload, "file", content).await.is_success());
        let id = as_string(&upload["file_id"]);
        self.put(&format!("/evidence/uploads/{id}"), json!({ "name": name }))
            .await
            .expect_success();
        id
    }

    /// `path` is a route that returns a signed URL.
    pub async fn download_file(&self, path: &str) -> Bytes {
        let url = as_string(&self.get_json(path).await["url"]);
        let (status, _, body) = self.send_to_signed_url("GET", &url, Vec::new()).await;
        assert_eq!(status, 200);
        body
    }

    /// Returns the package once it has `status`.
    pub async fn wait_for_package(&self, id: &str, status: &str) -> Value {
        for _ in 0..1200 {
            let package = self.get_json(&format!("/audit/packages/{id}")).await;
            if package["status"] == status {
                return package;
            }
            assert_ne!(package["status"], "failed", "{package}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("the package {id} is not {status} after 120 s");
    }
}
