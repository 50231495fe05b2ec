//! The MCP methods.

use std::{
    borrow::Cow,
    sync::{Mutex, OnceLock},
};

use async_trait::async_trait;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock,
        CustomRequest, CustomResult, ErrorCode, Implementation, ListToolsResult,
        PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
};

use crate::prelude::*;

/// Oldest first. All but the last have a handshake, and can have sessions.
pub const REVISIONS: &[ProtocolVersion] = &[
    ProtocolVersion::V_2025_03_26,
    ProtocolVersion::V_2025_06_18,
    ProtocolVersion::V_2025_11_25,
    ProtocolVersion::V_2026_07_28,
];

#[derive(Clone, Copy)]
pub struct Server {
    pub instructions: &'static str,
    pub revisions: &'static [ProtocolVersion],
}

/// JSON that replaces the result of a method without passing through `rmcp`'s types, which drop unknown fields.
pub enum RawReply {
    Result(String),
    Error(String),
}

/// The tools of an endpoint. A method may set `Exchange::raw_reply`.
#[async_trait]
pub trait ToolProvider: Send + Sync {
    async fn list_tools(&self, exchange: &Exchange) -> Result<Vec<Tool>>;
    async fn call_tool(
        &self,
        exchange: &Exchange,
        name: &str,
        arguments: Value,
    ) -> Result<CallToolResult>;
}

/// An error is a tool result, which the model reads. Some clients disconnect on an HTTP error.
pub fn build_tool_error(code: &str, message: impl std::fmt::Display) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(format!("{code}: {message}"))])
}

/// The state of one request, which the HTTP handler and the server share.
pub struct Exchange {
    pub app: App,
    pub caller: Caller,
    pub trace: Trace,
    /// A tool call's arguments. They bypass `rmcp`, so that the pipeline validates them.
    pub arguments: Mutex<Value>,
    pub provider: Box<dyn ToolProvider>,
    pub raw_reply: OnceLock<RawReply>,
    pub retry_after_seconds: OnceLock<i64>,
}

fn get_exchange(context: &RequestContext<RoleServer>) -> Result<Arc<Exchange>, ErrorData> {
    context
        .extensions
        .get::<Parts>()
        .and_then(|request| request.extensions.get().cloned())
        .ok_or_else(|| ErrorData::internal_error("the request has no caller", None))
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(
                "countersign",
                env!("CARGO_PKG_VERSION"),
            ))
            .with_instructions(self.instructions)
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(self.revisions)
    }

    /// `initialize` is routed here too, if its parameters are invalid.
    async fn on_custom_request(
        &self,
        request: CustomRequest,
        context: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        let has_handshake = context.protocol_version() != Some(ProtocolVersion::V_2026_07_28);
        Err(match request.method.as_str() {
            "initialize" if has_handshake => ErrorData::invalid_params(
                "initialize needs `protocolVersion`, `capabilities`, and `clientInfo` with `name` and `version`",
                None,
            ),
            _ => ErrorData::new(
                ErrorCode::METHOD_NOT_FOUND,
                "this server has only tools",
                None,
            ),
        })
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let exchange = get_exchange(&context)?;
        let tools = exchange
            .provider
            .list_tools(&exchange)
            .await
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(ListToolsResult::with_all_items(tools)
            .with_cache_scope(CacheScope::Private)
            .with_ttl_ms(0))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let exchange = get_exchange(&context)?;

        let arguments = exchange
            .arguments
            .lock()
            .map_or_default(|mut arguments| arguments.take());
        let call = exchange
            .provider
            .call_tool(&exchange, &request.name, arguments);
        let result = exchange.trace.clone().scope(call).await;
        if let Err(Error::RateLimited {
            retry_after_seconds,
            ..
        }) = result
        {
            exchange
                .retry_after_seconds
                .get_or_init(|| retry_after_seconds);
        }
        match result {
            Ok(result) => Ok(result.into()),
            Err(Error::MethodNotFound(message)) => Err(ErrorData::invalid_params(
                message.replace("`grc.", "`grc_"),
                None,
            )),
            Err(error) => Ok(build_tool_error(error.code(), error).into()),
        }
    }
}
