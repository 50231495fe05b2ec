//! `POST /console/do/{operation}`: invokes any operation with a form's fields as its arguments.

use domain::{
    agents::*,
    approvals::{APPROVE, ApprovalView, REJECT},
    catalog_removal::REMOVE_FRAMEWORK,
    evidence::{Evidence, SUBMIT_EVIDENCE},
    gateway::*,
    policies::DELETE_POLICY,
    recall::{RECALL_AGENT, RecallReport},
    redactions::{REDACT, RedactionView},
    scans::{Scan, TRIGGER_SCAN},
};
use futures::future::OptionFuture;
use serde_json::from_value;
use shared::engine::{Invocation, Precondition, validation::validate_input};

use super::{
    idempotency::run_idempotent,
    retry::{render_confirmation, render_retry},
};
use crate::{
    capabilities::{has_capability, list_implied_tools},
    form_data::{VERSION_PREFIX, get_argument_name},
    forms::{AnyForm, find_form},
    pages::{
        issued_key::render_issued_key, mcp_servers::render_authorization_link,
        recalls::render_dry_run,
    },
    prelude::*,
};

const CONFLICT_MESSAGE: &str =
    "Nothing was saved, because someone changed this record after you opened the page.";

/// The operation does its own authorization.
pub async fn handle_submission(
    context: PageContext,
    Path(operation_name): Path<String>,
    body: Bytes,
) -> PageResult {
    let form_data = FormData::parse(&body);
    let operation = REGISTRY.find_operation(&operation_name)?;
    let form = find_form(operation, form_data.get("form"));
    if context.check_csrf_token(&form_data).is_err() {
        return render_confirmation(&context, form, &form_data).await;
    }
    let handler = invoke_operation(&context, operation, form, &form_data);
    match form_data.get("dry_run") {
        Some(_) => handler.await,
        None => run_idempotent(&context, &body, handler).await,
    }
}

async fn invoke_operation(
    context: &PageContext,
    operation: &'static Operation,
    form: Option<&'static dyn AnyForm>,
    form_data: &FormData,
) -> PageResult {
    let arguments = form_data.build_arguments();
    let return_path = form_data.get_return_path();
    if form.is_some_and(|form| is_unchanged(form, form_data, &arguments)) {
        return redirect_to(&append_notice(return_path, "unchanged"));
    }
    let previous_agent = fetch_agent_if_capabilities_change(context, operation, &arguments).await;
    let new_name = form_data
        .get("name")
        .filter(|_| operation.name == REGISTER_AGENT.name);
    let same_name_agents =
        OptionFuture::from(new_name.map(|name| context.find_agents_by_name(name))).await;
    let invocation = Invocation {
        precondition: form.and_then(|form| build_conflict_check(form, form_data)),
        ..Invocation::new(operation, Ok(arguments))
    };
    let output = match context.app.invoke(&context.caller, invocation).await {
        Ok(outcome) => outcome.into_response(),
        Err(error) => return Ok(render_retry(context, form, form_data, &error).await),
    };
    let location = match operation.name {
        name if name == REGISTER_AGENT.name || name == ROTATE_KEY.name => {
            return render_issued_key(
                context,
                &from_value(output)?,
                &same_name_agents.and_then(Result::ok).unwrap_or_default(),
            );
        }
        name if name == RECALL_AGENT.name => match from_value::<RecallReport>(output)? {
            report if report.dry_run => return render_dry_run(context, &report).await,
            report => format!("/console/recalls/{}", report.recall_id),
        },
        name if name == REDACT.name => format!(
            "/console/redactions/{}",
            from_value::<RedactionView>(output)?.id
        ),
        name if name == TRIGGER_SCAN.name => {
            format!("/console/scans/{}", from_value::<Scan>(output)?.scan_id)
        }
        name if name == APPROVE.name => {
            format!(
                "/console/approvals/{}",
                from_value::<ApprovalView>(output)?.approval_id
            )
        }
        name if name == START_MCP_AUTHORIZATION.name => {
            return render_authorization_link(context, &from_value(output)?);
        }
        name if name == ADD_MCP_SERVER.name => format!(
            "/console/mcp-servers/{}",
            from_value::<ServerView>(output)?.name
        ),
        name if name == DELETE_MCP_SERVER.name => "/console/mcp-servers".to_owned(),
        name if name == REMOVE_FRAMEWORK.name => "/console/frameworks".to_owned(),
        name if name == SUBMIT_EVIDENCE.name => append_notice(
            &format!("/console/evidence/{}", from_value::<Evidence>(output)?.id),
            "saved",
        ),
        name if name == DELETE_POLICY.name => "/console/policies".to_owned(),
        name if name == REJECT.name => append_notice(return_path, "rejected"),
        _ => match previous_agent {
            Some(previous) if is_removed_capability_implied(&previous, &from_value(output)?) => {
                append_notice(return_path, "implied")
            }
            _ => append_notice(return_path, "saved"),
        },
    };
    redirect_to(&location)
}

/// Whether `form_data` has stored values, and `arguments` do no more than identify the record.
fn is_unchanged(form: &dyn AnyForm, form_data: &FormData, arguments: &Value) -> bool {
    let Some((source, arguments)) = form.get_definition().source.zip(arguments.as_object()) else {
        return false;
    };
    let is_stored = |(name, _)| form_data.get_version(get_argument_name(name)).is_some();
    let is_record_id = |name| source.input_schema()["properties"].get(name).is_some();
    form_data.iter_arguments().any(is_stored) && arguments.keys().all(is_record_id)
}

/// Runs within the operation's transaction, so that no write comes between the check and the commit.
fn build_conflict_check(form: &'static dyn AnyForm, form_data: &FormData) -> Option<Precondition> {
    let is_version = |(name, _): &(&str, _)| name.starts_with(VERSION_PREFIX);
    form_data.iter().find(is_version)?;
    let (source, arguments) = form.get_definition().build_source_call(form_data)?;
    let form_data = form_data.clone();
    Some(Box::new(move |context| {
        let record = source.run_handler(context, arguments.clone());
        let form_data = form_data.clone();
        Box::pin(async move {
            let current = form.build_from_json(record.await?)?;
            if current.find_conflicts(&form_data).is_empty() {
                return Ok(());
            }
            Err(Error::Validation(CONFLICT_MESSAGE.to_owned()))
        })
    }))
}

async fn fetch_agent_if_capabilities_change(
    context: &PageContext,
    operation: &Operation,
    arguments: &Value,
) -> Option<AgentView> {
    if operation.name != UPDATE_AGENT.name {
        return None;
    }
    let arguments = validate_input(operation.input_schema(), arguments.clone()).ok()?;
    let update: AgentUpdate = from_value(arguments).ok()?;
    let agent_id = update.options.capabilities.map(|_| update.agent_id)?;
    context.invoke(&GET_AGENT, AgentId { agent_id }).await.ok()
}

fn is_removed_capability_implied(previous: &AgentView, current: &AgentView) -> bool {
    list_implied_tools(current).any(|tool| has_capability(previous, tool.name))
}
