//! The target agent's operations: receiving and completing calls.

use shared::paging::count_within_page_bytes;

use super::record::{Call, CallStatus, CallView, format_inbox_group};
use crate::{
    agents::{Agent, load_agent_if_watermark_rises},
    call_results::CallResult,
    prelude::*,
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReceiveOptions {
    /// The maximum number of calls to receive. One response holds up to 25.
    #[serde(default = "get_default_limit")]
    #[schemars(range(min = 1, max = 200))]
    pub limit: usize,
    /// How long the calls are leased to you.
    #[serde(default = "get_default_lease_seconds")]
    #[schemars(range(min = 1, max = 3600))]
    pub lease_seconds: i32,
}

fn get_default_limit() -> usize {
    10
}

fn get_default_lease_seconds() -> i32 {
    300
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReceivedCalls {
    pub calls: Vec<ReceivedCall>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReceivedCall {
    #[serde(flatten)]
    pub call: CallView,
    /// Null if a user made the call, as are `caller_name` and `caller_trust_score`.
    pub caller_agent_id: Option<Uuid>,
    pub caller_name: Option<String>,
    pub caller_trust_score: Option<f64>,
}

pub async fn receive_calls(
    context: OperationContext,
    input: ReceiveOptions,
) -> Result<ReceivedCalls> {
    let is_receivable = |call: &Call| call.status == CallStatus::Queued && context.is_visible(call);
    let agent_id = context.caller.agent_id().unwrap_or_default();
    let mut inbox =
        context.merge_queries([context.build_group_query(&format_inbox_group(agent_id))]);
    let mut ids = Vec::new();
    let mut caller_ids = Vec::new();
    let mut max_classification = Classification::Public;
    while ids.len() < input.limit.min(25)
        && let Some(item) = inbox.next_item(50).await?
    {
        let call = Call::decode_at(&item, context.now)?;
        if is_receivable(&call) {
            ids.push(call.id);
            max_classification = max_classification.max(call.classification);
            caller_ids.extend((call.caller.kind == ActorKind::Agent).then_some(call.caller.id));
        }
    }
    // The index may be stale, so each call is read again. The commit fails if one changes after
    // that read.
    let caller_ids = caller_ids.into_iter().unique().collect_vec();
    let ((), callers, _) = try_join!(
        context.prefetch::<Call>(&ids),
        context.batch_get_untracked::<Agent>(&caller_ids),
        load_agent_if_watermark_rises(&context, max_classification)
    )?;
    let mut calls = Vec::new();
    for id in ids {
        calls.extend(
            context
                .find_unchecked::<Call>(id)
                .await?
                .filter(is_receivable),
        );
    }
    calls.truncate(count_within_page_bytes(&calls, |call| call.params.len()));
    let lease_call = |mut call: Call| {
        call.status = CallStatus::Claimed;
        call.attempts += 1;
        call.lease_expires_at = Some(context.now + input.lease_seconds * SECOND);
        context.put(&call)?;
        context.disclose_record(&call);
        let caller = callers.iter().find(|agent| agent.id() == call.caller.id);
        Ok(ReceivedCall {
            caller_agent_id: caller.map(|agent| agent.id),
            caller_name: caller.map(|agent| agent.name.clone()),
            caller_trust_score: caller.map(|agent| agent.trust.compute_score(context.now)),
            call: CallView::with_params(call)?,
        })
    };
    Ok(ReceivedCalls {
        calls: calls.into_iter().map(lease_call).collect::<Result<_>>()?,
    })
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CallCompletion {
    /// The call that you received.
    pub request_id: Uuid,
    /// The result, if the call succeeded.
    #[schemars(extend("x-max-bytes" = 262_144, "x-offered-as" = "object"))]
    pub result: Option<Value>,
    /// Why the call failed. Send it in place of `result`.
    #[schemars(extend("x-max-bytes" = 65_536, "x-offered-as" = "string"))]
    pub error: Option<Value>,
}

pub async fn complete_call(context: OperationContext, input: CallCompletion) -> Result<CallView> {
    if input.result.is_some() == input.error.is_some() {
        bail_invalid!("result", "or `error` is required, but not both");
    }
    let mut call: Call = context
        .fetch_visible("request_id", input.request_id)
        .await?;
    if call.target() != context.caller.actor() {
        return Err(Error::record_not_found("request_id", "call to you"));
    }
    if call.status != CallStatus::Claimed {
        let hint = if call.is_unfinished() {
            "; receive it first"
        } else {
            ""
        };
        bail!(
            Validation,
            "this call is {}, and only a claimed one can be completed{hint}",
            call.status
        );
    }
    let status = if input.error.is_some() {
        CallStatus::Failed
    } else {
        CallStatus::Completed
    };
    call.finish(status, context.now);
    context.put(&call)?;
    let outcome = match input.error {
        Some(text @ Value::String(_)) => Err(text),
        Some(other) => Err(other.to_string().into()),
        None => Ok(input.result.unwrap_or_default()),
    };
    let call_result = CallResult::new(
        call.id,
        context.caller.classify_write(Some(call.classification)),
        outcome,
    );
    context.put(&call_result)?;
    context.add_disclosure(&call);
    CallView::from(call).with_result(&call_result)
}
