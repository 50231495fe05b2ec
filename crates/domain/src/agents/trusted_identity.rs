//! The workloads whose JWTs can be exchanged for an agent's access token.

use model::text::to_plain_text;

use crate::prelude::*;

/// A rule must have one of these, because an issuer such as GitHub's is shared by everyone.
pub const IDENTIFYING_CLAIMS: [&str; 3] = ["sub", "repository", "repository_id"];

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrustedIdentity {
    /// The JWT's `iss`, exactly.
    #[schemars(length(max = 500))]
    pub issuer: String,
    /// Each claim that the JWT must have, with its exact string. One must be `sub`, `repository` or `repository_id`.
    #[schemars(extend("x-max-bytes" = 2000))]
    pub claims: Map<String, Value>,
}

/// The global partition that lists the agents with a rule for this claim.
pub fn format_identity_partition(issuer: &str, name: &str, value: &Value) -> String {
    format!(
        "workload#{}",
        sha256_hex(json!([issuer, name, value]).to_string())
    )
}

/// Parses the issuer and each `name=value`, separated by spaces. The result is not validated.
impl From<&str> for TrustedIdentity {
    fn from(line: &str) -> Self {
        let mut words = line.split_whitespace();
        let issuer = words.next().unwrap_or_default().to_owned();
        let pairs = words.map(|word| word.split_once('=').unwrap_or((word, "")));
        Self {
            issuer,
            claims: pairs
                .map(|(name, value)| (name.to_owned(), value.into()))
                .collect(),
        }
    }
}

impl std::fmt::Display for TrustedIdentity {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.issuer)?;
        self.claims
            .iter()
            .try_for_each(|(name, value)| write!(formatter, " {name}={}", to_plain_text(value)))
    }
}

impl TrustedIdentity {
    pub fn matches(&self, claims: &Map<String, Value>) -> bool {
        claims
            .get("iss")
            .is_some_and(|issuer| *issuer == self.issuer)
            && self
                .claims
                .iter()
                .all(|(name, value)| claims.get(name) == Some(value))
    }

    pub(super) fn build_index_key(&self, agent_id: Uuid) -> Option<RelativeKey> {
        let partition = IDENTIFYING_CLAIMS.iter().find_map(|name| {
            Some(format_identity_partition(
                &self.issuer,
                name,
                self.claims.get(*name)?,
            ))
        })?;
        Some(RelativeKey::Global(Key::global(
            &partition,
            &agent_id.to_string(),
        )))
    }

    pub(super) fn validate(&self, context: &OperationContext) -> Result<()> {
        let reject = |problem: &str| Error::invalid("trusted_identities", problem);
        let url = parse_web_url(&self.issuer)
            .map_err(|problem| reject(&format!("has an `issuer` that {problem}")))?;
        context
            .get_egress_allowlist()
            .check_literal(&url)
            .map_err(Error::Validation)?;
        if url.scheme() != "https"
            && !matches!(url.host(), Some(url::Host::Ipv4(address)) if address.is_loopback())
        {
            return Err(reject("has an `issuer` that is not an https URL"));
        }
        if self.claims.values().any(|value| {
            value
                .as_str()
                .is_none_or(|text| text.is_empty() || text.contains('*'))
        }) {
            return Err(reject(
                "must give each claim an exact, non-empty string, without `*`",
            ));
        }
        self.build_index_key(Uuid::nil())
            .map(drop)
            .ok_or_else(|| reject("must match `sub`, `repository` or `repository_id` in each rule"))
    }
}
