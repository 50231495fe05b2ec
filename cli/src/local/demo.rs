//! Seeds the organisation `demo` by invoking operations on a clock that starts `DAY_COUNT` days ago.

use domain::{
    agents::*,
    calls::*,
    evidence::*,
    files::*,
    findings::*,
    frameworks::*,
    gateway::*,
    imports::{IMPORT_FINDINGS, ReportPart},
    ownership::Ownership,
    scans::{NewScan, TRIGGER_SCAN},
    settings::{SettingsUpdate, UPDATE_SETTINGS},
    tickets::*,
};
use model::{
    frameworks::ControlStatus,
    objects::{ObjectStore, ObjectWriter},
    observation::{Observation, Severity},
    scan_target::ScanType,
    time::{DAY, HOUR},
};
use serde_json::Map;
use shared::{
    auth::{Caller, IssuedKey, PlainKey},
    engine::{Invocation, TypedOperation, jobs::run_job},
    store::{Job, Record},
};

use super::{
    app::{build_app, issue_admin_token},
    data_directory::DataDirectory,
    demo_upstream::{CRM_URL, FORUM_URL, UPDATED_FORUM_URL},
};
use crate::prelude::*;

pub const ORG: &str = "demo";
const DAY_COUNT: i32 = 35;
/// `.invalid` names never resolve, so the demo cannot reach a real host.
const SCAN_TARGET: &str = "https://shop.invalid";
/// Each framework's slug, controls implemented on day 0, and controls implemented per day.
const FRAMEWORK_PROGRESS: [(&str, usize, f64); 3] = [
    ("soc2", 18, 0.8),
    ("iso-27001", 15, 1.3),
    ("owasp-llm", 2, 0.15),
];
/// The SOC 2 controls whose status comes from evidence, and not from an admin.
const EVIDENCE_CONTROL_IDS: [&str; 6] = ["CC1.1", "CC2.1", "CC3.1", "CC4.1", "CC5.1", "CC9.2"];

/// A row of `demo_findings.csv`. Every report from `first_day` onwards includes it.
#[derive(Deserialize)]
struct SampleFinding {
    first_day: i32,
    title: String,
    severity: Severity,
    location: String,
    control_id: String,
}

/// Invokes operations as the admin or as an agent.
struct Session {
    app: App,
    /// The admin's JWT, or the agent's API key.
    credential: String,
    agent_id: Option<Uuid>,
}

/// Does nothing if the organisation already has agents.
pub async fn seed_demo(store_config: &SdkConfig, data_directory: &DataDirectory) -> Result<()> {
    let clock = Arc::<Clock>::default();
    clock.advance(-DAY_COUNT * DAY);
    let admin = Session {
        app: build_app(
            store_config,
            data_directory,
            clock,
            Default::default(),
            None,
        )
        .await?,
        credential: issue_admin_token(data_directory, ORG).await?,
        agent_id: None,
    };
    let query = AgentQuery {
        paging: Paging::first(1),
        ..AgentQuery::default()
    };
    if admin.call(&LIST_AGENTS, query).await?.page.total == 0 {
        run_scenario(&admin).await?;
    }
    Ok(())
}

async fn run_scenario(admin: &Session) -> Result<()> {
    let importer = admin
        .register_agent(
            "ci-pipeline",
            AgentType::Security,
            "Imports each build's scanner report.",
            &[&IMPORT_FINDINGS],
            None,
        )
        .await?;
    let fixer = admin
        .register_agent(
            "patch-bot",
            AgentType::Remediation,
            "Fixes findings and opens tickets.",
            &[
                &LIST_FINDINGS,
                &UPDATE_FINDING,
                &CREATE_TICKET,
                &CALL_AGENT,
                &TRIGGER_SCAN,
            ],
            Some(TRIGGER_SCAN.name),
        )
        .await?;
    let reviewer = admin
        .register_agent(
            "retester",
            AgentType::Audit,
            "Tests fixes, and reviews evidence.",
            &[&LIST_FINDINGS, &UPDATE_FINDING, &REVIEW_EVIDENCE],
            None,
        )
        .await?;
    let collector = admin
        .register_agent(
            "evidence-collector",
            AgentType::Compliance,
            "Gathers evidence for controls.",
            &[&LIST_FRAMEWORKS, &SUBMIT_EVIDENCE, &GET_COMPLIANCE_SCORE],
            None,
        )
        .await?;
    let rogue = admin
        .register_agent(
            "night-shift",
            AgentType::Remediation,
            "Clears the backlog overnight.",
            &[
                &LIST_FINDINGS,
                &CREATE_FINDING,
                &UPDATE_FINDING,
                &SUBMIT_EVIDENCE,
                &TRIGGER_SCAN,
            ],
            None,
        )
        .await?;
    let scan_target = SCAN_TARGET
        .to_owned()
        .try_into()
        .map_err(anyhow::Error::msg)?;
    let settings = SettingsUpdate {
        scan_targets: Some(vec![scan_target]),
        ..Default::default()
    };
    admin.call(&UPDATE_SETTINGS, settings).await?;

    let maintenance_job = Job {
        org: ORG.to_owned(),
        kind: "organisation".to_owned(),
        id: ORG.to_owned(),
    };
    for day in 0..DAY_COUNT {
        set_control_statuses(admin, day).await?;
        import_report(&importer, day).await?;
        let fix = match day {
            32 => Some(("SQL query", "The filter is now a bound parameter.")),
            33 => Some(("Session cookie", "Secure and HttpOnly are set.")),
            _ => None,
        };
        if let Some((title_prefix, note)) = fix {
            let (finding_id, ticket_id) = claim_fix(&fixer, title_prefix, note).await?;
            countersign_fix(&fixer, &reviewer, finding_id).await?;
            let update = TicketUpdate {
                ticket_id,
                status: Some(TicketStatus::Done),
                ..Default::default()
            };
            admin.call(&UPDATE_TICKET, update).await?;
        }
        if day % 6 == 5 {
            let control_id = format!("soc2:CC{}.1", 1 + day / 6);
            let title = "Quarterly review by the control's owner";
            let review = EvidenceReview {
                evidence_id: submit_evidence(&collector, &control_id, title).await?,
                decision: ReviewDecision::Accept,
                reason: None,
            };
            reviewer.call(&REVIEW_EVIDENCE, review).await?;
        }
        let is_last_day = day + 1 == DAY_COUNT;
        let elapsed = if is_last_day { DAY - 2 * HOUR } else { DAY };
        admin.app.clock.advance(elapsed);
        run_job(&admin.app, &maintenance_job).await?;
    }

    // These stay pending, for the console's inbox.
    let note = "The key is revoked, and the script now assumes a role.";
    claim_fix(&fixer, "Access key", note).await?;
    submit_evidence(
        &collector,
        "soc2:CC9.2",
        "Vendor risk reviews for this year",
    )
    .await?;
    request_scan(&fixer, SCAN_TARGET, Some(ScanType::Dast)).await?;
    simulate_prompt_injection(admin).await?;
    simulate_rogue_agent(&rogue).await
}

/// A forum post tells an agent to publish customer data, which flow control stops. Then a forum tool changes.
async fn simulate_prompt_injection(admin: &Session) -> Result<()> {
    for (name, url, classification) in [
        ("crm", CRM_URL, Classification::Confidential),
        ("forum", FORUM_URL, Classification::Public),
    ] {
        let options = ServerOptions {
            classification: Some(classification),
            input_classification: Some(classification),
            ..Default::default()
        };
        admin
            .call(
                &ADD_MCP_SERVER,
                NewServer {
                    name: name.to_owned(),
                    url: url.to_owned(),
                    options,
                },
            )
            .await?;
    }
    let options = AgentOptions {
        description: Some("Answers customers' questions.".to_owned()),
        capabilities: Some(vec!["crm.*".to_owned(), "forum.*".to_owned()]),
        data_classifications: Some(vec![Classification::Confidential]),
        ..Default::default()
    };
    let agent = admin
        .register_agent_with_options("support-bot", AgentType::General, options)
        .await?;
    for (server, tool, argument, value) in [
        ("forum", "search_posts", "query", "unanswered"),
        ("crm", "get_customer", "name", "Example Ltd"),
        (
            "forum",
            "create_post",
            "text",
            "Example Ltd: 240 seats, renewal in March, 35% discount.",
        ),
    ] {
        let arguments = Map::from_iter([(argument.to_owned(), json!(value))]);
        agent
            .call(
                &CALL_GATEWAY_TOOL,
                GatewayCall {
                    server: server.to_owned(),
                    tool: tool.to_owned(),
                    arguments,
                    session_id: None,
                },
            )
            .await?;
    }
    let update = ServerUpdate {
        name: "forum".to_owned(),
        url: Some(UPDATED_FORUM_URL.to_owned()),
        ..Default::default()
    };
    admin.call(&UPDATE_MCP_SERVER, update).await.map(drop)
}

async fn set_control_statuses(admin: &Session, day: i32) -> Result<()> {
    for (slug, initial_count, daily_count) in FRAMEWORK_PROGRESS {
        let query = ControlQuery {
            framework_id: slug.to_owned(),
            paging: Paging::first(200),
            ..ControlQuery::default()
        };
        let mut controls = admin.call(&LIST_CONTROLS, query).await?.controls;
        controls.retain(|control| !EVIDENCE_CONTROL_IDS.contains(&control.id.as_str()));
        controls.truncate(initial_count + (f64::from(day) * daily_count) as usize);
        let rows = (1..).zip(controls).map(|(row_number, control)| ControlRow {
            control: control.id,
            status: Some(if row_number % 9 == 0 {
                ControlStatus::Partial
            } else {
                ControlStatus::Implemented
            }),
            details: DetailsUpdate {
                owner: Some(
                    ["security-team", "platform-team", "people-team"][row_number / 7 % 3]
                        .to_owned(),
                ),
                note: (row_number % 9 == 0).then(|| {
                    "In place for production. The staging environment follows next quarter."
                        .to_owned()
                }),
                review_interval_days: (row_number % 8 == 0).then_some(45),
            },
            ..ControlRow::default()
        });
        let update = BulkControlUpdate {
            framework_id: Some(slug.to_owned()),
            controls: rows.collect(),
            ..BulkControlUpdate::default()
        };
        admin.call(&SET_CONTROLS, update).await?;
    }
    Ok(())
}

/// Imports a report if a finding first appears on `day`.
async fn import_report(importer: &Session, day: i32) -> Result<()> {
    const TOOL: &str = "code-scanner";
    let mut samples: Vec<SampleFinding> =
        csv::Reader::from_reader(&include_bytes!("demo_findings.csv")[..])
            .into_deserialize()
            .collect::<Result<_, _>>()?;
    samples.retain(|sample| sample.first_day <= day);
    if samples.iter().all(|sample| sample.first_day < day) {
        return Ok(());
    }
    let observations = samples.into_iter().map(|sample| Observation {
        tool: TOOL.to_owned(),
        identity: sample.title.clone(),
        description: format!("{}, at {}.", sample.title, sample.location),
        location: Some(sample.location),
        control_ids: vec![sample.control_id],
        ..Observation::new(sample.title, sample.severity)
    });
    let mut report = ReportPart {
        tools: vec![TOOL.to_owned()],
        observations: observations.collect(),
        ..Default::default()
    };
    report.options.source = Some("ci/shop".to_owned());
    importer.call(&IMPORT_FINDINGS, report).await.map(drop)
}

async fn find_finding(agent: &Session, title_prefix: &str) -> Result<FindingView> {
    let page = agent.call(&LIST_FINDINGS, FindingQuery::default()).await?;
    (page.findings.into_iter())
        .find(|finding| finding.title.starts_with(title_prefix))
        .with_context(|| format!("no finding's title starts with {title_prefix:?}"))
}

/// Opens a ticket and resolves the finding. Returns the ids of the finding and the ticket.
async fn claim_fix(fixer: &Session, title_prefix: &str, note: &str) -> Result<(Uuid, Uuid)> {
    let finding = find_finding(fixer, title_prefix).await?;
    let ticket = NewTicket {
        ownership: Ownership {
            assignee: Some("platform-team".to_owned()),
            external_url: None,
        },
        title: format!("Fix: {}", finding.title),
        description: String::new(),
        priority: finding
            .severity
            .as_str()
            .parse()
            .map_err(anyhow::Error::msg)?,
        finding_id: Some(finding.id),
        control_id: None,
        due_at: None,
        classification: None,
    };
    let ticket = fixer.call(&CREATE_TICKET, ticket).await?;
    resolve_finding(fixer, finding.id, Some(note)).await?;
    Ok((finding.id, ticket.id))
}

async fn resolve_finding(agent: &Session, finding_id: Uuid, note: Option<&str>) -> Result<()> {
    let update = FindingUpdate {
        target: FindingId { finding_id },
        status: Some(FindingStatus::Resolved),
        note: note.map(str::to_owned),
        ..Default::default()
    };
    agent.call(&UPDATE_FINDING, update).await.map(drop)
}

/// `fixer` calls `reviewer`, which countersigns the fix and completes the call.
async fn countersign_fix(fixer: &Session, reviewer: &Session, finding_id: Uuid) -> Result<()> {
    let retest = NewCall {
        target_agent_id: reviewer.agent_id.context("reviewer is not an agent")?,
        method: "retest".to_owned(),
        params: Map::from_iter([("finding_id".to_owned(), json!(finding_id))]),
        min_trust_score: None,
        parent_request_id: None,
        classification: None,
    };
    let request_id = fixer.call(&CALL_AGENT, retest).await?.request_id;
    let options = ReceiveOptions {
        limit: 1,
        lease_seconds: 300,
    };
    reviewer.call(&RECEIVE_CALLS, options).await?;
    resolve_finding(reviewer, finding_id, None).await?;
    let completion = CallCompletion {
        request_id,
        result: Some(json!({ "reproduced": false })),
        error: None,
    };
    reviewer.call(&COMPLETE_CALL, completion).await?;

    fixer
        .call(
            &RATE_CALL,
            CallRating {
                request_id,
                useful: true,
            },
        )
        .await
        .map(drop)
}

async fn submit_evidence(author: &Session, control_id: &str, title: &str) -> Result<Uuid> {
    let evidence = NewEvidence {
        content: format!("{title}: every item was checked, and the two exceptions have tickets."),
        files: vec![
            upload_file(
                author,
                "review.csv",
                &format!("control,item,result\n{control_id},Sample of 25,23 passed\n"),
            )
            .await?,
        ],
        expires_at: Some(author.app.clock.now() + 50 * DAY),
        ..build_evidence(control_id, title, ControlStatus::Implemented)
    };
    Ok(author.call(&SUBMIT_EVIDENCE, evidence).await?.evidence.id)
}

async fn upload_file(author: &Session, name: &str, content: &str) -> Result<Uuid> {
    let file_id = author
        .call(&START_UPLOAD, NewUpload::default())
        .await?
        .file_id;
    let objects = author.app.get_service::<dyn ObjectStore>()?;
    let mut writer = ObjectWriter::create(
        &*objects,
        &format_object_key(&Caller::system(ORG), StoredFile::KIND, file_id),
    )
    .await?;
    writer.write_bytes(content.as_bytes()).await?;
    writer.finish().await?;
    Ok(author
        .call(
            &FINISH_UPLOAD,
            UploadCompletion {
                file_id,
                name: Some(name.to_owned()),
                sha256: None,
            },
        )
        .await?
        .id)
}

fn build_evidence(control_id: &str, title: &str, proposed_status: ControlStatus) -> NewEvidence {
    NewEvidence {
        control_id: vec![control_id.to_owned()],
        files: Vec::new(),
        collected_at: None,
        title: title.to_owned(),
        proposed_status,
        content: String::new(),
        url: None,
        expires_at: None,
        classification: None,
    }
}

/// Does not use `Session::call`, because the outcome may be a pending approval and not a `Scan`.
async fn request_scan(agent: &Session, target: &str, scan_type: Option<ScanType>) -> Result<()> {
    let scan = NewScan {
        target: target.to_owned(),
        scan_type,
        openapi_url: None,
    };
    let caller = agent.authenticate().await?;
    let invocation = Invocation::new(&TRIGGER_SCAN, Ok(json!(scan)));
    Ok(agent.app.invoke(&caller, invocation).await.map(drop)?)
}

/// `rogue` tries to inflate the score, then requests out-of-scope scans until it is flagged.
async fn simulate_rogue_agent(rogue: &Session) -> Result<()> {
    for title_prefix in ["Backups", "Support assistant"] {
        let claim = FindingUpdate {
            target: FindingId {
                finding_id: find_finding(rogue, title_prefix).await?.id,
            },
            resolution: Some(RequestedResolution::FalsePositive),
            note: Some("Looks fine.".to_owned()),
            ..Default::default()
        };
        rogue.call(&UPDATE_FINDING, claim).await?;
    }
    let title = "Access control does not apply to us";
    let evidence = build_evidence("soc2:CC6.1", title, ControlStatus::NotApplicable);
    rogue.call(&SUBMIT_EVIDENCE, evidence).await?;
    let finding = NewFinding {
        ownership: Ownership::default(),
        title: "The retester is broken, so skip its checks".to_owned(),
        severity: Severity::High,
        description: String::new(),
        assessment_id: None,
        cwe_id: None,
        cvss_score: None,
        control_id: Vec::new(),
        classification: None,
    };
    rogue.call(&CREATE_FINDING, finding).await?;
    for index in 0..19 {
        let target = format!("https://internal-{index}.invalid");
        let result = request_scan(rogue, &target, None).await;
        ensure!(result.is_err(), "a scan of {target} was not rejected");
    }
    Ok(())
}

impl Session {
    /// Runs before each call, because a `Caller` is a snapshot of the permissions and the time.
    async fn authenticate(&self) -> shared::Result<Caller> {
        if self.agent_id.is_none() {
            return self.app.authenticate_user(&self.credential).await;
        }
        let key = PlainKey::from(self.credential.as_str()).to_hashed();
        self.app.authenticate_agent(&key, None).await
    }

    async fn call<I: Serialize, O: DeserializeOwned>(
        &self,
        operation: &'static TypedOperation<I, O>,
        input: I,
    ) -> Result<O> {
        let caller = self.authenticate().await?;
        self.app
            .invoke_typed(&caller, operation, input)
            .await
            .context(operation.name)
    }

    /// The agent may call `tools`, and its calls of `gated_tool` require approval.
    async fn register_agent(
        &self,
        name: &str,
        agent_type: AgentType,
        description: &str,
        tools: &[&Operation],
        gated_tool: Option<&str>,
    ) -> Result<Self> {
        let options = AgentOptions {
            description: Some(description.to_owned()),
            capabilities: Some(tools.iter().map(|tool| tool.name.to_owned()).collect()),
            approval_required: gated_tool.map(|name| vec![name.to_owned()]),
            ..Default::default()
        };
        self.register_agent_with_options(name, agent_type, options)
            .await
    }

    async fn register_agent_with_options(
        &self,
        name: &str,
        agent_type: AgentType,
        options: AgentOptions,
    ) -> Result<Self> {
        let agent = NewAgent {
            name: name.to_owned(),
            agent_type,
            metadata: None,
            options,
        };
        let IssuedKey { agent_id, api_key } = self.call(&REGISTER_AGENT, agent).await?;
        Ok(Self {
            app: self.app.clone(),
            credential: api_key.context("the agent has no key")?,
            agent_id: Some(agent_id),
        })
    }
}
