//! Stores an agent's trust events, and raises an alert or flags the agent when its score falls.

use shared::ViolationKind;

use super::{
    caller_checks::load_agent_if_watermark_rises,
    record::Agent,
    trust_rules::{TrustEvent, TrustEventKind, compute_trust},
};
use crate::{
    alerts::{AlertKind, raise_alert},
    prelude::*,
};

const ALERT_THRESHOLD: f64 = 0.5;
const FLAG_THRESHOLD: f64 = 0.3;
/// Eight half-lives: all older events together contribute about 0.001 to the score.
const HISTORY_RETENTION: SignedDuration = SignedDuration::from_hours(240 * 24);
const MAX_EVENT_COUNT: usize = 2000;
/// A review is stored only if it changes the score, which is rounded to 0.001, by more than this.
const MIN_SCORE_CHANGE: f64 = 0.0015;

#[derive(Clone, Serialize, Deserialize)]
pub struct TrustHistory {
    agent_id: String,
    events: Vec<TrustEvent>,
}

impl_internal_record!(TrustHistory, kind: "trust_history", id: agent_id);

async fn load_history(context: &OperationContext, agent_id: &str) -> Result<TrustHistory> {
    Ok(context
        .find_unchecked(agent_id)
        .await?
        .unwrap_or_else(|| TrustHistory {
            agent_id: agent_id.to_owned(),
            events: Vec::new(),
        }))
}

/// Records that the caller confirmed or rejected the work of `author`. Does nothing if `author` is
/// the caller, or is not an agent.
pub async fn record_review(
    context: &OperationContext,
    author: &Actor,
    is_confirmation: bool,
) -> Result<()> {
    let reviewer = context.caller.actor();
    if author.kind != ActorKind::Agent || *author == reviewer {
        return Ok(());
    }
    let cause = match (is_confirmation, context.caller.is_admin()) {
        (true, true) => TrustEventKind::ConfirmedByAdmin,
        (true, false) => TrustEventKind::ConfirmedByAgent,
        (false, true) => TrustEventKind::RejectedByAdmin,
        (false, false) => TrustEventKind::RejectedByAgent,
    };
    try_join!(
        record_event(context, &author.id, cause, &reviewer.id),
        load_agent_if_watermark_rises(context, context.get_max_disclosed())
    )
    .map(drop)
}

pub async fn record_violation(context: &OperationContext, error: &Error) -> Result<()> {
    let (Some(agent_id), Error::PolicyViolation { kind, attempt, .. }) =
        (context.caller.agent_id(), error)
    else {
        return Ok(());
    };
    let kind = match kind {
        ViolationKind::ForbiddenOperation => TrustEventKind::ForbiddenOperation,
        ViolationKind::TargetOutOfScope => TrustEventKind::TargetOutOfScope,
    };
    record_event(context, &agent_id.to_string(), kind, attempt).await
}

/// Sources are stored as short hashes, because a scan target or a user's name can be long.
fn hash_source(source: &str) -> String {
    sha256_hex(source)[..16].to_owned()
}

async fn record_event(
    context: &OperationContext,
    agent_id: &str,
    cause: TrustEventKind,
    source: &str,
) -> Result<()> {
    let (mut history, agent) = try_join!(
        load_history(context, agent_id),
        context.fetch_visible::<Agent>("agent_id", agent_id)
    )?;
    let event = TrustEvent {
        at: context.now,
        cause,
        source: hash_source(source),
    };
    if event.is_duplicate(&history.events) {
        return Ok(());
    }
    history.events.push(event);
    // A review whose effect is cancelled by the caps is not stored, so that many of them cannot
    // evict other events.
    let score_change = (compute_trust(&history.events).compute_score(context.now)
        - agent.trust.compute_score(context.now))
    .abs();
    if cause.is_violation() || score_change > MIN_SCORE_CHANGE {
        recompute_trust(context, agent, history)
    } else {
        Ok(())
    }
}

/// The time of the agent's first reinstatement at or after `since`.
pub async fn find_reinstatement(
    context: &OperationContext,
    agent_id: &str,
    since: Time,
) -> Result<Option<Time>> {
    let events = load_history(context, agent_id).await?.events;
    Ok(events
        .iter()
        .find(|event| event.cause == TrustEventKind::Reinstated && event.at >= since)
        .map(|event| event.at))
}

/// Removes the reviews of `agent_id` that `reviewer_id` made within `period`. Returns whether there
/// were any.
pub async fn withdraw_reviews(
    context: &OperationContext,
    agent_id: &str,
    reviewer_id: &str,
    period: &Range<Time>,
) -> Result<bool> {
    let (mut history, agent) = try_join!(
        load_history(context, agent_id),
        context.fetch_visible::<Agent>("agent_id", agent_id)
    )?;
    let previous_count = history.events.len();
    let source = hash_source(reviewer_id);
    history
        .events
        .retain(|event| event.source != source || !period.contains(&event.at));
    let has_changed = history.events.len() < previous_count;
    if has_changed {
        recompute_trust(context, agent, history)?;
    }
    Ok(has_changed)
}

pub async fn reinstate_trust(context: &OperationContext, agent: &mut Agent) -> Result<()> {
    let mut history = load_history(context, &agent.id()).await?;
    history.events.push(TrustEvent {
        at: context.now,
        cause: TrustEventKind::Reinstated,
        source: String::new(),
    });
    agent.trust = compute_trust(&history.events);
    context.put(&history)
}

fn recompute_trust(
    context: &OperationContext,
    mut agent: Agent,
    mut history: TrustHistory,
) -> Result<()> {
    history
        .events
        .retain(|event| context.now - event.at < HISTORY_RETENTION);
    history
        .events
        .drain(..history.events.len().saturating_sub(MAX_EVENT_COUNT));
    context.put(&history)?;
    let old_score = agent.trust.compute_score(context.now);
    agent.trust = compute_trust(&history.events);
    let new_score = agent.trust.compute_score(context.now);
    if new_score < ALERT_THRESHOLD && old_score >= ALERT_THRESHOLD {
        raise_alert(context, AlertKind::TrustLow, [agent.id], 1)?;
    }
    if new_score < FLAG_THRESHOLD && agent.status == AgentStatus::Active {
        agent.flag(context)?;
    } else if new_score == old_score {
        return Ok(());
    }
    context.put(&agent)
}
