//! Applies accepted evidence to its control's status.

use super::record::{Evidence, EvidenceStatus, load_control_evidence};
use crate::{
    frameworks::{ControlState, ControlStates},
    prelude::*,
};

pub async fn apply_to_controls(context: &OperationContext, evidence: &Evidence) -> Result<()> {
    for (control_id, candidates) in load_candidates(context, evidence).await? {
        let (slug, id) = control_id.split_once(':').unwrap_or_default();
        let mut states = ControlStates::load(context, slug).await?;
        let admin_state = states.states.get(id).filter(|state| state.by_admin);
        if evidence.proposed_status == ControlStatus::NotApplicable {
            context.caller.require_admin("accept `not_applicable`")?;
        }
        if admin_state.is_some_and(|state| state.status != evidence.proposed_status) {
            context.caller.require_admin(&format!(
                "change the status that an admin gave {control_id}"
            ))?;
        }
        // An agent may renew evidence that expires, but may not add an expiry to an admin's permanent
        // decision.
        let is_permanent = |state: &ControlState| {
            state
                .evidence
                .as_ref()
                .is_none_or(|evidence_ref| evidence_ref.expires_at.is_none())
        };
        if admin_state.is_some_and(is_permanent) && !context.caller.is_admin() {
            continue;
        }
        let by_admin = context.caller.is_admin() || admin_state.is_some();
        let replaced_id = states.get_evidence(id).map(|evidence_ref| evidence_ref.id);
        let state = ControlState {
            status: evidence.proposed_status,
            by_admin,
            evidence: Some(evidence.to_reference()),
        };
        states.states.insert(id.to_owned(), state);
        update_longest_evidence(context, &mut states, id, candidates, replaced_id).await?;
        context.put(&states)?;
    }
    Ok(())
}

/// Returns the accepted evidence of each control of `evidence`, and prefetches the controls' states.
async fn load_candidates<'a>(
    context: &OperationContext,
    evidence: &'a Evidence,
) -> Result<Vec<(&'a String, Vec<Evidence>)>> {
    let control_ids = evidence.list_control_ids();
    let slugs = control_ids
        .iter()
        .filter_map(|id| id.split(':').next())
        .collect_vec();
    let loads = control_ids
        .iter()
        .map(|id| load_control_evidence(context, id))
        .collect_vec();
    let (mut lists, ()) = try_join!(
        try_join_all(loads),
        context.prefetch::<ControlStates>(&slugs)
    )?;
    lists
        .iter_mut()
        .for_each(|list| list.retain(|evidence| evidence.status == EvidenceStatus::Accepted));
    Ok(control_ids.iter().zip(lists).collect())
}

/// Recomputes `states.longest_evidence` for the control `id` from `candidates` and `known_id`,
/// which the index may lack.
async fn update_longest_evidence(
    context: &OperationContext,
    states: &mut ControlStates,
    id: &str,
    mut candidates: Vec<Evidence>,
    known_id: Option<Uuid>,
) -> Result<()> {
    states.longest_evidence.remove(id);
    let Some(newest) = states.get_evidence(id) else {
        return Ok(());
    };
    let status = states.get_status(id);
    let get_expiry = |expires_at: Option<Time>| expires_at.unwrap_or(Time::MAX);
    let outlasts_newest = |evidence: &Evidence| {
        evidence.proposed_status == status
            && get_expiry(evidence.expires_at) > get_expiry(newest.expires_at)
    };
    if let Some(known_id) =
        known_id.filter(|&known_id| candidates.iter().all(|evidence| evidence.id != known_id))
    {
        candidates.push(context.fetch_referenced(known_id).await?);
    }
    candidates.retain(outlasts_newest);
    candidates.sort_by_key(|evidence| std::cmp::Reverse(get_expiry(evidence.expires_at)));
    for candidate in candidates {
        let evidence: Evidence = context.fetch_referenced(candidate.id).await?;
        if evidence.status == EvidenceStatus::Accepted {
            states
                .longest_evidence
                .insert(id.to_owned(), (status, evidence.to_reference()));
            break;
        }
    }
    Ok(())
}

/// Recomputes the longest-valid evidence of each control of `evidence`, after it has expired or its review
/// has been undone.
pub async fn refresh_controls(context: &OperationContext, evidence: &Evidence) -> Result<()> {
    for (control_id, candidates) in load_candidates(context, evidence).await? {
        let (slug, id) = control_id.split_once(':').unwrap_or_default();
        let mut states = ControlStates::load(context, slug).await?;
        let previous = states.longest_evidence.get(id).cloned();
        update_longest_evidence(
            context,
            &mut states,
            id,
            candidates,
            previous.as_ref().map(|(_, evidence_ref)| evidence_ref.id),
        )
        .await?;
        if states.longest_evidence.get(id) != previous.as_ref() {
            context.put(&states)?;
        }
    }
    Ok(())
}
