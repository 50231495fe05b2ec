//! Reads, authenticates and dispatches one MCP message.

use std::{
    collections::BTreeMap,
    sync::{Mutex, OnceLock},
};

use model::egress_policy::is_loopback;
use rmcp::transport::{
    StreamableHttpServerConfig, StreamableHttpService,
    streamable_http_server::session::never::NeverSessionManager,
};
use serde_json::value::{RawValue, to_raw_value};
use url::Url;

use super::server::{Exchange, RawReply, Server, ToolProvider};
use crate::{
    credentials::authenticate_agent,
    http::{build_error_response, read_body},
    prelude::*,
};

/// A message from an authenticated agent.
pub struct McpRequest {
    pub app: App,
    pub caller: Caller,
    pub parts: Parts,
    pub message: Value,
}

/// `check_body` may reject a body that is valid JSON.
pub async fn handle_request(
    app: App,
    request: Request,
    check_body: fn(&[u8]) -> Result<()>,
    respond: impl AsyncFnOnce(McpRequest) -> Result<Response>,
) -> Response {
    let (parts, body) = request.into_parts();
    let body = read_body(body, MEGABYTE).await;
    let message = body
        .clone()
        .and_then(|bytes| parse_json(&bytes))
        .and_then(reject_batch);
    let request_id = message.as_ref().ok().map(|message| message["id"].clone());
    let request_id = request_id.filter(|id| id.is_string() || id.is_i64());
    let challenge = format!(
        "Bearer resource_metadata=\"{}/.well-known/oauth-protected-resource{}\"",
        crate::http::get_origin(&parts.headers),
        parts.uri.path()
    );
    let response = async {
        let caller = authenticate_request(&app, &parts).await?;
        match message.and_then(|message| check_body(&body?).map(|()| message)) {
            Ok(message) => {
                respond(McpRequest {
                    app,
                    caller,
                    parts,
                    message,
                })
                .await
            }
            Err(error) => Err(app
                .reject_request(&caller, AuditContext::new("mcp"), error)
                .await),
        }
    };
    let mut response = response
        .await
        .unwrap_or_else(|error| build_json_rpc_error(error, request_id));
    if let Some(value) = response.headers_mut().get_mut(header::WWW_AUTHENTICATE)
        && let Ok(challenge) = challenge.parse()
    {
        *value = challenge;
    }
    response
}

pub async fn authenticate_request(app: &App, parts: &Parts) -> Result<Caller> {
    check_origin(parts)?;
    authenticate_agent(app, parts).await
}

pub async fn dispatch_message(
    request: McpRequest,
    server: Server,
    provider: Box<dyn ToolProvider>,
) -> Result<Response> {
    let McpRequest {
        app,
        caller,
        mut parts,
        mut message,
    } = request;
    let is_call = message["method"] == "tools/call";
    if is_call && !message["params"]["name"].is_string() {
        // The transport responds to it without calling the server, so it is audited here.
        app.reject_request(
            &caller,
            AuditContext::new("mcp"),
            Error::invalid("name", "is required"),
        )
        .await;
    }
    let params = message
        .get_mut("params")
        .and_then(Value::as_object_mut)
        .filter(|_| is_call);
    let arguments = Mutex::new(
        params
            .and_then(|params| params.shift_remove("arguments"))
            .unwrap_or_default(),
    );
    let exchange = Arc::new(Exchange {
        app,
        caller,
        trace: Trace::current(),
        arguments,
        provider,
        raw_reply: OnceLock::new(),
        retry_after_seconds: OnceLock::new(),
    });
    parts.extensions.insert(exchange.clone());
    // Clients send many different `Accept` values, and all of them can read JSON.
    parts.headers.insert(
        header::ACCEPT,
        HeaderValue::from_static("application/json, text/event-stream"),
    );
    parts.headers.insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    // A deployment does not know its host names, so `check_origin` replaces the host allowlist.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts();
    let service = StreamableHttpService::new(
        move || Ok(server),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    let mut response = service
        .handle(Request::from_parts(parts, Body::from(message.to_string())))
        .await
        .into_response();
    if let Some(reply) = exchange.raw_reply.get() {
        let (head, placeholder) = response.into_parts();
        let placeholder = read_body(placeholder, MEGABYTE).await?;
        response = Response::from_parts(head, insert_reply(&placeholder, reply)?.into());
    }
    response.headers_mut().extend(
        exchange
            .retry_after_seconds
            .get()
            .map(|&seconds| (header::RETRY_AFTER, seconds.into())),
    );
    Ok(response)
}

/// Replaces the empty result in the response `placeholder`, but keeps the fields that the client's revision requires.
fn insert_reply(placeholder: &[u8], reply: &RawReply) -> Result<String> {
    type Fields<'a> = BTreeMap<String, &'a RawValue>;
    let mut response: Fields = serde_json::from_slice(placeholder)?;
    let mut result: Fields =
        serde_json::from_str(response.remove("result").map_or("{}", RawValue::get))?;
    let (name, value) = match reply {
        RawReply::Error(json) => ("error", RawValue::from_string(json.clone())?),
        RawReply::Result(json) => {
            result.remove("isError");
            result.extend(serde_json::from_str::<Fields>(json)?);
            ("result", to_raw_value(&result)?)
        }
    };
    response.insert(name.to_owned(), &value);
    Ok(serde_json::to_string(&response)?)
}

fn reject_batch(body: Value) -> Result<Value> {
    match body {
        Value::Object(_) => Ok(body),
        _ => bail!(
            Malformed,
            "the body must be one JSON-RPC message; batches are not supported"
        ),
    }
}

/// A web page may call only from the server's own origin. Over plain HTTP that must be a loopback
/// address, because of DNS rebinding.
fn check_origin(request: &Parts) -> Result<()> {
    let Some(origin) = request.headers.get(header::ORIGIN) else {
        return Ok(());
    };
    let is_same_origin = |origin: Url| {
        request
            .headers
            .get(header::HOST)
            .is_some_and(|host| host == origin.authority())
            && (origin.scheme() == "https" || is_loopback(&origin))
    };
    if !origin
        .to_str()
        .is_ok_and(|origin| origin.parse().is_ok_and(is_same_origin))
    {
        bail!(
            PermissionDenied,
            "pages of other origins may not call this server"
        );
    }
    Ok(())
}

/// The MCP schema does not allow a null `id`, so an unknown `request_id` is omitted.
pub fn build_json_rpc_error(error: Error, request_id: Option<Value>) -> Response {
    let code = match error {
        Error::Malformed(_) => -32700,
        _ if error.status().is_server_error() => -32603,
        _ => -32600,
    };
    let mut body = json!({
        "jsonrpc": "2.0",
        "error": { "code": code, "message": error.to_string(), "data": { "code": error.code() } },
    });
    if let Some(request_id) = request_id {
        body["id"] = request_id;
    }
    build_error_response(&error, body)
}
