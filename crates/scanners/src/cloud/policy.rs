//! Analyses IAM policy documents.

use super::property::{Property, Violation};
use crate::document::{self, get_members};

/// Finds a statement that allows every action on every resource.
pub fn find_admin_grant(policy: &Property) -> Violation {
    find_in_allow_statements(policy, |statement| {
        combine_with_wildcard_resource(statement, find_wildcard(&statement.get("Action"))?)
    })
}

/// Finds a statement that allows every action of a service, or every action on specific resources.
pub fn find_service_wildcard(policy: &Property) -> Violation {
    find_in_allow_statements(policy, |statement| {
        let has_wildcard_resource = find_wildcard(&statement.get("Resource")).is_some();
        let is_service_wildcard =
            |action: String| action.ends_with(":*") || (action == "*" && !has_wildcard_resource);
        statement
            .get("Action")
            .iter_items()
            .find_map(|action| action.report_if(is_service_wildcard(action.to_text()?)))
    })
}

pub fn find_unrestricted_decrypt(policy: &Property) -> Violation {
    let match_decrypt_action = |action: Property| {
        ["kms:Decrypt", "kms:ReEncryptFrom", "kms:ReEncrypt*"]
            .iter()
            .find_map(|name| action.forbid_value(name))
    };
    find_in_allow_statements(policy, |statement| {
        let action = statement
            .get("Action")
            .iter_items()
            .find_map(match_decrypt_action)?;
        combine_with_wildcard_resource(statement, action)
            .filter(|_| statement.get("Condition").is_absent())
    })
}

/// Finds a statement that allows any principal. Every condition key except `aws:SecureTransport` counts as a
/// restriction.
pub fn find_public_grant(policy: &Property) -> Violation {
    find_in_allow_statements(policy, |statement| {
        let condition = statement.get("Condition");
        let mut keys = get_members(condition.raw).flat_map(|(_, operands)| get_members(operands));
        let is_restricted = condition.is_unknown()
            || keys.any(|(key, _)| !key.eq_ignore_ascii_case("aws:SecureTransport"));
        find_wildcard(&statement.get("Principal"))
            .or_else(|| find_wildcard(&statement.get("Principal.AWS")))
            .filter(|_| !is_restricted)
    })
}

pub fn may_deny_plain_http(policy: &Property) -> bool {
    let denial = find_in_statements(policy, |statement| {
        let operands = ["Bool", "BoolIfExists"].map(|operator| {
            statement
                .get("Condition")
                .get(operator)
                .get("aws:SecureTransport")
        });
        let matches_plain_http = operands
            .iter()
            .flat_map(Property::iter_items)
            .any(|operand| operand.may_equal("false"));
        (matches_plain_http && statement.get("Effect").may_equal("Deny")).then_some(())
    });
    denial.is_some()
}

/// `policy` is an object or a JSON string.
fn find_in_statements<T>(
    policy: &Property,
    find_match: impl Fn(&Property) -> Option<T>,
) -> Option<T> {
    let parsed = policy
        .to_text()
        .and_then(|text| document::parse(text.as_bytes()).ok());
    let policy = parsed.as_ref().map_or(policy.clone(), |parsed| {
        Property::new(policy.path.clone(), parsed)
    });
    policy
        .get("Statement")
        .iter_items()
        .find_map(|statement| find_match(&statement))
}

fn find_in_allow_statements(
    policy: &Property,
    find_violation: impl Fn(&Property) -> Violation,
) -> Violation {
    find_in_statements(policy, |statement| {
        find_violation(statement).filter(|_| statement.get("Effect").equals("Allow"))
    })
}

fn combine_with_wildcard_resource(statement: &Property, action: String) -> Violation {
    find_wildcard(&statement.get("Resource")).map(|resource| format!("{action}, and {resource}"))
}

fn find_wildcard(list: &Property) -> Violation {
    list.iter_items().find_map(|item| item.forbid_value("*"))
}
