//! What a finding is recognized by after its identity has changed.

use model::{masking::MASK, observation::strip_image_version, text::normalize_unicode};

use crate::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
pub struct Signature {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snippet: Option<String>,
    /// The vulnerable package, or the secret. Two findings with different subjects are never paired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    pub message: String,
    /// The message without the words that have a digit or a slash: versions, scores, addresses and paths.
    pub template: String,
}

impl Signature {
    pub fn from_observation(observation: &Observation) -> Self {
        let hash_text = |text: &str| hash_words(text.split_whitespace());
        let fingerprint = observation.fingerprint.as_deref();
        // The other lines may be a block, which any edit changes.
        let first_line = observation
            .snippet
            .as_deref()
            .and_then(|snippet| snippet.trim().lines().next());
        // Masking makes two secrets' text equal.
        let is_masked = [first_line.unwrap_or_default(), &observation.title]
            .iter()
            .any(|text| text.contains(MASK));
        let secret = match observation.is_secret() {
            true => fingerprint.or(Some(&observation.identity)),
            false => fingerprint.filter(|_| is_masked),
        };
        Self {
            fingerprint: fingerprint.map(hash_text),
            snippet: first_line.map(hash_text),
            subject: observation.package.as_deref().or(secret).map(hash_text),
            ..Self::from_text(&observation.title, &observation.description)
        }
    }

    /// The message is the first paragraph of `description`, or else `title`.
    pub fn from_text(title: &str, description: &str) -> Self {
        let message = description
            .split("\n\n")
            .find(|paragraph| !paragraph.is_empty())
            .unwrap_or(title);
        let is_constant = |word: &&str| {
            !word
                .contains(|character: char| character.is_ascii_digit() || "/\\".contains(character))
        };
        Self {
            fingerprint: None,
            snippet: None,
            subject: None,
            message: hash_words(message.split_whitespace()),
            template: hash_words(message.split_whitespace().filter(is_constant)),
        }
    }
}

fn hash_words<'a>(mut words: impl Iterator<Item = &'a str>) -> String {
    sha256_hex(normalize_unicode(&words.join(" ")).as_bytes())[..12].to_owned()
}

/// What is compared of a finding or a result.
#[derive(Clone)]
pub struct Traits {
    /// The identity, without the number that distinguishes alike results.
    pub identity: String,
    pub rule_id: Option<String>,
    pub resource: String,
    pub path: String,
    pub line: i64,
    pub signature: Signature,
}

impl Traits {
    pub fn new(
        identity: &str,
        rule_id: Option<String>,
        resource: Option<String>,
        location: Option<&str>,
        signature: Signature,
    ) -> Self {
        let location = location.unwrap_or_default();
        let path_and_line = location
            .rsplit_once(':')
            .and_then(|(path, line)| Some((path, line.parse::<u32>().ok()?)));
        let (path, line) = path_and_line.unwrap_or((location, 0));
        Self {
            identity: strip_ordinal(identity).to_owned(),
            rule_id,
            resource: resource.unwrap_or_default(),
            path: normalize_unicode(path).replace('\\', "/"),
            line: line.into(),
            signature,
        }
    }

    /// The resource, without the tag or digest of an image.
    pub fn repository(&self) -> &str {
        strip_image_version(&self.resource)
    }
}

/// Removes what the parsers (`-1`) or the store (a line break and any text) append to alike results' identities.
pub fn strip_ordinal(identity: &str) -> &str {
    let identity = identity.split('\n').next().unwrap_or_default();
    match identity.split_at_checked(32) {
        Some((hash, ordinal))
            if hash.bytes().all(|byte| byte.is_ascii_hexdigit())
                && ordinal
                    .strip_prefix('-')
                    .is_some_and(|digits| digits.parse::<u32>().is_ok()) =>
        {
            hash
        }
        _ => identity,
    }
}
