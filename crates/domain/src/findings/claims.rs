//! The rules for changing a finding. An agent's or a member's change may be only a claim, until another caller
//! countersigns it.

use model::observation::MAX_CONTROL_COUNT;
use shared::auth::Author;

use super::{
    record::{Claim, Finding, FindingStatus, Resolution, is_decided_by_admin},
    view::{FindingId, build_claim_views},
};
use crate::{ownership::Ownership, prelude::*};

const MAX_AGENT_CONTROL_COUNT: usize = 20;

string_enum!(RequestedResolution {
    Fixed,
    FalsePositive,
    Duplicate
});

/// `Target` names the findings to change.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct FindingUpdate<Target = FindingId> {
    #[serde(flatten)]
    pub target: Target,
    /// Its new status. Only an admin can set `accepted`.
    pub status: Option<FindingStatus>,
    /// Why it is resolved. Defaults to `fixed`.
    pub resolution: Option<RequestedResolution>,
    /// The finding that it duplicates. It implies the resolution `duplicate`.
    pub duplicate_of: Option<Uuid>,
    #[serde(flatten)]
    pub ownership: Ownership,
    /// Its new severity.
    pub severity: Option<Severity>,
    /// Replaces its controls. Each is `<slug>:<id>`, such as `soc2:CC6.1`.
    #[schemars(length(max = 64), extend("x-or-one" = true))]
    pub control_id: Option<Vec<String>>,
    /// What was done or observed, for the caller who countersigns.
    #[schemars(length(max = 2000))]
    pub note: Option<String>,
    /// Reports no longer replace an edited `title` or `description`.
    #[schemars(length(min = 1, max = 500), extend("x-users-only" = true))]
    pub title: Option<String>,
    #[schemars(extend("x-max-bytes" = 65_536, "x-users-only" = true))]
    pub description: Option<String>,
    #[schemars(extend("x-users-only" = true))]
    pub classification: Option<Classification>,
    /// With `status: accepted` and a `note`: when the finding reopens.
    #[schemars(extend("x-users-only" = true))]
    pub accepted_until: Option<Time>,
    /// Countersigns every pending claim.
    #[serde(default)]
    #[schemars(extend("x-users-only" = true))]
    pub confirm_claim: bool,
    /// Rejects every pending claim.
    #[serde(default)]
    #[schemars(extend("x-users-only" = true))]
    pub reject_claim: bool,
    /// With `confirm_claim` or `reject_claim`: the `updated_at` that you read. If a claim is newer,
    /// the update is rejected.
    #[schemars(extend("x-users-only" = true))]
    pub as_of: Option<Time>,
}

impl Finding {
    pub(super) fn resolving_needs_admin(&self, resolution: Resolution) -> bool {
        (self.severity.is_serious() && resolution != Resolution::Fixed)
            || self.reopened_by_admin
            || (self.is_closed() && is_decided_by_admin(&self.status_decided))
    }

    pub(super) fn severity_needs_admin(&self) -> bool {
        self.severity.is_serious() || is_decided_by_admin(&self.severity_decided)
    }

    pub(super) fn unlinking_needs_admin(&self) -> bool {
        self.severity.is_serious() || is_decided_by_admin(&self.controls_decided)
    }
}

pub struct UpdateResult {
    pub finding: Finding,
    /// The authors of the claims that the update confirmed or, if `is_confirmation` is false,
    /// rejected.
    pub reviewed_authors: Vec<Actor>,
    pub is_confirmation: bool,
}

pub fn apply_update(
    finding: Finding,
    author: &Author,
    input: &FindingUpdate,
    control_ids: Option<Vec<String>>,
) -> Result<UpdateResult> {
    let mut editor = FindingEditor {
        author,
        finding,
        confirmed_authors: Vec::new(),
    };
    let rejected_authors = editor.review_claims(input)?;
    // Whether a claim needs an admin depends on the higher of the old and new severity, so an
    // increase is applied first and a decrease last.
    let is_increase = input
        .severity
        .is_some_and(|severity| severity > editor.finding.severity);
    if is_increase && let Some(severity) = input.severity {
        editor.update_severity(severity);
    }
    // Resolving clears the severity and controls claims, but the same update may countersign them.
    // Restore them here, and clear them below.
    let was_resolved = editor.finding.status == FindingStatus::Resolved;
    let severity_claim = editor.finding.severity_claim.clone();
    let controls_claim = editor.finding.controls_claim.clone();
    editor.update_status(input)?;
    editor.finding.severity_claim = severity_claim;
    editor.finding.controls_claim = controls_claim;
    if let Some(ids) = control_ids {
        editor.update_controls(ids)?;
    }
    if !is_increase && let Some(severity) = input.severity {
        editor.update_severity(severity);
    }

    let FindingEditor {
        mut finding,
        confirmed_authors,
        ..
    } = editor;
    if finding.status == FindingStatus::Resolved && !was_resolved {
        finding.severity_claim = None;
        finding.controls_claim = None;
    }
    // A rejection clears every claim, so the same update confirms none.
    let is_confirmation = rejected_authors.is_empty();
    Ok(UpdateResult {
        finding,
        reviewed_authors: confirmed_authors
            .into_iter()
            .chain(rejected_authors)
            .unique()
            .collect(),
        is_confirmation,
    })
}

fn can_countersign(caller: &Caller, made: &Attribution, needs_admin: bool) -> bool {
    caller.is_admin() || !(needs_admin || caller.is_same_signer(&made.by, &made.on_behalf_of))
}

struct FindingEditor<'a> {
    author: &'a Author,
    finding: Finding,
    /// The authors of the claims that this update has countersigned.
    confirmed_authors: Vec<Actor>,
}

impl FindingEditor<'_> {
    /// Returns whether the change to `value` has the signatures to be applied. If not, stores it as
    /// the pending claim, unless an equal claim is pending.
    fn apply_or_stage_claim<T: PartialEq>(
        &mut self,
        select_claim: fn(&mut Finding) -> &mut Option<Claim<T>>,
        value: T,
        needs_admin: bool,
    ) -> bool {
        let is_admin = self.author.caller.is_admin();
        let claim = select_claim(&mut self.finding);
        match claim
            .as_ref()
            .filter(|claim| claim.value == value)
            .map(|claim| claim.made.clone())
        {
            Some(made) if can_countersign(&self.author.caller, &made, needs_admin) => {
                self.confirmed_authors.push(made.by)
            }
            Some(_) => return false,
            None if is_admin => {}
            None => {
                *claim = Some(Claim::new(value, self.author));
                return false;
            }
        }
        *claim = None;
        true
    }

    /// Handles a request for the current value: withdraws the caller's own claim and, for an admin,
    /// makes an earlier decision the admin's.
    fn reaffirm_current_value<T>(
        author: &Author,
        claim: &mut Option<Claim<T>>,
        decided: &mut Option<Attribution>,
    ) {
        claim.take_if(|claim| claim.made.by == author.caller.actor());
        if author.caller.is_admin() && decided.is_some() {
            *decided = Some(author.attribution());
        }
    }

    /// Applies `confirm_claim` or `reject_claim` to all pending claims. Returns the authors of the
    /// rejected claims.
    fn review_claims(&mut self, input: &FindingUpdate) -> Result<Vec<Actor>> {
        if !input.confirm_claim && !input.reject_claim {
            return Ok(Vec::new());
        }
        let caller = &self.author.caller;
        if input.reject_claim || caller.is_agent() {
            caller.require_admin(if input.reject_claim {
                "send `reject_claim`"
            } else {
                "send `confirm_claim`"
            })?;
        }
        let claims = build_claim_views(&self.finding);
        if !claims
            .iter()
            .all(|claim| can_countersign(caller, &claim.made, claim.needs_admin))
        {
            bail!(
                PermissionDenied,
                "you cannot countersign this claim: it needs an admin, or you or one of your agents made it"
            );
        }
        if input.confirm_claim && input.reject_claim {
            bail_invalid!("reject_claim", "cannot be sent with `confirm_claim`");
        }
        let author = self.author;
        let finding = &mut self.finding;
        if claims.is_empty() {
            bail!(Validation, "this finding has no pending claim");
        }
        if input
            .as_of
            .is_some_and(|as_of| claims.iter().any(|claim| claim.made.at > as_of))
        {
            return Err(Error::Validation(append_hint(
                "a claim on this finding is newer than the version that you saw; reload it",
                "API: `as_of`",
            )));
        }
        let authors: Vec<_> = claims.into_iter().map(|claim| claim.made.by).collect();
        let status_claim = finding.status_claim.take();
        let severity_claim = finding.severity_claim.take();
        let controls_claim = finding.controls_claim.take();
        if input.reject_claim {
            return Ok(authors);
        }
        if let Some(claim) = status_claim {
            finding.confirm_resolution(author, claim);
        }
        if let Some(claim) = severity_claim {
            finding.set_severity(author, claim.value);
        }
        if let Some(claim) = controls_claim {
            finding.unlink_controls(author, &claim.value);
        }
        self.confirmed_authors = authors;
        Ok(Vec::new())
    }

    fn update_status(&mut self, input: &FindingUpdate) -> Result<()> {
        let resolution = input
            .resolution
            .or(input.duplicate_of.map(|_| RequestedResolution::Duplicate));
        if input.duplicate_of.is_some() && resolution != Some(RequestedResolution::Duplicate) {
            bail_invalid!("duplicate_of", "is valid only with `resolution: duplicate`");
        }
        if resolution == Some(RequestedResolution::Duplicate) {
            self.set_duplicate_of(input.duplicate_of)?;
        }
        let status = input.status.or(resolution.map(|_| FindingStatus::Resolved));
        if resolution.is_some() && status != Some(FindingStatus::Resolved) {
            bail_invalid!("resolution", "is valid only with `status: resolved`");
        }
        if input.accepted_until.is_some() && status != Some(FindingStatus::Accepted) {
            bail_invalid!("accepted_until", "is valid only with `status: accepted`");
        }
        match status {
            Some(FindingStatus::Accepted) => self.accept_risk(input),
            Some(FindingStatus::Resolved) => {
                self.resolve_finding(resolution);
                Ok(())
            }
            Some(status) => self.set_open_status(status),
            None => Ok(()),
        }
    }

    /// An agent cannot change what another caller has claimed or decided that the finding duplicates.
    fn set_duplicate_of(&mut self, requested_id: Option<Uuid>) -> Result<()> {
        let finding = &mut self.finding;
        let current_id = finding.get_duplicate_of();
        let duplicate_claim = finding
            .status_claim
            .as_ref()
            .filter(|claim| claim.value == Resolution::Duplicate);
        let is_others = duplicate_claim
            .is_some_and(|claim| claim.made.by != self.author.caller.actor())
            || finding.resolution == Some(Resolution::Duplicate);
        if is_others && requested_id.is_some() && requested_id != current_id {
            self.author
                .caller
                .require_admin("change the `duplicate_of` of another caller's claim or decision")?;
        }
        finding.duplicate_of = requested_id.or(current_id);
        Ok(())
    }

    fn accept_risk(&mut self, input: &FindingUpdate) -> Result<()> {
        self.author.caller.require_admin("accept a risk")?;
        if input
            .accepted_until
            .is_none_or(|until| until <= self.author.now)
        {
            bail_invalid!(
                "accepted_until",
                "is required to accept a risk, and must be in the future"
            );
        }
        if input
            .note
            .as_ref()
            .is_none_or(|note| note.trim().is_empty())
        {
            bail_invalid!(
                "note",
                "is required to accept a risk, and must state the reason"
            );
        }
        self.finding
            .set_status(self.author, FindingStatus::Accepted, None);
        self.finding.accepted_until = input.accepted_until;
        Ok(())
    }

    fn resolve_finding(&mut self, requested: Option<RequestedResolution>) {
        let finding = &mut self.finding;
        // No caller can request `NoLongerReported`, so an admin's `resolved` without a `resolution`
        // confirms that claim.
        let claimed_resolution = finding
            .status_claim
            .as_ref()
            .map(|claim| claim.value)
            .filter(|&value| {
                value == Resolution::NoLongerReported && self.author.caller.is_admin()
            });
        let resolution = match requested {
            Some(RequestedResolution::Fixed) => Resolution::Fixed,
            Some(RequestedResolution::FalsePositive) => Resolution::FalsePositive,
            Some(RequestedResolution::Duplicate) => Resolution::Duplicate,
            None => claimed_resolution
                .or(finding.resolution)
                .unwrap_or(Resolution::Fixed),
        };
        if finding.resolution == Some(resolution) {
            return Self::reaffirm_current_value(
                self.author,
                &mut finding.status_claim,
                &mut finding.status_decided,
            );
        }
        let needs_admin = finding.resolving_needs_admin(resolution);
        let claim = finding
            .status_claim
            .clone()
            .filter(|claim| claim.value == resolution);
        if self.apply_or_stage_claim(|finding| &mut finding.status_claim, resolution, needs_admin) {
            let own_claim = Claim::new(resolution, self.author);
            self.finding
                .confirm_resolution(self.author, claim.unwrap_or(own_claim));
        }
    }

    fn set_open_status(&mut self, status: FindingStatus) -> Result<()> {
        let author = self.author;
        let finding = &mut self.finding;
        // A fix can fail, so any caller may reopen a fixed finding. Only an admin may reverse an
        // admin's acceptance or dismissal.
        if finding.has_decision() && is_decided_by_admin(&finding.status_decided) {
            author
                .caller
                .require_admin("reopen a finding that an admin accepted or dismissed")?;
        }
        Self::reaffirm_current_value(
            author,
            &mut finding.status_claim,
            &mut finding.status_decided,
        );
        if finding.status != status {
            finding.reopened_by_admin |= finding.is_closed() && author.caller.is_admin();
            let retained_claim = finding
                .status_claim
                .take()
                .filter(|_| !author.caller.is_admin());
            finding.set_status(author, status, None);
            finding.status_claim = retained_claim;
        }
        Ok(())
    }

    fn update_severity(&mut self, severity: Severity) {
        let finding = &mut self.finding;
        if severity == finding.severity {
            return Self::reaffirm_current_value(
                self.author,
                &mut finding.severity_claim,
                &mut finding.severity_decided,
            );
        }
        let is_unrestricted_increase =
            severity > finding.severity && !is_decided_by_admin(&finding.severity_decided);
        let needs_admin = finding.severity_needs_admin();
        if is_unrestricted_increase
            || self.apply_or_stage_claim(
                |finding| &mut finding.severity_claim,
                severity,
                needs_admin,
            )
        {
            self.finding.set_severity(self.author, severity);
        }
    }

    fn update_controls(&mut self, requested_ids: Vec<String>) -> Result<()> {
        let author = self.author;
        let finding = &mut self.finding;
        let removed_ids: Vec<_> = finding
            .control_ids
            .iter()
            .filter(|id| !requested_ids.contains(id))
            .cloned()
            .collect();
        let added_ids: Vec<_> = requested_ids
            .into_iter()
            .filter(|id| !finding.control_ids.contains(id))
            .collect();
        let needs_admin = finding.unlinking_needs_admin();
        if removed_ids.is_empty() {
            Self::reaffirm_current_value(
                author,
                &mut finding.controls_claim,
                &mut finding.controls_decided,
            );
        } else if self.apply_or_stage_claim(
            |finding| &mut finding.controls_claim,
            removed_ids.clone(),
            needs_admin,
        ) {
            self.finding.unlink_controls(author, &removed_ids);
        }
        self.finding.linked_by_hand.extend(
            added_ids
                .iter()
                .filter(|_| self.finding.origin.is_some())
                .cloned(),
        );
        // The lower limit for agents reserves capacity for the controls of later reports.
        let max_count = if author.caller.is_admin() || added_ids.is_empty() {
            MAX_CONTROL_COUNT
        } else {
            MAX_AGENT_CONTROL_COUNT
        };
        self.finding.link_controls(author, added_ids);
        if self.finding.control_ids.len() > max_count {
            bail!(
                Validation,
                "you may link a finding to at most {max_count} controls, including those already \
                 linked"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use model::{classification::Classification, user::Role};
    use serde_json::{Value, json};
    use shared::auth::{AgentPermissions, AgentStatus, Caller, Principal};

    use super::*;

    fn build_author(principal: Principal) -> Author {
        Author {
            caller: Caller::system("acme").delegate_to(principal),
            now: Time::EPOCH,
        }
    }

    fn build_agent(number: u128) -> Author {
        build_author(Principal::Agent(AgentPermissions {
            expires_at: None,
            agent_id: Uuid::from_u128(number),
            status: AgentStatus::Active,
            capabilities: Vec::new(),
            clearance: Classification::Internal,
            highest_shown: None,
            rate_limit_per_minute: 1,
            approval_required: Vec::new(),
            key_created_at: None,
            owner: None,
            grant: None,
        }))
    }

    fn build_admin() -> Author {
        build_author(Principal::User {
            sub: "ada".to_owned(),
            role: Some(Role::Admin),
        })
    }

    /// Applies each update, in order, to a new finding.
    fn apply_updates(severity: Severity, updates: &[(Author, Value)]) -> UpdateResult {
        let finding = Finding::new(
            Uuid::nil(),
            &build_agent(9),
            String::new(),
            severity,
            Classification::Internal,
        );
        let initial = UpdateResult {
            finding,
            reviewed_authors: Vec::new(),
            is_confirmation: true,
        };
        updates.iter().fold(initial, |result, (author, fields)| {
            let mut fields = fields.clone();
            fields["finding_id"] = json!(Uuid::nil());
            apply_update(
                result.finding,
                author,
                &serde_json::from_value(fields).unwrap(),
                None,
            )
            .unwrap()
        })
    }

    #[test]
    fn an_agent_cannot_countersign_its_own_claim() {
        let updates = [1, 1].map(|number| (build_agent(number), json!({ "status": "resolved" })));
        let finding = apply_updates(Severity::Low, &updates).finding;
        assert!(finding.status == FindingStatus::Open && finding.is_awaiting_countersign());
    }

    #[test]
    fn a_second_agent_confirms_a_fix() {
        let updates = [1, 2].map(|number| (build_agent(number), json!({ "status": "resolved" })));
        let result = apply_updates(Severity::Critical, &updates);
        assert_eq!(result.finding.resolution, Some(Resolution::Fixed));
        assert_eq!(result.reviewed_authors, [build_agent(1).caller.actor()]);
    }

    #[test]
    fn two_agents_can_dismiss_or_lower_only_a_finding_that_is_not_serious() {
        for fields in [
            json!({ "resolution": "false_positive" }),
            json!({ "severity": "info" }),
        ] {
            for (severity, expected) in [(Severity::Medium, false), (Severity::High, true)] {
                let updates = [1, 2].map(|number| (build_agent(number), fields.clone()));
                assert_eq!(
                    apply_updates(severity, &updates)
                        .finding
                        .is_awaiting_countersign(),
                    expected
                );
            }
        }
    }

    #[test]
    fn raising_the_severity_needs_no_countersign() {
        let updates = [(build_agent(1), json!({ "severity": "critical" }))];
        assert_eq!(
            apply_updates(Severity::Low, &updates).finding.severity,
            Severity::Critical
        );
    }

    #[test]
    fn two_agents_cannot_override_an_admin() {
        let updates = [
            (build_admin(), "medium"),
            (build_agent(1), "info"),
            (build_agent(2), "info"),
        ];
        let updates = updates.map(|(author, severity)| (author, json!({ "severity": severity })));
        assert_eq!(
            apply_updates(Severity::Low, &updates).finding.severity,
            Severity::Medium
        );
    }

    #[test]
    fn a_rejection_clears_the_claim_and_names_its_author() {
        let updates = [
            (build_agent(1), json!({ "status": "resolved" })),
            (build_admin(), json!({ "reject_claim": true })),
        ];
        let result = apply_updates(Severity::Low, &updates);
        assert!(!result.is_confirmation && !result.finding.is_awaiting_countersign());
        assert_eq!(result.reviewed_authors, [build_agent(1).caller.actor()]);
    }
}
