//! Runs the records that are due. The table's stream starts a worker at once, and a sweep of the due
//! index finds the rest.

use futures::{StreamExt, stream};
use model::time::{HOUR, MINUTE, SECOND};

use super::{app::App, context::OperationContext, record_kind::OnDue};
use crate::{
    audit::AuditContext,
    auth::Caller,
    prelude::*,
    store::{tables::BY_DUE, *},
    telemetry,
};

/// The delays between attempts grow from 5 s to 6 h, so this many take about a day and a half.
const MAX_ATTEMPTS: i64 = 14;
/// A step of `run_steps` sets its record's due time this far ahead, so that other workers leave it.
pub const LEASE_DURATION: SignedDuration = MINUTE;
const JOB_CONCURRENCY: usize = 8;
const SWEEP_PAGE_SIZE: usize = 200;

/// Runs every job of `queue` that is due.
pub async fn sweep_queue(app: &App, queue: Queue) -> Result<()> {
    let due_range = KeyRange::Between(Time::EPOCH.into(), app.clock.now().into());
    let query_shard = |shard| {
        Query::on_index(
            &app.store.tables.records,
            &BY_DUE,
            queue.format_partition(shard),
        )
        .range(due_range.clone())
    };
    let mut due_items = MergedQuery::new(&app.store, (0..Queue::SHARD_COUNT).map(query_shard));
    loop {
        let items = due_items.take_items(SWEEP_PAGE_SIZE).await?;
        if items.is_empty() {
            return Ok(());
        }
        let jobs = items
            .iter()
            .map(|item| Ok(serde_json::from_str(item.get_string("job")?)?));
        run_jobs(app, jobs.collect::<Result<_>>()?).await;
    }
}

/// A job that fails is logged, and is scheduled again.
pub async fn run_jobs(app: &App, jobs: Vec<Job>) {
    let run_and_reschedule = |job: Job| async move {
        let Err(error) = run_job(app, &job).await else {
            return;
        };
        tracing::error!(
            kind = job.kind,
            error = error.code(),
            cause = error.format_sources(),
            "a job failed"
        );
        reschedule_job(app, &job)
            .await
            .unwrap_or_else(|error| telemetry::log_error(&error));
    };
    stream::iter(jobs)
        .for_each_concurrent(JOB_CONCURRENCY, run_and_reschedule)
        .await;
}

pub async fn run_job(app: &App, job: &Job) -> Result<()> {
    let caller = Caller::system(&job.org);
    match app.registry().find_kind(&job.kind)?.on_due {
        OnDue::Never => Err(Error::internal(format!(
            "a {} is due, but its kind declares no job",
            job.kind
        ))),
        OnDue::Transaction(operation, stage) => {
            app.run_transaction(&caller, &AuditContext::new(operation), |context| {
                stage(context, &job.id)
            })
            .await
        }
        OnDue::Run(run) => run(app, &caller, &job.id).await,
    }
}

/// Commits each `step` in its own transaction, until one returns false. A step is told whether this
/// worker holds the lease, which it does after the first.
pub async fn run_steps<F: Future<Output = Result<bool>>>(
    app: &App,
    caller: &Caller,
    audit: AuditContext,
    step: impl Fn(OperationContext, bool) -> F,
) -> Result<()> {
    let mut holds_lease = false;
    while app
        .run_transaction(caller, &audit, |context| step(context, holds_lease))
        .await?
    {
        holds_lease = true;
    }
    Ok(())
}

/// Postpones a failed job, or removes it from the due index after `MAX_ATTEMPTS`. The next write of
/// its record resets both.
async fn reschedule_job(app: &App, job: &Job) -> Result<()> {
    let now = app.clock.now();
    let key = (app.registry().find_kind(&job.kind)?.storage_key)(&job.id)
        .resolve(Caller::system(&job.org).tenant());
    let Some(item) = app.store.get_record_item(&key).await? else {
        return Ok(());
    };
    let attempt_count = item.get_integer("failed_attempts").unwrap_or(0) + 1;
    let update = app
        .store
        .build_update(&key)
        .condition_expression("rev = :rev AND due <= :now")
        .expression_attribute_values(":rev", number_value(item.get_integer("rev").unwrap_or(0)))
        .expression_attribute_values(":now", string_value(now));
    let update = if attempt_count < MAX_ATTEMPTS {
        let delay = (5 * 3_i32.pow(attempt_count as u32 - 1) * SECOND).min(6 * HOUR);
        update
            .update_expression("SET failed_attempts = :attempts, due = :due REMOVE wake")
            .expression_attribute_values(":attempts", number_value(attempt_count))
            .expression_attribute_values(":due", string_value(now + delay))
    } else {
        tracing::error!(
            kind = job.kind,
            attempt_count,
            "a job reached its attempt limit, and will not run again"
        );
        update.update_expression("REMOVE wake, due")
    };
    Store::ignore_failed_condition(update.send().await).map(drop)
}
