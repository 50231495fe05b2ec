//! The record of an MCP server.

use model::{text::is_slug, upstream::UpstreamError};

use crate::{
    alerts::{AlertKind, raise_alert},
    prelude::*,
};

const SERVER_PARTITION: &str = "mcp_servers";
pub const REFRESH_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
/// Longer than the request that adds a server.
const CONNECTING_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);

string_enum!(ServerState {
    Connecting,
    Active,
    Deleted
});
string_enum!(CredentialType {
    Headers,
    ClientCredentials,
    AuthorizationCode
});
string_enum!(HealthStatus {
    Ok,
    Failed,
    CredentialExpired,
    NeedsAuthorization
});

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    pub status: HealthStatus,
    pub error: Option<String>,
    pub checked_at: Time,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct McpServer {
    /// Distinguishes it from a deleted server of the same name.
    pub(super) id: Uuid,
    pub(super) name: String,
    pub(super) state: ServerState,
    pub(super) url: String,
    pub(super) classification: Classification,
    pub(super) input_classification: Classification,
    pub(super) credential_types: Vec<CredentialType>,
    /// When an admin last entered credentials, so that the audit log shows it.
    pub(super) credentials_set_at: Option<Time>,
    /// Set once its first tools are pinned. Later ones need approval.
    pub(super) revision: Option<String>,
    pub(super) has_sessions: bool,
    pub(super) health: Health,
    /// The number of tools that await an admin's decision, as of the last refresh or decision.
    pub(super) review_count: usize,
    pub(super) refresh_at: Time,
}

impl Record for McpServer {
    const KIND: &str = "mcp_server";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |name| {
            matches!(
                name,
                "state"
                    | "classification"
                    | "input_classification"
                    | "credential_types"
                    | "credentials_set_at"
            )
        },
        omitted: &[
            "revision",
            "has_sessions",
            "health",
            "review_count",
            "refresh_at",
        ],
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        self.name.clone()
    }

    fn storage_key(name: &str) -> RelativeKey {
        RelativeKey::new(SERVER_PARTITION, name)
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        let is_active = self.state == ServerState::Active;
        Ok(IndexSpec {
            due: is_active.then_some((Queue::DEFAULT, self.refresh_at)),
            expires_at: (!is_active).then_some(self.refresh_at + DAY),
            ..IndexSpec::default()
        })
    }

    fn apply_expiry(&mut self, now: Time) {
        if self.state == ServerState::Connecting
            && Time::from_uuid(self.id) + CONNECTING_TIMEOUT <= now
        {
            self.state = ServerState::Deleted;
        }
    }
}

pub async fn find_server(context: &OperationContext, name: &str) -> Result<Option<McpServer>> {
    if !is_slug(name, 100) {
        return Ok(None);
    }
    Ok(context
        .find_unchecked::<McpServer>(name)
        .await?
        .filter(|server| server.state == ServerState::Active))
}

pub async fn fetch_server(context: &OperationContext, name: &str) -> Result<McpServer> {
    context.set_audit_subject(name);
    find_server(context, name)
        .await?
        .ok_or(Error::record_not_found("name", "MCP server"))
}

/// Reads `server` again in `context`. Returns `None` if it was deleted or its URL has changed.
pub async fn reload_server(
    context: &OperationContext,
    server: &McpServer,
) -> Result<Option<McpServer>> {
    let is_same = |current: &McpServer| {
        current.id == server.id
            && current.url == server.url
            && current.state != ServerState::Deleted
    };
    Ok(context.find_unchecked(&server.name).await?.filter(is_same))
}

/// Includes the servers that are being added.
pub async fn load_servers(context: &OperationContext) -> Result<Vec<McpServer>> {
    let query = context.build_query(SERVER_PARTITION);
    let mut servers = context.query_records::<McpServer>(query).await?;
    servers.retain(|server| server.state != ServerState::Deleted);
    Ok(servers)
}

impl McpServer {
    /// Raises an alert when its credential stops working.
    pub(super) fn set_health(
        &mut self,
        context: &OperationContext,
        error: Option<&UpstreamError>,
    ) -> Result<()> {
        let status = self.get_health_after(error);
        if status == HealthStatus::CredentialExpired
            && self.health.status != status
            && self.state == ServerState::Active
        {
            raise_alert(context, AlertKind::CredentialExpired, [self.id], 1)?;
        }
        self.health = Health {
            status,
            error: error.map(ToString::to_string),
            checked_at: context.now,
        };
        Ok(())
    }

    pub(super) fn get_health_after(&self, error: Option<&UpstreamError>) -> HealthStatus {
        match error {
            None => HealthStatus::Ok,
            Some(UpstreamError::CredentialRejected(_))
                if self.health.status == HealthStatus::NeedsAuthorization =>
            {
                self.health.status
            }
            Some(UpstreamError::CredentialRejected(_)) => HealthStatus::CredentialExpired,
            Some(_) => HealthStatus::Failed,
        }
    }
}
