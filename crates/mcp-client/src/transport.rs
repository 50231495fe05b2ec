//! Sends one message, and reads its response from JSON or from an event stream.

use std::{
    pin::pin,
    sync::atomic::{AtomicU64, Ordering},
};

use egress::Request;
use futures::TryStreamExt;
use http::{Method, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use model::{
    egress_policy::EgressAllowlist,
    text::truncate_chars,
    upstream::{Reply, TokenRequest, Tokens, Upstream, UpstreamError},
};
use quick_cache::sync::Cache;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use sse_stream::SseStream;

use crate::{headers::SESSION_HEADER, masking::mask_secrets};

/// The 4 MB of a result, and its envelope.
const MAX_RESPONSE_BYTES: usize = (4 << 20) + 1024;
const MAX_ERROR_BYTES: usize = 64 << 10;

pub struct Message {
    pub method: &'static str,
    pub params: Value,
    pub headers: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<u64>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultFlags {
    is_error: Option<bool>,
    result_type: Option<String>,
}

pub struct Transport {
    /// Each keeps its connections open.
    clients: Cache<EgressAllowlist, egress::Client>,
    /// Starts at a time in microseconds, so that the instances that share a session use different ids.
    next_request_id: AtomicU64,
}

impl Default for Transport {
    fn default() -> Self {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            clients: Cache::new(256),
            next_request_id: AtomicU64::new(now.as_micros() as u64),
        }
    }
}

pub async fn limit_time<T>(
    upstream: &Upstream,
    work: impl Future<Output = Result<T, UpstreamError>>,
) -> Result<T, UpstreamError> {
    let message = || {
        format!(
            "it did not respond within {} s",
            upstream.timeout.as_secs_f32().round()
        )
    };
    tokio::time::timeout(upstream.timeout, work)
        .await
        .unwrap_or_else(|_| Err(UpstreamError::Unknown(message())))
}

impl Transport {
    /// Also returns the session id in the response's headers.
    pub async fn send_request(
        &self,
        upstream: &Upstream,
        message: Message,
    ) -> Result<(Reply, Option<String>), UpstreamError> {
        let id = self.next_request_id.fetch_add(1, Ordering::Relaxed);
        let has_session = message
            .headers
            .iter()
            .any(|(name, _)| name == SESSION_HEADER);
        let response = self.post_message(upstream, message, Some(id)).await?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND && has_session {
            return Err(UpstreamError::SessionExpired);
        }
        if !status.is_success() {
            return Err(convert_status(upstream, response).await);
        }
        let get_header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let session_id = get_header(SESSION_HEADER).filter(|id| id.len() <= 4096);
        let is_stream = get_header(CONTENT_TYPE.as_str())
            .is_some_and(|value| value.to_lowercase().starts_with("text/event-stream"));
        let reply = match is_stream {
            true => read_event_stream(upstream, response, id).await?,
            false => parse_reply(
                &read_text(upstream, response, MAX_RESPONSE_BYTES).await?,
                id,
            )?,
        };
        let reply = reply.ok_or_else(|| {
            UpstreamError::Unknown(
                "its response is not the JSON-RPC response to the request".to_owned(),
            )
        })?;
        Ok((reply, session_id))
    }

    pub async fn send_notification(
        &self,
        upstream: &Upstream,
        message: Message,
    ) -> Result<(), UpstreamError> {
        let response = self.post_message(upstream, message, None).await?;
        if response.status().is_success() {
            Ok(())
        } else {
            Err(convert_status(upstream, response).await)
        }
    }

    /// A server may refuse to end a session, so the status is ignored.
    pub async fn send_delete(
        &self,
        upstream: &Upstream,
        headers: Vec<(String, String)>,
    ) -> Result<(), UpstreamError> {
        let request = Request {
            method: Method::DELETE,
            headers,
            ..Request::get(upstream.url.clone())
        };
        self.send_http(upstream, request).await.map(drop)
    }

    pub async fn request_tokens(
        &self,
        endpoint: &Upstream,
        request: TokenRequest,
    ) -> Result<Tokens, UpstreamError> {
        let parameters = request
            .parameters
            .iter()
            .map(|(name, value)| (name, value.expose_secret()));
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters)
            .finish();
        let request = Request::post(endpoint.url.clone(), form)
            .header("content-type", "application/x-www-form-urlencoded")
            .header("accept", "application/json");
        let response = self.send_http(endpoint, request).await?;
        let status = response.status();
        let body = read_bytes(response, MAX_ERROR_BYTES).await?;
        if let Ok(tokens) = serde_json::from_slice(&body) {
            return Ok(tokens);
        }
        // GitHub sends an error with the status 200.
        let error = serde_json::from_slice::<Value>(&body).unwrap_or_default()["error"].take();
        Err(
            match error
                .as_str()
                .filter(|_| !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS)
            {
                Some(code) => UpstreamError::CredentialRejected(truncate_chars(
                    &mask_secrets(endpoint, code.to_owned()),
                    100,
                )),
                None => UpstreamError::NotProcessed(format!(
                    "the token endpoint responded with {status}, and no token"
                )),
            },
        )
    }

    async fn post_message(
        &self,
        upstream: &Upstream,
        message: Message,
        id: Option<u64>,
    ) -> Result<reqwest::Response, UpstreamError> {
        let Message {
            method,
            params,
            headers,
        } = message;
        let mut body = json!({ "jsonrpc": "2.0", "method": method });
        if let Some(id) = id {
            body["id"] = id.into();
            body["params"] = params;
        }
        let request = Request {
            headers,
            ..Request::post(upstream.url.clone(), body.to_string())
        }
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream");
        self.send_http(upstream, request).await
    }

    async fn send_http(
        &self,
        upstream: &Upstream,
        mut request: Request,
    ) -> Result<reqwest::Response, UpstreamError> {
        let headers = upstream
            .headers
            .iter()
            .map(|(name, value)| (name.clone(), value.expose_secret().to_owned()));
        request.headers.extend(headers);
        let send = async {
            let build_client = || egress::Client::new(upstream.allowlist.clone());
            self.clients
                .get_or_insert_with(&upstream.allowlist, build_client)?
                .send_streaming(request)
                .await
        };
        send.await.map_err(|error| match error {
            egress::Error::Failed(_) | egress::Error::Timeout => {
                UpstreamError::Unknown(format!("the connection failed: {error}"))
            }
            _ => UpstreamError::NotProcessed(format!("it cannot be reached: {error}")),
        })
    }
}

async fn convert_status(upstream: &Upstream, response: reqwest::Response) -> UpstreamError {
    let status = response.status();
    if matches!(status, StatusCode::UNAUTHORIZED) {
        return UpstreamError::CredentialRejected(format!("HTTP {status}"));
    }
    if status.is_redirection() {
        return UpstreamError::NotProcessed(format!(
            "it responded with {status}, and redirects are not followed; check the URL"
        ));
    }
    let body = read_text(upstream, response, MAX_ERROR_BYTES)
        .await
        .unwrap_or_default();
    let message = format!(
        "it responded with {status} {:?}",
        truncate_chars(body.trim(), 300)
    );
    if status.is_client_error() {
        UpstreamError::NotProcessed(message)
    } else {
        UpstreamError::Unknown(message)
    }
}

/// Skips notifications, and does not wait for the stream to end.
async fn read_event_stream(
    upstream: &Upstream,
    response: reqwest::Response,
    id: u64,
) -> Result<Option<Reply>, UpstreamError> {
    let body =
        Limited::new(reqwest::Body::from(response), MAX_RESPONSE_BYTES).map_err(convert_body_error);
    let mut events = pin!(SseStream::new(body));
    let convert_error = |error| match error {
        sse_stream::Error::Body(cause) => UpstreamError::Unknown(cause.to_string()),
        _ => UpstreamError::Unknown("its event stream is invalid".to_owned()),
    };
    while let Some(event) = events.try_next().await.map_err(convert_error)? {
        if let Some(reply) =
            parse_reply(&mask_secrets(upstream, event.data.unwrap_or_default()), id)?
        {
            return Ok(Some(reply));
        }
    }
    Ok(None)
}

async fn read_bytes(
    response: reqwest::Response,
    max_bytes: usize,
) -> Result<Vec<u8>, UpstreamError> {
    let body = Limited::new(reqwest::Body::from(response), max_bytes)
        .collect()
        .await;
    Ok(body.map_err(convert_body_error)?.to_bytes().into())
}

async fn read_text(
    upstream: &Upstream,
    response: reqwest::Response,
    max_bytes: usize,
) -> Result<String, UpstreamError> {
    Ok(mask_secrets(
        upstream,
        String::from_utf8_lossy_owned(read_bytes(response, max_bytes).await?),
    ))
}

fn convert_body_error(error: Box<dyn std::error::Error + Send + Sync>) -> UpstreamError {
    UpstreamError::Unknown(match error.is::<LengthLimitError>() {
        true => "its response exceeds the limit of 4 MB".to_owned(),
        false => "the connection closed during its response".to_owned(),
    })
}

/// Returns `None` if `text` is not the response to the request `id`.
fn parse_reply(text: &str, id: u64) -> Result<Option<Reply>, UpstreamError> {
    let envelope = serde_json::from_str::<Envelope>(text)
        .ok()
        .filter(|envelope| envelope.id == Some(id));
    let get_object = |raw: Option<&RawValue>| {
        raw.map(RawValue::get)
            .filter(|json| json.starts_with('{'))
            .map(str::to_owned)
    };
    match envelope.map_or_default(|envelope| (get_object(envelope.result), get_object(envelope.error))) {
        (Some(json), None) => match serde_json::from_str(&json) {
            Ok(ResultFlags { is_error, result_type }) if result_type.as_ref().is_none_or(|kind| kind == "complete") => {
                Ok(Some(Reply::Result { json, is_error: is_error == Some(true) }))
            }
            _ => Err(UpstreamError::Unknown("its result is invalid, or asks for input or a task, which the gateway does not support".to_owned())),
        },
        (None, Some(json)) => Ok(Some(Reply::Error { json })),
        _ => Ok(None),
    }
}
