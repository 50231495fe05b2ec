//! Triggers, gets and lists scans. `scan-worker` supplies the `Scanner`.

mod job;
mod record;
mod scope;

use job::CoverageBaseline;
pub use job::{ScanRequest, Scanner};
use model::scan_target::{ScanType, Target};
use record::RunningScans;
pub use record::{SCAN_QUEUE, Scan, SeverityCounts};
use scope::check_scope;
use shared::engine::poll_until;

use crate::{
    assessments::{Assessment, AssessmentStatus, AssessmentType},
    findings::has_findings,
    prelude::*,
};

const MAX_RUNNING_SCAN_COUNT: usize = 10;

define_operations! {
    TRIGGER_SCAN: NewScan => Scan =
        Operation::create("grc.trigger_scan", trigger_scan,
            "Scan a web site, an API or an AWS resource that is in the organisation's scan scope, \
             and record the results as findings. It changes nothing on the target. It waits up to \
             25 s; if it then returns `running`, get the scan later by its `scan_id`.")
            .tool(RequiredCapability::SameName)
            .post("/scans")
            .open_world()
            .post_commit(wait_for_scan);
    GET_SCAN: ScanId => Scan =
        Operation::read("grc.get_scan", get_scan,
            "Get a scan: `running`, `completed` with counts by severity, or `failed` with the \
             cause. List its findings by its `source`.")
            .tool(RequiredCapability::AnyOf(&["grc.trigger_scan"]))
            .get("/scans/{scan_id}")
        .allow_all_roles();
    LIST_SCANS: ScanQuery => ScanList =
        Operation::read("list_scans", list_scans,
            "List scans, newest first.")
            .get("/scans")
        .allow_all_roles();
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
        .with_kind::<Scan>()
        .with_kind::<RunningScans>()
        .with_kind::<CoverageBaseline>()
}

define_list!(ScanList { scans: Scan });

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewScan {
    /// A URL. For `cloud_config`: an ARN, an id such as `aws:ec2:instance:i-0abc`, or the URL of a
    /// CloudFormation template.
    #[schemars(length(min = 1, max = 2000))]
    pub target: String,
    /// `dast` (the default) crawls a site, `api` checks an API against its OpenAPI document, and
    /// `cloud_config` checks AWS settings.
    pub scan_type: Option<ScanType>,
    /// For `api`: the URL of the OpenAPI document, on the target's origin. Without it, common paths
    /// are tried.
    #[schemars(length(max = 2000), extend("x-token" = true))]
    pub openapi_url: Option<String>,
}

async fn trigger_scan(context: OperationContext, input: NewScan) -> Result<Scan> {
    let scan_type = input.scan_type.unwrap_or(ScanType::Dast);
    let target =
        Target::parse(&input.target).map_err(|problem| Error::invalid("target", problem))?;
    if matches!(target, Target::Cloud(_)) && scan_type != ScanType::CloudConfig {
        bail_invalid!(
            "target",
            "must be a URL for `{scan_type}`; scan an AWS resource with `cloud_config`"
        );
    }
    let is_same_origin = |url: &String| {
        Target::parse(url)
            .is_ok_and(|document| document.to_scope_entry() == target.to_scope_entry())
    };
    if input
        .openapi_url
        .as_ref()
        .is_some_and(|url| scan_type != ScanType::Api || !is_same_origin(url))
    {
        bail_invalid!(
            "openapi_url",
            "is valid only with `scan_type: api`, and must be on the target's origin"
        );
    }
    let ((), mut running) =
        try_join!(check_scope(&context, &target), RunningScans::load(&context))?;
    if running.scans.len() >= MAX_RUNNING_SCAN_COUNT {
        bail!(
            Validation,
            "{MAX_RUNNING_SCAN_COUNT} scans are running, which is the limit; try again in a minute"
        );
    }
    let name = format!("scan:{scan_type}:{}", target.as_str());
    // A `dast` scan covers its whole origin, so all targets there share a source. In format 1 each had its own.
    let source = match scan_type == ScanType::Dast && !has_findings(&context, &name).await? {
        true => format!("scan:{scan_type}:{}/", target.to_scope_entry()),
        false => name.clone(),
    };
    let mut assessment = Assessment::new(
        &context,
        AssessmentType::Scan,
        name,
        context.caller.classify_write(None),
    );
    assessment.source = Some(source.clone());
    let scan = Scan {
        scan_id: assessment.id,
        status: AssessmentStatus::Running,
        target: target.as_str().to_owned(),
        scan_type,
        openapi_url: input.openapi_url,
        source,
        counts: None,
        findings: None,
        not_reached: Vec::new(),
        notes: Vec::new(),
        error: None,
        classification: assessment.classification,
        attempts: 0,
        leased_until: Some(context.now),
        triggered_by: context.caller.actor(),
        created_at: context.now,
        finished_at: None,
    };
    running.scans.push(scan.scan_id);
    context.put(&scan)?;
    context.put(&assessment)?;
    context.put(&running)?;
    context.add_disclosure(&scan);
    Ok(scan)
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ScanId {
    /// From the response of the call that triggered the scan.
    pub scan_id: Uuid,
}

async fn wait_for_scan(context: OperationContext, input: ScanId) -> Result<Scan> {
    poll_until(
        &context,
        async |context| context.fetch_referenced(input.scan_id).await,
        |scan: &Scan| scan.status != AssessmentStatus::Running,
    )
    .await
}

async fn get_scan(context: OperationContext, input: ScanId) -> Result<Scan> {
    context.fetch_for_response("scan_id", input.scan_id).await
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ScanQuery {
    pub status: Option<AssessmentStatus>,
    #[serde(flatten)]
    pub paging: Paging,
}

async fn list_scans(context: OperationContext, input: ScanQuery) -> Result<ScanList> {
    Ok(context
        .list_by_status(input.status, &input.paging)
        .await?
        .into())
}
