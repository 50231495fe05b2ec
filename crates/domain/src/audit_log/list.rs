//! The operations that list and get audit records.

use futures::future::try_join;
use shared::audit::{
    ChangeScope, Payload, load_audit_items, load_payloads, reconciliation::Watermark,
};

use super::search::{ALL_IDS, AuditFilter, count_matches, read_page};
use crate::{
    agents::Agent,
    findings::Finding,
    frameworks::{ControlIdResolver, resolve_control_ids},
    prelude::*,
    tickets::Ticket,
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct AuditQuery {
    /// Only records whose actor is this agent.
    pub agent_id: Option<Uuid>,
    /// Only records whose actor is this user's `sub` or this agent's id.
    #[schemars(length(max = 300), extend("x-token" = true))]
    pub actor: Option<String>,
    /// Only this session's calls.
    #[schemars(length(max = 200), extend("x-token" = true))]
    pub session_id: Option<String>,
    /// Only records that change this id or `control_id`, or have it as their `subject`.
    #[schemars(length(max = 200), extend("x-token" = true))]
    pub record_id: Option<String>,
    /// Only agents' calls whose response contained this record. `total` is then null.
    pub disclosed_id: Option<Uuid>,
    /// Only this operation, such as `grc.list_findings`. `<server>.*` matches a gateway server's tools, and `*.*` every server's.
    #[schemars(length(max = 200), extend("x-token" = true))]
    pub operation: Option<String>,
    /// Only the gateway calls that this policy matched.
    #[schemars(length(max = 200), extend("x-token" = true))]
    pub policy: Option<String>,
    /// Only this outcome: `ok`, or an error code.
    #[schemars(length(max = 200), extend("x-token" = true))]
    pub outcome: Option<String>,
    /// At or after this time.
    pub from: Option<Time>,
    /// Before this time.
    pub to: Option<Time>,
    /// If true, `total` is null. A filtered total costs a read of every candidate, and is null if that takes too long.
    #[serde(default)]
    pub without_total: bool,
    #[serde(flatten)]
    pub paging: Paging,
}

define_list!(AuditList { records: AuditRecord, total: Option<u64> });
define_list!(RecordHistory { history: AuditRecord, total: Option<u64> });

pub async fn list_audit(context: OperationContext, input: AuditQuery) -> Result<AuditList> {
    let actors = match (input.agent_id, input.actor) {
        (Some(_), Some(_)) => {
            bail_invalid!("actor", "cannot be combined with `agent_id`");
        }
        (agent_id, None) => Vec::from_iter(agent_id.map(Actor::agent)),
        (None, Some(id)) => ActorKind::ALL
            .iter()
            .map(|&kind| Actor {
                kind,
                id: id.clone(),
            })
            .collect(),
    };
    let record_id = match input.record_id {
        Some(id) => Some(normalize_record_id(&context, id).await?),
        None => None,
    };
    let normalize_operation = |name: String| {
        context
            .app
            .registry()
            .find_tool(&name, None)
            .map_or(name, |tool| tool.name.to_owned())
    };
    let filter = AuditFilter {
        actors,
        session_id: input.session_id,
        record_id,
        scope: None,
        policy: input.policy,
        operation: input.operation.map(normalize_operation),
        outcome: input.outcome.map(|outcome| outcome.trim().to_lowercase()),
        disclosed_id: input.disclosed_id,
    };
    let ids = input.from.unwrap_or_default().to_min_uuid()
        ..input.to.map_or(Uuid::max(), Time::to_min_uuid);
    let is_counted = !input.without_total && filter.disclosed_id.is_none();
    let total = async {
        if !is_counted {
            return Ok(None);
        }
        if filter != AuditFilter::default() || input.from.is_some() || input.to.is_some() {
            return count_matches(&context, &filter, ids.clone()).await;
        }
        // The watermark holds the count of the records before `settled_before`.
        let (watermark, _) = Watermark::load(&context.app.store, &context.caller).await?;
        let recent_count = count_matches(
            &context,
            &filter,
            watermark.settled_before.to_min_uuid()..ids.end,
        )
        .await?;
        Ok(recent_count.map(|count| watermark.record_count + count))
    };
    let page = read_page(&context, &filter, ids.clone(), &input.paging);
    let ((records, next_cursor), total) = if filter.is_fully_indexed() {
        try_join(page, total).await?
    } else {
        // Counting reads every candidate again, which a list of one page does not need.
        let (records, next_cursor) = page.await?;
        let is_only_page = next_cursor.is_none()
            && input.paging.cursor.is_none()
            && input.paging.skip_count() == 0;
        let total = if is_only_page && is_counted {
            Some(records.len() as u64)
        } else {
            total.await?
        };
        ((records, next_cursor), total)
    };
    Ok(AuditList {
        records,
        page: input.paging.build_page_info(total, next_cursor),
    })
}

/// Converts `id`, a UUID or a control's id with or without its slug, to its canonical form.
async fn normalize_record_id(context: &OperationContext, id: String) -> Result<String> {
    if let Ok(id) = Uuid::try_parse(id.trim()) {
        return Ok(id.to_string());
    }
    let (slug, raw_id) = id
        .split_once(':')
        .map_or((None, id.as_str()), |(slug, raw_id)| (Some(slug), raw_id));
    match ControlIdResolver::new(context)
        .resolve_row(slug, raw_id)
        .await?
    {
        Ok((slug, control_id)) => Ok(format!("{slug}:{control_id}")),
        // An empty result would wrongly suggest that the control has never changed.
        Err(cause) if slug.is_some() || cause.ends_with("name the framework") => Err(
            Error::invalid("record_id", format!("must name one control: {cause}")),
        ),
        Err(_) => Ok(id),
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditRecordId {
    pub audit_id: Uuid,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditRecordDetails {
    #[serde(flatten)]
    pub record: AuditRecord,
    /// An agent's arguments, until they expire or are redacted. Truncated ones are a string with the start of their JSON.
    pub arguments: Value,
    /// The size of the complete arguments as JSON, in bytes.
    pub arguments_size: Option<usize>,
    /// As `arguments`, in the result record of a gateway call.
    pub result: Value,
    pub result_size: Option<usize>,
}

/// The time of the oldest audit record whose payload the caller may read.
pub async fn find_payloads_start(context: &OperationContext) -> Result<Time> {
    match context.caller.is_admin() {
        true => Ok(context.now - context.app.load_payload_retention(&context.caller).await?),
        false => Ok(Time::MAX),
    }
}

pub async fn get_audit_record(
    context: OperationContext,
    input: AuditRecordId,
) -> Result<AuditRecordDetails> {
    let (store, ids) = (&context.app.store, [input.audit_id]);
    let (items, mut payloads, payloads_start) = try_join!(
        load_audit_items(store, &context.caller, &ids),
        load_payloads(store, &context.caller, &ids, context.now),
        find_payloads_start(&context)
    )?;
    let item = items
        .first()
        .ok_or(Error::record_not_found("audit_id", "audit record"))?;
    let record = AuditRecord::decode(item)?;
    let payload = payloads
        .remove(&record.id)
        .filter(|_| record.at >= payloads_start);
    let (arguments, result) = match record.external.intent_id {
        Some(_) => (None, payload),
        None => (payload, None),
    };
    Ok(AuditRecordDetails {
        record,
        arguments: arguments.as_ref().map_or_default(Payload::to_value),
        arguments_size: arguments.map(|payload| payload.size),
        result: result.as_ref().map_or_default(Payload::to_value),
        result_size: result.map(|payload| payload.size),
    })
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FindingHistoryQuery {
    pub finding_id: Uuid,
    #[serde(flatten)]
    pub paging: Paging,
}

pub async fn get_finding_history(
    context: OperationContext,
    input: FindingHistoryQuery,
) -> Result<RecordHistory> {
    let finding = context.fetch_visible::<Finding>("finding_id", input.finding_id);
    let history = load_record_history(&context, input.finding_id, &input.paging);
    Ok(try_join(history, finding).await?.0)
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TicketHistoryQuery {
    pub ticket_id: Uuid,
    #[serde(flatten)]
    pub paging: Paging,
}

pub async fn get_ticket_history(
    context: OperationContext,
    input: TicketHistoryQuery,
) -> Result<RecordHistory> {
    let ticket = context.fetch_visible::<Ticket>("ticket_id", input.ticket_id);
    let history = load_record_history(&context, input.ticket_id, &input.paging);
    Ok(try_join(history, ticket).await?.0)
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ControlHistoryQuery {
    /// `<slug>:<id>`, as in `soc2:CC6.1`.
    pub control_id: String,
    #[serde(flatten)]
    pub paging: Paging,
}

pub async fn get_control_history(
    context: OperationContext,
    input: ControlHistoryQuery,
) -> Result<RecordHistory> {
    let control_id = resolve_control_ids(&context, [input.control_id])
        .await?
        .concat();
    load_record_history(&context, control_id, &input.paging).await
}

async fn load_record_history(
    context: &OperationContext,
    id: impl ToString,
    paging: &Paging,
) -> Result<RecordHistory> {
    let filter = AuditFilter {
        scope: Some(ChangeScope::Records),
        ..AuditFilter::by_record(id)
    };
    let ((history, next_cursor), total) = try_join(
        read_page(context, &filter, ALL_IDS, paging),
        count_matches(context, &filter, ALL_IDS),
    )
    .await?;
    Ok(RecordHistory {
        history,
        page: paging.build_page_info(total, next_cursor),
    })
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ActivityQuery {
    pub agent_id: Uuid,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct AgentActivity {
    pub records: Vec<AuditRecord>,
}

/// Computes no total, so that the cost does not depend on the agent's number of records.
pub async fn get_agent_activity(
    context: OperationContext,
    input: ActivityQuery,
) -> Result<AgentActivity> {
    let filter = AuditFilter::by_actor(Actor::agent(input.agent_id));
    let paging = Paging::first(20);
    let agent = context.fetch_visible::<Agent>("agent_id", input.agent_id);
    let ((records, _), _) = try_join(read_page(&context, &filter, ALL_IDS, &paging), agent).await?;
    Ok(AgentActivity { records })
}
