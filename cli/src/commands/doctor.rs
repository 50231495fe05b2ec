//! `countersign doctor`: exercises every function of a running deployment with one agent.

use std::time::Instant;

use domain::{
    agents::*,
    alerts::{AlertKind, AlertQuery, LIST_ALERTS},
    approvals::*,
    assessments::AssessmentStatus,
    frameworks::{FrameworkList, GET_COMPLIANCE_SCORE, LIST_FRAMEWORKS},
    gateway::HealthStatus,
    identity::WHO_AM_I,
    scans::{NewScan, TRIGGER_SCAN},
    settings::{SettingsUpdate, UPDATE_SETTINGS},
};
use model::{scan_target::ScanType, user::Role};
use reqwest::Method;

use super::{
    audit::{fetch_export, fetch_public_keys},
    mcp_server::list_servers,
    prelude::*,
};
use crate::{
    client::{ApiError, deserialize_output},
    verify::verify_export,
};

/// The only organisation whose settings the checks may change.
const DOCTOR_ORG: &str = "doctor";
const DISCOVERY_LABEL: &str = "countersign-doctor";
/// Longer than a stream's latency, and shorter than the one-minute schedule that backs it up.
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Where to look when a check fails.
fn get_failure_hint(check_name: &str) -> &'static str {
    match check_name {
        "admin" => "COUNTERSIGN_URL, and the admin function's log",
        "token" => "COUNTERSIGN_TOKEN or, after an upstream_error, the admin function's log",
        "job-worker" => "the logs of dispatcher and job-worker",
        "alerts" => "the webhooks in the settings, and job-worker's access to the topic",
        "gateway-admin" => "`countersign mcp-server show NAME`, and that function's log",
        "scan-worker" => "the logs of dispatcher and scan-worker",
        "audit-worker" => "audit-worker's log, its key, and its event source mapping",
        _ => "that function's log, and its role's access to the tables",
    }
}

/// Each check returns a description of what it observed.
struct Doctor {
    admin: Client,
    agent: Client,
    org: String,
    agent_id: Uuid,
    approval_id: Uuid,
}

#[derive(Deserialize)]
struct HealthResponse {
    version: String,
}

pub async fn run_checks() -> Result<()> {
    let admin = Client::from_env()?;
    let mut doctor = Doctor {
        agent: admin.with_token(""),
        admin,
        org: String::new(),
        agent_id: Uuid::nil(),
        approval_id: Uuid::nil(),
    };
    let mut failure_count = 0;
    // Prints the result of a check, and returns whether it passed.
    let mut report_check = |name: &str, result: Result<String>| {
        let line = match &result {
            Ok(description) => format!("ok      {name:<13} {}", escape_control_chars(description)),
            Err(error) => {
                failure_count += 1;
                let cause = escape_control_chars(&format!("{error:#}"));
                let hint = get_failure_hint(name);
                format!("FAILED  {name:<13} {cause}\n{:22}Check {hint}.", "")
            }
        };
        print_line(line).map(|()| result.is_ok())
    };
    if report_check("admin", doctor.check_health().await)?
        && report_check("token", doctor.check_token().await)?
        && report_check("register", doctor.check_registration().await)?
    {
        report_check("rotate-key", doctor.check_key_rotation().await)?;
        report_check("mcp-message", doctor.check_message_endpoint().await)?;
        report_check("mcp", doctor.check_mcp_endpoint().await)?;
        report_check("gateway", doctor.check_gateway().await)?;
        report_check("gateway-admin", doctor.check_mcp_servers().await)?;
        report_check("discover", doctor.check_discovery().await)?;
        report_check("import", doctor.check_import().await)?;
        report_check("console", doctor.check_console().await)?;
        if report_check("job-worker", doctor.check_approval().await)? {
            report_check("alerts", doctor.check_alert_delivery().await)?;
        }
        report_check("scan-worker", doctor.check_scan().await)?;
        report_check("update", doctor.check_deregistration().await)?;
        report_check("audit-worker", doctor.check_audit_log().await)?;
    }
    ensure!(failure_count == 0, "{failure_count} of the checks failed");
    Ok(())
}

/// Calls `poll` until it returns a value, for up to `CHECK_TIMEOUT`.
async fn wait_until<T>(condition: &str, poll: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + CHECK_TIMEOUT;
    while Instant::now() < deadline {
        match poll().await? {
            Some(value) => return Ok(value),
            None => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
    bail!("timed out after {CHECK_TIMEOUT:?} waiting until {condition}")
}

impl Doctor {
    /// Calls `tool` with no parameters at the message endpoint, which reports errors with HTTP 200.
    async fn call_tool<O: DeserializeOwned>(&self, tool: &Operation) -> Result<O> {
        let envelope = json!({ "method": tool.name });
        let mut response = self
            .agent
            .request_json(&Method::POST, "/mcp/message", envelope)
            .await?;
        match deserialize_output::<Option<ApiError>>(response["error"].take())? {
            Some(error) => Err(error.into()),
            None => deserialize_output(response["result"].take()),
        }
    }

    /// Returns the JSON-RPC response of the MCP endpoint `path`.
    async fn call_mcp_tool(&self, path: &str, name: &str) -> Result<Value> {
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": name } });
        self.agent.request_json(&Method::POST, path, call).await
    }

    async fn check_health(&self) -> Result<String> {
        let body = self.admin.get_page("/healthz").await?;
        match serde_json::from_str(&body) {
            Ok(HealthResponse { version }) => Ok(format!("version {version}")),
            Err(_) => bail!("the server at COUNTERSIGN_URL is not Countersign"),
        }
    }

    async fn check_token(&mut self) -> Result<String> {
        let identity = self.admin.call(&WHO_AM_I, &NoInput {}).await?;
        match identity.role {
            Some(Role::Admin) => self.org = identity.org_id,
            Some(role) => bail!("this is a {role}'s token, and the checks need an admin's"),
            None => bail!("this is an agent's key, and the checks need an admin's token"),
        }
        let subject = identity.sub.unwrap_or_default();
        Ok(format!("{subject:?} is an admin of {:?}", self.org))
    }

    async fn check_registration(&mut self) -> Result<String> {
        let capabilities = [
            LIST_FRAMEWORKS.name,
            DISCOVER_AGENTS.name,
            GET_COMPLIANCE_SCORE.name,
            DISCOVERY_LABEL,
        ];
        let agent = NewAgent {
            name: "countersign doctor".to_owned(),
            agent_type: AgentType::Monitoring,
            metadata: None,
            options: AgentOptions {
                capabilities: Some(capabilities.map(str::to_owned).to_vec()),
                approval_required: Some(vec![GET_COMPLIANCE_SCORE.name.to_owned()]),
                ..Default::default()
            },
        };
        let key = self.admin.call(&REGISTER_AGENT, &agent).await?;
        self.agent_id = key.agent_id;
        self.agent = self.admin.with_token(&key.api_key.unwrap_or_default());
        Ok(format!("registered the agent {}", self.agent_id))
    }

    async fn check_key_rotation(&mut self) -> Result<String> {
        let rotation = KeyRotation {
            agent_id: self.agent_id,
            grace_seconds: 0,
        };
        let key = self.admin.call(&ROTATE_KEY, &rotation).await?;
        let old_key_result = self.agent.call(&WHO_AM_I, &NoInput {}).await;
        self.agent = self.admin.with_token(&key.api_key.unwrap_or_default());
        ensure!(old_key_result.is_err(), "the old key is still accepted");
        Ok("the old key is rejected".to_owned())
    }

    async fn check_message_endpoint(&self) -> Result<String> {
        let frameworks: FrameworkList = self.call_tool(&LIST_FRAMEWORKS).await?;
        Ok(format!("listed {} frameworks", frameworks.page.total))
    }

    async fn check_mcp_endpoint(&self) -> Result<String> {
        let response = self.call_mcp_tool("/mcp", LIST_FRAMEWORKS.name).await?;
        let frameworks = FrameworkList::deserialize(&response["result"]["structuredContent"])
            .with_context(|| format!("unexpected response {response}"))?;
        Ok(format!("listed {} frameworks", frameworks.page.total))
    }

    /// The agent has no gateway capability, so no upstream is contacted.
    async fn check_gateway(&self) -> Result<String> {
        let response = self
            .call_mcp_tool("/gateway/countersign-doctor", "check")
            .await?;
        let text = response["result"]["content"][0]["text"]
            .as_str()
            .unwrap_or_default();
        ensure!(
            text.contains("there is no MCP server"),
            "unexpected response {response}"
        );
        Ok("rejected a call to an unknown server".to_owned())
    }

    async fn check_mcp_servers(&self) -> Result<String> {
        let servers = list_servers(&self.admin).await?;
        match servers
            .iter()
            .find(|server| server.health.status != HealthStatus::Ok)
        {
            Some(server) => bail!(
                "the health of the MCP server {} is {}",
                server.name,
                server.health.status
            ),
            None => Ok(format!("healthy MCP servers: {}", servers.len())),
        }
    }

    async fn check_discovery(&self) -> Result<String> {
        let query = DiscoveryQuery {
            capabilities: vec![DISCOVERY_LABEL.to_owned()],
            min_trust_score: 0.0,
            status: None,
            paging: Paging::default(),
        };
        let find_agent = async || {
            let cards = self.agent.call(&DISCOVER_AGENTS, &query).await?.agents;
            Ok(cards.into_iter().find(|card| card.id == self.agent_id))
        };
        wait_until("the agent is discoverable", find_agent).await?;
        Ok("found the agent".to_owned())
    }

    async fn check_import(&self) -> Result<String> {
        let run = json!({ "tool": { "driver": { "name": "countersign doctor" } }, "results": [] });
        let sarif = json!({ "version": "2.1.0", "runs": [run] });
        self.admin
            .request_json(&Method::POST, "/imports", sarif)
            .await?;
        Ok("imported an empty report".to_owned())
    }

    async fn check_console(&self) -> Result<String> {
        self.admin.get_page("/console").await?;
        Ok("rendered the overview".to_owned())
    }

    async fn check_approval(&mut self) -> Result<String> {
        let pending: PendingApproval = self.call_tool(&GET_COMPLIANCE_SCORE).await?;
        self.approval_id = pending.approval_id;
        let decision = ApprovalDecision {
            approval_id: self.approval_id,
            reason: None,
        };
        match self.admin.call(&APPROVE, &decision).await?.status {
            ApprovalStatus::Completed => Ok("ran an approved call".to_owned()),
            status => bail!("an approved call has status {status}, not completed"),
        }
    }

    async fn check_alert_delivery(&self) -> Result<String> {
        let query = AlertQuery {
            kind: Some(AlertKind::ApprovalWaiting),
            paging: Paging::default(),
        };
        let find_sent_alert = async || {
            let mut alerts = self.admin.call(&LIST_ALERTS, &query).await?.alerts;
            alerts.retain(|alert| alert.subject_ids.contains(&self.approval_id));
            for delivery in alerts.iter().flat_map(|alert| &alert.deliveries) {
                if let Some(error) = &delivery.last_error {
                    bail!("not delivered to {}: {error}", delivery.to);
                }
            }
            Ok(alerts.pop().filter(|alert| alert.next_attempt_at.is_none()))
        };
        let alert = wait_until("the approval's alert is sent", find_sent_alert).await?;
        Ok(format!("destinations reached: {}", alert.deliveries.len()))
    }

    /// The deployment scans itself, because no other target is known to belong to the operator.
    async fn check_scan(&self) -> Result<String> {
        if self.org != DOCTOR_ORG {
            return Ok(format!(
                "skipped: it changes the scan scope, so it needs a token with --org {DOCTOR_ORG}"
            ));
        }
        let target = self.admin.origin();
        let settings = SettingsUpdate {
            scan_targets: Some(vec![target.clone().try_into().map_err(anyhow::Error::msg)?]),
            ..Default::default()
        };
        self.admin.call(&UPDATE_SETTINGS, &settings).await?;
        let request = NewScan {
            target,
            scan_type: Some(ScanType::Api),
            openapi_url: None,
        };

        let scan = match self.admin.call(&TRIGGER_SCAN, &request).await {
            Err(error) if ApiError::is_permission_denied(&error) => {
                return Ok("skipped: scans may not reach this address; `serve` needs --scan-network 127.0.0.0/8".to_owned());
            }
            result => result?,
        };
        match scan.status {
            AssessmentStatus::Completed => Ok("scanned this deployment's API".to_owned()),
            status => bail!("the scan is {status}. {}", scan.error.unwrap_or_default()),
        }
    }

    async fn check_deregistration(&self) -> Result<String> {
        self.admin
            .call(
                &DEREGISTER_AGENT,
                &AgentId {
                    agent_id: self.agent_id,
                },
            )
            .await?;
        ensure!(
            self.check_message_endpoint().await.is_err(),
            "a deregistered agent was authenticated"
        );
        Ok("deregistered the agent, which is now rejected".to_owned())
    }

    async fn check_audit_log(&self) -> Result<String> {
        let agent_id = self.agent_id;
        let agent = self.admin.call(&GET_AGENT, &AgentId { agent_id }).await?;
        let find_sealed_records = async || {
            let export = fetch_export(&self.admin, agent.created_at, None).await?;
            Ok(export.contains(&agent_id.to_string()).then_some(export))
        };
        let export = wait_until("the agent's records are sealed", find_sealed_records).await?;
        let public_keys = fetch_public_keys(&self.admin).await?;
        let range = verify_export(export.as_bytes(), &public_keys, None)?;
        Ok(format!(
            "records {} to {} are sealed, and verify",
            range.first_seq, range.last_seq
        ))
    }
}
