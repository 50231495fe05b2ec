//! The MCP servers behind the gateway. The `mcp-client` crate contacts them.

use std::time::Duration;

use async_trait::async_trait;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use crate::egress_policy::EgressAllowlist;

pub const MAX_TOOL_COUNT: usize = 500;

pub struct Upstream {
    pub allowlist: EgressAllowlist,
    pub url: Url,
    pub headers: Vec<(String, SecretString)>,
    /// Masked in everything that the upstream sends.
    pub secrets: Vec<SecretString>,
    /// Covers all requests of one method of `McpClient`.
    pub timeout: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    /// The protocol revision.
    pub revision: String,
    /// `None` if the upstream is stateless.
    pub id: Option<String>,
}

/// The `result` or the `error` of a JSON-RPC response, as JSON.
pub enum Reply {
    Result { json: String, is_error: bool },
    Error { json: String },
}

pub struct ToolCall<'a> {
    pub name: &'a str,
    pub arguments: &'a Map<String, Value>,
    pub input_schema: &'a Value,
}

/// A request to an OAuth token endpoint.
pub struct TokenRequest {
    pub parameters: Vec<(&'static str, SecretString)>,
}

#[derive(Deserialize)]
pub struct Tokens {
    pub access_token: SecretString,
    pub refresh_token: Option<SecretString>,
    /// In seconds. Some providers send a string.
    #[serde(default)]
    pub expires_in: Value,
}

/// The messages contain no credential.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UpstreamError {
    /// The upstream did not process the request.
    #[error("{0}")]
    NotProcessed(String),
    #[error("the credential was rejected ({0})")]
    CredentialRejected(String),
    #[error("the server has ended the session, and its state is lost")]
    SessionExpired,
    /// The upstream may have processed the request.
    #[error("{0}")]
    Unknown(String),
}

/// No method sends a request twice.
#[async_trait]
pub trait McpClient: Send + Sync {
    /// Negotiates a revision, and opens a session if the upstream has them.
    async fn connect(&self, upstream: &Upstream) -> Result<Session, UpstreamError>;
    /// Returns the definition of every tool.
    async fn list_tools(
        &self,
        upstream: &Upstream,
        session: &Session,
    ) -> Result<Vec<Value>, UpstreamError>;
    async fn call_tool(
        &self,
        upstream: &Upstream,
        session: &Session,
        call: ToolCall<'_>,
    ) -> Result<Reply, UpstreamError>;
    async fn close_session(
        &self,
        upstream: &Upstream,
        session: &Session,
    ) -> Result<(), UpstreamError>;
    /// `endpoint` is the token endpoint, with the client's authentication in its headers.
    async fn request_tokens(
        &self,
        endpoint: &Upstream,
        request: TokenRequest,
    ) -> Result<Tokens, UpstreamError>;
}

/// Provides the secret from which the key that encrypts upstream credentials is derived.
#[async_trait]
pub trait CredentialKeySource: Send + Sync {
    async fn load_secret(&self) -> std::io::Result<SecretString>;
}
