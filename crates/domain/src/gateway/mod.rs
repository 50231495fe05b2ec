//! The gateway: third-party MCP servers, their pinned tools, and agents' calls to them.

mod access;
mod arguments;
mod credentials;
mod execution;
mod grant;
mod intent;
mod listing;
mod pins;
mod refresh;
mod registration;
mod server;
mod sessions;
mod upstream;
mod view;

use credentials::StoredCredential;
pub use credentials::{ClientAuthentication, OAuthClient};
pub use execution::{CALL_GATEWAY_TOOL, GatewayResponse};
pub use grant::{AuthorizationLink, AuthorizationRequest, AuthorizationResponse};
use grant::{exchange_code, stage_code_exchange, start_authorization};
pub use intent::{Decision, GatewayCall};
pub use listing::Endpoint;
pub use pins::ToolStatus;
use pins::{ToolPin, filter_capabilities};
pub use registration::{NewServer, ServerOptions, ServerUpdate, ToolDecision, ToolUpdate};
use registration::{
    connect_new_server, delete_server, refresh_after_update, refresh_and_view, stage_addition,
    stage_refresh, stage_update, update_tool,
};
use server::McpServer;
pub use server::{CredentialType, Health, HealthStatus, ServerState};
use sessions::UpstreamSession;
pub use sessions::end_client_session;
pub use view::{ServerList, ServerName, ServerView, ToolView};
use view::{get_server, list_servers};

use crate::prelude::*;

/// The arguments that hold credentials.
const SECRET_ARGUMENTS: &[&str] = &["headers", "oauth", "code", "state"];

define_operations! {
    ADD_MCP_SERVER: NewServer => ServerView =
        Operation::external("add_mcp_server", stage_addition, connect_new_server,
            "Connect to an MCP server, and pin the definitions of its tools.")
            .creates_record()
            .open_world()
            .omit_arguments(SECRET_ARGUMENTS)
            .post("/mcp-servers");
    LIST_MCP_SERVERS: Paging => ServerList =
        Operation::read("list_mcp_servers", list_servers,
            "List MCP servers by name, without their tools.")
            .get("/mcp-servers");
    GET_MCP_SERVER: ServerName => ServerView =
        Operation::read("get_mcp_server", get_server,
            "Get an MCP server, with its tools and its health.")
            .get("/mcp-servers/{name}");
    UPDATE_MCP_SERVER: ServerUpdate => ServerView =
        Operation::external("update_mcp_server", stage_update, refresh_after_update,
            "Update an MCP server. Omitted fields are unchanged, but a new `url` needs its credentials again.")
            .open_world()
            .omit_arguments(SECRET_ARGUMENTS)
            .put("/mcp-servers/{name}");
    DELETE_MCP_SERVER: ServerName => ServerView =
        Operation::update("delete_mcp_server", delete_server,
            "Delete an MCP server and its credentials.")
            .delete("/mcp-servers/{name}");
    REFRESH_MCP_SERVER: ServerName => ServerView =
        Operation::external("refresh_mcp_server", stage_refresh, refresh_and_view,
            "Compare the server's tools with their pins now.")
            .open_world()
            .post("/mcp-servers/{name}/refresh");
    DECIDE_MCP_TOOL: ToolUpdate => ToolView =
        Operation::update("decide_mcp_tool", update_tool,
            "Approve a tool's current definition, block the tool, or lower what it may be sent.")
            .put("/mcp-servers/{name}/tools/{tool}");
    START_MCP_AUTHORIZATION: AuthorizationRequest => AuthorizationLink =
        Operation::update("start_mcp_authorization", start_authorization,
            "Start an authorization-code grant, as the console does.")
            .post("/mcp-servers/{name}/authorization");
    FINISH_MCP_AUTHORIZATION: AuthorizationResponse => ServerView =
        Operation::external("finish_mcp_authorization", stage_code_exchange, exchange_code,
            "Finish an authorization-code grant with the parameters of the provider's redirect.")
            .open_world()
            .omit_arguments(SECRET_ARGUMENTS)
            .put("/mcp-servers/{name}/authorization");
}

pub fn build_feature() -> Feature {
    Feature {
        filter_external_capabilities: Some(|context, names| {
            Box::pin(filter_capabilities(context, names))
        }),
        ..Feature::new(list_operations())
            .with_kind::<McpServer>()
            .with_kind::<ToolPin>()
            .with_kind::<StoredCredential>()
            .with_kind::<UpstreamSession>()
    }
}
