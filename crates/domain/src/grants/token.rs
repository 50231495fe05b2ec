//! The secrets of a grant. Each names the records that decide on it, so that one round trip reads them.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use shared::auth::generate_secret;

use crate::prelude::*;

pub const ACCESS_TOKEN_PREFIX: &str = "cgrt_";

pub struct TokenIds {
    pub org: String,
    pub agent_id: Uuid,
    pub grant_id: Uuid,
    /// The `hash_sub` of the grant's user, or nil.
    pub user_id: Uuid,
}

impl TokenIds {
    pub fn generate_token(&self) -> String {
        let bytes = [
            self.agent_id.as_bytes(),
            self.grant_id.as_bytes(),
            self.user_id.as_bytes(),
            self.org.as_bytes(),
        ]
        .concat();
        let ids = BASE64_URL_SAFE_NO_PAD.encode(bytes);
        generate_secret(&format!("{ACCESS_TOKEN_PREFIX}{ids}."))
    }

    /// The result is unverified until the hash of all of `token` is found in the grant.
    pub fn parse(token: &str) -> Option<Self> {
        let (token_ids, _) = token.strip_prefix(ACCESS_TOKEN_PREFIX)?.split_once('.')?;
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token_ids).ok()?;
        let (ids, org) = bytes.split_at_checked(48)?;
        let (agent_id, grant_id, user_id) = ids
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(Uuid::from_bytes)
            .collect_tuple()?;
        let org = str::from_utf8(org)
            .ok()
            .filter(|org| is_printable(org, 128))?;
        Some(Self {
            org: org.to_owned(),
            agent_id,
            grant_id,
            user_id,
        })
    }
}
