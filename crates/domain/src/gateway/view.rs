//! Gets and lists MCP servers for users.

use shared::audit::hash_arguments;

use super::{
    access::get_input_classification,
    pins::{ToolPin, ToolStatus, load_pins},
    server::{CredentialType, Health, McpServer, ServerState, fetch_server, load_servers},
};
use crate::prelude::*;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ServerView {
    pub name: String,
    /// Alerts name the server by it.
    pub id: Uuid,
    pub url: String,
    pub classification: Classification,
    pub input_classification: Classification,
    /// The credentials themselves are never returned.
    pub credential_types: Vec<CredentialType>,
    pub protocol_revision: Option<String>,
    pub stateful: bool,
    pub health: Health,
    /// The number of tools that are new or have changed.
    pub review_count: usize,
    /// Empty in a list.
    pub tools: Vec<ToolView>,
    pub created_at: Time,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ToolView {
    pub name: String,
    pub status: ToolStatus,
    /// As the server last listed it.
    pub definition: Value,
    /// Send this to approve `definition`.
    pub definition_sha256: String,
    /// The approved definition that agents are shown, if it differs from `definition`.
    pub pinned_definition: Option<Value>,
    pub input_classification: Classification,
}

impl ToolView {
    pub(super) fn new(server: &McpServer, pin: ToolPin) -> Self {
        Self {
            name: pin.get_tool_name().to_owned(),
            status: pin.get_status(),
            definition: pin.get_current_definition().clone(),
            definition_sha256: hash_arguments(pin.get_current_definition()),
            input_classification: get_input_classification(server, &pin),
            pinned_definition: pin.pinned.filter(|_| pin.proposed.is_some()),
        }
    }

    pub fn needs_review(&self) -> bool {
        matches!(self.status, ToolStatus::Pending | ToolStatus::Suspended)
            || (self.status == ToolStatus::Approved && self.pinned_definition.is_some())
    }

    /// The lines of the pinned and the current definition, each with ` `, `-` or `+`.
    pub fn list_diff_lines(&self) -> Vec<(char, String)> {
        let format_definition = |definition: &Value| {
            let mut definition = definition.clone();
            definition.sort_all_objects();
            format!("{definition:#}\n")
        };
        let old = self
            .pinned_definition
            .as_ref()
            .map_or_default(format_definition);
        let new = format_definition(&self.definition);
        let diff = similar::TextDiff::from_lines(&old, &new);
        let convert = |change: similar::Change<&str>| {
            (
                change.tag().to_string().remove(0),
                change.value().trim_end().to_owned(),
            )
        };
        diff.iter_all_changes().map(convert).collect()
    }
}

impl ServerView {
    pub(super) fn new(server: McpServer, pins: Vec<ToolPin>) -> Self {
        Self {
            tools: pins
                .into_iter()
                .map(|pin| ToolView::new(&server, pin))
                .collect(),
            name: server.name,
            id: server.id,
            url: server.url,
            classification: server.classification,
            input_classification: server.input_classification,
            credential_types: server.credential_types,
            protocol_revision: server.revision,
            stateful: server.has_sessions,
            health: server.health,
            review_count: server.review_count,
            created_at: Time::from_uuid(server.id),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ServerName {
    pub name: String,
}

pub async fn get_server(context: OperationContext, input: ServerName) -> Result<ServerView> {
    let server = fetch_server(&context, &input.name).await?;
    let pins = load_pins(&context, &server).await?;
    Ok(ServerView::new(server, pins))
}

/// Reads what other transactions have committed.
pub async fn reload_view(context: &OperationContext, server: McpServer) -> Result<ServerView> {
    get_server(context.fork(), ServerName { name: server.name }).await
}

define_list!(ServerList {
    servers: ServerView
});

pub async fn list_servers(context: OperationContext, paging: Paging) -> Result<ServerList> {
    let mut servers = load_servers(&context).await?;
    servers.retain(|server| server.state == ServerState::Active);
    Ok(paging
        .slice(servers)?
        .map(|server| ServerView::new(server, Vec::new()))
        .into())
}
