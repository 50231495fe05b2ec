//! Registers each organisation in the directory, and runs its daily maintenance.

use model::user::UserClaims;
use shared::{audit::sealed_log::load_head, auth::DIRECTORY_PARTITION, store::FORMAT_VERSION};

use crate::{
    alerts::{AlertKind, raise_alert, send_checkpoint},
    findings::{ensure_index, find_overdue_findings},
    frameworks::store_day_score,
    migrations::start_migration,
    prelude::*,
};

/// Maintenance runs this long before midnight UTC, so that the stored score is the end-of-day
/// score.
const LEAD_TIME: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Serialize, Deserialize)]
struct Organisation {
    name: String,
    next_round_at: Time,
    /// The number of overdue findings at the last run, and the id of the newest.
    overdue: (u64, Option<Uuid>),
    /// The storage format that its records have been, or are being, migrated to. Absent in format 1.
    format: Option<i64>,
}

impl Record for Organisation {
    const KIND: &str = "organisation";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.name.clone()
    }

    fn storage_key(name: &str) -> RelativeKey {
        RelativeKey::Global(Key::global(DIRECTORY_PARTITION, name))
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec::default().with_due_time(Some(self.next_round_at)))
    }
}

impl RecordKind for Organisation {
    const ON_DUE: OnDue = OnDue::Transaction("daily_round", |context, name| {
        Box::pin(stage_maintenance(context, name))
    });
    const ON_UNDO: OnUndo = OnUndo::Keep;
}

fn compute_next_run(now: Time) -> Time {
    (now + LEAD_TIME).truncate(DAY) + DAY - LEAD_TIME
}

define_cache! {
    /// The organisations that this instance has found in the directory.
    OrganisationCache: String => (), 4096
}

struct MaintenanceHooks;

#[async_trait]
impl Hooks for MaintenanceHooks {
    /// Registers the organisation, if it is new.
    async fn after_user_authentication(
        &self,
        app: &App,
        caller: &Caller,
        _: &UserClaims,
    ) -> Result<()> {
        let cache = &app.get_state::<OrganisationCache>().0;
        if cache.contains_key(caller.org()) {
            return Ok(());
        }
        let stage_registration = |context: OperationContext| async move {
            let (organisation, ()) = try_join!(
                context.find_unchecked::<Organisation>(caller.org()),
                ensure_index(&context)
            )?;
            match organisation {
                Some(organisation) if organisation.format.is_none() => {
                    start_migration(&context)?;
                    context.put(&Organisation {
                        format: Some(FORMAT_VERSION),
                        ..organisation
                    })
                }
                // Its job may have reached the attempt limit, which a write resets.
                Some(organisation) if context.now - organisation.next_round_at > DAY => {
                    context.put(&organisation)
                }
                Some(_) => Ok(()),
                None => context.put(&Organisation {
                    name: caller.org().to_owned(),
                    next_round_at: compute_next_run(context.now),
                    overdue: (0, None),
                    format: Some(FORMAT_VERSION),
                }),
            }
        };
        app.run_transaction(caller, &AuditContext::new("enrol"), stage_registration)
            .await?;
        cache.insert(caller.org().to_owned(), ());
        Ok(())
    }
}

/// Stores the day's score, raises an alert if findings have become overdue, and sends the newest
/// checkpoint.
async fn stage_maintenance(context: OperationContext, name: &str) -> Result<()> {
    let Some(organisation) = context.find_if_due::<Organisation>(name).await? else {
        return Ok(());
    };
    ensure_index(&context).await?;
    store_day_score(&context).await?;
    let (overdue_ids, overdue_count) = find_overdue_findings(&context).await?;
    let newest_id = overdue_ids.first().copied();
    if overdue_count > organisation.overdue.0 || newest_id > organisation.overdue.1 {
        raise_alert(
            &context,
            AlertKind::FindingsOverdue,
            overdue_ids,
            overdue_count,
        )?;
    }
    if let Some(checkpoint) = load_head(&context.app.store, &context.caller)
        .await?
        .checkpoint
    {
        send_checkpoint(&context, checkpoint)?;
    }
    context.put(&Organisation {
        next_round_at: compute_next_run(context.now),
        overdue: (overdue_count, newest_id),
        ..organisation
    })
}

pub fn build_feature() -> Feature {
    Feature::default()
        .with_kind::<Organisation>()
        .with_hooks(&MaintenanceHooks)
}
