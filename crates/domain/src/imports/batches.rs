//! The import loop: applies steps in as few transactions as they fit. The last one writes the assessment.
//!
//! An interrupted import can be planned again, because an applied step leaves nothing to do.

use super::{
    chunks::{Chunk, encode_chunks, format_chunk_id, load_chunks},
    notes::list_plan_notes,
    part::ReportPart,
    plan::{Plan, plan_import},
    steps::{FindingChange, NextState, PartSummary, Progress, Step},
};
use crate::{
    agents::{reauthorize_actor, reject_if_recalled},
    assessments::{Assessment, AssessmentStatus, ImportCounts},
    prelude::*,
};

/// More findings than this do not fit a transaction.
const BATCH_SIZE: usize = 32;
const BATCH_CONCURRENCY: usize = 4;
/// How many observations are decoded and held at a time.
const MAX_PENDING_STEPS: usize = 1000;

/// The counts are those of all parts so far.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ImportResult {
    pub assessment_id: Uuid,
    /// While it is `running` after the last part, get the assessment for the final counts.
    pub status: AssessmentStatus,
    pub dry_run: bool,
    #[serde(flatten)]
    pub counts: ImportCounts,
    /// Up to 50 each of the findings that were created, reopened, resolved and claimed.
    pub findings: Vec<FindingChange>,
    /// What else the sender should know, such as why nothing was resolved.
    pub notes: Vec<String>,
}

/// One caller's work on one assessment.
pub struct Import<'a> {
    app: &'a App,
    caller: &'a Caller,
    operation: &'static Operation,
    assessment: &'a Assessment,
}

impl<'a> Import<'a> {
    pub fn new(app: &'a App, caller: &'a Caller, assessment: &'a Assessment) -> Result<Self> {
        Ok(Self {
            app,
            caller,
            operation: app.registry().find_operation(assessment.operation_name())?,
            assessment,
        })
    }

    /// Stores `part` or, if it is the last, applies the report. At `deadline` a worker takes over.
    pub async fn import_part(&self, mut part: ReportPart, deadline: Time) -> Result<ImportResult> {
        let assessment = self.assessment;
        let context = OperationContext::new(self.app, self.caller);
        part.normalize();
        let complete_series = part.list_complete_series(assessment);
        let mut notes = part.list_notes(assessment);
        let mut progress = Progress {
            counts: ImportCounts {
                skipped: part.skipped,
                ..ImportCounts::default()
            },
            ..Progress::default()
        };
        if assessment.source.is_some() && !assessment.dry_run {
            let series = part
                .observations
                .iter()
                .map(Observation::series)
                .chain(complete_series.clone())
                .unique();
            let steps = series
                .map(|series| Step::Register {
                    is_complete: complete_series.contains(&series),
                    series,
                })
                .collect_vec();
            self.run_batches(&steps, &mut progress, Time::MAX).await?;
        }
        let tools_to_resolve = complete_series
            .iter()
            .map(|series| series.tool.clone())
            .unique()
            .collect();
        let new_chunks = encode_chunks(&std::mem::take(&mut part.observations), complete_series)?;
        let summary = PartSummary {
            index: part.part,
            is_partial: part.options.partial,
            chunk_count: new_chunks.len(),
            tools_to_resolve,
        };
        let mut next = NextState::AwaitingPart;
        if !part.more {
            let chunks = [load_chunks(&context, assessment).await?, new_chunks.clone()].concat();
            let plan = plan_import(&context, assessment, &chunks).await?;
            notes.extend(list_plan_notes(&context, assessment, &plan).await?);
            progress.counts.unchanged = plan.unchanged_count;
            let is_applied = self
                .apply_plan(&plan, &chunks, Some(&summary), &mut progress, deadline)
                .await?;
            next = if assessment.dry_run {
                NextState::Completed
            } else {
                NextState::Scheduled
            };
            if assessment.dry_run && !is_applied {
                notes.push(
                    "The dry run ran out of time, so the counts cover only part of the report."
                        .to_owned(),
                );
            }
        }
        if progress.assessment.is_none() {
            let chunks = new_chunks
                .iter()
                .zip(assessment.chunk_count..)
                .filter(|_| next != NextState::Completed);
            let steps = chunks.map(|(encoded, index)| Step::StoreChunk {
                id: format_chunk_id(assessment, index),
                encoded,
            });
            self.run_batches(
                &steps
                    .chain([Step::Finish {
                        part: Some(&summary),
                        next,
                    }])
                    .collect_vec(),
                &mut progress,
                Time::MAX,
            )
            .await?;
        }
        let stored = progress
            .assessment
            .ok_or_else(|| Error::internal("no import step wrote the assessment"))?;
        Ok(ImportResult {
            assessment_id: stored.id,
            status: stored.status,
            dry_run: stored.dry_run,
            counts: stored.counts,
            findings: progress.changes,
            notes,
        })
    }

    /// Continues with the stored report until `deadline`.
    pub async fn resume(&self, deadline: Time) -> Result<()> {
        let context = OperationContext::new(self.app, self.caller);
        let chunks = load_chunks(&context, self.assessment).await?;
        let plan = plan_import(&context, self.assessment, &chunks).await?;
        let mut progress = Progress::default();
        if !self
            .apply_plan(&plan, &chunks, None, &mut progress, deadline)
            .await?
        {
            self.run_batches(
                &[Step::Finish {
                    part: None,
                    next: NextState::Scheduled,
                }],
                &mut progress,
                Time::MAX,
            )
            .await?;
        }
        Ok(())
    }

    pub async fn mark_failed(&self) -> Result<()> {
        let stage_failure = |context: OperationContext| async move {
            let mut stored: Assessment = context.fetch_referenced(self.assessment.id).await?;
            if stored.status != AssessmentStatus::Completed {
                stored.finish(AssessmentStatus::Failed);
            }
            context.put(&stored)
        };
        self.app
            .run_transaction(
                self.caller,
                &AuditContext::new(self.operation.name),
                stage_failure,
            )
            .await
    }

    /// Returns false if `deadline` came first.
    async fn apply_plan(
        &self,
        plan: &Plan,
        chunks: &[String],
        part: Option<&PartSummary>,
        progress: &mut Progress,
        deadline: Time,
    ) -> Result<bool> {
        let list_move_steps = |is_moving| {
            let moving_series = plan
                .moving_series
                .iter()
                .filter(|_| !self.assessment.dry_run);
            moving_series.map(move |series| Step::SetMoving { series, is_moving })
        };
        self.run_batches(&list_move_steps(true).collect_vec(), progress, Time::MAX)
            .await?;
        let mut steps = Vec::new();
        let mut indexes = 0..;
        for chunk in chunks.iter().filter(|_| !plan.actions.is_empty()) {
            for (observation, index) in Chunk::decode(chunk)?
                .observations
                .into_iter()
                .zip(&mut indexes)
            {
                let Some(action) = plan.actions.get(&index) else {
                    continue;
                };
                steps.push(Step::Observe {
                    observation: Box::new(Observation {
                        identity: action.identity.clone(),
                        ..observation
                    }),
                    action,
                });
            }
            if steps.len() >= MAX_PENDING_STEPS
                && !self
                    .run_concurrently(&std::mem::take(&mut steps), progress, deadline)
                    .await?
            {
                return Ok(false);
            }
        }
        // Resolutions all write their series, so they would conflict if they ran concurrently.
        let mut last_steps = steps.split_off(steps.len().saturating_sub(BATCH_SIZE - 1));
        last_steps.extend(plan.missing.iter().flat_map(|(series, ids)| {
            ids.iter()
                .map(move |&finding_id| Step::Resolve { series, finding_id })
        }));
        last_steps.extend(list_move_steps(false));
        last_steps.extend((!self.assessment.dry_run).then_some(Step::Finish {
            part,
            next: NextState::Completed,
        }));
        Ok(self.run_concurrently(&steps, progress, deadline).await?
            && self.run_batches(&last_steps, progress, deadline).await?)
    }

    async fn run_concurrently(
        &self,
        steps: &[Step<'_>],
        progress: &mut Progress,
        deadline: Time,
    ) -> Result<bool> {
        let run_share = |steps| async move {
            let mut progress = Progress::default();
            self.run_batches(steps, &mut progress, deadline)
                .await
                .map(|is_complete| (is_complete, progress))
        };
        let shares = steps.chunks(steps.len().div_ceil(BATCH_CONCURRENCY).max(BATCH_SIZE));
        let mut are_all_complete = true;
        for (is_complete, share) in try_join_all(shares.map(run_share).collect_vec()).await? {
            are_all_complete &= is_complete;
            progress.counts = progress.counts + share.counts;
            progress.add_changes(share.changes);
        }
        Ok(are_all_complete)
    }

    /// Runs at least one batch, and authorizes the caller again before each. Returns false if `deadline` came first.
    async fn run_batches(
        &self,
        mut steps: &[Step<'_>],
        progress: &mut Progress,
        deadline: Time,
    ) -> Result<bool> {
        let audit = AuditContext::new(self.operation.name).with_record_for_each_change();
        while !steps.is_empty() {
            let caller =
                reauthorize_actor(self.app, self.caller, &self.caller.actor(), self.operation)
                    .await?;
            let batch = &steps[..steps.len().min(BATCH_SIZE)];
            let stage_batch = |context| self.stage_batch(context, batch, progress.counts);
            let (staged_count, staged) = match batch[0] {
                Step::Observe { .. } | Step::Resolve { .. } if self.assessment.dry_run => {
                    stage_batch(OperationContext::new(self.app, &caller)).await?
                }
                _ => {
                    self.app
                        .run_transaction(&caller, &audit, stage_batch)
                        .await?
                }
            };
            steps = &steps[staged_count..];
            progress.counts = staged.counts;
            progress.assessment = staged.assessment;
            progress.add_changes(staged.changes);
            if self.app.clock.now() >= deadline {
                break;
            }
        }
        Ok(steps.is_empty())
    }

    /// Returns how many steps of `batch` fit the transaction.
    async fn stage_batch(
        &self,
        context: OperationContext,
        batch: &[Step<'_>],
        counts: ImportCounts,
    ) -> Result<(usize, Progress)> {
        reject_if_recalled(&context).await?;
        context
            .prefetch_keys(
                batch
                    .iter()
                    .flat_map(|step| step.list_keys(self.assessment))
                    .collect(),
            )
            .await?;
        let progress = Progress {
            counts,
            ..Progress::default()
        };
        context
            .stage_while_fits(batch, progress, |progress, step| {
                step.stage(&context, self.assessment, progress)
            })
            .await
    }
}
