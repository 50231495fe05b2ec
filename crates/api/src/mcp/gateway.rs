//! Serves the tools of a third-party MCP server at `/api/v1/gateway/{name}`.

use async_trait::async_trait;
use axum::{extract::Path, http::HeaderName};
use domain::gateway::{CALL_GATEWAY_TOOL, Endpoint, GatewayResponse, end_client_session};
use rmcp::model::{CallToolResult, Tool};
use shared::engine::OperationContext;
use uuid::Uuid;

use super::{
    server::{Exchange, REVISIONS, RawReply, Server, ToolProvider, build_tool_error},
    transport::{
        McpRequest, authenticate_request, build_json_rpc_error, dispatch_message, handle_request,
    },
    unique_keys::reject_duplicate_keys,
};
use crate::prelude::*;

pub const PATH: &str = "/api/v1/gateway/{name}";
const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
const INSTRUCTIONS: &str = "Countersign audits every call to these tools. You see only those that you may call. \
    A call that needs approval returns an error with the approval's id: repeat it unchanged once it is approved.";

pub fn build_routes() -> Router<App> {
    let handle_post = |State(app), Path(server_name): Path<String>, request: Request| {
        handle_request(app, request, reject_duplicate_keys, |request| {
            respond(request, server_name)
        })
    };
    Router::new().route(PATH, post(handle_post).delete(end_session))
}

async fn respond(mut request: McpRequest, server_name: String) -> Result<Response> {
    let session_id = take_session_id(&mut request.parts);
    let context = OperationContext::new(&request.app, &request.caller);
    // A call reads the server in its own transaction.
    let endpoint = match request.message["method"] == "tools/call" {
        true => None,
        false => Some(Endpoint::load(&context, &server_name).await?),
    };
    let has_sessions = endpoint.as_ref().is_some_and(Endpoint::has_sessions);
    let opens_session = has_sessions && request.message["method"] == "initialize";
    let server = Server {
        instructions: INSTRUCTIONS,
        revisions: &REVISIONS[..REVISIONS.len() - usize::from(has_sessions)],
    };
    let mut response = dispatch_message(
        request,
        server,
        Box::new(UpstreamTools {
            server_name,
            session_id,
            endpoint,
        }),
    )
    .await?;
    if opens_session {
        let session_id =
            HeaderValue::try_from(Uuid::new_v4().to_string()).map_err(Error::internal)?;
        response.headers_mut().insert(SESSION_HEADER, session_id);
    }
    Ok(response)
}

fn take_session_id(parts: &mut Parts) -> Option<String> {
    Some(
        parts
            .headers
            .remove(SESSION_HEADER)?
            .to_str()
            .ok()?
            .to_owned(),
    )
}

async fn end_session(
    State(app): State<App>,
    Path(server_name): Path<String>,
    mut parts: Parts,
) -> Response {
    let end = async {
        let caller = authenticate_request(&app, &parts).await?;
        Endpoint::load(&OperationContext::new(&app, &caller), &server_name).await?;
        let session_id = take_session_id(&mut parts)
            .ok_or_else(|| Error::invalid("Mcp-Session-Id", "is required"))?;
        end_client_session(&app, &caller, &server_name, &session_id).await
    };
    match end.await {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => build_json_rpc_error(error, None),
    }
}

struct UpstreamTools {
    server_name: String,
    session_id: Option<String>,
    endpoint: Option<Endpoint>,
}

#[async_trait]
impl ToolProvider for UpstreamTools {
    async fn list_tools(&self, exchange: &Exchange) -> Result<Vec<Tool>> {
        let endpoint = self
            .endpoint
            .as_ref()
            .ok_or_else(|| Error::internal("a tools/list request has no endpoint"))?;
        let tools = endpoint
            .list_tools(&OperationContext::new(&exchange.app, &exchange.caller))
            .await?;
        exchange
            .raw_reply
            .get_or_init(|| RawReply::Result(json!({ "tools": tools }).to_string()));
        Ok(Vec::new())
    }

    async fn call_tool(
        &self,
        exchange: &Exchange,
        name: &str,
        arguments: Value,
    ) -> Result<CallToolResult> {
        let mut call =
            json!({ "server": self.server_name, "tool": name, "session_id": self.session_id });
        call["arguments"] = arguments;
        let outcome = exchange
            .app
            .invoke(
                &exchange.caller,
                Invocation::new(&CALL_GATEWAY_TOOL, Ok(call)),
            )
            .await?;
        let reply = match serde_json::from_value(outcome.into_response())? {
            GatewayResponse::Result(json) => RawReply::Result(json),
            GatewayResponse::UpstreamError(json) => RawReply::Error(json),
            GatewayResponse::Failure { code, message } if code == "method_not_found" => {
                return Err(Error::MethodNotFound(message));
            }
            GatewayResponse::Failure { code, message } => {
                return Ok(build_tool_error(&code, message));
            }
        };
        exchange.raw_reply.get_or_init(|| reply);
        Ok(CallToolResult::success(Vec::new()))
    }
}
