use domain::redactions::{GET_REDACTION, RedactionId, RedactionStatus};

use crate::prelude::*;

pub async fn show_redaction(context: PageContext, RecordId(redaction_id): RecordId) -> PageResult {
    let redaction = context
        .invoke(&GET_REDACTION, RedactionId { redaction_id })
        .await?;
    let record_label = render_label(&redaction.record_kind);
    let content = html! {
        @if redaction.status == RedactionStatus::Running {
            p.notice.info role="status" { "The record's history is being erased. " a href=(context.path) { "Check again" } "." }
        }
        section.card { (render_properties! {
            "Status" => render_badge(redaction.status),
            "Record" => render_record_link(&redaction.record_kind, &redaction.record_id.to_string(), record_label),
            "Fields" => render_tags(&redaction.fields),
            "Requested by" => context.render_actor(&redaction.requested_by),
            "Time" => render_absolute_time(redaction.created_at),
            "Reason" => render_text(&redaction.reason),
        }) }
        (render_card("What a redaction does not reach", html! { ul { @for item in &redaction.not_reached { li { (item) } } } }))
    };
    context.render_page("Redaction", content)
}
