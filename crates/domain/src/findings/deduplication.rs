//! Updates a finding from a report that includes it, or that no longer does.

use model::observation::MAX_CONTROL_COUNT;
use shared::auth::Author;

use super::{
    dedup_entry::{Origin, hash_observation},
    record::{Claim, Finding, FindingStatus, Resolution, is_decided_by_admin},
    signature::{Signature, Traits},
};
use crate::{assessments::Assessment, prelude::*};

const MAX_REPORTER_COUNT: usize = 20;

string_enum!(MatchOutcome {
    Created,
    Unchanged,
    Reopened,
    Resolved,
    Claimed,
    Absent
});

impl Finding {
    pub fn from_observation(
        id: Uuid,
        author: &Author,
        assessment: &Assessment,
        observation: &Observation,
    ) -> Self {
        let origin = Origin {
            source: assessment.source.clone(),
            tool: observation.tool.clone(),
            identity: observation.identity.clone(),
            digest: hash_observation(observation),
            severity: observation.severity,
            reporters: assessment.list_reporters().collect(),
            category: observation.category.clone(),
            signature: Some(Signature::from_observation(observation)),
        };
        Self {
            description: observation.description.clone(),
            cwe_id: observation.cwe_id,
            cvss_score: observation.cvss_score,
            assessment_id: Some(assessment.id),
            origin: Some(origin),
            rule_id: observation.rule_id.clone(),
            location: observation.location.clone(),
            resource: observation.resource.clone(),
            snippet: observation.snippet.clone(),
            control_ids: observation.control_ids.clone(),
            ..Self::new(
                id,
                author,
                observation.title.clone(),
                observation.severity,
                assessment.classification,
            )
        }
    }

    /// Without `is_certain`, `observation` may be another result than the one that a decision was made for.
    pub fn merge_observation(
        &mut self,
        author: &Author,
        assessment: &Assessment,
        observation: &Observation,
        is_certain: bool,
    ) -> Result<MatchOutcome> {
        let previous = (!self.locked_fields.is_empty()).then(|| self.clone());
        let outcome = self.merge_fields(author, assessment, observation, is_certain)?;
        if let Some(previous) = previous {
            self.restore_locked_text(previous);
        }
        Ok(outcome)
    }

    fn merge_fields(
        &mut self,
        author: &Author,
        assessment: &Assessment,
        observation: &Observation,
        is_certain: bool,
    ) -> Result<MatchOutcome> {
        if self.is_recalled() {
            // The recalled agent's data is untrusted, so all of it is replaced.
            *self = Self {
                created_by: self.created_by.clone(),
                status_decided: Some(author.attribution()),
                updated_at: Some(author.now),
                ..Self::from_observation(self.id, author, assessment, observation)
            };
            return Ok(MatchOutcome::Reopened);
        }
        let was_closed = self.is_closed();
        self.absent_since = None;
        if self.is_reopenable() || (self.has_decision() && !is_certain) {
            self.set_status(author, FindingStatus::Open, None);
        } else if self.is_claimed_missing() {
            self.status_claim = None;
        }
        let Some(mut origin) = self.origin.take() else {
            return Ok(MatchOutcome::Unchanged);
        };
        if origin.severity != observation.severity {
            self.merge_severity(author, observation.severity);
        }
        if origin.digest != hash_observation(observation) {
            self.merge_controls(author, &observation.control_ids)?;
            self.merge_details(author, assessment, observation);
        }
        for reporter in assessment.list_reporters() {
            if !origin.reporters.contains(&reporter) {
                origin.reporters.drain(
                    ..origin
                        .reporters
                        .len()
                        .saturating_sub(MAX_REPORTER_COUNT - 1),
                );
                origin.reporters.push(reporter);
            }
        }
        self.origin = Some(Origin {
            identity: observation.identity.clone(),
            category: observation.category.clone(),
            signature: Some(Signature::from_observation(observation)),
            digest: hash_observation(observation),
            severity: observation.severity,
            ..origin
        });
        self.updated_at = Some(author.now);
        Ok(if was_closed && !self.is_closed() {
            MatchOutcome::Reopened
        } else {
            MatchOutcome::Unchanged
        })
    }

    fn merge_severity(&mut self, author: &Author, severity: Severity) {
        if severity == self.severity {
            self.severity_claim
                .take_if(|claim| claim.made.by == author.caller.actor());
        } else if author.caller.is_admin() {
            self.set_severity(author, severity);
        } else if severity > self.severity {
            // Keep an admin's attribution, or two agents could raise the severity and then lower it
            // below the admin's value.
            let admin_decision = self
                .severity_decided
                .clone()
                .filter(Attribution::is_by_admin);
            self.set_severity(author, severity);
            self.severity_decided = admin_decision.or(self.severity_decided.take());
        } else if self.status != FindingStatus::Resolved {
            self.severity_claim = Some(Claim::new(severity, author));
        }
    }

    fn merge_controls(&mut self, author: &Author, reported_ids: &[String]) -> Result<()> {
        let is_removed =
            |id: &&String| !reported_ids.contains(id) && !self.linked_by_hand.contains(id);
        let removed_ids: Vec<_> = self
            .control_ids
            .iter()
            .filter(is_removed)
            .cloned()
            .collect();
        let added_ids = reported_ids
            .iter()
            .filter(|id| !self.control_ids.contains(id))
            .cloned()
            .collect();
        if removed_ids.is_empty() {
            self.controls_claim
                .take_if(|claim| claim.made.by == author.caller.actor());
        } else if author.caller.is_admin() {
            self.unlink_controls(author, &removed_ids);
        } else if self.status != FindingStatus::Resolved {
            self.controls_claim = Some(Claim::new(removed_ids, author));
        }
        self.link_controls(author, added_ids);
        if self.control_ids.len() > MAX_CONTROL_COUNT {
            bail!(
                Validation,
                "finding {} would have more than {MAX_CONTROL_COUNT} controls; an admin must \
                 unlink some",
                self.id
            );
        }
        Ok(())
    }

    fn merge_details(
        &mut self,
        author: &Author,
        assessment: &Assessment,
        observation: &Observation,
    ) {
        if assessment.classification > self.classification {
            return;
        }
        self.location = observation.location.clone();
        self.resource = observation.resource.clone();
        self.snippet = observation.snippet.clone();
        self.cvss_score = observation.cvss_score;
        // A recall can revert only short fields, so an agent's report never replaces `title` or
        // `description`.
        if author.caller.is_admin() {
            self.title = observation.title.clone();
            self.description = observation.description.clone();
        } else {
            // Text that an earlier release stored may hold a secret.
            self.title = observation.mask_text(&self.title);
            self.description = observation.mask_text(&self.description);
        }
    }

    /// Records that a complete report lacks the finding. Resolves it or, if that needs a countersignature,
    /// stages the claim. Returns `None` if nothing changed.
    pub fn resolve_as_missing(&mut self, author: &Author) -> Option<MatchOutcome> {
        let has_admin_decision = self.reopened_by_admin
            || (self.status != FindingStatus::InProgress
                && is_decided_by_admin(&self.status_decided));
        let is_claim =
            (self.severity.is_serious() || has_admin_decision) && !author.caller.is_admin();
        let outcome = if self.status == FindingStatus::Resolved
            || (is_claim && self.status_claim.is_some())
        {
            self.absent_since
                .is_none()
                .then_some(MatchOutcome::Absent)?
        } else if is_claim {
            self.status_claim = Some(Claim::new(Resolution::NoLongerReported, author));
            MatchOutcome::Claimed
        } else {
            self.set_status(
                author,
                FindingStatus::Resolved,
                Some(Resolution::NoLongerReported),
            );
            MatchOutcome::Resolved
        };
        self.absent_since.get_or_insert(author.now);
        self.updated_at = Some(author.now);
        Some(outcome)
    }

    pub fn build_traits(&self) -> Traits {
        let signature = self
            .origin
            .as_ref()
            .and_then(|origin| origin.signature.clone());
        Traits::new(
            self.origin.as_ref().map_or("", |origin| &origin.identity),
            self.rule_id.clone(),
            self.resource.clone(),
            self.location.as_deref(),
            signature.unwrap_or_else(|| Signature::from_text(&self.title, &self.description)),
        )
    }

    pub fn is_critical(&self) -> bool {
        self.severity == Severity::Critical && self.status != FindingStatus::Resolved
    }
}
