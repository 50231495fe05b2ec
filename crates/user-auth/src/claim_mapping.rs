//! Reads a user's organisation and role from the claims of an OIDC issuer.

use model::{
    text::truncate_chars,
    user::{Role, TokenError, UserClaims},
};
use serde_json::{Map, Value};

#[derive(Clone)]
pub struct ClaimMapping {
    role_claim: String,
    role_map: Vec<(Role, String)>,
    org_claim: String,
    fixed_org: Option<String>,
}

/// A name with dots is first tried whole, because a namespaced claim is a URL.
fn find_claim<'a>(claims: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let find_nested =
        |(index, _)| find_claim(claims.get(&name[..index])?.as_object()?, &name[index + 1..]);
    claims
        .get(name)
        .or_else(|| name.match_indices('.').find_map(find_nested))
}

impl ClaimMapping {
    /// Each of `role_map` is `ROLE=VALUE`. Without any, each role's name is its value.
    pub fn new(
        role_claim: Option<String>,
        role_map: &[String],
        org_claim: Option<String>,
        fixed_org: Option<String>,
    ) -> Result<Self, String> {
        let parse_entry = |entry: &String| {
            let (role, value) = entry
                .split_once('=')
                .filter(|(_, value)| !value.is_empty())
                .ok_or_else(|| format!("the OIDC role mapping {entry:?} is not ROLE=VALUE"))?;
            Ok((
                role.parse()
                    .map_err(|problem| format!("the role in {entry:?} {problem}"))?,
                value.to_owned(),
            ))
        };
        let mut role_map: Vec<_> = role_map
            .iter()
            .map(parse_entry)
            .collect::<Result<_, String>>()?;
        if role_map.is_empty() {
            role_map.extend(Role::ALL.iter().map(|&role| (role, role.to_string())));
        }
        if org_claim.is_some() && fixed_org.is_some() {
            return Err(
                "set the OIDC organisation claim or a fixed organisation, not both".to_owned(),
            );
        }
        Ok(Self {
            role_claim: role_claim.unwrap_or("role".to_owned()),
            role_map,
            org_claim: org_claim.unwrap_or("org_id".to_owned()),
            fixed_org,
        })
    }

    /// The result has no expiry.
    pub(crate) fn map_claims(&self, claims: &Map<String, Value>) -> Result<UserClaims, TokenError> {
        let get_text = |name| {
            find_claim(claims, name)
                .and_then(Value::as_str)
                .map(str::to_owned)
        };
        let reject = |problem: String| {
            TokenError::Rejected(format!(
                "{problem}; its claims are {}",
                Vec::from_iter(claims.keys().map(String::as_str)).join(", ")
            ))
        };
        let reject_missing = |name: &str| reject(format!("the token lacks the claim `{name}`"));
        let org_id = self
            .fixed_org
            .clone()
            .or_else(|| get_text(&self.org_claim))
            .ok_or_else(|| reject_missing(&self.org_claim))?;
        let role_value =
            find_claim(claims, &self.role_claim).ok_or_else(|| reject_missing(&self.role_claim))?;
        if (self.role_claim == "email" || self.org_claim == "email")
            && claims
                .get("email_verified")
                .is_none_or(|flag| flag != true && flag != "true")
        {
            return Err(reject(
                "the token's `email_verified` is not true".to_owned(),
            ));
        }
        let values = role_value
            .as_array()
            .map_or(std::slice::from_ref(role_value), Vec::as_slice);
        let role = self
            .role_map
            .iter()
            .filter(|(_, expected)| values.iter().any(|value| value == expected))
            .map(|&(role, _)| role)
            .max();
        let role = role.ok_or_else(|| {
            reject(format!(
                "no role is mapped to the token's `{}`, which is {}",
                self.role_claim,
                truncate_chars(&role_value.to_string(), 200)
            ))
        })?;
        Ok(UserClaims {
            sub: get_text("sub").unwrap_or_default(),
            org_id,
            role: role.to_string(),
            name: get_text("name").or_else(|| get_text("preferred_username")),
            email: get_text("email"),
            iat: claims
                .get("iat")
                .and_then(Value::as_u64)
                .unwrap_or_default(),
            ..UserClaims::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn map_role(role_claim: &str, claims: Value) -> Result<String, String> {
        let role_map = ["admin=ops", "member=cn=dev", "admin=ada@example.com"].map(String::from);
        let mapping = ClaimMapping::new(
            Some(role_claim.to_owned()),
            &role_map,
            None,
            Some("acme".to_owned()),
        )?;
        mapping
            .map_claims(claims.as_object().ok_or("not an object")?)
            .map(|claims| claims.role)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_highest_mapped_role_applies() {
        for (name, claims, expected) in [
            ("groups", json!({ "groups": ["cn=dev", "ops"] }), "admin"),
            (
                "https://a.example/x.roles",
                json!({ "https://a.example/x": { "roles": "cn=dev" } }),
                "member",
            ),
            (
                "email",
                json!({ "email": "ada@example.com", "email_verified": true }),
                "admin",
            ),
        ] {
            assert_eq!(map_role(name, claims).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_rejection_names_the_claims() {
        for (name, claims, expected) in [
            (
                "roles",
                json!({ "sub": "a", "groups": [] }),
                "lacks the claim `roles`; its claims are sub, groups",
            ),
            (
                "groups",
                json!({ "groups": ["admin"] }),
                "no role is mapped",
            ),
            (
                "email",
                json!({ "email": "ada@example.com" }),
                "email_verified",
            ),
        ] {
            assert!(
                map_role(name, claims).is_err_and(|message| message.contains(expected)),
                "{expected}"
            );
        }
    }
}
