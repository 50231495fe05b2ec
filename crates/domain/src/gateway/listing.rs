//! What an agent is told about a server, apart from its calls.

use super::{
    access::authorize_tool,
    pins::{ToolPin, ToolStatus, load_pins},
    server::{McpServer, find_server},
};
use crate::prelude::*;

pub struct Endpoint(McpServer);

impl Endpoint {
    /// Takes a rate-limit permit, because each request reads the store.
    pub async fn load(context: &OperationContext, server_name: &str) -> Result<Self> {
        let (server, ()) = try_join!(
            find_server(context, server_name),
            context.app.apply_rate_limit(&context.caller, None)
        )?;
        server
            .map(Self)
            .ok_or_else(|| build_unknown_server_error(server_name))
    }

    /// Whether the upstream keeps state in sessions, so that clients need one too.
    pub fn has_sessions(&self) -> bool {
        self.0.has_sessions
    }

    /// The pinned definitions of the tools that the calling agent may call.
    pub async fn list_tools(&self, context: &OperationContext) -> Result<Vec<Value>> {
        let Some(agent) = context
            .caller
            .agent()
            .filter(|agent| agent.status == AgentStatus::Active)
        else {
            return Ok(Vec::new());
        };
        let is_allowed = |pin: &ToolPin| {
            pin.get_status() == ToolStatus::Approved
                && authorize_tool(agent, &self.0, &pin.id).is_ok()
        };
        let pins = load_pins(context, &self.0).await?;
        Ok(pins
            .into_iter()
            .filter(is_allowed)
            .filter_map(|pin| pin.pinned)
            .collect_vec())
    }
}

pub fn build_unknown_server_error(name: &str) -> Error {
    Error::NotFound(format!("there is no MCP server {}", quote_truncated(name)))
}
