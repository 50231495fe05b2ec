//! What may be scanned.

use serde::{Deserialize, Serialize};
use url::Url;

use crate::{impl_json_schema, text::quote_truncated};

crate::string_enum!(ScanType {
    Dast,
    Api,
    CloudConfig
});

/// An origin, `*.` and a domain, or the start of an ARN or of an `aws:` id.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ScopeEntry(String);

impl_json_schema!(ScopeEntry, { "type": "string", "maxLength": 300 });

pub enum Target {
    Web(Url),
    Cloud(String),
}

/// Parses an HTTP URL that has no credentials.
pub fn parse_web_url(text: &str) -> Result<Url, String> {
    match Url::parse(text.trim()) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err("must not hold a user name or password".into())
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(format!(
            "must start with http:// or https:// and name a host, unlike {}",
            quote_truncated(text)
        )),
    }
}

pub fn is_cloud_id(text: &str) -> bool {
    text.starts_with("arn:") || text.starts_with("aws:")
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if is_cloud_id(text) {
            return Ok(Self::Cloud(text.to_owned()));
        }
        let mut url = parse_web_url(text)
            .map_err(|problem| format!("is not an ARN or `aws:` id, and as a URL it {problem}"))?;
        url.set_fragment(None);
        Ok(Self::Web(url))
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Web(url) => url.as_str(),
            Self::Cloud(id) => id,
        }
    }

    /// The narrowest entry that would cover it.
    pub fn to_scope_entry(&self) -> String {
        match self {
            Self::Web(url) => url.origin().ascii_serialization(),
            Self::Cloud(id) => id.clone(),
        }
    }
}

impl TryFrom<String> for ScopeEntry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let is_bare =
            |url: &Url| url.path() == "/" && url.query().is_none() && !url.as_str().contains('*');
        let entry = match text.strip_prefix("*.") {
            Some(domain) => (parse_web_url(&format!("https://{domain}")).ok())
                .filter(|url| is_bare(url) && url.port().is_none())
                .and_then(|url| {
                    Some(format!(
                        "*.{}",
                        url.domain().filter(|domain| domain.contains('.'))?
                    ))
                }),
            None if is_cloud_id(text) => {
                Some(text.to_owned()).filter(|text| !text.trim_end_matches('*').contains('*'))
            }
            None => parse_web_url(text)
                .ok()
                .filter(is_bare)
                .map(|url| url.origin().ascii_serialization()),
        };
        entry.map(Self).ok_or_else(|| {
            let allowed = "an origin with no path (https://app.example.com), `*.example.com`, or the start of an ARN or `aws:` id";
            format!("must be {allowed}, not {}", quote_truncated(text))
        })
    }
}

impl ScopeEntry {
    pub fn covers(&self, target: &Target) -> bool {
        match (target, self.0.strip_prefix('*')) {
            (Target::Web(url), Some(suffix)) => {
                url.domain().is_some_and(|domain| domain.ends_with(suffix))
            }
            (Target::Web(_), None) => self.0 == target.to_scope_entry(),
            (Target::Cloud(id), _) => {
                is_cloud_id(&self.0) && id.starts_with(self.0.trim_end_matches('*'))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_only_what_it_names() {
        for (entry, target, is_covered) in [
            ("https://Example.com/", "https://example.com:443/a?b", true),
            ("https://example.com", "http://example.com", false),
            ("https://example.com", "https://example.com:8443", false),
            (
                "https://example.com",
                "https://example.com.evil.test",
                false,
            ),
            ("*.example.com", "http://a.b.example.com:8080/", true),
            ("*.example.com", "https://example.com", false),
            ("*.example.com", "https://badexample.com", false),
            ("*.example.com", "https://evil.test/.example.com", false),
            ("*.example.com", "aws:ec2:instance:i-1", false),
            ("arn:aws:s3:::logs-*", "arn:aws:s3:::logs-2027", true),
            ("aws:ec2:", "aws:rds:db:x", false),
        ] {
            let entry = ScopeEntry::try_from(entry.to_owned()).unwrap();
            assert_eq!(
                entry.covers(&Target::parse(target).unwrap()),
                is_covered,
                "{entry:?} {target}"
            );
        }
    }

    #[test]
    fn overly_broad_entries_are_rejected() {
        for entry in [
            "*",
            "*.com",
            "example.com",
            "https://example.com/app",
            "https://*.example.com",
            "ftp://a.test",
            "arn:*:s3",
        ] {
            assert!(ScopeEntry::try_from(entry.to_owned()).is_err(), "{entry}");
        }
    }
}
