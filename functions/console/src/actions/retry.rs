//! The pages for a submission that was not applied. They keep the user's input.

use domain::scans::TRIGGER_SCAN;

use crate::{
    error::ERROR_TITLE,
    forms::{AnyForm, Field},
    prelude::*,
    session::EXPIRED_CSRF_TOKEN,
};

struct RestoredForm {
    markup: Html,
    has_conflicts: bool,
}

/// Renders `form` with the current record, the input in `form_data` and any conflicts. Returns `None`
/// if the record cannot be read, or if there is neither a conflict nor input to edit.
async fn restore_form(
    context: &PageContext,
    form: Option<&dyn AnyForm>,
    form_data: &FormData,
) -> Option<RestoredForm> {
    let definition = form?.get_definition();
    let record = match definition.build_source_call(form_data) {
        Some((source, arguments)) => context.invoke_json(source, arguments).await.ok()?,
        None => Value::Null,
    };
    let current = form?.build_from_json(record).ok()?;
    let conflicts = current.find_conflicts(form_data);
    let has_conflicts = !conflicts.is_empty();
    let fields = current.render(Some(form_data));
    let markup = html! {
        @if has_conflicts { (render_card("Changed since you opened the page", render_conflicts(&conflicts))) }
        (render_card(definition.title, context.render_operation_form(definition, form_data.get_return_path(), fields)))
    };
    (has_conflicts || current.has_user_input(form_data)).then_some(RestoredForm {
        markup,
        has_conflicts,
    })
}

fn render_conflicts(conflicts: &[&Field]) -> Html {
    html! {
        @for field in conflicts {
            @let value = field.values.join("\n");
            h3 { (field.label) }
            div.block dir="auto" { @if value.is_empty() { "(empty)" } @else { (value) } }
        }
        p.hint { "These are the current values. Sending the form again replaces them with yours." }
    }
}

fn render_resubmit_card(context: &PageContext, form_data: &FormData, button_label: &str) -> Html {
    let tokens = context.render_form_tokens();
    let form = render_resubmit_form(&context.path, form_data, tokens, button_label);
    render_card("Your input", form)
}

/// The page for a submission that the operation rejected with `error`.
pub async fn render_retry(
    context: &PageContext,
    form: Option<&dyn AnyForm>,
    form_data: &FormData,
    error: &Error,
) -> Response {
    let restored = restore_form(context, form, form_data).await;
    let content = html! {
        (render_error(error))
        @if let Some(restored) = &restored {
            (restored.markup)
        } @else if error.is_transient() {
            (render_resubmit_card(context, form_data, "Send it again"))
        }
        p {
            a href=(form_data.get_return_path()) { "Go back" }
            @if context.path.ends_with(TRIGGER_SCAN.name) { " · " a href="/console/settings" { "The scan scope" } }
        }
    };
    let status = match restored {
        Some(restored) if restored.has_conflicts => StatusCode::CONFLICT,
        _ => error.status(),
    };
    (status, context.render_page(ERROR_TITLE, content)).into_response()
}

/// The page for a submission without this session's CSRF token. Nothing runs until the user submits
/// its form, which has the token.
pub async fn render_confirmation(
    context: &PageContext,
    form: Option<&dyn AnyForm>,
    form_data: &FormData,
) -> PageResult {
    context.require_writer()?;
    let content = html! {
        p.notice.info role="status" {
            "This form was filled in before you signed in, and is not saved yet. Check it, then confirm it."
        }
        @match restore_form(context, form, form_data).await {
            Some(restored) => (restored.markup),
            None => (render_resubmit_card(context, form_data, "Confirm")),
        }
        p { a href=(form_data.get_return_path()) { "Cancel" } }
    };
    let status = match form_data.get("csrf") {
        Some(EXPIRED_CSRF_TOKEN) => StatusCode::OK,
        _ => StatusCode::FORBIDDEN,
    };
    Ok((status, context.render_page("Confirm your change", content)).into_response())
}
