//! A third-party MCP server, with an OAuth token endpoint, on the loopback interface.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
    routing::post,
};
use futures::stream;
use serde_json::{Value, json};

use crate::{
    client::{Client, TestResponse},
    json::merge_json,
    network::serve_on_loopback,
};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Dialect {
    /// A handshake, no session, and JSON responses.
    #[default]
    Stateless,
    /// A session, and event-stream responses.
    Stateful,
    /// Only the revision without a handshake.
    WithoutHandshake,
}

#[derive(Default)]
pub struct UpstreamState {
    dialect: Dialect,
    pub tools: Vec<Value>,
    /// The headers and the `params` of each `tools/call`.
    pub calls: Vec<(HeaderMap, Value)>,
    pub open_sessions: Vec<String>,
    /// If set, any other `Authorization` header gets 401. The token endpoint replaces it.
    pub authorization: Option<String>,
    pub token_requests: Vec<HashMap<String, String>>,
    pub rejects_grants: bool,
}

#[derive(Clone)]
pub struct MockUpstream {
    pub url: String,
    state: Arc<Mutex<UpstreamState>>,
}

pub fn build_tool(name: &str) -> Value {
    let schema = json!({ "type": "object", "properties": { "amount": {}, "text": {} } });
    let annotations = json!({ "readOnlyHint": name == "search" });
    json!({ "name": name, "description": "A tool.", "inputSchema": schema, "annotations": annotations, "x-vendor": 1 })
}

/// The result of a call with `arguments`.
pub fn build_result(arguments: &Value) -> Value {
    let image = json!({ "type": "image", "data": "AA==", "mimeType": "image/png", "x-vendor": 1 });
    json!({ "content": [image], "structuredContent": { "received": arguments }, "x-vendor": [1] })
}

impl MockUpstream {
    /// It has the tools `refund` and `search`. The argument `text` can select a fault.
    pub async fn start(dialect: Dialect) -> Self {
        let tools = ["refund", "search"].map(build_tool).to_vec();
        let state = Arc::new(Mutex::new(UpstreamState {
            dialect,
            tools,
            ..Default::default()
        }));
        let routes = Router::new()
            .route("/", post(handle_message).delete(end_session))
            .route("/token", post(issue_token));
        Self {
            url: serve_on_loopback(routes.with_state(state.clone())).await,
            state,
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, UpstreamState> {
        self.state.lock().unwrap()
    }

    /// Adds it as the server `name`, with further `fields`.
    pub async fn register(&self, admin: &Client, name: &str, fields: Value) -> TestResponse {
        admin
            .post(
                "/mcp-servers",
                merge_json(json!({ "name": name, "url": self.url }), fields),
            )
            .await
    }

    pub fn build_oauth_client(&self, has_user_grant: bool) -> Value {
        let authorization_url = has_user_grant.then(|| format!("{}/authorize", self.url));
        json!({ "token_url": format!("{}/token", self.url), "client_id": "id", "client_secret": "client-secret", "authorization_url": authorization_url })
    }
}

type SharedState = State<Arc<Mutex<UpstreamState>>>;

fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

async fn handle_message(
    State(state): SharedState,
    headers: HeaderMap,
    Json(mut message): Json<Value>,
) -> Response {
    let mut state = state.lock().unwrap();
    let authorization = get_header(&headers, "authorization");
    if state
        .authorization
        .as_deref()
        .is_some_and(|expected| authorization != Some(expected))
    {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let is_stateful = state.dialect == Dialect::Stateful;
    let mut session_id = get_header(&headers, "mcp-session-id")
        .unwrap_or_default()
        .to_owned();
    let params = message["params"].take();
    let result = match message["method"].as_str().unwrap() {
        "initialize" if state.dialect == Dialect::WithoutHandshake => {
            return StatusCode::BAD_REQUEST.into_response();
        }
        "initialize" => {
            session_id = uuid::Uuid::new_v4().to_string();
            state
                .open_sessions
                .extend(is_stateful.then(|| session_id.clone()));
            json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "mock", "version": "1" } })
        }
        _ if is_stateful && !state.open_sessions.contains(&session_id) => {
            return StatusCode::NOT_FOUND.into_response();
        }
        "server/discover" => json!({ "supportedVersions": ["2026-07-28"] }),
        "tools/list" => json!({ "tools": state.tools }),
        "tools/call" => {
            state.calls.push((headers.clone(), params.clone()));
            match params["arguments"]["text"].as_str().unwrap_or_default() {
                "fault:malformed" => return "{not json".into_response(),
                "fault:crash" => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
                "fault:redirect" => return Redirect::temporary("/").into_response(),
                "fault:slow" => return Body::from_stream(stream::pending::<Result<String, Infallible>>()).into_response(),
                "fault:endless" => {
                    let events = stream::repeat(Ok::<_, Infallible>(format!("data: {}\n\n", "x".repeat(9999))));
                    return ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response();
                }
                "fault:error" => return Json(json!({ "jsonrpc": "2.0", "id": message["id"], "error": { "code": 7, "message": "No." } })).into_response(),
                "fault:oversized" => json!({ "content": [{ "type": "text", "text": "x".repeat(5 << 20) }] }),
                "fault:echo" => json!({ "content": [{ "type": "text", "text": authorization }] }),
                _ => build_result(&params["arguments"]),
            }
        }
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    let response = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
    if !is_stateful {
        return Json(response).into_response();
    }
    let notification = json!({ "jsonrpc": "2.0", "method": "notifications/message" });
    let headers = [
        ("content-type", "text/event-stream"),
        ("mcp-session-id", &session_id),
    ];
    (
        headers,
        format!(
            "id: 1\ndata:\n\ndata: {notification}\n\nevent: message\r\ndata: {response}\r\n\r\n"
        ),
    )
        .into_response()
}

async fn end_session(State(state): SharedState, headers: HeaderMap) {
    state
        .lock()
        .unwrap()
        .open_sessions
        .retain(|id| Some(id.as_str()) != get_header(&headers, "mcp-session-id"));
}

async fn issue_token(State(state): SharedState, body: String) -> Response {
    let mut state = state.lock().unwrap();
    if state.rejects_grants {
        return (
            StatusCode::BAD_REQUEST,
            Json(json!({ "error": "invalid_grant" })),
        )
            .into_response();
    }
    state.token_requests.push(
        url::form_urlencoded::parse(body.as_bytes())
            .into_owned()
            .collect(),
    );
    let number = state.token_requests.len();
    state.authorization = Some(format!("Bearer access-token-{number}"));
    let [access_token, refresh_token] =
        ["access", "refresh"].map(|kind| format!("{kind}-token-{number}"));
    Json(json!({ "access_token": access_token, "refresh_token": refresh_token, "expires_in": 300 }))
        .into_response()
}

impl Client {
    /// Sends the JSON-RPC request `method` to the gateway's endpoint for `server`.
    pub async fn send_to_gateway(&self, server: &str, method: &str, params: Value) -> TestResponse {
        self.post(
            &format!("/gateway/{server}"),
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }),
        )
        .await
    }

    /// `tool` is `<server>.<tool>`. Returns the JSON-RPC `result`.
    pub async fn call_gateway_tool(&self, tool: &str, arguments: Value) -> Value {
        let (server, name) = tool.split_once('.').unwrap();
        let mut body = self
            .send_to_gateway(
                server,
                "tools/call",
                json!({ "name": name, "arguments": arguments }),
            )
            .await
            .body;
        assert!(body["result"].is_object(), "{body}");
        body["result"].take()
    }

    /// Starts an authorization-code grant for `server`, and returns the parameters of the provider's page.
    pub async fn start_authorization(&self, server: &str) -> HashMap<String, String> {
        let request = json!({ "redirect_uri": "http://localhost/console/mcp-authorization" });
        let link = self
            .post(&format!("/mcp-servers/{server}/authorization"), request)
            .await
            .expect_success();
        url::Url::parse(link["url"].as_str().unwrap())
            .unwrap()
            .query_pairs()
            .into_owned()
            .collect()
    }
}

/// Asserts that a tool's `result` is an error whose text contains `expected_text`, and returns that text.
#[track_caller]
pub fn expect_tool_error(result: &Value, expected_text: &str) -> String {
    let text = result["content"][0]["text"].as_str().unwrap_or_default();
    assert!(
        result["isError"] == true && text.contains(expected_text),
        "{result}"
    );
    text.to_owned()
}
