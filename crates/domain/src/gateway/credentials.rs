//! An upstream's credentials, which are stored only encrypted.

use model::upstream::CredentialKeySource;
use shared::cipher::Cipher;

use super::server::{CredentialType, McpServer};
use crate::prelude::*;

const MAX_HEADER_COUNT: usize = 20;
/// The transport sets these, and those that start with `mcp-`.
const RESERVED_HEADERS: [&str; 8] = [
    "host",
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "transfer-encoding",
    "user-agent",
];

string_enum!(ClientAuthentication {
    ClientSecretBasic,
    ClientSecretPost
});

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct OAuthClient {
    #[schemars(length(max = 2048))]
    pub token_url: String,
    /// With it, an admin gives an authorization-code grant in the console. Without it, the client-credentials grant is used.
    #[schemars(length(max = 2048), extend("x-token" = true))]
    pub authorization_url: Option<String>,
    #[schemars(length(min = 1, max = 2048))]
    pub client_id: String,
    #[schemars(length(max = 2048), extend("x-token" = true))]
    pub client_secret: Option<String>,
    #[schemars(length(max = 2048), extend("x-token" = true))]
    pub scope: Option<String>,
    /// The RFC 8707 resource. Defaults to the server's URL; an empty string omits it.
    #[schemars(length(max = 2048))]
    pub resource: Option<String>,
    /// Defaults to `client_secret_basic`.
    pub token_endpoint_auth_method: Option<ClientAuthentication>,
}

/// An authorization-code grant that an admin has started.
#[derive(Clone, Serialize, Deserialize)]
pub struct PendingGrant {
    pub(super) state: String,
    pub(super) verifier: String,
    pub(super) redirect_uri: String,
    pub(super) started: Attribution,
}

/// Serialized only to be encrypted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Credentials {
    pub(super) headers: BTreeMap<String, String>,
    pub(super) oauth: Option<OAuthClient>,
    /// The token, and when it must be replaced.
    pub(super) access_token: Option<(String, Time)>,
    pub(super) refresh_token: Option<String>,
    /// Until then, only the request that set it may contact the token endpoint.
    pub(super) leased_until: Option<Time>,
    pub(super) pending_grant: Option<PendingGrant>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredCredential {
    server: String,
    ciphertext: String,
}

impl_internal_record!(StoredCredential, kind: "mcp_credential", id: server);

/// The key covers the server's id and URL, so a ciphertext is useless for any other.
async fn derive_cipher(context: &OperationContext, server: &McpServer) -> Result<Cipher> {
    let secret = context
        .app
        .get_service::<dyn CredentialKeySource>()?
        .load_secret()
        .await
        .map_err(Error::unavailable)?;
    let key_material = json!([
        secrecy::ExposeSecret::expose_secret(&secret),
        context.caller.org(),
        server.id,
        server.url
    ]);
    Cipher::new(key_material.to_string().as_bytes())
}

impl Credentials {
    /// Returns `None` if they were encrypted under another key, as after a restore into another deployment.
    pub(super) async fn load(
        context: &OperationContext,
        server: &McpServer,
    ) -> Result<Option<Self>> {
        if server.credential_types.is_empty() {
            return Ok(Some(Self::default()));
        }
        let stored: StoredCredential = context.fetch_referenced(&server.name).await?;
        let plaintext = derive_cipher(context, server)
            .await?
            .decrypt(&stored.ciphertext)
            .ok();
        Ok(plaintext
            .map(|json| serde_json::from_slice(&json))
            .transpose()?)
    }

    pub(super) async fn store(&self, context: &OperationContext, server: &McpServer) -> Result<()> {
        context
            .find_unchecked::<StoredCredential>(&server.name)
            .await?;
        let ciphertext = match self.list_types().is_empty() {
            true => String::new(),
            false => derive_cipher(context, server)
                .await?
                .encrypt(serde_json::to_vec(self)?)?,
        };
        context.put(&StoredCredential {
            server: server.name.clone(),
            ciphertext,
        })
    }

    pub(super) fn list_types(&self) -> Vec<CredentialType> {
        let oauth = self
            .oauth
            .as_ref()
            .map(|client| match client.authorization_url {
                Some(_) => CredentialType::AuthorizationCode,
                None => CredentialType::ClientCredentials,
            });
        (!self.headers.is_empty())
            .then_some(CredentialType::Headers)
            .into_iter()
            .chain(oauth)
            .collect()
    }

    /// The errors quote no value.
    pub(super) fn new(headers: Map<String, Value>, oauth: Option<OAuthClient>) -> Result<Self> {
        if headers.len() > MAX_HEADER_COUNT {
            bail_invalid!("headers", "may have at most {MAX_HEADER_COUNT} entries");
        }
        let parse_header = |(name, value): (String, Value)| {
            let name = http::HeaderName::try_from(name.trim())
                .map_err(|_| "has an invalid name".to_owned())?
                .to_string();
            if RESERVED_HEADERS.contains(&name.as_str())
                || name.starts_with("mcp-")
                || (oauth.is_some() && name == "authorization")
            {
                return Err(format!("may not set `{name}`"));
            }
            let value = value
                .as_str()
                .map(str::trim)
                .filter(|value| value.is_ascii() && http::HeaderValue::try_from(*value).is_ok());
            let value =
                value.ok_or_else(|| format!("must give `{name}` one line of ASCII text"))?;
            Ok((name, value.to_owned()))
        };
        let headers = headers
            .into_iter()
            .map(parse_header)
            .collect::<Result<_, _>>();
        let headers = headers.map_err(|problem| Error::invalid("headers", problem))?;
        for url in oauth
            .iter()
            .flat_map(|client| client.authorization_url.iter().chain([&client.token_url]))
        {
            parse_web_url(url)
                .map_err(|problem| Error::invalid("oauth", format!("has a URL that {problem}")))?;
        }
        Ok(Self {
            headers,
            oauth,
            ..Self::default()
        })
    }

    /// The values to mask in what the upstream sends. A short value of another header, such as a tenant's
    /// name, would also match ordinary text.
    pub(super) fn list_secrets(&self) -> Vec<secrecy::SecretString> {
        let is_secret_name = |name: &str| {
            ["auth", "key", "token", "secret", "password", "cookie"]
                .iter()
                .any(|word| name.contains(word))
        };
        let headers = self
            .headers
            .iter()
            .filter(|(name, value)| is_secret_name(name) || value.len() >= 20);
        let without_scheme = headers.map(|(_, value)| {
            value
                .split_once(' ')
                .map_or(value.as_str(), |(_, token)| token)
        });
        let client_secret = self
            .oauth
            .as_ref()
            .and_then(|client| client.client_secret.as_deref());
        let tokens = [
            self.access_token.as_ref().map(|(token, _)| token.as_str()),
            self.refresh_token.as_deref(),
            client_secret,
        ];
        without_scheme
            .chain(tokens.into_iter().flatten())
            .filter(|secret| secret.len() >= 4)
            .map(Into::into)
            .collect()
    }
}
