use domain::settings::GET_SETTINGS;

use crate::{forms, prelude::*};

pub async fn show_settings(context: PageContext) -> PageResult {
    let settings = context.invoke(&GET_SETTINGS, NoInput {}).await?;
    let render_section = |form: &forms::TypedForm<_>, hint: &str, read_only_view: Html| {
        let content = html! {
            p.hint { (hint) }
            @if context.is_admin() {
                (context.render_form(form, &settings))
            } @else if is_empty(&read_only_view) {
                (render_empty_state("None. An admin can add some."))
            } @else {
                (read_only_view)
            }
        };
        render_card(form.definition.title, content)
    };
    let days = settings.finding_due_days;
    let content = html! {
        (render_section(&forms::SCAN_SCOPE_FORM,
            "Only these are scanned: origins such as https://app.example.com, *.example.com, and ARN prefixes.",
            render_tags(&settings.scan_targets)))
        (render_section(&forms::DUE_DAYS_FORM, "Days from a finding's creation until it is due.", html! {
            p { "Critical: " (days.critical) } p { "High: " (days.high) } p { "Medium: " (days.medium) } p { "Low: " (days.low) }
        }))
        (render_section(&forms::PAYLOAD_RETENTION_FORM,
            "How long the audit log keeps the arguments of agents' calls.",
            html! { p { (settings.payload_retention_days) " days" } }))
        (render_section(&forms::WEBHOOKS_FORM,
            "Alerts and the daily checkpoint are sent here, signed as Standard Webhooks.",
            render_tags(&settings.webhook_hosts)))
        @for webhook in &settings.webhooks {
            (render_collapsed_card(&format!("Events and format: {}", truncate_chars(&webhook.url, 80)), context.render_form(&forms::WEBHOOK_EVENTS_FORM, webhook)))
        }
    };
    context.render_page("Settings", content)
}
