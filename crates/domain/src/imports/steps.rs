//! The steps of an import, each of which stages its part of a transaction.

use model::observation::Series;
use shared::audit::Disclosure;

use super::{
    chunks::{StoredChunk, stage_chunk},
    plan::Action,
};
use crate::{
    alerts::{AlertKind, create_deferred_alert, raise_event, send_deferred_alert},
    assessments::{Assessment, AssessmentStatus, ImportCounts, PART_TIMEOUT},
    findings::{DedupEntry, Finding, MatchOutcome, SeriesRecord},
    prelude::*,
};

/// How many findings the response lists for each outcome.
const MAX_LISTED_CHANGES: usize = 50;

pub enum Step<'a> {
    /// Records that this import is the newest of a series.
    Register {
        series: Series,
        is_complete: bool,
    },
    /// Surrounds the steps of a move, so that a resumed or repeated import continues it.
    SetMoving {
        series: &'a Series,
        is_moving: bool,
    },
    StoreChunk {
        id: String,
        encoded: &'a str,
    },
    /// Creates or updates a finding.
    Observe {
        observation: Box<Observation>,
        action: &'a Action,
    },
    /// Resolves a finding that the report lacks.
    Resolve {
        series: &'a Series,
        finding_id: Uuid,
    },
    /// Writes the assessment, with the counts of all earlier steps.
    Finish {
        part: Option<&'a PartSummary>,
        next: NextState,
    },
}

/// What a part adds to its assessment.
pub struct PartSummary {
    pub index: u32,
    pub is_partial: bool,
    pub chunk_count: usize,
    pub tools_to_resolve: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NextState {
    AwaitingPart,
    /// A worker continues.
    Scheduled,
    Completed,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct FindingChange {
    /// Null for a finding that a dry run would create.
    pub finding_id: Option<Uuid>,
    pub outcome: MatchOutcome,
    /// Null for an agent.
    pub title: Option<String>,
    #[serde(skip)]
    classification: Option<Classification>,
}

impl FindingChange {
    pub(super) fn to_disclosure(&self) -> Option<Disclosure> {
        Some(Disclosure {
            kind: Finding::KIND.to_owned(),
            classification: self.classification?,
            id: self.finding_id?,
        })
    }
}

#[derive(Clone, Default)]
pub struct Progress {
    pub counts: ImportCounts,
    pub changes: Vec<FindingChange>,
    /// Set by `Step::Finish`.
    pub assessment: Option<Assessment>,
}

impl Progress {
    pub fn add_changes(&mut self, changes: Vec<FindingChange>) {
        for change in changes {
            if self
                .changes
                .iter()
                .filter(|listed| listed.outcome == change.outcome)
                .count()
                < MAX_LISTED_CHANGES
            {
                self.changes.push(change);
            }
        }
    }

    fn record_outcome(
        &mut self,
        context: &OperationContext,
        assessment: &Assessment,
        finding: &Finding,
        outcome: MatchOutcome,
    ) {
        *match outcome {
            MatchOutcome::Created => &mut self.counts.created,
            MatchOutcome::Unchanged => &mut self.counts.unchanged,
            MatchOutcome::Reopened => &mut self.counts.reopened,
            MatchOutcome::Resolved => &mut self.counts.resolved,
            MatchOutcome::Claimed => &mut self.counts.claimed,
            MatchOutcome::Absent => return,
        } += 1;
        self.changes
            .extend((outcome != MatchOutcome::Unchanged).then(|| FindingChange {
                finding_id:
                    (!assessment.dry_run || outcome != MatchOutcome::Created).then_some(finding.id),
                outcome,
                title: (!context.caller.is_agent()).then(|| finding.title()),
                classification: Some(finding.classification),
            }));
    }
}

impl Step<'_> {
    /// The records that `stage` reads.
    pub fn list_keys(&self, assessment: &Assessment) -> Vec<RelativeKey> {
        let (series, finding_id) = match self {
            Self::StoreChunk { id, .. } => return vec![StoredChunk::storage_key(id)],
            Self::Finish { .. } => return vec![Assessment::storage_key(&assessment.id())],
            Self::Register { series, .. } => (series.clone(), None),
            Self::SetMoving { series, .. } => ((*series).clone(), None),
            Self::Observe {
                observation,
                action,
            } => (observation.series(), action.finding_id),
            Self::Resolve { series, finding_id } => ((*series).clone(), Some(*finding_id)),
        };
        let series_key = assessment
            .source
            .as_ref()
            .map(|source| SeriesRecord::storage_key(&SeriesRecord::format_id(source, &series)));
        series_key
            .into_iter()
            .chain(finding_id.map(|id| Finding::storage_key(&id.to_string())))
            .collect()
    }

    pub async fn stage(
        &self,
        context: &OperationContext,
        assessment: &Assessment,
        mut progress: Progress,
    ) -> Result<Progress> {
        let is_newer = |record: &SeriesRecord| record.newest_id > assessment.id;
        match self {
            Self::Register {
                series,
                is_complete,
            } => {
                let record = SeriesRecord::find(context, assessment, series).await?;
                if !record.as_ref().is_some_and(is_newer) {
                    context.put(&SeriesRecord {
                        source: assessment.source.clone().unwrap_or_default(),
                        series: series.clone(),
                        newest_id: assessment.id,
                        completed_by: is_complete.then(|| context.caller.actor()),
                        is_moving: record.is_some_and(|record| record.is_moving),
                    })?;
                }
            }
            Self::SetMoving { series, is_moving } => {
                if let Some(record) = SeriesRecord::find(context, assessment, series).await? {
                    context.put(&SeriesRecord {
                        is_moving: *is_moving,
                        ..record
                    })?;
                }
            }
            Self::StoreChunk { id, encoded } => stage_chunk(context, id, encoded).await?,
            // Another importer's report does not replace this one, or it could hide findings.
            Self::Observe {
                observation,
                action,
            } => match SeriesRecord::find(context, assessment, &observation.series()).await? {
                Some(record)
                    if is_newer(&record) && record.completed_by == Some(context.caller.actor()) =>
                {
                    progress.counts.skipped += 1
                }
                _ => {
                    stage_observation(context, assessment, observation, action, &mut progress)
                        .await?
                }
            },
            Self::Resolve { series, finding_id } => {
                let record = SeriesRecord::find(context, assessment, series).await?;
                let mut finding: Finding = context.fetch_referenced(finding_id).await?;
                if !record.as_ref().is_some_and(is_newer)
                    && let Some(outcome) = finding.resolve_as_missing(&context.author())
                {
                    // The commit then fails if a newer import has started since the read.
                    record.iter().try_for_each(|record| context.put(record))?;
                    context.put(&finding)?;
                    progress.record_outcome(context, assessment, &finding, outcome);
                }
            }
            Self::Finish { part, next } => {
                progress.assessment = Some(
                    stage_assessment(context, assessment.id, *part, *next, progress.counts).await?,
                )
            }
        }
        Ok(progress)
    }
}

async fn stage_observation(
    context: &OperationContext,
    assessment: &Assessment,
    observation: &Observation,
    action: &Action,
    progress: &mut Progress,
) -> Result<()> {
    let mut finding_id = action.finding_id;
    // The commit fails if a concurrent import has taken the identity since the plan was made.
    if context.is_retry {
        let partition =
            DedupEntry::format_partition(assessment.source.as_deref(), &observation.series());
        match DedupEntry::load(context, RelativeKey::new(partition, &observation.identity)).await? {
            Some(entry) if entry.is_hidden_from(&context.caller) => {
                progress.counts.skipped += 1;
                return Ok(());
            }
            entry => finding_id = entry.map(|entry| entry.finding_id).or(finding_id),
        }
    }
    let author = context.author();
    let (mut finding, outcome, was_critical) = match finding_id {
        Some(id) => {
            let mut finding: Finding = context.fetch_referenced(id).await?;
            let was_critical = finding.is_critical();
            let was_waiting = finding.is_awaiting_countersign();
            let outcome =
                finding.merge_observation(&author, assessment, observation, action.is_certain)?;
            if finding.is_awaiting_countersign() && !was_waiting {
                progress.record_outcome(context, assessment, &finding, MatchOutcome::Claimed);
            }
            (finding, outcome, was_critical)
        }
        None => (
            Finding::from_observation(context.generate_id(), &author, assessment, observation),
            MatchOutcome::Created,
            false,
        ),
    };
    let is_newly_critical = finding.is_critical() && !was_critical;
    if is_newly_critical && outcome != MatchOutcome::Created {
        finding.alerted_in = Some(assessment.id);
    }
    context.put(&finding)?;
    progress.record_outcome(context, assessment, &finding, outcome);
    if is_newly_critical {
        progress.counts.critical += 1;
        create_deferred_alert(context, assessment.id, progress.counts.critical).await?;
    }
    Ok(())
}

async fn stage_assessment(
    context: &OperationContext,
    id: Uuid,
    part: Option<&PartSummary>,
    next: NextState,
    counts: ImportCounts,
) -> Result<Assessment> {
    let mut stored: Assessment = context.fetch_referenced(id).await?;
    if let Some(part) = part {
        if stored.parts != part.index {
            bail!(Validation, "this part has arrived already");
        }
        stored.parts += 1;
        stored.partial |= part.is_partial;
        stored.chunk_count += if next == NextState::Completed {
            0
        } else {
            part.chunk_count
        };
        stored.closing = part.tools_to_resolve.clone();
    }
    stored.counts = stored.counts + counts;
    stored.expires_at = (next == NextState::AwaitingPart).then_some(context.now + PART_TIMEOUT);
    stored.resume_at = (next == NextState::Scheduled).then_some(context.now);
    if next == NextState::Completed {
        stored.finish(AssessmentStatus::Completed);
        if stored.counts.critical > 0 && !stored.dry_run {
            send_deferred_alert(context, id, stored.counts.critical).await?;
        }
        if stored.counts.claimed > 0 && !stored.dry_run {
            raise_event(context, AlertKind::ClaimWaiting, [], stored.counts.claimed).await?;
        }
    }
    context.put(&stored).map(|()| stored)
}
