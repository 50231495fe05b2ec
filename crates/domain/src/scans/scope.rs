//! Checks a target against the organisation's scan scope.

use model::scan_target::Target;
use shared::ViolationKind;

use crate::{prelude::*, settings::load_settings};

pub async fn check_scope(context: &OperationContext, target: &Target) -> Result<()> {
    let scope = load_settings(context).await?.scan_targets;
    if !scope.iter().any(|entry| entry.covers(target)) {
        let request = json!({ "add_scan_targets": [target.to_scope_entry()] });
        let message = append_hint(
            "`target` is outside the scan scope; an admin can add it in the settings",
            &format!("API: PUT /api/v1/settings {request}"),
        );
        // An empty scope denies every agent, so the denial is not a violation and does not lower
        // trust.
        return Err(match scope.is_empty() {
            true => Error::PermissionDenied(message),
            false => Error::PolicyViolation {
                message,
                kind: ViolationKind::TargetOutOfScope,
                attempt: target.as_str().to_owned(),
            },
        });
    }
    match target {
        Target::Web(url) => context
            .get_egress_allowlist()
            .check_literal(url)
            .map_err(Error::PermissionDenied),
        Target::Cloud(_) => Ok(()),
    }
}
