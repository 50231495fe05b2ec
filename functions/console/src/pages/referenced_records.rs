//! Resolves the ids in a call's arguments to the titles of their records.

use domain::{
    agents::GET_AGENT,
    approvals::GET_APPROVAL,
    assessments::GET_ASSESSMENT,
    calls::GET_CALL,
    evidence::GET_EVIDENCE,
    findings::GET_FINDING,
    frameworks::{GET_CONTROL, GET_FRAMEWORK},
    scans::GET_SCAN,
    tickets::GET_TICKET,
};
use futures::future::join_all;
use model::text::get_array_items;
use serde_json::Map;

use crate::prelude::*;

pub async fn render_references(context: &PageContext, arguments: &Map<String, Value>) -> Html {
    // An argument is a list of ids, or one id.
    let references = arguments.iter().flat_map(|(argument, value)| {
        get_array_items(value)
            .iter()
            .chain([value])
            .filter_map(Value::as_str)
            .map(|id| render_reference(context, argument, id))
    });
    html! { @for reference in join_all(references).await { (reference) } }
}

/// Renders nothing if `argument` is not the id of a record.
pub async fn render_reference(context: &PageContext, argument: &str, id: &str) -> Html {
    let Some(title) = fetch_title(context, argument, id).await.transpose() else {
        return html! {};
    };
    html! {
        span.record {
            span.hint { (format_label(argument.trim_end_matches("_ids").trim_end_matches("_id"))) ": " }
            @match title {
                Ok(title) => (title),
                Err(error) => {
                    code { (render_excerpt(id)) }
                    @if error.is_transient() { " could not be read" } @else { " does not exist" }
                }
            }
        }
    }
}

async fn fetch_title(context: &PageContext, argument: &str, id: &str) -> Result<Option<Html>> {
    let render_title = |collection, title: String| render_title_link(collection, id, title);
    let record = RecordReader { context, id };
    Ok(Some(match argument {
        "finding_id" | "finding_ids" | "duplicate_of" => {
            let finding = record.fetch(&GET_FINDING).await?;
            html! { (render_title("findings", finding.title)) " " (render_badge(finding.severity)) }
        }
        "ticket_id" => {
            let ticket = record.fetch(&GET_TICKET).await?;
            html! { (render_title("tickets", ticket.title)) " " (render_badge(ticket.priority)) }
        }
        "evidence_id" => render_title("evidence", record.fetch(&GET_EVIDENCE).await?.title),
        "target_agent_id" => render_title("agents", record.fetch(&GET_AGENT).await?.name),
        "request_id" | "parent_request_id" => {
            render_title("calls", record.fetch(&GET_CALL).await?.method)
        }
        "scan_id" => render_title("scans", record.fetch(&GET_SCAN).await?.target),
        "approval_id" => render_title("approvals", record.fetch(&GET_APPROVAL).await?.tool),
        "framework_id" => render_title("frameworks", record.fetch(&GET_FRAMEWORK).await?.name),
        "control_id" => render_title("controls", record.fetch(&GET_CONTROL).await?.title),
        "assessment_id" => render_excerpt(record.fetch(&GET_ASSESSMENT).await?.name),
        _ => return Ok(None),
    }))
}

struct RecordReader<'a> {
    context: &'a PageContext,
    id: &'a str,
}

impl RecordReader<'_> {
    /// Invokes `get`, whose only required argument is the record's id.
    async fn fetch<I, O: DeserializeOwned>(&self, get: &'static TypedOperation<I, O>) -> Result<O> {
        let arguments = json!({ format_value(&get.input_schema()["required"]): self.id });
        let output = self.context.invoke_json(get, arguments).await?;
        Ok(serde_json::from_value(output)?)
    }
}
