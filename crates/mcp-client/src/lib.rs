//! An MCP client for Streamable HTTP in any revision. It passes results through unparsed and never
//! repeats a request, which is why it is not `rmcp`'s.

mod headers;
mod masking;
mod transport;

use std::sync::Arc;

use async_trait::async_trait;
use model::upstream::{
    MAX_TOOL_COUNT, McpClient, Reply, Session, TokenRequest, Tokens, ToolCall, Upstream,
    UpstreamError,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use transport::{Message, Transport, limit_time};

const HANDSHAKE_REVISION: &str = "2025-11-25";
/// The first revision without a handshake.
const STATELESS_REVISION: &str = "2026-07-28";
/// The definitions must fit one response of the API.
const MAX_TOOL_LIST_BYTES: usize = 2 << 20;

#[derive(Default)]
struct HttpMcpClient(Transport);

pub fn build_client() -> Arc<dyn McpClient> {
    Arc::<HttpMcpClient>::default()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Handshake {
    protocol_version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolPage {
    tools: Vec<Value>,
    next_cursor: Option<String>,
}

fn build_client_info() -> Value {
    json!({ "name": "countersign", "version": env!("CARGO_PKG_VERSION") })
}

fn build_message(session: &Session, method: &'static str, mut params: Value) -> Message {
    let mut headers = headers::list_session_headers(session);
    if session.revision.as_str() >= STATELESS_REVISION {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": session.revision,
            "io.modelcontextprotocol/clientInfo": build_client_info(),
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        headers.push(("mcp-method".to_owned(), method.to_owned()));
    }
    Message {
        method,
        params,
        headers,
    }
}

fn parse_result<T: DeserializeOwned>(method: &str, reply: Reply) -> Result<T, UpstreamError> {
    let cause = match reply {
        Reply::Result { json, .. } => match serde_json::from_str(&json) {
            Ok(result) => return Ok(result),
            Err(_) => "an invalid result".to_owned(),
        },
        Reply::Error { json } => format!("the error {}", model::text::truncate_chars(&json, 300)),
    };
    Err(UpstreamError::NotProcessed(format!(
        "`{method}` returned {cause}"
    )))
}

impl HttpMcpClient {
    async fn initialize(&self, upstream: &Upstream) -> Result<Session, UpstreamError> {
        let params = json!({ "protocolVersion": HANDSHAKE_REVISION, "capabilities": {}, "clientInfo": build_client_info() });
        let message = Message {
            method: "initialize",
            params,
            headers: Vec::new(),
        };
        let (reply, id) = self.0.send_request(upstream, message).await?;
        let Handshake { protocol_version } = parse_result("initialize", reply)?;
        let revision =
            Some(protocol_version).filter(|revision| revision.len() == HANDSHAKE_REVISION.len());
        let session = Session {
            revision: revision.unwrap_or(HANDSHAKE_REVISION.to_owned()),
            id,
        };
        let notification = build_message(&session, "notifications/initialized", json!({}));
        self.0
            .send_notification(upstream, notification)
            .await
            .map(|()| session)
    }

    /// Prefers the handshake, because a server that has both keeps state only with it.
    async fn negotiate(&self, upstream: &Upstream) -> Result<Session, UpstreamError> {
        let error = match self.initialize(upstream).await {
            Err(error @ UpstreamError::NotProcessed(_)) => error,
            result => return result,
        };
        let session = Session {
            revision: STATELESS_REVISION.to_owned(),
            id: None,
        };
        match self
            .0
            .send_request(
                upstream,
                build_message(&session, "server/discover", json!({})),
            )
            .await
        {
            Ok((Reply::Result { .. }, _)) => Ok(session),
            _ => Err(error),
        }
    }

    async fn list_all_pages(
        &self,
        upstream: &Upstream,
        session: &Session,
    ) -> Result<Vec<Value>, UpstreamError> {
        let mut tools = Vec::new();
        let mut params = json!({});
        let mut byte_count = 0;
        loop {
            let (reply, _) = self
                .0
                .send_request(upstream, build_message(session, "tools/list", params))
                .await?;
            let (Reply::Result { json, .. } | Reply::Error { json }) = &reply;
            byte_count += json.len();
            if byte_count > MAX_TOOL_LIST_BYTES {
                return Err(UpstreamError::NotProcessed(
                    "its tool definitions exceed the limit of 2 MB".to_owned(),
                ));
            }
            let page: ToolPage = parse_result("tools/list", reply)?;
            tools.extend(page.tools);
            if tools.len() > MAX_TOOL_COUNT {
                return Err(UpstreamError::NotProcessed(format!(
                    "it has more than the limit of {MAX_TOOL_COUNT} tools"
                )));
            }
            match page.next_cursor.filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(tools),
            }
        }
    }
}

#[async_trait]
impl McpClient for HttpMcpClient {
    async fn connect(&self, upstream: &Upstream) -> Result<Session, UpstreamError> {
        limit_time(upstream, self.negotiate(upstream)).await
    }

    async fn list_tools(
        &self,
        upstream: &Upstream,
        session: &Session,
    ) -> Result<Vec<Value>, UpstreamError> {
        limit_time(upstream, self.list_all_pages(upstream, session)).await
    }

    async fn call_tool(
        &self,
        upstream: &Upstream,
        session: &Session,
        call: ToolCall<'_>,
    ) -> Result<Reply, UpstreamError> {
        let mut message = build_message(
            session,
            "tools/call",
            json!({ "name": call.name, "arguments": call.arguments }),
        );
        if session.revision.as_str() >= STATELESS_REVISION {
            message.headers.extend(headers::list_call_headers(&call));
        }
        limit_time(upstream, async {
            Ok(self.0.send_request(upstream, message).await?.0)
        })
        .await
    }

    async fn close_session(
        &self,
        upstream: &Upstream,
        session: &Session,
    ) -> Result<(), UpstreamError> {
        limit_time(
            upstream,
            self.0
                .send_delete(upstream, headers::list_session_headers(session)),
        )
        .await
    }

    async fn request_tokens(
        &self,
        endpoint: &Upstream,
        request: TokenRequest,
    ) -> Result<Tokens, UpstreamError> {
        limit_time(endpoint, self.0.request_tokens(endpoint, request)).await
    }
}
