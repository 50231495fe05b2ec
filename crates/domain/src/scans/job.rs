//! A scan as a leased job.

use model::{
    egress_policy::{EgressAllowlist, EgressPolicy},
    observation::ScanReport,
    scan_target::{ScanType, Target},
};

use super::{
    record::{RunningScans, Scan, SeverityCounts},
    scope::check_scope,
};
use crate::{
    agents::reauthorize_actor,
    assessments::{Assessment, AssessmentStatus},
    imports::{Import, ImportOptions, ReportPart},
    prelude::*,
};

const TOOL_NAME: &str = "countersign";
const LEASE_DURATION: SignedDuration = SignedDuration::from_secs(100);
const IMPORT_TIME_LIMIT: SignedDuration = SignedDuration::from_secs(10);
const MAX_ATTEMPTS: u32 = 2;

pub struct ScanRequest {
    pub allowlist: EgressAllowlist,
    pub target: String,
    pub scan_type: ScanType,
    pub openapi_url: Option<String>,
}

/// The obstacles of a source's last complete scan. A new obstacle can hide that scan's findings, so
/// it disables auto-resolution.
#[derive(Clone, Serialize, Deserialize)]
pub struct CoverageBaseline {
    id: String,
    obstacles: Vec<String>,
}

impl_internal_record!(CoverageBaseline, kind: "usual_obstacles", id: id);

async fn find_new_obstacles(
    context: OperationContext,
    source: &str,
    obstacles: &[String],
    is_complete: bool,
) -> Result<Vec<String>> {
    let baseline = context
        .find_unchecked::<CoverageBaseline>(sha256_hex(source))
        .await?;
    let is_new = |obstacle: &&String| {
        baseline
            .as_ref()
            .is_some_and(|baseline| !baseline.obstacles.contains(obstacle))
    };
    let new_obstacles: Vec<_> = obstacles
        .iter()
        .filter(is_new)
        .map(|obstacle| format!("{obstacle}, unlike in earlier scans"))
        .collect();
    if new_obstacles.is_empty() && (is_complete || baseline.is_none()) {
        context.put(&CoverageBaseline {
            id: sha256_hex(source),
            obstacles: obstacles.to_vec(),
        })?;
    }
    Ok(new_obstacles)
}

/// Runs one scan. The error is shown to users as the scan's cause of failure.
#[async_trait]
pub trait Scanner: Send + Sync {
    async fn scan(&self, request: ScanRequest) -> Result<ScanReport, String>;
}

/// Acquires the scan's lease, runs the scanner, and stores the result.
async fn run_scan(app: &App, system: &Caller, id: &str) -> Result<()> {
    let audit = &AuditContext::new("run_scan");
    let Some(mut scan) = app
        .run_transaction(system, audit, |context| acquire_lease(context, id))
        .await?
    else {
        return Ok(());
    };
    let error = match scan_and_import(app, system, &mut scan).await {
        Ok(()) => None,
        Err(error) if error.is_transient() => return Err(error),
        Err(error) => Some(error.to_string()),
    };
    scan.finish(app.clock.now(), error);
    let scan = &scan;
    let stage_result = |context: OperationContext| async move {
        let stored: Scan = context.fetch_visible("scan_id", scan.scan_id).await?;
        if stored.attempts != scan.attempts {
            return Ok(());
        }
        // A redaction may have replaced these during the scan, and its result can quote them.
        let mut finished = Scan {
            target: stored.target,
            openapi_url: stored.openapi_url,
            source: stored.source,
            ..scan.clone()
        };
        if (&finished.target, &finished.openapi_url) != (&scan.target, &scan.openapi_url) {
            finished
                .notes
                .iter_mut()
                .chain(&mut finished.not_reached)
                .chain(&mut finished.error)
                .for_each(String::redact);
        }
        stage_scan_end(&context, &finished).await
    };
    app.run_transaction(system, audit, stage_result).await
}

async fn acquire_lease(context: OperationContext, id: &str) -> Result<Option<Scan>> {
    let mut scan: Scan = context.fetch_visible("scan_id", id).await?;
    match scan.leased_until {
        Some(lease_end) if lease_end > context.now => return Ok(None),
        Some(_) if scan.attempts < MAX_ATTEMPTS => {
            scan.attempts += 1;
            scan.leased_until = Some(context.now + LEASE_DURATION);
            return context.put(&scan).map(|()| Some(scan));
        }
        Some(_) => scan.finish(
            context.now,
            Some("its worker stopped twice; trigger it again".to_owned()),
        ),
        None => {}
    }
    stage_scan_end(&context, &scan).await.map(|()| None)
}

async fn stage_scan_end(context: &OperationContext, scan: &Scan) -> Result<()> {
    let (mut running, mut assessment) = try_join!(
        RunningScans::load(context),
        context.fetch_visible::<Assessment>("scan_id", scan.scan_id)
    )?;
    running.scans.retain(|&id| id != scan.scan_id);
    context.put(scan)?;
    if scan.status == AssessmentStatus::Failed {
        assessment.finish(AssessmentStatus::Failed);
        context.put(&assessment)?;
    }
    context.put(&running)
}

async fn scan_and_import(app: &App, system: &Caller, scan: &mut Scan) -> Result<()> {
    reauthorize_scan(app, system, scan).await?;
    let request = ScanRequest {
        allowlist: app.get_state::<EgressPolicy>().get_allowlist(system.org()),
        target: scan.target.clone(),
        scan_type: scan.scan_type,
        openapi_url: scan.openapi_url.clone(),
    };
    let ScanReport {
        mut observations,
        mut not_reached,
        obstacles,
        notes,
        ..
    } = app
        .get_service::<dyn Scanner>()?
        .scan(request)
        .await
        .map_err(Error::Validation)?;
    let caller = reauthorize_scan(app, system, scan).await?;
    let assessment: Assessment = OperationContext::new(app, system)
        .fetch_visible("scan_id", scan.scan_id)
        .await?;
    let compare_with_baseline = |context| {
        find_new_obstacles(
            context,
            &assessment.name,
            &obstacles,
            not_reached.is_empty(),
        )
    };
    not_reached.extend(
        app.run_transaction(
            system,
            &AuditContext::new("run_scan"),
            compare_with_baseline,
        )
        .await?,
    );

    for observation in &mut observations {
        TOOL_NAME.clone_into(&mut observation.tool);
        observation.mask_secrets();
    }
    let count_observations = |severity| {
        observations
            .iter()
            .filter(|observation| observation.severity == severity)
            .count()
    };
    let counts = SeverityCounts {
        critical: count_observations(Severity::Critical),
        high: count_observations(Severity::High),
        medium: count_observations(Severity::Medium),
        low: count_observations(Severity::Low),
        info: count_observations(Severity::Info),
    };
    let part = ReportPart {
        options: ImportOptions {
            partial: !not_reached.is_empty(),
            ..ImportOptions::default()
        },
        observations,
        tools: vec![TOOL_NAME.to_owned()],
        ..ReportPart::default()
    };
    // An earlier attempt may have stopped after its import.
    scan.findings = Some(match assessment.parts {
        0 => {
            Import::new(app, &caller, &assessment)?
                .import_part(part, app.clock.now() + IMPORT_TIME_LIMIT)
                .await?
                .counts
        }
        _ => assessment.counts,
    });
    scan.counts = Some(counts);
    scan.not_reached = not_reached;
    scan.notes = notes;
    Ok(())
}

/// Returns the caller that triggered `scan`, if it is still authorized and the target is still in
/// scope.
async fn reauthorize_scan(app: &App, system: &Caller, scan: &Scan) -> Result<Caller> {
    let caller = reauthorize_actor(
        app,
        system,
        &scan.triggered_by,
        app.registry().find_operation("grc.trigger_scan")?,
    )
    .await?;
    check_scope(
        &OperationContext::new(app, &caller),
        &Target::parse(&scan.target).map_err(Error::Validation)?,
    )
    .await?;
    Ok(caller)
}

impl RecordKind for Scan {
    const ON_DUE: OnDue = OnDue::Run(|app, system, id| Box::pin(run_scan(app, system, id)));
    const ON_UNDO: OnUndo = OnUndo::Keep;
    const TEXT_FIELDS: &[TextField<Self>] = &[
        text_field!(target),
        text_field!(openapi_url),
        text_field!(source),
        text_field!(not_reached),
        text_field!(notes),
        text_field!(error),
    ];
}
