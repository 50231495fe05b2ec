//! The type of a rule, and the macro that declares a module's rules.

use self::Condition::*;
use crate::{
    Check,
    cloud::{policy, property::Violation, resource::Resource},
};

pub struct Rule {
    pub check: Check,
    /// Without the `AWS::` prefix.
    pub resource_types: &'static [&'static str],
    pub condition: Condition,
}

/// What a rule checks. The first string is the path of a property.
pub enum Condition {
    Require(&'static str, &'static str),
    RequireSet(&'static str),
    Forbid(&'static str, &'static [&'static str]),
    ForbidPublicPolicy(&'static str),
    Custom(fn(&Resource) -> Violation),
    /// The function is also given all resources of the scan.
    CustomWithResources(fn(&Resource, &[Resource]) -> Violation),
}

impl Rule {
    pub fn find_violation(&self, resource: &Resource, resources: &[Resource]) -> Violation {
        match self.condition {
            Require(path, value) => resource.get(path).require_value(value),
            RequireSet(path) => resource.get(path).require_set(),
            Forbid(path, values) => values
                .iter()
                .find_map(|value| resource.get(path).forbid_value(value)),
            ForbidPublicPolicy(path) => policy::find_public_grant(&resource.get(path)),
            Custom(find_violation) => find_violation(resource),
            CustomWithResources(find_violation) => find_violation(resource, resources),
        }
    }

    pub fn applies_to(&self, resource_type: &str) -> bool {
        resource_type
            .strip_prefix("AWS::")
            .is_some_and(|name| self.resource_types.contains(&name))
    }
}

/// Declares `RULES`. Each entry is `(check fields) for resource_types, condition;`.
macro_rules! rules {
    ($($fields:tt for $resource_types:expr, $condition:expr;)+) => {
        use super::rule::Condition::*;

        pub const RULES: &[super::rule::Rule] = &[$(super::rule::Rule {
            check: $crate::check::check! $fields,
            resource_types: $resource_types,
            condition: $condition,
        }),+];
    };
}

pub(super) use rules;
