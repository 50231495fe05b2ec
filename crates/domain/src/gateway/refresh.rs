//! Compares a server's tools with their pins, on request and on a schedule.

use model::upstream::{Session, UpstreamError};
use shared::engine::validation::check_depth;

use super::{
    pins::{MAX_TOOL_NAME_CHARS, ToolPin, find_pin, load_pins},
    server::{McpServer, REFRESH_INTERVAL, ServerState, find_server, reload_server},
    sessions::close_session,
    upstream::{discard_rejected_token, get_client, prepare_upstream},
};
use crate::{
    alerts::{AlertKind, raise_alert},
    prelude::*,
};

const MAX_DEFINITION_BYTES: usize = 64 << 10;
const PIN_BATCH_SIZE: usize = 40;

impl RecordKind for McpServer {
    const ON_DUE: OnDue =
        OnDue::Run(|app, system, name| Box::pin(run_scheduled_refresh(app, system, name)));
    const ON_UNDO: OnUndo = OnUndo::Keep;
}

async fn run_scheduled_refresh(app: &App, system: &Caller, name: &str) -> Result<()> {
    let schedule_next = |context: OperationContext| async move {
        let Some(mut server) = find_server(&context, name)
            .await?
            .filter(|server| server.refresh_at <= context.now)
        else {
            return Ok(None);
        };
        server.refresh_at = context.now + REFRESH_INTERVAL;
        context.put(&server).map(|()| Some(server))
    };
    match app
        .run_transaction(
            system,
            &AuditContext::new("refresh_mcp_server"),
            schedule_next,
        )
        .await?
    {
        Some(server) => refresh_server(&OperationContext::new(app, system), &server)
            .await
            .map(drop),
        None => Ok(()),
    }
}

/// Updates the pins and the health of `server`, and returns the upstream's error, if there was one.
pub async fn refresh_server(
    context: &OperationContext,
    server: &McpServer,
) -> Result<Option<UpstreamError>> {
    let listing = match fetch_tools(context, server).await {
        Ok((session, tools)) => {
            // An invalid tool counts as removed, and does not keep the others from being compared.
            let (definitions, problem) = index_definitions(tools);
            if problem.is_none() || server.revision.is_some() {
                update_pins(context, server, &definitions).await?;
            }
            problem.map_or(Ok(session), |problem| {
                Err(UpstreamError::NotProcessed(problem))
            })
        }
        Err(error) => Err(error),
    };
    let review_count = load_pins(context, server)
        .await?
        .iter()
        .filter(|pin| pin.needs_review())
        .count();
    let listing_ref = &listing;
    let stage_health = |context: OperationContext| async move {
        let Some(mut server) = reload_server(&context, server).await? else {
            return Ok(());
        };
        server.set_health(&context, listing_ref.as_ref().err())?;
        server.review_count = review_count;
        if let Ok(session) = listing_ref {
            server.state = ServerState::Active;
            server.revision = Some(session.revision.clone());
            server.has_sessions = session.id.is_some();
        }
        context.put(&server)
    };
    context
        .run_separate_transaction("refresh_mcp_server", stage_health)
        .await?;
    Ok(listing.err())
}

async fn fetch_tools(
    context: &OperationContext,
    server: &McpServer,
) -> Result<(Session, Vec<Value>), UpstreamError> {
    let client = get_client(context)?;
    let mut upstream = prepare_upstream(context, server).await?;
    // Three requests, and the writes of the pins, share the response's time.
    upstream.timeout = upstream.timeout.mul_f32(0.4);
    let listing = async {
        let session = client.connect(&upstream).await?;
        let tools = client.list_tools(&upstream, &session).await;
        close_session(context, server, &session).await;
        Ok((session, tools?))
    };
    let listing = listing.await;
    discard_rejected_token(context, server, &upstream, &listing).await;
    listing
}

/// Returns the valid definitions by name, and the problem of an invalid one.
fn index_definitions(tools: Vec<Value>) -> (BTreeMap<String, Value>, Option<String>) {
    let get_name = |definition: &Value| definition["name"].as_str().unwrap_or_default().to_owned();
    let name_counts = tools.iter().counts_by(get_name);
    let mut definitions = BTreeMap::new();
    let mut first_problem = None;
    for definition in tools {
        let (name, json) = (get_name(&definition), definition.to_string());
        let problem = if !is_printable(&name, MAX_TOOL_NAME_CHARS) || name == "*" {
            "needs a `name` of up to 128 printable characters, other than `*`"
        } else if !definition["inputSchema"].is_object() {
            "has no `inputSchema`"
        } else if json.len() > MAX_DEFINITION_BYTES || check_depth(json.as_bytes()).is_err() {
            "has a definition above the limit of 64 KB or 64 levels"
        } else if name_counts[&name] > 1 {
            "is listed twice"
        } else {
            definitions.insert(name, definition);
            continue;
        };
        first_problem
            .get_or_insert_with(|| format!("its tool {} {problem}", quote_truncated(&name)));
    }
    (definitions, first_problem)
}

async fn update_pins(
    context: &OperationContext,
    server: &McpServer,
    definitions: &BTreeMap<String, Value>,
) -> Result<()> {
    let pins = load_pins(context, server).await?;
    let known_names: HashSet<_> = pins.iter().map(ToolPin::get_tool_name).collect();
    let is_changed = |pin: &&ToolPin| {
        (*pin)
            .clone()
            .with_upstream_definition(definitions.get(pin.get_tool_name()))
            != **pin
    };
    let new_names = definitions
        .keys()
        .map(String::as_str)
        .filter(|name| !known_names.contains(name));
    let names = pins
        .iter()
        .filter(is_changed)
        .map(ToolPin::get_tool_name)
        .chain(new_names)
        .collect_vec();
    let mut remaining = names.as_slice();
    while !remaining.is_empty() {
        let batch = &remaining[..remaining.len().min(PIN_BATCH_SIZE)];
        let stage = |context| stage_pins(context, server, batch, definitions);
        remaining = &remaining[context
            .run_separate_transaction("refresh_mcp_server", stage)
            .await?..];
    }
    Ok(())
}

/// Returns how many of `names` fit the transaction.
async fn stage_pins(
    context: OperationContext,
    server: &McpServer,
    names: &[&str],
    definitions: &BTreeMap<String, Value>,
) -> Result<usize> {
    let ids = names
        .iter()
        .map(|name| ToolPin::new(server, name).id)
        .collect_vec();
    let (current, ()) = try_join!(
        reload_server(&context, server),
        context.prefetch::<ToolPin>(&ids)
    )?;
    let Some(server) = &current else {
        return Ok(names.len());
    };
    let context = &context;
    let stage_pin = |alert_count: u64, &name| async move {
        let old = find_pin(context, server, name)
            .await?
            .unwrap_or_else(|| ToolPin::new(server, name));
        let mut pin = old.clone().with_upstream_definition(definitions.get(name));
        if server.revision.is_none() && !pin.is_blocked {
            pin.approve();
        }
        context.put(&pin)?;
        Ok(alert_count + u64::from(pin.needs_review() && pin != old))
    };
    let (staged_count, alert_count) = context.stage_while_fits(names, 0, stage_pin).await?;
    if alert_count > 0 {
        raise_alert(context, AlertKind::ToolChanged, [server.id], alert_count)?;
    }
    context.set_audit_subject(&server.name);
    Ok(staged_count)
}
