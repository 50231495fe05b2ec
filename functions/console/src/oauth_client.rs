//! OAuth clients. None is stored: a client's id is the URL of its metadata document or, after dynamic registration,
//! the metadata itself.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use model::{
    egress_policy::{EgressAllowlist, is_loopback},
    text::is_slug,
};
use shared::bail_invalid;

use crate::prelude::*;

const REGISTERED_PREFIX: &str = "cgrd_";
/// An authorization URL must fit the cookie that holds it during a sign-in.
const MAX_CLIENT_ID_BYTES: usize = 1500;
#[rustfmt::skip]
const UNSAFE_SCHEMES: [&str; 9] = ["javascript", "vbscript", "data", "file", "blob", "about", "ftp", "ws", "wss"];

#[derive(Serialize, Deserialize)]
pub struct ClientMetadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    client_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client_name: Option<String>,
    redirect_uris: Vec<String>,
}

/// Accepts HTTPS, HTTP on loopback, and an application's own scheme.
fn parse_safe_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok().filter(|url| {
        url.fragment().is_none() && url.username().is_empty() && url.password().is_none()
    })?;
    (!UNSAFE_SCHEMES.contains(&url.scheme()) && (url.scheme() != "http" || is_loopback(&url)))
        .then_some(url)
}

impl ClientMetadata {
    /// Drops the unsafe redirect URIs, and sets `client_id`.
    pub fn register(mut self) -> Result<Self> {
        self.redirect_uris
            .retain(|uri| parse_safe_url(uri).is_some());
        if self.redirect_uris.is_empty() {
            bail_invalid!(
                "redirect_uris",
                "must have an https, loopback or application URI"
            );
        }
        (self.client_id, self.client_name) = (
            None,
            self.client_name.map(|name| truncate_chars(&name, 100)),
        );
        let client_id = format!(
            "{REGISTERED_PREFIX}{}",
            BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&self)?)
        );
        if client_id.len() > MAX_CLIENT_ID_BYTES {
            bail_invalid!("redirect_uris", "must total at most 900 bytes");
        }
        Ok(Self {
            client_id: Some(client_id),
            ..self
        })
    }

    pub async fn load(client_id: &str, allowlist: &EgressAllowlist) -> Result<Self> {
        let reject = |problem: &str| Error::invalid("client_id", problem);
        if client_id.len() > MAX_CLIENT_ID_BYTES {
            return Err(reject("is too long"));
        }
        if let Some(encoded) = client_id.strip_prefix(REGISTERED_PREFIX) {
            let metadata = BASE64_URL_SAFE_NO_PAD
                .decode(encoded)
                .ok()
                .and_then(|json| serde_json::from_slice(&json).ok());
            return Ok(Self {
                client_id: None,
                ..metadata.ok_or_else(|| reject("is not registered"))?
            });
        }
        parse_safe_url(client_id)
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| reject("is neither registered nor an https URL"))?;
        let document: Self = user_auth::fetch_document(client_id, allowlist)
            .await
            .map_err(|cause| reject(&format!("names a document that cannot be read: {cause}")))?;
        (document.client_id.as_deref() == Some(client_id))
            .then_some(document)
            .ok_or_else(|| reject("differs from the `client_id` in its document"))
    }

    /// The name is the client's own claim, so a document's host is added.
    pub fn format_name(&self) -> String {
        let name = truncate_chars(
            self.client_name.as_deref().unwrap_or("An unnamed client"),
            100,
        );
        match self.client_id.as_deref().and_then(parse_safe_url) {
            Some(url) => format!("{name} ({})", url.authority()),
            None => name,
        }
    }

    /// Returns `uri` if it is registered exactly. A loopback URI may have any port.
    pub fn find_redirect_uri(&self, uri: &str) -> Option<Url> {
        let url = parse_safe_url(uri)?;
        let matches_loopback = |registered: &String| {
            parse_safe_url(registered).is_some_and(|mut registered| {
                is_loopback(&registered)
                    && registered.set_port(url.port()).is_ok()
                    && registered == url
            })
        };
        self.redirect_uris
            .iter()
            .any(|registered| registered == uri || matches_loopback(registered))
            .then_some(url)
    }
}

/// Whether `path` is an MCP endpoint.
pub fn is_resource_path(path: &str) -> bool {
    path == api::mcp::PATH
        || path
            .strip_prefix("/api/v1/gateway/")
            .is_some_and(|name| is_slug(name, 100))
}

/// Returns the path of the `resource` parameter. A client would send its token to any other origin that it names.
pub fn parse_resource(resource: &str, origin: &str) -> Result<String> {
    let path = Url::parse(resource)
        .ok()
        .filter(|url| Url::parse(origin).is_ok_and(|own| own.origin() == url.origin()))
        .map(|url| url.path().trim_end_matches('/').to_owned());
    path.filter(|path| is_resource_path(path)).ok_or_else(|| {
        Error::invalid(
            "resource",
            format!("must be {origin}/api/v1/mcp or the URL of one of its gateway endpoints"),
        )
    })
}
