//! The pinned definition of a tool, and the rules that compare it with the upstream's.

use model::text::is_slug;

use super::server::{McpServer, find_server};
use crate::prelude::*;

/// A change to only these fields does not suspend a tool, because agents are shown the pinned ones.
const DESCRIPTIVE_FIELDS: [&str; 4] = ["description", "title", "icons", "_meta"];
pub const MAX_TOOL_NAME_CHARS: usize = 128;

string_enum!(ToolStatus {
    Approved,
    Pending,
    Suspended,
    Blocked,
    Removed
});

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolPin {
    /// `<server>.<tool>`.
    pub(super) id: String,
    pub(super) server_id: Uuid,
    /// The approved definition.
    pub(super) pinned: Option<Value>,
    /// The upstream's definition, if it differs from `pinned`.
    pub(super) proposed: Option<Value>,
    pub(super) is_blocked: bool,
    /// The upstream no longer lists it. The pin stays, in case it returns.
    pub(super) is_removed: bool,
    pub(super) input_classification: Option<Classification>,
}

impl ToolPin {
    pub(super) fn new(server: &McpServer, tool: &str) -> Self {
        Self {
            id: format!("{}.{tool}", server.name),
            server_id: server.id,
            pinned: None,
            proposed: None,
            is_blocked: false,
            is_removed: false,
            input_classification: None,
        }
    }

    pub(super) fn get_tool_name(&self) -> &str {
        self.id.split_once('.').unwrap_or_default().1
    }

    pub(super) fn get_status(&self) -> ToolStatus {
        let list_behaviour = |definition: &Value| {
            let mut fields = definition.as_object().cloned().unwrap_or_default();
            fields.retain(|name, _| !DESCRIPTIVE_FIELDS.contains(&name.as_str()));
            fields
        };
        match (&self.pinned, &self.proposed) {
            _ if self.is_blocked => ToolStatus::Blocked,
            _ if self.is_removed => ToolStatus::Removed,
            (None, _) => ToolStatus::Pending,
            (Some(pinned), Some(proposed))
                if list_behaviour(pinned) != list_behaviour(proposed) =>
            {
                ToolStatus::Suspended
            }
            _ => ToolStatus::Approved,
        }
    }

    pub(super) fn needs_review(&self) -> bool {
        self.proposed.is_some() && !self.is_blocked && !self.is_removed
    }

    pub(super) fn get_current_definition(&self) -> &Value {
        self.proposed
            .as_ref()
            .or(self.pinned.as_ref())
            .unwrap_or_default()
    }

    /// `definition` is `None` if the upstream does not list the tool.
    pub(super) fn with_upstream_definition(mut self, definition: Option<&Value>) -> Self {
        self.is_removed = definition.is_none();
        if definition.is_some() {
            self.proposed = definition
                .filter(|_| definition != self.pinned.as_ref())
                .cloned();
        }
        self
    }

    pub(super) fn approve(&mut self) {
        self.pinned = self.proposed.take().or(self.pinned.take());
        self.is_blocked = false;
    }
}

impl Record for ToolPin {
    const KIND: &str = "mcp_tool";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| name == "input_classification",
        omitted: &["server_id"],
        hashed: &["pinned", "proposed"],
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        self.id.clone()
    }

    fn storage_key(id: &str) -> RelativeKey {
        let (server, tool) = id.split_once('.').unwrap_or_default();
        RelativeKey::new(format_pin_partition(server), tool)
    }
}

impl_passive_kind!(ToolPin);

fn format_pin_partition(server_name: &str) -> String {
    format!("mcp_tools#{server_name}")
}

pub async fn find_pin(
    context: &OperationContext,
    server: &McpServer,
    tool: &str,
) -> Result<Option<ToolPin>> {
    if !is_printable(tool, MAX_TOOL_NAME_CHARS) {
        return Ok(None);
    }
    let pin = context
        .find_unchecked::<ToolPin>(format!("{}.{tool}", server.name))
        .await?;
    Ok(pin.filter(|pin| pin.server_id == server.id))
}

pub async fn load_pins(context: &OperationContext, server: &McpServer) -> Result<Vec<ToolPin>> {
    let query = context.build_query(&format_pin_partition(&server.name));
    let mut pins = context.query_records::<ToolPin>(query).await?;
    pins.retain(|pin| pin.server_id == server.id);
    Ok(pins)
}

/// Keeps the `names` that are `<server>.*` or `<server>.<tool>` for a known server and tool.
pub async fn filter_capabilities(
    context: OperationContext,
    names: Vec<String>,
) -> Result<Vec<String>> {
    let is_valid = |(server, tool): &(&str, &str)| {
        is_slug(server, 100) && is_printable(tool, MAX_TOOL_NAME_CHARS)
    };
    let pairs = names
        .iter()
        .filter_map(|name| name.split_once('.'))
        .filter(is_valid)
        .collect_vec();
    let keys = pairs.iter().flat_map(|(server, tool)| {
        [
            McpServer::storage_key(server),
            ToolPin::storage_key(&format!("{server}.{tool}")),
        ]
    });
    context.prefetch_keys(keys.collect()).await?;
    let mut known = Vec::new();
    for (server_name, tool) in pairs {
        if let Some(server) = find_server(&context, server_name).await?
            && (tool == "*" || find_pin(&context, &server, tool).await?.is_some())
        {
            known.push(format!("{server_name}.{tool}"));
        }
    }
    Ok(known)
}
